"""Validation of arguments that several decisions take."""

import math
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import NamedTuple

from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_ADJUSTMENT_COLUMNS
from fairopt.errors import SpecError, require_at_most
from fairopt.spec.validation import (
    Argument,
    Columns,
    validate_column_names,
    validate_finite,
    validate_integer,
)

type Limits = int | tuple[int | None, int | None]

INDIVIDUAL_FAIRNESS_SCOPE = (
    "individual fairness is for a Selection, a SingleSlot, or a Classification from scores."
)
ADJUSTED_INDIVIDUAL_FAIRNESS = (
    t"under individual fairness, the rule is no threshold. Leave out {Parameter('adjust_by')}."
)


class Range(NamedTuple):
    least: float
    most: float


def parse_range(value: object, argument: Argument, is_exact: bool) -> Range:
    """Parse a pair, or one number: the upper bound or, with `is_exact`, both bounds."""
    if value is None:
        return Range(0, math.inf)
    if not isinstance(value, Sequence) or isinstance(value, str):
        upper = validate_integer(value, argument)
        return Range(upper if is_exact else 0, upper)
    if len(value) != 2:
        raise SpecError(t"{argument} is a number or a pair (least, most), not {value!r}.")
    bounds = Range(
        0 if value[0] is None else validate_integer(value[0], argument),
        math.inf if value[1] is None else validate_integer(value[1], argument),
    )
    if bounds.least > bounds.most:
        raise SpecError(t"in {argument} {value!r}, the least is above the most. Swap them.")
    return bounds


def validate_learner_fields(
    score_parameter: Parameter,
    score: object,
    learner: object,
    features: Columns,
    holdout: float,
    label: str | None,
    uses: Columns,
) -> dict[str, object]:
    """Return the fields that say how to learn a score, which is the alternative to `score`."""
    names = validate_column_names(features, "features=")
    share = validate_finite(holdout, "holdout=", 0, 1)
    if (score is None) == (learner is None) or (learner is None) == bool(names):
        raise SpecError(t"give either {score_parameter}, or learner= with features=.")
    if learner is not None:
        if isinstance(learner, type) or not all(hasattr(learner, m) for m in ("fit", "get_params")):
            raise SpecError(
                f"learner= takes a scikit-learn estimator, such as Ridge(), not {learner!r}."
            )
        if label is None or label in names:
            raise SpecError(
                t"learner= needs a {Parameter('label')} to learn from, which is not in features=."
            )
        if validate_column_names(uses, "uses="):
            raise SpecError(
                t"a learner's rule reads only features=. Move the {Parameter('uses')} columns "
                t"there."
            )
        if share == 1:
            raise SpecError("holdout=1 leaves no rows to fit on. Use a share such as 0.3.")
    return {"learner": deepcopy(learner), "features": names, "holdout": share}


def validate_adjust_by(
    adjust_by: Columns, scores: Iterable[str], label: str | None = None
) -> tuple[str, ...]:
    """Return the columns of the linear function that a rule adds to `scores`."""
    parameter, scores = Parameter("adjust_by"), tuple(scores)
    names = validate_column_names(adjust_by, parameter)
    if names and not scores:
        raise SpecError(
            t"{parameter} adjusts a score, and a learner has none. Move its columns to features=."
        )
    if label in names:
        raise SpecError(
            t"the label {label!r} is in {parameter}, but it is not known when deciding. Remove it."
        )
    if repeated := [name for name in names if name in scores]:
        raise SpecError(t"the rule already reads {repeated[0]!r}. Remove it from {parameter}.")
    noun = t"columns in {parameter}"
    require_at_most(MAX_ADJUSTMENT_COLUMNS, len(names), noun, "Keep fewer.", SpecError)
    return names


def validate_uses(uses: Columns, label: str | None) -> tuple[str, ...]:
    names = validate_column_names(uses, "uses=")
    if label in names:
        raise SpecError(
            t"the label {label!r} is in {Parameter('uses')}, but it is not known when "
            t"deciding. Remove it."
        )
    return names
