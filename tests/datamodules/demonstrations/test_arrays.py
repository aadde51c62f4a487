import numpy as np
import pytest
from gymnasium import spaces

from rollforge.common.errors import RollforgeError
from rollforge.datamodules.demonstrations.episode import recorded_masks, with_checked_actions
from rollforge.datamodules.demonstrations.files import read_demonstrations, write_folder
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import describe_spaces

LINE, GEARS = spaces.Box(-1, 1, (1,)), spaces.Discrete(3, start=1)
CAMERA = spaces.Box(0, 255, (8, 9, 3), np.uint8)
FRAMES = np.random.default_rng(0).integers(256, size=(2, 8, 9, 3), dtype=np.uint8)
PLANES = np.moveaxis(FRAMES, -1, 1)
GOALS = spaces.Dict({"observation": LINE, "achieved_goal": LINE, "desired_goal": LINE})


def read(seen=LINE, taken=GEARS, /, **arrays):
    np.savez("a.npz", **arrays)
    return read_demonstrations("a.npz", Codec(seen, taken), ranked=False)[0]


@pytest.mark.parametrize("names", ["obs acts rews", "State Action Reward", "observation act rew"])
def test_the_usual_names_are_read(names):
    episode = read(**dict(zip(names.split(), ([[0.5], [1]], [3, 1], [7, 8]), strict=True)))
    assert [episode.observations.tolist(), episode.actions.tolist()] == [[[0.5], [1]], [2, 0]]
    assert episode.true_return == 15


@pytest.mark.parametrize("prefix", ["", "obs/", "observations."])
def test_the_parts_of_a_dict_are_matched_by_name(prefix):
    parts = {"desired_goal": [3], "observation": [1], "achieved_goal": [2]}
    assert read(GOALS, **{prefix + name: x for name, x in parts.items()}).observations.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("frames", [FRAMES, PLANES, FRAMES.astype(float), FRAMES[:, None]])
def test_frames_are_read_either_way_round(frames):
    np.testing.assert_array_equal(read(CAMERA, obs=frames).observations, PLANES.reshape(2, -1), strict=True)


@pytest.mark.parametrize("states", [[3, 1], [[0, 0, 1], [1, 0, 0]]])
def test_a_discrete_state_is_a_number_or_one_hot(states):
    assert read(GEARS, obs=states).observations.tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("space", "arrays", "message"),
    [
        (CAMERA, {"obs": FRAMES / 255}, "as float64 values from 0 to 1, but its space is uint8"),
        (CAMERA, {"obs": FRAMES.reshape(2, -1)}, r"save them as observations \[T, 8, 9, 3\]"),
        (CAMERA, {"obs": FRAMES.swapaxes(1, 2)}, r"the shape \[2, 9, 8, 3\], in place of \[2, 8, 9, 3\]"),
        (GOALS, {"obs": np.zeros((2, 3))}, r"save them as observations.achieved_goal \[T, 1\]"),
        (GOALS, {"obs.observation": [1]}, "no array named observations.achieved_goal"),
        (GOALS, {"obs.observation": [1], "obs.desired_goal": [1, 2]}, "unequal lengths"),
        (GEARS, {"obs": [1, 0]}, "the value 0, which is not in Discrete"),
    ],
)
def test_observations_that_would_be_misread_are_refused(space, arrays, message):
    with pytest.raises(RollforgeError, match=message):
        read(space, **arrays)


def test_an_action_that_the_env_does_not_have_is_named_with_its_row():
    fault = read(obs=[0, 0], actions=[1, 0]).action_fault
    assert "the action 0 in row 1, but the env takes whole numbers from 1 to 3" in fault


def test_a_file_of_format_1_is_already_flat_and_is_written_as_the_env_has_it(tmp_path):
    episode = read(CAMERA, format=1, observations=PLANES.reshape(2, -1), actions=[0, 2])
    write_folder(tmp_path / "again", [episode], ranked=False, codec=Codec(CAMERA, GEARS))
    with np.load("again/a.npz") as written:
        np.testing.assert_array_equal(written["observations"], FRAMES, strict=True)
        assert written["actions"].tolist() == [1, 3]


def test_noise_beyond_the_bounds_is_clipped_and_other_units_are_refused():
    spec, steering = describe_spaces(LINE, LINE), np.linspace(-1, 1, 100)
    (noisy,) = with_checked_actions([read(LINE, LINE, obs=steering, actions=1.15 * steering)], spec)
    assert (noisy.actions.min(), noisy.actions.max()) == (-1, 1)
    with pytest.raises(RollforgeError, match=r"40% .* -1 to 1, such as -2 in row 0 of a: convert"):
        with_checked_actions([read(LINE, LINE, obs=steering, actions=2 * steering)], spec)


def test_a_recorded_action_must_obey_its_mask():
    spec = EnvSpec(1, 3, True, action_choices=(3,), action_mask="info")
    masks = np.array([[0, -np.inf, 0], [-np.inf, 0, 0]])
    episode = read(obs=[0, 0], actions=[1, 2], action_masks=masks)
    assert recorded_masks(episode, spec).tolist() == [[True, False, True], [False, True, True]]
    with pytest.raises(RollforgeError, match="the action in row 1 of a is one that its mask forbids"):
        recorded_masks(read(obs=[0, 0], actions=[1, 1], action_masks=masks), spec)
