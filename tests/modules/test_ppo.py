import numpy as np
import pytest
import torch
from probes import Updates
from running import QUICK, TINY, assert_identical, config, fit, last, learned, summary
from tensordict import TensorDict
from tensordict.nn import ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential, TensorDictModule
from torchrl.modules import IndependentNormal
from torchrl.objectives import ClipPPOLoss

from rollforge import PPO, RolloutDataModule, load_policy
from rollforge.common.io.metrics_file import read_metrics
from rollforge.modules.networks.encoder import Convolutions
from rollforge.training.run import Run


def updates_of(run):
    return next(each for each in run.trainer.callbacks if isinstance(each, Updates)).iterations


@pytest.mark.parametrize("env_id", ["Hopper-v5", "CartPole-v1"])
def test_losses_agree_with_torchrl(env_id):
    ppo = PPO(value_clip=0.2, normalize_observations=False, orthogonal_init=False, entropy_weight=0.01)
    ppo.attach(RolloutDataModule(env_id))
    ppo.configure_optimizers()
    observation = torch.randn(64, ppo.spec.observation_size)
    with torch.no_grad():
        action, log_prob = ppo.distribution.sample(
            ppo.actor(observation), ppo.exploration_noise(len(observation))
        )
    old_log_prob = log_prob + 0.3 * torch.randn(64)
    advantage, old_value, target = torch.randn(3, 64)

    if ppo.spec.discrete:
        keys, head, distribution = ["logits"], ppo.actor, torch.distributions.Categorical
    else:
        keys, distribution = ["loc", "scale"], IndependentNormal
        head = lambda x: (ppo.actor(x), ppo.distribution.log_std.exp().expand(64, 3))  # noqa: E731
    actor = ProbabilisticTensorDictSequential(
        TensorDictModule(head, ["observation"], keys),
        ProbabilisticTensorDictModule(
            keys, ["action"], distribution_class=distribution, return_log_prob=True
        ),
    )
    critic = TensorDictModule(ppo.critic, ["observation"], ["state_value"])
    oracle = ClipPPOLoss(
        actor, critic, clip_epsilon=0.2, clip_value=0.2, critic_coeff=0.5, loss_critic_type="l2",
        normalize_advantage=True, functional=False,
    )  # fmt: skip
    columns = {"advantage": advantage, "state_value": old_value, "value_target": target}
    batch = {"observation": observation, "action": action, "action_log_prob": old_log_prob}
    expected = oracle(TensorDict(batch | {name: x[:, None] for name, x in columns.items()}, [64]))

    clip = torch.tensor(0.2)
    samples = {
        "old_log_prob": old_log_prob,
        "advantage": advantage,
        "old_value": old_value,
        "value_target": target,
    }
    ours = ppo.update(torch.arange(64), clip, observation=observation, action=action, **samples)
    assert 0.2 < ours["clip_fraction"] < 0.8
    torch.testing.assert_close(ours["loss/policy"], expected["loss_objective"])
    torch.testing.assert_close(ours["loss/value"], expected["loss_critic"])
    torch.testing.assert_close(ours["entropy"], expected["entropy"])


def test_the_reference_cycle(tmp_path):
    flags = "--run.total_steps 4096 --trainer.callbacks+ probes.Updates"
    run = fit(tmp_path, "--config ppo/hopper_di_engine", QUICK, flags)
    assert sum(parameter.numel() for parameter in run.model.parameters()) == 34_887
    assert [len(updates) for updates in updates_of(run)] == [320, 320]
    assert run.model.returns.count.item() == 2 * 2048
    assert run.trainer.global_step == 2
    first_epoch, second_epoch = updates_of(run)[0][:32], updates_of(run)[0][32:64]
    assert sorted(torch.cat([tensors["rows"] for tensors, _ in first_epoch]).tolist()) == list(range(2048))
    assert not torch.equal(first_epoch[0][0]["advantage"], second_epoch[0][0]["advantage"])


def test_only_the_actors_last_layer_starts_small():
    ppo = Run(config("--config ppo/hopper_di_engine")).model
    features = ppo.trunk(torch.randn(100, 11))
    assert features.square().mean().sqrt() > 0.1
    assert ppo.actor(features).abs().max() < 0.05


@pytest.mark.parametrize("env_id", ["Hopper-v5", "CartPole-v1"])
def test_every_first_minibatch_has_a_ratio_of_one(tmp_path, env_id):
    flags = f"--data.env_id {env_id} --run.total_steps 256 --model.ratio_clip 1e-5"
    run = fit(tmp_path, TINY["ppo"], flags, "--trainer.callbacks+ probes.Updates")
    for updates in updates_of(run):
        assert updates[0][1]["clip_fraction"] == 0
        assert abs(updates[0][1]["loss/policy"]) < 1e-5
        assert updates[1][1]["clip_fraction"] > 0


@pytest.mark.parametrize(("terminate_at", "low", "high"), [(None, 9.5, 10.5), (5, 2.0, 4.1)])
def test_the_value_goes_on_past_a_time_limit_but_not_past_termination(tmp_path, terminate_at, low, high):
    flags = "--data.env_id toy_envs:Counter-v0 --model.gamma 0.9 --model.learning_rate 1e-3"
    flags += " --run.total_steps 4000 --data.chunk_steps 128 --model.epochs 5"
    ppo = fit(
        tmp_path, TINY["ppo"], flags, "--data.env_kwargs", {"blind": True, "terminate_at": terminate_at}
    ).model
    assert low < ppo.returns.scale * ppo.critic(torch.zeros(1)) < high


