"""Builds the C++ library of `native/` once for a machine, and loads it. It knows no shapes or algorithms."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from filelock import FileLock

from rollforge.common.errors import CompileError, log
from rollforge.modules.compile.dry_runs import first_line

RANK = 6
TILE = 512
REGISTERS = 64
"""These three are explained in `native/tape.h`."""

_SOURCES = Path(__file__).with_name("native")
_FLAGS = ["-std=c++17", "-O3", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing"]
_FLAGS += ["-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]  # NaN and infinity still count
_FLAGS += ["-fopenmp" if sys.platform == "linux" else "-fopenmp-simd"]
if platform.machine() == "x86_64":
    _FLAGS += ["-march=native", "-mprefer-vector-width=512"]


class Library:
    """The library's entry points.

    Args:
        path: Its file.
    """

    def __init__(self, path: Path) -> None:
        self._native = native = ctypes.CDLL(str(path))
        native.find_operation.restype = ctypes.c_int64
        native.find_transfer.restype = ctypes.c_int64
        native.replay.restype = ctypes.c_int64
        native.replay.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
        self.replay: Callable[[int, int, int], int] = native.replay

    def operation(self, name: str, dtype: torch.dtype) -> int:
        """Return the address of an elementwise operation, or 0 if the library lacks it."""
        return int(self._native.find_operation(name.encode(), name_of(dtype).encode()))

    def transfer(self, name: str, dtype: torch.dtype) -> int:
        """Return the address of a load, a store or a reduction, or 0 if the library lacks it."""
        return int(self._native.find_transfer(name.encode(), name_of(dtype).encode()))


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def load_library() -> Library:
    """Return this machine's library, or raise a `CompileError` that says why there is none."""
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["g++", "clang++"]
    compiler = next(filter(None, map(shutil.which, names)), None)
    if compiler is None:
        raise CompileError(f"there is no C++ compiler ({' or '.join(names)})")
    return _load(compiler)


@functools.cache
def _load(compiler: str) -> Library:
    try:
        return Library(library_file(compiler))
    except subprocess.CalledProcessError as error:
        errors = [line for line in error.stderr.splitlines() if "error" in line]
        raise CompileError(f"{compiler} failed: {errors[0] if errors else first_line(error)}") from error
    except OSError as error:
        raise CompileError(first_line(error)) from error


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollforge"


def library_file(compiler: str) -> Path:
    """Return the library in the cache, which machines may share. It is built if it is missing or damaged."""
    sources = [source.read_bytes() for source in sorted(_SOURCES.iterdir())]
    version = subprocess.run([compiler, "--version"], capture_output=True).stdout
    key = repr((sources, _FLAGS, version, platform.libc_ver(), _processor()))
    path = cache_folder() / f"tape-{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    if not _is_intact(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # ranks and sweeps ask for it at once
            if not _is_intact(path):
                _build(compiler, path)
    return path


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.machine())


def _build(compiler: str, path: Path) -> None:
    log.info("Building the library that replays recorded steps. This takes some seconds, once for a machine.")
    partial = path.with_suffix(".partial")
    command = [compiler, *_FLAGS, *map(str, sorted(_SOURCES.glob("*.cpp"))), "-o", str(partial)]
    with _uninterrupted():
        subprocess.run(command, check=True, capture_output=True, text=True)
    path.with_suffix(".sha256").write_bytes(_checksum(partial))
    partial.replace(path)


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _is_intact(path: Path) -> bool:
    """Loading a damaged library can end the process, so each is held against the checksum of its build."""
    try:
        return _checksum(path) == path.with_suffix(".sha256").read_bytes()
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Keep Ctrl-C from reaching the C++ compiler, which inherits this thread's signal mask."""
    with contextlib.ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield
