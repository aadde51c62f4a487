import contextlib

import numpy as np
import pytest

from rollforge.datamodules.collector import Collector
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for

REWARD_OF_ONE = {"forward_reward_weight": 0, "ctrl_cost_weight": 0, "max_episode_steps": 3}


class Idle:
    def __init__(self, size=1):
        self.size = size

    def act(self, inputs, memory, explore):
        count = len(inputs["observation"])
        memory["age"] = np.where(inputs["is_first"], 0, memory.get("age", 0) + 1)
        action = np.zeros((count, self.size), np.float32)
        return {"env_action": action, "action": action, "age": memory["age"]}


@pytest.mark.parametrize(
    ("env_id", "options", "workers"),
    [
        ("toy_envs:Counter-v0", {"terminate_at": 3}, 0),
        ("toy_envs:Counter-v0", {"terminate_at": 3}, 2),
        ("Hopper-v5", REWARD_OF_ONE, None),
    ],
)
def test_three_step_episodes_give_three_transitions_and_a_return_of_three(env_id, options, workers):
    with contextlib.closing(factory_for(env_id, options).make(2, Resources(num_workers=workers))) as envs:
        chunk, episodes = Collector(envs, seed=0).collect(Idle(envs.spec.action_size), steps=9)
    assert chunk["reward"].tolist() == [[1.0] * 9] * 2
    assert (chunk["terminated"] | chunk["truncated"]).tolist() == [[False, False, True] * 3] * 2
    assert [(episode["return"], episode["length"]) for episode in episodes] == [(3, 3)] * 6


def test_no_transition_spans_a_reset_and_episodes_run_on_across_chunks():
    collector = Collector(factory_for("toy_envs:Counter-v0", {}).make(1), seed=0)
    collector.collect(Idle(), steps=3)
    chunk, _ = collector.collect(Idle(), steps=4)
    assert chunk["observation"].flatten().tolist() == chunk["age"].flatten().tolist() == [3, 4, 0, 1]
    assert chunk["next_observation"].flatten().tolist() == [4, 5, 1, 2]
    assert chunk["truncated"].flatten().tolist() == [False, True, False, False]
    assert not chunk["terminated"].any()


def test_a_policys_memory_is_part_of_the_state():
    factory = factory_for("toy_envs:Counter-v0", {})
    original, restored = Collector(factory.make(1), seed=0), Collector(factory.make(1), seed=1)
    original.collect(Idle(), steps=2)
    assert restored.load_state_dict(original.state_dict())
    assert restored.collect(Idle(), steps=4)[0]["age"].tolist() == [[2, 3, 4, 0]]
