"""The predefined measures of classification, regression and assignment."""

from collections.abc import Mapping
from typing import Any

from fairopt._util.formatting import format_exact, quote_value
from fairopt.errors import SpecError
from fairopt.spec.atoms import ActionSelector, LinearStatistic, OutputTransform, RatioMeasure, Term
from fairopt.spec.measures import DecisionDefaultMeasure, Measure, attach_docstring, format_argument
from fairopt.spec.validation import validate_actions, validate_column_name, validate_finite

_TRUE_POSITIVE = Term(ActionSelector.POSITIVE, ActionSelector.POSITIVE)
_FALSE_POSITIVE = Term(ActionSelector.POSITIVE, ActionSelector.NEGATIVE)
_FALSE_NEGATIVE = Term(ActionSelector.NEGATIVE, ActionSelector.POSITIVE)
_TRUE_NEGATIVE = Term(ActionSelector.NEGATIVE, ActionSelector.NEGATIVE)


def _create_count_statistic(name: str, term: Term) -> LinearStatistic:
    return LinearStatistic(name, (term,), per=None)


accuracy = LinearStatistic("accuracy", (Term(ActionSelector.ANY, ActionSelector.SAME),))
error_rate = LinearStatistic("error_rate", (Term(ActionSelector.ANY, ActionSelector.DIFFERENT),))
selection_rate = LinearStatistic("selection_rate", (Term(ActionSelector.POSITIVE),))
true_positive_rate = LinearStatistic(
    "true_positive_rate", (_TRUE_POSITIVE,), per=ActionSelector.POSITIVE
)
false_negative_rate = LinearStatistic(
    "false_negative_rate", (_FALSE_NEGATIVE,), per=ActionSelector.POSITIVE
)
false_positive_rate = LinearStatistic(
    "false_positive_rate", (_FALSE_POSITIVE,), per=ActionSelector.NEGATIVE
)
true_negative_rate = LinearStatistic(
    "true_negative_rate", (_TRUE_NEGATIVE,), per=ActionSelector.NEGATIVE
)
balanced_accuracy = DecisionDefaultMeasure(
    0.5 * true_positive_rate + 0.5 * true_negative_rate, "balanced_accuracy"
)
precision = RatioMeasure(
    "precision",
    _create_count_statistic("true positives", _TRUE_POSITIVE),
    _create_count_statistic("selected", Term(ActionSelector.POSITIVE)),
)
negative_predictive_value = RatioMeasure(
    "negative_predictive_value",
    _create_count_statistic("true negatives", _TRUE_NEGATIVE),
    _create_count_statistic("not selected", Term(ActionSelector.NEGATIVE)),
)
error_ratio = RatioMeasure(
    "error_ratio",
    _create_count_statistic("false negatives", _FALSE_NEGATIVE),
    _create_count_statistic("false positives", _FALSE_POSITIVE),
    is_proportion=False,
)
default_loss = DecisionDefaultMeasure(error_rate, "loss")
total_value = LinearStatistic("total_value", (Term(ActionSelector.VALUED),), per=None)

BEST_VALUE = ("best value",)
"""A pseudo-column: each row's maximum value over its eligible actions."""
lost_value = LinearStatistic(
    "lost_value",
    (Term(ActionSelector.ANY, column=BEST_VALUE), Term(ActionSelector.VALUED, factor=-1.0)),
)


def _create_output_statistic(name: str, function: OutputTransform) -> LinearStatistic:
    return LinearStatistic(name, (Term(ActionSelector.ANY, column=function),))


LOSSES = ("squared_loss", "absolute_loss", "log_loss")
squared_loss, absolute_loss, log_loss = (
    _create_output_statistic(name, OutputTransform(name)) for name in LOSSES
)
mean_output = _create_output_statistic("mean_output", OutputTransform("output"))


