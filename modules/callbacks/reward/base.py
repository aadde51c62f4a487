"""The base of callbacks that pay the policy a learned reward, and watch whether it is exploited."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning.pytorch import Trainer
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.errors import log, require
from rollforge.common.io import stored_file
from rollforge.common.seeds import seed_for, seeded_weights
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.envs.base import EnvSpec
from rollforge.modules.callbacks.reward import exploitation
from rollforge.modules.callbacks.reward import report as reward_report
from rollforge.modules.callbacks.reward.clips import Clip, rollout_in_fresh_envs
from rollforge.modules.callbacks.reward.exploitation import Ranked
from rollforge.modules.callbacks.reward.model import Offset, RewardNetwork, action_features
from rollforge.modules.core.algorithm import Algorithm, algorithm_of
from rollforge.modules.core.hooks import AuxiliaryModel
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.networks.encoder import chosen_groups
from rollforge.modules.networks.settings import NetworkSettings

_UNSEEN_NOISE_LEVELS = (0.0, 0.1, 0.2, 0.4)
_JUDGED_EPISODES, _WATCHED_STEPS = 10, 5_000


class LearnedRewardModel(AuxiliaryModel):
    """Holds the reward network. A subclass fits it, and then sets `assessment`."""

    reward_settings: ClassVar[tuple[str, ...]] = ()
    """No setting makes a replay stale: those that shape the reward are fixed, or have it computed again."""
    spec: EnvSpec
    """The env's spec, as the algorithm reads it. A stage sets it, if one comes before `attach`."""

    def __init__(self, offset: Offset, learning_rate: float, network: NetworkSettings) -> None:
        self.offset = offset
        self.learning_rate = learning_rate
        self.network_settings = network
        self.assessment: dict[str, Any] = {}
        """Plain data: what `reward_report.assess` returns, and the `ranked` episodes' mean rewards.

        `blank` marks a network that has learned nothing, and `has_zero` one whose zero rankings have set.
        """
        self._device = torch.device("cpu")
        self._watched = torch.zeros(())
        self._watched_steps = 0
        self._has_warned = False

    def _build(self, shape: dict[str, Any]) -> None:
        with seeded_weights("reward model"):
            self.network = RewardNetwork(self.spec.groups, **shape, settings=self.network_settings)
        self.network.to(self._device)
        self.adopt(self.network, Adam(self.network.parameters(), self.learning_rate), "reward model")

    def check_pairing(self, algorithm: Algorithm) -> None:
        chosen_groups(algorithm.spec.groups, self.network_settings)

    def attach(self, algorithm: Algorithm, device: torch.device) -> None:
        """Take the reward that rank 0 has learned or loaded. A resume brings its own."""
        self.spec = algorithm.spec
        self._to_env = algorithm.to_env
        self._device = device
        state = algorithm.trainer.strategy.broadcast(self._own_state() if self.assessment else None)
        if state:
            self.load_state_dict(state | {"generators": []})

    def save(self, path: Path) -> None:
        stored_file.save({"reward_model": self._own_state() | {"generators": []}}, path)

    def load(self, path: Path, observation_size: int) -> None:
        state = stored_file.load(path, "reward model").get("reward_model")
        require(state, f"{path} is not a reward model: a run saves its own as reward/model.pt")
        assert state is not None
        actions = state["shape"]["action_size"]
        size = len(state["network"]["inputs.shift"]) - actions
        require(
            size == observation_size,
            f"{path} takes observations of size {size}, but the env's have size {observation_size}",
        )
        require(
            not actions or actions == self.spec.action_size,
            f"{path} takes actions of size {actions}, but the env's have size {self.spec.action_size}",
        )
        self._build(state["shape"])
        sizes = [
            {name: x.shape for name, x in each.items()}
            for each in (state["network"], self.network.state_dict())
        ]
        require(
            sizes[0] == sizes[1], f"{path} has other encoders: give the network setting that it was made with"
        )
        self.load_state_dict(state)

    def _inputs(self, transitions: Mapping[str, Tensor]) -> Tensor:
        observation = transitions["observation"].to(self._device, torch.float32)
        if not self.network.action_size:
            return observation
        action = self._to_env(transitions["action"].to(self._device))
        return torch.cat([observation, action_features(action, self.spec)], dim=-1)

    def _recorded_inputs(self, steps: Demonstration | Clip) -> Tensor:
        """Return the network's inputs on the host, [T, I], for steps with actions in the env's units."""
        observations = torch.from_numpy(steps.observations).float()
        if not self.network.action_size:
            return observations
        return torch.cat([observations, action_features(torch.tensor(steps.actions), self.spec)], dim=-1)

    def _as_inputs(self, episodes: list[Demonstration]) -> list[Demonstration]:
        """Return the episodes with the network's inputs in place of their observations."""
        return [dataclasses.replace(x, observations=self._recorded_inputs(x).numpy()) for x in episodes]

    def _reward_of(self, inputs: Tensor) -> Tensor:
        if self.assessment.get("blank"):
            return inputs.new_zeros(inputs.shape[:-1])
        reward = self.network.forward(inputs, self.offset)
        keeps_zero = self.offset == "centred" and self.assessment.get("has_zero")
        return reward + self.network.fitted_offset() if keeps_zero else reward

    def _reward_on_cpu(self, inputs: Tensor) -> Tensor:
        return self._reward_of(inputs.to(self._device)).cpu()

    def learned_reward(self, transitions: Mapping[str, Tensor]) -> Tensor:
        return self._reward_of(self._inputs(transitions))

    def on_reward(self, steps: TensorDict) -> Tensor:
        return self.learned_reward(steps)

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        reward = chunk["reward"]
        negative_share = (reward < 0).float().mean()
        algorithm.record({"reward_model/mean": reward.mean(), "reward_model/negative_share": negative_share})
        if not (self._has_warned or self.expects_rankings):  # rankings that are still to come may cure it
            self._watch(self.network.standardised(self._inputs(chunk)).flatten(0, -2))

    def _watch(self, rewards: Tensor) -> None:
        """Judge stretches of training as if each were one episode, given the members' rewards, [N, E]."""
        self._watched = self._watched + rewards.sum(0)
        self._watched_steps += len(rewards)
        if self._watched_steps >= _WATCHED_STEPS:
            verdict = self._judge(self._watched[None].cpu() / self._watched_steps)
            self._has_warned = bool(verdict["reward_exploited"])
            self._watched = torch.zeros(())
            self._watched_steps = 0

    @property
    def expects_rankings(self) -> bool:
        return False

    @property
    def remedy(self) -> str:
        """What the user can do about an exploited reward."""
        raise NotImplementedError

    def _judge(self, earned: Tensor) -> dict[str, Any]:
        ranked = self.assessment.get("ranked")
        verdict = exploitation.judge(earned, Ranked(*ranked) if ranked else None, self.remedy)
        if verdict["reward_warning"]:
            log.warning(verdict["reward_warning"])
        return verdict

    def report(self, trainer: Trainer, folder: Path) -> dict[str, Any]:
        """Judge the trained policy, and plot the reward on the demonstrations and on it under noise."""
        algorithm = algorithm_of(trainer)
        played = [
            self._as_inputs(
                rollout_in_fresh_envs(
                    algorithm, 3 if noise else _JUDGED_EPISODES, seed_for("unseen", i), noise
                )
            )
            for i, noise in enumerate(_UNSEEN_NOISE_LEVELS)
        ]
        points = reward_report.return_points(self._reward_on_cpu, [x for group in played for x in group])
        if points or self.assessment["train"]:
            reward_report.plot(folder / "reward.png", self.assessment, points)
        earned = exploitation.mean_reward_per_step(
            self.network, [torch.from_numpy(x.observations) for x in played[0]]
        )
        return {**self.assessment["figures"], **self._judge(earned)}

    def _own_state(self) -> dict[str, Any]:
        """Return what a saved reward model holds."""
        return {**self.model_state(), "shape": self.network.shape, "assessment": self.assessment}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self._own_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._build(state_dict["shape"])
        super().load_state_dict(state_dict)
        self.assessment = state_dict["assessment"]
