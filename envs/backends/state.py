"""An env's state as plain data, which a checkpoint can hold and load without running code."""

import base64
import collections
import contextlib
import importlib
import random
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rollforge.envs.base import pack, unpack
from rollforge.envs.errors import FieldError

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def random_state(generator: object) -> Any:
    """Return the state of one of NumPy's or Python's generators, and None for anything else."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if type(generator) is random.Random else None


def set_random_state(generator: object, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)


def _is_torch(value: object, name: str) -> bool:
    return any(each.__name__ == name and each.__module__.startswith("torch") for each in type(value).__mro__)


def to_plain(value: Any) -> Any:
    """Copy a value into lists that begin with its type. Numbers, texts and None stay as they are."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        return ["array" if isinstance(value, np.ndarray) else "scalar", pack(np.asarray(value))]
    if kind in _CONTAINERS.values():
        return [kind.__name__, [to_plain(each) for each in value]]
    if isinstance(value, dict):
        return ["dict", [[to_plain(key), to_plain(each)] for key, each in value.items()]]
    if kind is collections.deque:
        return ["deque", [to_plain(each) for each in value], value.maxlen]
    if kind is bytes:
        return ["bytes", base64.b64encode(value).decode()]
    if (state := random_state(value)) is not None:
        return [kind.__name__, to_plain(state)]
    if _is_torch(value, "Tensor"):
        return ["tensor", value.detach().to("cpu", copy=True), str(value.device)]
    if _is_torch(value, "Generator"):
        return ["torch.Generator", value.get_state(), str(value.device)]
    raise FieldError(
        f"has a value of type {kind.__name__} in its state_dict, which may hold only numbers, texts, "
        "arrays, tensors, random generators, and lists, tuples and dicts of them"
    )


def from_plain(plain: Any) -> Any:
    """Invert `to_plain`."""
    if not isinstance(plain, list):
        return plain
    kind, content, *rest = plain
    if kind in ("array", "scalar"):
        return unpack(content) if kind == "array" else unpack(content)[()]
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](map(from_plain, content))
    if kind == "dict":
        return {from_plain(key): from_plain(each) for key, each in content}
    if kind == "deque":
        return collections.deque(map(from_plain, content), *rest)
    if kind == "bytes":
        return base64.b64decode(content)
    if kind == "tensor":
        return content.to(*rest, copy=True)
    if kind == "torch.Generator":
        return importlib.import_module("torch").Generator(*rest).set_state(content.clone())
    state = from_plain(content)
    generator: object = random.Random()
    if kind != "Random":
        bits = _BIT_GENERATORS[state["bit_generator"]]()
        generator = np.random.Generator(bits) if kind == "Generator" else np.random.RandomState(bits)
    set_random_state(generator, state)
    return generator


def saves_itself(layer: object) -> bool:
    """Whether an env or a wrapper has both methods. Those that every `nn.Module` has know only weights."""
    methods = [getattr(type(layer), name, None) for name in ("state_dict", "load_state_dict")]
    return all(callable(each) and not each.__module__.startswith("torch") for each in methods)


def plain_attributes(layer: object) -> dict[str, Any]:
    """Return those of an object's attributes that `to_plain` takes."""
    found = {}
    for name, value in vars(layer).items():
        with contextlib.suppress(FieldError):
            found[name] = to_plain(value)
    return found


def same_plain(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_plain, first, second))
    if _is_torch(first, "Tensor") or _is_torch(second, "Tensor"):
        return type(first) is type(second) and first.dtype == second.dtype and bool(first.equal(second))
    return type(first) is type(second) and bool(first == second)


class Layers:
    """Saves an env and its wrappers: each by its own `state_dict`, or else by its plain attributes.

    Attributes that still are as the constructor left them are not stored, so a resume may change them.
    """

    def __init__(self, layers: Iterable[Any]) -> None:
        self._layers = [(each, None if saves_itself(each) else plain_attributes(each)) for each in layers]

    def _names(self) -> list[str]:
        return [type(layer).__name__ for layer, _ in self._layers]

    def state_dict(self) -> dict[str, Any]:
        states = [
            to_plain(layer.state_dict())
            if made is None
            else {
                name: value
                for name, value in plain_attributes(layer).items()
                if name not in made or not same_plain(value, made[name])
            }
            for layer, made in self._layers
        ]
        return {"names": self._names(), "own": [made is None for _, made in self._layers], "states": states}

    def fit(self, state: Mapping[str, Any]) -> bool:
        return bool((state["names"], state["own"]) == (self._names(), [x is None for _, x in self._layers]))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore layers that have just been reset, the innermost first."""
        for (layer, made), own in reversed(list(zip(self._layers, state["states"], strict=True))):
            if made is None:
                layer.load_state_dict(from_plain(own))
                continue
            now = plain_attributes(layer)
            for name, value in (made | own).items():
                if not same_plain(value, now[name]) if name in now else name in own:
                    vars(layer)[name] = from_plain(value)
