"""Runs that earlier releases stored act, score, export and resume. The archives never change.

`freeze.py` made the `.tar.xz` files, and the two `.zip` files hold format 1. Weights and replays are compared
by their values, so that a migration is free to rename and rearrange them.
"""

import copy
from unittest import mock

import pytest
import torch
from archives import MODULES, TRUST, expected_of, runs_in, unpack
from lightning.pytorch import Callback
from running import config, last, launch, load, metrics, summary
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map

import rollforge
from rollforge.common.io import stored_file
from rollforge.training.console import prepare_console
from rollforge.training.run import Run

FIRST_RELEASE = "ppo ppo_h sac mbpo mbsac r2d2 ngu ppo_rnd trex her her_sac dex a2c heater ppo_pixels"
FIRST_RELEASE += " r2d2_pixels hopper ddpg"
RUNS = {
    "format-1": ["ppo_h", "mbpo", "ngu", "her", "trex", "ranks"],
    "release-0.1.0": FIRST_RELEASE.split(),
    "format-2": runs_in("format-2"),
    "format-3": runs_in("format-3"),
}
QUICK = {
    "format-1": ["ppo_h", "mbpo", "ngu", "her"],
    "format-2": ["hopper", "sac", "r2d2_pixels", "her_sac", "trex", "heater"],
    "format-3": [name for name in RUNS["format-3"] if name not in ("atari", "ppo_pixels", "ppo_choices")],
}
QUICK_EXPORTS = {"format-3": ["ppo_memory", "ppo_masks", "sac_camera", "ngu", "her", "quadruped"]}


def cases(archives, quick):
    return [
        pytest.param(archive, name, marks=() if name in quick.get(archive, ()) else pytest.mark.slow)
        for archive in archives
        for name in RUNS[archive]
    ]


def as_arrays(value):
    return tree_map(lambda leaf: leaf.numpy()[()], value)


@pytest.mark.parametrize(("archive", "name"), cases(RUNS, QUICK))
def test_a_stored_run_scores_what_it_did(tmp_path, command, archive, name):
    folder = unpack(archive, name)
    command("test --run.dir t", TRUST, "--ckpt_path", last(folder))
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(summary(folder)["eval_return"], rel=1e-3)


@pytest.mark.parametrize(("archive", "name"), cases(["format-2", "format-3"], QUICK_EXPORTS))
def test_a_stored_policy_acts_and_exports_as_it_did(command, archive, name):
    checkpoint, expected = last(unpack(archive, name)), expected_of(archive, name)
    policy = rollforge.load_policy(checkpoint, MODULES)
    mask = [True] * 9 if name == "ppo_masks" else None
    for observation, action in zip(expected["observations"], expected["actions"], strict=True):
        found = tree_leaves(policy.act(as_arrays(observation), 0.5, mask))
        assert found == [pytest.approx(each, abs=1e-4) for each in tree_leaves(as_arrays(action))]
    command("export --out policy.pt2", TRUST, "--ckpt_path", checkpoint)
    inputs, outputs = expected["export"]
    program = torch.export.load("policy.pt2")
    if name == "ngu":  # its export has since come to compute the bonus, which the release took as an input
        assert len(program.example_inputs[0]) == len(inputs) - 1
        return
    found = program.module()(*inputs)
    torch.testing.assert_close(list(found), outputs, atol=1e-4, rtol=1e-3)


class Watch(Callback):
    """Notes the state that a resumed run starts from, and the transitions that it then learns from."""

    def __init__(self):
        self.fresh, self.sampled = [], []

    def on_train_start(self, trainer, pl_module):
        data = trainer.datamodule
        self.counters = data.env_steps, trainer.global_step
        self.is_warming_up = getattr(data, "warming_up", False)
        replay = data.replay_state_dict() if hasattr(data, "replay_state_dict") else {}
        self.state = copy.deepcopy(
            {
                "state_dict": pl_module.state_dict(),
                "optimizer_states": [each.state_dict() for each in trainer.optimizers],
                "callbacks": [each.state_dict() for each in trainer.callbacks],
                "replay": replay,
            }
        )

    def on_chunk(self, algorithm, chunk):
        self.fresh.append(chunk.clone())

    def on_sample(self, algorithm, batch):
        self.sampled.append(batch.clone())


def resume(folder, steps):
    prepare_console()
    watch = Watch()
    flags = f"--run.total_steps {steps} --trainer.devices 1"
    run = Run(config(TRUST, flags, "--ckpt_path", last(folder)))
    run.trainer.callbacks.append(watch)
    run.train()
    return watch


def fingerprint(tensor):
    return tensor.detach().double().numpy().tobytes()


def tensors_in(state, names=()):
    """Return the tensors of a state, or only those under one of `names`."""
    return [
        leaf
        for path, leaf in tree_flatten_with_path(state)[0]
        if isinstance(leaf, torch.Tensor) and (not names or any(getattr(x, "key", 0) in names for x in path))
    ]


def moments_in(state):
    """Return each moment with its weight's value, since names may change."""
    return {
        (fingerprint(state["state_dict"][name]), *map(fingerprint, tensors_in(moments)))
        for optimizer in state["optimizer_states"]
        for name, moments in optimizer["state"].items()
    }


