import inspect

import pytest
import torch
from filelock import FileLock
from lightning import Trainer
from running import TINY, fit, last, launch, load

from rollforge.common.io.config_files import read_config
from rollforge.training.trainer import _REFUSED


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.env_id Hoper-v5", "unknown env id 'Hoper-v5': did you mean Hopper-v5"),
        ("--model.learning_rat 1", "did you mean model.learning_rate"),
        ("--model.lr 1", "did you mean model.learning_rate"),
        ("--model.qqq 1", "--model.help CLASS lists the settings"),
        ("--run.totl_steps 1", "did you mean run.total_steps"),
        ("--run.total 1", "unknown setting run.total"),
        ("--model.learning_rate -1e-4", "learning_rate must be above 0, but is -0.0001"),
        ("--model.learning_rate=-1", "learning_rate must be above 0"),
        ("--model.learning_rate .nan", "learning_rate must be above 0"),
        ("--model.gamma 1.5", "gamma must be between 0 and 1"),
        ("--model.gae_lambda null", "model.gae_lambda needs a value"),
        ("--model.epochs 1.5", "model.epochs cannot be 1.5: expected int"),
        ("--model.activation gelu", "expected 'tanh', 'relu', 'silu'"),
        ("--model.batch_size 4096", "batch_size is 4096, but a rollout has only 2048"),
        ("--model rollforge.PPQ", "model cannot be rollforge.PPQ"),
        ("--data.num_envs 0", "num_envs must be above 0"),
        ("--run.total_steps -5", "run.total_steps must be above 0"),
        ("--run.total_steps null", "schedules span run.total_steps"),
        ("--run.eval_every often", "run.eval_every cannot be often: expected int or null"),
        ("--seed_everything -1", "seed_everything must be"),
        ("--trainer.precision 16-true", "use 32-true or bf16-mixed"),
        ("--trainer.precision 16-mixed", "use 32-true or bf16-mixed"),
        ("--trainer.gradient_clip_val 1", "set model.max_grad_norm"),
        ("--trainer.max_epochs 3", "set run.total_steps"),
        ("--trainer.strategy fsdp", "trainer.strategy fsdp is not supported"),
        ("--model.gamma", "--model.gamma needs a value"),
        ("--model.hidden_sizes [8, 8]", "unexpected argument '8]'"),
        ("--trainer.accelerator tpu", "this machine has no tpu device"),
        ("--trainer.devices 0", "devices"),
        ("--config ppo/hoper", "did you mean ppo/hopper"),
        ("--ckpt_path nowhere.ckpt", "there is no checkpoint at nowhere.ckpt"),
        ("--ckpt_path .", "is a folder"),
    ],
)
def test_a_bad_flag(refusal, flags, message):
    assert message in refusal("fit --config ppo/hopper --trainer.max_steps 1 --model.compile false", flags)


