import signal

import pytest
import torch
from running import TINY, TINY_PPO, assert_identical, fit, last, launch, learned, load, metrics, summary

from rollforge.common.errors import require

PROBE = "--trainer.callbacks+ probes.Signal"


@pytest.mark.parametrize("task", ["Hopper-v5", pytest.param("Ant-v5", marks=pytest.mark.slow)])
def test_a_killed_run_resumed_in_a_new_process_ends_bit_for_bit_the_same(tmp_path, task):
    flags = [
        f"--config ppo/hopper --data.env_id {task} {TINY_PPO} {PROBE} --run.total_steps 1024",
        "--run.checkpoint_every 384 --run.log_every 100 --run.eval_every 200 --data.env_kwargs",
        {"max_episode_steps": 50},
    ]
    fit(tmp_path / "whole", *flags)
    assert launch("fit", *flags, "--run.dir cut", TEST_SIGNAL="SIGKILL:700:0").returncode == -signal.SIGKILL
    assert load(last(tmp_path / "cut"))["rollforge"]["env_steps"] == 384
    result = launch("fit --run.trust probes --ckpt_path", last(tmp_path / "cut"))
    assert (result.returncode, result.stderr) == (0, "")
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    assert metrics(tmp_path / "cut") == metrics(tmp_path / "whole")
    assert summary(tmp_path / "cut")["best_eval_return"] == summary(tmp_path / "whole")["best_eval_return"]


@pytest.mark.parametrize("save", [1, 3], ids=["the first save", "a later one"])
def test_the_same_command_continues_after_a_kill_in_the_middle_of_a_save(tmp_path, command, save):
    flags = f"{TINY['sac']} {PROBE} --run.total_steps 120 --run.checkpoint_every 30 --run.log_every 10"
    fit(tmp_path / "whole", flags)
    line = f"fit {flags} --run.dir cut --run.resume auto"
    assert launch(line, TEST_KILL_IN_SAVE=str(save)).returncode == -signal.SIGKILL
    assert (tmp_path / "cut/checkpoints/.last.ckpt.partial").exists()
    assert ("Resuming at env step 30." in command(line)) == (save == 3)
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    assert metrics(tmp_path / "cut") == metrics(tmp_path / "whole")
    assert "already finished" in command(line)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_flags_win_and_a_longer_budget_stretches_the_schedule(tmp_path, command, algorithm):
    fit(tmp_path / "a", TINY[algorithm], "--run.total_steps 320 --model.learning_rate_schedule linear")
    (tmp_path / "a").rename(tmp_path / "moved")
    output = command(
        "fit --ckpt_path", last(tmp_path / "moved"), "--model.learning_rate 0.01 --run.total_steps 640"
    )
    assert "Schedules are stretched" in output
    chunk = {"ppo": 64, "sac": 10}[algorithm]
    rate = load(last(tmp_path / "moved"))["optimizer_states"][0]["param_groups"][0]["lr"]
    assert rate == pytest.approx(0.01 * chunk / 640)
    assert not (tmp_path / "a").exists()


def test_resuming_a_finished_run_changes_nothing(tmp_path, command):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 100")

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = snapshot()
    assert "already finished" in command("fit --ckpt_path", last(tmp_path / "a"))
    assert snapshot() == before


def test_resuming_an_earlier_checkpoint_leaves_the_later_results_alone(tmp_path):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 256 --run.keep_every 128 --run.log_every 64")
    before = last(tmp_path / "a").read_bytes()
    branch = fit(None, "--ckpt_path", tmp_path / "a/checkpoints/step-128.ckpt").folder.path
    assert last(tmp_path / "a").read_bytes() == before
    assert_identical(learned(branch), learned(tmp_path / "a"))
    assert metrics(branch) == metrics(tmp_path / "a")


