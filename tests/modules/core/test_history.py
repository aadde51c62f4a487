import gymnasium as gym
import pytest
import torch
from running import TINY, fit, last

import rollforge
from rollforge.datamodules.collector import Collector


@pytest.mark.parametrize(("algorithm", "kind", "n_step"), [("SAC", "gru", 3), ("XQC", "lstm", 1)])
def test_an_update_remembers_what_the_policy_did_while_acting(algorithm, kind, n_step):
    settings = {"n_step": n_step} if n_step > 1 else {}
    actor = rollforge.NetworkSettings(memory=kind, memory_size=3)
    agent = getattr(rollforge, algorithm)(actor=actor, sequence_steps=4, **settings)
    data = rollforge.ReplayDataModule("rollforge/PendulumAngle-v0", env_kwargs={"max_episode_steps": 11})
    agent.attach(data)
    agent.hooks = lambda protocol: []
    chunk, _ = Collector(data.make_envs(2), 0).collect(agent, 40)
    data.accept(chunk)
    steps = chunk.reshape(-1)
    acted_on, hidden = agent.with_memory(steps["observation"], steps)
    reached, _ = agent.with_memory(
        steps["next_observation"], {"state": torch.cat([hidden, steps["action"]], 1)}
    )

    drawn = agent._transitions((2, 300))
    batch = agent._with_memories(lambda **batch: batch)(**{name: x[1] for name, x in drawn.items()})
    rows = (batch["action"] == steps["action"].T).int().argmax(1)
    ahead = (batch["discount"].log() / torch.tensor(agent.gamma).log()).round().long() if n_step > 1 else 1
    assert len(rows.unique()) > 60
    torch.testing.assert_close(batch["observation"][:, :5], acted_on[rows, :5])
    torch.testing.assert_close(batch["next_observation"][:, :5], reached[rows + ahead - 1, :5])


@pytest.mark.parametrize("flags", [TINY["sac_memory"], f"{TINY['xqc']} --data.env_id Pendulum-v1"])
def test_every_memory_learns_and_the_export_acts_as_the_loaded_policy(tmp_path, command, flags):
    flags += " --model.actor.memory lstm --model.sequence_steps 2 --run.total_steps 60 --run.eval_episodes 0"
    run = fit(tmp_path / "a", flags)
    moments = {k: v for each in run.trainer.optimizers for k, v in each.state_dict()["state"].items()}
    names = [name for name, _ in run.model.named_parameters() if name.startswith("memories.")]
    assert names and all(moments[name]["exp_avg"].any() for name in names)

    command("export --out policy.pt2 --ckpt_path", last(tmp_path / "a"))
    exported, policy = torch.export.load("policy.pt2").module(), rollforge.load_policy(last(tmp_path / "a"))
    env, state = gym.make(run.data.env_id), torch.zeros(1, *run.model.exported_inputs()["state"])
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        action, state = exported(torch.tensor(observation)[None], state)
        assert action[0].tolist() == pytest.approx(policy.act(observation).tolist(), abs=1e-5)
        observation, *_ = env.step(action[0].detach().numpy())


@pytest.mark.parametrize(
    ("algorithm", "flags", "message"),
    [
        ("her_sac", "", "hindsight replays no sequences"),
        ("her", "", "DDPG learns from single steps"),
        ("mbsac", "", "a world model predicts from one observation"),
        ("sac", "--data.capacity 20", "to hold two sequences per env"),
        ("xqc", "--model.actor.hidden_sizes [4]", "takes only memory and memory_size"),
    ],
)
def test_what_a_memory_cannot_be_combined_with(refusal, algorithm, flags, message):
    assert message in refusal("fit", TINY[algorithm], "--model.actor.memory gru", flags)
