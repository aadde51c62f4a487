"""What a tape follows, what it leaves to PyTorch, and what it refuses."""

import copy
import functools

import pytest
import torch
from tapes import left_to_pytorch, needs_compiler, taped
from torch import nn

from rollforge.common.errors import CompileError, RollforgeError
from rollforge.modules.compile.step import Compiled
from rollforge.modules.core.optimizer import Adam

pytestmark = needs_compiler
HIDDEN = torch.ones(3)


@torch.library.custom_op("tests::positives", mutates_args=())
def positives(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.GELU(), nn.Dropout())
        self.memory = nn.LSTM(9, 4, batch_first=True)

    def forward(self, x):
        return self.memory(self.image(x).flatten(2))[0].float().cumsum(1).square().mean()


@pytest.mark.parametrize("is_bfloat16", [False, True])
def test_layers_that_the_library_lacks_run_between_its_stretches(is_bfloat16):
    def train(is_taped):
        torch.manual_seed(1)
        layers = Layers()
        if is_bfloat16:  # oneDNN has no such LSTM on some processors
            layers.memory = nn.Linear(9, 4)
        adam = Adam(layers.parameters(), 1e-2)
        state = [*layers.parameters(), *layers.buffers(), *adam.tensors.values()]
        step = Compiled("step", lambda x: {"norm": adam.minimize(layers(x))}, lambda: state, is_taped)
        with torch.autocast("cpu", enabled=is_bfloat16, cache_enabled=False):
            norms = [step(x=x)["norm"] for x in torch.randn(3, 4, 1, 5, 5)]
        assert step.enabled == is_taped
        return norms, layers.state_dict(), torch.rand(1)

    torch.testing.assert_close(train(True), train(False), rtol=0.02 if is_bfloat16 else 1e-4, atol=1e-4)


def test_a_draw_from_a_generator_is_made_anew_and_recording_draws_nothing():
    ours, theirs = (torch.Generator().manual_seed(0) for _ in range(2))
    tape = taped(lambda x: x + torch.randn(3, generator=ours), HIDDEN)
    assert left_to_pytorch(tape) == ["aten.randn.generator"]
    for _ in range(2):
        assert torch.equal(tape([HIDDEN])[0], 1 + torch.randn(3, generator=theirs))


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x: x * HIDDEN, "neither an argument, a parameter nor a buffer"),
        (lambda x: x if x.sum() > 0 else -x, "Python reads the values"),
        (lambda x: x * x.tolist()[0], "in tolist"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "in numpy"),
        (lambda x: torch.tensor([x[0], x[1]]), "Python reads the values"),
        (lambda x: x[x > 0], "depends on values"),
        (lambda x: x.to_sparse().to_dense(), "sparse"),
        (lambda x, kept=[]: kept.append(x + 1) or x, "it keeps a tensor"),
    ],
)
def test_a_step_that_a_replay_would_get_wrong_is_refused(step, reason):
    with pytest.raises(CompileError, match=reason):
        taped(step, torch.ones(3))


@pytest.mark.parametrize(("take", "bad"), [(lambda x, i: x[i], -4), (lambda x, i: x.gather(0, i), -1)])
def test_an_index_out_of_range_is_an_error(take, bad):
    tape = taped(take, HIDDEN, torch.tensor([0]))
    for index in (3, bad):
        with pytest.raises(IndexError, match="size 3"):
            tape([HIDDEN, torch.tensor([index])])


def test_an_operation_whose_result_changes_its_shape_is_an_error():
    with pytest.raises(RollforgeError, match="positives"):
        taped(lambda x: positives(x) + 1, HIDDEN)([-HIDDEN])


def test_an_argument_may_be_part_of_the_state():
    total = torch.arange(2000.0)
    tape = taped(lambda x: [total[1:].add_(1), x * 2, total[1:].add_(1)][1], total[:-1], state=[total])
    assert tape([total[:-1]])[0].tolist() == [0, *range(4, 4000, 2)]


@pytest.mark.parametrize(
    "change", ["layer.bias.data = torch.ones(1)", "layer.bias = nn.Parameter(HIDDEN[:1])"]
)
def test_a_parameter_that_is_replaced_takes_effect(change):
    layer = nn.Linear(1, 1)
    step = Compiled("step", lambda x: {"y": layer(x)}, layer.parameters, enabled=True)
    step(x=torch.zeros(1))
    exec(change)
    assert step(x=torch.zeros(1))["y"] == 1 and step.enabled


def test_results_are_the_callers_own_and_a_copy_has_no_tapes():
    step = Compiled("step", lambda x: {"same": x, "twice": 2 * x}, list, enabled=True)
    first = step(x=HIDDEN)
    step(x=-HIDDEN)["same"].zero_()
    assert (first["same"].tolist(), first["twice"].tolist()) == ([1] * 3, [2] * 3)
    assert step.graphs and not copy.deepcopy(step).graphs


@pytest.mark.parametrize("kind", [torch.optim.Adam, functools.partial(torch.optim.SGD, momentum=0.9)])
def test_a_step_of_torchs_optimisers_runs_eagerly_as_if_nothing_had_been_tried(kind):
    def train(enabled):
        weight = nn.Parameter(torch.ones(2))
        optimizer = kind([weight], lr=0.1)

        def update(x):
            (weight * x).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            return {}

        step = Compiled("step", update, lambda: [weight], enabled)
        for x in torch.arange(1.0, 4):
            step(x=x)
        return weight.tolist()

    assert train(True) == train(False)


def test_a_hidden_tensor_is_not_changed_by_the_attempt():
    count = torch.zeros(())
    Compiled("step", lambda x: {"count": count.add_(1)}, list, enabled=True)(x=HIDDEN)
    assert count == 1


def test_a_write_reaches_an_argument_that_is_not_contiguous():
    table = torch.zeros(2, 2)
    Compiled("step", lambda x: {"x": x.add_(1)}, list, enabled=True)(x=table[:, 0])
    assert table.tolist() == [[1, 0], [1, 0]]
