"""The state of an algorithm beyond its weights, and how that enters and leaves a checkpoint."""

import dataclasses
import random
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.utils._pytree import tree_leaves

from rollforge.common import ranks
from rollforge.common.errors import log, require
from rollforge.common.io.stored_file import header
from rollforge.common.migrations.formats import migrate
from rollforge.common.seeds import generator_for, seed_for
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.inference import as_stored, inherited, require_as_trained
from rollforge.modules.core.optimizer import store_by_name
from rollforge.modules.core.warm_start import POLICY_PARTS, WarmStart, policy_weights
from rollforge.modules.networks.normalizer import ObservationNormalizer
from rollforge.modules.networks.return_scale import ReturnScale, RewardRange


def generator_states(own: torch.Generator, device: torch.device) -> dict[str, Any]:
    """Return the state of an algorithm's own generator, and of the global ones that users' code may use."""
    numpy_state: dict[str, Any] = dict(np.random.get_state(legacy=False))
    numpy_state["state"] = {**numpy_state["state"], "key": numpy_state["state"]["key"].tolist()}
    states = {
        "own": own.get_state(),
        "torch": torch.get_rng_state(),
        "numpy": numpy_state,
        "python": random.getstate(),
    }
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_generators(states: dict[str, Any], own: torch.Generator, device: torch.device) -> None:
    own.set_state(states["own"].clone())
    torch.set_rng_state(states["torch"].clone())
    np.random.set_state(states["numpy"])
    random.setstate(states["python"])
    if device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type].clone(), device)


class Resumable(LightningModule):
    """Stores its generators, its env's spec and its optimisers' moments by name."""

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that a resume cannot change, since they shape the weights or their meaning."""
    counters: ClassVar[tuple[str, ...]] = ()
    """Buffers that count this run's progress, and so are not taken from another's weights."""
    initial_settings: ClassVar[dict[str, str | None]] = {}
    """Settings that only give weights their first values, with the ending of those weights' names. They
    win over `run.init_from`. None stands for whole networks, and is refused beside it."""
    fine_tunes_clones: ClassVar[bool] = False
    """Whether `run.init_from` takes the policy of a clone, through `adopt` and `weights_from_clone`."""
    first_share: ClassVar[float] = 0.25
    """How much of each iteration's change a clone's actor keeps once it begins to move."""
    clone_settings: dict[str, str] | None = None
    """The `activation` and `action_bound` of a policy that others may fine-tune as a clone."""
    warm_start: WarmStart | None = None
    spec: EnvSpec
    _data: RolloutDataModule

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator()
        """This rank's source of exploration noise and minibatches. It is on the host."""
        self._generators: dict[str, Any] | None = None

    def setup(self, stage: str) -> None:
        self.generator = generator_for("algorithm", ranks.rank())
        self.configure_optimizers = self._configure_named_optimizers  # type: ignore[method-assign]

    @property
    def data(self) -> RolloutDataModule:
        return self._data

    def build_for(self, spec: EnvSpec) -> None:
        """Make the networks, in place of any earlier ones."""
        raise NotImplementedError

    def adopt(self, start: WarmStart) -> None:
        """Change the settings that shape the actor to those of a clone. `build` follows."""
        raise NotImplementedError

    def weights_from_clone(self, policy: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return this algorithm's weights for a policy that has those of an `ActorCritic`."""
        return policy

    def _build_as(self, stored_spec: dict[str, Any], start: WarmStart | None) -> None:
        """Weights only make sense with the images, masks, choices and actor that they were trained with."""
        spec = as_stored(self.spec, self.data.factory.spec, stored_spec)
        is_same = spec == self.spec and start == self.warm_start
        self.warm_start = start
        if start:
            self.adopt(start)
        if not is_same:
            self.build_for(spec)
        for module in self.modules() if start else ():
            if isinstance(module, ObservationNormalizer):
                module.frozen = True

    def require_same_spaces(self, checkpoint: dict[str, Any]) -> None:
        self._build_as(header(checkpoint)["spec"], WarmStart.stored_in(checkpoint))
        require_as_trained(self.spec, header(checkpoint)["spec"])

    def take_weights(self, checkpoint: dict[str, Any], path: str, differing: list[str]) -> None:
        """Start from another run's networks and normalisers, but with counters of our own.

        `differing` names the fixed settings in which that run differs, to explain weights that do not fit.
        """
        data, stored = self.data, header(checkpoint)["spec"]
        is_clone = self.fine_tunes_clones and "clone" in header(checkpoint)
        start = WarmStart.from_clone(checkpoint) if is_clone else WarmStart.stored_in(checkpoint)
        start = start if self.fine_tunes_clones else None
        self._build_as(inherited(self.spec, stored, data.images, data.joint_choices, path), start)
        own, theirs = self.state_dict(), checkpoint.get("state_dict", {})
        if start and is_clone:
            log.info(start.describe(path))
            theirs = {name: values for name, values in own.items() if not name.startswith(POLICY_PARTS)}
            theirs |= self.weights_from_clone(policy_weights(checkpoint, self.spec))
        cause = f": that run has another {', '.join(f'model.{x}' for x in differing)}" if differing else ""
        for name in sorted(own.keys() | theirs.keys()):
            shapes = [list(each[name].shape) if name in each else "missing" for each in (theirs, own)]
            require(
                shapes[0] == shapes[1], f"{name} is {shapes[0]} in {path}, but {shapes[1]} in this run{cause}"
            )
        self.load_state_dict(theirs | {name: own[name] for name in self.counters})

    def forget_reward_units(self) -> None:
        """Measure the rewards anew, since the task has changed. In a larger unit, they would all seem 0."""
        for each in self.modules():
            if isinstance(each, ReturnScale | RewardRange):
                each.forget()

    def _configure_named_optimizers(self) -> Any:
        configured = type(self).configure_optimizers(self)
        for each in tree_leaves(configured):
            if isinstance(each, torch.optim.Optimizer):
                store_by_name(each, self)
        return configured

    def _return_scales(self) -> list[tuple[str, ReturnScale]]:
        return [(name, each) for name, each in self.named_modules() if isinstance(each, ReturnScale)]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A resume into a new folder saves before `on_train_start` has restored the generators.
        generators = self._generators or generator_states(self.generator, self.device)
        header(checkpoint).update(
            env_steps=self.data.env_steps,
            spec=dataclasses.asdict(self.spec),
            generators=ranks.gather(generators),
            running_returns=ranks.gather({name: scale.running for name, scale in self._return_scales()}),
        )
        if self.clone_settings:
            header(checkpoint)["clone"] = self.clone_settings
        if self.warm_start:
            header(checkpoint)["warm_start"] = dataclasses.asdict(self.warm_start)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = header(migrate("checkpoint", checkpoint, "the checkpoint"))  # a plain Trainer has not
        self._build_as(stored["spec"], WarmStart.stored_in(checkpoint))
        self._generators = ranks.own_share(stored["generators"])
        running = ranks.own_share(stored["running_returns"]) or {}
        for name, scale in self._return_scales():
            scale.running = running.get(name)
        if len(stored["generators"]) != ranks.world_size():
            log.info(f"The run had {len(stored['generators'])} ranks, and continues on {ranks.world_size()}.")
        if self._generators is None:
            self.generator.manual_seed(seed_for("algorithm", ranks.rank(), stored["env_steps"]))

    def on_train_start(self) -> None:
        # Only now: restoring the envs, which comes after `on_load_checkpoint`, may draw numbers.
        if self._generators:
            restore_generators(self._generators, self.generator, self.device)
        self._generators = None
