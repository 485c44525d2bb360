"""The price rule: each row takes the action whose score, with its group's offsets, is highest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import escape_control_characters, format_count, format_number
from fairopt.data.dataset import Dataset, MaskedColumn, describe_groups
from fairopt.families.prices.action_scores import ALL_ROWS, OffsetLayout, OffsetTerm, RowFeatures
from fairopt.families.prices.codec import (
    PriceRecord,
    decode_layout,
    decode_offsets,
    decode_tie_offsets,
    encode_terms,
)
from fairopt.rules.margins import DecisionMargins, compute_argmax_margins
from fairopt.rules.policy import DecodeContext
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.validation import decode_actions, decode_probabilities
from fairopt.rules.serialization.values import decode_values, encode_values
from fairopt.spec.required_columns import RequiredColumns
lazy from fairopt.families.prices.sql import PriceSqlEmitter
lazy from fairopt.rules.sql.column_reader import ColumnReader
lazy from fairopt.rules.sql.distribution import DenseDistribution

_MAX_SCORES_PER_CHUNK = 1 << 22


@dataclass(frozen=True, eq=False)
class TieBreak:
    """Randomizes over the actions within `width` of the best score.

    Their probabilities are the softmax of their scores under `offsets`.
    """

    width: float
    offsets: Floats


@dataclass(frozen=True, eq=False, repr=False)
class PriceRule(Rule):
    """Takes the best-scoring action under the vector `offsets[k]`, with probability `weights[k]`.

    Offsets are additive, so a new combination of known values is valid. A term's offset is zero
    for a group that its requirement did not observe.
    """

    actions: tuple[Any, ...]
    values: Mapping[str, tuple[Any, ...]]
    """The known values of each group column."""
    layout: OffsetLayout
    offsets: Floats
    weights: Floats
    tie_break: TieBreak | None
    unit: float
    """The multiplier of the objective. Printed offsets are divided by it."""

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.values)

    @property
    def known_values(self) -> Mapping[str, tuple[Any, ...]]:
        return self.values

    @property
    def required_columns(self) -> RequiredColumns:
        factors = (factor for term in self.layout.terms for factor in term.feature)
        numbers = (f.column if isinstance(f, MaskedColumn) else str(f) for f in factors)
        categories = (*self.uses, *self.layout.eligibility_columns.values())
        return RequiredColumns(tuple(dict.fromkeys(numbers)), tuple(dict.fromkeys(categories)))

    @property
    def is_deterministic(self) -> bool:
        return self.tie_break is None and len(self.offsets) == 1

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        for name, values in self.known_values.items():
            dataset.require_known_values(name, values)
        features, point_masses = self.layout.extract_features(dataset), np.eye(len(self.actions))
        best_actions, margins = features.find_best_actions(self.offsets[0])
        codes = best_actions.astype(np.intp)
        if self.is_deterministic:
            return ActionProbabilities(codes, point_masses)
        if self.tie_break is not None:
            tied_rows = np.flatnonzero(margins <= self.tie_break.width)
            distributions = self._compute_softmax(features.take_rows(tied_rows), self.tie_break)
        else:
            # Only a row whose margin another offset vector could overturn needs all the vectors.
            round_off = 1e-14 * features.bound_scores(self.offsets[0])
            max_change = 2 * features.bound_scores(self.offsets - self.offsets[0])
            tied_rows = np.flatnonzero(margins <= max_change + round_off)
            distributions = self._compute_mixture(features, tied_rows)
        codes[tied_rows] = len(point_masses) + np.arange(len(tied_rows))
        return ActionProbabilities(codes, np.concatenate([point_masses, distributions]))

    def compute_margins(self, dataset: Dataset, actions: Ints) -> DecisionMargins:
        """Use the printed mean offsets. The score consists of the columns' ungrouped terms."""
        features = self.layout.extract_features(dataset)
        offsets = self.weights @ self.offsets / self.unit
        is_score = [bool(term.feature) and term.grouping == ALL_ROWS for term in self.layout.terms]
        scores = features.compute_scores(offsets * np.repeat(is_score, np.diff(self.layout.starts)))
        return compute_argmax_margins(scores, features.compute_scores(offsets), actions)

    def _compute_softmax(self, features: RowFeatures, tie_break: TieBreak) -> Floats:
        scores = features.compute_scores(self.offsets[0])
        logits = features.compute_scores(tie_break.offsets)
        logits[scores < scores.max(axis=0) - tie_break.width] = -np.inf
        distributions: Floats = scipy.special.softmax(logits, axis=0).T
        return distributions

    def _compute_mixture(self, features: RowFeatures, rows: Ints) -> Floats:
        chunk_count = 1 + len(rows) * len(self.offsets) // _MAX_SCORES_PER_CHUNK
        blocks = []
        for chunk in np.array_split(rows, chunk_count):
            best_actions = features.take_rows(chunk).find_best_actions(self.offsets)[0]
            block = np.zeros((len(chunk), len(self.actions)))
            for weight, actions in zip(self.weights, best_actions, strict=True):
                block[np.arange(len(chunk)), actions] += weight
            blocks.append(block / block.sum(axis=1, keepdims=True))
        return np.concatenate(blocks)

    def emit_distribution(self, reader: ColumnReader) -> DenseDistribution:
        emitter = PriceSqlEmitter(reader, self.layout, len(self.actions), self.values, self.offsets)
        if self.tie_break is not None:
            probabilities = emitter.emit_softmax(self.tie_break.width, self.tie_break.offsets)
        elif len(self.offsets) > 1:
            probabilities = emitter.emit_mixture(self.weights)
        else:
            probabilities = emitter.emit_point_mass()
        return DenseDistribution(probabilities, reader.builder)

    def encode_record(self) -> PriceRecord:
        layout, tie_break = self.layout, self.tie_break
        return PriceRecord(
            encode_values(self.actions),
            {name: encode_values(values) for name, values in self.values.items()},
            list(layout.eligibility_columns.items()),
            layout.default_action,
            self.weights.tolist(),
            encode_terms(layout, self.offsets, None if tie_break is None else tie_break.offsets),
            self.unit,
            None if tie_break is None else float(tie_break.width),
        )

    @classmethod
    def decode_record(cls, record: PriceRecord, context: DecodeContext) -> Self:
        tie_width = record.tie_width
        return cls(
            decode_actions(record.actions),
            {name: decode_values(values) for name, values in record.known.items()},
            decode_layout(record),
            decode_offsets(record),
            decode_probabilities(record.weights, len(record.weights)),
            None if tie_width is None else TieBreak(tie_width, decode_tie_offsets(record)),
            record.unit,
        )

    def describe_lines(self) -> list[str]:
        mean_offsets, vector_count = self.weights @ self.offsets, len(self.offsets)
        heading = "Each person gets the action with the highest score."
        if vector_count > 1:
            is_close = np.ptp(self.offsets, axis=0).max() <= 1e-4 * np.abs(mean_offsets).max()
            heading += f" One of {format_count(vector_count, 'offset vector')} is drawn"
            heading += ", which only breaks ties:" if is_close else "; on average:"
        if self.tie_break is not None:
            heading += " Ties are randomized to meet the requirements:"
        lines = [heading]
        for action, name in enumerate(self.actions):
            phrases = (
                _describe_term(term, mean_offsets[self.layout.get_slice(index)] / self.unit)
                for index, term in enumerate(self.layout.terms)
                if term.action == action
            )
            line = f"{name}: {' + '.join(filter(None, phrases)) or '0'}".replace("+ -", "- ")
            if action in self.layout.eligibility_columns:
                line += f", if {self.layout.eligibility_columns[action]}"
            lines.append(escape_control_characters(line))
        return lines


def _describe_term(term: OffsetTerm, offsets: Floats) -> str:
    grouping, offsets = term.grouping, offsets[:-1].round(6)
    if not offsets.any():
        return ""
    factors = [str(name) for name in term.feature]
    if grouping.columns:
        pairs = zip(describe_groups(grouping.columns, grouping.keys), offsets, strict=True)
        entries = "; ".join(f"{group}: {format_number(offset, 4)}" for group, offset in pairs)
        factors.insert(0, f"[{entries}]")
    elif offsets[0] != 1 or not factors:
        factors.insert(0, format_number(offsets[0], 4))
    condition = " and ".join(
        f"{column} is {' or '.join(map(str, values))}" for column, values in grouping.conditions
    )
    return " x ".join(factors) + (f" (where {condition})" if condition else "")
