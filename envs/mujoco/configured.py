"""From a task's class and `data.env_kwargs` to the task, checked, with what a learner must know of it."""

import dataclasses
import inspect
import itertools
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from rollforge.common.errors import require
from rollforge.envs.backends.attributes import LARGE, Attributes
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.mujoco import randomization
from rollforge.envs.mujoco.cpu import BatchPhysics
from rollforge.envs.mujoco.runner import TaskRunner
from rollforge.envs.mujoco.settings import numbers, require_known
from rollforge.envs.mujoco.task import MujocoTask
from rollforge.envs.spaces.groups import Group

SHARED_SETTINGS = ("backend", "max_episode_steps", "randomization", "reward_weights")
BACKENDS = ("cpu", "warp")
_TRIAL_WORLDS = 5


def _randomize(task: MujocoTask, settings: Any) -> None:
    if settings is None or settings is False:
        task.randomization = randomization.NONE
    elif settings is not True:
        require_known("randomization", settings, list(vars(randomization.NONE)))
        task.randomization = dataclasses.replace(task.randomization, **settings)
    trunk, chosen = task.model.body(task.trunk), task.randomization
    is_free = trunk.jntnum[0] and task.model.jnt_type[trunk.jntadr[0]] == mujoco.mjtJoint.mjJNT_FREE
    require(is_free or not chosen.push, f"randomization.push needs a free joint on the body {trunk.name!r}")
    require(
        task.has_encoders or not chosen.encoder_offset,
        f"randomization.encoder_offset is for legged robots: no term of {type(task).__name__} would apply it",
    )
    lightest = trunk.mass[0] * (chosen.mass or [1])[0]
    require(
        not chosen.payload or lightest + chosen.payload[0] > 0,
        f"randomization.payload takes away more than the {lightest:.3g} kg of the body {trunk.name!r}",
    )


def _require_no_own_state(runner: TaskRunner, action: Array) -> None:
    """Refuse a task whose attributes differ after the same step, taken twice from the same start."""
    runner.reset(0)
    runner.step(action)
    attributes = Attributes(runner.task)
    runner.reset(0)
    runner.step(action)
    changed = ", ".join(f"self.{name}" for name in attributes.changes(LARGE))
    require(
        not changed,
        f"{type(runner.task).__name__} changes {changed}, which evaluation would share and a resume would "
        "lose: keep it in a variable of w, draw from w, or base a curriculum on w.run_progress",
    )


class ConfiguredTask:
    """A task with its settings, after a trial of all of its terms.

    Args:
        task_class: A `MujocoTask`, or its `module:Class`.
        settings: The arguments of its constructor, and those of `SHARED_SETTINGS`.
    """

    def __init__(self, task_class: Any, settings: dict[str, Any]) -> None:
        if isinstance(task_class, str):
            task_class = gym.envs.registration.load_env_creator(task_class)
        parameters = inspect.signature(task_class).parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        if not takes_any:
            require_known("data.env_kwargs", settings, [*parameters, *SHARED_SETTINGS])
        for name, each in parameters.items():
            needed = each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            require(name in settings or not needed, f"{task_class.__name__} needs data.env_kwargs.{name}")
        self.backend = settings.get("backend", "cpu")
        require(self.backend in BACKENDS, f"backend must be cpu or warp, but is {self.backend!r}")
        task = task_class(**{name: value for name, value in settings.items() if name not in SHARED_SETTINGS})
        self.task: MujocoTask = task
        self.settled = {name: x for name, x in task.settled.items() if takes_any or name in parameters}
        limit = task.max_episode_steps = settings.get("max_episode_steps", task.max_episode_steps)
        require(
            limit is None or (type(limit) is int and limit > 0),
            f"max_episode_steps must be a whole number above 0, but is {limit!r}",
        )
        weights = settings.get("reward_weights") or {}
        require_known("reward_weights", weights, task.reward_weights)
        task.reward_weights |= {
            k: numbers(f"reward_weights.{k}", v, 1, "any").item() for k, v in weights.items()
        }
        _randomize(task, settings.get("randomization", True))
        self._describe()

    def _describe(self) -> None:
        task, physics = self.task, BatchPhysics(self.task, _TRIAL_WORLDS, 1)
        low, high = np.asarray(task.action_bounds(), np.float32)
        require(len(low), f"the model of {type(task).__name__} has no actuators")
        runner = TaskRunner(task, physics, len(low))
        layout = runner.layout
        _require_no_own_state(runner, np.tile(np.clip(0, low, high), (_TRIAL_WORLDS, 1)))
        self.varied_fields = physics.varied_fields()
        by_group = itertools.groupby(layout, lambda name: task.marks[name].group)
        self.layout = {group: {name: layout[name] for name in names} for group, names in by_group}
        """The size of each observed term, by group and in order."""
        groups = tuple(Group(name, (sum(sizes.values()),)) for name, sizes in self.layout.items())
        bounds = tuple(low.tolist()), tuple(high.tolist())
        self.spec = EnvSpec(
            sum(layout.values()), len(low), False, *bounds, task.max_episode_steps, groups=groups
        )
        boxes = [(each.name, gym.spaces.Box(-np.inf, np.inf, each.shape, np.float64)) for each in groups]
        observations = boxes[0][1] if list(self.layout) == ["observation"] else gym.spaces.Dict(boxes)
        self.spaces = observations, gym.spaces.Box(low, high)
