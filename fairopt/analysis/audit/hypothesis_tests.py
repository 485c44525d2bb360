"""Two-sided tests on proportions and means, and Holm's multiple-testing correction.

As in SciPy and R, an exact test's p-value is the total probability of the outcomes that are no
more likely than the observed one. The exact tests are vectorized over samples, and require that
the rarer outcome has a small expected count.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

from fairopt._util.arrays import Bools, Floats
from fairopt.analysis.audit.estimates import Estimates

_MIN_EXPECTED_COUNT = 5  # for the chi-squared approximation
# For an expected count near 5, outcomes this far above the observed count add nothing to a
# float64 sum, and the probability of an outcome above _MAX_OUTCOME underflows.
_TAIL_LENGTH, _MAX_OUTCOME = 60, 300
_TIE_TOLERANCE = 1e-9


def compute_equality_p_value(estimates: Estimates) -> float:
    """Test that all groups are equal within every stratum. Return NaN if none has two groups."""
    if estimates.is_proportion:
        return _run_homogeneity_test(estimates)
    strata = zip(estimates.value, estimates.variance, estimates.effective_size, strict=True)
    p_values = np.array([_run_welch_test(*stratum) for stratum in strata])
    return _combine_p_values(0.0, 0, p_values[np.isfinite(p_values)])


def compute_fit_p_value(proportions: Estimates, expected: Floats) -> float:
    """Test that every proportion is `expected`: Pearson's test, or the binomial test if small."""
    is_defined = np.isfinite(proportions.value)
    size, value = proportions.effective_size[is_defined], proportions.value[is_defined]
    expected = expected[is_defined].clip(0, 1)
    is_large = _is_large(size, expected)
    counts = np.rint(size * value)[~is_large], np.rint(size)[~is_large]
    exact_p_values = compute_binomial_p_values(*counts, expected[~is_large])
    statistic = _compute_pearson_statistic(size[is_large], value[is_large], expected[is_large])
    return _combine_p_values(statistic, int(is_large.sum()), exact_p_values)


def compute_reference_p_values(proportions: Estimates, reference: int) -> Floats:
    """Test each group of one stratum against `reference`: Pearson's test, or Fisher's if small."""
    value, size = proportions.value[0], proportions.effective_size[0]
    pooled = (size * value + size[reference] * value[reference]) / (size + size[reference])
    is_large = _is_large(np.minimum(size, size[reference]), pooled)
    variance = np.where(is_large, pooled * (1 - pooled) * (1 / size + 1 / size[reference]), 1)
    p_values: Floats = special.chdtrc(1, (value - value[reference]) ** 2 / variance)
    successes = np.rint(size * value)
    counts = np.array([successes, successes + np.rint(size * (1 - value))])
    counts = np.vstack([counts, counts + counts[:, [reference]]])
    p_values[~is_large] = compute_fisher_p_values(*counts[:, ~is_large])
    p_values[reference] = np.nan
    return p_values


def apply_holm_correction(p_values: Mapping[str, float]) -> dict[str, float]:
    """Return p-values that control the family-wise error rate under any dependence."""
    ordered = sorted((p, name) for name, p in p_values.items() if not np.isnan(p))
    adjusted, running_max = dict.fromkeys(p_values, np.nan), 0.0
    for rank, (p, name) in enumerate(ordered):
        adjusted[name] = running_max = min(1.0, max(running_max, p * (len(ordered) - rank)))
    return adjusted


def _run_homogeneity_test(proportions: Estimates) -> float:
    """Combine Pearson's test over the large groups with Fisher's test of each small group."""
    value = (proportions.value + proportions.shift).clip(0, 1)
    is_tested = np.isfinite(value)
    is_tested &= is_tested.sum(axis=1, keepdims=True) > 1
    if not is_tested.any():
        return np.nan
    size, value = np.where(is_tested, proportions.effective_size, 0), np.where(is_tested, value, 0)

    def compute_pooled_rate(sizes: Floats) -> Floats:
        total = np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
        return np.broadcast_to((sizes * value).sum(axis=1, keepdims=True) / total, value.shape)

    is_large = _is_large(size, compute_pooled_rate(size))
    pooled = compute_pooled_rate(size * is_large)
    in_table = is_large & (is_large.sum(axis=1, keepdims=True) > 1) & (pooled * (1 - pooled) > 0)
    degrees_of_freedom = int(in_table.sum() - in_table.any(axis=1).sum())
    is_small = is_tested & ~is_large
    # In a stratum of two small groups, the two one-against-rest tests coincide.
    is_small &= (is_tested.sum(axis=1, keepdims=True) > 2) | (is_small.cumsum(axis=1) == 1)
    exact_p_values = _run_fisher_test(size, value, is_small) if is_small.any() else np.empty(0)
    statistic = _compute_pearson_statistic(size[in_table], value[in_table], pooled[in_table])
    return _combine_p_values(statistic, degrees_of_freedom, exact_p_values)


