"""Domain randomisation that any task can have."""

import math
from dataclasses import dataclass

from rollforge.common.errors import require
from rollforge.envs.mujoco.settings import Sign, numbers
from rollforge.envs.mujoco.worlds import Worlds

Range = tuple[float, float]
_RANGES: dict[str, Sign] = {
    "mass": "positive",
    "payload": "any",
    "center_of_mass": "any",
    "friction": "positive",
    "gains": "positive",
    "joint_damping": "any",
    "joint_friction": "any",
    "encoder_offset": "any",
    "delay": "non-negative",
}


@dataclass(frozen=True)
class Randomization:
    """A range is `[low, high]` or one number, and null leaves the model as it is.

    Args:
        mass: A factor on each body's mass and inertia.
        payload: Kilograms that are added to the trunk.
        center_of_mass: Metres by which the trunk's centre of mass moves along each axis.
        friction: The sliding friction of every contact.
        gains: A factor on each actuator's strength: on both gains of a servo.
        push: The largest change, in m/s, that a push makes to the trunk's velocity along x and along y.
        push_seconds: The mean time between pushes.
        noise: A factor on the noise of every observation.
        joint_damping: N m s/rad that are added to the damping of each hinge or slide. It stays 0 or more.
        joint_friction: N m that are added to its dry friction, in the same way.
        encoder_offset: Radians by which the measured angle of each of a legged robot's joints is off.
        delay: Seconds from an action to its effect.
    """

    mass: Range | None = None
    payload: Range | None = None
    center_of_mass: Range | None = None
    friction: Range | None = None
    gains: Range | None = None
    push: float = 0.0
    push_seconds: float = 5.0
    noise: float = 1.0
    joint_damping: Range | None = None
    joint_friction: Range | None = None
    encoder_offset: Range | None = None
    delay: Range | None = None

    def __post_init__(self) -> None:
        for name, sign in _RANGES.items():
            if (given := getattr(self, name)) is not None:
                low, high = numbers(f"randomization.{name}", given, 2, sign).tolist()
                require(low <= high, f"randomization.{name} must be [low, high], but is {given}")
                object.__setattr__(self, name, (low, high))
        for name in ("push", "noise"):
            numbers(f"randomization.{name}", getattr(self, name) or 0, 1, "non-negative")
        numbers("randomization.push_seconds", self.push_seconds, 1, "positive")
        longest = self.delay[1] if self.delay else 0
        require(longest <= 1, f"randomization.delay is in seconds, and at most 1, but reaches {longest:g}")

    def vary_model(self, w: Worlds, trunk: int) -> None:
        if self.mass:
            factor = w.uniform(*self.mass, w.body_mass.shape[1])
            w.body_mass *= factor
            w.body_inertia *= factor[:, :, None]
        if self.payload:
            w.body_mass[:, trunk] += w.uniform(*self.payload)
        if self.center_of_mass:
            w.body_ipos[:, trunk] += w.uniform(*self.center_of_mass, 3)
        if self.friction:  # of all geoms alike, since a contact takes that of either one
            friction = w.uniform(*self.friction, 1)
            w.geom_friction[:, :, 0] = friction
            w.pair_friction[:, :, :2] = friction[:, :, None]
        if self.gains:
            factor = w.uniform(*self.gains, w.actuator_gainprm.shape[1], 1)
            w.actuator_gainprm[:, :, :3] *= factor
            w.actuator_biasprm[:, :, :3] *= factor

    def vary_joints(self, w: Worlds, dofs: list[int]) -> None:
        for field, added in (("dof_damping", self.joint_damping), ("dof_frictionloss", self.joint_friction)):
            if added:
                values = getattr(w, field)
                for dof in dofs:
                    values[:, dof] = w.xp.clip(values[:, dof] + w.uniform(*added), 0.0, None)

    def draw_delay(self, w: Worlds, dt: float) -> None:
        """Give each of the latest controls, the newest first, the share of a step for which it would act."""
        if self.delay:
            steps = w.uniform(*self.delay) / dt
            shares = [1 - abs(steps - age) for age in range(math.ceil(self.delay[1] / dt) + 1)]
            w.delay_shares = w.xp.clip(w.xp.stack(shares, axis=1), 0.0, None)


NONE = Randomization(noise=0.0)
