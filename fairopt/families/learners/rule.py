"""The learned rule: a mixture of thresholded, fitted models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import format_count, format_list
from fairopt._util.messages import Parameter
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError
from fairopt.families.learners.codec import (
    ComponentRecord,
    FittedModels,
    LearnedRecord,
    decode_components,
    decode_models,
    encode_models,
)
from fairopt.families.learners.cost_sensitive_oracle import (
    FittedModel,
    Preprocessor,
    create_feature_error,
    create_version_error,
)
from fairopt.rules.margins import (
    DecisionMargins,
    compute_threshold_margins,
    select_component_margins,
)
from fairopt.rules.policy import DecodeContext
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.validation import decode_actions, decode_floats
from fairopt.rules.serialization.values import decode_values, encode_values
from fairopt.spec.required_columns import RequiredColumns

_MAX_DISPLAYED_FEATURES = 8


@dataclass(frozen=True, eq=False, repr=False)
class LearnedRule(Rule):
    """Applies component k with probability `weights[k]`.

    Its action index is the number of `thresholds[k]` that are at most the row's score under
    `models[model_indices[k]]`.
    """

    actions: tuple[Any, ...]
    preprocessor: Preprocessor
    models: tuple[FittedModel, ...]
    model_indices: tuple[int, ...]
    thresholds: Floats
    weights: Floats
    fits: int
    """The number of models that the search fitted, including unused ones."""
    uses: tuple[str, ...] = ()

    @property
    def known_values(self) -> Mapping[str, tuple[Any, ...]]:
        return self.preprocessor.known

    @property
    def required_columns(self) -> RequiredColumns:
        return RequiredColumns(features=self.preprocessor.features)

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        masses = np.zeros((dataset.row_count, len(self.actions)))
        if dataset.row_count:
            rows = np.arange(dataset.row_count)
            scores = compute_scores(self.preprocessor, self.models, dataset.frame)
            components = zip(self.model_indices, self.thresholds, self.weights, strict=True)
            for model_index, thresholds, weight in components:
                masses[rows, thresholds.searchsorted(scores[model_index], side="right")] += weight
        return ActionProbabilities.from_rows(masses / masses.sum(axis=1, keepdims=True))

    def compute_margins(self, dataset: Dataset, actions: Ints) -> DecisionMargins:
        model_scores = compute_scores(self.preprocessor, self.models, dataset.frame)

        def evaluate_component(index: int) -> tuple[Floats, DecisionMargins]:
            scores, thresholds = model_scores[self.model_indices[index]], self.thresholds[index]
            is_match = thresholds.searchsorted(scores, side="right") == actions
            margins = compute_threshold_margins(scores, scores, np.unique(thresholds))
            return self.weights[index] * is_match, margins

        components = map(evaluate_component, range(len(self.weights)))
        return select_component_margins(components, dataset.row_count)

    def encode_record(self) -> LearnedRecord:
        preprocessor, estimators = self.preprocessor, [model.estimator for model in self.models]
        fitted = FittedModels(preprocessor.steps, estimators, preprocessor.sklearn_version)
        components = zip(self.model_indices, self.weights.tolist(), self.thresholds, strict=True)
        return LearnedRecord(
            encode_values(self.actions),
            list(preprocessor.features),
            [
                ComponentRecord(int(model_index), weight, encode_values(thresholds))
                for model_index, weight, thresholds in components
            ],
            [None if model.levels is None else model.levels.tolist() for model in self.models],
            self.fits,
            {name: encode_values(values) for name, values in self.known_values.items()},
            **encode_models(fitted),
        )

    @classmethod
    def decode_record(cls, record: LearnedRecord, context: DecodeContext) -> Self:
        actions = decode_actions(record.actions)
        steps, estimators, sklearn_version = decode_models(record, context.trusted)
        models = tuple(
            FittedModel(estimator, None if levels is None else decode_floats(levels, len(levels)))
            for estimator, levels in zip(estimators, record.levels, strict=True)
        )
        known = {name: decode_values(values) for name, values in record.known.items()}
        preprocessor = Preprocessor(tuple(record.features), tuple(steps), known, sklearn_version)
        return cls(actions, preprocessor, models, *decode_components(record), record.fits)

    def describe_lines(self) -> list[str]:
        features, estimator = self.preprocessor.features, self.models[0].estimator
        name = getattr(estimator, "estimator_name", type(estimator).__name__)
        is_short = len(features) <= _MAX_DISPLAYED_FEATURES
        inputs = format_list(features) if is_short else f"{len(features)} features"
        noun = "threshold" if len(self.actions) == 2 else "output map"
        components = format_count(len(self.weights), noun)
        fits = format_count(len(self.models), "fit")
        return [f"everyone: {components} on {fits} of {name}, reading {inputs}"]


def compute_scores(
    preprocessor: Preprocessor, models: tuple[FittedModel, ...], frame: pd.DataFrame
) -> list[Floats]:
    """Return each model's finite scores on `frame`. Raise `DataError` if an estimator fails."""
    try:
        inputs = preprocessor.transform_frame(frame)
        scores = [model.compute_scores(inputs) for model in models]
    except DataError:
        raise
    except ValueError as error:
        raise create_feature_error(error) from error
    except (AttributeError, LookupError, TypeError) as error:
        if preprocessor.sklearn_version is None:
            raise create_feature_error(error) from error
        raise create_version_error(preprocessor.sklearn_version, error) from error
    if not np.isfinite(np.array(scores)).all():
        raise DataError(
            t"the learner predicts missing or infinite values. Check {Parameter('features')}."
        )
    return scores
