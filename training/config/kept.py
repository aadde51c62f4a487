"""A command that continues an earlier release's work: its stored settings win over presets and defaults.

Presets and defaults change between releases, so the same command would otherwise change the run.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from rollforge.common.errors import RollforgeError
from rollforge.common.io import yaml_text
from rollforge.common.io.config_files import read_config
from rollforge.common.migrations.flags import with_current_names
from rollforge.training.config.live import canonical
from rollforge.training.config.parser import Sections, Setting
from rollforge.training.config.stored import setting_at

_ALWAYS_GIVEN = ("data.env_id", "run.live_objects")
"""Another env is another task, even if only a preset names it."""


def run_to_follow(folders: Iterable[Path]) -> Path | None:
    """Return the first of some runs that keeps its settings, so that new runs beside it can take them too."""
    for folder in folders:
        with contextlib.suppress(RollforgeError):  # a run that has not started, or is damaged, has none
            if setting_at(read_config(str(folder / "config.yaml")), "run.keep_settings"):
                return folder
    return None


def with_stored_settings(now: Sections, stored: Sections, given: Iterable[Setting]) -> Sections:
    """Return the stored model, data, callbacks and run, with today's values for what the user has `given`."""
    keys = {key for name, value in with_current_names(given) for key in _keys(name, value)}
    keys.update(_ALWAYS_GIVEN)
    kept = {name: _merged(now[name], stored.get(name), name, keys) for name in ("model", "data", "run")}
    callbacks = [setting_at(each, "trainer.callbacks") for each in (now, stored)]
    return kept | {"trainer": {"callbacks": _merged(callbacks[0], callbacks[1], "trainer.callbacks", keys)}}


def _keys(name: str, value: Any) -> Iterator[str]:
    """Yield the flag name of each single value in a setting."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(yaml_text.NotYaml):
            value = yaml_text.parse(value, f"--{name}")
    if isinstance(value, dict) and value:
        for inner, part in value.items():
            yield from _keys(f"{name}.{inner}", part)
    elif _has_classes(value):
        for entry in value:
            yield from _keys(name, entry)
    else:
        yield canonical(name.replace("+.", ".")).removeprefix("config.")


def _has_classes(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) and "class_path" in each for each in value)


def _merged(now: Any, stored: Any, key: str, given: Collection[str]) -> Any:
    if _has_classes(now) and _has_classes(stored) and len(now) == len(stored):
        return [_merged(*pair, key, given) for pair in zip(now, stored, strict=True)]
    if not (isinstance(now, dict) and isinstance(stored, dict)):
        is_given = any(f"{each}.".startswith(f"{key}.") for each in given)
        return now if is_given or _has_classes(now) or _has_classes(stored) else stored
    if now.get("class_path") != stored.get("class_path"):
        return now
    merged = dict(stored)
    for name, value in now.items():
        inner = canonical(f"{key}.{name}")
        if name in stored:
            merged[name] = _merged(value, stored[name], inner, given)
        elif any(f"{each}.".startswith(f"{inner}.") for each in given):
            merged[name] = value
    return merged
