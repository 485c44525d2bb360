"""Finds the agents, and the items, that neither the data nor the spec tell apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt._util.messages import Note
from fairopt.compiler.group_limits import encode_pattern_limits
from fairopt.data.dataset import Dataset
from fairopt.data.label_encoding import find_label
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.rules.permutation import NO_CLASS
from fairopt.spec.atoms import LinearStatistic
from fairopt.spec.measures import Filter, GroupLimitedMeasure, Measure, WithPositiveActions


def compute_classes(
    instance: DivisionInstance, dataset: Dataset, measures: Sequence[Measure]
) -> tuple[Ints, Ints]:
    """Return a class code per agent and per item; `NO_CLASS` for one that is unique."""
    agent_masks, named_items = list[Bools | Ints](), dict[tuple[object, ...], None]()
    for node in (node for measure in measures for node in measure.iterate_nodes()):
        if isinstance(node, Filter):
            agent_masks.append(dataset.match_conditions(node.conditions))
        elif isinstance(node, GroupLimitedMeasure):
            agent_masks += encode_pattern_limits(node, dataset)
        elif isinstance(node, WithPositiveActions):
            named_items[node.actions] = None
        elif isinstance(node, LinearStatistic):
            named_items |= {t.action: None for t in node.terms if isinstance(t.action, tuple)}
    bounds = [instance.lower, instance.upper, instance.capacity]
    agent_codes = _encode_repeated_rows(
        [instance.values, *bounds, instance.entitlement, *agent_masks]
    )

    items, good_count = tuple(instance.items), len(instance.goods)
    indices = np.arange(len(items))
    item_sets = [
        *(
            [i for name in names if (i := find_label(name, items)) is not None]
            for names in named_items
        ),
        *(members.tolist() for _, members, _ in instance.item_sets),
    ]
    features: list[Any] = [
        instance.values.T,
        instance.upper.T,
        np.where(instance.is_whole, -1, indices),
        *(np.isin(indices, members) for members in item_sets),
    ]
    item_codes = np.full(len(items), NO_CLASS)
    item_codes[:good_count] = _encode_repeated_rows(
        [instance.copies, *(feature[:good_count] for feature in features)]
    )
    return agent_codes, item_codes


def describe_class_ties(shares: Floats, agent_codes: Ints, item_codes: Ints) -> list[str]:
    """Return notes on the classes whose members have unequal expected `shares`."""
    notes: list[str] = []
    for noun, table, codes in (("agents", shares, agent_codes), ("items", shares.T, item_codes)):
        classes = (table[codes == code] for code in np.unique(codes[codes != NO_CLASS]))
        if tie_count := sum(len(rows) for rows in classes if np.ptp(rows, axis=0).max() > 1e-8):
            text = (
                f"{tie_count:,} {noun} tie: the spec cannot tell them apart, so a hash of their "
                "names breaks the tie."
            )
            notes.append(Note("ties", text))
    return notes


def _encode_repeated_rows(features: list[Floats | Ints | Bools]) -> Ints:
    """Return a class code per row of the stacked `features`; `NO_CLASS` for a unique row."""
    codes_by_row = dict[bytes, int]()
    rows = np.column_stack(features) + 0.0  # adding zero turns -0.0 into 0.0
    codes = np.array([codes_by_row.setdefault(row.tobytes(), len(codes_by_row)) for row in rows])
    return np.where(np.bincount(codes)[codes] > 1, codes, NO_CLASS)
