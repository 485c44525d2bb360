"""A scikit-learn classifier whose predictions satisfy fairness requirements."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list, format_number, quote_value, suggest_name
from fairopt._util.messages import Note
from fairopt.api.solution import Solution
from fairopt.data.dataset import Dataset
from fairopt.decisions.classification.decision import Classification
from fairopt.errors import DataError, SpecError
from fairopt.sklearn.base import FairEstimator
from fairopt.sklearn.calibration import CalibrationData, calibrate_scores, express_in_expectation
from fairopt.sklearn.validation import make_unique_name
from fairopt.spec import standard_measures
from fairopt.spec.decision import Decision
from fairopt.spec.spec import Objectives, Requirements, Spec
from fairopt.spec.validation import Columns, validate_column_names


class FairClassifier(ClassifierMixin, FairEstimator):  # type: ignore[misc]
    """Post-process a classifier's scores with the optimal rule that meets `require`.

    The rule maximizes the objective over all maps from (score, `uses`) to a distribution over the
    classes, subject to `require`, on the scores of the rows that `cv` holds out.

    Parameters
    ----------
    estimator : estimator
        A classifier with `predict_proba` or, for two classes, `decision_function`.
    require : list or dict of requirements, optional
        The constraints. Their columns come from X or from `sensitive_features`.
    uses : str or list of str, default ()
        The columns that the rule may read besides the score.
    adjust_by : str or list of str, default ()
        Numeric columns of X. The rule thresholds the score plus a linear function of them.
    group_estimator : estimator, optional
        A classifier that is fitted on each fold to predict the groups that `require` names and
        `uses` omits. Its probabilities join `adjust_by`, so `predict` needs no group.
    hide : str or list of str, optional
        The columns of X that `estimator` does not receive. By default, those that the spec groups
        or filters by.
    maximize, minimize : Measure or list of Measure, optional
        The objective. By default, accuracy is maximized.
    positive : hashable, optional
        The class that counts as selected. By default, the last of two classes.
    calibrate : bool, default True
        On a small table with two classes, compute the objective from calibrated probabilities
        instead of the labels, if they predict better by cross-validation. The requirements always
        hold on the labels.
    cv : int, splitter or list of splits, default 5
        The folds. No row may be held out twice. Unused if `estimator` is a `FrozenEstimator`.
    refit : bool, default False
        Score new rows with one model fitted on all rows, instead of a mixture of the fold models.
    randomize : bool, default True
        Whether the rule may be randomized.
    confidence : float, optional
        The probability with which the requirements must hold on new rows, as in `solve`.
    guarantee : {"calibrated", "finite-sample"}, default "calibrated"
        How `confidence` is attained, as in `solve`.
    allow_missing : str or list of str, optional
        Group or amount columns that may have missing values, as in `solve`.
    time_limit : float, optional
        The time limit of the solve, in seconds.
    id : str, optional
        A column of identifiers. The same id always gets the same random draw.
    allow_repeated_ids : bool, default False
        Accept different rows with the same id. They share a draw.
    random_state : int or RandomState, optional
        Seeds the folds, the draws, and an `estimator` that has no seed.

    Attributes
    ----------
    solution_ : Solution
        The optimum on the held-out rows, with its bound.
    rule_ : Rule
        The rule, which reads the model's scores.
    estimators_ : list of estimators
        The fitted models.
    group_estimators_ : list of estimators
        The fitted group model of each of `estimators_`, with a `group_estimator`.
    seed_ : int
        The seed of the folds and draws.
    classes_ : ndarray
        The class labels.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = pd.DataFrame({"x": np.arange(40), "sex": ["f", "m"] * 20})
    >>> model = fo.FairClassifier(
    ...     LogisticRegression(), [fo.demographic_parity("sex")], uses="sex", cv=2, random_state=0
    ... )
    >>> model.fit(X, X["x"] >= 20).solution_.status
    'optimal'
    >>> model.predict(X.iloc[[0, 39]]).tolist()
    [False, True]
    """

    _default_objective: ClassVar = {"maximize": standard_measures.accuracy}
    # These defaults serve a pickle that lacks the parameter.
    adjust_by: Columns = ()
    calibrate = False

    def __init__(
        self,
        estimator: Any,
        require: Requirements | None = None,
        *,
        uses: Columns = (),
        adjust_by: Columns = (),
        group_estimator: Any = None,
        hide: Columns | None = None,
        maximize: Objectives | None = None,
        minimize: Objectives | None = None,
        positive: Hashable | None = None,
        calibrate: bool = True,
        cv: Any = 5,
        refit: bool = False,
        randomize: bool = True,
        confidence: float | None = None,
        guarantee: str = "calibrated",
        time_limit: float | None = None,
        id: str | None = None,
        allow_repeated_ids: bool = False,
        random_state: Any = None,
        allow_missing: Columns = (),
    ) -> None:
        self.allow_missing = allow_missing
        self.estimator, self.require, self.uses, self.hide = estimator, require, uses, hide
        self.adjust_by, self.group_estimator = adjust_by, group_estimator
        self.maximize, self.minimize, self.positive = maximize, minimize, positive
        self.cv, self.refit, self.randomize, self.confidence = cv, refit, randomize, confidence
        self.time_limit, self.id, self.random_state = time_limit, id, random_state
        self.calibrate = calibrate
        self.guarantee, self.allow_repeated_ids = guarantee, allow_repeated_ids

    def _validate_targets(self, y: Any) -> Any:
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        distinct = np.sort(pd.unique(y))
        check_classification_targets(distinct)
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        self.classes_ = np.asarray(self.estimator.classes_) if is_frozen else distinct
        if len(self.classes_) < 2:
            raise DataError(
                f"y has one class or none ({format_list(distinct.tolist())}). Include at least two."
            )
        return y

    def _create_decision(
        self, label: str, reserved_names: Sequence[str]
    ) -> tuple[Decision, list[str]]:
        classes = self.classes_.tolist()
        if self.positive is not None and self.positive not in classes:
            suggestion = suggest_name(self.positive, classes)
            raise SpecError(f"positive={quote_value(self.positive)} is no class.{suggestion}")
        adjust_by = (*validate_column_names(self.adjust_by, "adjust_by="), *self._group_columns)
        if len(classes) == 2:
            name = make_unique_name("score", reserved_names)
            positive = classes[1] if self.positive is None else self.positive
            self._is_positive_first = positive != classes[1]
            return Classification(name, label, self.uses, positive, adjust_by=adjust_by), [name]
        names = {each: make_unique_name(f"P({each})", reserved_names) for each in classes}
        self._is_positive_first = False
        decision = Classification(names, label, self.uses, self.positive, adjust_by=adjust_by)
        return decision, list(names.values())

    def _solve_spec(self, spec: Spec, frame: pd.DataFrame, weight: str | None) -> Solution:
        decision, column = spec.decision, make_unique_name("probability", list(frame.columns))
        assert isinstance(decision, Classification)
        score, objective = decision.get_binary_score(), spec.objective
        expected = express_in_expectation(objective, column)
        # `assured_objective` must bound the objective on the labels, so confidence= keeps them.
        is_eligible = self.calibrate and self.confidence is None and len(spec.objectives) == 1
        if not is_eligible or score is None or expected is None:
            return super()._solve_spec(spec, frame, weight)
        data = CalibrationData(
            frame[score].to_numpy(float),
            np.asarray(frame[str(decision.label)] == decision.positive, dtype=np.intp),
            np.ones(len(frame)) if weight is None else frame[weight].to_numpy(float),
            Dataset(frame, decision.uses, nullable=decision.uses)
            .get_grouping(decision.uses)
            .row_groups,
        )
        if (probabilities := calibrate_scores(data)) is None:
            return super()._solve_spec(spec, frame, weight)
        calibrated = spec.replace_objective(expected.named(f"calibrated {objective}"))
        solution = super()._solve_spec(calibrated, frame.assign(**{column: probabilities}), weight)
        observed = np.asarray(solution.measure(objective, frame)).item()
        text = (
            "The objective is computed from calibrated probabilities, which predict better than "
            f"thresholds fitted to the labels. On the labels, {objective} is "
            f"{format_number(observed, 4)}. Set calibrate=False to optimize that."
        )
        solution.notes.append(Note("calibrated_objective", text))
        return solution

    def _compute_scores(self, model: Any, features: Any) -> Floats:
        is_binary = len(self.classes_) == 2
        if not hasattr(model, "predict_proba"):
            if not (is_binary and hasattr(model, "decision_function")):
                raise SpecError(
                    f"{type(model).__name__} has no predict_proba, nor a decision_function for two "
                    "classes. Use another classifier, or wrap it in CalibratedClassifierCV."
                )
            margin: Floats = np.reshape(model.decision_function(features), (-1, 1))
            return -margin if self._is_positive_first else margin
        scores: Floats = model.predict_proba(features)
        if scores.shape[1] < len(self.classes_):  # a fold may lack a rare class
            fold_scores, scores = scores, np.zeros((len(scores), len(self.classes_)))
            scores[:, np.searchsorted(self.classes_, model.classes_)] = fold_scores
        return scores[:, [0 if self._is_positive_first else 1]] if is_binary else scores

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Sample a class for each row from the distribution that `predict_proba` returns.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            The features, in any form that `estimator` accepts.
        sensitive_features : DataFrame, dict or array-like, optional
            The columns in `uses`, if `X` lacks them.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted classes.

        Raises
        ------
        DataError
            If a column in `uses` is absent, or has a value that `fit` did not see.
        """
        actions = self._draw_actions(X, sensitive_features)
        return self.classes_.take(1 - actions if self._is_positive_first else actions)

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """Return the probability that the rule predicts each class.

        This is not an estimate of the probability that the class is the true one.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            The features, in any form that `estimator` accepts.
        sensitive_features : DataFrame, dict or array-like, optional
            The columns in `uses`, if `X` lacks them.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.

        Raises
        ------
        DataError
            If a column in `uses` is absent, or has a value that `fit` did not see.
        """
        probabilities = self._compute_probabilities(X, sensitive_features)
        distributions = probabilities.distributions[:, :: -1 if self._is_positive_first else 1]
        return distributions.take(probabilities.codes, axis=0)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            The features, in any form that `estimator` accepts.
        y : array-like of shape (n_samples,)
            The true targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.
        sensitive_features : DataFrame, dict or array-like, optional
            The columns in `uses`, if `X` lacks them.

        Returns
        -------
        float
            The weighted fraction of rows whose sampled prediction equals `y`.

        Raises
        ------
        DataError
            If a column in `uses` is absent, or has a value that `fit` did not see.
        """
        predicted = self.predict(X, sensitive_features=sensitive_features)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))