positive_class_score, negative_class_score = (
    LinearStatistic(
        f"{name}_class_score",
        (Term(ActionSelector.ANY, label, column=OutputTransform("output")),),
        label,
    )
    for name, label in (
        ("positive", ActionSelector.POSITIVE),
        ("negative", ActionSelector.NEGATIVE),
    )
)
miscalibration = LinearStatistic(
    "miscalibration", (Term(ActionSelector.POSITIVE, column=OutputTransform("residual")),)
)
"""E[(label - output) * 1{output is a positive action}]."""


def rate_at_least(threshold: float) -> Measure:
    """Return the rate of outputs at or above a threshold: P(output >= threshold).

    Parameters
    ----------
    threshold : float
        The inclusive threshold on a regression's output.

    Returns
    -------
    Measure

    Raises
    ------
    SpecError
        If `threshold` is not a finite number.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "y": [1, 0, 1, 0], "score": 0.5})
    >>> decision = fo.Regression(prediction="score", label="y", grid=[0.25, 0.75])
    >>> outputs = pd.DataFrame({0.25: [0, 0.5, 0.5, 1], 0.75: [1, 0.5, 0.5, 0]})
    >>> round(fo.evaluate(fo.rate_at_least(0.5), data, outputs, decision=decision), 3)
    0.5
    """
    threshold = validate_finite(threshold, "the threshold")
    return _create_output_statistic(
        f"rate_at_least({format_exact(threshold)})", OutputTransform("at least", threshold)
    )


def payoff(
    tp: float | str = 0, fp: float | str = 0, fn: float | str = 0, tn: float | str = 0
) -> Measure:
    """Return the mean gain per row of a binary classification.

    E[tp * TP + fp * FP + fn * FN + tn * TN], where TP, FP, FN and TN indicate the outcomes.

    Parameters
    ----------
    tp, fp, fn, tn : float or str, default 0
        The gain from a true positive, false positive, false negative and true negative: a number,
        or the name of a numeric column. Losses are negative.

    Returns
    -------
    Measure

    Raises
    ------
    SpecError
        If all four are 0, or one is neither a finite number nor a column name.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> round(fo.evaluate(fo.payoff(tp=4, fp=-2), data, selected, decision=decision), 3)
    1.2
    """
    outcomes = {
        "tp": (tp, _TRUE_POSITIVE),
        "fp": (fp, _FALSE_POSITIVE),
        "fn": (fn, _FALSE_NEGATIVE),
        "tn": (tn, _TRUE_NEGATIVE),
    }
    terms, arguments = [], []
    for name, (gain, outcome) in outcomes.items():
        if isinstance(gain, str):
            terms.append(Term(outcome.action, outcome.label, column=gain))
        elif validate_finite(gain, f"{name}= (unless it names a column)"):
            terms.append(Term(outcome.action, outcome.label, factor=float(gain)))
        else:
            continue
        arguments.append(f"{name}={quote_value(gain)}")
    if not terms:
        raise SpecError("payoff needs a gain or a loss, as in fo.payoff(tp=0.18, fp=-0.82).")
    return LinearStatistic(f"payoff({', '.join(arguments)})", tuple(terms))


def rate(actions: object) -> Measure:
    """Return the rate of the given actions: P(decision in actions).

    Parameters
    ----------
    actions : hashable or list
        An action, or a list of actions.

    Returns
    -------
    Measure

    Raises
    ------
    SpecError
        If the list is empty.

    Examples
    --------
    >>> data = pd.DataFrame({"age": [30, 40]})
    >>> probabilities = pd.DataFrame({"job": [1, 0.5], "loan": [0, 0.5]})
    >>> fo.evaluate(fo.rate("job"), data, probabilities)
    0.75
    """
    action_tuple = validate_actions(actions)
    return LinearStatistic(f"rate({format_argument(action_tuple)})", (Term(action_tuple),))


