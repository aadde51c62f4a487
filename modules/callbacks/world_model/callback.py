"""The callback that fits a dynamics ensemble to the replay. `E` members, `N` rows."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.devices import batch_on, drawn_on
from rollforge.common.errors import RollforgeError, require, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.common.seeds import seeded_weights
from rollforge.envs.base import EnvSpec
from rollforge.modules.callbacks.world_model.dynamics import Dynamics, MeanLoss
from rollforge.modules.callbacks.world_model.imagination import (
    Imagination,
    ImaginedReplay,
    roll_out,
    rollout_errors,
)
from rollforge.modules.compile.step import Updater
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.hooks import AuxiliaryModel, network_needs
from rollforge.modules.core.off_policy import OffPolicyAlgorithm
from rollforge.modules.core.optimizer import Adam

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_DIVERGED = 1e4
"""A hold-out error this many times that of predicting the mean counts as divergence."""
_SCORED_ROLLOUTS = 500


class Rows(NamedTuple):
    inputs: Tensor
    targets: Tensor
    terminated: Tensor


def is_held_out(slots: Tensor, ratio: float) -> Tensor:
    """Mark a share of the replay's slots, evenly. A row never moves, so it is never trained on."""
    return (slots.double() * _GOLDEN_RATIO).frac() < ratio


