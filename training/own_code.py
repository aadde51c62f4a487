"""The user's own code in a run, which its config cannot hold, and whether that has been edited."""

import functools
import hashlib
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from rollforge.common.descriptions import describe
from rollforge.common.errors import require
from rollforge.common.io.stored_file import header
from rollforge.common.main_code import is_setting
from rollforge.common.migrations.formats import current_version
from rollforge.common.sources import Sources
from rollforge.results.runs import CODE_FILE, read_json
from rollforge.training.config.config import Config, Parts
from rollforge.training.config.live import CALLBACKS
from rollforge.training.run_folder import folder_of
from rollforge.training.task_record import env_makers


def outdated_results(folder: object, causes: Sequence[str]) -> str:
    """Return the refusal of a command that would pass a finished run's results off as its own."""
    return (
        f"{folder} has finished, and since then {', '.join(causes)} changed, so its results are out of date: "
        "choose another --run.dir. If an edit changes no result, --run.same_task true accepts it"
    )


class OwnCode:
    """The user's classes and functions behind a run's env, algorithm, data module and callbacks.

    Attributes:
        edited: The files, or a notebook's parts, that have changed since the checkpoint learned from them.
    """

    def __init__(self, config: Config, parts: Parts) -> None:
        live = {key: x for key, x in config.live.items() if key == CALLBACKS or "trainer." not in key}
        self._objects = [describe(live[key]) for key in sorted(live)]
        code, preset, _ = env_makers(parts.data)
        code += [
            each if isinstance(each, type | FunctionType | functools.partial) else type(each)
            for each in (parts.model, parts.data, *parts.callbacks, *live.values())
        ]
        self._sources = Sources(code, follows_files=False)
        self._registered = [f"{name}={x!r}" for name, x in preset.items() if is_setting(name, x)]
        stored = header(config.checkpoint) if config.has_policy else {}
        self.has_learned = bool(stored.get("env_steps"))
        self.edited = self._sources.lost_since(stored.get("code", {})) if self.has_learned else []
        home = folder_of(config.checkpoint_path) if self.has_learned and config.checkpoint_path else None
        self._earlier = read_json(home / CODE_FILE) if home and (home / CODE_FILE).exists() else None

    def require_loaded(self) -> None:
        """Refuse to train old code that would be recorded as the new."""
        files = ", ".join(map(str, self._sources.code.not_loaded()))
        require(
            not files,
            f"{files} has been edited since this process imported it, so its old code would be trained: "
            "reload it with importlib.reload, or restart the kernel or the script",
        )

    def state_dict(self) -> dict[str, str]:
        """Return a checkpoint's `code` entry."""
        return self._sources.inputs()

    def description(self) -> dict[str, Any]:
        """Return the content of `code.json`. A run that was resumed after an edit has both digests."""
        parts = [*sorted(self.state_dict().values()), *self._registered]
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8] if parts else ""
        if self._earlier:
            digest = str(self._earlier.get("digest", "")) + f"+{digest}" * bool(self.edited)
        return {"format": current_version("run folder"), "digest": digest, "objects": self._objects}
