"""Lightning's own callbacks, in a run."""

from datetime import timedelta
from pathlib import Path

import pytest
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from running import TINY, fit, last, load, metrics, summary

import rollforge

RUN = {
    "data.env_id": "toy_envs:Echo-v0",
    "data.num_envs": 2,
    "data.chunk_steps": 16,
    "model.batch_size": 32,
    "model.epochs": 1,
    "model.compile": False,
    "trainer.logger": False,
    "run.eval_episodes": 1,
    "run.log_every": 32,
    "run.eval_every": 64,
    "run.total_steps": 224,
    "run.dir": "a",
}
CONSTANT = "--model.learning_rate_schedule constant --model.ratio_clip_schedule constant"


def train(*callbacks, **settings):
    return rollforge.fit("ppo/pendulum", RUN | {"trainer.callbacks": list(callbacks)} | settings)


def steps_kept(saver):
    return sorted(load(path)["rollforge"]["env_steps"] for path in Path(saver.dirpath).glob("epoch*.ckpt"))


class LogsIteration(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        module.log("own", float(trainer.global_step))


def test_model_checkpoint_keeps_the_best_by_any_logged_metric_with_the_weights_that_earned_it():
    savers = {
        name: ModelCheckpoint(name, monitor=name, mode="max", save_top_k=2)
        for name in ("eval_return", "entropy", "episode_return", "own")
    }
    spaced = ModelCheckpoint("spaced", monitor="eval_return", save_top_k=-1, every_n_train_steps=3)
    counted = ModelCheckpoint("counted", save_top_k=-1, every_n_train_steps=3)
    timed = ModelCheckpoint("timed", save_top_k=-1, train_time_interval=timedelta(0))
    plain = ModelCheckpoint(save_last=True, enable_version_counter=False)
    folder = train(LogsIteration(), *savers.values(), spaced, counted, timed, plain)
    assert steps_kept(savers.pop("own")) == [192, 224]
    for name, saver in savers.items():
        rows = sorted((row[name], row["env_steps"]) for row in metrics(folder)[1:] if name in row)
        assert steps_kept(saver) == sorted(steps for _, steps in rows[-2:])
    assert steps_kept(spaced) == [128, 192]  # the first evaluations after 3 and 6 iterations
    assert steps_kept(counted) == [96, 192]
    assert len(steps_kept(timed)) == 7
    assert steps_kept(plain) == [224] and not plain.last_model_path


def test_model_checkpoint_goes_on_after_a_resume():
    train(ModelCheckpoint(monitor="env_steps", mode="min", save_top_k=2), **{"run.total_steps": 32})
    saver = ModelCheckpoint(monitor="env_steps", mode="min", save_top_k=2)
    train(saver, **{"run.resume": "auto", "run.total_steps": 128})
    assert steps_kept(saver) == [32, 64]


def test_a_stage_saves_nothing_in_model_checkpoints_folder(tmp_path):
    saver = {"class_path": "ModelCheckpoint", "init_args": {"dirpath": "kept", "monitor": "eval_return"}}
    fit(
        tmp_path / "a", TINY["trex"], "--run.total_steps 64 --run.eval_every null --trainer.callbacks+", saver
    )
    assert len(list(Path("kept").iterdir())) == 1


def test_early_stopping_watches_a_training_metric_without_evaluation():
    stopping = EarlyStopping("episode_length", patience=2)  # an episode ends in every other iteration
    assert summary(train(stopping, **{"run.eval_episodes": 0}))["env_steps"] == 192


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (ModelCheckpoint(monitor="eval_retrun"), "only these are logged: .*eval_return"),
        (EarlyStopping("entorpy"), "only these are logged: .*entropy"),
        (ModelCheckpoint(filename="best"), "another filename or dirpath"),
        (ModelCheckpoint(every_n_epochs=2), "every_n_train_steps"),
    ],
)
def test_a_refusal(callback, message):
    with pytest.raises(rollforge.RollforgeError, match=message):
        train(callback)


@pytest.mark.parametrize("bar", ["RichProgressBar", "TQDMProgressBar"])
def test_lightnings_bars_count_the_runs_iterations_and_show_its_returns(command, bar):
    output = command("fit", TINY["ppo"], "--run.total_steps 192 --run.dir a --trainer.callbacks+", bar)
    assert "3/3" in output and "eval" in output.partition("Finished")[0] and "v_num" not in output
    command("fit --run.total_steps null --trainer.max_steps 4 --ckpt_path", last(Path("a")), CONSTANT)
    assert summary(Path("a"))["env_steps"] == 256


def test_the_estimate_leaves_out_the_warm_up_and_the_first_updates(tmp_path, monkeypatch, capsys):
    now, learn = [0.0], rollforge.SAC.learn

    def slow_learn(self, chunk):
        now[0] += {50: 1000}.get(self.data.env_steps, 1 if self.data.env_steps > 50 else 0.3)
        learn(self, chunk)

    monkeypatch.setattr(rollforge.SAC, "learn", slow_learn)
    monkeypatch.setattr(
        "rollforge.training.callbacks.progress.time", type("", (), {"perf_counter": lambda: now[0]})
    )
    fit(tmp_path, TINY["sac"], "--run.total_steps 80")
    assert "| 10 steps/s" in capsys.readouterr().out
