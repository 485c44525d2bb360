"""Decomposes a fractional allocation into a convex combination of its integer roundings."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, rank_within, sum_by
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.flow_decomposition import decompose_circulation
from fairopt.solvers.laminar_flow import build_laminar_network
from fairopt.solvers.program import StandardForm
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

logger = logging.getLogger(__name__)

_ROUNDING_TOLERANCE = 3 * SOLVER_TOLERANCE
_MASS_TOLERANCE = 1e-10
_MIN_FLOW_SIZE = 1000  # fractional entries; below it, an LP per step is fast and gives fewer draws


@dataclass(frozen=True, eq=False)
class ConvexCombination:
    """Allocations, one per row of `amounts`, with `weights` that sum to one."""

    weights: Floats
    amounts: sparse.csr_array


@dataclass(frozen=True, eq=False)
class RoundingPolytope:
    """The feasible roundings of a fractional allocation.

    A rounding adds a binary vector x, with `lower <= rows @ x <= upper`, to the fractional entries
    of the rounded-down allocation. In a decomposition, the mean of x equals `target`.
    """

    floor: Floats
    """The allocation, rounded down."""
    fractional_indices: Ints
    """The indices of the fractional entries."""
    target: Floats
    rows: sparse.csr_array
    lower: Floats
    upper: Floats

    @staticmethod
    def from_mean(amounts: Floats, constraints: StandardForm) -> RoundingPolytope:
        """Build the polytope of the roundings of `amounts` that satisfy `constraints`."""
        is_integer = constraints.integer
        is_integral = is_integer & (np.abs(amounts - amounts.round()) <= _ROUNDING_TOLERANCE)
        floor = np.where(is_integer, np.floor(amounts), amounts)
        floor = np.where(is_integral, amounts.round(), floor)
        indices = np.flatnonzero(is_integer & ~is_integral)
        target, shift = (amounts - floor)[indices], constraints.rows @ floor
        rows = sparse.csr_array(constraints.rows[:, indices])
        row_lower, row_upper = constraints.row_lower - shift, constraints.row_upper - shift
        # A constraint that is tight at the mean must be tight in every rounding.
        activity, tolerance = rows @ target, _ROUNDING_TOLERANCE * abs(rows).sum(axis=1)
        lower = np.where(activity >= row_upper - tolerance, row_upper, row_lower)
        upper = np.where(activity <= row_lower + tolerance, row_lower, row_upper)
        lower, is_used = np.minimum(lower, upper), np.diff(rows.indptr) > 0
        return RoundingPolytope(
            floor, indices, target, rows[is_used], lower[is_used], upper[is_used]
        )

    def add_rounding_constraints(self, sets: sparse.csr_array) -> RoundingPolytope:
        """Return a copy that bounds the sum over each of `sets` by its mean's floor and ceiling."""
        means = sets @ self.target
        return replace(
            self,
            rows=sparse.csr_array(sparse.vstack([self.rows, sets], format="csr")),
            lower=np.append(self.lower, np.floor(means + _ROUNDING_TOLERANCE)),
            upper=np.append(self.upper, np.ceil(means - _ROUNDING_TOLERANCE)),
        )

    def merge_classes(self, class_codes: Ints) -> RoundingPolytope:
        """Return a polytope with the same class totals and at most one fractional entry each.

        `class_codes` has a code per amount. The caller must restore equal marginals within each
        class. Returns `self` if the new target would violate a row.
        """
        codes = np.unique(class_codes[self.fractional_indices], return_inverse=True)[1]
        totals = sum_by(codes, self.target, len(codes))
        target = np.clip(totals[codes] - rank_within(codes), 0, 1)
        activity, tolerance = self.rows @ target, _ROUNDING_TOLERANCE * abs(self.rows).sum(axis=1)
        is_violated = (activity < self.lower - tolerance) | (activity > self.upper + tolerance)
        if is_violated.any() or np.array_equal(target, self.target):
            return self
        merged = RoundingPolytope.from_mean(target, self.to_standard_form(integer=True))
        floor = self.floor + sum_by(self.fractional_indices, merged.floor, len(self.floor))
        indices = self.fractional_indices[merged.fractional_indices]
        return replace(merged, floor=floor, fractional_indices=indices)

    def remove_redundant_rows(self) -> RoundingPolytope:
        """Return a copy without the rows that every binary vector satisfies."""
        is_needed = (self.rows.minimum(0).sum(axis=1) < self.lower) | (
            self.rows.maximum(0).sum(axis=1) > self.upper
        )
        return replace(
            self,
            rows=self.rows[is_needed],
            lower=self.lower[is_needed],
            upper=self.upper[is_needed],
        )

    def to_standard_form(self, integer: bool) -> StandardForm:
        zeros = np.zeros(len(self.target))
        is_integer = np.full(len(zeros), integer)
        return StandardForm(
            zeros, 0.0, zeros, zeros + 1, is_integer, self.rows, self.lower, self.upper
        )

    def build_combination(self, weights: Floats, roundings: Bools) -> ConvexCombination:
        """Convert `roundings`, one binary vector per row, to allocations with these `weights`."""
        rows, columns = np.nonzero(roundings)
        entries = (np.ones(len(rows)), (rows, self.fractional_indices[columns]))
        increments = sparse.csr_array(entries, shape=(len(weights), len(self.floor)))
        floors = sparse.csr_array(self.floor[None, :])[np.zeros(len(weights), dtype=np.intp)]
        return ConvexCombination(weights / weights.sum(), sparse.csr_array(floors + increments))


