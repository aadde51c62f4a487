import json
import shutil

import pytest
import torch
from running import TINY, TINY_PPO, TINY_TEACHER, assert_identical, fit, last, learned, load, metrics, summary

import rollforge
from rollforge import RankedReward, TrueReturnTeacher
from rollforge.modules.callbacks.reward.queries import Queries

PPO = f"--config ppo/pendulum {TINY_PPO} {TINY_TEACHER}"


def reward_of(run):
    return next(each for each in run.trainer.callbacks if isinstance(each, RankedReward))


def test_rounds_beyond_the_checkpoint_are_not_asked_again(tmp_path, monkeypatch):
    fit(tmp_path / "a", TINY["teacher"], "--run.total_steps 50")
    shutil.copy(last(tmp_path / "a"), "early.ckpt")
    run = fit(None, "--run.total_steps 300 --ckpt_path", last(tmp_path / "a"))
    whole, results = learned(tmp_path / "a"), summary(tmp_path / "a")
    assert [each.asked_at for each in reward_of(run).querier.rounds] == [0, 80, 160]
    assert results["reward_labels"] == results["reward_labels_asked"] == 12
    assert load(tmp_path / "a/checkpoints/best.ckpt")["rollforge"]["env_steps"] > 160  # under the last reward

    batch = run.data.replay[:20].clone()
    stale = batch["reward"].clone()
    batch = run.model.apply_sample_hooks(batch)
    assert torch.equal(batch["reward"], reward_of(run).learned_reward(batch))
    assert not torch.allclose(batch["reward"], stale)
    assert_identical(
        load(tmp_path / "a/reward/model.pt")["reward_model"]["network"], whole[2]["RankedReward"]
    )

    shutil.copy("early.ckpt", last(tmp_path / "a"))  # as a kill leaves it
    monkeypatch.setattr(TrueReturnTeacher, "ask", lambda *_: pytest.fail("asked twice"))
    fit(None, "--run.total_steps 300 --ckpt_path", last(tmp_path / "a"))
    assert_identical(learned(tmp_path / "a"), whole)


def test_only_the_order_of_true_returns_reaches_the_learner(tmp_path):
    doubled = [{"wrapper": "gymnasium.wrappers.TransformReward", "func": lambda reward: 2 * reward + 64}]
    settings = {
        "run.total_steps": 128,
        "run.eval_episodes": 1,
        "model.batch_size": 8,
        "data.warmup_steps": 100,
    }
    settings |= {"data.env_kwargs": {"max_episode_steps": 10}, "model.hidden_sizes": [8]}
    settings |= {"trainer.callbacks.queries": {"per_round": 4, "every": 64, "clip_steps": 5}}
    plain = rollforge.fit("trex/pendulum", settings)
    changed = rollforge.fit("trex/pendulum", settings | {"data.wrappers": doubled})
    assert summary(changed)["eval_return"] > 0 > summary(plain)["eval_return"]
    assert_identical(learned(changed), learned(plain))


def test_a_teacher_of_the_users_own_may_answer_late(tmp_path, command):
    (tmp_path / "slow_teacher.py").write_text(
        "import rollforge\n"
        "class Slow(rollforge.Teacher):\n"
        "    polls = 0\n"
        "    def ask(self, asked):\n"
        "        return {}\n"
        "    def poll(self, asked):\n"
        "        self.polls += 1\n"
        "        return {n: c.actions.sum() for n, c in asked.clips.items() if self.polls > 2}\n"
    )
    flags = "--trainer.callbacks.teacher slow_teacher.Slow --trainer.callbacks.queries.labels 4"
    command("fit", PPO, flags, "--run.total_steps 256 --run.log_every 64 --run.dir a")
    rows = [row for row in metrics(tmp_path / "a") if "reward_model/labels" in row]
    assert [(row["reward_model/labels"], bool(row["reward_model/mean"])) for row in rows] == [
        *[(0, False)] * 2,
        *[(4, True)] * 2,
    ]


def test_a_withdrawn_score_leaves_no_trace_in_the_reward(tmp_path):
    class Fickle(rollforge.Teacher):
        def ask(self, question):
            return {"clip-01": 9, "clip-02": 2}

        def poll(self, question):
            self.polls = getattr(self, "polls", 0) + 1
            return {"clip-01": None} if self.polls > 1 else {}

    reward = RankedReward(teacher=Fickle(), queries=Queries(labels=2, clip_steps=3), hidden_sizes=(4,))
    settings = {"data.env_kwargs": {"max_episode_steps": 6}, "data.num_envs": 2, "data.chunk_steps": 8}
    settings |= {"model.batch_size": 16, "model.epochs": 1, "run.total_steps": 32, "run.eval_episodes": 0}
    folder = rollforge.fit("ppo/pendulum", settings | {"trainer.callbacks": [reward]})
    assert json.loads((folder / "rankings/round-001/labels.json").read_text())["scores"] == {"clip-02": 2}
    assert (summary(folder)["reward_labels"], reward.reward_revision) == (1, 2)
    assert not reward.learned_reward({"observation": torch.randn(5, 3), "action": torch.randn(5, 1)}).any()


def test_a_reward_is_learned_from_a_camera_alone(tmp_path):
    flags = "--data.env_id toy_envs:Robot-v0 --run.total_steps 64 --trainer.callbacks.network.inputs [camera]"
    run = fit(tmp_path, PPO, flags, "--trainer.callbacks.network.encoders.camera eye.Eye")
    steps = run.data._latest.reshape(-1)
    paid = reward_of(run).learned_reward(steps)
    run.data.spec.group(steps["observation"], "true_state").add_(1)
    assert torch.equal(reward_of(run).learned_reward(steps), paid)
    run.data.spec.group(steps["observation"], "camera").add_(50)
    assert not torch.allclose(reward_of(run).learned_reward(steps), paid)


def test_a_teacher_that_cannot_be_found_is_named(refusal):
    message = refusal("fit --config trex/pendulum --trainer.callbacks.teacher nowhere.Coach")
    assert "trainer.callbacks.teacher cannot be nowhere.Coach: No module named 'nowhere'" in message


def test_clips_that_end_early_teach_that_staying_alive_pays(tmp_path):
    flags = "--data.env_id CartPole-v1 --data.env_kwargs.max_episode_steps 100 --run.total_steps 64"
    queries = {"labels": 20, "per_round": 20, "clip_steps": 20, "updates_per_label": 5}
    reward = reward_of(fit(tmp_path, PPO, flags, "--trainer.callbacks.queries", queries))
    clips = reward.querier.rounds[0].clips
    stored = json.loads((tmp_path / "rankings/round-001/labels.json").read_text())["scores"]
    assert sorted(clips, key=stored.get) == sorted(clips, key=lambda name: len(clips[name]))
    upright = {"observation": torch.zeros(2, 4), "action": torch.tensor([0, 1])}
    assert (reward.learned_reward(upright) > 1).all()
