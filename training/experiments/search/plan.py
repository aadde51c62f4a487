"""What a search is asked to do, and the record of it that `search.json` keeps."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from optuna.distributions import distribution_to_json

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io.files import write_text
from rollforge.common.migrations.formats import current_version
from rollforge.results.runs import SEARCH_FILE, learning_settings, read_json
from rollforge.training.config.config import Config
from rollforge.training.config.parser import Setting
from rollforge.training.experiments.jobs.launcher import Hardware, Launcher, as_flags
from rollforge.training.experiments.search.space import parse_space, probes
from rollforge.training.experiments.search.study import Study
from rollforge.training.experiments.sweep import config_of, in_folder
from rollforge.training.run_folder import require_unused

T = TypeVar("T")


@dataclass
class Plan:
    """See the flags of the `search` command."""

    settings: list[Setting]
    """The starting point, which each trial's own settings are added to."""
    entries: list[str]
    folder: Path
    trials: int
    seeds: list[int]
    fresh_seeds: list[int]
    sampler_seed: int = 0
    prune: bool = True

    def __post_init__(self) -> None:
        self.space = parse_space(self.entries)
        self.seeds, self.fresh_seeds = [*dict.fromkeys(self.seeds)], [*dict.fromkeys(self.fresh_seeds)]
        for seed in (*self.seeds, *self.fresh_seeds, self.sampler_seed):
            require(0 <= seed < 2**32, f"a seed must be 0 to 2^32 - 1, but is {seed}")
        used = ", ".join(str(seed) for seed in self.fresh_seeds if seed in self.seeds)
        require(not used, f"--fresh_seeds must differ from --seeds, but both have {used}")

    def open_study(self) -> Study:
        return Study(self.folder, self.space, self.sampler_seed, self.prune)

    def settings_with(self, values: dict[str, Any]) -> list[Setting]:
        return [*self.settings, *((key, str(values[key])) for key in self.space)]

    def worker_arguments(self) -> tuple[str, ...]:
        """Return the command that works on this search's trials."""
        return (
            *("search", "--worker", f"--run.dir={self.folder}", f"--trials={self.trials}"),
            *(f"--sampler_seed={self.sampler_seed}", f"--prune={str(self.prune).lower()}"),
            *("--seeds", *map(str, self.seeds), "--fresh_seeds", *map(str, self.fresh_seeds)),
            *(f"--space={entry}" for entry in self.entries),
            *as_flags(self.settings),
        )

    def _first_valid(self, attempt: Callable[[Config], T]) -> T:
        """Try points of the space until one passes, since a part of it may be out of bounds."""
        errors = []
        for values in probes(self.space):
            try:
                return attempt(config_of(in_folder(self.settings_with(values), self.folder / "unused", 0)))
            except RollforgeError as error:
                errors.append(error)
        raise errors[0]

    def check(self, launcher: Launcher) -> Hardware:
        """Refuse a space in which nothing can run, or a folder that holds other work. Nothing is written."""
        self.require_own_folder()
        hardware = self._first_valid(launcher.check).hardware
        require(
            self._record["settings"]["run.total_steps"], "a search needs run.total_steps, each run's length"
        )
        require(self._record["settings"]["run.eval_episodes"], "a search needs run.eval_episodes above 0")
        require(
            hardware.nodes * hardware.devices == 1,
            "a trial runs on one device: use more of them with --jobs, which runs trials side by side",
        )
        return hardware

    @functools.cached_property
    def _record(self) -> dict[str, Any]:
        """All that must stay the same for trials to be comparable."""
        config = self._first_valid(lambda config: config)
        settings = learning_settings(config.resolved) | {"run.eval_every": config.run.eval_every}
        del settings["trainer.accelerator"]
        space = {key: json.loads(distribution_to_json(each)) for key, each in self.space.items()}
        record = {"space": space, "seeds": self.seeds, "settings": settings}
        return dict(json.loads(json.dumps(record, default=str)))

    def require_own_folder(self) -> None:
        path = self.folder / SEARCH_FILE
        if not path.exists():
            require_unused(self.folder)
            return
        stored, now = read_json(path), self._record
        require(isinstance(stored.get("settings"), dict), f"{path} is damaged")
        changed = [f"--{name}" for name in ("space", "seeds") if stored.get(name) != now[name]]
        changed = changed or [key for key, x in stored["settings"].items() if now["settings"].get(key) != x]
        require(
            not changed,
            f"{self.folder} was searched with another {', '.join(changed)}: choose another --run.dir",
        )

    def write(self) -> None:
        if not (self.folder / SEARCH_FILE).exists():
            record = {"format": current_version("run folder"), **self._record}
            write_text(self.folder / SEARCH_FILE, json.dumps(record, indent=2) + "\n")
