"""The commands, from Python."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.common.errors import require
from rollforge.datamodules.collector import compact
from rollforge.datamodules.protocols import Arrays, StepContext
from rollforge.envs.base import Step
from rollforge.envs.spaces import shape_action
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.r2d2 import R2D2
from rollforge.training import run as fit_command
from rollforge.training.console import prepare_console
from rollforge.training.restore import restore_policy


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """A run seeds the process and sets its threads. The caller keeps its own."""
    threads, seeds = (
        torch.get_num_threads(),
        {k: os.environ.get(k) for k in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")},
    )
    try:
        with isolate_rng(include_cuda=False):
            yield
    finally:
        torch.set_num_threads(threads)
        for name, value in seeds.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def _as_flag(name: str, value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    return f"--{name}={value if isinstance(value, str | Path) else json.dumps(value, default=os.fspath)}"


def fit(config: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Path:
    """Train as the `fit` command does, and return the run folder.

    Args:
        config: A config's path, or a preset's name. A resume needs none.
        overrides: Values by flag name, such as {"run.total_steps": 1e5} or {"ckpt_path": path}.
    """
    prepare_console()
    flags = ({} if config is None else {"config": config}) | dict(overrides or {})
    with _leaving_no_trace():
        return fit_command.fit([_as_flag(name, value) for name, value in flags.items()])


class TrainedPolicy:
    """A deterministic policy for one env, on that env's own observations and actions."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._factory = algorithm.data.factory
        self.reset()

    def reset(self) -> None:
        """Forget the episode. Call this whenever the env resets."""
        self._memory: Arrays = {}
        self._previous: Arrays = {}

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        """Return the action for an observation. Recurrent policies also read the previous step's reward."""
        flat = compact(self._factory.flatten(observation))[None]
        size = self._algorithm.spec.observation_size
        require(flat.size == size, f"the policy takes one observation of size {size}, but got {flat.size}")
        inputs = {"observation": flat, "is_first": np.array([not self._previous])}
        if self._previous:
            paid, going = np.array([reward], np.float32).reshape(1), np.array([False])
            outcome = {"reward": paid, "next_observation": flat, "terminated": going, "truncated": going}
            step = Step(flat, paid, going, going, flat, {})
            for hook in self._algorithm.data.step_hooks:
                hook.on_env_step(StepContext(step, self._previous | outcome, inputs, self._memory, False))
        self._previous = inputs | self._algorithm.act(inputs, self._memory, explore=False)
        return shape_action(self._factory.spaces[1], self._previous.pop("env_action")[0])


def load_policy(path: str | Path, trust: Sequence[str] = ()) -> TrainedPolicy:
    """Load a checkpoint's policy, on the CPU. Its env must be installed.

    Args:
        path: The checkpoint.
        trust: Modules of your own that the checkpoint may name, and so have imported.
    """
    flags = [_as_flag("run.trust", module) for module in ([trust] if isinstance(trust, str) else trust)]
    with _leaving_no_trace():
        cli = restore_policy("test", [f"--ckpt_path={path}", "--trainer.accelerator=cpu", *flags])
    if isinstance(cli.model, R2D2):
        cli.model.eval_epsilon = 0.0
    return TrainedPolicy(cli.model)
