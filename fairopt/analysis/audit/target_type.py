"""Infer what the audited column holds, and which of its values is the positive action."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, get_args

import pandas as pd

from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt._util.messages import Parameter, join_messages
from fairopt.data.label_encoding import find_label, infer_binary_labels, parse_boolean
from fairopt.errors import DataError, SpecError

TargetType = Literal["decisions", "probabilities", "scores"]

_PROBE_ROW_COUNT, _MAX_PROBED_VALUES = 1000, 20
_SCORES_HINT = (
    t"If they are scores, give {Parameter('threshold')} with the lowest score that is selected, "
    t"or {Parameter('kind', 'scores')} to audit the scores alone."
)


@dataclass(frozen=True)
class Classes:
    """The values that name an audit's two actions.

    `labels` is (negative, positive), or empty. `decisions` has the values of the audited column if
    it holds decisions, of which `selected` is the positive one.
    """

    labels: Sequence[Any] = ()
    decisions: Sequence[Any] = ()
    selected: Any = None

    def get_action_index(self, value: object, parameter: str | None = None) -> int:
        """Return 1 if `value` names the positive action, and 0 if it names the negative one.

        `value` is looked up among the decisions, then among the labels that they predict.
        """
        if (index := find_label(value, self.decisions)) is not None:
            if len(self.decisions) > 2 and self.decisions[index] != self.selected:
                raise SpecError(
                    t"{quote_value(value)} is one of several decisions other than "
                    t"{Parameter('selected', self.selected)}, and the audit compares that one with "
                    t"all the rest. Select it instead."
                )
            return int(self.decisions[index] == self.selected)
        if (index := find_label(value, self.labels)) is not None:
            return index
        is_implicit = not self.labels and len(self.decisions) < 2
        if is_implicit and (boolean := parse_boolean(value)) is not None:
            return int(boolean)
        subject = quote_value(value) if parameter is None else Parameter(parameter, value)
        hint = suggest_name(value, [*self.decisions, *self.labels] or [0, 1])
        raise SpecError(t"{subject} is neither a decision nor a label.{hint}")


def infer_target_type(
    column: pd.Series[Any], kind: TargetType | None, threshold: float | None
) -> TargetType:
    """Default to "decisions", since a value such as 0.3 may be a probability or a score."""
    if kind not in (None, *get_args(TargetType)):
        raise SpecError(
            t"{Parameter('kind')} is one of {format_list(get_args(TargetType))}, not {kind!r}."
        )
    if threshold is not None and kind not in (None, "scores"):
        raise SpecError(
            t"{Parameter('threshold')} is for scores, but {Parameter('kind', kind)} was given. "
            t"Omit one of them."
        )
    kind = kind or ("decisions" if threshold is None else "scores")
    # Probing the first rows avoids encoding millions of distinct values before the error.
    head = column.iloc[:_PROBE_ROW_COUNT]
    if kind == "decisions" and head.astype(str).nunique() > _MAX_PROBED_VALUES:
        _reject_many_values(str(column.name), head.dropna().unique().tolist())
    return kind


def _reject_many_values(column: str, values: Sequence[Any]) -> NoReturn:
    raise DataError(
        t"column {column!r} has more than two values "
        t"({format_list(values[:3])}, ...). {_SCORES_HINT} If they are probabilities of "
        t"selection, give {Parameter('kind', 'probabilities')}. If they are decisions, of at most "
        t"{_MAX_PROBED_VALUES} values, give {Parameter('kind', 'decisions')}."
    )


def validate_decision_values(column: str, values: Sequence[Any], is_declared: bool) -> None:
    """Reject more than two `values` that may be scores, or that spell one decision in two ways.

    `is_declared` means that an argument of the audit says that they are decisions.
    """
    is_numeric = pd.to_numeric(pd.Series(list(map(str, values))), errors="coerce").count() > 2
    if len(values) > _MAX_PROBED_VALUES or (is_numeric and not is_declared):
        _reject_many_values(column, values)
    spellings: dict[object, list[Any]] = {}
    for value in values:
        boolean = parse_boolean(value)
        key = str(value).strip().casefold() if boolean is None else boolean
        spellings.setdefault(key, []).append(value)
    if repeated := next((each for each in spellings.values() if len(each) > 1), None):
        raise DataError(
            f"the decision {column!r} has the values {format_list(repeated)}, which may be one "
            "decision. Spell it in one way."
        )


def find_positive_decision(
    column: str, values: Sequence[Any], selected: Hashable | None, labels: Sequence[Any]
) -> Any:
    """Return the decision that predicts the positive label, which may be absent from `values`.

    `labels` is (negative, positive), or empty.
    """
    booleans = [parse_boolean(value) for value in values]
    is_boolean = None not in booleans and len(set(booleans)) == len(booleans)
    if selected is not None:
        if (index := find_label(selected, values)) is not None:
            return values[index]
        if is_boolean and len(values) == 1 and parse_boolean(selected) not in (None, booleans[0]):
            return selected
        raise DataError(
            f"{quote_value(selected)} is not a value of the decision {column!r}."
            + suggest_name(selected, values)
        )
    label_indices = [find_label(value, labels) for value in values]
    if None not in label_indices and len(set(label_indices)) == len(label_indices):
        return values[label_indices.index(1)] if 1 in label_indices else labels[1]
    # If the positive label parses as false, a decision that parses as true is ambiguous.
    if is_boolean and not (labels and parse_boolean(labels[1]) is False):
        if True in booleans:
            return values[booleans.index(True)]
        return infer_binary_labels(column, values, None)[1]
    meaning = f"predicts {quote_value(labels[1])}" if labels else "means being selected"
    choices = join_messages((t"{Parameter('selected', value)}" for value in values), " or ")
    has_text = any(isinstance(value, str) and value[:1].isalpha() for value in values)
    hint = "" if has_text else t" {_SCORES_HINT}"
    raise DataError(
        t"the decision {column!r} has the values {format_list(values)}. Say which one {meaning}, "
        t"with {choices}.{hint}"
    )
