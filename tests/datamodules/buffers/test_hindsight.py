import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, fit
from tensordict import TensorDict

from rollforge.common.io.metrics_file import read_metrics
from rollforge.datamodules.buffers.hindsight import HindsightBuffer
from rollforge.envs.base import EnvError, EnvSpec
from rollforge.envs.goals import GoalRules, rules_of
from rollforge.envs.spaces.groups import goal_groups
from rollforge.envs.tasks.toy import Reach


def filled(lengths, slots, strategy="future", tasks=1, piece=4):
    """The state is the episode's length, and its step t achieves 1000 * episode + t."""
    spec = EnvSpec(
        4,
        1,
        False,
        max_episode_steps=max(lengths),
        goal_size=1,
        tasks=("a", "b", "c")[:tasks],
        groups=goal_groups(2 - bool(tasks), 1, tasks),
    )
    rules = GoalRules(lambda a, b: (a == b)[:, 0] - 1.0)
    buffer = HindsightBuffer(spec, slots, strategy, 0.8, rules, torch.Generator())
    now = torch.tensor(
        [[n, 1000 * e + t, -1, e % tasks] for e, n in enumerate(lengths) for t in range(n)]
    ).float()
    t, none = now[:, 1] % 1000, torch.zeros(len(now))
    rows = {"observation": now, "next_observation": now + torch.tensor([0, 1, 0, 0]), "action": none[:, None]}
    rows |= {
        "reward": none - 1,
        "is_first": t == 0,
        "truncated": t + 1 == now[:, 0],
        "terminated": none.bool(),
    }
    for chunk in TensorDict(rows, [len(now)]).split(piece):
        buffer.add(chunk[None])
    return buffer


@given(st.lists(st.integers(1, 5), min_size=1, max_size=12), st.sampled_from(["future", "final", "episode"]))
def test_every_goal_comes_from_its_own_episode_in_a_wrapped_buffer(lengths, strategy):
    buffer = filled(lengths, 3, strategy)
    batch = buffer.sample((300,), torch.Generator())
    length, achieved, goal, _ = batch["observation"].T
    new = goal >= 0
    assert buffer.filled.tolist() == [min(3, len(lengths))] == [len((achieved // 1000).unique())]
    assert torch.equal(batch["next_observation"], batch["observation"] + torch.tensor([0, 1, 0, 0]))
    assert torch.equal(batch["reward"], (goal == achieved + 1).float() - 1)
    earliest = {"future": achieved % 1000 + 1, "final": length, "episode": 1}[strategy]
    assert ((goal // 1000 == achieved // 1000) & (goal % 1000 >= earliest) & (goal % 1000 <= length))[
        new
    ].all()


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6))
def test_a_window_keeps_one_goal_and_stays_in_its_episode(lengths):
    window = filled(lengths, 3).sample_windows((100,), 3, torch.Generator())
    length, achieved, goal, _ = window["observation"].unbind(-1)
    assert (goal == goal[0]).all()
    assert torch.equal(window["continues"], achieved % 1000 + 1 < length)
    assert torch.equal(achieved[1:], achieved[:-1] + window["continues"][:-1])
    assert torch.equal(window["reward"], (goal == achieved + 1).float() - 1)


def test_the_shares_of_relabelled_and_of_rewarded_samples():
    batch = filled([100], 1).sample((100_000,), torch.Generator())
    assert (batch["observation"][:, 2] >= 0).float().mean() == pytest.approx(0.8, abs=0.005)
    assert (batch["reward"] == 0).float().mean() == pytest.approx(0.0415, abs=0.002)
    assert (filled([9], 1, "none").sample((99,), torch.Generator())["observation"][:, 2] == -1).all()


def test_every_batch_has_each_task_equally_often():
    tasks = filled([2] * 7, 5, tasks=3).sample((5, 12), torch.Generator())["observation"][..., -1].long()
    assert [row.bincount().tolist() for row in tasks] == [[4, 4, 4]] * 5


def test_updates_wait_for_a_whole_episode(tmp_path):
    fit(tmp_path, TINY["her"], "--run.total_steps 60 --run.log_every 10")
    assert [row["env_steps"] for row in read_metrics(tmp_path / "metrics.csv") if "q_value" in row] == [
        40,
        50,
        60,
    ]


class OneAtATime(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal))


def test_a_reward_that_takes_no_batch_is_called_by_row_and_a_false_one_is_refused():
    assert rules_of(OneAtATime()).reward(np.eye(4)[:2] * [[3], [4]], np.zeros((2, 4))).tolist() == [-3, -4]
    with pytest.raises(EnvError, match="step paid 9"):
        rules_of(gym.wrappers.TransformReward(Reach(), lambda reward: reward + 10))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.env_id Pendulum-v1", "hindsight needs a goal env"),
        ("--data.capacity 19", "must hold 20 steps"),
        ("--data.strategy futur", "expected 'future'"),
        ("--model.gamma 1", "below 1"),
        ("--model.point_cloud.num_points 8", "need an env with objects"),
        ("--trainer.callbacks+ EnsembleWorldModel", "cannot learn from hindsight"),
        ('--data.env_id rollforge/Spin-v0 --data.env_kwargs {"train":3}', "multiple of the 3 training tasks"),
    ],
)
def test_a_bad_setting(refusal, flags, message):
    assert message in refusal("fit", TINY["her"], flags)
