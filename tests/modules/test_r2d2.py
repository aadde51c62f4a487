import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformObservation, TransformReward
from running import TINY, TINY_R2D2, assert_identical, fit, last, learned, load, summary

import rollforge
from rollforge import NGU, R2D2, RND, SequenceDataModule, load_policy
from rollforge.common.io.metrics_file import read_metrics
from rollforge.datamodules.collector import Collector


@pytest.fixture
def played():
    """An untrained agent, its replay's sequences, and the Q-values that it saw while acting."""
    data = SequenceDataModule(env_id="CartPole-v1", num_envs=2, capacity=400, burn_in=2, length=6, period=3)
    agent = NGU(lstm_size=8, hidden_sizes=(8,), epsilon=1.0, relabel_ratio=0, normalize_rewards=False)
    agent.reads_reward.fill_(True)
    seen = {}
    agent.attach(data)
    agent.configure_optimizers()

    def note(_, inputs, outputs):
        pairs = zip(inputs[0][:, 0], outputs[0][:, 0], strict=True)
        seen.update({tuple(observation.tolist()): q.clone() for observation, q in pairs})

    with agent.network.register_forward_hook(note):
        chunk, episodes = Collector(data.make_envs(2), 0, [agent]).collect(agent, 60)
    assert len(episodes) > 2
    data.accept(chunk.set("bonus", torch.zeros(2, 60)).set("env_reward", chunk["reward"]))
    return agent, dict(agent.sample_sequences(0).items()), seen


def step_on(agent, batch):
    agent.optimizer.set_learning_rate(0)
    priority = torch.empty(len(batch["arm"]))
    return agent.update(priority, **batch)["loss/q"], priority


def test_a_padded_batch_gives_the_q_values_that_the_actor_saw_step_by_step(played):
    agent, batch, seen = played
    valid = batch["valid"][:, 2:]
    expected = torch.stack([seen[tuple(x.tolist())] for x in batch["observation"][:, 2:][valid]])
    q = agent.unroll(agent.network, batch)
    torch.testing.assert_close(q[valid], expected)
    order = torch.randperm(len(q))
    torch.testing.assert_close(agent.unroll(agent.network, {k: x[order] for k, x in batch.items()}), q[order])


def test_padding_changes_neither_loss_nor_priority(played):
    agent, batch, _ = played
    place, junk = torch.arange(9), {name: x.clone() for name, x in batch.items()}
    padding = (place > 2 + batch["valid"].sum(1, keepdim=True)) | (
        (place < 2) & batch["opens_episode"][:, None]
    )
    assert padding[:, 0].any() and padding[:, -1].any()
    junk["observation"][padding], junk["reward"][~batch["valid"]] = 50.0, 50.0
    assert_identical(step_on(agent, junk), step_on(agent, batch))


def test_only_the_exploring_arm_learns_from_the_bonus(played):
    agent, batch, _ = played
    changed = step_on(agent, batch)[1] != step_on(agent, batch | {"bonus": batch["bonus"] + 1})[1]
    assert changed.tolist() == (batch["arm"][:, 0] == 1).tolist()
    assert changed.any() and not changed.all()


def test_the_epsilon_ladder_and_schedule():
    data, ladder = SequenceDataModule(env_id="CartPole-v1"), R2D2()
    schedule = R2D2(epsilon=1, epsilon_spread=0, final_epsilon=0.2, epsilon_steps=100)
    ladder.attach(data), schedule.attach(data)
    data.env_steps = 50
    assert ladder.epsilons(8)[:2] == pytest.approx([0.4, 0.14037], abs=1e-5)
    assert schedule.epsilons(2) == pytest.approx([0.6, 0.6])


@pytest.mark.parametrize(("terminate_at", "low", "high"), [(None, 9.5, 10.5), (5, 2.0, 4.1)])
def test_the_value_goes_on_past_a_time_limit_but_not_past_termination(tmp_path, terminate_at, low, high):
    flags = "--data.env_id toy_envs:Counter-v0 --model.gamma 0.9 --model.value_rescale null"
    flags += " --model.recurrent false"
    flags += " --model.learning_rate 0.02 --run.total_steps 1500 --run.log_every 300"
    flags += " --run.eval_every null --data.env_kwargs"
    fit(tmp_path, TINY["r2d2"], flags, {"blind": True, "terminate_at": terminate_at, "discrete": True})
    assert low < read_metrics(tmp_path / "metrics.csv")[-2]["q_value"] < high


def test_a_loaded_and_an_exported_ngu_get_the_bonus_that_evaluation_gives(tmp_path, command):
    model = fit(tmp_path, TINY["ngu"], "--run.total_steps 60 --model.eval_epsilon 0").model
    command("export --out policy.pt2 --ckpt_path", last(tmp_path))
    exported, loaded = torch.export.load("policy.pt2").module(), load_policy(last(tmp_path))
    collector = Collector(model.data.make_envs(3), 0, model.data.step_hooks, training=False)
    rows = [collector.step(model, explore=False)[0] for _ in range(8)]
    assert len({row["bonus"][0] for row in rows}) > 4
    state, reward = torch.zeros(1, *model.exported_inputs()["state"]), 0.0
    for row, following in itertools.pairwise(rows):
        assert loaded.act(row["observation"][0], reward) == row["action"][0]
        _, state = exported(torch.from_numpy(row["observation"][:1]), torch.tensor([reward]), state)
        hidden = following["state"][0].ravel()  # it has read every bonus so far
        assert loaded._memory["state"].ravel() == pytest.approx(hidden, abs=1e-4)
        assert state[0, : len(hidden)].numpy() == pytest.approx(hidden, abs=1e-4)
        reward = float(row["reward"][0])


