"""The entry point: one command, and what its ending looks like to a shell."""

import importlib
import logging
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from rollforge.common.errors import RollforgeError, Stopped, log
from rollforge.common.launch import is_first_process
from rollforge.envs.base import EnvError

COMMANDS = {
    "fit": "train from --config, or resume from --ckpt_path",
    "test": "score the policy of --ckpt_path",
    "sweep": "run --config for several --seeds and a --grid of settings",
    "report": "make a table and learning curves from run folders",
    "check": "try --data.env_id, and say which algorithms suit it",
    "collect": "record --episodes of --ckpt_path as demonstrations, in the folder --out",
}

_LIBRARY_NOISE = (
    "You're resuming from a checkpoint that ended before the epoch ended",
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
        if message not in self._seen:
            self._seen.add(message)
            tqdm.write(message)
            sys.stdout.flush()


def _usage() -> str:
    lines = [f"  {name:<8} {purpose}" for name, purpose in COMMANDS.items()]
    return "\n".join(["usage: rollforge COMMAND [flags]", "", *lines, "", "COMMAND --help lists its flags."])


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_usage())
        return 0 if arguments else 2
    command, *flags = arguments
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO if is_first_process() else logging.WARNING)
    try:
        if command not in COMMANDS:
            raise RollforgeError(f"unknown command {command!r}: use {', '.join(COMMANDS)}")
        module = importlib.import_module(f"rollforge.cli.{command}")
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        logging.getLogger("torchrl").addFilter(
            lambda record: record.levelno > logging.INFO
        )  # it sets its own level
        for pattern in _LIBRARY_NOISE:
            warnings.filterwarnings("ignore", pattern)
        result = getattr(module, command)(flags)
    except (RollforgeError, EnvError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        resume = f"fit --ckpt_path {shlex.quote(str(stop.checkpoint))}"
        log.info(f"Stopped by {signal.Signals(stop.number).name}, and saved. Resume with: {resume}")
        # Lightning kills every rank as soon as one that it launched exits with an error.
        return 128 + stop.number if is_first_process() else 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return result if isinstance(result, int) else 0


def main() -> None:
    sys.path.insert(0, str(Path.cwd()))  # for the user's own envs and classes
    sys.exit(run(sys.argv[1:]))
