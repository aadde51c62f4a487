import copy

import pytest
import torch
from probes import Updates
from running import TINY, fit, last, load, summary
from tensordict import TensorDict
from tensordict.nn import ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential, TensorDictModule
from torch import nn
from torchrl.modules import TanhNormal
from torchrl.objectives import SACLoss

from rollforge import SAC, ReplayDataModule
from rollforge.common.io.metrics_file import read_metrics
from rollforge.modules.core.hooks import SampleHook


def update_counts(run):
    watcher = next(each for each in run.trainer.callbacks if isinstance(each, Updates))
    return [len(updates) for updates in watcher.iterations]


class OneCritic(nn.Module):
    def __init__(self, critics, member):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(14, 32), nn.ReLU(), nn.Linear(32, 1))
        for layer, weight, bias in zip(self.layers[::2], critics.weights, critics.biases, strict=True):
            layer.load_state_dict({"weight": weight[member].T, "bias": bias[member, 0]})

    def forward(self, observation, action):
        return self.layers(torch.cat([observation, action], -1))


def test_losses_agree_with_torchrl():
    sac = SAC(
        gamma=0.99,
        hidden_sizes=(32,),
        layer_norm=False,
        normalize_rewards=False,
        temperature=0.3,
        entropy_per_action=-1,
        critic_learning_rate=1e-12,
    )
    sac.attach(ReplayDataModule("Hopper-v5"))
    sac.configure_optimizers()
    nn.init.normal_(sac.actor.body.output_layer.weight, std=0.1)
    observation, next_observation = torch.randn(2, 64, 11)
    action, reward, terminated = torch.rand(64, 3), torch.randn(64), torch.rand(64) < 0.3
    noise, actor = torch.randn(64, 3), copy.deepcopy(sac.actor)

    class FixedNoise(TanhNormal):
        def rsample(self, sample_shape=()):
            return self.transforms[0](self.loc + self.scale * noise)

        def rsample_and_log_prob(self, sample_shape=()):
            return self.rsample(), self.log_prob(self.rsample())

    head = TensorDictModule(lambda x: (actor(x)[0], actor(x)[1].exp()), ["observation"], ["loc", "scale"])
    policy = ProbabilisticTensorDictSequential(
        head, ProbabilisticTensorDictModule(["loc", "scale"], ["action"], distribution_class=FixedNoise)
    )
    policy.module[0].register_parameter("unused", nn.Parameter(torch.zeros(1)))
    critics = [
        TensorDictModule(OneCritic(sac.critics, member), ["observation", "action"], ["state_action_value"])
        for member in range(2)
    ]
    oracle = SACLoss(policy, critics, alpha_init=0.3, target_entropy=-3, loss_function="l2")
    oracle.make_value_estimator(gamma=0.99)
    following = {"observation": next_observation, "reward": reward[:, None]}
    following |= {"terminated": terminated[:, None], "done": terminated[:, None]}
    expected = oracle(TensorDict({"observation": observation, "action": action, "next": following}, [64]))

    ours = sac.update(observation, action, reward, next_observation, terminated, torch.stack([noise, noise]))
    for name, theirs in {"critic": "qvalue", "actor": "actor", "temperature": "alpha"}.items():
        torch.testing.assert_close(ours[f"loss/{name}"], expected[f"loss_{theirs}"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("ratio", "expected"), [(0.25, [2, 3, 2, 3]), (0.1, [1, 1, 1, 1]), (7, [70] * 4)])
def test_updates_start_after_the_warm_up_at_any_ratio(tmp_path, ratio, expected):
    flags = f"--model.updates_per_step {ratio} --run.total_steps 80 --trainer.callbacks+ probes.Updates"
    assert update_counts(fit(tmp_path, TINY["sac"], flags)) == [0] * 4 + expected


@pytest.mark.parametrize(("terminate_at", "low", "high"), [(None, 9.5, 10.5), (5, 2.0, 4.1)])
def test_the_value_goes_on_past_a_time_limit_but_not_past_termination(tmp_path, terminate_at, low, high):
    flags = (
        "--data.env_id toy_envs:Counter-v0 --model.gamma 0.9 --model.learning_rate 1e-2 "
        "--model.target_rate 0.2 --model.temperature 1e-6 --model.learn_temperature false "
        "--run.total_steps 800"
    )
    sac = fit(
        tmp_path, TINY["sac"], flags, "--data.env_kwargs", {"blind": True, "terminate_at": terminate_at}
    ).model
    assert low < sac.reward_unit * sac.critics(torch.zeros(1, 2)).mean() < high


def test_no_stored_pair_spans_a_reset(tmp_path):
    run = fit(
        tmp_path, TINY["sac"], "--data.env_id toy_envs:Counter-v0 --data.num_envs 3 --run.total_steps 90"
    )
    rows = run.data.replay[:]
    assert len(rows) == 90
    assert torch.equal(rows["next_observation"], rows["observation"] + 1)
    assert not rows["terminated"].any()


@pytest.mark.parametrize("field", ["terminated", "next_observation"])
def test_no_target_reaches_past_a_step_that_a_callback_has_ended_or_replaced(tmp_path, field):
    class Rewrite:
        def on_sample(self, algorithm, batch):
            batch[field].fill_(-1)

    flags = "--data.env_id toy_envs:Counter-v0 --model.n_step 3 --run.total_steps 60"
    sac = fit(tmp_path, TINY["sac"], flags).model
    assert next(sac.batches())["reward"].max() > 2
    sac.hooks(SampleHook).append(Rewrite())
    batch = next(sac.batches())
    assert (batch["reward"] == 1).all() and (batch["discount"] == sac.gamma).all()


def test_a_resume_without_the_replay_refills_it_with_no_burst_of_updates(tmp_path, command):
    flags = "--model.updates_per_step 1 --run.total_steps 100 --run.save_replay false --run.log_every 10"
    fit(tmp_path / "a", TINY["mbpo"], flags)
    assert "replay" not in load(last(tmp_path / "a"))
    resume = ["--ckpt_path", last(tmp_path / "a"), "--run.total_steps 160"]
    run = fit(tmp_path / "b", *resume, "--trainer.callbacks+ probes.Updates")
    assert update_counts(run) == [0, 0, 0, 0, 10, 10]
    assert not run.data.warming_up
    assert "has no replay, so the policy refills it" in command("fit", *resume)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data.env_id CartPole-v1"], "needs continuous actions"),
        (["--data.env_id toy_envs:Bounds-v0 --data.env_kwargs", '{"high":[1,.inf]}'], "finite action bounds"),
        (
            ["--data.env_id toy_envs:Bounds-v0 --data.env_kwargs", {"high": [1, 3.4e38]}],
            "finite action bounds",
        ),
        (["--data.capacity 1e13"], "of memory is free: lower data.capacity"),
        (["--data rollforge.RolloutDataModule"], "learns from a replay"),
        (["--model.updates_per_step 0"], "updates_per_step must be above 0"),
        (["--model rollforge.MBSAC --trainer.callbacks Timer"], "MBSAC needs one world model"),
    ],
)
def test_is_refused_at_start_up(refusal, flags, message):
    assert message in refusal("fit --config sac/pendulum", *flags)


def test_learns_the_point_mass(tmp_path):
    flags = "--data.env_id rollforge/PointMass-v0 --model.gamma 0.9 --model.learning_rate 3e-3"
    flags += " --model.target_rate 0.05 --model.batch_size 64 --run.total_steps 1500"
    fit(tmp_path, "--config sac/pendulum", flags)
    assert read_metrics(tmp_path / "metrics.csv")[0]["eval_return"] < -50
    assert summary(tmp_path)["eval_return"] >= -20
