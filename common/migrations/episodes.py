"""The migrations of the episodes that `collect` and a run's stages record."""

from typing import Any


def to_format_2(stored: dict[str, Any]) -> None:
    """Format 2 has the env's own observations and actions, where format 1 has our flat ones."""
    for name in ("observations", "actions"):
        if name in stored:
            stored[f"encoded_{name}"] = stored.pop(name)
