import batch_envs
import numpy as np
import pytest
import torch
from running import TINY, fit, last, metrics, summary
from tensordict import TensorDict

import rollforge
from rollforge.envs.base import EnvError
from rollforge.envs.factories.selection import factory_for

SHORT = f"{TINY['ppo']} --run.total_steps 64 --data.env_id"


def test_the_steps_are_those_of_torchrls_own_rollout():
    envs, oracle = factory_for("batch_envs:TorchPendulum-v0", {}).make(3), batch_envs.stacked_pendulum()
    oracle.set_seed(4)
    torque = torch.tensor([[-1.0], [0.5], [2.0]])

    def push(data: TensorDict) -> TensorDict:
        return data.set("action", torque)

    start = oracle.reset(TensorDict(batch_size=[3]))
    expected = oracle.rollout(
        16, push, trust_policy=True, auto_reset=False, tensordict=start, break_when_any_done=False
    )
    envs.reset_tensors(4)
    assert envs.spec.max_episode_steps == 7
    for after in expected["next"].unbind(1):
        step = envs.step_tensors(torque)
        assert torch.equal(envs.spec.group(step.next_observation, "th")[:, 0], after["th"])
        assert torch.equal(step.reward, after["reward"][:, 0])
        assert torch.equal(step.truncated, after["truncated"][:, 0]) and not step.terminated.any()


def test_it_is_collected_on_tensors_with_its_numbers_and_leaves_the_global_generator_alone(
    tmp_path, monkeypatch
):
    monkeypatch.delattr("rollforge.datamodules.collector.means_per_step")  # which chunks of arrays need
    fit(tmp_path, SHORT, "batch_envs:TorchClocks-v0 --data.env_kwargs.length 4")
    row = metrics(tmp_path)[-1]
    assert [row[name] for name in ("info/t", "episode_return", "eval_return", "eval_success")] == [
        2.5,
        4,
        4,
        1,
    ]
    envs, before = factory_for("batch_envs:TorchClocks-v0", {}).make(2), torch.get_rng_state()
    assert not np.array_equal(envs.reset(1), envs.reset(2)) and np.array_equal(envs.reset(1), envs.reset(1))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("algorithm", "discrete"), [("ppo", False), ("r2d2", True)])
def test_a_camera_a_mask_and_every_kind_of_action(tmp_path, algorithm, discrete):
    flags = (
        f"--run.total_steps 64 --data.env_id batch_envs:TorchRobot-v0 --data.env_kwargs.discrete {discrete}"
    )
    spec = fit(tmp_path, TINY[algorithm], flags).model.spec
    assert spec.action_mask == "observation" and spec.groups[-1].shape == (3, 8, 10)
    assert summary(tmp_path)["eval_return"] == 4
    env, policy = batch_envs.TorchRobot(discrete), rollforge.load_policy(last(tmp_path), ["batch_envs"])
    for _ in range(10):
        action = policy.act(env.reset().numpy())
        assert (action if discrete else action["grip"]) != env.forbidden


def test_a_mask_that_allows_nothing_stops_the_run(refusal):
    flags = "batch_envs:TorchRobot-v0 --data.env_kwargs.blocked true"
    assert "allows no action" in refusal("fit", SHORT, flags, writes=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("TorchClocks-v0 --data.env_kwargs.fault vector", "one number as its reward"),
        ("TorchClocks-v0 --data.env_kwargs.fault mask", "in its observation_spec, as action_mask"),
        ("TorchClocks-v0 --data.wrappers [gymnasium.wrappers.ClipAction]", "TorchRL's transforms"),
        ("TorchNormalized-v0", "VecNormV2, which is part of"),
    ],
)
@pytest.mark.filterwarnings("ignore:Support of VecNormV2")
def test_what_cannot_work_is_refused_before_the_run(refusal, flags, message):
    assert message in refusal("fit", SHORT, f"batch_envs:{flags}")


def test_an_env_that_raises_shows_its_own_frames_alone():
    envs = factory_for("batch_envs:TorchClocks-v0", {"fault": "raise"}).make(1)
    envs.reset(0)
    with pytest.raises(EnvError, match="TorchClocks-v0, at its step 3, raised KeyError") as caught:
        for _ in range(3):
            envs.step(np.zeros((1, 1)))
    assert str(caught.value).count("File") == 1


def test_a_batch_of_the_users_own_may_be_closed_before_it_has_started():
    factory = factory_for("batch_envs:TorchSerial-v0", {})
    factory.try_two()
    assert factory.offered_masks == {"observation": 12}


def test_an_env_object_is_refused_since_evaluation_needs_its_own():
    with pytest.raises(rollforge.RollforgeError, match="a function that returns a new env"):
        rollforge.fit("ppo/pendulum", {"data.env_id": batch_envs.TorchClocks(2)})
