"""Gymnasium's six v5 locomotion tasks, as array formulas over a batch of simulations.

Settings keep Gymnasium's names, and take their defaults from its own env classes.
"""

import functools
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from rollforge.envs.base import Array

Bounds = dict[int, tuple[float, float]]


class Task:
    """Run forward, at a cost per action. `data` has MjData's fields, one row per simulation."""

    hidden_positions: ClassVar[int] = 1
    """Leading entries of qpos that the observation leaves out."""
    normal_velocity_noise: ClassVar[bool] = False
    needs_contact_forces: ClassVar[bool] = False
    derived_fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: Any, settings: dict[str, Any]) -> None:
        self.model = model
        self.settings = SimpleNamespace(
            **{"healthy_reward": 0.0, "terminate_when_unhealthy": False, **settings}
        )
        self.first = self.hidden_positions if settings["exclude_current_positions_from_observation"] else 0

    def observe(self, data: Any) -> list[Array]:
        return [data.qpos[:, self.first :], data.qvel]

    def position(self, data: Any) -> Array:
        """Return the x whose rate of change is rewarded."""
        return np.array(data.qpos[:, 0])

    def cost(self, data: Any, action: Array) -> Array:
        return np.asarray(self.settings.ctrl_cost_weight * np.square(action).sum(1))

    def healthy_ranges(self) -> Bounds:
        """Return the open ranges of a healthy state, by index into qpos and then qvel."""
        return {}

    @functools.cached_property
    def _limits(self) -> tuple[Array, Array, Array]:
        ranges = self.healthy_ranges()
        low, high = np.reshape(list(ranges.values()), (-1, 2)).T
        return np.fromiter(ranges, np.intp), low.copy(), high.copy()

    def healthy(self, data: Any) -> Array:
        indices, low, high = self._limits
        state = np.concatenate([data.qpos, data.qvel], axis=1).take(indices, axis=1)
        return np.asarray(((low < state) & (state < high)).all(1))

    def alive_bounds(self, observation_size: int) -> Array:
        """Return the termination rule as (low, high) on the observation, [2, O]."""
        bounds = np.tile([[-np.inf], [np.inf]], observation_size)
        if self.settings.terminate_when_unhealthy:
            for index, limits in self.healthy_ranges().items():
                if index >= self.first:
                    bounds[:, index - self.first] = limits
        return bounds


class HalfCheetah(Task):
    normal_velocity_noise = True


class Swimmer(Task):
    hidden_positions = 2


class Walker2d(Task):
    def observe(self, data: Any) -> list[Array]:
        return [data.qpos[:, self.first :], np.minimum(np.maximum(data.qvel, -10.0), 10.0)]

    def healthy_ranges(self) -> Bounds:
        return {1: self.settings.healthy_z_range, 2: self.settings.healthy_angle_range}


class Hopper(Walker2d):
    def healthy_ranges(self) -> Bounds:
        low, high = self.settings.healthy_state_range
        ranges = dict.fromkeys(range(2, self.model.nq + self.model.nv), (low, high))
        least, most = self.settings.healthy_angle_range
        return ranges | {1: self.settings.healthy_z_range, 2: (max(low, least), min(high, most))}


class Ant(Task):
    hidden_positions = 2
    normal_velocity_noise = True
    needs_contact_forces = True
    derived_fields = ("xpos",)

    def _contact_forces(self, data: Any) -> Array:
        return np.asarray(data.cfrc_ext.clip(*self.settings.contact_force_range))

    def observe(self, data: Any) -> list[Array]:
        forces = [self._contact_forces(data)[:, 1:]] if self.settings.include_cfrc_ext_in_observation else []
        return super().observe(data) + forces

    def position(self, data: Any) -> Array:
        return np.array(data.xpos[:, self.model.body(self.settings.main_body).id, 0])

    def cost(self, data: Any, action: Array) -> Array:
        contact = self.settings.contact_cost_weight * np.square(self._contact_forces(data)).sum((1, 2))
        return np.asarray(super().cost(data, action) + contact)

    def healthy_ranges(self) -> Bounds:
        low, high = self.settings.healthy_z_range  # this range alone includes its ends
        finite = dict.fromkeys(range(self.model.nq + self.model.nv), (-np.inf, np.inf))
        return finite | {2: (np.nextafter(low, -np.inf), np.nextafter(high, np.inf))}


class Humanoid(Task):
    hidden_positions = 2
    needs_contact_forces = True
    derived_fields = ("xipos", "cinert", "cvel", "qfrc_actuator")

    def observe(self, data: Any) -> list[Array]:
        parts = super().observe(data)
        for field, first in (("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1)):
            if getattr(self.settings, f"include_{field}_in_observation"):
                parts.append(getattr(data, field)[:, first:])
        return parts

    def position(self, data: Any) -> Array:
        mass = self.model.body_mass
        return np.asarray((data.xipos[:, :, 0] * mass).sum(1) / mass.sum())

    def cost(self, data: Any, action: Array) -> Array:
        contact = self.settings.contact_cost_weight * np.square(data.cfrc_ext).sum((1, 2))
        return np.asarray(super().cost(data, data.ctrl) + contact.clip(*self.settings.contact_cost_range))

    def healthy_ranges(self) -> Bounds:
        return {2: self.settings.healthy_z_range}


TASKS: dict[str, type[Task]] = {
    "gymnasium.envs.mujoco.ant_v5:AntEnv": Ant,
    "gymnasium.envs.mujoco.half_cheetah_v5:HalfCheetahEnv": HalfCheetah,
    "gymnasium.envs.mujoco.hopper_v5:HopperEnv": Hopper,
    "gymnasium.envs.mujoco.humanoid_v5:HumanoidEnv": Humanoid,
    "gymnasium.envs.mujoco.swimmer_v5:SwimmerEnv": Swimmer,
    "gymnasium.envs.mujoco.walker2d_v5:Walker2dEnv": Walker2d,
}
"""By Gymnasium's entry point, so that a user's own id for one of these tasks is batched too."""
