"""The decorators that make a task's methods its terms. `B` is the number of worlds."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])
Kind = Literal["observation", "reward", "termination", "metric", "command", "event", "reset", "randomization"]


class Mark(NamedTuple):
    kind: Kind
    group: str = ""
    noise: float = 0.0
    weight: float = 0.0
    seconds: float | None = None


def _marking(mark: Mark) -> Callable[[Method], Method]:
    def decorate(method: Method) -> Method:
        vars(method)["mark"] = mark
        return method

    return decorate


class term:
    """Each of these marks a method `(self, worlds)` of a `MujocoTask`. The method's name is the term's."""

    @staticmethod
    def observation(group: str = "observation", noise: float = 0.0) -> Callable[[Method], Method]:
        """It returns [B, ...], which joins the observation's `group` with uniform noise of ±`noise`."""
        return _marking(Mark("observation", group=group, noise=noise))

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
