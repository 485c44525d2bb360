"""Narwhals expressions that compute the bin index of a score.

Their rounding error is harmless, because the query also returns each bin's minimum and maximum.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from fairopt._util.arrays import Bools, Floats

_MIN_FLOAT, _MAX_FLOAT = sys.float_info.min, sys.float_info.max
_LOG_SCALE_RATIO_THRESHOLD = 4
_MAX_GAP_SPLITS = 24
_HEAVY_BIN_SHARE = 1 / 16


@dataclass(frozen=True)
class BinSegment:
    """The interval from `low` to `high`, divided evenly on a linear or logarithmic scale."""

    low: float
    high: float
    bin_count: int
    is_logarithmic: bool = False

    def build_bin_index(self, score: nw.Expr) -> nw.Expr:
        """Return an index from 0 to `bin_count`, with an overflow bin on each side."""
        score = score.fill_nan(None)  # Polars cannot cast NaN to an integer
        low, high = self.low, self.high
        if self.is_logarithmic or math.isinf(high - low):
            score = score.clip(_MIN_FLOAT).log() - (score * -1).clip(_MIN_FLOAT).log()
            low, high = (
                math.log(max(x, _MIN_FLOAT)) - math.log(max(-x, _MIN_FLOAT)) for x in (low, high)
            )
        step = max((high - low) / self.bin_count, _MIN_FLOAT)
        clipped = score.clip(max(low - step, -_MAX_FLOAT), min(high + step, _MAX_FLOAT))
        return ((clipped - low) / step).floor().cast(nw.Int64)


def build_segments(
    low: Floats, high: Floats, weights: Floats, is_selected: Bools, split_count: int
) -> list[BinSegment]:
    """Return a few segments that divide each selected bin into about `split_count` bins."""
    indices = np.flatnonzero(is_selected)
    share, gaps = weights[indices] / weights[indices].sum(), np.diff(indices) - 1
    is_heavy = share > _HEAVY_BIN_SHARE
    is_boundary = is_heavy[1:] | is_heavy[:-1] | (np.diff(np.floor(np.cumsum(share) * 4)) > 0)
    widest_gaps = np.argsort(-gaps)[:_MAX_GAP_SPLITS]
    is_boundary[widest_gaps[gaps[widest_gaps] > 0]] = True
    segments = []
    for run in np.split(indices, np.flatnonzero(is_boundary) + 1):
        start, end = float(low[run[0]]), float(high[run[-1]])
        min_magnitude, max_magnitude = sorted((abs(start), abs(end)))
        is_logarithmic = (
            len(run) == 1
            if start <= 0 <= end
            else max_magnitude > _LOG_SCALE_RATIO_THRESHOLD * min_magnitude
        )
        count = max(
            int(run[-1] - run[0] + 1),
            int(len(indices) * weights[run].sum() / weights[indices].sum()),
        )
        segments.append(BinSegment(start, end, count * split_count, is_logarithmic))
    return segments


def build_segment_index(segments: Sequence[BinSegment], score: nw.Expr) -> nw.Expr:
    """Return a bin index that is unique across the sorted `segments`."""
    starts = np.cumsum([0, *(segment.bin_count + 8 for segment in segments)]).tolist()
    bin_indices = [
        segment.build_bin_index(score) + start
        for segment, start in zip(segments, starts, strict=False)
    ]
    return _build_binary_search(score, [segment.low for segment in segments[1:]], bin_indices)


def count_thresholds_reached(thresholds: Sequence[float], score: nw.Expr) -> nw.Expr:
    """Return the number of the ascending `thresholds` that are at most `score`."""
    return _build_binary_search(
        score, thresholds, [nw.lit(count) for count in range(len(thresholds) + 1)]
    )


def _build_binary_search(
    score: nw.Expr, thresholds: Sequence[float], results: Sequence[Any]
) -> nw.Expr:
    if not thresholds:
        result: nw.Expr = results[0]
        return result
    middle = len(thresholds) // 2
    above = _build_binary_search(score, thresholds[middle + 1 :], results[middle + 1 :])
    below = _build_binary_search(score, thresholds[:middle], results[: middle + 1])
    return nw.when(score >= thresholds[middle]).then(above).otherwise(below)
