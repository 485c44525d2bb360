"""The assignment formulation of a ranking: a variable per row and position."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, concatenate_ranges
from fairopt.families.rankings.pricing import RankingPricingProblem
from fairopt.families.rankings.quotas import compute_floors
from fairopt.solvers.affine import build_csr_matrix
from fairopt.solvers.program import Program


@dataclass(frozen=True, eq=False)
class AssignmentVariables:
    """Variable `indices[i]` puts `rows[i]` at the zero-based `positions[i]`.

    The position `position_count` stands for itself and all later ones.
    """

    indices: Ints
    rows: Ints
    positions: Ints

    def extract_positions(self, values: Floats, fixed_positions: Ints) -> Ints:
        positions, is_chosen = fixed_positions.copy(), values[self.indices] > 0.5
        positions[self.rows[is_chosen]] = self.positions[is_chosen]
        return positions


def get_full_ranges(pricing: RankingPricingProblem) -> tuple[Ints, Ints]:
    """Return the first and the last position that each row can have."""
    lists = pricing.lists
    last = np.minimum(lists.visible_sizes, lists.sizes - 1)[lists.row_lists]
    return np.zeros_like(last), last


def add_assignment_variables(
    program: Program, pricing: RankingPricingProblem, first: Ints, last: Ints, is_integer: bool
) -> AssignmentVariables:
    """Restrict each row to the positions from `first` to `last`, and define the linking variables.

    A list in which `first` equals `last` in every row is a constant, and gets no variables.
    """
    lists, dataset = pricing.lists, pricing.lists.dataset
    is_free = np.zeros(lists.count, dtype=bool)
    is_free[lists.row_lists[first < last]] = True
    is_free[0] |= not is_free.any()
    free_rows = np.flatnonzero(is_free[lists.row_lists])
    row_codes = np.repeat(np.arange(len(free_rows)), (last - first + 1)[free_rows])
    rows, positions = (
        free_rows[row_codes],
        concatenate_ranges(first[free_rows], last[free_rows] + 1),
    )
    indices = program.add_variables(
        "position",
        len(rows),
        0,
        1,
        integer=is_integer,
        labels=lambda: [f"row {r} at {p + 1}" for r, p in zip(rows, positions, strict=True)],
    )

    def sum_variables(codes: Ints, selected: Ints, count: int) -> sparse.csr_array:
        shape = (count, program.column_count)
        return build_csr_matrix(codes, indices[selected], np.ones(len(codes)), shape)

    owners = lists.row_lists[rows]
    by_row = sum_variables(row_codes, np.arange(len(rows)), len(free_rows))
    program.add_rows("one position per item", by_row, 1, 1)
    visible = np.flatnonzero(positions < lists.visible_sizes[owners])
    variable_slots = lists.starts[owners] + positions
    slots, slot_codes = np.unique(variable_slots[visible], return_inverse=True)
    program.add_rows("one item per position", sum_variables(slot_codes, visible, len(slots)), 1, 1)
    if (quotas := pricing.scorer.quotas) is not None:
        slot_lists, slot_positions = lists.slot_lists[slots], lists.slot_positions[slots]
        for index, group in enumerate(quotas.protected_groups.tolist()):
            is_member = pricing.scorer.row_classes == index
            supply = np.bincount(lists.row_lists[is_member], minlength=lists.count)
            floors = compute_floors(quotas.shares[group], slot_positions + 1)
            counts = program.add_variables(
                f"prefix count {index}", len(slots), np.minimum(floors, supply[slot_lists])
            )
            members = is_member[rows[visible]]
            later, shape = np.flatnonzero(slot_positions), (len(slots), program.column_count)
            increments = build_csr_matrix(
                np.r_[: len(slots), later],
                np.r_[counts, counts[later - 1]],
                np.repeat([1.0, -1.0], [len(slots), len(later)]),
                shape,
            )
            arrivals = sum_variables(slot_codes[members], visible[members], len(slots))
            program.add_rows(f"prefix quota {index}", increments - arrivals, 0, 0)
    weights = lists.settings.compute_weights(positions)
    matrix = sparse.csr_array((len(rows), len(pricing.linking_variables)))
    for feature, slopes in pricing.slopes.items():
        values = dataset.get_weighted_values(feature)
        factors = weights if values is None else weights * values[rows]
        matrix += sparse.diags_array(factors) @ slopes[dataset.pattern_codes[rows]]
    constants = lists.settings.compute_weights(first) * ~is_free[lists.row_lists]
    offset = pricing.compute_linking_values(constants)
    program.add_linking_rows(pricing.linking_variables, offset, sparse.csc_array(matrix.T), indices)
    return AssignmentVariables(indices, rows, positions)
