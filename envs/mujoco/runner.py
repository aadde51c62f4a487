"""Plays a task's terms on any `Physics`. `B` is the number of worlds.

No step branches on an array's values, except through `Physics.rows`, so a GPU never has to be waited for.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rollforge.common.errors import log, require
from rollforge.envs.base import pack, unpack
from rollforge.envs.mujoco.observer import Observer
from rollforge.envs.mujoco.physics import ALL, Physics, Rows
from rollforge.envs.mujoco.spelling import require_no_misspelt, watched_worlds
from rollforge.envs.mujoco.task import MujocoTask
from rollforge.envs.mujoco.worlds import (
    Worlds,
    commit,
    draft,
    model_fields_of,
    reads_derived_fields,
    touches_positions,
    variables_of,
)


class TaskRunner:
    """Steps all worlds, and starts a new episode wherever one ends."""

    def __init__(self, task: MujocoTask, physics: Physics, action_size: int) -> None:
        self.task = task
        self._physics = physics
        self._xp = physics.xp
        marks, weights = task.marks, task.reward_weights
        self._rewards = {name: each for name, each in task.terms("reward").items() if weights[name]}
        self._terminations = task.terms("termination")
        self._metrics = task.terms("metric")
        commands = {name: self._setting(name, each) for name, each in task.terms("command").items()}
        self._resets = [*task.terms("reset").values(), *commands.values()]
        if task.randomization.delay:
            self._resets.append(self._hold_controls)
        timed = [(each, marks[name].seconds) for name, each in (commands | task.terms("event")).items()]
        timed += [(self._push, task.randomization.push_seconds)] * bool(task.randomization.push)
        self._events = [(each, task.dt / seconds) for each, seconds in timed if seconds]
        self._action_size = action_size
        self._varied: list[str] = []
        self._progress = physics.upload(np.ones(()))
        self._has_diverged = physics.upload(np.zeros(physics.count, bool))
        self._reported = False
        self._try_terms()

    @staticmethod
    def _setting(name: str, command: Callable[[Worlds], Any]) -> Callable[[Worlds], None]:
        return lambda w: setattr(w, name, command(w))

    def _push(self, w: Worlds) -> None:
        start, most = int(self._physics.model.body_dofadr[self.task.trunk]), self.task.randomization.push
        w.qvel[:, start : start + 2] += w.uniform(-most, most, 2)

    @staticmethod
    def _hold_controls(w: Worlds) -> None:
        w.sent_controls = w.xp.stack([w.ctrl] * w.delay_shares.shape[1], axis=1)

    @staticmethod
    def _delay_controls(w: Worlds) -> None:
        w.sent_controls = w.xp.concat([w.ctrl[:, None], w.sent_controls[:, :-1]], axis=1)
        w.ctrl = (w.delay_shares[:, None] @ w.sent_controls)[:, 0]

    def _try_terms(self) -> None:
        """Call every term once. That checks their shapes, and binds each field before a step needs it."""
        task, count = self.task, self._physics.count
        read: set[str] = set()
        self._begin(0, watched_worlds(read))
        w = self.worlds
        self._restart(self._physics.rows(w.steps == 0))
        self.observer = Observer(task, self._physics, w)
        self.layout = self.observer.layout
        for event, _ in self._events:
            self._apply([event], self._physics.rows(w.steps == 0))
        task.control(part := draft(w, ALL))
        self.controls_by_derived = reads_derived_fields(part)
        for name, each in (self._rewards | self._terminations | self._metrics).items():
            shape = tuple(getattr(each(w), "shape", ()))
            require(
                shape == (count,), f"the term {name} must return one value per world, {count}, not {shape}"
            )
        require_no_misspelt(w, read)

    def set_progress(self, share: float) -> None:
        self._progress[...] = share

    def reset(self, seed: int) -> Any:
        self._begin(seed)
        self._restart(self._physics.rows(self.worlds.steps == 0))
        return self.observer.observe_first(self.worlds)

    def _begin(self, seed: int, kind: type[Worlds] = Worlds) -> None:
        """Give each world random numbers from `seed` plus its index, and draw its model with them."""
        task, physics = self.task, self._physics
        self._seed = seed
        self._streams = task.streams(physics, [seed + i for i in range(physics.count)])
        self.worlds = w = kind(physics, self._streams, 0 * self._progress)
        w.steps = physics.upload(np.zeros(physics.count, np.int64))
        w.action = w.previous_action = physics.upload(
            np.zeros((physics.count, self._action_size), np.float32)
        )
        own = set(variables_of(w))
        for name in self._varied:
            setattr(w, name, physics.upload(getattr(physics.model, name)))
        for vary in task.terms("randomization").values():
            vary(w)
        vars(w)["run_progress"] = self._progress  # only now, since a resume must draw the same model again
        self._varied = model_fields_of(w)
        self._lasting = set(variables_of(w)) - own
        if self._varied:
            physics.set_const()

    def _restart(self, rows: Rows) -> Worlds:
        """Start new episodes in some worlds, and return a copy of those."""
        self._physics.reset(rows)
        for name, values in variables_of(self.worlds).items():
            if name not in self._lasting:
                self._physics.put(values, rows, 0)
        self._apply(self._resets, rows, follows_state=True)
        self._physics.forward(rows)
        return self._apply([self.task.sense], rows)

    def _apply(
        self, changes: list[Callable[[Worlds], None]], rows: Rows, follows_state: bool = False
    ) -> Worlds:
        part = draft(self.worlds, rows, follows_state)
        for change in changes:
            change(part)
        commit(part)
        return part

    def _first_observation(self, rows: Rows) -> Any:
        part = self._restart(rows)
        observation = self.observer.observe_first(part)
        commit(part)
        return observation

    def take_action(self, w: Worlds, action: Any) -> None:
        w.previous_action, w.action = w.action, self.task.from_policy(w, action)
        w.ctrl = self.task.control(w)
        if self.task.randomization.delay:
            self._delay_controls(w)

    def score(self, w: Worlds, diverged: Any) -> tuple[Any, Any, Any, dict[str, Any]]:
        """Return the reward, `terminated`, `truncated` and the `numbers` of a simulated step."""
        task = self.task
        w.steps += 1
        task.sense(w)
        numbers = {f"reward_{name}": task.reward_weights[name] * f(w) for name, f in self._rewards.items()}
        reward = sum(numbers.values(), w.zeros())
        if task.reward_floor is not None:
            reward = w.xp.clip(reward, task.reward_floor, None)
        numbers |= {name: 1.0 * each(w) for name, each in self._metrics.items()}
        terminated = functools.reduce(operator.or_, (f(w) for f in self._terminations.values()), diverged)
        truncated = w.steps >= (task.max_episode_steps or 2**62)
        return reward, terminated, truncated, numbers | {"diverged": diverged}

    def let_events_happen(self) -> bool:
        """Return whether any may have happened."""
        if not self._events:
            return False
        chances, has_happened = self.worlds.uniform(0.0, 1.0, len(self._events)), False
        for index, (event, chance) in enumerate(self._events):
            rows = self._physics.rows(chances[:, index] < chance)
            has_happened |= rows is not None
            if rows is not None and touches_positions(self._apply([event], rows)):
                self._physics.forward(rows)
        return has_happened

    def restart_ended(self, ended: Any, next_observation: Any, reward: Any, numbers: dict[str, Any]) -> Any:
        """Return the observations to act on next. The results of worlds that have diverged are blanked."""
        physics, diverged = self._physics, numbers["diverged"] > 0
        if (rows := physics.rows(ended)) is None:
            return next_observation
        observation = self._xp.asarray(next_observation, copy=True)
        physics.put(observation, rows, self._first_observation(rows))
        if (rows := physics.rows(diverged)) is not None:  # nothing of theirs is fit to learn from
            physics.put(next_observation, rows, physics.take(observation, rows))
            physics.put(reward, rows, 0.0)
            for name, values in numbers.items():
                if name != "diverged":
                    physics.put(values, rows, 0.0 if name == "is_success" else math.nan)
            self._has_diverged |= diverged
        return observation

    def step(self, action: Any) -> tuple[tuple[Any, Any, Any, Any, Any], dict[str, Any]]:
        """Return the first five fields of a `Step`, and its `numbers`."""
        physics, w = self._physics, self.worlds
        if self.controls_by_derived:  # a checkpoint lacks them, so they must follow from the state alone
            physics.forward(physics.rows(w.steps >= 0))
        self.take_action(w, action)
        reward, terminated, truncated, numbers = self.score(w, physics.step(self.task.substeps))
        self.let_events_happen()
        next_observation = self.observer.observe(w, self.observer.draw_noise(w))
        observation = self.restart_ended(terminated | truncated, next_observation, reward, numbers)
        return (next_observation, reward, terminated, truncated, observation), numbers

    def report_divergence(self) -> None:
        """Give notice, once, if a world has diverged. This reads the device."""
        if not self._reported and len(ids := self._physics.download(self._has_diverged).nonzero()[0]):
            self._reported = True
            log.info(
                f"The simulation of world {ids[0]} diverged, so its episode was ended without a reward. "
                "info/diverged has the share of such steps. A shorter time step, lower gains or more "
                "armature may help, and under MuJoCo Warp a larger njmax or nconmax in the model's <size>."
            )

    def state_dict(self) -> list[dict[str, Any]]:
        """The randomised model is stored as the seed that it is drawn from."""
        physics = self._physics
        variables = {name: physics.download(values) for name, values in variables_of(self.worlds).items()}
        return [
            {k: pack(v[i]) if v.ndim > 1 else v[i].item() for k, v in variables.items()}
            | {"physics": pack(state), "generator": generator, "seed": self._seed}
            for i, (state, generator) in enumerate(
                zip(physics.get_state(), self._streams.state_dict(), strict=True)
            )
        ]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        physics = self._physics
        if len(state) != physics.count or "physics" not in state[0]:
            return False
        self.reset(state[0]["seed"])
        if unpack(state[0]["physics"]).shape != physics.get_state().shape[1:]:
            return False
        for name, values in variables_of(self.worlds).items():
            if name in state[0]:
                stored = np.array([unpack(x[name]) if isinstance(x[name], dict) else x[name] for x in state])
                if stored.shape != tuple(values.shape):
                    return False
                values[...] = physics.upload(stored)
        physics.set_state(np.array([unpack(env["physics"]) for env in state]))
        self._streams.load_state_dict([env["generator"] for env in state])
        return True
