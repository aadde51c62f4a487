import contextlib
import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, fit

import rollforge
from rollforge.common.migrations.replays import to_one_ring
from rollforge.datamodules.buffers.ring import StepRing
from rollforge.datamodules.buffers.samplers import PrioritizedSampler, UniformSampler
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.protocols import TRANSITION

CAMERA = 8 * 10 * 3


class Random:
    def act(self, inputs, memory, explore):
        action = torch.rand(len(inputs["observation"]), 2).numpy()
        return {"action": action, "env_action": action}


def chunks(count, steps, length=5, stack=1, alone=False):
    wrappers = ["toy_envs.CameraOnly"] * alone
    wrappers += [{"wrapper": "gymnasium.wrappers.FrameStackObservation", "stack_size": stack}] * (stack > 1)
    data = rollforge.RolloutDataModule("toy_envs:Robot-v0", {"max_episode_steps": length}, wrappers=wrappers)
    with contextlib.closing(data.make_envs(2)) as envs:
        collector = Collector(envs, 0)
        return data.spec, [collector.collect(Random(), steps)[0] for _ in range(count)]


def assert_draws_true_recent_steps(replay, added):
    truth = torch.cat([chunk.reshape(-1) for chunk in added]).select(*TRANSITION)
    for drawn in (replay.sample((400,), torch.Generator().manual_seed(0)), replay[:]):
        found, rows = (drawn["action"][:, None] == truth["action"]).all(-1).max(1)
        assert found.all() and 0.8 * len(replay) < len(rows.unique()) <= len(replay)
        assert rows.min() >= len(truth) - len(replay) - added[0].numel()
        assert (drawn.select(*TRANSITION) == truth[rows]).all()


@given(
    st.integers(1, 4), st.integers(1, 7), st.integers(1, 3), st.booleans(), st.integers(-3, 30), st.booleans()
)
def test_it_gives_back_what_a_plain_replay_does_also_after_a_resume(
    steps, length, stack, alone, more, prioritized
):
    spec, added = chunks(24, steps, length, stack, alone)
    rings = (StepRing(spec, 8 * stack * steps + extra) for extra in (3, 3 + more))
    replay, resumed = (PrioritizedSampler(x, 0.5) if prioritized else UniformSampler(x) for x in rings)
    for chunk in added[:20]:
        replay.add(chunk)
    assert_draws_true_recent_steps(replay, added[:20])
    resumed.load_state_dict(replay.state_dict())
    for count, chunk in enumerate(added[20:], 21):
        resumed.add(chunk)
        assert_draws_true_recent_steps(resumed, added[:count])


@pytest.mark.parametrize("stack", [1, 3])
def test_an_episode_of_n_steps_takes_n_frames_and_its_first_stack(stack):
    spec, added = chunks(5, 4, length=10, stack=stack)
    replay = UniformSampler(StepRing(spec, 1000))
    for chunk in added:
        replay.add(chunk)
    frames = replay.state_dict()["images"]["frames"]["camera"]
    assert (frames.dtype, frames.shape) == (torch.uint8, (4 * (10 + stack), CAMERA))
    assert replay.state_dict()["rows"]["observation"].shape[1] == spec.observation_size - stack * CAMERA


def test_a_stack_that_does_not_move_on_by_one_frame_is_kept_whole():
    spec, (chunk,) = chunks(1, 4, stack=3, alone=True)
    chunk["next_observation"][:, -1] = torch.randint(256, (2, 3 * CAMERA), dtype=torch.uint8)
    replay = UniformSampler(StepRing(spec, 100))
    replay.add(chunk)
    assert_draws_true_recent_steps(replay, [chunk])


def test_r2d2_keeps_a_camera_beside_joints_as_bytes(tmp_path):
    flags = "--data.env_id toy_envs:Robot-v0 --data.env_kwargs.discrete true --model.conv_channels [2]"
    data = fit(tmp_path, TINY["r2d2"], flags, "--run.total_steps 50").data
    pixels = data.replay.state_dict()["images"]["frames"]["camera"]
    assert (pixels.dtype, pixels.shape[-1]) == (torch.uint8, CAMERA)
    newest, seen = (
        data.sample_recent(20, 4, torch.Generator()),
        data._latest["next_observation"].flatten(0, 1),
    )
    assert np.all([(row == seen).all(-1).any() for row in newest["next_observation"]])


@pytest.mark.parametrize("stored_as_floats", [False, True])
def test_hindsight_keeps_a_camera_as_bytes(tmp_path, stored_as_floats):
    flags = "--data.env_id odd_envs:SeenGoal-v0 --run.total_steps 80"
    data = fit(tmp_path, TINY["her"], flags).data
    state = data.replay_state_dict()
    episodes = state["episodes"] = {name: x.clone() for name, x in state["episodes"].items()}
    assert (episodes["pixels"].dtype, episodes["observation"].shape[-1]) == (torch.uint8, 8)
    before = data.replay.sample((50,), torch.Generator())
    if stored_as_floats:
        episodes["observation"] = torch.cat([episodes["observation"], episodes.pop("pixels")], -1)
        stored = {"rollforge": {"spec": dataclasses.asdict(data.spec)}, "replay": {"data": state}}
        to_one_ring(stored)
        state = stored["replay"]["data"]
    del data.replay
    data.replay.load_state_dict(state)
    after = data.replay.sample((50,), torch.Generator())
    assert (before == after).all()
    assert (after["next_observation"][:, 8:] == after["observation"][:, 8:] + 50).all()
