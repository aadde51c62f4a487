"""Finding out whether an env's episodes follow the seed of `reset`, as evaluation needs them to."""

import contextlib
import zlib
from collections.abc import Callable

import numpy as np

from rollforge.common.errors import log
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.protocols import Arrays
from rollforge.envs.backends.global_rng import seed_globals
from rollforge.envs.base import EnvSpec, VectorEnv
from rollforge.envs.factories import lookup
from rollforge.envs.spaces.masks import legal_action

_MOST_STEPS = 1000
_KNOWN_TO_FOLLOW_SEEDS = ("gymnasium.", "rollforge.", "ale_py.")


def is_known_to_follow_seeds(env_id: str) -> bool:
    return str(lookup.find(env_id).entry_point).startswith(_KNOWN_TO_FOLLOW_SEEDS)


class _FixedActions:
    """A policy whose random actions depend only on the step within the episode, and on the mask."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec

    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        spec = self._spec
        memory["step"] = np.where(inputs["is_first"], 0, memory.get("step", 0) + 1)
        masks = inputs.get("action_mask", np.ones((len(memory["step"]), sum(spec.action_choices)), bool))
        actions = []
        for step, mask in zip(memory["step"], masks, strict=True):
            generator = np.random.default_rng(step)
            low = np.where(spec.bounded, spec.action_low, -1)
            high = np.where(spec.bounded, spec.action_high, 1)
            action = generator.uniform(low, high).clip(spec.action_low, spec.action_high).astype(np.float32)
            actions.append(legal_action(spec, mask, action, generator) if spec.action_choices else action)
        return {"env_action": np.stack(actions)}


def _checksums(envs: VectorEnv, spec: EnvSpec) -> list[list[int]]:
    """Return, for each env, a checksum of each of its first two episodes that end within the trial.

    An env whose first episode goes on has the checksum of that one so far.
    """
    seed_globals(0)
    collector = Collector(envs, 0, training=False, spec=spec)
    policy = _FixedActions(spec)
    running = [0] * envs.num_envs
    ended: list[list[int]] = [[] for _ in running]
    for _ in range(_MOST_STEPS):
        idle = np.zeros(envs.num_envs, bool) if envs.resting is None else envs.resting.copy()
        row, episodes = collector.step(policy, explore=False)
        for env in np.flatnonzero(~idle):
            seen = row["observation"][env].tobytes() + row["reward"][env].tobytes()
            running[env] = zlib.crc32(seen, running[env])
        for index in (int(episode["env"]) for episode in episodes):
            ended[index].append(running[index])
            running[index] = 0
        if min(map(len, ended)) >= 2:
            break
    return [own[:2] or [so_far] for own, so_far in zip(ended, running, strict=True)]


def takes_episodes_in_turn(make_envs: Callable[[], VectorEnv], spec: EnvSpec) -> bool:
    """Whether an env's episode depends on those before it, as when it takes recorded days from a list.

    New copies of such an env all play the same episode, and used ones never play it again. The trial's
    actions are fixed, so the answer does not depend on the policy that is being scored.
    """
    with contextlib.closing(make_envs()) as envs:
        first = _checksums(envs, spec)
        again = _checksums(envs, spec)
    if first == again:  # a seed may still do no more than rewind the list
        return all(own == first[0] for own in first) and len(set(first[0])) > 1
    with contextlib.closing(make_envs()) as envs:
        if _checksums(envs, spec) == first:
            return True
    log.info("The env's randomness does not follow its seed, so each evaluation meets other episodes.")
    return False
