import copy

import pytest
import torch
from probes import Updates
from running import TINY, TINY_R2D2, assert_identical, fit, last, learned, load
from tapes import needs_compiler
from torch import nn

from rollforge.common.errors import log
from rollforge.modules.compile.step import Updater
from rollforge.modules.core.optimizer import Adam

VARIANTS = {"ppo_h", "ppo_rnd", "mbpo", "r2d2", "teacher", "her_sac", "her_xqc", "dex", "example", "trex"}
"""Each of these has the algorithm of another entry of `TINY`."""


@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_adam_agrees_with_torchs(max_norm):
    ours = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
    theirs = copy.deepcopy(ours)
    adam, oracle = Adam(ours.parameters(), 1e-2, max_norm), torch.optim.Adam(theirs.parameters(), 1e-2)
    for x in torch.randn(50, 16, 3):
        norm = adam.minimize((ours(x) - 1).square().mean())
        oracle.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        torch.testing.assert_close(norm, nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or 1e9))
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@needs_compiler
@pytest.mark.parametrize(
    "algorithm", [pytest.param(x, marks=[pytest.mark.slow] if x in VARIANTS else []) for x in TINY]
)
def test_the_compiled_update_agrees_with_the_eager_one(tmp_path, monkeypatch, algorithm):
    notices = []
    monkeypatch.setattr(log, "info", notices.append)
    horizon = "--trainer.callbacks.horizons [1,1]" * (algorithm == "mbsac")
    flags = f"{TINY[algorithm]} {horizon} --run.total_steps 130 --run.keep_every 60"
    fit(tmp_path / "eager", flags)
    run = fit(tmp_path / "compiled", flags, "--model.compile true --run.checkpoint_every 60")
    assert run.model.updater.step.graphs or run.model.compiles_update == "gpu"
    assert not [notice for notice in notices if "eagerly" in notice]
    eager, compiled = learned(tmp_path / "eager"), learned(tmp_path / "compiled")
    torch.testing.assert_close(compiled[0], eager[0], atol=1e-4, rtol=1e-3)
    if algorithm == "trex":
        # The bias of the output, or of a unit that is always active, cancels in a pair. Adam then scales up
        # rounding errors, which the shift takes out again.
        for networks in (eager[2], compiled[2]):
            for name in ("ensemble.biases.1", "ensemble.biases.2", "outputs.shift"):
                del networks["RankedReward"][name]
    torch.testing.assert_close(compiled[2], eager[2], atol=1e-4, rtol=1e-3)
    if algorithm == "ppo":
        fit(tmp_path / "resumed", "--ckpt_path", tmp_path / "compiled/checkpoints/step-64.ckpt")
        assert_identical(learned(tmp_path / "resumed"), compiled)


@pytest.mark.slow
def test_ngu_acts_the_same_compiled_and_resumes_exactly(tmp_path):
    flags = [f"--config ngu/montezuma_cpu {TINY_R2D2} --data.env_kwargs", {"max_episode_steps": 17}]
    flags.append("--model.conv_channels [4,4]")
    fit(tmp_path / "eager", *flags, "--run.total_steps 80")
    run = fit(tmp_path / "compiled", *flags, "--run.total_steps 80 --model.compile true")
    assert run.model.explorer.graphs
    bonuses = [each.compiled_bonus for each in run.trainer.callbacks if hasattr(each, "compiled_bonus")]
    assert [len(each.graphs) for each in bonuses] == [1, 1]
    torch.testing.assert_close(
        *(learned(tmp_path / name)[0] for name in ("compiled", "eager")), atol=1e-4, rtol=1e-3
    )
    fit(tmp_path / "cut", *flags, "--run.total_steps 40 --model.compile true")
    fit(None, "--run.total_steps 80 --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "compiled"))


def test_without_a_compiler_the_update_runs_eagerly_and_says_so(tmp_path, command, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    output = command("fit", TINY["ppo"], "--run.total_steps 64 --model.compile true --run.dir a")
    assert "runs eagerly" in output
    assert load(last(tmp_path / "a"))["rollforge"]["config"]["model"]["init_args"]["compile"] is False


@needs_compiler
@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ("hidden tensor", "neither an argument, a parameter nor a buffer"),
        ("branch", "Python reads the values of a tensor"),
    ],
)
def test_an_update_that_would_be_miscompiled_runs_eagerly_instead(monkeypatch, flaw, reason):
    notices = []
    monkeypatch.setattr(log, "info", notices.append)
    layer, hidden = nn.Linear(1, 1), torch.ones(1)
    adam = Adam(layer.parameters(), 0.1)

    def update(x):
        factor = hidden if flaw == "hidden tensor" else float(x.sum() > 0)
        return {"norm": adam.minimize((factor * layer(x)).sum())}

    updater = Updater(update, lambda: [*layer.parameters(), *adam.tensors.values()], compiled=True)
    before = layer.bias.item()
    updater(x=torch.ones(1, 1))
    assert not updater.compiled and reason in notices[0]
    assert layer.bias.item() == pytest.approx(before - 0.1, abs=1e-5)  # one step: recording left no trace


@needs_compiler
def test_each_plain_value_gets_a_compiled_step_of_its_own():
    total = torch.zeros(())
    updater = Updater(lambda x, twice: {"total": total.add_(x * (1 + twice))}, lambda: [total], compiled=True)
    for twice in (False, True, False, True):
        updater(x=torch.tensor(1.0), twice=twice)
    assert (total.item(), len(updater.step.graphs)) == (6, 2)


@pytest.mark.parametrize("algorithm", ["ngu", "ppo", "sac", "mbsac"])
def test_bfloat16_changes_the_arithmetic_but_not_the_result(tmp_path, algorithm):
    losses = []
    for precision in ("32-true", "bf16-mixed"):
        flags = f"--run.total_steps 64 --trainer.precision {precision} --trainer.callbacks+ probes.Updates"
        run = fit(tmp_path / precision, TINY[algorithm], flags)
        watcher = next(each for each in run.trainer.callbacks if isinstance(each, Updates))
        first = next(updates for updates in watcher.iterations if updates)[0][1]
        losses.append(first.get("loss/critic") or first.get("loss/q") or first["loss/value"])
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
