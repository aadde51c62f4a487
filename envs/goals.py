"""A Gymnasium goal env's reward and termination, for any achieved and desired goals.

There are `N` rows of `G` numbers, and `infos` has each row's `info`.
"""

import contextlib
import dis
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rollforge.envs.backends.state import from_plain, to_plain
from rollforge.envs.base import Array, EnvError
from rollforge.envs.errors import FieldError, blaming

_TRIAL_STEPS = 10
_TOLERANCE = 1e-3
"""How far two rewards may differ, as a share of the largest reward so far."""
_EXCUSED_STEPS = 2
_EXCUSED_SHARE = 1e-4


class GoalRules(NamedTuple):
    """Each rule takes `achieved` and `desired`, [N, G], and `infos` too if `read_info`."""

    reward: Callable[..., Array]
    terminated: Callable[..., Array] | None = None
    read_info: bool = False


class RewardCheck:
    """Holds `compute_reward` against what real steps were paid, so that relabelled steps are paid alike.

    Goals are stored as float32, so a rare step may fall on the other side of a sparse reward's threshold.
    """

    def __init__(self, rules: GoalRules) -> None:
        self._rules = rules
        self._steps = 0
        self._disagreements = 0
        self._largest = 0.0

    def compare(self, paid: Array, achieved: Array, goals: Sequence[Array], infos: Array | None) -> None:
        """Stop the run unless each step was paid for one of `goals`: the one after it, or the one before."""
        self._steps += len(paid)
        self._largest = max(self._largest, float(np.abs(paid).max()))
        rows = np.flatnonzero(np.isfinite(paid))
        for desired in goals:
            info = [infos[rows]] if self._rules.read_info and infos is not None else []
            computed = self._rules.reward(achieved[rows], desired[rows], *info)
            differs = ~(np.abs(computed - paid[rows]) <= _TOLERANCE * self._largest)
            rows = rows[differs]
            if not len(rows):
                return
        self._disagreements += len(rows)
        if self._disagreements > _EXCUSED_STEPS + _EXCUSED_SHARE * self._steps:
            raise EnvError(
                f"a step paid {paid[rows[0]]:g}, where the env's compute_reward gives "
                f"{computed[differs][0]:g} for the observed goals: if a wrapper changes the goals or the "
                "reward, give that wrapper a compute_reward to match"
            )


def kept_info(info: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a copy of the numbers, texts and arrays in an `info`, and of the containers of those."""
    kept = {}
    for key, value in info.items():
        with contextlib.suppress(FieldError, TypeError):
            kept[key] = from_plain(json.loads(json.dumps(to_plain(value))))
    return kept


def _reads_info(method: Any) -> bool:
    """False only if a method's code never names its third argument. Then no `info` need be stored."""
    if not inspect.ismethod(method) or len(inspect.getargs(method.__code__).args) < 4:
        return True
    name = method.__code__.co_varnames[3]
    used = (each.argval for each in dis.get_instructions(method.__code__) if each.opname != "LOAD_CONST")
    return any(name in each if isinstance(each, tuple) else name == each for each in used)


class _Rule:
    """Calls one of the env's methods on whole batches if it can take them, and else row by row."""

    def __init__(self, env: gym.Env[Any, Any], name: str, shape: tuple[int, ...], dtype: type) -> None:
        self._compute = env.get_wrapper_attr(name)
        self._name = name
        self._shape = shape
        self._dtype = dtype
        self.reads_info = _reads_info(self._compute)
        self._batched = False

    def try_out(self, achieved: Array, desired: Array, infos: Array) -> Array:
        by_row = self(achieved, desired, infos)
        with contextlib.suppress(Exception):  # any failure means that it takes no batch
            self._batched = not self.reads_info and np.array_equal(self._of_batch(achieved, desired), by_row)
        return by_row

    def _of_batch(self, achieved: Array, desired: Array) -> Array:
        goals = (each.reshape(-1, *self._shape) for each in (achieved, desired))
        return np.full(len(achieved), self._compute(*goals, np.full(len(achieved), {})), self._dtype)

    def __call__(self, achieved: Array, desired: Array, infos: Array | None = None) -> Array:
        with blaming(f"the env's {self._name}"):
            if self._batched:
                return self._of_batch(achieved, desired)
            goals = (each.reshape(-1, *self._shape) for each in (achieved, desired))
            rows = zip(*goals, [{}] * len(achieved) if infos is None else infos, strict=True)
            return np.array([np.asarray(self._compute(*row), self._dtype).item() for row in rows])


def _trial(env: gym.Env[Any, Any]) -> tuple[Array, Array, Array, Array]:
    """Return the achieved goals, desired goals, infos and rewards of a few random steps."""
    env.reset(seed=0)
    env.action_space.seed(0)
    rows = []
    for _ in range(_TRIAL_STEPS):
        seen, reward, terminated, truncated, info = env.step(env.action_space.sample())
        goals = np.array(seen["achieved_goal"]), np.array(seen["desired_goal"])
        rows.append((*goals, kept_info(info or {}), np.asarray(reward, float).item()))
        if terminated or truncated:
            break
    achieved, desired, infos, rewards = map(np.array, zip(*rows, strict=True))
    return achieved, desired, infos, rewards


def rules_of(env: gym.Env[Any, Any]) -> GoalRules:
    """Return an env's rules, once a trial has shown that they work and that its steps pay by them."""
    if not env.has_wrapper_attr("compute_reward"):
        raise EnvError("hindsight needs the env's compute_reward(achieved_goal, desired_goal, info)")
    with blaming("the goal env, in a trial,"):
        achieved, desired, infos, paid = _trial(env)
    shape = achieved.shape[1:]
    rows = np.concatenate([achieved, achieved]), np.concatenate([desired, achieved]), np.tile(infos, 2)
    reward = _Rule(env, "compute_reward", shape, float)
    rewards = reward.try_out(*rows)
    if not np.allclose(rewards[0], paid[0], atol=1e-5):
        raise EnvError(f"the env's step paid {paid[0]:g}, where its compute_reward gives {rewards[0]:g}")
    ends = (
        _Rule(env, "compute_terminated", shape, bool) if env.has_wrapper_attr("compute_terminated") else None
    )
    try:
        if ends:
            ends.try_out(*rows)
    except EnvError as error:
        if not isinstance(error.__cause__, NotImplementedError):  # as a base class leaves it
            raise
        ends = None
    return GoalRules(reward, ends, reward.reads_info or bool(ends and ends.reads_info))
