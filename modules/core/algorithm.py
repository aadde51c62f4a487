"""The base of every algorithm: its set-up, and its iteration."""

import contextlib
import copy
import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Literal, Self

import torch
from lightning.pytorch import Trainer
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.constructors import made_again, section_for
from rollforge.common.devices import CPU
from rollforge.common.errors import require
from rollforge.common.io import stored_file
from rollforge.common.lightning_internals import count_step, set_epoch_length
from rollforge.common.migrations.formats import current_version
from rollforge.common.seeds import seeded_weights
from rollforge.datamodules.dataset import RecallsSpaces
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.modules.compile.step import Update, Updater, should_compile
from rollforge.modules.core.hooks import AuxiliaryModel, PairingCheck, UpdateHook
from rollforge.modules.core.loading import require_live_objects, stored_data_module
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.core.policy import Acting
from rollforge.modules.core.recorded_rollout import RecordedRollout
from rollforge.modules.core.rewards import RewardPipeline
from rollforge.modules.core.schedules import Schedule, crossed
from rollforge.modules.networks.distributions import ActionScaler


def require_supported_precision(precision: object) -> None:
    require(
        str(precision) in ("None", "32", "32-true", "bf16", "bf16-mixed"),
        f"trainer.precision {precision} is not supported: use 32-true or bf16-mixed",
    )


def require_plain_actions(spec: EnvSpec, name: str) -> None:
    kind = "both continuous and discrete" if spec.continuous_size else "too many to count as one choice"
    require(
        spec.independent_choices or not spec.mixed,
        f"this env's actions are {kind}, which {name} cannot take: use PPO",
    )


