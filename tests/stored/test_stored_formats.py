"""`format-1.zip` has tiny run folders as version 1 wrote them. Never change it: add the next version's."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from running import TINY, fit, last, load, summary


@pytest.fixture(autouse=True)
def stored(isolated):
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall()


@pytest.mark.parametrize("name", ["ppo_h", "mbpo", "ngu", "her", "trex", "ranks"])
def test_a_stored_run_scores_what_it_did_and_trains_on_with_its_replay(tmp_path, command, name):
    folder = tmp_path / name
    command("test --run.dir t --ckpt_path", last(folder))
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(summary(folder)["eval_return"], rel=1e-3)
    output = command("fit --run.total_steps 120 --trainer.devices 1 --ckpt_path", last(folder))
    assert "no replay" not in output and "new episodes" not in output
    assert load(last(folder))["rollforge"]["env_steps"] >= 120


def test_stored_demonstrations_and_a_stored_reward_model_serve_a_new_run(tmp_path):
    flags = [TINY["trex"], "--run.total_steps 64 --trainer.callbacks.pairs_per_step 0"]
    fit(tmp_path / "a", *flags, "--trainer.callbacks.reuse trex/reward/model.pt")
    fit(
        tmp_path / "b",
        *flags,
        "--trainer.callbacks.demonstrations",
        {"source": "files", "path": "trex/demonstrations"},
    )
    assert len({summary(tmp_path / name)["best_demo_return"] for name in ("a", "b", "trex")}) == 1


def test_a_stored_sweep_is_reported_and_a_newer_one_is_refused(tmp_path, command, refusal):
    assert f"1: {summary(tmp_path / 'sweep/seed1')['eval_return']:,.0f}" in command("report sweep")
    (tmp_path / "sweep/sweep.json").write_text(json.dumps({"format": 2}))
    assert "upgrade rollforge" in refusal("report sweep")


def test_a_reward_that_a_stored_run_has_yet_to_learn_is_the_one_that_it_asked_for(tmp_path):
    stored = load(last(tmp_path / "trex"))["rollforge"] | {"stage": "reward", "env_steps": 0}
    torch.save({"rollforge": stored}, last(tmp_path / "trex"))
    shutil.rmtree(tmp_path / "trex/reward")
    fit(None, "--run.total_steps 64 --ckpt_path", last(tmp_path / "trex"))
    shape = load(tmp_path / "trex/reward/model.pt")["reward_model"]["shape"]
    assert (shape["members"], shape["action_size"], shape["spread_penalty"]) == (1, 0, 0)
