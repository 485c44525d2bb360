"""Rounds payments to whole cents."""

from collections.abc import Iterator
from itertools import chain, combinations, islice

import numpy as np
import scipy

from fairopt._util.arrays import Floats, Ints, mix_hashes
from fairopt._util.money import is_whole_cents
from fairopt.decisions.division.instance import DivisionInstance

_CENT_TOLERANCE = 1e-4
_MAX_EXACT_CENTS = 2**52
_INDIFFERENCE_TOLERANCE = 1e-6  # in units of money


def generate_cent_roundings(
    payments: Floats, total: float | None, max_payments: Floats, tie_ranks: Ints | None = None
) -> Iterator[Floats]:
    """Yield the ways to round each payment down or up to a cent, largest remainders first.

    Each result is at most `max_payments` and sums to `total`, unless that is None. There are no
    results if `total` is not a whole number of cents. Among equal remainders, the lowest
    `tie_ranks` are rounded up first.
    """
    cents = payments * 100
    if np.abs(cents).sum() >= _MAX_EXACT_CENTS or (total is not None and not is_whole_cents(total)):
        return
    floors = np.floor(cents + _CENT_TOLERANCE)
    remainders = np.round(cents - floors, 4)
    can_round_up = (remainders > 0) & (floors + 1 <= max_payments * 100 + _CENT_TOLERANCE)
    tie_keys = mix_hashes([np.arange(1, len(cents) + 1, dtype=np.uint64)], len(cents))
    order = np.lexsort((tie_keys, *([] if tie_ranks is None else [tie_ranks]), -remainders))
    indices = order[can_round_up[order]].tolist()
    if total is None:
        nearest_count = int((remainders[indices] >= 0.5).sum())
        counts = sorted(range(len(indices) + 1), key=lambda count: abs(count - nearest_count))
    else:
        missing_cents = round(total * 100) - int(floors.sum())
        counts = [missing_cents] if 0 <= missing_cents <= len(indices) else []
    # Rounding up a prefix preserves the most limits on differences between payments.
    prefixes = (tuple(indices[:count]) for count in counts)
    subsets = (
        subset for count in counts for subset in islice(combinations(indices, count), 1, None)
    )
    for rounded_up in chain(prefixes, subsets):
        rounded = floors.copy()
        rounded[list(rounded_up)] += 1
        yield rounded / 100


def rank_by_indifference(instance: DivisionInstance, shares: Floats) -> Ints:
    """Return each agent's number of descendants in the graph of indifference between bundles.

    Raising payments by equal amounts in ascending order of rank creates no envy outside a cycle.
    """
    bundle_values = instance.values @ shares.T / instance.entitlement
    is_indifferent = bundle_values >= bundle_values.diagonal()[:, None] - _INDIFFERENCE_TOLERANCE
    distances = scipy.sparse.csgraph.shortest_path(scipy.sparse.csr_array(is_indifferent))
    ranks: Ints = np.isfinite(distances).sum(axis=1)
    return ranks
