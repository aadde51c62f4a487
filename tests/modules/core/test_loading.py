import sys

import lightning
import pytest
from running import TINY, assert_identical, fit, last, summary
from torch import nn

import rollforge
from rollforge import NetworkSettings


def plain_trainer(model, data):
    flags = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    trainer = lightning.Trainer(max_steps=3, accelerator="cpu", enable_checkpointing=False, **flags)
    trainer.fit(model, data)
    trainer.save_checkpoint("a.ckpt")


SMALL = {"hidden_sizes": (8,), "batch_size": 4, "compile": False}
REPLAY = {"num_envs": 1, "chunk_steps": 8, "warmup_steps": 8, "capacity": 200}
SHORT = {"max_episode_steps": 6}
PAIRS = {
    "PPO": lambda: (
        rollforge.PPO(**SMALL, epochs=1, critic=NetworkSettings(hidden_sizes=(5, 3))),
        rollforge.RolloutDataModule("Pendulum-v1", SHORT, num_envs=1, chunk_steps=8),
    ),
    "SAC": lambda: (
        rollforge.SAC(**SMALL),
        rollforge.ReplayDataModule("Pendulum-v1", env_kwargs=SHORT, **REPLAY),
    ),
    "XQC": lambda: (
        rollforge.XQC(**SMALL),
        rollforge.ReplayDataModule("Pendulum-v1", env_kwargs=SHORT, **REPLAY),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_what_a_plain_trainer_saves_after_fit_loads_and_scores_the_same(name):
    model, data = PAIRS[name]()
    plain_trainer(model, data)
    loaded = type(model).load_from_checkpoint("a.ckpt")
    assert_identical(loaded.state_dict(), model.state_dict())
    assert loaded.evaluate(2) == model.evaluate(2)


@pytest.mark.parametrize("name", ["ppo_h", "mbsac", "r2d2", "her"])
def test_a_runs_checkpoint_loads(tmp_path, name):
    model = fit(tmp_path, TINY[name], "--run.total_steps 10 --run.eval_every null --seed_everything 0").model
    loaded = type(model).load_from_checkpoint(last(tmp_path))
    assert_identical(loaded.state_dict(), model.state_dict())
    assert loaded.evaluate(1)["eval_return"] == summary(tmp_path)["eval_return"]


def test_python_objects_are_asked_for_again_and_nothing_is_imported(monkeypatch):
    actor = NetworkSettings(body=lambda in_features: nn.Linear(in_features, 4))
    model = rollforge.PPO(**SMALL, epochs=1, actor=actor)
    data = rollforge.RolloutDataModule("toy_envs:Echo-v0", None, num_envs=1, chunk_steps=8)
    plain_trainer(model, data)
    with pytest.raises(rollforge.RollforgeError, match="actor was a Python object"):
        rollforge.PPO.load_from_checkpoint("a.ckpt")
    loaded = rollforge.PPO.load_from_checkpoint("a.ckpt", actor=actor, gamma=0.5)
    assert loaded.gamma == 0.5
    plain_trainer(loaded, rollforge.RolloutDataModule("toy_envs:Echo-v0", None, num_envs=1, chunk_steps=8))

    monkeypatch.delitem(sys.modules, "toy_envs")
    with pytest.raises(rollforge.RollforgeError, match="pass its data module as data"):
        rollforge.PPO.load_from_checkpoint("a.ckpt", actor=actor)
    assert rollforge.PPO.load_from_checkpoint("a.ckpt", actor=actor, data=data).data is data
    assert "toy_envs" not in sys.modules
