"""Each operation and its gradients against PyTorch's, on seeded shapes, strides, dtypes and values."""

import math
import random

import pytest
import torch
from tapes import LAYOUTS, left_to_pytorch, listed, needs_compiler, taped
from torch.nn import functional as F  # noqa: F401

from rollforge.modules.compile.tape.primitives import PRIMITIVES
from rollforge.modules.compile.tape.recorder import Recorder
from rollforge.modules.compile.tape.rules import RULES

pytestmark = needs_compiler
aten = torch.ops.aten

# x and y have one shape. `mask` and `index` have it too, and `rows` is a vector. All index along `d`.
OF_REALS = """
x + y, x - y, x * y, x / y, 2.5 - x, -x, 3 / x, torch.rsub(x, y)
torch.add(x, y, alpha=0.3), torch.sub(x, y, alpha=2), x + y[:1], x * y[..., :1], x - y.sum()
aten.add.Scalar(x, 2), aten.sub.Scalar(x, 2), aten.mul.Scalar(x, 2), aten.div.Scalar(x, 3)
x.abs(), x.sign(), x.floor(), x.ceil(), x.round()
x.sqrt(), y.rsqrt()
torch.linalg.cross(x.flatten()[:3], y.flatten()[:3]),
x.exp(), y.expm1(), x.tanh(), y.sigmoid()
x.sin(), y.cos(), x.asin()
x.log(), y.log1p()
x**2, x**3, y**0.5, y**-1
x.lerp(y, 0.1), x.lerp(y, 0.9), x.addcmul(x, y, value=2), x.addcdiv(x, y, value=2)
x.maximum(y), x.minimum(y)
x.clamp(-1, 0.5), x.clamp(y, y + 1), x.clamp(1, 0), x.clamp_min(0), x.clamp_max(0)
x.clamp_min(y), x.clamp_max(y)
x.where(mask, y), x.masked_fill(mask, -2), x.masked_fill(mask, y.detach().mean())
x.sum(), x.sum(d), y.sum((0, -1) if y.ndim > 1 else 0, True), x.mean(), y.mean(d, True)
x.var(d, correction=0), y.std(d, correction=0), x.norm(dim=d)
x.amax(d), y.amin(d, True)
*x.max(d), *y.min(d, True), x.detach().max(), x.detach().min(), x.argmax(d), x.argmin(d)
x.logsumexp(d), y.softmax(d), x.log_softmax(d)
x.relu(), F.silu(y), F.elu(x), F.elu(y * 1, inplace=True)
F.leaky_relu(x, 0.2), F.softplus(y), F.softplus(x, 2, 1)
F.layer_norm(x, x.shape[-1:]), F.layer_norm(x, x.shape[1:] or x.shape, *[y[0] if y.ndim > 1 else y] * 2)
F.mse_loss(x, y), F.mse_loss(x, y, reduction="none"), F.huber_loss(x, y, reduction="sum", delta=0.5)
x.gather(d, index), x.scatter_add(d, index, y), x.scatter(d, index, 2.0)
x[(slice(None),) * (d % x.ndim) + (rows - x.shape[d],)], x.detach().index_select(d, rows)
torch.cat([mask, y, x], d), torch.stack([x, y], d), x.roll(-2, d), x.select(d, 0), x[..., 1::2]
"""
OF_ANY_TYPE = """
(index - 3) % 4, mask * (x > y), torch.cat([x] * 8, -1).sum(-1), torch.cat([y] * 8, -1).sum(0)
x == y, x != y, x < y, x <= y, x > y, x >= y, x.isnan()
x.logical_and(y), x.logical_or(y), x.logical_xor(y), ~mask, mask & ~mask[:1], mask | mask[:1]
x == 1, x != 1, x < 0.5, x <= 1, x > 1, x >= 1, x.logical_not()
aten.bitwise_and.Scalar(mask, True), aten.bitwise_or.Scalar(mask, False), mask.any(), mask.any(d)
mask.all(), mask.all(d), mask.sum(d), x.amax(d), x.maximum(y), x.where(mask, y)
x.float(), x.double(), x.bool(), x.bfloat16(), mask.to(x.dtype), index.float().long()
x * 2 + y, x * index - 1, x / 2, x * mask, x.sum(d), x.abs(), x.sign(), x.clamp(0, 1)
x.gather(d, index), x.index_select(d, rows), x.scatter(d, index, x.new_ones(()).expand_as(x))
x.clone().copy_(y[:1]), x.clone().fill_(1), x.clone().zero_(), x.clone().masked_fill_(mask, 1)
torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 1), torch.empty_like(x).fill_(y.amax())
x.new_zeros(3), x.new_ones(3), x.new_full([3], 1), x.new_empty_strided([2], [1]).zero_()
torch.zeros(2), torch.ones(2), torch.full([2], 7), torch.empty(2).zero_()
torch.empty_strided([2], [1]).zero_()
torch.arange(3), torch.arange(1, 3), torch.arange(1, 9, 2), torch.eye(2), torch.linspace(0, 1, 3)
torch.tensor([1.5, 2]).add_(1), F.one_hot(index, x.shape[d]), x[:0] + y[:0], x[:0].sum(0)
"""
PRODUCTS = """
x.reshape(len(x), -1) @ y.reshape(len(x), -1).T, F.linear(x, y.reshape(-1, x.shape[-1])[:1], y.flatten()[:1])
x.reshape(1, 1, -1) @ y.reshape(1, -1, 1), torch.baddbmm(x.mean(), *[x.mean().expand(2, 3, 3)] * 2)
"""
CASES = [(text, True) for text in (OF_REALS + PRODUCTS.lstrip()).strip().splitlines()]
CASES += [(text, False) for text in OF_ANY_TYPE.strip().splitlines()]
REALS = [torch.float32, torch.float64]
OTHERS = [torch.int64, torch.bool, torch.uint8, torch.bfloat16, torch.int32]
SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0, -0.0, 1, -1, 100, -100])