def values_in(state, *names):
    return {value for tensor in tensors_in(state, names) for value in tensor.float().unique().tolist()}


def require_restored(stored, restored):
    weights = {*map(fingerprint, restored["state_dict"].values())}
    assert [name for name, each in stored["state_dict"].items() if fingerprint(each) not in weights] == []
    networks = {*map(fingerprint, tensors_in(restored["callbacks"]))}
    assert {*map(fingerprint, tensors_in(stored["callbacks"], ["network"]))} <= networks
    for part in ("optimizer_states", "callbacks"):
        assert values_in(stored[part], "exp_avg", "exp_avg_sq") <= values_in(restored[part])
    if stored["rollforge"]["format"] > 1:
        assert moments_in(stored) <= moments_in(restored)
    if "replay" in stored:
        actions = values_in(stored["replay"]["data"], "action")
        assert actions and actions <= values_in(restored["replay"])


def transitions(batches):
    """Return each row's observation, action and next observation as one value."""
    found = set()
    for batch in batches:
        rows = batch["action"].shape[:-1].numel()
        fields = [
            batch[name].reshape(rows, -1).float() for name in ("observation", "action", "next_observation")
        ]
        found |= {*map(fingerprint, torch.cat(fields, 1))}
    return found


@pytest.mark.parametrize(("archive", "name"), cases(RUNS, QUICK))
def test_a_stored_run_resumes_whole(capsys, archive, name):
    folder = unpack(archive, name)
    stored, history = load(last(folder)), metrics(folder)
    steps = stored["rollforge"]["env_steps"]
    watch = resume(folder, steps + 30)

    output = capsys.readouterr().out
    assert f"Resuming at env step {steps}" in output
    assert [x for x in ("no replay", "new episodes", "task has changed") if x in output] == []
    assert watch.counters == (steps, stored["global_step"])
    assert not watch.is_warming_up
    require_restored(stored, watch.state)
    assert metrics(folder)[: len(history)] == history
    after = load(last(folder))
    assert after["rollforge"]["env_steps"] >= steps + 30
    assert len(moments_in(after) & moments_in(watch.state)) < len(moments_in(after)) / 2

    if archive in ("format-2", "format-3") and name in ("sac", "sac_frames", "sac_camera", "xqc", "td3"):
        earlier, sampled = (
            transitions([expected_of(archive, name)["transitions"]]),
            transitions(watch.sampled),
        )
        assert sampled <= earlier | transitions(watch.fresh)
        assert len(sampled & earlier) > 20


@pytest.mark.parametrize("part", ["state_dict", "optimizer_states", "replay"])
def test_that_comparison_notices_what_is_lost(part):
    stored = load(last(unpack("format-3", "sac")))
    require_restored(stored, stored)
    lost = tree_map(lambda leaf: leaf * 0 if isinstance(leaf, torch.Tensor) else leaf, stored[part])
    with pytest.raises(AssertionError):
        require_restored(stored, stored | {part: lost})


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["release-0.1.0", "format-2", "format-3"])
def test_each_rank_of_a_stored_run_gets_its_own_shard_back(archive):
    folder = unpack(archive, "ranks")
    before = [load(folder / f"checkpoints/replay-120-rank{rank}.pt")["replay"] for rank in (0, 1)]
    result = launch("fit --run.total_steps 160 --ckpt_path", last(folder))
    assert (result.returncode, result.stderr) == (0, "")
    for rank, earlier in enumerate(before):
        later = load(folder / f"checkpoints/replay-160-rank{rank}.pt")["replay"]
        assert values_in(earlier, "action") < values_in(later)


def test_a_run_on_a_subclass_of_the_quadruped_keeps_its_task(tmp_path, command):
    type("Dog", (rollforge.Quadruped,), {}).register("StoredDog-v0")
    folder = unpack("format-3", "quadruped")
    checkpoint = torch.load(last(folder))
    checkpoint["rollforge"]["config"]["data"]["init_args"]["env_id"] = "StoredDog-v0"
    torch.save(checkpoint, last(folder))
    command("test --run.dir t", TRUST, "--ckpt_path", last(folder))
    assert summary(tmp_path / "t")["eval_return"] == pytest.approx(summary(folder)["eval_return"], rel=1e-3)


def test_stored_convolutions_go_on_without_the_edges_that_they_never_saw(tmp_path, command):
    """No archive has a size that the strides miss, so a run is made here as a release would have made it."""
    assert stored_file.load(last(unpack("format-2", "r2d2_pixels")))["rollforge"]["spec"]["crops_images"]
    with mock.patch("rollforge.modules.networks.encoder._margin", return_value=0):
        command(
            "fit --config ppo/pong --data.env_kwargs.screen_size 42 --data.num_envs 1",
            "--data.chunk_steps 16 --model.batch_size 16 --run.total_steps 16 --run.dir a",
            "--run.eval_episodes 0",
        )
    checkpoint = load(last(tmp_path / "a"))
    checkpoint["rollforge"]["spec"]["crops_images"] = True
    stored_file.save(checkpoint, last(tmp_path / "a"))
    for steps in (32, 48):
        command(f"fit --run.total_steps {steps} --ckpt_path", last(tmp_path / "a"))
    assert summary(tmp_path / "a")["env_steps"] == 48
