"""The actions of a decision, and which of them a measure refers to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt.compiler.linear_form import Scope
from fairopt.data.label_encoding import find_label, parse_boolean
from fairopt.errors import SpecError
from fairopt.spec.atoms import ActionSelector, LinearStatistic
from fairopt.spec.change_count import ChangeCount
from fairopt.spec.decision import NO_TASK
from fairopt.spec.measures import DecisionDefaultMeasure, Measure, WithPositiveActions
from fairopt.spec.requirements import Parity

type Selector = ActionSelector | tuple[object, ...]


@dataclass(frozen=True, eq=False)
class ActionSpace:
    """The actions that a row can get.

    Attributes
    ----------
    positive
        The actions that count as selected unless a measure names others.
    one_vs_rest
        The actions for each of which a parity of selection is repeated.
    default_measures
        What the measures that depend on the decision, such as "loss", stand for.
    is_exclusive
        Whether each row gets exactly one action.
    default_index
        The action that selects no one.
    eligibility
        For each restricted action's index, the boolean column of the rows that may get it.
    """

    actions: tuple[Any, ...]
    positive: tuple[Any, ...] | None = None
    one_vs_rest: tuple[Any, ...] = ()
    default_measures: Mapping[str, Measure] = frozendict()
    is_exclusive: bool = True
    default_index: int = 0
    eligibility: Mapping[int, str] = frozendict()

    @staticmethod
    def from_names(actions: tuple[Any, ...]) -> ActionSpace:
        """Infer the positive actions from the names of `actions`."""
        if NO_TASK in actions:
            tasks = tuple(action for action in actions if action != NO_TASK)
            return ActionSpace(actions, tasks, tasks)
        if len(actions) == 2 and set(map(parse_boolean, actions)) == {False, True}:
            return ActionSpace(actions, tuple(filter(parse_boolean, actions)))
        return ActionSpace(actions, one_vs_rest=actions)

    @property
    def size(self) -> int:
        return len(self.actions)

    def list_unrestricted_actions(self) -> list[int]:
        """Return the indices of the actions for which every row is eligible."""
        return [action for action in range(self.size) if action not in self.eligibility]

    def get_one_vs_rest_set(self, action: Any) -> tuple[Any, ...]:
        """Return the positive actions of the comparison for one of `one_vs_rest`."""
        return (action,)

    def expand_parity(self, parity: Parity) -> list[Parity]:
        """Return `[parity]`, or a parity per task or class if it names no positive action."""
        is_repeated = parity.for_each_task or self.positive is None
        if not (is_repeated and self.one_vs_rest and self._needs_positive(parity.measure)):
            return [parity]
        return [
            replace(parity, measure=parity.measure.of(self.get_one_vs_rest_set(action)))
            for action in self.one_vs_rest
        ]

    def _needs_positive(self, measure: Measure) -> bool:
        if isinstance(measure, LinearStatistic):
            return bool(measure.selectors & {ActionSelector.POSITIVE, ActionSelector.NEGATIVE})
        if isinstance(measure, DecisionDefaultMeasure):
            return self._needs_positive(self.default_measures.get(measure.name, measure.inner))
        if isinstance(measure, WithPositiveActions | ChangeCount):
            return False
        return any(map(self._needs_positive, measure.children))

    def build_mask(self, selector: Selector, atom: LinearStatistic, scope: Scope) -> Floats:
        """Return 1 for each action that `selector` refers to, and 0 for the others."""
        if selector is ActionSelector.ANY:
            return np.ones(self.size)
        if selector is ActionSelector.EXPOSED:
            raise SpecError(f"{atom} is a measure of a Ranking, and this decision is not one.")
        if isinstance(selector, ActionSelector):
            positive = scope.selected or self.positive
            if positive is None:
                raise SpecError(
                    f"among {format_list(self.actions)}, {atom} must say which counts as "
                    f"selected, as in {atom}.of({quote_value(self.actions[0])})."
                )
            mask = self.build_mask(positive, atom, scope)
            return 1 - mask if selector is ActionSelector.NEGATIVE else mask
        mask = np.zeros(self.size)
        for value in selector:
            index = find_label(value, self.actions)
            if index is None:
                hint = suggest_name(value, self.actions)
                raise SpecError(f"{quote_value(value)} is not an action of this decision.{hint}")
            mask[index] = 1.0
        return mask
