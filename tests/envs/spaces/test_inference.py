import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces
from running import TINY, assert_identical, fit, last, learned, load

import rollforge
from rollforge.common.migrations import checkpoints
from rollforge.envs.spaces.inference import read_images
from rollforge.envs.spaces.layout import describe_spaces
from rollforge.modules.networks.encoder import channels_first, scaled

BOARD = "--data.env_id odd_envs:Board-v0 --run.total_steps 128 --model.conv_channels [4]"


def board(images=None, **options):
    return rollforge.RolloutDataModule("odd_envs:Board-v0", options, images=images)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    ("shape", "setting", "axes"),
    [
        ((2, 9, 10), {}, (0, 1, 2)),
        ((9, 10, 2), {}, (2, 0, 1)),
        ((2, 9, 10, 3), {}, (0, 3, 1, 2)),
        ((8, 8, 111), {}, (2, 0, 1)),
        ((16, 8, 8), {}, (0, 1, 2)),
        ((8, 9, 17), {"channels": "last"}, (2, 0, 1)),
        ((12, 10, 8), {"channels": "first"}, (0, 1, 2)),
    ],
)
def test_networks_see_each_image_with_its_channels_first_from_0_to_1(dtype, shape, setting, axes):
    data = board({"observation": setting} if setting else None, shape=shape, dtype=dtype, high=4)
    (group,), picture = data.spec.groups, data.factory.spaces[0].sample()
    seen = channels_first(
        scaled(torch.tensor(data.factory.codec.encode_observation(picture))[None], group), group
    )
    wanted = picture.transpose(axes) / 4
    assert group.shape[1:] == wanted.shape[-2:]
    np.testing.assert_allclose(seen[0], wanted.ravel(), rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "images", "expected"),
    [
        ((1, 64, 64), None, True),
        ((64, 64), None, True),
        ((10, 17), None, False),
        ((1024, 3), None, False),
        ((10, 17), {"observation": True}, True),
        ((1, 64, 64), {"observation": False}, False),
    ],
)
def test_which_floats_are_an_image(shape, images, expected):
    data, ppo = board(images, shape=shape, dtype="float32"), rollforge.PPO()
    ppo.attach(data)
    assert any(isinstance(each, torch.nn.Conv2d) for each in ppo.modules()) == expected
    assert ("read as an image" in "".join(data.explain_spaces())) == expected


def read_as(space, *observations):
    spec = describe_spaces(space, spaces.Discrete(2))
    seen = np.array(observations).reshape(len(observations), -1) if observations else None
    return read_images(spec, space, {}, True, seen)


