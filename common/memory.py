"""How much memory is left."""

from pathlib import Path

import psutil


def available_memory() -> int:
    """Return the bytes that this process may still take, within its container's limit."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    free = int(psutil.virtual_memory().available)
    return min(free, int(text)) if text.isdigit() else free
