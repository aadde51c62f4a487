"""How soon oversized files and settings are refused: `python benchmarks/oversized.py`, on Linux.

Each command runs in a fresh process whose address space is capped at 3 GB, as by `ulimit -v`. It must
end with status 1 and one line, within ten seconds of CPU time, imports included.
"""

import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

TRAIN = Path(__file__).resolve().parents[1] / "train.py"
CAP, SECONDS = 3 * 10**9, 10

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
DEEP = "[" * 400 + "]" * 400
TREX = "fit --config trex/point_mass --trainer.callbacks.demonstrations.source files"

Case = tuple[str, str]
"""What is oversized, and the command that is given it."""


def _sparse(path: Path, gigabytes: int) -> None:
    with path.open("wb") as file:
        file.truncate(gigabytes * 10**9)


def _texts(folder: Path) -> Iterator[Case]:
    for name, text in {"aliases": ALIASES, "deep": f"a: {DEEP}", "wide": f"a: [{'1,' * 2_000_000}]"}.items():
        (folder / name).mkdir()
        (folder / name / "config.yaml").write_text(text)
    yield "a config whose aliases expand to 1e12 values", "fit --config aliases/config.yaml"
    yield "a config nested 400 deep", "fit --config deep/config.yaml"
    yield "a config of 2 million values", "fit --config wide/config.yaml"
    _sparse(folder / "large.yaml", 10)
    yield "a config of 10 GB", "fit --config large.yaml"
    yield "a flag nested 400 deep", f"fit --config ppo/cartpole --data.env_kwargs.a {DEEP}"
    yield "those aliases under report", "report aliases"
    yield "that nesting under report", "report deep"
    (folder / "run").mkdir()
    (folder / "run/config.yaml").write_text("seed_everything: 1\ndata: {env_id: CartPole-v1}")
    _sparse(folder / "run/metrics.csv", 10)
    yield "a metrics.csv of 10 GB", "report run"
    (folder / "meshes").mkdir()
    _sparse(folder / "meshes/large.stl", 10)
    yield (
        "a mesh of 10 GB",
        "fit --config dex/block_z --data.env_kwargs {mesh_folder:\tmeshes,train:\t[large]}",
    )


def _checkpoints(folder: Path) -> Iterator[Case]:
    for name, copies, levels in (("aliases", 10, 12), ("deep", 1, 400)):
        value: Any = 1
        for _ in range(levels):
            value = [value] * copies
        torch.save({"rollforge": {"format": 1, "config": {"data": value}}}, folder / f"{name}.ckpt")
    yield "those aliases in a checkpoint", "test --ckpt_path aliases.ckpt"
    yield "that nesting in a checkpoint", "test --ckpt_path deep.ckpt"


def _write_npz(path: Path, rows: int, megabytes: int) -> None:
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("observations.npy", "w", force_zip64=True) as file,
    ):
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (rows, 2)}
        )
        for _ in range(megabytes):
            file.write(bytes(10**6))


def _archives(folder: Path) -> Iterator[Case]:
    _write_npz(folder / "claims.npz", 10**12, 1)
    yield "an .npz that claims 1e12 rows", f"{TREX} --trainer.callbacks.demonstrations.path claims.npz"
    _write_npz(folder / "zeros.npz", 5 * 10**8, 4000)
    yield "an .npz that unpacks to 4 GB", f"{TREX} --trainer.callbacks.demonstrations.path zeros.npz"
    yield "a checkpoint that unpacks to 4 GB", "test --ckpt_path zeros.npz"
    (folder / "demos").mkdir()
    np.savez(folder / "demos/one.npz", observations=np.zeros((60, 2)))
    _sparse(folder / "demos/ranking.csv", 10)
    yield "a ranking.csv of 10 GB", f"{TREX} --trainer.callbacks.demonstrations.path demos"


def _settings(folder: Path) -> Iterator[Case]:
    for preset, flag in (
        ("ppo/cartpole", "data.num_envs 1e7"),
        ("ppo/cartpole", "data.chunk_steps 1e10"),
        ("sac/pendulum", "model.batch_size 1e10"),
        ("ppo/cartpole", "model.hidden_sizes [100000,100000]"),
        ("ppo/cartpole", "model.critic.hidden_sizes [15000,15000]"),
        ("mbpo/pendulum", "trainer.callbacks.hidden_sizes [100000,100000]"),
        ("trex/point_mass", "trainer.callbacks.pairs 1e11"),
        ("mbpo/pendulum", "trainer.callbacks.imagination.rollouts 1e10"),
        ("sac/pendulum", "data.capacity 2e8"),
    ):
        yield f"{preset} with {flag}", f"fit --config {preset} --{flag}"


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cap() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (6 * SECONDS, 6 * SECONDS))


def main() -> int:
    failures = 0
    print("| Input | CPU s | Wall s | Refused in time | Message |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, line in (
            case for make in (_texts, _checkpoints, _archives, _settings) for case in make(Path(folder))
        ):
            command = [sys.executable, str(TRAIN), *line.split(" ")]
            used, started = children_seconds(), time.perf_counter()
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=_cap)
            used, wall = children_seconds() - used, time.perf_counter() - started
            lines = result.stderr.splitlines() or [""]
            passed = result.returncode == 1 and len(lines) == 1 and used < SECONDS
            failures += not passed
            print(
                f"| {name} | {used:.1f} | {wall:.1f} | {'yes' if passed else 'NO'} | {lines[-1]} |",
                flush=True,
            )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