def decompose_point(polytope: RoundingPolytope, deadline: Deadline) -> ConvexCombination | None:
    """Return a Caratheodory decomposition of the polytope's target into integer points.

    Each step subtracts an integer point of the current face until another constraint is tight.
    This succeeds if the rows form two laminar families (Budish, Che, Kojima and Milgrom).
    Otherwise a face may have no integer point, and the result is None.
    """
    size = len(polytope.target)
    if not size:
        return polytope.build_combination(np.ones(1), np.zeros((1, 0), dtype=bool))
    deadline.stage = "building the lottery"
    if size >= _MIN_FLOW_SIZE and (draws := _decompose_by_flows(polytope, deadline)):
        return draws
    matrix = sparse.csr_array(sparse.vstack([sparse.eye_array(size), polytope.rows], format="csr"))
    lower = np.append(np.zeros(size), polytope.lower)
    upper = np.append(np.ones(size), polytope.upper)
    solvers = [Highs(polytope.to_standard_form(integer=False), deadline, presolve="off")]
    residual, mass, weights, roundings = matrix @ polytope.target, 1.0, [], []
    while mass > _MASS_TOLERANCE:
        with np.errstate(invalid="ignore"):
            lower_slack, upper_slack = residual - mass * lower, mass * upper - residual
        is_at_upper = (upper_slack <= _MASS_TOLERANCE) & (upper_slack < lower_slack)
        is_at_lower = (lower_slack <= _MASS_TOLERANCE) & ~is_at_upper
        lower, upper = np.where(is_at_upper, upper, lower), np.where(is_at_lower, lower, upper)
        costs = residual[:size] / mass - 0.5
        point = _find_integer_point(polytope, solvers, lower, upper, costs, deadline)
        if point is None:
            break
        activity, is_inactive = matrix @ point, lower < upper
        slacks = np.append(lower_slack[is_inactive], upper_slack[is_inactive])
        rates = np.append((activity - lower)[is_inactive], (upper - activity)[is_inactive])
        is_blocking = (rates > _ROUNDING_TOLERANCE) & np.isfinite(rates)
        weight = min(mass, (slacks[is_blocking] / rates[is_blocking]).min(initial=np.inf))
        residual, mass = residual - weight * activity, mass - weight
        weights.append(weight)
        roundings.append(point > 0.5)
        logger.debug("Decomposition step %d: remaining mass %.3g", len(weights), mass)
    if mass > _ROUNDING_TOLERANCE:
        return None
    return polytope.build_combination(np.array(weights), np.array(roundings))


def _decompose_by_flows(polytope: RoundingPolytope, deadline: Deadline) -> ConvexCombination | None:
    """Return None unless the rows form two laminar families, and the decomposition completes."""
    if (network := build_laminar_network(polytope.to_standard_form(integer=True))) is None:
        return None
    mean, has_arc = network.pad_gains(polytope.target), network.row_arcs >= 0
    mean[network.row_arcs[has_arc]] = ((polytope.rows != 0) @ polytope.target)[has_arc]
    weights, roundings = decompose_circulation(network, mean, deadline)
    is_complete = weights.sum() >= 1 - _ROUNDING_TOLERANCE
    return polytope.build_combination(weights, roundings) if is_complete else None


def _find_integer_point(
    polytope: RoundingPolytope,
    solvers: list[Highs],
    lower: Floats,
    upper: Floats,
    costs: Floats,
    deadline: Deadline,
) -> Floats | None:
    """Return the LP's optimal vertex if it is integral, and otherwise a solution of the MIP.

    `solvers` holds the LP solver; the MIP solver is appended on first use.
    """
    size = len(costs)
    for integer in (False, True):
        if integer and len(solvers) == 1:
            solvers.append(
                Highs(polytope.to_standard_form(integer=True), deadline, mip_rel_gap=1.0)
            )
        solver = solvers[integer]
        solver.set_costs(np.arange(size), costs)
        solver.set_bounds(np.arange(size), lower[:size], upper[:size])
        solver.set_row_bounds(lower[size:], upper[size:])
        values = solver.solve_model().values
        if values is None:
            return None
        if np.abs(values - values.round()).max() <= 1e-6:
            return values.round()
    return None
