"""Behaviour cloning: a policy that is fitted to the actions of demonstrations. `N` recorded steps."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.errors import RollforgeError, log, require, require_positive
from rollforge.datamodules.dataset import DatasetDataModule, RecordedRows, dataset_module, fingerprint_of
from rollforge.datamodules.demonstrations.episode import (
    Demonstration,
    recorded_masks,
    with_checked_actions,
)
from rollforge.datamodules.demonstrations.files import locate, read_demonstrations
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.demonstrator import RECORDED, DemonstrationStages
from rollforge.modules.core.hooks import AuxiliaryModel, RewardHook
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.core.schedules import Schedule, scheduled
from rollforge.modules.networks.distributions import masked
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.normalizer import ObservationNormalizer
from rollforge.modules.networks.settings import NetworkSettings, require_no_memory
from rollforge.modules.ppo import PPO


class _Stages(DemonstrationStages):
    def _demonstrator_config(self) -> dict[str, Any]:
        """A clone cannot be its own demonstrator, so that is PPO unless the user names another."""
        config = super()._demonstrator_config()
        config["data"]["class_path"] = "rollforge.RolloutDataModule"
        config["data"]["init_args"] |= {"num_envs": 8, "chunk_steps": 256}
        return config | {"model": {"class_path": "rollforge.PPO"}}


class BehaviorCloning(PPO):
    """Maximises the likelihood of the demonstrations' actions. It has PPO's networks, and acts as PPO does.

    It steps no env but to evaluate. A run's env steps only count out the updates.
    """

    fixed_settings = (
        "demonstrations",
        "best_share",
        "hidden_sizes",
        "shared_sizes",
        "conv_channels",
        "activation",
        "action_bound",
        "normalize_observations",
        "actor",
        "critic",
    )
    data_class = DatasetDataModule
    fine_tunes_clones = False
    initial_settings: ClassVar[dict[str, str | None]] = {}

    def __init__(
        self,
        *,
        demonstrations: DemonstrationSource | None = None,
        best_share: float = 1.0,
        learning_rate: float = 1e-3,
        learning_rate_schedule: Schedule = "constant",
        batch_size: int = 256,
        updates_per_step: float = 1.0,
        max_grad_norm: float | None = 1.0,
        hidden_sizes: tuple[int, ...] = (64, 64),
        shared_sizes: tuple[int, ...] = (),
        conv_channels: tuple[int, ...] = (32, 64, 64),
        activation: Activation = "tanh",
        action_bound: Literal["clip", "tanh", "none"] = "clip",
        normalize_observations: bool = True,
        compile: bool | Literal["auto"] = "auto",
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
    ) -> None:
        """
        Args:
            demonstrations: Where the episodes come from. They need actions.
            best_share: Clone only this share of the episodes, the best ones. Below 1, they need ranks.
            learning_rate: Adam's rate at the start.
            learning_rate_schedule: How the rate falls to 0 over `run.total_steps`.
            batch_size: Recorded steps in a minibatch, on each rank.
            updates_per_step: Gradient steps per env step of one rank. It may be a fraction.
            max_grad_norm: Limit on the gradient's norm. Null turns it off.
            hidden_sizes: Hidden layers of the actor.
            shared_sizes: Layers of a trunk that comes before it.
            conv_channels: Widths of the convolutions that begin the trunk, if observations are images.
            activation: Follows every hidden layer.
            action_bound: How a raw action is kept within the env's bounds.
            normalize_observations: Standardise observations on the demonstrations. Images never are.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            actor: The actor's inputs, encoders and body, where they are not the defaults.
            critic: The settings of a critic that is never trained. It only lets PPO take these weights.
        """
        super().__init__(
            learning_rate=learning_rate,
            learning_rate_schedule=learning_rate_schedule,
            batch_size=batch_size,
            max_grad_norm=max_grad_norm,
            normalize_advantages="none",
            normalize_observations=normalize_observations,
            hidden_sizes=hidden_sizes,
            shared_sizes=shared_sizes,
            conv_channels=conv_channels,
            activation=activation,
            action_bound=action_bound,
            compile=compile,
            actor=actor,
            critic=critic,
        )
        require(demonstrations, "BehaviorCloning needs model.demonstrations")
        require(0 < best_share <= 1, f"best_share must be above 0 and at most 1, but is {best_share}")
        require_positive(updates_per_step=updates_per_step)
        require_no_memory(self, self.actor_settings)
        self.clone_settings = {
            "activation": self.actor_settings.activation or activation,
            "action_bound": action_bound,
        }
        self.source, self.best_share, self.updates_per_step = demonstrations, best_share, updates_per_step

    def check(self, data: RolloutDataModule) -> None:
        self.require_budget_for(self.learning_rate_schedule)

    def check_callbacks(self, callbacks: Sequence[object]) -> None:
        for each in callbacks:
            require(
                not isinstance(each, AuxiliaryModel | RewardHook),
                f"{type(each).__name__} does not apply to behaviour cloning, which learns from no reward",
            )
        super().check_callbacks(callbacks)

    def earlier_stages(self) -> list[DemonstrationStages]:
        return [_Stages(self.source, self.take_demonstrations, ranked=self.best_share < 1)]

    @property
    def _module(self) -> DatasetDataModule:
        return dataset_module(self.data, self)

    @property
    def _files(self) -> str:
        """The full path of the user's demonstrations, or an empty text if the run records its own."""
        assert self.source is not None
        return str(locate(self.source.path or "").absolute()) if self.source.source == "files" else ""

    def take_demonstrations(self, episodes: list[Demonstration]) -> None:
        self._module.dataset = self._steps_of(episodes, self._files)

    def _steps_of(self, episodes: list[Demonstration], origin: str) -> RecordedRows:
        """Return the steps to learn from. Episodes that are tied with the last of the best are kept too."""
        ranks = sorted((each.rank for each in episodes), reverse=True)
        least = ranks[math.ceil(self.best_share * len(ranks) - 1e-9) - 1]
        kept = with_checked_actions([each for each in episodes if each.rank >= least], self.spec)
        steps = {
            "observation": np.concatenate([each.observations for each in kept]),
            "action": np.concatenate([each.actions for each in kept if each.actions is not None]),
        }
        if self.spec.action_mask:
            steps["action_mask"] = np.concatenate([recorded_masks(each, self.spec) for each in kept])
        fingerprint = fingerprint_of(steps.values())
        steps["action"] = self.to_env.to_raw(steps["action"])
        log.info(f"Cloning {len(steps['action']):,} steps, from {len(kept)} of {len(episodes)} episodes.")
        return RecordedRows({name: torch.from_numpy(x) for name, x in steps.items()}, fingerprint, origin)

    def read_again(self, checkpoint: dict[str, Any], folder: Path | None) -> None:
        """See `datamodules.dataset.ReadsAgain`."""
        if checkpoint.get("replay", {}).get("data"):
            return
        stored, files = self._module.stored_state(checkpoint), self._files
        places = [stored.get("origin") or files, files] if files else [str((folder or Path()) / RECORDED)]
        place = next((each for each in places if Path(each).exists()), None)
        if place is None and checkpoint.get("replay_shards") and not stored.get("origin"):
            return
        require(place, f"this checkpoint does not hold the demonstrations: put them back at {places[0]}")
        columns = self.source.columns if self.source else None
        episodes = read_demonstrations(str(place), self.data.factory.codec, self.best_share < 1, columns)
        dataset = self._steps_of(episodes, str(place) if files else "")
        require(
            stored.get("fingerprint") in (None, dataset.fingerprint),
            f"the demonstrations at {place} have changed: put them back, or start a run with --run.init_from",
        )
        self._module.dataset = dataset

    def on_fit_start(self) -> None:
        self._module.share_dataset()
        dataset = self._module.dataset
        if not isinstance(dataset, RecordedRows):
            raise RollforgeError(
                "BehaviorCloning has no demonstrations yet: its stages run in the fit command"
            )
        observations = dataset.on(self.device)["observation"]
        if isinstance(self.normalizer, ObservationNormalizer) and self.normalizer.count < 1:
            self.normalizer.update(observations)

    def configure_optimizers(self) -> list[Adam]:
        parts = (self.trunk, self.actor, self.distribution)
        self.optimizer = Adam(
            (x for part in parts for x in part.parameters()), self.learning_rate, self.max_grad_norm
        )
        return [self.optimizer]

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return self.updates_per_step

    def learn(self, chunk: TensorDict) -> None:
        learning_rate = scheduled(self.learning_rate, self.learning_rate_schedule, self.progress)
        self.optimizer.set_learning_rate(learning_rate)
        self.record({"learning_rate": learning_rate})
        rate = self.updates_per_step / self.trainer.world_size
        count = int(self.data.env_steps * rate) - int(self.data.steps_before_chunk * rate)
        data = self._module
        for _ in range(count):
            self.updater(**data.sample((self.batch_size,), self.generator))

    def update(  # type: ignore[override]
        self, observation: Tensor, action: Tensor, action_mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        output = masked(self.actor(self.trunk(self.normalizer(observation))), action_mask, self.spec)
        loss = -self.distribution.log_prob(output, action).mean()
        entropy = self.distribution.entropy(output)
        return {"loss/cloning": loss, "entropy": entropy, "grad_norm": self.optimizer.minimize(loss)}
