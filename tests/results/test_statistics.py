import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollforge.results.statistics import bootstrap, interquartile_mean, mean, mean_band, variance_ratio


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
