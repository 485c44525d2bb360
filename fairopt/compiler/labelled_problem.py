"""Measures on labels: on the observed ones or, without any, in expectation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.messages import Parameter
from fairopt.compiler.action_space import ActionSpace, Selector
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.base_problem import BaseProblem, FamilyFactory, get_feature
from fairopt.compiler.linear_form import FormTerms, Scope
from fairopt.data.column_validation import MISSING
from fairopt.data.dataset import Dataset, Feature
from fairopt.data.splitting import HoldoutSplit
from fairopt.errors import DataError
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term

_COMPLEMENT = ("1 - score",)
_RELATIVE_LABELS = (ActionSelector.SAME, ActionSelector.DIFFERENT)


def get_binary_probability_columns(dataset: Dataset, score: str) -> Sequence[Hashable]:
    """Validate that `score` is a probability, and return the columns of 1 - p and of p."""
    if not dataset.has_column(_COMPLEMENT):
        scores = dataset.get_numeric_column(score)
        dataset.raise_if_invalid(
            score,
            (scores < 0) | (scores > 1),
            "has values outside 0 to 1",
            t"Without a label, the score must be the probability of the positive outcome: "
            t"name the outcome's column with {Parameter('label')}, or calibrate the score.",
        )
        dataset.add_derived_column(_COMPLEMENT, 1 - scores)
    return _COMPLEMENT, score


class LabelledProblem(BaseProblem, ABC):
    """Adds the terms that depend on the column `label`, whose values are among `classes`.

    `get_probability_columns` returns the column of each class's probability, for use in place of a
    label. `label_codes` is the index of each pattern's label in `classes`, or -1 if it is missing.
    """

    def __init__(
        self,
        dataset: Dataset,
        action_space: ActionSpace,
        family_factory: FamilyFactory,
        label: str | None,
        classes: tuple[Any, ...],
        get_probability_columns: Callable[[], Sequence[Hashable]],
        split: HoldoutSplit | None = None,
    ) -> None:
        self.label, self._get_probability_columns = label, get_probability_columns
        self.classes = classes
        self.label_codes: Ints = np.zeros(dataset.pattern_count, dtype=np.intp)
        if label is not None and label in dataset.values:
            dataset.require_known_values(label, (*classes, MISSING))
            indices = np.array(
                [classes.index(v) if v in classes else -1 for v in dataset.values[label]]
            )
            self.label_codes = indices[dataset.codes[label]]
        super().__init__(
            dataset, action_space, family_factory, label_codes=self.label_codes, split=split
        )

    @abstractmethod
    def build_label_mask(self, selector: Selector, atom: LinearStatistic, scope: Scope) -> Floats:
        """Return 1 for each of `classes` that `selector` refers to, and 0 for the others."""

    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        if term.label is ActionSelector.ANY:
            return super().compile_term(term, atom, scope)
        unlabelled = Term(term.action, column=term.column)
        ((feature, action_mask),) = super().compile_term(unlabelled, atom, scope).items()
        if term.label in _RELATIVE_LABELS:
            identity = np.eye(self.action_space.size)
            coefficients = identity if term.label is ActionSelector.SAME else 1 - identity
        else:
            coefficients = self.build_label_mask(term.label, atom, scope)[:, None] * action_mask
        if self.label is None:
            return self.take_expectation(coefficients, feature)
        if self.label not in self.dataset.values:
            raise DataError(f"{atom} needs the label {self.label!r}, which these data lack.")
        return {feature: coefficients}

    def take_expectation(self, coefficients: Floats, feature: Feature) -> FormTerms:
        """Convert a row of coefficients per label to terms on each label's probability."""
        terms: dict[Feature, Floats] = {}
        for name, row in zip(self._get_probability_columns(), coefficients, strict=True):
            if row.any():
                terms[name, *feature] = terms.get((name, *feature), 0.0) + row[None, :]
        return terms

    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        if term.label is ActionSelector.ANY:
            return super().evaluate_term(term, atom, scope, sums)
        feature = get_feature(term)
        if self.label is not None:
            is_counted = self._match_outcomes(term, atom, scope, self.label_codes)
            observed: Floats = (sums.sum_by_action(feature) * is_counted).sum(axis=1)
            return observed
        expected = np.zeros(self.dataset.pattern_count)
        matches = self._match_outcomes(term, atom, scope, np.arange(len(self.classes)))
        for name, is_counted in zip(self._get_probability_columns(), matches, strict=True):
            if is_counted.any():
                expected += sums.sum_by_action((name, *feature))[:, is_counted].sum(axis=1)
        return expected

    def _match_outcomes(
        self, term: Term, atom: LinearStatistic, scope: Scope, labels: Ints
    ) -> np.ndarray:
        """Return whether `term` counts each of `labels` (rows) with each action (columns)."""
        space = self.action_space
        if term.label in _RELATIVE_LABELS:
            is_correct: np.ndarray = labels[:, None] == np.arange(space.size)
            return is_correct if term.label is ActionSelector.SAME else ~is_correct
        has_label = self.build_label_mask(term.label, atom, scope)[labels] > 0
        return has_label[:, None] & (space.build_mask(term.action, atom, scope) > 0)
