"""What is derived from a user's file, and which files are refused."""

import tempfile
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import quadrupeds
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rollforge import Quadruped, RollforgeError
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.tasks.legged.quadruped import OWN_ROBOT

GYMNASIUM = Path(gym.__file__).parent / "envs/mujoco/assets"
STILL = {"randomization": None, "command_chances": 0}


def envs_of(path, count=1, **settings):
    return factory_for("rollforge/Quadruped-v0", {"model": str(path), **settings}).make(count)


@settings(phases=[Phase.generate])  # shrinking a failure takes minutes
@given(
    size=st.sampled_from([0.4, 0.7, 1.0, 2.0]),
    foot=st.sampled_from(list(quadrupeds.FEET)),
    actuator=st.sampled_from(list(quadrupeds.ACTUATORS)),
    knee_range=st.sampled_from(["-2.7 2.7", "-2.7 -0.8", "0.5 2.6"]),
    seed=st.integers(0, 99),
    physics=st.sampled_from(["fast", "fast", "published"]),
    switches=st.fixed_dictionaries(
        dict.fromkeys(("keyframe", "floor", "sideways", "tail", "ball", "included"), st.booleans())
    ),
)
def test_any_way_of_writing_a_quadruped_stands_with_its_diagonals_paired(physics, switches, **shape):
    with tempfile.TemporaryDirectory() as folder:
        envs = envs_of(quadrupeds.write(folder, **shape, **switches), physics=physics, **STILL)
    task, size = envs.runner.task, shape["size"]
    controller, legs = task.controller(), task.robot.legs
    corners = np.array([quadrupeds.CORNERS[int(task.model.joint(leg.joints[0]).name[1])] for leg in legs])
    assert (np.sign(task.robot.stance.ends[:, :2]) == corners).all()
    assert abs(task.foot_signs @ corners.prod(1)) == 4
    np.testing.assert_allclose(
        np.array(controller["torque_limits"]) / (30 * size**4), [[-1, 1]] * len(task.default_pose)
    )
    assert controller["action_scale"] == [0.5 * name.startswith("j") for name in controller["joints"]]
    assert ("keyframe" in task.notes[0]) == (switches["keyframe"] and shape["knee_range"].startswith("-"))
    assert task.robot.mass == pytest.approx((10 + 0.1 * switches["tail"]) * size**3)
    envs.reset(0)
    w = envs.runner.worlds
    assert abs(w.foot_heights).max() < 0.03 * size and w.down[0] == pytest.approx([0, 0, -1])
    for _ in range(25):
        step = envs.step(np.zeros((1, envs.spec.action_size)))
        assert not step.terminated[0]
    assert w.touching.all() and 0.2 * size < w.height[0] < 0.33 * size


def test_gymnasiums_ant_is_given_a_stance_and_gains_for_its_heavy_rotors():
    envs = envs_of(GYMNASIUM / "ant.xml", **STILL)
    envs.reset(0)
    for _ in range(20):
        envs.step(np.zeros((1, 8)))
    controller = envs.runner.task.controller()
    assert controller["joints"][:2] == ["hip_4", "ankle_4"] and controller["torque_limits"][0] == [-150, 150]
    assert envs.runner.worlds.touching.all() and min(controller["kp"]) > 100


def stands(path, **settings):
    envs = envs_of(path, **STILL, **settings)
    envs.reset(0)
    for _ in range(25):
        assert not envs.step(np.zeros((1, 12))).terminated[0]
    return envs.runner.task


def test_a_urdf_gets_a_free_joint_and_motors_with_its_efforts(tmp_path):
    task = stands(quadrupeds.write_urdf(tmp_path))
    assert task.controller()["torque_limits"] == [[-23, 23]] * 12
    assert task.robot.mass == pytest.approx(9.4) and "free joint" in "".join(task.notes)


def test_a_fixed_trunk_is_set_free_and_keeps_its_keyframe(tmp_path):
    path = quadrupeds.write(tmp_path, keyframe=False)
    key = f'<keyframe><key name="home" qpos="{"0 0.7 -1.4 " * 4}"/>'
    path.write_text(path.read_text().replace("<freejoint/>", "").replace("<keyframe>", key))
    assert sorted(stands(path).default_pose) == [-1.4] * 4 + [0] * 4 + [0.7] * 4


def test_servos_that_hold_the_pose_only_with_a_policys_help_are_accepted():
    Quadruped(kp=14, kd=0.5)
    with pytest.raises(RollforgeError, match="cannot stand"):
        Quadruped(kp=14, kd=0.5, action_scale=0.01)


