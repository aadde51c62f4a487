"""Has jsonargparse read and write YAML through our reader, for the texts and files that it opens itself."""

import ast
import contextlib
from typing import Any

import jsonargparse
import jsonargparse.typing

from rollforge.common.io import yaml_text
from rollforge.common.io.config_files import is_untyped

MODE = "rollforge"
"""The `parser_mode` of our parsers."""


class _Text(str):
    """The parser reads each plain `str` of an untyped setting as YAML once more, so '007' would become 7."""

    __slots__ = ()


def _is_ambiguous(text: str, untyped: bool) -> bool:
    if text.lstrip().startswith(("[", "{")):
        return untyped  # a typed setting may be given as the text of its list or mapping
    with contextlib.suppress(ValueError):
        float(text)
        return True
    with contextlib.suppress(yaml_text.NotYaml):
        return not isinstance(_parse(text), str)
    return False


def _keeping_text(value: Any, untyped: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key: _keeping_text(part, untyped or (isinstance(part, dict | list) and is_untyped((str(key),))))
            for key, part in value.items()
        }
    if isinstance(value, list):
        return [_keeping_text(part, untyped) for part in value]
    return _Text(value) if isinstance(value, str) and _is_ambiguous(value, untyped) else value


def _parse(text: str) -> Any:
    value = yaml_text.parse(text, f"the value {text[:20]!r}{'...' * (len(text) > 20)}")
    if "None" in text:  # the parser hands a class its flags as Python prints them, and so spells null
        with contextlib.suppress(ValueError, TypeError, SyntaxError):
            literal = ast.literal_eval(text)
            if repr(literal) == text and isinstance(literal, dict | list | None):
                return literal
    is_name = value and isinstance(value, dict) and ":" not in text.rstrip(": ")  # such as `C:` or `{epoch}`
    return text if is_name else value


def _load(text: str) -> Any:
    return _keeping_text(_parse(text))


jsonargparse.set_loader(MODE, _load, exceptions=(yaml_text.NotYaml,))
jsonargparse.set_dumper(MODE, yaml_text.dump)
jsonargparse.typing.register_type(_Text, serializer=lambda text: text)
