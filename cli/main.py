"""The entry point: one command, and what its ending looks like to a shell."""

import gc
import importlib
import shlex
import signal
import sys
from collections.abc import Callable, Sequence

from rollforge.common.errors import RollforgeError, Stopped, log
from rollforge.common.io.config_files import require_readable_configs
from rollforge.common.launch import is_first_process
from rollforge.common.process import keep_freed_memory, wait_briefly
from rollforge.training.console import prepare_console

COMMANDS = {
    "fit": "train from --config, or resume from --ckpt_path",
    "test": "score the policy of --ckpt_path",
    "play": "watch the policy of --ckpt_path in a window, and steer a robot with the keys",
    "sweep": "run --config for several --seeds and a --grid of settings",
    "search": "look for the best settings of --config within a --space, with Optuna",
    "report": "make a table and learning curves from run folders",
    "check": "try --data.env_id, and say which algorithms suit it",
    "collect": "record --episodes of --ckpt_path as demonstrations, in the folder --out",
    "export": "write the policy of --ckpt_path to --out, an .onnx or .pt2 file",
    "configs": "list the presets",
}
_WITHOUT_LIGHTNING = ("report", "configs")


def _usage() -> str:
    lines = [f"  {name:<8} {purpose}" for name, purpose in COMMANDS.items()]
    return "\n".join(["usage: rollforge COMMAND [flags]", "", *lines, "", "COMMAND --help lists its flags."])


def _began_as_interrupt(error: BaseException | None) -> bool:
    """Outside our own handlers, a library that Ctrl-C interrupts may raise something else."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _began_as_interrupt(error.__context__)
    )


def _is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for it on a GPU, and only a message on a CPU. It may not be imported here."""
    on_gpu = type(error).__name__ == "OutOfMemoryError"
    return on_gpu or isinstance(error, MemoryError) or "can't allocate memory" in str(error)


def run(arguments: Sequence[str], after_imports: Callable[[], None] = lambda: None) -> int:
    """Run a command line, and return its exit status."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_usage())
        return 0 if arguments else 2
    command, *flags = arguments
    try:
        if command not in COMMANDS:
            raise RollforgeError(f"unknown command {command!r}: use {', '.join(COMMANDS)}")
        if command not in _WITHOUT_LIGHTNING:
            require_readable_configs(flags)  # before seconds of imports
        module = importlib.import_module(f"rollforge.cli.{command}")
        after_imports()
        prepare_console()
        result = getattr(module, command)(flags)
    except RollforgeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        resume = f"fit --ckpt_path {shlex.quote(str(stop.checkpoint))}"
        log.info(f"Stopped by {signal.Signals(stop.number).name}, and saved. Resume with: {resume}")
        # Lightning kills every rank as soon as one that it launched exits with an error.
        return 128 + stop.number if is_first_process() else 0
    except BaseException as error:
        if _is_out_of_memory(error):
            print(
                "error: out of memory: lower the batch, the networks' sizes or the env count", file=sys.stderr
            )
            return 1
        if _began_as_interrupt(error):
            return 128 + signal.SIGINT
        if type(error).__name__ == "SIGTERMException":  # Lightning's, whose status would be 0
            return 128 + signal.SIGTERM
        raise
    return result if isinstance(result, int) else 0


def _collect_only_new_objects() -> None:
    gc.freeze()
    gc.enable()


def main() -> None:
    gc.disable()  # the libraries' objects are never garbage, and each search through them takes 0.1 s
    keep_freed_memory()
    wait_briefly()
    sys.exit(run(sys.argv[1:], after_imports=_collect_only_new_objects))
