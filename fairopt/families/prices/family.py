"""The family of mixtures of score offsets: each row gets the action of highest Lagrangian value."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, compute_group_maxima, sum_by
from fairopt._util.formatting import format_list, format_number
from fairopt._util.messages import Parameter
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import FormTerms, GroupedLinearForm
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError, HeuristicSearchError, SolverError, SpecError
from fairopt.families.prices.action_scores import ALL_ROWS, OffsetGroups, OffsetLayout, OffsetTerm
from fairopt.families.prices.primal_recovery import OffsetMixture, solve_offset_mixture
from fairopt.families.prices.rule import PriceRule
from fairopt.families.prices.subproblem import LagrangianSubproblem, deduplicate_rows
from fairopt.solvers.program import Program

_MIN_WEIGHT_SHARE = 1e-8


class PriceFamily:
    """Has an offset for each group of each linear form, whose columns must be among `uses`.

    With `has_intercepts`, every action also has a constant offset, so the constant rules are in
    the family.
    """

    def __init__(
        self,
        dataset: Dataset,
        action_space: ActionSpace,
        uses: tuple[str, ...],
        has_intercepts: bool = False,
    ) -> None:
        self.dataset, self.action_space, self.uses = dataset, action_space, uses
        self._has_intercepts = has_intercepts

    def get_visible_terms(self, form: GroupedLinearForm) -> FormTerms:
        """Return the terms of `form` in the columns that a rule may read."""
        return form.terms

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        solve_linear_model = partial(self.solve_linear_model, context=context)
        try:
            return model.solve_linearized(solve_linear_model, context.deadline)
        except SolverError as error:
            cells = self.dataset.get_grouping(_list_scope_columns(model))
            weights = sum_by(cells.pattern_groups, self.dataset.get_totals(), cells.size)
            share = weights.min() / weights.sum()
            if isinstance(error, HeuristicSearchError) or share > _MIN_WEIGHT_SHARE:
                raise
            raise DataError(
                f"{cells.describe_group(weights.argmin())} has {format_number(share, 2)} of the "
                f"total weight, below the minimum of {_MIN_WEIGHT_SHARE:g} for a numerically "
                "stable dual value. Cap the weights, or merge the group with another."
            ) from error

    def solve_linear_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        subproblem = self.build_subproblem(model)
        row_features, weights, _, _ = deduplicate_rows(
            subproblem.row_features, self.dataset.get_weighted_values()
        )
        subproblem = replace(subproblem, row_features=row_features, weights=weights)
        mixture = solve_offset_mixture(
            model.program, subproblem, context.backend, allow_softmax=not model.epigraphs
        )
        return self.build_result(mixture, subproblem, model)

    def build_result(
        self, mixture: OffsetMixture, subproblem: LagrangianSubproblem, model: CompiledModel
    ) -> SearchResult:
        if mixture.offsets is None or mixture.weights is None:
            return SearchResult(mixture.result)
        costs = model.program.to_standard_form().cost[subproblem.linking_variables]
        rule = PriceRule(
            self.action_space.actions,
            {name: tuple(self.dataset.values[name]) for name in _list_scope_columns(model)},
            subproblem.row_features.layout,
            mixture.offsets,
            mixture.weights,
            mixture.tie_break,
            float(np.abs(subproblem.coefficients @ costs).max(initial=0)) or 1.0,
        )
        return SearchResult(mixture.result, rule)

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        if not model.randomize and model.program.row_count:
            raise SpecError(
                t"with several tasks or classes, no linear program describes the single offset "
                t"vectors. Leave out {Parameter('randomize', False)} to export their mixtures."
            )
        row_labels, actions = self.dataset.frame.index.tolist(), self.action_space.actions
        self.build_subproblem(model).add_compact_formulation(model.program, row_labels, actions)
        return model.program

    def _validate_model(self, model: CompiledModel) -> None:
        for form in model.linear_forms:
            if form.scope.multiplier:
                raise SpecError(
                    t"with several tasks or classes, a rule for ProxyGroups has to read their "
                    t"probabilities. Where that is lawful, list them in {Parameter('adjust_by')}."
                )
            # An offset multiplies these columns, so the rule reads them when it decides.
            for name in self.dataset.missing.keys() & set().union(*form.terms):
                rows = self.dataset.missing[name][self.dataset.pattern_codes]
                hint = "With several tasks or classes, the rule reads it. Impute the values."
                self.dataset.raise_if_invalid(name, rows, "has missing values", hint)
        if unread := [name for name in _list_scope_columns(model) if name not in self.uses]:
            raise SpecError(
                t"the spec groups or filters by {format_list(unread)}, which the rule may not "
                t"read, and a score offset by a column has to read it. Where that is lawful, "
                t"pass {Parameter('uses', [*self.uses, *unread])}; otherwise remove what needs "
                t"it, or give {Parameter('adjust_by')} numeric columns that predict it."
            )

    def build_subproblem(self, model: CompiledModel) -> LagrangianSubproblem:
        """Return the subproblem over all rows, in the order of the dataset."""
        self._validate_model(model)
        dataset, space = self.dataset, self.action_space
        offsets, variable_count = [], 0
        entries: dict[OffsetTerm, list[tuple[Ints, Floats]]] = {}
        for form in model.linear_forms:
            groups, offset = form.groups, np.zeros(dataset.pattern_count)
            conditions = form.scope.conditions + tuple(
                (name, tuple(dataset.get_present_values(name)))
                for name in form.scope.required
                if name in self.uses
            )
            offset_groups = OffsetGroups(groups.columns, conditions, tuple(groups.keys))
            factor = compute_group_maxima(groups.pattern_groups, form.factor, groups.size)
            variables = variable_count + np.arange(groups.size)
            for feature, (coefficients,) in self.get_visible_terms(form).items():
                # Subtracting the most common coefficient leaves the argmax, and a sparser rule.
                values, counts = np.unique(coefficients, return_counts=True)
                mode = values[counts.argmax()] if counts.max() > (coefficients == 0).sum() else 0.0
                if mode:
                    offset += mode * dataset.get_totals(feature) * form.factor
                for action in np.flatnonzero(coefficients != mode).tolist():
                    entry = variables, (coefficients[action] - mode) * factor
                    entries.setdefault(OffsetTerm(action, feature, offset_groups), []).append(entry)
            offsets.append(sum_by(groups.pattern_groups, offset, groups.size))
            variable_count += groups.size
        if self._has_intercepts:
            for action in range(space.size):
                entries.setdefault(OffsetTerm(action, (), ALL_ROWS), [])

        layout = OffsetLayout(tuple(entries), space.size, space.default_index, space.eligibility)
        triplets = [(np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp), np.empty(0))] + [
            (start + np.arange(len(columns)), columns, data)
            for start, term_entries in zip(layout.starts, entries.values(), strict=False)
            for columns, data in term_entries
        ]
        rows, columns, data = map(np.concatenate, zip(*triplets, strict=True))
        weights = dataset.get_weighted_values()
        return LagrangianSubproblem(
            layout.extract_features(dataset),
            np.ones(dataset.row_count) if weights is None else weights,
            model.linking_variables,
            np.concatenate(offsets),
            np.concatenate([form.scale for form in model.linear_forms]),
            sparse.csr_array((data, (rows, columns)), shape=(layout.starts[-1], variable_count)),
        )


def _list_scope_columns(model: CompiledModel) -> list[str]:
    scopes = [form.scope for form in model.linear_forms]
    names = (c for scope in scopes for c in (*scope.columns, *(c for c, _ in scope.conditions)))
    return list(dict.fromkeys(names))
