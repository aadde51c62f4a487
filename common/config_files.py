"""Config files and numbers, as people type them."""

import difflib
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from rollforge.common.errors import RollforgeError, require

PRESETS = Path(__file__).resolve().parent.parent / "configs"

CONFIG_FLAGS = ("--config", "-c")
MAX_BYTES = 1_000_000
MAX_VALUES = 100_000

# YAML 1.1 reads 3e-4 as text, and 1.0e+6 as a float, which an integer setting would refuse.
_SCIENTIFIC = re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")


def _number(text: str) -> float:
    value = float(text.replace("_", ""))
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def plain_number(text: str) -> str:
    """Spell `1e6` or `1000000.0` as `1000000`, and leave any other text alone."""
    return str(_number(text)) if _SCIENTIFIC.match(text) or re.fullmatch(r"\d+\.0+", text) else text


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"the key {key.value!r} is given twice", key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """Count values as aliases would expand them, to refuse a bomb or a loop before it is built."""
        waiting, count = [node], 0
        while waiting:
            current = waiting.pop()
            if not isinstance(current, yaml.ScalarNode):
                count += len(current.value)
                if count > MAX_VALUES:
                    raise yaml.YAMLError(f"with its aliases expanded, it has over {MAX_VALUES:,} values")
                is_mapping = isinstance(current, yaml.MappingNode)
                waiting += [part for pair in current.value for part in pair] if is_mapping else current.value
        return super().construct_document(node)


_Loader.yaml_implicit_resolvers = {
    first: [("!scientific", _SCIENTIFIC)] * (first in set("-+.0123456789"))
    + [resolver for resolver in resolvers if not resolver[0].endswith(":timestamp")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_constructor("!scientific", lambda loader, node: _number(node.value))


def presets() -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(PRESETS.glob("*/*.yaml"))}


def find_config(name: str) -> Path:
    """Return a config's path, given that or the name of a preset, such as `ppo/hopper`."""
    if Path(name).is_file():
        return Path(name)
    short = name.removeprefix("configs/").removesuffix(".yaml")
    known = presets()
    if short in known:
        return known[short]
    nearest = difflib.get_close_matches(short, known, n=1)
    raise RollforgeError(f"there is no config {name}" + "".join(f": did you mean {x}?" for x in nearest))


def read_config(name: str) -> dict[str, Any]:
    path = find_config(name)
    require(path.stat().st_size <= MAX_BYTES, f"{path} is over 1 MB, which is too large for a config")
    try:
        config = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise RollforgeError(f"{path}, line {line}: {error.problem}") from error
    except (yaml.YAMLError, OSError, RecursionError) as error:
        raise RollforgeError(f"cannot read {path} as YAML: {str(error).splitlines()[0]}") from error
    require(isinstance(config, dict), f"{path} must hold sections such as model:, data: and run:")
    return dict(config)


def words_of(arguments: Iterable[str]) -> Iterator[str]:
    """Yield the arguments, with `--flag=value` as two."""
    for each in arguments:
        yield from each.split("=", 1) if each.startswith("--") else [each]


def require_readable_configs(arguments: Iterable[str]) -> None:
    for flag, value in itertools.pairwise(words_of(arguments)):
        if flag in CONFIG_FLAGS:
            read_config(value)
