"""Action scores that are linear in a vector of offsets, and their argmax per row.

The score of action a for row i is the sum, over the terms t of a, of
offsets[t, group of i] * (feature of t)[i]. Offsets are Lagrange multipliers in the basis of terms.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt.data.dataset import Conditions, Dataset, Feature

_ROWS_PER_CHUNK = 1 << 14  # fits in the CPU cache


@dataclass(frozen=True)
class OffsetGroups:
    """Groups with one offset each. Other rows get the code `len(keys)`, whose offset is zero."""

    columns: tuple[str, ...]
    conditions: Conditions
    keys: tuple[tuple[Any, ...], ...]

    def compute_codes(self, dataset: Dataset) -> Ints | None:
        """Return each row's group code, or None if a single group contains all rows."""
        if not self.columns and not self.conditions:
            return None
        grouping, other_code = dataset.get_grouping(self.columns), len(self.keys)
        code_by_key = {key: code for code, key in enumerate(self.keys)}
        group_codes = np.array(
            [code_by_key.get(key, other_code) for key in grouping.keys], dtype=np.intp
        )
        is_match = dataset.match_conditions(self.conditions)
        by_pattern = np.where(is_match, group_codes[grouping.pattern_groups], other_code)
        codes: Ints = by_pattern.astype(np.min_scalar_type(other_code)).take(dataset.pattern_codes)
        return codes


ALL_ROWS = OffsetGroups((), (), ((),))


@dataclass(frozen=True)
class OffsetTerm:
    """A summand of the score of `action`: `feature` times the offset of the row's group."""

    action: int
    feature: Feature
    grouping: OffsetGroups


@dataclass(frozen=True, eq=False)
class OffsetLayout:
    """The layout of an offset vector: per term, one entry per group and one for all other rows."""

    terms: tuple[OffsetTerm, ...]
    action_count: int
    default_action: int
    """The action that takes exact ties. Among other actions, the lowest index does."""
    eligibility_columns: Mapping[int, str]
    """The boolean eligibility column of each action that has one."""

    @cached_property
    def starts(self) -> Ints:
        """The first index of each term, followed by the length of the vector."""
        return np.cumsum([0, *(len(term.grouping.keys) + 1 for term in self.terms)])

    def get_slice(self, term_index: int) -> slice:
        return slice(*self.starts[term_index : term_index + 2])

    def build_constant_offsets(self) -> Floats:
        """Return, for each action with an intercept, an offset vector that always selects it."""
        intercepts = [
            index
            for index, term in enumerate(self.terms)
            if (term.feature, term.grouping) == ((), ALL_ROWS)
        ]
        offsets = np.zeros((len(intercepts), self.starts[-1]))
        offsets[np.arange(len(intercepts)), self.starts[intercepts]] = 1.0
        return offsets

    def extract_features(self, dataset: Dataset) -> RowFeatures:
        groupings = {term.grouping for term in self.terms}
        return RowFeatures(
            self,
            dataset.row_count,
            {grouping: grouping.compute_codes(dataset) for grouping in groupings},
            {term.feature: dataset.compute_feature(term.feature) for term in self.terms},
            {
                action: ~dataset.get_boolean_column(name)
                for action, name in self.eligibility_columns.items()
            },
        )


