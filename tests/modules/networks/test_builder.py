"""Observation groups and the `actor` and `critic` settings, under every algorithm."""

import gymnasium as gym
import numpy as np
import own_algorithms
import probes
import pytest
import torch
from running import TINY, TINY_GOALS, TRUST, fit, last, load

import rollforge
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.spaces.groups import Group
from rollforge.modules.networks.builder import build_network, memory_shape, unroll

ROBOT = "--data.env_id toy_envs:Robot-v0 --run.total_steps 70 --run.eval_every null"
OWN = "--model.actor.inputs [camera,arm.joints] --model.actor.encoders.camera eye.Eye"
OWN += " --model.actor.body own_algorithms.Body"
PRIVILEGED = "--model.critic.inputs [true_state] --model.critic.encoders.true_state own_algorithms.Summary"
PRIVILEGED += " --model.critic.body own_algorithms.Body"
DDPG = f"--model DDPG --data ReplayDataModule {TINY_GOALS} --data.warmup_steps 20 --model.updates_per_chunk 1"


def test_a_dicts_keys_name_its_groups_and_each_is_found_by_its_name():
    factory = factory_for("toy_envs:Robot-v0", {})
    assert factory.spec.groups == (
        Group("arm.joints", (3,), "float32", -2, 3),
        Group("arm.gripper", (2,), "float32", 0, 1),
        Group("true_state", (2, 2), "float32", -1, 1),
        Group("camera", (3, 8, 10), "uint8", 0, 255),
    )
    raw, flat = gym.make("Robot-v0").reset(seed=4)[0], factory.make(1).reset(4)[0]
    assert factory.spec.group(flat, "camera").tolist() == raw["camera"].transpose(2, 0, 1).ravel().tolist()
    assert factory.spec.group(flat, "true_state") == pytest.approx(raw["true_state"].ravel())
    assert factory.spec.group(flat, "arm.gripper").argmax() == raw["arm"]["gripper"]


@pytest.mark.parametrize(
    "flags",
    [
        f"{TINY['ppo']} {PRIVILEGED} --model.actor.memory lstm --model.critic.memory none",
        f"{TINY['sac']} {PRIVILEGED} --model.normalize_observations true",
        f"{DDPG} {PRIVILEGED} --model.n_step 2",
        f"{TINY['r2d2']} --data.env_kwargs.discrete true --model.actor.memory gru",
    ],
    ids=["ppo", "sac", "ddpg", "r2d2"],
)
def test_own_networks_train_and_the_export_takes_only_what_the_actor_reads(tmp_path, command, flags):
    model = fit(tmp_path / "a", flags, ROBOT, OWN).model
    moments = {
        name: own for each in model.trainer.optimizers for name, own in each.state_dict()["state"].items()
    }
    theirs = [name for name in moments if ".module." in name or ".bodies." in name]
    assert len(theirs) >= 4 and all(moments[name]["exp_avg_sq"].any() for name in theirs)

    output = command("export --out policy.pt2", TRUST, "--ckpt_path", last(tmp_path / "a"))
    assert "observation.camera: uint8 [batch, 8, 10, 3]" in output
    assert "true_state" not in output and "gripper" not in output
    policy, exported = (
        rollforge.load_policy(last(tmp_path / "a"), TRUST.split()[1::2]),
        torch.export.load("policy.pt2"),
    )
    memory = [torch.zeros(1, *shape) for shape in model.exported_inputs().values()]
    for seed in range(5):
        raw = gym.make("Robot-v0").reset(seed=seed)[0]
        inputs = torch.tensor(raw["arm"]["joints"][None]).float(), torch.tensor(raw["camera"][None])
        policy.reset()
        np.testing.assert_allclose(exported.module()(*inputs, *memory)[0][0], policy.act(raw), atol=1e-5)


@pytest.mark.parametrize(
    "flags", [f"{TINY['sac']} --model.normalize_observations true", DDPG], ids=["sac", "ddpg"]
)
def test_a_single_image_is_replayed_as_bytes_and_goes_through_convolutions(tmp_path, flags):
    camera = [{"wrapper": "toy_envs.CameraOnly"}]
    run = fit(tmp_path, flags, ROBOT, "--run.total_steps 50 --data.wrappers", camera)
    assert run.data.replay[:]["observation"].dtype == torch.uint8
    assert any("convolutions" in name for name in run.trainer.optimizers[0].names)


def test_mbsac_takes_a_body_too(tmp_path):
    model = fit(tmp_path, TINY["mbsac"], "--run.total_steps 60 --model.critic.body own_algorithms.Body").model
    first, second = (body[0].weight for body in model.critics.bodies)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(("memory", "oracle"), [("gru", torch.nn.GRU), ("lstm", torch.nn.LSTM)])
