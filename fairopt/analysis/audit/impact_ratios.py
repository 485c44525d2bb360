"""Tables of each group's rate over that of a reference group."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fairopt._util.arrays import Bools, Floats, sum_by
from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt._util.messages import Parameter
from fairopt.analysis.audit.disparities import select_compared_groups
from fairopt.analysis.audit.estimates import Estimates
from fairopt.analysis.audit.hypothesis_tests import compute_reference_p_values
from fairopt.analysis.audit.impact_outcomes import Outcome
from fairopt.analysis.audit.sufficient_statistics import ONE, Ratio, SufficientStatistics, X
from fairopt.data.dataset import Dataset, Grouping
from fairopt.data.label_encoding import find_label
from fairopt.errors import DataError, SpecError

REFERENCE, COMPARED, SMALL, EXCLUDED = "reference", "compared", "small", "excluded"
_COMPARISON_COLUMNS = ["ratio", "low", "high", "p_value", "smd", "smd_low", "smd_high"]

type ReferenceGroup = Hashable | Sequence[Hashable] | Mapping[str, Hashable]


@dataclass(frozen=True, eq=False)
class ImpactTable:
    """The impact `ratios` of one `outcome`, with a row per group of the columns `by`.

    `unknown_count` is the number of people who lack one of those columns, and are in no row.
    """

    outcome: str
    by: tuple[str, ...]
    ratios: pd.DataFrame
    unknown_count: float


def resolve_reference_group(
    reference: ReferenceGroup | None, column_values: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    """Return the value that `reference` gives to some or all of the group columns."""
    if reference is None:
        return {}
    by = list(column_values)
    parameter, names = Parameter("reference_group"), format_list(by)
    if isinstance(reference, Mapping):
        pairs = [([name], value) for name, value in reference.items()]
        if unknown := [name for name in reference if name not in by]:
            raise SpecError(t"{parameter} names {format_list(unknown)}, which is not in {names}.")
    else:
        values = reference if isinstance(reference, list | tuple) else [reference]
        pairs = [(by, value) for value in values]
    resolved: dict[str, Any] = {}
    for position, (columns, value) in enumerate(pairs):
        indices = {name: find_label(value, column_values[name]) for name in columns}
        matches = {name: index for name, index in indices.items() if index is not None}
        if not matches:
            hint = suggest_name(value, [each for name in columns for each in column_values[name]])
            raise DataError(
                t"{parameter} has {quote_value(value)}, which is not a value of "
                t"{format_list(columns)}.{hint}"
            )
        name = by[position] if len(matches) > 1 and len(pairs) == len(by) else next(iter(matches))
        if name in resolved or name not in matches or (len(matches) > 1 and len(pairs) != len(by)):
            raise SpecError(
                t"{parameter} is ambiguous. Give a value for each of {names}, in order."
            )
        resolved[name] = column_values[name][matches[name]]
    return resolved


@dataclass(frozen=True)
class ImpactEstimator:
    """Builds the tables of `dataset`. `reference` is from `resolve_reference_group`."""

    dataset: Dataset
    reference: Mapping[str, Any]
    alpha: float
    min_size: int
    min_share: float

    def build_tables(self, outcomes: Sequence[Outcome], by: tuple[str, ...]) -> list[ImpactTable]:
        """Return, for each outcome, a table per column of `by` and one of their intersections."""
        groupings = [self.dataset.get_grouping(names) for names in dict.fromkeys([*zip(by), by])]
        return [self._build_table(outcome, groups) for outcome in outcomes for groups in groupings]

    def _build_table(self, outcome: Outcome, groups: Grouping) -> ImpactTable:
        statistics, known = outcome.statistics, groups.list_complete_groups()
        codes = groups.pattern_groups[statistics.patterns]
        all_sizes = sum_by(codes, statistics.sample_counts, groups.size)
        ratio, sizes = Ratio(outcome.probability, ONE), all_sizes[known]
        rates = statistics.estimate_proportion(ratio, codes, (1, groups.size))
        rates = rates.select_cells(0, known)
        is_compared = select_compared_groups(sizes, self.min_size, self.min_share)
        is_excluded = ~select_compared_groups(sizes, 0, self.min_share)
        # Among equal rates, the largest group gives the narrowest intervals.
        keys = (
            -sizes,
            -rates.value[0].round(12),
            ~is_compared,
            ~self._match_reference(groups, known),
        )
        reference = int(np.lexsort(keys)[0])
        status = np.select([is_compared, is_excluded], [COMPARED, EXCLUDED], SMALL).astype(object)
        status[reference], is_excluded[reference] = REFERENCE, False
        columns = {"people": sizes, "share": sizes / sizes.sum(), "rate": rates.value[0]}
        columns |= _compute_ratios(rates, reference, self.alpha)
        columns["p_value"] = compute_reference_p_values(rates, reference)
        if outcome.scores is not None:
            means = _estimate_means(outcome.scores, groups).select_cells(0, known)
            columns["mean"] = means.value[0] + outcome.origin
            columns |= _compute_standardized_differences(means, reference, self.alpha)
        for name in columns.keys() & _COMPARISON_COLUMNS:
            columns[name] = np.where(is_excluded, np.nan, columns[name])
        ratios = pd.DataFrame({**columns, "status": status}, groups.build_index()[known])
        unknown_count = float(np.delete(all_sizes, known).sum())
        return ImpactTable(outcome.name, groups.columns, ratios, unknown_count)

    def _match_reference(self, groups: Grouping, known: Sequence[int]) -> Bools:
        """Mark the `known` groups that have the reference's value in each column that it gives."""
        conditions = tuple((n, (v,)) for n, v in self.reference.items() if n in groups.columns)
        patterns = groups.representative_patterns[known]
        matches: Bools = self.dataset.match_conditions(conditions)[patterns]
        if not matches.any():
            raise DataError(
                t"nobody has all the values of {Parameter('reference_group')}: "
                t"{format_list(self.reference.values())}. Give a combination that occurs."
            )
        return matches


