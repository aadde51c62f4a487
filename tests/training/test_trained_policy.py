import numpy as np
import pytest

import rollforge
from rollforge.training.api import checkpoint_in
from rollforge.training.trained_policy import TrainedPolicy


def untrained(**settings):
    ppo = rollforge.PPO(hidden_sizes=(4,), orthogonal_init=False, **settings)
    ppo.attach(rollforge.RolloutDataModule("Pendulum-v1"))
    return ppo


def test_each_row_of_a_batch_has_its_own_memory():
    ppo = untrained(actor=rollforge.NetworkSettings(memory="gru", memory_size=4))
    batch, singles = TrainedPolicy(ppo), [TrainedPolicy(ppo), TrainedPolicy(ppo)]
    for step, rows in enumerate(np.random.default_rng(0).normal(size=(5, 2, 3))):
        if step == 3:
            batch.reset([False, True])
            singles[1].reset()
        expected = [policy.act(row) for policy, row in zip(singles, rows, strict=True)]
        np.testing.assert_allclose(batch.act_batch(rows), expected, atol=1e-6)
    with pytest.raises(rollforge.RollforgeError, match="remembers 2 episodes, but got 3 rows"):
        batch.act_batch(np.zeros((3, 3)))


def test_a_batch_has_any_number_of_rows_of_the_right_shape():
    policy = TrainedPolicy(untrained())
    assert [policy.act_batch(np.zeros((count, 3))).shape for count in (5, 1)] == [(5, 1), (1, 1)]
    with pytest.raises(rollforge.RollforgeError, match=r"the shape \[3\], in place of \[3, 3\]"):
        policy.act_batch(np.zeros(3))
    with pytest.raises(rollforge.RollforgeError, match="takes one observation of size 3"):
        policy.act(np.zeros((2, 3)))


def test_a_run_folder_stands_for_its_best_checkpoint_or_else_its_last(tmp_path):
    with pytest.raises(rollforge.RollforgeError, match="is no run folder"):
        checkpoint_in(tmp_path)
    (tmp_path / "checkpoints").mkdir()
    for name in ("last.ckpt", "best.ckpt"):
        (tmp_path / "checkpoints" / name).touch()
        assert checkpoint_in(tmp_path).name == name
