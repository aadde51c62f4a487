"""The `--run.*` flags."""

import math
from dataclasses import dataclass, field
from typing import Literal

from rollforge.common.errors import require, require_non_negative, require_positive
from rollforge.datamodules.evaluation import EvalSettings


@dataclass
class RunSettings:
    """The run's folder, budget and intervals. Steps are env steps, summed over envs and ranks.

    Args:
        dir: The run folder, which must be new or empty. Null makes one under `runs/`.
        resume: `auto` continues the run in `dir` if there is one, so that the same command can be given
            again. It is never stored.
        keep_settings: With `resume: auto`, the stored settings win over presets and defaults, though not over
            your flags and files. It is on for a run that an earlier release began.
        like: A run folder whose settings win in that way. It is never stored.
        same_task: A resume keeps its replay and its best score, although the env's or the reward's settings
            or files have changed. It is never stored.
        init_from: A checkpoint whose policy weights and normalisers a new run starts from.
        total_steps: Env steps to train for, rounded up to whole chunks. Schedules span them.
            Null trains until `stop_return` or a signal.
        stop_return: Stop once an evaluation's mean return reaches this.
        judge_by_true_reward: With a learned reward, let the env's own reward choose `best.ckpt` and be
            held against `stop_return`. Otherwise it is only logged.
        eval_every: Env steps between evaluations. Null evaluates only at the end.
        eval_episodes: Episodes in each evaluation. 0 turns evaluation off, so that no second env is opened.
        eval_stochastic: Evaluate with sampled actions in place of the likeliest ones.
        eval_max_steps: In an env with no time limit, evaluation cuts an episode after this many steps.
        videos: Episodes that are filmed at each evaluation, for `videos/` and TensorBoard.
        checkpoint_every: Env steps between saves of `last.ckpt`. It is also saved every ten minutes.
        keep_every: Env steps between checkpoints that are kept, as `step-<env steps>.ckpt`.
        save_replay: Put the replay, if there is one, in `last.ckpt`.
        log_every: Env steps between rows of `metrics.csv`.
        threads: PyTorch's threads on each rank. Null takes all of the rank's cores.
        tf32: On a GPU, round the inputs of float32 matrix products to TF32, which tensor cores can take.
        trust: Modules that a checkpoint may name, and so have imported. It is never stored.
        live_objects: The settings that `rollforge.fit` was given as Python objects, and that a resume
            needs again. It is filled in for you.
    """

    dir: str | None = None
    resume: Literal["auto", "never"] = "never"
    keep_settings: bool = False
    like: str | None = None
    same_task: bool = False
    init_from: str | None = None
    total_steps: int | None = 1_000_000
    stop_return: float | None = None
    judge_by_true_reward: bool = False
    eval_every: int | None = 20_000
    eval_episodes: int = 10
    eval_stochastic: bool = False
    eval_max_steps: int = EvalSettings.max_steps
    videos: int = 0
    checkpoint_every: int | None = 100_000
    keep_every: int | None = None
    save_replay: bool = True
    log_every: int = 2_000
    threads: int | None = 1
    tf32: bool = False
    trust: list[str] | str = field(default_factory=list)
    live_objects: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        counts = (
            "total_steps",
            "eval_every",
            "eval_max_steps",
            "checkpoint_every",
            "keep_every",
            "log_every",
        )
        require_positive(**{f"run.{name}": getattr(self, name) for name in (*counts, "threads")})
        require_non_negative(**{"run.videos": self.videos, "run.eval_episodes": self.eval_episodes})
        require(not math.isnan(self.stop_return or 0), "run.stop_return must be a number or null")

    def eval_settings(self) -> EvalSettings:
        return EvalSettings(self.eval_stochastic, self.eval_max_steps)
