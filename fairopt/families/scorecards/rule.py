"""The scorecard rule: thresholds on the score plus a linear function of numeric columns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import (
    escape_control_characters,
    format_exact,
    format_number,
    quote_value,
)
from fairopt.data.column_validation import combine_codes
from fairopt.data.dataset import Dataset, describe_groups
from fairopt.families.scorecards import codec
from fairopt.families.scorecards.layout import Scorecard, ScorecardLayout
from fairopt.rules.cells import list_known_values, map_patterns_to_cells
from fairopt.rules.margins import (
    DecisionMargins,
    compute_argmax_margins,
    compute_threshold_margins,
    select_component_margins,
)
from fairopt.rules.policy import DecodeContext
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.validation import (
    decode_actions,
    decode_group_keys,
    decode_probabilities,
)
from fairopt.rules.serialization.values import encode_values
from fairopt.spec.required_columns import RequiredColumns
lazy from fairopt.families.scorecards.sql import ScorecardDistribution
lazy from fairopt.rules.sql.column_reader import ColumnReader


@dataclass(frozen=True, eq=False, repr=False)
class ScorecardRule(Rule):
    """Applies `scorecards[k]` to a row of cell c with probability `mixture_weights[k, c]`."""

    actions: tuple[Any, ...]
    uses: tuple[str, ...]
    cells: tuple[tuple[Any, ...], ...]
    """For each cell, its values in the columns `uses`."""
    layout: ScorecardLayout
    scorecards: tuple[Scorecard, ...]
    mixture_weights: Floats

    @property
    def known_values(self) -> dict[str, tuple[Any, ...]]:
        return list_known_values(self.uses, self.cells)

    @property
    def required_columns(self) -> RequiredColumns:
        numbers = map(str, self.layout.columns)
        categories = (*self.uses, *self.layout.eligibility_columns.values())
        return RequiredColumns(tuple(dict.fromkeys(numbers)), tuple(dict.fromkeys(categories)))

    @property
    def is_deterministic(self) -> bool:
        return len(self.scorecards) == 1

    @property
    def is_binary_selection(self) -> bool:
        return self.layout.is_ordered and len(self.actions) == 2

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        cells = map_patterns_to_cells(dataset, self.uses, self.cells).take(dataset.pattern_codes)
        inputs, action_count = self.layout.read_inputs(dataset, cells), len(self.actions)
        selected = [self.layout.compute_actions(each, inputs) for each in self.scorecards]
        if self.is_deterministic:
            return ActionProbabilities(selected[0], np.eye(action_count))
        codes, (cell_codes, *action_codes) = combine_codes(
            [(cells, len(self.cells)), *((actions, action_count) for actions in selected)],
            dataset.row_count,
        )
        distributions = np.zeros((len(cell_codes), action_count))
        for weights, actions in zip(self.mixture_weights, action_codes, strict=True):
            distributions[np.arange(len(cell_codes)), actions] += weights[cell_codes]
        is_point_mass = np.count_nonzero(distributions, axis=1) == 1
        distributions[is_point_mass] = distributions[is_point_mass] > 0
        return ActionProbabilities(codes, distributions)

    def compute_margins(self, dataset: Dataset, actions: Ints) -> DecisionMargins:
        cells = map_patterns_to_cells(dataset, self.uses, self.cells).take(dataset.pattern_codes)
        layout, inputs = self.layout, self.layout.read_inputs(dataset, cells)

        def evaluate_component(card: Scorecard, weights: Floats) -> tuple[Floats, DecisionMargins]:
            points = np.array(list(map(inputs.compute_points, card.weights)))
            differences = layout.compute_margins(card, inputs)
            probability = weights[cells] * (layout.select_actions(differences) == actions)
            if not layout.is_ordered:
                return probability, compute_argmax_margins(points, differences, actions)
            thresholds = card.thresholds[cells].T
            return probability, compute_threshold_margins(inputs.numbers[0], points[0], thresholds)

        components = map(evaluate_component, self.scorecards, self.mixture_weights, strict=True)
        return select_component_margins(components, dataset.row_count)

    def emit_distribution(self, reader: ColumnReader) -> ScorecardDistribution:
        cell = reader.read_cell(self.uses, self.cells, self.known_values)
        if self.uses:
            cell = reader.require_value("cell", self, cell)
        return ScorecardDistribution(
            reader, self.layout, self.scorecards, self.mixture_weights, cell
        )

    def encode_record(self) -> codec.ScorecardRuleRecord:
        return codec.ScorecardRuleRecord(
            encode_values(self.actions),
            codec.encode_inputs(self.layout),
            self.layout.is_ordered,
            self.layout.default_action,
            list(self.layout.eligibility_columns.items()),
            list(self.uses),
            list(map(encode_values, self.cells)),
            list(map(codec.encode_scorecard, self.scorecards, self.mixture_weights, strict=True)),
        )

    @classmethod
    def decode_record(cls, record: codec.ScorecardRuleRecord, context: DecodeContext) -> Self:
        actions, layout = decode_actions(record.actions), codec.decode_layout(record)
        cells = decode_group_keys(record.cells, record.uses)
        scorecards = tuple(
            codec.decode_scorecard(each, layout, len(cells)) for each in record.scorecards
        )
        by_cell = list(zip(*(each.probabilities for each in record.scorecards), strict=True))
        mixture_weights = decode_probabilities(by_cell, len(cells), len(scorecards)).T
        return cls(actions, tuple(record.uses), cells, layout, scorecards, mixture_weights)

    def describe_lines(self) -> list[str]:
        lines = []
        if not self.layout.is_ordered:
            lines.append("Each person gets the action with the most points.")
        if not self.is_deterministic:
            lines.append(f"One of {len(self.scorecards)} scorecards is drawn for each person.")
        for index, scorecard in enumerate(self.scorecards):
            title = "Scorecard:" if self.is_deterministic else f"Scorecard {index + 1}:"
            body = self._describe_scorecard(scorecard, self.mixture_weights[index])
            lines += [title, *(f"  {line}" for line in body)]
        return list(map(escape_control_characters, lines))

    def _describe_scorecard(self, scorecard: Scorecard, probabilities: Floats) -> list[str]:
        layout, lines = self.layout, []
        for index, weights in enumerate(scorecard.weights):
            name = "points" if layout.is_ordered else self.actions[index]
            flag = layout.eligibility_columns.get(index)
            if weights.any() or not layout.is_ordered:
                lines.append(
                    f"{name} = {self._format_sum(weights)}" + (f", if {flag}" * bool(flag))
                )
        describe = self._describe_thresholds if layout.is_ordered else self._describe_intercepts
        cell_names = describe_groups(self.uses, self.cells)
        for cell in np.flatnonzero(probabilities):
            qualifier = f", with probability {format_number(probabilities[cell], 3)}"
            subject = cell_names[cell] + qualifier * bool(probabilities[cell] < 1)
            lines.append(f"{subject}: {describe(scorecard.thresholds[cell])}")
        return lines

    def _format_sum(self, weights: Floats) -> str:
        text = "".join(
            f" {'-' if weight < 0 else '+'} "
            + (f"{name}" if abs(weight) == 1 else f"{format_exact(abs(weight))} x {name}")
            for name, weight in zip(self.layout.columns, weights, strict=True)
            if weight
        )
        return text.removeprefix(" + ").strip() or "0"

    def _describe_thresholds(self, thresholds: Floats) -> str:
        lowest = int((thresholds == -np.inf).sum())
        steps = {t: action for action, t in enumerate(thresholds.tolist(), 1) if np.isfinite(t)}
        if self.is_binary_selection:
            if steps:
                return f"select at {format_exact(thresholds[0])} points and above"
            return "select everyone" if lowest else "select no one"
        phrases = [
            f"{quote_value(self.actions[action])} at {format_exact(threshold)} points and above"
            for threshold, action in reversed(steps.items())
        ]
        rest = f"{'otherwise' if steps else 'always'} {quote_value(self.actions[lowest])}"
        return "; ".join([*phrases, rest])

    def _describe_intercepts(self, thresholds: Floats) -> str:
        phrases = [
            f"{format_exact(-threshold)} to {action}"
            for action, threshold in zip(self.actions, thresholds, strict=True)
            if threshold
        ]
        return f"add {', '.join(phrases) or 'nothing'}"
