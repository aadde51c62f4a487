"""The release, as tests. Neither `release-0.1.0.zip` nor `programs/` may ever change.

The archive has tiny run folders that the release wrote, some of them with the classes in `programs/`.
Its `expected.json` has what the release itself then did with them.
"""

import json
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from running import TINY, last, launch, load, summary

import rollforge

ARCHIVE = Path(__file__).with_name("release-0.1.0.zip")
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
RUNS = [name for name in EXPECTED["runs"] if name not in ("dqn", "own_actor")]
FINISHED = [name for name in RUNS if "actions" in EXPECTED["runs"][name]]
MODULES = [f"released_{name}" for name in ("a2c", "heater", "subclasses", "thrift")]
TRUST = " ".join(f"--run.trust {module}" for module in MODULES)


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


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_trains_on(command, name):
    folder = unpack(name)
    output = command("fit --run.total_steps 200", TRUST, "--ckpt_path", last(folder))
    assert "no replay" not in output and "new episodes" not in output
    assert load(last(folder))["rollforge"]["env_steps"] >= 200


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