def count(action: object = None) -> Measure:
    """Return the number of rows that receive an action: sum(P(decision = action)).

    A limit on it holds in every draw of a selection or division, and in expectation for a rule.

    Parameters
    ----------
    action : hashable or list, optional
        An action or a list of actions. By default, the positive action.

    Returns
    -------
    Measure

    Raises
    ------
    SpecError
        If the list is empty.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> round(fo.evaluate(fo.count(), data, selected), 3)
    2.0
    """
    if action is None:
        return LinearStatistic("count()", (Term(ActionSelector.POSITIVE),), per=None)
    action_tuple = validate_actions(action)
    return LinearStatistic(
        f"count({format_argument(action_tuple)})", (Term(action_tuple),), per=None
    )


def total(column: str) -> Measure:
    """Return the sum of a column over the selected rows: sum(column * P(selected)).

    A limit on it holds in every draw of a selection or division, and in expectation for a rule.

    Parameters
    ----------
    column : str
        The name of a numeric column.

    Returns
    -------
    Measure

    Raises
    ------
    SpecError
        If `column` is not a string.

    Examples
    --------
    >>> data = pd.DataFrame({"fee": [100, 40, 70]})
    >>> fo.evaluate(fo.total("fee"), data, pd.Series([1, 0.5, 0]))
    120.0
    """
    term = Term(ActionSelector.POSITIVE, column=validate_column_name(column, "total"))
    return LinearStatistic(f"total({quote_value(column)})", (term,), per=None)


def cost(matrix: Any) -> Measure:
    """Return the mean cost per row under a cost matrix: E[matrix[label][decision]].

    Parameters
    ----------
    matrix : dict or DataFrame
        `{label: {decision: cost}}`, or a DataFrame with a row per label and a column per decision.
        Entries absent from the dict cost 0.

    Returns
    -------
    Measure

    Raises
    ------
    SpecError
        If `matrix` is empty, has another structure, or holds a cost that is not finite.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> round(fo.evaluate(fo.cost({1: {0: 6}, 0: {1: 3}}), data, selected, decision=decision), 3)
    1.2
    """
    rows = matrix.to_dict("index") if hasattr(matrix, "loc") else matrix
    if not isinstance(rows, Mapping) or not all(isinstance(r, Mapping) for r in rows.values()):
        raise SpecError('cost takes {label: {decision: cost}}, as in {"ill": {"healthy": 10}}.')
    terms = tuple(
        Term((action,), (label,), validate_finite(amount, f"the cost of {action!r} for {label!r}"))
        for label, row in rows.items()
        for action, amount in row.items()
    )
    if not terms:
        raise SpecError("the cost matrix is empty. Give at least one cost.")
    return LinearStatistic("cost", terms)


_CLASSIFICATION_SETUP = """
>>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
>>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
>>> decision = fo.Classification(score="score", label="y")
>>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
"""
_REGRESSION_SETUP = """
>>> data = pd.DataFrame({"group": list("aabb"), "y": [1, 0, 1, 0], "score": 0.5})
>>> decision = fo.Regression(prediction="score", label="y", grid=[0.25, 0.75])
>>> outputs = pd.DataFrame({0.25: [0, 0.5, 0.5, 1], 0.75: [1, 0.5, 0.5, 0]})
"""
_SINGLE_SLOT_SETUP = """
>>> data = pd.DataFrame({"job_bid": [4, 1], "loan_bid": [2, 3]})
>>> decision = fo.SingleSlot({"job": "job_bid", "loan": "loan_bid"})
>>> shown = pd.DataFrame({"job": [1, 1], "loan": [0, 0], "none": [0, 0]})
"""

