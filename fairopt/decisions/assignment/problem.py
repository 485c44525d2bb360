"""Measures of an assignment. The dataset has one row, and one pattern, per pair."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, sum_by
from fairopt._util.formatting import escape_control_characters
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.base_problem import FamilyFactory
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.compiler.grouped_expression import GroupedExpression
from fairopt.compiler.linear_form import Scope
from fairopt.data.dataset import Grouping
from fairopt.decisions.assignment.bundles import PairBundleTable
from fairopt.decisions.assignment.dominance import visit_dominance_envy
from fairopt.decisions.assignment.instance import AssignmentInstance
from fairopt.decisions.assignment.pairs import PAIR_VALUE, build_pair_dataset
from fairopt.decisions.assignment.parameters import AssignmentParameters
from fairopt.decisions.assignment.stability import add_stability_rows, find_blocking_pairs
from fairopt.errors import DataError, SpecError
from fairopt.families.allocations.agent_measures import AgentMeasures
from fairopt.families.allocations.subsets import SubsetProblem
from fairopt.solvers.program import Program
from fairopt.spec.atoms import AGENT, PERSON, RANK, LinearStatistic, PerEntityMeasure
from fairopt.spec.constraints import DrawConstraint
from fairopt.spec.measures import Aggregation, Measure, Sum, Welfare
from fairopt.spec.rank_profile import RankProfile
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.spec import Spec
from fairopt.spec.stable_matching import StableMatching
from fairopt.spec.standard_measures import count, total, total_value
from fairopt.spec.welfare import utility

pair_count = count()


class AssignmentProblem(SubsetProblem):
    """`source` is the input table, without the columns that `dataset` adds."""

    entity_axes = (PERSON, AGENT, RANK)

    def __init__(
        self,
        parameters: AssignmentParameters,
        frame: pd.DataFrame,
        columns: RequiredColumns,
        family_factory: FamilyFactory,
    ) -> None:
        super().__init__(build_pair_dataset(parameters, frame, columns), PAIR_VALUE, family_factory)
        self.source, self.columns = frame, columns
        self.instance = AssignmentInstance(parameters, self.dataset)

    def validate_spec(self, spec: Spec) -> Sequence[str]:
        objective = spec.objective
        minimizes_value = objective is total_value and spec.sign < 0
        if {spec.sign * sign for sign in self._iterate_rank_signs(objective)} == {1} or (
            minimizes_value and self.instance.ranks is not None
        ):
            raise SpecError(
                f"to {spec.goal} would give agents their worst choices, since rank 1 is best. "
                f"Minimize fo.total({self.instance.parameters.rank!r}), or maximize a "
                "fo.RankProfile."
            )
        if not self.rewards_unassigned_agents(objective):
            return []
        text = "As many pairs as possible are assigned first, and then their ranks are optimized."
        return [Note("maximum_cardinality", text)]

    def _iterate_rank_signs(self, measure: Measure) -> Iterator[int]:
        """Yield, for each total of ranks in `measure`, 1 if it raises it, -1 if it lowers it."""
        match measure:
            case LinearStatistic(terms=terms) if rank := self.instance.parameters.rank:
                yield from (int(np.sign(term.factor)) for term in terms if term.column == rank)
            case Sum(terms=parts):
                for factor, part in parts:
                    yield from (int(np.sign(factor)) * s for s in self._iterate_rank_signs(part))
            case Aggregation(operation="gap", inner=inner):
                yield from (0 for _ in self._iterate_rank_signs(inner))
            case _:
                for child in measure.children:
                    yield from self._iterate_rank_signs(child)

    def rewards_unassigned_agents(self, objective: Measure | None) -> bool:
        """Whether `objective` sums ranks, and the capacities let the number of pairs vary."""
        instance = self.instance
        is_fixed = any(
            np.array_equal(*limits.T) for limits in (instance.capacity, instance.item_capacity)
        )
        if is_fixed or objective is None:
            return False
        return bool(list(self._iterate_rank_signs(objective)))

    def list_objective_stages(self, objective: Measure) -> Sequence[Measure] | None:
        """Return the linear measures that are maximized in turn for `objective`."""
        if not isinstance(objective, RankProfile):
            return [pair_count] if self.rewards_unassigned_agents(objective) else None
        counts = [pair_count.where({RANK: [rank]}) for rank in self.dataset.values[RANK]]
        if objective.kind == "greedy":
            return counts
        return [pair_count, *(-each for each in counts[:0:-1])]

    def visit_entity_measure(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor, scope: Scope
    ) -> GroupedExpression:
        if measure.axis == PERSON:
            return super().visit_entity_measure(measure, visitor, scope)
        if measure.axis == RANK:
            if self.instance.ranks is None:
                raise SpecError(
                    t"RankProfile needs an Assignment with {Parameter('rank')}. With values, "
                    t"maximize fo.total_value or fo.leximin(fo.utility)."
                )
            return visitor.visit_measure(pair_count, scope.add_columns([RANK]))
        scope = scope.add_columns([AGENT])
        groups = self.dataset.get_grouping(scope.columns)
        is_covered = self.dataset.match_conditions(scope.conditions)
        group_sizes = sum_by(groups.pattern_groups, is_covered, groups.size)
        if measure.name in ("utility", "weighted_utility"):
            bundle = visitor.visit_measure(total_value, scope)
            divisor = 1.0 if measure.name == "utility" else self._get_entitlements(groups)
            value, scale = bundle.value * (1 / divisor), bundle.scale / divisor
            return GroupedExpression(groups, value, group_sizes > 0, scale)
        agents = self.instance.pair_agents[groups.representative_patterns]
        if (
            (group_sizes > 0) & (group_sizes < np.bincount(self.instance.pair_agents)[agents])
        ).any():
            raise SpecError(
                f"{measure} is a measure of an agent's whole bundle, so .where and .by take only "
                "columns that are constant for each agent."
            )
        self._validate_agent_measure(measure)
        if self.is_dominance_envy(measure):
            envy = visit_dominance_envy(self.instance, measure, visitor)
            return GroupedExpression(groups, envy[agents], group_sizes > 0, np.ones(groups.size))
        value, defined = self._agent_measures.visit_measure(measure, visitor)
        scale = self._agent_measures.get_scale(measure)[agents]
        return GroupedExpression(groups, value[agents], defined[agents] & (group_sizes > 0), scale)

    @cached_property
    def _agent_measures(self) -> AgentMeasures:
        return AgentMeasures(PairBundleTable(self.instance))

    def _validate_agent_measure(self, measure: PerEntityMeasure) -> None:
        if measure.name in ("payment", "maximin shortfall"):
            raise SpecError(
                "payments and maximin shares are defined for a Division, not an Assignment. Use "
                "fo.Division with forbidden=, or require fo.proportional()."
            )

    def is_dominance_envy(self, node: Measure) -> bool:
        is_envy = isinstance(node, PerEntityMeasure) and node.name.startswith("envy")
        return is_envy and self.instance.ranks is not None

    def get_efficiency_objective(self, spec: Spec) -> Measure | None:
        """Under envy by rank, return `total_value`, which any stochastic improvement raises."""
        nodes = (node for measure in spec.measures for node in measure.iterate_nodes())
        if not any(map(self.is_dominance_envy, nodes)):
            return None
        rank_sum = total(str(self.instance.parameters.rank))
        assert isinstance(rank_sum, LinearStatistic)
        is_implied = any(
            isinstance(each, RankProfile)
            or (isinstance(each, Welfare) and each.inner is utility)
            or (each is total_value and spec.sign > 0)
            or (isinstance(each, LinearStatistic) and each.terms == rank_sum.terms)
            for each in spec.objectives
        )
        return None if is_implied else total_value

    def get_priorities(self, clause: DrawConstraint) -> Floats:
        assert isinstance(clause, StableMatching)
        return self.dataset.get_numeric_column(clause.priority)[self.instance.pair_rows]

    def compile_draw_constraint(self, clause: DrawConstraint, program: Program, name: str) -> None:
        add_stability_rows(self.instance, self.get_priorities(clause), program, name)

    def list_violations(self, clause: DrawConstraint, sums: ActionSums) -> list[str]:
        instance, is_assigned = self.instance, sums.sum_by_action()[:, 1] > 0.5
        pairs = find_blocking_pairs(instance, self.get_priorities(clause), is_assigned)
        agents, items = instance.pair_agents[pairs], instance.pair_items[pairs]
        return [
            escape_control_characters(f"{instance.agents[agent]} and {instance.items[item]}")
            for agent, item in sorted(zip(agents.tolist(), items.tolist(), strict=True))
        ]

    def _get_entitlements(self, groups: Grouping) -> Floats:
        """Return the entitlement of the agent of each of `groups`."""
        return self.instance.entitlement[self.instance.pair_agents[groups.representative_patterns]]

    def get_welfare_weights(self, objective: Welfare, groups: Grouping) -> Floats:
        nodes = objective.inner.iterate_nodes()
        names = {node.name for node in nodes if isinstance(node, PerEntityMeasure)}
        if objective.kind == "nash" and "chance" not in names and (self.instance.values < 0).any():
            raise DataError(
                "the Nash product has no meaning for negative values. Use fo.leximin(fo.utility)."
            )
        return self._get_entitlements(groups) if names == {"utility"} else np.ones(groups.size)
