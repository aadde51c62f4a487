import math

import mujoco
import numpy as np
import pytest
import torch
from running import TINY, assert_identical, fit, last, load, summary
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.objectives import DDPGLoss

from rollforge import DDPG, HindsightDataModule
from rollforge.cli.settings import config_from
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import goal_groups
from rollforge.modules.networks.goals import GoalView
from rollforge.modules.networks.normalizer import ClippedNormalizer
from rollforge.modules.pointnet.network import PointNet, posed_clouds, rotation_matrix
from rollforge.modules.pointnet.pretraining import rotation_error
from rollforge.modules.pointnet.settings import PointCloud


def weights(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_references_sizes_and_derived_values():
    model, data, *_ = config_from(["--config", "dex/geometry_dex", "--data.capacity", "100"]).build()
    model.attach(data)
    data.capacity = 1_000_000
    assert (round(model.update_ratio() * data.chunk_size), model.rows_per_update, data.slots) == (
        44,
        21_760,
        1_176,
    )
    assert list(map(weights, (model.goal_inputs.encoder, model.actor, model.critic))) == [
        76_608,
        2_281_748,
        2_671_105,
    ]
    plain = DDPG(hidden_sizes=(768,) * 3, sees_achieved_goal=False)
    plain.build(data.spec)
    assert (weights(plain.actor), weights(plain.critic)) == (1_249_556, 1_250_305)


@pytest.mark.parametrize(("paid", "expected"), [([-1, 0], [-10.8, -50, 0]), ([-1, 2], [-10.3, -25, 2.94])])
def test_the_target_is_clipped_to_what_the_rewards_allow_and_the_range_follows_them(paid, expected):
    model = DDPG(reward_range=(-1, 0), hidden_sizes=(2,))
    model.build(EnvSpec(1, 1, False, (-1,), (1,)))
    model.paid_range.update(torch.tensor(paid).float())
    steps = torch.tensor([-1.0, -1, 0]), torch.tensor([-10.0, -60, 3]), torch.zeros(3, dtype=torch.bool)
    assert model.q_target(*steps, 0.98).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("flags", "reads"), [("", True), ("--model.sees_achieved_goal false", False)])
def test_the_policy_reads_the_achieved_goal(flags, reads):
    model, data, *_ = config_from(f"--config her/reach {flags}".split()).build()
    model.attach(data)
    observation = torch.zeros(2, data.spec.observation_size)
    data.spec.group(observation, "achieved_goal")[1] = 1
    assert torch.equal(*model.greedy(observation)) != reads


def test_the_losses_agree_with_torchrl(tmp_path):
    model = fit(
        tmp_path, TINY["her"], "--run.total_steps 60 --model.target_rate 1 --model.action_penalty 0"
    ).model
    batch = model.data.replay.sample((32,), torch.Generator())
    actor = TensorDictModule(lambda x: model.greedy(x), ["observation"], ["action"])
    critic = TensorDictModule(
        lambda x, a: model.q_value(model.critic, model.normalizer(x), a)[:, None],
        ["observation", "action"],
        ["state_action_value"],
    )
    theirs, ended = DDPGLoss(actor, critic, delay_value=False), batch["terminated"][:, None]
    theirs.make_value_estimator(gamma=model.gamma)
    following = {"observation": batch["next_observation"], "reward": batch["reward"][:, None], "done": ended}
    expected = theirs(TensorDict({**batch.select("observation", "action"), "next": following}, [32]))
    model.reward_range = None
    ours = model.update(**batch)
    assert ours["loss/critic"].item() == pytest.approx(expected["loss_value"].item(), rel=1e-5)
    assert ours["loss/actor"].item() == pytest.approx(expected["loss_actor"].item(), rel=1e-5)


