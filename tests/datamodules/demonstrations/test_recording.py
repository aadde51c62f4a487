import numpy as np
import pytest

import rollforge
from rollforge.datamodules.demonstrations.recording import record


def test_the_random_choices_of_a_mixed_action_are_uniform_and_recorded_as_taken():
    data, ppo = rollforge.RolloutDataModule("odd_envs:Mixed-v0"), rollforge.PPO()
    ppo.attach(data)
    (episode,) = record(data, ppo, 1, 0, "noisy", noise=1.0)
    assert episode.actions[:, 1].tolist() == episode.rewards.tolist()
    assert np.bincount(episode.rewards.astype(int)) == pytest.approx([200] * 3, abs=40)
