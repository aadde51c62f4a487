"""The envs here raise an error at any illegal action."""

import contextlib

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from running import TINY, TRUST, assert_identical, fit, last, learned

import rollforge
from rollforge.datamodules.collector import Collector
from rollforge.envs.spaces.masks import MaskReader

GAME = "--data.env_id rollforge/TicTacToe-v0 --data.env_kwargs.mask"
MEMORY = "--model.actor.memory gru --model.actor.memory_size 8 --model.sequence_steps 4"


@pytest.mark.parametrize(
    ("algorithm", "form", "flags"),
    [
        ("ppo", "observation", "--model.actor.inputs [board]"),
        ("ppo", "info", MEMORY),
        ("dqn", "info", ""),
        ("r2d2", "method", "--model.eval_epsilon 0.5"),
    ],
)
def test_no_illegal_action_in_training_evaluation_or_the_export(tmp_path, command, algorithm, form, flags):
    fit(tmp_path / "a", TINY[algorithm], GAME, form, flags, "--run.total_steps 128 --run.eval_episodes 10")
    command("export --ckpt_path", last(tmp_path / "a"), "--out policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), rollforge.load_policy(last(tmp_path / "a"))
    env, inputs = gym.make("rollforge/TicTacToe-v0", mask=form), session.get_inputs()
    for seed in range(20):
        (seen, _), ended = env.reset(seed=seed), False
        known = {each.name: np.zeros([1, *each.shape[1:]], np.float32) for each in inputs}
        policy.reset()
        while not ended:
            board = seen["board"] if form == "observation" else seen
            mask = board[None] == 0
            known |= {"observation": board[None], "observation.board": board[None]}
            known |= {"action_mask": mask, "observation.action_mask": mask.astype(np.float32)}
            action, *state = session.run(None, {each.name: known[each.name] for each in inputs})
            known |= dict(zip(["state"], state, strict=False))
            assert action[0] == policy.act(seen, action_mask=None if form == "observation" else mask[0])
            seen, _, ended, *_ = env.step(action[0])


def test_a_mixed_action_is_exported_part_by_part(tmp_path, command):
    fit(tmp_path / "a", TINY["ppo_mixed"], "--run.total_steps 64")
    command("export", TRUST, "--ckpt_path", last(tmp_path / "a"), "--out policy.onnx")
    session, env = onnxruntime.InferenceSession("policy.onnx"), gym.make("odd_envs:Gripper-v0")
    policy, (seen, _) = rollforge.load_policy(last(tmp_path / "a"), ["odd_envs"]), env.reset(seed=0)
    for _ in range(30):
        outputs = session.run(None, {f"observation.{key}": x[None].astype("f") for key, x in seen.items()})
        action = {each.name[7:]: x[0] for each, x in zip(session.get_outputs(), outputs, strict=True)}
        for key, part in policy.act(seen).items():
            np.testing.assert_allclose(action[key], part, atol=1e-5)
        seen, *_ = env.step(action)


@pytest.mark.parametrize("algorithm", ["ppo_h", "r2d2"])
def test_a_resume_in_the_middle_of_a_game_is_exact(tmp_path, algorithm):
    windows = "--model.h_term.window_steps 2" * (algorithm == "ppo_h")
    flags = f"{TINY[algorithm]} {GAME} info {windows}"
    fit(tmp_path / "whole", flags, "--run.total_steps 256")
    fit(tmp_path / "cut", flags, "--run.total_steps 128")
    fit(None, "--ckpt_path", last(tmp_path / "cut"), "--run.total_steps 256")
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_final_state_has_its_own_mask(workers):
    data, ppo = rollforge.RolloutDataModule("odd_envs:Trap-v0", num_workers=workers), rollforge.PPO()
    ppo.attach(data)
    with contextlib.closing(data.make_envs(2)) as envs:
        chunk, _ = Collector(envs, 0, spec=data.spec).collect(ppo, 4)
    assert chunk["next_action_mask"][0, :, 1].tolist() == [False, False, True, False]
    assert not chunk["action_mask"][..., 1].any()
    assert chunk["log_prob"].abs().max() == 0


def test_r2d2s_targets_ignore_the_value_of_an_illegal_action(tmp_path):
    flags = "--data.env_id odd_envs:Trap-v0 --model.value_rescale null --run.total_steps 60"
    agent = fit(tmp_path, TINY["r2d2"], flags, "--model.learning_rate 1e-12").model
    batch = dict(agent.sample_sequences(0).items())
    errors = []
    for bias in (10.0, 100.0):  # a duelling head: the legal actions' values stay as they are
        for network in (agent.network, agent.target_network):
            network.advantage.output_layer.bias.data = torch.tensor([0.0, 0.0, bias])
            network.value.output_layer.bias.data.fill_(bias / 3)
        errors.append(agent.update(torch.empty(agent.batch_size), **batch)["td_error"].item())
    assert errors[0] == pytest.approx(errors[1], abs=1e-3)


def test_gymnasiums_nested_masks():
    space = spaces.Dict(arm=spaces.Box(0, 1), tool=spaces.MultiDiscrete([2, 3]))
    mask = {"arm": None, "tool": (np.array([0, 1], np.int8), np.array([1, 0, 0], np.int8))}
    assert space.sample(mask)["tool"].tolist() == [1, 0]
    assert MaskReader(space).one(mask).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("flags", ["", "--data.env_kwargs.vectorization_mode sync"])
def test_a_dict_of_masks_is_read_by_its_keys(tmp_path, flags):
    fit(tmp_path, TINY["ppo"], "--data.env_id odd_envs:Turret-v0 --run.total_steps 64", flags)
    policy, env = rollforge.load_policy(last(tmp_path), ["odd_envs"]), gym.make("odd_envs:Turret-v0")
    for seed in range(5):
        seen, info = env.reset(seed=seed)
        assert policy.act(seen, **info) == env.action_space.sample(info["action_mask"])


def test_the_newest_of_a_stack_of_masks_counts(tmp_path):
    wrappers = [{"wrapper": "gymnasium.wrappers.FrameStackObservation", "stack_size": 3}]
    fit(tmp_path, TINY["ppo"], GAME, "observation --run.total_steps 64 --data.wrappers", wrappers)
    policy = rollforge.load_policy(last(tmp_path))
    env = gym.wrappers.FrameStackObservation(gym.make("rollforge/TicTacToe-v0", mask="observation"), 3)
    for seed in range(5):
        (seen, _), ended = env.reset(seed=seed), False
        while not ended:
            action = policy.act(seen)
            assert seen["action_mask"][-1, action]
            seen, _, ended, *_ = env.step(action)


def test_what_is_said_of_masks(command, refusal):
    assert "Only the actions that info['action_mask'] allows" in command("check", GAME, "info")
    line = f"fit {TINY['example']} --data.env_id Taxi-v4 --run.total_steps 20 --run.dir a"
    assert "info['action_mask'] is ignored" in command(line)
    assert "action_masks() does not exist" in refusal(
        "fit", TINY["ppo"], GAME, "info --data.action_mask method"
    )
    blocked = "--data.env_kwargs.blocked true --run.dir b"
    assert "env 0 allows no action" in refusal("fit", TINY["ppo_mixed"], blocked, writes=True)
