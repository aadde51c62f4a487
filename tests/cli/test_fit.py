import numpy as np
import pytest
import torch
import toy_envs
import yaml
from running import (
    ROOT,
    TINY,
    TINY_CLOUD,
    TINY_GOALS,
    TINY_OBJECTS,
    TINY_POINTNET,
    TINY_PPO,
    TINY_R2D2,
    TINY_SAC,
    TINY_WORLD,
    assert_identical,
    fit,
    last,
    learned,
    load,
    summary,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollforge.cli.main import run
from rollforge.common.io.config_files import read_config
from rollforge.common.io.metrics_file import read_metrics

PRESETS = sorted(f"{path.parent.name}/{path.stem}" for path in (ROOT / "configs").glob("*/*.yaml"))


def test_the_run_folder(tmp_path, command):
    flags = "--run.total_steps 2.56e2 --run.eval_every 1_28 --trainer.logger true --model.compile auto"
    output = command("fit", TINY["ppo"], flags)
    (folder,) = (tmp_path / "runs").iterdir()
    assert "Gymnasium, in process" in output
    assert "256/256 steps" in output
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert config["model"]["class_path"] == "rollforge.PPO"
    assert config["model"]["init_args"]["compile"] is True
    assert config["run"]["total_steps"] == 256
    for name in ("last", "best"):
        assert load(folder / "checkpoints" / f"{name}.ckpt")["rollforge"]["config"] == config

    rows, results = read_metrics(folder / "metrics.csv"), summary(folder)
    assert [row["env_steps"] for row in rows] == [0, 128, 256]
    logged = {"loss/policy", "loss/value", "grad_norm", "entropy", "learning_rate", "kl", "clip_fraction"}
    assert logged | {"explained_variance"} <= rows[-1].keys()
    assert results["eval_return"] == rows[-1]["eval_return"]
    assert results["best_eval_return"] == max(row["eval_return"] for row in rows)
    assert results.keys() >= {"env_steps", "wall_seconds", "steps_per_second", "versions", "commit", "device"}
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("eval_return")
    assert [event.step for event in events] == [0, 128, 256]

    command("fit --config", folder / "config.yaml", "--run.dir again")
    assert_identical(learned(tmp_path / "again"), learned(folder))


@pytest.mark.parametrize("preset", [name for name in PRESETS if not name.startswith(("trex", "bc"))])
def test_every_preset_makes_updates(tmp_path, preset):
    config = read_config(preset)
    if config["data"]["init_args"]["env_id"].startswith("dm_control/"):
        pytest.importorskip("dm_control")  # it has no wheels after Python 3.12
    if preset == "dqn/lunar_lander":
        pytest.importorskip("Box2D")
    flags = TINY_SAC if "Replay" in config["data"]["class_path"] else TINY_PPO
    flags += " --model.h_term.window_steps 4 --model.h_term.min_steps 0" * preset.startswith("ppo_h")
    if preset.startswith(("her", "dex", "pointnet")):
        cloud = f"{TINY_CLOUD} --model.updates_per_chunk 1" * ("point_cloud" in config["model"]["init_args"])
        objects = f"{TINY_OBJECTS} {cloud}" * preset.startswith("dex")
        flags = f"{TINY_GOALS} --model.samples_per_step 4 {objects}"
        flags = TINY_POINTNET if preset.startswith("pointnet") else flags
    elif "Sequence" in config["data"]["class_path"]:
        flags = f"{TINY_R2D2} --model.conv_channels [4,4] --trainer.precision 32-true"
    elif preset.startswith(("mbpo", "mbsac")):
        flags += f" {TINY_WORLD}" + " --trainer.callbacks.imagination.rollouts 50" * ("mbpo" in preset)
    short = ["--data.env_kwargs", {"max_episode_steps": 20}]
    fit(tmp_path, "--config", preset, *short, flags, "--run.total_steps 60")
    moments = load(last(tmp_path))["optimizer_states"][0]["state"].values()
    assert sum(each["exp_avg"].abs().sum() for each in moments) > 0


def test_stop_return_ends_the_run_at_the_first_evaluation_that_reaches_it(tmp_path, command):
    flags = "--data.env_id toy_envs:Counter-v0 --run.stop_return 5 --run.eval_every 100 --run.dir a"
    command("fit", TINY["ppo"], flags)
    assert summary(tmp_path / "a")["env_steps"] == 128
    assert summary(tmp_path / "a")["eval_success"] == 1
    resume = ["fit --run.trust toy_envs --ckpt_path", last(tmp_path / "a")]
    assert "already finished" in command(*resume)
    command(*resume, "--run.stop_return null --run.total_steps 192")
    assert summary(tmp_path / "a")["env_steps"] == 192


def test_lightnings_own_limits_end_a_run_in_good_order(tmp_path):
    fit(tmp_path, TINY["ppo"], "--trainer.max_steps 3")
    assert summary(tmp_path)["env_steps"] == load(last(tmp_path))["rollforge"]["env_steps"] == 192


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
@pytest.mark.parametrize(("fault", "field"), [("reward", "reward"), ("observation", "next_observation")])
def test_a_nan_names_its_source_and_spares_the_last_checkpoint(tmp_path, refusal, algorithm, fault, field):
    flags = "--data.env_id toy_envs:Counter-v0 --run.checkpoint_every 1 --run.eval_every null --run.dir a"
    options = {"fault": fault, "fault_at": 100}
    message = refusal("fit", TINY[algorithm], flags, "--data.env_kwargs", options, writes=True)
    assert f"the {field} of env 0 is NaN or infinite at its step 100" in message
    stored = load(last(tmp_path / "a"))
    assert stored["rollforge"]["env_steps"] == {"ppo": 192, "sac": 90}[algorithm]
    assert all(weight.isfinite().all() for weight in stored["state_dict"].values())


def test_a_diverged_loss_stops_the_run(refusal):
    assert "training diverged" in refusal("fit", TINY["ppo"], "--model.learning_rate 1e30", writes=True)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_float64_actions_stay_inside_unequal_bounds_and_use_their_whole_range(tmp_path, algorithm):
    toy_envs.Bounds.seen.clear()
    fit(tmp_path, TINY[algorithm], "--data.env_id toy_envs:Bounds-v0 --run.total_steps 400")
    assert (np.min(toy_envs.Bounds.seen, 0) < [0.25, -0.72]).all()
    assert (np.max(toy_envs.Bounds.seen, 0) > [4.75, 0.72]).all()


@pytest.mark.parametrize("env_id", ["Blackjack-v1", "FrozenLake-v1"])
def test_tuple_and_discrete_observations_train(tmp_path, env_id):
    run = fit(tmp_path, TINY["ppo"], f"--data.env_id {env_id} --run.total_steps 128")
    assert run.model.spec.observation_size == {"Blackjack-v1": 45, "FrozenLake-v1": 16}[env_id]
    assert torch.tensor(summary(tmp_path)["eval_return"]).isfinite()


def test_nested_observations_and_actions_that_start_at_minus_one_learn_in_workers(tmp_path):
    flags = "--data.env_id toy_envs:Spaces-v0 --data.num_workers 1 --run.total_steps 2500"
    fit(tmp_path, TINY["ppo"], flags, "--data.env_kwargs", {"observations": "nested"})
    assert summary(tmp_path)["eval_return"] == 10


def test_ctrl_c_that_a_library_turns_into_another_error_still_ends_as_ctrl_c(monkeypatch):
    def broken_clean_up(_):
        try:
            raise KeyboardInterrupt
        finally:
            raise AttributeError

    monkeypatch.setattr("rollforge.cli.configs.configs", broken_clean_up)
    assert run(["configs"]) == 130
    monkeypatch.setattr("rollforge.cli.configs.configs", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(["configs"])
