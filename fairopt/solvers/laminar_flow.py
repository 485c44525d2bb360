"""Min-cost flow for an integer program whose rows are limits on two laminar families of sets.

A family is laminar if any two of its sets are nested or disjoint. Each variable is an arc from its
smallest set in the first family to its smallest set in the second. Each set is an arc from or to
its parent, and both forests are rooted at one hub node, so a solution is a circulation.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import scipy
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, concatenate_ranges, sum_by
from fairopt.solvers.affine import extract_triplets
from fairopt.solvers.backends.min_cost_flow import round_gains, solve_min_cost_flow
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.primal_dual_flow import solve_primal_dual
from fairopt.solvers.program import SolveResult, StandardForm, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

logger = logging.getLogger(__name__)

_MAX_MEAN_SQUARED_DEGREE = 200  # rows per variable, squared: the cost of finding crossing sets
_BOUND_TOLERANCE = 1e-8
_MIN_PRIMAL_DUAL_ARCS, _MAX_PRIMAL_DUAL_COST = 30_000, 100


@dataclass(frozen=True, eq=False)
class LaminarNetwork:
    """Arcs with integer bounds, of which the first `variable_count` are the variables.

    `row_arcs` has the arc that carries each row's sum, or -1 if the row is redundant.
    """

    tails: Ints
    heads: Ints
    lower: Floats
    upper: Floats
    variable_count: int
    node_count: int
    row_arcs: Ints

    def maximize(self, gains: Floats, offset: float = 0.0) -> SolveResult | None:
        """Maximize `gains @ x + offset`. Return None if rounding the gains prevents a proof."""
        integer_gains, residuals = round_gains(gains, len(self.tails) + self.node_count)
        flows = self.compute_flows(integer_gains)
        if isinstance(flows, Status):
            return SolveResult(flows) if flows is Status.INFEASIBLE else None
        count = self.variable_count
        values = flows[:count]
        # No solution has a better rounded total, so another can gain only through the residuals.
        best = np.where(residuals > 0, self.upper[:count], self.lower[:count])
        error = float(residuals @ (best - values))
        if error > 0 and (self.lower[:count] >= 0).all():
            max_total = self.upper[self.tails == self.node_count - 1].sum()
            error = min(error, float(max_total * residuals.max(initial=0) - residuals @ values))
        if error > SOLVER_TOLERANCE * np.abs(gains * values).sum():
            return None
        objective = float(gains @ values) + offset
        return SolveResult(Status.OPTIMAL, values, objective, objective + error)

    def maximize_lexicographic(
        self, stages: Iterable[Floats], deadline: Deadline, start_gains: Floats | None = None
    ) -> SolveResult:
        """Maximize each of the integer gains `stages` on the optimal face of those before it.

        The result's objective and bound are those of the first stage. The optimum for the integer
        `start_gains` is a warm start: a stage whose bounds it attains needs no flow.
        """
        remaining = iter(stages)
        first = next(remaining, np.zeros(self.variable_count))
        flows, status = self.compute_lexicographic_flows(
            chain([first], remaining), deadline, start_gains
        )
        if flows is None:
            return SolveResult(status)
        values = flows[: self.variable_count]
        return SolveResult(status, values, float(first @ values), float(first @ values))

    def compute_lexicographic_flows(
        self, stages: Iterable[Floats], deadline: Deadline, start_gains: Floats | None = None
    ) -> tuple[Floats | None, Status]:
        """Return the flow on each arc after the last of `stages` that `deadline` allows."""
        start = None if start_gains is None else self.compute_flows(start_gains)
        if isinstance(start, Status):
            return None, start
        network, flows = self, start
        for index, gains in enumerate(stages):
            if index and deadline.expired:
                return flows, Status.LIMIT_REACHED
            deadline.stage = f"flows, stage {index + 1}"
            optimum = network.solve_stage(gains, flows)
            if isinstance(optimum, Status):
                return None, optimum
            flows, reduced_gains = optimum
            logger.debug("flow stage %d: objective %g", index, gains @ flows[: len(gains)])
            # By complementary slackness, all optima agree where a reduced gain is not 0.
            network = network.fix_arcs(flows, reduced_gains != 0)._fix_acyclic_arcs(flows)
        return flows, Status.OPTIMAL

    def solve_stage(self, gains: Floats, flows: Floats | None) -> tuple[Floats, Floats] | Status:
        """Return optimal flows for the integer `gains`, and each arc's reduced gain.

        `flows`, if given, are feasible, and are kept if they are optimal.
        """
        arc_gains = self.pad_gains(gains)
        if flows is not None and not self._can_improve(arc_gains, flows).any():
            return flows, arc_gains
        if flows is not None and self._is_constant(arc_gains):
            return flows, np.zeros(len(flows))
        optimum = self.compute_flows(gains)
        if isinstance(optimum, Status):
            return optimum
        if flows is not None and arc_gains @ flows == arc_gains @ optimum:
            optimum = flows
        return optimum, self.compute_reduced_gains(gains, optimum)

    def fix_arcs(self, flows: Floats, is_fixed: Bools) -> LaminarNetwork:
        """Return the network in which the arcs that `is_fixed` marks carry exactly `flows`."""
        lower, upper = (np.where(is_fixed, flows, bound) for bound in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper)

    def _fix_acyclic_arcs(self, flows: Floats) -> LaminarNetwork:
        """Fix the arcs that are in no cycle of the residual graph of the feasible `flows`."""
        tails, heads, _, _ = self._list_residual_arcs(flows)
        graph = sparse.csr_array((np.ones(len(tails)), (tails, heads)), (self.node_count,) * 2)
        labels = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
        return self.fix_arcs(flows, labels[self.tails] != labels[self.heads])

    def _list_residual_arcs(self, flows: Floats) -> tuple[Ints, Ints, Ints, Ints]:
        """Return the residual graph's tails and heads, and its forward and backward arcs."""
        forward, backward = np.flatnonzero(flows < self.upper), np.flatnonzero(flows > self.lower)
        tails = np.append(self.tails[forward], self.heads[backward])
        return tails, np.append(self.heads[forward], self.tails[backward]), forward, backward

    def pad_gains(self, gains: Floats) -> Floats:
        """Return `gains` with a zero for each further arc."""
        return np.append(gains, np.zeros(len(self.tails) - len(gains)))

    def _is_constant(self, arc_gains: Floats) -> bool:
        """Whether all variables have equal gains, and the flow through the hub is fixed."""
        is_free, hub = self.lower < self.upper, self.node_count - 1
        is_total_fixed = not all(is_free[ends == hub].any() for ends in (self.tails, self.heads))
        return is_total_fixed and not np.ptp(arc_gains[: self.variable_count])

    def _can_improve(self, arc_gains: Floats, flows: Floats) -> Bools:
        return ((arc_gains > 0) & (flows < self.upper)) | ((arc_gains < 0) & (flows > self.lower))

    def compute_flows(self, gains: Floats) -> Floats | Status:
        """Return the flow on each arc of a circulation that maximizes the integer `gains`."""
        if (self.lower > self.upper).any():
            return Status.INFEASIBLE
        # Lower bounds become supplies and demands, and fixed arcs drop out.
        arcs = np.flatnonzero(self.lower < self.upper)
        inflows, outflows = (
            sum_by(nodes, self.lower, self.node_count) for nodes in (self.heads, self.tails)
        )
        increments = _solve_network(
            self.tails[arcs],
            self.heads[arcs],
            self.upper[arcs] - self.lower[arcs],
            -self.pad_gains(gains)[arcs],
            (inflows - outflows)[:-1],
        )
        if isinstance(increments, Status):
            return increments
        flows = self.lower.copy()
        flows[arcs] += increments
        return flows

    def compute_reduced_gains(self, gains: Floats, flows: Floats) -> Floats:
        """Return each arc's gain under node potentials that prove `flows` optimal for `gains`."""
        costs = -self.pad_gains(gains)
        tails, heads, forward, backward = self._list_residual_arcs(flows)
        residual_costs = np.append(costs[forward], -costs[backward])
        distances = _compute_distances(tails, heads, residual_costs, self.node_count)
        return distances[self.heads] - distances[self.tails] - costs


