"""From a task's observed terms to one vector, with noise and history. `B` is the number of worlds."""

import math
from typing import Any

import numpy as np

from rollforge.common.errors import require
from rollforge.envs.mujoco.physics import Physics
from rollforge.envs.mujoco.task import MujocoTask
from rollforge.envs.mujoco.worlds import Worlds


class Observer:
    """Joins the terms group by group. Making it tries each of them on `w`."""

    def __init__(self, task: MujocoTask, physics: Physics, w: Worlds) -> None:
        self._task, self._terms, marks = task, task.observed_terms(), task.marks
        require(self._terms, f"{type(task).__name__} has no method that is marked with term.observation")
        sizes = {}
        for name, each in self._terms.items():
            shape = tuple(getattr(each(w), "shape", ()))
            require(shape[:1] == (w.count,), f"the term {name} must return a row for each world, not {shape}")
            sizes[name] = math.prod(shape[1:])
        self.layout = {name: size * marks[name].history for name, size in sizes.items()}
        """The size of each term with its history, in the order of the observation."""
        noise = np.repeat([marks[name].noise for name in sizes], list(sizes.values()))
        noise = np.trim_zeros(noise * (task.randomization.noise or 0), "b")
        self._noise = physics.upload(noise) if len(noise) else None
        self.noise_size = len(noise)
        self._depth = max(marks[name].history for name in sizes)
        places = np.arange(self._depth * sum(sizes.values())).reshape(self._depth, -1)
        by_term = zip(sizes, np.split(places, np.cumsum(list(sizes.values()))[:-1], axis=1), strict=True)
        kept = [each[-marks[name].history :].ravel() for name, each in by_term]
        self._places = physics.upload(np.concatenate(kept))
        """Where each entry of the observation is, among the flattened latest frames."""

    def draw_noise(self, w: Worlds) -> Any:
        """Return the noise of one observation, or None if it has none."""
        return None if self._noise is None else self._noise * w.uniform(-1.0, 1.0, len(self._noise))

    def observe(self, w: Worlds, noise: Any) -> Any:
        """Return [B, size]."""
        return self._task.to_policy(w, self._joined(w, False, noise))

    def observe_first(self, w: Worlds) -> Any:
        """An episode's first frame also stands for those before it."""
        return self._task.to_policy(w, self._joined(w, True, self.draw_noise(w)))

    def _joined(self, w: Worlds, first: bool, noise: Any) -> Any:
        xp = w.xp
        frame = xp.concat([each(w).reshape(w.count, -1) for each in self._terms.values()], axis=1)
        if noise is not None:
            frame[:, : self.noise_size] += noise
        if self._depth == 1:
            return frame
        earlier = [frame[:, None]] * (self._depth - 1) if first else [w.observed_frames[:, 1:]]
        w.observed_frames = xp.concat([*earlier, frame[:, None]], axis=1)
        return w.observed_frames.reshape(w.count, -1)[:, self._places]
