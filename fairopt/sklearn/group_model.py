"""The targets and outputs of `group_estimator`, which predicts each row's group."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list
from fairopt._util.size_limits import MAX_ADJUSTMENT_COLUMNS
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError, SpecError, require_at_most
from fairopt.sklearn.validation import build_frame, make_unique_name


def build_group_labels(group_estimator: Any, columns: Mapping[str, Any]) -> Any:
    """Return each row's combination of values in `columns`, as the text that describes it."""
    if not hasattr(group_estimator, "predict_proba"):
        raise SpecError(
            f"group_estimator= takes a classifier with predict_proba, not {group_estimator!r}."
        )
    if not columns:
        raise SpecError(
            "group_estimator= predicts the groups that the requirements name and uses= omits, and "
            "there are none. Leave it out, or remove the groups from uses=."
        )
    # An unknown group is a class of its own. `solve` rejects it without `allow_missing`.
    groups = Dataset(build_frame(columns), columns, nullable=columns).get_grouping(columns)
    noun = f"groups by {format_list(columns)}"
    require_at_most(MAX_ADJUSTMENT_COLUMNS, groups.size, noun, "Use fewer or coarser columns.")
    if groups.size < 2:
        raise DataError(f"group_estimator= needs two or more {noun}, and every row is in one.")
    return np.array(list(map(groups.describe_group, range(groups.size))))[groups.row_groups]


def name_probability_columns(
    group_estimator: Any, labels: Any, reserved_names: Collection[str]
) -> dict[str, Any]:
    """Map a column name to each class but the first, whose probability the others determine."""
    is_frozen = isinstance(group_estimator, FrozenEstimator)
    classes = np.asarray(group_estimator.classes_) if is_frozen else np.unique(labels)
    return {make_unique_name(f"P({each})", reserved_names): each for each in classes[1:].tolist()}


def predict_group_probabilities(model: Any, features: Any, classes: Sequence[Any]) -> Floats:
    """Return a column per entry of `classes`. A rare group that `model` never saw gets zeros."""
    is_match = np.array([[known == each for each in classes] for known in model.classes_])
    probabilities: Floats = model.predict_proba(features) @ is_match.astype(float)
    return probabilities
