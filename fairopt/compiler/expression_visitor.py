"""The visitor over measure trees. Subclasses map atoms to numbers or to program variables."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Protocol, runtime_checkable

import numpy as np

from fairopt._util.arrays import Floats, Ints, compute_group_maxima, sum_by
from fairopt._util.formatting import format_list, join_phrases
from fairopt.compiler.divergences import visit_divergence
from fairopt.compiler.family import MarginFunction
from fairopt.compiler.grouped_expression import GroupedExpression, ParityComparison
from fairopt.compiler.grouped_expression import UndefinedMeasureError as UndefinedMeasureError
from fairopt.compiler.linear_form import GroupedLinearForm, Scope
from fairopt.compiler.missing_values import list_atom_columns
from fairopt.compiler.previous_actions import match_previous_actions
from fairopt.compiler.problem import FilterValidation, Problem, WelfareWeighting
from fairopt.compiler.proxy_estimation import ProxyStatistic
from fairopt.data.dataset import Conditions, Grouping
from fairopt.data.proxy_grouping import get_grouping
from fairopt.errors import SpecError
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.welfare.objective import WelfareObjective
from fairopt.spec.atoms import (
    AGENT,
    PERSON,
    Divergence,
    LinearStatistic,
    PerEntityMeasure,
    RatioMeasure,
)
from fairopt.spec.change_count import ChangeCount, other_action_count
from fairopt.spec.measures import (
    Aggregation,
    DecisionDefaultMeasure,
    ErrorMargin,
    Filter,
    GroupBy,
    GroupLimitedMeasure,
    Measure,
    Named,
    Sum,
    Welfare,
    WithPositiveActions,
)
from fairopt.spec.proxy_groups import expand_proxy_axis, find_proxy_axis
from fairopt.spec.requirements import Calibration, Parity

_GLOBAL_SCOPE = Scope()
_MAX_UNCOVERED_GROUPS = 10_000


@runtime_checkable
class EntityMeasures(Protocol):
    """A problem that defines measures with a value per entity, such as an agent's utility."""

    entity_axes: tuple[str, ...]

    def visit_entity_measure(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor, scope: Scope
    ) -> GroupedExpression: ...


