import gymnasium as gym
import numpy as np
import pytest
import torch
from running import TINY, fit, metrics
from tensordict import TensorDict

import rollforge
from rollforge.datamodules.collector import Collector


def with_constant_values(online, target, env_id="CartPole-v1", **settings):
    """Return a DQN whose two networks give these outputs, whatever they see."""
    agent = rollforge.DQN(gamma=0.5, hidden_sizes=(4,), normalize_rewards=False, **settings)
    agent.attach(rollforge.ReplayDataModule(env_id))
    agent.configure_optimizers().set_learning_rate(0)
    for network, outputs in ((agent.network, online), (agent.target_network, target)):
        network.weights[-1].data.zero_()
        network.biases[-1].data.copy_(torch.tensor(outputs))
    return agent


@pytest.mark.parametrize(("double", "next_value"), [(True, 8.0), (False, 20.0)])
def test_the_targets_the_weighted_huber_loss_and_the_new_priorities(double, next_value):
    agent = with_constant_values([1.0, 2.0], [20.0, 8.0], dueling=False, double=double)
    seen, priority = torch.zeros(2, 4), torch.zeros(2)
    batch = {"action": torch.tensor([0, 1]), "reward": torch.tensor([3.0, 2.5])}
    batch |= {"terminated": torch.tensor([False, True]), "discount": torch.tensor([0.25, 0.5])}
    loss = agent.update(
        seen, **batch, next_observation=seen, weight=torch.tensor([0.25, 0.75]), priority=priority
    )["loss/q"]
    error = 3 + 0.25 * next_value - 1
    assert priority.tolist() == pytest.approx([error + 0.01, 0.5 + 0.01])
    assert loss.item() == pytest.approx(0.25 * (error - 0.5) + 0.75 * 0.5**2 / 2)


def test_a_dueling_value_is_the_states_plus_the_advantage_over_the_mean():
    agent = with_constant_values([10.0, 1.0, 5.0], [0.0] * 3)
    assert agent.q_values(agent.network, torch.zeros(1, 4)).tolist() == [[8.0, 12.0]]


def test_a_mask_holds_for_targets_for_the_best_action_and_for_random_ones():
    agent = with_constant_values([0.0, 1.0, 9.0], [3.0, 4.0, 99.0], "odd_envs:Trap-v0", dueling=False)
    seen, mask = torch.zeros(2000, 1), torch.tensor([True, True, False]).expand(2000, 3)
    assert agent.next_value(seen, mask).unique().tolist() == [4.0]
    assert agent.greedy(seen, mask).unique().tolist() == [1]
    agent.epsilon = 0.4
    actions = agent.explore(seen, agent.exploration_noise(2000), mask)["action"]
    assert (actions.bincount(minlength=3) / 2000).tolist() == pytest.approx([0.2, 0.8, 0], abs=0.03)


def test_the_units_of_rewards_and_observations_change_nothing(tmp_path):
    def in_other_units():
        env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 4096 * reward)
        return gym.wrappers.TransformObservation(env, lambda x: x / 1024, env.observation_space)

    gym.register("OtherUnits-v0", in_other_units, max_episode_steps=500)
    flags = f"{TINY['dqn']} --run.total_steps 150 --run.eval_episodes 0 --data.env_id"
    plain, other = (fit(tmp_path / x, flags, x) for x in ("CartPole-v1", "OtherUnits-v0"))
    torch.testing.assert_close(other.model.network.state_dict(), plain.model.network.state_dict())
    assert len(np.unique(plain.data.replay.ring.notes["priority"])) > 20  # the updates have set them


def test_the_atari_protocol_changes_what_is_learned_and_no_score():
    class Random:
        def act(self, inputs, memory, explore):
            action = generator.integers(6, size=1)
            return {"action": action, "env_action": action}

    protocol, generator = rollforge.AtariProtocol(), np.random.default_rng(0)
    envs = rollforge.RolloutDataModule("SpaceInvadersNoFrameskip-v4", {"screen_size": 8}).make_envs(1)
    chunk, (game, *_) = Collector(envs, 0, [protocol]).collect(Random(), 900)
    played = chunk[0, : int(game["length"])]
    assert played["terminated"].sum() == 3 and played["is_first"].sum() == 1
    assert game["return"] == played["reward"].sum() >= 5 * protocol.on_reward(played).sum() > 0
    assert protocol.on_reward(TensorDict(reward=torch.tensor([-7.0, 0.0, 0.2]))).tolist() == [-1, 0, 1]


@pytest.mark.slow
def test_it_learns_cartpole(tmp_path):
    fit(tmp_path, "--config dqn/cartpole --run.eval_every null")
    returns = [row["eval_return"] for row in metrics(tmp_path) if "eval_return" in row]
    assert returns[-1] >= 475  # random play earns 22