def test_the_value_scale_stays_below_the_largest_possible_return(tmp_path):
    flags = "--data.env_id toy_envs:Counter-v0 --model.gamma 0.999 --model.epochs 30 --run.total_steps 256"
    assert fit(tmp_path, TINY["ppo"], flags).model.returns.scale < 5


def test_a_rollout_of_65_in_minibatches_of_64_has_finite_losses(tmp_path):
    fit(
        tmp_path,
        TINY["ppo"],
        "--data.num_envs 1 --data.chunk_steps 65 --model.batch_size 64 --run.total_steps 130",
    )
    assert torch.tensor(list(read_metrics(tmp_path / "metrics.csv")[-1].values())).isfinite().all()


def test_schedules_span_the_budget(tmp_path):
    flags = "--run.total_steps 256 --model.learning_rate 0.004 --model.ratio_clip_schedule linear"
    flags += " --run.log_every 1"
    run = fit(tmp_path, TINY["ppo"], flags, "--trainer.callbacks+ probes.Updates")
    rates = [row["learning_rate"] for row in read_metrics(tmp_path / "metrics.csv") if "learning_rate" in row]
    assert rates == pytest.approx([0.004, 0.003, 0.002, 0.001])
    clips = [updates[0][0]["ratio_clip"].item() for updates in updates_of(run)]
    assert clips == pytest.approx([0.2, 0.15, 0.1, 0.05])


@pytest.mark.parametrize(
    ("task", "target"), [("cartpole", 475), pytest.param("pendulum", -250, marks=pytest.mark.slow)]
)
def test_learns(tmp_path, task, target):
    fit(tmp_path, f"--config ppo/{task}")
    assert read_metrics(tmp_path / "metrics.csv")[0]["eval_return"] < target - 200
    assert summary(tmp_path)["eval_return"] >= target


@pytest.mark.slow
def test_does_not_learn_from_shuffled_advantages(tmp_path):
    """On Pendulum, since a policy that merely drifts balances CartPole for a while on some seeds."""
    fit(tmp_path, "--config ppo/pendulum --model controls.ShuffledAdvantagePPO --run.eval_every null")
    assert summary(tmp_path)["eval_return"] < -600


def test_a_shared_trunks_values_from_acting_serve_once_and_equal_the_critics(monkeypatch):
    monkeypatch.setattr("rollforge.modules.core.actor_critic._ENTRIES_IN_CACHE", 9)  # blocks of three rows
    ppo = PPO(shared_sizes=(8,), normalize_observations=False)
    ppo.attach(RolloutDataModule("Pendulum-v1"))
    observation = torch.randn(2, 5, 3)
    acted = ppo.explore(observation, torch.zeros(2, 5, 1))["acted_value"].detach()
    going = torch.zeros(2, 5, dtype=torch.bool)
    chunk = TensorDict({"acted_value": acted + 1, "terminated": going, "truncated": going}, [2, 5])
    values = [ppo.chunk_values(chunk, observation, observation)[0] for _ in range(2)]
    torch.testing.assert_close(values, [acted + 1, acted])


PIXELS = (
    "--data.env_id toy_envs:Spaces-v0 --data.env_kwargs.observations image --model.conv_channels [4] "
    "--model.standardize_pixels true --model.learning_rate 1e-5"
)


@pytest.mark.parametrize("apart", ["", "--model ElegantPPO --model.separate_optimizers true"])
def test_pixels_are_standardised_by_statistics_that_hold_for_a_whole_iteration(tmp_path, apart):
    flags = "--run.total_steps 192 --model.ratio_clip 1e-5 --trainer.callbacks+ probes.Updates"
    run = fit(tmp_path, TINY["ppo"], apart, PIXELS, flags)
    assert [updates[0][1]["clip_fraction"] for updates in updates_of(run)] == [0, 0, 0]
    pixels = run.model.pixels
    assert pixels.shift.mean().item() == pytest.approx(127.5, abs=1)  # the images are uniform noise
    assert pixels.scale.mean().item() == pytest.approx(256 / 12**0.5, abs=1)
    convolutions = [each for each in run.model.modules() if isinstance(each, Convolutions)]
    assert [each.normalizer for each in convolutions] == [pixels] * (2 if apart else 1)


def test_standardised_pixels_resume_exactly_and_are_exported(tmp_path, command):
    fit(tmp_path / "whole", TINY["ppo"], PIXELS, "--run.total_steps 128")
    fit(tmp_path / "cut", TINY["ppo"], PIXELS, "--run.total_steps 64")
    stored = ["--run.trust toy_envs --ckpt_path", last(tmp_path / "cut")]
    command("fit --run.total_steps 128", *stored)
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    command("export --out policy.pt2", *stored)
    images = np.random.default_rng(0).integers(256, size=(50, 64, 64, 3), dtype=np.uint8)
    (actions,) = torch.export.load(tmp_path / "policy.pt2").module()(torch.from_numpy(images))
    assert len(actions.unique()) > 1
    assert actions.tolist() == list(load_policy(tmp_path / "whole", ["toy_envs"]).act_batch(images))
