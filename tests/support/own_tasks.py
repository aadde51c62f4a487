"""Tasks that a user might write."""

import mujoco
import numpy as np

from rollforge import MujocoTask, term

PUCK = """<mujoco><option timestep="0.01" gravity="0 0 {gravity}"/><worldbody>
  <geom type="plane" size="1 1 1" friction="{friction}"/>
  <body name="puck" pos="0 0 0.1" simple="false"><freejoint name="free"/>
    <geom size="0.1" friction="{friction}"/><site name="top"/>
    <inertial pos="{shift}" mass="{mass}" diaginertia="{inertia} {inertia} {inertia}"/></body>
  </worldbody><actuator><motor site="top" gear="{gain} 0 0 0 0 0" ctrlrange="-3 3"/></actuator>
  <sensor><framepos name="place" objtype="site" objname="top"/></sensor></mujoco>"""


def puck(gravity=0, friction=1, shift="0 0 0", mass=2, inertia=0.01, gain=1):
    return mujoco.MjModel.from_xml_string(PUCK.format(**locals()))


class Puck(MujocoTask):
    """Push a 2 kg ball along x."""

    def __init__(self, gravity=0):
        super().__init__(puck(gravity), substeps=10, max_episode_steps=6)

    @term.randomization()
    def offset(self, w):
        w.bias = w.normal()

    @term.command(seconds=0.5)
    def goal(self, w):
        return w.uniform(1.0, 2.0)

    @term.reset()
    def start(self, w):
        w.effort = 0.0

    def sense(self, w):
        w.effort += abs(w.action[:, 0])

    @term.observation("seen", noise=0.25)
    def speed(self, w):
        return w.joint("free").qvel[:, 0]

    @term.observation("hidden")
    def secrets(self, w):
        return w.xp.stack([w.bias, w.effort, w.body("puck").mass, w.sensor("place").data[:, 0]], axis=1)

    @term.observation("seen")
    def wanted(self, w):
        return w.goal

    @term.reward(2.0)
    def fast(self, w):
        return self.speed(w)

    @term.reward(-0.1)
    def work(self, w):
        return w.action[:, 0] ** 2

    @term.termination()
    def backward(self, w):
        return self.speed(w) < -0.12


class GoalPuck(MujocoTask):
    """Bring the ball to a place on x. Its effort costs, whatever the goal."""

    def __init__(self):
        super().__init__(puck(), substeps=10, max_episode_steps=6)

    @term.command()
    def goal(self, w):
        return w.uniform(-0.2, 0.2, 1)

    @term.observation("desired_goal")
    def wanted(self, w):
        return w.goal

    @term.observation("achieved_goal")
    def place(self, w):
        return w.qpos[:, :1]

    @term.observation()
    def speed(self, w):
        return w.qvel[:, :1]

    @term.reward(-1.0)
    def distance(self, w):
        return abs(self.place(w) - w.goal)[:, 0]

    @term.reward(-0.1)
    def work(self, w):
        return w.action[:, 0] ** 2

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal)[..., 0] + info["reward_work"]


SENSING = """<mujoco><option timestep="0.01"/><worldbody>
  <geom name="floor" type="plane" size="5 5 1"/>
  <body name="ball" pos="1 0 0.0995"><freejoint/><geom size="0.1" mass="2" group="1"/></body>
  <body name="sign" mocap="true" pos="0 3 0"><geom size="0.1" contype="0" conaffinity="0"/></body>
  <body pos="0 0 1"><joint name="swing" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/>
    <body pos="0.4 0 0"><joint type="ball"/><geom size="0.05" pos="0 0.2 0"/><site name="tip" pos="0 0.3 0"/>
  </body></body></worldbody><actuator><motor joint="swing" ctrlrange="-1 1"/></actuator></mujoco>"""


class Sensing(MujocoTask):
    """A ball at rest, a sign that jumps about and a swinging arm, seen by every means that `w` has."""

    def __init__(self):
        super().__init__(mujoco.MjSpec.from_string(SENSING), 5, 6, contacts=[("ball", "floor")])
        self.above = np.array([[1.0, 0, 2], [2, 0, 2], [2, 0, 9]])
        self.down = np.array([0.0, 0, -2])

    @term.reset()
    def start(self, w):
        w.joint("swing").qpos = w.uniform(-1.0, 1.0, 1)
        w.first_height = w.site("tip").xpos[:, 2]

    @term.event(seconds=0.1)
    def jump(self, w):
        w.mocap_pos[:, 0, 2] = w.uniform(1.0, 2.0)

    @term.observation("sign")
    def sign(self, w):
        return w.xp.stack([w.body("sign").xpos[:, 2], w.mocap_pos[:, 0, 2]], axis=1)

    @term.observation("rays")
    def rays(self, w):
        ways = ({}, {"groups": [0]}, {"ignore": "ball"})
        return w.xp.concat([w.cast_rays(self.above, self.down, 5.0, **each) for each in ways], axis=1)

    @term.observation("jacobian")
    def jacobian(self, w):
        return w.site("tip").jacobian

    @term.observation("contact")
    def contact(self, w):
        touching, force = w.contact_between("ball", "floor")
        return w.xp.concat([1.0 * touching[:, None], force / 100], axis=1)

    @term.observation("steps", noise=0.1, history=3)
    def steps(self, w):
        return 1.0 * w.steps

    @term.observation("progress")
    def progress(self, w):
        return w.zeros() + w.run_progress

    @term.reward()
    def height(self, w):
        return w.site("tip").xpos[:, 2] - w.first_height


Sensing.register("Sensing-v0")
GoalPuck.register("GoalPuck-v0")
Puck.register("Puck-v0")
