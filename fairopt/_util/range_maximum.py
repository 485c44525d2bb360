"""Vectorized range maximum queries on a fixed array."""

import math

import numpy as np

from fairopt._util.arrays import Floats, Ints

_MIN_BLOCK_SIZE = 16


class RangeMaximum:
    """A sparse table over blocks of `values`. A query scans the partial blocks at its two ends."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self._block_size = size = max(_MIN_BLOCK_SIZE, math.isqrt(len(values)) // 24)
        block_count = len(values) // size
        # Entry (k, b) is the argmax of the 2^k blocks from b. The last column is padding.
        self._table = np.zeros((block_count.bit_length() + 1, block_count + 1), dtype=np.intp)
        blocks = values[: block_count * size].reshape(block_count, size)
        self._table[0, :-1] = indices = blocks.argmax(axis=1) + size * np.arange(block_count)
        for exponent in range(1, block_count.bit_length()):
            maxima, half = values.take(indices), 1 << (exponent - 1)
            indices = np.where(maxima[half:] > maxima[:-half], indices[half:], indices[:-half])
            self._table[exponent, : len(indices)] = indices

    def find_argmax(self, starts: Ints, stops: Ints) -> Ints:
        """Return the index of a maximum of each nonempty range `values[start:stop]`."""
        size = self._block_size
        first_blocks, stop_blocks = starts // size, stops // size
        first_blocks += first_blocks < stop_blocks
        exponents = np.frexp(np.maximum(stop_blocks - first_blocks, 1))[1].astype(np.intp) - 1
        offsets = np.arange(min(size, int((stops - starts).max(initial=1))))
        indices = np.concatenate(
            [
                starts[:, None] + offsets,
                self._table[exponents, first_blocks, None],
                self._table[exponents, stop_blocks - (1 << exponents), None],
                stops[:, None] - 1 - offsets,
            ],
            axis=1,
        )
        # Clipping replaces an index outside a short range by one of its ends.
        np.maximum(indices, starts[:, None], out=indices)
        np.minimum(indices, stops[:, None] - 1, out=indices)
        argmax: Ints = indices[np.arange(len(starts)), self.values.take(indices).argmax(axis=1)]
        return argmax
