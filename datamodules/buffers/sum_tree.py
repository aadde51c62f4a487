"""Drawing slots in proportion to their priorities, in logarithmic time."""

import numpy as np

from rollforge.envs.base import Array

_TOP = 1024
"""The most nodes in the highest level. One pass over so few is faster than ten more levels."""


class SumTree:
    """Each node has the sum and the least positive priority of its two children. All start at 0."""

    def __init__(self, size: int) -> None:
        depth = ((size - 1) // _TOP).bit_length()
        widths = [-(-size >> depth) << level for level in range(depth, -1, -1)]
        self._sums = [np.zeros(width) for width in widths]
        self._least = [np.full(width, np.inf) for width in widths]

    @property
    def least(self) -> float:
        """The least positive priority, or infinity if there is none."""
        return float(self._least[-1].min())

    def set(self, slots: Array, priorities: Array) -> None:
        """Set priorities. Each sum is added up afresh, so it does not depend on earlier values."""
        self._sums[0][slots] = priorities
        self._least[0][slots] = np.where(priorities > 0, priorities, np.inf)
        for below in range(len(self._sums) - 1):
            sibling, parent = slots ^ 1, slots >> 1
            sums, least = self._sums[below], self._least[below]
            self._sums[below + 1][parent] = sums[slots] + sums[sibling]
            self._least[below + 1][parent] = np.minimum(least[slots], least[sibling])
            slots = parent

    def find(self, uniform: Array) -> Array:
        """Turn uniform numbers in [0, 1) into slots. Rounding never gives one with a priority of 0."""
        ends = self._sums[-1].cumsum()
        rest = (1 - uniform) * ends[-1]
        nodes = ends.searchsorted(rest)
        rest = ends[nodes] - rest  # it is measured from the right end of its node
        for sums in self._sums[-2::-1]:
            nodes = 2 * nodes + 1
            right = sums[nodes]
            leftward = (rest >= right) & (sums[nodes - 1] > 0)
            rest -= right * leftward
            nodes -= leftward
        return np.asarray(nodes)
