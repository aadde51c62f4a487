"""What a search is asked to do, and the record of it that `search.json` keeps."""

import contextlib
import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from optuna.distributions import distribution_to_json

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io.config_files import read_config
from rollforge.common.io.files import write_text
from rollforge.common.migrations.formats import current_version
from rollforge.envs.arguments import laid_over
from rollforge.results.runs import DEFAULT_METRIC, SEARCH_FILE, learning_settings, read_json
from rollforge.training.config.config import Config
from rollforge.training.config.kept import run_to_follow
from rollforge.training.config.live import canonical
from rollforge.training.config.parser import Setting
from rollforge.training.config.stored import setting_at
from rollforge.training.experiments.jobs.launcher import Hardware, Launcher, as_flags
from rollforge.training.experiments.search.space import parse_space, probes
from rollforge.training.experiments.search.study import Study
from rollforge.training.experiments.sweep import config_of, in_folder
from rollforge.training.run_folder import require_unused

T = TypeVar("T")
_FIXED_FLAGS = ("space", "seeds", "metric", "mode")


def _evaluated_env(config: Config) -> list[Any]:
    env_id, wrappers, own, for_evaluation = (
        setting_at(config.resolved, f"data.{name}")
        for name in ("env_id", "wrappers", "env_kwargs", "eval_env_kwargs")
    )
    return [env_id, wrappers, laid_over(own or {}, for_evaluation or {})]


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
    metric: str | None = None
    mode: Literal["max", "min"] = "max"

    def __post_init__(self) -> None:
        self.space = parse_space(self.entries)
        self.seeds, self.fresh_seeds = [*dict.fromkeys(self.seeds)], [*dict.fromkeys(self.fresh_seeds)]
        for seed in (*self.seeds, *self.fresh_seeds, self.sampler_seed):
            require(0 <= seed < 2**32, f"a seed must be 0 to 2^32 - 1, but is {seed}")
        used = ", ".join(str(seed) for seed in self.fresh_seeds if seed in self.seeds)
        require(not used, f"--fresh_seeds must differ from --seeds, but both have {used}")

    @property
    def column(self) -> str:
        """The column of `metrics.csv` that scores a trial."""
        return self.metric or DEFAULT_METRIC

    def open_study(self) -> Study:
        return Study(self.folder, self.space, self.sampler_seed, self.prune, self.mode == "min")

    def settings_with(self, values: dict[str, Any]) -> list[Setting]:
        settings = [*self.settings, *((key, str(values[key])) for key in self.space)]
        if self._earlier_trial:
            settings.append(("run.like", str(self._earlier_trial)))
        return settings

    @functools.cached_property
    def _earlier_trial(self) -> Path | None:
        """A run of this search from an earlier release, whose presets and defaults all later trials keep."""
        return run_to_follow(sorted(self.folder.glob("trials/*/seed*")))

    def worker_arguments(self) -> tuple[str, ...]:
        """Return the command that works on this search's trials."""
        return (
            *("search", "--worker", f"--run.dir={self.folder}", f"--trials={self.trials}"),
            *(f"--sampler_seed={self.sampler_seed}", f"--prune={str(self.prune).lower()}"),
            *("--seeds", *map(str, self.seeds), "--fresh_seeds", *map(str, self.fresh_seeds)),
            *([f"--metric={self.metric}"] if self.metric else []),
            f"--mode={self.mode}",
            *(f"--space={entry}" for entry in self.entries),
            *as_flags(self.settings),
        )

    def _config_at(self, values: dict[str, Any]) -> Config:
        return config_of(in_folder(self.settings_with(values), self.folder / "unused", 0))

    def _first_valid(self, attempt: Callable[[Config], T]) -> T:
        """Try points of the space until one passes, since a part of it may be out of bounds."""
        errors = []
        for values in probes(self.space):
            try:
                return attempt(self._config_at(values))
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
        require(
            self._record["settings"]["run.eval_episodes"] or not self.column.startswith("eval_"),
            f"a search by {self.column} needs run.eval_episodes above 0",
        )
        if not self.metric:
            self._require_one_reward()
        require(
            hardware.nodes * hardware.devices == 1,
            "a trial runs on one device: use more of them with --jobs, which runs trials side by side",
        )
        return hardware

    def _require_one_reward(self) -> None:
        """Refuse to rank trials by their returns if they are evaluated in different envs."""
        suspects = [key for key in self.space if not key.startswith(("model", "trainer.", "run."))]
        envs = []
        for values in probes(self.space) if suspects else ():
            with contextlib.suppress(RollforgeError):  # a part of the space may be out of bounds
                envs.append(_evaluated_env(self._config_at(values)))
        require(
            all(env == envs[0] for env in envs),
            "--space changes the env, so each trial may have its own reward and returns are not comparable: "
            "give --metric a column that is, such as eval_success, or score all in one env with "
            "--data.eval_env_kwargs",
        )

    @functools.cached_property
    def _record(self) -> dict[str, Any]:
        """All that must stay the same for trials to be comparable."""
        config = self._first_valid(lambda config: config)
        settings = learning_settings(config.resolved) | {"run.eval_every": config.run.eval_every}
        del settings["trainer.accelerator"]
        space = {key: json.loads(distribution_to_json(each)) for key, each in self.space.items()}
        record = {"space": space, "seeds": self.seeds, "settings": settings}
        if self.column != DEFAULT_METRIC:
            record["metric"] = self.column
        if self.mode == "min":
            record["mode"] = self.mode
        return dict(json.loads(json.dumps(record, default=str)))

    def require_own_folder(self) -> None:
        path = self.folder / SEARCH_FILE
        if not path.exists():
            require_unused(self.folder)
            return
        stored, now = read_json(path), self._record
        require(isinstance(stored.get("settings"), dict), f"{path} is damaged")
        if (
            self._earlier_trial
        ):  # its config has been migrated, and the file's names for the settings have not
            searched = tuple(f"{canonical(key)}." for key in self.space)
            then = learning_settings(read_config(str(self._earlier_trial / "config.yaml")))
            stored["settings"] = {
                key: then[key]
                for key in then.keys() & now["settings"].keys()
                if not re.sub(r"\[\d+]", "", f"{key}.").startswith(searched)
            }
        changed = [f"--{name}" for name in _FIXED_FLAGS if stored.get(name) != now.get(name)]
        changed = changed or [key for key, x in stored["settings"].items() if now["settings"].get(key) != x]
        require(
            not changed,
            f"{self.folder} was searched with another {', '.join(changed)}: choose another --run.dir",
        )

    def write(self) -> None:
        if not (self.folder / SEARCH_FILE).exists():
            record = {"format": current_version("run folder"), **self._record}
            write_text(self.folder / SEARCH_FILE, json.dumps(record, indent=2) + "\n")
