"""A scikit-learn regressor whose predictions satisfy fairness requirements."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array, column_or_1d

from fairopt._util.arrays import Floats
from fairopt.decisions.regression.decision import Regression
from fairopt.sklearn.base import FairEstimator
from fairopt.sklearn.validation import make_unique_name
from fairopt.spec import standard_measures
from fairopt.spec.decision import Decision
from fairopt.spec.spec import Objectives, Requirements
from fairopt.spec.validation import Columns


class FairRegressor(RegressorMixin, FairEstimator):  # type: ignore[misc]
    """Post-process a regressor's predictions with the optimal rule that meets `require`.

    The rule maps (prediction, `uses`) to a distribution over `grid`. It optimizes the objective
    subject to `require`, on the predictions for the rows that `cv` holds out.

    Parameters
    ----------
    estimator : estimator
        The regressor to wrap.
    require : list or dict of requirements, optional
        The constraints. Their columns come from X or from `sensitive_features`.
    uses : str or list of str, default ()
        The columns that the rule may read besides the score.
    hide : str or list of str, optional
        The columns of X that `estimator` does not receive. By default, those that the spec groups
        or filters by.
    maximize, minimize : Measure or list of Measure, optional
        The objective. By default, squared loss is minimized.
    grid : int or iterable of float, default 50
        The possible outputs, or their number.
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
    seed_ : int
        The seed of the folds and draws.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = pd.DataFrame({"x": np.arange(40), "sex": ["f", "m"] * 20})
    >>> model = fo.FairRegressor(
    ...     LinearRegression(), [fo.mean_parity("sex")], uses="sex", grid=[0, 0.5, 1], cv=2
    ... )
    >>> model.fit(X, X["x"] / 39).predict(X.iloc[[0, 39]]).tolist()
    [0.0, 1.0]
    """

    _default_objective: ClassVar = {"minimize": standard_measures.squared_loss}

    def __init__(
        self,
        estimator: Any,
        require: Requirements | None = None,
        *,
        uses: Columns = (),
        hide: Columns | None = None,
        maximize: Objectives | None = None,
        minimize: Objectives | None = None,
        grid: int | Iterable[float] = 50,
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
        self.maximize, self.minimize, self.grid = maximize, minimize, grid
        self.cv, self.refit, self.randomize, self.confidence = cv, refit, randomize, confidence
        self.time_limit, self.id, self.random_state = time_limit, id, random_state
        self.guarantee, self.allow_repeated_ids = guarantee, allow_repeated_ids

    def _validate_targets(self, y: Any) -> Any:
        y = column_or_1d(y, warn=True)
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _create_decision(
        self, label: str, reserved_names: Sequence[str]
    ) -> tuple[Decision, list[str]]:
        name = make_unique_name("prediction", reserved_names)
        return Regression(name, label, self.uses, self.grid), [name]

    def _compute_scores(self, model: Any, features: Any) -> Floats:
        return np.asarray(model.predict(features), dtype=np.float64).reshape(-1, 1)

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """Sample an output for each row from the distribution that `probabilities` returns.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            The features, in any form that `estimator` accepts.
        sensitive_features : DataFrame, dict or array-like, optional
            The columns in `uses`, if `X` lacks them.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted values of the grid.

        Raises
        ------
        DataError
            If a column in `uses` is absent, or has a value that `fit` did not see.
        """
        actions = self._draw_actions(X, sensitive_features)
        return np.array(self.rule_.actions, dtype=np.float64).take(actions)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None
    ) -> float:
        """Return the coefficient of determination of `predict`.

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
            R^2 = 1 - (residual sum of squares) / (total sum of squares).

        Raises
        ------
        DataError
            If a column in `uses` is absent, or has a value that `fit` did not see.
        """
        predicted = self.predict(X, sensitive_features=sensitive_features)
        return float(r2_score(y, predicted, sample_weight=sample_weight))
