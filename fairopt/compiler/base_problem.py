"""A `Problem` that compiles and evaluates a linear statistic term by term."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.action_sums import ActionSums, ConstantActionSums, MultipliedActionSums
from fairopt.compiler.family import RuleFamily
from fairopt.compiler.linear_form import FormTerms, GroupedLinearForm, Scope, expand_to_patterns
from fairopt.compiler.missing_values import list_atom_columns
from fairopt.data.cell_validation import require_group_limit
from fairopt.data.column_validation import coerce_frame, create_no_rows_error
from fairopt.data.dataset import Dataset, Feature
from fairopt.data.splitting import HoldoutSplit
from fairopt.errors import SpecError
from fairopt.spec.atoms import PERSON, ActionSelector, LinearStatistic, OutputTransform, Term
from fairopt.spec.decision import BindOptions
from fairopt.spec.spec import Spec
from fairopt.spec.standard_measures import BEST_VALUE

type FamilyFactory = Callable[[Any, Spec], RuleFamily]
"""Maps a problem and a spec to the family to search."""


def require_rows(data: object) -> pd.DataFrame:
    """Convert `data` to a DataFrame, and raise `DataError` if it is empty."""
    frame = coerce_frame(data)
    if len(frame) == 0:
        raise create_no_rows_error()
    return frame


def create_dataset(
    frame: pd.DataFrame,
    options: BindOptions,
    decision_columns: Iterable[str] = (),
    derived_columns: Iterable[str] = (),
) -> Dataset:
    """Group `frame` by the categorical columns that the decision and the measures read."""
    if options.actions is not None:  # an existing rule may be evaluated on rows without a label
        decision_columns = [name for name in decision_columns if name in frame.columns]
    columns = [*decision_columns, *options.get_group_columns(), *derived_columns]
    dataset = Dataset(frame, columns, options.count, options.weight, options.nullable)
    dataset.sampling_fraction, dataset.allow_missing = options.share, options.allow_missing
    return dataset


class BaseProblem:
    """Supports rates, counts and totals of actions.

    A subclass adds other terms, such as those on labels, by overriding both `compile_term` and
    `evaluate_term`. The two are independent implementations of the same definition.
    """

    label: str | None = None
    """The column of observed outcomes. A term on labels leaves out the rows that lack it."""

    def __init__(
        self,
        dataset: Dataset,
        action_space: ActionSpace,
        family_factory: FamilyFactory | None = None,
        *,
        label_codes: Ints | None = None,
        split: HoldoutSplit | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.dataset, self.action_space = dataset, action_space
        self.split, self.notes = split, notes
        if label_codes is None:
            label_codes = np.zeros(dataset.pattern_count, dtype=np.intp)
        self._label_codes, self._family_factory = label_codes, family_factory
        self._forms: dict[object, GroupedLinearForm] = {}
        self._normalizers: dict[object, tuple[Floats, Floats]] = {}

    def create_family(self, spec: Spec) -> RuleFamily:
        if self._family_factory is None:
            raise SpecError("this decision can evaluate given probabilities, but not be solved.")
        return self._family_factory(self, spec)

    def compile_atom(self, atom: LinearStatistic, scope: Scope) -> GroupedLinearForm:
        scope = self._require_atom_columns(atom, scope)
        key = (atom, scope)
        if key not in self._forms:
            self._forms[key] = self._build_linear_form(atom, scope)
        return self._forms[key]

    def _require_atom_columns(self, atom: LinearStatistic, scope: Scope) -> Scope:
        """Return `scope` with the incomplete columns of it and of `atom` as the required ones."""
        if not (scope.required or self.dataset.missing):
            return scope
        names = {*scope.required, *list_atom_columns(atom, self.label)}
        return replace(scope, required=tuple(sorted(n for n in names if n in self.dataset.missing)))

    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        """Return the coefficients of `term`, without `term.factor`."""
        if term.action is ActionSelector.VALUED or term.column == BEST_VALUE:
            raise SpecError(f"{atom} needs a decision whose actions have values.")
        if isinstance(term.column, OutputTransform):
            raise SpecError(f"{atom} is a measure of a Regression, and this decision is not one.")
        mask = self.action_space.build_mask(term.action, atom, scope)
        if term.label is not ActionSelector.ANY:
            raise SpecError(f"{atom} needs a decision that has labels, such as a Classification.")
        return {get_feature(term): mask[None, :]}

    def compute_extent(self, terms: FormTerms) -> Floats:
        """Return a bound on the absolute value that each pattern can add to a form."""
        return self._bound_rows(terms)

    def _bound_rows(self, terms: FormTerms) -> Floats:
        bound = np.zeros(self.dataset.pattern_count)
        for feature, coefficients in terms.items():
            largest = expand_to_patterns(np.abs(coefficients).max(axis=1), self._label_codes)
            bound += self.dataset.get_totals(feature, absolute=True) * largest
        return bound

    def _sum_terms(self, terms: Sequence[Term], atom: LinearStatistic, scope: Scope) -> FormTerms:
        total: dict[Feature, Floats] = {}
        for term in terms:
            for feature, coefficients in self.compile_term(term, atom, scope).items():
                key = (*feature, *scope.multiplier)
                total[key] = total.get(key, 0.0) + term.factor * coefficients
        return total

    def _build_linear_form(self, atom: LinearStatistic, scope: Scope) -> GroupedLinearForm:
        dataset = self.dataset
        groups = dataset.get_grouping(scope.columns)
        is_covered = scope.match_patterns(dataset)
        if self.action_space.is_exclusive and PERSON not in scope.columns:
            require_group_limit(groups, self.action_space.size)
        terms = self._sum_terms(atom.terms, atom, scope)
        population = None
        if atom.per is None:
            divisor = np.full(groups.size, dataset.mean_weight * dataset.sampling_fraction)
        else:
            population_terms = self._sum_terms([Term(ActionSelector.ANY, atom.per)], atom, scope)
            population = is_covered * self._bound_rows(population_terms)
            divisor = sum_by(groups.pattern_groups, population, groups.size)
        defined = (divisor > 0) & self._match_groups(scope)
        factor = is_covered / np.where(defined, divisor, np.inf)[groups.pattern_groups]
        scale = sum_by(groups.pattern_groups, self.compute_extent(terms) * factor, groups.size)
        return GroupedLinearForm(
            atom, scope, groups, terms, self._label_codes, factor, defined, scale, population
        )

    def _match_groups(self, scope: Scope) -> np.ndarray:
        """A filter on a grouping column selects groups, while other filters only select rows."""
        conditions = tuple(each for each in scope.conditions if each[0] in scope.columns)
        patterns = self.dataset.get_grouping(scope.columns).representative_patterns
        return Scope(scope.columns, conditions).match_patterns(self.dataset)[patterns]

    def evaluate_atom(self, atom: LinearStatistic, scope: Scope, sums: ActionSums) -> Floats:
        groups = self.dataset.get_grouping(scope.columns)
        is_covered, denominators = self.get_normalizers(atom, scope)
        numerators = self.sum_term_values(atom, scope, sums) * is_covered
        return sum_by(groups.pattern_groups, numerators, groups.size) / denominators

    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        """Return the weighted sum of `term` over each pattern's rows, without `term.factor`."""
        is_chosen = self.action_space.build_mask(term.action, atom, scope) > 0
        values: Floats = sums.sum_by_action(get_feature(term))[:, is_chosen].sum(axis=1)
        return values

    def sum_term_values(self, atom: LinearStatistic, scope: Scope, sums: ActionSums) -> Floats:
        """Return the numerator of `atom` for each pattern."""
        values = np.zeros(self.dataset.pattern_count)
        sums = MultipliedActionSums(sums, scope.multiplier) if scope.multiplier else sums
        for term in atom.terms:
            values += term.factor * self.evaluate_term(term, atom, scope, sums)
        return values

    def get_normalizers(self, atom: LinearStatistic, scope: Scope) -> tuple[Floats, Floats]:
        """Return 1 for each pattern in `scope`, and each group's denominator (NaN if undefined)."""
        scope = self._require_atom_columns(atom, scope)
        key = (atom.per, scope)
        if key not in self._normalizers:
            dataset = self.dataset
            groups = dataset.get_grouping(scope.columns)
            is_covered = scope.match_patterns(dataset).astype(float)
            if atom.per is None:
                denominators = np.full(groups.size, dataset.mean_weight * dataset.sampling_fraction)
            else:
                constant = ConstantActionSums(dataset, self.action_space.size)
                all_rows = MultipliedActionSums(constant, scope.multiplier)
                term = Term(ActionSelector.ANY, atom.per)
                weights = self.evaluate_term(term, atom, scope, all_rows) * is_covered
                denominators = sum_by(groups.pattern_groups, weights, groups.size)
            is_defined = (denominators > 0) & self._match_groups(scope)
            self._normalizers[key] = is_covered, np.where(is_defined, denominators, np.nan)
        return self._normalizers[key]


def get_feature(term: Term) -> Feature:
    return () if term.column is None else (term.column,)
