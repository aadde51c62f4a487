import contextlib

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback
from running import TINY_PPO, metrics, summary, words

import rollforge
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.info import joined, means_per_step, stacked

MEANS = {"t": 3.0, "odd": 0.6, "terms.speed": 0.5, "7": 7.0, "distance": 2.0, "late": 45.0}


class Reader(Callback):
    def on_env_step(self, context):
        context.transition["late"] = context.step.info["late"]

    def on_chunk(self, algorithm, chunk):
        self.seen = chunk["late"][0].tolist()


def test_numbers_are_logged_in_training_and_evaluation_and_shown_to_callbacks():
    flags, reader = words(TINY_PPO, "--data.chunk_steps 20 --run.total_steps 40"), Reader()
    settings = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    settings |= {"data.env_id": "toy_envs:Talkative-v0", "trainer.callbacks": [reader]}
    folder = rollforge.fit(overrides={"model": "PPO"} | settings)
    row = metrics(folder)[-1]
    for prefix in ("info/", "eval_info/"):
        logged = {name.removeprefix(prefix): value for name, value in row.items() if name.startswith(prefix)}
        assert logged == pytest.approx(MEANS)
    assert summary(folder)["eval_info"] == pytest.approx(MEANS)
    assert "eval_distance" not in row
    np.testing.assert_equal(reader.seen, [np.nan, np.nan, np.nan, 40, 50] * 4)


def test_evaluation_counts_only_the_steps_of_its_episodes():
    class Still:
        def act(self, inputs, memory, explore):
            return {"env_action": np.zeros((2, 1))}

    scores = rollforge.RolloutDataModule("toy_envs:Uneven-v0").evaluate(Still(), episodes=2)
    assert scores["eval_info/is_success"] == pytest.approx((1 + 50) / (1 + 100))


def test_the_numbers_are_those_of_gymnasiums_own_info():
    oracle, action = gym.make("Reacher-v5"), np.full((1, 2), 0.3, np.float32)
    with contextlib.closing(factory_for("Reacher-v5", {}).make(1, Resources(num_workers=0))) as envs:
        envs.reset(3), oracle.reset(seed=3)
        numbers = {key: values[0] for key, values in envs.step(action).info.items()}
    assert numbers == oracle.step(action[0])[4] != {}


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.floats(-9, 9)), min_size=2), st.integers(1, 9))
def test_a_mean_is_over_the_envs_that_report_the_key_however_they_are_split(rows, cut):
    parts = [part for part in (rows[:cut], rows[cut:]) if part]
    numbers = joined([stacked(part) for part in parts], [len(part) for part in parts])
    np.testing.assert_equal(numbers, stacked(rows))
    for key, (mean, count) in means_per_step([numbers]).items():
        values = [row[key] for row in rows if key in row]
        assert (mean, count) == (pytest.approx(np.mean(values)), len(values))
