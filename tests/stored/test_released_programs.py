"""Programs that follow the released pages keep working. The files in `programs/` never change."""

import inspect
import os
import runpy

import gymnasium as gym
import pytest
from archives import STORED, TRUST, notes_of
from running import QUICK, ROOT, TINY_PPO, TINY_TEACHER, fit, last, summary

import rollforge
from rollforge.common.migrations import configs

PROGRAMS = STORED / "programs"
REPLAY = "--data.warmup_steps 20 --model.batch_size 8 --model.updates_per_step 0.1"


def released(name):
    return ["--config", PROGRAMS / f"released_{name}.yaml"]


EXAMPLES = {
    "a2c": [*released("a2c"), QUICK, "--data.num_envs 2"],
    "td3": [*released("td3"), QUICK, REPLAY],
    "torchrl_ddpg": [*released("torchrl_ddpg"), "--run.eval_episodes 1", REPLAY],
    "thrift": [*released("heater"), *released("thrift"), TINY_PPO],
    "arm": [*released("arm"), TINY_PPO],
    "eye": ["--config ppo/catch", *released("eye"), TINY_PPO],
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_example_trains_and_is_tested(tmp_path, command, name):
    fit(tmp_path / "a", *EXAMPLES[name], "--run.total_steps 64")
    command("test --run.dir t", TRUST, "--ckpt_path", last(tmp_path / "a"))
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(summary(tmp_path / "a")["eval_return"])


def test_the_callback_and_the_teacher_of_the_released_pages_run(tmp_path):
    flags = f"--config ppo/pendulum {TINY_PPO} --run.total_steps 128"
    dot = "--data.env_id released_hooks:ReleasedDot-v0 --trainer.callbacks released_hooks.Careful"
    fit(tmp_path / "a", flags, dot)
    fit(tmp_path / "b", flags, TINY_TEACHER, "--trainer.callbacks.teacher released_hooks.Calm")
    assert summary(tmp_path / "a")["env_steps"] == 128
    assert summary(tmp_path / "b")["reward_labels"] >= 4


@pytest.mark.slow
def test_the_released_python_page_runs(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert runpy.run_path(str(PROGRAMS / "released_python_page.py"))["total"] > 150


@pytest.mark.slow
def test_the_released_controller_drives_a_new_export(tmp_path, command):
    from released_drive import walk

    fit(tmp_path / "a", "--config ppo/quadruped --run.total_steps 64", TINY_PPO)
    command("export --out policy.onnx --ckpt_path", last(tmp_path / "a"))
    (robot,) = (ROOT / "envs").rglob("terrier.xml")
    steps = list(walk("policy.onnx", str(robot), [0.5, 0, 0], 1))
    assert len(steps) == 50 and steps[-1][1]["gravity"][2] < -0.9


def lost_defaults(released, owner, kept):
    """Return the released defaults that are neither today's nor in the migration."""
    now = inspect.signature(owner).parameters
    today = {name: list(x.default) if isinstance(x.default, tuple) else x.default for name, x in now.items()}
    return {name: x for name, x in released.items() if name not in kept and today.get(name, x) != x}


def test_each_default_that_a_stored_config_leaves_out_is_kept():
    """A config states no default of its env, and none of a setting that is newer than itself."""
    earlier, later = (notes_of(archive)["defaults"] for archive in ("format-2", "format-3"))
    for name, stated in earlier["classes"].items():
        kept = {}
        configs.add_old_defaults(kept, configs.lineage(name))
        newer = {key: value for key, value in later["classes"][name].items() if key not in stated}
        assert lost_defaults(newer, getattr(rollforge, name), kept) == {}, name
    for env_id, released in later["envs"].items():
        kept = {"env_id": env_id, "env_kwargs": {}}
        configs.add_old_defaults(kept, [])
        task = gym.envs.registration.load_env_creator(gym.spec(env_id).kwargs["task"])
        assert lost_defaults(released, task, kept["env_kwargs"]) == {}, env_id
