import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from probes import Updates
from running import QUICK, TINY, assert_identical, fit, learned, load, summary
from tensordict import TensorDict

from rollforge import ElegantPPO, RolloutDataModule
from rollforge.modules.h_term import EpisodeStore, HTerm
from rollforge.modules.losses.ppo import clipped_value_loss

NORMALIZED_REWARD = torch.tensor([[0.5, 1.0, 0.25]])


def loss_and_gradient(term, log_prob):
    log_prob = torch.tensor([log_prob], requires_grad=True)
    loss, unclamped = term.loss(log_prob, NORMALIZED_REWARD, gamma=0.99)
    return loss.item(), torch.autograd.grad(loss, log_prob)[0][0].tolist(), unclamped.item()


def test_the_log_form():
    loss, gradient, unclamped = loss_and_gradient(HTerm(), [-1.0, -2.0, -0.5])
    assert (loss, unclamped) == (pytest.approx(0.346), 1)
    assert gradient == pytest.approx([-0.146, -0.096, -0.016])
    assert loss_and_gradient(HTerm(), [-20.0, -2.0, -0.5])[1:] == ([0, 0, 0], 0)


def test_the_density_form():
    assert loss_and_gradient(HTerm(form="density"), [-1.0, -2.0, -0.5])[0] == pytest.approx(
        -0.029515, abs=1e-6
    )
    assert loss_and_gradient(HTerm(form="density"), [-1.0, 200.0, -0.5]) == (-0.0625, [0, 0, 0], 0)


def chunk_of(observation, reward, ended, first=True):
    fields = {"observation": observation, "action": observation, "reward": reward, "terminated": ended}
    flags = {"truncated": torch.zeros_like(ended), "is_first": torch.full_like(ended, first)}
    return TensorDict(fields | flags, ended.shape)


def store_of(window_steps=1, drop_ratio=0.25):
    return EpisodeStore(window_steps, drop_ratio, 1000, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("ratio", "first", "final"), [(1 / 4, [3, 6, 8, 9, 10, 11, 12, 12], 12), (1 / 8, [4], 28)]
)
def test_the_store_settles_and_keeps_its_best(ratio, first, final):
    store, sizes, rewards = store_of(drop_ratio=ratio), [], torch.randn(60, 4, 1)
    for reward in rewards:
        store.add(chunk_of(reward, reward, torch.ones(4, 1, dtype=torch.bool)))
        sizes.append(len(store.episodes))
    assert (sizes[: len(first)], sizes[-1]) == (first, final)
    assert store.episodes[-1]["reward"] == rewards.max()


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 7), st.integers(1, 5))
def test_no_window_crosses_an_episodes_end(lengths, chunk_steps, window_steps):
    counter = torch.cat([100.0 * index + torch.arange(n) for index, n in enumerate(lengths)])[None]
    ended = torch.cat([torch.arange(n) == n - 1 for n in lengths])[None]
    store = store_of(window_steps, drop_ratio=0.01)
    for part in chunk_of(counter, torch.randn(counter.shape), ended, first=False).split(chunk_steps, dim=1):
        store.add(part)
    assert sorted(len(episode["reward"]) for episode in store.episodes) == sorted(lengths)
    assert len(store.starts) == sum(max(0, n - window_steps + 1) for n in lengths)
    if len(store.starts):
        assert (store.windows(50)["observation"].diff() == 1).all()


def test_an_abandoned_episode_is_not_joined_to_the_next():
    store, steps = store_of(), torch.ones(1, 2)
    store.add(chunk_of(steps, steps, torch.tensor([[False, False]])))
    store.add(chunk_of(steps, steps, torch.tensor([[False, True]])))
    assert store.steps == 2


@pytest.mark.parametrize(
    ("reward", "normalized_reward"), [([2.0, 4.0, 10.0], [0, 0.25, 1]), ([3.0, 3.0, 3.0], [0, 0, 0])]
)
def test_merit_spans_the_stored_rewards(reward, normalized_reward):
    store, reward = store_of(3), torch.tensor([reward])
    store.add(chunk_of(reward, reward, torch.tensor([[False, False, True]])))
    assert store.windows(1)["normalized_reward"].tolist() == [normalized_reward]


