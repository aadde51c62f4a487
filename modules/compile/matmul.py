"""Faster matrix products for compiled steps on a CPU.

At the sizes of a gradient step, MKL is slow on AMD's processors, and PyTorch's dispatch takes as long as
the arithmetic. So a trace calls the kernel of `matmul.cpp` instead, which is built for this processor.
"""

import subprocess
import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.fx import Graph, Node

SOURCE = Path(__file__).with_suffix(".cpp")
_LARGEST = 2**20
"""Entries in an operand. Beyond them, it does not stay in the cache, and MKL's blocking wins."""
_FEW_ROWS, _FEW_WEIGHTS, _NARROW = 32, 2**13, 16
aten = torch.ops.aten


@torch.library.custom_op("rollforge::small_product", mutates_args=(), tags=(torch.Tag.flexible_layout,))
def small_product(left: Tensor, right: Tensor) -> Tensor:
    """Stands for the kernel in a trace."""
    return (left @ right).contiguous()


@small_product.register_fake
def _shape_of_product(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty((*left.shape[:-1], right.shape[-1]))


DECLARATIONS = {
    torch.ops.rollforge.small_product.default: [
        "AOTITorchError aoti_torch_cpu_small_product(AtenTensorHandle, AtenTensorHandle, AtenTensorHandle*)"
    ]
}


def has_kernel() -> bool:
    return sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def build_kernel(compiler: str, library: Path, processor: str = "native") -> None:
    root = Path(torch.__file__).parent
    flags = ["-std=c++17", "-O3", f"-march={processor}", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    torchs = [f"-I{root / 'include'}", f"-L{root / 'lib'}", "-ltorch_cpu"]
    subprocess.run([compiler, *flags, SOURCE, *torchs, "-o", library], check=True, capture_output=True)


def speed_up_products(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.bmm.default, aten.addmm.default) and not node.kwargs:
            with graph.inserting_before(node):
                faster = _by_kernel(graph, node) or _as_transpose(graph, node)
            if faster:
                node.replace_all_uses_with(faster)
                graph.erase_node(node)


def _by_kernel(graph: Graph, node: Node) -> Node | None:
    left, right = (each.meta["val"] for each in node.args[-2:])  # type: ignore[union-attr]
    fits = all(x.dtype == torch.float32 and 0 < x.shape[-2] * x.shape[-1] <= _LARGEST for x in (left, right))
    repays_turning = left.shape[-2] >= _FEW_ROWS or right.stride(-1) == 1 or right.numel() <= _FEW_WEIGHTS
    if not (has_kernel() and fits and repays_turning):
        return None
    product = graph.call_function(torch.ops.rollforge.small_product.default, node.args[-2:])
    if node.target == aten.addmm.default:
        product = graph.call_function(aten.add.Tensor, (product, node.args[0]))
    product.meta["val"] = node.meta["val"]
    return product


def _as_transpose(graph: Graph, node: Node) -> Node | None:
    """Compute a product with few columns as its transpose, which MKL does two to four times faster."""
    rows, columns = node.meta["val"].shape[-2:]
    if node.target == aten.addmm.default or not 1 < columns < _NARROW < rows:
        return None
    left, right = (graph.call_function(aten.transpose.int, (x, -1, -2)) for x in node.args)
    turned = graph.create_node("call_function", node.target, (right, left))
    turned = graph.call_function(aten.transpose.int, (turned, -1, -2))
    product = graph.call_function(aten.contiguous.default, (turned,))
    product.meta["val"] = node.meta["val"]
    return product
