"""The `check` command: try an env, and say what is wrong with it and which algorithms suit it."""

import contextlib
import time
from collections.abc import Iterator, Sequence

import numpy as np

from rollforge.cli.settings import SettingsParser, config_for
from rollforge.common.errors import RollforgeError, require
from rollforge.datamodules.collector import fetch_masks, require_an_option
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import Array, EnvError, EnvSpec, Step, VectorEnv
from rollforge.envs.factories.trial import SharedSimulator
from rollforge.envs.spaces.masks import legal_action
from rollforge.modules.core.algorithm import require_plain_actions
from rollforge.modules.ppo import PPO
from rollforge.modules.r2d2 import R2D2
from rollforge.modules.sac import SAC
from rollforge.modules.xqc import XQC

_STEPS, _SECONDS, _REPEATED_STEPS = 2_000, 10.0, 50


def _random_actions(spec: EnvSpec) -> Array:
    generator, shape = np.random.default_rng(0), (_STEPS, 1, spec.action_size)
    if spec.discrete:
        return generator.integers(spec.action_size, size=shape[:2])
    low, high = np.where(spec.bounded, spec.action_low, -1), np.where(spec.bounded, spec.action_high, 1)
    return generator.uniform(low, high, shape).clip(spec.action_low, spec.action_high).astype(np.float32)


def _same(first: Step, second: Step) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first[:5], second[:5], strict=True))


def _play(envs: VectorEnv, spec: EnvSpec, actions: Array) -> tuple[list[Step], float]:
    """Return the steps that fit in the time allowed, and their rate. Illegal actions are replaced."""
    seen, generator = envs.reset(0), np.random.default_rng(0)
    steps, started = [], time.perf_counter()
    for action in actions:
        if spec.action_mask:
            require_an_option(mask := fetch_masks(envs, spec, seen, seen)[1], spec)
            action[0] = legal_action(spec, mask[0], action[0], generator)
        steps.append(step := envs.step(action))
        seen = step.observation
        for field in ("next_observation", "reward"):
            require(
                np.isfinite(getattr(step, field)).all(),
                f"its {field} is NaN or infinite at step {len(steps)}",
            )
        if time.perf_counter() - started > _SECONDS:
            break
    return steps, len(steps) / (time.perf_counter() - started)


def _warnings(data: RolloutDataModule, actions: Array, steps: list[Step]) -> Iterator[str]:
    if not any(step.terminated[0] or step.truncated[0] for step in steps) and not data.spec.max_episode_steps:
        yield f"No episode ended in {len(steps):,} steps, and it has no time limit: set max_episode_steps."
    if all(np.array_equal(step.next_observation, steps[0].next_observation) for step in steps):
        yield "Its observation never changed."
    if not any(step.reward[0] for step in steps):
        yield "Random actions earned no reward. If rewards are sparse, add curiosity."
    with contextlib.closing(data.make_envs(1)) as first:
        first.reset(0)
        again = [first.step(action) for action in actions[:_REPEATED_STEPS]]
        state = first.state_dict()
    with contextlib.closing(data.make_envs(1)) as second:
        if not all(map(_same, again, steps)):
            yield "One seed gave two results, so runs cannot be repeated: draw from self.np_random."
        elif not second.load_state_dict(state):
            yield "A resume will start new episodes, unless it gets state_dict and load_state_dict methods."
    try:
        data.factory.try_two()
    except SharedSimulator:
        yield "Its envs share one simulator: set --data.num_workers to the number of envs, or train on one."
    except EnvError:
        yield "It can be open only once: train with --data.num_envs 1 --run.eval_episodes 0."


def _verdicts(data: RolloutDataModule) -> Iterator[str]:
    for names, algorithm in (
        ("PPO", PPO()),
        ("DDPG, SAC", SAC()),
        ("XQC, MBPO, MBSAC", XQC()),
        ("DQN, R2D2, NGU", R2D2()),
    ):
        try:
            require_plain_actions(spec := data.read_spaces(algorithm.abilities), type(algorithm).__name__)
            algorithm.build(spec)
            yield f"  {names}: yes"
        except RollforgeError as error:
            yield f"  {names}: no. {error}"


def check_env(data: RolloutDataModule) -> None:
    """Play random actions, and print what they show."""
    spec, actions = data.spec, _random_actions(data.spec)
    data.require_no_statistics()
    with contextlib.closing(data.make_envs(1)) as envs:
        steps, rate = _play(envs, spec, actions)
    seen = f"images of {spec.image_shape}" if spec.image_shape else f"a vector of {spec.observation_size}"
    taken = f"one of {spec.action_size}" if spec.discrete else f"a vector of {spec.action_size}"
    print(f"{data.env_id} ({envs.backend}) ran {len(steps):,} random steps, at {rate:,.0f} steps/s.")
    print(f"Observations: {seen}. Actions: {taken}. Time limit: {spec.max_episode_steps or 'none'}.")
    if len(spec.groups) > 1:
        print(f"Groups: {', '.join(f'{group.name} {list(group.shape)}' for group in spec.groups)}.")
    for line in data.explain_spaces():
        print(line)
    print(
        "\n".join(f"Warning: {line}" for line in _warnings(data, actions, steps)) or "No problem was found."
    )
    if spec.tasks:
        print(
            f"Tasks: {spec.training_tasks} to train on, {spec.held_out_tasks} held out: {spec.task_origin}."
        )
    print("\n".join(["Algorithms:", *_verdicts(data)]))


def check(arguments: Sequence[str]) -> None:
    shown = ["--data.env_id", "--data.env_kwargs", "--config"]
    _, settings = SettingsParser("check", "--data.env_id ID [settings]", shown).parse(arguments)
    if not any(name in ("config", "ckpt_path") for name, _ in settings):
        settings.insert(0, ("model", "PPO"))
    config = config_for("check", settings)
    with config.active():
        check_env(config.build().data)
