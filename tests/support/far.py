"""A pretend GPU, `far`: real CPU numbers under CUDA's rules. Importing this changes torch for good.

It refuses operations that mix devices, notes each time that the host would wait, and replays captured
graphs. It knows nothing of concurrency, NCCL, cuDNN or CUDA's autocast.
"""

import contextlib
import types

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

from rollforge.common import ranks

torch.utils.backend_registration._setup_privateuseone_for_python_backend("far")
torch.autograd.set_multithreading_enabled(False)

FAR = torch.device("far", 0)
_READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "allclose", "_unique2", "bincount"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}

now = types.SimpleNamespace(no_waiting=None, recording=None, free_bytes=2**34, uploaded_bytes=0, replays=0)
"""`no_waiting` names the place in which a wait is an error."""
default_generator, seeded_generator = torch.Generator(), torch.Generator()
"""They stand for the device's global generator, and for `torch.Generator(FAR)`."""


class DeviceError(RuntimeError):
    pass


class Waited(BaseException):
    """No fallback may swallow this."""


def _wait(cause):
    if now.recording is not None:
        raise DeviceError(f"{cause} is not permitted while a graph is captured")
    if now.no_waiting:
        raise Waited(f"{cause} makes the host wait, in {now.no_waiting}")


def _map(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    return type(value)(_map(function, each) for each in value) if type(value) in (list, tuple) else value


def _tensors(value):
    found = []
    _map(found.append, value)
    return found


def _check(op, args, kwargs):
    name = op.overloadpacket.__name__
    if name in ("copy_", "_to_copy"):
        source = args[name == "copy_"]
        from_far, to_far = isinstance(source, Far), isinstance(args[0], Far)
        to_far = kwargs["device"].type == "far" if kwargs.get("device") else to_far
        queued = kwargs.get("non_blocking") or any(args[2:])
        now.uploaded_bytes += source.nbytes * (to_far and not from_far)
        if from_far != to_far and (from_far or not queued or now.recording is not None):
            _wait("a copy between the host and the device")
        return
    indices = _tensors(args[1]) if name in _INDEXING else []
    if name in _READS or any(index.is_cpu or index.dtype == torch.bool for index in indices):
        _wait(op)
    for each in _tensors([*args, *kwargs.values()]):
        is_scalar = not each.ndim and not (each is args[0] and op._schema.is_mutable)
        if each.is_cpu and not (is_scalar or any(each is index for index in indices)):
            raise DeviceError(f"{op} got tensors on both far and cpu")
    if kwargs.get("generator") is not None and kwargs["generator"]._cdata != seeded_generator._cdata:
        raise DeviceError(f"{op} on far got a generator of the cpu")


@contextlib.contextmanager
def _device_randomness():
    host = torch.get_rng_state()
    torch.set_rng_state(default_generator.get_state())
    yield
    default_generator.set_state(torch.get_rng_state())
    torch.set_rng_state(host)


def _run(op, args, kwargs):
    if torch.Tag.nondeterministic_seeded in op.tags and kwargs.get("generator") is None:
        with _device_randomness():
            return op(*args, **kwargs)
    return op(*args, **kwargs)


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = host.shape, host.stride(), host.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=FAR)
        self.host = host
        return self

    def __repr__(self):
        return f"Far({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert a far tensor to numpy")
        return self.detach().cpu().numpy()

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs, wrappers = kwargs or {}, {}

        def unwrap(tensor):
            host = getattr(tensor, "host", tensor)
            wrappers[id(host)] = tensor
            return host

        if op.namespace == "rollforge":  # the all-reduce is Python, which CUDA would not record either
            return ranks._all_reduce._init_fn(*args)
        _check(op, args, kwargs)
        host_args, host_kwargs = _map(unwrap, args), {k: _map(unwrap, v) for k, v in kwargs.items()}
        host_kwargs |= {"device": "cpu"} if kwargs.get("device") else {}
        result = _run(op, host_args, host_kwargs)
        if now.recording is not None and not op.is_view:
            now.recording.append((op, host_args, host_kwargs, result))
        if torch.Tag.inplace_view in op.tags:
            return return_and_correct_aliasing(op, args, kwargs, Far(result))
        if op._schema.is_mutable:
            return _map(lambda host: wrappers[id(host)] if id(host) in wrappers else Far(host), result)
        return result if (kwargs.get("device") or FAR).type == "cpu" else _map(Far, result)


class Factories(TorchDispatchMode):
    """Catches what is made on the device from nothing, or from a tensor on the host."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if kwargs and getattr(kwargs.get("device"), "type", None) == "far":
            if args and isinstance(args[0], torch.Tensor) and "_to_copy" not in str(op):
                args = (args[0] if isinstance(args[0], Far) else Far(args[0]), *args[1:])  # as in zeros_like
            return Far.__torch_dispatch__(op, types, args, kwargs)
        return op(*args, **kwargs or {})


class Graph:
    """Repeats its operations on the very same memory. Python does not run again."""

    def replay(self):
        now.replays += 1
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            for op, args, kwargs, result in self.operations:
                for old, new in zip(_tensors(result), _tensors(_run(op, args, kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextlib.contextmanager
def _capturing(graph, pool, stream, capture_error_mode):
    now.recording = graph.operations = []
    try:
        yield
    finally:
        now.recording = None


def _stream(*_):
    return types.SimpleNamespace(wait_stream=lambda other: None)


def _lstm_cell(inputs, hidden, cell, input_bias, hidden_bias):
    keep_new, keep_old, new, show = (inputs + hidden + input_bias + hidden_bias).chunk(4, 1)
    cell = keep_old.sigmoid() * cell + keep_new.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell


def _gru_cell(inputs, hidden, before, input_bias, hidden_bias):
    (reset, keep, new), own = (inputs + input_bias).chunk(3, 1), (hidden + hidden_bias).chunk(3, 1)
    after = torch.lerp((new + (reset + own[0]).sigmoid() * own[2]).tanh(), before, (keep + own[1]).sigmoid())
    return after, after


def _copy_from(source, target, non_blocking=False):
    _wait("a copy between the host and the device")
    target.host.copy_(source)
    return target


vars(torch.far).update(
    CUDAGraph=Graph,
    graph=_capturing,
    graph_pool_handle=object,
    get_sync_debug_mode=int,
    set_sync_debug_mode=lambda mode: None,
    Stream=_stream,
    current_stream=_stream,
    set_stream=lambda stream: None,
    stream=contextlib.nullcontext,
    device=contextlib.nullcontext,
    synchronize=lambda *_: None,
    mem_get_info=lambda device: (now.free_bytes, 2**34),
    get_amp_supported_dtype=lambda: [torch.bfloat16, torch.float16],
    manual_seed_all=default_generator.manual_seed,
    get_rng_state=lambda device: default_generator.get_state(),
    set_rng_state=lambda state, device: default_generator.set_state(state),
)
torch._C._cuda_clearCublasWorkspaces = lambda: None
_library = torch.library.Library("aten", "IMPL")
_library.impl(
    "empty_strided",
    lambda *layout, dtype=None, **_: Far(torch.empty_strided(*layout, dtype=dtype)),
    "PrivateUse1",
)
_library.impl("_copy_from", _copy_from, "PrivateUse1")
_library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
_library.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
