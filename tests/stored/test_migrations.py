"""The migrations' tables, tried with entries of our own: SAC's settings stand for those that have changed."""

import inspect
from pathlib import Path

import pytest
import torch
import yaml
from archives import files_of
from running import config

import rollforge
from rollforge.common.errors import RollforgeError
from rollforge.common.migrations import checkpoints, settings
from rollforge.common.migrations.flags import with_current_names
from rollforge.common.migrations.formats import current_version, migrate


@pytest.fixture(autouse=True)
def tables(monkeypatch):
    renamed = {"width": "actor.memory_size", "slow": lambda slow: {"gamma": 0.5} if slow else {}}
    subclass = settings.Subclass("MBSAC", {"return_lambda": 0, "critic_targets": "first"})
    monkeypatch.setattr(settings, "RENAMED", {"SAC": renamed, "run": {"length": "total_steps"}})
    monkeypatch.setattr(settings, "MOVED_TO_SUBCLASS", {"SAC": subclass})
    monkeypatch.setattr(settings, "OLD_DEFAULTS", {"SAC": {"n_step": 7, "point_cloud.unit": 2}})
    monkeypatch.setattr(settings, "OLD_ENV_DEFAULTS", {"Dog-*": {"noise.delay": 0, "hills": False}})


def migrated(section, path, **arguments):
    return migrate("config", {section: {"class_path": path, "init_args": arguments}}, "it")[section]


def test_a_stored_config_gets_todays_names_and_its_old_defaults():
    found = migrated("model", "rollforge.SAC", width=8, slow=True, actor=None, point_cloud=None)
    assert found["init_args"] == {"actor": {"memory_size": 8}, "gamma": 0.5, "n_step": 7, "point_cloud": None}
    assert migrated("model", "rollforge.SAC", n_step=2)["init_args"] == {"n_step": 2}
    assert migrated("model", "rollforge.PPO", width=8)["init_args"] == {"width": 8}


def test_subclasses_get_their_parents_entries_without_being_imported():
    assert migrated("model", "rollforge.MBSAC")["init_args"] == {"n_step": 7}
    inherited = {"learn_temperature": True, "uniform_warmup": True}
    assert migrated("model", "absent.Mine", **inherited)["init_args"] == inherited | {"n_step": 7}
    assert migrated("model", "absent.Mine", gamma=0.9)["init_args"] == {"gamma": 0.9}


def test_a_config_gets_the_subclass_only_if_it_uses_its_settings():
    unused = migrated("model", "rollforge.SAC", return_lambda=0, critic_targets="first")
    assert unused == {"class_path": "rollforge.SAC", "init_args": {"n_step": 7}}
    used = migrated("model", "rollforge.SAC", return_lambda=0.5)
    arguments = {"return_lambda": 0.5, "critic_targets": "first", "n_step": 7}
    assert used == {"class_path": "rollforge.MBSAC", "init_args": arguments}


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (None, {"noise": {"delay": 0}, "hills": False}),
        ({"noise": True, "hills": True}, {"noise": {"delay": 0}, "hills": True}),
        ({"noise": {"push": 1}}, {"noise": {"push": 1, "delay": 0}, "hills": False}),
        ({"noise": None}, {"noise": None, "hills": False}),
    ],
)
def test_a_stored_run_keeps_its_envs_defaults(given, kept):
    found = migrated("data", "rollforge.RolloutDataModule", env_id="dogs:Dog-v0", env_kwargs=given)
    assert found["init_args"]["env_kwargs"] == kept


def test_flags_get_the_names_of_the_class_that_they_set():
    flags = [("model", "SAC"), ("model.width", "8"), ("model.slow", "false"), ("run.length", "5")]
    others = [("run.dir", "007"), ("model", "PPO"), ("model.width", "8")]
    renamed = [("model", "SAC"), ("model.actor.memory_size", 8), ("run.total_steps", 5)]
    assert list(with_current_names(flags + others)) == renamed + others


def test_a_flag_or_a_later_file_brings_the_subclass_and_keeps_the_other_settings(monkeypatch):
    monkeypatch.setitem(settings.MOVED_TO_SUBCLASS, "SAC", settings.Subclass("MBSAC", {"return_lambda": 0}))
    Path("more.yaml").write_text("model: {return_lambda: 0.5}")
    for more in ("--model.return_lambda 0.5", "--config more.yaml"):
        model = config("--config sac/pendulum --model.batch_size 7", more).resolved["model"]
        assert model["class_path"] == "rollforge.MBSAC"
        assert (model["init_args"]["return_lambda"], model["init_args"]["batch_size"]) == (0.5, 7)


def test_only_a_file_that_a_run_wrote_gets_the_old_defaults():
    def n_step(settings):
        Path("config.yaml").write_text(yaml.safe_dump(settings))
        return config("--config config.yaml").resolved["model"]["init_args"]["n_step"]

    stored = yaml.safe_load(files_of("format-2")["sac/config.yaml"])
    printed = stored | {"run": stored["run"] | {"trust": []}}
    today = inspect.signature(rollforge.SAC).parameters["n_step"].default
    assert n_step(stored) == 7 != today
    assert n_step(printed) == n_step({name: stored[name] for name in ("model", "data")}) == today
    assert n_step(stored | {"format": current_version("config")}) == today
    with pytest.raises(RollforgeError, match=r"config\.yaml has format version 99.*upgrade rollforge"):
        n_step(stored | {"format": 99})


def test_moments_follow_their_renamed_weights(monkeypatch):
    monkeypatch.setattr(checkpoints, "_RENAMED_WEIGHTS", {"SAC": {r"^pi\.": "actor."}})
    monkeypatch.setattr(checkpoints, "_CHANGES_IN_FORMAT_4", [("state_dict", checkpoints._rename_weights)])
    weights = {"pi.bias": torch.ones(1), "q.pi.bias": torch.zeros(1)}
    stored = {
        "rollforge": {"format": 3, "config": {"model": {"class_path": "rollforge.MBSAC"}}},
        "state_dict": weights,
        "optimizer_states": [{"state": {"pi.bias": "moments"}}],
    }
    migrate("checkpoint", stored, "it")
    assert stored["state_dict"] == {"actor.bias": 1, "q.pi.bias": 0}
    assert stored["optimizer_states"] == [{"state": {"actor.bias": "moments"}}]


@pytest.mark.parametrize(
    ("stored", "members"),
    [
        ({"spread_penalty": "auto", "hidden_sizes": [8]}, None),
        ({"spread_penalty": "auto", "hidden_sizes": []}, 1),
        ({"spread_penalty": 0, "teacher": {"class_path": "rollforge.PersonTeacher"}}, None),
        ({"spread_penalty": 0}, 1),
    ],
)
def test_a_stored_single_member_that_stood_for_three_becomes_automatic(stored, members):
    assert migrated("model", "rollforge.RankedReward", members=1, **stored)["init_args"]["members"] == members
