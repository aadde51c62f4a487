import contextlib
import io

import batch_envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from running import TINY, assert_identical, fit, last, learned, metrics, summary

import rollforge
from rollforge.datamodules.collector import Collector
from rollforge.envs.base import EnvError
from rollforge.envs.factories.selection import factory_for

MODES = ["NextStep", "SameStep", "Disabled"]
VECTOR = {"vectorization_mode": "vector_entry_point"}
SHORT = f"{TINY['ppo']} --run.total_steps 64"


def sync(mode, **options):
    return {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": mode}, **options}


class FirstAllowed:
    def __init__(self, spec):
        self.spec = spec

    def act(self, inputs, memory, explore):
        action = np.full((len(inputs["is_first"]), self.spec.action_size), 0.1, np.float32)
        if self.spec.discrete:
            action = inputs.get("action_mask", action).argmax(1)
        return {"env_action": action, "action": action}


def chunk_of(env_id, options, steps=12):
    data = rollforge.RolloutDataModule(env_id, options)
    with contextlib.closing(data.make_envs(3)) as envs:
        collector = data._collector_for(envs)
        return *collector.collect(FirstAllowed(data.spec), steps), collector


@pytest.mark.parametrize(
    ("env_id", "options"),
    [*(("Clocks-v0", {"mode": mode}) for mode in MODES), ("TensorClocks-v0", {}), ("TorchClocks-v0", {})],
)
def test_three_step_episodes_give_three_transitions_and_a_return_of_three(env_id, options):
    chunk, episodes, collector = chunk_of(f"batch_envs:{env_id}", options, 9)
    assert chunk["reward"].tolist() == [[1.0] * 9] * 3
    assert chunk["observation"][..., 0].tolist() == [[0, 1, 2] * 3] * 3
    assert torch.equal(chunk["next_observation"], chunk["observation"] + torch.tensor([1, 0, 0]))
    assert (chunk["terminated"] | chunk["truncated"]).tolist() == [[False, False, True] * 3] * 3
    assert chunk["is_first"].tolist() == [[True, False, False] * 3] * 3
    assert [(each["return"], each["length"], each["success"]) for each in episodes] == [(3, 3, 1)] * 9
    assert collector.info_means["t"] == (2, 27)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("toy_envs:Robot-v0", {}),
        ("toy_envs:Talkative-v0", {}),
        ("odd_envs:Trap-v0", {}),
        *(("rollforge/TicTacToe-v0", {"mask": form}) for form in ("observation", "info", "method")),
    ],
)
def test_a_vector_env_gives_the_transitions_of_its_single_envs(mode, env_id, options):
    (ours, _, collector), (single, _, oracle) = (
        chunk_of(env_id, each, 10) for each in (sync(mode, **options), options)
    )
    assert "VectorEnv" in collector.envs.backend and ours.keys() == single.keys()
    ours["truncated"][:, -1] = single["truncated"][:, -1]  # where later steps were dropped
    if mode == "SameStep" and oracle._masked and oracle._masked.action_mask == "method":
        single["next_action_mask"][single["terminated"] | single["truncated"]] = True
    assert_identical(ours.to_dict(), single.to_dict())
    if not ("TicTacToe" in env_id and mode == "NextStep"):  # whose dropped steps count too
        assert collector.info_means == oracle.info_means


@pytest.mark.parametrize(
    ("algorithm", "env_id", "options"),
    [
        ("ppo", "odd_envs:Gripper-v0", sync("NextStep")),
        ("r2d2", "rollforge/TicTacToe-v0", sync("NextStep", mask="info")),
        ("sac", "toy_envs:Robot-v0", sync("NextStep")),
        ("ppo_h", "batch_envs:SavedClocks-v0", {"spread": 2, "length": 5}),
        ("ngu", "CartPole-v1", VECTOR),
    ],
)
def test_masks_images_mixed_actions_and_callbacks_train(tmp_path, algorithm, env_id, options):
    flags = f"--run.total_steps 80 --data.env_id {env_id} --data.env_kwargs"
    fit(tmp_path, TINY[algorithm], flags, options)
    assert any("grad_norm" in name for name in metrics(tmp_path)[-1])