def test_envs_that_cannot_be_restored_start_new_episodes_with_a_notice(tmp_path, command):
    fit(tmp_path / "a", TINY["ppo"], "--data.env_id toy_envs:Unseeded-v0 --run.total_steps 64")
    output = command("fit --run.trust toy_envs --run.total_steps 128 --ckpt_path", last(tmp_path / "a"))
    assert "new episodes start" in output


@pytest.mark.parametrize("algorithm", ["ppo", "ngu"])
def test_a_mid_run_checkpoint_scores_what_was_logged(tmp_path, algorithm):
    flags = "--run.total_steps 640 --run.eval_every 320 --run.keep_every 320 --run.eval_episodes 3"
    fit(tmp_path / "a", TINY[algorithm], flags)
    result = launch("test --run.dir t --ckpt_path", tmp_path / "a/checkpoints/step-320.ckpt")
    logged = next(row for row in metrics(tmp_path / "a") if row["env_steps"] == 320)["eval_return"]
    assert summary(tmp_path / "t")["eval_return"] == logged
    assert f"{logged:.4f}" in result.stdout


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_before_the_first_save_is_no_success_and_the_same_command_goes_on(tmp_path, command, name):
    line = f"fit {TINY['ppo']} {PROBE} --run.total_steps 256 --run.dir a --run.resume auto"
    assert launch(line, TEST_SIGNAL=f"{name}:start:0").returncode == 128 + getattr(signal, name)
    assert "Finished at env step 256" in command(line)


@pytest.mark.parametrize("change", ["", "--run.log_every 7"])
def test_a_run_that_lightnings_own_limit_ended_stays_finished(tmp_path, command, change):
    line = f"fit {TINY['ppo']} --trainer.max_steps 2 --run.dir a --run.resume auto"
    command(line)
    assert "already finished" in command(line, change)
    assert summary(tmp_path / "a")["env_steps"] == 128
    assert "Finished at env step 192" in command(line, "--trainer.max_steps 3")


def test_a_failure_after_the_last_update_loses_no_training(tmp_path, monkeypatch, command):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("rollforge.training.callbacks.summary.write_summary", lambda *_: 1 / 0)
        fit(tmp_path, TINY["ppo"], "--run.total_steps 128")
    trained = learned(tmp_path)[0]
    assert "Finished at env step 128" in command("fit --ckpt_path", last(tmp_path))
    assert_identical(learned(tmp_path)[0], trained)
    assert summary(tmp_path)["env_steps"] == 128


def test_a_new_temperature_wins_over_the_learned_one(tmp_path):
    fit(tmp_path, TINY["sac"], "--run.total_steps 60")
    run = fit(None, "--ckpt_path", last(tmp_path), "--run.total_steps 70 --model.temperature 5")
    assert run.model.log_temperature.exp().item() == pytest.approx(5, rel=0.02)


def test_a_checkpoint_that_names_gpus_and_a_vast_replay_is_tested_anywhere(tmp_path, command, monkeypatch):
    fit(tmp_path / "a", TINY["sac"], "--run.total_steps 10")
    stored = load(last(tmp_path / "a"))
    stored["rollforge"]["config"]["trainer"] |= {"accelerator": "cuda", "devices": [2, 3]}
    stored["rollforge"]["config"]["data"]["init_args"]["capacity"] = 10**13
    with monkeypatch.context() as patch:  # the file then differs from a GPU's in nothing that a reader sees
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:2")
        torch.save(stored, "gpu.ckpt")
    assert b"cuda:2" in (tmp_path / "gpu.ckpt").read_bytes()
    command("test --run.dir t --ckpt_path gpu.ckpt")
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(
        summary(tmp_path / "a")["eval_return"], rel=1e-3
    )


def test_a_resume_that_is_refused_while_its_state_loads_changes_no_file(tmp_path, refusal, monkeypatch):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    monkeypatch.setattr("rollforge.Adam.load_state_dict", lambda *_: require(False, "another optimiser"))
    assert "another optimiser" in refusal("fit --run.total_steps 128 --ckpt_path", last(tmp_path / "a"))
    assert {path: path.read_bytes() for path in before} == before
