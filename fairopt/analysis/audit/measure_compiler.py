"""Compile a spec's measure to ratios of sums over an audit's cells.

An audit has two actions and two labels, which are indexed 0 (negative) and 1 (positive). The
terms of a `LinearStatistic` select entries of that confusion matrix.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt._util.formatting import quote_value, suggest_name
from fairopt._util.messages import Parameter
from fairopt.analysis.audit.sufficient_statistics import LinearQuantity, Ratio
from fairopt.analysis.audit.target_type import Classes
from fairopt.compiler.missing_values import list_atom_columns
from fairopt.data.dataset import Dataset
from fairopt.data.label_encoding import find_label
from fairopt.errors import SpecError
from fairopt.spec import standard_measures
from fairopt.spec.atoms import ActionSelector, LinearStatistic, RatioMeasure, Term
from fairopt.spec.measures import Filter, Measure, Named, Sum, WithPositiveActions

_SCORE_COLUMN = standard_measures.mean_output.terms[0].column
_SUPPORTED = (
    "An audit takes mean scores, and rates, ratios and weighted sums of rates that depend only on "
    "the decision and the label. Measure others with fo.evaluate."
)

type _Selector = ActionSelector | tuple[object, ...]


class MissingInputError(SpecError):
    """The measure needs labels, decisions or scores that the audit does not have."""


@dataclass(frozen=True, eq=False)
class CompiledMeasure:
    """The sum of `ratios` plus `shift` or, with `as_odds`, the odds of the single ratio."""

    ratios: list[Ratio]
    is_proportion: bool
    as_odds: bool = False
    shift: float = 0.0


class _Scope(NamedTuple):
    """The cells that pass the enclosing `.where` filters, and the positive actions under `.of`."""

    is_included: Bools
    is_positive: Bools


@dataclass(frozen=True, eq=False)
class _Fraction:
    """Coefficients indexed by (action, cell), plus `score_factor` times the mean score."""

    numerator: Floats
    denominator: Floats
    score_factor: float = 0.0
    as_odds: bool = False


@dataclass(frozen=True, eq=False)
class MeasureCompiler:
    """Compiles measures over the cells of an audit. An input that the audit lacks is None.

    `patterns` and `has_positive_label` have an entry per cell. `selection` is the probability of
    the positive action. If the audited column holds scores, a score is x + `score_origin`.
    """

    dataset: Dataset
    patterns: Ints
    classes: Classes
    has_positive_label: Bools | None
    selection: LinearQuantity | None
    score_origin: float | None
    label: str | None

    def match_labelled_cells(self) -> Bools:
        """Return the mask of the cells whose label is not missing."""
        return self.dataset.match_complete([self.label])[self.patterns]

    def _exclude_unlabelled(self, statistic: LinearStatistic, scope: _Scope) -> _Scope:
        if self.label not in list_atom_columns(statistic, self.label):
            return scope
        return scope._replace(is_included=scope.is_included & self.match_labelled_cells())

    def compile_measure(self, measure: Measure) -> CompiledMeasure:
        """Raise `MissingInputError` for an absent input, and `SpecError` if it is unsupported."""
        scope = _Scope(np.ones(len(self.patterns), dtype=bool), np.array([False, True]))
        fractions = _merge_fractions(self._visit_measure(measure, scope))
        first, score_factor = fractions[0], sum(each.score_factor for each in fractions)
        is_proportion = (
            len(fractions) == 1
            and not first.score_factor
            and bool(((first.numerator >= 0) & (first.numerator <= first.denominator)).all())
        )
        ratios = [self._build_ratio(each) for each in fractions]
        shift = score_factor * (self.score_origin or 0.0)
        return CompiledMeasure(ratios, is_proportion, first.as_odds, shift)

    def _build_ratio(self, fraction: _Fraction) -> Ratio:
        numerator = self._compute_expectation(fraction.numerator)
        denominator = self._compute_expectation(fraction.denominator)
        slope = numerator.slope + fraction.score_factor * denominator.intercept
        return Ratio(LinearQuantity(numerator.intercept, slope), denominator)

    def _compute_expectation(self, coefficients: Floats) -> LinearQuantity:
        """Average the two actions' `coefficients` under the probability of selection."""
        change = coefficients[1] - coefficients[0]
        intercept, slope = self.selection or (0.0, 0.0)
        return LinearQuantity(coefficients[0] + change * intercept, change * slope)

    def _visit_measure(self, measure: Measure, scope: _Scope) -> Iterator[_Fraction]:
        """Yield fractions whose sum is `measure`."""
        match measure:
            case LinearStatistic():
                yield self._compile_rate(measure, self._exclude_unlabelled(measure, scope))
            case RatioMeasure():
                scope = self._exclude_unlabelled(measure.numerator, scope)
                numerator = self._sum_terms(measure.numerator.terms, measure, scope)
                denominator = self._sum_terms(measure.denominator.terms, measure, scope)
                if measure.is_proportion:
                    yield _Fraction(numerator, denominator)
                else:  # a / b is the odds of the proportion a / (a + b)
                    yield _Fraction(numerator, numerator + denominator, as_odds=True)
            case Sum():
                fractions = [
                    _Fraction(factor * each.numerator, each.denominator, factor * each.score_factor)
                    for factor, operand in measure.terms
                    for each in self._visit_measure(operand, scope)
                ]
                yield from fractions
                denominator = fractions[0].denominator
                yield _Fraction(measure.constant * denominator, denominator)
            case Filter():
                self.dataset.require_values(measure.conditions)
                matches = self.dataset.match_conditions(measure.conditions)[self.patterns]
                scope = scope._replace(is_included=scope.is_included & matches)
                yield from self._visit_measure(measure.inner, scope)
            case WithPositiveActions():
                scope = scope._replace(is_positive=self._select_actions(measure.actions, scope))
                yield from self._visit_measure(measure.inner, scope)
            case Named():
                yield from self._visit_measure(measure.inner, scope)
            case _:
                raise SpecError(f"{measure} is not supported. {_SUPPORTED}")

    def _compile_rate(self, statistic: LinearStatistic, scope: _Scope) -> _Fraction:
        if statistic.per is None:
            raise SpecError(
                f"{statistic} is a total, which grows with the group's size. {_SUPPORTED}"
            )
        denominator = self._sum_terms([Term(ActionSelector.ANY, statistic.per)], statistic, scope)
        if statistic.terms != (Term(ActionSelector.ANY, statistic.per, column=_SCORE_COLUMN),):
            return _Fraction(self._sum_terms(statistic.terms, statistic, scope), denominator)
        if self.score_origin is None:
            raise MissingInputError(
                t"{statistic} needs scores. Give {Parameter('threshold')} or "
                t"{Parameter('kind', 'scores')}."
            )
        return _Fraction(np.zeros_like(denominator), denominator, score_factor=1.0)

    def _sum_terms(self, terms: Iterable[Term], measure: Measure, scope: _Scope) -> Floats:
        """Return the coefficients of `terms`, indexed by (action, cell)."""
        matrix = np.zeros((2, 2))  # indexed by (action, label)
        for term in terms:
            if term.column is not None or term.action is ActionSelector.VALUED:
                raise SpecError(
                    f"{measure} reads a numeric column or a function of the score. {_SUPPORTED}"
                )
            if term.label is not ActionSelector.ANY and self.has_positive_label is None:
                raise MissingInputError(t"{measure} needs labels. Give {Parameter('label')}.")
            actions = self._select_actions(term.action, scope)
            matrix += term.factor * (actions[:, None] & self._select_labels(term.label, scope))
        if self.selection is None and (matrix[0] != matrix[1]).any():
            raise MissingInputError(t"{measure} needs decisions. Give {Parameter('threshold')}.")
        labels = False if self.has_positive_label is None else self.has_positive_label
        return np.where(labels, matrix[:, 1:], matrix[:, :1]) * scope.is_included

    def _select_actions(self, selector: _Selector, scope: _Scope) -> Bools:
        """Return a mask over the two actions."""
        match selector:
            case ActionSelector.POSITIVE:
                return scope.is_positive
            case ActionSelector.NEGATIVE:
                return ~scope.is_positive
            case tuple():
                return np.isin([0, 1], [self.classes.get_action_index(each) for each in selector])
        return np.ones(2, dtype=bool)

    def _select_labels(self, selector: _Selector, scope: _Scope) -> Bools:
        """Return a mask that broadcasts to (action, label)."""
        match selector:
            case ActionSelector.SAME:
                return np.eye(2, dtype=bool)
            case ActionSelector.DIFFERENT:
                return ~np.eye(2, dtype=bool)
            case tuple():
                return np.isin([0, 1], [self._get_label_index(value) for value in selector])
        return self._select_actions(selector, scope)

    def _get_label_index(self, value: object) -> int:
        if (index := find_label(value, self.classes.labels)) is None:
            hint = suggest_name(value, self.classes.labels)
            raise SpecError(f"{quote_value(value)} is not a label.{hint}")
        return index


def _merge_fractions(fractions: Iterable[_Fraction]) -> list[_Fraction]:
    """Add the fractions that share a denominator, so that 1 - rate remains one proportion."""
    merged: list[_Fraction] = []
    for fraction in fractions:
        for index, other in enumerate(merged):
            if np.array_equal(other.denominator, fraction.denominator):
                merged[index] = replace(
                    other,
                    numerator=other.numerator + fraction.numerator,
                    score_factor=other.score_factor + fraction.score_factor,
                )
                break
        else:
            merged.append(fraction)
    return merged
