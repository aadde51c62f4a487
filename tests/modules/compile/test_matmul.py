import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from rollforge.modules.compile import cpu as compiler
from rollforge.modules.compile import matmul

pytestmark = pytest.mark.skipif(
    not (matmul.has_kernel() and compiler.has_compiler()), reason="needs Linux, AVX2 and a C++ compiler"
)
SIZES = st.sampled_from([1, 2, 5, 6, 7, 8, 15, 16, 17, 36, 63, 64, 65, 130, 256, 257, 600])
LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "strided": lambda x: torch.stack([x, x * torch.nan], dim=-1)[..., 0],
    "padded": lambda x: torch.cat([x, x * torch.nan], dim=-1)[..., : x.shape[-1]],
    "broadcast": lambda x: x[:1].expand_as(x),
}


@pytest.fixture(scope="module", params=["native", "haswell"])
def kernel(request, tmp_path_factory):
    """The C function itself, for this processor and for one with AVX2 alone."""
    path = tmp_path_factory.mktemp("kernel") / "matmul.so"
    matmul.build_kernel(compiler._compiler(), path, request.param)
    function, python = ctypes.CDLL(path).aoti_torch_cpu_small_product, ctypes.PyDLL(None)
    python.PyCapsule_GetPointer.restype, python.PyCapsule_New.restype = ctypes.c_void_p, ctypes.py_object

    def multiply(*tensors):
        capsules, result = (
            torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(list(tensors)),
            ctypes.c_void_p(),
        )
        handles = [ctypes.c_void_p(python.PyCapsule_GetPointer(ctypes.py_object(x), None)) for x in capsules]
        assert function(*handles, ctypes.byref(result)) == 0
        capsules.append(python.PyCapsule_New(result, None, None))
        return torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs(capsules)[-1]

    return multiply


@settings(max_examples=150)
@given(st.sampled_from([(), (1,), (3,)]), SIZES, SIZES, SIZES, *[st.sampled_from(list(LAYOUTS))] * 2)
def test_the_kernel_agrees_with_float64_on_any_threads(kernel, stack, rows, depth, columns, first, second):
    left = LAYOUTS[first](torch.randn(*stack, rows, depth))
    right = LAYOUTS[second](torch.randn(*stack, depth, columns))
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=[3]) as pool:
        shared = pool.submit(kernel, left, right).result()  # a new caller has not backed off
    torch.set_num_threads(1)
    assert torch.equal(kernel(left, right), shared)
    torch.testing.assert_close(shared.double(), left.double() @ right.double(), atol=2e-4, rtol=1e-5)


def test_a_trace_keeps_its_results_and_leaves_large_products_and_other_types_to_pytorch():
    def step(x, weight, bias, long):
        hidden = torch.nn.functional.linear(x, weight, bias)
        others = x.double() @ weight.double().T, long.T @ long[:, :3], long[:1] @ long[:300].T
        return (hidden @ weight) @ x.T, *others

    inputs = [torch.randn(shape) for shape in ((40, 5), (7, 5), (7,), (2**15, 33))]
    traced = make_fx(step)(*inputs)
    matmul.speed_up_products(traced.graph)
    traced.recompile()
    assert (traced.code.count("small_product.default("), traced.code.count("aten.mm.default(")) == (3, 3)
    torch.testing.assert_close(traced(*inputs), step(*inputs), atol=0.05, rtol=1e-4)
