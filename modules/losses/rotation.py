"""The distance between rotations."""

import math

from torch import Tensor


def rotation_error(predicted: Tensor, true: Tensor) -> Tensor:
    """Return 2 asin(|R' - R| / sqrt(8)) of [..., 3, 3] matrices: for two rotations, the angle between them.

    The sine is kept just inside (0, 1), where the slope is finite.
    """
    sine = ((predicted - true).square().sum((-2, -1)) + 1e-12).sqrt() / math.sqrt(8)
    return 2 * sine.clamp(max=1 - 1e-6).asin()