def _estimate_means(scores: SufficientStatistics, groups: Grouping) -> Estimates:
    codes = groups.pattern_groups[scores.patterns]
    return scores.estimate_mean([Ratio(X, ONE)], codes, (1, groups.size))


def _compute_ratios(rates: Estimates, reference: int, alpha: float) -> dict[str, Floats]:
    """Return each rate over that of `reference`, with Katz's interval on the logarithm.

    A rate of 0 or 1 has no sample variance, so it takes its margins from Wilson's interval.
    """
    value, size = rates.value[0], rates.effective_size[0]
    if value[reference] == 0:
        return dict.fromkeys(("ratio", "low", "high"), np.full(len(value), np.nan))
    low, high = (end[0] for end in rates.compute_interval(alpha))
    is_extreme, ratio = (value == 0) | (value == 1), value / value[reference]
    with np.errstate(divide="ignore", invalid="ignore"):
        margin = -special.ndtri(alpha / 2) * np.sqrt((1 - value) / (size * value))
        below, above = np.where(is_extreme, np.log([value / low, high / value]), margin)
        lower = np.where(value == 0, 0, ratio / np.exp(np.hypot(below, above[reference])))
        upper = ratio * np.exp(np.hypot(above, below[reference]))
    upper = np.where(value == 0, high / low[reference], upper)
    lower[reference] = upper[reference] = 1.0
    return {"ratio": ratio, "low": lower, "high": upper}


def _compute_standardized_differences(
    means: Estimates, reference: int, alpha: float
) -> dict[str, Floats]:
    """Return Cohen's d against `reference`, with Hedges and Olkin's normal interval."""
    value, size = means.value[0], means.effective_size[0]
    squares, total_size = means.variance[0] * size**2, size + size[reference]
    with np.errstate(divide="ignore", invalid="ignore"):
        deviation = np.sqrt((squares + squares[reference]) / (total_size - 2))
        difference = (value - value[reference]) / deviation
    difference[~np.isfinite(difference)] = np.nan
    variance = 1 / size + 1 / size[reference] + difference**2 / (2 * total_size)
    margin = -special.ndtri(alpha / 2) * np.sqrt(variance)
    difference[reference] = margin[reference] = 0.0
    return {"smd": difference, "smd_low": difference - margin, "smd_high": difference + margin}
