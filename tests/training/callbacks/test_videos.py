import av
import gymnasium as gym
import numpy as np
import pytest
from running import TINY, assert_identical, fit, last, learned, summary
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollforge.envs.mujoco import rendering
from rollforge.envs.mujoco.rendering import follow_the_robot

SHORT = ["--data.env_kwargs", {"max_episode_steps": 6}, "--run.total_steps 64"]


def frames(path):
    with av.open(path) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def test_fit_and_test_film_episodes_and_training_does_not_notice(tmp_path, command):
    flags = [TINY["ppo"], *SHORT, "--run.total_steps 128 --run.eval_every 64"]
    fit(tmp_path / "plain", *flags)
    fit(tmp_path / "a", *flags, "--run.videos 1 --trainer.logger true")
    assert_identical(learned(tmp_path / "a"), learned(tmp_path / "plain"))
    assert sorted(path.name for path in (tmp_path / "a/videos").iterdir()) == [
        "step-128-0.mp4",
        "step-64-0.mp4",
    ]
    previews = EventAccumulator(str(tmp_path / "a/tensorboard")).Reload().Images("video/0")
    assert [(each.step, each.encoded_image_string[:3]) for each in previews] == [(64, b"GIF"), (128, b"GIF")]
    command("test --run.videos 2 --run.dir t --ckpt_path", last(tmp_path / "plain"))
    first, second = (frames(tmp_path / f"t/videos/step-128-{index}.mp4") for index in (0, 1))
    assert first.shape == (6, 500, 500, 3)
    assert np.array_equal(first, frames(tmp_path / "a/videos/step-128-0.mp4"))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    "env_id", ["Hopper-v5", "rollforge/Hand-v0", "rollforge/Quadruped-v0", "PongNoFrameskip-v4"]
)
def test_simulators_are_filmed_without_a_display(tmp_path, monkeypatch, env_id):
    if "Pong" not in env_id and not any(map(rendering._works, ("egl", "osmesa"))):
        pytest.skip("needs EGL or OSMesa")
    flags = "--run.videos 1 --run.dir a --model.conv_channels [2] --data.env_id"
    monkeypatch.delenv("DISPLAY", raising=False)
    fit(None, TINY["ppo"], *SHORT, flags, env_id)
    film = frames(tmp_path / "a/videos/step-64-0.mp4")
    assert len(film) == 6 and film[0].std() > 10 and not np.array_equal(film[0], film[-1])


@pytest.mark.parametrize(
    ("env_id", "remedy"), [("Hopper-v5", "libosmesa6"), ("rollforge/Reach-v0", "rgb_array")]
)
def test_training_goes_on_where_nothing_can_be_drawn(tmp_path, command, monkeypatch, env_id, remedy):
    monkeypatch.setattr(rendering, "_works", lambda backend: False)
    assert remedy in command("fit", TINY["ppo"], *SHORT, "--run.videos 1 --run.dir a --data.env_id", env_id)
    assert summary(tmp_path / "a")["env_steps"] == 64


@pytest.mark.parametrize(("options", "camera"), [({}, 0), ({"camera_id": -1}, -1)])
def test_the_camera_follows_the_robot_unless_another_is_chosen(options, camera):
    env = gym.make("HalfCheetah-v5", **options).unwrapped
    follow_the_robot(env)
    assert env.model.camera(0).name == "track"
    assert env.mujoco_renderer.camera_id == camera
