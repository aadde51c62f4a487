"""The recorded rollout, against the collector's own loop on NumPy."""

import contextlib
import copy
import logging

import gymnasium as gym
import numpy as np
import pytest
import torch
from own_tasks import Puck
from running import QUIET, ROOT, assert_identical, fit, last, learned

import rollforge
from rollforge import term
from rollforge.datamodules.collector import Collector
from rollforge.modules.core.recorded_rollout import RecordedRollout


class Branching(Puck):
    def fast(self, w):
        return self.speed(w) if w.steps[0] > 2 else w.zeros()


class Catching(Puck):
    def fast(self, w):
        try:
            return np.sign(self.speed(w))
        except Exception:
            return w.zeros()


class Counting(Puck):
    calls = 0

    def fast(self, w):
        self.calls += w.count == 3  # unseen by the trial that refuses such tasks
        return self.calls + w.zeros()


class Drawing(Puck):
    def fast(self, w):
        return np.random.random(w.count)


class Forgetful(Puck):
    events = 0

    @term.event(seconds=0.01)
    def count(self, w):
        self.events += w.count == 3

    def fast(self, w):
        return self.events + w.zeros()


class Swapping(Puck):
    @term.reset()
    def fill(self, w):
        w.one, w.other = 1.0, 2.0

    def fast(self, w):
        w.one, w.other = w.other, w.one
        return w.one - 3 * w.other


class Exploding(Puck):
    @term.event(seconds=0.5)
    def kick(self, w):
        w.qvel[:, 1] = 1e9


def chunks(env_id, is_recorded, model, **env_kwargs):
    """Return all that two chunks give, and how many steps the collector has taken itself."""
    data = rollforge.RolloutDataModule(env_id, env_kwargs)
    model = copy.deepcopy(model)
    model.attach(data)
    model.generator, model.explorer.enabled = torch.Generator().manual_seed(0), True
    np.random.seed(0)
    with contextlib.closing(data.make_envs(3)) as envs:
        steps, step = [], envs.step
        envs.step = lambda action: steps.append(1) or step(action)
        collector = Collector(envs, 0)
        collector.fast_steps = RecordedRollout(model, envs) if is_recorded else None
        results = [(*collector.collect(model, 8), collector.info_means) for _ in range(2)]
    return [(chunk.to_dict(), *rest) for chunk, *rest in results], len(steps)


def own_steps(env_id, model=None, **env_kwargs):
    model = model or rollforge.PPO(initial_log_std=-1)
    found, steps = chunks(env_id, True, model, **env_kwargs)
    torch.testing.assert_close(found, chunks(env_id, False, model, **env_kwargs)[0], rtol=1e-4, atol=1e-4)
    return steps


def registered(task):
    gym.registry.pop("Own-v0", None)
    task.register("Own-v0")
    return "Own-v0"


@pytest.mark.parametrize("name", ["Hopper", "Walker2d", "HalfCheetah", "Swimmer", "Ant", "Humanoid"])
def test_gymnasiums_tasks_give_the_same_chunks(name):
    assert own_steps(f"{name}-v5", max_episode_steps=5) == 2


@pytest.mark.parametrize("name", ["Quadruped", "Biped"])
def test_legged_robots_give_the_same_chunks(name):
    assert own_steps(f"rollforge/{name}-v0", max_episode_steps=5) == 2


def test_the_example_arm_gives_the_same_chunks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert own_steps("arm:ArmReach-v0", max_episode_steps=5) == 2


@pytest.mark.parametrize("task", [Puck, Swapping, Exploding])
def test_a_memory_events_noise_and_divergence_give_the_same_chunks(task):
    model = rollforge.PPO(actor=rollforge.NetworkSettings(memory="gru", memory_size=4))
    assert own_steps(registered(task), model, randomization={"push": 0.1, "push_seconds": 0.3}) == 2


@pytest.mark.parametrize("task", [Branching, Catching, Counting, Drawing, Forgetful])
def test_terms_that_break_the_rules_still_give_the_same_chunks(task, caplog):
    with caplog.at_level(logging.INFO, "rollforge"):
        assert own_steps(registered(task)) > 2
    assert f"The rollout of {task.__name__} runs eagerly" in caplog.text


@pytest.mark.parametrize(
    "flags",
    [
        "--model PPO --model.batch_size 16",
        "--model SAC --model.batch_size 8 --model.hidden_sizes [8] --data.warmup_steps 32",
    ],
)
def test_a_run_records_its_rollouts_and_resumes_exactly(flags, tmp_path, monkeypatch):
    taken, play = [], RecordedRollout.__call__
    monkeypatch.setattr(RecordedRollout, "__call__", lambda *args: taken.append(play(*args)) or taken[-1])
    flags += f" {QUIET} --data.env_id Hopper-v5 --data.num_envs 2 --data.chunk_steps 16 --seed_everything 1"
    fit(tmp_path / "whole", flags, "--run.total_steps 128")
    assert len(taken) == 4 and all(taken)
    fit(tmp_path / "parts", flags, "--run.total_steps 64")
    fit(None, "--ckpt_path", last(tmp_path / "parts"), "--run.total_steps 128")
    assert_identical(learned(tmp_path / "whole"), learned(tmp_path / "parts"))
