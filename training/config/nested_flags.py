"""Flags that reach into a mapping within `data.env_kwargs`, such as `...env_kwargs.randomization.push`.

jsonargparse would replace the inner mapping, or take the dotted name for one key. So such a flag passes the
parser as a single key, and is put in its place afterwards.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from jsonargparse import Namespace

from rollforge.training.config.live import canonical

_JOINER = "/"
_NESTED = re.compile(r"(data\.\w*env_kwargs\.)(.+\..+)")


def joined(settings: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield the settings with each nested name as one key, but for those that a later one replaces."""
    names = [canonical(name) for name, _ in settings]
    for index, (name, setting) in enumerate(zip(names, settings, strict=True)):
        nested = _NESTED.fullmatch(name)
        if not nested:
            yield setting
        elif not any(f"{name}.".startswith(f"{later}.") for later in names[index + 1 :] if later != "data"):
            yield nested[1] + _JOINER + nested[2].replace(".", _JOINER), setting[1]


def put_in_place(data: Namespace) -> None:
    """Move each joined key of a data module's parsed settings into its mapping."""
    for setting, env_kwargs in data.items():
        if setting.endswith("env_kwargs") and env_kwargs:
            _unjoin(env_kwargs)


def _unjoin(env_kwargs: dict[str, Any]) -> None:
    for key in [key for key in env_kwargs if str(key).startswith(_JOINER)]:
        holder, (_, *parents, last) = env_kwargs, key.split(_JOINER)
        for name in parents:
            holder[name] = dict(holder[name]) if isinstance(holder.get(name), dict) else {}
            holder = holder[name]
        holder[last] = env_kwargs.pop(key)
