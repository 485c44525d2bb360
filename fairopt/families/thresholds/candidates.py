"""Each cell's candidate thresholds, and the feature sums of the rows that they select."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from functools import cached_property

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, concatenate_ranges, find_run_starts, sum_by
from fairopt.data.dataset import Feature, Grouping
from fairopt.data.precision import get_representations
from fairopt.families.thresholds.convex_hull import (
    accumulate_path,
    find_hull_vertices,
    quantize_increments,
)
from fairopt.families.thresholds.screening import screen_rows
from fairopt.families.thresholds.sorting import sort_by_cell_and_score
from fairopt.solvers.affine import extract_triplets

CANDIDATE_COUNT_THRESHOLD = 1000
_INTERIOR_CANDIDATES_PER_CELL = 32
_MIN_THINNING_STRIDE = 8  # a smaller one saves less time than it takes


@dataclass(frozen=True, eq=False)
class ThresholdCandidates:
    """Candidate thresholds per cell, in descending order from selecting no row to all rows.

    The candidates of cell c have the indices `starts[c]` to `starts[c + 1] - 1`. Candidate i
    selects scores of at least `scores[i]`, and the highest score that it rejects is
    `next_scores[i]`, which is arbitrary for a cell's last candidate.

    A *moment* is the sum of one feature over the selected rows of one covariate pattern; its index
    is `feature * pattern_count + pattern`. `added[i]` holds the increments of the moments from
    candidate i - 1 to candidate i.
    """

    cells: Grouping
    features: tuple[Feature, ...]
    starts: Ints
    scores: Floats
    next_scores: Floats
    increments: sparse.csr_array

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def cell_indices(self) -> Ints:
        return np.repeat(np.arange(self.cells.size), np.diff(self.starts))

    @property
    def constant_rule_indices(self) -> Ints:
        """The indices of each cell's two constant rules."""
        return np.concatenate([self.starts[:-1], self.starts[1:] - 1])

    def get_thresholds(self, indices: Ints) -> Floats:
        """Return the threshold of each candidate, as it applies to both seen and unseen scores."""
        is_last = indices + 1 == self.starts[self.starts.searchsorted(indices, side="right")]
        pairs = zip(self.scores[indices].tolist(), self.next_scores[indices].tolist(), strict=True)
        return np.array(
            [
                -np.inf if last else _find_shortest_decimal(*pair)
                for last, pair in zip(is_last, pairs, strict=True)
            ]
        )

    def select_candidates(self, is_kept: Bools) -> ThresholdCandidates:
        """Return the subset `is_kept`, which must include both constant rules of each cell."""
        kept = np.flatnonzero(is_kept)
        bounds = np.concatenate([[0], self.increments.indptr[kept + 1]])
        added = _sum_intervals(
            self.increments.data, self.increments.indices, bounds, self.increments.shape[1]
        )
        starts = np.searchsorted(kept, self.starts)
        scores = self.scores[kept], self.next_scores[kept]
        return ThresholdCandidates(self.cells, self.features, starts, *scores, added)

    def thin_candidates(self, count_per_cell: int) -> ThresholdCandidates:
        """Return evenly spaced candidates, at least `count_per_cell` per cell on average."""
        stride = len(self) // (count_per_cell * self.cells.size)
        if stride < _MIN_THINNING_STRIDE:
            return self
        is_kept = np.zeros(len(self), dtype=bool)
        is_kept[::stride] = is_kept[self.constant_rule_indices] = True
        return self.select_candidates(is_kept)

    def compute_cumulative_gains(self, moment_duals: Floats) -> Floats:
        """Return the inner product of each candidate's moments with `moment_duals`."""
        gains: Floats = self.increments @ moment_duals
        gains[self.starts[1:-1]] -= np.add.reduceat(gains, self.starts[:-1])[:-1]
        np.cumsum(gains, out=gains)
        return gains

    def get_cumulative_moments(self, indices: Ints) -> sparse.csr_array:
        """Return one row of moments for each of `indices`."""
        keys, cumulative, scales, cell_moments, cell_starts = self._prefix_sums
        cell = self.cell_indices[indices]
        moments = cell_moments[concatenate_ranges(cell_starts[cell], cell_starts[cell + 1])]
        counts = cell_starts[cell + 1] - cell_starts[cell]
        first = moments * len(self)
        stops = np.searchsorted(keys, first + np.repeat(indices, counts), side="right")
        values = (cumulative[stops] - cumulative[np.searchsorted(keys, first)]) * scales[moments]
        bounds = np.concatenate([[0], np.cumsum(counts)])
        return sparse.csr_array((values, moments, bounds), shape=(len(indices), len(scales)))

    def sum_selected_moments(self, indices: Ints) -> Floats:
        """Return the moments of the rule that has candidate `indices[c]` in each cell c."""
        matrix, moments = self.increments, np.zeros(self.increments.shape[1])
        ranges = matrix.indptr[self.starts[:-1]], matrix.indptr[indices + 1]
        for entries in map(slice, *ranges, strict=True):
            moments += np.bincount(matrix.indices[entries], matrix.data[entries], len(moments))
        return moments

    def compute_selected_share(self, indices: Ints) -> Floats:
        """Return the share of the total weight that each of `indices` selects."""
        dataset = self.cells.dataset
        per_moment = np.zeros(self.increments.shape[1])
        per_moment[: dataset.pattern_count] = 1 / dataset.get_totals().sum()
        shares: Floats = self.get_cumulative_moments(indices) @ per_moment
        return shares

    @cached_property
    def _prefix_sums(self) -> tuple[Ints, Floats, Floats, Ints, Ints]:
        moments, indices, increments = extract_triplets(sparse.csr_array(self.increments.T))
        # All moments share one cumulative sum; normalizing each preserves precision in small
        # groups.
        dataset = self.cells.dataset
        scales = np.concatenate(
            [dataset.get_totals(feature, absolute=True) for feature in self.features]
        )
        scales[scales == 0] = 1.0
        cumulative = np.concatenate([[0.0], np.cumsum(increments / scales[moments])])
        cell_of_moment = np.tile(self.cells.pattern_groups, len(self.features))
        cell_moments = np.argsort(cell_of_moment, kind="stable")
        cell_starts = np.searchsorted(cell_of_moment[cell_moments], np.arange(self.cells.size + 1))
        return moments * len(self) + indices, cumulative, scales, cell_moments, cell_starts


