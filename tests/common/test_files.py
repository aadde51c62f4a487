import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rollforge.common.errors import RollforgeError
from rollforge.common.io.files import decode, read_text


@given(st.text("a ,:\néüß°µ→λ学😀\xa0"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
@example("a: cd;ee;ü→→ddλ\n", "utf-8")
@example("# coding: cp1252\né", "utf-8")
def test_unicode_is_never_taken_for_something_else(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["# café", "Würfel", "episode;score\nniño;1\nsøster;2", "“5 µs” à 3 €", "é"])
def test_windows_1252(text):
    assert decode(text.encode("cp1252")) == text


def test_a_file_that_is_large_missing_or_no_file_is_named(tmp_path):
    (tmp_path / "large").write_bytes(bytes(10**6 + 1))
    os.mkfifo(tmp_path / "pipe")
    for name, message in {
        "large": "over 1 MB",
        "missing": "No such file",
        ".": "folder",
        "pipe": "a pipe",
    }.items():
        with pytest.raises(RollforgeError, match=message):
            read_text(tmp_path / name, 1)