class EnsembleWorldModel(AuxiliaryModel):
    """Learns the env's dynamics and reward. MBSAC reads it; with `imagination`, it makes SAC into MBPO."""

    fixed_settings = ("members", "elites", "hidden_sizes", "normalize_targets", "holdout_ratio")

    def __init__(
        self,
        *,
        members: int = 7,
        elites: int = 5,
        hidden_sizes: tuple[int, ...] = (200, 200, 200, 200),
        learning_rate: float = 1e-3,
        batch_size: int = 256,
        weight_decay: bool = True,
        normalize_targets: bool = True,
        fit_every: int = 250,
        holdout_ratio: float = 0.1,
        patience: int = 5,
        max_epochs: int = 100,
        max_epoch_batches: int | None = None,
        horizons: tuple[int, int] = (1, 3),
        horizon_steps: tuple[int, int] = (20_000, 40_000),
        imagination: Imagination | None = None,
        mean_loss: MeanLoss = "squared_error",
    ) -> None:
        """
        Args:
            members: Networks in the ensemble.
            elites: How many of them make predictions: those with the least hold-out error.
            hidden_sizes: Hidden layers of each.
            learning_rate: Adam's rate.
            batch_size: Rows per member in a gradient step.
            weight_decay: Apply MBPO's penalty on each layer's weights.
            normalize_targets: Standardise the targets as well as the inputs, which speeds short fits.
            fit_every: Env steps between fits.
            holdout_ratio: The share of the replay that is never trained on.
            patience: A fit stops after more than this many epochs in which no member gains 1%.
            max_epochs: The most epochs in a fit.
            max_epoch_batches: Cut each epoch after this many batches, and score it on as many rows
                at most, so that fits do not slow as the replay grows. Null uses all rows.
            horizons: The rollout length at the start of its linear schedule, and at the end.
            horizon_steps: The env steps at which that schedule starts and ends.
            imagination: Settings of MBPO's imagined replay. Null has none.
            mean_loss: What fits the predicted mean. `likelihood` is MBPO's Gaussian loss, which
                neglects the rows that are hardest to predict; `squared_error` is far more accurate.
        """
        require_positive(members=members, elites=elites, hidden_sizes=hidden_sizes, horizons=horizons)
        require_positive(learning_rate=learning_rate, batch_size=batch_size, fit_every=fit_every)
        require_positive(max_epochs=max_epochs, max_epoch_batches=max_epoch_batches)
        require_non_negative(patience=patience)
        require(
            elites <= members, f"the world model has {members} members, so it cannot have {elites} elites"
        )
        require(
            0 < holdout_ratio <= 0.5, f"holdout_ratio must be above 0 and at most 0.5, but is {holdout_ratio}"
        )
        require(0 <= horizon_steps[0] <= horizon_steps[1], f"horizon_steps must rise, but is {horizon_steps}")
        self.members = members
        self.elites = elites
        self.hidden_sizes = hidden_sizes
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.weight_decay = weight_decay
        self.normalize_targets = normalize_targets
        self.fit_every = fit_every
        self.holdout_ratio = holdout_ratio
        self.patience = patience
        self.max_epochs = max_epochs
        self.max_epoch_batches = max_epoch_batches
        self.horizons = horizons
        self.horizon_steps = horizon_steps
        self.imagination = imagination
        self.mean_loss = mean_loss
        self.horizon = horizons[0]
        """How many steps a rollout takes in this iteration."""
        self._next_fit = 0
        self._imagined = ImaginedReplay()

    def check_pairing(self, algorithm: Algorithm) -> None:
        name = type(algorithm).__name__
        if not isinstance(algorithm, OffPolicyAlgorithm) or algorithm.data.yields != "transitions":
            raise RollforgeError(
                f"a world model needs a replay of transitions, and {name} has none: use SAC or MBSAC"
            )
        data = algorithm.data
        require(not data.prior, "a world model learns only from the replay, so it takes no data.prior")
        require(
            not data.relabels_rewards,
            "a world model cannot learn from hindsight: set data.class_path to rollforge.ReplayDataModule",
        )
        require(not data.spec.has_images, "a world model does not take image observations")
        require(not data.spec.discrete, "a world model needs continuous actions")
        require(
            min(data.warmup_steps, data.capacity) >= 2,
            "a world model needs data to fit: raise data.warmup_steps",
        )
        require(
            not self.imagination or type(algorithm).explore is not Algorithm.explore,
            f"imagination needs the method explore, which {name} does not have",
        )

    def memory_needs(self, spec: EnvSpec) -> Needs:
        sizes = [spec.observation_size + spec.action_size, *self.hidden_sizes]
        needs = network_needs(self, sizes, self.batch_size, self.members)
        if self.imagination:  # the first step of the rollouts in one layer, and the transitions that are kept
            row = max(sizes) + self.imagination.retain * (spec.observation_size + sizes[0])
            needs["imagination.rollouts or imagination.retain"] = 4 * row * self.imagination.rollouts
        return needs

    def attach(self, algorithm: OffPolicyAlgorithm, device: torch.device) -> None:
        self._algorithm = algorithm
        self._device = device
        data = algorithm.data
        require(
            data.warmup_steps >= 2 * ranks.world_size(),
            "each rank needs data to fit: raise data.warmup_steps",
        )
        with seeded_weights("world model"):
            self.dynamics = Dynamics(data.spec, self.members, self.elites, self.hidden_sizes)
        self.dynamics.to(self._device)
        self.adopt(
            self.dynamics, Adam(self.dynamics.ensemble.parameters(), self.learning_rate), "world model"
        )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._updater = Updater(
            self._update,
            lambda: itertools.chain(self.tensors(), self.optimizer.tensors.values()),
            self._algorithm.updater.compiled,
        )

    def _draw(self) -> dict[str, Any]:
        return drawn_on(self._device, self.generator)

    def horizon_at(self, env_steps: int) -> int:
        (shortest, longest), (start, end) = self.horizons, self.horizon_steps
        if env_steps >= end:
            return longest
        return shortest + (longest - shortest) * max(0, env_steps - start) // max(1, end - start)

    def step(self, observation: Tensor, action: Tensor, draw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.dynamics.forward(observation, action, draw)

    def before_updates(self, algorithm: Algorithm) -> None:
        data = self._algorithm.data
        self.horizon = self.horizon_at(data.env_steps)
        if not data.steps_to_learn_from:
            return
        due = data.env_steps >= self._next_fit
        if due:
            self._next_fit = (data.env_steps // self.fit_every + 1) * self.fit_every
            self.fit()
            self._score_rollouts()
        if self.imagination and (due or not self._imagined):
            self._imagine(self.imagination)
        algorithm.record({"world_model/horizon": self.horizon})

    def real_rows(self) -> Rows:
        """Return the whole replay as a regression problem, with the rewards that the learner gets today."""
        real = self._algorithm.with_current_rewards(self._algorithm.data.replay[:])
        change = real["next_observation"] - real["observation"]
        inputs = torch.cat([real["observation"], real["action"]], dim=-1)
        return Rows(inputs, torch.cat([real["reward"][:, None], change], dim=-1), real["terminated"])

    def _held_out_rows(self) -> Tensor:
        return is_held_out(self._algorithm.data.replay.slots(), self.holdout_ratio).to(self._device)

    def _split(self) -> tuple[Rows, Rows]:
        """Refit the standardisers, and return the standardised training and hold-out rows."""
        dynamics, rows = self.dynamics, self.real_rows()
        held_out = self._held_out_rows()
        dynamics.inputs.fit(rows.inputs[~held_out])
        if self.normalize_targets:
            dynamics.targets.fit(rows.targets[~held_out])
        rows = Rows(dynamics.inputs(rows.inputs), dynamics.targets(rows.targets), rows.terminated)
        scored = held_out.nonzero()[:, 0]
        if self.max_epoch_batches:
            chosen = torch.randperm(len(scored), **self._draw())
            scored = scored[chosen[: self.max_epoch_batches * self.batch_size]]
        return Rows(*(part[~held_out] for part in rows)), Rows(*(part[scored] for part in rows))

    def _train_epoch(self, train: Rows) -> None:
        """Each member takes the rows in its own order. The last batch is filled from the first."""
        count = len(train.inputs)
        batches = min(*ranks.gather(math.ceil(count / self.batch_size)), self.max_epoch_batches or count)
        orders = torch.stack([torch.randperm(count, **self._draw()) for _ in range(self.members)])
        places = torch.arange(batches * self.batch_size, device=self._device) % count
        for rows in orders[:, places].split(self.batch_size, dim=1):
            self._updater(
                inputs=train.inputs[rows], targets=train.targets[rows], terminated=train.terminated[rows]
            )

    def _update(self, inputs: Tensor, targets: Tensor, terminated: Tensor) -> dict[str, Tensor]:
        loss = self.dynamics.loss(inputs, targets, terminated, self.mean_loss)
        norm = self.optimizer.minimize(loss + self.dynamics.weight_penalty() if self.weight_decay else loss)
        return {"world_model/loss": loss / self.members, "world_model/grad_norm": norm}

    def fit(self) -> None:
        """Train until the hold-out error stops falling, keep each member's best epoch, and pick elites."""
        train, holdout = self._split()
        parameters = [parameter.detach() for parameter in self.dynamics.ensemble.parameters()]
        snapshots = [parameter.clone() for parameter in parameters]
        best = holdout.targets.new_full((self.members,), math.inf)
        epochs = stale = 0
        while epochs < self.max_epochs and stale <= self.patience:
            self._train_epoch(train)
            errors = ranks.mean_over_ranks(self.dynamics.errors(holdout.inputs, holdout.targets))
            self._require_converging(bool(errors.isfinite().all()), "is NaN or infinite")
            improved = errors < 0.99 * best
            best = torch.where(improved, errors, best)
            for snapshot, parameter in zip(snapshots, parameters, strict=True):
                snapshot.copy_(torch.where(improved[:, None, None], parameter, snapshot))
            epochs, stale = epochs + 1, 0 if improved.any() else stale + 1
        for snapshot, parameter in zip(snapshots, parameters, strict=True):
            parameter.copy_(snapshot)

        elites = best.argsort(stable=True)[: self.elites]
        error = best[elites].mean().item()
        baseline = ranks.mean_over_ranks((holdout.targets - train.targets.mean(0)).square().mean()).item()
        self._require_converging(error <= _DIVERGED * max(baseline, 1e-3), f"is {error:.3g}")
        self.dynamics.choose_elites(elites)
        self._algorithm.record(*self._updater.drain())
        self._algorithm.record(
            {
                "world_model/holdout_error": error,
                "world_model/holdout_baseline": baseline,
                "world_model/epochs": epochs,
            }
        )

    def _require_converging(self, condition: bool, symptom: str) -> None:
        require(
            condition,
            f"the world model diverged at env step {self._algorithm.data.env_steps:,}: its hold-out error "
            f"{symptom}. The policy has not used it, and the last checkpoint is intact; "
            "lower its learning_rate",
        )

    def _score_rollouts(self) -> None:
        """Log how far the model drifts from real episodes, starting at held-out rows."""
        real = batch_on(self._algorithm.data.replay[:], self._device)
        starts = self._held_out_rows().nonzero()[:, 0]
        starts = starts[:: math.ceil(len(starts) / _SCORED_ROLLOUTS)]
        scale = self.dynamics.inputs.scale[: real["observation"].shape[-1]]
        step = functools.partial(self.step, draw=scale.new_zeros(()))  # so that logging draws nothing
        errors = rollout_errors(step, real, starts, max(self.horizons), scale)
        self._algorithm.record({f"world_model/rollout_error_{h}": error for h, error in enumerate(errors, 1)})

    def imagined_step(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Take a step for MBPO's buffer, with random numbers of our own."""
        draw, noise = torch.rand((), **self._draw()), None
        if self.imagination and self.imagination.sample_noise:
            noise = torch.randn(len(observation), self.dynamics.size, **self._draw())
        return self.dynamics.forward(observation, action, draw, noise)

    def _imagine(self, settings: Imagination) -> None:
        algorithm = self._algorithm
        starts = algorithm.data.replay.sample((settings.rollouts,), self.generator)["observation"]
        fresh = roll_out(self.imagined_step, algorithm, starts.to(algorithm.device), self.horizon)
        self._imagined.extend(fresh, capacity=settings.retain * settings.rollouts * self.horizon)
        algorithm.record({"world_model/imagined_size": len(self._imagined)})

    def on_sample(self, algorithm: Algorithm, batch: TensorDict) -> None:
        if self.imagination and self._imagined:
            self._imagined.fill(batch, self.imagination.real_ratio, self._draw())

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"next_fit": self._next_fit}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._next_fit = state_dict["next_fit"]

    def replay_state_dict(self) -> dict[str, Any]:
        return self._imagined.state_dict()

    def load_replay_state_dict(self, state: dict[str, Any] | None) -> None:
        self._imagined.load_state_dict(state or {}, self._device)