@pytest.mark.parametrize(
    ("low", "high", "shape", "is_image"),
    [
        (-np.inf, np.inf, (32, 32), False),
        (0, np.inf, (4, 32, 32), False),
        (0, 1e4, (32, 32), False),
        (0, np.tile(np.arange(1.0, 33), (32, 1)), (32, 32), False),
        (0, 1e4, (1, 32, 32), True),
        (0, np.tile([1.0, 1, 5], (8, 8, 1)), (8, 8, 3), True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_a_table_is_told_from_an_image_by_its_bounds(low, high, shape, is_image):
    assert read_as(spaces.Box(low, high, shape)).groups[0].is_image == is_image


@pytest.mark.parametrize(
    ("high", "seen", "white"), [(1, 200, 255), (255, 0.5, 1), (255, 1, 255), (1, 1.1, 1)]
)
def test_values_that_belie_an_images_bounds_give_its_range(high, seen, white):
    spec = read_as(spaces.Box(0, high, (1, 8, 8)), np.full((1, 8, 8), seen))
    assert (spec.groups[0].image.low, spec.groups[0].image.high) == (0, white)


@pytest.mark.parametrize("shape", [(12, 8, 8), (8, 8, 12)])
def test_a_boards_planes_are_its_channels(shape):
    assert board(shape=shape).spec.image_shape == (12, 8, 8)


def test_the_settings_of_a_run_that_starts_from_anothers_weights_apply_or_are_refused(tmp_path, refusal):
    flags = f"{TINY['ppo']} {BOARD} --data.env_kwargs.dtype float32 --data.env_kwargs.shape [1,8,8]"
    fit(tmp_path / "a", flags, "--run.total_steps 64")
    flags += f" --run.total_steps 64 --run.init_from {last(tmp_path / 'a')} --data.images"
    assert fit(tmp_path / "b", flags, {"observation": {"range": [0, 9]}}).model.spec.groups[0].image.high == 9
    assert "data.images.observation does not fit" in refusal("fit", flags, {"observation": False})


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({"camera": True}, "the groups are observation"),
        ({"observation": False}, "FlattenObservation"),
        ({"observation": {"range": [3, 1]}}, "lowest and the highest"),
        ({"observation": {"scale": 3}}, "takes range and channels"),
    ],
)
def test_a_bad_setting_is_named(images, message):
    with pytest.raises(rollforge.RollforgeError, match=message):
        board(images).explain_spaces()


def test_a_board_of_0_and_1_is_learned_as_one_of_0_and_255_is(tmp_path, capsys):
    for high in (1, 255):
        fit(tmp_path / str(high), TINY["ppo"], BOARD, f"--data.env_kwargs.high {high}")
    assert "image of 8 x 8 with 1 channel, and values from 0 to 1 " in capsys.readouterr().out
    torch.testing.assert_close(learned(tmp_path / "1")[0], learned(tmp_path / "255")[0])


def test_a_subclass_inherits_its_parents_abilities_unless_it_gives_them_up():
    class Own(rollforge.PPO):
        def build(self, spec):
            super().build(spec)

    class Plain(Own):
        abilities = frozenset()

    for env_id, options in {
        "rollforge/Match-v0": {},
        "rollforge/TicTacToe-v0": {},
        "odd_envs:Board-v0": {"shape": (1, 8, 8), "dtype": "float32"},
    }.items():
        for algorithm in (Own(), Plain()):
            data = rollforge.RolloutDataModule(env_id, options)
            algorithm.attach(data)
            assert (algorithm.spec == data.factory.spec) == isinstance(algorithm, Plain)


@pytest.mark.parametrize(
    "flags",
    [
        "--data.env_id rollforge/Match-v0 --data.env_kwargs.options 2 --data.env_kwargs.dials 2",
        "--data.env_id Taxi-v4",
        "--data.env_id odd_envs:Board-v0 --data.env_kwargs.shape [1,8,8] --data.env_kwargs.dtype float32",
        "--data.env_id odd_envs:Board-v0",
    ],
)
def test_a_run_that_stored_no_reading_keeps_the_plain_one(tmp_path, monkeypatch, flags):
    """Format 1 has joint choices, no masks, flat floats, pixels out of 255 and convolutions that crop."""

    def plain_reading(data, _):
        spec = data.factory.spec
        crops = bool(spec.image_shape)
        groups = tuple(dataclasses.replace(group, is_cropped=crops) for group in spec.groups)
        return dataclasses.replace(spec, groups=groups, crops_images=crops)

    with monkeypatch.context() as patch:
        patch.setattr(rollforge.RolloutDataModule, "read_spaces", plain_reading)
        fit(tmp_path / "whole", TINY["ppo"], flags, "--run.total_steps 128")
        plain = fit(tmp_path / "cut", TINY["ppo"], flags, "--run.total_steps 64").model.spec
    stored = load(last(tmp_path / "cut"))
    for name in ("groups", "action_choices", "independent_choices", "action_mask", "expects_no_mask"):
        del stored["rollforge"]["spec"][name]
    checkpoints._complete_spec(stored)
    torch.save(stored, "old.ckpt")
    fit(tmp_path / "resumed", "--ckpt_path old.ckpt --run.total_steps 128 --run.trust odd_envs")
    assert_identical(learned(tmp_path / "resumed"), learned(tmp_path / "whole"))
    assert rollforge.load_policy(last(tmp_path / "resumed"), ["odd_envs"])._algorithm.spec == plain
    started = fit(tmp_path / "new", TINY["ppo"], flags, "--run.total_steps 64 --run.init_from old.ckpt")
    assert dataclasses.replace(started.model.spec, action_mask=None, expects_no_mask=False) == plain
