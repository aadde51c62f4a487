"""A sweep: one `fit` for each seed and combination of settings."""

import hashlib
import itertools
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rollforge.common.digits import significant
from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.io.files import write_text
from rollforge.common.migrations.formats import current_version
from rollforge.results.runs import read_json
from rollforge.training.config.config import Config
from rollforge.training.config.kept import run_to_follow
from rollforge.training.config.parser import Setting
from rollforge.training.experiments.jobs.launcher import Checked, Event, Job, Launcher, as_flags
from rollforge.training.own_code import outdated_results
from rollforge.training.run_folder import lock_folder, require_unused

OWN_SETTINGS = ("seed_everything", "ckpt_path", "run.resume", "run.dir")
"""Each run of a sweep or a search is given these."""


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets, so that `[64,64],[256]` is two values."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values]


def combinations(grid: Sequence[str]) -> dict[str, list[Setting]]:
    """Return each combination of the entries `KEY=A,B`, by the name of its folder."""
    axes: dict[str, list[Setting]] = {}
    for entry in grid:
        key, _, text = entry.partition("=")
        key, values = key.lstrip("-"), split_values(text)
        require(key and all(values), f"--grid takes KEY=VALUE,VALUE, but got {entry!r}")
        require(key not in axes, f"--grid names {key} twice")
        require(key not in OWN_SETTINGS, f"{key} cannot be in --grid: a sweep sets it")
        axes[key] = [(key, value) for value in dict.fromkeys(values)]
    return {
        _folder_name(",".join(f"{key}={value}" for key, value in each)): list(each)
        for each in itertools.product(*axes.values())
    }


def _folder_name(text: str) -> str:
    """Return a safe name that differs for each text."""
    name = re.sub(r"[^\w=,.+-]+", "_", text)[:120]
    return name if name == text else f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def in_folder(settings: Iterable[Setting], folder: Path, seed: int) -> list[Setting]:
    """Return the settings of a run that starts in `folder`, or continues there."""
    return [*settings, ("seed_everything", str(seed)), ("run.dir", str(folder)), ("run.resume", "auto")]


def config_of(settings: Iterable[Setting]) -> Config:
    """Return the config that `fit` would make of the settings, in this working directory."""
    return Config(settings, "fit", [Path.cwd()])


class Sweep:
    """A sweep that has checked its runs, and has written nothing yet.

    Args:
        groups: The settings of each group of runs, by the name of its subfolder.
        seeds: Each group has one run with each.
        folder: Holds the runs, their logs and `sweep.json`.
        launcher: Runs the jobs.
    """

    def __init__(
        self, groups: Mapping[str, Sequence[Setting]], seeds: Sequence[int], folder: Path, launcher: Launcher
    ) -> None:
        self._folder = folder
        self._launcher = launcher
        manifest = folder / "sweep.json"
        self._earlier = read_json(manifest)["jobs"] if manifest.exists() else []
        if not self._earlier:
            require_unused(folder)
        self._names: list[str] = []
        self._waiting: list[Job] = []
        self.failed: dict[str, str] = {}
        """The cause of each failure, by the job's name."""
        for group, settings in groups.items():
            self._plan(group, settings, seeds)
        require(len(self.failed) < len(self._names), next(iter(self.failed.values()), ""))
        self._done = len(self._names) - len(self._waiting) - len(self.failed)

    def _plan(self, group: str, shared: Sequence[Setting], seeds: Sequence[int]) -> None:
        if earlier := run_to_follow(sorted((self._folder / group).glob("seed*"))):
            shared = [*shared, ("run.like", str(earlier))]
        unstarted = None  # jobs that have not started differ only in their seed
        for seed in dict.fromkeys(seeds):
            name = f"{group}/seed{seed}".lstrip("/")
            folder = self._folder / name
            settings = in_folder(shared, folder, seed)
            self._names.append(name)
            try:
                if folder.exists():
                    checked = self._check(settings, folder)
                else:
                    checked = unstarted = unstarted or self._check(settings, folder)
            except RollforgeError as error:
                self.failed[name] = str(error)
                continue
            if not checked.finished:
                log_file = self._folder / f"{name}.log"
                self._waiting.append(Job(name, ("fit", *as_flags(settings)), log_file, checked.hardware))

    def _check(self, settings: list[Setting], folder: Path) -> Checked:
        checked = self._launcher.check(config_of(settings))
        changed = [key for key in checked.changes if not key.startswith("run.")]
        require(not changed, f"{folder} was run with another {', '.join(changed)}: choose another --run.dir")
        require(not checked.edits, outdated_results(folder, checked.edits))
        return checked

    def _note(self, event: Event) -> None:
        summary = self._folder / event.job.name / "summary.json"
        if event.kind == "done" and summary.exists():
            self._done += 1
            score = read_json(summary)["eval_return"]
            detail = "no eval_return" if score is None else f"eval_return {significant(score)}"
            event = event._replace(detail=f"{detail} ({self._done} of {len(self._names)})")
        elif event.has_ended:
            event = event._replace(kind="failed") if event.kind == "done" else event
            self.failed[event.job.name] = event.cause()
        log.info(str(event))

    def run(self) -> None:
        """Run the jobs that are left, until they have ended or the launcher gets a signal."""
        with lock_folder(self._folder):
            names = list(dict.fromkeys([*self._earlier, *self._names]))
            manifest = {"format": current_version("run folder"), "jobs": names}
            write_text(self._folder / "sweep.json", json.dumps(manifest, indent=2) + "\n")
            log.info(f"{len(self._names)} jobs in {self._folder}: {self._done} already done.")
            for name, cause in self.failed.items():
                log.info(f"failed   {name}: {cause}")
            for event in self._launcher.run(self._waiting):
                self._note(event)

    def complete(self) -> int:
        """Run, say how it ended, and return the exit status."""
        self.run()
        if self._launcher.signal:
            log.info(self._launcher.farewell())
            return 128 + self._launcher.signal
        total, folder = len(self._names), shlex.quote(str(self._folder))
        log.info(f"{self._done} of {total} jobs are done. For a table and curves: report {folder}")
        require(not self.failed, f"{len(self.failed)} of {total} jobs failed: {', '.join(self.failed)}")
        return 0
