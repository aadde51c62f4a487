import pytest
import torch
from running import TINY, fit, last, load, metrics

from rollforge import Adam
from rollforge.modules.core.kl_control import KLControl


def optimizer():
    return Adam([torch.nn.Parameter(torch.ones(2))], 1e-3)


def latest_rate(folder):
    return [row["learning_rate"] for row in metrics(folder) if "learning_rate" in row][-1]


def test_the_rate_follows_rsl_rls_rule():
    control, adam, rates = KLControl(None, 0.01, 1e-3), optimizer(), []
    for kl in (0.004, 0.006, 0.019, 0.021, 0.03, *[0.0] * 20, *[1.0] * 30):
        control.observe(torch.tensor(kl), [adam])
        rates.append(adam.tensors["learning_rate"].item())
    assert rates[:5] == pytest.approx([1.5e-3, 1.5e-3, 1.5e-3, 1e-3, 1e-3 / 1.5])
    assert (max(rates), rates[-1]) == pytest.approx((1e-2, 1e-5))


def test_no_step_is_taken_from_the_first_minibatch_beyond_the_target_on():
    control, gated, plain = KLControl(0.01, None, 1e-3), optimizer(), optimizer()
    for rollout in ([0.016, 0.0], [0.0, 0.014, 0.016, 0.0]):
        control.begin([gated], 1e-3)
        for kl in rollout:
            control.observe(torch.tensor(kl), [gated])
            gated.minimize(gated.parameters[0].square().sum(), control.gate)
        assert control.has_stopped
    for _ in range(2):
        plain.minimize(plain.parameters[0].square().sum())
    torch.testing.assert_close([gated.parameters, gated.tensors], [plain.parameters, plain.tensors])


def test_a_target_holds_ppos_divergence_down(tmp_path):
    flags = f"{TINY['ppo']} --model.epochs 30 --model.learning_rate 0.003 --run.total_steps 64"
    free, held = (fit(tmp_path / kl, flags, "--model.target_kl", kl).model for kl in ("null", "0.001"))
    steps = [each.adams[0].tensors["exp_avg_sq_weight"] * 1000 for each in (free, held)]
    assert steps[0] > 55 and 0.9 < steps[1] < 10


def test_a_resume_with_a_new_rate_starts_from_it(tmp_path):
    fit(tmp_path, TINY["ppo_mixed"], "--run.total_steps 64 --run.log_every 64")
    assert load(last(tmp_path))["adaptive_rate"]["rate"] != pytest.approx(latest_rate(tmp_path))
    fit(
        None,
        "--ckpt_path",
        last(tmp_path),
        "--run.total_steps 128 --model.learning_rate 0.005 --run.trust odd_envs",
    )
    assert latest_rate(tmp_path) == pytest.approx(0.005)
