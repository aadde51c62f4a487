import contextlib
import io
import random

import awkward_envs
import numpy as np
import pytest
import torch
from running import TINY, assert_identical, fit, last, learned, metrics, summary

from rollforge.envs.base import EnvError
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for

STACKED = [{"wrapper": "gymnasium.wrappers.FrameStackObservation", "stack_size": 3}]
SPACES = ["its class's space", "a nested space"]
SHORT = f"{TINY['ppo']} --run.total_steps 64"


def play(envs, steps):
    action = np.full((envs.num_envs, envs.spec.action_size), 0.1, np.float32)
    return [envs.step(action) for _ in range(steps)]


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def assert_restored(factory, before=20):
    original, restored = factory.make(2), factory.make(2)
    original.reset(1), restored.reset(50)
    play(original, before)
    assert restored.load_state_dict(through_a_file(original.state_dict()))
    np.testing.assert_equal(play(restored, 20), play(original, 20))


@pytest.mark.parametrize(
    "source", ["RandomState", "MT19937", "python", "global", "global when made", "torch", *SPACES]
)
def test_an_env_is_restored_whatever_it_draws_from(source):
    assert_restored(factory_for("awkward_envs:Walk-v0", {"source": source}))


def test_an_env_needs_no_np_random():
    assert_restored(factory_for("awkward_envs:NoGenerator-v0", {}))


def test_deepmind_control_is_restored_after_an_episodes_end():
    pytest.importorskip("dm_control")  # it has no wheels after Python 3.12
    assert_restored(factory_for("dm_control/cartpole-swingup-v0", {"task_kwargs": {"time_limit": 0.08}}))


@pytest.mark.parametrize("wrappers", [[], STACKED])
def test_an_envs_own_state_is_preferred_to_playing_its_episode_again(wrappers):
    factory = factory_for("awkward_envs:Saved-v0", {}, wrappers)
    assert_restored(factory)
    original = factory.make(1)
    original.reset(0)
    play(original, 2)
    taken = awkward_envs.Wearing.steps_taken
    assert factory.make(1).load_state_dict(original.state_dict())
    assert awkward_envs.Wearing.steps_taken == taken


def test_a_wrapper_may_save_its_env():
    assert_restored(factory_for("awkward_envs:Wearing-v0", {}, ["awkward_envs.Saver"]))


def test_what_an_env_carries_between_episodes_is_restored():
    assert_restored(factory_for("awkward_envs:Wearing-v0", {}))


def test_a_run_on_an_env_with_its_own_state_resumes_exactly(tmp_path, command):
    flags = f"{SHORT} --data.env_id awkward_envs:Saved-v0"
    fit(tmp_path / "whole", flags, "--run.total_steps 128")
    fit(tmp_path / "cut", flags)
    command("fit --run.trust awkward_envs --run.total_steps 128 --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


@pytest.mark.parametrize("source", ["global", "global when made", *SPACES])
def test_global_draws_are_the_same_on_every_back_end_and_leave_the_trainers_alone(source):
    factory = factory_for("awkward_envs:Walk-v0", {"source": source})
    before = random.getstate(), np.random.get_state()
    plain = factory.make(3, Resources(num_workers=0))
    with contextlib.closing(factory.make(3, Resources(num_workers=2))) as workers:
        np.testing.assert_equal(workers.reset(4), start := plain.reset(4))
        np.testing.assert_equal(play(workers, 15), play(plain, 15))
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)
    assert len(np.unique(start[:, int(source == "global when made")])) == 3


def test_global_draws_give_the_logged_score_again(tmp_path, command):
    fit(tmp_path / "a", SHORT, "--data.env_id awkward_envs:Walk-v0 --data.env_kwargs", {"source": "global"})
    command("test --run.trust awkward_envs --run.dir b --ckpt_path", last(tmp_path / "a"))
    assert summary(tmp_path / "a")["eval_return"] == summary(tmp_path / "b")["eval_return"]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("vector", "gave array([1., 1.]) as its reward, which must be one number"),
        ("none", "gave None as its reward"),
        ("yes", "gave 'yes' as its info['success']"),
        ("flags", "as its terminated"),
        ("size", "gave an observation of size 3, in place of 1"),
        ("info", "as its info, which must be a dict"),
    ],
)
def test_a_bad_field_is_named_with_its_env_and_step(kind, message):
    envs = factory_for("awkward_envs:Faulty-v0", {"kind": kind, "at": 5}).make(1)
    envs.reset(0)
    with pytest.raises(EnvError, match=r"^env 0 of Faulty-v0, at its step 5, [^\n]*$") as caught:
        play(envs, 5)
    assert message in str(caught.value)
    with pytest.raises(EnvError, match="at its step 1,"):
        factory_for("awkward_envs:Faulty-v0", {"kind": kind})


