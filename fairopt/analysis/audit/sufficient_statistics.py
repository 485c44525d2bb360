"""Moments accumulated in one pass over the rows, from which an audit computes every estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt.analysis.audit.estimates import Estimates
from fairopt.data.column_validation import combine_codes
from fairopt.data.dataset import Dataset

_MAX_DISTINCT_SCORES = 20  # for one bin per score
_QUANTILE_BIN_COUNT = 10
_PROBE_ROW_COUNT = 1000
_PRIOR_SAMPLE_SIZE = 2


class LinearQuantity(NamedTuple):
    """The per-sample quantity `intercept + slope * x`. Each is a scalar or has a value per cell."""

    intercept: NDArray[Any] | float
    slope: NDArray[Any] | float = 0.0


class Ratio(NamedTuple):
    """The weighted sum of `numerator` over that of `denominator`."""

    numerator: LinearQuantity
    denominator: LinearQuantity


ONE = LinearQuantity(1.0)
X = LinearQuantity(0.0, 1.0)


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Moments per cell: the samples that share a pattern, a score bin and a side of the threshold.

    With x the audited number, if any, `moments[k]` sums weight * x**k over each cell, and
    `squared_weight_moments[k]` sums weight**2 * x**k, for k = 0, 1, 2.
    """

    patterns: Ints
    bins: Ints
    is_above_threshold: Bools
    sample_counts: Floats
    moments: Floats
    squared_weight_moments: Floats
    row_cells: Ints
    row_values: Floats | None  # x

    @staticmethod
    def from_dataset(
        dataset: Dataset,
        x: Floats | None = None,
        row_bins: Ints | None = None,
        is_above_threshold: Bools | None = None,
    ) -> SufficientStatistics:
        patterns: Ints = np.arange(dataset.pattern_count)
        # A segment is 2 * bin + is_above_threshold.
        row_cells, segments = dataset.pattern_codes, np.zeros_like(patterns)
        if row_bins is not None:
            row_segments = 2 * row_bins
            if is_above_threshold is not None:
                row_segments = row_segments + is_above_threshold
            keys = [(row_cells, dataset.pattern_count), (row_segments, 2 * _MAX_DISTINCT_SCORES)]
            row_cells, (patterns, segments) = combine_codes(keys, dataset.row_count)
        cell_count = len(patterns)

        def compute_moments(weights: Floats | None) -> Floats:
            sums = np.zeros((3, cell_count))
            sums[0] = sum_by(row_cells, weights, cell_count)
            if x is not None:
                weighted_x = x if weights is None else weights * x
                sums[1] = sum_by(row_cells, weighted_x, cell_count)
                sums[2] = sum_by(row_cells, weighted_x * x, cell_count)
            return sums

        counts = dataset.compute_feature((dataset.count,) if dataset.count else ())
        if dataset.weight is None:
            moments = squared_weight_moments = compute_moments(counts)
            sample_counts = moments[0]
        else:
            weights = dataset.get_numeric_column(dataset.weight) / dataset.mean_weight
            row_weights = weights if counts is None else weights * counts
            moments = compute_moments(row_weights)
            squared_weight_moments = compute_moments(
                row_weights * dataset.get_second_factor(dataset.weight) / dataset.mean_weight
            )
            sample_counts = sum_by(row_cells, counts, cell_count)
        bins, is_above = segments // 2, segments % 2 == 1
        return SufficientStatistics(
            patterns, bins, is_above, sample_counts, moments, squared_weight_moments, row_cells, x
        )

    def expand_to_rows(self, quantity: LinearQuantity) -> Floats:
        """Return the value of `quantity` in each row of the dataset."""
        intercept, slope = (
            np.broadcast_to(each, len(self.patterns))[self.row_cells] for each in quantity
        )
        values: Floats = intercept + slope * (0.0 if self.row_values is None else self.row_values)
        return values

    def mask_cells(self, is_included: Bools) -> SufficientStatistics:
        """Return the statistics with no samples in the cells outside `is_included`."""
        return replace(
            self,
            sample_counts=self.sample_counts * is_included,
            moments=self.moments * is_included,
            squared_weight_moments=self.squared_weight_moments * is_included,
        )

    def sum_quantity(self, quantity: LinearQuantity) -> Floats:
        """Return the sum of weight * quantity in each cell."""
        total: Floats = quantity.intercept * self.moments[0] + quantity.slope * self.moments[1]
        return total

    def sum_squares(self, quantity: LinearQuantity) -> Floats:
        """Return the sum of (weight * quantity)**2 in each cell."""
        (a, b), moments = quantity, self.squared_weight_moments
        total: Floats = a * a * moments[0] + 2.0 * a * b * moments[1] + b * b * moments[2]
        return np.maximum(total, 0.0)

    def estimate_mean(
        self, ratios: Sequence[Ratio], codes: Ints, shape: tuple[int, int]
    ) -> Estimates:
        """Estimate the sum of `ratios` for each code, with its variance by Taylor linearization.

        `codes` maps each cell to a flat index into `shape`. The effective size is the smallest of
        the denominators' Kish sizes.
        """

        def sum_by_code(values: Floats) -> Floats:
            return sum_by(codes, values, shape[0] * shape[1]).reshape(shape)

        min_total = 1e-12 * sum_by_code(self.moments[0])
        value, size = np.zeros(shape), np.full(shape, np.inf)
        influence = np.zeros((2, len(codes)))  # an intercept and a slope, times totals[0]
        totals = [sum_by_code(self.sum_quantity(ratio.denominator)) for ratio in ratios]
        for (numerator, denominator), total in zip(ratios, totals, strict=True):
            total[total <= min_total] = np.nan
            mean = sum_by_code(self.sum_quantity(numerator)) / total
            cell_mean, scale = mean.ravel()[codes], (totals[0] / total).ravel()[codes]
            influence[0] += scale * (numerator.intercept - cell_mean * denominator.intercept)
            influence[1] += scale * (numerator.slope - cell_mean * denominator.slope)
            value += mean
            squares = np.maximum(sum_by_code(self.sum_squares(denominator)), 1e-300)
            size = np.minimum(size, total**2 / squares)
        variance = sum_by_code(self.sum_squares(LinearQuantity(*influence))) / totals[0] ** 2
        return Estimates(value, variance, size, is_proportion=False)

    def estimate_proportion(self, ratio: Ratio, codes: Ints, shape: tuple[int, int]) -> Estimates:
        """Estimate a `ratio` in [0, 1], with the size of a binomial sample of equal variance.

        At 0 and 1, where the design effect is undefined, the effective size is Kish's.
        """
        mean = self.estimate_mean([ratio], codes, shape)
        value, size = mean.value.clip(0, 1), mean.effective_size
        unit_variance = value * (1 - value)
        effect = mean.variance * size / np.where(unit_variance > 1e-12, unit_variance, np.nan)
        # A small sample can have a low variance by chance, so shrink the design effect toward 1.
        prior = _PRIOR_SAMPLE_SIZE
        effect = (size * np.nan_to_num(effect, nan=1) + prior) / (size + prior)
        return replace(mean, value=value, effective_size=size / effect, is_proportion=True)


