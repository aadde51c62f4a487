"""What a resume, `test` and `export` do once the task is no longer the one that was trained on."""

import json
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from running import TINY, TINY_PPO, config, fit, last, load, summary

from rollforge import RollforgeError
from rollforge.envs.tasks.legged.quadruped import OWN_ROBOT
from rollforge.training.run import Run

SHOP = """
import gymnasium as gym
import numpy as np
from lightning.pytorch import Callback
from shop_rules import margin


class Shop(gym.Env):
    def __init__(self, prices="prices.txt", log="log.txt", wage=1, most=1, render_mode=None):
        self.observation_space, self.action_space = gym.spaces.Box(0, 1), gym.spaces.Box(-1, most)
        self.price, self.log, self.wage = float(np.loadtxt(prices)), log, wage

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        with open(self.log, "a") as log:
            log.write("sold")
        return np.zeros(1, np.float32), margin(self.price) - self.wage, True, False, {}


class Tax(Callback):
    reward_settings = ("rate",)

    def __init__(self, rate: float = 0.1, note: str = ""):
        self.rate = rate

    def on_chunk(self, algorithm, chunk):
        chunk["reward"] *= 1 - self.rate


def unrelated():
    return 1


gym.register("Shop-v0", Shop, kwargs={"wage": 2})
"""
RESUME = "--run.trust shop --run.total_steps 40 --ckpt_path a/checkpoints/last.ckpt"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Train SAC on an env of the user's own, which rests on two modules and a table, and writes a log."""
    Path("shop.py").write_text(SHOP)
    Path("shop_rules.py").write_text("SHARE = 0.5\n\n\ndef margin(price):\n    return SHARE * price\n")
    Path("prices.txt").write_text("10")
    monkeypatch.syspath_prepend(tmp_path)
    flags = "--data.env_id shop:Shop-v0 --trainer.callbacks+ shop.Tax --data.env_kwargs.prices prices.txt"
    fit(Path("a"), TINY["sac"], flags, "--run.total_steps 20")
    yield
    del sys.modules["shop"], sys.modules["shop_rules"], gym.registry["Shop-v0"]


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_each_change_is_found_and_nothing_else_is_taken_for_one(shop):
    def found(flags="", *change):
        if change:
            edit(*change)
        differences = Run(config(RESUME, flags)).task.differences
        if change:
            edit(change[0], change[2], change[1])
        return [Path(name).name for name in differences.names], differences.outdate_experience

    Path("moved.txt").write_text("10")
    harmless = "--data.env_kwargs.prices moved.txt --trainer.callbacks.note new --model.gamma 0.5"
    assert found(harmless, "shop.py", "return 1\n", "return 2\n") == ([], False)
    assert found("", "shop.py", "class Shop(gym.Env):", "class Shop( gym.Env ):  # ours") == ([], False)
    assert found("", "shop.py", "class Shop(gym.Env):", 'class Shop(gym.Env):\n    """Ours."""') == (
        [],
        False,
    )
    assert found("--data.env_kwargs.wage 2") == ([], False)
    assert found("--data.env_kwargs.wage 3") == (["data.env_kwargs.wage"], True)
    assert found("--data.env_kwargs.wage 3 --run.same_task true") == ([], False)
    assert found("", "prices.txt", "10", "11") == (["prices.txt"], True)
    assert found("", "shop_rules.py", "0.5", "0.6") == (["shop_rules.py"], True)
    assert found("", "shop.py", "1 - self.rate", "2 - self.rate") == (["shop.py"], True)
    assert found("--trainer.callbacks.rate 0.2") == (["Tax.rate"], True)
    assert found("--trainer.callbacks null")[0][0] == "trainer.callbacks"
    assert found("--data.eval_env_kwargs.wage 0") == (["data.eval_env_kwargs"], False)
    gym.registry["Shop-v0"].kwargs["wage"] = 4
    assert found() == (["data.env_kwargs.wage"], True)


