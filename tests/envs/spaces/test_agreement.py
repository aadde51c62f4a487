"""What an env, a batch of envs, a recording, a loaded policy and the export make of the same values."""

import contextlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils._pytree import tree_map

import rollforge
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.demonstrations.arrays import arrays_of
from rollforge.datamodules.demonstrations.npz import read_npz
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.spaces.codec import Codec, named_values
from rollforge.modules.core.standalone import StandalonePolicy
from rollforge.training.trained_policy import TrainedPolicy

LEAVES = [
    spaces.Box(-1, 2, (2, 3)),
    spaces.Box(0, 1, (), np.float64),
    spaces.Box(-2, 2, (2,), np.int32),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, 5]]),
    spaces.MultiBinary(3),
]
CHANNELS_LAST = [spaces.Box(0, 255, shape, np.uint8) for shape in [(8, 9, 3), (2, 8, 9, 3)]]
IMAGES = [*CHANNELS_LAST, *(spaces.Box(0, 255, shape, np.uint8) for shape in [(3, 8, 9), (8, 8)])]
GOALS = spaces.Dict({"observation": IMAGES[0], "achieved_goal": LEAVES[0], "desired_goal": LEAVES[0]})


def nested(leaves):
    def containers(inner):
        parts = st.lists(inner, min_size=1, max_size=3)
        return parts.map(spaces.Tuple) | parts.map(lambda x: spaces.Dict(list(zip("zam", x, strict=False))))

    return st.recursive(st.sampled_from(leaves), containers, max_leaves=4)


class Script(gym.Env):
    """It shows the observations of `shown` in turn, and notes the actions that it gets."""

    observation_space = action_space = None
    shown = taken = ()

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.shown[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        Script.taken.append(action)
        return self.shown[self.t], 0.0, False, False, {}


gym.register("Script-v0", Script, disable_env_checker=True)


def batched(space, rows):
    return concatenate(space, rows, create_empty_array(space, len(rows)))


def by_gymnasium(space, observation, groups):
    """Return Gymnasium's own flat form of each group, with a picture's channels moved to the front."""
    leaves = dict(named_values(space, space))
    parts = {
        name[1:] or "observation": spaces.flatten(
            leaves[name], np.moveaxis(value, -1, -3) if leaves[name] in CHANNELS_LAST else value
        )
        for name, value in named_values(space, observation)
    }
    return np.concatenate([parts[group.name] for group in groups], dtype=np.float32)


def assert_close(space, first, second):
    for (_, ours), (_, theirs) in zip(named_values(space, first), named_values(space, second), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*Casting input x")
@given(observations=nested(LEAVES + IMAGES), actions=nested(LEAVES))
@example(observations=GOALS, actions=spaces.Tuple([LEAVES[3], LEAVES[0], LEAVES[4]]))
@example(observations=IMAGES[0], actions=LEAVES[3])
def test_all_agree_on_observations_and_actions(observations, actions):
    observations.seed(0)
    shown = [observations.sample() for _ in range(4)]
    Script.observation_space, Script.action_space = observations, actions
    Script.shown, Script.taken = shown, []
    data = rollforge.RolloutDataModule("Script-v0")
    ppo = rollforge.PPO(hidden_sizes=(4,), conv_channels=(2,), orthogonal_init=False)
    ppo.attach(data)
    with contextlib.closing(data.make_envs(1)) as envs:
        Script.taken, collector = [], Collector(envs, 0)
        rows = [collector.step(ppo, explore=False)[0] for _ in range(3)]
    flat = np.concatenate([row["observation"] for row in rows])
    sent = ppo.to_env(np.concatenate([row["action"] for row in rows]))
    seen, taken = batched(observations, shown[:3]), batched(actions, Script.taken)
    np.testing.assert_equal(flat, [by_gymnasium(observations, each, data.spec.groups) for each in shown[:3]])
    assert (flat.dtype == np.uint8) == (observations in IMAGES)

    with contextlib.closing(factory_for("Script-v0", {"vectorization_mode": "sync"}).make(3)) as batch:
        Script.taken = []
        np.testing.assert_array_equal(batch.reset(0)[0], flat[0], strict=True)
        batch.step(sent)
        assert_close(actions, batched(actions, Script.taken), taken)
    on_tensors = Codec(observations, actions, library=torch)
    np.testing.assert_array_equal(on_tensors.encode_observations(seen, 3).numpy(), flat, strict=True)
    assert_close(actions, tree_map(np.asarray, on_tensors.decode_actions(torch.tensor(sent))), taken)

    saved = dict(
        [*named_values(observations, seen, "observations"), *named_values(actions, taken, "actions")]
    )
    np.savez("recording.npz", **saved)
    (episode,) = read_npz(Path("recording.npz"), data.factory.codec).split()
    np.testing.assert_array_equal(episode.observations, flat, strict=True)
    np.testing.assert_allclose(episode.actions, sent, atol=1e-6)
    written = arrays_of(episode, data.factory.codec)
    assert written.keys() == saved.keys()
    assert_close(spaces.Dict(dict.fromkeys(saved, LEAVES[0])), written, saved)

    policy = TrainedPolicy(ppo)
    assert_close(actions, batched(actions, [policy.act(each) for each in shown[:3]]), taken)
    for given_rows in (seen, shown[:3]):
        chosen = policy.act_batch(given_rows)
        assert all(map(actions.contains, iterate(batch_space(actions, 3), chosen)))
        assert_close(actions, chosen, taken)

    export, inputs = StandalonePolicy(ppo), dict(named_values(observations, seen, "observation"))
    with torch.no_grad():
        outputs = export(*(torch.tensor(inputs[name]).to(x.dtype) for name, x in export.examples.items()))
    expected = dict(named_values(actions, taken, "action"))
    assert export.output_names == list(expected)
    assert_close(spaces.Tuple([LEAVES[0]] * len(outputs)), outputs, list(expected.values()))
