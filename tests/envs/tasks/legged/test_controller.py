"""What lies between a robot and its policy: in training, and in an export."""

import json
import subprocess
import sys

import bipeds
import drive
import numpy as np
import onnx
import pytest
import quadrupeds
import torch
from running import ROOT, TINY_PPO, fit, last

import rollforge
from rollforge import Biped, Quadruped, RollforgeError, term
from rollforge.envs.factories.selection import factory_for

FIXED = {"randomization": None, "command_chances": 1, "command_x": 0.5, "command_y": -0.2, "command_yaw": 0.1}


class Remembering(Biped):
    @term.observation("sensors", history=3)
    def angular_velocity(self, w):
        return w.spin


Remembering.register("Remembering-v0")


def started(env_id, settings, count=1):
    envs = factory_for(env_id, settings).make(count)
    envs.reset(0)
    return envs, envs.runner.task, envs.runner.worlds


def observed(envs):
    """Return the observation of the worlds as they have been set by hand."""
    runner = envs.runner
    runner._physics.forward(np.arange(envs.num_envs))
    runner.task.sense(runner.worlds)
    return runner.observer.observe_first(runner.worlds)


@pytest.mark.parametrize("robot", ["Quadruped", "Biped"])
def test_a_mirrored_robot_half_a_stride_later_looks_the_same_to_the_policy(robot):
    envs, task, w = started(f"rollforge/{robot}-v0", FIXED | {"gait_hz": 2.5, "height_scan": True}, 2)
    w.qpos, w.steps[1], w.command[1] = task.start_qpos, 10, w.command[0] * [1, -1, -1]
    observed(envs)
    for action in np.random.default_rng(0).uniform(-0.5, 0.5, (12, 12)):
        step = envs.step(np.tile(action, (2, 1)))
        np.testing.assert_allclose(*step.observation, atol=1e-3)
        assert step.reward[0] == pytest.approx(step.reward[1], abs=1e-3)
    assert abs(w.qpos[0, 1]) > 1e-3 and w.qpos[0, 1] == pytest.approx(-w.qpos[1, 1], abs=1e-4)


def test_a_lopsided_robot_or_an_unknown_observation_is_not_mirrored(tmp_path):
    path = quadrupeds.write(tmp_path, corners=[(1, 1), (1, -1), (-1, 1), (-0.7, -1)])
    assert not Quadruped(path).mirrors and not Remembering().mirrors


@pytest.mark.parametrize(("command", "axis"), [("command_x", 0), ("command_y", 1), ("command_yaw", 2)])
def test_the_prior_alone_moves_a_quadruped_the_way_of_its_command(command, axis):
    settings = FIXED | {"command_x": 0, "command_y": 0, "command_yaw": 0, command: 0.4, "kp": 80, "kd": 2}
    envs, _, w = started("rollforge/Quadruped-v0", settings)
    speeds = [[*w.velocity[0, :2], w.spin[0, 2]] for _ in range(100) if envs.step(np.zeros((1, 12)))]
    assert np.mean(speeds, 0)[axis] > 0.15


def test_the_actor_reads_only_what_a_robot_measures_and_each_world_has_its_own_joints():
    envs, task, w = started("rollforge/Quadruped-v0", {"randomization": {"noise": 0}}, 8)
    assert envs.spec.groups[0].shape == (47,) and "linear_velocity" not in task.marks
    assert (task.model.dof_damping[6:] == 0.1).all() and (task.model.dof_frictionloss[6:] == 0.05).all()
    for values in (w.dof_damping, w.dof_frictionloss):
        assert not values[:, :6].any() and values.min() >= 0 and values[:, 6:].std(0).min() > 0.01
    error = task.joint_offsets(w) - (w.qpos[:, 7:] - task.default_pose)
    assert 0.015 < abs(error).max() < 0.02
    np.testing.assert_allclose(task.control(w) + error, np.tile(task.default_pose, (8, 1)), atol=1e-9)


@pytest.mark.parametrize(("delay", "shares"), [(0, [1, 1, 1]), (0.005, [0.75, 1, 1]), (0.04, [0, 0, 1])])
def test_an_action_takes_effect_after_the_delay(delay, shares):
    settings = {"randomization": {"delay": delay, "encoder_offset": None}, "command_chances": 0}
    envs, task, w = started("rollforge/Quadruped-v0", settings)
    found = [w.ctrl[0, 0] - task.default_pose[0] for _ in range(3) if envs.step(np.full((1, 12), 0.2))]
    assert found == pytest.approx(0.1 * np.array(shares))


