"""Ways to hold a tape against PyTorch."""

import shutil

import pytest
import torch

from rollforge.modules.compile.step import Compiled
from rollforge.modules.compile.tape.steps import Call

needs_compiler = pytest.mark.skipif(not (shutil.which("g++") or shutil.which("clang++")), reason="needs C++")

LAYOUTS = [
    lambda x: x,
    lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    lambda x: torch.stack([x, torch.zeros_like(x)], dim=-1)[..., 0],
    lambda x: torch.cat([torch.zeros_like(x), x], dim=-1)[..., x.shape[-1] :],
    lambda x: x[:1].expand_as(x),
    lambda x: x[..., :1].expand_as(x),
]
"""A step's arguments are contiguous, so it applies these itself."""


def taped(function, *examples, state=()):
    """Record `function`, which returns a tensor or a sequence of them. Return its tape."""

    def by_name(**tensors):
        return dict(enumerate(listed(function(*tensors.values()))))

    step = Compiled("step", by_name, lambda: state, enabled=True)
    return step._build({f"x{index}": x for index, x in enumerate(examples)}).graph


def listed(results):
    return [results] if isinstance(results, torch.Tensor) else list(results)


def left_to_pytorch(tape):
    return [str(part.operation) for part in tape.parts if isinstance(part, Call)]