class ExpressionVisitor(ABC):
    """Converts a measure to a `GroupedExpression`.

    If `strict` is true, a filter on a value that is not in the dataset is an error. `not_covered`
    collects the names of the groups in which a visited measure is undefined.
    """

    def __init__(
        self,
        problem: Problem,
        strict: bool = True,
        backend: Backend | None = None,
        margin: MarginFunction | None = None,
    ) -> None:
        self.problem, self.dataset, self.strict = problem, problem.dataset, strict
        self.backend = backend or Backend(Deadline())  # some measures require an auxiliary solve
        self.margin = margin
        self.not_covered: list[str] = []

    @property
    def label(self) -> str | None:
        """The column of observed outcomes, if the problem has one."""
        return getattr(self.problem, "label", None)

    @property
    def is_compiling_one_draw(self) -> bool:
        return False

    @abstractmethod
    def visit_linear_form(self, form: GroupedLinearForm) -> tuple[Affine, Floats]:
        """Return the value and the scale of `form` in each group."""

    @abstractmethod
    def compute_maximum(self, name: str, value: Affine, codes: Ints, scale: Floats) -> Affine:
        """Return the maximum of `value` for each code. `scale` has one entry per code."""

    def build_welfare_objective(self, measure: Welfare) -> WelfareObjective:
        expression, indices = self.visit_defined(measure.inner)
        entitlement = np.ones(len(indices))
        if isinstance(self.problem, WelfareWeighting):
            entitlement = self.problem.get_welfare_weights(measure, expression.groups)[indices]
        entries, scale = expression.value[indices], expression.scale[indices]
        if measure.kind == "leximin":
            return WelfareObjective(
                "leximin", entries * (1 / entitlement), scale / entitlement, entitlement
            )
        weights = entitlement * _get_multiplicity(expression.groups)[indices]
        return WelfareObjective(measure.kind, entries, scale, weights)

    @abstractmethod
    def visit_welfare(self, measure: Welfare) -> GroupedExpression: ...

    @abstractmethod
    def visit_divergence_term(self, name: str, p: Affine, q: Affine) -> Affine:
        """Return one action's term of the divergence `name` between `p` and `q`."""

    def cache_expression(self, value: Affine) -> Affine:
        """Return an equivalent of `value` that is cheap to reuse."""
        return value

    def compute_within_group_divergence(self, scope: Scope) -> Affine:
        """Return each group's mean KL divergence from a row's distribution to the group's."""
        raise NotImplementedError

    def compute_margins(self, measure: Measure, scope: Scope) -> GroupedExpression:
        """Return an expression whose `scale` is the margin of error of the linear `measure`."""
        assert self.margin is not None
        return ErrorBoundVisitor(self.problem, self.margin).visit_measure(measure, scope)

    def divide_ratio(self, expression: GroupedExpression) -> GroupedExpression:
        """Return `expression` divided by its denominator, if the visitor can divide."""
        return expression

    def visit_proxy_statistic(self, statistic: ProxyStatistic) -> GroupedExpression:
        return statistic.combine_forms(self.visit_linear_form)

    def visit_measure(self, measure: Measure, scope: Scope = _GLOBAL_SCOPE) -> GroupedExpression:
        match measure:
            case LinearStatistic() if axis := find_proxy_axis(scope.columns):
                return self.visit_proxy_statistic(
                    ProxyStatistic(self.problem, measure, scope, axis)
                )
            case LinearStatistic():
                form = self.problem.compile_atom(measure, scope)
                value, scale = self.visit_linear_form(form)
                return GroupedExpression(form.groups, value, form.defined, scale)
            case RatioMeasure():
                scope = scope.add_required(list_atom_columns(measure.numerator, self.label))
                numerator, denominator = (
                    self.visit_measure(part, scope) for part in measure.children
                )
                ones = np.ones(numerator.groups.size)
                return GroupedExpression(
                    numerator.groups,
                    numerator.value,
                    denominator.defined & (denominator.scale > 0),
                    ones,
                    denominator.value,
                )
            case PerEntityMeasure():
                return self._visit_entity_measure(measure, scope)
            case ChangeCount():
                return self._visit_change_count(measure, scope)
            case Divergence():
                measure.reject_proxy_groups(scope.columns)
                value, defined = visit_divergence(measure, self, scope)
                return GroupedExpression(
                    self.dataset.get_grouping(scope.columns), value, defined, np.ones(len(defined))
                )
            case Welfare():
                return self.visit_welfare(measure)
            case ErrorMargin():
                margins = self.compute_margins(measure.inner, scope)
                return replace(
                    margins, value=Affine.from_constants(margins.scale), scale=0 * margins.scale
                )
            case DecisionDefaultMeasure():
                return self.visit_measure(
                    self.problem.action_space.default_measures.get(measure.name, measure.inner),
                    scope,
                )
            case WithPositiveActions():
                return self.visit_measure(measure.inner, replace(scope, selected=measure.actions))
            case Named() | GroupLimitedMeasure():
                return self.visit_measure(measure.inner, scope)
            case Filter():
                if self.strict:
                    self._validate_conditions(measure.conditions)
                return self.visit_measure(measure.inner, scope.add_conditions(measure.conditions))
            case GroupBy():
                return self.visit_measure(measure.inner, scope.add_columns(measure.columns))
            case Sum():
                return self._visit_sum(measure, scope)
            case Aggregation():
                return self._visit_aggregation(measure, scope)
        raise TypeError(f"unknown measure: {measure}")

    def _visit_entity_measure(self, measure: PerEntityMeasure, scope: Scope) -> GroupedExpression:
        problem = self.problem
        if isinstance(problem, EntityMeasures) and measure.axis in problem.entity_axes:
            return problem.visit_entity_measure(measure, self, scope)
        decision = {AGENT: "a Division", PERSON: "a Selection"}.get(measure.axis, "an Assignment")
        raise SpecError(f"{measure} is a measure of {decision}, and this decision is not one.")

    def _visit_change_count(self, measure: ChangeCount, scope: Scope) -> GroupedExpression:
        """Add up, for each previous action, the rows that had it and get another."""
        spellings = match_previous_actions(self.dataset, measure.column, self.problem.action_space)
        first, *others = parts = [
            self.visit_measure(
                other_action_count,
                replace(scope, selected=(action,)).add_conditions(((measure.column, values),)),
            )
            for action, values in spellings.items()
        ]
        return GroupedExpression(
            first.groups,
            sum((part.value for part in others), first.value),
            np.logical_or.reduce([part.defined for part in parts]),
            np.add.reduce([part.scale for part in parts]),
        )

    def _validate_conditions(self, conditions: Conditions) -> None:
        if isinstance(self.problem, FilterValidation):
            self.problem.validate_conditions(conditions)
        else:
            self.dataset.require_values(conditions)

    def _visit_sum(self, measure: Sum, scope: Scope) -> GroupedExpression:
        terms = [(factor, self.visit_measure(part, scope)) for factor, part in measure.terms]
        groups = get_grouping(self.dataset, scope.add_columns(measure.axes).columns)
        terms = [(factor, expression.broadcast_to(groups)) for factor, expression in terms]
        if len(terms) > 1:
            terms = [(factor, self.divide_ratio(expression)) for factor, expression in terms]
        denominator = terms[0][1].denominator
        one = Affine.from_constants(1.0) if denominator is None else denominator
        return GroupedExpression(
            groups,
            sum(
                (expression.value * factor for factor, expression in terms), one * measure.constant
            ),
            np.logical_and.reduce([expression.defined for _, expression in terms]),
            np.add.reduce([expression.scale * abs(factor) for factor, expression in terms]),
            denominator,
        )

    def _visit_aggregation(self, measure: Aggregation, scope: Scope) -> GroupedExpression:
        inner = self.divide_ratio(self.visit_measure(measure.inner, scope))
        groups = get_grouping(self.dataset, scope.columns)
        indices = self.find_covered_groups(measure.inner, inner, scope)
        codes, estimator_count = inner.groups.split_by_estimator(groups)
        value, codes, size = inner.value[indices], codes[indices], groups.size * estimator_count
        defined = np.bincount(codes, minlength=size) >= (2 if measure.operation == "gap" else 1)
        if measure.operation in ("sum", "mean"):
            if estimator_count > 1:
                raise SpecError(
                    f"{measure} has a value per estimator of the ProxyGroups. Use .min(), .max() "
                    "or .gap(), which take the less favourable one."
                )
            multiplicity = _get_multiplicity(inner.groups)[indices]
            if measure.operation == "mean":
                multiplicity = multiplicity / sum_by(codes, multiplicity, groups.size)[codes]
            scale = sum_by(codes, inner.scale[indices] * multiplicity, groups.size)
            return GroupedExpression(
                groups, (value * multiplicity).sum_by(codes, groups.size), defined, scale
            )
        scale = np.maximum(compute_group_maxima(codes, inner.scale[indices], size), 0)
        result = Affine.from_constants(np.zeros(size))
        if measure.operation != "min":
            result += self.compute_maximum(f"highest {measure.inner}", value, codes, scale)
        if measure.operation != "max":
            lowest = -self.compute_maximum(f"minus lowest {measure.inner}", -value, codes, scale)
            result += lowest if measure.operation == "min" else -lowest
        if estimator_count > 1:  # the less favourable of the estimators
            sign, codes = -1 if measure.operation == "min" else 1, np.flatnonzero(defined)
            scale = scale.reshape(groups.size, -1).max(axis=1)
            defined = defined.reshape(groups.size, -1).any(axis=1)
            value, codes = result[codes] * sign, codes // estimator_count
            result = self.compute_maximum(str(measure), value, codes, scale) * sign
        return GroupedExpression(groups, result, defined, scale)

    def find_covered_groups(
        self, measure: Measure, expression: GroupedExpression, scope: Scope = _GLOBAL_SCOPE
    ) -> Ints:
        """Return the groups in which `expression` is defined. Add the others to `not_covered`."""
        groups = expression.groups
        filters = [
            c
            for part in measure.iterate_nodes()
            if isinstance(part, Filter)
            for c in part.conditions
        ]
        # A filter on a measure per agent or person selects whole groups, whatever its column.
        is_per_entity = any(
            isinstance(part, PerEntityMeasure) and part.axis in groups.columns
            for part in measure.iterate_nodes()
        )
        conditions = scope.conditions + tuple(
            c for c in filters if is_per_entity or c[0] in groups.columns
        )
        is_covered = Scope(groups.columns, conditions).match_patterns(groups.dataset)
        in_scope = groups.match_groups(is_covered)
        self.not_covered += map(
            groups.describe_group, np.flatnonzero(in_scope & ~expression.defined)
        )
        return np.flatnonzero(expression.defined)

    def visit_defined(
        self, measure: Measure, scope: Scope = _GLOBAL_SCOPE
    ) -> tuple[GroupedExpression, Ints]:
        """Return `measure` and the groups in which it is defined. Raise an error if none."""
        expression = self.visit_measure(measure, scope)
        if not expression.defined.any():
            raise UndefinedMeasureError(
                f"{measure} is undefined on these data: its population is empty, or there are "
                "fewer than two groups to compare. Check the labels and the groups."
            )
        return expression, self.find_covered_groups(measure, expression)

    def iterate_calibration_terms(
        self, clause: Calibration
    ) -> Iterator[tuple[GroupedExpression, GroupedExpression]]:
        """Yield, for each action, every group's calibration error and share of rows."""
        for action in self.problem.action_space.actions:
            scope = Scope(selected=(action,))
            yield (
                self.visit_measure(clause.measures[0], scope),
                self.visit_measure(clause.measures[1], scope),
            )

    def build_comparisons(self, parity: Parity) -> list[ParityComparison]:
        """Return the comparison for `parity`, or one per action if it is one-vs-rest."""
        expanded = self.problem.action_space.expand_parity(parity)
        if expanded[0] is parity:
            return [self._build_comparison(parity)]
        comparisons, errors = [], []
        for action, each in zip(self.problem.action_space.one_vs_rest, expanded, strict=True):
            start = len(self.not_covered)
            try:
                comparisons.append(self._build_comparison(each))
            except UndefinedMeasureError as error:
                errors.append(error)
                self.not_covered[start:] = ["all groups"]
            self.not_covered[start:] = [f"{action}: {group}" for group in self.not_covered[start:]]
        if not comparisons:
            raise errors[0]
        return comparisons

    def _build_comparison(self, parity: Parity) -> ParityComparison:
        expression = self.visit_measure(parity.measures[0])
        strata = self.dataset.get_grouping(parity.given)
        stratum, estimator_count = expression.groups.split_by_estimator(strata)
        indices = self.find_covered_groups(parity.measure, expression)
        is_compared = np.bincount(stratum[indices], minlength=strata.size * estimator_count) > 1
        if not is_compared.any():
            raise UndefinedMeasureError(self._describe_empty_comparison(parity, expression))
        if parity.given and estimator_count == 1:
            self._record_absent_groups(parity, expression.groups, strata)
        indices = indices[is_compared[stratum[indices]]]
        overall = None
        if parity.against == "overall":
            scope = Scope(parity.given, required=expand_proxy_axis(parity.by))
            compared_strata = np.flatnonzero(is_compared) // estimator_count
            overall = self.visit_measure(parity.measure, scope).select_entries(compared_strata)
        stratum_codes = (np.cumsum(is_compared) - 1)[stratum[indices]]
        return ParityComparison(expression, indices, stratum_codes, int(is_compared.sum()), overall)

    def _record_absent_groups(self, parity: Parity, present: Grouping, strata: Grouping) -> None:
        groups = self.dataset.get_grouping(parity.by)
        present_pairs = set(
            zip(
                present.map_to_coarser(strata).tolist(),
                present.map_to_coarser(groups).tolist(),
                strict=True,
            )
        )
        for stratum, group in product(strata.list_complete_groups(), groups.list_complete_groups()):
            if len(self.not_covered) >= _MAX_UNCOVERED_GROUPS:
                return
            if (stratum, group) not in present_pairs:
                key = strata.keys[stratum] + groups.keys[group]
                self.not_covered.append(present.describe_key(key))

    def _describe_empty_comparison(self, parity: Parity, expression: GroupedExpression) -> str:
        groups = get_grouping(self.dataset, parity.by)
        if len(complete := groups.list_complete_groups()) < 2:
            name = groups.describe_group(complete[0] if complete else 0)
            cause = f"everyone is in one group ({name}) of {format_list(parity.by)}"
            return f"{parity} has nothing to compare: {cause}. Include rows from other groups."
        empty = [g for g in expression.groups.list_complete_groups() if not expression.defined[g]]
        if not empty:
            cause = f"no stratum of {format_list(parity.given)} holds two groups"
            return f"{parity} has nothing to compare: {cause}. Use coarser strata."
        undefined = join_phrases(map(expression.groups.describe_group, empty))
        return (
            f"{parity} has nothing to compare: the measure's population is empty in "
            f"{undefined}. Add such rows, or choose a definition that does not need them."
        )