def build_threshold_candidates(
    cells: Grouping, score: Floats, features: Sequence[Feature], for_mixtures: bool
) -> ThresholdCandidates:
    """Build a candidate for each distinct score of each cell. `features[0]` must be the weight.

    With `for_mixtures`, candidates whose moments are convex combinations of others may be omitted.
    """
    dataset = cells.dataset
    pattern_codes, original_count = dataset.pattern_codes, dataset.row_count
    weighted_values = list(map(dataset.get_weighted_values, features))
    if for_mixtures and len(features) == 1 and (screened := screen_rows(cells, score)):
        pattern_codes, score = screened.pattern_codes, screened.score
        weighted_values, original_count = [screened.weight], screened.original_count
    order, sorted_scores, first_rows = sort_by_cell_and_score(
        cells.pattern_groups.take(pattern_codes), cells.size, score
    )
    pattern_codes, weighted_values = (
        pattern_codes.astype(np.int32).take(order),
        [None if v is None else v.take(order) for v in weighted_values],
    )
    is_first = find_run_starts(sorted_scores)
    if original_count < len(order):  # a threshold must lie between two original rows
        is_first &= (order < original_count) & np.roll(order < original_count, 1)
    del order
    is_first[first_rows[:-1]] = True
    candidate_rows: Ints = np.flatnonzero(is_first)

    if (
        for_mixtures
        and len(candidate_rows) > CANDIDATE_COUNT_THRESHOLD
        and (increments := _project_to_plane(cells, pattern_codes, weighted_values))
    ):
        candidate_rows = _select_hull_candidates(increments, candidate_rows, first_rows)

    cell_offsets = np.searchsorted(candidate_rows, first_rows)
    bounds = np.append(
        np.insert(candidate_rows, cell_offsets[:-1], first_rows[:-1]), len(pattern_codes)
    )
    starts = cell_offsets + np.arange(cells.size + 1)
    if for_mixtures:
        scores = sorted_scores[bounds[1:] - 1]
        next_scores = sorted_scores.take(bounds[1:], mode="clip")
    else:  # every distinct score is a candidate, so the two arrays can share their memory
        padded_scores = sorted_scores.take(bounds, mode="clip")
        scores, next_scores = padded_scores[:-1], padded_scores[1:]
    scores[starts[:-1]] = np.inf
    parts = [
        _sum_intervals(values, pattern_codes, bounds, dataset.pattern_count)
        for values in weighted_values
    ]
    added = parts[0] if len(parts) == 1 else sparse.csr_array(sparse.hstack(parts, format="csr"))
    return ThresholdCandidates(cells, tuple(features), starts, scores, next_scores, added)


