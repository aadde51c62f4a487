"""A real run is made of the parts that the project is designed around."""

import functools
import runpy
import sys

import mujoco
import pytest
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningCLI
from running import ROOT, TINY, words
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage

import rollforge


def test_the_top_level_has_its_names():
    for name in ("modules", "datamodules", "envs", "configs", "tests", "train.py", "pyproject.toml"):
        assert (ROOT / name).exists()


def spy(monkeypatch, owner, name):
    """Return the list that gets the positional arguments of each call of a function."""
    calls = []
    function = getattr(owner, name)

    @functools.wraps(function)
    def recording(*args, **kwargs):
        calls.append(args)
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, recording)
    return calls


def run_train_py(monkeypatch, *parts):
    monkeypatch.setattr(sys, "argv", ["train.py", *words(*parts)])
    monkeypatch.setitem(sys.modules, "rollforge", rollforge)  # train.py registers the package anew
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "train.py"), run_name="__main__")
    assert stop.value.code == 0


def test_train_py_runs_on_lightning_torchrl_tensordict_mujoco_and_tensorboard(tmp_path, monkeypatch):
    command_lines = spy(monkeypatch, LightningCLI, "__init__")
    fits = spy(monkeypatch, Trainer, "fit")
    steps = spy(monkeypatch, rollforge.Algorithm, "training_step")
    simulations = spy(monkeypatch, mujoco.MjData, "__init__")
    flags = "--data.env_id Reacher-v5 --run.total_steps 60 --trainer.logger true --run.dir run"
    run_train_py(monkeypatch, "fit", TINY["mbpo"], flags)

    (cli,), (trainer, model) = command_lines[0][:1], fits[0][:2]
    assert type(cli) is not LightningCLI
    assert isinstance(model, LightningModule) and model is cli.model
    assert isinstance(trainer.datamodule, LightningDataModule) and trainer.datamodule is cli.datamodule
    assert steps and all(isinstance(chunk, TensorDict) for _, chunk in steps)
    assert simulations

    replay = cli.datamodule.replay
    (storage,) = replay.ring.rows.allocated
    assert isinstance(storage, LazyTensorStorage)
    assert replay[:]["observation"].data_ptr() == storage[:][0].data_ptr()

    (world_model,) = cli.config_init.trainer.callbacks
    assert isinstance(world_model, Callback) and world_model in trainer.callbacks
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert {"eval_return", "loss/critic"} <= set(events.Tags()["scalars"])
    assert any(tag.startswith("world_model/") for tag in events.Tags()["scalars"])
