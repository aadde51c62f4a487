"""Checkpoints, replay shards and reward models: written atomically, and read without running code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from rollforge.common.errors import RollforgeError, require
from rollforge.common.files import replacing
from rollforge.common.migrations import current_version, migrate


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


def load(path: Path, what: str = "checkpoint") -> dict[str, Any]:
    """Map a file written by `save` into memory, after checking its checksums and version."""
    require(path.exists(), f"there is no {what} at {path}")
    require(path.is_file(), f"{path} is a folder, not a {what} file")
    try:
        with zipfile.ZipFile(path) as archive:
            require(archive.testzip() is None, f"the {what} {path} is damaged: a checksum does not match")
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise RollforgeError(f"{path} holds Python objects, so it is not a rollforge {what}") from error
    except OSError as error:
        raise RollforgeError(f"cannot read the {what} {path}: {error.strerror}") from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
        raise RollforgeError(f"{path} is damaged, cut short, or not a {what}") from error
    require(isinstance(stored, dict) and "rollforge" in stored, f"{path} is not a rollforge {what}")
    return migrate("checkpoint", dict(stored), path)
