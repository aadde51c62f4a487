import json
import re
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from running import TINY, TRUST, fit, last, summary

import rollforge
from rollforge.common.seeds import seed_for
from rollforge.envs.factories.selection import factory_for

DRIVER = """
import json, sys
import re

import gymnasium as gym, numpy as np, onnxruntime
session, env = onnxruntime.InferenceSession("policy.onnx"), gym.make(sys.argv[1])
(observation, _), total, done = env.reset(seed=int(sys.argv[2])), 0.0, False
while not done:
    (action,) = session.run(None, {"observation": observation[None].astype(np.float32)})
    observation, reward, terminated, truncated, _ = env.step(action[0])
    total, done = total + reward, terminated or truncated
print(json.dumps([total, sorted({"rollforge", "torch"} & set(sys.modules))]))
"""


def test_onnxruntime_alone_drives_a_plain_env_to_the_logged_return(tmp_path, command, refusal):
    run = fit(tmp_path / "a", TINY["sac"], "--run.total_steps 200 --model.normalize_observations true")
    line = ["export --ckpt_path", last(tmp_path / "a"), "--out"]
    assert "input  observation: float32 [batch, 3]" in command(*line, "policy.onnx")
    with run.config.active():
        seed = seed_for("evaluation")
    output = subprocess.check_output([sys.executable, "-c", DRIVER, "Pendulum-v1", str(seed)])
    assert json.loads(output) == [pytest.approx(summary(tmp_path / "a")["eval_return"], rel=1e-4), []]
    command(*line, "policy.pt2")
    with zipfile.ZipFile("policy.pt2") as archive:
        contents = [(tmp_path / "policy.onnx").read_bytes(), *map(archive.read, archive.namelist())]
    assert not [each for each in contents if b"standalone.py" in each or b"site-packages" in each]
    assert "nothing is ever overwritten" in refusal(*line, "policy.onnx")
    assert "must end in .onnx or .pt2" in refusal(*line, "policy.pt")


def leaves(value):
    if isinstance(value, dict | tuple):
        return [
            leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)
        ]
    return [value]


def runner(path):
    """Return an exported file as a function of a list of arrays."""
    if path.suffix == ".pt2":
        module = torch.export.load(path).module()
        return lambda inputs: [each.numpy() for each in module(*map(torch.from_numpy, inputs))]
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(
        None, {k.name: v for k, v in zip(session.get_inputs(), inputs, strict=True)}
    )


@pytest.mark.parametrize(
    ("algorithm", "env_id", "options", "suffix"),
    [
        ("ppo_h", "toy_envs:Bounds-v0", {}, "pt2"),
        ("xqc", "toy_envs:Bounds-v0", {}, "pt2"),
        ("ppo", "toy_envs:Spaces-v0", {"observations": "nested", "actions": "shifted"}, "onnx"),
        ("ppo", "toy_envs:Spaces-v0", {"observations": "image", "actions": "grid"}, "onnx"),
        ("dex", "rollforge/Spin-v0", {"train": 2}, "onnx"),
        ("her_sac", "rollforge/Reach-v0", {}, "pt2"),
        ("example", "CartPole-v1", {}, "pt2"),
    ],
)
def test_a_hundred_raw_observations_give_the_policys_actions(
    tmp_path, command, algorithm, env_id, options, suffix
):
    paid = "--model.learning_rate 0.01 --run.total_steps 70"
    fit(tmp_path / "a", TINY[algorithm], paid, "--data.env_id", env_id, "--data.env_kwargs", options)
    command("export", TRUST, "--ckpt_path", last(tmp_path / "a"), f"--out policy.{suffix}")
    policy, space = (
        rollforge.load_policy(last(tmp_path / "a"), ["toy_envs", "a2c"]),
        factory_for(env_id, options).spaces[0],
    )
    space.seed(0)
    observations = [space.sample() for _ in range(100)]
    if "desired_goal" in getattr(space, "spaces", ()):
        order = [
            key for key in ("observation", "achieved_goal", "desired_goal", "task") if key in space.spaces
        ]
        observations = [{key: each[key] for key in order} for each in observations]
    columns = [np.array(column) for column in zip(*map(leaves, observations), strict=True)]
    (actions,) = runner(tmp_path / f"policy.{suffix}")(
        [x.astype(np.float32) if x.dtype == float else x for x in columns]
    )
    np.testing.assert_allclose(actions, [policy.act(each) for each in observations], atol=1e-4)


@pytest.mark.parametrize(("algorithm", "suffix"), [("r2d2", "pt2"), ("ngu", "onnx")])
def test_a_recurrent_export_carries_its_state(tmp_path, command, algorithm, suffix):
    fit(tmp_path / "a", TINY[algorithm], "--run.total_steps 200")
    output = command("export --ckpt_path", last(tmp_path / "a"), f"--out policy.{suffix}")
    size = int(re.search(r"input  state: float32 \[batch, (\d+)", output)[1])
    policy, step = rollforge.load_policy(last(tmp_path / "a")), runner(tmp_path / f"policy.{suffix}")
    env, state, reward = gym.make("CartPole-v1"), np.zeros((1, size), np.float32), 0.0
    observation, _ = env.reset(seed=0)
    for _ in range(7):
        expected = policy.act(observation, reward)
        action, state = step([observation[None], np.array([reward], np.float32), state])
        assert action.tolist() == [expected]
        np.testing.assert_allclose(state[0, :16], policy._memory["state"].ravel(), atol=1e-5)
        observation, reward, *_ = env.step(expected)