def _find_shortest_decimal(score: float, next_score: float) -> float:
    """Return the threshold with the fewest decimals that selects `score` but not `next_score`.

    This holds for both float32 and float64 scores, so a rule solved in one precision makes the same
    decisions in the other.
    """
    if score.is_integer() or score == np.inf:
        return score
    decimal_score = Decimal(repr(get_representations(score)[0]))
    lower_bound = max(get_representations(next_score))
    for decimals in range(1 - int(decimal_score.as_tuple().exponent)):
        rounded = float(decimal_score.quantize(Decimal(1).scaleb(-decimals), ROUND_FLOOR))
        if lower_bound < (threshold := min(get_representations(rounded))) <= score:
            return threshold
    return score


def _sum_intervals(
    weighted_values: Floats | None, moments: Ints, bounds: Ints, column_count: int
) -> sparse.csr_array:
    """Sum `weighted_values` (ones if None) by moment, with a row per interval of `bounds`."""
    row_count = len(bounds) - 1
    if row_count * column_count <= len(moments):
        flat_indices = np.repeat(np.arange(row_count) * column_count, np.diff(bounds))
        flat_indices += moments
        return sparse.csr_array(
            sum_by(flat_indices, weighted_values, row_count * column_count).reshape(
                row_count, column_count
            )
        )
    values = np.ones(len(moments)) if weighted_values is None else weighted_values.copy()
    index_type = np.int32 if len(moments) < 2**31 else np.int64
    matrix = sparse.csr_array(
        (values, moments.astype(index_type), bounds.astype(index_type)), (row_count, column_count)
    )
    matrix.sum_duplicates()
    return matrix


def _project_to_plane(
    cells: Grouping, pattern_codes: Ints, weighted_values: list[Floats | None]
) -> Sequence[Ints | Bools]:
    """Return each row's (x, y) increments, or () unless each cell has two monotone moments."""
    patterns_per_cell, weight = np.bincount(cells.pattern_groups).max(), weighted_values[0]
    if len(weighted_values) == 1 and patterns_per_cell <= 2:
        is_second = (
            cells.representative_patterns[cells.pattern_groups]
            == np.arange(len(cells.pattern_groups))
        ).take(pattern_codes)
        if weight is None:
            return ~is_second, is_second
        increments = [weight * ~is_second, weight * is_second]
    elif (
        len(weighted_values) == 2
        and patterns_per_cell == 1
        and (numerator := weighted_values[1]) is not None
    ):
        increments = [(1.0 if weight is None else weight) - numerator, numerator]
        if numerator.min() < 0 or (increments[0] < -1e-9 * numerator).any():
            return ()
    else:
        return ()
    return quantize_increments(
        increments[0], increments[1], (2.0**60 / cells.dataset.get_totals()).take(pattern_codes)
    )


def _select_hull_candidates(
    increments: Sequence[Ints | Bools], candidate_rows: Ints, first_rows: Ints
) -> Ints:
    """Return the first rows of each cell's convex hull vertices and of evenly spaced candidates.

    For a binary label, this is the ROC convex hull. Mixtures of its vertices attain all feasible
    moments; the interior candidates allow solutions with less randomization.
    """
    x, y = map(accumulate_path, increments)
    if len(candidate_rows) < len(x) - 1:
        x, y = (path[np.append(candidate_rows, len(path) - 1)] for path in (x, y))
    cell_offsets = np.searchsorted(candidate_rows, first_rows)
    fractions = np.arange(_INTERIOR_CANDIDATES_PER_CELL) / _INTERIOR_CANDIDATES_PER_CELL
    interior = cell_offsets[:-1, None] + np.outer(np.diff(cell_offsets), fractions).astype(np.intp)
    kept = [
        find_hull_vertices(x, y, cell_offsets[:-1]),
        find_hull_vertices(y, x, cell_offsets[:-1]),
        interior.ravel(),
    ]
    return candidate_rows.take(np.unique(np.concatenate(kept)))
