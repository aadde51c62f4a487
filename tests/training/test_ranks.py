import signal

import pytest
import torch
from running import TINY, assert_identical, fit, last, launch, load, metrics, summary

RANKS = "--trainer.devices 2 --trainer.callbacks+ probes.DumpRank --trainer.callbacks+ probes.Signal"


def ranks_of(folder, *parts):
    folder.mkdir(exist_ok=True)
    result = launch("fit", *parts, TEST_DUMP=str(folder))
    assert result.returncode == 0, result.stderr
    first, second = load(folder / "rank0.pt"), load(folder / "rank1.pt")
    assert_identical([first["weights"], first["callbacks"]], [second["weights"], second["callbacks"]])
    assert not torch.equal(first["observation"], second["observation"])
    return [first, second]


@pytest.mark.slow
def test_two_ranks_learn_cartpole_through_the_compiled_update(tmp_path):
    flags = "--data.num_envs 8 --model.batch_size 128 --model.compile true --run.dir a"
    first, _ = ranks_of(tmp_path, "--config ppo/cartpole", RANKS, flags)
    assert load(last(tmp_path / "a"))["rollforge"]["config"]["model"]["init_args"]["compile"] is True
    assert summary(tmp_path / "a")["eval_return"] >= 475
    assert round(first["weights"]["normalizer.count"].item()) == summary(tmp_path / "a")["env_steps"]


def test_ranks_that_fill_their_stores_and_trace_at_different_times_stay_in_step(tmp_path):
    flags = [TINY["ppo_h"], RANKS, "--data.env_id toy_envs:Uneven-v0 --data.num_envs 1 --data.env_kwargs {}"]
    flags.append("--model.h_term.window_steps 1 --model.h_term.min_steps 10 --model.epochs 1")
    flags.append("--model.compile true --trainer.callbacks+ probes.OwnSignature --run.log_every 64")
    ranks_of(tmp_path, *flags, "--data.env_kwargs.max_episode_steps 100 --run.total_steps 320 --run.dir a")
    rows = [row for row in metrics(tmp_path / "a") if "h_term/stored_steps" in row]
    assert rows[0]["h_term/stored_steps"] == 24 / 2  # one rank has enough at once, and the other has nothing
    assert ["loss/h_term" in row for row in rows] == [False, False, False, True, True]


@pytest.mark.slow
def test_compiled_ppo_with_the_h_term_finishes_on_two_ranks(tmp_path):
    flags = "--model.epochs 1 --model.h_term.min_steps 3350 --model.compile true --run.total_steps 25000"
    ranks_of(tmp_path, "--config ppo_h/hopper --trainer.accelerator cpu", RANKS, flags, "--run.dir a")
    assert any("loss/h_term" in row for row in metrics(tmp_path / "a"))


def test_a_signal_to_one_rank_saves_both_and_each_resumes_its_own_replay(tmp_path, command):
    flags = [TINY["mbpo"], RANKS, "--data.env_id toy_envs:Bounds-v0 --run.total_steps 240"]
    whole = ranks_of(tmp_path / "dump1", *flags, "--run.dir whole")
    stopped = launch("fit", *flags, "--run.dir cut", TEST_SIGNAL="SIGTERM:100:1")
    assert stopped.returncode == 128 + signal.SIGTERM, stopped.stderr
    resume = ["--run.trust probes --run.trust toy_envs --ckpt_path", last(tmp_path / "cut")]
    assert_identical(ranks_of(tmp_path / "dump2", *resume), whole)
    shards = sorted(path.name for path in (tmp_path / "cut/checkpoints").glob("replay-*"))
    assert shards == ["replay-240-rank0.pt", "replay-240-rank1.pt"]
    alone = command("fit", *resume, "--trainer.devices 1 --run.total_steps 260 --trainer.callbacks null")
    assert "had 2 ranks, and continues on 1" in alone


def test_two_ranks_gradient_is_that_of_one_on_the_joined_batch(tmp_path):
    flags = (
        "--trainer.callbacks+ probes.DumpUpdate --trainer.max_steps 1 --model.normalize_advantages rollout"
    )
    ranks_of(tmp_path, TINY["ppo"], RANKS, flags)
    first, second = (load(tmp_path / f"update{rank}.pt") for rank in (0, 1))
    model = fit(
        tmp_path / "alone", TINY["ppo"], "--trainer.max_steps 1 --model.normalize_advantages rollout"
    ).model
    model.load_state_dict(first["weights"])
    shared = {"ratio_clip": first["tensors"].pop("ratio_clip"), "rows": torch.arange(64)}
    joined = {
        name: torch.cat([each["tensors"][name][each["tensors"]["rows"]] for each in (first, second)])
        for name in first["tensors"].keys() - {"rows"}
    }
    gradients = []
    model.adams[0].apply = lambda gradient, gate: gradients.append(gradient)
    model.update(**shared, **joined)
    torch.testing.assert_close(gradients[0], first["gradient"], rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_ranks_keep_equal_weights_with_an_optimiser_of_torchs_and_stop_if_they_drift(tmp_path):
    flags = "--data.env_id Pendulum-v1 --data.num_envs 2 --data.chunk_steps 8 --run.total_steps 160"
    flags += " --run.eval_episodes 0 --trainer.accelerator cpu --model.torch_adam true"
    ranks_of(tmp_path, "--model own_algorithms.Twins", flags, RANKS)
    result = launch("fit --model own_algorithms.Drifting", flags, "--trainer.devices 2")
    assert result.returncode == 1 and "drifted apart, at first.weight" in result.stderr
