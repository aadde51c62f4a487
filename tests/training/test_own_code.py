"""What a command does once the code in a file or a notebook is no longer what a run learned from."""

import importlib
import json
import shutil
import sys
import types
from pathlib import Path

import gymnasium as gym
import pytest
from running import launch, summary

import rollforge
from rollforge import RollforgeError

CELL = """
import gymnasium as gym
import numpy as np
import pandas
import rollforge
import torch

SCALE, COSTS, PRICES, VISITS = 1, {"wage": 1}, np.ones(3), []
DAYS = pandas.DataFrame({"day": pandas.to_datetime(["2020-01-01"]), "notes": [["dry"]], "rebate": [0.0]})
TAX, FEES = torch.zeros(1, requires_grad=True), {"daily": [(lambda x: x, 1)]}


class Shop(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1), gym.spaces.Box(-1, 1)
    opened = 0

    def __init__(self):
        Shop.opened += 1
        self.rent = float(np.loadtxt("rent.txt"))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        VISITS.append(1)
        fee, weight = FEES["daily"][0]
        other = weight * fee(DAYS.rebate[0] - TAX.item())
        return np.zeros(1, np.float32), other + SCALE * PRICES[0] - COSTS["wage"] - self.rent, True, False, {}


class Mine(rollforge.PPO):
    def critic_loss(self, value, batch, metrics):
        return 2 * super().critic_loss(value, batch, metrics)


gym.registry.pop("NotebookShop-v0", None)
gym.register("NotebookShop-v0", Shop)
"""
SMALL = {"data.num_envs": 2, "data.chunk_steps": 8, "model.batch_size": 16, "model.compile": False}
SMALL |= {"run.total_steps": 32, "run.eval_episodes": 1}
OTHER_LOSS = ("2 * super()", "3 * super()")


class Notebook:
    def __init__(self, module):
        self.module = module

    def execute(self, old="", new=""):
        assert old in CELL
        exec(CELL.replace(old, new), self.module.__dict__)

    def fit(self, seed=1, **more):
        own = {"model": self.module.Mine, "data.env_id": "NotebookShop-v0", "seed_everything": seed}
        place = {"run.dir": f"all/{seed}", "run.resume": "auto"}
        return rollforge.fit(overrides=own | SMALL | place | more)


@pytest.fixture
def notebook(monkeypatch):
    Path("rent.txt").write_text("1")
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
    (book := Notebook(module)).execute()
    yield book
    del gym.registry["NotebookShop-v0"]


def labels():
    return {row["seed"]: row["label"] for row in rollforge.load_curves("all")}


def test_each_edit_of_a_notebook_outdates_a_finished_run_and_its_state_does_not(notebook, capsys):
    notebook.fit()
    for harmless in [("", ""), ("    def step", "    # a comment\n    def step")]:
        notebook.fit()
        notebook.execute(*harmless)
    assert capsys.readouterr().out.count("already finished") == 2
    for edit, cause in {
        ("- self.rent", "+ self.rent"): "the notebook's code",
        ("VISITS = 1,", "VISITS = 5,"): "SCALE in Shop.step",
        ('{"wage": 1}', '{"wage": 2}'): "COSTS in Shop.step",
        ("np.ones(3)", "np.zeros(3)"): "PRICES in Shop.step",
        ("[0.0]", "[0.5]"): "DAYS in Shop.step",
        ("torch.zeros", "torch.ones"): "TAX in Shop.step",
        ("x: x, 1", "x: x, 2"): "FEES in Shop.step",
        ("x: x, 1", "x: -x, 1"): "the notebook's code",
        OTHER_LOSS: "the notebook's code",
    }.items():
        notebook.execute(*edit)
        with pytest.raises(RollforgeError, match=f"since then {cause} changed"):
            notebook.fit()
    notebook.fit(**{"run.same_task": True})
    notebook.execute()
    with pytest.raises(RollforgeError, match=r"since then model\.learning_rate changed"):
        notebook.fit(**{"model.learning_rate": 0.01})
    Path("rent.txt").write_text("2")
    with pytest.raises(RollforgeError, match=r"since then rent\.txt changed"):
        notebook.fit()


def test_a_resume_after_an_edit_of_a_notebooks_env_drops_the_old_tasks_best_score(notebook, capsys):
    folder = notebook.fit()
    assert summary(folder)["best_eval_return"] == -1
    notebook.execute("- self.rent", "- 10 * self.rent")
    assert rollforge.evaluate(folder, 1).returns[0] == -10
    assert "differs from that of training: the notebook's code" in capsys.readouterr().out
    assert summary(notebook.fit(**{"run.total_steps": 64}))["best_eval_return"] == -10


def test_a_run_that_went_on_with_another_loss_is_pooled_with_neither(notebook, capsys):
    for seed in (1, 2):
        notebook.fit(seed)
    notebook.fit(1, **{"run.total_steps": 64})
    assert "has changed" not in capsys.readouterr().out
    notebook.execute(*OTHER_LOSS)
    for seed in (2, 3):
        notebook.fit(seed, **{"run.total_steps": 64})
    output = capsys.readouterr().out
    assert "Your code has changed (the notebook's code)" in output and "task has changed" not in output
    assert len(set(labels().values())) == 3
    mixed = Path("all/2/code.json").read_text()
    notebook.fit(2, **{"run.total_steps": 96})
    assert Path("all/2/code.json").read_text() == mixed


