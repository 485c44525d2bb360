"""Detects a loss that a payoff would count as a gain."""

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import quote_value
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.measures import Measure, Sum
from fairopt.spec.spec import Spec

_ERROR_ARGUMENTS: frozendict[object, str] = frozendict(
    {
        (ActionSelector.POSITIVE, ActionSelector.NEGATIVE): "fp",
        (ActionSelector.NEGATIVE, ActionSelector.POSITIVE): "fn",
    }
)


def validate_payoff_signs(spec: Spec, dataset: Dataset) -> None:
    """Raise `DataError` if a maximized payoff rewards a wrong decision above the right one.

    Spreadsheets list losses as positive amounts, and a payoff takes a positive amount as a gain.
    """
    for payoff in _list_statistics(spec.objective) if spec.sign > 0 else ():
        for term in payoff.terms:
            argument = _ERROR_ARGUMENTS.get((term.action, term.label))
            if argument is None or not isinstance(term.column, str):
                continue
            others = [other for other in payoff.terms if other is not term]
            if any(other.column == term.column and other.action is term.action for other in others):
                continue  # the action earns this amount under either label
            amounts = dataset.get_numeric_column(term.column)
            correct_gain = sum(
                _get_amounts(other, dataset) for other in others if other.label is term.label
            )
            if amounts.min() >= 0 and amounts.any() and np.all(amounts >= correct_gain):
                column = quote_value(term.column)
                raise DataError(
                    f"column {column} is never negative, so {payoff} would reward wrong "
                    "decisions. If it is a loss, negate the column, or subtract "
                    f"fo.payoff({argument}={column}) from the other terms. If it is a gain, add "
                    "that to them."
                )


def _list_statistics(measure: Measure) -> list[LinearStatistic]:
    """Return the statistics that increase `measure`, except single terms with an explicit sign."""
    if isinstance(measure, LinearStatistic):
        return [measure]
    if isinstance(measure, Sum) and (len(measure.terms) > 1 or measure.terms[0][0] < 0):
        return [
            statistic
            for factor, part in measure.terms
            for statistic in _list_statistics(part)
            if factor > 0 and len(statistic.terms) > 1
        ]
    return [statistic for part in measure.children for statistic in _list_statistics(part)]


def _get_amounts(term: Term, dataset: Dataset) -> Floats | float:
    return dataset.get_numeric_column(term.column) if isinstance(term.column, str) else term.factor
