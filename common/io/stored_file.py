"""Checkpoints, replay shards and reward models: written atomically, and read without running code."""

import contextlib
import copy
import functools
import mmap
import os
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io.files import replacing
from rollforge.common.io.yaml_text import require_within_limits
from rollforge.common.memory import available_memory
from rollforge.common.migrations.formats import current_version, migrate


def header(stored: dict[str, Any]) -> dict[str, Any]:
    """Return our part of a checkpoint, starting it if need be."""
    ours: dict[str, Any] = stored.setdefault("rollforge", {"format": current_version("checkpoint")})
    return ours


def save(stored: dict[str, Any], path: Path) -> None:
    """Stream tensors to a file, with no copy in memory."""
    header(stored)
    with replacing(path) as file:
        try:
            torch.save(stored, file)
        except RuntimeError as error:  # how torch's writer reports a full disk
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        file.flush()
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(file.name)
        require(
            not unsafe,
            f"{path} would hold {', '.join(sorted(unsafe))}, and could not be loaded safely: "
            "a state_dict may have only tensors and plain Python values",
        )


@contextlib.contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except RollforgeError:
        raise
    except pickle.UnpicklingError as error:
        raise RollforgeError(f"{path} holds Python objects, so it is not a rollforge {what}") from error
    except PermissionError as error:
        raise RollforgeError(f"cannot read the {what} {path}: {error.strerror}") from error
    except Exception as error:  # the two zip readers raise whatever the damage leads to
        full = isinstance(error, MemoryError) or "allocate memory" in str(error)
        problem = "too large for the memory that is free" if full else f"damaged, cut short, or not a {what}"
        raise RollforgeError(f"{path} is {problem}") from error


def verify(path: Path, what: str = "checkpoint") -> None:
    """Refuse a file unless torch, which checks nothing, will read from it the very bytes that were saved."""
    require(path.exists(), f"there is no {what} at {path}")
    hint = f": give {last}" if (last := path / "checkpoints" / "last.ckpt").exists() else ""
    require(path.is_file(), f"{path} is a folder, not a {what} file{hint}")
    with _reading(path, what), zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        require(  # torch would map the compressed bytes as if they were the weights
            all(entry.compress_type == zipfile.ZIP_STORED for entry in entries),
            f"the {what} {path} is damaged, or was zipped again with compression: "
            "use the original, or zip its folder with zip -0",
        )
        require(
            sum(entry.file_size for entry in entries) <= path.stat().st_size
            and all(_is_plain(entry) for entry in entries),
            f"the {what} {path} is damaged: its list of contents is wrong",
        )
        require(archive.testzip() is None, f"the {what} {path} is damaged: a checksum does not match")


def _is_plain(entry: zipfile.ZipInfo) -> bool:
    """torch skips an entry that has the attribute of a folder, and then uses memory that it never filled."""
    return entry.file_size == entry.compress_size and not (entry.file_size and entry.external_attr & 0x10)


def _map(path: Path) -> Any:
    """A private mapping counts as memory in full. So a file with a replay that large is mapped as shared."""
    read = functools.partial(torch.load, path, map_location="cpu", weights_only=True, mmap=True)
    if 4 * path.stat().st_size < available_memory() or not (os.name == "posix" and os.access(path, os.W_OK)):
        return read()
    with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        stored = read()
    # A replay is only read. Anything else may be changed in place, which must not reach the file.
    return {name: part if name == "replay" else copy.deepcopy(part) for name, part in stored.items()}


def load(path: Path, what: str = "checkpoint", spec: dict[str, Any] | None = None) -> dict[str, Any]:
    """Map a file written by `save` into memory, after checking its checksums, its limits and its version.

    A replay shard takes the `spec` of its checkpoint, which its migration needs.
    """
    verify(path, what)
    with _reading(path, what):
        stored = _map(path)
    ours = stored.get("rollforge") if isinstance(stored, dict) else None
    require(isinstance(ours, dict), f"{path} is not a rollforge {what}")
    require_within_limits(header(stored).get("config"), f"the config in {path}")
    if spec:
        header(stored)["spec"] = copy.deepcopy(spec)
    return migrate("checkpoint", dict(stored), path)
