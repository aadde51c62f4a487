"""When a step is compiled anew."""

import itertools
import random
import sys
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from tapes import needs_compiler
from torch import nn

from rollforge.common.errors import log
from rollforge.modules.compile.step import Compiled
from rollforge.modules.core.optimizer import Adam

pytestmark = needs_compiler
GLOBAL_WEIGHT = 1.0
ONE = torch.tensor(1.0)


@pytest.fixture(autouse=True)
def notices(monkeypatch):
    found = []
    monkeypatch.setattr(log, "info", found.append)
    return found


@dataclass
class Settings:
    weight: float = 1.0


class Weighted(nn.Module):
    """Multiplies by a number from each kind of place in which an algorithm may keep one."""

    class_weight = 1.0

    def __init__(self):
        super().__init__()
        self.weight, self.settings, self.by_name, self.array = 1.0, Settings(), {"a": [1.0]}, np.ones(2)
        self.layers = nn.Sequential(nn.LeakyReLU(1.0))
        self.register_buffer("scale", torch.ones(()))
        self.steps = self.unread = 0
        self.step = Compiled("step", torch.no_grad()(self.forward), self.buffers, enabled=True)

    @property
    def decay(self):
        return 1 / (1 + self.steps)

    def forward(self, x):
        x = x * self.weight * self.class_weight * self.settings.weight * self.by_name["a"][0] * GLOBAL_WEIGHT
        return {"y": -self.layers(-x) * float(self.array[0]) * self.decay * self.scale}


@pytest.mark.parametrize(
    "change",
    [
        "model.weight = 0.5",
        "model.class_weight = 0.5",
        "model.settings.weight = 0.5",
        "model.by_name['a'][0] = 0.5",
        "model.array[0] = 0.5",
        "model.layers[0].negative_slope = 0.5",
        "model.steps = 1",
        "model.scale = torch.tensor(0.5)",
        "model.settings = Settings(0.5)",
        "model.layers[0] = nn.LeakyReLU(0.5)",
        "monkeypatch.setitem(globals(), 'GLOBAL_WEIGHT', 0.5)",
    ],
)
def test_a_number_that_changes_takes_effect(monkeypatch, change):
    model = Weighted()
    assert model.step(x=ONE)["y"] == 1
    exec(change)
    assert model.step(x=ONE)["y"] == 0.5
    assert model.step.enabled


SETTINGS = Settings()
WEIGHTS = {"a": 1.0}
GENERATOR = np.random.default_rng(0)
THIS_MODULE = sys.modules[__name__]
OTHER_WEIGHT = 1.0
PARENTS_WEIGHT = 1.0


def global_weights():
    return sum(GLOBAL_WEIGHT * THIS_MODULE.OTHER_WEIGHT for _ in range(1))


class Parent(nn.Module):
    weight = 1.0

    def forward(self, x):
        return x * PARENTS_WEIGHT


class Roundabout(Parent):
    """Multiplies by numbers that are not plain attributes of its own."""

    def __init__(self):
        super().__init__()
        self.extra, self.recent, self.phases = {}, deque([1.0]), set()
        self.layer = nn.Identity()

    def forward(self, x):
        x = super().forward(x) * SETTINGS.weight * WEIGHTS["a"] * Parent.weight * global_weights()
        x = x * self.extra.get("a", 1.0) * self.recent[-1] * getattr(self, "later", 1.0)
        return {"y": self.layer(x) / (1 + ("late" in self.phases))}


@pytest.mark.parametrize(
    "change",
    [
        "monkeypatch.setattr(SETTINGS, 'weight', 0.5)",
        "monkeypatch.setitem(WEIGHTS, 'a', 0.5)",
        "monkeypatch.setattr(Parent, 'weight', 0.5)",
        "monkeypatch.setitem(globals(), 'GLOBAL_WEIGHT', 0.5)",
        "monkeypatch.setitem(globals(), 'OTHER_WEIGHT', 0.5)",
        "monkeypatch.setitem(globals(), 'PARENTS_WEIGHT', 0.5)",
        "model.extra['a'] = 0.5",
        "model.recent.append(0.5)",
        "model.phases.add('late')",
        "model.later = 0.5",
        "model.layer.register_forward_hook(lambda layer, inputs, output: output / 2)",
    ],
)
def test_a_number_that_is_reached_in_a_roundabout_way_takes_effect(monkeypatch, change):
    model = Roundabout()
    step = Compiled("step", model.forward, list, enabled=True)
    assert step(x=ONE)["y"] == 1
    exec(change)
    assert step(x=ONE)["y"] == 0.5
    assert step.enabled


