import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rollforge.common.errors import CompileError
from rollforge.modules.compile.tape.library import library_file, load_library

GCC_ON_X86 = shutil.which("g++") and (sys.platform, platform.machine()) == ("linux", "x86_64")


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Return a function that writes a compiler, whose cache is empty."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def write(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    return write


def pretender(version):
    build = 'for last; do :; done; echo >> builds; sleep 0.05; printf "a library" > "$last"'
    return f'if [ "$1" = --version ]; then echo {version}; else {build}; fi'


def test_the_caches_key_follows_the_compilers_version_and_libc(script, monkeypatch):
    def key(name, version, libc):
        monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", libc))
        return library_file(script(name, pretender(version)))

    assert key("a", 12, "2.36") == key("b", 12, "2.36")
    assert len({key("a", 12, "2.36"), key("c", 13, "2.36"), key("a", 12, "2.17")}) == 3


@pytest.mark.parametrize("damaged", [b"", b"a lib", b"a librarx"])
def test_a_damaged_library_is_built_again_once_however_many_ask(script, damaged):
    compiler = script("compiler", pretender(12))
    library_file(compiler).write_bytes(damaged)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: library_file(compiler).read_bytes(), range(4))) == {b"a library"}
    assert Path("builds").read_text() == "\n\n"


def test_a_compiler_that_fails_is_quoted(script, monkeypatch):
    monkeypatch.setenv("CXX", script("broken", "echo 'error: no such header' >&2; exit 1"))
    with pytest.raises(CompileError, match="broken failed: error: no such header"):
        load_library()


@pytest.mark.slow
@pytest.mark.skipif(not GCC_ON_X86, reason="needs g++ on x86-64")
@pytest.mark.parametrize(
    "flags",
    [
        "-march=x86-64 -U__SSE__ -fno-openmp",  # as on another processor
        "-D__AVX512F__ -fsanitize=address -O1",  # the tiles of AVX-512, in this processor's instructions
    ],
)
def test_other_builds_pass_the_same_tests(script, flags):
    environment = os.environ | {"CXX": script("compiler", f'exec g++ "$@" {flags}')}
    if "address" in flags:
        names = [f"-print-file-name={name}" for name in ("libasan.so", "libstdc++.so")]
        paths = [subprocess.check_output(["g++", name], text=True).strip() for name in names]
        environment |= {"LD_PRELOAD": " ".join(paths), "ASAN_OPTIONS": "detect_leaks=0"}
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("operations", "kernels")]
    command = [sys.executable, "-m", "pytest", "-xq", "-p", "no:cacheprovider", *tests]
    root = Path(__file__).parents[4]
    result = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
