import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, fit, last, load

from rollforge import EnsembleWorldModel
from rollforge.common.metrics_file import read_metrics
from rollforge.modules.callbacks.imagination import roll_out
from rollforge.modules.callbacks.world_model import is_held_out

ONE_GOOD_FIT = (
    "--data.warmup_steps 990 --run.total_steps 1000 --trainer.callbacks.max_epochs 40 "
    "--trainer.callbacks.learning_rate 1e-2 --trainer.callbacks.hidden_sizes [32,32] "
    "--trainer.callbacks.batch_size 64"
)


def world_model(run):
    return next(each for each in run.trainer.callbacks if isinstance(each, EnsembleWorldModel))


@given(st.integers(50, 5000), st.integers(1, 5000), st.floats(0.05, 0.5))
def test_a_held_out_row_stays_held_out_as_the_replay_grows(size, growth, ratio):
    marks = is_held_out(size, ratio)
    assert torch.equal(is_held_out(size + growth, ratio)[:size], marks)
    assert marks.sum().item() == pytest.approx(size * ratio, abs=4)


def test_the_fit_is_far_better_than_predicting_the_mean(tmp_path):
    fit(tmp_path, TINY["mbsac"], ONE_GOOD_FIT)
    row = next(row for row in read_metrics(tmp_path / "metrics.csv") if "world_model/holdout_error" in row)
    assert row["world_model/holdout_error"] < 0.05 * row["world_model/holdout_baseline"]


def test_termination_is_learned_where_no_rule_is_known_and_ends_rollouts(tmp_path):
    env = ["--data.env_id toy_envs:Counter-v0 --data.env_kwargs", {"terminate_at": 3}]
    run = fit(tmp_path, TINY["mbpo"], ONE_GOOD_FIT, *env)
    imagined = roll_out(world_model(run), run.model, torch.tensor([[0.0], [2.0]]), torch.Generator())
    assert imagined["next_observation"].flatten().tolist() == pytest.approx([1, 3, 2, 3], abs=0.1)
    assert imagined["terminated"].tolist() == [False, True, False, True]


def test_a_fit_stops_after_six_epochs_without_gain_and_restores_each_members_best(tmp_path):
    model = world_model(fit(tmp_path, TINY["mbsac"], "--run.total_steps 50"))
    model.max_epochs, bias, epochs = 100, model.dynamics.ensemble.biases[0].detach(), []
    errors = [[5, 4, 3, 2, 1], [0.5, 4, 3, 2, 1], [0.499, 3.99, 9, 9, 9]]

    def train_epoch(_):
        epochs.append(len(epochs) + 1)
        bias.fill_(epochs[-1])

    model._train_epoch = train_epoch
    model.dynamics.errors = lambda *_: torch.tensor(errors[min(len(epochs), 3) - 1], dtype=torch.float32)
    model.fit()
    assert len(epochs) == 2 + 6
    assert bias[:, 0, 0].tolist() == [2, 1, 1, 1, 1]
    assert torch.equal(model.dynamics.elites.weights[0], model.dynamics.ensemble.weights[0][[0, 4, 3]])


def test_mbpos_buffer_grows_with_the_horizon_and_fills_most_of_each_batch(tmp_path):
    run = fit(tmp_path, TINY["mbpo"], "--run.total_steps 300 --run.log_every 10")
    sizes = [row.get("world_model/imagined_size") for row in read_metrics(tmp_path / "metrics.csv")]
    assert [size for size in sizes if size] == [50, 100, 150, 250, 400, 550, 600, 600, 600, 600]
    batch = run.data.replay.sample((3, 256), torch.Generator())
    real = batch.clone()
    world_model(run).on_sample(run.model, batch)
    assert (batch["action"] == real["action"]).all(-1).sum(-1).tolist() == [12] * 3


def test_a_diverged_model_stops_the_run_before_the_policy_uses_it(tmp_path, refusal):
    flags = (
        "--trainer.callbacks.learning_rate 1e12 --run.total_steps 100 --run.checkpoint_every 10 --run.dir a"
    )
    assert "world model diverged at env step 50" in refusal("fit", TINY["mbsac"], flags, writes=True)
    stored = load(last(tmp_path / "a"))
    assert stored["rollforge"]["env_steps"] == 40
    assert all(weight.isfinite().all() for weight in stored["state_dict"].values())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config mbsac/pendulum --trainer.callbacks.elites 9", "cannot have 9 elites"),
        ("--config mbsac/pendulum --trainer.callbacks.membres 9", "did you mean trainer.callbacks.members"),
        ("--config mbsac/pendulum --data.warmup_steps 0", "raise data.warmup_steps"),
        ("--config mbpo/pendulum --trainer.callbacks.imagination.real_ratio 2", "real_ratio must be between"),
        ("--config ppo/pendulum --trainer.callbacks+ EnsembleWorldModel", "PPO has none"),
    ],
)
def test_is_refused_at_start_up(refusal, flags, message):
    assert message in refusal("fit", flags)
