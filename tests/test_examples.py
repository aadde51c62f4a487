"""The examples of other algorithms and networks learn. `td3` is in the conformance suite too."""

import ast

import gymnasium as gym
import onnxruntime
import pytest
from running import ROOT, assert_identical, fit, last, metrics, summary

import rollforge

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_imports_only_public_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rollforge"):
            assert node.module == "rollforge" and {each.name for each in node.names} <= set(rollforge.__all__)


def test_td3_solves_pendulum(tmp_path):
    fit(tmp_path, "--config", EXAMPLES / "td3.yaml", "--run.stop_return -250")
    assert metrics(tmp_path)[0]["eval_return"] < -1000 and summary(tmp_path)["eval_return"] >= -250


def test_a_torchrl_loss_trains_on_our_replay_and_resumes_exactly(tmp_path):
    flags = ["--config", EXAMPLES / "torchrl_ddpg.yaml", "--data.env_id toy_envs:Echo-v0 --model.gamma 0"]
    flags.append("--data.warmup_steps 100 --run.eval_episodes 2")
    whole = fit(tmp_path / "whole", *flags, "--run.total_steps 400").model
    assert (
        metrics(tmp_path / "whole")[0]["eval_return"] < -10
        and summary(tmp_path / "whole")["eval_return"] > -3
    )
    fit(tmp_path / "cut", *flags, "--run.total_steps 380")
    trust = "--run.trust torchrl_ddpg --run.trust toy_envs"
    resumed = fit(None, trust, "--run.total_steps 400 --ckpt_path", last(tmp_path / "cut")).model
    assert_identical(*([*each.parameters(), *each.buffers()] for each in (resumed, whole)))


def test_a_cnn_that_only_a_config_names_learns_catch_and_exports_to_onnx(tmp_path, command):
    fit(tmp_path / "a", "--config ppo/catch --config", EXAMPLES / "eye.yaml", "--run.stop_return 0.95")
    command("export --out policy.onnx --run.trust eye --ckpt_path", last(tmp_path / "a"))
    session, env, caught = onnxruntime.InferenceSession("policy.onnx"), gym.make("rollforge/Catch-v0"), 0
    for seed in range(100):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            (action,) = session.run(None, {"observation": observation[None]})
            observation, reward, done, *_ = env.step(action[0])
        caught += reward
    assert metrics(tmp_path / "a")[0]["eval_return"] < 0.4 and caught >= 85
