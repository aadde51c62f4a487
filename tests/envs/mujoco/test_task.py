"""The task interface, on a ball whose motion can be worked out by hand."""

import logging
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
from own_tasks import Puck, puck
from running import ROOT, TINY, fit, metrics, summary

from rollforge import RollforgeError, term
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.mujoco.streams import split_mix

EVERYTHING = {"mass": [0.5, 2], "payload": [0, 1], "center_of_mass": [-0.02, 0.02], "friction": [0.01, 0.1]}
EVERYTHING |= {"gains": [0.5, 1.5]}


def make(count, cores=1, owner=Puck, /, **settings):
    gym.registry.pop("Own-v0", None)
    owner.register("Own-v0")
    return factory_for("Own-v0", settings).make(count, Resources(cores))


def test_terms_are_weighted_summed_and_logged_and_only_ended_worlds_restart():
    envs = make(2, randomization=None, reward_weights={"work": -1})
    assert [(each.name, each.size) for each in envs.spec.groups] == [("seen", 2), ("hidden", 4)]
    assert (envs.spec.action_low, envs.spec.action_high) == ((-3,), (3,))
    first, steps = envs.reset(0), [envs.step(np.array([[2.0], [-1.0]])) for _ in range(6)]
    assert steps[0].info["reward_fast"] == pytest.approx([0.2, -0.1])  # 2 * (F / m * 0.1 s)
    assert steps[0].reward == pytest.approx([0.2 - 4, -0.1 - 1])
    assert [step.terminated.tolist() for step in steps[:3]] == [[False, False]] * 2 + [[False, True]]
    assert steps[2].next_observation[:, [0, 3]] == pytest.approx(np.array([[0.3, 6], [-0.15, 3]]))
    assert steps[2].observation[:, [0, 3]] == pytest.approx(np.array([[0.3, 6], [0, 0]]))
    assert steps[5].truncated.tolist() == [True, False]
    assert (steps[5].observation[:, 2] == first[:, 2]).all() and first[:, 2].all()  # a randomised one lasts


def test_noise_commands_and_pushes_have_the_sizes_and_rates_that_are_asked_for():
    envs = make(2000, randomization={"noise": 2, "push": 0.1, "push_seconds": 0.25})
    first, second = envs.reset(0), envs.step(np.zeros((2000, 1))).observation
    assert (first[:, 0].min(), first[:, 0].max()) == pytest.approx((-0.5, 0.5), abs=0.005)
    assert (first[:, 2].mean(), first[:, 2].std()) == pytest.approx((0, 1), abs=0.06)
    assert abs(np.corrcoef(first[1:, 0], first[:-1, 0])[0, 1]) < 0.06
    assert (first[:, 1] != second[:, 1]).mean() == pytest.approx(0.1 / 0.5, abs=0.03)
    pushes = envs.runner.worlds.qvel[:, 1]
    assert (pushes != 0).mean() == pytest.approx(0.1 / 0.25, abs=0.03) and 0.099 < pushes.max() < 0.1


def test_the_hash_is_split_mix_64():
    counters = np.arange(1, 4) * np.int64(0x9E3779B97F4A7C15 - 2**64)
    assert split_mix(counters).tolist() == [0xE220A8, 0x6E789E, 0x06C45D]  # its outputs for the seed 0


def test_a_randomised_world_moves_as_a_model_compiled_with_its_values():
    envs = make(3, gravity=-9.81, randomization=EVERYTHING)
    envs.reset(7), envs.reset(8)  # the second draw starts from the file's values again
    w = envs.runner.worlds
    for _ in range(3):
        envs.step(np.full((3, 1), 3.0))
    for i in range(3):
        values = {
            "mass": w.body_mass[i, 1],
            "inertia": w.body_inertia[i, 1, 0],
            "gain": w.actuator_gainprm[i, 0, 0],
        }
        model = puck(-9.81, w.geom_friction[i, 0, 0], " ".join(map(str, w.body_ipos[i, 1])), **values)
        data = mujoco.MjData(model)
        data.ctrl = 3
        mujoco.mj_step(model, data, 30)
        np.testing.assert_allclose(w.qpos[i], data.qpos, atol=1e-9)
    alone = make(1, gravity=-9.81, randomization=EVERYTHING)
    assert (
        alone.reset(10)[0, 4] == w.body_mass[2, 1]
        and len({*w.body_mass[:, 1], *w.geom_friction[:, 0, 0]}) == 6
    )


def test_a_restored_batch_goes_on_exactly_with_its_randomised_values():
    settings = {"gravity": -9.81, "randomization": EVERYTHING | {"push": 0.05, "push_seconds": 0.3}}
    original, restored, actions = make(4, **settings), make(4, 2, **settings), np.random.default_rng(0)
    original.reset(1), restored.reset(50)
    for _ in range(9):
        original.step(actions.uniform(-3, 3, (4, 1)))
    assert restored.load_state_dict(original.state_dict())
    for action in actions.uniform(-3, 3, (20, 4, 1)):
        np.testing.assert_equal(restored.step(action), original.step(action))
    assert not make(3).load_state_dict(original.state_dict())


def test_a_control_law_on_computed_fields_sees_the_present_state_and_resumes_exactly():
    class Spring(Puck):
        def control(self, w):
            return w.action - 5 * w.site("top").xpos[:, :1]

    original, restored, push = make(2, 1, Spring), make(2, 1, Spring), np.full((2, 1), 2.0)
    original.reset(0), original.step(push)
    x = original.runner.worlds.qpos[:, :1].copy()
    assert restored.load_state_dict(original.state_dict())
    np.testing.assert_equal(restored.step(push), original.step(push))
    np.testing.assert_allclose(original.runner.worlds.ctrl, 2 - 5 * x)