def _get_multiplicity(groups: Grouping) -> Floats:
    """Return how many entries each group stands for: identical people are merged into one."""
    if PERSON not in groups.columns:
        return np.ones(groups.size)
    return sum_by(groups.pattern_groups, groups.dataset.get_totals(), groups.size)


class LinearVisitor(ExpressionVisitor):
    """A visitor for which only the linear parts of a measure have values."""

    def compute_maximum(self, name: str, value: Affine, codes: Ints, scale: Floats) -> Affine:
        return Affine.from_constants(np.zeros(len(scale)))

    def visit_divergence_term(self, name: str, p: Affine, q: Affine) -> Affine:
        return p

    def visit_welfare(self, measure: Welfare) -> GroupedExpression:
        raise SpecError(f"there is no margin of error for {measure}.")


class FormIndexer(LinearVisitor):
    """Numbers the groups of each visited form, so that a measure is affine in those numbers."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, strict=False)
        self.variables: dict[GroupedLinearForm, Ints] = {}
        self.variable_count = 0

    def visit_linear_form(self, form: GroupedLinearForm) -> tuple[Affine, Floats]:
        if form not in self.variables:
            self.variables[form] = self.variable_count + np.arange(form.groups.size)
            self.variable_count += form.groups.size
        return Affine.from_variables(self.variables[form]), form.scale


class ErrorBoundVisitor(LinearVisitor):
    """Propagates margins of error: each linear form has value zero and its margin as `scale`.

    Scales add over sums and take the maximum over groups, as margins do.
    """

    def __init__(self, problem: Problem, margin: MarginFunction) -> None:
        super().__init__(problem, strict=False, margin=margin)
        self._get_margin = margin

    def visit_proxy_statistic(self, statistic: ProxyStatistic) -> GroupedExpression:
        return statistic.scale_margins(self._get_margin(statistic.pooled_form))

    def visit_linear_form(self, form: GroupedLinearForm) -> tuple[Affine, Floats]:
        zeros = Affine.from_constants(np.zeros(form.groups.size))
        return zeros, self._get_margin(form) * form.defined
