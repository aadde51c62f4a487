"""Domain randomisation that any task can have."""

from dataclasses import dataclass

from rollforge.common.errors import require
from rollforge.envs.mujoco.settings import numbers
from rollforge.envs.mujoco.worlds import Worlds

Range = tuple[float, float]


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
    """

    mass: Range | None = None
    payload: Range | None = None
    center_of_mass: Range | None = None
    friction: Range | None = None
    gains: Range | None = None
    push: float = 0.0
    push_seconds: float = 5.0
    noise: float = 1.0

    def __post_init__(self) -> None:
        for name in ("mass", "payload", "center_of_mass", "friction", "gains"):
            if (given := getattr(self, name)) is not None:
                signed = name in ("payload", "center_of_mass")
                low, high = numbers(
                    f"randomization.{name}", given, 2, "any" if signed else "positive"
                ).tolist()
                require(low <= high, f"randomization.{name} must be [low, high], but is {given}")
                object.__setattr__(self, name, (low, high))
        for name in ("push", "noise"):
            numbers(f"randomization.{name}", getattr(self, name) or 0, 1, "non-negative")
        numbers("randomization.push_seconds", self.push_seconds, 1, "positive")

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


NONE = Randomization(noise=0.0)
