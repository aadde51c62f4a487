from types import SimpleNamespace

import numpy as np
import pytest
import torch
from running import TINY, fit, summary
from tensordict import TensorDict

from rollforge import NGU, RND, EpisodicNovelty, SequenceDataModule
from rollforge.datamodules.protocols import StepContext
from rollforge.modules.callbacks.curiosity.episodic import episodic_reward


def attached(callback):
    agent = NGU(lstm_size=4)
    agent.attach(SequenceDataModule(env_id="CartPole-v1"))
    callback.attach(agent, torch.device("cpu"))
    return callback


def score(callback, memory, observation, next_observation, first):
    step = {"observation": observation, "next_observation": next_observation, "is_first": np.array(first)}
    callback.on_env_step(StepContext(None, step, {"is_first": np.zeros(len(first), bool)}, memory, True))
    return step


@pytest.mark.parametrize(
    ("count", "distance", "expected"),
    [(1, 0, 0.999001), (4, 0, 0.49975), (10, 0, 0.316128), (10, 2, 30.5358), (1, 2, 90.58)],
)
def test_the_episodic_reward(count, distance, expected):
    distances = torch.tensor([[distance] * count + [np.inf] * (10 - count)]).float()
    assert episodic_reward(distances, torch.tensor([[6.0, 3]]), 1e-4).tolist() == pytest.approx(
        [expected], rel=1e-4
    )


@pytest.mark.parametrize("size", [30_000, 24])
def test_neighbours_match_a_brute_force_search_and_a_reset_clears_one_env_only(size):
    novelty, memory = attached(EpisodicNovelty(memory_size=size)), {}
    states = torch.randn(152, 2, 4)
    for t in range(151):
        step = score(novelty, memory, states[t].numpy(), states[t + 1].numpy(), [t == 0, t in (0, 147)])
    embeddings = novelty.encoder(states).detach()
    for env, start in enumerate([max(0, 151 - size), 147]):
        distances = (embeddings[start:151, env] - embeddings[151, env]).square().sum(-1).sort().values[:10]
        assert step["neighbours"][env] == pytest.approx([distances.sum().item(), len(distances)], rel=1e-4)


def test_an_env_keeps_its_embedding_until_its_episode_ends():
    novelty, memory, state = attached(EpisodicNovelty()), {}, np.ones((2, 4), np.float32)
    score(novelty, memory, state, state, [True, True])
    novelty.encoder.mlp.output_layer.bias.data += 1
    step = score(novelty, memory, state, state, [False, True])
    assert step["neighbours"][:, 0] == pytest.approx([0, 0], abs=1e-9)
    assert memory["embeddings"][1, 0] - memory["embeddings"][0, 0] == pytest.approx(np.ones(32))


def test_rnd_scores_unseen_states_higher_and_multiplies_by_one_to_five():
    rnd, seen = (
        attached(RND(form="multiplier", hidden_sizes=(32,), learning_rate=1e-2)),
        torch.randn(50, 4) * 0.1,
    )
    for _ in range(200):
        rnd.update(seen, None, seen)
    rnd.errors.update(rnd.error(seen).detach())
    states = torch.cat([seen, seen[:1] + 5]).numpy()
    bonus = score(rnd, {}, states, states, [False] * 51)["bonus"]
    assert (bonus.min(), np.median(bonus), bonus[-1]) == (1, 1, 5)


def test_rnds_excess_pays_nothing_for_familiar_states_and_outlasts_an_outlier():
    rnd = attached(RND(form="excess"))
    rnd.error = lambda observation: observation[:, 0]
    errors = np.array([[1.0], [2], [4], [1e6]], np.float32)
    assert not score(rnd, {}, errors, errors, [False] * 4)["bonus"].any()  # nothing is known yet
    rnd.errors.update(torch.tensor([1.0, 3.0] * 500))  # a mean of 2, and a spread of 1
    step = score(rnd, {}, errors, errors, [False] * 4)
    assert step["bonus"] == pytest.approx([0, 0, 2, 8], abs=1e-3)
    assert step["rnd_error"] == pytest.approx([1, 2, 4, 6], abs=1e-3)


def test_a_weight_penalty_keeps_rnds_error_high_on_rare_states():
    states = torch.eye(4).repeat_interleave(torch.tensor([60, 30, 9, 1]), dim=0)
    shares = []
    for penalty in (0, 0.02):
        rnd = attached(RND(weight_penalty=penalty, learning_rate=1e-2))
        before = rnd.error(torch.eye(4))
        for _ in range(300):
            rnd.update(states, None, states)
        shares.append((rnd.error(torch.eye(4)) / before).tolist())
    assert max(shares[0]) < 1e-3
    assert shares[1] == sorted(shares[1]) and shares[1][-1] > 0.1


def test_rnds_bonus_does_not_depend_on_the_observations_unit():
    states, scores = torch.randn(2, 20, 4), []
    for unit in (1, 2.0**-20):
        rnd, algorithm = attached(RND()), SimpleNamespace(data=SimpleNamespace(steps_before_chunk=0))
        seen = unit * states
        rnd.on_chunk(algorithm, {"observation": seen, "next_observation": seen, "rnd_error": rnd.error(seen)})
        scores.append(score(rnd, {}, seen[0].numpy(), 3 * seen[0].numpy(), [False] * 20)["bonus"])
    assert scores[0].std() > 1 and scores[1] == pytest.approx(scores[0], rel=1e-3)


def test_the_last_reward_of_an_episode_can_be_rescaled():
    novelty = attached(EpisodicNovelty(rescale_last_reward=True, last_reward_weight=10, last_steps=None))
    terminated = torch.tensor([[False, False, True], [False] * 3])
    batch = TensorDict({"reward": torch.tensor([[1.0, 2, 0]] * 2), "terminated": terminated}, [2])
    novelty.on_sample(None, batch)
    assert batch["reward"].tolist() == [[1, 20, 0], [1, 2, 0]]


def test_rnd_adds_its_bonus_to_ppos_reward(tmp_path, refusal):
    chunk = fit(
        tmp_path / "a", TINY["ppo_rnd"], "--data.env_id toy_envs:Counter-v0 --run.total_steps 128"
    ).data._latest
    assert (chunk["bonus"] > 0).all()
    torch.testing.assert_close(chunk["reward"], 1 + 0.1 * chunk["bonus"])
    assert "needs a reward_weight" in refusal("fit", TINY["ppo"], "--trainer.callbacks+ RND")


@pytest.mark.parametrize(("weight", "arrives"), [(0.1, 1), (0, 0)])
def test_only_with_the_episodic_bonus_does_ppo_cross_the_corridor(tmp_path, weight, arrives):
    fit(tmp_path, f"--config ppo/corridor --trainer.callbacks.reward_weight {weight} --run.stop_return 20")
    assert summary(tmp_path)["eval_success"] == arrives


def test_rnds_statistics_can_forget_the_errors_of_the_start():
    means = []
    for steps in (None, 100):
        rnd = attached(RND(statistics_steps=steps, normalize_observations=False))
        for error in [50.0] + [1.0] * 9:
            rnd.on_chunk(None, {"rnd_error": torch.full((4, 25), error)})
        means.append(rnd.errors.mean.item())
    assert means == pytest.approx([5.9, 1 + 49 / 2**9], rel=1e-4)
