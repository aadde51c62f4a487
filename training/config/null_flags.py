"""jsonargparse hands a class its flags as Python prints them, so a null inside one becomes the text None."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from jsonargparse import Namespace

from rollforge.common.io import yaml_text


def restore_nulls(config: Namespace, words: Sequence[str]) -> None:
    """Put None back in a parsed config, wherever one of the flags in `words` gave null."""
    for flag, word in itertools.pairwise(words):
        if flag.startswith("--") and "." in flag:
            with contextlib.suppress(yaml_text.NotYaml):  # such a word is plain text
                given = yaml_text.parse(word, flag)
                for name in reversed(flag[2:].split(".")):
                    given = {name: given}
                _restored(config, given)


def _restored(parsed: Any, given: Any) -> Any:
    if isinstance(parsed, list | tuple) and isinstance(given, list) and len(parsed) == len(given):
        return type(parsed)(map(_restored, parsed, given))
    if isinstance(parsed, list) and parsed and isinstance(given, dict):
        _restored(parsed[-1], given)  # a flag changes the last callback
    elif isinstance(parsed, Namespace | dict) and isinstance(given, dict):
        for name, value in given.items():
            holder = parsed if name in parsed else parsed.get("init_args") or {}
            if name in holder:
                holder[name] = _restored(holder[name], value)
    return None if given is None and parsed == "None" else parsed
