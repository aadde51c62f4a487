import shutil

import numpy as np
import pytest
from running import TINY, TINY_PPO, assert_identical, config, fit, last, learned, load, summary, words

from rollforge import RankedReward
from rollforge.cli.main import run
from rollforge.datamodules.demonstrations.files import read_demonstrations
from rollforge.training.run import Run

SOURCE = "--trainer.callbacks.demonstrations"
TINY_TREX = (
    f"--config trex/point_mass {TINY_PPO} --run.total_steps 256 --trainer.callbacks.pairs 128 "
    f"{SOURCE}.episodes 2"
)
CHECKPOINTS = f"{SOURCE}.source checkpoints {SOURCE}.stride 64"


def test_the_preset_does_the_whole_job_and_its_reward_can_be_reused(tmp_path, command):
    command("fit --config trex/point_mass --run.dir a")
    results = summary(tmp_path / "a")
    assert results["eval_return"] >= -60
    assert results["reward_rank_correlation"] >= 0.8
    assert results["reward_exploited"] is False
    assert results["best_demo_return"] == pytest.approx(
        max(each.true_return for each in read_demonstrations("a/demonstrations"))
    )
    assert (tmp_path / "a/reward.png").read_bytes().startswith(b"\x89PNG")

    output = command("fit --config trex/point_mass --trainer.callbacks.reuse a/reward/model.pt --run.dir b")
    assert "Stage: demonstrator" not in output
    assert_identical(learned(tmp_path / "b"), learned(tmp_path / "a"))


@pytest.mark.parametrize("preset", ["hopper", "half_cheetah", "hopper_di_engine", "reacher"])
def test_every_preset_makes_updates(tmp_path, preset):
    source = {
        "first": 0,
        "last": 128,
        "stride": 64,
        "episodes": 2,
        "demonstrator": {"run": {"total_steps": 128}},
    }
    flags = "--run.total_steps 64 --trainer.callbacks.pairs 8 --trainer.callbacks.snippet_lengths [3,9]"
    fit(
        tmp_path,
        f"--config trex/{preset}",
        TINY_PPO,
        flags,
        SOURCE,
        source,
        "--data.env_kwargs",
        {"max_episode_steps": 20},
    )
    moments = load(last(tmp_path))["optimizer_states"][0]["state"].values()
    assert any(each["exp_avg"].any() for each in moments)


def test_a_run_stopped_in_each_stage_skips_the_finished_ones_and_ends_the_same(tmp_path, monkeypatch, capsys):
    flags = f"{TINY_TREX} {CHECKPOINTS} --trainer.callbacks+ probes.Signal"
    fit(tmp_path / "whole", flags)
    resume = words("fit --run.trust probes --ckpt_path", last(tmp_path / "cut"))

    def stages_of(arguments, status):
        capsys.readouterr()
        assert run(arguments) == status
        return [line.split()[-1] for line in capsys.readouterr().out.splitlines() if line.startswith("==")]

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setenv("TEST_SIGNAL", "SIGTERM:128:0")
    assert stages_of(words("fit", flags, "--run.dir cut"), 143) == ["demonstrator"]
    assert load(last(tmp_path / "cut"))["rollforge"]["stage"] == "demonstrator"
    monkeypatch.delenv("TEST_SIGNAL")
    with monkeypatch.context() as patch:
        patch.setattr(RankedReward, "learn", interrupt)
        assert stages_of(resume, 130) == ["demonstrator", "demonstrations", "reward"]
    monkeypatch.setenv("TEST_SIGNAL", "SIGTERM:128:0")
    assert stages_of(resume, 143) == ["reward", "policy"]
    monkeypatch.delenv("TEST_SIGNAL")
    for stage in ("demonstrator", "demonstrations", "reward"):
        shutil.rmtree(tmp_path / "cut" / stage)
    assert stages_of(resume, 0) == []
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    assert summary(tmp_path / "cut")["best_demo_return"] == summary(tmp_path / "whole")["best_demo_return"]


