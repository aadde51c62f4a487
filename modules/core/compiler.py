"""Turns a whole gradient step into one native call on the CPU.

The step is traced with its backward pass and optimiser, built into a shared library by
AOTInductor, and cached on disk under a hash of the trace. Unlike `torch.compile`, this accepts
`autograd.grad`, has no guards to check per call, and loads from the cache in milliseconds.
"""

import contextlib
import functools
import hashlib
import os
import platform
import shutil
import signal
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.graph import CodeGen

from rollforge.common.devices import CPU
from rollforge.common.errors import log
from rollforge.modules.core.trial_steps import (
    HIDDEN_TENSOR,
    RANDOM_NUMBERS,
    CompileError,
    Graph,
    first_line,
    trial,
)

_INDUCTOR_OPTIONS = {"cpp.use_decompose_tanh": True, "aot_inductor.compile_wrapper_opt_level": "O1"}
_NARROW = 16


def _compiler() -> str | None:
    default = {"Darwin": "clang++", "Windows": "cl"}.get(platform.system(), "g++")
    return shutil.which(os.environ.get("CXX", default))


def has_compiler() -> bool:
    return _compiler() is not None


@functools.cache
def _version_of(compiler: str | None) -> bytes:
    """Nodes that share a home may have different compilers at one path."""
    with contextlib.suppress(OSError):  # one that cannot run is reported when it is needed
        return subprocess.run([compiler, "--version"], capture_output=True).stdout if compiler else b""
    return b""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollforge"


def compile_graph(name: str, step: Graph, state: list[Tensor], arguments: list[Tensor]) -> Graph:
    """Return a fast equivalent of `step`, for arguments like these. `step` updates `state` in place."""
    with trial(state, CPU):
        # The tracer knows tensors by identity, so the step's own references become graph inputs.
        traced = make_fx(lambda *inputs: step(list(inputs[len(state) :])))(*state, *arguments)
    _check_self_contained(traced)
    inputs = _drop_unused(traced, state)
    _turn_narrow_products(traced)
    traced.recompile()
    library = _load_library(name, traced, inputs + arguments)
    return lambda tensors: library(inputs + tensors)


def _drop_unused(traced: GraphModule, state: list[Tensor]) -> list[Tensor]:
    """Return the state that a trace touches, and make it take no other: each input costs time."""
    graph, used = traced.graph, []
    graph.set_codegen(CodeGen())  # plain positional inputs
    for node, tensor in zip(graph.find_nodes(op="placeholder"), state, strict=False):
        if node.users:
            used.append(tensor.detach())
        else:
            graph.erase_node(node)
    return used


def _turn_narrow_products(traced: GraphModule) -> None:
    """Compute a product with few columns as its transpose, which MKL does two to four times faster."""
    graph, aten = traced.graph, torch.ops.aten
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.bmm.default):
            rows, columns = node.meta["val"].shape[-2:]
            if 1 < columns < _NARROW < rows:
                with graph.inserting_before(node):
                    left, right = (graph.call_function(aten.transpose.int, (x, -1, -2)) for x in node.args)
                    product = graph.call_function(node.target, (right, left))
                    turned = graph.call_function(aten.transpose.int, (product, -1, -2))
                    node.replace_all_uses_with(graph.call_function(aten.contiguous.default, (turned,)))
                graph.erase_node(node)


def _check_self_contained(traced: GraphModule) -> None:
    for node in traced.graph.nodes:
        if node.op == "get_attr" and any("lift_fresh" not in str(user.target) for user in node.users):
            raise CompileError(HIDDEN_TENSOR)
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise CompileError(RANDOM_NUMBERS)


def _fingerprint(traced: GraphModule, inputs: list[Tensor]) -> str:
    cpuinfo = Path("/proc/cpuinfo")  # libraries are built for this processor, and caches may be shared
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    parts = [
        traced.code,
        [getattr(traced, node.target).tolist() for node in traced.graph.nodes if node.op == "get_attr"],
        [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in inputs],
        (torch.__version__, torch.get_num_threads(), _INDUCTOR_OPTIONS),
        (_version_of(_compiler()), platform.libc_ver()),
        next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor()),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _load_library(name: str, traced: GraphModule, inputs: list[Tensor]) -> Graph:
    path = cache_folder() / f"{_fingerprint(traced, inputs)}.pt2"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):  # ranks and sweeps ask for one graph at once
                if not path.exists():
                    log.info(f"Compiling the {name}. This takes up to a minute, once; later runs reuse it.")
                    _build(traced, inputs, path)
        loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
    except Exception as error:
        raise CompileError(f"{first_line(error)} ({path})") from error
    return loader.run  # type: ignore[no-any-return, unused-ignore]


def _build(traced: GraphModule, inputs: list[Tensor], path: Path) -> None:
    from torch._inductor import aoti_compile_and_package

    partial = path.with_suffix(".partial.pt2")
    with _undisturbed(), torch.no_grad(), torch.autocast("cpu", enabled=False):  # casts are in the trace
        program = torch.export.export(traced, tuple(inputs))
        aoti_compile_and_package(program, package_path=str(partial), inductor_configs=dict(_INDUCTOR_OPTIONS))
    partial.replace(path)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Build deterministic kernels, quietly, and keep Ctrl-C from reaching the C++ compiler."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        torch.use_deterministic_algorithms(True)
        if hasattr(signal, "pthread_sigmask"):  # child processes inherit the mask
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield
