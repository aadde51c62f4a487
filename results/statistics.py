"""Statistics over seeds. Each takes scores on the last axis."""

from collections.abc import Callable, Sequence

import numpy as np

from rollforge.envs.base import Array

RESAMPLES = 10_000


def mean(scores: Array) -> Array:
    return np.asarray(scores.mean(-1))


def interquartile_mean(scores: Array) -> Array:
    """Return the mean without the lowest and the highest quarter, rounded down to whole scores."""
    count = scores.shape[-1]
    return mean(np.sort(scores)[..., count // 4 : count - count // 4])


def pooled_interquartile_mean(*tasks: Array) -> Array:
    """Return the interquartile mean of all tasks' runs. `bootstrap` then stratifies by task."""
    return interquartile_mean(np.concatenate(tasks, axis=-1))


def profile(thresholds: Array, *tasks: Array) -> Array:
    """Return the share of runs that score above each threshold, averaged over the tasks."""
    return np.asarray(sum((scores[..., None] > thresholds).mean(-2) for scores in tasks) / len(tasks))


def mean_difference(scores: Array, baseline: Array) -> Array:
    return np.asarray(mean(scores) - mean(baseline))


def variance_ratio(scores: Array, baseline: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(scores.var(-1, ddof=1) / baseline.var(-1, ddof=1))


def _resampled(samples: Sequence[Array], paired: bool = False) -> list[Array]:
    generator = np.random.default_rng(0)
    if paired:
        rows = generator.choice(len(samples[0]), (RESAMPLES, len(samples[0])))
        return [x[rows] for x in samples]
    return [generator.choice(np.sort(x), (RESAMPLES, len(x))) for x in samples]


def profile_band(thresholds: Array, *tasks: Array) -> Array:
    """Return the 95% interval of `profile`, resampling each task apart, as [2, thresholds]."""
    return np.asarray(
        np.quantile(profile(thresholds, *_resampled(tasks)), [0.025, 0.975], 0, method="nearest")
    )


def bootstrap(statistic: Callable[..., Array], *samples: Array, paired: bool = False) -> tuple[float, float]:
    """Return the 95% percentile interval, resampling the samples apart unless `paired`. It is repeatable."""
    values = statistic(*_resampled(samples, paired))
    values = values[~np.isnan(values)]
    if not len(values):
        return np.nan, np.nan
    low, high = np.quantile(values, [0.025, 0.975], method="nearest")
    return float(low), float(high)


def mean_band(scores: Array) -> Array:
    """Return `bootstrap(mean, row)` for each row of [steps, runs] at once, as [2, steps]."""
    runs = scores.shape[1]
    drawn = np.random.default_rng(0).choice(runs, (RESAMPLES, runs))
    weights = np.zeros((runs, RESAMPLES))
    np.add.at(weights, (drawn, np.arange(RESAMPLES)[:, None]), 1 / runs)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.quantile(np.sort(scores) @ weights, [0.025, 0.975], axis=1, method="nearest"))
