"""Notes on the sample sizes, exclusions and assumptions behind an audit's figures."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools
from fairopt._util.formatting import format_number, join_phrases
from fairopt._util.messages import Note
from fairopt.analysis.audit.definitions import format_measure_name
from fairopt.analysis.audit.disparities import DisparityEstimator, select_compared_groups
from fairopt.analysis.audit.sufficient_statistics import ScoreBins, SufficientStatistics


def describe_score_bins(
    column: str, bins: ScoreBins, is_probability: bool, excluded_count: float, min_size: int
) -> Iterator[Note]:
    """State how the scores in `column` were binned, and how many samples were excluded."""
    subject = "Calibration and test fairness are" if is_probability else "Test fairness is"
    method = f"in {len(bins.upper_edges)} bands of about equally many people"
    if bins.is_exact:
        method = "at each score"
    if excluded_count:
        method += (
            f", without the {excluded_count:,.0f} people whose group has fewer than {min_size} "
            "there"
        )
    yield Note("score_bins", f"{subject} measured {method}.")
    if not is_probability:
        yield Note(
            "calibration_omitted",
            f"Calibration is not shown, since {column!r} has values outside 0 to 1.",
        )


def describe_omnibus_rejections(gaps: pd.DataFrame, alpha: float) -> Iterator[Note]:
    """Name the definitions whose widest gap is not significant although the omnibus test is."""
    names = gaps.index[~(gaps["p_value"] < alpha) & (gaps["p_any"] < alpha)]
    if len(names):
        yield Note(
            "omnibus_test_rejects",
            f"Under {', '.join(names)}, the widest gap is not significant, but the test over all "
            f"groups is (p_any < {format_number(alpha)}). Compare the rates by group.",
        )


def describe_tolerances(
    estimator: DisparityEstimator, tolerances: Iterable[tuple[str, str, float]]
) -> Iterator[Note]:
    """Compare each (definition, measure, tolerance) with the measured gap."""
    for definition, measure, tolerance in tolerances:
        if pair := estimator.find_gap_pair(measure):
            verdict = "within" if pair.gap <= tolerance + 1e-9 else "above"
            yield Note(
                f"gap_{verdict}_tolerance",
                f"Under {definition}, the gap in {measure} is {format_number(pair.gap)}, {verdict} "
                f"the tolerance of {format_number(tolerance)}. The p-values test a gap of zero.",
            )


def describe_small_groups(estimator: DisparityEstimator) -> Iterator[Note]:
    subject = f"Fewer than {estimator.min_size} people are in"
    is_excluded = ~select_compared_groups(estimator.group_sizes, 0, estimator.min_share)
    if is_excluded.any():
        yield Note(
            "rare_groups_excluded",
            f"Under {format_number(100 * estimator.min_share)}% of people are in "
            f"{_format_groups(estimator, is_excluded)}. Such groups are listed with their rates, "
            "and enter no gap, ratio or test.",
        )
    is_small = (estimator.group_sizes < estimator.min_size) & ~is_excluded
    if (is_small & ~estimator.is_compared).any():
        yield Note(
            "small_groups_excluded",
            f"{subject} {_format_groups(estimator, is_small)}. Such groups are "
            "listed separately and enter no gap, four-fifths ratio or test of a gap; a lower "
            "minimum size includes them.",
        )
    elif is_small.any():
        yield Note(
            "small_groups_compared",
            f"{subject} {_format_groups(estimator, is_small)}. A small group can set a gap by "
            "chance, so read the intervals.",
        )


def describe_undefined_rates(estimator: DisparityEstimator, rates: pd.DataFrame) -> Iterator[Note]:
    for name, is_undefined in zip(rates.columns, np.isnan(rates.to_numpy()).T, strict=True):
        if is_undefined.any():
            yield Note(
                "undefined_rate",
                f"The {format_measure_name(name)} of {_format_groups(estimator, is_undefined)} "
                "has a denominator of zero, so it is undefined and left out of the gaps.",
            )


def describe_weights(statistics: SufficientStatistics) -> Note:
    size = statistics.moments[0].sum() ** 2 / statistics.squared_weight_moments[0].sum()
    return Note(
        "effective_sample_size",
        f"The weights give an effective sample size of about {size:,.0f}. Intervals and tests "
        "allow for that, but not for clusters or strata in the survey.",
    )


def describe_small_denominators(
    estimator: DisparityEstimator, measure_names: Iterable[str]
) -> Iterator[Note]:
    """Name the rates that set no gap because their denominator is under `min_size`."""
    phrases = [
        f"the {format_measure_name(name)} of {join_phrases(f'[{group}]' for group in groups)}"
        for name in dict.fromkeys(measure_names)
        if (groups := estimator.describe_small_samples(name))
    ]
    if phrases:
        yield Note(
            "small_denominators_excluded",
            f"Rates of fewer than {estimator.min_size} people set no gap: {'; '.join(phrases)}.",
        )


def _format_groups(estimator: DisparityEstimator, mask: Bools) -> str:
    return join_phrases(f"[{estimator.groups.describe_group(i)}]" for i in np.flatnonzero(mask))
