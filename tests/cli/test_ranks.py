import signal

import torch
from running import TINY, TINY_PPO, assert_identical, last, launch, load, summary

RANKS = "--trainer.devices 2 --trainer.callbacks+ probes.DumpRank --trainer.callbacks+ probes.Signal"


def ranks_of(folder, *parts):
    folder.mkdir(exist_ok=True)
    result = launch("fit", *parts, TEST_DUMP=str(folder))
    assert result.returncode == 0, result.stderr
    first, second = load(folder / "rank0.pt"), load(folder / "rank1.pt")
    assert_identical([first["weights"], first["callbacks"]], [second["weights"], second["callbacks"]])
    assert not torch.equal(first["observation"], second["observation"])
    return [first, second]


def test_two_ranks_learn_cartpole_through_the_compiled_update(tmp_path):
    flags = "--data.num_envs 8 --model.batch_size 128 --model.compile true --run.dir a"
    first, _ = ranks_of(tmp_path, "--config ppo/cartpole", RANKS, flags)
    assert summary(tmp_path / "a")["eval_return"] >= 475
    assert round(first["weights"]["normalizer.count"].item()) == summary(tmp_path / "a")["env_steps"]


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


def test_ranks_share_one_reward_model_while_it_goes_on_learning(tmp_path):
    reward = "--trainer.callbacks.pairs 128 --trainer.callbacks.pairs_per_step 1"
    first, _ = ranks_of(
        tmp_path, "--config trex/point_mass", TINY_PPO, reward, RANKS, "--run.total_steps 256 --run.dir a"
    )
    fitted = load(tmp_path / "a/reward/model.pt")["reward_model"]["network"]["ensemble.weights.0"]
    assert not torch.equal(first["callbacks"][0][0], fitted)
