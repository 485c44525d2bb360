"""Replaces the labels in a binary classifier's objective by calibrated probabilities.

Fitting thresholds to labels amounts to an isotonic regression in each cell, which overfits a small
table. A logistic calibration is used instead if its cross-validated Brier score is lower.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.measures import Measure, Named, Sum

_logger = logging.getLogger(__name__)

_MIN_CLASS_SIZE = 30
_MAX_ROW_COUNT = 5_000  # the gain falls with the number of rows
_MAX_CELL_COUNT = 30
_FOLD_COUNT = 5
_MIN_PROBABILITY = 1e-3
_SHARED_SCALE = 10.0  # so that the ridge penalty shrinks only each cell's own coefficients
_MAX_NEWTON_STEPS = 20
_STEP_TOLERANCE = 1e-4

_POSITIVE, _NEGATIVE = ActionSelector.POSITIVE, ActionSelector.NEGATIVE


@dataclass(frozen=True, eq=False)
class CalibrationData:
    """Each row's score, 0/1 label, weight and cell index."""

    scores: Floats
    labels: Ints
    weights: Floats
    cells: Ints


def express_in_expectation(measure: Measure, column: str) -> Measure | None:
    """Return `measure` with each label replaced by its probability, which is in `column`.

    Return None if it reads no label, or if it reads amounts or groups, given which the probability
    is not calibrated.
    """
    if isinstance(measure, Named):
        return express_in_expectation(measure.inner, column)
    if isinstance(measure, Sum):
        parts = [(factor, express_in_expectation(each, column)) for factor, each in measure.terms]
        terms = tuple((factor, each) for factor, each in parts if each is not None)
        return replace(measure, terms=terms) if len(terms) == len(parts) else None
    if not isinstance(measure, LinearStatistic):
        return None
    outcomes = [outcome for term in measure.terms for outcome in _split_outcomes(term)]
    if any(
        each.column is not None or each.label not in (_POSITIVE, _NEGATIVE) for each in outcomes
    ):
        return None
    expected = []
    for each in outcomes:
        is_positive = each.label is _POSITIVE
        factor = each.factor if is_positive else -each.factor
        expected.append(Term(each.action, factor=factor, column=column))
        if not is_positive:
            expected.append(Term(each.action, factor=each.factor))
    return replace(measure, terms=tuple(expected))


def _split_outcomes(term: Term) -> list[Term]:
    """Expand a term on correct or wrong predictions into one term per action."""
    labels: dict[object, tuple[ActionSelector, ActionSelector]] = {
        ActionSelector.SAME: (_POSITIVE, _NEGATIVE),
        ActionSelector.DIFFERENT: (_NEGATIVE, _POSITIVE),
    }
    if term.label not in labels:
        return [term]
    pairs = zip((_POSITIVE, _NEGATIVE), labels[term.label], strict=True)
    return [replace(term, action=action, label=label) for action, label in pairs]


def calibrate_scores(data: CalibrationData) -> Floats | None:
    """Return each row's calibrated probability, or None if the labels should be used instead."""
    is_weighted = data.weights > 0
    if (
        len(data.scores) > _MAX_ROW_COUNT
        or data.cells.max() >= _MAX_CELL_COUNT
        or np.bincount(data.labels[is_weighted], minlength=2).min() < _MIN_CLASS_SIZE
        or not np.isfinite(data.scores).all()
        or np.ptp(data.scores) == 0
    ):
        return None
    folds = _assign_folds(data)

    def compute_brier_score(predict: Callable[[CalibrationData, Bools], Floats]) -> float:
        predictions = np.empty(len(folds))
        for fold in range(_FOLD_COUNT):
            is_test = folds == fold
            predictions[is_test] = predict(data, is_weighted & ~is_test)[is_test]
        return float(np.average((predictions - data.labels) ** 2, weights=data.weights))

    logistic, isotonic = map(compute_brier_score, (_predict_logistic, _predict_isotonic))
    _logger.debug("Brier score: logistic %g, isotonic %g", logistic, isotonic)
    return _predict_logistic(data, is_weighted) if logistic < isotonic else None


def _assign_folds(data: CalibrationData) -> Ints:
    """Return random folds that are stratified by label, and do not depend on the row order."""
    order = np.lexsort((data.weights, data.scores, data.cells, data.labels))
    order = np.random.default_rng(0).permutation(order)
    order = order[np.lexsort((data.labels[order], data.weights[order] > 0))]
    return np.argsort(order) % _FOLD_COUNT


def _predict_logistic(data: CalibrationData, is_training: Bools) -> Floats:
    """Fit an intercept and a slope per cell, which are shrunk toward shared ones."""
    scores, weights = data.scores, data.weights[is_training]
    if scores.min() >= 0 and scores.max() <= 1:
        scores = special.logit(_MIN_PROBABILITY + (1 - 2 * _MIN_PROBABILITY) * scores)
    standardized = (scores - scores.mean()) / (scores.std() or 1)
    shared = np.column_stack([np.ones(len(scores)), standardized])
    indicators = np.eye(data.cells.max() + 1)[data.cells]
    inputs = np.hstack([_SHARED_SCALE * shared, indicators, indicators * standardized[:, None]])
    coefficients = _fit_ridge_logistic(
        inputs[is_training], data.labels[is_training], weights / weights.mean()
    )
    return np.asarray(special.expit(inputs @ coefficients), dtype=np.float64)


def _fit_ridge_logistic(inputs: Floats, labels: Ints, weights: Floats) -> Floats:
    """Run Newton's method. scikit-learn's overhead per fit would exceed the time of the solve."""
    coefficients, penalty = np.zeros(inputs.shape[1]), np.eye(inputs.shape[1])
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = special.expit(inputs @ coefficients)
        gradient = inputs.T @ (weights * (probabilities - labels)) + coefficients
        hessian = (inputs.T * (weights * probabilities * (1 - probabilities))) @ inputs + penalty
        step = np.linalg.solve(hessian, gradient)
        coefficients -= step
        if np.abs(step).max() < _STEP_TOLERANCE:
            break
    return coefficients


def _predict_isotonic(data: CalibrationData, is_training: Bools) -> Floats:
    base_rate = np.average(data.labels[is_training], weights=data.weights[is_training])
    probabilities = np.full(len(data.scores), base_rate)
    for cell in np.unique(data.cells[is_training]):
        is_member = data.cells == cell
        rows = is_member & is_training
        scores, codes = np.unique(data.scores[rows], return_inverse=True)
        weights = np.bincount(codes, data.weights[rows])
        rates = np.bincount(codes, (data.weights * data.labels)[rows]) / weights
        fitted = optimize.isotonic_regression(rates, weights=weights).x
        probabilities[is_member] = np.interp(data.scores[is_member], scores, fitted)
    return probabilities
