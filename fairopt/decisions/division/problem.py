"""Measures of a division. The dataset has one row, and one pattern, per agent."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt.compiler.action_space import ActionSpace, Selector
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.base_problem import BaseProblem, FamilyFactory
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.compiler.grouped_expression import GroupedExpression
from fairopt.compiler.linear_form import FormTerms, Scope
from fairopt.data.dataset import Grouping
from fairopt.decisions.division.agent_measures import DivisionAgentMeasures
from fairopt.decisions.division.cell_grouping import AgentDataset
from fairopt.decisions.division.completion import complete_greedily
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.decisions.division.parameters import DivisionParameters
from fairopt.errors import DataError, SpecError
from fairopt.families.allocations.structure import verify_structure
from fairopt.families.allocations.subsets import validate_chance_measure
from fairopt.rules.lottery import Lottery
from fairopt.solvers.affine import Affine
from fairopt.spec.atoms import (
    AGENT,
    PERSON,
    ActionSelector,
    LinearStatistic,
    PerEntityMeasure,
    Term,
)
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.standard_measures import total_value
from fairopt.spec.welfare import utility


@dataclass(frozen=True, eq=False)
class ItemSpace(ActionSpace):
    """The goods, which are the positive actions, and then money if there are payments."""

    def build_mask(self, selector: Selector, atom: LinearStatistic, scope: Scope) -> Floats:
        if self.positive is not None and selector is self.positive:  # avoids a search per item
            return (np.arange(self.size) < len(self.positive)).astype(float)
        return super().build_mask(selector, atom, scope)


class DivisionProblem(BaseProblem):
    entity_axes: tuple[str, ...] = (AGENT, PERSON)
    utility_measure: Measure = utility
    total_measure: Measure = total_value

    def __init__(
        self, parameters: DivisionParameters, frame: pd.DataFrame, family_factory: FamilyFactory
    ) -> None:
        dataset = AgentDataset(frame)
        self.instance = DivisionInstance(parameters, frame, np.argsort(dataset.pattern_codes))
        space = ItemSpace(
            tuple(self.instance.items), tuple(self.instance.goods), is_exclusive=False
        )
        # Each agent is a label class, so that coefficients can have a row per agent.
        super().__init__(dataset, space, family_factory, label_codes=np.arange(len(frame)))
        self.agent_measures = DivisionAgentMeasures(self.instance)

    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        if term.column is not None:
            raise SpecError(f"{atom} needs a column per person, which a division lacks.")
        if term.action is ActionSelector.VALUED:
            mask = self.action_space.build_mask(ActionSelector.POSITIVE, atom, scope)
            return {(): self.instance.values * mask}
        return super().compile_term(term, atom, scope)

    def compute_extent(self, terms: FormTerms) -> Floats:
        extent = np.zeros(self.dataset.pattern_count)
        for coefficients in terms.values():
            extent += (np.abs(coefficients) * self.instance.unit).sum(axis=1)
        return extent

    def _get_unit_values(self, term: Term, atom: LinearStatistic, scope: Scope) -> Floats:
        """Return what one unit of each item adds to `term`, a row per agent."""
        is_counted = self.action_space.build_mask(term.action, atom, scope) > 0
        is_valued = term.action is ActionSelector.VALUED
        return np.where(
            is_counted, self.instance.values if is_valued else 1.0, np.zeros(self.instance.shape)
        )

    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        values: Floats = (sums.sum_by_action() * self._get_unit_values(term, atom, scope)).sum(
            axis=1
        )
        return values

    def evaluate_draws(
        self, atom: LinearStatistic, scope: Scope, lottery: Lottery
    ) -> tuple[sparse.csr_array, Floats]:
        groups = self.dataset.get_grouping(scope.columns)
        is_covered, denominators = self.get_normalizers(atom, scope)
        unit_values = np.zeros(self.instance.shape)
        for term in atom.terms:
            unit_values += (
                term.factor * self._get_unit_values(term, atom, scope) * is_covered[:, None]
            )
        cells = np.flatnonzero(unit_values)
        matrix = sparse.csr_array(
            (
                unit_values.ravel()[cells],
                (cells, groups.pattern_groups[cells // unit_values.shape[1]]),
            ),
            shape=(unit_values.size, groups.size),
        )
        values = self.get_draw_amounts(lottery) @ (matrix * np.nan_to_num(1 / denominators))
        return sparse.csr_array(values), np.zeros(groups.size)

    def get_draw_amounts(self, lottery: Lottery) -> sparse.csr_array:
        """Return each agent's amount of each item in the instance's order, a row per draw."""
        dataset, item_count = self.dataset, self.instance.shape[1]
        rows = lottery.compute_probabilities(dataset).codes[np.argsort(dataset.pattern_codes)]
        cells = (rows[:, None] * item_count + np.arange(item_count)).ravel()
        return sparse.csr_array(lottery.outcomes[:, cells])

    def complete_outcome(self, lottery: Lottery) -> Lottery:
        amounts = complete_greedily(self.instance, self.get_draw_amounts(lottery).toarray()[0])
        by_row = amounts.reshape(self.instance.shape)[self.dataset.pattern_codes]
        completed = replace(lottery, outcomes=sparse.csr_array(by_row.reshape(1, -1)))
        verify_structure(self.instance.structural_constraints, self.get_draw_amounts(completed))
        return completed

    def visit_entity_measure(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor, scope: Scope
    ) -> GroupedExpression:
        if measure.axis == PERSON:
            validate_chance_measure(measure, visitor)
            return self._visit_chance(visitor, scope)
        value, defined = self.agent_measures.visit_measure(measure, visitor)
        return GroupedExpression(
            self.dataset.get_grouping([AGENT]),
            value,
            defined & self.dataset.match_conditions(scope.conditions),
            self.agent_measures.get_scale(measure),
        )

    def _visit_chance(self, visitor: ExpressionVisitor, scope: Scope) -> GroupedExpression:
        """Return the probability that an agent gets a given unit of an item that it may get."""
        instance, goods = self.instance, slice(len(self.instance.goods))
        if isinstance(visitor, RuleEvaluator):
            amounts = Affine.from_constants(visitor.get_action_totals()[:, goods].ravel())
        else:
            cells = np.arange(instance.values.size).reshape(instance.shape)
            amounts = Affine.from_variables(cells[:, goods].ravel())
        unit_counts = instance.upper[:, goods]
        defined = (unit_counts > 0) & self.dataset.match_conditions(scope.conditions)[:, None]
        return GroupedExpression(
            self.dataset.get_grouping([PERSON]),
            amounts * (1 / np.maximum(unit_counts, 1).ravel()),
            defined.ravel(),
            np.ones(defined.size),
        )

    def get_welfare_weights(self, objective: Welfare, groups: Grouping) -> Floats:
        if objective.kind == "nash" and self.instance.parameters.has_payments:
            raise SpecError("the Nash product is not solved with payments. Use fo.utility.min().")
        if objective.kind == "nash" and (self.instance.values < 0).any():
            raise DataError(
                "the Nash product has no meaning for chores. Use fo.leximin(fo.utility)."
            )
        nodes = objective.inner.iterate_nodes()
        names = {node.name for node in nodes if isinstance(node, PerEntityMeasure)}
        return self.instance.entitlement if names == {"utility"} else np.ones(groups.size)
