"""The greatest common divisor of floating-point numbers."""

from fractions import Fraction

import numpy as np

from fairopt._util.arrays import Floats

_RELATIVE_TOLERANCE = 2e-15
_MAX_DENOMINATOR = 10**7


def find_common_step(values: Floats, max_multiple: float) -> float | None:
    """Return the greatest step of which all `values` are integer multiples, up to rounding error.

    Return None if all are zero, or if a magnitude would exceed `max_multiple` steps.
    """
    magnitudes = np.unique(np.abs(values[values != 0]))
    if not len(magnitudes):
        return None
    divisor = 1
    while magnitudes[-1] * divisor <= max_multiple * magnitudes[0] * (1 + _RELATIVE_TOLERANCE):
        multiples = magnitudes / magnitudes[0] * divisor
        fractional = multiples[
            np.abs(multiples - multiples.round()) > _RELATIVE_TOLERANCE * multiples
        ]
        if not len(fractional):
            return float(magnitudes[0] / divisor)
        denominator = Fraction(fractional[0]).limit_denominator(_MAX_DENOMINATOR).denominator
        if denominator == 1:
            break
        divisor *= denominator
    return None
