"""The frozen run folders of `tests/stored/`."""

import functools
import io
import json
import tarfile
import zipfile
from pathlib import Path

import torch

STORED = Path(__file__).resolve().parents[1] / "stored"
MODULES = sorted(path.stem for path in (STORED / "programs").glob("*.py"))
TRUST = " ".join(f"--run.trust {module}" for module in MODULES)


@functools.cache
def files_of(archive):
    """Return the bytes of each file in an archive such as `format-3`."""
    (path,) = STORED.glob(f"{archive}.*")
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as packed:
            return {each.filename: packed.read(each) for each in packed.infolist() if not each.is_dir()}
    with tarfile.open(path) as packed:
        return {each.name: packed.extractfile(each).read() for each in packed}


def unpack(archive, name):
    """Write one of an archive's folders to the working directory, and return it."""
    for path, data in files_of(archive).items():
        if path.startswith(f"{name}/"):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(data)
    return Path(name).absolute()


def runs_in(archive):
    return [Path(path).stem for path in files_of(archive) if Path(path).match("expected/*.pt")]


def expected_of(archive, name):
    """Return what the release itself did with one of its runs."""
    return torch.load(io.BytesIO(files_of(archive)[f"expected/{name}.pt"]), weights_only=True)


def notes_of(archive):
    return json.loads(files_of(archive)["expected/notes.json"])
