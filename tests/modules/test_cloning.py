import gymnasium as gym
import numpy as np
import pytest
from running import QUICK, TINY_PPO, fit, last, metrics, summary
from tricky_envs import Slider

import rollforge
from rollforge.datamodules.demonstrations.files import read_demonstrations

SMALL = "--model.hidden_sizes [16]"


def cloning(env, episodes, *flags):
    """Return the flags that clone these episodes, each a dict of arrays."""
    for index, arrays in enumerate(episodes):
        np.savez(f"{index}.npz", **arrays)
    source = {"source": "files", "path": ".", "demonstrator": None}
    quick = "--run.total_steps 200 --model.learning_rate 0.03 --data.env_kwargs.max_episode_steps 40"
    return [
        f"--config bc/hopper {QUICK} {SMALL} {quick} --data.env_id {env} --model.best_share 1",
        *flags,
        "--model.demonstrations",
        source,
    ]


def swings(gain=1.5):
    observations = np.random.default_rng(0).uniform(-1, 1, (400, 3))
    return {"observations": observations, "actions": gain * observations[:, :1]}


def torque(folder):
    return rollforge.load_policy(last(folder)).act(np.array([0.6, 0, 0], np.float32))[0]


def test_a_clone_acts_in_the_envs_units_and_starts_drex(tmp_path):
    fit(tmp_path / "bc", *cloning("Pendulum-v1", [swings()]))
    assert torque(tmp_path / "bc") == pytest.approx(0.9, abs=0.1)
    source = {"source": "noise", "path": "bc", "episodes": 2, "noise_levels": [0, 1]}
    flags = "--data.env_id Pendulum-v1 --data.env_kwargs.max_episode_steps 40 --run.total_steps 64"
    fit(
        tmp_path / "drex",
        f"--config trex/point_mass {TINY_PPO} {flags} --trainer.callbacks.pairs 64",
        "--trainer.callbacks.demonstrations",
        source,
    )
    best = read_demonstrations("drex/demonstrations")[0]
    assert best.name == "noise-0-000" and best.actions.shape == (40, 1)


def test_the_best_share_leaves_the_worse_episodes_out(tmp_path):
    episodes = [swings(gain) | {"rewards": np.full(400, gain)} for gain in (1.5, -1.5)]
    fit(tmp_path / "a", *cloning("Pendulum-v1", episodes, "--model.best_share 0.5"))
    assert torque(tmp_path / "a") == pytest.approx(0.9, abs=0.1)


def test_discrete_actions_are_cloned_from_a_controller(tmp_path):
    env, episodes = gym.make("CartPole-v1"), []
    for seed in range(10):
        observations, actions = [env.reset(seed=seed)[0]], []
        for _ in range(40):
            actions.append(int(observations[-1][2] + 0.5 * observations[-1][3] > 0))
            observations.append(env.step(actions[-1])[0])
        episodes.append({"observations": observations, "actions": actions})
    fit(tmp_path / "a", *cloning("CartPole-v1", episodes))
    assert summary(tmp_path / "a")["eval_return"] == 40


@pytest.mark.parametrize(
    ("actions", "reason"),
    [
        (None, "0 has no array named actions"),
        (np.zeros((400, 2)), "actions of size 2, but the env's have size 1"),
        (np.zeros(7), "400 steps but 7 actions"),
        (np.full(400, np.nan), "NaN or infinite actions, first in row 0"),
        (np.full(400, None), "pickled objects as actions"),
    ],
)
def test_actions_that_cannot_be_cloned_are_refused(refusal, actions, reason):
    arrays = {"observations": np.zeros((400, 3))} | ({} if actions is None else {"actions": actions})
    assert reason in refusal("fit", *cloning("Pendulum-v1", [arrays]))


@pytest.mark.parametrize("form", ["observation", "info"])
def test_a_move_that_the_mask_forces_teaches_nothing(tmp_path, form):
    moves = np.arange(9)
    boards, masks = 1 - np.eye(9), np.eye(9)
    seen = {"board": boards, "action_mask": masks} if form == "observation" else {"obs": boards}
    flags = f"--data.env_kwargs.mask {form} --run.total_steps 8 --data.chunk_steps 2"
    episode = seen | {"actions": moves, "action_mask": masks}
    fit(tmp_path / "a", *cloning("rollforge/TicTacToe-v0", [episode], flags))
    assert metrics(tmp_path / "a")[-1]["loss/cloning"] == 0


def test_cloning_steps_no_env_and_a_resume_reads_the_same_files_again(tmp_path, refusal):
    episode = {"observations": np.zeros((20_000, 1)), "actions": np.zeros(20_000)}
    flags = "--data RolloutDataModule --data.chunk_steps 2 --run.total_steps 16 --run.eval_episodes 0"
    Slider.calls.clear()
    counted = "--model.updates_per_step 0.5 --trainer.callbacks+ probes.Updates"
    (updates,) = fit(tmp_path / "a", *cloning("tricky_envs:Slider-v0", [episode], flags, counted)).callbacks
    assert Slider.calls == ["make"]
    assert [len(each) for each in updates.iterations] == [4, 4]
    assert last(tmp_path / "a").stat().st_size < 100_000
    resume = [
        "--run.trust tricky_envs --run.trust probes --run.total_steps 32 --ckpt_path",
        last(tmp_path / "a"),
    ]
    (tmp_path / "0.npz").rename(tmp_path / "0.kept")
    np.savez("0.npz", **episode | {"actions": np.ones(20_000)})
    assert "have changed: put them back" in refusal("fit", *resume)
    (tmp_path / "0.kept").replace(tmp_path / "0.npz")
    assert fit(None, *resume).data.env_steps == 32
