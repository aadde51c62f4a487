"""What earlier releases stored beside their checkpoints: stages, rankings, sweeps and searches."""

import json
import shutil

import pytest
import torch
from archives import notes_of, unpack
from running import TINY, fit, last, load, summary

ARCHIVES = [pytest.param("format-1", marks=pytest.mark.slow), "format-3"]


@pytest.mark.parametrize("archive", ARCHIVES)
def test_stored_demonstrations_and_a_stored_reward_model_serve_a_new_run(tmp_path, archive):
    unpack(archive, "trex")
    flags = [TINY["trex"], "--run.total_steps 64 --trainer.callbacks.pairs_per_step 0"]
    fit(tmp_path / "a", *flags, "--trainer.callbacks.reuse trex/reward/model.pt")
    files = {"source": "files", "path": "trex/demonstrations"}
    fit(tmp_path / "b", *flags, "--trainer.callbacks.demonstrations", files)
    assert len({summary(tmp_path / name)["best_demo_return"] for name in ("a", "b", "trex")}) == 1


def test_a_reward_that_a_stored_run_has_yet_to_learn_is_the_one_that_it_asked_for():
    folder = unpack("format-1", "trex")
    stored = load(last(folder))["rollforge"] | {"stage": "reward", "env_steps": 0}
    torch.save({"rollforge": stored}, last(folder))
    shutil.rmtree(folder / "reward")
    fit(None, "--run.total_steps 64 --ckpt_path", last(folder))
    shape = load(folder / "reward/model.pt")["reward_model"]["shape"]
    assert (shape["members"], shape["action_size"], shape["spread_penalty"]) == (1, 0, 0)


@pytest.mark.parametrize("archive", [pytest.param("format-2", marks=pytest.mark.slow), "format-3"])
def test_a_run_that_was_stopped_between_stages_goes_on_from_there(command, archive):
    output = command("fit --ckpt_path", last(folder := unpack(archive, "trex_stage")))
    assert "Stage: demonstrat" not in output and "Stage: reward" in output
    assert summary(folder)["env_steps"] == 120


@pytest.mark.slow
def test_a_stored_pointnet_scores_what_it_did_and_its_run_goes_on(tmp_path, command):
    folder = unpack("release-0.1.0", "dex_stage")
    command("test --run.dir t --ckpt_path", last(folder / "pointnet"))
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(-1.06682, rel=1e-3)
    command("fit --run.total_steps 200 --ckpt_path", last(folder))
    assert summary(folder)["env_steps"] == 200


def test_a_person_answers_a_round_that_an_earlier_release_asked(command):
    folder = unpack("format-3", "person")
    assert summary(folder)["reward_labels"] == 4
    (folder / "rankings/round-002/ranking.csv").write_text("clip,score\nclip-01,1\nclip-02,2\nclip-03,0\n")
    command("fit --run.total_steps 180 --ckpt_path", last(folder))
    assert summary(folder)["reward_labels"] == 7
    labels = json.loads((folder / "rankings/round-001/labels.json").read_text())
    assert labels["scores"] == {"clip-01": 1, "clip-02": 2, "clip-03": 0, "clip-04": 1}


@pytest.mark.parametrize("archive", ["format-1", "format-2", "format-3"])
def test_a_stored_sweep_is_reported_whole_and_a_newer_one_is_refused(command, refusal, archive):
    folder = unpack(archive, "sweep")
    report = command("report sweep")
    scores = [summary(path.parent)["eval_return"] for path in folder.rglob("summary.json")]
    assert scores and all(f"{score:,.0f}" in report for score in scores)
    (folder / "sweep.json").write_text(json.dumps({"format": 99}))
    assert "upgrade rollforge" in refusal("report sweep")


@pytest.mark.parametrize("archive", ["format-2", "format-3"])
def test_a_stored_sweep_continues(command, archive):
    unpack(archive, "sweep")
    assert "2 already done" in command(notes_of(archive)["sweep"])


def test_a_stored_search_is_reported_and_continues(command):
    unpack("format-3", "search")
    assert "2 trials: 2 complete" in command("report search")
    assert "2 trials: 2 complete" in command(notes_of("format-3")["search"], "--trials 2")