@pytest.fixture
def earlier(tmp_path):
    flags = "--data.env_id rollforge/PointMass-v0 --run.total_steps 640 --run.keep_every 100"
    fit(tmp_path / "earlier", "--config ppo/pendulum", TINY_PPO, flags)
    return f"{TINY_TREX} {SOURCE}.source checkpoints {SOURCE}.path earlier"


def test_an_earlier_runs_checkpoints_by_range_and_stride(tmp_path, earlier):
    fit(tmp_path / "a", earlier, f"{SOURCE}.first 200 {SOURCE}.last 600 {SOURCE}.stride 200")
    ranks = {each.name.rpartition("-")[0]: each.rank for each in read_demonstrations("a/demonstrations")}
    assert ranks == {"step-256": 0, "step-448": 1, "step-640": 2}


def test_missing_checkpoints_and_foreign_files_are_refused(tmp_path, earlier, refusal):
    assert "no checkpoint for step 700" in refusal("fit", earlier, f"{SOURCE}.last 900 {SOURCE}.stride 100")
    assert "no run folder at nowhere" in refusal("fit", earlier, f"{SOURCE}.path nowhere")
    assert "whose observation_size is not" in refusal("fit", earlier, "--data.env_id Pendulum-v1")
    assert "not a reward model" in refusal(
        "fit", earlier, "--trainer.callbacks.reuse", last(tmp_path / "earlier")
    )
    for path in tmp_path.glob("earlier/checkpoints/step-*"):
        path.unlink()
    assert "train it with --run.keep_every" in refusal("fit", earlier)


def test_collect_writes_a_folder_that_fit_reads(tmp_path, earlier, command, refusal):
    collect = ["collect --ckpt_path", last(tmp_path / "earlier"), "--episodes 12 --out demos"]
    assert "Wrote 12 episodes" in command(*collect)
    assert "not empty" in refusal(*collect)
    episode = np.load("demos/step-640-011.npz")
    reached = episode["observations"] + 0.05 * episode["actions"]
    np.testing.assert_allclose(reached[:-1], episode["observations"][1:], atol=1e-6)
    np.testing.assert_allclose(-np.linalg.norm(reached, axis=1), episode["rewards"], atol=1e-6)
    assert "ranked by their returns" in command(
        "fit", TINY_TREX, f"{SOURCE}.source files {SOURCE}.path demos"
    )


def test_a_demonstrator_may_be_another_algorithm(tmp_path):
    theirs = {"class_path": "controls.ShuffledAdvantagePPO"}
    run = Run(config(TINY["trex"], f"{SOURCE}.demonstrator", {"model": theirs, "run": {"total_steps": 64}}))
    assert type(run.stages[0]._demonstrator_run.model).__name__ == "ShuffledAdvantagePPO"


def test_a_refusal_leaves_a_stage_that_was_cut_short_alone(tmp_path, refusal):
    line = ["fit", TINY["trex"], "--run.dir a --run.resume auto"]
    stopped = Run(config(*line[1:]))
    stopped.folder.enter_stage("demonstrator")
    stopped.folder.release()
    (tmp_path / "a/demonstrator").mkdir()
    (tmp_path / "a/demonstrator/config.yaml").touch()
    assert "unknown setting" in refusal(*line, f"{SOURCE}.demonstrator", {"run": {"total_stps": 64}})


def test_a_resume_may_change_only_the_stages_that_are_not_done(command, refusal, monkeypatch):
    line = ["fit", TINY["trex"], "--run.total_steps 64 --run.dir a --run.resume auto"]
    assert "lower snippet_lengths" in refusal(*line, "--trainer.callbacks.snippet_lengths [200,300]")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RankedReward, "learn", lambda *_: 1 / 0)
        command(*line, "--trainer.callbacks.snippet_lengths [20,30]")
    assert "already recorded" in refusal(*line, "--trainer.callbacks.demonstrations.episodes 3")
    command(*line)
    assert "cannot change" in refusal(*line, "--trainer.callbacks.demonstrations.episodes 3")
    assert "8,192 steps at a time" in refusal("fit --config trex/hopper --data.num_envs 64")
