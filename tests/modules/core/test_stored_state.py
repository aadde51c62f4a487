"""State that is kept by name, and networks that behave differently while they learn."""

import dataclasses

import numpy as np
import own_algorithms
import pytest
import torch
from running import TINY, assert_identical, fit, last, learned, load

import rollforge
from rollforge.common.migrations.formats import current_version, migrate
from rollforge.modules.core.targets import move_target

OWN = "--data RolloutDataModule --data.env_id Pendulum-v1 --data.num_envs 2 --data.chunk_steps 8"
OWN += " --run.eval_episodes 1 --trainer.accelerator cpu --trainer.logger false --model own_algorithms.Twins"
RESUME = "--run.trust own_algorithms --run.total_steps 96 --ckpt_path"


def as_format_1(path):
    stored = load(path)
    (state,) = stored["optimizer_states"]
    flat = {
        k: torch.cat([own[k].flatten() for own in state["state"].values()]) for k in ("exp_avg", "exp_avg_sq")
    }
    group = state["param_groups"][0]
    stored["optimizer_states"] = [{"param_groups": [{"lr": group.pop("lr")}], "state": {0: flat | group}}]
    stored["rollforge"]["format"] = 1
    torch.save(stored, path)


@pytest.mark.parametrize("kind", ["ours", "format 1", "torch"])
def test_each_parameter_gets_its_own_moments_after_layers_are_declared_in_another_order(
    tmp_path, monkeypatch, kind
):
    flags = f"{OWN} --model.torch_adam {str(kind == 'torch').lower()}"
    fit(tmp_path / "whole", flags, "--run.total_steps 96")
    fit(tmp_path / "cut", flags, "--run.total_steps 48")
    if kind == "format 1":
        as_format_1(last(tmp_path / "cut"))
    monkeypatch.setattr(own_algorithms.Twins, "order", ("second", "first"))
    fit(None, RESUME, last(tmp_path / "cut"))
    assert next(iter(learned(tmp_path / "cut")[0])) == "second.weight"
    assert_identical(learned(tmp_path / "cut")[0], learned(tmp_path / "whole")[0])


def test_a_new_field_in_a_nested_setting_has_its_default_on_a_resume(tmp_path, refusal):
    fit(tmp_path / "a", OWN, "--run.total_steps 48")
    stored = load(last(tmp_path / "a"))
    assert stored["rollforge"]["config"]["model"]["init_args"]["shape"].pop("gain") == 1
    torch.save(stored, last(tmp_path / "a"))
    message = refusal("fit", RESUME, last(tmp_path / "a"), "--model.shape.gain 2")
    assert "model.shape.gain cannot change on a resume: the checkpoint has 1.0" in message
    assert dataclasses.asdict(fit(None, RESUME, last(tmp_path / "a")).model.shape) == {
        "bias": True,
        "gain": 1,
    }


def test_dropout_and_batch_norm_rest_in_evaluation_in_a_loaded_policy_and_in_an_export(tmp_path, command):
    flags = [TINY["ppo"], "--model own_algorithms.RegularizedPPO --run.total_steps 256"]
    model = fit(tmp_path / "often", *flags, "--run.eval_every 64").model
    fit(tmp_path / "once", *flags, "--run.eval_every null")
    assert_identical(learned(tmp_path / "often"), learned(tmp_path / "once"))
    assert model.actor.training and model.actor[1].num_batches_tracked == 4 * 2 * 2  # in updates alone

    command("export --out policy.pt2 --run.trust own_algorithms --ckpt_path", last(tmp_path / "often"))
    policy, observations = (
        rollforge.load_policy(last(tmp_path / "often"), ["own_algorithms"]),
        torch.randn(5, 3),
    )
    expected = model.to_env(model.eval().greedy(observations).detach().numpy())
    np.testing.assert_allclose([policy.act(each) for each in observations.numpy()], expected, atol=1e-6)
    np.testing.assert_allclose(torch.export.load("policy.pt2").module()(observations)[0], expected, atol=1e-6)


def test_a_target_network_follows_buffers_too():
    target, online = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1)
    online(torch.tensor([[10.0], [30.0]]))
    online.weight.data.fill_(3)
    move_target(target, online, rate=0.25)
    assert (target.weight.item(), target.running_mean.item(), target.num_batches_tracked) == (1.5, 2, 1)


def test_a_resume_into_a_new_folder_first_saves_the_generators_that_it_was_given(tmp_path, monkeypatch):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    monkeypatch.setattr(rollforge.PPO, "learn", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path / "b", "--run.total_steps 128 --ckpt_path", last(tmp_path / "a"))
    assert_identical(*(load(last(tmp_path / name))["rollforge"]["generators"][0]["own"] for name in "ab"))


@pytest.mark.parametrize("version", [0, "1", None, True, current_version("episode") + 1])
def test_an_unknown_format_version_is_refused(version):
    with pytest.raises(rollforge.RollforgeError, match=r"a\.npz .*format version"):
        migrate("episode", {"format": version}, "a.npz")
