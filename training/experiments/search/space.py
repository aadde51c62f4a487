"""The ranges that a search draws its settings from."""

import math
from collections.abc import Iterator, Sequence

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rollforge.common.errors import RollforgeError, require
from rollforge.training.config.live import canonical
from rollforge.training.experiments.sweep import OWN_SETTINGS, split_values

Space = dict[str, BaseDistribution]

_KINDS = ("log", "linear", "int", "logint")
_FORMS = "KEY=A,B or KEY=KIND:LOW:HIGH, where KIND is log, linear, int or logint"


def _range(entry: str, kind: str, bounds: list[str]) -> BaseDistribution:
    try:
        low, high = map(float, bounds)
    except ValueError:
        raise RollforgeError(f"--space {entry}: a range has two numbers, as in {kind}:1:100") from None
    require(-math.inf < low < high < math.inf, f"--space {entry}: LOW must be below HIGH, and both finite")
    log = kind.startswith("log")
    require(low > 0 or not log, f"--space {entry}: a logarithmic range must start above 0")
    if not kind.endswith("int"):
        return FloatDistribution(low, high, log=log)
    require(low.is_integer() and high.is_integer(), f"--space {entry}: the bounds must be whole numbers")
    return IntDistribution(int(low), int(high), log=log)


def parse_space(entries: Sequence[str]) -> Space:
    space: Space = {}
    for entry in entries:
        key, _, text = entry.partition("=")
        key, (kind, *bounds) = key.lstrip("-").strip(), text.strip().split(":")
        require(canonical(key) not in map(canonical, space), f"--space names {key} twice")
        require(key not in OWN_SETTINGS, f"{key} cannot be in --space: a search sets it")
        if key and kind in _KINDS:
            space[key] = _range(entry, kind, bounds)
        else:
            choices = list(dict.fromkeys(split_values(text)))
            require(key and all(choices) and choices[1:], f"--space takes {_FORMS}, but got {entry!r}")
            space[key] = CategoricalDistribution(choices)
    return space


def _inside(each: BaseDistribution, share: float, index: int) -> object:
    if isinstance(each, CategoricalDistribution):
        return each.choices[index % len(each.choices)]
    assert isinstance(each, FloatDistribution | IntDistribution)
    low, high = each.low, each.high
    value = low * (high / low) ** share if each.log else low + (high - low) * share
    return round(value) if isinstance(each, IntDistribution) else value


def probes(space: Space, count: int = 8) -> Iterator[dict[str, object]]:
    """Yield points that are spread over the space, and are the same every time."""
    golden = (math.sqrt(5) - 1) / 2  # no multiple is a round number, which a count would take
    for index in range(count):
        yield {
            key: _inside(space[key], (index + 1) * (axis + 1) * golden % 1, index)
            for axis, key in enumerate(sorted(space))
        }
