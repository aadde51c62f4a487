"""The files beside a checkpoint that a resume goes on to read."""

from pathlib import Path
from typing import Any

from rollforge.common.io import stored_file
from rollforge.common.io.metrics_file import read_metrics
from rollforge.common.launch import is_first_process
from rollforge.training.run_folder import folder_of


def require_readable(path: Path, checkpoint: dict[str, Any]) -> None:
    """Refuse a damaged file now, while nothing has changed and no other rank would be left waiting."""
    if not is_first_process():
        return
    if home := folder_of(path):
        read_metrics(home / "metrics.csv")
    for shard in map(path.with_name, checkpoint.get("replay_shards", [])):
        if shard.exists():  # without one, its rank fills a new replay
            stored_file.verify(shard, "replay shard")
