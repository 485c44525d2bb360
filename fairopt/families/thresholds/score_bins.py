"""The bins of a score histogram, and bounds on the value of thresholds inside them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairopt._util.arrays import Floats, Ints, compute_group_maxima, sum_by
from fairopt.data.column_validation import combine_codes
from fairopt.data.dataset import BIN_HIGH, BIN_LOW, Dataset
from fairopt.families.thresholds.candidates import ThresholdCandidates


class BinGains(NamedTuple):
    """One entry per nonempty bin of each cell, sorted by cell and then by descending score."""

    cells: Ints
    lows: Floats
    cumulative: Floats
    """The Lagrangian value of selecting the bin and all above it."""
    upper_bounds: Floats
    """The same, for the best subset of the bin's rows."""


class ScoreBins:
    """The distinct bins of `dataset`, each with its lowest and highest score."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._lows, self._bins = np.unique(dataset.get_numeric_column(BIN_LOW), return_inverse=True)
        highs = dataset.get_numeric_column(BIN_HIGH)
        self._highs = compute_group_maxima(self._bins, highs, len(self._lows))

    def separate_candidates(self, candidates: ThresholdCandidates) -> ThresholdCandidates:
        """Put each threshold of `candidates`, built on `BIN_LOW`, above the next bin's scores."""
        next_highs = self._highs.take(self._lows.searchsorted(candidates.next_scores), mode="clip")
        return replace(candidates, next_scores=next_highs)

    def compute_gains(self, candidates: ThresholdCandidates, moment_duals: Floats) -> BinGains:
        """Return the value of a threshold at each bin, and a bound for one inside it.

        A threshold inside a bin selects all higher bins and part of its own: at best, the rows of
        positive Lagrangian value.
        """
        dataset, features, cells = self._dataset, candidates.features, candidates.cells
        moment_values = moment_duals.reshape(len(features), dataset.pattern_count)
        row_values = np.array(
            [
                value[dataset.pattern_codes] * (1.0 if weights is None else weights)
                for value, weights in zip(
                    moment_values, map(dataset.get_weighted_values, features), strict=True
                )
            ]
        )
        bin_count = len(self._lows)
        keys = [(cells.row_groups, cells.size), (bin_count - 1 - self._bins, bin_count)]
        indices, (cell, rank) = combine_codes(keys, dataset.row_count)
        increments = sum_by(indices, row_values.sum(axis=0), len(cell))
        cumulative = np.cumsum(increments)
        cumulative -= (cumulative - increments)[cell.searchsorted(cell)]
        avoidable = sum_by(indices, np.maximum(-row_values, 0).sum(axis=0), len(cell))
        upper_bounds = cumulative + avoidable * (self._lows < self._highs)[::-1][rank]
        return BinGains(cell, self._lows[::-1][rank], cumulative, upper_bounds)
