"""Traced arrays on the tape, against NumPy itself."""

import numpy as np
import pytest
import torch

from rollforge.envs.mujoco.traced import Traced, Untraceable, tensor_of
from rollforge.modules.compile.step import Compiled

TERMS = """
x + y, x - 2, 1.5 * x, x / y, -x * 1.0, abs(x), x**2, abs(1.0 * x) ** 0.5, np.float32(2) * x, x * row
np.exp(1.0 * x), np.sin(1.0 * x), np.cos(1.0 * x), np.asin(np.tanh(1.0 * x)), np.arctan2(1.0 * x, 1.0 * y)
x < y, x >= 0.5, x == y, (x > 0) & (y > 0), ~(x > 0) | False, 1.0 * (x > 0), (x > 0) + y, (x > 0) + (y > 0)
x.sum(), x.sum(1), (x > 0).sum(1), x.mean((0, 1)), np.min(x, axis=1), np.amax(x, 0), x.max(1, keepdims=True)
(x > 0).all(1), np.any(x, axis=1), np.linalg.norm(x, axis=1), np.linalg.vector_norm(x, axis=0, keepdims=True)
x @ row, row @ x.mT, x @ y.mT, x[:, None] @ y[:, :, None], np.cross(x, y), np.linalg.cross(x, row)
np.clip(x, -1, 1), x.clip(None, 0.5), np.clip(row, x, None), np.maximum(x, y), np.where(x > 0, y, 0.5)
np.concat([x, y], axis=1), np.stack([x, y > 0], axis=1), x.reshape(-1), np.astype(x, np.int64), x.copy()
x[:, 1], x[:, None, :2], x[..., -1], x[:, [2, 0]], x[:, np.array([[1], [-1]])], x.take([1, 1], axis=-1)
""".strip().splitlines()


@pytest.mark.parametrize("terms", TERMS)
def test_a_replay_gives_numpys_values_and_dtypes(terms):
    random, row = np.random.default_rng(0), np.array([0.5, -1, 2])

    def compute(x, y):
        return eval(terms, {"np": np, "x": x, "y": y, "row": row})

    def step(x, y):
        return dict(enumerate(map(tensor_of, compute(Traced(x), Traced(y)))))

    for dtypes in [("f8", "f8"), ("f4", "f4"), ("f4", "f8"), ("i8", "f4")]:
        compiled, rows = Compiled("terms", step, list, True), random.integers(1, 6)
        for _ in range(2):
            x, y = ((3 * random.normal(size=(rows, 3))).astype(dtype) for dtype in dtypes)
            found = compiled.on_arrays({"x": x, "y": y})
            for own, expected in zip(found.values(), compute(x, y), strict=True):
                np.testing.assert_allclose(own, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_writing_in_place_changes_what_it_would_in_numpy():
    def change(x):
        view, copy, entry = x[:, 1], x[:, [1]], x[0, 1]
        x[:, 1:] = x[:, :2]
        x[:, [0]] += 1
        x *= 2
        return x, view, copy, entry

    values = np.arange(6.0).reshape(2, 3)
    for own, expected in zip(change(Traced(torch.tensor(values))), change(values), strict=True):
        np.testing.assert_array_equal(own.tensor, expected)


@pytest.mark.parametrize("term", ["x.std(1)", "x[0, [1]]", "bool(x[0, 0])", "np.sign(x)", "np.asarray(x)"])
def test_what_pytorch_may_do_otherwise_is_refused(term):
    with pytest.raises(Untraceable, match="a term uses"):
        eval(term, {"np": np, "x": Traced(torch.ones(2, 3))})
