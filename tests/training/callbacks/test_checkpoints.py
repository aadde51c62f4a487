import os
import signal

import pytest
import torch
from lightning.pytorch import Callback
from running import TINY, fit, last, launch, load, metrics

from rollforge.common.errors import RollforgeError, Stopped
from rollforge.training.config.config import Config
from rollforge.training.run import Run

FAULTY = "--data.env_id toy_envs:Counter-v0 --data.num_envs 2 --data.chunk_steps 16 --run.eval_episodes 0"


def saved_steps(folder):
    return load(last(folder))["rollforge"]["env_steps"]


class Meddle(Callback):
    """Calls a function with the algorithm at the start of the third iteration."""

    def __init__(self, function):
        self.function = function

    def on_train_batch_start(self, trainer, pl_module, batch, index):
        if index == 2:
            self.function(pl_module)


def meddled(function, **more):
    settings = {"config": "ppo/cartpole", "model.compile": False, "model.epochs": 1, "model.batch_size": 16}
    settings |= {"data.num_envs": 1, "data.chunk_steps": 16, "run.total_steps": 80, "run.eval_episodes": 0}
    settings |= {"run.dir": "a", "trainer.logger": False, "trainer.callbacks": [Meddle(function)]}
    Run(Config((settings | more).items())).train()


@pytest.mark.parametrize(
    ("algorithm", "fault"), [("ppo", "raise"), ("sac", "reward"), ("ppo", "observation")]
)
def test_an_env_that_fails_costs_only_the_iteration_in_progress(tmp_path, command, algorithm, fault):
    flags = [TINY[algorithm], FAULTY, "--run.log_every 32 --run.total_steps 128 --data.env_kwargs"]
    with pytest.raises(RollforgeError):
        fit(tmp_path, *flags, {"fault": fault, "fault_at": 40})
    assert saved_steps(tmp_path) == 64
    if algorithm == "sac":
        assert "replay" in load(last(tmp_path))
    output = command("fit --run.trust toy_envs --data.env_kwargs.fault_at 0 --ckpt_path", last(tmp_path))
    assert "new episodes start" in output
    assert [row["env_steps"] for row in metrics(tmp_path)] == [32, 64, 96, 128]


def test_a_failed_evaluation_loses_no_training(tmp_path):
    def break_evaluation(algorithm):
        algorithm.evaluate = lambda *_, **__: 1 / 0

    with pytest.raises(ZeroDivisionError):
        meddled(break_evaluation, **{"run.eval_episodes": 1, "run.eval_every": 64})
    assert saved_steps(tmp_path / "a") == 64


def test_half_an_update_is_never_saved(tmp_path):
    with pytest.raises(ZeroDivisionError):
        meddled(lambda algorithm: setattr(algorithm, "learn", lambda _: 1 / 0))
    assert saved_steps(tmp_path / "a") == 0


def test_weights_that_have_diverged_do_not_replace_the_last_checkpoint(tmp_path):
    def diverge(algorithm):
        algorithm.learn = lambda _: next(algorithm.parameters()).detach().fill_(torch.inf)
        algorithm.data.collector.collect = lambda *_: 1 / 0

    with pytest.raises(ZeroDivisionError):
        meddled(diverge)
    assert saved_steps(tmp_path / "a") == 0


def test_a_run_saves_by_the_clock_too(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr("rollforge.training.callbacks.checkpoints.MAX_SECONDS_UNSAVED", 0)
    meddled(lambda _: seen.append(saved_steps(tmp_path / "a")), **{"run.checkpoint_every": None})
    assert seen == [32]


def test_a_closed_terminal_saves_and_stops_the_run_unless_it_is_under_nohup(tmp_path):
    def hang_up(_):
        os.kill(os.getpid(), signal.SIGHUP)

    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        meddled(hang_up, **{"run.dir": "nohup"})
        signal.signal(signal.SIGHUP, lambda *_: None)
        with pytest.raises(Stopped):
            meddled(hang_up)
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert (saved_steps(tmp_path / "nohup"), saved_steps(tmp_path / "a")) == (80, 48)


@pytest.mark.slow
def test_an_env_that_fails_on_one_rank_saves_both(tmp_path):
    flags = f"{FAULTY} --data.env_id resumed_envs:SecondRankFails-v0 --trainer.devices 2 --run.dir a"
    result = launch("fit", TINY["sac"], flags)
    assert result.returncode == 1 and "on rank 1" in result.stderr and "caught fire" in result.stderr
    assert load(last(tmp_path / "a"))["replay_shards"] == ["replay-128-rank0.pt", "replay-128-rank1.pt"]
