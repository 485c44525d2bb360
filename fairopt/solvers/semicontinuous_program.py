"""The MIP that chooses which arcs of a network carry flow, if each has a minimum unless it is 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.solvers.backends.highs import SMALL_MIP_OPTIONS, Highs
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.laminar_flow import LaminarNetwork
from fairopt.solvers.program import SolveResult, StandardForm, Status

TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class MinimumFlows:
    """Each of `arcs` carries 0 or at least its entry of `minimums`.

    `members` has a row for each, which marks the binary variables whose sum it carries.
    """

    arcs: Ints
    minimums: Floats
    members: sparse.csr_array

    def restrict_network(
        self, network: LaminarNetwork, is_open: Bools, is_closed: Bools
    ) -> LaminarNetwork:
        """Return `network` with the minimums of `is_open`, and no flow through `is_closed`."""
        lower, upper, opened = network.lower.copy(), network.upper.copy(), self.arcs[is_open]
        lower[opened] = np.maximum(lower[opened], self.minimums[is_open])
        upper[self.arcs[is_closed]] = upper[self.members[is_closed].indices] = 0
        return replace(network, lower=lower, upper=upper)

    def propagate_bounds(self, network: LaminarNetwork) -> LaminarNetwork:
        """Open each arc that must carry flow, and close each that cannot reach its minimum."""
        least, most = (
            self.members @ bounds[: network.variable_count]
            for bounds in (network.lower, network.upper)
        )
        is_open = np.maximum(least, network.lower[self.arcs]) > 0
        is_closed = np.minimum(most, network.upper[self.arcs]) < self.minimums
        return self.restrict_network(network, is_open, is_closed)


class SemicontinuousProgram:
    """Maximizes `gains`, with a variable per free arc of `network` and a binary per minimum.

    Each of `floors` is the gains and the optimum of an earlier stage. For fixed binaries, those
    optima are a face of the flow polytope, so the flows need no integrality constraints.
    """

    def __init__(
        self,
        network: LaminarNetwork,
        limits: MinimumFlows,
        gains: Floats,
        floors: Sequence[tuple[Floats, float]],
    ) -> None:
        self._network, self._limits = network, limits
        is_free_arc = network.lower < network.upper
        is_free_arc[-1] = True  # HiGHS does not solve a program without variables
        self._free_arcs = np.flatnonzero(is_free_arc)
        self._is_undecided = (network.lower[limits.arcs] == 0) & (network.upper[limits.arcs] > 0)
        arcs, free_count = limits.arcs[self._is_undecided], len(self._free_arcs)
        arc_count, fixed = len(gains), np.where(is_free_arc, 0, network.lower)
        selectors = sparse.eye_array(arc_count, format="csr")
        binaries = sparse.eye_array(len(arcs), format="csr")
        incidence = (np.append(network.heads, network.tails), np.tile(np.arange(arc_count), 2))
        conservation = sparse.csr_array(
            (np.repeat([1.0, -1.0], arc_count), incidence), (network.node_count, arc_count)
        )
        floor_rows = sparse.csr_array(np.reshape([row for row, _ in floors], (-1, arc_count)))
        blocks = [
            (conservation[:-1], None, 0.0, 0.0),
            (floor_rows, None, np.array([optimum for _, optimum in floors]), np.inf),
            (selectors[arcs], -binaries * limits.minimums[self._is_undecided], 0.0, np.inf),
            (selectors[arcs], -binaries * network.upper[arcs], -np.inf, 0.0),
        ]
        rows = sparse.block_array(
            [[a[:, self._free_arcs], b] for a, b, _, _ in blocks], format="csr"
        )
        self._form = StandardForm(
            np.append(gains[self._free_arcs], np.zeros(len(arcs))),
            float(gains @ fixed),
            np.append(network.lower[self._free_arcs], np.zeros(len(arcs))),
            np.append(network.upper[self._free_arcs], np.ones(len(arcs))),
            np.zeros(free_count + len(arcs), dtype=bool),
            sparse.csr_array(rows),
            np.concatenate([lower - matrix @ fixed for matrix, _, lower, _ in blocks]),
            np.concatenate([upper - matrix @ fixed for matrix, _, _, upper in blocks]),
        )
        # No member exceeds its binary. These cuts make the LP relaxation nearly tight.
        cuts = limits.members[self._is_undecided].tocoo()
        is_free = is_free_arc[cuts.col]
        variables = sparse.eye_array(len(self._form.cost), format="csr")
        self._cuts = (
            variables[np.searchsorted(self._free_arcs, cuts.col[is_free])]
            - variables[free_count + cuts.row[is_free]]
        )
        self._cut_owners = cuts.row[is_free]
        self._values = self._reduced_gains = np.zeros(len(self._form.cost))

    def _add_cuts(self, cuts: sparse.csr_array) -> StandardForm:
        form, zeros = self._form, np.zeros(cuts.shape[0])
        return replace(
            form,
            rows=sparse.csr_array(sparse.vstack([form.rows, cuts], format="csr")),
            row_lower=np.append(form.row_lower, zeros - np.inf),
            row_upper=np.append(form.row_upper, zeros),
        )

    def solve_relaxation(self, deadline: Deadline) -> SolveResult:
        """Solve the LP, adding violated cuts, and keep its reduced gains for `restrict_network`."""
        highs = Highs(self._form, deadline)
        while (result := highs.solve_model()).status is Status.OPTIMAL:
            assert result.values is not None
            assert result.duals is not None
            self._values = result.values
            self._reduced_gains = self._form.cost - self._form.rows.T @ result.duals
            # A binary is free to rise until its minimum binds, so test the cuts at that value.
            flows = self._network.lower.copy()
            flows[self._free_arcs] = result.values[: len(self._free_arcs)]
            shares = (flows[self._limits.arcs] / self._limits.minimums)[self._is_undecided]
            point = np.append(result.values[: len(self._free_arcs)], np.minimum(shares, 1))
            is_added = np.isin(self._cut_owners, self._cut_owners[self._cuts @ point > TOLERANCE])
            if not is_added.any():
                break
            highs.add_rows(self._cuts[is_added], -np.inf, 0.0)
            self._form = self._add_cuts(self._cuts[is_added])
            self._cuts, self._cut_owners = self._cuts[~is_added], self._cut_owners[~is_added]
        return result

    def restrict_network(self, gap: float) -> LaminarNetwork:
        """Return a network that keeps every solution within `gap` of the relaxation's optimum."""
        is_fixed, values = np.abs(self._reduced_gains) > gap + TOLERANCE, self._values.round()
        network, count = self._network, len(self._free_arcs)
        flows, is_fixed_arc = network.lower.copy(), np.zeros(len(network.lower), dtype=bool)
        flows[self._free_arcs], is_fixed_arc[self._free_arcs] = values[:count], is_fixed[:count]
        is_open, is_closed = np.zeros((2, len(self._is_undecided)), dtype=bool)
        is_open[self._is_undecided] = is_fixed[count:] & (values[count:] == 1)
        is_closed[self._is_undecided] = is_fixed[count:] & (values[count:] == 0)
        network = network.fix_arcs(flows, is_fixed_arc)
        return self._limits.propagate_bounds(
            self._limits.restrict_network(network, is_open, is_closed)
        )

    def solve_mip(self, deadline: Deadline) -> tuple[SolveResult, Bools | None]:
        """Return the result and, if it has a solution, the mask of the open minimum arcs."""
        count, is_open = len(self._free_arcs), self._network.lower[self._limits.arcs] > 0
        form = replace(self._add_cuts(self._cuts), integer=np.arange(len(self._form.cost)) >= count)
        # The objective is an integer at every optimum, so a gap below 1 is a proof.
        result = Highs(form, deadline, mip_abs_gap=0.99, **SMALL_MIP_OPTIONS).solve_model()
        if result.values is None:
            return result, None
        is_open[self._is_undecided] = result.values[count:] > 0.5
        return result, is_open
