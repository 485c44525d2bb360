"""Estimates of a measure by proxy group, with covariances and assumption-free bounds."""

from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt.analysis.audit.measure_compiler import CompiledMeasure
from fairopt.analysis.audit.sufficient_statistics import SufficientStatistics
from fairopt.compiler.proxy_estimation import invert_gram_matrices
from fairopt.data.dataset import Dataset, Grouping
from fairopt.data.proxy_grouping import ESTIMATORS, validate_proxy_columns
from fairopt.spec.proxy_groups import ProxyAxis

_BIN_COUNT = 20


@dataclass(frozen=True, eq=False)
class ProxyEstimates:
    """A measure in each cell of a grouping and each proxy group. Undefined values are NaN.

    `values` is indexed by (estimator, cell, group), and `covariances` by one more group; estimates
    in different cells are independent. `lower`, `upper` and `sample_counts`, the expected number of
    samples in the denominator, are indexed by (cell, group).
    """

    values: Floats
    covariances: Floats
    lower: Floats
    upper: Floats
    sample_counts: Floats
    is_proportion: bool


class ProxyEstimator:
    """Estimates compiled measures from the rows of `dataset`, none of which lacks a probability."""

    def __init__(self, dataset: Dataset, statistics: SufficientStatistics, axis: ProxyAxis) -> None:
        validate_proxy_columns(dataset, axis)
        self._dataset, self._statistics, self._axis = dataset, statistics, axis
        self._probabilities = np.column_stack([dataset.get_numeric_column(c) for c in axis.columns])
        self._counts, self._weights = (
            np.ones(dataset.row_count) if name is None else dataset.get_numeric_column(name)
            for name in (dataset.count, dataset.weight)
        )

    def count_samples(self, cells: Grouping) -> Floats:
        """Return the expected number of samples by cell and group."""
        by_group = (self._counts * column for column in self._probabilities.T)
        return np.column_stack([sum_by(cells.row_groups, each, cells.size) for each in by_group])

    def estimate_measure(
        self, measure: CompiledMeasure, cells: Grouping, is_covered: Bools
    ) -> ProxyEstimates:
        """Estimate `measure` from the patterns in the mask `is_covered`, with the delta method."""
        shape = (cells.size, len(self._axis.groups))
        values = np.full((len(ESTIMATORS), *shape), np.nan)
        covariances = np.zeros((*values.shape, shape[1]))
        lower, upper, sample_counts = np.full((3, *shape), np.nan)
        ratios = np.array([list(map(self._statistics.expand_to_rows, r)) for r in measure.ratios])
        codes = np.where(is_covered, cells.pattern_groups, -1)[self._dataset.pattern_codes]
        order = np.argsort(codes, kind="stable")
        starts = np.searchsorted(codes[order], np.arange(cells.size))
        for cell, rows in enumerate(np.split(order, starts)[1:]):
            parts, name = ratios[:, :, rows], cells.describe_group(cell)
            values[:, cell], covariances[:, cell] = self._estimate_cell(rows, parts, name)
            sizes = parts[:, 1] * self._counts[rows] @ self._probabilities[rows]
            sample_counts[cell] = sizes.min(axis=0)
            if measure.is_proportion:
                lower[cell], upper[cell] = self._bound_proportion(rows, *parts[0])
        if not measure.as_odds:
            values += measure.shift
            return ProxyEstimates(
                values, covariances, lower, upper, sample_counts, measure.is_proportion
            )
        slopes = 1 / np.where(values < 1, 1 - values, np.nan)
        covariances *= slopes[..., :, None] ** 2 * slopes[..., None, :] ** 2
        with np.errstate(divide="ignore"):
            lower, upper = lower / (1 - lower), upper / (1 - upper)
        return ProxyEstimates(values * slopes, covariances, lower, upper, sample_counts, False)

    def _estimate_cell(self, rows: Ints, ratios: Floats, name: str) -> tuple[Floats, Floats]:
        """Return the estimates and covariances. `ratios` is indexed by (ratio, part, row)."""
        probabilities, counts = self._probabilities[rows], self._counts[rows]
        weighted = probabilities * self._weights[rows, None]
        gram = probabilities.T @ (weighted * counts[:, None])
        inverse = invert_gram_matrices(gram[None], self._axis, lambda _: name)[0]
        values, covariances = [], []
        for is_regression, loadings in ((False, weighted), (True, weighted @ inverse)):
            value, influence = np.zeros(len(gram)), np.zeros_like(loadings)
            for parts in ratios:
                sums = parts * counts @ loadings
                residuals = parts - sums @ probabilities.T if is_regression else parts
                divisor = np.where(sums[1] > 1e-9 * np.abs(sums[1]).max(), sums[1], np.nan)
                mean = sums[0] / divisor
                value += mean
                influence += (
                    loadings * (residuals[0, :, None] - residuals[1, :, None] * mean) / divisor
                )
            values.append(value)
            covariances.append(influence.T @ (influence * counts[:, None]))
        return np.array(values), np.array(covariances)

    def _bound_proportion(self, rows: Ints, successes: Floats, trials: Floats) -> Floats:
        """Return each group's Frechet bounds, which need only calibrated probabilities.

        In a bin of similar probabilities, a group has as few or as many of the successes and of
        the failures as the bin's totals allow.
        """
        weights, bounds = self._counts[rows] * self._weights[rows], []
        for probability in self._probabilities[rows].T:
            bins = np.rint(probability * _BIN_COUNT).astype(np.intp)
            total, members, *outcomes = (
                sum_by(bins, weights * each, _BIN_COUNT + 1)
                for each in (1.0, probability, successes, trials - successes)
            )
            overlaps: Floats = np.add(outcomes, members - total)
            fewest = overlaps.clip(min=0).sum(axis=1)
            most = np.minimum(outcomes, members).sum(axis=1)
            numerators = np.array([fewest[0], most[0]])
            divisors = numerators + np.array([most[1], fewest[1]])
            bounds.append(
                np.divide(numerators, divisors, out=np.array([1.0, 0.0]), where=divisors > 0)
                if most.any()
                else np.full(2, np.nan)
            )
        return np.transpose(bounds)