class ScoreBins(NamedTuple):
    """Each row's bin, each bin's highest score, and whether each distinct score is a bin."""

    row_bins: Ints
    upper_edges: Floats
    is_exact: bool


def assign_score_bins(scores: Floats, weights: Floats | None) -> ScoreBins:
    """Use a bin per distinct score if there are few, and otherwise weighted deciles."""
    edges = np.unique(scores[:_PROBE_ROW_COUNT])
    if len(edges) <= _MAX_DISTINCT_SCORES:
        edges = np.unique(scores)
    is_exact = len(edges) <= _MAX_DISTINCT_SCORES
    if not is_exact:
        # Integer arithmetic gives the same edges for a count table as for its expanded rows.
        steps = np.arange(1, _QUANTILE_BIN_COUNT + 1)
        if weights is None:
            edges = np.sort(scores)[-(-steps * len(scores) // _QUANTILE_BIN_COUNT) - 1]
        else:
            order = np.argsort(scores)
            cumulative = _QUANTILE_BIN_COUNT * np.cumsum(weights[order])
            targets = steps * cumulative[-1] / _QUANTILE_BIN_COUNT * (1 - 1e-12)
            edges = scores[order[np.searchsorted(cumulative, targets)]]
            edges[-1] = scores[order[-1]]
        edges = np.unique(edges)
    row_bins = np.zeros(len(scores), dtype=np.int8)
    for edge in edges[:-1]:
        row_bins += scores > edge
    return ScoreBins(row_bins, edges, is_exact)
