"""The one reader and writer of YAML, in which a value means what was typed, and its limits."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import yaml

from rollforge.common.errors import RollforgeError, require

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader  # ten times as fast

MAX_MEGABYTES = 5
MAX_VALUES = 100_000
MAX_DEPTH = 50

Keys = tuple[str, ...]
"""The way to a value from the top of its document, with `ENTRY` for each list on the way."""
ENTRY = "[]"
Meaning = Callable[[Keys, str, Any], Any]
"""Given an unquoted scalar's place, its spelling and its usual value, returns the value to use."""

# YAML 1.1 takes 010 for 8, 10:30 for 630, 2026_01_05 for a number, 2026-01-05 for a date and 3e-4 for text.
_TAG = "tag:yaml.org,2002:"
_WHOLE = r"(0|[1-9][0-9]*|[1-9][0-9]{0,2}(_[0-9]{3})+)"
_DECIMAL = rf"(({_WHOLE}|[0-9]+)\.([0-9][0-9_]*)?|\.[0-9][0-9_]*)"
_NUMBERS = {
    "!integer": rf"[-+]?{_WHOLE}|[-+][0-9]+",
    "!scientific": rf"[-+]?({_WHOLE}|{_DECIMAL})[eE][-+]?[0-9]+",
    f"{_TAG}int": r"[-+]?(0x[0-9a-fA-F][0-9a-fA-F_]*|0b[01][01_]*)",
    f"{_TAG}float": rf"[-+]?({_DECIMAL}|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
}
_KEPT = (f"{_TAG}bool", f"{_TAG}null", f"{_TAG}merge")
_LAYOUT = re.compile(r"^[ \xa0-]*([\w.+]+:[ \xa0]*)?", re.MULTILINE)


class NotYaml(RollforgeError):
    """A text is not YAML. YAML that we refuse raises a plain `RollforgeError`."""


