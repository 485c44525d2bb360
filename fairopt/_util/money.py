"""Cent precision and formatting of payments."""

import math

from fairopt._util.formatting import format_amount


def is_whole_cents(value: float) -> bool:
    """Return whether `value` is a whole number of cents, up to floating-point error."""
    return math.isclose(value, round(value, 2), rel_tol=1e-15, abs_tol=1e-9)


def format_payment(value: float) -> str:
    """Format a payment with two decimals, or with more if it is not a whole number of cents."""
    return f"{round(value, 2) + 0.0:,.2f}" if is_whole_cents(value) else format_amount(value)