@pytest.mark.parametrize(("algorithm", "env_id"), [("R2D2", "CartPole-v1"), ("DDPG", "Pendulum-v1")])
def test_the_defaults_learn_the_same_weights_in_any_units(algorithm, env_id):
    def weights(observation_unit, reward_unit):
        def make_env():
            env = TransformReward(gym.make(env_id), lambda reward: reward * reward_unit)
            space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
            return TransformObservation(env, lambda observation: observation * observation_unit, space)

        settings = {"model": f"rollforge.{algorithm}", "model.hidden_sizes": [8], "model.batch_size": 8}
        settings |= {
            "data.env_id": make_env,
            "data.num_envs": 2,
            "data.chunk_steps": 30,
            "data.warmup_steps": 60,
        }
        settings |= {
            "run.total_steps": 180,
            "run.eval_episodes": 0,
            "seed_everything": 1,
            "data.capacity": 500,
        }
        if algorithm == "R2D2":  # the first chunk comes before any statistics
            settings |= {
                "model.epsilon": 1.0,
                "data.burn_in": 0,
                "data.length": 200,
                "data.period": 200,
                "data.capacity": 900,
            }
        stored = load(last(rollforge.fit(None, settings)))["state_dict"]
        return {name: x for name, x in stored.items() if name.startswith(("network.", "actor.", "critic."))}

    torch.testing.assert_close(weights(2.0**12, 2.0**-20), weights(1, 1), atol=1e-4, rtol=0)


def test_ngu_on_atari_resumes_bit_for_bit(tmp_path):
    flags = [f"--config ngu/montezuma_cpu {TINY_R2D2} --data.env_kwargs", {"max_episode_steps": 17}]
    flags.append("--model.conv_channels [4,4]")
    fit(tmp_path / "whole", *flags, "--run.total_steps 120")
    fit(tmp_path / "cut", *flags, "--run.total_steps 60")
    fit(None, "--run.total_steps 120 --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    row = read_metrics(tmp_path / "cut/metrics.csv")[-1]
    assert row["cells_visited"] == read_metrics(tmp_path / "whole/metrics.csv")[-1]["cells_visited"] > 1
    assert row.keys() >= {
        "rooms_visited",
        "reward/intrinsic",
        "reward/extrinsic",
        "episodic/inverse_accuracy",
    }
    assert row["eval_return"] == row["eval_return_exploit"]


@pytest.mark.parametrize(("recurrent", "low", "high"), [(True, 0.95, 1), (False, 0, 0.65)])
def test_memory_needs_recurrence(tmp_path, recurrent, low, high):
    fit(tmp_path, f"--config r2d2/memory --model.recurrent {recurrent}")
    assert low <= summary(tmp_path)["eval_success"] <= high


def test_curiosity_finds_the_end_of_the_baited_corridor(tmp_path):
    fit(tmp_path, "--config ngu/corridor --run.stop_return 20")
    assert summary(tmp_path)["eval_success_explore"] == 1


@pytest.mark.slow
def test_without_its_bonus_no_episode_leaves_the_bait(tmp_path):
    fit(tmp_path, "--config ngu/corridor --model.beta 0")
    rows = read_metrics(tmp_path / "metrics.csv")
    assert rows[-1]["env_steps"] == 48_000
    assert {row[name] for row in rows for name in row if "success" in name} == {0}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.env_id Pendulum-v1", "use SAC or PPO"),
        ("--data.period 99", "data.period must be"),
        ("--model.standardize_pixels true", "needs observations that are images"),
        ("--model.least_pixel_spread 0", "least_pixel_spread must be"),
        ("--data.capacity 100", "two sequences per env"),
        ("--data.capacity 1e13", "lower data.capacity"),
        ("--data ReplayDataModule", "rollforge.SequenceDataModule"),
        ("--model.arms 2 --trainer.callbacks+ RND --trainer.callbacks.reward_weight 1", "set model.beta"),
        ("--trainer.callbacks+ RND", "needs a reward_weight"),
        ("--trainer.callbacks+ EnsembleWorldModel", "R2D2 has none"),
    ],
)
def test_a_refusal(refusal, flags, message):
    assert message in refusal("fit --config r2d2/cartpole --trainer.max_steps 1", flags)


def test_a_small_least_spread_makes_a_faint_sprite_stand_out_to_each_network(tmp_path):
    pixels = {"standardize_pixels": True, "least_pixel_spread": 4}
    flags = [f"--model.{name} {value}" for name, value in pixels.items()]
    curiosity = [{"class_path": "RND", "init_args": pixels | {"least_pixel_spread": 8, "reward_weight": 1}}]
    run = fit(
        tmp_path,
        "--config r2d2/catch --run.total_steps 20",
        TINY_R2D2,
        *flags,
        "--trainer.callbacks",
        curiosity,
    )
    rnd = next(each for each in run.trainer.callbacks if isinstance(each, RND))
    for normalizer, expected in ((run.model.pixels, 4), (rnd.pixels, 2)):
        still = normalizer.variance == 0
        assert normalizer(normalizer.shift + 16)[still].unique().tolist() == pytest.approx([expected])
