"""The outcomes whose rates an audit's impact ratios compare."""

from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_number, quote_value
from fairopt.analysis.audit.sufficient_statistics import LinearQuantity, SufficientStatistics
from fairopt.data.dataset import BIN_HIGH, Dataset


@dataclass(frozen=True, eq=False)
class Outcome:
    """An outcome whose `probability` is given for each cell of `statistics`.

    For the outcome of a score above the median, `scores` has the moments of score - `origin`.
    """

    name: str
    statistics: SufficientStatistics
    probability: LinearQuantity
    scores: SufficientStatistics | None = None
    origin: float = 0.0


def build_selection_outcome(
    statistics: SufficientStatistics, selection: LinearQuantity, is_favourable: bool | None
) -> Outcome:
    """Return the favourable outcome, which by default is selection."""
    if is_favourable is False:
        complement = LinearQuantity(1 - selection.intercept, -selection.slope)
        return Outcome("not selected", statistics, complement)
    return Outcome("selected", statistics, selection)


def build_decision_outcomes(
    dataset: Dataset, statistics: SufficientStatistics, column: str
) -> list[Outcome]:
    """Return an outcome for each value of the decision `column`."""
    return [
        Outcome(
            f"decision {quote_value(value)}",
            statistics,
            LinearQuantity(1.0 * dataset.match_conditions(((column, (value,)),))),
        )
        for value in dataset.values[column]
    ]


def build_median_outcome(
    dataset: Dataset, column: str, scores: SufficientStatistics, origin: float
) -> Outcome:
    """Return the outcome of a score strictly above the median of all rows of `dataset`."""
    values = dataset.get_numeric_column(BIN_HIGH if BIN_HIGH in dataset.frame.columns else column)
    median = _compute_lower_median(values, dataset.get_weighted_values())
    statistics = SufficientStatistics.from_dataset(
        dataset, None, np.zeros(len(values), dtype=np.int8), values > median
    )
    probability = LinearQuantity(1.0 * statistics.is_above_threshold)
    name = f"score above the median (over {format_number(median)})"
    return Outcome(name, statistics, probability, scores, origin)


def _compute_lower_median(values: Floats, weights: Floats | None) -> float:
    """Return the lower of the two middle values. The values above it are those above the median."""
    if weights is None:
        index = (len(values) - 1) // 2
        return float(np.partition(values, index)[index])
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, cumulative[-1] / 2 * (1 - 1e-12))]])
