"""Every entry of `running.TINY` on the pretend device of `support/far.py`, and what that device catches."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import captures
import pytest
import torch
from running import ROOT, TINY, TRUST, assert_identical, last, learned, load, metrics, summary, words

pytestmark = pytest.mark.xdist_group("far")

CAPTURED = "--model.compile true"
PLANTED = "--model own_algorithms.PlantedPPO --run.total_steps 64 --run.dir a --model.fault"


@pytest.fixture(scope="module")
def worker():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "examples"), *sys.path])}
    command = [sys.executable, ROOT / "tests/support/far_runs.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield process
        process.kill()


@pytest.fixture
def on_far(worker, tmp_path):
    def fit(*parts, command="fit", status=0, signal="NONE:0:-1", free_bytes=2**34):
        job = {
            "arguments": words(command, *parts),
            "folder": str(tmp_path),
            "signal": signal,
            "free_bytes": free_bytes,
        }
        print(json.dumps(job), file=worker.stdin, flush=True)
        result = SimpleNamespace(**json.loads(worker.stdout.readline()))
        assert result.status == status, result.output
        return result

    return fit


@pytest.mark.parametrize("algorithm", TINY)
def test_it_trains_on_a_device_without_waiting_and_resumes_exactly_there_and_on_a_cpu(
    tmp_path, on_far, command, algorithm
):
    flags = f"{TINY[algorithm]} {CAPTURED} --trainer.callbacks+ probes.Signal --run.eval_every null"
    flags += " --run.total_steps 100 --run.keep_every 1000"
    whole = on_far(flags, "--run.dir whole")
    assert "runs eagerly" not in whole.output and whole.replays > 0
    assert summary(tmp_path / "whole")["device"] == "far"
    assert getattr(whole, "replay", "far") == "far"
    on_far(flags, "--run.dir cut", signal="SIGTERM:50:0", status=143)
    command("fit --model.compile false --run.dir cpu", TRUST, "--ckpt_path", last(tmp_path / "cut"))
    on_far(TRUST, "--ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_envs_on_the_device_are_stepped_without_waiting_and_resume_exactly(tmp_path, on_far, algorithm):
    flags = f"{TINY[algorithm]} {CAPTURED} --data.env_id tensor_envs:Drift-v0 --run.total_steps 100"
    flags += " --run.eval_every null --trainer.callbacks+ probes.Signal"
    flags += " --model.actor.memory gru --model.actor.memory_size 8" * (algorithm == "ppo")
    assert on_far(flags, "--run.dir whole").envs == "far"
    on_far(flags, "--run.dir cut", signal="SIGTERM:0:0", status=143)
    on_far(TRUST, "--run.trust tensor_envs --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    assert metrics(tmp_path / "cut") == metrics(tmp_path / "whole")


def test_a_torchrl_env_is_made_on_the_device_and_only_torchrl_waits_for_it(tmp_path, on_far):
    flags = f"{TINY['ppo']} --data.env_id batch_envs:TorchClocks-v0 --run.total_steps 128"
    flags += " --run.eval_every null --trainer.callbacks+ probes.Signal"
    assert on_far(flags, "--run.dir whole").envs == "far"
    on_far(flags, "--run.dir cut", signal="SIGTERM:0:0", status=143)
    on_far(TRUST, "--run.trust batch_envs --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


def test_a_callback_that_sees_each_step_takes_envs_on_the_device_through_the_host(on_far):
    flags = "--data.env_id tensor_envs:Drift-v0 --run.total_steps 64 --run.eval_every null"
    assert "RND works on arrays, so each step is copied" in on_far(TINY["ppo_rnd"], flags).output


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "r2d2", "pointnet"])
def test_a_captured_run_learns_what_an_eager_one_does(tmp_path, on_far, algorithm):
    assert on_far(TINY[algorithm], "--run.total_steps 70 --run.eval_every null --run.dir eager").replays == 0
    assert on_far(
        TINY[algorithm], CAPTURED, "--run.total_steps 70 --run.eval_every null --run.dir graph"
    ).replays
    torch.testing.assert_close(learned(tmp_path / "graph"), learned(tmp_path / "eager"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [("missing_to", "got tensors on both far and cpu"), ("item", "makes the host wait, in an update")],
)
def test_a_planted_mistake_is_caught_though_a_cpu_lets_it_pass(on_far, command, fault, message):
    assert message in on_far(TINY["ppo"], PLANTED, fault, status=1).output
    command("fit", TINY["ppo"], PLANTED, fault, "--run.dir b")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("hidden_tensor", "neither an argument, a parameter nor a buffer"),
        ("host_noise", "it draws random numbers"),
        ("python_counter", "it changes PlantedPPO.calls"),
        ("iterator", "does not give what an eager step gives"),
        ("kept_graph", "is still kept. Detach it"),
    ],
)
def test_a_graph_that_would_be_wrong_is_dropped_with_a_notice(tmp_path, on_far, fault, reason):
    output = on_far(TINY["ppo"], CAPTURED, PLANTED, fault).output
    assert "The update of PlantedPPO runs eagerly" in output and reason in output
    assert load(last(tmp_path / "a"))["optimizer_states"][0]["param_groups"][0][
        "exp_avg_weight"
    ] == pytest.approx(1 - 0.9**4)  # four steps: the trials left no trace


def test_a_step_that_waits_is_refused_before_any_capture_starts(on_far):
    output = on_far(TINY["ppo"], CAPTURED, PLANTED, "item", status=1).output
    assert "could not be compiled: it makes the host wait for the device" in output


@pytest.mark.parametrize(
    "operation", sorted(captures.WAITING.keys() - {"matrix_exp"})
)  # only CUDA knows that one
def test_a_wait_is_refused_and_spoils_no_later_capture(on_far, operation):
    on_far(operation, command="a_wait_is_refused_and_spoils_no_later_capture")


def test_each_all_reduce_is_made_as_in_an_eager_step(on_far):
    assert on_far(command="each_all_reduce_is_made_as_in_an_eager_step").replays == 3 * (1 + 4)


def test_dropout_on_a_device_is_captured_and_resumes_exactly(tmp_path, on_far):
    flags = [TINY["ppo"], CAPTURED, "--model own_algorithms.RegularizedPPO --run.eval_every null"]
    assert "eagerly" not in on_far(*flags, "--run.total_steps 128 --run.dir whole").output
    on_far(
        *flags,
        "--run.total_steps 128 --run.dir cut --trainer.callbacks+ probes.Signal",
        signal="SIGINT:0:0",
        status=130,
    )
    on_far(TRUST, "--run.trust own_algorithms --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


@pytest.mark.parametrize("algorithm", ["mbpo", "her", "ngu"])
def test_a_replay_that_does_not_fit_stays_on_the_host(on_far, algorithm):
    result = on_far(TINY[algorithm], "--run.total_steps 60 --run.eval_every null", free_bytes=100)
    assert "so it stays on the host" in result.output and result.replay == "cpu"


def test_episodic_novelty_does_not_upload_its_encoder_at_each_step(on_far):
    wide = {"class_path": "rollforge.EpisodicNovelty", "init_args": {"hidden_sizes": [256]}}
    flags = [TINY["ngu"], "--trainer.callbacks", [wide], "--data.warmup_steps 1000 --run.eval_every null"]
    short, long = (on_far(*flags, f"--run.total_steps {steps}").uploaded_bytes for steps in (10, 90))
    assert long - short < 2 * 4 * 256 * 32  # less than one copy of each env's last layer
