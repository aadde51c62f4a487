"""The short trials of an env before a run, which name a broken one and find what its spaces do not tell."""

import contextlib
from collections.abc import Callable, Collection, Sequence

import numpy as np

from rollforge.envs.backends.batch_adapter import BatchedEnvAdapter
from rollforge.envs.backends.gymnasium import InProcessEnvs
from rollforge.envs.base import Array, EnvError, EnvSpec, MaskSource, VectorEnv
from rollforge.envs.factories.base import Depth, EnvFactory, Findings
from rollforge.envs.spaces.masks import allowed_action

_ROUNDS = 2
_DISTURBED_IN_TURN = (False, False, True, True, False, True, False, False, False, True)
"""An irregular order, which no env's own cycle of episodes is likely to follow."""


class SharedSimulator(EnvError):
    """Stepping or resetting one env moves another."""


def try_out(envs: InProcessEnvs | BatchedEnvAdapter, depth: Depth) -> Findings:
    """Reset the envs and take one step, as far as `depth` allows. Only a mask is worth a reset alone."""
    spec = envs.spec
    if depth == "none" or (depth == "reset" and not spec.action_choices):
        return Findings(masks=None if depth == "none" else {})
    observations, masks = envs.reset(0), envs.offered_masks()
    if depth == "step":
        still = np.array(0) if spec.discrete else np.clip(0.0, spec.action_low, spec.action_high)
        generator = np.random.default_rng(0)
        actions = [
            allowed_action(spec, still, seen, [rows[i] for rows in masks.values()], generator)
            for i, seen in enumerate(observations)
        ]
        observations = np.concatenate([observations, envs.step(np.stack(actions)).next_observation])
        masks = envs.offered_masks() | masks
    envs.state_dict()
    return Findings({source: rows.shape[1] for source, rows in masks.items()}, observations)


def _random_actions(envs: VectorEnv, seen: Array, sources: Collection[MaskSource], seeds: list[int]) -> Array:
    masks = [envs.action_masks(source)[:, 1] for source in sources]
    actions = []
    for i, seed in enumerate(seeds):
        generator = np.random.default_rng(seed)
        action = _random_action(envs.spec, generator)
        actions.append(allowed_action(envs.spec, action, seen[i], [rows[i] for rows in masks], generator))
    return np.stack(actions)


def _random_action(spec: EnvSpec, generator: np.random.Generator) -> Array:
    if spec.discrete:
        return np.array(generator.integers(spec.action_size))
    low, high = np.where(spec.bounded, spec.action_low, -1), np.where(spec.bounded, spec.action_high, 1)
    return np.asarray(generator.uniform(low, high).clip(spec.action_low, spec.action_high))


def _first_step(
    batches: Sequence[VectorEnv], sources: Collection[MaskSource], seed: int, disturbed: bool
) -> Array:
    """Return what the very first env shows up to its first step. If `disturbed`, the others act meanwhile."""
    own, *others = batches
    start = own.reset(seed)
    seeds = [seed + i * disturbed for i in range(own.num_envs)]
    action = _random_actions(own, start, sources, seeds)
    for envs in others if disturbed else ():
        seen = envs.reset(seed + 1000)
        for turn in (1000, 2000):
            seeds = [seed + turn + i for i in range(envs.num_envs)]
            seen = envs.step(_random_actions(envs, seen, sources, seeds)).observation
    step = own.step(action)
    return np.nan_to_num(np.concatenate([start[0], step.next_observation[0], step.reward[:1]], dtype=float))


def require_apart(batches: Sequence[VectorEnv], factory: EnvFactory) -> None:
    """Refuse envs of which one is moved by what others do, far more than by its own noise."""
    options = sum(factory.spec.action_choices)
    sources = [source for source, size in (factory.findings.masks or {}).items() if size == options]

    def gap(alone: Array, seed: int, disturbed: bool) -> float:
        try:
            return float(np.abs(_first_step(batches, sources, seed, disturbed) - alone).max())
        except (EnvError, OSError):  # a move may be illegal on a board that another env has changed
            return np.inf

    for seed in range(_ROUNDS):
        try:
            alone = _first_step(batches, sources, seed, False)
        except (EnvError, OSError):  # the run will meet this fault too, and name it
            return
        if gap(alone, seed, True) > 0:
            gaps = np.array([gap(alone, seed, disturbed) for disturbed in _DISTURBED_IN_TURN])
            disturbed = np.array(_DISTURBED_IN_TURN)
            if gaps[disturbed].min() > 10 * gaps[~disturbed].max():
                raise SharedSimulator("they share one simulator, so that each moves the others")


def require_open_at_once(
    factory: EnvFactory, make: Callable[[int], VectorEnv], counts: Sequence[int], workers: int | None
) -> None:
    """Raise an `EnvError` unless vector envs of these sizes can run side by side, as `make` makes them."""
    try:
        factory.try_two()
    except EnvError as error:
        is_shared = isinstance(error, SharedSimulator)
        if is_shared and factory.takes_workers and (workers or 0) < max(counts):
            raise SharedSimulator(
                f"{error}; --data.num_workers {max(counts)} gives each a process of its own"
            ) from error
        with contextlib.ExitStack() as stack:  # it may still do in workers, or as one batch
            opened = [stack.enter_context(contextlib.closing(make(count))) for count in counts if count]
            for envs in opened:
                envs.reset(0)
            if sum(envs.opened_here for envs in opened) > 1:
                raise
            require_apart(opened, factory)
