"""TorchRL's own collector and losses on Hopper, at the settings of `configs/bench/`."""

from typing import Any

import torch
from peers import Learned
from tensordict.nn import AddStateIndependentNormalScale, NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl import data, envs, modules, objectives
from torchrl.collectors import Collector

OBSERVATION, ACTION = 11, 3


def _hoppers(count: int, *transforms: Any) -> Any:
    env = envs.GymEnv("Hopper-v5") if count == 1 else envs.SerialEnv(count, lambda: envs.GymEnv("Hopper-v5"))
    env = envs.TransformedEnv(env, envs.Compose(envs.DoubleToFloat(), *transforms))
    env.set_seed(1)
    return env


def _actor(body: nn.Module, head: nn.Module, distribution: type, log_prob: bool) -> Any:
    network = TensorDictModule(nn.Sequential(body, head), ["observation"], ["loc", "scale"])
    return modules.ProbabilisticActor(
        network, ["loc", "scale"], distribution_class=distribution, return_log_prob=log_prob
    )


def ppo(steps: int, learned: Learned) -> None:
    def mlp(outputs: int) -> Any:
        return modules.MLP(OBSERVATION, outputs, num_cells=[64, 64], activation_class=nn.Tanh)

    actor = _actor(mlp(ACTION), AddStateIndependentNormalScale(ACTION), modules.IndependentNormal, True)
    critic = modules.ValueOperator(mlp(1), ["observation"])
    advantages = objectives.value.GAE(gamma=0.99, lmbda=0.95, value_network=critic)
    loss = objectives.ClipPPOLoss(actor, critic, normalize_advantage=True, entropy_bonus=False)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-4, fused=True)
    env = _hoppers(8, envs.VecNormV2(["observation"], reduce_batch_dims=True))
    for done, chunk in enumerate(Collector(env, actor, frames_per_batch=2048, total_frames=steps), 1):
        with torch.no_grad():
            rows = advantages(chunk).reshape(-1)
        for _ in range(10):
            for batch in rows[torch.randperm(2048)].split(64):
                losses = loss(batch)
                optimizer.zero_grad()
                (losses["loss_objective"] + losses["loss_critic"]).backward()
                nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
                optimizer.step()
        learned(2048 * done)


def sac(steps: int, learned: Learned) -> None:
    def mlp(inputs: int, outputs: int) -> Any:
        return modules.MLP(inputs, outputs, num_cells=[256, 256], activation_class=nn.ReLU)

    env = _hoppers(1)
    actor = _actor(mlp(OBSERVATION, 2 * ACTION), NormalParamExtractor(), modules.TanhNormal, False)
    critic = modules.ValueOperator(mlp(OBSERVATION + ACTION, 1), ["observation", "action"])
    loss = objectives.SACLoss(actor, critic, loss_function="l2", target_entropy=-ACTION)
    loss.make_value_estimator(gamma=0.99)
    targets = objectives.SoftUpdate(loss, tau=0.005)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-4, fused=True)
    replay = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(1_000_000), batch_size=256)
    for chunk in Collector(env, actor, frames_per_batch=10, total_frames=steps):
        replay.extend(chunk)
        if len(replay) > 300:
            for _ in range(10):
                losses = loss(replay.sample())
                optimizer.zero_grad()
                (losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]).backward()
                optimizer.step()
                targets.step()
            learned(len(replay))
