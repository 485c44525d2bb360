"""A scikit-learn estimator as a cost-sensitive oracle. Each weighted fit uses a new clone."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
lazy from sklearn.base import clone, is_classifier
lazy from sklearn.pipeline import Pipeline

from fairopt._util.arrays import Floats
from fairopt.data import column_validation
from fairopt.errors import DataError, SpecError

# Scores are rounded because their last bits vary with the batch and could cross a threshold.
_DECIMALS = 10
_MAX_RECURRING_VALUES = 1000


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """The feature columns, and the fitted steps of a Pipeline before its final estimator.

    `known` maps each non-numeric feature to its recurring values, so that text read from a file can
    be converted to the types seen in fitting. `sklearn_version` is set if loaded steps require a
    scikit-learn version other than the installed one.
    """

    features: tuple[str, ...]
    steps: tuple[Any, ...] = ()
    known: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    sklearn_version: str | None = None

    def transform_frame(self, frame: pd.DataFrame) -> Any:
        for name in self.features:
            column_validation.get_column(frame, name)
        inputs = frame[list(self.features)]
        for step in self.steps:
            inputs = step.transform(inputs)
        return inputs


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A fitted estimator. With `levels`, the score is its mean prediction over those levels."""

    estimator: Any
    levels: Floats | None = None

    def compute_scores(self, inputs: Any) -> Floats:
        if self.levels is None:
            return self._predict_scores(inputs).round(_DECIMALS)
        predictions = (
            self._predict_scores(_append_level_column(inputs, [level])) for level in self.levels
        )
        return np.round(sum(predictions, np.zeros(1)) / len(self.levels), _DECIMALS)

    def _predict_scores(self, inputs: Any) -> Floats:
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(inputs), dtype=float)[:, 1]
        predict = getattr(self.estimator, "decision_function", self.estimator.predict)
        return np.asarray(predict(inputs), dtype=float).ravel()


def _find_recurring_values(column: pd.Series[Any]) -> tuple[Any, ...]:
    """Return the repeated values. Unique ones may identify a person, and must not be saved."""
    counts = column.value_counts().head(_MAX_RECURRING_VALUES)
    values = (v for v in counts.index[counts > 1].tolist() if isinstance(v, str | int | float))
    return tuple(sorted(values, key=column_validation.get_sort_key))