@pytest.mark.parametrize(
    ("algorithm", "env_id", "options"),
    [
        ("ppo", "CartPole-v1", VECTOR),
        ("sac", "batch_envs:SavedClocks-v0", {"spread": 2, "noise": "global"}),
        ("sac", "batch_envs:TorchPendulum-v0", {}),
    ],
)
def test_a_run_resumes_exactly(tmp_path, command, algorithm, env_id, options):
    flags = [TINY[algorithm], f"--data.num_envs 2 --data.env_id {env_id} --data.env_kwargs", options]
    fit(
        tmp_path / "whole",
        *flags,
        "--model.learning_rate_schedule constant" * (algorithm == "ppo"),
        "--run.total_steps 128",
    )
    fit(
        tmp_path / "cut",
        *flags,
        "--model.learning_rate_schedule constant" * (algorithm == "ppo"),
        "--run.total_steps 60",
    )
    command("fit --run.trust batch_envs --run.total_steps 128 --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("env_id", "options", "restored"),
    [
        *(("batch_envs:SavedClocks-v0", {"mode": mode, "spread": 1}, True) for mode in MODES),
        ("Pendulum-v1", sync("NextStep", max_episode_steps=4), True),
        ("awkward_envs:Saved-v0", sync("SameStep"), True),
        ("batch_envs:TorchStack-v0", {}, True),
        ("batch_envs:Clocks-v0", {}, False),
        ("awkward_envs:Wearing-v0", sync("SameStep"), False),
        ("batch_envs:TorchCartPole-v0", {}, False),
    ],
)
def test_a_batch_is_restored_exactly_or_says_that_it_cannot_be(env_id, options, restored):
    factory = factory_for(env_id, options)
    original, other, policy = (
        Collector(factory.make(3), 1),
        Collector(factory.make(3), 2),
        FirstAllowed(factory.spec),
    )
    original.collect(policy, 9)
    torch.save(original.state_dict(), file := io.BytesIO())
    assert other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True)) == restored
    if restored:
        assert_identical(*(each.collect(policy, 12)[0].to_dict() for each in (other, original)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault": "vector"}, "as its reward, which must be one number for each env"),
        ({"fault": "none"}, "gave None as its reward"),
        ({"fault": "size"}, "gave observation the shape [3, 2], in place of [3, 3]"),
        ({"fault": "yes"}, "as its info['success']"),
        ({"fault": "exit"}, "called sys.exit(0)"),
        ({"fault": "raise"}, "raised KeyError"),
        ({"fault": "no final", "mode": "SameStep"}, "without info['final_obs']"),
        ({"declared": False, "mode": "SameStep"}, "set its metadata['autoreset_mode']"),
    ],
)
def test_a_fault_is_named_with_its_step_and_only_the_envs_frames(options, message):
    with pytest.raises(EnvError, match=r"^the batch of Clocks-v0, at its step 3, ") as caught:
        chunk_of("batch_envs:Clocks-v0", options)
    assert message in str(caught.value)
    assert all("batch_envs.py" in line for line in str(caught.value).splitlines() if "File" in line)


def test_samples_of_a_space_follow_the_seed():
    factory = factory_for("awkward_envs:Walk-v0", sync("SameStep", source="a nested space"))
    first, again, other = (factory.make(3).reset(seed)[:, 0] for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert len({*first, *other}) == 6


def test_an_env_may_ignore_the_reset_mask_only_while_its_episodes_end_together():
    options = {"mode": "Disabled", "fault": "no mask"}
    assert len(chunk_of("batch_envs:Clocks-v0", options)[1]) == 12
    with pytest.raises(EnvError, match=r"at its step 3, .* only the envs of options\['reset_mask'\]"):
        chunk_of("batch_envs:Clocks-v0", options | {"spread": 1})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("batch_envs:FixedClocks-v0", "must take an argument num_envs"),
        ("batch_envs:NormalizedClocks-v0", "NormalizeReward, which is part of"),
        ("batch_envs:OnlyBatch-v0", "--run.eval_episodes 0"),
        ("batch_envs:Clocks-v0 --data.num_workers 2", "data.num_workers does not apply"),
        ("batch_envs:Clocks-v0 --data.env_kwargs.num_envs 2", "set data.num_envs"),
        ("batch_envs:Clocks-v0 --data.env_kwargs.max_episode_steps 2", "must keep its own time limit"),
        ("batch_envs:Clocks-v0 --data.env_kwargs.colour 2", "unexpected keyword argument 'colour'"),
        ("batch_envs:Clocks-v0 --data.wrappers [gymnasium.wrappers.ClipAction]", "vector.VectorWrapper"),
        ("Pendulum-v1 --data.env_kwargs.vectorization_mode vector_entry_point", "has no vector_entry_point"),
        ("Pendulum-v1 --data.env_kwargs.vectorization_mode fast", "Invalid vectorization mode"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(refusal, flags, message):
    assert message in refusal("fit", SHORT, "--data.env_id", flags)


def test_hindsight_is_refused_on_a_batch(refusal):
    assert "needs single Gymnasium envs" in refusal("fit", TINY["her"], "--data.env_kwargs", sync("NextStep"))


def test_a_batch_that_can_be_open_only_once_trains_without_evaluation(command):
    assert "Finished" in command("fit", SHORT, "--data.env_id batch_envs:OnlyBatch-v0 --run.eval_episodes 0")


def test_a_vector_env_from_python_with_a_wrapper_is_checked_and_evaluated(command):
    wrapper = {"wrapper": gym.wrappers.vector.ClipReward, "max_reward": 0.5}
    settings = {
        "data.env_id": batch_envs.Clocks,
        "data.wrappers": [wrapper],
        "data.env_kwargs": {"spread": 2},
    }
    settings |= {"data.num_envs": 2, "data.chunk_steps": 8, "model.batch_size": 16, "data.num_eval_envs": 2}
    scores = summary(rollforge.fit("ppo/pendulum", settings | {"run.total_steps": 16}))
    assert (scores["eval_return"], scores["eval_length"]) == (2, 4)
    assert "new episodes" in command("check --data.env_id batch_envs:Clocks-v0")


def test_a_picture_is_that_of_the_first_env():
    with contextlib.closing(factory_for("CartPole-v1", VECTOR).make_filmed(0)) as envs:
        envs.reset(0)
        assert envs.render().shape == (400, 600, 3)


def test_ppo_learns_gymnasiums_vector_cartpole(tmp_path):
    flags = "--data.num_envs 128 --model.batch_size 512 --run.total_steps 5e4 --run.eval_every null"
    fit(tmp_path, "--config ppo/cartpole_vector --model.compile false", flags)
    assert summary(tmp_path)["eval_return"] > 150  # random actions earn 22