class Algorithm(Acting):
    """One Lightning step is one iteration: a chunk of experience, then all of its gradient steps.

    A subclass implements `build`, `configure_optimizers`, `explore`, `greedy`, `learn` and `update`.

    It is set up in this order:
    1. `attach`: `check`, and then `build`, on the CPU. Loading a policy stops here.
    2. `check_callbacks`. A run has written nothing so far.
    3. `setup`, once the ranks and devices exist: generators, updaters and the callbacks' networks.
    4. Lightning loads the weights, moves them to the device, and calls `configure_optimizers`.
    """

    data_class: ClassVar[type[RolloutDataModule]] = RolloutDataModule
    """The data module of a config that names none."""
    goal_data_class: ClassVar[type[RolloutDataModule] | None] = None
    """A subclass of `data_class` that takes its place when the env is a goal env."""
    data_defaults: ClassVar[dict[str, Any]] = {}
    """Values for the data module's settings, where a config gives none."""
    default_callbacks: ClassVar[tuple[str, ...]] = ()
    """The import paths of the callbacks of a config that names none."""
    compiles_update: ClassVar[bool | Literal["gpu"]] = True
    """False leaves `update` eager, even where acting is compiled. `gpu` does so only on a CPU."""

    def __init__(self, compile: bool | Literal["auto"] = "auto") -> None:
        """
        Args:
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
        """
        super().__init__()
        self.automatic_optimization = False
        self._config_section = section_for(self)
        self._compile = compile
        self.total_steps: int | None = None
        """The env steps that schedules span. The run's budget sets it."""
        self.has_updated = False
        """Whether it has taken a gradient step in this process."""
        self.reward_pipeline = RewardPipeline()
        self._built = False

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: torch.device | str | None = None,
        *,
        strict: bool | None = None,
        weights_only: bool | None = None,
        data: RolloutDataModule | None = None,
        **settings: Any,
    ) -> Self:
        """Return the algorithm with a checkpoint's settings and weights, ready to evaluate or to train.

        Args:
            checkpoint_path: A checkpoint of a run, or of a plain Trainer.
            map_location: The device to put it on, in place of the CPU.
            strict: False allows weights to be missing or left over.
            weights_only: Has no effect: a checkpoint is always read without running code.
            data: The data module of its env, in place of one that is made as the checkpoint says.
            settings: Constructor arguments, in place of the stored ones.
        """
        checkpoint = stored_file.load(Path(checkpoint_path).expanduser())
        config = stored_file.header(checkpoint).get("config", {})
        require(data or config, f"{checkpoint_path} holds no settings: pass them, and a data module as data")
        require("state_dict" in checkpoint, f"{checkpoint_path} has no policy yet")
        config = {"model": {}, "run": {}} | config
        require_live_objects(config, settings)
        model = made_again(cls, config["model"], settings)
        model.total_steps = config["run"].get("total_steps")
        data = data or stored_data_module(config)
        if isinstance(data, RecallsSpaces):
            data.recall_spaces(checkpoint)
        model.attach(data, training=False)
        model.require_same_spaces(checkpoint)
        model.load_state_dict(checkpoint["state_dict"], strict=strict is not False)
        model.data.show_steps_to(model)
        model.to(map_location).compile_evaluation()
        return model

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        own = {
            "format": current_version("config"),
            "model": self._config_section,
            "data": self.data.config_section,
            "run": {"total_steps": self.total_steps},
        }
        stored_file.header(checkpoint).setdefault("config", own)  # a run has put its whole config there

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy, such as Lightning's average of the weights, shares the data module with its open envs."""
        if self._built:
            memo[id(self.data)] = self.data
        twin = memo[id(self)] = type(self).__new__(type(self))
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def build(self, spec: EnvSpec) -> None:
        """Make the networks for an env, or refuse it."""
        raise NotImplementedError

    def check(self, data: RolloutDataModule) -> None:
        """Refuse settings that do not fit the data module's."""

    def learn(self, chunk: TensorDict) -> None:
        """Do one iteration's gradient steps, each by calling `self.updater(**tensors)`."""
        raise NotImplementedError

    def update(self, *args: Any, **tensors: Any) -> dict[str, Tensor]:
        """Take one gradient step, and return its metrics. `Compiled` says what it may do."""
        raise NotImplementedError

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        """Estimate the gradient steps per collected transition, for `compile: auto` on a GPU."""
        return 1.0

    def update_state(self) -> Iterator[Tensor]:
        """Yield every tensor that `update` touches, its arguments aside."""
        yield from self.parameters()
        yield from self.buffers()
        for optimizer in self.trainer.optimizers:
            if isinstance(optimizer, Adam):
                yield from optimizer.tensors.values()

    @property
    def progress(self) -> float:
        """The share of the budget spent before the latest chunk, from 0 to 1."""
        return min(1.0, self.data.steps_before_chunk / self.total_steps) if self.total_steps else 0.0

    def hooks(self, protocol: type | UnionType) -> list[Any]:
        """Return the callbacks that implement a protocol, in config order."""
        if protocol not in self._hooks:
            callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
            self._hooks[protocol] = [callback for callback in callbacks if isinstance(callback, protocol)]
        return self._hooks[protocol]

    def record(self, metrics: Mapping[str, float | Tensor], count: int = 1) -> None:
        """Add to the next line of the log. Far cheaper than `self.log`."""
        self.data.meter.add(metrics, count)

    def record_updates(self, updater: Updater) -> None:
        """Log the metrics of an updater's steps, or stop the run if they show that it has diverged."""
        metrics, count = updater.drain()
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        require(
            not broken,
            f"training diverged by env step {self.data.env_steps:,}: {', '.join(broken)} became NaN or "
            "infinite. The last checkpoint is intact; try a lower learning rate",
        )
        self.record(metrics, count)
        self.has_updated |= count > 0
        if self.warm_start and updater is self.updater:
            self.warm_start.updates += count

    def attach(self, data: RolloutDataModule, training: bool = True) -> None:
        """Check a data module, and build for its env. An algorithm that is built keeps its networks."""
        self.check(data)
        if training:
            data.check(data.trainer.num_devices if data.trainer else 1)
        self._data = data
        if not self._built:
            self.build_for(data.read_spaces(self.abilities))
            self._built = True
        data.spec = self.spec

    def build_for(self, spec: EnvSpec) -> None:
        require_plain_actions(spec, type(self).__name__)
        self.spec, self.data.spec, self.to_env = spec, spec, ActionScaler(spec, "clip")
        with seeded_weights("algorithm"):
            self.build(spec)

    def check_callbacks(self, callbacks: Sequence[object]) -> None:
        """Refuse a callback that cannot work with this algorithm, its data module or its env."""
        for callback in callbacks:
            if isinstance(callback, PairingCheck):
                callback.check_pairing(self)

    def require_budget_for(self, *schedules: Schedule) -> None:
        constant = all(schedule == "constant" for schedule in schedules)
        require(
            self.total_steps or constant, "schedules span run.total_steps: give it, or make them constant"
        )

    def setup(self, stage: str) -> None:
        require_supported_precision(self.trainer.precision)
        if not (self._built and self.data is data_of(self.trainer)):  # a run has attached it already
            self.attach(data_of(self.trainer))
        self.check_callbacks(self.trainer.callbacks)  # type: ignore[attr-defined]
        super().setup(stage)
        self._hooks: dict[Any, list[Any]] = {}
        self.compiles = self._should_compile()
        """What `compile` has come to mean in this run. A step that cannot be compiled does not change it."""
        self.explorer.enabled = self.compiles
        self.greedy_step.enabled = self.compiles and self.data.device == CPU
        self._may_compile_update = (
            self.data.device.type != "cpu" if self.compiles_update == "gpu" else bool(self.compiles_update)
        )
        self._updaters: list[Updater] = []
        self.updater = self.make_updater(self.update)
        for companion in self.hooks(AuxiliaryModel):
            companion.attach(self, self.data.device)

    def make_updater(self, update: Update) -> Updater:
        """Return what runs a gradient step, and logs its metrics. Call it in `setup` for a second step."""
        self._updaters.append(Updater(update, self.update_state, self.compiles and self._may_compile_update))
        return self._updaters[-1]

    def compile_evaluation(self) -> None:
        """Have a restored policy evaluate with its run's arithmetic, so that it repeats that run's scores."""
        self.greedy_step.enabled = self.device == CPU and self._should_compile()

    def _should_compile(self) -> bool:
        transitions = (self.total_steps or math.inf) / ranks.world_size()
        updates = transitions * self.updates_per_transition(self.data)
        return should_compile(self._compile, self.data.device, updates)

    def on_train_start(self) -> None:
        super().on_train_start()
        self.data.record_rollouts(functools.partial(RecordedRollout, self) if self.records_rollouts else None)
        steps_left = max(0, (self.total_steps or 0) - self.data.env_steps)
        set_epoch_length(self.trainer, math.ceil(steps_left / (self.data.chunk_size * ranks.world_size())))

    def training_step(self, chunk: TensorDict) -> None:
        self.reward_pipeline.apply(self, chunk)
        self.data.accept(chunk)
        for update_hook in self.hooks(UpdateHook):
            update_hook.before_updates(self)
        start = self.warm_start
        with start.restraining(self, self.first_share) if start else contextlib.nullcontext():
            self.learn(chunk)
        self._share_batch_statistics()
        for updater in self._updaters:
            self.record_updates(updater)
        count_step(self.trainer)

    def _share_batch_statistics(self) -> None:
        """Each rank's BatchNorms have seen their own batches."""
        if ranks.world_size() > 1:
            for name, buffer in self.named_buffers():
                if name.endswith(("running_mean", "running_var")):
                    buffer.copy_(ranks.mean_over_ranks(buffer))


def algorithm_of(trainer: Trainer) -> Algorithm:
    assert isinstance(trainer.lightning_module, Algorithm)
    return trainer.lightning_module


def data_of(trainer: Trainer) -> RolloutDataModule:
    data: RolloutDataModule = trainer.datamodule  # type: ignore[attr-defined]
    return data


def is_due(trainer: Trainer, interval: int | None) -> bool:
    """Whether the latest chunk passed a multiple of `interval` env steps."""
    data = data_of(trainer)
    return crossed(interval, data.steps_before_chunk, data.env_steps)
