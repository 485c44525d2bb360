"""An adaptive histogram of the scores of a lazy table."""

from collections.abc import Iterable

import narwhals as nw
import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats, find_run_starts, sum_by
from fairopt.data.dataset import BIN_HIGH, BIN_LOW, SAMPLE_COUNT
from fairopt.data.lazy.aggregation import BIN, LazyAggregator
from fairopt.data.lazy.binning import (
    BinSegment,
    build_segment_index,
    build_segments,
    count_thresholds_reached,
)

MAX_UNBINNED_ROWS = 100_000
"""Up to this many rows are fetched with exact scores, without binning."""
_INITIAL_BIN_COUNT = 1 << 12
_DISCRETE_SCORE_BIN_COUNT = 1 << 18
_MAX_NEW_BINS = 1 << 18
_MAX_BIN_SHARE = 1 / 200
_MAX_REFINEMENTS = 12


class ScoreHistogram:
    """Bin b spans the scores from `low[b]` to `high[b]`. No bin crosses one of `thresholds`."""

    def __init__(self, aggregator: LazyAggregator, thresholds: Iterable[float] = ()) -> None:
        self._aggregator, self._thresholds, self._refinement_count = (
            aggregator,
            sorted(set(thresholds)),
            0,
        )
        assert aggregator.score is not None
        sample = aggregator.fetch_head(aggregator.score, MAX_UNBINNED_ROWS + 1)
        distinct_scores = np.unique(sample[np.isfinite(sample)])
        if len(sample) <= MAX_UNBINNED_ROWS:
            self._store_bins(aggregator.aggregate_rows(aggregator.get_score_expression()))
            return
        bin_count = (
            _DISCRETE_SCORE_BIN_COUNT
            if len(distinct_scores) < MAX_UNBINNED_ROWS / 4
            else _INITIAL_BIN_COUNT
        )
        low, high = distinct_scores[[0, -1]].tolist() if len(distinct_scores) else (0.0, 1.0)
        self._store_bins(self._count_segments([BinSegment(low, high, bin_count)]))
        while self.refine_bins(
            self._bin_weights > _MAX_BIN_SHARE * self._bin_weights.sum(), _INITIAL_BIN_COUNT
        ):
            pass

    @property
    def is_exact(self) -> bool:
        return bool((self.low == self.high).all())

    @property
    def frame(self) -> pd.DataFrame:
        """The aggregated rows, with `BIN_LOW` and `BIN_HIGH` unless every bin has one score."""
        frame = self._rows.drop(columns=[BIN, BIN_LOW, BIN_HIGH])
        if self.is_exact:
            return frame
        return frame.assign(
            **{BIN_LOW: self.low[self._bin_indices], BIN_HIGH: self.high[self._bin_indices]}
        )

    def refine_bins(self, is_selected: Bools, split_count: float) -> bool:
        """Split each selected bin into about `split_count`; return whether any was split."""
        is_selected = is_selected & (self.low < self.high)
        if not is_selected.any() or self._refinement_count == _MAX_REFINEMENTS:
            return False
        self._refinement_count += 1
        split_count = max(2, int(min(split_count, _MAX_NEW_BINS / is_selected.sum())))
        segments = build_segments(self.low, self.high, self._bin_weights, is_selected, split_count)
        ranges = (
            self._aggregator.get_score_expression().is_between(each.low, each.high)
            for each in segments
        )
        row_filter = nw.any_horizontal(*ranges, ignore_nulls=False)
        is_inside = np.any(
            [(each.low <= self.low) & (self.low <= each.high) for each in segments], axis=0
        )
        is_replaced = is_inside[self._bin_indices]
        if self._rows.index.to_numpy()[is_replaced].sum() <= MAX_UNBINNED_ROWS:
            refined = self._aggregator.aggregate_rows(
                self._aggregator.get_score_expression(), row_filter
            )
        else:
            refined = self._count_segments(segments, row_filter)
        kept = self._rows[~is_replaced]
        refined[BIN] = -1 - pd.factorize(refined[BIN])[0]
        self._store_bins(pd.concat([kept, refined]))
        return True

    def _count_segments(
        self, segments: list[BinSegment], row_filter: nw.Expr | None = None
    ) -> pd.DataFrame:
        scores = self._aggregator.get_score_expression()
        bin_index = build_segment_index(segments, scores)
        if self._thresholds:
            bin_index = bin_index * (len(self._thresholds) + 1) + count_thresholds_reached(
                self._thresholds, scores
            )
        return self._aggregator.aggregate_rows(bin_index, row_filter)

    def _store_bins(self, rows: pd.DataFrame) -> None:
        """Merge overlapping bins, and number them in ascending order."""
        lows = rows.groupby(BIN, sort=False)[BIN_LOW].transform("min").to_numpy()
        order = np.argsort(lows, kind="stable")
        lows, highs = lows[order], np.maximum.accumulate(rows[BIN_HIGH].to_numpy()[order])
        is_first = find_run_starts(lows)
        is_first[1:] &= lows[1:] > highs[:-1]
        self.low: Floats = lows[is_first]
        self.high: Floats = highs[np.roll(is_first, -1)]
        self._bin_indices = np.cumsum(is_first) - 1
        self._rows = rows.iloc[order].assign(**{BIN: self._bin_indices})
        weights, weight = self._rows[SAMPLE_COUNT].to_numpy(), self._aggregator.weight
        weights = weights if weight is None else weights * self._rows[weight].to_numpy(dtype=float)
        self._bin_weights = sum_by(self._bin_indices, weights, len(self.low))
