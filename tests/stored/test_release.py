"""The release, as tests. Neither `release-0.1.0.zip` nor `programs/` may ever change.

The archive has tiny run folders that the release wrote, some of them with the classes in `programs/`.
Its `expected.json` has what the release itself then did with them, and the signatures that it offered.
"""

import inspect
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import released_script
import torch
from running import TINY, last, launch, load, summary

import rollforge
from rollforge.common.io.config_files import presets

ARCHIVE = Path(__file__).with_name("release-0.1.0.zip")
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
FINISHED = [name for name, run in EXPECTED["runs"].items() if "actions" in run]
MODULES = [f"released_{name}" for name in ("a2c", "heater", "subclasses", "thrift")]
TRUST = " ".join(f"--run.trust {module}" for module in MODULES)
BY_PROCESSOR = re.compile(r"(actor|critic)\.encoder\.(linears|norms)\.\d\.bias")
"""A finetuned PointNet's biases. The release's own values differ by 1% between Intel's and AMD's rounding."""


def unpack(name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(members=[each for each in archive.namelist() if each.startswith(f"{name}/")])
    return Path(name).absolute()


def raw_inputs(observation):
    if isinstance(observation, dict):
        order = ("observation", "achieved_goal", "desired_goal", "task")
        return [x for key in order if key in observation for x in raw_inputs(observation[key])]
    values = torch.as_tensor(np.array([observation]))
    return [values.float() if values.is_floating_point() else values]


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_run_scores_acts_and_exports_as_it_did(tmp_path, command, name):
    folder, expected = unpack(name), EXPECTED["runs"][name]
    command("test --run.dir t", TRUST, "--ckpt_path", last(folder))
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(summary(folder)["eval_return"], rel=1e-3)

    command("export --out policy.pt2", TRUST, "--ckpt_path", last(folder))
    policy, exported = rollforge.load_policy(last(folder), MODULES), torch.export.load("policy.pt2").module()
    memory = [*[torch.zeros(1)] * (1 + (name == "ngu")), torch.zeros(1, 17)] * name.startswith(
        ("ngu", "r2d2")
    )
    env = gym.make(expected["env"][0], **expected["env"][1])
    for seed, action in enumerate(expected["actions"]):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        np.testing.assert_allclose(policy.act(observation), action, atol=1e-5)
        np.testing.assert_allclose(exported(*raw_inputs(observation), *memory)[0][0], action, atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_released_run_trains_on_to_the_weights_that_the_release_reached(command, name):
    folder = unpack(name)
    output = command("fit --run.total_steps 200", TRUST, "--ckpt_path", last(folder))
    assert "no replay" not in output and "new episodes" not in output
    sizes = {
        key: weights.double().abs().sum().item() for key, weights in load(last(folder))["state_dict"].items()
    }
    expected = EXPECTED["runs"][name]["resumed"]
    assert sizes.keys() == expected.keys()
    portable = {key: size for key, size in expected.items() if not BY_PROCESSOR.search(key)}
    assert {key: sizes[key] for key in portable} == pytest.approx(portable, rel=1e-3, abs=1e-4)


def test_that_comparison_notices_lost_moments(command):
    folder = unpack("ppo")
    stored = load(last(folder))
    stored["optimizer_states"][0]["state"][0]["exp_avg"].zero_()
    torch.save(stored, last(folder))
    command("fit --run.total_steps 200 --ckpt_path", last(folder))
    sizes = {
        key: weights.double().abs().sum().item() for key, weights in load(last(folder))["state_dict"].items()
    }
    assert sizes != pytest.approx(EXPECTED["runs"]["ppo"]["resumed"], rel=1e-3, abs=1e-4)


def test_a_released_pointnet_scores_what_it_did(tmp_path, command):
    command("test --run.dir t --ckpt_path", last(unpack("dex_stage") / "pointnet"))
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(EXPECTED["pointnet_return"], rel=1e-3)


def test_each_rank_of_a_released_run_gets_its_own_shard_back(tmp_path):
    folder = unpack("ranks")
    before = [load(folder / f"checkpoints/replay-120-rank{rank}.pt")["replay"]["data"] for rank in (0, 1)]
    result = launch("fit --run.total_steps 160 --ckpt_path", last(folder))
    assert (result.returncode, result.stderr) == (0, "")
    for rank, earlier in enumerate(before):
        rows = load(folder / f"checkpoints/replay-160-rank{rank}.pt")["replay"]["data"]["rows"]
        assert len(rows["reward"]) == 80
        assert torch.equal(rows["observation"][:60], earlier["rows"]["observation"])


def test_a_released_sweep_is_reported_whole(command):
    folder = unpack("sweep")
    report = command("report sweep")
    scores = [summary(path.parent)["eval_return"] for path in folder.rglob("summary.json")]
    assert len(scores) == 4 and all(f"{score:,.0f}" in report for score in scores)


def test_a_released_sweep_continues(command):
    folder = unpack("sweep")
    flags = f"{TINY['ppo']} --model.hidden_sizes [8] --run.total_steps 64 --run.dir sweep"
    assert "4 already done" in command("sweep", flags, "--seeds 1 2 --grid model.gamma=0.9,0.99")
    assert len(json.loads((folder / "sweep.json").read_text())["jobs"]) == 4


def test_a_released_config_starts_the_run_that_it_did(tmp_path, command):
    shutil.copy(unpack("sac") / "config.yaml", tmp_path)
    command("fit --config config.yaml --run.dir again")
    again, released = (load(last(tmp_path / name))["state_dict"] for name in ("again", "sac"))
    torch.testing.assert_close(again, released, rtol=1e-3, atol=1e-4)


def test_a_released_script_runs(capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    released_script.main()
    found = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (found["steps"], found["plain_steps"], found["refused"]) == (4096, 50, True)
    assert found["action"] in (0, 1) and -2000 < found["plain_return"] < 0


def test_every_released_argument_keeps_its_name_its_place_and_its_default(command):
    for name, released in EXPECTED["signatures"].items():
        parameters = inspect.signature(getattr(rollforge, name)).parameters
        now = {k: "required" if p.default is p.empty else p.default for k, p in parameters.items()}
        assert list(json.loads(json.dumps(now)).items())[: len(released)] == list(released.items()), name
    assert set(EXPECTED["presets"]) <= set(presets())
