import numpy as np
import pytest
from running import QUICK, ROOT, TINY, assert_identical, fit, last, learned

import rollforge
from rollforge.modules.core import warm_start

SWINGS = ROOT / "tests/support/swings.npz"
CLONING = [
    "--model BehaviorCloning --data.env_id Pendulum-v1 --data.num_envs 1 --data.chunk_steps 20",
    "--model.demonstrations",
    {"source": "files", "path": str(SWINGS)},
]
ORIGINS = {
    "clone": CLONING,
    "tanh clone": [*CLONING, "--model.action_bound tanh --model.activation elu --model.hidden_sizes [5]"],
    "IQL without an env": ["--model IQL --model.hidden_sizes [7] --data.chunk_steps 20 --data.path", SWINGS],
}
FLAGS = "--data.env_kwargs.max_episode_steps 5 --run.eval_episodes 0 --model.learning_rate_schedule constant"


def actions(folder):
    return rollforge.load_policy(last(folder)).act_batch(np.load(SWINGS)["observations"])


@pytest.mark.parametrize(
    ("origin", "algorithm"),
    [("clone", "sac"), ("tanh clone", "ppo"), ("tanh clone", "sac"), ("IQL without an env", "ppo")],
)
def test_the_policy_stands_while_the_critic_learns(tmp_path, origin, algorithm):
    fit(tmp_path / "clone", *ORIGINS[origin], QUICK, "--run.total_steps 20 --run.eval_episodes 0")
    run = fit(
        tmp_path / "a",
        TINY[algorithm],
        FLAGS,
        "--run.total_steps 64 --run.init_from",
        last(tmp_path / "clone"),
    )
    assert run.model.warm_start.updates > 0
    np.testing.assert_allclose(actions(tmp_path / "a"), actions(tmp_path / "clone"), atol=1e-5)
    assert not getattr(run.model, "uniform_warmup", False)


def test_it_then_moves_and_a_resume_is_exact_without_the_clone(tmp_path, monkeypatch):
    monkeypatch.setattr(warm_start, "_CRITIC_UPDATES", 5)
    monkeypatch.setattr(warm_start, "_RAMP_UPDATES", 100)
    clone = fit(tmp_path / "clone", *CLONING, QUICK, "--run.total_steps 20 --run.eval_episodes 0").model
    start = [TINY["sac"], FLAGS, "--run.init_from", last(tmp_path / "clone")]
    whole = fit(tmp_path / "whole", *start, "--run.total_steps 100").model
    fit(tmp_path / "cut", *start, "--run.total_steps 80")
    assert not np.allclose(actions(tmp_path / "whole"), actions(tmp_path / "clone"), atol=1e-4)
    assert 0 < whole.warm_start.share(whole.first_share) < 1
    assert_identical(whole.normalizer.state_dict(), clone.normalizer.state_dict())
    last(tmp_path / "clone").unlink()
    fit(None, "--run.total_steps 100 --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