def test_a_delay_in_milliseconds_and_encoders_without_legs_are_refused():
    with pytest.raises(RollforgeError, match="delay is in seconds"):
        factory_for("rollforge/Quadruped-v0", {"randomization": {"delay": [0, 20]}})
    with pytest.raises(RollforgeError, match="encoder_offset is for legged robots"):
        factory_for("arm:ArmReach-v0", {"randomization": {"encoder_offset": 0.1}})


def write_quadruped(folder):
    robot = quadrupeds.write(folder, sideways=True, tail=True, keyframe=False, floor=False, seed=3)
    robot.write_text(robot.read_text().replace('<body pos="-0.11', '<body pos="-0.15'))  # an off-centre trunk
    return robot


@pytest.mark.parametrize(
    ("env_id", "write", "more"),
    [
        ("rollforge/Quadruped-v0", write_quadruped, {"measures_velocity": True}),
        ("rollforge/Biped-v0", lambda x: bipeds.write(x, arms=False, facing="-y"), {"height_scan": True}),
        pytest.param("Remembering-v0", lambda x: bipeds.write(x, arms=False), {}, marks=pytest.mark.slow),
    ],
)
def test_the_export_drives_plain_mujoco_as_the_policy_drives_the_task(tmp_path, command, env_id, write, more):
    robot = write(tmp_path)
    settings = {"model": str(robot), "physics": "published", **FIXED, **more}
    flags = f"--config ppo/quadruped {TINY_PPO} --run.total_steps 128 --model.learning_rate 0.01"
    fit(
        tmp_path / "a",
        flags,
        "--data.env_id",
        env_id,
        "--data.env_kwargs",
        settings | {"max_episode_steps": 5},
    )
    for name in ("policy.onnx", "policy.pt2"):
        assert "metadata controller" in command("export --out", name, "--ckpt_path", last(tmp_path / "a"))
    (stored,), files = onnx.load("policy.onnx").metadata_props, {"controller": ""}
    torch.export.load("policy.pt2", extra_files=files)
    assert files["controller"] == stored.value
    assert list(json.loads(stored.value)["inputs"]) == ["observation.sensors"]

    envs, task, w = started(env_id, settings)
    policy, moved = rollforge.load_policy(last(tmp_path / "a")), 0.0
    w.qpos = task.start_qpos
    observation = observed(envs)[0]
    for _, readings in drive.walk("policy.onnx", str(robot), [0.5, -0.2, 0.1], seconds=0.36):
        for name, values in readings.items():
            np.testing.assert_allclose(getattr(task, name)(w)[0], values, atol=5e-3, err_msg=name)
        action = policy.act(
            {group.name: envs.spec.group(observation, group.name) for group in envs.spec.groups}
        )
        moved = max(moved, abs(action).max())
        observation = envs.step(action[None]).observation[0]
    assert moved > 0.03


@pytest.mark.slow
def test_the_example_drives_a_urdf_late_and_without_rollforge(tmp_path, command):
    robot = bipeds.write_urdf(tmp_path)
    fit(tmp_path / "a", "--config ppo/biped --run.total_steps 64", TINY_PPO, "--data.env_kwargs.model", robot)
    command("export --out policy.onnx --ckpt_path", last(tmp_path / "a"))
    told, idle = (
        np.array(
            [x["joint_offsets"] for _, x in drive.walk("policy.onnx", str(robot), [speed, 0, 0], 0.08, 0.04)]
        )
        for speed in (1, 0)
    )
    assert (told != idle).any(1).tolist() == [False, False, False, True]
    code = "import runpy, sys; sys.modules['rollforge'] = None; "
    code += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    arguments = [ROOT / "examples/drive.py", "policy.onnx", robot, "--seconds=0.1", "--delay=0.02"]
    assert b"m/s forward" in subprocess.check_output([sys.executable, "-c", code, *arguments])


def test_the_graph_stops_a_bipeds_clock_when_the_task_does():
    _, task, w = started("rollforge/Biped-v0", FIXED)
    factory, seen = factory_for("rollforge/Biped-v0", FIXED), []
    around = factory.around_policy(factory.controller(["privileged"]))

    def policy(inputs):
        seen.append(bool(inputs["observation.sensors"][0, -2:].any()) == task.clock(w).any())
        return {"action": torch.zeros(1, 12)}

    state = torch.zeros(1, 2)
    for step in range(70):
        w.steps, w.command = step, np.array([[0.5 * (step < 9), 0, 0]])
        task.sense(w)
        parts = [getattr(task, x["name"])(w) for x in around.controller["inputs"]["observation.sensors"][:-1]]
        sensors = torch.tensor(np.hstack([*parts, task._running_clock(w)]), dtype=torch.float32)
        outputs = around(torch, policy, {"observation.sensors": sensors, "gait_state": state})
        state = outputs["next_gait_state"]
    assert all(seen) and not outputs["action"].any()