def test_the_normaliser_and_the_goals_sign():
    normalizer = ClippedNormalizer(1, None, 0, 5)
    normalizer.update(torch.tensor([[1.0], [2], [3]]))
    assert normalizer(torch.tensor([[4.0], [100]]))[:, 0].tolist() == pytest.approx([2.449, 5], abs=1e-3)
    aligning = GoalView(EnvSpec(8, 1, False, goal_size=4, groups=goal_groups(0, 4)), align_quaternions=True)
    shown = aligning(torch.tensor([1, 0, 0, 0, -0.6, 0, 0, 0.8]))
    assert shown.tolist() == pytest.approx([0.6, 0, 0, -0.8])


def test_a_goal_shown_as_a_turn_is_mujocos_turn_the_shorter_way():
    view = GoalView(EnvSpec(14, 1, False, goal_size=7, groups=goal_groups(0, 7)), relative_rotation=True)
    for achieved, desired in np.random.default_rng(0).normal(size=(20, 2, 7)):
        inverse, turn = np.zeros((2, 4))
        mujoco.mju_negQuat(inverse, achieved[3:])
        mujoco.mju_mulQuat(turn, desired[3:], inverse)
        shown = view(torch.from_numpy(np.concatenate([achieved, desired])))
        assert shown.numpy() == pytest.approx(turn * np.sign(turn[0]))


def test_rotations_agree_with_mujoco_and_a_quarter_turn_costs_its_angle():
    quaternion, expected = np.array([1.0, 2, 3, 4]) / 30**0.5, np.zeros(9)
    mujoco.mju_quat2Mat(expected, quaternion)
    assert rotation_matrix(torch.from_numpy(quaternion)).flatten().numpy() == pytest.approx(expected)
    quarter = rotation_matrix(torch.tensor([0.5**0.5, 0, 0, 0.5**0.5]))
    assert rotation_error(torch.eye(3), quarter).item() == pytest.approx(math.pi / 2)
    predicted = torch.stack([quarter, 9 * quarter]).requires_grad_()
    rotation_error(predicted, quarter).sum().backward()
    assert predicted.grad.isfinite().all()


def test_many_clouds_are_encoded_in_blocks_with_the_same_features():
    encoder, clouds, rows = PointNet(256), torch.randn(70, 128, 12), []
    whole = encoder(clouds)
    encoder.pooled = lambda block, pooled=encoder.pooled: rows.append(len(block)) or pooled(block)
    torch.testing.assert_close(encoder.in_blocks(clouds), whole)
    assert rows == [32, 32, 6]


def test_folded_batch_norms_give_the_features_and_gradients_of_torchs_layers():
    encoder, clouds = PointNet(8).double().eval(), torch.randn(5, 16, 12).double()
    for norm in encoder.norms:
        for tensor in (norm.weight, norm.bias, norm.running_mean):
            torch.nn.init.normal_(tensor)
        norm.running_var.uniform_(0.01, 2)
    x = clouds.flatten(0, 1)
    for depth, (linear, norm) in enumerate(zip(encoder.linears, encoder.norms, strict=True)):
        x = norm(linear(x.relu() if depth else x))
    ours, theirs = encoder.pooled(clouds), x.view(5, 16, 8).amax(1)
    torch.testing.assert_close(ours, theirs)
    weights = list(encoder.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), weights) for each in (ours, theirs))
    )


def test_clouds_follow_both_orientations_and_their_order_does_not_matter():
    surface, turn = torch.randn(3, 16, 6), torch.nn.functional.normalize(torch.randn(3, 4))
    clouds, encoder = posed_clouds(surface, turn, turn), PointNet(8)
    assert torch.equal(clouds[..., :6], clouds[..., 6:])
    assert clouds[..., :3].norm(dim=-1).amax(1).tolist() == pytest.approx([1, 1, 1])
    torch.testing.assert_close(encoder(clouds), encoder(clouds.flip(1)))
    model = DDPG(point_cloud=PointCloud(finetune=True))
    model.attach(HindsightDataModule(env_id="rollforge/Spin-v0", num_envs=1, chunk_steps=20))
    observation = torch.cat([turn[0], turn[0], turn[1], torch.zeros(1)]).repeat(2, 1)
    observation[1, 8:12] = turn[2]  # as relabelling does
    first, second = model.network_inputs(observation)[:, -128 * 12 :].view(2, 128, 12)
    assert torch.equal(first[:, :6], second[:, :6])
    assert not torch.allclose(first[:, 6:], second[:, 6:])


