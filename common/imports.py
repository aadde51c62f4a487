"""Importing Lightning without the slowest thing that it does not need."""

import importlib
import sys
from types import ModuleType
from typing import Any

_SIGNAL = "scipy.signal"


class _Deferred(ModuleType):
    """Stands for `scipy.signal`, and loads it if anything real is asked of it."""

    hamming = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(_SIGNAL), name)

    def withdraw(self) -> None:
        if sys.modules.get(_SIGNAL) is self:
            del sys.modules[_SIGNAL]


def import_lightning() -> None:
    """Save a second where SciPy is installed: torchmetrics loads `scipy.signal` only to add `hamming`."""
    deferred = _Deferred(_SIGNAL)
    sys.modules.setdefault(_SIGNAL, deferred)
    try:
        importlib.import_module("lightning")
    finally:
        deferred.withdraw()
