"""The reward that reaches `update`, against one that each test works out for itself, step by step."""

import itertools

import gymnasium as gym
import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import rollforge
from rollforge.modules.callbacks.reward.queries import Queries
from rollforge.modules.callbacks.world_model.imagination import Imagination


class Numbered(gym.Env):
    """Each observation holds a number of its own, which says what a step from it pays and costs."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    numbers = itertools.count()

    def __init__(self, discrete, pay=1.0):
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1, (1,))
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.number = next(self.numbers)
        return np.float32([self.number]), {}

    def step(self, action):
        reward, cost = self.pay * (self.number % 3), self.number % 5
        return self.reset()[0], reward, False, False, {"cost": cost}


gym.register("Numbered-v0", Numbered, max_episode_steps=6)


class Squash(Callback):
    """Changes the reward in place, and not by adding to it. It counts its calls, and logs them."""

    def __init__(self):
        self.calls = {"chunks": 0}

    def on_chunk(self, algorithm, chunk):
        self.calls["chunks"] += 1
        algorithm.record({"squashed": 1.0})
        chunk["reward"].tanh_()

    def expected(self, reward, steps):
        return reward.tanh()


class Charge(Callback):
    def on_env_step(self, context):
        context.transition["cost"] = context.step.info["cost"].astype(np.float32)

    def on_chunk(self, algorithm, chunk):
        chunk["reward"] = chunk["reward"] - 0.1 * chunk["cost"]

    def expected(self, reward, steps):
        return reward - 0.1 * (steps["observation"][:, 0] % 5)


class Noted:
    """Notes a curiosity callback's score of each step."""

    def __init__(self):
        super().__init__(reward_weight=0.5, embedding_size=2, batch_size=2)
        self.scores = {}

    def score(self, context):
        scores = super().score(context)
        self.scores.update(zip(context.transition["observation"][:, 0].tolist(), scores, strict=True))
        return scores

    def expected(self, reward, steps):
        return reward + 0.5 * torch.tensor([self.scores[x] for x in steps["observation"][:, 0].tolist()])


class Lifelong(Noted, rollforge.RND):
    pass


class Episodic(Noted, rollforge.EpisodicNovelty):
    pass


class Ranked(rollforge.RankedReward):
    """A reward that changes with every chunk."""

    def __init__(self):
        queries = Queries(per_round=3, every=8, clip_steps=2, candidates=1, updates_per_label=1)
        super().__init__(teacher=rollforge.TrueReturnTeacher(), queries=queries, hidden_sizes=(4,))

    def expected(self, reward, steps):
        return self.learned_reward(steps)


class Checked:
    """Compares each reward that the algorithm learns from with what the callbacks should make of it."""

    checked = 0

    def compare(self, reward, **steps):
        expected = steps["observation"][:, 0] % 3
        for callback in self.trainer.callbacks:
            expected = callback.expected(expected, steps) if hasattr(callback, "expected") else expected
        torch.testing.assert_close(reward, expected, atol=1e-4, rtol=1e-4)
        self.checked += 1


class PPO(Checked, rollforge.PPO):
    def learn(self, chunk):  # its `update` gets only the advantages that it makes of these
        self.compare(**chunk.reshape(-1).select("observation", "action", "reward"))


class SAC(Checked, rollforge.SAC):
    def update(self, observation, action, reward, next_observation, terminated, noise):
        self.compare(reward, observation=observation, action=action)
        return {"loss": reward.sum()}


class R2D2(Checked, rollforge.R2D2):
    def update(self, priority, valid, **batch):
        self.compare(**{name: batch[name][valid] for name in ("observation", "action", "reward")})
        priority.fill_(1)
        return {"loss": priority.sum()}


def train(model, data, *callbacks, chunks=3):
    settings = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    lightning.seed_everything(0, verbose=False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=chunks, callbacks=list(callbacks), enable_progress_bar=False, **settings
    )
    trainer.fit(model, data)
    return model


def parts(algorithm, **env_kwargs):
    """Return a tiny algorithm and its data module."""
    data = {"env_id": "Numbered-v0", "num_envs": 2, "chunk_steps": 4, "num_workers": 0, "num_eval_envs": 1}
    data["env_kwargs"] = {"discrete": not issubclass(algorithm, rollforge.SAC), **env_kwargs}
    model = {"batch_size": 8, "hidden_sizes": (4,), "compile": False}
    if issubclass(algorithm, rollforge.PPO):
        return algorithm(**model), rollforge.RolloutDataModule(**data)
    data |= {"capacity": 100, "warmup_steps": 4}
    model |= {"updates_per_step": 0.25}
    if issubclass(algorithm, rollforge.SAC):
        model["n_step"] = 1  # so that each reward is of one step
        return algorithm(**model), rollforge.ReplayDataModule(**data)
    sequences = rollforge.SequenceDataModule(burn_in=1, length=2, period=2, **data)
    return algorithm(lstm_size=4, **model), sequences


