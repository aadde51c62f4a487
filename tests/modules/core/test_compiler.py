import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rollforge.modules.core import compiler


def test_the_caches_key_follows_the_compilers_version_and_libc(tmp_path, monkeypatch):
    inputs = [torch.ones(2)]
    traced = make_fx(lambda x: x + 1)(*inputs)

    def key(name, version, libc):
        (tmp_path / name).write_text(f"#!/bin/sh\necho g++ {version}")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("CXX", str(tmp_path / name))
        monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", libc))
        return compiler._fingerprint(traced, inputs)

    assert key("a", 12, "2.36") == key("b", 12, "2.36")
    assert len({key("a", 12, "2.36"), key("c", 13, "2.36"), key("a", 12, "2.17")}) == 3
