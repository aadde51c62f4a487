"""Finding config files, and reading them and flags as people type them."""

import contextlib
import difflib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io import yaml_text
from rollforge.common.io.files import read_text
from rollforge.common.io.yaml_text import Keys
from rollforge.common.migrations.formats import migrate_config_file

PRESETS = Path(__file__).resolve().parents[2] / "configs"

CONFIG_FLAGS = ("--config", "-c")

_SECTIONS = ("model", "data", "run", "trainer", "init_args", "dict_kwargs")
_OUR_PATHS = (
    ("run", "dir"),
    ("run", "init_from"),
    ("data", "path"),
    ("demonstrations", "path"),
    ("env_kwargs", "mesh_folder"),
)
"""A stored config keeps their `~`, so that it holds on another machine. Whatever opens them expands it."""
_TEXT_SETTINGS = (*_OUR_PATHS, ("data", "env_id"))
_NAME_OF_PATH = re.compile(r"(?!class_path)(\w*(dir|folder|path|file)|init_from)")
_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)\b")


def is_untyped(keys: Keys) -> bool:
    """Whether a value goes to an env or a wrapper as it is, with no type to say what it should be."""
    return any(key.endswith("kwargs") or key.rstrip("+") == "wrappers" for key in keys)


def _last_names(keys: Keys) -> Keys:
    return tuple(key for key in keys if key != "init_args")[-2:]


def _is_text(keys: Keys) -> bool:
    return _last_names(keys) in _TEXT_SETTINGS


def expand_variables(path: str) -> str:
    """Put the values of environment variables into a path, as a shell would. One that is unset is refused."""
    for name in _VARIABLE.findall(path):
        require(name in os.environ or Path(path).exists(), f"{path} uses ${name}, which is not set")
    return os.path.expandvars(path)


def _with_paths_expanded(value: Any, keys: Keys = ()) -> Any:
    """No shell sees a config or a quoted flag, so `$HOME/runs` would become a folder called `$HOME`."""
    if isinstance(value, dict):
        return {key: _with_paths_expanded(part, (*keys, *str(key).split("."))) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_paths_expanded(entry, keys) for entry in value]
    if not isinstance(value, str):
        return value
    if _NAME_OF_PATH.fullmatch(keys[-1]):
        path = expand_variables(value)
        return path if _last_names(keys) in _OUR_PATHS else os.path.expanduser(path)  # noqa: PTH111
    return os.path.expandvars(value) if re.search(r"(^|/)\$\{?\w+\}?/", value) else value


def _scalar(keys: Keys, typed: str, value: Any) -> Any:
    """Return what an unquoted scalar means at its place in a config."""
    if _is_text(keys):
        return None if value is None else typed
    if is_untyped(keys) and keys[-1] != yaml_text.ENTRY and re.fullmatch("[0-9]+", typed):
        return int(typed)  # `hour: 07` is a number, and the entries of `train: [001, 010]` are names
    return value


def _settled(config: Any, ours: bool = True) -> Any:
    """Drop each section whose keys are all commented out, and make 50000.0 fit for a count.

    Our float settings take an int too. A class of someone else's may tell 1.0 from 1, so its floats stay.
    """
    if isinstance(config, list):
        return [_settled(entry, ours) for entry in config]
    if not isinstance(config, dict):
        return yaml_text.whole(config) if ours and isinstance(config, float) else config
    if "class_path" in config:
        ours = str(config["class_path"]).startswith("rollforge.") or "." not in str(config["class_path"])
    return {
        key: value if is_untyped((str(key),)) else _settled(value, ours)
        for key, value in config.items()
        if value is not None or key not in _SECTIONS
    }


def plain_number(text: str) -> str:
    """Spell `1e6`, `1_000_000` or `1000000.0` as `1000000`, and leave any other text alone."""
    return plain_flag("--number", text) if re.fullmatch(r"[\w.+-]+", text) else text


def plain_flag(flag: str, word: str) -> str:
    """Spell the word after a flag so that the argument parser reads it as it would in a config file."""
    keys = tuple(flag.lstrip("-").split("."))
    if _is_text(keys) or not word.lstrip().startswith(("[", "{")):
        word = _with_paths_expanded(word, keys)
    if _is_text(keys):
        return word
    if word == "None" and is_untyped(keys):
        return "'None'"  # to the parser, the bare word is null
    with contextlib.suppress(yaml_text.NotYaml):  # then the word is plain text
        value = yaml_text.parse(word, flag, lambda inner, *scalar: _scalar(keys + inner, *scalar))
        value = value if is_untyped(keys) else _settled(value)
        if type(value) is int and re.fullmatch(r"[\d_.eE+-]+", word):
            return str(value)
        if word.lstrip().startswith(("[", "{")):
            value = _with_paths_expanded(value, keys)
            if repr(value) != repr(yaml_text.parse(word, flag)):
                return yaml_text.dump(value, flow=True)
    return word


def presets() -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(PRESETS.glob("*/*.yaml"))}


def find_config(name: str) -> Path:
    """Return a config's path, given that or the name of a preset, such as `ppo/hopper`."""
    path = Path(expand_variables(name)).expanduser()
    if path.is_file():
        return path
    short = name.removeprefix("configs/").removesuffix(".yaml")
    known = presets()
    if short in known:
        return known[short]
    nearest = difflib.get_close_matches(short, known, n=1)
    raise RollforgeError(f"there is no config {name}" + "".join(f": did you mean {x}?" for x in nearest))


def read_config(name: str) -> dict[str, Any]:
    """Return the settings of a config file or a preset."""
    path = find_config(name)
    text = read_text(path, yaml_text.MAX_MEGABYTES)
    require(text.strip(), f"{path} is empty")
    config = yaml_text.parse(text, str(path), _scalar)
    require(isinstance(config, dict | None), f"{path} must hold sections such as model:, data: and run:")
    return migrate_config_file(dict(_with_paths_expanded(_settled(config or {}))), path)


def words_of(arguments: Iterable[str]) -> Iterator[str]:
    """Yield the arguments, with `--flag=value` as two."""
    for each in arguments:
        yield from each.split("=", 1) if each.startswith("--") else [each]


def require_readable_configs(arguments: Iterable[str]) -> None:
    for flag, value in itertools.pairwise(words_of(arguments)):
        if flag in CONFIG_FLAGS:
            read_config(value)
