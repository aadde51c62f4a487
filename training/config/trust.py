"""The one gate for what a checkpoint's config can make us import or write.

A config can name a class in many forms: as a mapping, as a bare path, inside a text that is read as YAML,
or in a file that it refers to. So the gate does not search for forms. It watches the one function through
which the parser imports, and then checks the parser's result, in which no text or file is left to resolve.
"""

import dataclasses
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import gymnasium
from torch import nn

import rollforge
from rollforge.common.errors import RollforgeError, log, require
from rollforge.training.config.lightning_cli import RollforgeCLI
from rollforge.training.config.live import public_path
from rollforge.training.config.parser import Sections, Setting, watching_imports

_HARMLESS_LOGGERS = ("CSVLogger", "TensorBoardLogger")
"""Importing them does no harm, but `Gate` lets neither be built without trust."""
_HARMLESS: dict[str, Collection[str]] = {
    "lightning.pytorch.callbacks": (
        "DeviceStatsMonitor",
        "EMAWeightAveraging",
        "EarlyStopping",
        "LearningRateMonitor",
        "RichProgressBar",
        "TQDMProgressBar",
        "Timer",
    ),
    "lightning.pytorch.loggers": _HARMLESS_LOGGERS,
    "gymnasium.wrappers": [name for name in gymnasium.wrappers.__all__ if name != "RecordVideo"],
    "torch.nn": nn.modules.__all__,
    "rollforge": rollforge._CLASSES,
}
_MAX_PASSES = 5


def is_harmless(name: str) -> bool:
    module, _, last = name.rpartition(".")
    return last in _HARMLESS.get(module, ())


def names_in(value: Any, key: str = "") -> Iterator[str]:
    """Yield the classes and env modules of a parsed config, which rollforge imports without the parser."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from names_in(inner, str(inner_key).rpartition(".")[2].rstrip("+"))
    elif isinstance(value, list):
        for inner in value:
            yield from names_in(inner, key)
    elif isinstance(value, str) and (
        key in ("class_path", "wrappers", "wrapper") or (key == "env_id" and ":" in value)
    ):
        yield value


def module_of(name: str) -> str:
    """Return the module of `module.Class` or of `module:Env-v0`."""
    return name.rpartition(":" if ":" in name else ".")[0]


def _loaded(name: str) -> object:
    """Return what a name stands for if that runs nobody else's code, and else None."""
    module, _, last = name.rpartition(".")
    if module == "rollforge":  # whose names load on first use, from modules of our own
        return getattr(rollforge, last, None)
    return getattr(sys.modules.get(module), "__dict__", {}).get(last)


class _Refusal(BaseException):
    """Gets through the parser, which takes any `Exception` as a reason to try another reading."""


class Gate:
    """Admits a stored config that names nothing but harmless classes and those that the user trusts.

    Args:
        origin: The checkpoint, for messages.
        trusted: Modules that the user has vouched for, with all that is in them.
        known: Single classes and envs that the process uses already.
    """

    def __init__(self, origin: object, trusted: Collection[str], known: Collection[str] = ()) -> None:
        self._origin = origin
        self._trusted = trusted
        self._known = {name for name in known if not name.endswith(_HARMLESS_LOGGERS)}
        self._passed: set[str] = set()

    def admit(self, settings: Sequence[Setting]) -> Sections:
        """Return the complete config that `settings` give, as plain data that is safe to parse and build."""
        try:
            with watching_imports(self._check):
                config = self._parse_fully(settings)
            for name in names_in(config):
                self._check(name)
        except _Refusal as refusal:
            raise RollforgeError(str(refusal)) from None
        config["run"]["dir"] = None
        config["trainer"]["logger"] = self._trusted_loggers(config["trainer"]["logger"])
        return config

    def _parse_fully(self, settings: Sequence[Setting]) -> Sections:
        """Each parse may unwrap one more text, so go on until the result parses to itself."""
        for _ in range(_MAX_PASSES):
            config = RollforgeCLI(settings, algorithm_defaults=False).resolved()
            if len(settings) == 1 and repr(settings[0][1]) == repr(config):  # NaN differs from itself
                return config
            settings = [("config", config)]
        raise RollforgeError(f"the config of {self._origin} is damaged: it has texts within texts")

    def _trusts(self, name: str) -> bool:
        return name in self._known or any(
            f"{module_of(name)}.".startswith(f"{module}.") for module in self._trusted
        )

    def _check(self, name: str) -> None:
        if not (is_harmless(name) or self._trusts(name) or self._follows_from_passed(name)):
            if module_of(name) == "__main__":
                raise _Refusal(
                    f"{self._origin} names {name}, a class of a notebook or a script. Give it again, in "
                    f"overrides or as in --model my_file.{name.rpartition('.')[2]}. Where it is defined, you "
                    'may also trust __main__, with trust="__main__"'
                )
            raise _Refusal(
                f"{self._origin} names {name}, and importing that would run its code. "
                f"If you trust it, add --run.trust {module_of(name) or name}"
            )
        self._passed.add(name)

    def _follows_from_passed(self, name: str) -> bool:
        """The parser also asks about a class's other names, and about the dataclasses of its settings."""
        found = _loaded(name)
        if dataclasses.is_dataclass(found):
            return bool(self._trusted) or found.__module__.startswith("rollforge.")
        if isinstance(found, type) and is_harmless(public_path(found)):
            return True
        return found is not None and any(found is _resolved(passed) for passed in self._passed)

    def _trusted_loggers(self, loggers: Any) -> Any:
        """A logger writes wherever its settings say, so even a harmless class needs trust to be built."""
        if not isinstance(loggers, list | dict):
            return loggers
        entries = loggers if isinstance(loggers, list) else [loggers]
        require(all(isinstance(each, dict) for each in entries), f"the config of {self._origin} is damaged")
        for name in (each["class_path"] for each in entries if not self._trusts(each["class_path"])):
            log.info(
                f"{name} is left out, since {self._origin} could have it write anywhere. "
                f"To keep it, add --run.trust {module_of(name)}"
            )
        kept = [each for each in entries if self._trusts(each["class_path"])]
        return loggers if kept == entries else kept or None


def _resolved(passed: str) -> object:
    """Return what a name that has passed stands for. Its module may load it on first use, as ours does."""
    module, _, last = passed.rpartition(".")
    return getattr(sys.modules.get(module), last, None)