@pytest.mark.parametrize(
    ("kind", "workers", "start", "line"),
    [
        ("raise", 0, "env 0 of Faulty-v0, at its step 3, raised KeyError", "self.read_sensor()"),
        ("reset", 0, "env 0 of Faulty-v0, at the reset after its step 5, raised", "self.read_sensor()"),
        ("exit", 0, "env 0 of Faulty-v0, at its step 3, called sys.exit(0)", "sys.exit(0)"),
        ("exit", 1, "env worker 0 failed: env 0 of Faulty-v0, at its step 3, called", "sys.exit(0)"),
        ("exit when made", 0, "Faulty-v0, when it was made, called sys.exit(0)", "sys.exit(0)"),
    ],
)
def test_an_env_that_raises_or_exits_shows_its_own_frames_alone(kind, workers, start, line):
    with pytest.raises(EnvError) as caught:
        factory = factory_for("awkward_envs:Faulty-v0", {"kind": kind, "at": 3})
        envs = factory.make(1, Resources(num_workers=workers))
        envs.reset(0)
        play(envs, 5)
    first, *frames = str(caught.value).splitlines()
    assert first.startswith(start) and line in map(str.strip, frames)
    assert all("awkward_envs.py" in each for each in frames if "File" in each)


def test_an_exit_in_a_mask_or_a_picture_is_the_envs_fault_too():
    envs = factory_for("awkward_envs:Quitter-v0", {}).make(1)
    envs.reset(0), envs.step(np.zeros(1, int)), envs.step(np.zeros(1, int))
    with pytest.raises(EnvError, match=r"action mask after its step 2, called sys.exit\(0\)"):
        envs.action_masks("method")
    with pytest.raises(EnvError, match=r"when it was drawn, called sys.exit\(0\)"):
        envs.render()


def test_a_state_that_no_checkpoint_could_hold_is_refused_at_once():
    with pytest.raises(EnvError, match="of type object in its state_dict"):
        factory_for("awkward_envs:Saved-v0", {"extra": True})


@pytest.mark.parametrize(
    ("env", "name"), [("Normalized", "NormalizeObservation"), ("Scaled", "NormalizeReward")]
)
def test_running_statistics_inside_an_entry_point_are_refused(refusal, env, name):
    assert f"{name}, which is part of" in refusal("fit", SHORT, f"--data.env_id awkward_envs:{env}-v0")


def test_an_entry_point_may_add_a_wrapper_that_takes_a_function():
    envs = factory_for("awkward_envs:Doubled-v0", {}).make(1)
    envs.reset(0)
    assert play(envs, 1)[0].reward == [2]


def test_an_env_that_can_be_open_only_once_trains_without_evaluation(tmp_path, command, refusal):
    flags = f"{SHORT} --data.env_id awkward_envs:OpenOnce-v0 --run.dir a"
    remedy = "--data.num_envs 1 --run.eval_episodes 0"
    message = refusal("fit", flags, "--data.num_envs 1")
    assert "the port is busy" in message and remedy in message
    assert "need evaluation" in refusal("fit", flags, remedy, "--run.stop_return 1")
    assert "Finished at env step 64" in command("fit", flags, remedy)
    stored = ["--run.trust awkward_envs --ckpt_path", last(tmp_path / "a")]
    command("fit --run.total_steps 96", *stored)
    assert (summary(tmp_path / "a")["eval_return"], summary(tmp_path / "a")["episode_return"]) == (None, 5)
    assert not any("eval_return" in row for row in metrics(tmp_path / "a"))
    assert "--data.num_eval_envs 1" in refusal("test", *stored)
    assert "5.0000" in command("test --data.num_eval_envs 1", *stored)
    assert "open only once" in command("check --data.env_id awkward_envs:OpenOnce-v0")