attach_docstring(
    accuracy,
    "The rate of correct decisions: P(decision = label).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.accuracy, data, selected, decision=decision), 3)
    0.7
    """,
)
attach_docstring(
    error_rate,
    "The rate of incorrect decisions: P(decision != label).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.error_rate, data, selected, decision=decision), 3)
    0.3
    """,
)
attach_docstring(
    selection_rate,
    "The rate of the positive action: P(selected).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.selection_rate, data, selected, decision=decision), 3)
    0.6
    """,
)
attach_docstring(
    true_positive_rate,
    "Recall, or sensitivity: P(selected | label = 1).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.true_positive_rate, data, selected, decision=decision), 3)
    0.8
    """,
)
attach_docstring(
    false_negative_rate,
    "The miss rate: P(not selected | label = 1).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.false_negative_rate, data, selected, decision=decision), 3)
    0.2
    """,
)
attach_docstring(
    false_positive_rate,
    "The type I error rate: P(selected | label = 0).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.false_positive_rate, data, selected, decision=decision), 3)
    0.4
    """,
)
attach_docstring(
    true_negative_rate,
    "Specificity: P(not selected | label = 0).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.true_negative_rate, data, selected, decision=decision), 3)
    0.6
    """,
)
attach_docstring(
    balanced_accuracy,
    "The mean recall of the classes: (TPR + TNR) / 2 for two classes.",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.balanced_accuracy, data, selected, decision=decision), 3)
    0.7
    """,
)
attach_docstring(
    precision,
    "The positive predictive value: P(label = 1 | selected).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.precision, data, selected, decision=decision), 3)
    0.667
    """,
)
attach_docstring(
    negative_predictive_value,
    "The precision of rejections: P(label = 0 | not selected).",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.negative_predictive_value, data, selected, decision=decision), 3)
    0.75
    """,
)
attach_docstring(
    error_ratio,
    "The ratio of error types: E[false negatives] / E[false positives].",
    _CLASSIFICATION_SETUP,
    """
    >>> round(fo.evaluate(fo.error_ratio, data, selected, decision=decision), 3)
    0.5
    """,
)
attach_docstring(
    squared_loss,
    "The mean squared error of a regression: E[(output - label)^2].",
    _REGRESSION_SETUP,
    """
    >>> round(fo.evaluate(fo.squared_loss, data, outputs, decision=decision), 3)
    0.188
    """,
)
attach_docstring(
    absolute_loss,
    "The mean absolute error of a regression: E[|output - label|].",
    _REGRESSION_SETUP,
    """
    >>> round(fo.evaluate(fo.absolute_loss, data, outputs, decision=decision), 3)
    0.375
    """,
)
attach_docstring(
    log_loss,
    "The cross-entropy: -E[label * log(output) + (1 - label) * log(1 - output)].",
    _REGRESSION_SETUP,
    """
    >>> round(fo.evaluate(fo.log_loss, data, outputs, decision=decision), 3)
    0.562
    """,
)
attach_docstring(
    mean_output,
    "The mean output of a regression: E[output].",
    _REGRESSION_SETUP,
    """
    >>> round(fo.evaluate(fo.mean_output, data, outputs, decision=decision), 3)
    0.5
    """,
)
attach_docstring(
    positive_class_score,
    "The mean output among positive labels: E[output | label = 1].",
    _REGRESSION_SETUP,
    """
    >>> round(fo.evaluate(fo.positive_class_score, data, outputs, decision=decision), 3)
    0.625
    """,
)
attach_docstring(
    negative_class_score,
    "The mean output among negative labels: E[output | label = 0].",
    _REGRESSION_SETUP,
    """
    >>> round(fo.evaluate(fo.negative_class_score, data, outputs, decision=decision), 3)
    0.375
    """,
)
attach_docstring(
    total_value,
    "The sum over rows and actions of value(row, action) * P(action | row).",
    _SINGLE_SLOT_SETUP,
    """
    >>> fo.evaluate(fo.total_value, data, shown, decision=decision)
    5.0
    """,
)
attach_docstring(
    lost_value,
    "The mean regret per row: E[value of the best eligible action - value of the decision].",
    _SINGLE_SLOT_SETUP,
    """
    >>> fo.evaluate(fo.lost_value, data, shown, decision=decision)
    1.0
    """,
)
