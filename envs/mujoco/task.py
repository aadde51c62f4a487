"""The base class of tasks on batched MuJoCo."""

import os
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from rollforge.envs import TASK_ENV
from rollforge.envs.base import Array
from rollforge.envs.mujoco.randomization import Randomization
from rollforge.envs.mujoco.streams import HashStreams, Streams
from rollforge.envs.mujoco.terms import Kind, marks_of, term
from rollforge.envs.mujoco.worlds import Worlds


class MujocoTask:
    """A model, and methods that `term` marks. Each of those acts on all worlds at once.

    The arguments of a subclass's constructor are settings in `data.env_kwargs`. A task keeps nothing that
    changes: that goes in variables of the worlds. Its NumPy arrays become tensors under MuJoCo Warp.

    Args:
        model: An MJCF file, or an `MjModel`.
        substeps: Physics steps in one env step.
        max_episode_steps: The time limit.
    """

    reward_floor: float | None = None
    """The least that a step can pay. At 0, ending an episode early never pays."""
    randomization = Randomization()
    """The defaults of the setting of that name."""
    trunk = 1
    """The id of the body that carries a payload."""
    reads_contact_forces = False
    """Whether a term reads `cfrc_ext`, which takes extra time."""
    streams: ClassVar[type[Streams]] = HashStreams

    def __init__(self, model: Any, substeps: int = 1, max_episode_steps: int | None = 1000) -> None:
        if isinstance(model, str | os.PathLike):
            from rollforge.envs.mujoco.model_file import read_model

            model = read_model(Path(model))[1]
        self.model, self.substeps, self.max_episode_steps = model, substeps, max_episode_steps
        self.marks = marks_of(type(self))
        self.reward_weights = {name: self.marks[name].weight for name in self.terms("reward")}
        self.notes: list[str] = []
        """Lines that are printed at start-up."""

    @classmethod
    def register(cls, env_id: str) -> None:
        """Give the task an id, for `data.env_id` and `gymnasium.make`."""
        gym.register(env_id, TASK_ENV, kwargs={"task": cls})

    @property
    def dt(self) -> float:
        """Seconds in one env step."""
        return float(self.model.opt.timestep * self.substeps)

    def terms(self, kind: Kind) -> dict[str, Any]:
        return {name: getattr(self, name) for name, mark in self.marks.items() if mark.kind == kind}

    def action_bounds(self) -> Array:
        """Return the lowest and the highest action, [2, A]. By default they are the controls' ranges."""
        limited = self.model.actuator_ctrllimited[:, None]
        return np.where(limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T

    def control(self, w: Worlds) -> Any:
        """Return MuJoCo's `ctrl` for `w.action`."""
        return w.action

    def sense(self, w: Worlds) -> None:
        """Set the variables that several terms read. This follows each step and each reset."""

    def controller(self) -> dict[str, Any]:
        """Return plain data that a controller needs beside the policy. An export carries it."""
        return {"actuators": [self.model.actuator(i).name for i in range(self.model.nactuator)]}

    def filmed_model(self) -> Any:
        """Return the model that videos draw. It has the same `qpos`, and its first camera films."""
        return self.model

    @term.randomization()
    def vary_model(self, w: Worlds) -> None:
        self.randomization.vary_model(w, self.trunk)
