import numpy as np
import pytest
from resumed_envs import Arm

from rollforge.envs.factories.selection import factory_for

ACTION = np.zeros((1, 1), np.float32)


def played(name, steps, count=1, **options):
    """Return envs that have taken some steps, and new ones as a resume has them."""
    factory = factory_for(f"resumed_envs:{name}-v0", options)
    original, resumed = factory.make(1), factory.make(count)
    original.reset(0), resumed.reset(0)
    for _ in range(steps):
        original.step(ACTION)
    return original, resumed


@pytest.mark.parametrize("noisy_from", [0, 3])
def test_a_replay_stops_at_the_first_step_that_differs(noisy_from):
    original, resumed = played("Arm", 20, noisy_from=noisy_from)
    Arm.sent.clear()
    assert not resumed.load_state_dict(original.state_dict())
    assert len(Arm.sent) == noisy_from


@pytest.mark.parametrize("steps", [0, 1, 3, 4, 11])
def test_a_curriculum_goes_on_exactly(steps):
    original, resumed = played("Curriculum", steps)
    assert resumed.load_state_dict(original.state_dict())
    for _ in range(7):
        np.testing.assert_equal(resumed.step(ACTION), original.step(ACTION))
    first, second = (each._envs[0].env.unwrapped for each in (original, resumed))
    assert first.visits.sum() == steps + 7
    np.testing.assert_equal(second.visits, first.visits)


@pytest.mark.parametrize(("count", "noisy"), [(1, True), (2, False)], ids=["noise", "more envs"])
def test_a_curriculum_goes_on_where_its_episode_cannot(count, noisy):
    original, resumed = played("Curriculum", 10, count, noisy=noisy)  # in its fourth episode
    assert not resumed.load_state_dict(original.state_dict())
    resumed.reset(1)
    assert resumed.step(ACTION.repeat(count, 0)).reward.tolist() == [5] * count


def test_a_curriculum_goes_on_in_a_batch():
    original, resumed = played("Curriculum", 2, vectorization_mode="sync")
    original.reset(0), original.reset(0)
    assert not resumed.load_state_dict(original.state_dict())
    resumed.reset(1)
    assert resumed.step(ACTION).reward.tolist() == [4]


def test_an_env_that_rejects_its_old_handles_is_played_again_without_them():
    original, resumed = played("Handles", 10)
    assert resumed.load_state_dict(original.state_dict())
    np.testing.assert_equal(resumed.step(ACTION), original.step(ACTION))
