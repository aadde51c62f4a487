"""What the rotation tasks share. `B` envs; quaternions have w first."""

import dataclasses
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from rollforge.envs.base import Array, EnvError, EnvSpec, Step, VectorEnv, pack, unpack
from rollforge.envs.spaces.groups import goal_groups
from rollforge.envs.tasks.dexterous.objects import ObjectSet, Selection

TOLERANCE = 0.1
"""The angle, in radians, within which a goal is reached."""


def yaw_quaternion(yaw: Array | float) -> Array:
    half = np.asarray(yaw) / 2
    return np.stack([np.cos(half), 0 * half, 0 * half, np.sin(half)], axis=-1)


def angle_between(first: Array, second: Array, signed: bool = False) -> Array:
    """Return the turn from one orientation to another. If `signed`, q and -q are a whole turn apart."""
    cosine = (first * second).sum(-1, dtype=np.float64)
    return np.asarray(2 * np.arccos(np.clip(cosine if signed else np.abs(cosine), -1, 1)))


@dataclasses.dataclass(frozen=True)
class Settings:
    """`data.env_kwargs`."""

    max_episode_steps: int
    train: Selection = None
    test: Selection = None
    mesh_folder: str | None = None
    mesh_scale: float = 1.0
    signed_angle: bool = False
    physics: str = "published"

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Settings":
        names = [field.name for field in dataclasses.fields(cls)]
        for name, value in options.items():
            if name not in names:
                raise EnvError(f"this env has no option {name!r}: env_kwargs takes {', '.join(names)}")
            kind: Any = {"max_episode_steps": int, "mesh_scale": (int, float)}.get(name)
            if kind and not (isinstance(value, kind) and value > 0):
                raise EnvError(f"{name} must be above 0, but is {value}")
        if options.get("physics", "fast") not in ("fast", "published"):
            raise EnvError(f"physics must be fast or published, but is {options['physics']!r}")
        return cls(**options)


class RotationTask:
    """One kind of rotation env, on one set of objects."""

    def __init__(self, kind: type["RotationEnvs"], settings: Settings) -> None:
        self.kind = kind
        self.settings = settings
        folder = None if settings.mesh_folder is None else str(settings.mesh_folder)
        self.objects = ObjectSet(settings.train, settings.test, folder, settings.mesh_scale, kind.shapes)
        self.models: dict[int, Any] = {}
        """Whatever a simulator has compiled, by object."""
        self.spec = EnvSpec(
            observation_size=kind.observation_size + 2 * kind.goal_size + 1,
            action_size=kind.action_size,
            discrete=False,
            action_low=(-1.0,) * kind.action_size,
            action_high=(1.0,) * kind.action_size,
            max_episode_steps=settings.max_episode_steps,
            goal_size=kind.goal_size,
            groups=goal_groups(kind.observation_size, kind.goal_size, len(self.objects.names)),
            tasks=tuple(self.objects.names),
            held_out_tasks=len(self.objects.test),
            task_origin=self.objects.origin,
            pose_group=kind.pose_group,
        )

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        angle = angle_between(achieved[..., -4:], desired[..., -4:], self.settings.signed_angle)
        return np.where(angle < TOLERANCE, 0.0, -1.0)


class RotationEnvs(VectorEnv):
    """Each env keeps one object. Goals end in a quaternion, and episodes end only at the time limit."""

    observation_size: ClassVar[int] = 4
    goal_size: ClassVar[int] = 4
    action_size: ClassVar[int] = 1
    shapes: ClassVar[tuple[str, ...]] = ("shape",)
    """The built-in family that a count of objects draws from."""
    pose_group: ClassVar[str] = "achieved_goal"

    states: list[Array]
    """Each env's whole physical state, as a writable view."""

    def __init__(self, task: RotationTask, objects: Array, threads: int) -> None:
        self.task = task
        self.objects = objects
        self.spec = task.spec
        self.num_envs = len(objects)
        self.backend = f"NumPy, with {task.objects.origin}"
        self.goals = np.zeros((self.num_envs, self.goal_size))
        self.elapsed = np.zeros(self.num_envs, np.int64)
        self.generators = [np.random.default_rng(0) for _ in objects]

    @abstractmethod
    def place(self, ids: Array) -> None:
        """Give some envs a new state and goal, each from its own generator."""

    @abstractmethod
    def advance(self, action: Array) -> None:
        """Take one step with actions from -1 to 1."""

    @abstractmethod
    def sense(self) -> Array:
        """Return [B, observation_size], which ends in the object's pose."""

    def achieved(self, sensed: Array) -> Array:
        return sensed[:, -self.goal_size :]

    def observe(self) -> Array:
        sensed = self.sense()
        return np.concatenate([sensed, self.achieved(sensed), self.goals, self.objects[:, None]], 1)

    def restart(self, ids: Array) -> None:
        self.elapsed[ids] = 0
        self.place(ids)

    def reset(self, seed: int) -> Array:
        self.generators = [np.random.default_rng(seed + i) for i in range(self.num_envs)]
        self.restart(np.arange(self.num_envs))
        return self.observe()

    def step_without_reset(self, action: Array) -> Step:
        self.advance(np.clip(np.asarray(action, dtype=np.float64), -1, 1))
        self.elapsed += 1
        observation = self.observe()
        reward = self.task.compute_reward(self.spec.group(observation, "achieved_goal"), self.goals)
        truncated = self.elapsed >= self.task.settings.max_episode_steps
        info = {"success": reward + 1}
        return Step(observation, reward, np.zeros_like(truncated), truncated, observation, info)

    def step(self, action: Array) -> Step:
        step = self.step_without_reset(action)
        if not step.truncated.any():
            return step
        self.restart(np.flatnonzero(step.truncated))
        return step._replace(observation=self.observe())

    def state_dict(self) -> list[dict[str, Any]]:
        return [
            {
                "object": self.spec.tasks[self.objects[i]],
                "state": pack(self.states[i]),
                "goal": pack(self.goals[i]),
                "elapsed": int(self.elapsed[i]),
                "generator": self.generators[i].bit_generator.state,
            }
            for i in range(self.num_envs)
        ]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        if [env.get("object") for env in state] != [self.spec.tasks[i] for i in self.objects]:
            return False
        for i, env in enumerate(state):
            self.states[i][:], self.goals[i] = unpack(env["state"]), unpack(env["goal"])
            self.elapsed[i], self.generators[i].bit_generator.state = env["elapsed"], env["generator"]
        return True
