"""The numerical tolerances that define a result. Each is relative to a measure's scale."""

FEASIBILITY_TOLERANCE = 1e-8
"""A requirement holds if it is violated by at most this."""

SEPARATION_TOLERANCE = 2e-9
"""A lazy constraint is generated if violated by more than this, so that verification passes."""

OPTIMALITY_GAP = 1e-7
"""A policy is "optimal" if its objective is within this of the dual bound."""

MAX_BINNING_LOSS = 1e-5
"""Score bins are refined until they cost less than this in the objective."""

MIN_DENOMINATOR = 1 - 100 * FEASIBILITY_TOLERANCE
"""A ratio's denominator must be at least one person. This limit is absolute."""

ROUNDING_ABSOLUTE_TOLERANCE = 1e-7
ROUNDING_RELATIVE_TOLERANCE = 1e-14
"""Rounded payments may add a violation of the absolute tolerance plus the relative one."""
