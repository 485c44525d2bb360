"""The saved record of a price rule: its terms, each with a slice of every offset vector."""

from typing import Annotated

import msgspec
import numpy as np

from fairopt._util.arrays import Floats
from fairopt.data.dataset import MaskedColumn
from fairopt.families.prices.action_scores import OffsetGroups, OffsetLayout, OffsetTerm
from fairopt.rules.serialization.schema import Index, Probability, Record
from fairopt.rules.serialization.validation import decode_floats, decode_group_keys, require_valid
from fairopt.rules.serialization.values import Value, decode_values, encode_values


class FactorRecord(Record):
    """A numeric column, which counts as 0 where the boolean column `only_if` is false."""

    column: str
    only_if: str | None = None


class TermRecord(Record):
    """`prices` has a row per offset vector: an offset per group, then one for all other rows."""

    action: Index
    factors: list[FactorRecord]
    by: list[str]
    where: list[tuple[str, list[Value]]]
    groups: list[list[Value]]
    prices: list[list[float]]
    tie_prices: list[float] | None = None


class PriceRecord(Record, tag="prices"):
    actions: list[Value]
    known: dict[str, list[Value]]
    eligible: list[tuple[Index, str]]
    default: Index
    weights: list[Probability]
    terms: list[TermRecord]
    unit: Annotated[float, msgspec.Meta(gt=0)]
    tie_width: Annotated[float, msgspec.Meta(ge=0)] | None = None


def encode_terms(
    layout: OffsetLayout, offsets: Floats, tie_offsets: Floats | None
) -> list[TermRecord]:
    return [
        TermRecord(
            int(term.action),
            [
                FactorRecord(factor.column, factor.flag)
                if isinstance(factor, MaskedColumn)
                else FactorRecord(str(factor))
                for factor in term.feature
            ],
            list(term.grouping.columns),
            [(name, encode_values(values)) for name, values in term.grouping.conditions],
            [encode_values(key) for key in term.grouping.keys],
            offsets[:, layout.get_slice(index)].tolist(),
            None if tie_offsets is None else tie_offsets[layout.get_slice(index)].tolist(),
        )
        for index, term in enumerate(layout.terms)
    ]


def decode_layout(record: PriceRecord) -> OffsetLayout:
    eligible, action_count = dict(record.eligible), len(record.actions)
    action_indices = [record.default, *eligible, *(term.action for term in record.terms)]
    require_valid(max(action_indices) < action_count, "an action index is out of range")
    require_valid(record.default not in eligible, "its default action has an eligibility column")
    for term in record.terms:
        require_valid(
            {*term.by, *dict(term.where)} <= set(record.known),
            "a term reads a group column that has no known values",
        )
    terms = tuple(map(_decode_term, record.terms))
    return OffsetLayout(terms, action_count, record.default, eligible)


def _decode_term(record: TermRecord) -> OffsetTerm:
    conditions = tuple((name, decode_values(values)) for name, values in record.where)
    keys = decode_group_keys(record.groups, record.by)
    feature = tuple(
        factor.column if factor.only_if is None else MaskedColumn(factor.column, factor.only_if)
        for factor in record.factors
    )
    return OffsetTerm(record.action, feature, OffsetGroups(tuple(record.by), conditions, keys))


def decode_offsets(record: PriceRecord) -> Floats:
    """Return the offset vectors, one per row."""
    vector_count = len(record.weights)
    require_valid(record.terms or vector_count == 1, "its offset vectors are empty")
    blocks = (decode_floats(t.prices, vector_count, len(t.groups) + 1) for t in record.terms)
    return np.hstack([np.empty((vector_count, 0)), *blocks])


def decode_tie_offsets(record: PriceRecord) -> Floats:
    blocks = (decode_floats(term.tie_prices, len(term.groups) + 1) for term in record.terms)
    return np.concatenate([np.empty(0), *blocks])
