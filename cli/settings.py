"""From a command's arguments to its config."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rollforge.common.errors import require
from rollforge.training.config.config import Config
from rollforge.training.config.live import ABSENT
from rollforge.training.config.parser import Setting

_SHORT_FLAGS = {"-c": "--config", "-h": "--help"}


def settings_from(arguments: Sequence[str]) -> Iterator[Setting]:
    """Pair each flag with its value, which follows either `=` or a space."""
    words = [_SHORT_FLAGS.get(word, word) for word in arguments]
    while words:
        word = words.pop(0)
        require(word.startswith("--"), f"unexpected argument {word!r}: quote a value that has spaces")
        name, equals, value = word[2:].partition("=")
        if equals:
            yield name, value
        elif words and not words[0].startswith("--"):
            yield name, words.pop(0)
        else:
            require(name.endswith(("help", "print_config")), f"{word} needs a value")
            yield name, ABSENT


def config_from(arguments: Sequence[str], command: str = "fit") -> Config:
    """The user's own envs and classes may lie in the working directory."""
    return Config(settings_from(arguments), command, [Path.cwd()])