class CostSensitiveOracle:
    """Fits `estimator` on `frame`. A Pipeline's transformers are fitted once, to `labels`."""

    def __init__(
        self, estimator: Any, features: tuple[str, ...], frame: pd.DataFrame, labels: Floats
    ) -> None:
        *transformers, self._final_estimator = clone_seeded_steps(estimator)
        self.name = type(self._final_estimator).__name__
        parameters = inspect.signature(self._final_estimator.fit).parameters.values()
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise self._create_weight_error()
        self._transformed_inputs = Preprocessor(features).transform_frame(frame)
        try:
            for step in transformers:
                self._transformed_inputs = step.fit_transform(self._transformed_inputs, labels)
        except ValueError as error:
            raise create_feature_error(error) from error
        known = {
            name: _find_recurring_values(frame[name])
            for name in features
            if frame[name].dtype.kind not in "iuf"
        }
        self.preprocessor = Preprocessor(features, tuple(transformers), known)
        self._fit_digests: set[bytes] = set()

    @property
    def is_classifier(self) -> bool:
        return bool(is_classifier(self._final_estimator))

    def fit_regression(self, targets: Floats, weights: Floats) -> FittedModel | None:
        """Fit `targets` in [0, 1]. A classifier sees each row once per class, with weights."""
        if not self.is_classifier:
            return self._fit_model(self._transformed_inputs, targets, weights)
        class_weights = np.concatenate([targets, 1 - targets]) * np.tile(weights, 2)
        kept = np.flatnonzero(class_weights > 0)
        rows = kept % len(targets)
        inputs = (
            self._transformed_inputs.iloc[rows]
            if hasattr(self._transformed_inputs, "iloc")
            else _convert_to_matrix(self._transformed_inputs)[rows]
        )
        return self._fit_model(inputs, (kept < len(targets)).astype(int), class_weights[kept])

    def fit_classification(self, gains: Floats, levels: Floats | None = None) -> FittedModel | None:
        """Fit the sign of `gains`, weighted by magnitude. With `levels`, it has a row per level."""
        inputs = (
            self._transformed_inputs
            if levels is None
            else _append_level_column(self._transformed_inputs, levels.tolist())
        )
        return self._fit_model(
            inputs, (gains.ravel() > 0).astype(int), np.abs(gains.ravel()), levels
        )

    def _fit_model(
        self, inputs: Any, targets: Any, weights: Floats, levels: Floats | None = None
    ) -> FittedModel | None:
        """Return None if the weighted targets are constant, or were already fitted."""
        if not weights.any() or np.ptp(targets[weights > 0]) == 0:
            return None
        # A mean weight of one preserves the strength of the estimator's regularization.
        weights = (weights / weights.mean()).round(_DECIMALS)
        digest = hashlib.sha256(targets.tobytes() + weights.round(4).tobytes()).digest()
        if digest in self._fit_digests:
            return None
        self._fit_digests.add(digest)
        estimator = clone(self._final_estimator)
        try:
            estimator.fit(inputs, targets, sample_weight=weights)
        except (TypeError, ValueError) as error:
            if "sample_weight" in str(error):
                raise self._create_weight_error() from error
            raise create_feature_error(error) from error
        return FittedModel(estimator, levels)

    def _create_weight_error(self) -> SpecError:
        return SpecError(
            f"{self.name}.fit takes no sample_weight, which cost-sensitive fitting requires. Use "
            "an estimator that does, such as a linear model, a forest or gradient boosting, or "
            "fit this one separately and pass its predictions as a column."
        )


def create_feature_error(error: Exception) -> DataError:
    return DataError(
        f"the learner failed on features=: {error}\nIf they hold text or missing values, put an "
        "encoder or an imputer before it in a Pipeline."
    )


def create_version_error(sklearn_version: str, cause: Exception | str) -> DataError:
    return DataError(
        f"these models were fitted under scikit-learn {sklearn_version}, and need that version "
        f"({cause}). Install scikit-learn=={sklearn_version}, or fit and save again."
    )


def clone_seeded_steps(estimator: Any) -> list[Any]:
    """Return unfitted clones of the steps of `estimator`, with each unset `random_state` at 0."""
    try:
        steps = [clone(estimator)]  # the first use of a lazy import raises its ImportError
    except ImportError as error:
        raise SpecError(
            'learner= needs scikit-learn. In a clone, run: pip install ".[sklearn]"'
        ) from error
    parameters = steps[0].get_params().items()
    unseeded = [
        n for n, value in parameters if n.split("__")[-1] == "random_state" and value is None
    ]
    steps[0].set_params(**dict.fromkeys(unseeded, 0))
    while isinstance(steps[-1], Pipeline):
        steps += [step for _, step in steps.pop().steps if step not in (None, "passthrough")]
    return steps


def _convert_to_matrix(inputs: Any) -> Any:
    return inputs.tocsr() if hasattr(inputs, "tocsr") else np.asarray(inputs)


def _append_level_column(inputs: Any, levels: Sequence[float]) -> Any:
    """Repeat `inputs` for each of `levels`, with the level as an additional column."""
    level = np.repeat(levels, inputs.shape[0])[:, None]
    if hasattr(inputs, "tocsr"):
        parts: Any = [sparse.vstack([inputs] * len(levels)), level]
        return sparse.hstack(parts, format="csr")
    if isinstance(inputs, pd.DataFrame):
        return pd.concat([inputs] * len(levels)).rename(columns=str).assign(_level=level[:, 0])
    return np.hstack([np.tile(inputs, (len(levels), 1)), level])