def _solve_network(
    tails: Ints, heads: Ints, capacities: Floats, costs: Floats, supplies: Floats
) -> Floats | Ints | Status:
    """Try the primal-dual method on a large network with small costs, and else cost scaling."""
    if len(costs) >= _MIN_PRIMAL_DUAL_ARCS and np.abs(costs).max() <= _MAX_PRIMAL_DUAL_COST:
        flows = solve_primal_dual(tails, heads, capacities, costs, supplies)
        if flows is not Status.LIMIT_REACHED:
            return flows
    return solve_min_cost_flow(tails, heads, capacities, costs, supplies)


def _compute_distances(tails: Ints, heads: Ints, costs: Floats, node_count: int) -> Floats:
    """Run Bellman-Ford from all nodes at once, on a graph without negative cycles."""
    order = np.argsort(tails, kind="stable")
    tails, heads, costs = tails[order], heads[order], costs[order]
    starts = np.searchsorted(tails, np.arange(node_count + 1))
    distances = np.zeros(node_count)
    arcs: Ints = np.flatnonzero(costs < 0)
    while len(arcs):
        previous = distances.copy()
        np.minimum.at(distances, heads[arcs], distances[tails[arcs]] + costs[arcs])
        nodes = np.flatnonzero(distances < previous)
        arcs = concatenate_ranges(starts[nodes], starts[nodes + 1])
    return distances


