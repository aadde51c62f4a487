"""One line from the parser's nested report of a bad setting."""

import difflib
import inspect
import pydoc
import re
from collections.abc import Iterable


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
    if flag := re.search(r"unrecognized arguments: (\S+)", report):
        return unknown_setting("", flag[1].lstrip("-").partition("=")[0], known_keys)
    if group := re.search(r"Group '([^']+)' does not accept option '([^']+)'", report):
        return unknown_setting("", f"{group[1]}.{group[2]}", known_keys)
    if option := re.search(r"Option '([^']+)' is not accepted", report):
        classes = re.findall(r"Problem with given class_path '([^']+)'", report[: option.start()])
        owner = pydoc.locate(classes[-1]) if classes else None
        names = settings_of(owner) if isinstance(owner, type) else known_keys
        return unknown_setting("".join(f"{key}." for key in path), option[1], names)
    if missing := re.search(
        r"(?:Option|Key) ['\"]([^'\"]+)['\"] is required|arguments are required: (.+)", report
    ):
        return (
            f"{'.'.join([*path, missing[1] or missing[2]])} is required: give it, or a --config that has it"
        )
    if not path:
        return report.strip().splitlines()[0]

    key, innermost = ".".join(path), report.rpartition(f'Parser key "{path[-1]}":')[2]
    if problem := re.search(r"Problem with given class_path '([^']+)':\s+(.+)", innermost):
        return f"{key} cannot be {problem[1]}: {problem[2]}"
    value = re.search(r"(?:Got|Given) value: (.*)", innermost)
    kinds = re.findall(
        r"Expected an? (?!path )(.+?)(?:\. Got value.*)?$", innermost[: value.end() if value else None], re.M
    )
    if not (value and kinds):
        return f"{key} is invalid: {' '.join(innermost.split())[:300]}"
    expected = re.sub(
        r"<class '([\w.]+)'>|typing\.Literal\[(.*?)\]", r"\1\2", " or ".join(dict.fromkeys(kinds))
    )
    return f"{key} cannot be {value[1][:80]}: expected {expected.replace('NoneType', 'null')}"


def unknown_setting(prefix: str, name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    hint = f"did you mean {prefix}{nearest[0]}?" if nearest else "--help lists the settings"
    return f"unknown setting {prefix}{name}: {hint}"
