"""Watches one eager step, and writes down all of its operations, those of the backward pass too."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode

import rollforge.modules.compile.tape.layers  # noqa: F401  (it adds to `RULES`)
from rollforge.common.errors import CompileError
from rollforge.modules.compile.dry_runs import HIDDEN_TENSOR, Graph
from rollforge.modules.compile.tape.functions import READS_VALUES, FunctionWatcher
from rollforge.modules.compile.tape.library import load_library
from rollforge.modules.compile.tape.primitives import PRIMITIVES
from rollforge.modules.compile.tape.replay import Tape, leaves, substituted
from rollforge.modules.compile.tape.rules import RULES
from rollforge.modules.compile.tape.steps import Buffer, Call, View
from rollforge.modules.compile.tape.writer import Unsupported, Writer, storage_of

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_PYTHON = torch._C.DispatchKey.Python
_TORCH_OPTIMIZER = "it steps an optimiser of torch.optim. Use rollforge.Adam"
_FOR_EACH = {f"_foreach_{name}{end}" for name in ("add", "sub", "mul", "div", "lerp") for end in ("", "_")}
_FOR_EACH |= {"_foreach_copy_", "_foreach_zero_"}


class Recorder(TorchDispatchMode):
    """Makes a `Tape` of a step that updates `state` in place.

    Args:
        state: Every tensor that the step reads or writes, its arguments aside.
        arguments: Contiguous examples of its arguments, each in memory of its own.
    """

    def __init__(self, state: list[Tensor], arguments: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._library = load_library()
        self._writer = writer = Writer(self._library)
        self._state, self._arguments = state, arguments
        for tensor in state:
            storage = tensor.untyped_storage()
            memory = torch.empty(0, dtype=torch.uint8).set_(storage)
            writer.buffers[storage_of(tensor)] = Buffer(storage.nbytes(), is_scratch=False, memory=memory)
        for tensor in arguments:
            writer.buffers[storage_of(tensor)] = Buffer(tensor.nbytes, is_scratch=False, is_argument=True)
        self._outputs: list[View] = []
        self._generators: list[tuple[torch.Generator, Tensor]] = []
        self._flaw = ""

    def record(self, step: Graph) -> None:
        """Take the step, or as much of it as can be replayed. `finish` reports why it was stopped."""
        try:
            with self._guarding_state(), FunctionWatcher(self._refuse), self:
                results = step(self._arguments)
                results = [result.clone(memory_format=torch.contiguous_format) for result in results]
            self._outputs = list(map(self._output, results))
        except CompileError as error:
            self._flaw = self._flaw or str(error)

    @contextlib.contextmanager
    def _guarding_state(self) -> Iterator[None]:
        """Refuse and undo the changes that are not made to the values of `state`."""
        trainable = [tensor for tensor in self._state if tensor.is_leaf]
        gradients = [tensor.grad for tensor in trainable]
        addresses = [tensor.data_ptr() for tensor in self._state]
        torch.clear_autocast_cache()
        try:
            with register_optimizer_step_pre_hook(lambda *_: self._refuse(_TORCH_OPTIMIZER)):
                yield
            if addresses != [tensor.data_ptr() for tensor in self._state]:
                self._refuse("it assigns to a tensor's data. Change the tensor in place")
            if any(tensor.grad is not old for tensor, old in zip(trainable, gradients, strict=True)):
                self._refuse("it leaves gradients in its parameters. Use rollforge.Adam")
        finally:
            torch.clear_autocast_cache()
            for tensor, gradient in zip(trainable, gradients, strict=True):
                tensor.grad = gradient
            for generator, state in reversed(self._generators):
                generator.set_state(state)

    def finish(self) -> Tape:
        if self._flaw:
            raise CompileError(self._flaw)
        if self._has_survivors():
            gc.collect()
        if self._has_survivors():
            raise CompileError("it keeps a tensor that it has made. Copy that into a buffer")
        arguments = [self._writer.view(tensor).buffer for tensor in self._arguments]
        state = {tensor: self._writer.view(tensor).buffer for tensor in self._state}
        return Tape(self._library, self._writer.steps, arguments, self._outputs, state)

    def _output(self, result: Tensor) -> View:
        view = self._writer.view(result)
        view.buffer.is_scratch = False
        return view

    def _has_survivors(self) -> bool:
        buffers = self._writer.buffers.items()
        return any(buffer.is_scratch and not storage.expired() for storage, buffer in buffers)

    def _refuse(self, flaw: str) -> NoReturn:
        """Stop the step before it changes what cannot be restored. The step may catch the error."""
        self._flaw = self._flaw or flaw
        raise CompileError(flaw)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = leaves((args, kwargs))
        for generator in given:
            if isinstance(generator, torch.Generator):
                self._generators.append((generator, generator.get_state()))
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if parts := _in_parts(op):
            with self:
                return parts(*args, **kwargs)
        if op is aten.lift_fresh.default:  # a tensor that Python has made from numbers
            op = aten.lift_fresh_copy.default
            self._note_constant(args[0])
        if flaw := self._flaw_of(op, kwargs, [each for each in given if isinstance(each, Tensor)]):
            self._refuse(flaw)
        return self._record(op, args, kwargs)

    def _note_constant(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        memory = torch.empty(0, dtype=torch.uint8).set_(storage).clone()
        self._writer.buffers.setdefault(storage_of(tensor), Buffer(storage.nbytes(), False, memory=memory))

    def _flaw_of(self, op: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> str:
        if not all(map(_is_plain, tensors)):
            return f"{op} is given a tensor that is sparse, conjugated, of a subclass or not on the CPU"
        if not all(storage_of(tensor) in self._writer.buffers for tensor in tensors):
            return HIDDEN_TENSOR
        if torch.Tag.data_dependent_output in op.tags:
            return READS_VALUES.format(op)
        is_dynamic = torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None
        if op is aten.index.Tensor:
            is_dynamic = any(index.dtype in (torch.bool, torch.uint8) for index in tensors[1:])
        return f"the size of the result of {op} depends on values" if is_dynamic else ""

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        returned = leaves(result)
        made = [each for each in returned if isinstance(each, Tensor)]
        if not all(map(_is_plain, made)):
            self._refuse(f"{op} returns a tensor that is sparse, conjugated, of a subclass or not on the CPU")
        if op.namespace != "aten" and any(isinstance(each, int | float) for each in returned):
            self._refuse(READS_VALUES.format(op))
        is_old = made and all(storage_of(tensor) in self._writer.buffers for tensor in made)
        if is_old and (not op._schema.is_mutable or torch.Tag.inplace_view in op.tags):
            return result  # a view
        if op in RULES:
            with self._attempt():
                return self._by_rule(RULES[op], result, args, kwargs)
        if op in PRIMITIVES:
            with self._attempt():
                PRIMITIVES[op](self._writer, result, *args, **kwargs)
                return result
        return self._call(op, result, args, kwargs)

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        """Take back what was written of an operation that turns out to be unsupported."""
        steps, buffers = self._writer.steps, self._writer.buffers
        step_count, buffer_count = len(steps), len(buffers)
        try:
            yield
        except Unsupported:
            del steps[step_count:]
            while len(buffers) > buffer_count:
                buffers.popitem()

    def _by_rule(self, rule: Callable[..., Any], result: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Return what the rule computes, in new tensors that are laid out as the operation's own are."""
        taken = {storage_of(each) for each in leaves((args, kwargs)) if isinstance(each, Tensor)}

        def adopt(own: Tensor | None, found: Tensor) -> Tensor | None:
            if own is None:
                return None
            if _layout(own) == _layout(found) and storage_of(found) not in taken:
                taken.add(storage_of(found))
                return found
            self._writer.view(own)
            with self:
                return own.copy_(found)

        with self:
            found = rule(*args, **kwargs)
        return adopt(result, found) if isinstance(result, Tensor) else tuple(map(adopt, result, found))

    def _call(self, op: Any, result: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        view, known = self._writer.view, self._writer.buffers
        args, kwargs = substituted((args, kwargs), Tensor, view)
        reads = tuple(each for each in leaves((args, kwargs)) if isinstance(each, View))
        new: dict[int, Tensor] = {}
        for place, tensor in enumerate(leaves(result)):
            if isinstance(tensor, Tensor) and storage_of(tensor) not in known:
                new[place] = tensor
        if len(set(map(storage_of, new.values()))) < len(new) or any(
            x.storage_offset() for x in new.values()
        ):
            self._refuse(f"{op} returns parts of a larger tensor")
        results = {place: view(tensor) for place, tensor in new.items()}
        self._writer.steps.append(Call(op, args, kwargs, reads, results, torch.is_grad_enabled()))
        return result


def _is_plain(tensor: Tensor) -> bool:
    is_lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return tensor.is_cpu and is_dense and not (is_lazy or torch._C._dispatch_keys(tensor).has(_PYTHON))


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size != 1]
    return tensor.dtype, tensor.shape, strides, tensor.storage_offset()


@functools.cache
def _in_parts(op: Any) -> Callable[..., Any] | None:
    """Return a function that does what `op` does by other operations, if it is one of three such kinds."""
    if op in RULES or op in PRIMITIVES:
        return None
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
        return functools.partial(op._op_dk, _COMPOSITE)
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or "out" in op._overloadname:
        return None
    if name in _FOR_EACH:
        return functools.partial(_for_each, name.removeprefix("_foreach_"))
    pure: Any = (
        getattr(getattr(aten, name[:-1], None), op._overloadname, None) if name.endswith("_") else None
    )
    if (pure in RULES or pure in PRIMITIVES) and torch.Tag.inplace_view not in op.tags:
        return lambda x, *args, **kwargs: x.copy_(pure(x, *args, **kwargs))
    return None


def _for_each(name: str, tensors: list[Tensor], *args: Any, **kwargs: Any) -> list[Tensor] | None:
    results = [
        getattr(tensor, name)(*(each[index] if isinstance(each, list) else each for each in args), **kwargs)
        for index, tensor in enumerate(tensors)
    ]
    return None if name.endswith("_") else results
