"""The pair of groups that sets a gap or a four-fifths ratio, with its interval and test."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairopt.analysis.audit.estimates import Estimates
from fairopt.analysis.audit.hypothesis_tests import compute_equality_p_value
from fairopt.data.dataset import Grouping

SELECTED, NOT_SELECTED = "being selected", "not being selected"
RATIO_COLUMNS = ["ratio", "low", "high", "lowest", "highest"]


class GroupPair(NamedTuple):
    """The groups with the `lowest` and `highest` estimate in a stratum, and their difference.

    `pair_count` is the number of pairs that this one was selected from.
    """

    gap: float
    stratum: int
    lowest: int
    highest: int
    pair_count: int
    estimates: Estimates

    def compute_p_value(self) -> float:
        """Test that the two groups are equal, with Bonferroni's correction for their selection."""
        return float(np.minimum(self.pair_count * compute_equality_p_value(self.estimates), 1))

    def compute_gap_interval(self, alpha: float) -> tuple[float, float]:
        """Return Newcombe's interval for `gap`. The caller corrects `alpha` for the selection."""
        value, (low, high) = self.estimates.reported[0], self.estimates.compute_interval(alpha)
        below, above = value - low[0], high[0] - value
        # The gap is an absolute difference, so the reversed order of the groups bounds it too.
        lower = self.gap - float(np.hypot(below[1], above[0]))
        upper = self.gap + float(np.hypot(above[1], below[0]))
        return max(lower, 0.0), max(upper, -lower)

    def compute_ratio_interval(self, alpha: float) -> tuple[float, float]:
        """Return the interval for lowest / highest, by Newcombe's method on logarithms."""
        low, high = (end[0] for end in self.estimates.compute_interval(alpha / self.pair_count))
        value = self.estimates.value[0]
        if value[0] == 0:
            return 0.0, min(float(high[0] / low[1]), 1.0)
        below, above, ratio = np.log(value / low), np.log(high / value), value[0] / value[1]
        lower = ratio / np.exp(np.hypot(below[0], above[1]))
        upper = ratio * np.exp(np.hypot(above[0], below[1]))
        return float(min(lower, 1 / upper)), float(min(upper, 1))


def find_widest_pair(estimates: Estimates) -> GroupPair | None:
    """Return the pair with the largest gap in one stratum; None if no stratum has two groups."""
    values = estimates.reported
    counts = np.isfinite(values).sum(axis=1)
    if not (counts > 1).any():
        return None
    gaps = np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1)
    stratum = int(np.where(counts > 1, gaps.round(12), -1).argmax())
    order = np.argsort(values[stratum].round(12), kind="stable")  # NaN sorts last
    lowest, highest = int(order[0]), int(order[counts[stratum] - 1])
    pair_count = int((counts * (counts - 1)).sum()) // 2
    pair = estimates.select_cells(stratum, [lowest, highest])
    return GroupPair(float(gaps[stratum]), stratum, lowest, highest, pair_count, pair)


def compute_four_fifths_ratios(
    selection_rates: Estimates,
    groups: Grouping,
    selection_is_favourable: bool | None,
    alpha: float,
) -> pd.DataFrame:
    """Return a row for the favourable outcome, or for both if `selection_is_favourable` is None.

    The ratio is NaN where every group's rate of that outcome is zero.
    """
    rates: dict[str, Estimates] = {}
    if selection_is_favourable is not False:
        rates[SELECTED] = selection_rates
    if selection_is_favourable is not True:
        rates[NOT_SELECTED] = replace(selection_rates, value=1 - selection_rates.value)
    rows = [_build_ratio_row(each, groups, alpha) for each in rates.values()]
    return pd.DataFrame(rows, pd.Index(list(rates), name="favourable"), RATIO_COLUMNS)


def _build_ratio_row(rates: Estimates, groups: Grouping, alpha: float) -> dict[str, Any]:
    pair = find_widest_pair(rates)
    assert pair is not None  # every group has a selection rate, and at least two are compared
    lowest_rate, highest_rate = pair.estimates.value[0]
    if highest_rate == 0:
        return {}
    low, high = pair.compute_ratio_interval(alpha)
    return {
        "ratio": lowest_rate / highest_rate,
        "low": low,
        "high": high,
        "lowest": groups.describe_group(pair.lowest),
        "highest": groups.describe_group(pair.highest),
    }
