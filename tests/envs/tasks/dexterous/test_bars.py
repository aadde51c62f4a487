import mujoco
import numpy as np
import pytest
import torch
import trimesh

from rollforge.envs.factories.selection import factory_for
from rollforge.envs.tasks.dexterous.bars import long_axis
from rollforge.envs.tasks.dexterous.rotation import yaw_quaternion
from rollforge.modules.networks.goals import GoalView, quat_difference

OPTIONS = {"train": 2, "test": 2}


def x_axis(quaternion, axis=(1.0, 0, 0)):
    direction = np.zeros(3)
    mujoco.mju_rotVecQuat(direction, np.array(axis), np.ascontiguousarray(quaternion))
    return direction


@pytest.fixture(scope="module")
def bars():
    envs = factory_for("rollforge/Bars-v0", OPTIONS).make(8, held_out=True)
    return envs, envs.reset(0)


def test_the_achieved_goal_is_the_direction_of_the_longest_side(bars):
    envs, observation = bars
    for row, index in zip(observation, envs.objects, strict=True):
        mesh = envs.task.objects.meshes[index]
        ends = mesh.face_normals[np.isclose(mesh.area_faces, mesh.area_faces.min())]
        longest = x_axis(envs.spec.group(row, "observation")[-4:], ends[ends[:, 0].argmax()])
        assert x_axis(envs.spec.group(row, "achieved_goal")[-4:]) == pytest.approx(longest)


@pytest.mark.parametrize("angle", [-1.5, -0.4, 0, 0.9])
def test_the_long_axis_of_a_users_own_mesh(angle):
    mesh = trimesh.creation.icosphere().apply_scale([3, 1, 2])
    mesh.apply_transform(trimesh.transformations.rotation_matrix(angle, [0, 0, 1], [5, 1, 0]))
    assert long_axis(mesh) == pytest.approx(angle, abs=1e-6)


def test_the_two_kinds_must_turn_opposite_ways_and_look_alike_without_their_shape(bars):
    envs, observation = bars
    rows = torch.from_numpy(observation)
    needed = quat_difference(*(envs.spec.group(rows, x)[:, -4:] for x in ("achieved_goal", "desired_goal")))
    assert needed[:, 3].sign().tolist() == [-1, 1] * 4
    inputs = GoalView(envs.spec, relative_rotation=True)
    assert (inputs(rows)[:, -1].abs() < 0.08).all()
    hidden = rows.clone()
    for name in ("achieved_goal", "task"):
        envs.spec.group(hidden, name).fill_(torch.nan)
    assert torch.equal(inputs(hidden), inputs(rows))


def test_only_the_long_axis_earns_the_reward():
    envs = factory_for("rollforge/MeasuredBars-v0", OPTIONS).make(2)
    observation = envs.reset(1)
    assert observation[:, 0] == pytest.approx([0.4, -0.4])
    for state in envs._qpos:
        state[-4:] = yaw_quaternion(0.0)
    envs.advance = lambda action: None
    for goal, rewards in ((0.4, [0, -1]), (0.0, [-1, -1]), (-0.4, [-1, 0])):
        envs.goals[:, 3:] = yaw_quaternion(goal)
        assert envs.step(np.zeros((2, 20))).reward.tolist() == rewards
    assert envs.ghost()[3:] == pytest.approx(yaw_quaternion(-0.8))
