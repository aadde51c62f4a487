"""What a task needs of a simulator. `B` is the number of worlds."""

from collections.abc import Sequence
from typing import Any, Protocol

from rollforge.envs.base import Array

Rows = Any
"""Some of the worlds, as `Physics.rows` chose them, or `ALL`."""
ALL = slice(None)

STATE_FIELDS = frozenset(
    ("time", "qpos", "qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied", "eq_active", "userdata")
) | {"mocap_pos", "mocap_quat"}
"""The fields of MjData that a task may write."""
DIVERGED_SPEED = 1e5
"""A world has diverged once an entry of its `qvel` is beyond this."""


class Physics(Protocol):
    """Many worlds of one model, as arrays [B, ...] of the library `xp`."""

    xp: Any
    device: Any
    count: int
    model: Any
    description: str

    def field(self, name: str) -> Any:
        """Return a live field of MjData, or each world's values of a field of MjModel. Else None."""

    def upload(self, array: Array) -> Any: ...

    def download(self, array: Any) -> Array: ...

    def rows(self, mask: Any) -> Rows | None:
        """Choose the worlds where `mask` is true. None means that there are surely none."""

    def take(self, array: Any, rows: Rows) -> Any:
        """Return a copy of the chosen rows. It may have the others too, which `put` then ignores."""

    def put(self, array: Any, rows: Rows, values: Any) -> None:
        """Write back what `take` returned, or a number."""

    def step(self, substeps: int) -> Any:
        """Advance every world, and return which ones diverged."""

    def reset(self, rows: Rows) -> None:
        """Give worlds the model's initial state."""

    def forward(self, rows: Rows) -> None:
        """Compute the fields that follow from the state, and leave those of the other worlds."""

    def cast_rays(
        self, rows: Rows, origins: Any, directions: Any, groups: Sequence[int], ignored: int
    ) -> Any:
        """Return how far rays, [B, R, 3], go in the present state, or -1 where they hit nothing: [B, R].

        They hit the geoms of `groups`, apart from those of the body `ignored`.
        """

    def set_const(self) -> None:
        """Compute the model's values that follow from the others, in every world."""

    def get_state(self) -> Array:
        """Return MuJoCo's integration state, [B, S], on the host."""

    def set_state(self, state: Array) -> None: ...