def test_a_reset_term_reads_computed_fields_as_they_follow_from_what_it_has_set():
    class Marked(Puck):
        @term.reset()
        def mark(self, w):
            w.before = w.site("top").xpos
            w.qpos[:, 0] += w.uniform(1.0, 2.0)
            w.after = w.sensor("place").data

    envs = make(3, 1, Marked)
    envs.reset(0)
    for _ in range(6):  # up to the second episode's start
        envs.step(np.ones((3, 1)))
    w = envs.runner.worlds
    assert w.before.tolist() == [[0, 0, 0.1]] * 3 and (w.qpos[:, 0] > 1).all()
    np.testing.assert_array_equal(w.after, w.qpos[:, :3])


def test_hindsight_pays_a_tasks_new_goals_by_its_compute_reward(tmp_path):
    run = fit(tmp_path, TINY["her"], "--data.env_id own_tasks:GoalPuck-v0 --run.total_steps 40")
    batch, spec = run.data.replay.sample((64,), torch.Generator().manual_seed(0)), run.data.spec
    miss = spec.group(batch["next_observation"], "achieved_goal") - spec.group(
        batch["observation"], "desired_goal"
    )
    assert (miss == 0).any()
    expected = -miss[:, 0].abs() - 0.1 * (3 * batch["action"][:, 0].clamp(-1, 1)) ** 2
    torch.testing.assert_close(batch["reward"], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("speed", [np.nan, 1e7, 1e20])
def test_a_diverged_world_is_reported_once_and_teaches_nothing(caplog, monkeypatch, speed):
    monkeypatch.setattr(logging.getLogger("rollforge"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("rollforge"), "propagate", False)
    envs = make(3, 2)
    envs.reset(0)
    with caplog.at_level(logging.INFO, "rollforge"):
        for _ in range(2):
            envs.runner.worlds.qvel[1, 0] = speed
            step = envs.step(np.ones((3, 1)))
            assert step.info["diverged"].tolist() == step.terminated.tolist() == [False, True, False]
            assert step.reward[1] == 0 and abs(step.next_observation).max() < 10
    assert caplog.text.count("world 1 diverged") == 1 and not Path("MUJOCO_LOG.TXT").exists()
    assert not envs.step(np.ones((3, 1))).info["diverged"].any()


@pytest.mark.parametrize(
    ("mark", "method", "reason"),
    [
        (term.reward(), lambda self, w: w.qvel, "the term own must return one value per world"),
        (
            term.observation(),
            lambda self, w: self.model.qpos0,
            "the term own must return a row for each world",
        ),
        (term.reward(), lambda self, w: w.site("tip").xpos, "no site 'tip'.*top"),
        (term.observation(), lambda self, w: w.cfrc_ext, "reads_contact_forces"),
        (term.metric(), lambda self, w: w.speeed, "(?s)speeed is neither a field.*test_task.py"),
        (term.reset(), lambda self, w: setattr(w, "qpso", w.qpos), r"w.qpso, .* did you mean w.qpos\?"),
        (term.event(1), lambda self, w: setattr(w, "gaol", w.normal()), "did you mean w.goal"),
        (term.randomization(), lambda self, w: setattr(w, "body_mas", 1), "did you mean w.body_mass"),
        (term.reset(), lambda self, w: setattr(w.site("top"), "xpos", 0), "MuJoCo computes site_xpos"),
        (term.reset(), lambda self, w: setattr(self, "level", vars(self).get("level", 0) + 1), "self.level"),
        (term.reset(), lambda self, w: setattr(w, "xpos", 0), "MuJoCo computes xpos"),
        (term.reset(), lambda self, w: setattr(w.body("puck"), "mass", 5), "only a term.randomization"),
    ],
)
def test_a_mistaken_term_is_refused_at_the_start(mark, method, reason):
    with pytest.raises(RollforgeError, match=reason):
        make(1, 1, type("Mistaken", (Puck,), {"own": mark(method)}))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"reward_weights": {"fats": 1}}, "did you mean fast"),
        ({"reward_weights": {"fast": "much"}}, "reward_weights.fast must be a number"),
        ({"randomization": {"mass": [2, 1]}}, r"\[low, high\]"),
        ({"randomization": {"friction": 0}}, "above 0"),
        ({"randomization": {"payload": -2}}, "more than the 2 kg"),
        ({"randomization": 3}, "must be a mapping"),
        ({"backend": "gpu"}, "cpu or warp"),
        ({"max_episode_steps": 0}, "above 0"),
        ({"task": "os:system"}, "no setting task"),
    ],
)
def test_a_bad_setting_is_refused(settings, reason):
    with pytest.raises(RollforgeError, match=reason):
        make(1, **settings)


def test_the_arm_of_the_docs_is_under_50_lines_and_learns_to_reach(tmp_path):
    assert len((ROOT / "examples/arm.py").read_text().splitlines()) < 50
    fit(tmp_path, "--config", ROOT / "examples/arm.yaml", "--run.threads 1 --run.eval_every 1e6")
    assert metrics(tmp_path)[0]["eval_success"] < 0.1 and summary(tmp_path)["eval_success"] > 0.8
