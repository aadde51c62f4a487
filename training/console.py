"""What a run prints: our notices, and none of the libraries' chatter."""

import logging
import sys
import warnings

from rollforge.common.errors import log
from rollforge.common.launch import is_first_process

_LIBRARY_NOISE = (
    "You're resuming from a checkpoint that ended before the epoch ended",
    "Checkpoint directory .* exists and is not empty",
    "GPU available but not used",
    r".*isinstance\(treespec, LeafSpec\)",
    "The `srun` command is available",
    r"\s*(By default only one JsonargparseDeprecationWarning|Changing class_path from)",
)


class _Notices(logging.Handler):
    """Prints each notice once, above the progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = record.getMessage()
        if message not in self._seen and (is_first_process() or _is_important(record)):
            self._seen.add(message)
            tqdm.write(message)
            sys.stdout.flush()


def _is_important(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO


def prepare_console() -> None:
    """Call this once the libraries are imported, since they set their own levels."""
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("torchrl").addFilter(_is_important)  # it is imported later
    for pattern in _LIBRARY_NOISE:
        warnings.filterwarnings("ignore", pattern)