def solve_assignment(
    gain: Floats, allowed: Bools, row_bounds: Floats, column_bounds: Floats
) -> SolveResult | None:
    """Select the `allowed` matrix entries with the maximum total `gain`, as `maximize` does.

    `row_bounds` and `column_bounds` hold the minimum and maximum number of entries per row and
    column.
    """
    (rows, columns), (row_count, column_count) = np.nonzero(allowed), gain.shape
    hub = row_count + column_count
    nodes = np.arange(hub)
    is_row, bounds = nodes < row_count, np.vstack([row_bounds, column_bounds])
    max_counts = np.minimum(bounds[:, 1], np.where(is_row, column_count, row_count))
    network = LaminarNetwork(
        np.append(rows, np.where(is_row, hub, nodes)),
        np.append(row_count + columns, np.where(is_row, nodes, hub)),
        np.append(np.zeros(len(rows)), bounds[:, 0]),
        np.append(np.ones(len(rows)), max_counts),
        len(rows),
        hub + 1,
        len(rows) + nodes,
    )
    result = network.maximize(gain[allowed])
    if result is None or result.values is None:
        return result
    selected = np.zeros(gain.shape)
    selected[rows, columns] = result.values
    return replace(result, values=selected.ravel())


def build_laminar_network(
    form: StandardForm, tracked_rows: Ints | None = None
) -> LaminarNetwork | None:
    """Return the network of the constraints of `form`, or None if they have no such structure.

    Each of `tracked_rows` gets an arc even if it is redundant.
    """
    lower, upper = np.ceil(form.lower), np.floor(form.upper)
    if not (form.integer.all() and np.isfinite(lower).all() and np.isfinite(upper).all()):
        return None
    if (counts := _normalize_rows(form, lower, upper, tracked_rows)) is None:
        return None
    rows, sets, set_lower, set_upper = counts
    if (sides := _split_families(sets)) is None:
        return None
    hub = sets.shape[0]
    leaves, parents = np.full((2, len(lower)), hub), np.full(hub, hub)
    for side in (0, 1):
        members = np.flatnonzero(sides == side)
        # The sets are sorted by size, so each variable's sets form a chain from leaf to root.
        chains = sparse.csr_array(sets[members].T).sorted_indices()
        variables, nodes = extract_triplets(chains)[0], members[chains.indices]
        is_first = np.diff(variables, prepend=-1) > 0
        leaves[side, variables[is_first]] = nodes[is_first]
        parents[nodes[:-1][~is_first[1:]]] = nodes[1:][~is_first[1:]]
    nodes, row_arcs = np.arange(hub), np.full(len(form.row_lower), -1)
    row_arcs[rows] = len(lower) + nodes
    return LaminarNetwork(
        np.append(leaves[0], np.where(sides == 0, parents, nodes)),
        np.append(leaves[1], np.where(sides == 0, nodes, parents)),
        np.append(lower, set_lower),
        np.append(upper, set_upper),
        len(lower),
        hub + 1,
        row_arcs,
    )


def _normalize_rows(
    form: StandardForm, lower: Floats, upper: Floats, tracked_rows: Ints | None
) -> tuple[Ints, sparse.csr_array, Floats, Floats] | None:
    """Return the indices of the rows that can bind by size, as 0/1 rows, and integer bounds.

    Return None if a row has unequal coefficients.
    """
    matrix = form.rows.copy()
    matrix.eliminate_zeros()
    rows, variables, coefficients = extract_triplets(matrix)
    factors = np.ones(matrix.shape[0])
    factors[rows] = coefficients
    if not np.allclose(coefficients, factors[rows], rtol=1e-13, atol=0):
        return None
    sets = sparse.csr_array((np.ones(len(rows)), variables, matrix.indptr), matrix.shape)
    bounds = np.array([form.row_lower, form.row_upper]) / factors
    set_lower, set_upper = np.where(factors > 0, bounds, bounds[::-1])
    least, most = sets @ lower, sets @ upper
    set_lower = np.maximum(np.ceil(set_lower - _BOUND_TOLERANCE), least)
    set_upper = np.minimum(np.floor(set_upper + _BOUND_TOLERANCE), most)
    kept = np.flatnonzero((set_lower > least) | (set_upper < most))
    kept = kept if tracked_rows is None else np.union1d(kept, tracked_rows)
    # Ties follow the variables' order, so that the order of the rows favours no set.
    first_variables = np.pad(variables, (0, 1))[matrix.indptr[kept]]
    kept = kept[np.lexsort((first_variables, np.diff(matrix.indptr)[kept]))]
    return kept, sets[kept], set_lower[kept], set_upper[kept]


def _split_families(sets: sparse.csr_array) -> Ints | None:
    """Return 0 or 1 for each set, such that crossing sets differ, or None if that is impossible."""
    set_count, variable_count = sets.shape
    degrees, sizes = np.bincount(sets.indices), np.diff(sets.indptr)
    if degrees @ degrees > _MAX_MEAN_SQUARED_DEGREE * variable_count:
        return None
    first, second, overlaps = extract_triplets(sparse.csr_array(sets @ sets.T))
    is_crossing = overlaps < np.minimum(sizes[first], sizes[second])
    # A graph is bipartite if its double cover separates the two copies of every node.
    edges = (first[is_crossing], second[is_crossing] + set_count)
    cover = sparse.csr_array((np.ones(len(edges[0])), edges), (2 * set_count, 2 * set_count))
    labels = scipy.sparse.csgraph.connected_components(cover, directed=False)[1].reshape(2, -1)
    return None if (labels[0] == labels[1]).any() else (labels[0] > labels[1]).astype(np.intp)
