"""An algorithm's file can be copied and changed."""

import ast
from pathlib import Path

import pytest
from running import QUICK, ROOT, assert_identical, fit, learned

SMALL = {
    "PPO": "--data.env_id Pendulum-v1 --data.num_envs 2 --data.chunk_steps 32 --model.epochs 1",
    "DQN": "--data.env_id CartPole-v1 --data.warmup_steps 40 --model.batch_size 8",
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
