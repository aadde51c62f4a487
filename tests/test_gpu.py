"""What `make gpu-check` asks of a real GPU. `test_gpu_check.py` runs a few of these on the CPU."""

import os

import captures
import pytest
import torch
from running import TINY, TRUST, assert_identical, fit, last, learned, load, metrics, summary

from rollforge.common.errors import Stopped, log

DEVICE = os.environ.get("ROLLFORGE_CHECK_DEVICE", "cuda")
ON_DEVICE = f"--trainer.accelerator {DEVICE} --run.threads 1"
CAPTURED = f"{ON_DEVICE} --model.compile true"
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"),
]


needs_capture = pytest.mark.skipif(DEVICE == "cpu", reason="a CPU captures nothing")


@pytest.fixture(autouse=True)
def fallbacks(monkeypatch):
    """Fails a test that leaves a notice of an eager step here, even of a callback or a stage."""
    notices = []
    monkeypatch.setattr(log, "info", lambda notice: "runs eagerly" in notice and notices.append(notice))
    yield notices
    assert DEVICE == "cpu" or not notices


# These take longest, so they come first.
@pytest.mark.parametrize(
    ("preset", "score", "target"),
    [
        ("ppo/cartpole", "eval_return", 475),
        ("ppo/catch", "eval_success", 0.9),
        ("sac/pendulum", "eval_return", -250),
        ("xqc/pendulum", "eval_return", -250),
        ("mbpo/pendulum", "eval_return", -250),
        ("mbsac/pendulum", "eval_return", -250),
        ("r2d2/memory", "eval_success", 0.95),
        ("ngu/corridor", "eval_success_explore", 1),
        ("her/reach", "eval_success", 0.9),
        ("dex/shapes", "eval_success_held_out", 0.9),
    ],
)
def test_it_learns_its_small_task(tmp_path, preset, score, target):
    fit(tmp_path, "--config", preset, CAPTURED, f"--run.stop_return {target}" * (score == "eval_return"))
    scores = [row[score] for row in metrics(tmp_path) if score in row]
    assert scores[0] < target <= max(scores)


@pytest.mark.parametrize("algorithm", TINY)
def test_a_captured_run_agrees_with_an_eager_one(tmp_path, algorithm):
    fit(tmp_path / "eager", TINY[algorithm], ON_DEVICE, "--run.total_steps 100")
    model = fit(tmp_path / "captured", TINY[algorithm], CAPTURED, "--run.total_steps 100").model
    assert DEVICE == "cpu" or (model.updater.compiled and model.updater.step.graphs)
    torch.testing.assert_close(
        *(learned(tmp_path / name)[0] for name in ("captured", "eager")), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("algorithm", TINY)
def test_a_captured_run_resumes_exactly_and_goes_on_on_the_cpu(tmp_path, monkeypatch, algorithm):
    flags = f"{TINY[algorithm]} {CAPTURED} --run.total_steps 200"
    fit(tmp_path / "whole", flags)
    monkeypatch.setenv("TEST_SIGNAL", "SIGTERM:100:0")
    with pytest.raises(Stopped):
        fit(tmp_path / "cut", flags, "--trainer.callbacks+ probes.Signal")
    assert load(last(tmp_path / "cut"))["optimizer_states"][0]["param_groups"][0]["exp_avg_weight"] > 0
    monkeypatch.delenv("TEST_SIGNAL")
    fit(None, TRUST, "--ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    on_cpu = "--trainer.accelerator cpu --model.compile false --run.total_steps 300"
    fit(None, TRUST, on_cpu, "--ckpt_path", last(tmp_path / "cut"))
    assert summary(tmp_path / "cut")["device"] == "cpu"


@pytest.mark.parametrize("algorithm", TINY)
def test_bfloat16_changes_the_first_losses_only_a_little(tmp_path, algorithm):
    losses = []
    for precision in ("32-true", "bf16-mixed"):
        flags = f"--run.total_steps 70 --run.log_every 1 --trainer.precision {precision}"
        fit(tmp_path / precision, TINY[algorithm], CAPTURED, flags)
        rows = [
            {k: v for k, v in row.items() if k.startswith("loss/")} for row in metrics(tmp_path / precision)
        ]
        losses.append(next(row for row in rows if row))
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.2, abs=0.05)


@needs_capture
@pytest.mark.parametrize(
    "fault", ["item", "hidden_tensor", "host_noise", "python_counter", "iterator", "kept_graph"]
)
def test_a_step_that_cannot_be_captured_runs_eagerly(tmp_path, fallbacks, fault):
    flags = f"--model own_algorithms.PlantedPPO --model.fault {fault} --run.total_steps 128"
    assert not fit(tmp_path, TINY["ppo"], CAPTURED, flags).model.updater.compiled
    assert "The update of PlantedPPO" in fallbacks.pop()


@needs_capture
@pytest.mark.parametrize("operation", captures.WAITING)
def test_a_wait_is_refused_and_spoils_no_later_capture(operation):
    captures.a_wait_is_refused_and_spoils_no_later_capture(DEVICE, operation)


@needs_capture
def test_each_all_reduce_is_made_as_in_an_eager_step():
    captures.each_all_reduce_is_made_as_in_an_eager_step(DEVICE)
