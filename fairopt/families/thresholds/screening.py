"""Finds, without sorting, the rows near the convex hull of their cell's ROC curve.

Rows are counted in narrow score bins. A bin that lies inside the hull of the bin edges for every
order of its rows contains no vertex, so its rows need not be sorted.
"""

from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Floats, Ints, find_run_starts, iterate_chunks, sum_by
from fairopt.data.dataset import Grouping
from fairopt.families.thresholds.convex_hull import (
    accumulate_path,
    quantize_increments,
    screen_hull_segments,
)

_MIN_SAMPLES_PER_CELL = 10_000
_MIN_BINS = 1000
_BIN_COUNT_FACTOR = 6  # a ROC curve deviates from its hull by about n ** (1 / 3) samples
_MAX_BINS = 1 << 20


@dataclass(frozen=True, eq=False)
class ScreeningResult:
    """The first `original_count` rows are input rows; each other row aggregates a run of bins."""

    pattern_codes: Ints
    score: Floats
    weight: Floats
    original_count: int


def screen_rows(cells: Grouping, score: Floats) -> ScreeningResult | None:
    """Return None if screening would not save time, or if a cell has over two patterns."""
    dataset = cells.dataset
    # Using the sample count gives an aggregated table the same candidates as its expanded rows.
    samples_per_cell = dataset.sample_counts.sum() / cells.size
    if samples_per_cell < _MIN_SAMPLES_PER_CELL or dataset.row_count < _MIN_BINS:
        return None
    if np.bincount(cells.pattern_groups).max() > 2:
        return None
    bin_count = int(min(_BIN_COUNT_FACTOR * samples_per_cell ** (2 / 3), _MAX_BINS / cells.size))
    max_score, min_score = float(score.max()), float(score.min())
    bin_width = (max_score - min_score) / max(bin_count - 1, 1)
    if not 1e-12 * max(max_score, -min_score, 1e-200) < bin_width < np.inf:
        return None

    weight, counts = dataset.get_weighted_values(), np.zeros(dataset.pattern_count * bin_count)
    row_bins = np.empty(dataset.row_count, dtype=np.int32)
    for rows in iterate_chunks(dataset.row_count):
        chunk_bins = ((max_score - score[rows]) * (1 / bin_width)).astype(np.intp)
        chunk_bins += dataset.pattern_codes[rows] * bin_count
        np.add.at(counts, chunk_bins, 1.0 if weight is None else weight[rows])
        row_bins[rows] = chunk_bins

    pattern_histograms = counts.reshape(dataset.pattern_count, bin_count)
    axis_histograms = np.zeros((2, cells.size, bin_count))
    pattern_axes = (
        cells.representative_patterns[cells.pattern_groups] == np.arange(dataset.pattern_count)
    ).astype(np.intp)
    axis_histograms[pattern_axes, cells.pattern_groups] = pattern_histograms
    dx, dy = axis_histograms.reshape(2, -1)
    nonempty = np.flatnonzero(dx + dy)
    if len(nonempty) < _MIN_BINS:
        return None
    cell, dx, dy = nonempty // bin_count, dx[nonempty], dy[nonempty]
    scale = 2.0**60 / axis_histograms.sum(axis=(0, 2))
    x, y = map(accumulate_path, quantize_increments(dx, dy, scale[cell]))
    cell_starts = cell.searchsorted(np.arange(cells.size))
    is_near = screen_hull_segments(x, y, cell_starts) | screen_hull_segments(y, x, cell_starts)
    if (dx + dy)[is_near].sum() > counts.sum() / 2:
        return None

    near_bins = np.zeros((cells.size, bin_count), dtype=bool)
    near_bins.ravel()[nonempty] = is_near
    is_kept_bin = near_bins[cells.pattern_groups].ravel()
    kept = np.concatenate(
        [
            rows.start + np.flatnonzero(is_kept_bin.take(row_bins[rows]))
            for rows in iterate_chunks(dataset.row_count)
        ]
    )
    # A cell's first and last bins are near the hull, so no run of bins spans two cells.
    is_start = find_run_starts(is_near) & ~is_near
    run_codes, starts = np.cumsum(is_start)[~is_near] - 1, nonempty[is_start]
    axis_patterns = np.zeros((2, cells.size), dtype=np.intp)
    axis_patterns[pattern_axes, cells.pattern_groups] = np.arange(dataset.pattern_count)
    sums = np.array(
        [sum_by(run_codes, increments[~is_near], len(starts)) for increments in (dx, dy)]
    )
    axes, runs = np.nonzero(sums)
    return ScreeningResult(
        np.concatenate(
            [dataset.pattern_codes[kept], axis_patterns[axes, starts[runs] // bin_count]]
        ),
        np.concatenate([score[kept], max_score - (starts[runs] % bin_count + 0.5) * bin_width]),
        np.concatenate([np.ones(len(kept)) if weight is None else weight[kept], sums[axes, runs]]),
        len(kept),
    )
