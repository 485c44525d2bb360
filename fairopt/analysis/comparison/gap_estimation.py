"""Estimates a population's gap, or ratio, from noisy estimates of each group's value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from fairopt._util.arrays import Floats

_ALPHA = 0.05
_DRAW_COUNT = 200
_MIN_STANDARD_ERROR = 1e-12
_CHUNK_SIZE = 256  # the rows of the matrix of pairs that are in memory at once


@dataclass(frozen=True, eq=False)
class GroupSample:
    """The held-out `values` of two or more groups that a parity compares with each other.

    `fitted_values` are those of the final rule on the rows that it was solved for.
    `interval_errors` are standard errors with a larger allowance for small groups.
    `absorption` is the fraction of the sampling error that fitting cancels in the sample: 0 for a
    fixed rule, and 1 for a rule that equalizes the values. `max_gap` bounds the gap a priori.
    """

    values: Floats
    fitted_values: Floats
    standard_errors: Floats
    interval_errors: Floats
    absorption: float = 0.0
    max_gap: float = np.inf


def estimate_gap(samples: Sequence[GroupSample], is_ratio: bool) -> float:
    """Return the posterior mean of the largest gap in `samples`, or of the least ratio."""
    noise = _draw_noise(sum(len(sample.values) for sample in samples))
    worst, start = np.full(len(noise), 1.0 if is_ratio else 0.0), 0
    for sample in samples:
        mean, deviation = _compute_posterior(sample)
        draws = mean + deviation * noise[:, start : start + len(mean)]
        low, high, start = draws.min(axis=1), draws.max(axis=1), start + len(mean)
        if is_ratio:
            ratios = np.divide(low.clip(0), high, out=np.ones(len(high)), where=high > 0)
            worst = np.minimum(worst, ratios)
        else:
            worst = np.maximum(worst, np.minimum(high - low, sample.max_gap))
    return float(worst.mean())


@lru_cache(maxsize=4)
def _draw_noise(column_count: int) -> Floats:
    """Return seeded, antithetic standard normal draws."""
    draws = np.random.default_rng(0).standard_normal((column_count, _DRAW_COUNT // 2)).T
    return np.vstack([draws, -draws])


def _compute_posterior(sample: GroupSample) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of each group's true value, by empirical Bayes.

    The visible part of the sampling error inflates the range of the values, so they are shrunk
    by DerSimonian and Laird's variance between groups. The absorbed part is absent from the
    sample but present in the population, so it is added to the variance.
    """
    # For an absorbed error, the folds add only the variation between their rules.
    values = sample.values + sample.absorption * (sample.fitted_values - sample.values)
    variances = sample.standard_errors**2
    if not variances.any():
        return values, variances
    weights = 1 / np.maximum(variances, max(1e-6 * variances.max(), _MIN_STANDARD_ERROR**2))
    total, visible_fraction = weights.sum(), (1 - sample.absorption) ** 2
    center = weights @ values / total
    excess = weights @ (values - center) ** 2 - visible_fraction * (len(values) - 1)
    between = max(excess / (total - weights @ weights / total), _MIN_STANDARD_ERROR**2)
    reliability = between / (between + visible_fraction * variances)
    variances = variances * (reliability * visible_fraction + sample.absorption**2)
    return center + reliability * (values - center), np.sqrt(variances)


def compute_quantile(interval_count: int = 1) -> float:
    """Return the normal quantile of simultaneous 95% intervals, by Bonferroni's inequality."""
    return -NormalDist().inv_cdf(_ALPHA / 2 / interval_count)  # importing scipy.special is slow


def compute_gap_interval(samples: Sequence[GroupSample], is_ratio: bool) -> tuple[float, float]:
    """Return the 95% interval of the largest gap or the least ratio, from those of all pairs."""
    pair_count = sum(len(each.values) * (len(each.values) - 1) // 2 for each in samples)
    quantile = compute_quantile(pair_count)
    least, greatest = np.array([_bound_pairs(each, quantile, is_ratio) for each in samples]).T
    if is_ratio:
        return min(float(least.min()), 1.0), 1 / max(float(greatest.max()), 1.0)
    upper = np.minimum(-least, [each.max_gap for each in samples])
    return max(float(greatest.max()), 0.0), max(float(upper.max()), 0.0)


def _bound_pairs(sample: GroupSample, quantile: float, is_ratio: bool) -> tuple[float, float]:
    """Return the least and greatest lower bound on a - b, or on a / b, over ordered pairs."""
    values, margins = sample.values, quantile * sample.interval_errors
    least, greatest = np.inf, -np.inf
    for start in range(0, len(values), _CHUNK_SIZE):
        rows = np.arange(start, min(start + _CHUNK_SIZE, len(values)))
        first, first_margin = values[rows, None], margins[rows, None]
        if is_ratio:
            bounds = _compute_fieller_bounds(first, first_margin, values, margins)
        else:
            bounds = first - values - np.hypot(first_margin, margins)
        bounds = bounds[rows[:, None] != np.arange(len(values))]
        least, greatest = min(least, bounds.min()), max(greatest, bounds.max())
    return least, greatest


def _compute_fieller_bounds(
    numerator: Floats, numerator_margin: Floats, denominator: Floats, denominator_margin: Floats
) -> Floats:
    """Return Fieller's lower bound on each ratio of nonnegative values. Exactly 0 / 0 is 1."""
    constant = np.maximum(numerator**2 - numerator_margin**2, 0)
    root = np.sqrt((numerator_margin * denominator) ** 2 + denominator_margin**2 * constant)
    bounds = constant / np.maximum(numerator * denominator + root, 1e-300)
    return np.where(numerator + numerator_margin + denominator + denominator_margin == 0, 1, bounds)
