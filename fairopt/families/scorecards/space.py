"""The scorecards of one dataset, as the searches see them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt.data.dataset import Grouping
from fairopt.families.scorecards.layout import Scorecard, ScorecardLayout

_WEIGHT_DIGITS = 4
_MIN_RELATIVE_WEIGHT = 1e-7
_CONSTANT_TOLERANCE = 1e-12  # a standard deviation, relative to the column's magnitude
_COLLINEARITY_TOLERANCE = 1e-5  # an eigenvalue of the correlation matrix, relative to the largest
_TIE_TOLERANCE = 1e-11  # a difference between points, relative to their magnitude


class Boundary(NamedTuple):
    """Each row gets `upper` if its `margins` from one threshold are nonnegative, else `lower`."""

    margins: Floats
    lower: Ints
    upper: Ints


@dataclass(frozen=True, eq=False)
class LinearRegression:
    """Weighted least squares with an intercept per cell, for any number of targets."""

    cells: Ints
    cell_weights: Floats
    cell_means: Floats
    centered: Floats
    covariance: Floats

    @staticmethod
    def from_design(
        design: Floats, weights: Floats, cells: Ints, cell_count: int
    ) -> LinearRegression:
        """`design` has a row per regressor, and a column per observation."""
        cell_weights = np.maximum(sum_by(cells, weights, cell_count), np.finfo(float).tiny)
        means = np.array([sum_by(cells, row * weights, cell_count) for row in design])
        means /= cell_weights
        centered = design - means.take(cells, axis=1)
        return LinearRegression(
            cells, cell_weights, means, centered, (centered * weights) @ centered.T
        )

    def fit_slopes(self, weighted_targets: Floats) -> Floats:
        """Return the slopes of least norm, which collinear regressors share."""
        covariances = self.centered @ weighted_targets
        slopes: Floats = np.linalg.lstsq(self.covariance, covariances, _COLLINEARITY_TOLERANCE)[0]
        return slopes

    def compute_means(self, weighted_targets: Floats) -> Floats:
        return sum_by(self.cells, weighted_targets, len(self.cell_weights)) / self.cell_weights


class ScorecardSpace(ABC):
    """`is_adjustment` marks the columns of `layout` that are not scores.

    `design` holds the standardized columns. A constant column is zero there, and gets no weight.
    """

    def __init__(self, layout: ScorecardLayout, cells: Grouping, is_adjustment: Bools) -> None:
        dataset = cells.dataset
        self.layout, self.cells = layout, cells
        self.inputs = layout.read_inputs(dataset, cells.row_groups.astype(np.intp))
        weights = dataset.get_weighted_values()
        self.row_weights = np.ones(dataset.row_count) if weights is None else weights
        shares, self.design = (
            self.row_weights / self.row_weights.sum(),
            np.array(self.inputs.numbers),
        )
        self._magnitudes = np.maximum(np.abs(self.design).max(axis=1), np.finfo(float).tiny)
        self.design /= self._magnitudes[:, None]  # so that no square overflows
        means = self.design @ shares
        self.design -= means[:, None]
        deviations = np.sqrt(self.design**2 @ shares)
        self.is_constant = deviations <= _CONSTANT_TOLERANCE
        self.design /= np.where(self.is_constant, np.inf, deviations)[:, None]
        self.means = means * self._magnitudes
        self.deviations = np.where(self.is_constant, 1.0, deviations * self._magnitudes)
        self.adjustment_columns = [layout.columns[i] for i in np.flatnonzero(is_adjustment)]
        self.adjustment_indices = np.flatnonzero(is_adjustment & ~self.is_constant)

    @abstractmethod
    def list_constant_scorecards(self) -> list[Scorecard]:
        """Return a scorecard for each action, which selects it wherever it is eligible."""

    @abstractmethod
    def fit_scorecards(self, gains: Floats) -> Iterator[Scorecard]:
        """Yield scorecards whose actions have a high sum of `gains[action, row]`."""

    @abstractmethod
    def find_boundary(self, margins: Floats, actions: Ints, threshold_index: int) -> Boundary:
        """Return how the actions depend on one threshold, while the others are fixed."""

    def compute_actions(self, scorecard: Scorecard) -> Ints:
        return self.layout.compute_actions(scorecard, self.inputs)

    def compute_spread(self, weights: Floats) -> float:
        """Return the greatest standard deviation that one column adds to the points."""
        return float(np.abs(weights * self.deviations * ~self.is_constant).max()) or 1.0

    def compute_tie_width(self, weights: Floats) -> float:
        """Return the difference between points that rounding error could cause."""
        return _TIE_TOLERANCE * float((np.abs(weights) @ self._magnitudes).max())

    def round_weights(self, weights: Floats) -> Floats:
        """Round to a few digits, so that the printed scorecard is the rule itself."""
        is_negligible = np.abs(weights * self.deviations) < (
            _MIN_RELATIVE_WEIGHT * self.compute_spread(weights)
        )
        is_negligible &= weights != 1  # the score's own weight
        kept = np.where(is_negligible, 0.0, weights).tolist()
        rounded: Floats = np.array([[float(f"{w:.{_WEIGHT_DIGITS}g}") for w in r] for r in kept])
        return rounded

    def center_thresholds(self, scorecard: Scorecard) -> Floats:
        """Return the thresholds relative to the mean points."""
        centered: Floats = scorecard.thresholds - scorecard.weights @ self.means
        return centered

    def build_scorecard(self, weights: Floats, centered_thresholds: Floats) -> Scorecard:
        """Round `weights`, and invert `center_thresholds`."""
        weights = self.round_weights(weights)
        digits = _WEIGHT_DIGITS + 2 - math.floor(math.log10(self.compute_spread(weights)))
        thresholds = (centered_thresholds + weights @ self.means).tolist()
        return Scorecard(weights, np.array([[round(t, digits) for t in row] for row in thresholds]))


def find_separating_decimal(low: float, high: float) -> float:
    """Return a short decimal in the middle half of the interval, or its infinite endpoint."""
    if math.isinf(low) or math.isinf(high):
        return low if math.isinf(low) else high
    return round(float(low + high) / 2, -math.floor(math.log10((high - low) / 2))) + 0.0
