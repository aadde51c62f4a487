"""Has Lightning write and read checkpoints in our stored format."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import CheckpointIO

from rollforge.common.io.stored_file import header, load, save


class AtomicCheckpointIO(CheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        header(checkpoint)["saved_as"] = Path(path).name  # which tells `test` whether a score chose it
        save(checkpoint, Path(path))

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return load(Path(path))

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)
