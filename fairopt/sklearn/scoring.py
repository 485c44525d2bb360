"""A measure as a scikit-learn scorer."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fairopt.api.evaluation import evaluate, require_measure
from fairopt.decisions.classification.decision import Classification
from fairopt.errors import SpecError
from fairopt.sklearn.validation import (
    build_frame,
    collect_named_columns,
    list_column_names,
    make_unique_name,
)
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import collect_required_columns
from fairopt.spec.validation import validate_column_names


def scorer(measure: Measure, positive: Hashable | None = None) -> Callable[[Any, Any, Any], float]:
    """Create a scikit-learn scorer that evaluates `measure` on a classifier's predictions.

    Parameters
    ----------
    measure : Measure
        A scalar measure, whose group columns are read from X. Model selection maximizes the
        score, so negate a gap or a loss.
    positive : hashable, optional
        The class that counts as selected. By default, the last of two classes.

    Returns
    -------
    callable
        A picklable function of (estimator, X, y), for `scoring=`.

    Raises
    ------
    SpecError
        If `measure` has one value per group.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> X, y = pd.DataFrame({"sex": ["f", "f", "m", "m"]}), [1, 1, 1, 0]
    >>> scorer(fo.accuracy.by("sex").gap())(DummyClassifier().fit(X, y), X, y)
    0.5
    """
    require_measure(measure)
    if measure.axes:
        raise SpecError(f"{measure} has a value per group. Add .gap(), .min() or .max().")
    return _MeasureScorer(measure, positive)


@dataclass(frozen=True, eq=False)
class _MeasureScorer:
    measure: Measure
    positive: Hashable | None

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        return _score_predictions(self.measure, self.positive, estimator, X, y)

    def __reduce__(self) -> tuple[Any, ...]:
        return scorer, (self.measure, self.positive)


def _score_predictions(
    measure: Measure, positive: Hashable | None, estimator: Any, X: Any, y: Any
) -> float:
    if not is_classifier(estimator):
        raise SpecError("this scorer is for classifiers. For a regressor, use fo.evaluate.")
    classes, label = estimator.classes_.tolist(), make_unique_name("y", list_column_names(X))
    predicted = np.asarray(estimator.predict(X))
    indicators = {
        make_unique_name(f"P({each})", list_column_names(X)): (predicted == each).astype(float)
        for each in classes
    }
    if len(classes) == 2:
        positive = classes[1] if positive is None else positive
        decision = Classification(list(indicators)[1], label, positive=positive)
    else:
        decision = Classification(
            dict(zip(classes, indicators, strict=True)), label, positive=positive
        )
    generated_columns = {label: np.ravel(y), **indicators}
    names = [
        name
        for name in collect_required_columns(decision, [measure]).names
        if name not in generated_columns
    ]
    frame = build_frame(
        collect_named_columns(X, len(predicted), None, None, names) | generated_columns
    )
    probabilities = pd.DataFrame(dict(zip(classes, indicators.values(), strict=True)))
    allowed = [
        n
        for n in validate_column_names(getattr(estimator, "allow_missing", ()), "allow_missing=")
        if n in names
    ]
    value = evaluate(measure, frame, probabilities, decision=decision, allow_missing=allowed)
    return float(value)  # type: ignore[arg-type]
