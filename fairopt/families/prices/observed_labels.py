"""Score offsets on class probabilities, under requirements on labels that the rule cannot read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import FormTerms, GroupedLinearForm
from fairopt.compiler.small_groups import validate_group_sizes
from fairopt.data.dataset import Dataset, Feature
from fairopt.errors import SpecError
from fairopt.families.prices.family import PriceFamily
from fairopt.families.prices.heuristic_pricing import search_offsets_on_labels
from fairopt.families.prices.subproblem import deduplicate_rows
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.program import Program, Status

_HEURISTIC_NOTE = Note(
    "heuristic_search",
    t"The requirements hold on the observed labels. The score offsets were searched by the class "
    t"probabilities, and the bound is that of a rule that could see the labels; without "
    t"{Parameter('label')}, the optimum for the probabilities is exact.",
)


class ClassProbabilityFamily(PriceFamily):
    """`take_expectation` replaces the label in a term by the probabilities in `score_columns`."""

    def __init__(
        self,
        dataset: Dataset,
        action_space: ActionSpace,
        uses: tuple[str, ...],
        score_columns: Sequence[str],
        take_expectation: Callable[[Floats, Feature], FormTerms],
        min_cell: int,
    ) -> None:
        super().__init__(dataset, action_space, uses, has_intercepts=True)
        self.score_columns = score_columns
        self._take_expectation, self._min_cell = take_expectation, min_cell

    def get_visible_terms(self, form: GroupedLinearForm) -> FormTerms:
        visible: dict[Feature, Floats] = {}
        for feature, coefficients in form.terms.items():
            terms: FormTerms = {feature: coefficients}
            if len(coefficients) > 1:
                terms = self._take_expectation(coefficients, feature)
            for key, row in terms.items():
                visible[key] = visible.get(key, 0.0) + row
        return visible

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        if _needs_labels(model):
            raise SpecError(
                t"with several classes and observed labels, no LP describes the rules that do not "
                t"see the label. Leave out {Parameter('label')} for the exact model in expectation."
            )
        return super().build_compact_formulation(model)

    def solve_linear_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        if not _needs_labels(model):
            return super().solve_linear_model(model, context)
        subproblem = self.build_subproblem(model)
        for form in model.linear_forms:  # each group's offsets are tuned on its labels
            validate_group_sizes(form, self.dataset.sample_counts, self._min_cell)
        row_features, weights, order, sorted_indices = deduplicate_rows(
            subproblem.row_features, self.dataset.get_weighted_values()
        )
        subproblem = replace(subproblem, row_features=row_features, weights=weights)
        distinct_indices = np.empty_like(sorted_indices)
        distinct_indices[order] = sorted_indices
        observed = _ObservedLabels(self, model, distinct_indices)
        mixture = search_offsets_on_labels(model.program, subproblem, observed, context.backend)
        if mixture.weights is not None:
            bound = min(mixture.result.bound, self._compute_range_bound(model, context.backend))
            mixture = replace(mixture, result=replace(mixture.result, bound=bound))
        if model.is_final:
            context.add_notes([_HEURISTIC_NOTE])
        return self.build_result(mixture, subproblem, model)

    def _compute_range_bound(self, model: CompiledModel, backend: Backend) -> float:
        """Return the optimum if each linear form could take any value in its range."""
        program = model.program.copy()
        for form, variables in model.linear_forms.items():
            ranges = np.zeros((2, self.dataset.pattern_count))
            for feature, coefficients in form.terms.items():
                total = self.dataset.get_totals(feature)
                absolute = self.dataset.get_totals(feature, absolute=True)
                expanded = form.expand_to_patterns(coefficients)
                extremes = np.array([expanded.min(axis=1), expanded.max(axis=1)])
                ranges += (extremes * (absolute + total) - extremes[::-1] * (absolute - total)) / 2
            lower, upper = (
                sum_by(form.groups.pattern_groups, end * form.factor, len(variables))
                for end in ranges
            )
            program.add_rows("range", Affine.from_variables(variables), lower, upper)
        result = backend.solve_program(program)
        return result.bound if result.status is Status.OPTIMAL else np.inf


def _needs_labels(model: CompiledModel) -> bool:
    return any(len(each) > 1 for form in model.linear_forms for each in form.terms.values())


def compute_linking_values(
    forms: Sequence[GroupedLinearForm], dataset: Dataset, action_count: int, actions: Ints
) -> Floats:
    """Return the values of `forms` when each row of `dataset` gets its entry of `actions`."""
    indices = dataset.pattern_codes * action_count + actions
    size = dataset.pattern_count * action_count
    sums = {
        f: sum_by(indices, dataset.get_weighted_values(f), size).reshape(-1, action_count)
        for f in {feature for form in forms for feature in form.terms}
    }
    return np.concatenate([form.evaluate_sums(sums.__getitem__) for form in forms])


class _ObservedLabels:
    """The linear forms on the observed labels, for actions given to the deduplicated rows."""

    def __init__(
        self, family: ClassProbabilityFamily, model: CompiledModel, distinct_indices: Ints
    ) -> None:
        self._family, self._dataset, self._indices = family, family.dataset, distinct_indices
        self._action_count, self._forms = family.action_space.size, list(model.linear_forms)
        self._features = list(dict.fromkeys(f for form in self._forms for f in form.terms))

    @cached_property
    def _equivalence_codes(self) -> Ints:
        """A code per row, shared by the rows that have equal scores and equal `uses`."""
        columns = [self._dataset.get_numeric_column(name) for name in self._family.score_columns]
        columns.append(self._dataset.get_grouping(self._family.uses).row_groups.astype(np.float64))
        codes: Ints = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
        return codes

    def compute_linking_values(self, actions: Ints, /) -> Floats:
        return compute_linking_values(
            self._forms, self._dataset, self._action_count, actions[self._indices]
        )

    def compute_dual_bound(self, duals: Floats, /) -> float:
        dataset, start = self._dataset, 0
        shape = (dataset.pattern_count, self._action_count)
        by_pattern = {feature: np.zeros(shape) for feature in self._features}
        for form in self._forms:
            multipliers = duals[start + form.groups.pattern_groups] * form.factor
            start += form.groups.size
            for feature, coefficients in form.terms.items():
                by_pattern[feature] += multipliers[:, None] * form.expand_to_patterns(coefficients)
        by_row = np.zeros((dataset.row_count, self._action_count))
        for feature, values in by_pattern.items():
            weights = dataset.get_weighted_values(feature)
            by_row += values[dataset.pattern_codes] * (1.0 if weights is None else weights[:, None])
        merged = [sum_by(self._equivalence_codes, column, 0) for column in by_row.T]
        return float(np.max(merged, axis=0).sum())
