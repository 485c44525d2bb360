"""Measures of the values of tasks that compete for one slot per row."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.base_problem import BaseProblem, FamilyFactory
from fairopt.compiler.linear_form import FormTerms, Scope
from fairopt.data.dataset import Dataset, Feature, MaskedColumn
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.decision import NO_TASK
from fairopt.spec.standard_measures import BEST_VALUE, lost_value


class SingleSlotProblem(BaseProblem):
    """The actions are the tasks in `values`, and then the empty slot."""

    def __init__(
        self,
        dataset: Dataset,
        values: Mapping[Any, str],
        eligible: Mapping[Any, str],
        family_factory: FamilyFactory,
    ) -> None:
        actions = (*values, NO_TASK)
        action_space = replace(
            ActionSpace.from_names(actions),
            default_measures={"loss": lost_value},
            default_index=len(values),
            eligibility={actions.index(task): column for task, column in eligible.items()},
        )
        super().__init__(dataset, action_space, family_factory)
        self._value_columns: list[Any] = list(values.values())

    def get_value_column(self, task: int) -> Hashable:
        return self._mask_column(self._value_columns[task], task)

    def get_task_values(self, task: int) -> Floats:
        """Return each row's value of a task, which is zero where it is not eligible."""
        return self.dataset.get_numeric_column(self.get_value_column(task))

    def _mask_column(self, column: str, action: int) -> Hashable:
        flag = self.action_space.eligibility.get(action)
        return column if flag is None else MaskedColumn(column, flag)

    def _get_best_value(self, atom: LinearStatistic, scope: Scope) -> Feature:
        """Return the feature of each row's highest value among the positive tasks, or zero."""
        mask = self.action_space.build_mask(ActionSelector.POSITIVE, atom, scope)
        actions = np.flatnonzero(mask).tolist()
        key = (*BEST_VALUE, *actions)
        if not self.dataset.has_column(key):
            best = np.zeros(self.dataset.row_count)
            for task in set(actions) - {self.action_space.default_index}:
                np.maximum(best, self.get_task_values(task), out=best)
            self.dataset.add_derived_column(key, best)
        return (key,)

    def _list_valued_actions(
        self, term: Term, atom: LinearStatistic, scope: Scope
    ) -> list[tuple[int, Feature]] | None:
        """Return each action that `term` sums a column over, with it; None if it only counts."""
        has_column = isinstance(term.column, str) and term.label is ActionSelector.ANY
        if term.action is not ActionSelector.VALUED and not has_column:
            return None
        actions = np.flatnonzero(self.action_space.build_mask(term.action, atom, scope)).tolist()
        names_no_action = isinstance(term.action, ActionSelector) and scope.selected is None
        if names_no_action and self._value_columns.count(term.column) == 1:
            actions = [self._value_columns.index(term.column)]  # a task's own spend
        return [
            (action, (self._mask_column(str(term.column or self._value_columns[action]), action),))
            for action in actions
            if term.column is not None or action != self.action_space.default_index
        ]

    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        shape = (1, self.action_space.size)
        if term.column == BEST_VALUE:
            return {self._get_best_value(atom, scope): np.ones(shape)}
        if (valued_actions := self._list_valued_actions(term, atom, scope)) is None:
            return super().compile_term(term, atom, scope)
        terms: dict[Feature, Floats] = {}
        for action, feature in valued_actions:
            terms.setdefault(feature, np.zeros(shape))[0, action] = 1.0
        return terms

    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        if term.column == BEST_VALUE:
            return self.dataset.get_totals(self._get_best_value(atom, scope))
        if (valued_actions := self._list_valued_actions(term, atom, scope)) is None:
            return super().evaluate_term(term, atom, scope, sums)
        values = np.zeros(self.dataset.pattern_count)
        for action, feature in valued_actions:
            values += sums.sum_by_action(feature)[:, action]
        return values
