"""What earlier releases stored beside their checkpoints: stages, rankings, sweeps and searches."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from archives import STORED, TRUST, notes_of, unpack
from running import TINY, config, fit, last, load, summary

from rollforge.cli.main import run
from rollforge.common.io.config_files import read_config
from rollforge.results.runs import learning_settings
from rollforge.training.run import Run

FROZEN = runpy.run_path(STORED / "freeze.py")
COMMANDS = FROZEN["RUNS"] | FROZEN["LATER_RUNS"]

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


@pytest.fixture
def changed_presets(monkeypatch):
    """Presets as a later release might tune them."""

    def tuned(name):
        settings = read_config(name)
        if not name.endswith("config.yaml"):
            settings["model"]["init_args"]["gamma"] = 0.123
        return settings

    monkeypatch.setattr("rollforge.training.config.config.read_config", tuned)


@pytest.fixture
def jobs_in_process(monkeypatch):
    def start(job, _):
        status = run(job.arguments)
        return SimpleNamespace(poll=lambda: status, returncode=status, terminate=lambda: None)

    monkeypatch.setattr("rollforge.training.experiments.jobs.local._start", start)
    monkeypatch.setattr("rollforge.training.experiments.search.worker.gc", Mock())


def settings_of(folder):
    return learning_settings(read_config(str(folder / "config.yaml")))


@pytest.mark.parametrize("name", ["sac", "mbpo", "ngu", "ppo_h", "teacher", "quadruped", "her"])
def test_the_command_that_began_a_run_continues_it_with_its_settings(changed_presets, name):
    folder = unpack("format-3", name)
    again = [COMMANDS[name], TRUST, "--run.resume auto --run.dir", folder]
    assert config(*again, "--run.dir new").resolved["model"]["init_args"]["gamma"] == 0.123
    assert Run(config(*again)).changes == []
    assert Run(config(*again, "--model.learning_rate 0.5")).changes == ["model.learning_rate"]


def test_it_still_does_once_this_release_has_saved_the_run(changed_presets):
    folder = unpack("format-3", "sac")
    before = settings_of(folder)
    for steps in (130, 140):
        fit(folder, COMMANDS["sac"], f"--run.resume auto --run.total_steps {steps}")
    assert summary(folder)["env_steps"] == 140
    assert (before | {"run.total_steps": 140}).items() <= settings_of(folder).items()


def test_the_settings_of_another_run_pass_the_gate(refusal):
    unpack("format-3", "heater")
    path = Path("heater/config.yaml")
    path.write_text(path.read_text().replace("wrappers: null", "wrappers: [absent.Wrapper]"))
    assert "--run.trust absent" in refusal("fit", COMMANDS["heater"], "--run.like heater")


@pytest.mark.parametrize("archive", [pytest.param("format-2", marks=pytest.mark.slow), "format-3"])
def test_a_stored_sweep_gets_more_seeds_with_its_own_settings(
    command, changed_presets, jobs_in_process, archive
):
    folder = unpack(archive, "sweep")
    assert "2 already done" in command(notes_of(archive)["sweep"], "3")
    assert settings_of(folder / "seed1").items() <= settings_of(folder / "seed3").items()


def test_a_stored_search_gets_more_trials_with_its_own_settings(
    command, refusal, changed_presets, jobs_in_process
):
    folder = unpack("format-3", "search")
    search = notes_of("format-3")["search"]
    assert "2 trials: 2 complete" in command("report search")
    assert "another model.epochs" in refusal(search, "--model.epochs 1")
    assert "3 trials: " in command(search, "--trials 3")
    first, new = (settings_of(folder / f"trials/{number}/seed1") for number in ("000", "002"))
    assert [key for key in first if first[key] != new[key]] == ["model.learning_rate"]
