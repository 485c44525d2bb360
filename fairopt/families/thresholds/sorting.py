"""Sorts rows by cell and then by descending score."""

import numpy as np

from fairopt._util.arrays import Floats, Ints, concatenate_ranges

_KEY_BITS = 62


def sort_by_cell_and_score(cell: Ints, cell_count: int, score: Floats) -> tuple[Ints, Floats, Ints]:
    """Return the row order, the sorted scores, and the start offset of each cell.

    Sorting values is several times faster than an argsort, so the cell, quantized score and row
    index are packed into one integer key. Rows whose quantized scores tie are then sorted exactly.
    """
    row_count = len(score)
    row_bits = row_count.bit_length()
    cell_shift = _KEY_BITS - cell_count.bit_length()
    half_max = score.max() / 2
    half_range = max(half_max - score.min() / 2, 1e-250)
    quantized = score * -0.5
    quantized += half_max
    quantized *= 2.0 ** (cell_shift - row_bits - 1) / half_range
    key = quantized.astype(np.int64)
    key <<= row_bits
    key |= np.arange(row_count, dtype=np.min_scalar_type(-row_count))
    if cell_count > 1:
        key |= np.left_shift(cell, cell_shift, out=quantized.view(np.int64))
    key.sort()

    row_mask = (1 << row_bits) - 1
    order = key & row_mask
    sorted_scores = score.take(order, out=quantized, mode="clip")
    starts = np.searchsorted(key, np.arange(cell_count + 1) << cell_shift)
    is_inversion = sorted_scores[1:] > sorted_scores[:-1]
    is_inversion[starts[1:-1] - 1] = False
    if is_inversion.any():
        prefixes = np.unique(key[:-1][is_inversion] & ~row_mask)
        tied = concatenate_ranges(
            np.searchsorted(key, prefixes), np.searchsorted(key, prefixes + row_mask + 1)
        )
        resorted = tied[np.lexsort((-sorted_scores[tied], key[tied] >> row_bits))]
        order[tied], sorted_scores[tied] = order[resorted], sorted_scores[resorted]
    return order, sorted_scores, starts
