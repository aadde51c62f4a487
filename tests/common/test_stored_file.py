import random
import re
import zipfile

import pytest
import torch

from rollforge.common.errors import RollforgeError
from rollforge.common.io import stored_file

WEIGHTS = {"weight": torch.arange(40.0), "steps": torch.tensor([7, 8])}


@pytest.fixture
def path(tmp_path):
    stored_file.save({"state_dict": WEIGHTS, "note": "café"}, tmp_path / "last.ckpt")
    return tmp_path / "last.ckpt"


def assert_whole(stored):
    torch.testing.assert_close(stored["state_dict"], WEIGHTS, rtol=0, atol=0)
    assert stored["note"] == "café"


def test_with_any_one_byte_changed_a_file_loads_equal_or_is_refused_in_one_line(path):
    data, generator, refused = path.read_bytes(), random.Random(0), 0
    changes = [(spot, generator.randrange(1, 256)) for spot in range(len(data))]
    for entry in re.finditer(b"PK\x01\x02", data):  # in the directory: "compressed", and "a folder"
        changes += [(entry.start() + 10, 0x08), (entry.start() + 38, 0x10)]
    for spot, bits in changes:
        path.write_bytes(data[:spot] + bytes([data[spot] ^ bits]) + data[spot + 1 :])
        try:
            assert_whole(stored_file.load(path))
        except RollforgeError as error:
            assert str(path) in str(error) and "\n" not in str(error)
            refused += 1
    assert 0 < refused < len(changes)


def zip_again(path, compression):
    with zipfile.ZipFile(path) as old:
        files = {name: old.read(name) for name in sorted(old.namelist(), reverse=True)}
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in ({"archive/": b""} | files).items():
            new.writestr(name, data)


def test_a_file_that_was_zipped_again_is_the_same_or_refused(path):
    zip_again(path, zipfile.ZIP_STORED)
    assert_whole(stored_file.load(path))
    zip_again(path, zipfile.ZIP_DEFLATED)
    with pytest.raises(RollforgeError, match="zipped again with compression"):
        stored_file.load(path)


@pytest.mark.parametrize(
    ("leaf", "copies", "levels", "message"),
    [(1, 1, 100, "over 50 levels"), (1, 10, 12, "over 100,000 values"), ("x" * 10**5, 10, 2, "over 5 MB")],
    ids=["deep", "shared lists", "shared text"],
)
def test_the_config_inside_has_the_limits_of_a_config_file(path, leaf, copies, levels, message):
    for _ in range(levels):
        leaf = [leaf] * copies
    torch.save({"rollforge": {"format": 1, "config": {"data": leaf}}}, path)
    with pytest.raises(RollforgeError, match=f"the config in .*{message}"):
        stored_file.load(path)


def test_a_file_too_large_for_the_memory_is_not_changed_through_what_was_read(path, monkeypatch):
    stored_file.save({"state_dict": WEIGHTS, "note": "café", "replay": {"other": torch.ones(3)}}, path)
    monkeypatch.setattr(stored_file, "available_memory", lambda: 0)
    stored = stored_file.load(path)
    assert stored["replay"]["other"].tolist() == [1, 1, 1]
    stored["state_dict"]["weight"].zero_()
    assert_whole(stored_file.load(path))