PAIRS = [
    pytest.param(algorithm, pair, id="-".join(each.__name__ for each in (algorithm, *pair)))
    for algorithm in (PPO, SAC, R2D2)
    for pair in itertools.permutations([Squash, Charge, Lifelong, Episodic, Ranked], 2)
    if not (algorithm is SAC and Episodic in pair)  # it needs discrete actions
]


@pytest.mark.parametrize(("algorithm", "pair"), PAIRS)
def test_each_pair_of_callbacks_applies_in_config_order(algorithm, pair):
    assert train(*parts(algorithm), *(make() for make in pair)).checked >= 3


def test_computing_rewards_again_leaves_a_callbacks_state_and_metrics_alone():
    squash = Squash()
    model = train(*parts(SAC), Ranked(), squash)
    assert squash.calls == {"chunks": 3}
    assert model.data.meter.totals["squashed"] == (3, 3)


def test_a_reward_that_needs_neighbouring_steps_is_refused_only_where_it_is_computed_again():
    class Smooth(Callback):
        def on_chunk(self, algorithm, chunk):
            chunk["reward"][:, 1:] -= chunk["action"].diff(dim=1).abs().sum(-1)

    train(*parts(rollforge.SAC), Smooth(), Ranked())
    with pytest.raises(rollforge.RollforgeError, match="what Smooth pays a step depends on the steps around"):
        train(*parts(rollforge.SAC), Ranked(), Smooth())


def test_relabelled_steps_pass_through_the_callbacks_with_their_new_goal():
    def distance(spec, observation):
        return (spec.group(observation, "achieved_goal") - spec.group(observation, "desired_goal")).norm(
            dim=-1
        )

    class Shape(Callback):
        def on_chunk(self, algorithm, chunk):
            chunk["reward"] = 2 * chunk["reward"] - distance(algorithm.spec, chunk["next_observation"])

    class Watched(rollforge.SAC):
        def update(self, reward, next_observation, **_):
            left = distance(self.spec, next_observation)
            torch.testing.assert_close(reward, -2.0 * (left >= 0.1) - left)
            reached.append((left == 0).sum())
            return {"loss": reward.sum()}

    reached = []
    data = rollforge.HindsightDataModule(
        env_id="rollforge/Reach-v0", chunk_steps=20, capacity=100, warmup_steps=0
    )
    train(Watched(batch_size=32, updates_per_step=0.1, hidden_sizes=(4,), compile=False), data, Shape())
    assert sum(reached) > 0


def test_a_world_model_fits_the_reward_that_the_learner_gets_today():
    world = rollforge.EnsembleWorldModel(
        members=2, elites=1, hidden_sizes=(4,), max_epochs=1, imagination=Imagination(rollouts=4)
    )
    ranked, charge = Ranked(), Charge()
    train(*parts(rollforge.SAC), world, ranked, charge)
    rows = world.real_rows()
    steps = {"observation": rows.inputs[:, :1], "action": rows.inputs[:, 1:]}
    torch.testing.assert_close(rows.targets[:, 0], charge.expected(ranked.learned_reward(steps), steps))


class Replace(Callback):
    def on_chunk(self, algorithm, chunk):
        chunk["reward"] = chunk["action"].float()


class Listening(rollforge.R2D2):
    """Notes the reward that its network reads at each observation, while it acts and while it learns."""

    def context(self, steps):
        context = super().context(steps)
        self.read.append(context[..., self.spec.action_size].flatten())
        return context

    def policy_step(self, inputs, state, noise):
        self.read = []
        result = super().policy_step(inputs, state, noise)
        if self.data.env_steps:  # until the first chunk's end, it reads no reward at all
            self.acted.update(zip(inputs["observation"][:, 0].tolist(), self.read[0].tolist(), strict=True))
        return result

    def update(self, priority, **batch):
        self.read = []
        metrics = super().update(priority, **batch)
        valid = batch["valid"].flatten()
        numbers = batch["observation"].flatten()[valid].tolist()
        self.learned.update(zip(numbers, self.read[0][valid].tolist(), strict=True))
        return metrics


@pytest.mark.parametrize(
    ("callback", "pay", "values"), [(Squash, 7, 3), (Replace, np.nan, 1), (Ranked, 7, 1)]
)
def test_r2d2_reads_one_reward_while_it_acts_and_learns_and_none_that_was_replaced(
    monkeypatch, callback, pay, values
):
    monkeypatch.setattr(Numbered, "numbers", itertools.count())
    model, data = parts(Listening, pay=pay)
    data.num_envs, data.chunk_steps = 1, 8
    model.acted, model.learned = {}, {}
    train(model, data, callback(), chunks=4)
    both = model.acted.keys() & model.learned.keys()
    assert len(both) > 5
    assert [model.acted[x] for x in both] == [model.learned[x] for x in both]
    assert len({*model.acted.values(), *model.learned.values()}) == values
