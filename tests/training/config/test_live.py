"""`rollforge.fit` with Python objects as settings."""

import importlib.util
import os
import shutil
import sys
import types
from unittest import mock

import gymnasium as gym
import pytest
from lightning.pytorch import Callback
from lightning.pytorch.loggers.logger import DummyLogger
from probes import Count
from running import assert_identical, last, learned, summary
from torch import nn

import rollforge
from rollforge.datamodules.demonstrations.source import DemonstrationSource

TINY = {
    "data.num_envs": 2,
    "data.chunk_steps": 16,
    "model.batch_size": 16,
    "model.epochs": 1,
    "model.learning_rate_schedule": "constant",
    "model.ratio_clip_schedule": "constant",
    "run.total_steps": 64,
    "run.eval_episodes": 1,
    "trainer.logger": False,
}


def test_an_env_factory_and_a_callback_train_as_their_config_does_and_a_resume_asks_for_them(refusal):
    def live():
        return {"data.env_id": lambda: gym.make("CartPole-v1"), "trainer.callbacks": [Count()]}

    named = rollforge.fit("ppo/cartpole", TINY | {"run.total_steps": 128})
    folder = rollforge.fit("ppo/cartpole", TINY | live())
    resume = {"ckpt_path": last(folder), "run.total_steps": 128}
    with pytest.raises(rollforge.RollforgeError, match=r"objects as data\.env_id, trainer\.callbacks"):
        rollforge.fit(overrides=resume)
    assert "pass them again" in refusal("fit --config", folder / "config.yaml")
    again = live()
    rollforge.fit(overrides=resume | again)
    assert again["trainer.callbacks"][0].iterations == 4
    assert_identical(learned(folder), learned(named))

    with pytest.raises(rollforge.RollforgeError, match=r"objects as data\.env_id, which"):
        rollforge.load_policy(last(folder))
    for env in (live()["data.env_id"], "CartPole-v1"):
        policy = rollforge.load_policy(last(folder), overrides={"data.env_id": env})
        assert policy.act([0.0] * 4) in (0, 1)


def test_a_live_reward_model_gets_its_stages_and_the_demonstrator_shares_the_env():
    source = {"source": "noise", "episodes": 2, "noise_levels": (0, 1)}
    reward = rollforge.RankedReward(demonstrations=DemonstrationSource(**source), pairs=64)
    live = {"data.env_id": lambda: gym.make("rollforge/PointMass-v0"), "trainer.callbacks": reward}
    folder = rollforge.fit("trex/point_mass", TINY | live)
    assert summary(folder / "demonstrator")["env_steps"] == 64
    assert summary(folder)["best_demo_return"] == reward.assessment["figures"]["best_demo_return"]


class Body(nn.Linear):
    def __init__(self, in_features):
        super().__init__(in_features, 5)


def test_networks_are_classes_or_functions_and_a_name_can_take_their_place(monkeypatch):
    live = {
        "model.actor.body": Body,
        "model.critic": {
            "hidden_sizes": [7],
            "encoders": {"observation": lambda shape: nn.Linear(*shape, 6)},
        },
    }
    folder = rollforge.fit("ppo/cartpole", TINY | live)
    shapes = [tuple(weight.shape) for weight in learned(folder)[0].values()]
    assert {(5, 4), (2, 5), (6, 4), (7, 6)} <= set(shapes)
    with pytest.raises(
        rollforge.RollforgeError, match=r"model\.actor\.body, model\.critic\.encoders\.observation"
    ):
        rollforge.load_policy(last(folder))
    rollforge.fit(overrides=live | {"ckpt_path": last(folder), "run.total_steps": 96})
    assert summary(folder)["env_steps"] == 96

    monkeypatch.setattr("probes.Body", Body, raising=False)
    critic = {"model.critic.encoders.observation": live["model.critic"]["encoders"]["observation"]}
    named = rollforge.load_policy(last(folder), overrides=critic | {"model.actor.body": "probes.Body"})
    assert named.act([0.1] * 4) == rollforge.load_policy(last(folder), overrides=live).act([0.1] * 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.activatoin": nn.ReLU}, "did you mean model.activation"),
        ({"model.actor.bodie": Body}, "unknown setting model.actor.bodie"),
        ({"model": nn.Identity()}, "model cannot be a Identity object"),
        ({"run.total_steps": len}, "run.total_steps cannot be"),
        ({"data.env_id": gym.Env()}, "a function that returns a new env"),
        ({"trainer.callbacks": [len]}, "takes Lightning's Callbacks"),
        ({"trainer.loger": DummyLogger()}, "unknown setting trainer.loger"),
    ],
)
def test_an_object_in_the_wrong_place_is_named(settings, message):
    with pytest.raises(rollforge.RollforgeError, match=message):
        rollforge.fit("ppo/cartpole", TINY | settings)


