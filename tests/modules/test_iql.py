import csv
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from running import QUICK, TINY, assert_identical, config, fit, last, learned, metrics, summary
from tensordict import TensorDict
from tensordict.nn import ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential, TensorDictModule
from torch import nn
from torchrl.objectives import IQLLoss

import rollforge
from rollforge.modules.iql import advantage_weight, expectile_loss
from rollforge.training.run import Run

SMALL = f"--model IQL {QUICK} --model.hidden_sizes [32] --model.batch_size 64 --model.compile true"


def test_the_value_settles_at_the_expectile_and_weights_are_capped():
    values = torch.linspace(0, 1, 101)
    losses = expectile_loss(torch.tensor([[0.0], [1.0]]) - values, 0.7).sum(0)
    assert values[losses.argmin()].item() == pytest.approx(0.7)
    assert advantage_weight(torch.tensor([0.5, 2, 1e9]), 3).tolist() == pytest.approx(
        [4.482, 100, 100], abs=1e-3
    )
    assert advantage_weight(torch.tensor([-5.0, 5]), 0).tolist() == [1, 1]


class Function(nn.Module):
    """A function of our networks, with the one parameter that TorchRL needs."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.zero = nn.Parameter(torch.zeros(()))

    def forward(self, *inputs):
        return self.function(*inputs)


def test_the_losses_are_torchrls():
    raw = "--model.normalize_rewards false --model.normalize_observations false --model.gamma 0.9"
    model = Run(config(TINY["iql"], raw)).model
    seen, reached, action, reward = (
        torch.randn(32, 3),
        torch.randn(32, 3),
        torch.randn(32, 1),
        torch.randn(32),
    )
    terminated = torch.rand(32) < 0.3

    def module(function, inputs, *outputs):
        return TensorDictModule(Function(function), inputs, [*outputs])

    def critic(member):
        values = lambda x, a: model.q_values(model.critics, x, a)[member, :, None]  # noqa: E731
        return module(values, ["observation", "action"], "state_action_value")

    def least(x, a):
        return model.q_values(model.critics, x, a).amin(0)[:, None]

    def theirs(q):
        actor = ProbabilisticTensorDictSequential(
            module(lambda x: (model.actor(x), torch.ones(32, 1)), ["observation"], "loc", "scale"),
            ProbabilisticTensorDictModule(
                ["loc", "scale"],
                ["action"],
                distribution_class=lambda loc, scale: torch.distributions.Independent(
                    torch.distributions.Normal(loc, scale), 1
                ),
            ),
        )
        value = module(lambda x: model.value(x), ["observation"], "state_value")
        loss = IQLLoss(
            actor,
            q,
            value,
            num_qvalue_nets=1,
            loss_function="l2",
            temperature=3.0,
            expectile=0.7,
            deactivate_vmap=True,
        )
        loss.make_value_estimator(gamma=0.9)
        ends = terminated[:, None]
        after = {"observation": reached, "reward": reward[:, None], "done": ends, "terminated": ends}
        return loss(TensorDict({"observation": seen, "action": action, "next": after}, [32]))

    ours = model.losses(seen, action, reward, reached, terminated)
    both = theirs(module(least, ["observation", "action"], "state_action_value"))
    torch.testing.assert_close(ours["loss/value"], both["loss_value"])
    torch.testing.assert_close(ours["loss/actor"], both["loss_actor"])
    torch.testing.assert_close(
        ours["loss/critic"], sum(theirs(critic(each))["loss_qvalue"] for each in (0, 1))
    )


def delayed_reward(path, discrete, unit=1.0):
    """Random first moves, of which the high ones pay a step later. Cloning would take the middle."""
    random = np.random.default_rng(0)
    first = random.integers(1, 4, 400) if discrete else random.uniform(0, 4, 400)
    np.savez(
        path,
        observations=unit * np.stack([np.zeros(400), 1 + first], 1).ravel(),
        actions=np.stack([first, first[::-1]], 1).ravel() * (1 if discrete else unit),
        rewards=unit * np.stack([np.zeros(400), first], 1).ravel(),
        terminals=np.tile([False, True], 400),
    )


@pytest.mark.parametrize(("discrete", "unit"), [(True, 1), (False, 1e-3), (False, 1e4)])
def test_it_beats_its_recording_in_any_units_and_acts_once_that_is_gone(tmp_path, discrete, unit):
    delayed_reward("log.npz", discrete, unit)
    fit(tmp_path / "a", SMALL, "--data.path log.npz --run.total_steps 600 --model.learning_rate 0.01")
    Path("log.npz").unlink()
    action = rollforge.load_policy(tmp_path / "a").act(np.zeros(1))
    assert action == 3 if discrete else 3.2 < action[0] / unit <= 4
    row = metrics(tmp_path / "a")[-1]
    assert row["env_steps"] == 600 and row["held_out/q_value"] == pytest.approx(row["q_value"], rel=0.2)
    assert (
        summary(tmp_path / "a")["eval_return"] is None and summary(tmp_path / "a")["departure_share"] > 0.25
    )


def test_without_an_env_it_resumes_exports_and_is_tested_in_one_later(tmp_path, command, refusal):
    shutil.copy(Path(__file__).parents[1] / "support/swings.npz", "log.npz")
    flags = f"{SMALL} --data.path log.npz --data.chunk_steps 5 --model.learning_rate_schedule constant"
    (updates,) = fit(
        tmp_path / "whole",
        flags,
        "--run.total_steps 20 --model.compile false",
        "--trainer.callbacks+ probes.Updates",
    ).callbacks
    assert sum(map(len, updates.iterations)) == 20
    said = command("fit", flags, "--run.total_steps 10 --model.compile false --run.dir cut")
    assert (
        "90 recorded steps in 10 episodes (9 steps held out)" in said and "leaves the recorded action" in said
    )
    Path("log.npz").rename("moved.npz")
    resume = ["fit --run.total_steps 20 --ckpt_path", last(tmp_path / "cut")]
    with np.load("moved.npz") as arrays:
        np.savez("other.npz", **dict(arrays) | {"rewards": arrays["rewards"] + 1})
    assert "does not hold the steps" in refusal(*resume, "--data.path other.npz")
    command(*resume, "--data.path moved.npz")
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))

    Path("moved.npz").unlink()
    command("export --out policy.pt2 --ckpt_path", last(tmp_path / "cut"))
    seen = torch.randn(5, 3)
    (exported,) = torch.export.load("policy.pt2").module()(seen)
    np.testing.assert_allclose(exported, rollforge.load_policy("cut").act_batch(seen.numpy()), atol=1e-6)
    assert rollforge.IQL.load_from_checkpoint(last(tmp_path / "cut")).spec.action_size == 1
    assert "no env to play in" in refusal("test --ckpt_path", last(tmp_path / "cut"))
    env = {"data.env_id": "Pendulum-v1", "data.env_kwargs.max_episode_steps": 5}
    assert list(rollforge.evaluate("cut", 1, overrides=env).lengths) == [5]


class Bonus(Callback):
    def on_chunk(self, algorithm, chunk):
        chunk["reward"] += 1000


def test_callbacks_change_recorded_rewards_and_no_held_out_step_is_learned_from(tmp_path):
    episode = np.arange(100) // 10
    np.savez("log.npz", obs=episode, actions=np.arange(100) % 2, rewards=np.zeros(100), episode_id=episode)
    settings = {"model": "IQL", "data.path": "log.npz", "run.total_steps": 100, "run.dir": "a"}
    rollforge.fit(overrides=settings | {"model.hidden_sizes": [4], "trainer.callbacks": [Bonus()]})
    row = metrics(tmp_path / "a")[-1]
    assert [row["q_value"], row["held_out/q_value"]] == pytest.approx([1e5, 1e5], rel=1e-3)
    assert row["held_out/loss/critic"] < 10
    with Path("a/departures.csv").open() as file:
        reported = {int(each["row"]) // 10 for each in csv.DictReader(file)}
    data = Run(config(SMALL, "--data.path log.npz")).data
    assert reported == {4} and set(episode[data.training_steps]) == set(range(10)) - {4}


@pytest.mark.parametrize(
    ("actions", "flags", "expected"),
    [
        ([1, 3, 2], "", gym.spaces.Discrete(4)),
        ([-1, 1, 1], "", gym.spaces.Discrete(3, start=-1)),
        ([[0, 1], [2, 0], [1, 1]], "", gym.spaces.MultiDiscrete([3, 2])),
        ([0.5, 3, 2], "", gym.spaces.Box(0.5, 3, (1,))),
        ([0, 300, 2], "--data.discrete_actions false", gym.spaces.Box(0, 300, (1,))),
        ([0, 3, 2], "--data.action_bounds [-1,5]", gym.spaces.Box(-1, 5, (1,))),
        ([0, 300, 2], "", "whole numbers from 0 to 300: set --data.discrete_actions"),
        ([0, 9, 2], "--data.action_bounds [-1,5]", "row 1: action 0 is 9, but its bounds are -1 to 5"),
        ([0, 1, 2], "--run.stop_return 1", "need evaluation, and so data.env_id"),
    ],
)
def test_the_actions_space_comes_from_the_data(refusal, actions, flags, expected):
    np.savez("log.npz", obs=np.zeros(3), actions=actions, rewards=np.zeros(3))
    if isinstance(expected, str):
        assert expected in refusal("fit", SMALL, "--data.path log.npz", flags)
    else:
        assert Run(config(SMALL, "--data.path log.npz", flags)).data.factory.spaces[1] == expected


def test_images_parts_and_masks_need_no_env(tmp_path):
    frames, masks = np.random.default_rng(0).integers(0, 255, (9, 36, 36, 3), np.uint8), np.eye(3)[[1] * 9]
    parts = {"obs.camera": frames, "obs.speed": np.arange(9.0), "action_mask": masks}
    np.savez("log.npz", **parts, actions=np.ones(9), rewards=np.ones(9))
    fit(
        tmp_path / "a",
        SMALL,
        "--data.path log.npz --model.batch_size 2 --data.chunk_steps 2 --run.total_steps 2",
    )
    seen = {"camera": frames[0], "speed": np.ones(1)}
    assert rollforge.load_policy("a").act(seen, action_mask=[0, 0, 1]) == 2
