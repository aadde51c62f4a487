"""One line from the parser's nested report of a bad setting."""

import difflib
import inspect
import pydoc
import re
from collections.abc import Iterable

NO_ALGORITHM = "give --model and --data.env_id, a --config such as ppo/hopper, or --ckpt_path"
_OTHER_NAMES = {
    "lr": "learning_rate",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "clip_range": "ratio_clip",
    "net_arch": "hidden_sizes",
    "tau": "target_rate",
    "discount": "gamma",
    "buffer_size": "capacity",
    "learning_starts": "warmup_steps",
}
"""What other libraries call our settings, where the spelling gives no hint."""


def settings_of(owner: type) -> dict[str, inspect.Parameter]:
    """Return a class's constructor arguments, with those that `**kwargs` passes to its parent."""
    settings = dict(inspect.signature(owner).parameters)
    if settings.pop("kwargs", None) and owner.__base__ not in (None, object):
        return settings_of(owner.__mro__[1]) | settings
    return settings


def explain(report: str, known_keys: Iterable[str]) -> str:
    """Name the setting at fault, and the nearest real one or the values that it takes."""
    ours = report.partition("- Problem with given class_path 'lightning.Callback'")[0]
    if "Problem with given class_path" in ours:  # the parser then tries a callback's flag on the base class
        report = ours
    path = re.findall(r'Parser key "([^"]+)"', report)
    prefix = "".join(f"{key}." for key in path)
    if unknown := re.search(
        r"unrecognized arguments: -*([^\s=]+)|Group '(.+)' does not accept option '(.+?)'", report
    ):
        return unknown_setting("", ".".join(filter(None, unknown.groups())), known_keys)
    if option := re.search(r"Option '([^']+)' is not accepted", report):
        classes = re.findall(r"Problem with given class_path '([^']+)'", report[: option.start()])
        owner = pydoc.locate(classes[-1]) if classes else None
        return unknown_setting(
            prefix, option[1], settings_of(owner) if isinstance(owner, type) else known_keys
        )
    if missing := re.search(r"arguments are required: (.+)", report):
        return f"{prefix}{missing[1]} is required" if path else NO_ALGORITHM
    if not path:
        return report.strip().splitlines()[0]
    return _bad_value(".".join(path), report.rpartition(f'Parser key "{path[-1]}":')[2])


def _bad_value(key: str, report: str) -> str:
    if problem := re.search(r"Problem with given class_path '([^']+)':\s+(.+)", report):
        return f"{key} cannot be {problem[1]}: {problem[2]}"
    value = re.search(r"(?:Got|Given) value: (.*)", report)
    before = report[: value.end()] if value else ""
    kinds = re.findall(r"Expected an? (?!path )(.+?)(?:\. Got value.*)?$", before, re.MULTILINE)
    if not (value and kinds):
        return f"{key} is invalid: {' '.join(report.split())[:300]}"
    expected = " or ".join(dict.fromkeys(kinds)).replace("NoneType", "null")
    expected = re.sub(r"<class '([\w.]+)'>|typing\.Literal\[(.*?)\]", r"\1\2", expected)
    return f"{key} cannot be {value[1][:80]}: expected {expected}"


def unknown_setting(prefix: str, name: str, known: Iterable[str]) -> str:
    known = list(known)
    nearest = [each for each in known if each == _OTHER_NAMES.get(name)]
    nearest = nearest or difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    nearest = nearest or [each for each in known if each.startswith(f"{name}_")]
    listing = f"--{prefix}help CLASS" if prefix in ("model.", "data.") else "--help"
    hint = f"did you mean {prefix}{nearest[0]}?" if nearest else f"{listing} lists the settings"
    return f"unknown setting {prefix}{name}: {hint}"
