"""The base class of tasks on batched MuJoCo, and the decorators of its terms. `B` worlds."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np

from rollforge.common.errors import require
from rollforge.envs import TASK_ENV
from rollforge.envs.base import Array
from rollforge.envs.factories.around_policy import AroundPolicy
from rollforge.envs.mujoco.randomization import Randomization
from rollforge.envs.mujoco.streams import HashStreams, Streams
from rollforge.envs.mujoco.worlds import Worlds

Method = TypeVar("Method", bound=Callable[..., Any])
Kind = Literal["observation", "reward", "termination", "metric", "command", "event", "reset", "randomization"]


class Mark(NamedTuple):
    kind: Kind
    group: str = ""
    noise: float = 0.0
    weight: float = 0.0
    seconds: float | None = None
    history: int = 1


def _marking(mark: Mark) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        vars(method)["mark"] = mark
        return method

    return decorate


class term:
    """Each of these marks a method `(self, worlds)` of a `MujocoTask`. The method's name is the term's."""

    @staticmethod
    def observation(
        group: str = "observation", noise: float = 0.0, history: int = 1
    ) -> Callable[[Method], Method]:
        """It returns [B, ...], which joins the observation's `group` with uniform noise of ±`noise`.

        The observation has its values of the last `history` steps, the oldest first.
        """
        require(type(history) is int and history > 0, f"history must be 1 or more steps, but is {history!r}")
        return _marking(Mark("observation", group=group, noise=noise, history=history))

    @staticmethod
    def reward(weight: float = 1.0) -> Callable[[Method], Method]:
        """It returns [B]. The setting `reward_weights` replaces `weight`, and 0 turns the term off."""
        return _marking(Mark("reward", weight=weight))

    @staticmethod
    def termination() -> Callable[[Method], Method]:
        """It returns [B], which is true where the episode ends."""
        return _marking(Mark("termination"))

    @staticmethod
    def metric() -> Callable[[Method], Method]:
        """It returns [B], which is only logged."""
        return _marking(Mark("metric"))

    @staticmethod
    def command(seconds: float | None = None) -> Callable[[Method], Method]:
        """It returns [B, ...], which becomes the worlds' variable of the same name.

        It is drawn at each episode's start, and again at random times that are `seconds` apart on average.
        """
        return _marking(Mark("command", seconds=seconds))

    @staticmethod
    def event(seconds: float) -> Callable[[Method], Method]:
        """It changes the state, at random times that are `seconds` apart on average."""
        return _marking(Mark("event", seconds=seconds))

    @staticmethod
    def reset() -> Callable[[Method], Method]:
        """It sets the state and the variables in which an episode starts."""
        return _marking(Mark("reset"))

    @staticmethod
    def randomization() -> Callable[[Method], Method]:
        """It changes the model's values in each world, once, before the first episode."""
        return _marking(Mark("randomization"))


def marks_of(task_class: type) -> dict[str, Mark]:
    """Return a class's terms in their order. A method that overrides a term keeps its mark and place."""
    return {
        name: method.mark
        for owner in reversed(task_class.__mro__)
        for name, method in vars(owner).items()
        if isinstance(getattr(method, "mark", None), Mark)
    }


class MujocoTask:
    """A model, and methods that `term` marks. Each of those acts on all worlds at once.

    The arguments of a subclass's constructor are settings in `data.env_kwargs`. A task keeps nothing that
    changes: that goes in variables of the worlds. Its NumPy arrays become tensors under MuJoCo Warp.

    Args:
        model: An MJCF or URDF file, an `MjSpec` or an `MjModel`.
        substeps: Physics steps in one env step.
        max_episode_steps: The time limit.
        contacts: The pairs of bodies or geoms that terms pass to `contact_between`.
    """

    reward_floor: float | None = None
    """The least that a step can pay. At 0, ending an episode early never pays."""
    randomization = Randomization()
    """The defaults of the setting of that name."""
    trunk = 1
    """The id of the body that carries a payload."""
    reads_contact_forces = False
    """Whether a term reads `cfrc_ext`, which takes extra time."""
    has_encoders = False
    """Whether its terms apply `randomization.encoder_offset`."""
    records_terms = True
    """Whether training on a CPU tries to replay the terms from the tape."""
    streams: ClassVar[type[Streams]] = HashStreams

    def __init__(
        self,
        model: Any,
        substeps: int = 1,
        max_episode_steps: int | None = 1000,
        contacts: Sequence[tuple[str, str]] = (),
    ) -> None:
        from rollforge.envs.mujoco.model_file import model_of

        model = model_of(model, contacts)
        self.model = model
        self.substeps = substeps
        self.max_episode_steps = max_episode_steps
        self.marks = marks_of(type(self))
        self.reward_weights = {name: self.marks[name].weight for name in self.terms("reward")}
        self.notes: list[str] = []
        """Lines that are printed at start-up."""
        self.settled: dict[str, Any] = {}
        """Settings that the constructor has derived and that a policy depends on. A run stores them."""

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

    def observed_terms(self) -> dict[str, Any]:
        """Return the observation's terms in their order, which is group by group."""
        groups, terms = [mark.group for mark in self.marks.values()], self.terms("observation")
        return {name: terms[name] for name in sorted(terms, key=lambda x: groups.index(self.marks[x].group))}

    def action_bounds(self) -> Array:
        """Return the lowest and the highest action, [2, A]. By default they are the controls' ranges."""
        limited = self.model.actuator_ctrllimited[:, None]
        return np.where(limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T

    def to_policy(self, w: Worlds, observation: Any) -> Any:
        """Return what the policy gets to see of the joined terms, [B, size]."""
        return observation

    def from_policy(self, w: Worlds, action: Any) -> Any:
        """Return the `w.action` that the policy's action stands for."""
        return action

    def around_policy(self, controller: dict[str, Any]) -> AroundPolicy | None:
        """Return an export's `to_policy` and `from_policy`, given the `controller` of training."""
        return None

    def control(self, w: Worlds) -> Any:
        """Return MuJoCo's `ctrl` for `w.action`."""
        return w.action

    def sense(self, w: Worlds) -> None:
        """Set the variables that several terms read. This follows each step and each reset."""

    def controller(self) -> dict[str, Any]:
        """Return plain data that a controller needs beside the policy. An export carries it."""
        return {"actuators": [self.model.actuator(i).name for i in range(self.model.nactuator)]}

    def steer(self, shares: Array) -> str:
        """Take a command of forward, left and turn, each from -1 to 1, from `play`. Return it in words."""
        return ""

    def filmed_model(self) -> Any:
        """Return the model that videos draw. It has the same `qpos`, and its first camera films."""
        return self.model

    @term.randomization()
    def vary_model(self, w: Worlds) -> None:
        self.randomization.vary_model(w, self.trunk)
        joints = np.bincount(self.model.dof_jntid)
        self.randomization.vary_joints(w, np.flatnonzero(joints[self.model.dof_jntid] == 1).tolist())
        self.randomization.draw_delay(w, self.dt)
