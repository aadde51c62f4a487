"""The whole command, with its jobs run in this process."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from running import TINY, assert_identical, fit, learned, summary, words

from rollforge.cli.main import run
from rollforge.common.digits import significant
from rollforge.common.errors import RollforgeError
from rollforge.results.study import Trials
from rollforge.training.experiments.search import worker

RUNS = f'{TINY["ppo"]} --run.total_steps 256 --model.epochs 1 --data.env_kwargs {{"max_episode_steps":5}}'
SEARCH = f"search {RUNS} --jobs 1 --fresh_seeds 9 --run.dir s"


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    def start(job, _):
        try:
            status = run(job.arguments)
        except subprocess.SubprocessError:
            status = -signal.SIGKILL
        return SimpleNamespace(poll=lambda: status, returncode=status, terminate=lambda: None)

    monkeypatch.setattr("rollforge.training.experiments.jobs.local._start", start)
    monkeypatch.setattr(worker, "gc", Mock())  # slow in a process whose libraries are not frozen


def test_a_search_continues_after_a_stop_and_leaves_settings_for_fit(tmp_path, monkeypatch, command, refusal):
    search = f"{SEARCH} --trainer.callbacks+ probes.Signal --space model.learning_rate=log:1e-4:1e-2"
    monkeypatch.setenv("TEST_SIGNAL", "SIGTERM:128:0")
    assert run(words(search, "--trials 2")) == 1
    assert [trial.number for trial in Trials.read(Path("s")).having("running")] == [0]
    monkeypatch.delenv("TEST_SIGNAL")
    output = command(search, "--trials 2")
    assert "Resuming at env step 128" in output

    trials = Trials.read(Path("s"))
    for trial in trials.all:
        scores = [summary(tmp_path / f"s/trials/00{trial.number}/seed{n}")["eval_return"] for n in (1, 2)]
        assert trial.value == pytest.approx(sum(scores) / 2)
    best = max(trials.all, key=lambda trial: trial.value).number
    fit(tmp_path / "again", "--config s/best.yaml --seed_everything 9")
    assert_identical(learned(tmp_path / "again"), learned(tmp_path / f"s/fresh/trial{best}/seed9"))
    assert f"trial {best}: mean {significant(summary(tmp_path / 'again')['eval_return'])}" in output
    assert f"point: mean {significant(summary(tmp_path / 's/fresh/start/seed9')['eval_return'])}" in output

    assert "another model.gamma" in refusal(search, "--model.gamma 0.5")
    assert "another --space, --seeds" in refusal(search, "model.epochs=1,2 --seeds 1")

    Path("s/search.json").write_text(json.dumps({"format": 99}))
    assert "upgrade rollforge" in refusal(search)


def test_a_poor_trial_is_pruned_and_one_that_diverges_counts_as_bad(monkeypatch, command):
    rates = iter(["1e-3", "1e30", "1e-4"])
    monkeypatch.setattr("optuna.samplers.TPESampler.sample_independent", lambda *_: next(rates))
    monkeypatch.setattr("rollforge.training.experiments.search.study.UNPRUNED_TRIALS", 1)
    note = worker._note_score
    monkeypatch.setattr(worker, "_note_score", lambda trial, step, _: note(trial, step, -trial.number))
    output = command(SEARCH, "--space model.learning_rate=1e-3,1e30,1e-4 --trials 3 --run.eval_every 32")
    assert "failed   trial 1: training diverged" in output
    assert "pruned   trial 2: after 64 env steps" in output  # a quarter of its first run
    assert "1 complete, 1 pruned, 1 failed. They took 576 env steps. Pruning saved 448, or 44%" in output
    assert not Path("s/trials/002/seed2").exists()

    report = command("report . --out r")
    assert "Trial 1 failed: training diverged" in report and "trials/" not in report
    assert Path("r/search.png").exists() and Path("r/curves.png").exists()
    Path("s/study.log").write_text("x\ny\n")
    with pytest.raises(RollforgeError, match="log is damaged"):
        Trials.read(Path("s"))


PAID = "--data.env_id scored_envs:Draw-v0 --run.total_steps 64 --space data.env_kwargs.pay.wage=10,20"


def test_trials_with_rewards_of_their_own_need_a_metric_or_one_env_for_evaluation(refusal, command):
    assert "--metric" in refusal(SEARCH, PAID)
    command(SEARCH, PAID, "--trials 1 --seeds 1 --data.eval_env_kwargs.pay.wage 0")
    assert abs(Trials.read(Path("s")).best.value) < 5
    assert "another --metric" in refusal(SEARCH, PAID, "--seeds 1 --metric eval_length")


def test_a_metric_may_be_any_column_and_the_lowest_may_be_the_best(monkeypatch, command):
    wages = iter(["20", "10"])
    monkeypatch.setattr("optuna.samplers.TPESampler.sample_independent", lambda *_: next(wages))
    output = command(SEARCH, PAID, "--trials 2 --seeds 1 --metric episode_return --mode min")
    assert "best.yaml:\ncomplete trial 1: episode_return" in output
    assert Trials.read(Path("s")).best.value == pytest.approx(10, abs=1)
    assert "The final episode_return" in command("report s")


def test_a_misspelt_metric_stops_the_search_at_its_first_run(capsys):
    assert run(words(SEARCH, PAID, "--metric eval_lenght")) == 1
    assert "eval_lenght is not logged" in capsys.readouterr().err
    assert [path.name for path in Path("s/trials").glob("*/seed*")] == ["seed1"]


def test_a_poor_mean_is_pruned_between_seeds_despite_a_good_evaluation(monkeypatch, command):
    monkeypatch.setattr("rollforge.training.experiments.search.study.UNPRUNED_TRIALS", 1)
    finals = iter([100, 100, -1000])

    def train(attempt, seed):
        worker._note_score(attempt._trial, 1, 100 + attempt._trial.number)
        return next(finals)

    monkeypatch.setattr(worker._Attempt, "_train", train)
    monkeypatch.setattr("rollforge.training.experiments.search.search.Search._score_afresh", lambda *_: True)
    assert "1 complete, 1 pruned" in command(
        SEARCH, "--space model.epochs=1,2 --trials 2 --run.total_steps 64"
    )


def test_a_trial_that_kills_its_worker_twice_counts_as_bad(monkeypatch, refusal):
    monkeypatch.setattr(worker, "_run_trial", Mock(side_effect=subprocess.SubprocessError))
    assert "its worker was killed twice" in refusal(
        SEARCH, "--space model.epochs=1,2 --trials 1", writes=True
    )
    assert worker._run_trial.call_count == 2


def test_a_full_disk_is_not_held_against_a_trial(monkeypatch):
    monkeypatch.setattr("torch.save", Mock(side_effect=OSError(28, "No space left on device")))
    assert run(words(SEARCH, "--space model.epochs=1,2")) == 1
    assert [trial.state.name for trial in Trials.read(Path("s")).all] == ["RUNNING"]


def test_without_optuna_the_extra_is_named(monkeypatch, refusal):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "pip install '.[search]'" in refusal(SEARCH, "--space model.epochs=1,2")
