"""An algorithm chooses its data module, and that module's defaults."""

import pytest
import yaml
from running import config

import rollforge

ENV = "--data.env_id Pendulum-v1"


def data_of(*flags):
    data = config(*flags).resolved["data"]
    return data["class_path"].removeprefix("rollforge."), data["init_args"]


@pytest.mark.parametrize(
    ("model", "env", "module"),
    [
        ("PPO", "CartPole-v1", "RolloutDataModule"),
        ("XQC", "Pendulum-v1", "ReplayDataModule"),
        ("R2D2", "CartPole-v1", "SequenceDataModule"),
        ("DDPG", "Pendulum-v1", "ReplayDataModule"),
        ("DDPG --data.strategy final", "rollforge/Reach-v0", "HindsightDataModule"),
        ("DDPG --data ReplayDataModule", "rollforge/Reach-v0", "ReplayDataModule"),
        ("td3.TD3", "Pendulum-v1", "ReplayDataModule"),
    ],
)
def test_the_algorithm_chooses_its_data_module(model, env, module):
    assert data_of("--model", model, "--data.env_id", env)[0] == module


@pytest.mark.parametrize(
    "flags",
    [
        f"--model SAC {ENV} --data.capacity 500",
        f"--data.init_args.capacity 500 {ENV} --model.gamma 0.9 --model.class_path rollforge.SAC",
        f"--model SAC {ENV} --data.capacity 500 --data.class_path rollforge.ReplayDataModule",
        '--model {"class_path":"SAC"} --data {"env_id":"Pendulum-v1","capacity":500}',
        "--config whole.yaml",
        f"--model model.yaml {ENV} --data.capacity 500",
    ],
)
def test_every_form_and_order_gets_the_algorithms_defaults(tmp_path, monkeypatch, flags):
    monkeypatch.setattr(rollforge.SAC, "data_defaults", {"chunk_steps": 7, "capacity": 99})
    (tmp_path / "whole.yaml").write_text(
        "model: SAC\ndata: {init_args: {env_id: Pendulum-v1, capacity: 500}}"
    )
    (tmp_path / "model.yaml").write_text("class_path: rollforge.SAC")
    module, settings = data_of(flags)
    assert module == "ReplayDataModule"
    assert [settings[name] for name in ("num_envs", "chunk_steps", "capacity")] == [1, 7, 500]


def test_a_users_data_module_keeps_the_defaults_that_it_sets(tmp_path, monkeypatch):
    monkeypatch.setattr(rollforge.SAC, "data_defaults", {"chunk_steps": 7, "capacity": 99})
    (tmp_path / "small_data.py").write_text(
        "import rollforge\n"
        "class Small(rollforge.ReplayDataModule):\n"
        "    def __init__(self, capacity: int = 50, **kwargs):\n"
        "        super().__init__(capacity=capacity, **kwargs)\n"
    )
    settings = data_of("--model SAC --data small_data.Small", ENV)[1]
    assert (settings["chunk_steps"], settings["capacity"]) == (7, 50)


def test_a_mistyped_algorithm_is_answered_with_the_real_ones(refusal):
    message = refusal("fit --model SAK", ENV)
    assert "unknown class SAK" in message and "SAC, " in message


def test_mbsac_brings_its_world_model():
    (callback,) = config("--model MBSAC --trainer.callbacks.members 6", ENV).resolved["trainer"]["callbacks"]
    assert (callback["class_path"], callback["init_args"]["members"]) == ("rollforge.EnsembleWorldModel", 6)


def test_fit_takes_an_algorithm_and_an_env_and_its_checkpoint_needs_no_trust():
    settings = {"data.env_id": "Pendulum-v1", "model": rollforge.SAC, "model.compile": False}
    settings |= {"data.capacity": 1000, "run.total_steps": 10, "run.eval_episodes": 0}
    folder = rollforge.fit(overrides=settings | {"trainer.accelerator": "cpu"})
    stored = yaml.safe_load((folder / "config.yaml").read_text())
    assert stored["model"]["class_path"] == "rollforge.SAC"
    assert stored["data"]["class_path"] == "rollforge.ReplayDataModule"
    assert rollforge.load_policy(folder / "checkpoints/last.ckpt").act([1.0, 0.0, 0.0]).shape == (1,)


def test_a_further_callback_joins_the_algorithms_own():
    resolved = config("--model MBSAC --data.env_id Pendulum-v1 --trainer.callbacks+ RND").resolved
    names = [each["class_path"] for each in resolved["trainer"]["callbacks"]]
    assert names == ["rollforge.EnsembleWorldModel", "rollforge.RND"]
