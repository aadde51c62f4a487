"""No default depends on the units of rewards or observations."""

import pytest
import torch
from running import QUICK, fit

SMALL = {
    "PPO": "--data.num_envs 2 --data.chunk_steps 32 --model.epochs 2",
    "SAC": "--data.warmup_steps 100 --model.batch_size 16",
    "XQC": "--data.warmup_steps 100 --model.batch_size 16",
    "MBSAC": "--data.warmup_steps 100 --model.batch_size 16 --trainer.callbacks.hidden_sizes [8] "
    "--trainer.callbacks.max_epochs 1",
}


def actor_after_training(folder, algorithm, flags="", **units):
    task = f"--model {algorithm} --data.env_id toy_envs:PendulumInUnits-v0 --run.total_steps 128"
    run = fit(folder, task, QUICK, SMALL[algorithm], flags, "--seed_everything 1 --data.env_kwargs", units)
    return torch.cat([each.flatten() for each in run.model.actor.parameters()])


@pytest.mark.parametrize("algorithm", SMALL)
def test_the_unit_of_rewards_changes_nothing(tmp_path, algorithm):
    """Powers of two scale floats without rounding, so the runs can be compared closely."""
    small, large = (actor_after_training(tmp_path / str(n), algorithm, reward=2.0**n) for n in (-20, 20))
    torch.testing.assert_close(small, large)


@pytest.mark.parametrize("algorithm", ["SAC", "XQC"])
def test_the_unit_of_observations_changes_nothing(tmp_path, algorithm):
    small, large = (actor_after_training(tmp_path / str(n), algorithm, observation=2.0**n) for n in (-20, 20))
    torch.testing.assert_close(small, large)


def test_a_fixed_temperature_is_in_the_envs_units(tmp_path):
    fixed = "--model.learn_temperature false --model.temperature"
    plain = actor_after_training(tmp_path / "a", "SAC", f"{fixed} 1", reward=1.0)
    both = actor_after_training(tmp_path / "b", "SAC", f"{fixed} 64", reward=64.0)
    rewards_alone = actor_after_training(tmp_path / "c", "SAC", f"{fixed} 1", reward=64.0)
    assert (plain - both).abs().mean() < 0.01 * (plain - rewards_alone).abs().mean()