def test_published_physics_are_the_files_own_and_fast_ones_say_what_they_change(tmp_path):
    path = quadrupeds.write(tmp_path, actuator="position")
    published, fast = Quadruped(path, physics="published"), Quadruped(path)
    models = published.model, mujoco.MjModel.from_xml_path(str(path))
    states = [mujoco.MjData(model) for model in models]
    for model, data in zip(models, states, strict=True):
        data.qpos, data.ctrl = published.start_qpos, published.default_pose + 0.6  # enough to fall over
        mujoco.mj_step(model, data, 400)
    np.testing.assert_allclose(states[0].qpos, states[1].qpos, atol=1e-9)
    assert len(published.notes) == 1 and published.dt == fast.dt == 0.02
    for change in (
        "kp of 30",
        "10 ms (the file has 2 ms)",
        "only the feet",
        "armature",
    ):
        assert change in "\n".join(fast.notes)
    assert (fast.model.dof_damping[6:] == 0.5).all() and not Quadruped(
        path, keep_damping=False
    ).model.dof_damping.any()
    np.testing.assert_array_equal(fast.model.body_inertia, published.model.body_inertia)


def test_what_is_derived_can_be_set(tmp_path):
    six = [*quadrupeds.CORNERS, (0, 1), (0, -1)]
    task = Quadruped(
        quadrupeds.write(tmp_path, corners=six),
        feet=["pad0", "pad1", "pad2", "pad3"],
        pose="crouched",
        forward="-x",
        start_height=0.4,
        kp=50,
        kd=[1.0] * 18,
    )
    assert task.start_qpos[2] == pytest.approx(0.4 - 0.5) and abs(task.start_qpos[6]) == pytest.approx(1)
    assert (task.model.actuator_biasprm[:, :3] == [0, -50, -1]).all() and task.action_scale.sum() == 6
    assert Quadruped(pose=[0, 0.7, -1.4] * 4).default_pose.tolist() == [0, 0.7, -1.4] * 4


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (("<freejoint/>", '<joint type="slide"/>'), "free joint"),
        (('angle="radian"', ""), "ranges such as -0.0122 to 0.0122 radians .* as degrees"),
        (('0 0 -0.2"><geom', '0 0 -0.2"><joint axis="0 1 0"/><geom'), "turns a wheel"),
        (("</worldbody>", ""), "MuJoCo cannot load"),
        (("pad.obj", "gone.obj"), "gone.obj"),
        (("<compiler", '<option gravity="0 0 0"/><compiler'), "gravity"),
        (("<geom conaffinity", '<geom contype="0" conaffinity'), "has no geom that collides"),
        (
            {"corners": quadrupeds.CORNERS[:2]},
            "2 limbs with two or more actuated joints, and four are needed",
        ),
        ({"corners": [*quadrupeds.CORNERS, (0, 1), (0, -1)]}, "6 limbs .* set feet"),
        ({"torque": 0.5}, "cannot stand .* torques of up to 0.5"),
        ({"knee_range": "-0.1 0.1"}, "no standing pose"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_reason(tmp_path, edit, reason):
    is_text = isinstance(edit, tuple)
    path = quadrupeds.write(tmp_path, keyframe=False, **({} if is_text else edit))
    if is_text:
        path.write_text(path.read_text().replace(*edit).replace('<geom conaffinity="1"', "<geom"))
    with pytest.raises(RollforgeError, match=reason) as refusal:
        Quadruped(path)
    assert "robot.xml" in str(refusal.value) and "\n" not in str(refusal.value)
    assert not Path("MUJOCO_LOG.TXT").exists()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model": "none.xml"}, "cannot read none.xml"),
        ({"model": str(GYMNASIUM / "half_cheetah.xml")}, "free joint"),
        ({"model": str(GYMNASIUM / "humanoid.xml")}, "cannot be used as a quadruped"),
        ({"modle": "a.xml"}, "did you mean model"),
        ({"physics": "slow"}, "fast or published"),
        ({"kp": [1, 2]}, "kp must be a number above 0, or a list of 12"),
        ({"feet": ["a", "b", "c", "d"]}, "feet names 'a'"),
        ({"pose": [0, 50, -97] * 4}, "at 50, outside its range of .* radians"),
        ({"kp": 1}, "cannot stand"),
        ({"pose": "sit"}, "it has home"),
        ({"forward": "z"}, "vertical"),
        ({"gait_hz": "fast"}, "gait_hz must be a number"),
    ],
)
def test_a_bad_setting_is_refused(settings, reason):
    with pytest.raises(RollforgeError, match=reason):
        factory_for("rollforge/Quadruped-v0", settings)


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-8-sig", "Mein Hund.XML"), ("utf-16", "a.xml"), ("cp1252", "Bär.mjcf")]
)
def test_a_file_that_windows_saved_is_the_same_robot(tmp_path, encoding, name):
    text = OWN_ROBOT.read_text().replace("Terrier", "Terrier, 90°")
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    assert Quadruped(tmp_path / name).controller() == Quadruped().controller()
