import pytest

from rollforge.cli.main import COMMANDS, run


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")

    def show(line):
        with pytest.raises(SystemExit) as stop:
            run(line.split())
        assert stop.value.code == 0
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_two_screens(help_of, command):
    assert 3 < len(help_of(f"{command} --help").splitlines()) <= 60


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--model.help PPO", "gae_lambda"),
        ("--data.help ReplayDataModule", "warmup_steps"),
        ("--run.help", "--run.eval_every"),
        ("--trainer.help", "--trainer.precision"),
        ("--trainer.callbacks.help RND", "reward_weight"),
    ],
)
def test_help_names_the_flags_that_give_the_full_lists(help_of, flags, expected):
    assert flags in help_of("fit --help")
    assert expected in help_of(f"fit {flags}")


def test_print_config_shows_the_data_module_that_a_run_would_get(help_of):
    assert "rollforge.ReplayDataModule" in help_of(
        "fit --model DDPG --data.env_id Pendulum-v1 --print_config"
    )
