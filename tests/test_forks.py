"""An algorithm's file can be copied and changed."""

import ast
from pathlib import Path

import pytest
from running import QUICK, ROOT, TINY, assert_identical, fit, learned, metrics

import rollforge

SMALL = {
    "PPO": "--data.env_id Pendulum-v1 --data.num_envs 2 --data.chunk_steps 32 --model.epochs 1",
    "SAC": "--data.env_id Pendulum-v1 --data.warmup_steps 40 --model.batch_size 8",
    "DQN": "--data.env_id CartPole-v1 --data.warmup_steps 40 --model.batch_size 8",
    "IQL": f"--data.path {ROOT}/tests/support/swings.npz --model.batch_size 8 --data.chunk_steps 32",
}


@pytest.mark.parametrize("name", SMALL)
def test_a_copy_imports_only_public_names_and_trains_as_the_original_does(tmp_path, name):
    source = (ROOT / "modules" / f"{name.lower()}.py").read_text()
    imported = {node.module for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)}
    assert {each for each in imported if each.startswith("rollforge")} == {"rollforge.modules.toolkit"}
    Path(f"my_{name.lower()}.py").write_text(source)
    flags = f"{SMALL[name]} {QUICK} --run.total_steps 64 --seed_everything 1"
    copy = fit(tmp_path / "copy", f"--model my_{name.lower()}.{name}", flags)
    fit(tmp_path / "original", f"--model {name}", flags)
    assert type(copy.model).__module__ == f"my_{name.lower()}"
    assert copy.model.trainer.optimizers[0].tensors["exp_avg"].any()
    assert_identical(learned(tmp_path / "copy"), learned(tmp_path / "original"))


@pytest.mark.parametrize("name", ["SAC", "XQC", "MBSAC", "DQN"])
def test_an_update_learns_from_the_losses_that_a_subclass_gives(tmp_path, monkeypatch, name):
    algorithm = getattr(rollforge, name)
    for method in ("critic_loss", "actor_loss"):
        if loss := getattr(algorithm, method, None):
            monkeypatch.setattr(algorithm, method, lambda *args, loss=loss: 0 * loss(*args) + 7)
    fit(tmp_path, TINY[name.lower()], "--run.total_steps 80 --run.eval_episodes 0")
    row = metrics(tmp_path)[-1]
    logged = [row[key] for key in (["loss/q"] if name == "DQN" else ["loss/critic", "loss/actor"])]
    assert logged == pytest.approx([7] * len(logged))