def test_a_frozen_encoder_never_changes_and_held_out_objects_are_only_evaluated(tmp_path, refusal):
    flags = [TINY["dex"], "--run.total_steps 60"]
    model = fit(tmp_path / "a", *flags, "--model.point_cloud.finetune false").model
    encoder = last(tmp_path / "a/pointnet")
    pretrained = load(encoder)["state_dict"]
    assert_identical(
        model.goal_inputs.encoder.state_dict(),
        {k[8:]: v for k, v in pretrained.items() if k[:8] == "encoder."},
    )
    assert len(pretrained["classifier.last.bias"]) == 2
    assert model.data.replay.sample((99,), torch.Generator())["observation"][:, -1].unique().tolist() == [
        0,
        1,
    ]
    assert (
        summary(tmp_path / "a")["eval_success_held_out"] == summary(tmp_path / "a")["eval_success/tall-1000"]
    )
    assert "| tall-1000 | held out |" in (tmp_path / "a/tasks.md").read_text()

    flags += ["--model.point_cloud.encoder", encoder]
    tuned = fit(tmp_path / "b", *flags).model
    assert not (tmp_path / "b/pointnet").exists()
    first = [
        each.linears[0].weight
        for each in (model.goal_inputs.encoder, tuned.actor.encoder, tuned.critic.encoder)
    ]
    assert 0 < (first[0] - first[1]).abs().max() < 0.02 and not torch.equal(first[1], first[2])
    assert "has 8 features" in refusal("fit", *flags, "--model.point_cloud.feature_size 9")
    leak = {"train": ["shape-001", "shape-002"], "test": ["tall-000"]}
    assert "trained on tall-000" in refusal("fit", *flags, "--data.env_kwargs", leak)


@pytest.mark.parametrize(("strategy", "low", "high"), [("future", 0.9, 1), ("none", 0, 0.1)])
def test_only_hindsight_learns_to_reach(tmp_path, strategy, low, high):
    fit(tmp_path, f"--config her/reach --data.strategy {strategy} --run.eval_every null")
    assert low <= summary(tmp_path)["eval_success"] <= high


@pytest.mark.slow
def test_only_an_objects_own_cloud_tells_how_it_drifts(tmp_path):
    flags = "--config dex/shapes --run.eval_every null"
    fit(tmp_path / "own", flags)
    fit(tmp_path / "none", flags, "--model.point_cloud null")
    assert summary(tmp_path / "own/pointnet")["eval_degrees_held_out"] <= math.degrees(0.5)
    assert summary(tmp_path / "own")["eval_success_held_out"] >= 0.9
    assert summary(tmp_path / "none")["eval_success_held_out"] <= 0.7


@pytest.mark.slow
def test_an_unrelated_second_cloud_tells_nothing_of_the_turn(tmp_path):
    fit(tmp_path, "--config pointnet/shapes --model controls.UnrelatedCloud --run.eval_every null")
    assert summary(tmp_path)["eval_degrees_held_out"] >= math.degrees(1.2)


DEFAULTS = "--model DDPG --data ReplayDataModule --data.env_id Pendulum-v1 --trainer.accelerator cpu"


def test_chunks_that_earn_less_than_an_update_save_up_for_one(tmp_path):
    fit(tmp_path, DEFAULTS, "--run.total_steps 1100 --run.eval_episodes 1")
    critic = load(last(tmp_path))["optimizer_states"][1]
    assert critic["param_groups"][0]["exp_avg_weight"] == pytest.approx(1 - 0.9**5)  # five steps


@pytest.mark.slow
def test_it_learns_pendulum_at_its_defaults(tmp_path):
    fit(tmp_path, DEFAULTS, "--run.total_steps 1e5 --run.eval_every null")
    assert summary(tmp_path)["eval_return"] > -300