def test_the_references_critic_learns_the_discounted_return_by_huber():
    ppo = ElegantPPO(
        gamma=0.9, gae_lambda=0.5, value_target="monte_carlo", normalize_values=False, reward_scale=0.25
    )
    ppo.attach(RolloutDataModule("Pendulum-v1"))
    ppo.critic.output_layer.weight.data.zero_(), ppo.critic.output_layer.bias.data.fill_(0.5)
    observation = torch.zeros(1, 2, 3)
    chunk = chunk_of(observation, torch.full((1, 2), 4.0), torch.tensor([[False, True]]))
    targets = ppo.targets(chunk, observation, observation)
    assert targets["advantage"].tolist() == pytest.approx([1.175, 0.5])
    assert targets["value_target"].tolist() == pytest.approx([1.9, 1.0])
    value, target = 2 * torch.randn(2, 50)
    expected = torch.nn.functional.smooth_l1_loss(value, target, reduction="none")
    torch.testing.assert_close(clipped_value_loss(value, value, target, None, huber=True), expected)


def test_the_references_minibatches_and_density_term(tmp_path):
    flags = "--run.total_steps 4000 --model.hidden_sizes [8] --model.actor_every 2 --run.eval_every null"
    run = fit(tmp_path, "--config ppo_h/hopper", QUICK, flags, "--trainer.callbacks+ probes.Updates")
    (updates,) = next(each for each in run.trainer.callbacks if isinstance(each, Updates)).iterations
    assert ["grad_norm/actor" in metrics for _, metrics in updates] == [True, False] * 63
    assert len(updates[0][0]["rows"].unique()) < 512
    assert updates[0][1]["loss/density"] == pytest.approx(-0.20, abs=0.02)


def test_a_weight_of_zero_is_plain_ppo_and_the_term_starts_with_a_full_store(tmp_path):
    flags = [TINY["ppo_h"], "--run.total_steps 320 --run.keep_every 64 --model.h_term.min_steps 130"]
    for name, flag in {"plain": " null", "zero": ".weight 0", "on": ".weight 0.125"}.items():
        fit(tmp_path / name, *flags, f"--model.h_term{flag}")
    assert_identical(learned(tmp_path / "zero"), learned(tmp_path / "plain"))

    def stored(name, steps):
        return load(tmp_path / name / "checkpoints" / f"step-{steps}.ckpt")

    sizes = {n: 20 * len(stored("on", n)["h_term"][0]["episodes"]) for n in range(64, 321, 64)}
    start = min(steps for steps, size in sizes.items() if size >= 130)
    assert_identical(stored("on", start - 64)["state_dict"], stored("plain", start - 64)["state_dict"])
    on, plain = (stored(name, start)["state_dict"] for name in ("on", "plain"))
    assert not torch.equal(on["actor.layers.0.weight"], plain["actor.layers.0.weight"])
    assert torch.equal(on["critic.layers.0.weight"], plain["critic.layers.0.weight"])  # it has no say there


@pytest.mark.parametrize("sign", [1, -1])
def test_the_term_alone_learns_and_its_opposite_does_not(tmp_path, sign):
    model = (
        f"--model controls.HTermAlone --model.sign {sign} --model.hidden_sizes [32] --model.activation relu"
    )
    model += " --model.learning_rate 3e-3 --model.batch_size 256 --model.epochs 2 --model.max_grad_norm null"
    model += " --model.normalize_observations false --model.orthogonal_init false --model.action_bound tanh"
    data = "--data RolloutDataModule --data.env_id toy_envs:Echo-v0 --data.num_envs 64 --data.chunk_steps 32"
    run = "--seed_everything 1 --run.total_steps 61440 --run.eval_episodes 20 --run.eval_every null"
    fit(tmp_path, model, "--model.h_term.window_steps 4", data, QUICK, run)
    per_step = summary(tmp_path)["eval_return"] / 32
    assert per_step > -0.05 if sign > 0 else per_step < -1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.h_term.window_steps 600", "batch_size is only 512"),
        ("--model.h_term.drop_ratio 1", "h_term.drop_ratio must be"),
        ("--model.h_term.weight -1", "h_term.weight must be"),
        ("--model.h_term.wieght 1", "did you mean model.h_term.weight"),
        ("--model.shared_sizes [8]", "cannot share"),
    ],
)
def test_a_bad_setting(refusal, flags, message):
    assert message in refusal("fit --config ppo_h/hopper --trainer.max_steps 1", flags)
