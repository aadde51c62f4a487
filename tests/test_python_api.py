import os
import signal

import lightning
import numpy as np
import pytest
import torch
from running import ROOT, TINY, assert_identical, fit, last, load, summary

import rollforge
from rollforge.common.io.metrics_file import read_metrics


def test_fit_takes_python_values_resumes_and_leaves_the_callers_generators_alone(tmp_path):
    settings = {
        "run.total_steps": 2e3,
        "model.hidden_sizes": (8,),
        "run.dir": tmp_path / "a",
        "run.eval_every": None,
    }
    state = torch.get_rng_state()
    folder = rollforge.fit("ppo/cartpole", settings | {"model.learning_rate": np.float32(0.5**10)})
    assert summary(folder)["env_steps"] == 2048
    assert rollforge.fit(overrides={"ckpt_path": last(folder), "run.total_steps": 3000}) == tmp_path / "a"
    policy = rollforge.load_policy(last(folder))
    assert torch.equal(state, torch.get_rng_state()) and os.environ["PL_GLOBAL_SEED"] == "0"
    with pytest.raises(rollforge.RollforgeError, match="observation of size 3, in place of 4"):
        policy.act(np.zeros(3))
    with pytest.raises(rollforge.RollforgeError, match=r"did you mean model\.gamma"):
        rollforge.fit("ppo/cartpole", {"model.gama": 0.9})


def test_a_policy_refuses_a_failed_sensor_and_a_notebook_shows_the_refusal_alone(tmp_path):
    policy = rollforge.load_policy(fit(tmp_path, TINY["ppo"], "--run.total_steps 64").folder.path)
    with pytest.raises(rollforge.RollforgeError, match="NaN or infinite observation") as caught:
        policy.act([0, float("nan"), 0])
    assert caught.value._render_traceback_() == [f"RollforgeError: {caught.value}"]
    with pytest.raises(rollforge.RollforgeError, match="a run folder, but got a TrainedPolicy"):
        rollforge.evaluate(policy)


def test_ctrl_c_saves_the_run_and_raises_keyboard_interrupt(tmp_path, capsys):
    class Interrupt(lightning.Callback):
        def on_train_batch_start(self, *_):
            signal.raise_signal(signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    settings = {"run.dir": "a", "run.eval_episodes": 0, "model.compile": False, "model.epochs": 1}
    with pytest.raises(KeyboardInterrupt):
        rollforge.fit("ppo/cartpole", settings | {"trainer.callbacks+": Interrupt()})
    assert load(last(tmp_path / "a"))["rollforge"]["env_steps"] > 0
    assert "Resume with: rollforge.fit(" in capsys.readouterr().out
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_script_that_a_worker_imports_starts_no_second_run():
    with pytest.raises(rollforge.RollforgeError, match="if __name__"):
        exec("rollforge.fit('ppo/cartpole')", {"__name__": "__mp_main__", "rollforge": rollforge})


def test_a_plain_trainer_learns_twice_in_one_process():
    results = []
    for _ in range(2):
        lightning.seed_everything(1)
        model = rollforge.PPO(learning_rate=1e-3, batch_size=256, compile=False)
        lightning.Trainer(max_steps=8, accelerator="cpu").fit(
            model, rollforge.RolloutDataModule("CartPole-v1")
        )
        results.append(model.state_dict())
    assert_identical(*results)
    assert model.evaluate(3)["eval_return"] > 150


def test_a_new_run_starts_from_anothers_weights(tmp_path, refusal):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 128")
    flags = [TINY["ppo"], "--run.total_steps 64 --run.init_from", last(tmp_path / "a")]
    fit(tmp_path / "b", *flags)
    assert (
        read_metrics(tmp_path / "b/metrics.csv")[0]["eval_return"] == summary(tmp_path / "a")["eval_return"]
    )
    assert load(last(tmp_path / "b"))["rollforge"]["env_steps"] == 64
    assert "is [64] in" in refusal("fit", *flags, "--model.hidden_sizes [8,8]")


def test_lightnings_logger_and_early_stopping_work_from_the_config(tmp_path):
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "logs"}}
    stopping = {"monitor": "eval_return", "mode": "max", "patience": 2}
    callbacks = [{"class_path": "lightning.pytorch.callbacks.EarlyStopping", "init_args": stopping}]
    flags = "--data.env_id toy_envs:Counter-v0 --run.eval_every 128 --run.total_steps 2000"
    fit(tmp_path / "a", TINY["ppo"], flags, "--trainer.logger", logger, "--trainer.callbacks", callbacks)
    assert summary(tmp_path / "a")["env_steps"] == 384
    assert "eval_return" in (tmp_path / "logs/lightning_logs/version_0/metrics.csv").read_text()
    assert (
        "env_id: toy_envs:Counter-v0" in (tmp_path / "logs/lightning_logs/version_0/hparams.yaml").read_text()
    )


def test_the_example_env_is_learned_unless_the_example_reward_makes_heat_too_dear(tmp_path):
    fit(tmp_path / "warm", "--config", ROOT / "examples/heater.yaml")
    fit(
        tmp_path / "cold",
        "--config",
        ROOT / "examples/heater.yaml",
        "--config",
        ROOT / "examples/thrift.yaml",
    )
    assert (
        summary(tmp_path / "cold")["eval_return"] < -100 and summary(tmp_path / "warm")["eval_return"] > -20
    )


def test_the_example_algorithm_learns(tmp_path):
    fit(tmp_path, "--config", ROOT / "examples/a2c.yaml")
    assert (
        read_metrics(tmp_path / "metrics.csv")[0]["eval_return"] < 50 < 150 < summary(tmp_path)["eval_return"]
    )
