"""Certificates that a bipartite demand cannot be met, and the least capacity that meets it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fairopt._util.arrays import Bools, Ints
from fairopt.solvers.backends.min_cost_flow import solve_min_cost_flow


@dataclass(frozen=True)
class HallViolator:
    """The `demanders` need `shortfall` more than a minimum cut around them provides.

    The cut has the capacities of `suppliers` and `groups`, and one unit for each of `edges`.
    """

    demanders: Ints
    suppliers: Ints
    groups: Ints
    edges: Ints
    shortfall: int


@dataclass(frozen=True, eq=False)
class DemandNetwork:
    """Each demander needs `demands` distinct suppliers, which are limited singly and in groups.

    Edge i joins `edge_demanders[i]` and `edge_suppliers[i]`. Every supplier is in one group.
    """

    edge_demanders: Ints
    edge_suppliers: Ints
    demands: Ints
    capacities: Ints
    supplier_groups: Ints
    group_capacities: Ints

    @cached_property
    def _nodes(self) -> list[Ints]:
        """The node indices of the demanders, suppliers and groups, and of the sink."""
        offsets = np.cumsum([len(self.demands), len(self.capacities), len(self.group_capacities)])
        return np.split(np.arange(offsets[-1] + 1), offsets)

    def _build_arcs(self) -> tuple[Ints, Ints, Ints]:
        """Return the tails, heads and capacities of the arcs: edges, suppliers, then groups."""
        demanders, suppliers, groups, sink = self._nodes
        tails = [demanders[self.edge_demanders], suppliers, groups]
        heads = [
            suppliers[self.edge_suppliers],
            groups[self.supplier_groups],
            sink.repeat(len(groups)),
        ]
        capacities = [np.ones_like(self.edge_demanders), self.capacities, self.group_capacities]
        return np.concatenate(tails), np.concatenate(heads), np.concatenate(capacities)

    def find_violators(self) -> list[HallViolator]:
        """Return disjoint violators whose shortfalls sum to the unmet demand, smallest first."""
        demanders, suppliers, _, (sink,) = self._nodes
        source, (tails, heads, capacities) = sink + 1, self._build_arcs()
        arcs = (np.append(tails, np.full(len(demanders), source)), np.append(heads, demanders))
        graph = sparse.csr_array(
            (np.append(capacities, self.demands).astype(np.int32), arcs), (source + 1, source + 1)
        )
        flow = csgraph.maximum_flow(graph, source, sink).flow
        residual = graph - flow > 0
        is_reached: Bools = np.zeros(source + 1, dtype=bool)
        is_reached[csgraph.breadth_first_order(residual, source, return_predecessors=False)] = True
        is_reached[source] = False
        is_inner = is_reached[tails] & is_reached[heads]
        inner = sparse.csr_array(
            (is_inner[is_inner], (tails[is_inner], heads[is_inner])), graph.shape
        )
        components = csgraph.connected_components(inner, directed=False)[1]
        cut_arcs = np.flatnonzero(is_reached[tails] & ~is_reached[heads])
        reached = demanders[is_reached[demanders]]
        arcs_by_component = _group_by_key(cut_arcs, components[tails[cut_arcs]])
        offsets = np.cumsum([len(self.edge_demanders), len(suppliers)])
        violators = []
        for component, members in _group_by_key(reached, components[reached]).items():
            cut = arcs_by_component.get(component, cut_arcs[:0])
            edges, supplier_arcs, group_arcs = np.split(cut, np.searchsorted(cut, offsets))
            if (shortfall := int(self.demands[members].sum() - capacities[cut].sum())) > 0:
                limited = (supplier_arcs - offsets[0], group_arcs - offsets[1])
                violators.append(HallViolator(members, *limited, edges, shortfall))
        return sorted(violators, key=lambda violator: len(violator.demanders))

    def compute_least_increases(self) -> tuple[Ints, Ints] | None:
        """Return the increases of the suppliers' and groups' capacities with the least sum.

        Return None if no increase suffices, because a demander has too few edges.
        """
        tails, heads, capacities = self._build_arcs()
        elastic = slice(len(self.edge_demanders), None)
        elastic_count = len(tails[elastic])
        flows = solve_min_cost_flow(
            np.append(tails, tails[elastic]),
            np.append(heads, heads[elastic]),
            np.append(capacities, np.full(elastic_count, self.demands.sum())),
            np.append(np.zeros(len(tails)), np.ones(elastic_count)),
            np.append(self.demands, np.zeros(elastic_count)),
        )
        if not isinstance(flows, np.ndarray):
            return None
        increases = flows[len(tails) :]
        return increases[: len(self.capacities)], increases[len(self.capacities) :]


def _group_by_key(values: Ints, keys: Ints) -> dict[int, Ints]:
    """Return the `values` of each key, in their original order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(values[order], starts)[1:], strict=True))
