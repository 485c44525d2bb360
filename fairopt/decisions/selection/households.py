"""Decomposition in two stages for panels with at most one person per household.

Household members are rarely interchangeable, so each would add a dimension to the herding. Stage
one counts them in a class of people who live alone and belong to the same quotas. Stage two assigns
each of them seats of that class, in panels that have no other member of their household.
"""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, concatenate_ranges, sum_by
from fairopt.families.allocations.convex_decomposition import ConvexCombination, RoundingPolytope
from fairopt.families.allocations.disjoint_quotas import find_disjoint_rows
from fairopt.solvers.deadline import Deadline

logger = logging.getLogger(__name__)

_NO_HOUSEHOLD = -1
_MIN_SUPPLY_RATIO = 1.5  # expected weight of the panels available to an entry, over its target
_WEIGHT_TOLERANCE = 1e-12


class HouseholdRelaxation:
    """Relaxes `polytope` by removing the `deferred_entries` from their household rows.

    `polytope` must have no redundant rows, and `class_codes` has a code per amount. An entry's
    *host* is the set of entries that it is counted with in stage one.
    """

    def __init__(self, polytope: RoundingPolytope, class_codes: Ints) -> None:
        self._polytope, target = polytope, polytope.target
        self._household_rows = _find_household_rows(polytope)
        households, members = polytope.rows[self._household_rows].nonzero()
        self._households = np.full(len(target), _NO_HOUSEHOLD)
        self._households[members] = households
        is_alone = self._households == _NO_HOUSEHOLD

        # Entries have the same random projection if their columns agree in all other rows.
        projection = np.random.Generator(np.random.PCG64(0)).random(len(polytope.lower))
        projection[self._household_rows] = 0
        column_codes = np.unique(projection @ polytope.rows, return_inverse=True)[1]
        keys = [self._households, column_codes, class_codes[polytope.fractional_indices]]
        own_hosts = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1]
        # The codes of people who live alone come first, so the minimum is theirs if they exist.
        first_hosts = np.full(len(target), len(target))
        np.minimum.at(first_hosts, column_codes, own_hosts)
        shared_hosts = np.where(is_alone, own_hosts, first_hosts[column_codes])

        def sum_by_host(values: Floats) -> Floats:
            totals: Floats = sum_by(shared_hosts, values, len(target))[shared_hosts]
            return totals

        household_totals = sum_by(self._households + 1, target, len(self._household_rows) + 1)
        vacancy = 1 - household_totals[self._households + 1] + target
        supply = np.minimum(1, target + sum_by_host(target * is_alone)) * vacancy
        # The people who live alone must be able to fill all seats of their host in any panel.
        has_capacity = sum_by_host(target) <= sum_by_host(is_alone.astype(float))
        is_deferred = ~is_alone & has_capacity & (supply >= _MIN_SUPPLY_RATIO * target)
        self.deferred_entries: Ints = np.flatnonzero(is_deferred)
        self._hosts = np.unique(
            np.where(is_deferred, shared_hosts, own_hosts), return_inverse=True
        )[1]

    def build_polytope(self) -> RoundingPolytope:
        """Return the polytope of stage one, which has at most one fractional entry per host."""
        polytope = self._polytope
        rows = polytope.rows.tocoo(copy=True)
        is_dropped = np.isin(rows.row, self._household_rows)
        rows.data[is_dropped & np.isin(rows.col, self.deferred_entries)] = 0
        rows.eliminate_zeros()
        host_codes = np.zeros(len(polytope.floor), dtype=np.intp)
        host_codes[polytope.fractional_indices] = self._hosts
        relaxed = replace(polytope, rows=sparse.csr_array(rows))
        return relaxed.merge_classes(host_codes).remove_redundant_rows()

    def assign_members(
        self, draws: ConvexCombination, deadline: Deadline
    ) -> ConvexCombination | None:
        """Convert `draws` of stage one to draws of the original polytope, with its class totals.

        Each deferred entry splits at most one draw. Returns None if the panels available to an
        entry weigh less than its target, or if `deadline` expires.
        """
        polytope, deferred = self._polytope, self.deferred_entries
        host_count, draw_count = int(self._hosts.max()) + 1, len(draws.weights)
        # `counts` has a row per draw, and a column per host and then per deferred entry.
        counts = np.zeros((draw_count + len(deferred), host_count + len(deferred)), np.int32)
        counts[:draw_count, :host_count] = self._count_by_host(draws, host_count)
        weights = np.append(draws.weights, np.zeros(len(deferred)))
        columns = self._hosts.copy()
        columns[deferred] = host_count + np.arange(len(deferred))
        for entry in deferred.tolist():
            host, housemates = self._hosts[entry], self._households == self._households[entry]
            is_blocked = counts[:draw_count, columns[housemates]].any(axis=1)
            available = np.flatnonzero((counts[:draw_count, host] > 0) & ~is_blocked)
            # Taking from the largest counts first leaves the most draws for later entries.
            available = available[np.argsort(-counts[available, host], kind="stable")]
            surpluses = np.cumsum(weights[available]) - polytope.target[entry]
            last = int(np.searchsorted(surpluses, -_WEIGHT_TOLERANCE))
            if last == len(available) or deadline.expired:
                logger.debug("Household assignment stopped at entry %d", entry)
                return None
            if surpluses[last] > _WEIGHT_TOLERANCE:
                counts[draw_count], weights[draw_count] = counts[available[last]], surpluses[last]
                weights[available[last]] -= surpluses[last]
                draw_count += 1
            counts[available[: last + 1], host] -= 1
            counts[available[: last + 1], columns[entry]] = 1
        if (counts > np.bincount(columns, minlength=counts.shape[1])).any():
            return None  # a host has more seats left than entries
        logger.debug("Assigned %d household members in %d draws", len(deferred), draw_count)
        roundings = _select_first_entries(counts[:draw_count], columns)
        return polytope.build_combination(weights[:draw_count], roundings)

    def _count_by_host(self, draws: ConvexCombination, host_count: int) -> Floats:
        """Return the number of fractional entries that are rounded up, by draw and host."""
        floor, indices = self._polytope.floor, self._polytope.fractional_indices
        entries = (np.ones(len(indices)), (indices, self._hosts))
        membership = sparse.csr_array(entries, shape=(len(floor), host_count))
        counts: Floats = (draws.amounts @ membership).toarray() - floor @ membership
        return counts.round()


def _find_household_rows(polytope: RoundingPolytope) -> Ints:
    """Return the indices of disjoint rows that only limit a set of entries to one selection."""
    indices = np.array(find_disjoint_rows(polytope), dtype=np.intp)
    is_binary = abs(polytope.rows[indices] - (polytope.rows[indices] != 0)).sum(axis=1) == 0
    is_household = is_binary & (polytope.lower[indices] <= 0) & (polytope.upper[indices] == 1)
    household_rows: Ints = indices[is_household]
    return household_rows


def _select_first_entries(counts: NDArray[np.int32], columns: Ints) -> Bools:
    """Select in draw d the first `counts[d, c]` entries among those with `columns == c`."""
    order = np.argsort(columns, kind="stable")
    draws, codes = np.nonzero(counts)
    starts, lengths = np.searchsorted(columns[order], codes), counts[draws, codes]
    roundings = np.zeros((len(counts), len(columns)), dtype=bool)
    roundings[draws.repeat(lengths), order[concatenate_ranges(starts, starts + lengths)]] = True
    return roundings
