"""The `ActionPayoff` measure."""

from collections.abc import Mapping
from typing import Any

from fairopt._util.formatting import quote_value
from fairopt.errors import SpecError
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import validate_finite

type Amount = float | str


@register_record("action_payoff", name="name", terms="terms", per="per")
class ActionPayoff(LinearStatistic):
    """The mean gain per row, from an amount for each action: E[amounts[decision]].

    Parameters
    ----------
    amounts : mapping
        For each action, its gain: a number, the name of a numeric column, or a mapping from each
        label to one of those. Losses are negative. What is not listed gains 0.

    Raises
    ------
    SpecError
        If `amounts` is empty, or an amount is neither a finite number nor a column name.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3], "repaid": [0, 1, 1], "interest": [70, 50, 40]})
    >>> profit = fo.ActionPayoff({"approve": {1: "interest", 0: -500}, "review": -20})
    >>> decision = fo.ScoreBands("score", ["decline", "review", "approve"], label="repaid")
    >>> round(fo.solve(fo.Spec(decision, maximize=profit), data).objective, 6)
    30.0
    """

    def __init__(self, amounts: Mapping[Any, Amount | Mapping[Any, Amount]]) -> None:
        if not isinstance(amounts, Mapping) or not amounts:
            raise SpecError(
                'ActionPayoff takes {action: number or column}, as in {"approve": "interest", '
                '"review": -20}.'
            )
        terms = []
        for action, amount in amounts.items():
            if not isinstance(amount, Mapping):
                terms.append(_create_term(action, ActionSelector.ANY, amount))
            elif amount:
                terms += [_create_term(action, (label,), each) for label, each in amount.items()]
            else:
                raise SpecError(f"the payoff of {action!r} has no label. Give {{label: amount}}.")
        super().__init__(f"ActionPayoff({_format_amounts(amounts)})", tuple(terms))


def _create_term(action: object, label: ActionSelector | tuple[object], amount: object) -> Term:
    if isinstance(amount, str):
        return Term((action,), label, column=amount)
    subject = f"the payoff of {quote_value(action)} (unless it names a column)"
    return Term((action,), label, validate_finite(amount, subject))


def _format_amounts(amounts: object) -> str:
    if not isinstance(amounts, Mapping):
        return quote_value(amounts)
    items = (f"{quote_value(key)}: {_format_amounts(value)}" for key, value in amounts.items())
    return f"{{{', '.join(items)}}}"