def arguments(shape, d, dtype, is_special=False):
    def values():
        if not dtype.is_floating_point:  # large integers differ in bits that a float lacks
            return (torch.randint(0, 3, shape) + (2**40 + 1) * torch.randint(-1, 2, shape)).to(dtype)
        special = SPECIAL[torch.randint(len(SPECIAL), shape)]
        return torch.where(torch.rand(shape) < 0.2 * is_special, special, 2 * torch.randn(shape)).to(dtype)

    indices = [torch.randint(shape[d], size) for size in (shape, (5,))]
    return [values(), values(), torch.rand(shape) < 0.5, *indices]


def step_of(text, d, layouts, has_gradients):
    def step(x, y, mask, index, rows):
        leaves = [each.detach().requires_grad_(has_gradients) for each in (x, y)]
        x, y, mask, index = (lay(each) for lay, each in zip(layouts, (*leaves, mask, index), strict=True))
        results = listed(eval(f"[{text}]", globals() | locals() | {"d": d}))
        if not has_gradients:
            return results
        loss = sum((each * each.detach().tanh()).sum() for each in results if each.requires_grad)
        return results + list(torch.autograd.grad(loss, leaves, materialize_grads=True))

    return step


def check(text, is_real, seed):
    draw = random.Random(f"{text} {seed}")
    shape = [
        draw.choice([2, 3, 5]) if seed == 0 else draw.choice([1, 2, 7]) for _ in range(1 + (seed + 1) % 3)
    ]
    shape[draw.randrange(len(shape))] = draw.choice([9, 24, 33, 64, 70, 530])
    d, dtypes = draw.randrange(-len(shape), len(shape)), REALS if is_real else REALS + OTHERS
    dtype, is_special = dtypes[seed % len(dtypes)], seed % 4 > 1
    step = step_of(text, d, draw.choices(LAYOUTS, k=4), has_gradients=is_real and not is_special)
    given = arguments(shape, d, dtype, is_special)
    try:
        expected = step(*given)
    except (RuntimeError, NotImplementedError):
        assert dtype == torch.bool  # PyTorch has no such operation
        return None
    tape = taped(step, *arguments(shape, d, dtype))  # other values than it is then given
    for place, (found, wanted) in enumerate(zip(tape(given), expected, strict=True)):
        precision = {torch.float32: 2e-5, torch.float64: 1e-10, torch.bfloat16: 1e-2}.get(wanted.dtype, 0)
        scale = (
            1 + wanted.detach().nan_to_num(0, 0, 0).abs().mean().item() if precision and wanted.numel() else 0
        )
        message = f"result {place}, seed {seed}, {dtype}, {shape}, d={d}: {{}}".format
        torch.testing.assert_close(
            found, wanted, rtol=10 * precision, atol=precision * scale, equal_nan=True, msg=message
        )
    return tape


@pytest.mark.parametrize(("text", "is_real"), CASES)
def test_an_operation_agrees_with_pytorchs(text, is_real):
    for seed in range(1, 4 if is_real else 7):
        check(text, is_real, seed)


@pytest.mark.slow
@pytest.mark.parametrize(("text", "is_real"), CASES)
def test_an_operation_agrees_with_pytorchs_on_more_seeds(text, is_real):
    for seed in range(7, 21):
        check(text, is_real, seed)


def test_float32_never_needs_pytorch_and_the_cases_reach_every_operation(monkeypatch):
    seen, record = set(), Recorder._record
    monkeypatch.setattr(Recorder, "_record", lambda self, op, *rest: seen.add(op) or record(self, op, *rest))
    calls = {name for case in CASES for name in left_to_pytorch(check(*case, seed=0))}
    assert calls == {"aten.sum.dim_IntList"}  # of no entries
    assert not {*RULES, *PRIMITIVES} - seen


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh"])
def test_the_librarys_own_functions_are_right_to_a_few_last_bits_for_any_float(name):
    anything = torch.randint(-(2**31), 2**31, (50_000,), dtype=torch.int32).view(torch.float32)
    x = torch.cat([anything, torch.randn(20_000), 40 * torch.randn(20_000), SPECIAL])
    function = getattr(torch, name)
    [found] = taped(function, x)([x])
    torch.testing.assert_close(found, function(x.double()).float(), rtol=4e-7, atol=3e-45, equal_nan=True)
