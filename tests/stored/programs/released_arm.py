"""`examples/arm.py`, as it was released."""

from pathlib import Path
from typing import Any

import numpy as np

from rollforge import MujocoTask, Worlds, term


class Reach(MujocoTask):
    """Bring the arm's tip to a target. Every value has one row for each world."""

    def __init__(self) -> None:
        super().__init__(Path(__file__).with_name("released_arm.xml"), substeps=4, max_episode_steps=50)
        self.low, self.high = np.array([0.25, -0.3, 0.15]), np.array([0.45, 0.3, 0.5])

    @term.reset()
    def start(self, w: Worlds) -> None:
        w.qpos = w.uniform(-0.3, 0.3, self.model.nq)
        w.mocap_pos[:, 0] = w.uniform(self.low, self.high, 3)

    @term.observation(noise=0.005)
    def joints(self, w: Worlds) -> Any:
        return w.xp.concat([w.qpos, w.qvel], axis=1)

    @term.observation()
    def offset(self, w: Worlds) -> Any:
        return w.body("target").xpos - w.site("tip").xpos

    @term.metric()
    def distance(self, w: Worlds) -> Any:
        return w.xp.linalg.vector_norm(self.offset(w), axis=1)

    @term.metric()
    def is_success(self, w: Worlds) -> Any:
        return self.distance(w) < 0.03

    @term.reward(1.0)
    def closeness(self, w: Worlds) -> Any:
        return w.xp.exp(-self.distance(w) / 0.1)

    @term.reward(-0.005)
    def speed(self, w: Worlds) -> Any:
        return (w.qvel**2).sum(1)


Reach.register("ReleasedArm-v0")
