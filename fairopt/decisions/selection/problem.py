"""Measures of a selection. People who agree in every column that is read share a pattern."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt._util.formatting import quote_value
from fairopt._util.messages import Note
from fairopt.compiler.base_problem import FamilyFactory
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.compiler.grouped_expression import GroupedExpression
from fairopt.compiler.linear_form import Scope
from fairopt.data.column_validation import combine_codes
from fairopt.data.dataset import Conditions, Dataset, Grouping
from fairopt.decisions.selection.quota_coverage import validate_quota_coverage
from fairopt.families.allocations.subsets import SubsetProblem, shuffle_codes
from fairopt.spec.atoms import PERSON, PerEntityMeasure
from fairopt.spec.constraints import BoundConstraint, ExPostConstraint
from fairopt.spec.decision import BindOptions
from fairopt.spec.measures import Filter, Measure, Welfare
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.spec import Spec
from fairopt.spec.welfare import chance, chance_per_ticket


class SelectionProblem(SubsetProblem):
    """`value_column` is what `total_value` sums. At most `max_size` people are selected."""

    def __init__(
        self,
        frame: pd.DataFrame,
        columns: RequiredColumns,
        value_column: str | None,
        max_size: float,
        family_factory: FamilyFactory,
        ticket_column: str | None,
        options: BindOptions,
    ) -> None:
        super().__init__(_build_dataset(frame, columns, options), value_column, family_factory)
        self._max_size = max_size
        self._absent_values: set[tuple[str, object]] = set()
        self._tickets = None if ticket_column is None else self._read_tickets(ticket_column)

    def _read_tickets(self, column: str) -> Floats:
        """Return the number of tickets that each person of a pattern has."""
        dataset = self.dataset
        tickets = dataset.get_numeric_column(column)
        hint = "Tickets must be positive. Remove the people who have none from the pool."
        dataset.raise_if_invalid(column, tickets <= 0, "is zero or negative", hint)
        text = f"Chances are weighted by the tickets in {column!r}, as far as the limits allow."
        self.notes = [
            Note("tickets", f"{text} A leximin objective is the least chance per ticket.")
        ]
        by_pattern = np.empty(dataset.pattern_count)
        by_pattern[dataset.pattern_codes] = tickets
        return by_pattern

    def visit_entity_measure(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor, scope: Scope
    ) -> GroupedExpression:
        if self._tickets is None or measure.name != chance_per_ticket.name:
            return super().visit_entity_measure(measure, visitor, scope)
        chances = super().visit_entity_measure(chance, visitor, scope)
        factors = 1 / self._tickets[chances.groups.representative_patterns]
        return replace(chances, value=chances.value * factors, scale=chances.scale * factors)

    def get_welfare_weights(self, objective: Welfare, groups: Grouping) -> Floats:
        is_divided = objective.kind == "leximin" and uses_chance_per_ticket(objective)
        if self._tickets is None or is_divided or PERSON not in groups.columns:
            return np.ones(groups.size)
        return self._tickets[groups.representative_patterns]

    def validate_spec(self, spec: Spec) -> Sequence[str]:
        """Accept a quota on a value that nobody has, if all other values have quotas too."""
        requirements = list(spec.require.values())
        notes: list[str] = [
            *validate_quota_coverage(self.dataset.frame, requirements, self._max_size)
        ]
        named, optional = set[tuple[str, object]](), set[tuple[str, object]]()
        for bound in list_bounds(spec):
            if isinstance(bound.measure, Filter):
                pairs = {(c, value) for c, values in bound.measure.conditions for value in values}
                named |= pairs
                optional |= pairs if (bound.low or 0) <= 0 else set()
        for column, value in sorted(optional, key=str):
            present = self.dataset.get_present_values(column)
            if value not in present and all((column, other) in named for other in present):
                self._absent_values.add((column, value))
                text = f"Nobody has {quote_value(value)} in {column!r}, so its quota holds at 0."
                notes.append(Note("absent_quota_value", text))
        return notes

    def validate_conditions(self, conditions: Conditions) -> None:
        self.dataset.require_values(
            tuple(
                (column, tuple(v for v in values if (column, v) not in self._absent_values))
                for column, values in conditions
            )
        )


def uses_chance_per_ticket(measure: Measure) -> bool:
    nodes = (node for node in measure.iterate_nodes() if isinstance(node, PerEntityMeasure))
    return any(node.name == chance_per_ticket.name for node in nodes)


def list_bounds(spec: Spec) -> list[BoundConstraint]:
    """Return the bounds in `spec`, whether they hold in every draw or on average."""
    clauses = (clause for requirement in spec.require.values() for clause in requirement.clauses)
    inner = (c.inner if isinstance(c, ExPostConstraint) else c for c in clauses)
    return [clause for clause in inner if isinstance(clause, BoundConstraint)]


def _build_dataset(frame: pd.DataFrame, columns: RequiredColumns, options: BindOptions) -> Dataset:
    """Return a dataset whose patterns agree in all of `columns`, including the numeric ones."""
    dataset = Dataset(frame, columns.categories, nullable=options.nullable)
    keys = [(dataset.pattern_codes, dataset.pattern_count)]
    for name in columns.numbers:
        values, codes = np.unique(dataset.get_numeric_column(name), return_inverse=True)
        keys.append((codes, len(values)))
    patterns, (first_key, *_) = combine_codes(keys, dataset.row_count)
    frame = frame.assign(**{PERSON: shuffle_codes(patterns, len(first_key))})
    dataset = Dataset(frame, [PERSON, *columns.categories], nullable=options.nullable)
    dataset.allow_missing = options.allow_missing
    return dataset
