"""Tasks that a user might write."""

import mujoco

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


GoalPuck.register("GoalPuck-v0")
Puck.register("Puck-v0")