def test_a_global_generator_and_an_iterator_give_new_numbers_in_each_step():
    counter = itertools.count()
    for function in (lambda x: {"y": x * GENERATOR.random()}, lambda x: {"y": x * next(counter)}):
        step = Compiled("step", function, list, enabled=True)
        assert len({step(x=ONE)["y"].item() for _ in range(3)}) == 3


def test_a_list_that_a_step_fills_stays_the_one_that_its_owner_holds():
    def note(x):
        seen.append(len(seen))
        return {"y": x + 1}

    seen = shared = []
    step = Compiled("step", note, list, enabled=True)
    for _ in range(3):
        step(x=ONE)
    assert shared == [0, 1, 2]


def learning_step(enabled):
    layer = nn.Linear(1, 1)
    adam = Adam(layer.parameters(), 0.125)

    def update(x):
        return {"norm": adam.minimize(layer(x).sum())}

    def moves():
        before = torch.cat([layer.weight[0], layer.bias]).detach()
        step(x=torch.ones(1))
        return (before - torch.cat([layer.weight[0], layer.bias]).detach()).tolist()

    step = Compiled("step", update, lambda: [*layer.parameters(), *adam.tensors.values()], enabled)
    return layer, adam, moves


@pytest.mark.parametrize("enabled", [False, True])
def test_a_weight_that_is_frozen_in_the_middle_of_a_run_stands_still(enabled, notices):
    layer, _, moves = learning_step(enabled)
    assert moves() == pytest.approx([0.125, 0.125], abs=1e-5)
    layer.weight.requires_grad_(False)
    assert moves() == pytest.approx([0, 0.125], abs=1e-5)
    layer.bias.requires_grad_(False)
    assert moves() == [0, 0]
    layer.requires_grad_(True)
    assert min(moves()) > 0.05 and not notices


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_scheduler_of_torch_changes_the_rate_of_a_compiled_step(notices):
    _, adam, moves = learning_step(enabled=True)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)
    for rate in (0.125, 0.0625, 0.03125, 0.015625):
        assert moves() == pytest.approx([rate, rate], abs=1e-5)
        scheduler.step()
    assert not notices


def test_a_number_that_is_not_read_or_comes_back_compiles_nothing():
    model = Weighted()
    for model.unread, model.weight in enumerate([1.0, 2.0] * 3):
        assert model.step(x=ONE)["y"] == model.weight
    assert [len(versions) for versions in model.step.graphs.values()] == [2]
    assert not any("__getattribute__" in vars(kind) for kind in (Weighted, Settings, nn.Sequential))


def test_a_number_that_keeps_changing_is_named_and_followed_eagerly(notices):
    model = Weighted()
    for model.settings.weight in range(6):
        assert model.step(x=ONE)["y"] == model.settings.weight
    assert len(notices) == 1 and "Settings.weight keeps changing" in notices[0]


def test_a_step_that_counts_in_python_runs_eagerly_from_its_first_call(notices):
    class Counter:
        calls = 0

        def count(self, x):
            self.calls += 1
            return {"y": x * self.calls}

    step = Compiled("step", Counter().count, list, enabled=True)
    assert [step(x=ONE)["y"] for _ in range(3)] == [1, 2, 3]
    assert "it changes Counter.calls" in notices[0]


def test_each_dtype_gets_a_step_of_its_own():
    step = Compiled("step", lambda x: {"y": x + torch.finfo(x.dtype).bits}, list, enabled=True)
    assert [step(x=torch.zeros((), dtype=kind))["y"] for kind in (torch.float32, torch.float64)] == [32, 64]


def test_a_step_is_traced_without_gradients_if_it_is_called_so():
    step = Compiled("step", lambda x: {"y": x + torch.is_grad_enabled()}, list, enabled=True)
    with torch.no_grad():
        assert step(x=ONE)["y"] == 1


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random, "global"])
def test_a_step_that_draws_outside_pytorch_runs_eagerly_with_the_same_numbers(make):
    def draws(enabled):
        random.seed(0)
        source = random if make == "global" else make(0)
        step = Compiled("step", lambda x: {"y": x * source.random()}, list, enabled)
        return [step(x=ONE)["y"] for _ in range(3)]

    assert draws(True) == draws(False)
