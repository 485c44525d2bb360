"""Constant rules and convex combinations of rules."""

from dataclasses import astuple, dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import escape_control_characters, format_number, quote_value
from fairopt.data.column_validation import combine_codes
from fairopt.data.dataset import Dataset
from fairopt.rules.margins import DecisionMargins, select_component_margins
from fairopt.rules.policy import DecodeContext
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.schema import Index, Probability, Record
from fairopt.rules.serialization.validation import (
    decode_actions,
    decode_probabilities,
    require_valid,
)
from fairopt.rules.serialization.values import Value, encode_values
from fairopt.spec.required_columns import RequiredColumns
lazy from fairopt.rules.sql.column_reader import ColumnReader
lazy from fairopt.rules.sql.distribution import SqlDistribution, emit_constant, emit_mixture


class ConstantRecord(Record, tag="constant"):
    actions: list[Value]
    action: Index
    uses: list[str]


class MixtureRecord(Record, tag="mixture"):
    """`rules` holds a tagged record per component, which is validated when it is decoded."""

    actions: list[Value]
    uses: list[str]
    weights: list[Probability]
    rules: list[Any]


@dataclass(frozen=True, eq=False, repr=False)
class ConstantRule(Rule):
    """Assigns `actions[action]` to every row."""

    actions: tuple[Any, ...]
    action: int
    uses: tuple[str, ...] = ()

    @property
    def is_deterministic(self) -> bool:
        return True

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        return ActionProbabilities(
            np.zeros(dataset.row_count, dtype=np.intp), np.eye(len(self.actions))[[self.action]]
        )

    def emit_distribution(self, reader: ColumnReader) -> SqlDistribution:
        return emit_constant(self.action, len(self.actions), reader)

    def encode_record(self) -> ConstantRecord:
        return ConstantRecord(encode_values(self.actions), int(self.action), list(self.uses))

    @classmethod
    def decode_record(cls, record: ConstantRecord, context: DecodeContext) -> Self:
        actions = decode_actions(record.actions)
        require_valid(record.action < len(actions), "an action index is out of range")
        return cls(actions, record.action, tuple(record.uses))

    def describe_lines(self) -> list[str]:
        return [escape_control_characters(f"everyone: {quote_value(self.actions[self.action])}")]


@dataclass(frozen=True, eq=False, repr=False)
class MixtureRule(Rule):
    """Applies `rules[k]` with probability `weights[k]`."""

    actions: tuple[Any, ...]
    uses: tuple[str, ...]
    rules: tuple[Rule, ...]
    weights: Floats

    @property
    def known_values(self) -> dict[str, tuple[Any, ...]]:
        return {name: values for rule in self.rules for name, values in rule.known_values.items()}

    @property
    def required_columns(self) -> RequiredColumns:
        parts = [RequiredColumns(categories=self.uses), *(r.required_columns for r in self.rules)]
        names_by_role = zip(*map(astuple, parts), strict=True)
        return RequiredColumns(*(tuple(dict.fromkeys(chain(*names))) for names in names_by_role))

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        components = [rule.compute_probabilities(dataset) for rule in self.rules]
        joint_codes, component_codes = combine_codes(
            [(part.codes, len(part.distributions)) for part in components], dataset.row_count
        )
        terms = [
            weight * part.distributions[codes]
            for weight, part, codes in zip(self.weights, components, component_codes, strict=True)
        ]
        return ActionProbabilities(joint_codes, np.add.reduce(terms))

    def compute_margins(self, dataset: Dataset, actions: Ints) -> DecisionMargins:
        def evaluate_component(weight: float, rule: Rule) -> tuple[Floats, DecisionMargins]:
            part = rule.compute_probabilities(dataset)
            probability = weight * part.distributions[part.codes, actions]
            return probability, rule.compute_margins(dataset, actions)

        components = map(evaluate_component, self.weights, self.rules, strict=True)
        return select_component_margins(components, dataset.row_count)

    def emit_distribution(self, reader: ColumnReader) -> SqlDistribution:
        return emit_mixture(self.rules, self.weights, reader)

    def encode_record(self) -> MixtureRecord:
        actions = encode_values(self.actions)
        components = [rule.encode_record() for rule in self.rules]
        return MixtureRecord(actions, list(self.uses), self.weights.tolist(), components)

    @classmethod
    def decode_record(cls, record: MixtureRecord, context: DecodeContext) -> Self:
        actions = decode_actions(record.actions)
        rules = tuple(
            rule
            for rule in map(context.decode_policy, record.rules)
            if isinstance(rule, Rule) and rule.actions == actions and {*rule.uses} <= {*record.uses}
        )
        require_valid(
            len(rules) == len(record.rules),
            "a component does not match the mixture's actions or group columns",
        )
        weights = decode_probabilities(record.weights, len(rules))
        return cls(actions, tuple(record.uses), rules, weights)

    def describe_lines(self) -> list[str]:
        lines = []
        for weight, rule in zip(self.weights, self.rules, strict=True):
            lines.append(f"With probability {format_number(weight, 3)}:")
            lines += [f"  {line}" for line in rule.describe_lines()]
        return lines
