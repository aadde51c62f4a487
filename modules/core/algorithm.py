"""What every algorithm shares: the iteration, the updater, and exact state."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import LightningModule
from tensordict import TensorDict
from torch import Tensor
from torch.utils._pytree import tree_leaves

from rollforge.common import ranks
from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.lightning_internals import count_step
from rollforge.common.migrations import migrate
from rollforge.common.seeds import generator_for, seed_for, seeded_weights
from rollforge.common.stored_file import header
from rollforge.datamodules.collector import LearnedReward
from rollforge.datamodules.protocols import Arrays
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.compiled import Compiled
from rollforge.modules.core.compiler import has_compiler
from rollforge.modules.core.generators import generator_states, restore_generators
from rollforge.modules.core.optimizer import Adam, store_by_name
from rollforge.modules.core.protocols import ChunkHook, UpdateHook
from rollforge.modules.core.schedules import Schedule
from rollforge.modules.core.updater import Updater
from rollforge.modules.networks.distributions import ActionScaler

UPDATES_WORTH_COMPILING = 20_000
"""Compiling takes about 30 s, and saves about 1.5 ms a step."""


def require_supported_precision(precision: object) -> None:
    require(
        str(precision) in ("None", "32", "32-true", "bf16", "bf16-mixed"),
        f"trainer.precision {precision} is not supported: use 32-true or bf16-mixed",
    )


class Algorithm(LightningModule):
    """One Lightning step is one iteration: a chunk of experience, then all of its gradient steps.

    A subclass implements `build`, `configure_optimizers`, `explore`, `greedy`, `learn` and `update`.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that a resume cannot change, since they shape the weights or their meaning."""
    counters: ClassVar[tuple[str, ...]] = ()
    """Buffers that count this run's progress, and so are not taken from another's weights."""
    initial_settings: ClassVar[dict[str, str | None]] = {}
    """Settings that only give weights their first values, with the ending of those weights' names. They
    win over `run.init_from`. None stands for whole networks, and is refused beside it."""
    weighs_bonus: ClassVar[bool] = False
    """Whether it reads a chunk's `bonus` itself. Otherwise curiosity callbacks add it to the reward."""
    compiles_update: ClassVar[bool] = True
    """False leaves `update` eager, even where acting is compiled."""
    explores_in_eval_mode: ClassVar[bool] = False
    """Whether Dropout and BatchNorm rest while experience is collected, as they always do in evaluation."""

    def __init__(self, compile: bool | Literal["auto"] = "auto") -> None:
        """
        Args:
            compile: Compile the gradient step. `auto` does so on runs long enough to repay it.
        """
        super().__init__()
        self.automatic_optimization = False
        self._compile = compile
        self.total_steps: int | None = None
        """The env steps that schedules span. The run's budget sets it."""
        self.generator = torch.Generator()
        """This rank's source of exploration noise and minibatches."""
        self.explorer = Compiled("policy", torch.no_grad()(self.explore), self.update_state, enabled=False)
        self._built = False
        self._generators: dict[str, Any] | None = None

    def build(self, spec: EnvSpec) -> None:
        """Make the networks for an env, or refuse it."""
        raise NotImplementedError

    def check(self, data: RolloutDataModule) -> None:
        """Refuse settings that do not fit the data module's."""

    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        """See `datamodules.protocols.Policy`. A policy without memory needs only `explore` and `greedy`."""
        observation = inputs["observation"]
        if explore:
            noise = self.exploration_noise(len(observation))
            row = self.explorer.on_host(self.device, observation=torch.from_numpy(observation), noise=noise)
        else:
            with torch.no_grad():
                row = {"action": self.greedy(torch.from_numpy(observation).to(self.device)).numpy(force=True)}
        return row | {"env_action": self.to_env(row["action"])}

    def explore(self, *args: Any, **tensors: Any) -> dict[str, Tensor]:
        """From `observation` and `noise`, return raw actions as `action`, and whatever else to store."""
        raise NotImplementedError

    def make_deterministic(self) -> None:
        """Take out any randomness that evaluation has on purpose, for a policy that is put to use."""

    def exploration_noise(self, envs: int) -> Tensor:
        """Return the random numbers for one call of `explore`."""
        return torch.randn(envs, self.spec.action_size, generator=self.generator)

    def greedy(self, observation: Tensor) -> Tensor:
        """Return the deterministic policy's raw actions, which `to_env` scales."""
        raise RollforgeError(f"{type(self).__name__} has no method greedy, which evaluation and export need")

    def learn(self, chunk: TensorDict) -> None:
        """Do one iteration's gradient steps, each by calling `self.updater(**tensors)`."""
        raise NotImplementedError

    def update(self, *args: Any, **tensors: Any) -> dict[str, Tensor]:
        """Take one gradient step, and return its metrics. `Compiled` says what it may do."""
        raise NotImplementedError

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        """Estimate the gradient steps per collected transition, for `compile: auto`."""
        return 1.0

    def update_state(self) -> Iterator[Tensor]:
        """Yield every tensor that `update` touches, its arguments aside."""
        yield from self.parameters()
        yield from self.buffers()
        for optimizer in self.trainer.optimizers:
            if isinstance(optimizer, Adam):
                yield from optimizer.tensors.values()

    @property
    def data(self) -> RolloutDataModule:
        return self._data

    @property
    def progress(self) -> float:
        """The share of the budget spent before the latest chunk, from 0 to 1."""
        return min(1.0, self.data.steps_before_chunk / self.total_steps) if self.total_steps else 0.0

    def hooks(self, protocol: type) -> list[Any]:
        """Return the callbacks that implement a protocol, in config order."""
        if protocol not in self._hooks:
            callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
            self._hooks[protocol] = [callback for callback in callbacks if isinstance(callback, protocol)]
        return self._hooks[protocol]

    def record(self, metrics: dict[str, float], count: int = 1) -> None:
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

    def evaluate(self, episodes: int, learned_reward: LearnedReward | None = None) -> dict[str, float]:
        """Return the `eval_*` scores of the policy."""
        return self.data.evaluate(self, episodes, learned_reward)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator).to(self.device)

    def attach(self, data: RolloutDataModule, training: bool = True) -> None:
        """Build for a data module's env. Every refusal comes from here, before a run writes anything."""
        self.check(data)
        if training:
            data.check(data.trainer.num_devices if data.trainer else 1)
        self._data = data
        if not self._built:
            self.spec, self.to_env = data.spec, ActionScaler(data.spec, "clip")
            with seeded_weights("algorithm"):
                self.build(self.spec)
            self._built = True

    def require_budget_for(self, *schedules: Schedule) -> None:
        constant = all(schedule == "constant" for schedule in schedules)
        require(
            self.total_steps or constant, "schedules span run.total_steps: give it, or make them constant"
        )

    def require_same_spaces(self, checkpoint: dict[str, Any]) -> None:
        for name in ("observation_size", "action_size", "discrete"):
            stored, now = header(checkpoint)["spec"][name], getattr(self.spec, name)
            require(stored == now, f"the checkpoint's env has {name} {stored}, but this env has {now}")

    def take_weights(self, checkpoint: dict[str, Any], path: str) -> None:
        """Start from another run's networks and normalisers, but with counters of our own."""
        own, theirs = self.state_dict(), checkpoint.get("state_dict", {})
        for name in sorted(own.keys() | theirs.keys()):
            shapes = [list(each[name].shape) if name in each else "missing" for each in (theirs, own)]
            require(shapes[0] == shapes[1], f"{name} is {shapes[0]} in {path}, but {shapes[1]} in this run")
        self.load_state_dict(theirs | {name: own[name] for name in self.counters})

    def setup(self, stage: str) -> None:
        require_supported_precision(self.trainer.precision)
        self.attach(self.trainer.datamodule)  # type: ignore[attr-defined]
        self.generator = generator_for("algorithm", ranks.rank())
        self._hooks: dict[Any, list[Any]] = {}
        self.configure_optimizers = self._configure_named_optimizers  # type: ignore[method-assign]
        self.explorer.enabled = self._should_compile()
        self.updater = Updater(self.update, self.update_state, self.explorer.enabled and self.compiles_update)

    def _configure_named_optimizers(self) -> Any:
        configured = type(self).configure_optimizers(self)
        for each in tree_leaves(configured):
            if isinstance(each, torch.optim.Optimizer):
                store_by_name(each, self)
        return configured

    @property
    def compiles(self) -> bool:
        """What `compile` has come to mean in this run."""
        return self.updater.compiled if self.compiles_update else self.explorer.enabled

    def _should_compile(self) -> bool:
        wanted = self._compile
        if wanted == "auto":
            transitions = (self.total_steps or math.inf) / ranks.world_size()
            wanted = transitions * self.updates_per_transition(self.data) >= UPDATES_WORTH_COMPILING
        if wanted and self.trainer.strategy.root_device.type != "cuda":
            if self.trainer.strategy.root_device.type == "cpu" and has_compiler():
                return True
            log.info("The update runs eagerly, which is slower: compiling needs CUDA, or a CPU and g++.")
            return False
        return wanted

    def training_step(self, chunk: TensorDict) -> None:
        for chunk_hook in self.hooks(ChunkHook):
            chunk_hook.on_chunk(self, chunk)
        self.data.accept(chunk)
        for update_hook in self.hooks(UpdateHook):
            update_hook.before_updates(self)
        self.learn(chunk)
        self._share_batch_statistics()
        self.record_updates(self.updater)
        count_step(self.trainer)

    def _share_batch_statistics(self) -> None:
        """Each rank's BatchNorms have seen their own batches."""
        if ranks.world_size() > 1:
            for name, buffer in self.named_buffers():
                if name.endswith(("running_mean", "running_var")):
                    buffer.copy_(ranks.mean_over_ranks(buffer))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A resume into a new folder saves before `on_train_start` has restored the generators.
        generators = self._generators or generator_states(self.generator, self.device)
        header(checkpoint).update(
            env_steps=self.data.env_steps,
            spec=dataclasses.asdict(self.spec),
            generators=ranks.gather(generators),
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = header(migrate("checkpoint", checkpoint, "the checkpoint"))  # a plain Trainer has not
        self._generators = ranks.own_share(stored["generators"])
        if len(stored["generators"]) != ranks.world_size():
            log.info(f"The run had {len(stored['generators'])} ranks, and continues on {ranks.world_size()}.")
        if self._generators is None:
            self.generator.manual_seed(seed_for("algorithm", ranks.rank(), stored["env_steps"]))

    def on_train_start(self) -> None:
        # Only now: restoring the envs, which comes after `on_load_checkpoint`, may draw numbers.
        if self._generators:
            restore_generators(self._generators, self.generator, self.device)
        self._generators = None
