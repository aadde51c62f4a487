"""One policy step serves collecting, evaluating and the export."""

import pytest
import torch
from archives import TRUST, unpack
from own_algorithms import Summing
from running import config, last

import rollforge
from rollforge.datamodules.collector import Collector
from rollforge.modules.core.standalone import StandalonePolicy
from rollforge.training.run import Run


def summing():
    data = rollforge.RolloutDataModule("Pendulum-v1", {"max_episode_steps": 3})
    policy = Summing()
    policy.attach(data)
    return policy, Collector(data.make_envs(2), 0)


def test_a_state_is_carried_from_chunk_to_chunk_and_is_0_at_each_episodes_start():
    policy, collector = summing()
    chunk = torch.cat([collector.collect(policy, 2)[0] for _ in range(3)], dim=1)
    episodes = chunk["observation"].view(2, 2, 3, -1)
    torch.testing.assert_close(chunk["sum"].view_as(episodes), episodes.cumsum(2) - episodes)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_export_of_a_policy_step_acts_as_evaluation_does(compiled):
    policy, collector = summing()
    policy.greedy_step.enabled = compiled
    exported = StandalonePolicy(policy)
    state = torch.zeros_like(exported.examples["state"])
    for _ in range(3):
        row, _ = collector.step(policy, explore=False)
        action, state = exported(torch.from_numpy(row["observation"]), state)
        assert action.detach().numpy() == pytest.approx(policy.to_env(row["action"]), abs=1e-6)
    assert bool(policy.greedy_step.graphs) == compiled


def test_a_released_ppo_goes_on_from_its_hidden_state():
    checkpoint = last(unpack("format-3", "ppo_memory"))
    stored = torch.load(checkpoint, weights_only=True)
    collector = stored["RolloutDataModule"]["ranks"][0]["collector"]
    expected = collector["memory"]["next_state"] * ~collector["inputs"]["is_first"][:, None]
    steps = stored["rollforge"]["env_steps"] + 1
    run = Run(config(TRUST, f"--run.total_steps {steps} --run.eval_episodes 0 --ckpt_path", checkpoint))
    chunks = []
    run.model.learn = chunks.append
    run.train()
    assert expected.any()
    assert torch.equal(chunks[0]["state"][:, 0], expected)