class Tracker(DummyLogger):
    """As W&B's logger does, it joins the process's open experiment if there is one."""

    experiments = []  # noqa: RUF012

    class Experiment(list):
        is_open = True

        def finish(self, exit_code=0):
            self.is_open, self.exit_code = False, exit_code

    @property
    def experiment(self):
        if not (self.experiments and self.experiments[-1].is_open):
            self.experiments.append(self.Experiment())
        return self.experiments[-1]

    def log_metrics(self, metrics, step=None):
        self.experiment.append(step)


def test_two_fits_are_two_experiments_and_leave_no_seed_in_the_environment(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED")
    seen = []
    monkeypatch.setattr(Count, "on_fit_start", lambda *_: seen.append(os.environ.get("PL_GLOBAL_SEED")))
    for steps in (32, 64):
        live = {"trainer.logger": Tracker(), "trainer.callbacks+": Count()}
        folder = rollforge.fit("ppo/cartpole", TINY | live | {"run.total_steps": steps})
    assert Tracker.experiments == [[0, 32], [0, 64]] and seen == [None, None]
    assert rollforge.load_policy(last(folder)).act([0.0] * 4) in (0, 1)


def test_a_tracker_is_told_that_a_run_has_crashed(monkeypatch):
    monkeypatch.setattr(Tracker, "experiments", [])
    monkeypatch.setattr(rollforge.PPO, "learn", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rollforge.fit("ppo/cartpole", TINY | {"trainer.logger": Tracker()})
    assert [each.exit_code for each in Tracker.experiments] == [1]


@pytest.mark.skipif(bool(importlib.util.find_spec("wandb")), reason="needs wandb to be missing")
def test_a_loggers_missing_package_is_named(refusal):
    message = refusal("fit --config ppo/cartpole --trainer.logger lightning.pytorch.loggers.WandbLogger")
    assert "pip install" in message and "wandb" in message and "Union" not in message


CELL = """
class Cost(Callback):
    def __init__(self, price, seed):
        self.price, self.seed, self.calls = price, seed, 0

    def on_reward(self, steps):
        self.calls += 1
        return steps["reward"] - self.price

class Mine(rollforge.PPO):
    def critic_loss(self, value, batch, metrics):
        return WEIGHT * super().critic_loss(value, batch, metrics)
"""


@pytest.fixture
def notebook(monkeypatch):
    module = types.ModuleType("__main__")
    module.__dict__.update(Callback=Callback, rollforge=rollforge, WEIGHT=1)
    monkeypatch.setitem(sys.modules, "__main__", module)
    exec(CELL, module.__dict__)
    return module


def test_a_report_keeps_apart_the_runs_of_other_objects_and_of_other_code(notebook, command):
    def train(name, seed, price):
        own = {"model": notebook.Mine, "trainer.callbacks": [notebook.Cost(price, seed)]}
        rollforge.fit("ppo/cartpole", TINY | own | {"seed_everything": seed, "run.dir": f"all/{name}"})
        assert own["trainer.callbacks"][0].calls == 2

    train("a", 1, 0.5)
    exec(CELL.replace("    def on_reward", "    # a comment\n    def on_reward"), notebook.__dict__)
    train("b", 2, 0.5)
    train("dearer", 3, 2)
    notebook.WEIGHT = 2
    train("edited", 4, 0.5)
    labels = {row["seed"]: row["label"] for row in rollforge.load_curves("all")}
    assert labels[1] == labels[2] and len(set(labels.values())) == 3
    assert labels[3] == 'run.live_objects=["Cost(price=2)"]' and "code=" in labels[4]
    assert "your code differs between them" in command("report all --labels Mine")
    assert len(rollforge.evaluate("all/a", 1).returns) == 1  # with no trust
    with pytest.raises(rollforge.RollforgeError, match="trust __main__"):
        rollforge.evaluate(shutil.copytree("all/a", "sent"), 1)


def test_an_edit_of_the_users_file_parts_the_runs_but_a_comment_does_not(tmp_path):
    text = "import rollforge\nclass Mine(rollforge.PPO):\n    note = 1\n"
    for seed, source in enumerate([text, text + "# better", text.replace("1", "22")]):
        (tmp_path / "edited_ppo.py").write_text(source)
        sys.modules.pop("edited_ppo", None)
        own = {"model": "edited_ppo.Mine", "seed_everything": seed, "run.dir": f"all/{seed}"}
        with mock.patch.object(sys, "path", [*sys.path, str(tmp_path)]):
            rollforge.fit("ppo/cartpole", TINY | own)
    labels = {row["seed"]: row["label"] for row in rollforge.load_curves("all")}
    assert labels[0] == labels[1] != labels[2]
