import pytest
import torch
from running import TINY, assert_identical, config, fit, last, summary

from rollforge import XQC
from rollforge.common.io.metrics_file import read_metrics
from rollforge.envs.factories.selection import factory_for


@pytest.fixture
def xqc(tmp_path):
    return fit(tmp_path, TINY["xqc"], "--run.total_steps 60").model


def state_of(network):
    return {name: tensor.clone() for name, tensor in network.state_dict().items()}


def test_the_gpu_preset_has_the_papers_sizes():
    model = config("--config xqc/half_cheetah_gpu").build().model
    model.build(factory_for("HalfCheetah-v5", {}).spec)
    critics, actor = (sum(p.numel() for p in each.parameters()) for each in (model.critics, model.actor))
    assert (critics, actor) == (2 * 854_163, 206_126)


@pytest.mark.parametrize(("limit", "gamma"), [(20, 0.95), (200, 0.975), (5000, 0.995)])
def test_gamma_follows_the_time_limit(limit, gamma):
    model = XQC(hidden_sizes=(4,))
    model.build(factory_for("Pendulum-v1", {"max_episode_steps": limit}).spec)
    assert model.gamma == pytest.approx(gamma)


def test_the_target_is_the_lower_critics_distribution_moved_by_the_scaled_reward(xqc, monkeypatch):
    ahead, targets = torch.full((2, 4, 101), -100.0), []
    ahead[:, :2, 0] = ahead[0, 2:, 90] = ahead[1, 2:, 60] = 0  # at the next states, the critics say 4 and 1
    xqc.target_critics.forward = lambda *_, **__: ahead
    xqc.gamma, xqc.log_temperature.data = 0.995, torch.tensor(0.01).log()
    monkeypatch.setattr(
        "rollforge.modules.xqc.squashed_sample", lambda mean, *_: (mean, torch.full((2,), -2.0))
    )
    monkeypatch.setattr("rollforge.modules.xqc.cross_entropy", lambda x, y: targets.append(y) or x.sum(-1))
    batch = {**xqc.data.replay[:2], "terminated": torch.tensor([False, True]), "noise": None}
    xqc.update(**batch | {"reward": 0.25 * xqc.return_scale.scale.expand(2)})
    assert targets[0][0, 62:64].tolist() == pytest.approx([0.351, 0.649], abs=1e-4)
    assert targets[0][1, 52:54].tolist() == pytest.approx([0.5, 0.5], abs=1e-4)


def test_each_step_changes_only_its_own_network_and_leaves_unit_weights(xqc):
    batch, noise = xqc.data.replay[:16], torch.randn(16, 1)
    for step, stepped, other in (
        (lambda: xqc.update(**batch, noise=noise), xqc.critics, xqc.actor),
        (lambda: xqc.update_actor(batch["observation"], noise), xqc.actor, xqc.critics),
    ):
        moving, resting = state_of(stepped), state_of(other)
        xqc.explore(batch["observation"], noise)
        assert_identical(state_of(stepped), moving)
        step()
        assert_identical(state_of(other), resting)
        assert not torch.equal(stepped.norms[0].running_mean, moving["norms.0.running_mean"])
        assert [bool(norm.offset.any()) for norm in stepped.norms] == [False, True]
        assert not torch.equal(stepped.weights[0], moving["weights.0"])
        assert all(torch.allclose(weight.norm(dim=1), torch.ones(())) for weight in stepped.weights)


def test_the_actor_steps_every_third_update_and_the_rate_falls_to_its_floor(tmp_path):
    flags = "--run.total_steps 80 --run.log_every 10 --model.decay_steps 50 --model.final_learning_rate 1e-3"
    model = fit(tmp_path, TINY["xqc"], flags, "--model.learning_rate 2e-3").model
    corrections = [each.tensors["exp_avg_weight"].item() for each in model.trainer.optimizers]
    assert corrections == pytest.approx([1 - 0.9**7, 1 - 0.9**20])
    rates = [row["learning_rate"] for row in read_metrics(tmp_path / "metrics.csv") if "learning_rate" in row]
    assert rates == pytest.approx([2e-3, 1.8e-3, 1.6e-3, 1.4e-3, 1.2e-3, 1e-3, 1e-3, 1e-3])
    assert model.actor_optimizer.param_groups[0]["lr"] == pytest.approx(2e-3 - 70 / 3 / 50 * 1e-3)


def test_a_resume_may_change_the_number_of_envs(tmp_path, xqc):
    run = fit(None, "--ckpt_path", last(tmp_path), "--data.num_envs 2 --run.total_steps 100")
    assert run.model.return_scale.count.item() == pytest.approx(100, abs=0.01)


def test_a_new_first_temperature_wins_over_init_from_and_is_refused_on_a_resume(tmp_path, xqc, refusal):
    flags = ["--model.temperature 0.5 --run.total_steps 10 --run.init_from", last(tmp_path)]
    assert fit(tmp_path / "b", TINY["xqc"], *flags).model.log_temperature.exp().item() == pytest.approx(0.5)
    assert "temperature cannot change" in refusal("fit --model.temperature 0.5 --ckpt_path", last(tmp_path))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.env_id CartPole-v1", "XQC needs continuous actions"),
        ("--model.batch_size 1", "batch_size of 2 or more"),
        ("--model.gamma 1", "below 1"),
    ],
)
def test_is_refused_at_start_up(refusal, flags, message):
    assert message in refusal("fit --config xqc/pendulum", flags)


def test_learns_the_point_mass(tmp_path):
    """In 20 steps, standing still earns about -15, and the best policy about -5."""
    flags = (
        '--data.env_id rollforge/PointMass-v0 --data.env_kwargs {"max_episode_steps":20} --data.num_envs 10 '
        "--data.warmup_steps 1000 --run.total_steps 1400 --run.eval_every null --run.eval_episodes 50 "
        "--model.gamma 0.8 --model.learning_rate 1e-2 --model.target_rate 0.1 --model.hidden_sizes [32,32]"
    )
    fit(tmp_path, "--config xqc/pendulum --run.threads 1", flags)
    assert summary(tmp_path)["eval_return"] > -8
