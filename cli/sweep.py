"""The `sweep` command: one `fit` for each seed and combination of settings."""

import hashlib
import itertools
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import torch

from rollforge.cli.flags import FlagParser, count
from rollforge.cli.job_pool import Job, JobPool, make_slots
from rollforge.cli.settings import config_from
from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.files import write_text
from rollforge.common.migrations import current_version
from rollforge.results.runs import read_json
from rollforge.training.run import Run
from rollforge.training.run_folder import lock_folder, require_unused

_OURS = ("seed_everything", "ckpt_path", "run.resume")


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


def _combinations(grid: list[str]) -> list[dict[str, str]]:
    axes: dict[str, list[str]] = {}
    for entry in grid:
        key, _, text = entry.partition("=")
        key, values = key.lstrip("-"), split_values(text)
        require(key and all(values), f"--grid takes KEY=VALUE,VALUE, but got {entry!r}")
        require(key not in axes, f"--grid names {key} twice")
        require(key not in (*_OURS, "run.dir"), f"{key} cannot be in --grid: a sweep sets it")
        axes[key] = list(dict.fromkeys(values))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _folder_name(text: str) -> str:
    """Return a safe name that differs for each text."""
    name = re.sub(r"[^\w=,.+-]+", "_", text)[:120]
    return name if name == text else f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _job(folder: Path, flags: list[str], settings: dict[str, str], seed: int) -> Job:
    group = _folder_name(",".join(f"{key}={value}" for key, value in settings.items()))
    name = f"{group}/seed{seed}".lstrip("/")
    own = {**settings, "seed_everything": seed, "run.dir": folder / name, "run.resume": "auto"}
    return Job(name, (*flags, *(f"--{key}={value}" for key, value in own.items())), folder / f"{name}.log")


def _check(job: Job) -> Run:
    run = Run(config_from(job.arguments))
    changed = [key for key in run.changes if not key.startswith("run.")]
    require(
        not changed, f"{run.folder.path} was run with another {', '.join(changed)}: choose another --run.dir"
    )
    return run


def _last_line(path: Path) -> str:
    return (path.read_text(errors="replace").strip().splitlines() or [""])[-1]


def sweep(arguments: Sequence[str]) -> int:
    parser = FlagParser("sweep", epilog="Any other flag goes to every job's fit command.")
    parser.add_argument("--config", "-c", action="append", required=True, help="as for fit")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="default: 1 2 3")
    parser.add_argument(
        "--grid", nargs="+", action="extend", default=[], metavar="KEY=A,B", help="settings to combine"
    )
    parser.add_argument("--jobs", type=count, help="runs at a time (default: one per GPU, or else per core)")
    parser.add_argument("--run.dir", dest="dir", type=Path, help="the sweep's folder (default: under runs/)")
    options, rest = parser.parse_known_args(arguments)
    for name in _OURS:
        require(not any(word.split("=")[0] == f"--{name}" for word in rest), f"a sweep sets --{name} itself")
    flags = [*(f"--config={config}" for config in options.config), *rest]
    first, digest = Path(options.config[0]), hashlib.sha256(repr(flags).encode()).hexdigest()[:6]
    folder = (options.dir or Path("runs", f"sweep-{first.parent.name}-{first.stem}-{digest}")).expanduser()
    manifest = folder / "sweep.json"
    earlier = read_json(manifest)["jobs"] if manifest.exists() else []
    if not earlier:
        require_unused(folder)

    jobs, waiting, failed, gpus, devices = [], [], {}, 0, 1
    for settings in _combinations(options.grid):
        checked = False  # jobs that have not started differ only in their seed
        for job in (_job(folder, flags, settings, seed) for seed in dict.fromkeys(options.seeds)):
            jobs.append(job)
            try:
                started = (folder / job.name).exists()
                if started or not checked:
                    run, checked = _check(job), checked or not started
                    devices = max(devices, run.trainer.num_devices)
                    gpus = gpus or torch.cuda.device_count() * (
                        run.trainer.strategy.root_device.type == "cuda"
                    )
                if not (started and run.finished):
                    waiting.append(job)
            except RollforgeError as error:
                failed[job.name] = str(error)
    require(len(failed) < len(jobs), next(iter(failed.values()), ""))

    with lock_folder(folder):
        names = list(dict.fromkeys([*earlier, *(job.name for job in jobs)]))
        write_text(
            manifest, json.dumps({"format": current_version("run folder"), "jobs": names}, indent=2) + "\n"
        )
        slots, done = make_slots(options.jobs, gpus, devices), len(jobs) - len(waiting) - len(failed)
        log.info(f"{len(jobs)} jobs in {folder}: {done} already done, {len(slots)} at a time.")
        for name, cause in failed.items():
            log.info(f"failed   {name}: {cause}")
        pool = JobPool(slots)
        for job, status in pool.run(waiting):
            if status is None:
                log.info(f"started  {job.name}")
            elif status == 0:
                done += 1
                score = read_json(folder / job.name / "summary.json")["eval_return"]
                log.info(f"done     {job.name}: eval_return {score or 0:,.1f} ({done} of {len(jobs)})")
            elif not pool.signal:
                failed[job.name] = f"{_last_line(job.log)} (exit status {status}; see {job.log})"
                log.info(f"failed   {job.name}: {failed[job.name]}")
    if pool.signal:
        log.info("Stopped, and saved. The same command continues.")
        return 128 + pool.signal
    log.info(
        f"{done} of {len(jobs)} jobs are done. For a table and curves: report {shlex.quote(str(folder))}"
    )
    require(not failed, f"{len(failed)} of {len(jobs)} jobs failed: {', '.join(failed)}")
    return 0
