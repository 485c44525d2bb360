"""Parses a proposed subset of rows, and finds the structural constraints that it violates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.data.column_validation import create_flat_index, get_column
from fairopt.data.dataframe_adapters import coerce_to_pandas
from fairopt.data.dataset import Dataset
from fairopt.data.label_encoding import find_label
from fairopt.data.probability_validation import PROBABILITY_TOLERANCE, build_probability_table
from fairopt.errors import DataError
from fairopt.families.allocations.structure import StructuralConstraints
from fairopt.rules.lottery import SELECTION, Lottery
from fairopt.rules.probabilities import ActionProbabilities


def find_violations(
    values: Floats, lower: Floats | float, upper: Floats | float, get_label: Callable[[int], str]
) -> dict[str, ConstraintEvaluation]:
    """Return a failed evaluation for each entry of `values` outside its limits, by label."""
    limits = np.clip(values, lower, upper)
    excess = np.abs(values - limits)
    return {
        get_label(index): ConstraintEvaluation(
            values[index], "<=" if values[index] > limits[index] else ">=", limits[index], np.inf
        )
        for index in np.flatnonzero(excess > PROBABILITY_TOLERANCE).tolist()
    }


def find_structure_violations(
    constraints: Iterable[StructuralConstraints], amounts: Floats
) -> dict[str, ConstraintEvaluation]:
    """Return the rows of `constraints` that the vector `amounts` violates."""
    violations: dict[str, ConstraintEvaluation] = {}
    for each in constraints:
        labels = list(each.labels())
        violations |= find_violations(
            each.rows @ amounts, each.lower, each.upper, labels.__getitem__
        )
    return violations


def find_indices(names: Iterable[Any], known: pd.Index, noun: str) -> Ints:
    """Return the index in `known` of each of `names`, or raise an error with the nearest name."""
    names = list(names)
    if not known.is_unique:
        raise DataError("the data's index has repeated labels. Give a Boolean for each row.")
    flat_names = create_flat_index([tuple(n) if isinstance(n, list) else n for n in names])
    indices: Ints = known.to_flat_index().get_indexer(flat_names)
    if (indices < 0).any():
        name = names[int(np.argmin(indices))]
        hint = suggest_name(name, known)
        raise DataError(f"the proposal names {quote_value(name)}, which is no {noun}.{hint}")
    return indices


def is_probability_table(table: pd.DataFrame) -> bool:
    """Whether the columns of `table` are the actions False and True."""
    return {find_label(name, SELECTION) for name in table.columns} == {0, 1}


def parse_subset(frame: pd.DataFrame, proposal: object) -> Floats:
    """Return the probability that each row of `frame` is chosen.

    `proposal` is a column name, a value per row, a table with the columns False and True, a list of
    index labels, or a table of the chosen rows.
    """
    if isinstance(proposal, str):
        proposal = get_column(frame, proposal)
    elif isinstance(proposal, Mapping):
        proposal = pd.Series(dict(proposal))
    converted = coerce_to_pandas(proposal)
    if isinstance(converted, pd.DataFrame):
        if not is_probability_table(converted):
            return _mark_rows(frame, _locate_rows(frame, converted))
        table = build_probability_table(proposal, frame)
        column = [find_label(name, SELECTION) for name in table.columns].index(1)
        return table.iloc[:, column].to_numpy(dtype=float)
    if not isinstance(converted, Iterable):
        raise DataError(
            f"the proposal is a {type(proposal).__name__}. Give a Boolean for each row, or the "
            "index labels of the chosen rows."
        )
    if not isinstance(converted, pd.Series):
        cells = list(converted)
        if not _is_value_per_row(cells, frame.index):
            return _mark_rows(frame, find_indices(cells, frame.index, "index label of the data"))
        proposal = pd.Series(cells, frame.index)
    elif len(converted) < len(frame) and pd.api.types.is_string_dtype(converted):
        return parse_subset(frame, converted.tolist())
    return build_probability_table(proposal, frame)[True].to_numpy(dtype=float)


def build_subset_probabilities(dataset: Dataset, chances: Floats) -> ActionProbabilities:
    """Return one outcome if `chances` are all 0 or 1, and otherwise marginal probabilities."""
    if (chances % 1).any():
        return ActionProbabilities.from_rows(np.column_stack([1 - chances, chances]))
    outcome = sparse.csr_array(chances[None, :])
    lottery = Lottery(dataset.frame.index, SELECTION, True, np.ones(1), outcome)
    return lottery.compute_probabilities(dataset)


def _is_value_per_row(cells: Sequence[Any], index: pd.Index) -> bool:
    """Whether `cells` are Booleans or probabilities, as opposed to distinct labels of `index`."""
    inferred_type = pd.api.types.infer_dtype(cells)
    if inferred_type == "boolean" and len(cells) != len(index):
        raise DataError(
            f"the proposal has {len(cells):,} Booleans for {len(index):,} rows. Give one per row."
        )
    if len(cells) != len(index) or not all(
        isinstance(c, int | float | np.number | np.bool_) for c in cells
    ):
        return False
    return inferred_type != "integer" or set(cells) != set(index)


def _locate_rows(frame: pd.DataFrame, rows: pd.DataFrame) -> Ints:
    """Return the position in `frame` of each of `rows`, by index label."""
    name = frame.index.name
    labels = rows[name] if name is not None and name in rows.columns else rows.index
    indices = find_indices(labels, frame.index, "index label of the data")
    if name is not None and labels.name == name:
        return indices
    # An unnamed index may have been reset, so the shared columns must confirm the match.
    shared = [column for column in rows.columns if column in frame.columns]
    matched = frame.iloc[indices]
    differing = [
        column for column in shared if _list_cells(rows[column]) != _list_cells(matched[column])
    ]
    if differing or not shared:
        reason = f"differ in {format_list(differing)} from" if shared else "share no column with"
        raise DataError(
            f"the proposed rows {reason} the data's rows with the same index labels. Give both "
            "tables their ids as the index, with set_index."
        )
    return indices


def _list_cells(column: pd.Series[Any]) -> list[Any]:
    return column.astype(object).fillna("").tolist()


def _mark_rows(frame: pd.DataFrame, indices: Ints) -> Floats:
    counts = np.bincount(indices, minlength=len(frame))
    if (counts > 1).any():
        repeated = format_list(frame.index[counts > 1])
        raise DataError(f"the proposal names {repeated} more than once. List each row once.")
    return counts.astype(float)


def list_proposed_shares(bundles: Mapping[Any, Any] | pd.Series, items: pd.Index) -> pd.DataFrame:
    """Return the columns agent, item and share, from each agent's item, items or {item: share}.

    An agent with an empty bundle has a row with a missing item.
    """
    rows: list[tuple[Any, Any, Any]] = []
    for agent, bundle in bundles.items():
        is_one_item = not pd.api.types.is_list_like(bundle) or (
            isinstance(bundle, tuple) and bundle in items
        )
        if isinstance(bundle, Mapping | pd.Series):
            shares = list(bundle.items())
        else:
            shares = [(item, 1) for item in ([bundle] if is_one_item else bundle)]
        rows += [(agent, item, share) for item, share in shares or [(None, 0)]]
    return pd.DataFrame(rows, columns=["agent", "item", "share"], dtype=object)
