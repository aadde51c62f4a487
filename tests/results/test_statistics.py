import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollforge.results.statistics import (
    bootstrap,
    interquartile_mean,
    mean,
    mean_band,
    pooled_interquartile_mean,
    profile,
    profile_band,
    variance_ratio,
)


def test_the_interquartile_mean_drops_the_outer_quarters():
    assert interquartile_mean(np.array([1000, 1, 2, 3, 4, 5, 6, -1000])) == 3.5
    assert interquartile_mean(np.array([1, 2, 9])) == 4


def test_the_interval_of_a_large_samples_mean_is_the_normal_one():
    scores = np.random.default_rng(1).normal(size=400)
    radius = 1.96 * scores.std() / 20
    assert bootstrap(mean, scores) == pytest.approx(
        (scores.mean() - radius, scores.mean() + radius), abs=0.005
    )


def test_the_variance_ratios_interval_covers_the_truth_and_excludes_one():
    narrow, wide = np.random.default_rng(2).normal(size=(2, 100)) * [[1], [2]]
    low, high = bootstrap(variance_ratio, narrow, wide)
    assert low < 0.25 < high < 1


@given(st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=8))
def test_an_interval_lies_within_the_scores_in_any_order(scores):
    low, high = bootstrap(interquartile_mean, np.array(scores))
    assert min(scores) - 1e-6 <= low <= high <= max(scores) + 1e-6
    assert (low, high) == bootstrap(interquartile_mean, np.array(scores[::-1]))


def test_a_band_is_each_rows_own_interval():
    scores = np.random.default_rng(1).normal(size=(4, 7))
    assert pytest.approx(np.array([bootstrap(mean, row) for row in scores])) == mean_band(scores).T


def test_the_statistics_across_tasks_are_those_that_rliable_gives():
    """These values are from rliable 1.2.0's `get_interval_estimates` and `create_performance_profile`."""
    tasks = np.array(
        [
            [0.10, 0.35, 0.22, 0.48, 0.03, 0.29],
            [0.92, 0.61, 1.30, 0.75, 0.88, 1.05],
            [0.45, 0.52, 0.05, 0.66, 0.39, 0.81],
        ]
    )
    assert pooled_interquartile_mean(*tasks) == pytest.approx(0.531)
    assert bootstrap(pooled_interquartile_mean, *tasks) == pytest.approx((0.416, 0.632), abs=0.005)
    thresholds = np.array([0, 0.25, 0.5, 0.75, 1])
    assert 18 * profile(thresholds, *tasks) == pytest.approx([18, 14, 9, 5, 2])
    assert 18 * profile_band(thresholds, *tasks) == pytest.approx(
        np.array([[18, 11, 7, 2, 0], [18, 17, 11, 8, 4]])
    )
