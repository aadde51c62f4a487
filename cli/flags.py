"""The parser of a command's own flags, and their types."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, DefaultHelpFormatter

from rollforge.common.errors import RollforgeError
from rollforge.common.io.config_files import expand_variables, plain_number
from rollforge.training.config.explain import explain


class _Formatter(DefaultHelpFormatter, argparse.RawDescriptionHelpFormatter):
    """Shows a flag's default if it has one, and never its type, which may be a function."""

    def __init__(self, prog: str) -> None:
        argparse.HelpFormatter.__init__(self, prog, max_help_position=30)

    def _get_help_string(self, action: argparse.Action) -> str:
        if action.default in (None, [], "", argparse.SUPPRESS) or action.nargs == 0:
            return action.help or ""
        return f"{action.help or ''} (default: %(default)s)"


class CommandParser(ArgumentParser):
    """Reports a bad flag in one line."""

    def __init__(self, command: str, **options: Any) -> None:
        super().__init__(
            prog=f"rollforge {command}", allow_abbrev=False, formatter_class=_Formatter, **options
        )
        self._negative_number_matcher = re.compile(r"-(\.?\d|\.?inf)")  # argparse takes -1e-4 for a flag

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if stray := re.match(r"unrecognized arguments: (?!--\w)(\S+)", message):
            message = f"unexpected argument {stray[1]!r}: quote a value that has spaces"
        elif lacking := re.match(r"argument (--[^/:]+).*: expected (at least )?one argument", message):
            message = f"{lacking[1]} needs a value"
        elif message.startswith("Parser key"):
            message = f"--{explain(message, [])}"
        raise RollforgeError(f"{message} (see --help)" if "required" in message else message)


def whole_number(text: str | int) -> int:
    """The type of a flag that takes an integer, in any spelling that a config allows."""
    try:
        return int(plain_number(str(text)))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a whole number, but is {text}") from None


def count(text: str | int) -> int:
    """The type of a flag that takes a whole number above 0."""
    number = whole_number(text)
    if number <= 0:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, but is {text}")
    return number


def user_path(text: str | Path) -> Path:
    """The type of a flag that takes a path, which may have `~` and environment variables."""
    return text if isinstance(text, Path) else Path(expand_variables(text)).expanduser()
