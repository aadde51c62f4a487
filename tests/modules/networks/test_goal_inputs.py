from types import SimpleNamespace

import pytest
import torch
from running import TINY, TINY_CLOUD, TINY_OBJECTS, assert_identical, fit, last, load

from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import goal_groups
from rollforge.modules.networks.goals import GoalView
from rollforge.modules.pointnet.network import PointNet, posed_clouds, rotation_matrix
from rollforge.modules.pointnet.settings import PointCloud

SPIN = f"--data.env_id rollforge/Spin-v0 {TINY_OBJECTS} {TINY_CLOUD} --model.goal_as_turn true"
SPIN += " --data.num_envs 2"


def inputs_of(spec, surfaces, **settings):
    return PointCloud(**settings).make_inputs(
        GoalView(spec, True), SimpleNamespace(surfaces=surfaces.numpy())
    )


def test_a_unit_keeps_the_objects_sizes():
    surface, turn = torch.randn(1, 16, 6), torch.tensor([[1.0, 0, 0, 0]])
    twice = surface * torch.tensor([2, 2, 2, 1, 1, 1])
    torch.testing.assert_close(posed_clouds(twice, turn, turn), posed_clouds(surface, turn, turn))
    points = posed_clouds(twice, turn, turn, unit=0.5)[..., :3]
    torch.testing.assert_close(points, 4 * (surface - surface.mean(1))[..., :3])


def test_the_inputs_are_the_state_the_turn_and_the_features_of_the_rows_own_object():
    spec, surfaces = (
        EnvSpec(11, 1, False, goal_size=4, tasks=("a", "b"), groups=goal_groups(2, 4, 2)),
        torch.randn(2, 32, 6),
    )
    inputs = inputs_of(spec, surfaces, num_points=8, feature_size=5, unit=2)
    assert [(x.name, x.size) for x in inputs.groups] == [
        ("observation", 2),
        ("desired_goal", 4),
        ("point_cloud", 5),
    ]
    row = torch.tensor([[7, 8, 0.6, 0, 0, 0.8, 0, 0, 0, 1, 1]])
    features = inputs.encoder(posed_clouds(surfaces[1:, :8], row[:, 2:6], row[:, 6:10], unit=2))
    torch.testing.assert_close(inputs(row), torch.cat([torch.tensor([[7, 8, 0.8, 0, 0, 0.6]]), features], 1))
    torch.testing.assert_close(inputs(row.expand(2, 3, -1), in_blocks=True), inputs(row).expand(2, 3, -1))


def test_sac_and_xqc_train_on_a_frozen_pointnet_and_export_it(tmp_path, command, refusal):
    flags = [SPIN, "--model.point_cloud.unit 0.05 --run.total_steps 60"]
    sac = fit(tmp_path / "sac", TINY["her_sac"], *flags, "--model.normalize_observations true").model
    encoder = last(tmp_path / "sac/pointnet")
    flags += ["--model.point_cloud.encoder", encoder]
    pretrained = {k[8:]: v for k, v in load(encoder)["state_dict"].items() if k.startswith("encoder.")}
    for model in (sac, fit(tmp_path / "xqc", TINY["her_xqc"], *flags).model):
        assert_identical([x.state_dict() for x in model.modules() if isinstance(x, PointNet)], [pretrained])
        assert model.critic_optimizer.tensors["exp_avg_weight"] > 0

    command("export --out policy.pt2 --ckpt_path", last(tmp_path / "sac"))
    rows = sac.data.replay.sample((3,), torch.Generator())["observation"]
    *parts, task = (sac.spec.group(rows, group.name) for group in sac.spec.groups)
    (action,) = torch.export.load(tmp_path / "policy.pt2").module()(*parts, task[:, 0].long())
    torch.testing.assert_close(action, sac.greedy(rows))
    assert "has the unit 0.05" in refusal("fit", TINY["her_sac"], *flags, "--model.point_cloud.unit 1")


@pytest.mark.parametrize(
    ("algorithm", "flags", "message"),
    [
        ("sac", "--model.goal_as_turn true", "need goals that end in a quaternion"),
        ("xqc", "--model.point_cloud.num_points 8", "point cloud"),
        ("mbsac", "--model.goal_as_turn true", "do not apply to MBSAC"),
        ("her_sac", f"{SPIN} --model.point_cloud.finetune true", "only DDPG can finetune"),
    ],
)
def test_inputs_that_cannot_be_had_are_refused(refusal, algorithm, flags, message):
    assert message in refusal("fit", TINY[algorithm], flags)


def test_in_the_goals_frame_a_cloud_is_the_worlds_cloud_seen_from_the_goal():
    spec, surfaces = (
        EnvSpec(11, 1, False, goal_size=4, tasks=("a",), groups=goal_groups(2, 4, 1)),
        torch.randn(1, 8, 6),
    )
    current, goal = torch.nn.functional.normalize(torch.randn(2, 5, 4), dim=-1)
    rows = torch.cat([torch.zeros(5, 2), current, goal, torch.zeros(5, 1)], 1)
    world, own = (
        inputs_of(spec, surfaces, unit=1, frame=x).clouds(rows, slice(8)) for x in ("world", "goal")
    )
    torch.testing.assert_close(own.view(5, -1, 3), world.view(5, -1, 3) @ rotation_matrix(goal))
    torch.testing.assert_close(own[..., 9:], surfaces[..., 3:].expand(5, -1, -1))