def test_a_resume_on_a_new_task_drops_its_replay_and_best_score_but_keeps_their_files(shop, command):
    before = last(Path("a")).read_bytes()
    assert "without its replay" in command("fit", RESUME, "--data.env_kwargs.wage 6")
    assert summary(Path("a"))["best_eval_return"] == -1
    assert load(last(Path("a")))["replay"]["data"]["stored"] == 20
    assert Path("a/checkpoints/step-20.ckpt").read_bytes() == before
    assert load("a/checkpoints/best-until-20.ckpt")["callbacks"]["Evaluation"]["best"]["eval_return"] == 3
    assert "task has changed" not in command("fit", RESUME, "--run.total_steps 50")
    assert load(last(Path("a")))["replay"]["data"]["stored"] == 30


def test_a_second_change_at_the_same_step_leaves_the_first_tasks_checkpoint(shop, refusal):
    before = last(Path("a")).read_bytes()
    for wage in (".nan", ".inf"):
        assert "reward" in refusal("fit", RESUME, f"--data.env_kwargs.wage {wage}", writes=True)
    assert Path("a/checkpoints/step-20.ckpt").read_bytes() == before
    assert Path("a/checkpoints/step-20-2.ckpt").exists()


def test_a_new_task_gets_a_warm_up_of_its_own_which_a_further_resume_completes(shop):
    def warms_up(steps, flags=""):
        run = Run(config(RESUME, f"--run.total_steps {steps} --data.warmup_steps 25", flags))
        seen = []
        run.task.on_train_end = lambda *_: seen.append(run.data.warming_up)
        run.train()
        return seen[0]

    assert [warms_up(30, "--data.env_kwargs.wage 6"), warms_up(40), warms_up(50)] == [True, True, False]


def test_a_checkpoint_without_a_record_is_judged_by_its_config(shop):
    stored = load(last(Path("a")))
    del stored["rollforge"]["task"]
    torch.save(stored, last(Path("a")))
    assert not Run(config(RESUME)).task.differences.names
    changed = Run(config(RESUME, "--data.env_kwargs.wage 3 --trainer.callbacks.rate 0"))
    assert changed.task.differences.names == ["data.env_kwargs.wage", "Tax.rate"]


def test_actions_in_other_units_are_refused_by_every_command(shop, refusal):
    for line in ("fit --run.total_steps 40", "test", "export --out policy.pt2"):
        message = refusal(line, "--run.trust shop --data.env_kwargs.most 57 --ckpt_path", last(Path("a")))
        assert "[-1, 1]" in message and "[-1, 57]" in message


def test_an_edited_robot_is_exported_as_it_was_trained_and_is_not_played(tmp_path, command):
    Path("part.xml").write_text(OWN_ROBOT.read_text())
    Path("robot.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    flags = "--data.env_kwargs.model robot.xml --run.eval_episodes 0 --run.total_steps 64"
    trained = fit(tmp_path / "a", "--config ppo/quadruped", TINY_PPO, flags).data.factory.controller(())
    edit("part.xml", 'mass="4.6"', 'mass="9"')
    command("export --out policy.pt2 --ckpt_path", last(tmp_path / "a"))
    files = {"controller": ""}
    torch.export.load("policy.pt2", extra_files=files)
    assert json.loads(files["controller"])["kp"] == trained["kp"]
    with pytest.raises(RollforgeError, match=r"robot.xml has changed since training, .*kp"):
        Run(config("--run.total_steps 128 --ckpt_path", last(tmp_path / "a")))


def test_the_h_terms_episodes_are_dropped_with_their_task(tmp_path):
    fit(tmp_path, TINY["ppo_h"], "--run.total_steps 128 --run.eval_episodes 0")
    assert load(last(tmp_path))["h_term"][0]["episodes"]
    flags = "--data.env_kwargs.max_episode_steps 1000 --run.total_steps 192 --ckpt_path"
    fit(None, flags, last(tmp_path))
    assert not load(last(tmp_path))["h_term"][0]["episodes"]
