"""An algorithm as a policy: how it explores, how it is evaluated, and what is exported."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from rollforge.common.devices import drawn_on, upload
from rollforge.common.errors import RollforgeError
from rollforge.datamodules.collector import LearnedReward
from rollforge.datamodules.protocols import Arrays, Tensors
from rollforge.envs.base import Values
from rollforge.envs.spaces.inference import Ability
from rollforge.modules.compile.step import Compiled
from rollforge.modules.core.resumable import Resumable
from rollforge.modules.networks.distributions import ActionScaler


class Acting(Resumable):
    """A policy without a memory needs only `explore` and `greedy`."""

    abilities: ClassVar[frozenset[Ability]] = frozenset()
    """The readings of an env that it can use. With `masks`, the methods that act also get `action_mask`."""
    unread_groups: Collection[str] = ()
    """Observation groups that the policy does not read, and that an export therefore does not take."""
    explorer: Compiled[str]
    """Calls `explore`."""
    to_env: ActionScaler

    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        """See `datamodules.protocols.Policy`."""
        observation = inputs["observation"]
        mask = {name: upload(values, self.device) for name, values in self.mask_among(inputs).items()}
        if explore:
            given = {"noise": self.exploration_noise(len(observation)), **mask}
            row = self.explorer.on_host(self.device, observation=torch.from_numpy(observation), **given)
        else:
            with torch.no_grad():
                row = {"action": self.greedy(upload(observation, self.device), **mask).numpy(force=True)}
        return row | {"env_action": self.to_env(row["action"])}

    def act_on_device(self, inputs: Tensors, memory: Tensors) -> Tensors:
        """See `datamodules.protocols.Learner`. A subclass that overrides `act` may override this too."""
        observation, mask = inputs["observation"], self.mask_among(inputs)
        row = self.explorer(**mask, observation=observation, noise=self.exploration_noise(len(observation)))
        return row | {"env_action": self.to_env.of_tensor(row["action"])}

    @property
    def acts_on_device(self) -> bool:
        """False if a subclass has changed `act` alone."""
        latest = next(each for each in type(self).__mro__ if {"act", "act_on_device"} & vars(each).keys())
        return "act_on_device" in vars(latest)

    def mask_among(self, inputs: dict[str, Values]) -> dict[str, Values]:
        """Return `action_mask` as a keyword argument, if this run uses one."""
        return {"action_mask": inputs["action_mask"]} if self.spec.action_mask else {}

    def explore(self, *args: Any, **tensors: Any) -> dict[str, Tensor]:
        """From `observation` and `noise`, return raw actions as `action`, and whatever else to store."""
        raise NotImplementedError

    def exploration_noise(self, envs: int) -> Tensor:
        """Return the random numbers for one call of `explore`."""
        return self.randn(envs, self.spec.action_size)

    def greedy(self, observation: Tensor) -> Tensor:
        """Return the deterministic policy's raw actions, which `to_env` scales."""
        raise RollforgeError(f"{type(self).__name__} has no method greedy, which evaluation and export need")

    @contextlib.contextmanager
    def sampling(self, generator: torch.Generator) -> Iterator[None]:
        """Explore apart from training: with other random numbers, no warm-up and nothing compiled anew."""
        own = self.generator
        was_compiled = self.explorer.enabled
        self.generator = generator
        self.explorer.enabled = False
        self.data.is_training = False
        try:
            yield
        finally:
            self.generator = own
            self.explorer.enabled = was_compiled
            self.data.is_training = True

    def make_deterministic(self) -> None:
        """Take out any randomness that evaluation has on purpose, for a policy that is put to use."""

    def exported_inputs(self) -> dict[str, tuple[int, ...]]:
        """Return what `exported_step` takes beside the observation, with the shape of one row of each."""
        return {}

    def exported_step(self, observation: Tensor, *args: Any, **inputs: Any) -> dict[str, Tensor]:
        """Return the deterministic raw `action`, and any further outputs. This call is what is exported.

        A policy with a memory takes a `state`, which is 0 at an episode's start, and returns `next_state`.
        """
        return {"action": self.greedy(observation, **self.mask_among(inputs))}

    def evaluate(self, episodes: int, learned_reward: LearnedReward | None = None) -> dict[str, float]:
        """Return the `eval_*` scores of the policy."""
        return self.data.evaluate(self, episodes, learned_reward)

    def randn(self, *shape: int) -> Tensor:
        """Draw standard normal numbers on the algorithm's device."""
        return torch.randn(shape, **drawn_on(self.device, self.generator))

    def draw(self) -> dict[str, Any]:
        """Return the keywords for one draw on the algorithm's device: `torch.rand(n, **self.draw())`."""
        return drawn_on(self.device, self.generator)
