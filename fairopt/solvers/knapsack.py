"""Bounded integer knapsack problems with a few rows, solved exactly by dynamic programming.

Under a budget, the dual values of a max-min lottery are nearly proportional to the costs. Pricing
is then a subset-sum problem, on which branch and bound is slowest.
"""

import math
from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.solvers.program import SolveResult, StandardForm, Status

_MAX_ROWS = 8
_MAX_TABLE_CELLS = 50_000_000
_CENTS = 100
_TOLERANCE = 1e-6  # in cents


@dataclass(frozen=True, eq=False)
class Knapsack:
    """The integer points with `lower <= sum of the chosen items' weights <= upper`.

    Item k adds `units[k]` to the variable `variables[k]`. `weights` has a row per item.
    """

    variable_count: int
    variables: Ints
    units: Ints
    weights: Ints
    lower: Ints
    upper: Ints

    def maximize_profit(self, profits: Floats) -> SolveResult:
        """Return the point with the greatest `profits @ x`, or an infeasible result."""
        shape = tuple(self.upper + 1)
        best = np.full(shape, -np.inf)  # the greatest profit at each exact total weight
        best.flat[0] = 0.0
        is_taken = np.zeros((len(self.units), *shape), dtype=bool)
        for item, weight in enumerate(self.weights):
            source = tuple(slice(size - w) for size, w in zip(shape, weight, strict=True))
            target = tuple(slice(w, None) for w in weight)
            candidate = best[source] + profits[self.variables[item]] * self.units[item]
            np.greater(candidate, best[target], out=is_taken[item][target])
            np.maximum(candidate, best[target], out=best[target])
        feasible = best[tuple(slice(low, None) for low in self.lower)]
        optimum = float(feasible.max(initial=-np.inf))
        if optimum == -np.inf:
            return SolveResult(Status.INFEASIBLE)
        state = self.lower + np.unravel_index(feasible.argmax(), feasible.shape)
        values = np.zeros(self.variable_count)
        for item in reversed(range(len(self.units))):
            if is_taken[item][tuple(state)]:
                values[self.variables[item]] += self.units[item]
                state = state - self.weights[item]
        return SolveResult(Status.OPTIMAL, values, optimum, optimum)


def detect_knapsack(matrix: StandardForm) -> Knapsack | None:
    """Return the constraints of `matrix` as a knapsack, if they are one whose table is small.

    Rows that only count, such as quotas, are left to the MIP solver, which is fast on them.
    """
    row_count, variable_count = matrix.rows.shape
    is_bounded_integer = matrix.integer & (matrix.lower == 0) & np.isfinite(matrix.upper)
    if row_count > _MAX_ROWS or not is_bounded_integer.all():
        return None
    cents = matrix.rows.toarray() * _CENTS
    largest_totals = cents @ matrix.upper
    if cents.min(initial=0) < 0 or largest_totals.max(initial=0) > 2**52:
        return None
    is_active = (matrix.row_lower > 0) | (matrix.row_upper * _CENTS < largest_totals)
    coefficients = np.rint(cents[is_active]).astype(np.intp)
    if not is_active.any() or np.abs(cents[is_active] - coefficients).max() > 1e-9:
        return None
    divisors = np.gcd.reduce(coefficients, axis=1).clip(min=1)
    coefficients //= divisors[:, None]
    lower = np.ceil((matrix.row_lower[is_active].clip(min=0) * _CENTS - _TOLERANCE) / divisors)
    upper_cents = np.minimum(matrix.row_upper * _CENTS, largest_totals)[is_active]
    upper = np.floor((upper_cents + _TOLERANCE) / divisors)
    table_cells = math.prod((upper + 1).tolist()) * np.ceil(np.log2(matrix.upper + 1)).sum()
    if coefficients.max() <= 1 or (lower > upper).any() or table_cells > _MAX_TABLE_CELLS:
        return None
    items = [
        (variable, unit)
        for variable, bound in enumerate(matrix.upper.astype(np.intp).tolist())
        for unit in _split_binary(bound)
        if (coefficients[:, variable] * unit <= upper).all()
    ]
    variables, units = np.array(items, dtype=np.intp).reshape(-1, 2).T
    weights = coefficients.T[variables] * units[:, None]
    return Knapsack(
        variable_count, variables, units, weights, lower.astype(np.intp), upper.astype(np.intp)
    )


def _split_binary(bound: int) -> list[int]:
    """Return the fewest integers whose subset sums are exactly 0 to `bound`."""
    powers = [1 << exponent for exponent in range(bound.bit_length() - 1)]
    return [*powers, bound - sum(powers)] if bound else []
