"""Saving and restoring one Gymnasium env."""

import struct
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rollforge.common.errors import log
from rollforge.envs.backends.attributes import LARGE, SMALL, Attributes, Changes
from rollforge.envs.backends.global_rng import NO_USE, GlobalUse
from rollforge.envs.backends.single_env import Env, SingleEnv
from rollforge.envs.backends.state import (
    Layers,
    from_plain,
    random_state,
    saves_itself,
    set_random_state,
    to_plain,
)
from rollforge.envs.base import Array, EnvError, pack, unpack
from rollforge.envs.errors import blaming
from rollforge.envs.wrappers import layers_of

MAX_RECORDED_STEPS = 100_000


class RecordedEnv(SingleEnv):
    """An env that is restored by its own `load_state_dict`, or else by playing its current episode again.

    Playing it again needs no help from the env and no pickle. It starts from the generators and the plain
    attributes that the env had before the episode, and stops at the first step that comes out differently.
    """

    def __init__(self, make: Callable[[], Env], use: GlobalUse = NO_USE) -> None:
        self._seed = 0
        self._return = 0.0
        self._actions: list[Array] = []
        self._checksums: list[int] = []
        """Of the episode's first observation, and then of each step's observation and return."""
        self._generator_before: Any = None
        """The state of `np_random` before this episode, or None if a seed began it."""
        self._streams_before: dict[str, Any] = {}
        self._attributes_before: Changes = {}
        self._within_call = False
        """It stays true if the env raises."""
        super().__init__(make, use)

    def _open(self) -> None:
        super()._open()
        *wrappers, inner = layers_of(self.env)
        self._replayed = not saves_itself(inner)
        saved = wrappers if self._replayed else [*wrappers, inner]
        self._layers = Layers(saved) if any(map(saves_itself, saved)) else None
        self._attributes: Attributes | None = None

    def _np_random(self) -> object:
        try:
            return self.env.np_random
        except Exception:  # stepping does not need it, so neither may we
            return None

    def _checksum(self) -> int:
        return zlib.crc32(self.observation.tobytes() + struct.pack("d", self._return))

    def reset(self, seed: int | None = None) -> Array:
        self._actions = []
        self._checksums = []
        self._return = 0.0
        self._attributes_before = self._attributes.changes(SMALL) if self._attributes else {}
        if seed is None:
            self._generator_before = random_state(self._np_random()) or {}
            self._streams_before = self._streams.states
        else:
            self._seed = seed
            self._generator_before = None
        self._within_call = True
        observation = super().reset(seed)
        self._within_call = False
        if self._replayed:
            self._attributes = self._attributes or Attributes(self.env)
            self._checksums.append(self._checksum())
        return observation

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, float]]:
        recorded = action.copy()  # the env may change it
        self._within_call = True
        result = super().step(action)
        self._within_call = False
        self._return += result[1]
        if self._replayed and len(self._actions) < MAX_RECORDED_STEPS:
            self._actions.append(recorded)
            self._checksums.append(self._checksum())
        return result

    def state_dict(self) -> dict[str, Any]:
        state = {
            "seed": self._seed,
            "steps": self._steps,
            "generator": to_plain(self._generator_before),
            "streams": to_plain(self._streams_before),
            "actions": pack(np.array(self._actions)),
            "checksums": list(self._checksums),
            "outcome": pack(np.append(self.observation, self._return)),
        }
        if self._attributes:
            state["attributes_before"] = self._attributes_before
            # An env that has raised may have noted its fault, which a resumed one must not inherit.
            state["attributes"] = (
                self._attributes_before if self._within_call else self._attributes.changes(LARGE)
            )
        if self._layers:
            with blaming(self._who("when it was saved")):
                state["layers"] = self._layers.state_dict()
            state["now"] = to_plain([self.observation, random_state(self._np_random()), self._streams.states])
            state["mask"] = self._masks.one(self.info.get("action_mask")).tolist()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Return whether the episode goes on. If it does not, the env still has what it carried."""
        saved = bool(self._layers and "layers" in state and self._layers.fit(state["layers"]))
        replayed = (self._replayed or "layers" not in state) and self._try_replay(state)
        if saved and not replayed:
            self.reset(state["seed"])
        if saved:
            self._restore_layers(state)
        self._steps = state["steps"]
        self._keep_open()
        return saved or replayed

    def inherit(self, state: dict[str, Any]) -> None:
        """Take what another env carried, but not its episode. A reset must follow."""
        if self._attributes:
            self._attributes.restore(state.get("attributes", {}))
        if self._layers and "layers" in state and self._layers.fit(state["layers"]):
            self._restore_layers(state)
        self._keep_open()

    def _keep_open(self) -> None:
        """An env that was made again for a new seed would have lost what this one carries."""
        self._use = self._use._replace(when_made=False)

    def _restore_layers(self, state: dict[str, Any]) -> None:
        assert self._layers is not None
        self.observation, generator, streams = from_plain(state["now"])
        self.info = {"action_mask": state.get("mask") or None}
        with blaming(self._who("when it was restored")), self._streams:
            self._layers.load_state_dict(state["layers"])
            if generator is not None:
                set_random_state(self._np_random(), generator)
        self._streams.restore(streams)

    def _try_replay(self, state: dict[str, Any]) -> bool:
        """Play the episode again. An env that rejects its attributes is opened again, to try without them."""
        before: Changes = state.get("attributes_before", {})
        try:
            replayed = self._replay(state, before)
        except EnvError as error:
            if not before:
                raise
            log.warning(
                f"An env starts without what it carried between episodes, since "
                f"{str(error).splitlines()[0]}. Give it a state_dict and a load_state_dict."
            )
            self.close()
            self._made_with = None
            self._open()
            return self._replay(state, {})
        if self._attributes:
            carried: Changes = state.get("attributes", {})
            if replayed:  # the episode has brought all but the large ones up to date
                current = self._attributes.small_paths()
                carried = {path: change for path, change in carried.items() if path not in current}
            self._attributes.restore(carried)
        return replayed

    def _replay(self, state: dict[str, Any], attributes: Changes) -> bool:
        actions = unpack(state["actions"])
        self._begin_episode(state, attributes)
        if len(actions) >= MAX_RECORDED_STEPS:
            return False
        checksums = state["checksums"]
        for index, action in enumerate(actions):
            if checksums[index : index + 1] not in ([], self._checksums[-1:]):
                return False
            _, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return False
        reached = np.append(self.observation, self._return)
        return np.array_equal(reached, unpack(state["outcome"]), equal_nan=True)

    def _begin_episode(self, state: dict[str, Any], attributes: Changes) -> None:
        seed = state["seed"]
        just_seeded = self._attributes and (self._seed, self._steps, self._generator_before) == (
            seed,
            0,
            None,
        )
        if not just_seeded:  # a second reset would count as an episode
            self.reset(seed)
        if self._attributes:
            self._attributes.restore(attributes)
        if state["generator"] is not None:
            if generator := from_plain(state["generator"]):
                set_random_state(self._np_random(), generator)
            self._streams.restore(from_plain(state["streams"]))
            self.reset()
        elif attributes:
            self.reset(seed)
