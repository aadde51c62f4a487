from unittest import mock

import pytest

from rollforge.modules.compile import cpu as compiler


def test_the_caches_key_follows_the_compilers_version_and_libc(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def key(name, version, libc):
        (tmp_path / name).write_text(f"#!/bin/sh\necho g++ {version}")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("CXX", str(tmp_path / name))
        monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", libc))
        return compiler._cached("a trace", ".pt2", lambda path: path.touch())

    assert key("a", 12, "2.36") == key("b", 12, "2.36")
    assert len({key("a", 12, "2.36"), key("c", 13, "2.36"), key("a", 12, "2.17")}) == 3


@pytest.mark.parametrize("damaged", [b"", b"a lib", b"a librarx"])
def test_a_damaged_file_in_the_cache_is_built_again(tmp_path, monkeypatch, damaged):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    build = mock.Mock(side_effect=lambda path: path.write_bytes(b"a library"))
    compiler._cached("a trace", ".so", build).write_bytes(damaged)
    for _ in range(2):
        assert compiler._cached("a trace", ".so", build).read_bytes() == b"a library"
    assert build.call_count == 2
