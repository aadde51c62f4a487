"""Reading users' files, and writing ours so that a crash leaves either the old one or the new one."""

import contextlib
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from rollforge.common.errors import RollforgeError, require

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def read_bytes(path: Path, megabytes: int) -> bytes:
    """Return the content of a file, or refuse one that is larger than `megabytes`."""
    try:
        size = path.stat().st_size
        require(not path.is_dir(), f"{path} is a folder, not a file")
        require(path.is_file(), f"{path} is a device or a pipe, not a file")
        require(
            size <= megabytes * 10**6, f"{path} is over {megabytes:,} MB, the limit for a file of its kind"
        )
        return path.read_bytes()
    except OSError as error:
        raise RollforgeError(f"cannot read {path}: {error.strerror}") from error


def _best_reading(data: bytes) -> charset_normalizer.CharsetMatch:
    # Our files are code and numbers. Left to judge them as prose, the library takes short UTF-8 for Big5.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    )
    return matches[0]


def decode(data: bytes) -> str:
    """Return the text of a file in UTF-8, in UTF-16 or UTF-32 with a byte-order mark, or in Windows-1252."""
    return str(_best_reading(data))


def encoding_of(head: bytes) -> str:
    """Return the encoding that `decode` would choose, for a file that is too large to read at once."""
    return _best_reading(head).encoding


def read_text(path: Path, megabytes: int) -> str:
    return decode(read_bytes(path, megabytes))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RollforgeError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as reader, replacing(target) as writer:
        shutil.copyfileobj(reader, writer)


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from reading a CSV cell as a formula. Readers drop one leading quote."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "'", "\t", "\r")) else text
