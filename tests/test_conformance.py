"""What every algorithm and composition in `running.TINY` must do."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import gymnasium as gym
import pytest
import torch
from running import ROOT, TINY, TRUST, assert_identical, fit, last, learned, load, metrics, summary, words

import rollforge
from rollforge.cli.main import run

PROBE = "--trainer.callbacks+ probes.Signal"
FAMILIES = r"^(world|reward)_model/|rollout_error_\d+|_exploit$|_explore$|^(info|eval_info|eval_success)/.*"
"""The parts of metrics' names that `docs/metrics.md` explains once for all."""
SYNCHRONISED_AS_OTHERS = {"ppo", "sac", "r2d2", "ppo_rnd", "her", "her_sac", "her_xqc", "td3", "example"}
"""Other entries have all their parts, so only the slow tests run these on two nodes."""


@pytest.mark.parametrize("algorithm", TINY)
def test_one_seed_gives_one_result_however_often_it_is_evaluated(tmp_path, algorithm):
    for name, flags in {
        "a": "100",
        "b": "50 --run.checkpoint_every 50",
        "c": "100 --seed_everything 2",
    }.items():
        fit(tmp_path / name, TINY[algorithm], f"--run.total_steps 128 --run.eval_every {flags}")
    assert_identical(learned(tmp_path / "a"), learned(tmp_path / "b"))
    with pytest.raises(AssertionError):
        assert_identical(learned(tmp_path / "a")[0], learned(tmp_path / "c")[0])
    if not TINY[algorithm].startswith(f"--config {ROOT}/examples"):
        logged = {re.sub(FAMILIES, "", name) for row in metrics(tmp_path / "a") for name in row}
        assert logged - set(re.findall(r"`(\S+)`", (ROOT / "docs/metrics.md").read_text())) <= {""}


@pytest.mark.parametrize("algorithm", TINY)
def test_two_signals_and_two_moves_change_nothing(tmp_path, monkeypatch, capsys, algorithm):
    flags = f"{TINY[algorithm]} {PROBE} --run.total_steps 250 --run.log_every 25"
    fit(tmp_path / "whole", flags)
    arguments = f"fit {flags}"
    for name, steps in (("SIGTERM", 70), ("SIGINT", 140)):  # at different horizons, and between two fits
        monkeypatch.setenv("TEST_SIGNAL", f"{name}:{steps}:0")
        assert run(words(arguments, "--run.dir cut")) == 128 + getattr(signal, name)
        assert "Resume with: fit --ckpt_path cut/checkpoints/last.ckpt" in capsys.readouterr().out
        last(tmp_path / "cut").replace(tmp_path / "moved.ckpt")
        shutil.rmtree(tmp_path / "cut")
        arguments = f"fit --ckpt_path moved.ckpt {TRUST}"
    monkeypatch.delenv("TEST_SIGNAL")
    assert run(words(arguments, "--run.dir cut")) == 0
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    rows = metrics(tmp_path / "cut")
    assert rows == metrics(tmp_path / "whole")[-len(rows) :]
    assert (tmp_path / "cut/checkpoints/best.ckpt").exists()


@pytest.mark.parametrize("algorithm", TINY)
def test_a_diverged_loss_is_named_and_spares_the_last_checkpoint(tmp_path, refusal, algorithm):
    flags = "--trainer.callbacks+ probes.Poison --run.total_steps 400 --run.checkpoint_every 1 --run.dir a"
    message = refusal("fit", TINY[algorithm], flags, writes=True)
    assert "NaN or infinite" in message
    stored = load(last(tmp_path / "a"))
    assert stored["rollforge"]["env_steps"] >= 100
    assert all(weight.isfinite().all() for weight in stored["state_dict"].values())


@pytest.mark.parametrize("algorithm", [name for name in TINY if name != "pointnet"])
def test_a_loaded_policy_earns_in_a_plain_env_what_was_logged(tmp_path, algorithm):
    steady = "--model.eval_epsilon 0" * (algorithm in ("r2d2", "ngu"))
    trained = fit(tmp_path, TINY[algorithm], steady, "--run.total_steps 130")
    with trained.config.active():
        seed = rollforge.common.seeds.seed_for("evaluation")
    data, policy = trained.data, rollforge.load_policy(last(tmp_path), TRUST.split()[1::2])
    env, returns = gym.make(data.env_id, **data.env_kwargs), []
    for task in range(data.spec.training_tasks):
        policy.reset()
        (observation, _), rewards = env.reset(seed=seed + task, options={"task": task}), [0.0]
        while True:
            action = policy.act(observation, rewards[-1])
            assert env.action_space.contains(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            rewards.append(reward)
            if terminated or truncated:
                break
        returns.append(sum(rewards))
    assert sum(returns) / len(returns) == pytest.approx(summary(tmp_path)["eval_return"], rel=1e-4)


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory, request):
    """Two processes, as a cluster would start them, that run each chosen algorithm whole and with a stop."""
    folder, jobs = tmp_path_factory.mktemp("nodes"), []
    tests = [each for each in request.session.items if "two_nodes" in each.fixturenames]
    for name in (each.callspec.params["algorithm"] for each in tests):
        line = f"fit {TINY[name]} {PROBE} --trainer.callbacks+ probes.DumpRank --trainer.num_nodes 2"
        line += " --run.total_steps 260 --run.resume auto --run.dir"
        for run_name, stop in (("whole", "NONE:0:-1"), ("cut", "SIGTERM:100:1"), ("cut", "NONE:0:-1")):
            dump = folder / f"{name}-{run_name}-dump"
            dump.mkdir(exist_ok=True)
            with socket.create_server(("127.0.0.1", 0)) as unused:
                port = str(unused.getsockname()[1])
            variables = {"TEST_SIGNAL": stop, "TEST_DUMP": str(dump), "MASTER_PORT": port}
            jobs.append([words(line, folder / f"{name}-{run_name}"), variables])
    (folder / "jobs.json").write_text(json.dumps(jobs))
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}
    shared["PYTHONPATH"] = str(ROOT / "examples")
    command = [sys.executable, ROOT / "tests/support/node.py", folder / "jobs.json"]
    nodes = [subprocess.Popen(command, env=shared | {"NODE_RANK": rank}) for rank in "01"]
    try:
        assert [node.wait(600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    return folder


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize(
    "algorithm", [pytest.param(x, marks=[pytest.mark.slow] * (x in SYNCHRONISED_AS_OTHERS)) for x in TINY]
)
def test_two_nodes_see_different_data_stay_identical_and_resume_exactly(two_nodes, algorithm):
    whole, cut = (
        [load(two_nodes / f"{algorithm}-{name}-dump/rank{rank}.pt") for rank in (0, 1)]
        for name in ("whole", "cut")
    )
    assert_identical(*([rank["weights"], rank["callbacks"]] for rank in whole))
    assert not torch.equal(whole[0]["observation"], whole[1]["observation"])
    assert_identical(cut, whole)
