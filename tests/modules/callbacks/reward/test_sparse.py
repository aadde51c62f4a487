"""The sparse reward, on rankings by rewards that are known."""

import logging

import numpy as np
import pytest
import torch
from running import QUICK, fit, last, metrics, summary

import rollforge
from rollforge.modules.callbacks.reward.sparse import Terms, fit_terms

REWARDS = {
    "speed": lambda x: 3 * x[:, 2] - 0.5 * x[:, 5] ** 2,
    "tracking": lambda x: -((x[:, 0] - x[:, 1]) ** 2),
    "set point": lambda x: -((x[:, 3] - 1) ** 2),
}


def episodes(seed, lengths):
    """Five observed entries and an action. Each episode has its own habits."""
    random = np.random.default_rng(seed)
    drawn = [random.normal(random.normal(size=6), random.uniform(0.5, 1.5, 6), (n, 6)) for n in lengths]
    return [torch.tensor(each, dtype=torch.float32) for each in drawn]


def fitted(rows, scores):
    terms = Terms(5, 1)
    ranks = torch.stack(scores).argsort().argsort().double()
    return terms, fit_terms(terms, rows, ranks, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("name", "unit"), [("speed", 1), ("tracking", 1e-4), ("set point", 1e4)])
def test_it_holds_far_beyond_the_demonstrations_in_any_unit(name, unit):
    rows, reward = episodes(0, [40] * 30), REWARDS[name]
    terms, fit = fitted([unit * x for x in rows], [reward(x).sum() for x in rows])
    beyond = 3 * torch.cat(episodes(1, [40] * 30))
    assert not fit.may_be_chance(30)
    assert np.corrcoef(terms(unit * beyond).detach().flatten(), reward(beyond))[0, 1] > 0.95


def test_episodes_of_unequal_lengths_may_be_ranked_by_their_sums_or_by_their_means():
    rows = episodes(2, range(20, 200, 6))
    terms, by_sum = fitted(rows, [(x[:, 2] + 2).sum() for x in rows])
    at_zero, at_one = terms(torch.outer(torch.tensor([0.0, 1]), torch.eye(6)[2])).detach().flatten()
    assert by_sum.has_zero and at_zero / (at_one - at_zero) == pytest.approx(2, abs=0.3)
    assert not fitted(rows, [x[:, 2].mean() for x in rows])[1].has_zero


def ranked_walks(folder, shuffled):
    """Record a point's positions. Nearer to the origin is better."""
    random = np.random.default_rng(0)
    walks = [random.normal(random.uniform(-1, 1, 2), 0.1, (40, 2)) for _ in range(30)]
    folder.mkdir()
    for index, walk in enumerate(walks):
        rewards = random.normal(size=40) if shuffled else -np.linalg.norm(walk, axis=1)
        np.savez(folder / f"{index}.npz", observations=walk, rewards=rewards)
    flags = (
        f"--model PPO --data.env_id rollforge/PointMass-v0 --data.num_envs 1 --run.total_steps 256 {QUICK}"
    )
    source = {"source": "files", "path": str(folder)}
    return flags, "--trainer.callbacks+ RankedReward --trainer.callbacks.demonstrations", source


def test_it_is_the_default_without_a_teacher_and_a_run_names_its_terms(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "rollforge"):
        fit(tmp_path / "run", *ranked_walks(tmp_path / "walks", shuffled=False))
    assert "obs[0]^2" in caplog.text and "obs[1]^2" in caplog.text
    assert summary(tmp_path / "run")["reward_rank_correlation"] > 0.9
    assert fit(None, "--ckpt_path", last(tmp_path / "run"), "--run.total_steps 512").data.env_steps == 512
    teacher = "--run.total_steps 768 --trainer.callbacks.teacher TrueReturnTeacher"
    with pytest.raises(rollforge.RollforgeError, match="a teacher needs a network"):
        fit(None, "--ckpt_path", last(tmp_path / "run"), teacher)


def test_a_ranking_by_survival_pays_about_1_for_each_step(tmp_path, caplog):
    random, folder = np.random.default_rng(0), tmp_path / "poles"
    folder.mkdir()
    for steps in range(5, 105):
        np.savez(folder / f"{steps}.npz", observations=random.normal(size=(steps, 4)), rewards=np.ones(steps))
    flags = f"--model PPO --data.env_id CartPole-v1 --data.num_envs 1 --run.total_steps 256 {QUICK}"
    flags += " --trainer.callbacks+ RankedReward --trainer.callbacks.demonstrations"
    with caplog.at_level(logging.INFO, "rollforge"):
        fit(tmp_path / "run", flags, {"source": "files", "path": str(folder)})
    assert "100 episodes" in caplog.text and "per step" in caplog.text
    assert metrics(tmp_path / "run")[-1]["reward_model/mean"] == pytest.approx(1, abs=0.1)


def test_a_ranking_that_nothing_explains_is_refused(tmp_path):
    with pytest.raises(rollforge.RollforgeError, match=r"no simple reward explains.*teacher"):
        fit(tmp_path / "run", *ranked_walks(tmp_path / "walks", shuffled=True))


def test_a_setting_of_the_network_is_never_ignored():
    assert rollforge.RankedReward(reuse="a", pairs=10).form == "network"
    with pytest.raises(rollforge.RollforgeError, match="takes no hidden_sizes"):
        rollforge.RankedReward(reuse="a", hidden_sizes=(8,), form="sparse")
