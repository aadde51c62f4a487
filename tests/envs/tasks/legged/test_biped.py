"""What is derived from a biped's file, and when it steps."""

import tempfile

import bipeds
import mujoco
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rollforge import Biped, Quadruped, RollforgeError
from rollforge.envs.factories.selection import factory_for


def standing(task):
    data = mujoco.MjData(task.model)
    data.qpos = task.start_qpos
    mujoco.mj_forward(task.model, data)
    return data


@settings(phases=[Phase.generate], max_examples=12)
@given(
    size=st.sampled_from([0.4, 1.0, 1.4]),
    hips=st.sampled_from(["yrp", "pry", "rpy"]),
    ankles=st.sampled_from(["p", "pr", "rp"]),
    facing=st.sampled_from(list(bipeds.FACINGS)),
    sole=st.sampled_from(["box", "spheres"]),
    bird=st.booleans(),
    arms=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_way_of_writing_a_biped_stands_over_level_soles_and_lifts_one_at_a_time(**shape):
    with tempfile.TemporaryDirectory() as folder:
        task = Biped(bipeds.write(folder, **shape))
    size, data = shape["size"], standing(task)
    assert task.robot.stance.forward == shape["facing"] and task.mirrors
    assert len(task.default_pose) == 8 + 2 * len(shape["ankles"])
    assert len(task.controller().get("held", {}).get("joints", [])) == 4 * shape["arms"]
    ankles = np.array([data.body(f"f{i}").xpos for i in (0, 1)])
    np.testing.assert_allclose(ankles[:, 1:] / size, [[0.1, 0.05], [-0.1, 0.05]], atol=2e-3)
    assert (data.subtree_com[1, 0] - ankles[0, 0]) / size == pytest.approx(0.03, abs=0.005)
    assert (data.joint("k0").xanchor[0] > ankles[0, 0] + 0.03 * size) != shape["bird"]
    lifted = []
    for lift in task.prior.lifts:
        data.qpos[task.angle_places] = task.default_pose + task.action_scale * lift
        mujoco.mj_forward(task.model, data)
        lifted.append(np.array([data.body(f"f{i}").xpos for i in (0, 1)]) - ankles)
    expected = np.zeros((2, 3)) + np.array([0, 0, task.swing_height])
    np.testing.assert_allclose(sum(lifted), expected, atol=2e-3 * size)
    assert abs(lifted[0]).max(1).min() == 0


def test_the_welded_upper_body_is_where_the_keyframe_has_it_and_published_physics_hold_it(tmp_path):
    path = bipeds.write(tmp_path)
    model = mujoco.MjModel.from_xml_path(str(path))
    qpos = model.qpos0.copy()
    qpos[[model.joint(name).qposadr[0] for name in ("s0", "e1")]] = 0.7, -0.5
    key = f'<keyframe><key name="home" qpos="{" ".join(map(str, qpos))}"/></keyframe>'
    path.write_text(path.read_text().replace("<actuator>", f"{key}<actuator>"))
    welded, sprung = Biped(path), Biped(path, physics="published")
    assert (welded.model.nv, sprung.model.nv) == (18, 22)
    np.testing.assert_allclose(standing(welded).subtree_com[1], standing(sprung).subtree_com[1], atol=1e-4)
    held = welded.controller()["held"]
    assert dict(zip(held["joints"], held["default_pose"], strict=True)) == {
        "s0": 0.7,
        "s1": 0,
        "e0": 0,
        "e1": -0.5,
    }
    data = standing(sprung)
    data.ctrl = sprung.default_pose
    mujoco.mj_step(sprung.model, data, 150)
    assert data.joint("s0").qpos[0] == pytest.approx(0.7, abs=0.02)


def test_a_urdf_is_a_biped_too(tmp_path):
    controller = Biped(bipeds.write_urdf(tmp_path)).controller()
    assert controller["torque_limits"] == [[-80, 80]] * 10 and controller["held"]["joints"] == ["chest_joint"]


def test_it_takes_a_few_closing_steps_and_then_stands_until_it_stumbles():
    envs = factory_for("rollforge/Biped-v0", {"randomization": None, "gait_hz": 2.5}).make(1)
    envs.reset(0)
    task, w = envs.runner.task, envs.runner.worlds

    def steps_at(step, forward):
        w.steps, w.command = step, np.array([[forward, 0.0, 0.0]])
        task.sense(w)
        return bool(task.clock(w).any())

    assert steps_at(3, 0.5)
    assert [step for step in range(4, 50) if not steps_at(step, 0)] == [*range(30, 50)]  # three half strides
    assert not task.from_policy(w, np.zeros((1, 12))).any()
    w.qpos[0, 3:7] = np.cos(0.1), 0, np.sin(0.1), 0
    assert steps_at(50, 0)


def test_what_is_no_biped_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(RollforgeError, match=r"cannot be used as a biped.*ppo/quadruped"):
        Biped(Quadruped.own_robot)
    with pytest.raises(RollforgeError, match=r"cannot be used as a quadruped.*ppo/biped"):
        Quadruped(bipeds.write(tmp_path))
    with pytest.raises(RollforgeError, match=r"has 4 actuated joints. It needs five or more"):
        Biped(bipeds.write(tmp_path, hips="rp", ankles="p"))
    path = bipeds.write(tmp_path)
    path.write_text(path.read_text().replace("120.0", "5"))
    with pytest.raises(RollforgeError, match=r"cannot stand on one leg .* k\d needs"):
        Biped(path)


def test_sole_tilt_is_the_squared_sine_of_each_soles_tilt(tmp_path):
    envs = factory_for("rollforge/Biped-v0", {"model": str(bipeds.write(tmp_path, facing="y"))}).make(4)
    envs.reset(0)
    w, task = envs.runner.worlds, envs.runner.task
    expected = sum(1 - w.body(foot).xmat[:, 8] ** 2 for foot in ("f0", "f1"))
    np.testing.assert_allclose(task.sole_tilt(w), expected, atol=1e-4)
    assert expected.min() > 1e-3
