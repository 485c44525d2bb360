"""Comparisons between a decimal literal, such as 0.7, and values stored in another precision."""

from typing import Any

import numpy as np
import pandas as pd

_FLOAT32_DIGITS = 7
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def round_to_dtype(value: float, dtype: Any) -> float:
    """Return `value` as a float32 or float16 column of `dtype` stores it; otherwise unchanged."""
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    if not isinstance(dtype, np.dtype) or dtype.kind != "f":
        return value
    with np.errstate(over="ignore"):
        return float(dtype.type(value))


def get_representations(value: float) -> tuple[float, float]:
    """Return the float64 and float32 values of the short decimal that `value` represents.

    Both 0.7 and float32(0.7) give (0.7, 0.699999988...). A `value` that represents no decimal of
    up to 7 digits in either precision is returned twice.
    """
    if abs(value) < _FLOAT32_MAX:
        literal = float(f"{value:.{_FLOAT32_DIGITS}g}")
        if value in (pair := (literal, float(np.float32(literal)))):
            return pair
    return value, value