def _is_large(size: Floats, probability: Floats) -> Bools:
    return size * np.minimum(probability, 1 - probability) >= _MIN_EXPECTED_COUNT - 1e-9


def _compute_pearson_statistic(size: Floats, value: Floats, expected: Floats) -> float:
    return float((size * (value - expected) ** 2 / (expected * (1 - expected))).sum())


def _run_fisher_test(size: Floats, value: Floats, is_tested: Bools) -> Floats:
    """Test each marked group against the rest of its stratum."""
    successes = np.rint(size * value)
    trials = successes + np.rint(size * (1 - value))
    strata = np.nonzero(is_tested)[0]
    totals = successes.sum(axis=1)[strata], trials.sum(axis=1)[strata]
    return compute_fisher_p_values(successes[is_tested], trials[is_tested], *totals)


def _combine_p_values(statistic: float, degrees_of_freedom: int, other_p_values: Floats) -> float:
    """Combine a chi-squared `statistic` with `other_p_values` by Bonferroni's inequality."""
    parts = [float(special.chdtrc(degrees_of_freedom, statistic))] if degrees_of_freedom else []
    parts += [len(other_p_values) * float(other_p_values.min())] if len(other_p_values) else []
    return min(1.0, len(parts) * min(parts)) if parts else np.nan


def _run_welch_test(mean: Floats, mean_variance: Floats, size: Floats) -> float:
    """Run Welch's analysis of variance on the groups whose effective `size` is at least 2."""
    is_tested = np.isfinite(mean) & (size >= 2 - 1e-9)
    mean, size, group_count = mean[is_tested], size[is_tested], int(is_tested.sum())
    if group_count < 2:
        return np.nan
    variance = mean_variance[is_tested] * size**2 / (size - 1)
    is_nonzero = variance > 1e-13 * mean**2
    if not is_nonzero.any():
        return 1.0 if np.ptp(mean) <= 1e-12 * np.abs(mean).max() else np.nan
    # A sample variance of zero would give infinite weight, so the pooled variance replaces it.
    pooled_variance = np.average(variance[is_nonzero], weights=size[is_nonzero])
    weight = size / np.where(is_nonzero, variance, pooled_variance)
    between = (weight * (mean - np.average(mean, weights=weight)) ** 2).sum() / (group_count - 1)
    correction = ((1 - weight / weight.sum()) ** 2 / (size - 1)).sum() / (group_count**2 - 1)
    statistic = between / (1 + 2 * (group_count - 2) * correction)
    return float(special.fdtrc(group_count - 1, 1 / (3 * correction), statistic))


def compute_fisher_p_values(
    successes: Floats, sizes: Floats, total_successes: Floats, total_sizes: Floats
) -> Floats:
    """Return Fisher's p-value for each sample against the rest of a total that includes it."""
    is_flipped = 2 * total_successes > total_sizes
    observed = np.where(is_flipped, sizes - successes, successes)
    rare = np.where(is_flipped, total_sizes - total_successes, total_successes)
    minimum = np.maximum(sizes + rare - total_sizes, 0)

    def compute_ratio(offset: int) -> Floats:
        count = minimum + offset
        return (
            (rare - count)
            * (sizes - count)
            / (count + 1)
            / (total_sizes - rare - sizes + count + 1)
        )

    return _sum_two_sided_tails(observed - minimum, compute_ratio)


def compute_binomial_p_values(successes: Floats, sizes: Floats, probabilities: Floats) -> Floats:
    """Return the binomial test's p-value for each sample against its success probability."""
    observed = np.where(probabilities > 0.5, sizes - successes, successes)
    rare = np.minimum(probabilities, 1 - probabilities)
    odds = rare / (1 - rare)
    return _sum_two_sided_tails(observed, lambda count: (sizes - count) / (count + 1) * odds)


def _sum_two_sided_tails(observed: Floats, compute_ratio: Callable[[int], Floats]) -> Floats:
    """Sum the tails, given `compute_ratio(k)` = P(k + 1) / P(k) for outcomes k from 0."""
    masses = [np.ones(len(observed))]
    for outcome in range(int(min(observed.max(initial=0) + _TAIL_LENGTH, _MAX_OUTCOME))):
        masses.append(masses[-1] * compute_ratio(outcome))
        if not masses[-1].any():
            break
    table = np.array(masses)
    indices = np.minimum(observed, len(table) - 1).astype(np.intp)
    cutoff = table[indices, np.arange(len(observed))] * (1 + _TIE_TOLERANCE)
    p_values: Floats = table.sum(axis=0, where=table <= cutoff) / table.sum(axis=0)
    return p_values
