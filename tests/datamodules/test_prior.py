import gymnasium as gym
import numpy as np
import pytest
import torch
from running import TINY, assert_identical, config, fit, last, learned

from rollforge.training.run import Run

MARK = 77.0
"""The reward of every recorded step."""


def record(path, env_id, episodes=2, **env_kwargs):
    env, rows = gym.make(env_id, **env_kwargs), []
    env.action_space.seed(0)
    for seed in range(episodes):
        (seen, _), ended = env.reset(seed=seed), False
        while not ended:
            action = env.action_space.sample()
            reached, _, terminated, truncated, _ = env.step(action)
            row = {"actions": action, "rewards": MARK, "terminals": terminated, "timeouts": truncated}
            for name, value in (("observations", seen), ("next_observations", reached)):
                parts = value.items() if isinstance(value, dict) else [("", value)]
                row |= {f"{name}.{key}".rstrip("."): np.copy(part) for key, part in parts}
            rows.append(row)
            seen, ended = reached, terminated or truncated
    np.savez(path, **{name: np.array([row[name] for row in rows]) for name in rows[0]})


def prior_of(tmp_path, **arrays):
    """Return the steps of a Pendulum recording of five rows, whose time limit is 3."""
    time = np.arange(5.0)
    rows = {"observations": time[:, None] * np.ones(3), "actions": np.ones((5, 1)), "rewards": time}
    np.savez(tmp_path / "a.npz", **rows | arrays)
    run = Run(config(TINY["sac"], "--data.env_kwargs.max_episode_steps 3 --data.prior a.npz"))
    return run.data.prior_replay


@pytest.mark.parametrize(
    ("arrays", "steps"),
    [
        ({"terminals": [0, 1, 0, 0, 0]}, [(0, 1), (1, None), (2, 3), (3, 4)]),
        ({"timeouts": [0, 1, 0, 0, 0], "terminals": [0, 0, 0, 0, 1]}, [(0, 1), (2, 3), (3, 4), (4, None)]),
        ({"dones": [0, 1, 0, 0, 1]}, [(0, 1), (1, None), (2, 3), (3, 4)]),
        ({"dones": [0, 1, 0, 0, 1], "timeouts": [0, 1, 0, 0, 1]}, [(0, 1), (2, 3), (3, 4)]),
        ({"rewards": [0, 1, 2, 3], "actions": np.ones((4, 1))}, [(0, 1), (1, 2), (2, 3), (3, 4)]),
        (
            {"timeouts": [0, 1, 0, 0, 1], "next_obs": np.array([[1], [9], [3], [8], [7]]) * np.ones(3)},
            [(0, 1), (1, 9), (2, 3), (3, 8), (4, 7)],
        ),
    ],
    ids=[
        "terminal",
        "timeout",
        "done at the time limit",
        "done by timeout",
        "final observation",
        "next ones",
    ],
)
def test_only_a_termination_ends_the_value_and_no_step_spans_two_episodes(tmp_path, arrays, steps):
    replay = prior_of(tmp_path, **arrays)
    rows = replay[:]
    found = [(x["reward"].item(), None if x["terminated"] else x["next_observation"][0].item()) for x in rows]
    assert found == steps
    assert (rows["action"] == 0.5).all()  # Pendulum's bounds are -2 and 2
    first, second = replay.sample_windows((99,), 2, torch.Generator())
    assert (first["next_observation"] == second["observation"])[first["continues"]].all()


@pytest.mark.parametrize(
    ("algorithm", "env_id"), [("xqc", "Pendulum-v1"), ("dqn", "CartPole-v1"), ("her", "rollforge/Reach-v0")]
)
def test_half_of_each_batch_is_recorded_and_a_resume_is_exact(tmp_path, command, algorithm, env_id):
    record("a.npz", env_id, max_episode_steps=30)
    flags = f"{TINY[algorithm]} --data.env_id {env_id} --data.prior a.npz --run.eval_episodes 0"
    flags += {"dqn": " --model.learning_rate_schedule constant --model.epsilon_steps 9"}.get(algorithm, "")
    model = fit(tmp_path / "whole", flags, "--run.total_steps 80").model
    recorded, live = (
        x.sample((4000,), torch.Generator()) for x in (model.data.prior_replay, model.data.replay)
    )
    drawn = model._transitions((3, 8))["action"].reshape(3, 8, 1, -1)
    assert (drawn[:, 4:] == recorded["action"].view(4000, -1)).all(-1).any(-1).all()
    assert (drawn[:, :4] == live["action"].view(4000, -1)).all(-1).any(-1).all()
    assert model._transitions((99, 8))["reward"].ge(MARK).any(0).tolist() == [False] * 4 + [True] * 4

    fit(tmp_path / "cut", flags, "--run.total_steps 60")
    if algorithm != "dqn":  # its importance weights follow the budget
        command("fit --run.total_steps 80 --ckpt_path", last(tmp_path / "cut"))
        assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


def test_a_callback_changes_both_halves_once_and_the_normaliser_covers_both(tmp_path):
    np.savez("a.npz", observations=np.full((9, 4), 100.0), actions=np.ones(8), rewards=np.full(8, -MARK))
    flags = "--data.prior a.npz --model.n_step 1 --trainer.callbacks+ AtariProtocol --run.total_steps 40"
    model = fit(tmp_path / "a", TINY["dqn"], flags).model
    assert model._transitions((1, 4))["reward"].tolist() == [[1, 1, -1, -1]]
    assert model.normalizer.shift.tolist() == pytest.approx([50] * 4, abs=1)


def test_collected_episodes_serve_whole_and_a_changed_recording_is_refused(tmp_path, command, refusal):
    flags = f"{TINY['sac']} --data.env_kwargs.max_episode_steps 5 --run.total_steps 10"
    fit(tmp_path / "a", flags)
    command("collect --episodes 3 --out played --ckpt_path", last(tmp_path / "a"))
    assert len(fit(tmp_path / "b", flags, "--data.prior played").data.prior_replay) == 15
    next((tmp_path / "played").iterdir()).unlink()
    assert "does not hold the steps" in refusal("fit --run.total_steps 20 --ckpt_path", last(tmp_path / "b"))


@pytest.mark.parametrize(
    ("algorithm", "flags", "message"),
    [
        ("sac", "--data.prior bare.npz", "has no array named rewards"),
        ("sac", "--data.prior nowhere", "are not a folder"),
        ("sac", "--data.prior a.npz --model.actor.memory gru", "cannot be combined with a memory"),
        ("mbpo", "--data.prior a.npz", "takes no data.prior"),
    ],
)
def test_a_prior_that_cannot_be_used(refusal, algorithm, flags, message):
    record("a.npz", "Pendulum-v1", max_episode_steps=3)
    np.savez("bare.npz", observations=np.zeros((3, 3)), actions=np.zeros((3, 1)))
    assert message in refusal("fit", TINY[algorithm], flags)
