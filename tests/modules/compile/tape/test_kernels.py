"""Matrix products, fused loops and threads."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tapes import LAYOUTS, left_to_pytorch, needs_compiler, taped

from rollforge.modules.compile.tape import replay
from rollforge.modules.compile.tape.loops import Loop

pytestmark = needs_compiler
SIZES = st.sampled_from([1, 2, 5, 6, 7, 8, 15, 16, 17, 36, 63, 64, 65, 130, 256, 257, 600])


def on_three_threads(tape, arguments):
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=[3]) as pool:
        results = pool.submit(tape, arguments).result()  # a new caller has not backed off
    torch.set_num_threads(1)
    return results


@given(st.sampled_from([(), (1,), (3,)]), SIZES, SIZES, SIZES, *[st.sampled_from(LAYOUTS)] * 2)
def test_a_product_agrees_with_float64_on_any_threads(stack, rows, depth, columns, first, second):
    left, right = torch.randn(*stack, rows, depth), torch.randn(*stack, depth, columns)
    tape = taped(lambda a, b: first(a) @ second(b), left, right)
    [shared] = on_three_threads(tape, [left, right])
    assert torch.equal(tape([left, right])[0], shared) and not left_to_pytorch(tape)
    expected = first(left).double() @ second(right).double()
    torch.testing.assert_close(shared.double(), expected, atol=3e-4, rtol=2e-5)


def test_large_products_and_other_types_are_left_to_pytorch():
    def step(x, long):
        return x @ x.T, x.double() @ x.double().T, long.T @ long[:, :3]

    given = [torch.randn(40, 5), torch.randn(2**15, 33)]
    tape = taped(step, *given)
    assert left_to_pytorch(tape) == ["aten.mm.default"] * 2
    torch.testing.assert_close(tape(given), list(step(*given)))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_a_loop_gives_the_same_bits_on_any_threads(axes):
    def step(x):
        return x.tanh(), x.tanh().sum(axes)

    x = torch.randn(2, 101, 700)
    tape = taped(step, x)
    torch.testing.assert_close(on_three_threads(tape, [x]), tape([x]), rtol=0, atol=0)
    torch.testing.assert_close(tape([x]), list(step(x)), rtol=1e-4, atol=1e-4)


def random_program(seed):
    """Return a step that mixes views, writes and reductions. Integers leave no room for rounding."""

    def step(state, *arguments):
        draw, pool = random.Random(seed), [state, *arguments]
        size = len(state)
        views = [lambda x: x] * 4 + [torch.t, lambda x: x[:1].expand_as(x), lambda x: x.roll(1, 0)]
        for _ in range(draw.choice([10, 40, 120])):
            target, (a, b) = draw.choice(pool), (draw.choice(views)(x) for x in draw.choices(pool, k=2))
            row, kind = draw.randrange(size), draw.randrange(10)
            if kind < 4:
                pool.append(draw.choice([torch.add, torch.mul, torch.sub, torch.maximum])(a, b))
            elif kind == 4:
                pool.append(a - b.sum(draw.choice([0, 1, (0, 1)]), keepdim=True))
            elif kind == 5:
                target.copy_(a.clone())
            elif kind == 6:
                target.add_(a + row)
            elif kind == 7:
                target[row:].mul_(a[: size - row] + 1)
            elif kind == 8:
                target[:, row] = a[row].clone()
            else:
                pool.append(a[torch.tensor([(row * i) % size for i in range(size)])])
        return draw.choices(pool, k=3)

    return step


@pytest.mark.parametrize("seed", range(30))
def test_fusing_and_reusing_memory_change_no_result(seed):
    size, program = (3, 24, 40)[seed % 3], random_program(seed)
    found = list(torch.randint(-9, 9, (3, size, size)).unbind())
    expected = [x.clone() for x in found]
    tape = taped(lambda *given: program(found[0], *given), *found[1:], state=found[:1])
    for _ in range(2):
        torch.testing.assert_close([*tape(found[1:]), *found], [*program(*expected), *expected])


def test_an_elementwise_chain_is_one_loop_that_needs_no_memory(monkeypatch):
    kernels = []
    monkeypatch.setattr(replay, "Stretch", lambda run, layout, _: kernels.extend([*run, layout.arena_size]))
    taped(lambda x, bias: [((x + bias).relu() * 2).tanh(), x.exp()][:1], torch.ones(9, 8), torch.ones(8))
    [loop, arena_size] = kernels
    assert isinstance(loop, Loop) and arena_size == 0
    assert [each.operation for each in loop.instructions] == ["add", "maximum", "mul", "tanh"]