def test_a_memory_agrees_with_torchs_layer_and_forgets_where_an_episode_starts(memory, oracle):
    network = build_network([Group("x", (3,))], rollforge.NetworkSettings(memory=memory), 2, [5])
    inputs, is_first = torch.randn(4, 7, 3), torch.zeros(4, 7, dtype=torch.bool)
    is_first[:, 4] = True
    outputs, _ = unroll(network, inputs, torch.zeros(4, *memory_shape(network)), is_first)
    assert isinstance(network.memory, oracle)
    expected = torch.cat([network.head(network.memory(part)[0]) for part in inputs.split(4, dim=1)], dim=1)
    torch.testing.assert_close(outputs, expected)


def test_a_frozen_layer_stays_as_it_is_and_a_body_may_gain_an_argument(tmp_path, refusal):
    flags = [TINY["ppo"], "--model.actor.body own_algorithms.Pretrained --run.resume auto --run.dir a"]
    before = fit(None, *flags, "--run.total_steps 64").model.actor.bodies[0]
    stored = load(last(tmp_path / "a"))
    del stored["rollforge"]["config"]["model"]["init_args"]["actor"]["body"]["init_args"]["gain"]
    torch.save(stored, last(tmp_path / "a"))
    assert "model.actor.body.gain cannot change" in refusal("fit", *flags, "--model.actor.body.gain 2")
    after = fit(None, *flags, "--run.total_steps 128").model.actor.bodies[0]
    assert [torch.equal(old.weight, new.weight) for old, new in zip(before, after, strict=True)] == [
        True,
        False,
    ]


def test_live_encoders_and_callbacks_all_arrive():
    first, second = probes.Updates(), probes.Updates()
    settings = {
        "data.env_id": "toy_envs:Robot-v0",
        "data.chunk_steps": 8,
        "model.batch_size": 8,
        "model.epochs": 1,
    }
    settings |= {"run.total_steps": 8, "run.eval_episodes": 1, "trainer.callbacks": [first]}
    settings |= {"trainer.callbacks+": second, "model.actor.encoders": {"arm.joints": own_algorithms.Summary}}
    assert (
        "trunk.of_arm:joints.module.weight"
        in load(last(rollforge.fit("ppo/pendulum", settings)))["state_dict"]
    )
    assert first.iterations and second.iterations


def test_elu_and_a_critic_of_another_size(tmp_path):
    flags = "--model.activation elu --model.critic.hidden_sizes [5] --run.total_steps 64"
    critic, x = fit(tmp_path, TINY["ppo"], flags).model.critic, torch.randn(9, 3)
    torch.testing.assert_close(critic(x), critic.layers[1](torch.nn.functional.elu(critic.layers[0](x))))
    assert critic.layers[0].out_features == 5


def test_an_export_carries_the_state_of_a_users_own_recurrent_policy(tmp_path, command):
    flags = "--data RolloutDataModule --data.env_id Pendulum-v1 --data.chunk_steps 4 --run.total_steps 32"
    fit(
        tmp_path / "a",
        flags,
        "--run.eval_episodes 1 --trainer.accelerator cpu --model own_algorithms.Averaging",
    )
    assert "output next_state" in command(
        "export --out policy.pt2", TRUST, "--ckpt_path", last(tmp_path / "a")
    )
    policy, step = (
        rollforge.load_policy(last(tmp_path / "a"), [own_algorithms.__name__]),
        torch.export.load("policy.pt2"),
    )
    state = torch.zeros(1, 3)
    for observation in torch.randn(4, 1, 3):
        action, state = step.module()(observation, state)
        np.testing.assert_allclose(action[0], policy.act(observation[0].numpy()), atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "flags", "message"),
    [
        ("ppo", "--model.actor.inputs [joint]", "no group joint, only arm.joints, arm.gripper, true_state"),
        ("ppo", "--model.critic.encoders.arm eye.Eye", "no group arm,"),
        ("ppo", "--model.actor.inputs [arm] --model.shared_sizes [4]", "shared_sizes needs"),
        ("ppo", "--model.actor.body own_algorithms.Broken", "the body, made with in_features="),
        (
            "ppo",
            "--model.actor.encoders.true_state eye.Eye",
            "the encoder of true_state, made with shape=(2, 2)",
        ),
        ("mbpo", "", "a world model does not take image observations"),
        ("r2d2", "--model.actor.memory gru --model.critic.memory lstm", "give memory only once"),
    ],
)
def test_a_network_that_cannot_be_built_is_refused(refusal, algorithm, flags, message):
    assert message in refusal("fit", TINY[algorithm], ROBOT, flags)


def test_a_network_cannot_change_on_a_resume(tmp_path, refusal):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    message = refusal("fit --model.actor.hidden_sizes [3] --ckpt_path", last(tmp_path / "a"))
    assert "model.actor cannot change on a resume" in message
