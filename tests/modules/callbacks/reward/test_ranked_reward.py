import statistics

import pytest
import torch
from point_demos import write_point_demos
from running import TINY_SAC, assert_identical, fit, last, learned, load, summary

import rollforge
from rollforge import RankedReward
from rollforge.common.io.config_files import read_config
from rollforge.common.io.metrics_file import read_metrics
from rollforge.datamodules.demonstrations.episode import split
from rollforge.datamodules.demonstrations.files import read_demonstrations

QUICK = "--config trex/point_mass --trainer.callbacks.pairs 256 --run.total_steps 4000 --run.eval_episodes 2"
SAC = [f"--config sac/pendulum {TINY_SAC} --data.env_id rollforge/PointMass-v0 --run.total_steps 200"]
SAC += ["--trainer.callbacks RankedReward --trainer.callbacks.pairs 256"]
XQC = [flags.replace("sac/", "xqc/") for flags in SAC]


def from_files(folder):
    return ["--trainer.callbacks.demonstrations", {"source": "files", "path": str(folder)}]


def reward_of(run):
    return next(each for each in run.trainer.callbacks if isinstance(each, RankedReward))


@pytest.fixture
def demos(tmp_path):
    return from_files(write_point_demos(tmp_path / "demos", ranks=3, episodes=4))


@pytest.mark.slow
def test_learns_the_point_mass_where_its_controls_do_not(tmp_path):
    returns = {"rollforge.RankedReward": [], "controls.ShuffledRanks": [], "controls.ConstantReward": []}
    for seed in range(5):
        demos = from_files(write_point_demos(tmp_path / f"demos{seed}", seed))
        for arm, scores in returns.items():
            settings = read_config("trex/point_mass")["trainer"]["callbacks"][0]["init_args"]
            settings |= {"spread_penalty": 0}  # it draws a policy to the demonstrations, whatever their ranks
            settings |= {"pairs": 64} if "Constant" in arm else {}
            callbacks = ["--trainer.callbacks", [{"class_path": arm, "init_args": settings}], *demos]
            fit(
                tmp_path / f"{arm}{seed}",
                f"--config trex/point_mass --seed_everything {seed} --run.eval_every null",
                *callbacks,
            )
            scores.append(summary(tmp_path / f"{arm}{seed}")["eval_return"])
    real, shuffled, constant = map(statistics.median, returns.values())
    assert real >= -60, returns
    assert max(shuffled, constant) <= -90, returns


@pytest.mark.parametrize("learner", [[QUICK], SAC, XQC], ids=["ppo", "sac", "xqc"])
def test_the_true_reward_reaches_neither_the_learner_nor_best_ckpt(tmp_path, demos, learner):
    fit(tmp_path / "clean", *learner, *demos)
    fit(tmp_path / "nan", *learner, *demos, "--data.env_id toy_envs:NanPointMass-v0")
    assert summary(tmp_path / "nan")["eval_return"] is None
    assert_identical(learned(tmp_path / "nan"), learned(tmp_path / "clean"))
    assert_identical(
        *(load(tmp_path / name / "checkpoints/best.ckpt")["state_dict"] for name in ("nan", "clean"))
    )
    frozen = load(tmp_path / "clean/reward/model.pt")["reward_model"]["network"]
    assert_identical(learned(tmp_path / "clean")[2]["RankedReward"], frozen)


def test_the_stop_rule_goes_by_the_learned_return_unless_asked(tmp_path, demos):
    flags = [QUICK, *demos, "--trainer.callbacks.offset sigmoid --run.stop_return 0"]
    fit(tmp_path / "learned", *flags)  # this reward is always above 0, and the true one below
    fit(tmp_path / "true", *flags, "--run.judge_by_true_reward true")
    assert [summary(tmp_path / name)["env_steps"] for name in ("learned", "true")] == [2000, 4000]
    assert read_metrics(tmp_path / "true/metrics.csv")[-1]["reward_model/negative_share"] == 0


def test_each_member_is_centred_on_the_demonstrations(tmp_path, demos):
    plain = "--trainer.callbacks.members 3 --trainer.callbacks.spread_penalty 0"
    reward = reward_of(fit(tmp_path / "a", QUICK, *demos, plain))
    train, _ = split(read_demonstrations("demos"), 0.25)
    observations = torch.cat([torch.from_numpy(each.observations) for each in train])
    scores = reward.network.scores(observations).detach()
    expected = ((scores - scores.mean(1, keepdim=True)) / scores.std(1, correction=0, keepdim=True)).mean(0)
    torch.testing.assert_close(reward.network(observations, "centred"), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(reward.network(observations, "sigmoid"), expected.sigmoid(), atol=1e-4, rtol=0)
    torch.testing.assert_close(reward.network(observations, 1.5), expected + 1.5, atol=1e-4, rtol=0)
    torch.testing.assert_close(reward.network(observations, "raw"), scores.mean(0))


def test_a_reward_that_goes_on_learning_is_recomputed_on_sampling_and_resumes_exactly(tmp_path, demos):
    flags = [*SAC, *demos, "--trainer.callbacks.pairs_per_step 2"]
    run = fit(tmp_path / "whole", *flags)
    batch = run.data.replay[:20].clone()
    stale = batch["reward"].clone()
    batch = run.model.apply_sample_hooks(batch)
    assert torch.equal(batch["reward"], reward_of(run).learned_reward(batch))
    assert not torch.allclose(batch["reward"], stale)

    fit(tmp_path / "cut", *flags, "--run.total_steps 100")
    last(tmp_path / "cut").replace(tmp_path / "moved.ckpt")
    (tmp_path / "demos").rename(tmp_path / "gone")
    fit(tmp_path / "resumed", "--ckpt_path moved.ckpt --run.total_steps 200")
    assert_identical(learned(tmp_path / "resumed"), learned(tmp_path / "whole"))


def test_needs_no_true_reward_in_the_demonstrations(tmp_path):
    fit(
        tmp_path / "a",
        QUICK,
        *from_files(write_point_demos(tmp_path / "demos", ranks=2, episodes=4, rewards=False)),
    )
    results = summary(tmp_path / "a")
    assert results["best_demo_return"] is results["reward_rank_correlation"] is None
    assert 0 <= results["reward_holdout_accuracy"] <= 1


def test_members_is_automatic_unless_it_is_given():
    def made(**settings):
        reward = rollforge.RankedReward(reuse="model.pt", **settings)
        return reward.members, reward.spread_penalty > 0

    assert [made(), made(hidden_sizes=[]), made(members=1)] == [(3, True), (1, False), (1, False)]
    with pytest.raises(rollforge.RollforgeError, match="set members to 2 or more"):
        made(members=1, spread_penalty=1)
