"""The parser of commands that have flags of their own."""

import argparse
from typing import Any, NoReturn

from rollforge.common.errors import RollforgeError
from rollforge.common.io.config_files import plain_number


class FlagParser(argparse.ArgumentParser):
    def __init__(self, command: str, **options: Any) -> None:
        super().__init__(f"rollforge {command}", allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise RollforgeError(message)


def count(text: str) -> int:
    """The type of a flag that takes a whole number above 0."""
    number = plain_number(text).replace("_", "")
    if not (number.isdecimal() and int(number)):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, but is {text}")
    return int(number)
