"""Equalizes the marginals of interchangeable rows, agents or items, keeping each draw's counts."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import neg

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, concatenate_ranges
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_LOTTERY_SEATS
from fairopt.errors import require_at_most
from fairopt.families.allocations.convex_decomposition import ConvexCombination
from fairopt.rules.permutation import (
    NO_CLASS,
    TIE_BREAK_PREFIX,
    Labels,
    compute_cell_permutation,
    compute_permutation,
    renumber_classes,
    sort_by_hash,
    split_classes,
)

_LENGTH_TOLERANCE = 1e-11
_MAX_ITEM_ROTATION_ENTRIES = 2_000_000


def symmetrize_selection(
    draws: ConvexCombination, members: Sequence[Ints], row_count: int
) -> ConvexCombination:
    """Convert `draws` of counts per class to draws of rows, with equal marginals in each class.

    `members` lists the rows of each class. With the draws arranged on [0, 1] by decreasing count,
    the k-th seat of a class is filled on a prefix of the interval. Gonzalez and Sahni's preemptive
    schedule gives each member an equal total length, and splits at most one draw per member.
    """
    counts, weights = draws.amounts.toarray().round().astype(np.intp), draws.weights
    class_sizes = np.array([len(rows) for rows in members])
    is_partial = ((counts > 0) & (counts < class_sizes)).any(axis=0)
    panel_count, panel_size = int(class_sizes[is_partial].sum()), int(counts.sum(axis=1).max())
    description = f"seats in up to {panel_count:,} panels of {panel_size:,}"
    hint = t"Draw a sample of the pool first, or pass {Parameter('randomize', False)}."
    require_at_most(MAX_LOTTERY_SEATS, panel_count * panel_size, description, hint)
    draw_starts = np.cumsum(weights) - weights
    breakpoints, schedules = [draw_starts], {}
    for code in np.flatnonzero(is_partial).tolist():
        order = np.argsort(-counts[:, code], kind="stable")
        ends, seats = np.cumsum(weights[order]), np.arange(1, counts[:, code].max() + 1)
        seat_lengths = ends[np.searchsorted(-counts[order, code], -seats, "right") - 1]
        intervals = _assign_intervals(seat_lengths.tolist(), int(class_sizes[code]))
        starts = np.empty(len(weights))
        starts[order] = ends - weights[order]
        split_draws = order[np.minimum(np.searchsorted(ends, intervals[:, 1]), len(order) - 1)]
        breakpoints.append(draw_starts[split_draws] + intervals[:, 1] - starts[split_draws])
        schedules[code] = starts, intervals

    edges = np.unique(np.concatenate(breakpoints))
    is_distinct = np.append(True, np.diff(edges) > _LENGTH_TOLERANCE)
    edges = edges[is_distinct & (edges < 1 - _LENGTH_TOLERANCE)]
    lengths = np.diff(edges, append=1.0)
    source_draws = np.searchsorted(draw_starts, edges + lengths / 2, "right") - 1
    midpoint_offsets = edges + lengths / 2 - draw_starts[source_draws]
    class_codes = np.repeat(np.arange(len(members)), class_sizes)
    row_count = len(class_codes)
    entries = (~np.repeat(is_partial, class_sizes), (class_codes, np.concatenate(members)))
    complete_classes = sparse.csr_array(entries, shape=(len(members), row_count))
    selected = (sparse.csr_array(counts > 0) @ complete_classes)[source_draws].tocoo()
    parts: list[tuple[Ints, Ints]] = [(selected.row, selected.col)]
    for code, (starts, intervals) in schedules.items():
        midpoints = starts[source_draws] + midpoint_offsets
        order = np.argsort(midpoints)
        prefix_end, start, stop = np.searchsorted(midpoints[order], intervals.T)
        low = np.append(0 * prefix_end, np.maximum(start, prefix_end))
        high = np.maximum(np.append(prefix_end, stop), low)
        parts.append(
            (order[concatenate_ranges(low, high)], np.tile(members[code], 2).repeat(high - low))
        )
    rows, columns = map(np.concatenate, zip(*parts, strict=True))
    shape = (len(lengths), row_count)
    return ConvexCombination(
        lengths, sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)
    )


def _assign_intervals(seat_lengths: list[float], member_count: int) -> Floats:
    """Return (prefix_end, start, stop) per member, selected on [0, prefix_end) and [start, stop).

    `seat_lengths` must be in decreasing order, and is consumed.
    """
    intervals = []
    for remaining_count in range(member_count, 0, -1):
        share = sum(seat_lengths) / remaining_count
        index = max(0, bisect_right(seat_lengths, -share, key=neg) - 1)
        prefix_end = seat_lengths.pop(index + 1) if index + 1 < len(seat_lengths) else 0.0
        stop = seat_lengths[index]
        seat_lengths[index] = max(stop - max(share - prefix_end, 0.0), prefix_end)
        intervals.append((prefix_end, seat_lengths[index], stop))
    return np.array(intervals)


def list_rotations(classes: Sequence[Ints], size: int) -> tuple[Floats, Iterator[Ints]]:
    """Return probabilities and permutations of `size` indices that rotate each class uniformly.

    One random number sets the offset in every class, so few permutations are needed.
    """
    edges = np.unique(
        np.concatenate([np.arange(len(members)) / len(members) for members in classes])
    )
    probabilities = np.diff(edges, append=1.0)

    def rotate_classes(point: float) -> Ints:
        sources = np.arange(size)
        for members in classes:
            sources[members] = np.roll(members, int(point * len(members)))
        return sources

    return probabilities, map(rotate_classes, edges + probabilities / 2)


def symmetrize_division(
    draws: ConvexCombination,
    labels: tuple[Labels, Labels],
    class_codes: tuple[Ints, Ints],
    randomize: bool,
) -> tuple[ConvexCombination, list[Ints | None]]:
    """Break ties within classes by hash and, if `randomize`, equalize each class's shares.

    `labels` and `class_codes` are those of the agents and of the items. Returns the new draws and,
    for agents and items, the classes in which some draw treats the members differently. If
    `randomize`, these exclude item classes that are too large to list the rotations of.
    """
    shape = (len(labels[0]), len(labels[1]))
    varying_classes: list[Ints | None] = []

    def permute_axis(amounts: sparse.csr_array, axis: int, sources: Ints) -> sparse.csr_array:
        rows, columns = (sources if axis == a else np.arange(shape[a]) for a in (0, 1))
        return sparse.csr_array(amounts[:, compute_cell_permutation(rows, columns)])

    def find_varying_classes(amounts: sparse.csr_array, axis: int, classes: list[Ints]) -> Ints:
        sources, codes = np.arange(shape[axis]), class_codes[axis]
        for members in classes:
            sources[members] = np.roll(members, 1)
        difference = (permute_axis(amounts, axis, sources) - amounts).tocoo()
        indices = np.unravel_index(difference.col[np.abs(difference.data) > 1e-9], shape)[axis]
        return np.where(np.isin(codes, codes[indices]), codes, NO_CLASS)

    for axis, (names, codes) in enumerate(zip(labels, class_codes, strict=True)):
        classes = split_classes(sort_by_hash(names, codes, TIE_BREAK_PREFIX), codes)
        if not classes:
            varying_classes.append(None)
            continue
        sources = compute_permutation(names, codes, TIE_BREAK_PREFIX)
        draws = ConvexCombination(draws.weights, permute_axis(draws.amounts, axis, sources))
        varying = find_varying_classes(draws.amounts, axis, classes)
        mean = sparse.csr_array((draws.weights @ draws.amounts)[None, :])
        is_unequal = find_varying_classes(mean, axis, classes) != NO_CLASS
        if randomize and is_unequal.any():
            unequal_classes = [members for members in classes if is_unequal[members[0]]]
            probabilities, rotations = list_rotations(unequal_classes, shape[axis])
            if axis == 1 and len(probabilities) * draws.amounts.nnz > _MAX_ITEM_ROTATION_ENTRIES:
                varying[is_unequal] = NO_CLASS
            else:
                rotated = [permute_axis(draws.amounts, axis, each) for each in rotations]
                draws = ConvexCombination(
                    np.outer(probabilities, draws.weights).ravel(),
                    sparse.csr_array(sparse.vstack(rotated, format="csr")),
                )
        varying_classes.append(renumber_classes(names, varying))
    return draws, varying_classes
