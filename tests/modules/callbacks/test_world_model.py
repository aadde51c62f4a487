import pytest
import torch
from controls import TruePendulum
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, fit, last, load, summary
from tensordict import TensorDict

from rollforge import EnsembleWorldModel
from rollforge.common.io.config_files import read_config
from rollforge.common.io.metrics_file import read_metrics
from rollforge.modules.callbacks.world_model.callback import is_held_out
from rollforge.modules.callbacks.world_model.imagination import roll_out, rollout_errors

ONE_GOOD_FIT = (
    "--data.warmup_steps 990 --run.total_steps 1000 --trainer.callbacks.max_epochs 40 "
    "--trainer.callbacks.learning_rate 1e-2 --trainer.callbacks.hidden_sizes [32,32] "
    "--trainer.callbacks.batch_size 64"
)


def world_model(run):
    return next(each for each in run.trainer.callbacks if isinstance(each, EnsembleWorldModel))


@given(st.integers(50, 5000), st.integers(1, 5000), st.floats(0.05, 0.5))
def test_a_held_out_row_stays_held_out_as_the_replay_grows(size, growth, ratio):
    marks = is_held_out(torch.arange(size), ratio)
    assert torch.equal(is_held_out(torch.arange(size + growth), ratio)[:size], marks)
    assert marks.sum().item() == pytest.approx(size * ratio, abs=4)


def test_the_fit_is_far_better_than_predicting_the_mean(tmp_path):
    fit(tmp_path, TINY["mbsac"], ONE_GOOD_FIT)
    row = next(row for row in read_metrics(tmp_path / "metrics.csv") if "world_model/holdout_error" in row)
    assert row["world_model/holdout_error"] < 0.05 * row["world_model/holdout_baseline"]
    assert 0 < row["world_model/rollout_error_1"] < row["world_model/rollout_error_3"] < 0.05


def test_rollout_errors_compound_and_stop_where_an_episode_does():
    observation = torch.tensor([0.0, 1, 2, 10, 11, 12])[
        :, None
    ]  # a time limit after 2, a termination after 11
    real = {
        "observation": observation,
        "next_observation": observation + 1,
        "action": torch.tensor([2.0, 2, 2, 4, 4, 4])[:, None],
        "terminated": observation[:, 0] == 11,
    }

    def overshoot(observation, action):
        return None, observation + 1 + action, None

    errors = rollout_errors(overshoot, TensorDict(real, [6]), torch.tensor([0, 3]), 5, torch.tensor([2.0]))
    assert errors == [(1 + 2**2) / 2, (2**2 + 4**2) / 2, 3**2]


@pytest.mark.parametrize("sample_noise", [False, True])
def test_mbpo_samples_the_models_noise_if_asked(tmp_path, sample_noise):
    flags = f"--run.total_steps 50 --trainer.callbacks.imagination.sample_noise {sample_noise}"
    model = world_model(fit(tmp_path, TINY["mbpo"], flags, "--trainer.callbacks.elites 1"))
    reward = model.imagined_step(torch.zeros(20, 3), torch.zeros(20, 1))[0]
    assert (reward.std() > 1e-3) == sample_noise


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("preset", ["mbpo/pendulum", "mbsac/pendulum"])
def test_learns_the_point_mass_where_a_model_of_shuffled_targets_does_not(tmp_path, preset, seed):
    """In 20 steps, standing still earns about -15, and the best policy about -5."""
    flags = (
        f"--config {preset} --seed_everything {seed} --run.total_steps 1200 --run.eval_every null "
        '--data.env_id rollforge/PointMass-v0 --data.env_kwargs {"max_episode_steps":20} --data.num_envs 10 '
        "--data.warmup_steps 1000 --model.updates_per_step 1 --model.batch_size 63 --model.gamma 0.8 "
        "--model.learning_rate 1e-2 --model.target_rate 0.1 --model.temperature 0.01 "
        "--model.hidden_sizes [32,32] --run.eval_episodes 50 --run.threads 1 --trainer.logger false"
    )
    settings = read_config(preset)["trainer"]["callbacks"][0]["init_args"]
    settings |= {"members": 3, "hidden_sizes": [32, 32], "learning_rate": 1e-2, "fit_every": 2000}
    if "imagination" in settings:
        settings["imagination"]["real_ratio"] = 0  # real rows alone would teach so easy a task
    for name in ("rollforge.EnsembleWorldModel", "controls.ShuffledWorldModel"):
        fit(tmp_path / name, flags, "--trainer.callbacks", [{"class_path": name, "init_args": settings}])
    real, shuffled = (summary(folder)["eval_return"] for folder in sorted(tmp_path.iterdir(), reverse=True))
    assert real > -8
    assert shuffled < -9


def test_the_true_simulator_repeats_every_real_step_of_pendulum(tmp_path):
    real = fit(tmp_path, TINY["sac"], "--run.total_steps 40 --data.num_envs 4").data.replay[:]
    imagined = TruePendulum().imagined_step(real["observation"], real["action"])
    torch.testing.assert_close(imagined, (real["reward"], real["next_observation"], real["terminated"]))


def test_termination_is_learned_where_no_rule_is_known_and_ends_rollouts(tmp_path):
    env = ["--data.env_id toy_envs:Counter-v0 --data.env_kwargs", {"terminate_at": 3}]
    run = fit(
        tmp_path, TINY["mbpo"], ONE_GOOD_FIT, *env, "--trainer.callbacks.imagination.sample_noise false"
    )
    imagined = roll_out(world_model(run).imagined_step, run.model, torch.tensor([[0.0], [2.0]]), 3)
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
