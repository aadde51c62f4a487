"""The migration of configs, which applies the tables of `settings`."""

import contextlib
import copy
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from rollforge.common.migrations import datasets
from rollforge.common.migrations import settings as tables
from rollforge.common.migrations.settings import Settings


def is_stored(config: Settings) -> bool:
    """Whether a run wrote a config file, wherever it lies now.

    Before configs had a version, a run wrote every setting but `run.trust`, which `--print_config` shows.
    """
    run = config.get("run")
    trainer = config.get("trainer")
    return "format" in config or (
        isinstance(run, dict)
        and isinstance(trainer, dict)
        and {"init_from", "judge_by_true_reward", "keep_every", "save_replay"} <= run.keys()
        and "reload_dataloaders_every_n_epochs" in trainer
        and "trust" not in run
    )


def to_format_2(config: Settings) -> None:
    _name_curious_r2d2_ngu(config)
    datasets.name_data_module(config, lineage(config.get("model")))
    for entry, classes in entries_of(config):
        settings = arguments_of(entry)
        rename(settings, classes)
        add_old_defaults(settings, classes)
        for name in classes:
            if name in tables.OLD_MEANINGS:
                with contextlib.suppress(KeyError, TypeError):  # the parser reports a damaged config
                    tables.OLD_MEANINGS[name](settings)
        move_to_subclass(entry, classes)


def _name_curious_r2d2_ngu(config: Settings) -> None:
    """R2D2 read the bonus of curiosity callbacks even with a single arm. Now only NGU does."""
    entries = list(entries_of(config))
    is_curious = any("Curiosity" in classes for _, classes in entries)
    for entry, _ in entries:
        if is_curious and entry.get("class_path") == "rollforge.R2D2":
            entry["class_path"] = "rollforge.NGU"


def lineage(entry: Any) -> list[str]:
    """Return the name of the class in a config's entry, and of those whose settings it inherits."""
    path = entry.get("class_path") if isinstance(entry, dict) else entry
    if not isinstance(path, str):
        return []
    name: str | None = path.removeprefix("rollforge.")
    if "." in str(name):
        given = arguments_of(entry).keys() if isinstance(entry, dict) else set()
        name = next((ours for ours, marks in tables.TELLTALE_SETTINGS.items() if marks <= given), None)
    parents = tables.PARENTS | {each.name: parent for parent, each in tables.MOVED_TO_SUBCLASS.items()}
    names = []
    while name:
        names.append(name)
        name = parents.get(name)
    return names


def arguments_of(entry: Settings) -> Settings:
    """Return the mapping that holds an entry's settings, since `init_args` may be left out."""
    arguments = entry.get("init_args")
    return arguments if isinstance(arguments, dict) else entry


def entries_of(config: Any) -> Iterator[tuple[Settings, list[str]]]:
    """Yield `run` and each entry that names a class, with the names under which the tables list it."""
    if isinstance(config, dict) and isinstance(config.get("run"), dict):
        yield config["run"], ["run"]
    yield from _class_entries(config)


def _class_entries(value: Any) -> Iterator[tuple[Settings, list[str]]]:
    if isinstance(value, dict) and "class_path" in value:
        yield value, lineage(value)
    if isinstance(value, dict):  # a stage's settings are partial, and are renamed when the stage starts
        value = [inner for key, inner in value.items() if key not in ("demonstrator", "pretraining")]
    for inner in value if isinstance(value, list) else ():
        yield from _class_entries(inner)


def _holder(settings: Settings, key: str, create: bool = False) -> Settings | None:
    """Return the mapping that holds the last part of a dotted name."""
    for name in key.split(".")[:-1]:
        if create and settings.get(name) is None:
            settings[name] = {}
        if not isinstance(settings.get(name), dict):
            return None
        settings = settings[name]
    return settings


def rename(settings: Settings, classes: list[str]) -> None:
    """Give settings today's names. Where both names have a value, today's wins."""
    for old, new in (pair for name in classes for pair in tables.RENAMED.get(name, {}).items()):
        holder = _holder(settings, old) or {}
        if old.rpartition(".")[2] not in holder:
            continue
        value = holder.pop(old.rpartition(".")[2])
        for key, each in ({new: value} if isinstance(new, str) else new(value)).items():
            target = _holder(settings, key, create=True)
            if target is not None and target.get(key.rpartition(".")[2]) is None:
                target[key.rpartition(".")[2]] = each


def add_old_defaults(settings: Settings, classes: list[str]) -> None:
    """State each old default that the settings leave out. A nested setting that is off stays off."""
    for key, value in (pair for name in classes for pair in tables.OLD_DEFAULTS.get(name, {}).items()):
        if (holder := _holder(settings, key)) is not None:
            holder.setdefault(key.rpartition(".")[2], copy.deepcopy(value))
    env_id = str(settings.get("env_id")).rpartition(":")[2]
    for pattern, defaults in tables.OLD_ENV_DEFAULTS.items():
        if fnmatchcase(env_id, pattern):
            add_env_defaults(settings, defaults)


def add_env_defaults(settings: Settings, defaults: Settings) -> None:
    if settings.get("env_kwargs") is None:
        settings["env_kwargs"] = {}
    for key, value in defaults.items():
        _add_env_default(settings["env_kwargs"], key, value)


def _add_env_default(kwargs: Any, key: str, value: Any) -> None:
    """In an env's arguments, a mapping that is left out or is `true` stands for all of its defaults."""
    name, _, rest = key.partition(".")
    if not isinstance(kwargs, dict):
        return
    if not rest:
        kwargs.setdefault(name, copy.deepcopy(value))
        return
    if kwargs.get(name, True) is True:
        kwargs[name] = {}
    _add_env_default(kwargs[name], rest, value)


def move_to_subclass(entry: Settings, classes: list[str]) -> None:
    """Name the subclass that has taken over some of an entry's settings, or drop them if they are unused."""
    settings = arguments_of(entry)
    for parent, subclass in tables.MOVED_TO_SUBCLASS.items():
        if parent not in classes or subclass.name in classes:
            continue
        unused = [name for name, value in subclass.unused.items() if settings.get(name, value) == value]
        if len(unused) < len(subclass.unused) and entry["class_path"] in (parent, f"rollforge.{parent}"):
            entry["class_path"] = f"rollforge.{subclass.name}"
            settings |= {name: copy.deepcopy(subclass.unused[name]) for name in unused}
        else:
            for name in unused:
                settings.pop(name, None)
