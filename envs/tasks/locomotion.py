"""Gymnasium's six v5 locomotion tasks, as terms over a batch of worlds.

Settings and terms keep Gymnasium's names, and the settings take their defaults from its own env classes.
"""

import functools
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.streams import GymnasiumStreams
from rollforge.envs.mujoco.task import MujocoTask, term
from rollforge.envs.mujoco.worlds import Worlds

Bounds = dict[int, tuple[float, float]]


class Task(MujocoTask):
    """Run forward, at a cost per action."""

    hidden_positions: ClassVar[int] = 1
    """Leading entries of qpos that the observation leaves out."""
    normal_velocity_noise: ClassVar[bool] = False
    streams = GymnasiumStreams

    def __init__(self, model: Any, settings: dict[str, Any], max_episode_steps: int | None) -> None:
        super().__init__(model, settings["frame_skip"], max_episode_steps)
        self.settings = SimpleNamespace(
            **{"healthy_reward": 0.0, "terminate_when_unhealthy": False, **settings}
        )
        self._seconds = self.dt
        self.first = self.hidden_positions if settings["exclude_current_positions_from_observation"] else 0
        self.reward_weights |= {
            "forward": settings["forward_reward_weight"],
            "survive": self.settings.healthy_reward,
            "ctrl": -settings["ctrl_cost_weight"],
        }

    @term.reset()
    def start(self, w: Worlds) -> None:
        scale, model = self.settings.reset_noise_scale, self.model
        w.qpos = model.qpos0 + w.uniform(-scale, scale, model.nq)
        w.qvel = (
            scale * w.normal(model.nv) if self.normal_velocity_noise else w.uniform(-scale, scale, model.nv)
        )
        w.position = 0.0

    def position(self, w: Worlds) -> Any:
        """Return the x whose rate of change is rewarded."""
        return w.qpos[:, 0]

    def sense(self, w: Worlds) -> None:
        # Body positions lag the state by a substep, so the previous one cannot be rebuilt on a resume.
        position = self.position(w)
        w.speed, w.position, w.healthy = (position - w.position) / self._seconds, position, self.healthy(w)

    @term.observation()
    def positions(self, w: Worlds) -> Any:
        return w.qpos[:, self.first :]

    @term.observation()
    def velocities(self, w: Worlds) -> Any:
        return w.qvel

    @term.reward()
    def forward(self, w: Worlds) -> Any:
        return w.speed

    @term.reward()
    def survive(self, w: Worlds) -> Any:
        return w.healthy

    @term.reward()
    def ctrl(self, w: Worlds) -> Any:
        return np.square(w.action).sum(1)

    @term.termination()
    def unhealthy(self, w: Worlds) -> Any:
        return ~w.healthy & bool(self.settings.terminate_when_unhealthy)

    @term.metric()
    def x_position(self, w: Worlds) -> Any:
        return w.qpos[:, 0]

    @term.metric()
    def x_velocity(self, w: Worlds) -> Any:
        return w.speed

    def healthy_ranges(self) -> Bounds:
        """Return the open ranges of a healthy state, by index into qpos and then qvel."""
        return {}

    @functools.cached_property
    def _limits(self) -> tuple[Array, Array, Array]:
        ranges = self.healthy_ranges()
        low, high = np.reshape(list(ranges.values()), (-1, 2)).T
        return np.fromiter(ranges, np.intp), low.copy(), high.copy()

    def healthy(self, w: Worlds) -> Any:
        indices, low, high = self._limits
        state = np.concatenate([w.qpos, w.qvel], axis=1).take(indices, axis=1)
        return ((low < state) & (state < high)).all(1)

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
    def velocities(self, w: Worlds) -> Any:
        return np.minimum(np.maximum(w.qvel, -10.0), 10.0)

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
    reads_contact_forces = True

    def position(self, w: Worlds) -> Any:
        return w.body(self.settings.main_body).xpos[:, 0]

    def _contact_forces(self, w: Worlds) -> Any:
        return w.cfrc_ext.clip(*self.settings.contact_force_range)

    @term.observation()
    def forces(self, w: Worlds) -> Any:
        return self._contact_forces(w)[:, 1:] if self.settings.include_cfrc_ext_in_observation else w.zeros(0)

    @term.reward(-1.0)
    def contact(self, w: Worlds) -> Any:
        return self.settings.contact_cost_weight * np.square(self._contact_forces(w)).sum((1, 2))

    def healthy_ranges(self) -> Bounds:
        low, high = self.settings.healthy_z_range  # this range alone includes its ends
        finite = dict.fromkeys(range(self.model.nq + self.model.nv), (-np.inf, np.inf))
        return finite | {2: (np.nextafter(low, -np.inf), np.nextafter(high, np.inf))}


class Humanoid(Task):
    hidden_positions = 2
    reads_contact_forces = True

    def position(self, w: Worlds) -> Any:
        mass = self.model.body_mass
        return (w.xipos[:, :, 0] * mass).sum(1) / mass.sum()

    @term.observation()
    def bodies(self, w: Worlds) -> Any:
        parts = [
            getattr(w, field)[:, first:].reshape(w.count, -1)
            for field, first in (("cinert", 1), ("cvel", 1), ("qfrc_actuator", 6), ("cfrc_ext", 1))
            if getattr(self.settings, f"include_{field}_in_observation")
        ]
        return np.concatenate([w.zeros(0), *parts], axis=1)

    def ctrl(self, w: Worlds) -> Any:
        return np.square(w.ctrl).sum(1)

    @term.reward(-1.0)
    def contact(self, w: Worlds) -> Any:
        cost = self.settings.contact_cost_weight * np.square(w.cfrc_ext).sum((1, 2))
        return cost.clip(*self.settings.contact_cost_range)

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
