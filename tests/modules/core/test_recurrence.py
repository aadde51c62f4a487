import pytest
from probes import Updates
from running import TINY, fit, summary

RECALL = "--config ppo/recall --run.eval_episodes 200"


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_replayed_sequences_give_what_acting_gave_across_resets(tmp_path, memory):
    flags = (
        f"--model.actor.memory {memory} --data.env_kwargs.max_episode_steps 7 --model.orthogonal_init false"
    )
    flags += " --run.total_steps 128 --model.value_clip 1e-6 --trainer.callbacks+ probes.Updates"
    run = fit(tmp_path, TINY["ppo"], flags, "--model.normalize_values false")
    for iteration in next(each for each in run.callbacks if isinstance(each, Updates)).iterations:
        tensors, metrics = iteration[0]
        assert tensors["is_first"][tensors["rows"]].view(-1, 16)[:, 1:].any() and tensors["state"].any()
        assert metrics["kl"] == pytest.approx(0, abs=1e-7)
        error = (tensors["old_value"] - tensors["value_target"])[tensors["rows"]]
        assert metrics["loss/value"] == pytest.approx(error.square().mean().item() / 2, rel=1e-5)


@pytest.mark.parametrize(("memory", "low", "high"), [("gru", 0.95, 1), ("none", 0, 0.65)])
def test_recall_needs_a_memory(tmp_path, memory, low, high):
    fit(tmp_path, RECALL, "--model.actor.memory", memory)
    assert low <= summary(tmp_path)["eval_success"] <= high


@pytest.mark.parametrize(
    ("algorithm", "flags", "message"),
    [("ppo", "--model.sequence_steps 5", "must divide both"), ("ppo_h", "", "cannot have a memory")],
)
def test_a_refusal(refusal, algorithm, flags, message):
    assert message in refusal("fit", TINY[algorithm], "--model.actor.memory gru", flags)
