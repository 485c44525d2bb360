"""Measures of ordered actions, and of a label whose classes are not those actions."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, override

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt._util.size_limits import MAX_CLASSES
from fairopt.compiler.action_space import ActionSpace, Selector
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.base_problem import FamilyFactory
from fairopt.compiler.labelled_problem import LabelledProblem, get_binary_probability_columns
from fairopt.compiler.linear_form import FormTerms, Scope
from fairopt.data.dataset import Dataset
from fairopt.data.label_encoding import find_label, infer_binary_labels
from fairopt.errors import DataError, SpecError, require_at_most
from fairopt.spec.atoms import ActionSelector, LinearStatistic, OutputTransform, Term

_BINARY_SELECTORS = (ActionSelector.NEGATIVE, ActionSelector.POSITIVE)


@dataclass(frozen=True, eq=False)
class OrderedActions(ActionSpace):
    """Ascending actions. A one-vs-rest comparison counts an action and all above it."""

    @override
    def get_one_vs_rest_set(self, action: Any) -> tuple[Any, ...]:
        return self.actions[self.actions.index(action) :]

    @override
    def build_mask(self, selector: Selector, atom: LinearStatistic, scope: Scope) -> Floats:
        if selector in _BINARY_SELECTORS and not (scope.selected or self.positive):
            raise SpecError(
                f"among {format_list(self.actions)}, {atom} must name the actions that count as "
                f"selected, as in {atom}.of({quote_value(self.actions[-1])})."
            )
        return super().build_mask(selector, atom, scope)


class ScoreBandsProblem(LabelledProblem):
    """If the label is binary and its positive class is known, `classes` is (negative, positive)."""

    def __init__(
        self,
        dataset: Dataset,
        actions: tuple[Any, ...],
        family_factory: FamilyFactory,
        score: str,
        label: str | None,
        positive: Hashable | None,
    ) -> None:
        is_binary = len(actions) == 2
        space = OrderedActions(actions, *((actions[1:], ()) if is_binary else (None, actions[1:])))
        classes = (0, 1) if label is None else _list_classes(dataset, label, actions, positive)
        self._has_positive_class = classes is not None
        get_columns = partial(get_binary_probability_columns, dataset, score)
        classes = classes or tuple(
            dataset.get_present_values(label) if label in dataset.values else ()
        )
        super().__init__(dataset, space, family_factory, label, classes, get_columns)

    @override
    def build_label_mask(self, selector: Selector, atom: LinearStatistic, scope: Scope) -> Floats:
        mask = np.zeros(len(self.classes))
        if isinstance(selector, ActionSelector):
            self._require_positive_class(atom)
            mask[_BINARY_SELECTORS.index(selector)] = 1.0
            return mask
        for value in selector:
            if (index := find_label(value, self.classes)) is None:
                hint = suggest_name(value, self.classes)
                raise SpecError(f"in {atom}, {quote_value(value)} is not a label value.{hint}")
            mask[index] = 1.0
        return mask

    def _require_positive_class(self, atom: LinearStatistic) -> None:
        if len(self.classes) > 2:
            raise DataError(
                f"{atom} needs a binary label, but {self.label!r} has {len(self.classes):,} "
                "values. Recode it to two values."
            )
        if not self._has_positive_class:
            infer_binary_labels(str(self.label), self.classes, None)  # raises, naming positive=

    def _validate_label(self, term: Term, atom: LinearStatistic) -> None:
        if term.label is ActionSelector.ANY:
            return
        if self.label is not None and self.label not in self.dataset.values:
            raise DataError(f"{atom} needs the label {self.label!r}, which these data lack.")
        if term.label in (ActionSelector.SAME, ActionSelector.DIFFERENT):
            if self.action_space.size > 2:
                raise SpecError(
                    f"{atom} needs a correct action for each label, which "
                    f"{format_list(self.action_space.actions)} do not define. Use fo.cost or "
                    "fo.ActionPayoff."
                )
            self._require_positive_class(atom)

    def _transform_actions(self, term: Term) -> Floats | None:
        """Return each action's value under `mean_output` or `rate_at_least`, if it is a number."""
        actions, transform = self.action_space.actions, term.column
        if not isinstance(transform, OutputTransform) or term.label is not ActionSelector.ANY:
            return None
        if not all(isinstance(action, Real) for action in actions):
            return None
        outputs = np.array(actions, dtype=float)
        values = {"output": outputs, "at least": (outputs >= transform.threshold).astype(float)}
        return values.get(transform.kind)

    @override
    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        self._validate_label(term, atom)
        if (values := self._transform_actions(term)) is not None:
            return {(): values[None, :]}
        return super().compile_term(term, atom, scope)

    @override
    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        self._validate_label(term, atom)
        if (values := self._transform_actions(term)) is not None:
            totals: Floats = sums.sum_by_action() @ values
            return totals
        return super().evaluate_term(term, atom, scope, sums)


def _list_classes(
    dataset: Dataset, label: str, actions: tuple[Any, ...], positive: Hashable | None
) -> tuple[Any, Any] | None:
    """Return the negative and positive class of `label`, or None if it has no such pair."""
    if label not in dataset.values:
        return None
    values = dataset.get_present_values(label)
    hint = "For a numeric outcome, leave out label= and name the column in fo.ActionPayoff."
    require_at_most(MAX_CLASSES, len(values), f"values of the label {label!r}", hint)
    if positive is not None:
        return infer_binary_labels(label, values, positive)
    if len(actions) == 2 and all(value in actions for value in values):
        return actions
    with suppress(DataError):  # a cost matrix needs no positive class
        return infer_binary_labels(label, values, None)
    return None