@dataclass(frozen=True, eq=False)
class RowFeatures:
    """The per-row inputs of the scores. None denotes a constant: the code 0 or the feature 1.

    Methods that take `offsets` accept one vector, or a matrix with one vector per row.
    """

    layout: OffsetLayout
    row_count: int
    codes: Mapping[OffsetGroups, Ints | None]
    features: Mapping[Feature, Floats | None]
    ineligible: Mapping[int, Bools]

    def take_rows(self, rows: Ints) -> RowFeatures:
        def take_values(columns: Mapping[Any, Any]) -> dict[Any, Any]:
            return {
                key: None if values is None else values.take(rows)
                for key, values in columns.items()
            }

        return RowFeatures(
            self.layout,
            len(rows),
            take_values(self.codes),
            take_values(self.features),
            take_values(self.ineligible),
        )

    @cached_property
    def _term_inputs(self) -> Sequence[tuple[int, slice, Ints | None, Floats | None]]:
        return [
            (
                term.action,
                self.layout.get_slice(index),
                self.codes[term.grouping],
                self.features[term.feature],
            )
            for index, term in enumerate(self.layout.terms)
        ]

    def compute_scores(self, offsets: Floats, rows: slice = slice(None)) -> Floats:
        """Return the scores by action (first axis) and row (last axis); -inf if ineligible."""
        row_count = len(range(self.row_count)[rows])
        scores = np.zeros((self.layout.action_count, *offsets.shape[:-1], row_count))
        for action, span, codes, feature in self._term_inputs:
            by_group = offsets[..., span]
            by_row = by_group[..., :1] if codes is None else by_group.take(codes[rows], axis=-1)
            scores[action] += by_row if feature is None else by_row * feature[rows]
        for action, is_ineligible in self.ineligible.items():
            np.copyto(scores[action], -np.inf, where=is_ineligible[rows])
        return scores

    def find_best_actions(self, offsets: Floats) -> tuple[Ints, Floats]:
        """Return each row's argmax action, and its margin over the second-highest score."""
        shape, default_action = (*offsets.shape[:-1], self.row_count), self.layout.default_action
        best_actions, margins = np.full(shape, default_action, dtype=np.int16), np.empty(shape)
        chunk_size = max(_ROWS_PER_CHUNK // int(np.prod(offsets.shape[:-1])), 256)
        for start in range(0, self.row_count, chunk_size):
            rows = slice(start, start + chunk_size)
            scores, argmax = self.compute_scores(offsets, rows), best_actions[..., rows]
            highest, second_highest = scores[default_action], np.full(argmax.shape, -np.inf)
            for action, score in enumerate(scores):
                if action != default_action:
                    argmax += (score > highest) * (action - argmax)
                    np.maximum(second_highest, np.minimum(highest, score), out=second_highest)
                    np.maximum(highest, score, out=highest)
            np.subtract(highest, second_highest, out=margins[..., rows])
        return best_actions, margins

    def bound_scores(self, offsets: Floats) -> float:
        """Return an upper bound on the absolute value of every finite score under `offsets`."""
        max_offsets = np.abs(np.atleast_2d(offsets)).max(axis=0)
        bounds = np.zeros(self.layout.action_count)
        for (action, span, _, _), norm in zip(self._term_inputs, self._feature_norms, strict=True):
            bounds[action] += max_offsets[span].max() * norm
        return float(bounds.max())

    @cached_property
    def _feature_norms(self) -> list[float]:
        """The infinity norm of each term's feature."""
        norms = {
            feature: 1.0 if values is None else max(values.max(initial=0), -values.min(initial=0))
            for feature, values in self.features.items()
        }
        return [float(norms[term.feature]) for term in self.layout.terms]

    def _iterate_terms(
        self, rows: Ints, actions: Ints
    ) -> Iterator[tuple[Ints, slice, Ints | None, Floats | None]]:
        """Yield per term: the (row, action) pairs of its action, its span, codes and features."""
        order = np.argsort(actions.astype(np.int16, copy=False), kind="stable")
        starts = np.searchsorted(actions.take(order), np.arange(self.layout.action_count + 1))
        sorted_rows = rows.take(order)
        for action, span, codes, feature in self._term_inputs:
            pairs = slice(starts[action], starts[action + 1])
            yield (
                order[pairs],
                span,
                None if codes is None else codes.take(sorted_rows[pairs]),
                None if feature is None else feature.take(sorted_rows[pairs]),
            )

    def compute_triplets(self, rows: Ints, actions: Ints) -> tuple[Ints, Ints, Floats]:
        """Return in COO form the matrix that maps offsets to the scores of (row, action) pairs."""
        parts: list[tuple[Ints, Ints, Floats]] = [(rows[:0], rows[:0], np.empty(0))]
        for pairs, span, codes, feature in self._iterate_terms(rows, actions):
            columns = np.full(len(pairs), span.start) + (0 if codes is None else codes)
            parts.append((pairs, columns, np.ones(len(pairs)) if feature is None else feature))
        pair_indices, offset_indices, values = map(np.concatenate, zip(*parts, strict=True))
        return pair_indices, offset_indices, values

    def sum_features(self, rows: Ints, actions: Ints, weights: Floats | None) -> Floats:
        """Return the weighted feature sum per offset entry when `rows` take `actions`."""
        sums = np.zeros(self.layout.starts[-1])
        for pairs, span, codes, values in self._iterate_terms(rows, actions):
            if weights is not None:
                values = weights.take(pairs) * (1.0 if values is None else values)
            if codes is not None:
                sums[span] = sum_by(codes, values, span.stop - span.start)
            else:
                sums[span.start] = len(pairs) if values is None else values.sum()
        return sums
