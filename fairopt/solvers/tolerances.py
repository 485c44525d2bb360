"""Numerical tolerances that several solvers share. They apply to scaled programs."""

SOLVER_TOLERANCE = 1e-9
"""The primal, dual and integer feasibility tolerance, and the default absolute optimality gap."""

PHASE_ONE_TOLERANCE = SOLVER_TOLERANCE / 10
"""The total constraint violation at which phase one ends, well within `SOLVER_TOLERANCE`."""

OBJECTIVE_TOLERANCE = 1e-11
"""Objective values or reduced costs that differ by at most this much are tied."""

WEIGHT_TOLERANCE = 1e-13
"""The weight of a column in a convex combination below which it is rounding error."""

PROBABILITY_TOLERANCE = 1e-12
"""The probability below which a value computed from an LP solution is rounding error."""
