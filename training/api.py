"""The commands, from Python."""

import contextlib
import os
import signal
import traceback
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from rollforge.common.errors import Aborted, Stopped, log, require
from rollforge.datamodules.episodes import EvaluationResult
from rollforge.training.config.config import Config
from rollforge.training.config.trust import is_harmless, module_of, names_in
from rollforge.training.console import prepare_console
from rollforge.training.policy import restore_policy
from rollforge.training.run import Run
from rollforge.training.scoring import scoring
from rollforge.training.trained_policy import TrainedPolicy

_TRAINED_HERE: dict[Path, list[str]] = {}
"""The folders that `fit` has written in this process, each with the user's modules that its run names."""


def _own_modules(checkpoint: str | Path) -> list[str]:
    return _TRAINED_HERE.get(Path(checkpoint).expanduser().resolve().parent.parent, [])


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Let a signal end a run as it would end any Python call, so that a notebook's kernel goes on."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except Stopped as stop:
        resume = f"rollforge.fit(overrides={{'ckpt_path': {str(stop.checkpoint)!r}}})"
        log.info(f"Stopped by {signal.Signals(stop.number).name}, and saved. Resume with: {resume}")
        raise KeyboardInterrupt() if stop.number == signal.SIGINT else SystemExit(128 + stop.number) from None
    except Aborted:
        raise KeyboardInterrupt from None
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)  # Lightning, which expects to exit, now ignores Ctrl-C
        raise KeyboardInterrupt from None


def _require_guarded_script() -> None:
    """Refuse the call that a script makes again as an env worker imports it."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    require(
        not any(
            x.f_code.co_name == "<module>" and x.f_globals.get("__name__") == "__mp_main__" for x in frames
        ),
        'env workers import your script, so call rollforge under `if __name__ == "__main__":`',
    )


def fit(config: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Path:
    """Train as the `fit` command does, and return the run folder.

    Ctrl-C, or interrupting a notebook's kernel, saves the run and then raises `KeyboardInterrupt`.

    Args:
        config: A config's path, or a preset's name. A resume needs none.
        overrides: Values by flag name, such as {"run.total_steps": 1e5} or {"ckpt_path": path}. A value
            may be a Python object: an env factory as `data.env_id`, callbacks, a logger, or anything that
            the model takes. No file can hold those, so a resume needs them again.
    """
    _require_guarded_script()
    prepare_console()
    settings = ({} if config is None else {"config": config}) | dict(overrides or {})
    trusted = ("run.trust", _own_modules(settings.get("ckpt_path") or ""))
    with _interruptible():
        run = Run(Config([*settings.items(), trusted]))
        run.folder.code.require_loaded()
        names = [name for name in names_in(run.config.resolved) if not is_harmless(name)]
        _TRAINED_HERE[run.folder.path.resolve()] = [module_of(name) for name in names]
        return run.complete()


def checkpoint_in(path: str | Path) -> Path:
    """Return a checkpoint's path as it is, and for a run folder, its best checkpoint or else its last."""
    kind = type(path).__name__
    require(isinstance(path, str | os.PathLike), f"expected a checkpoint or a run folder, but got a {kind}")
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    places = [folder / name for name in ("best.ckpt", "last.ckpt") for folder in (path / "checkpoints", path)]
    found = [place for place in places if place.exists()]
    require(found, f"{path} is no run folder: it has no checkpoints/best.ckpt or checkpoints/last.ckpt")
    return found[0]


def load_policy(
    path: str | Path, trust: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> TrainedPolicy:
    """Load a checkpoint's policy, on the CPU. Its env must be installed.

    Args:
        path: The checkpoint, or a run folder. That stands for its best one, or without evaluation, its last.
        trust: Modules of your own that the checkpoint may name, and so have imported.
        overrides: As for `fit`. A run that was given an env factory or networks as objects needs them again.
    """
    path = checkpoint_in(path)
    settings = {**(overrides or {}), "ckpt_path": path}
    settings |= {"run.trust": [trust, _own_modules(path)], "trainer.accelerator": "cpu"}
    algorithm = restore_policy(Config(settings.items(), "test"), plays=False)
    algorithm.make_deterministic()
    return TrainedPolicy(algorithm)


def evaluate(
    path: str | Path,
    episodes: int = 10,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    trust: Sequence[str] = (),
) -> EvaluationResult:
    """Play whole episodes with a checkpoint's policy. They are never those that its run was evaluated on.

    Args:
        path: The checkpoint, or a run folder, as for `load_policy`.
        episodes: How many to play.
        seed: Chooses the episodes. The same seed gives every checkpoint of an env the same ones.
        overrides: As for `fit`, such as {"run.eval_stochastic": True} or {"data.env_kwargs.g": 5}.
        trust: As for `load_policy`.
    """
    require(
        isinstance(episodes, Integral) and episodes > 0, f"episodes must be 1 or more, but is {episodes!r}"
    )
    require(isinstance(seed, Integral) and 0 <= seed < 2**32, f"seed must be 0 to 2^32 - 1, but is {seed!r}")
    _require_guarded_script()
    prepare_console()
    path = checkpoint_in(path)
    settings = [*(overrides or {}).items(), ("ckpt_path", path), ("run.trust", [trust, _own_modules(path)])]
    config = Config(settings, "test")
    algorithm = restore_policy(config)
    with scoring(config, algorithm, int(episodes), int(seed)):
        return algorithm.data.evaluator.play(algorithm, int(episodes))
