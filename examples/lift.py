"""An arm that lifts a cube, by contacts and a Jacobian: `python train.py fit --config examples/lift.yaml`."""

from pathlib import Path
from typing import Any

import numpy as np

from rollforge import MujocoTask, Worlds, term

ARM = slice(0, 5)
FINGERS = slice(5, 7)
OPEN = 0.045
"""Metres by which each finger can move out."""


class Lift(MujocoTask):
    """Grasp a cube and hold it up. An action moves the gripper by up to 3 cm, and opens it."""

    records_terms = False  # the tape lacks `linalg.solve`, so this spares a notice

    def __init__(self, height: float = 0.15) -> None:
        contacts = [("left", "cube"), ("right", "cube")]
        super().__init__(Path(__file__).with_name("lift.xml"), 5, max_episode_steps=50, contacts=contacts)
        self.height = height
        self.middle = np.array([0.35, 0.0])
        self.damping = 1e-3 * np.eye(5)

    def action_bounds(self) -> Any:
        return np.outer([-1.0, 1.0], np.ones(4))

    def control(self, w: Worlds) -> Any:
        """Turn the gripper's move into the joints' targets by damped least squares, and keep it upright."""
        xp = w.xp
        move = xp.concat([0.03 * w.action[:, :3], -2 * w.body("hand").xquat[:, 1:]], axis=1)
        jacobian = w.site("grip").jacobian[:, :, ARM]
        turns = xp.linalg.solve(jacobian.mT @ jacobian + self.damping, jacobian.mT @ move[:, :, None])
        opening = OPEN * (1 + w.action[:, 3:]) / 2
        return xp.concat([w.qpos[:, ARM] + turns[:, :, 0], opening, opening], axis=1)

    @term.reset()
    def start(self, w: Worlds) -> None:
        w.qpos[:, FINGERS] = OPEN
        w.joint("cube").qpos[:, :2] += w.uniform(-0.08, 0.08, 2)

    @term.observation()
    def offset(self, w: Worlds) -> Any:
        return w.body("cube").xpos - w.site("grip").xpos

    @term.observation(history=2)
    def gripper(self, w: Worlds) -> Any:
        return w.xp.concat([w.site("grip").xpos, w.qpos[:, FINGERS]], axis=1)

    @term.observation()
    def touches(self, w: Worlds) -> Any:
        return 1.0 * w.xp.stack([w.contact_between(x, "cube").touching for x in ("left", "right")], axis=1)

    @term.reward(1.0)
    def reach(self, w: Worlds) -> Any:
        return w.xp.exp(-w.xp.linalg.vector_norm(self.offset(w), axis=1) / 0.05)

    @term.reward(1.0)
    def grasp(self, w: Worlds) -> Any:
        return self.touches(w).prod(1)

    @term.reward(-20.0)
    def stray(self, w: Worlds) -> Any:
        """At the edge of its reach, the arm could not lift."""
        return ((w.body("cube").xpos[:, :2] - self.middle) ** 2).sum(1)

    @term.reward(4.0)
    def lift(self, w: Worlds) -> Any:
        return self.grasp(w) * w.xp.clip(w.body("cube").xpos[:, 2] / self.height, 0.0, 1.0)

    @term.metric()
    def is_success(self, w: Worlds) -> Any:
        return self.lift(w) > 0.9


Lift.register("ArmLift-v0")
