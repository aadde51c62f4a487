"""Studies of a formula, with no training."""

import errno
import math
from unittest import mock

import pytest

from rollforge.common.errors import RollforgeError
from rollforge.training.experiments.search.space import parse_space
from rollforge.training.experiments.search.study import Study

SPACE = parse_space(["rate=log:1e-5:1", "idle=linear:0:1", "other=a,b"])


def score(trial):
    return -((math.log10(trial.params["rate"]) + 3) ** 2)


def work(study, total):
    for trial in study.work(total):
        study.end(trial, score(trial))
    return study.trials


def test_workers_take_different_trials_and_an_abandoned_one_is_taken_first(tmp_path):
    first, second, third = (Study(tmp_path, SPACE, 0).work(3) for _ in range(3))
    zero, one = next(first), next(second)
    assert (zero.number, one.number) == (0, 1) and zero.params != one.params
    first.close()
    again = next(third)
    assert (again.number, again.params) == (0, zero.params)
    fourth = Study(tmp_path, SPACE, 0).work(3)
    assert next(fourth).number == 2
    assert list(Study(tmp_path, SPACE, 0).work(3)) == []


def test_stops_and_a_torn_journal_change_no_draw(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    work(Study(tmp_path / "a", SPACE, 5), 11)
    with (tmp_path / "a/study.log").open("a") as journal:
        journal.write('{"op_code":4,"worker')
    stopped, whole = (work(Study(tmp_path / name, SPACE, 5), 13) for name in "ab")
    assert [trial.params for trial in stopped.all] == [trial.params for trial in whole.all]


def test_the_sampler_leaves_failures_and_importance_finds_the_setting_that_matters(tmp_path):
    study = Study(tmp_path, SPACE, 0)
    for trial in study.work(40):
        study.fail(trial, "diverged") if trial.params["rate"] > 1e-2 else study.end(trial, score(trial))
    late = [trial.params["rate"] for trial in study.trials.all[20:]]
    assert sum(rate > 1e-2 for rate in late) <= 4  # 8 at random
    assert study.trials.best.params["rate"] == pytest.approx(1e-3, rel=0.5)
    assert all(
        "failure" in trial.user_attrs
        for trial in study.trials.ranked()[-len(study.trials.having("failed")) :]
    )
    assert next(iter(study.trials.importances)) == "rate"


def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "not implemented")))
    with pytest.raises(RollforgeError, match="needs file locks"):
        Study(tmp_path, SPACE, 0)