class _Loader(SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    """Quotes each text that either our reader or any other would take for something else."""


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    return dumper.represent_scalar(f"{_TAG}str", str(text), '"' if "\xa0" in text else None)


def whole(number: float) -> float:
    """Return a float as an int, if it is exactly one."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_Loader.yaml_implicit_resolvers = {
    first: [resolver for resolver in resolvers if resolver[0] in _KEPT]
    for first, resolvers in SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in _NUMBERS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_tag, re.compile(rf"({_pattern})\Z"), list("-+.0123456789"))
_Dumper.add_implicit_resolver("!padded", re.compile(r"0[0-9]+\Z"), ["0"])
_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(str, _represent_text)
_Loader.add_constructor("!integer", lambda _, node: int(node.value))
_Loader.add_constructor("!scientific", lambda _, node: whole(float(node.value.replace("_", ""))))
_Loader.add_constructor("!decided", lambda _, node: node.value)


def _require_limits(origin: str, values: int, characters: int, depth: int) -> None:
    if values > MAX_VALUES:
        raise RollforgeError(f"{origin} has over {MAX_VALUES:,} values, with its aliases expanded")
    if characters > MAX_MEGABYTES * 10**6:
        raise RollforgeError(f"{origin} has over {MAX_MEGABYTES} MB of text, with its aliases expanded")
    if depth > MAX_DEPTH:
        raise RollforgeError(f"{origin} is nested over {MAX_DEPTH} levels deep, with its aliases expanded")


def require_within_limits(data: Any, origin: str) -> None:
    """Hold plain data to the limits of a YAML text. A part that is shared counts each time that it occurs."""
    waiting, values, characters = [(data, 1)], 0, 0
    while waiting:
        part, depth = waiting.pop()
        if isinstance(part, str | bytes):
            characters += len(part)
            _require_limits(origin, values, characters, 0)
        elif isinstance(part, dict | list | tuple | set):
            values += len(part)
            _require_limits(origin, values, characters, depth)
            waiting += [
                (each, depth + 1) for each in (*part, *(part.values() if isinstance(part, dict) else ()))
            ]


def _require_small_text(text: str, origin: str) -> None:
    """Stop at the first event beyond a limit. libyaml builds nodes by recursion, which could crash."""
    depth = scalars = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        scalars += isinstance(event, yaml.NodeEvent)
        _require_limits(origin, scalars // 2, len(text), depth)  # half of them may be keys


def _children(node: yaml.Node, keys: Keys, origin: str) -> Iterator[tuple[yaml.Node, Keys]]:
    """Yield a node's children with their places, and refuse a repeated key."""
    if isinstance(node, yaml.SequenceNode):
        yield from ((entry, (*keys, ENTRY)) for entry in node.value)
        return
    seen = set()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(None, None, "a key must be a name", key.start_mark)
        if key.value in seen:
            raise RollforgeError(
                f"{origin}, line {key.start_mark.line + 1}: the key {key.value!r} is given twice"
            )
        seen.add(key.value)
        yield value, keys if key.tag == f"{_TAG}merge" else (*keys, *key.value.split("."))


class _Expansion:
    """Copies nodes with their aliases written out, so that each scalar has one place and one meaning."""

    def __init__(self, loader: _Loader, origin: str, meaning: Meaning | None) -> None:
        self._loader = loader
        self._origin = origin
        self._meaning = meaning
        self._values = self._characters = 0

    def copy(self, node: yaml.Node, keys: Keys = (), depth: int = 1) -> yaml.Node:
        if isinstance(node, yaml.ScalarNode):
            self._characters += len(node.value)
            _require_limits(self._origin, self._values, self._characters, 0)
            if node.style or not self._meaning or node.tag != self._usual_tag(node.value):
                return node
            return yaml.ScalarNode("!decided", self._meaning(keys, node.value, self._build(node)))
        self._values += len(node.value)
        _require_limits(self._origin, self._values, self._characters, depth)
        parts: list[Any] = [self.copy(*child, depth + 1) for child in _children(node, keys, self._origin)]
        if isinstance(node, yaml.MappingNode):
            self._characters += sum(len(key.value) for key, _ in node.value)
            parts = [(key, part) for (key, _), part in zip(node.value, parts, strict=True)]
        return type(node)(node.tag, parts, node.start_mark, node.end_mark)

    def _usual_tag(self, typed: str) -> str:
        return str(self._loader.resolve(yaml.ScalarNode, typed, (True, False)))

    def _build(self, node: yaml.Node) -> Any:
        return self._loader.construct_object(node)


def parse(text: str, origin: str, meaning: Meaning | None = None) -> Any:
    """Return the data of a YAML text, or refuse it in one line that begins with `origin`."""
    if "\xa0" in text:  # text from a web page is often indented with no-break spaces
        text = _LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text)
    try:
        _require_small_text(text, origin)
        loader = _Loader("")
        documents = [node for node in yaml.compose_all(text, _Loader) if node.value != ""]
        require(len(documents) < 2, f"{origin} holds several YAML documents: remove the --- between them")
        return (
            loader.construct_document(_Expansion(loader, origin, meaning).copy(documents[0]))
            if documents
            else None
        )
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        tab = "\t" in re.split(r"[^ \t]", "".join(text.splitlines()[line : line + 1]), maxsplit=1)[0]
        problem = "YAML is indented with spaces, not tabs" if tab else error.problem
        raise NotYaml(f"{origin}, line {line + 1}: {problem}") from error
    except yaml.reader.ReaderError as error:
        raise NotYaml(f"{origin} holds control characters: if it is text, save it as UTF-8") from error
    except (ValueError, KeyError, AttributeError) as error:  # how PyYAML fails on the likes of `!!int x`
        raise NotYaml(f"{origin} has a value that cannot be read: {str(error)[:100]}") from error


def dump(data: Any, flow: bool = False) -> str:
    """Return YAML that `parse` and other readers take for the same data. `flow` puts it on one line."""
    width = MAX_MEGABYTES * 10**6 if flow else None
    text = yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=width
    )
    return text.replace("\xa0", r"\_")  # escaped, so that `parse` never takes one for layout