@pytest.mark.parametrize(
    ("line", "message"),
    [("fit", "--config"), ("test --config ppo/hopper", "needs --ckpt_path"), ("train", "unknown command")],
)
def test_an_incomplete_command(refusal, line, message):
    assert message in refusal(line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  init_args:\n    gama: 0.9", "unknown setting model.gama: did you mean model.gamma"),
        ("run:\n  eval_evry: 5", "did you mean run.eval_every"),
        ("run:\n  eval_every: 5\n  eval_every: 6", "line 3: the key 'eval_every' is given twice"),
        ("run:\n\teval_every: 5", "line 2"),
        ("run:\n  eval_episodes:", "run.eval_episodes needs a value"),
        ("seed_everything:", "seed_everything must be"),
        ("data: {init_args: {wrappers: [gymnasium.wrappers.NormalizeReward]}}", "keeps statistics"),
        ("", "is empty"),
        ("- a list", "must hold sections"),
        ("run: &loop [*loop]", "aliases"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases",
            id="bomb",
        ),
        pytest.param("#" * 5_000_001, "over 5 MB", id="large"),
    ],
)
def test_a_bad_config_file(tmp_path, refusal, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    assert message in refusal("fit --config ppo/hopper --config mine.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_numbers_and_encodings_as_people_type_them(tmp_path, encoding):
    path = tmp_path / "mon café.yaml"
    path.write_bytes("a: 1e6\r\nb: 3e-4\r\nc: 1_000_000\r\nd: 2.5E+3\r\ne: '1e6'".encode(encoding))
    config = read_config(str(path))
    assert config == {"a": 1_000_000, "b": 0.0003, "c": 1_000_000, "d": 2500, "e": "1e6"}
    assert isinstance(config["a"], int)


def test_the_shell_sees_one_line_and_a_failure():
    result = launch("fit --config ppo/hopper --data.env_id Hopper-v2")
    assert (result.returncode, result.stderr) == (
        1,
        "error: Hopper-v2 is no longer part of Gymnasium: use Hopper-v5\n",
    )


@pytest.fixture
def checkpoint(tmp_path):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    return last(tmp_path / "a")


@pytest.mark.parametrize("line", ["fit", "test"])
@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_checkpoint(checkpoint, refusal, line, damage):
    data = checkpoint.read_bytes()
    spot = data.index(load(checkpoint)["state_dict"]["actor.layers.1.weight"].numpy().tobytes())
    flipped = data[:spot] + bytes([data[spot] ^ 1]) + data[spot + 1 :]
    checkpoint.write_bytes({"empty": b"", "cut": data[:-500], "flipped": flipped}[damage])
    assert "damaged" in refusal(line, "--ckpt_path", checkpoint)


def test_a_foreign_or_newer_checkpoint(checkpoint, refusal):
    stored = load(checkpoint)
    stored["rollforge"]["format"] += 1
    for content, message in [
        (stored, "upgrade"),
        ({"epoch": 1}, "not a rollforge"),
        (ValueError(), "Python objects"),
    ]:
        torch.save(content, checkpoint)
        assert message in refusal("fit --ckpt_path", checkpoint)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("model", "class_path", "planted.Thing"),
        ("data", "init_args", {"env_id": "planted:Env-v0"}),
        ("trainer", "callbacks", ["planted.Thing"]),
        ("trainer", "logger", {"class_path": "planted.Thing"}),
    ],
)
def test_a_checkpoint_imports_nothing_without_trust(
    checkpoint, refusal, tmp_path, monkeypatch, section, key, value
):
    (tmp_path / "planted.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    stored = load(checkpoint)
    stored["rollforge"]["config"][section][key] = value
    torch.save(stored, checkpoint)
    assert "add --run.trust planted" in refusal("fit --ckpt_path", checkpoint)


def test_a_new_run_never_overwrites_an_old_one(checkpoint, refusal):
    assert "resume it with --ckpt_path" in refusal("fit --config ppo/cartpole --run.dir a")
    assert "not empty" in refusal("test --run.dir a --ckpt_path", checkpoint)


def test_two_runs_cannot_write_one_folder(checkpoint, refusal):
    with FileLock("a/.lock"):
        assert "another run is writing" in refusal("fit --run.total_steps 999 --ckpt_path", checkpoint)


@pytest.mark.parametrize(
    "flag", ["--model.hidden_sizes [8]", "--data.env_id Hopper-v5", "--seed_everything 7"]
)
def test_a_setting_that_a_resume_cannot_change(checkpoint, refusal, flag):
    assert f"{flag.split()[0][2:]} cannot change" in refusal("fit --ckpt_path", checkpoint, flag)


def test_every_trainer_flag_either_works_or_is_refused():
    working = {
        "accelerator",
        "strategy",
        "devices",
        "num_nodes",
        "precision",
        "logger",
        "callbacks",
        "plugins",
    }
    working |= {"max_steps", "max_time", "enable_progress_bar", "enable_model_summary", "profiler"}
    working |= {"deterministic", "benchmark", "detect_anomaly"}
    refused = {name for names in _REFUSED.values() for name in names}
    assert set(inspect.signature(Trainer).parameters) == working | refused
