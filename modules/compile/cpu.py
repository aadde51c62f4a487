"""Turns a whole gradient step into one native call on the CPU.

The step is traced with its backward pass and optimiser, built into a shared library by
AOTInductor, and cached on disk under a hash of the trace. Unlike `torch.compile`, this accepts
`autograd.grad`, has no guards to check per call, and loads from the cache in milliseconds.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shutil
import signal
import subprocess
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from filelock import FileLock
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.graph import CodeGen

from rollforge.common.devices import CPU
from rollforge.common.errors import log
from rollforge.modules.compile import matmul
from rollforge.modules.compile.dry_runs import (
    HIDDEN_TENSOR,
    RANDOM_NUMBERS,
    CompileError,
    Graph,
    first_line,
    trial,
)

_INDUCTOR_OPTIONS = {
    "cpp.use_decompose_tanh": True,
    "cpp.min_chunk_size": 2**16,  # entries for each thread. Fewer do not repay the wait for a busy core.
    # The rest shorten the build. A run builds too few libraries to repay precompiled headers,
    # the wrapper only passes tensors on, and a compiler that lacks an instruction fails the build anyway.
    "aot_inductor.precompile_headers": False,
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "aot_inductor.enable_line_tables": False,
    "cpp.vec_isa_ok": True,
}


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
    matmul.speed_up_products(traced.graph)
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


def _check_self_contained(traced: GraphModule) -> None:
    for node in traced.graph.nodes:
        if node.op == "get_attr" and any("lift_fresh" not in str(user.target) for user in node.users):
            raise CompileError(HIDDEN_TENSOR)
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise CompileError(RANDOM_NUMBERS)


def _cached(contents: object, suffix: str, build: Callable[[Path], None]) -> Path:
    """Return the file that `build` writes, which is built once for these contents and this machine."""
    cpuinfo = Path("/proc/cpuinfo")  # libraries are built for this processor, and caches may be shared
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())
    parts = (contents, torch.__version__, _version_of(_compiler()), platform.libc_ver(), processor)
    path = cache_folder() / f"{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}{suffix}"
    if not _is_intact(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # ranks and sweeps ask for one graph at once
            if not _is_intact(path):
                with _uninterrupted():
                    build(partial := path.with_suffix(f".partial{suffix}"))
                path.with_suffix(".sha256").write_bytes(_checksum(partial))
                partial.replace(path)
    return path


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _is_intact(path: Path) -> bool:
    """Loading a damaged library can end the process, so each is held against the checksum of its build."""
    try:
        return _checksum(path) == path.with_suffix(".sha256").read_bytes()
    except FileNotFoundError:
        return False


def _load_kernel() -> None:
    """Load our matrix product where a step's library will find it."""
    if matmul.has_kernel():
        build = functools.partial(matmul.build_kernel, str(_compiler()))
        ctypes.CDLL(str(_cached(matmul.SOURCE.read_text(), ".so", build)), ctypes.RTLD_GLOBAL)


def _load_library(name: str, traced: GraphModule, inputs: list[Tensor]) -> Graph:
    contents = [
        traced.code,
        [getattr(traced, node.target).tolist() for node in traced.graph.nodes if node.op == "get_attr"],
        [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in inputs],
        (torch.get_num_threads(), _INDUCTOR_OPTIONS),
    ]
    path = cache_folder()
    try:
        with ThreadPoolExecutor(1) as pool:
            kernel = pool.submit(_load_kernel)
            path = _cached(contents, ".pt2", functools.partial(_build, name, traced, inputs))
            kernel.result()
        loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
    except Exception as error:
        raise CompileError(f"{first_line(error)} ({path})") from error
    return loader.run  # type: ignore[no-any-return, unused-ignore]


def _build(name: str, traced: GraphModule, inputs: list[Tensor], path: Path) -> None:
    from torch._inductor import aoti_compile_and_package, list_options

    log.info(f"Compiling the {name}. This takes up to a minute, once; later runs reuse it.")
    known = list_options()  # PyTorch 2.11 has no `enable_line_tables`
    options: dict[str, object] = {key: value for key, value in _INDUCTOR_OPTIONS.items() if key in known}
    options["aot_inductor.custom_ops_to_c_shims"] = matmul.DECLARATIONS
    no_casts = torch.autocast("cpu", enabled=False)  # they are in the trace
    with (
        torch.no_grad(),
        no_casts,
        warnings.catch_warnings(action="ignore"),
        _deterministic(),
        _side_by_side(),
    ):
        program = torch.export.export(traced, tuple(inputs))
        aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)


@contextlib.contextmanager
def _side_by_side() -> Iterator[None]:
    """Compile a library's object files at once, and link when all are there. Inductor takes them in turn."""
    from torch._inductor.cpp_builder import CppBuilder

    build, started = CppBuilder.build, list[Future[None]]()

    def start(builder: CppBuilder) -> None:
        if builder.get_target_file_path().endswith((".wrapper.o", ".kernel.o")):
            started.append(pool.submit(build, builder))
            return
        while started:
            started.pop().result()
        build(builder)

    with ThreadPoolExecutor() as pool, mock.patch.object(CppBuilder, "build", start):
        yield


@contextlib.contextmanager
def _deterministic() -> Iterator[None]:
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Keep Ctrl-C from reaching the C++ compiler, which inherits this thread's signal mask."""
    with contextlib.ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield
