"""The part of a controller that an env computes in training, and that an export must therefore contain."""

from collections.abc import Callable
from typing import Any, Protocol

Arrays = dict[str, Any]
"""Batches by name."""


class AroundPolicy(Protocol):
    controller: dict[str, Any]
    """What is left for the robot's own controller to know."""
    sizes: dict[str, int]
    """The size of each input that it adds to the policy's, or that it takes in another size."""

    def __call__(self, xp: Any, policy: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        """Return the outputs for a robot's own readings. `xp` is the library of the arrays."""
