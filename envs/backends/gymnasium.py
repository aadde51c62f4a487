"""Many Gymnasium envs, stepped in a plain loop."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from rollforge.envs.backends.global_rng import NO_USE, GlobalUse
from rollforge.envs.backends.recorded_env import RecordedEnv
from rollforge.envs.backends.single_env import Env
from rollforge.envs.base import Array, MaskSource, Step, VectorEnv
from rollforge.envs.goals import kept_info
from rollforge.envs.info import stacked
from rollforge.envs.spaces.layout import describe
from rollforge.envs.spaces.masks import require_no_late_mask


class InProcessEnvs(VectorEnv):
    """Gymnasium envs in this process: the fastest choice when a step is cheap."""

    backend = "Gymnasium, in process"

    def __init__(
        self,
        make_env: Callable[[], Env],
        num_envs: int,
        use: GlobalUse = NO_USE,
        keep_info: bool = False,
        expects_no_mask: bool = False,
    ) -> None:
        self.expects_no_mask = expects_no_mask
        self._keep_info = keep_info
        self._envs: list[RecordedEnv] = []
        try:
            self._envs.extend(RecordedEnv(make_env, use) for _ in range(num_envs))
        except BaseException:
            self.close()
            raise
        self.num_envs = num_envs
        self.spec = describe(self._envs[0].env)
        self._mask_source: MaskSource | None = None
        self._final_masks: dict[int, Array] = {}

    @property
    def opened_here(self) -> int:
        return self.num_envs

    def reset(self, seed: int) -> Array:
        for index, env in enumerate(self._envs, self.first_index):
            env.index = index
        return np.stack([env.reset(seed + i) for i, env in enumerate(self._envs)])

    def step(self, action: Array) -> Step:
        if self.expects_no_mask:
            for env in self._envs:
                require_no_late_mask(env.info)
        results = [env.step(row) for env, row in zip(self._envs, action, strict=True)]
        *columns, numbers = zip(*results, strict=True)
        next_observation, reward, terminated, truncated = map(np.array, columns)
        observation = next_observation.copy()
        infos = np.array([kept_info(env.info) for env in self._envs]) if self._keep_info else None
        for i in np.flatnonzero(terminated | truncated):
            if self._mask_source:
                self._final_masks[int(i)] = self._mask(self._envs[i], self._mask_source)
            observation[i] = self._envs[i].reset()
        info = stacked(numbers) if any(numbers) else {}
        return Step(next_observation, reward, terminated, truncated, observation, info, infos=infos)

    def offered_masks(self) -> dict[MaskSource, Array]:
        """Return each mask that the first env has now beside its observation, as [1, options]."""
        return {source: mask[None] for source, mask in self._envs[0].offered_masks().items()}

    def _mask(self, env: RecordedEnv, source: MaskSource) -> Array:
        return env.action_mask(source, sum(self.spec.action_choices))

    def action_masks(self, source: MaskSource) -> Array:
        self._mask_source, masks = source, [self._mask(env, source) for env in self._envs]
        return np.array([(self._final_masks.pop(i, mask), mask) for i, mask in enumerate(masks)])

    def state_dict(self) -> list[dict[str, Any]]:
        return [env.state_dict() for env in self._envs]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        if "actions" not in state[0]:
            return False
        if len(state) != self.num_envs:  # each env then takes what one of the earlier ones carried
            for env, part in zip(self._envs, itertools.cycle(state)):
                env.inherit(part)
            return False
        restored = [env.load_state_dict(part) for env, part in zip(self._envs, state, strict=True)]
        return all(restored)

    def render(self) -> Array:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()
