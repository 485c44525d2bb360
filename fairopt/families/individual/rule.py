"""Rules for individual fairness, which store a distribution per point or row of the data."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt._util.formatting import escape_control_characters, format_count, format_number
from fairopt.data.dataset import Dataset
from fairopt.data.pairwise_distances import extract_points, iterate_distance_blocks
from fairopt.errors import DataError
from fairopt.families.individual.codec import LipschitzRecord, LookupRecord, encode_metric
from fairopt.rules.policy import DecodeContext
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.validation import (
    decode_actions,
    decode_floats,
    decode_probabilities,
    require_valid,
)
from fairopt.rules.serialization.values import (
    decode_labels,
    decode_value,
    encode_labels,
    encode_values,
)
from fairopt.spec.individual_fairness import Distance
from fairopt.spec.required_columns import RequiredColumns


@dataclass(frozen=True, eq=False, repr=False)
class LipschitzRule(Rule):
    """Extends the selection probabilities p_i at `points` x_i to any point x.

    p(x) is the midpoint of the McShane-Whitney extensions min_i (p_i + d(x, x_i)) and
    max_i (p_i - d(x, x_i)), each clipped to [0, 1]. It is 1-Lipschitz if d is a metric.
    """

    actions: tuple[Any, ...]
    distance: Distance
    points: Floats
    selection_probabilities: Floats
    uses: tuple[str, ...] = ()

    @property
    def required_columns(self) -> RequiredColumns:
        return RequiredColumns(self.distance.features)

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        points, codes = np.unique(
            extract_points(dataset, self.distance), axis=0, return_inverse=True
        )
        is_stored = np.array_equal(points, self.points)
        selected = self.selection_probabilities if is_stored else self._extend_probabilities(points)
        return ActionProbabilities(codes.ravel(), np.column_stack([1 - selected, selected]))

    def _extend_probabilities(self, points: Floats) -> Floats:
        stored = self.selection_probabilities
        by_point = {point.tobytes(): p for point, p in zip(self.points, stored, strict=True)}
        probabilities = np.array([by_point.get(point.tobytes(), np.nan) for point in points])
        unseen = np.flatnonzero(np.isnan(probabilities))
        for rows, distances in iterate_distance_blocks(self.distance, points[unseen], self.points):
            upper_bounds = np.minimum((stored + distances).min(axis=1), 1)
            lower_bounds = np.maximum((stored - distances).max(axis=1), 0)
            probabilities[unseen[rows]] = (upper_bounds + lower_bounds) / 2
        return probabilities

    def encode_record(self) -> LipschitzRecord:
        return LipschitzRecord(
            encode_values(self.actions),
            list(self.distance.features),
            encode_metric(self.distance.metric),
            self.distance.scale,
            self.points.tolist(),
            self.selection_probabilities.tolist(),
        )

    @classmethod
    def decode_record(cls, record: LipschitzRecord, context: DecodeContext) -> Self:
        actions = decode_actions(record.actions)
        require_valid(len(actions) == 2, "a Lipschitz rule must have two actions")
        distance = Distance(tuple(record.features), decode_value(record.metric), record.scale)
        points = decode_floats(record.points, len(record.selected), len(record.features))
        return cls(actions, distance, points, np.array(record.selected))

    def describe_lines(self) -> list[str]:
        probabilities = self.selection_probabilities
        low, high = format_number(probabilities.min(), 3), format_number(probabilities.max(), 3)
        line = (
            f"Each of {format_count(len(self.points), 'point')} has its own selection probability, "
            f"from {low} to {high}. New points are interpolated by {self.distance}."
        )
        return [escape_control_characters(line)]


@dataclass(frozen=True, eq=False, repr=False)
class LookupRule(Rule):
    """Stores the distributions of the rows that were solved, by index label.

    With more than two actions, a Lipschitz extension to new rows need not exist.
    """

    actions: tuple[Any, ...]
    features: tuple[str, ...]
    points: pd.DataFrame
    """The `features` of the stored rows."""
    stored_probabilities: ActionProbabilities
    uses: tuple[str, ...] = ()

    is_lookup_table = True

    @property
    def required_columns(self) -> RequiredColumns:
        return RequiredColumns(self.features)

    def reset_row_index(self, index: pd.Index) -> None:
        self.points.index = pd.Index(index.get_indexer(self.points.index))

    def compute_probabilities(self, dataset: Dataset) -> ActionProbabilities:
        stored = self.stored_probabilities
        points = pd.DataFrame(
            {name: dataset.get_numeric_column(name) for name in self.features}, dataset.frame.index
        )
        if points.equals(self.points):
            return stored
        if self.points.index.is_unique:
            rows = self.points.index.get_indexer(points.index)
            if (rows >= 0).all() and np.array_equal(self.points.to_numpy()[rows], points):
                return ActionProbabilities(stored.codes[rows], stored.distributions)
        raise DataError(
            "under individual fairness, a rule with several tasks or classes covers only the rows "
            "that it was solved on, with their original index. Solve again with the new rows "
            "included."
        )

    def encode_record(self) -> LookupRecord:
        stored = self.stored_probabilities
        return LookupRecord(
            encode_values(self.actions),
            list(self.features),
            encode_labels(self.points.index),
            self.points.to_numpy().tolist(),
            stored.distributions[stored.codes].tolist(),
        )

    @classmethod
    def decode_record(cls, record: LookupRecord, context: DecodeContext) -> Self:
        actions, labels = decode_actions(record.actions), decode_labels(record.labels)
        points = decode_floats(record.points, len(labels), len(record.features))
        distributions = decode_probabilities(record.chances, len(labels), len(actions))
        return cls(
            actions,
            tuple(record.features),
            pd.DataFrame(points, labels, record.features),
            ActionProbabilities.from_rows(distributions),
        )

    def describe_lines(self) -> list[str]:
        return [f"A lookup table of action probabilities for {len(self.points):,} people."]
