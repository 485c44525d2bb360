"""Fit clones of a learner on training indices, and predict for test indices."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
lazy from sklearn.base import clone, is_classifier
lazy from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.utils.parallel import Parallel, delayed
lazy from sklearn.utils.validation import has_fit_parameter

from fairopt._util.arrays import Floats, Ints
from fairopt._util.messages import Parameter
from fairopt.analysis.diagnosis.samples import Samples
from fairopt.errors import DataError, SpecError
from fairopt.families.learners.cost_sensitive_oracle import clone_seeded_steps, create_feature_error
from fairopt.solvers.deadline import Deadline

type TrainTestSplit = tuple[Ints, Ints]


class Refitter:
    """Refits every step of a Pipeline on each split, so that no step sees the test samples."""

    def __init__(self, learner: Any, n_jobs: int | None, deadline: Deadline) -> None:
        is_estimator = all(hasattr(learner, name) for name in ("fit", "predict", "get_params"))
        if isinstance(learner, type) or not is_estimator:
            raise SpecError(
                "diagnose takes a scikit-learn estimator first, such as LogisticRegression(), "
                f"not a {type(learner).__name__}. The data come second."
            )
        self._steps, self._n_jobs, self._deadline = clone_seeded_steps(learner), n_jobs, deadline
        self.name = type(self._steps[-1]).__name__
        self.is_classifier = bool(is_classifier(self._steps[-1]))

    def validate_estimator(self, is_squared: bool, is_weighted: bool) -> None:
        """Require that the final step supports the loss and, if `is_weighted`, sample weights."""
        estimator = self._steps[-1]
        if not is_squared and not self.is_classifier:
            raise SpecError(f'{self.name} is not a classifier. Pass loss="squared".')
        if is_squared and self.is_classifier and not hasattr(estimator, "predict_proba"):
            raise SpecError(
                f"the squared loss of a classifier is that of its probabilities, and {self.name} "
                'gives none. Pass loss="zero-one", or a learner that has predict_proba.'
            )
        if is_weighted and not has_fit_parameter(estimator, "sample_weight"):
            raise SpecError(
                t"{self.name}.fit takes no sample_weight, which {Parameter('weight')} requires. "
                t"Use another learner, or {Parameter('count')} if the column holds counts."
            )

    def predict_splits(
        self, samples: Samples, splits: Iterable[TrainTestSplit], split_count: int, stage: str
    ) -> Iterator[tuple[Ints, Floats]]:
        """Yield the test indices and their predictions for each of `splits`, in order."""
        features: Any = samples.features
        if isinstance(self._steps[0], CountVectorizer | HashingVectorizer):
            if features.shape[1] > 1:
                raise SpecError(
                    t"{type(self._steps[0]).__name__} reads one column of text, but "
                    t"{Parameter('features')} names several. Put it in a ColumnTransformer."
                )
            features = features.iloc[:, 0]
        labels = samples.labels[:, 0].astype(int if self.is_classifier else float)
        weights = None if samples.dataset.weight is None else samples.weights
        use_probabilities = self.is_classifier and samples.loss.is_squared
        calls = (
            delayed(_fit_and_predict)(
                self._steps, features, labels, weights, split, use_probabilities
            )
            for split in splits
        )
        self._deadline.stage = stage
        results = Parallel(self._n_jobs, return_as="generator")(calls)
        for completed_count, result in enumerate(results, 1):
            self._deadline.report_progress(f"fit {completed_count} of {split_count}")
            yield result


def _fit_and_predict(
    steps: list[Any],
    features: Any,
    labels: Floats,
    weights: Floats | None,
    split: TrainTestSplit,
    use_probabilities: bool,
) -> tuple[Ints, Floats]:
    train, test = split
    if not len(test) or np.ptp(labels[train]) == 0:  # most classifiers reject a single class
        return test, np.full(len(test), float(labels[train[0]]))
    model = make_pipeline(*clone(steps))
    options = {}
    if weights is not None:
        # A mean weight of 1 preserves the learner's effective regularization strength.
        options[f"{model.steps[-1][0]}__sample_weight"] = weights[train] / weights[train].mean()
    try:
        model.fit(features.iloc[train], labels[train], **options)
        inputs = features.iloc[test]
        outputs = model.predict_proba(inputs)[:, 1] if use_probabilities else model.predict(inputs)
    except (TypeError, ValueError) as error:
        raise DataError(
            t"{create_feature_error(error)} This fit had {len(train):,} rows, which may lack rare "
            t'categories: give the encoder handle_unknown="ignore".'
        ) from error
    predictions = np.asarray(outputs, dtype=float).ravel()
    if not np.isfinite(predictions).all():
        raise DataError(
            f"fitted on {len(train):,} rows, the learner made predictions that are missing or "
            "infinite. Scale the features, or regularize the learner."
        )
    return test, predictions
