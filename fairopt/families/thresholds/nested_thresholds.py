"""Dynamic programming over nested thresholds, which define a monotone map to ordered levels."""

from collections.abc import Iterable

import numpy as np

from fairopt._util.arrays import Floats


def find_nested_thresholds(
    level_gains: Iterable[Floats], *, prefer_last: bool = False
) -> tuple[list[int], float]:
    """Maximize the sum of gains[k][i_k] over candidate indices i_0 >= i_1 >= ... >= i_n.

    `level_gains` yields gains[k] from the highest level n down to level 0, and only one bit per
    level and candidate is stored. Return the indices from level 0 upward, and the maximum. Ties go
    to the first index, or to the last if `prefer_last` is true.
    """
    levels = iter(level_gains)
    values, argmax_bitmaps = next(levels), []
    for gains in levels:
        prefix_maxima = np.maximum.accumulate(values)
        # The argmax of a prefix is its last flagged index.
        is_argmax = values == prefix_maxima
        if not prefer_last:
            is_argmax[1:] &= prefix_maxima[1:] > prefix_maxima[:-1]
        argmax_bitmaps.append(np.packbits(is_argmax))
        values = np.add(prefix_maxima, gains, out=prefix_maxima)
    indices = [
        len(values) - 1 - int(values[::-1].argmax()) if prefer_last else int(values.argmax())
    ]
    for bitmap in reversed(argmax_bitmaps):
        indices.append(
            indices[-1] - int(np.unpackbits(bitmap, count=indices[-1] + 1)[::-1].argmax())
        )
    return indices, float(values[indices[0]])
