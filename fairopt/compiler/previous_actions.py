"""Matches the values in the column of a `ChangeCount` to a decision's actions."""

from typing import Any

import numpy as np

from fairopt._util.formatting import format_list, quote_value
from fairopt.compiler.action_space import ActionSpace
from fairopt.data.dataset import Dataset
from fairopt.data.label_encoding import find_label, parse_boolean


def match_previous_actions(
    dataset: Dataset, column: str, space: ActionSpace
) -> dict[Any, tuple[object, ...]]:
    """Map each action that occurs in `column` to its spellings there, or raise `DataError`."""
    values = dataset.get_present_values(column)
    indices = [find_label(value, space.actions) for value in values]
    if None in indices and (boolean_indices := _get_boolean_indices(space, indices)):
        indices = [boolean_indices.get(parse_boolean(value)) for value in values]
    spellings: dict[Any, tuple[object, ...]] = {}
    for code, (value, index) in enumerate(zip(values, indices, strict=True)):
        if index is None:
            dataset.raise_if_invalid(
                column,
                np.asarray(dataset.codes[column] == code)[dataset.pattern_codes],
                f"has the value {quote_value(value)}, which is not an action",
                f"ChangeCount needs previous actions, among {format_list(space.actions)}.",
            )
        else:
            action = space.actions[index]
            spellings[action] = (*spellings.get(action, ()), value)
    return spellings


def _get_boolean_indices(space: ActionSpace, matches: list[int | None]) -> dict[bool | None, int]:
    """Return the indices of the actions that False and True stand for, if that is unambiguous."""
    booleans = [parse_boolean(action) for action in space.actions]
    if space.size != 2:
        return {}
    if set(booleans) == {False, True}:
        return {boolean: index for index, boolean in enumerate(booleans)}
    if space.positive is None or any(index is not None for index in matches):
        return {}
    return {action in space.positive: index for index, action in enumerate(space.actions)}
