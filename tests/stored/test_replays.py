"""`replays-format-3.pt` has full replays of each old layout, with what their own code read from them,
both before and after it took one more chunk. An action is its step's serial number."""

from pathlib import Path

import numpy as np
import pytest
import torch
from running import assert_identical, load
from tensordict import TensorDict

from rollforge.common.migrations.formats import migrate
from rollforge.datamodules.buffers.ring import StepRing
from rollforge.datamodules.buffers.samplers import Sequences, SequenceSampler, UniformSampler
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import Group, Image

FILE = Path(__file__).with_name("replays-format-3.pt")
CAPACITY, SEQUENCES = 50, Sequences(burn_in=1, length=4, period=2)


def opened(name, capacity):
    case = load(FILE)[name]
    old = case["stored"]["rollforge"]["spec"]
    groups = tuple(Group(**x | {"image": x["image"] and Image(**x["image"])}) for x in old["groups"])
    stack = old["image_stack"] * old["stacked_frames"]
    ring = StepRing(EnvSpec(old["observation_size"], 2, True, groups=groups, image_stack=stack), capacity)
    replay = SequenceSampler(ring, SEQUENCES, 0.5) if name.startswith("sequences") else UniformSampler(ring)
    replay.load_state_dict(migrate("checkpoint", case["stored"], name)["replay"]["data"])
    return replay, case


def assert_has(found, expected, key):
    rows = [key(found).tolist().index(action) for action in key(expected).tolist()]
    assert_identical({name: found[name][rows] for name in expected}, expected)


@pytest.mark.parametrize("name", ["transitions", "frames"])
def test_old_transitions_keep_their_windows_and_are_continued(name):
    for capacity, moment in ((CAPACITY, "before"), (2 * CAPACITY, "after")):
        replay, case = opened(name, capacity)
        if moment == "after":
            replay.add(TensorDict(case["chunk"], [2, 3]))
        found = replay.sample_windows((3000,), 3, torch.Generator().manual_seed(0)).transpose(0, 1)
        expected = {name: values.transpose(0, 1) for name, values in case[moment].items()}
        assert_has(found, expected, lambda windows: windows["action"][:, 0])


@pytest.mark.parametrize("name", ["sequences", "sequences of frames", "sequences of groups"])
def test_old_sequences_keep_their_states_and_priorities_and_are_continued(name):
    replay, case = opened(name, CAPACITY)
    assert len(replay.starts()) == len(case["before"]["action"])
    replay, case = opened(name, 2 * CAPACITY)
    replay.add(TensorDict(case["chunk"], [2, 3]))
    starts = replay.starts()
    found = replay.read(starts) | {
        "priority": torch.from_numpy(np.take(replay.ring.notes["priority"], starts))
    }
    for moment in ("before", "after"):
        assert_has(found, case[moment], lambda sequences: sequences["action"][:, SEQUENCES.burn_in])