def test_a_report_parts_runs_by_a_notebooks_dict_and_not_by_its_counters_or_seeds(notebook):
    for seed in (1, 2):
        notebook.module.COSTS |= {"seed": seed, "log": f"logs/{seed}"}
        notebook.fit(seed)
    notebook.module.COSTS["wage"] = 2
    notebook.fit(3)
    assert labels()[1] == labels()[2] != labels()[3]


def test_a_loss_that_was_mended_before_it_ever_ran_leaves_no_trace(notebook):
    notebook.execute("2 * super()", "value * super()")
    with pytest.raises(RollforgeError, match=r"a loss must be one number, but has shape \[16\]"):
        notebook.fit(1)
    notebook.execute()
    digests = [json.loads((notebook.fit(seed) / "code.json").read_text())["digest"] for seed in (1, 2)]
    assert digests[0] == digests[1]


@pytest.mark.parametrize("name", ["ppo", "sac", "dqn"])
def test_a_loss_that_returns_nothing_is_named(notebook, name):
    cell = f"class Mine(rollforge.{name.upper()}):\n    def critic_loss(self, *arguments):\n        pass"
    exec(cell, vars(notebook.module))
    env = "Pendulum-v1" if name == "sac" else "CartPole-v1"
    with pytest.raises(RollforgeError, match="lack a `return`"):
        rollforge.fit(overrides={"model": notebook.module.Mine, "data.env_id": env, "run.total_steps": 8192})


def test_a_class_that_its_name_does_not_lead_to_is_not_swapped_for_another(notebook):
    class Local(rollforge.PPO):
        pass

    with pytest.raises(RollforgeError, match="define it at the top level"):
        notebook.fit(model=Local)
    earlier = notebook.module.Mine
    notebook.execute(*OTHER_LOSS)
    with pytest.raises(RollforgeError, match="that name has since been given to another class"):
        notebook.fit(model=earlier)


def test_a_loss_may_log_a_plain_number_but_not_a_batch(notebook):
    notebook.execute("return 2 *", "metrics['mine'] = 0.5\n        return 2 *")
    assert rollforge.load_curves(notebook.fit(1, **{"model.compile": True}))[-1]["mine"] == 0.5
    notebook.execute("return 2 *", "metrics['mine'] = value\n        return 2 *")
    with pytest.raises(RollforgeError, match="the metric mine must be one number"):
        notebook.fit(2)


def test_a_file_that_was_edited_but_not_reloaded_is_refused(notebook, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (file := tmp_path / "edited_shop.py").write_text(CELL)
    own = {"model": "edited_shop.Mine", "data.env_id": "edited_shop:NotebookShop-v0"}
    module = importlib.import_module("edited_shop")
    assert summary(notebook.fit(1, **own))["eval_return"] == -1
    file.write_text(f"# a comment\n{CELL}\nUNUSED = 1")
    notebook.fit(2, **own)
    file.write_text(CELL.replace("- self.rent", "- 10 * self.rent"))
    with pytest.raises(RollforgeError, match=r"edited_shop\.py has been edited since"):
        notebook.fit(3, **own)
    importlib.reload(module)
    assert summary(notebook.fit(3, **own))["eval_return"] == -10
    del sys.modules["edited_shop"]


def test_a_notebooks_class_may_be_given_again_or_moved_to_a_file(notebook):
    folder = shutil.copytree(notebook.fit(), "sent")
    with pytest.raises(RollforgeError, match=r"--model my_file\.Mine"):
        rollforge.load_policy(folder)
    rollforge.load_policy(folder, overrides={"model": notebook.module.Mine})
    Path("moved.py").write_text(CELL)
    line = "test --ckpt_path sent/checkpoints/best.ckpt --data.env_id moved:NotebookShop-v0"
    assert "-1.0000" in launch(line, "--model moved.Mine").stdout
    assert "a class of a notebook" in launch(line, "--run.dir moved.Mine").stderr


@pytest.mark.parametrize(
    "line",
    ["sweep --seeds 1", "search --seeds 1 --fresh_seeds 2 --trials 1 --space model.gamma=0.9,0.8"],
    ids=["sweep", "search"],
)
def test_finished_work_does_not_pass_for_that_of_an_edited_file(line):
    Path("rent.txt").write_text("1")
    Path("mine.py").write_text(CELL)
    line += " --model mine.Mine --data.env_id mine:NotebookShop-v0 --run.dir all --jobs 1"
    line += "".join(f" --{key} {value}" for key, value in SMALL.items())
    assert launch(line).returncode == 0
    Path("mine.py").write_text(CELL.replace(*OTHER_LOSS))
    result = launch(line)
    assert result.returncode == 1 and "mine.py changed, so its results are out of date" in result.stderr
    assert launch(line, "--run.same_task true").returncode == 0
