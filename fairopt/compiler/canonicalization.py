"""Compiles an objective and requirements to a program, with rows named by requirement."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.messages import Note
from fairopt.compiler import lazy_constraints
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.compiler.contrasts import TightenedRequirement, build_contrasts
from fairopt.compiler.disjunction import Maximum, compile_disjunction
from fairopt.compiler.expression_visitor import ExpressionVisitor, UndefinedMeasureError
from fairopt.compiler.family import ExplicitVariables, RowProbabilities, SolveContext
from fairopt.compiler.group_limits import resolve_limits
from fairopt.compiler.grouped_expression import GroupedExpression, ParityComparison
from fairopt.compiler.linear_form import GroupedLinearForm, Scope
from fairopt.compiler.problem import Problem, require_draw_constraints
from fairopt.compiler.welfare_floor import WelfareFloor
from fairopt.data.dataset import Grouping
from fairopt.errors import DataError
from fairopt.solvers.affine import Affine
from fairopt.solvers.bilinear_relaxation import RatioConstraints
from fairopt.solvers.lazy_rows import LazyRows
from fairopt.solvers.outer_approximation import PERSPECTIVE_FUNCTIONS, TERM_UNIT, EpigraphConstraint
from fairopt.solvers.program import Labels, NamedRange, Program, SolveResult
from fairopt.solvers.welfare.objective import WelfareObjective
from fairopt.spec.atoms import Divergence, find_ratio_measure
from fairopt.spec.constraints import (
    AllOf,
    DrawConstraint,
    ExPostConstraint,
    LimitConstraint,
    Requirement,
    RuleConstraint,
)
from fairopt.spec.disjunction import Disjunction
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.requirements import Calibration, Parity
from fairopt.spec.subgroup_fairness import SubgroupParity

_MAX_LEVELS = 8
_ONE = Affine.from_constants(1.0)


@dataclass(frozen=True, eq=False)
class ElasticConstraint:
    """Rows whose bounds widen by `slack_coefficient` per unit of relaxation of `requirement`."""

    requirement: str
    block: NamedRange
    slack_coefficient: Affine
    relaxes_lower_bound: bool


class Compiler(ExpressionVisitor):
    """Builds one program, or extends `program`.

    The requirement named `elastic` is relaxed by the variable `slack`, which is minimized unless an
    objective is set. If `randomize` is false, the program describes one deterministic outcome, so
    ex-post constraints become ordinary rows.
    """

    def __init__(
        self,
        problem: Problem,
        context: SolveContext,
        requirements: Mapping[str, Requirement],
        randomize: bool,
        elastic: str | None = None,
        program: Program | None = None,
    ) -> None:
        super().__init__(problem, backend=context.backend, margin=context.margin)
        self.context, self._randomize = context, randomize
        self._variables = context.family if isinstance(context.family, ExplicitVariables) else None
        self.program = program or (
            self._variables.create_program() if self._variables else Program()
        )
        self._welfare: WelfareObjective | None = None
        self._epigraphs: list[EpigraphConstraint] = []
        self._ratios: list[RatioConstraints] = []
        self._deferred: dict[str, list[Requirement]] = {}
        self._form_variables: dict[GroupedLinearForm, Ints] = {}
        self._elastic_constraints: list[ElasticConstraint] = []
        self._requirement_name, self._elastic = "", elastic
        self.slack: Affine | None = None
        self.maxima: list[Maximum] = []
        self.lazy_rows: list[LazyRows] = []
        for self._requirement_name, requirement in requirements.items():
            try:
                for clause in requirement.clauses:
                    self._compile_clause(clause)
            except UndefinedMeasureError as error:
                raise UndefinedMeasureError(f"in {self._requirement_name!r}, {error}") from None

    @property
    def is_compiling_one_draw(self) -> bool:
        return not self._randomize

    def set_objective(self, measure: Measure, sign: int) -> CompiledModel:
        self.program.objective = self.visit_defined(measure)[0].value * sign
        return replace(self.build_model(), objective=measure)

    def build_model(self) -> CompiledModel:
        deferred: dict[str, Requirement]
        deferred = {name: AllOf(name, tuple(clauses)) for name, clauses in self._deferred.items()}
        return CompiledModel(
            self.program,
            self._form_variables,
            self._welfare,
            deferred,
            self._epigraphs,
            self._ratios,
            self._randomize,
            lazy_rows=self.lazy_rows,
        )

    def visit_welfare(self, measure: Welfare) -> GroupedExpression:
        self._welfare = self.build_welfare_objective(measure)
        return GroupedExpression(
            self.dataset.get_grouping(()),
            Affine.from_constants(0.0),
            np.ones(1, dtype=bool),
            np.ones(1),
        )

    def compute_shadow_prices(self, result: SolveResult) -> dict[str, float]:
        """Return the gain in the objective per unit of relaxation of each requirement."""
        prices: dict[str, float] = {}
        if result.duals is not None and result.values is not None:
            for rows in self._elastic_constraints:
                duals = result.duals[rows.block.span]
                gains = np.abs(duals) if rows.relaxes_lower_bound else np.maximum(duals, 0)
                price = float(
                    (gains * np.abs(rows.slack_coefficient.evaluate_at(result.values))).sum()
                )
                prices[rows.requirement] = prices.get(rows.requirement, 0.0) + price
        return prices

    def visit_linear_form(self, form: GroupedLinearForm) -> tuple[Affine, Floats]:
        scale = self.context.scaling.get(form, form.scale)
        if self._variables is not None:
            return self._variables.express_linear_form(form), scale
        if form not in self._form_variables:
            groups = form.groups
            qualifiers = [f"where {c} {' or '.join(map(str, v))}" for c, v in form.scope.conditions]
            qualifiers += [f"weighted by {column}" for column in form.scope.multiplier]
            if form.scope.selected:
                first, *others = form.scope.selected
                qualifiers.insert(0, f"of {first}" + (f" to {others[-1]}" if others else ""))
            name = " ".join(
                [form.name, *(["by", *groups.columns] if groups.columns else []), *qualifiers]
            )
            self._form_variables[form] = self.program.add_variables(
                name, groups.size, unit=scale, labels=_create_labels(groups, np.arange(groups.size))
            )
        return Affine.from_variables(self._form_variables[form]), scale

    def compute_maximum(self, name: str, value: Affine, codes: Ints, scale: Floats) -> Affine:
        # The epigraph form is exact, because the spec's curvature has been validated.
        upper_bound = self._add_variables(name, scale)
        self.program.add_rows(f"{name} epigraph", value - upper_bound[codes], upper=0)
        self.maxima.append(Maximum(upper_bound.variables.ravel(), value, codes))
        return upper_bound

    def visit_divergence_term(self, name: str, p: Affine, q: Affine) -> Affine:
        upper_bound = Affine.from_variables(
            self.program.add_variables(name, len(p), lower=0, unit=TERM_UNIT)
        )
        self._epigraphs.append(EpigraphConstraint(PERSPECTIVE_FUNCTIONS[name], p, q, upper_bound))
        return upper_bound

    def cache_expression(self, value: Affine) -> Affine:
        copy = self._add_variables("mean", np.ones(len(value)))
        self.program.add_rows("mean", copy - value, 0, 0)
        return copy

    def _add_variables(self, name: str, scale: Floats) -> Affine:
        return Affine.from_variables(self.program.add_variables(name, len(scale), unit=scale))

    def _compile_clause(self, clause: Requirement) -> None:
        match clause:
            case ExPostConstraint() if not self._randomize:
                self._compile_clause(clause.inner)
            case ExPostConstraint():
                self._deferred.setdefault(self._requirement_name, []).append(clause.inner)
            case RuleConstraint():
                self._deferred.setdefault(self._requirement_name, []).append(clause)
            case LimitConstraint():
                self._compile_bound(clause)
            case WelfareFloor():
                clause.add_rows(self.program, self)
            case Disjunction():
                compile_disjunction(clause, self._requirement_name, self, self.program, self.maxima)
            case DrawConstraint():
                problem = require_draw_constraints(self.problem, clause)
                problem.compile_draw_constraint(clause, self.program, self._requirement_name)
            case SubgroupParity():
                self._compile_subgroups(clause)
            case LipschitzConstraint():
                self._compile_pairs(clause)
            case TightenedRequirement():
                contrasts = build_contrasts(self, clause.inner)
                self._add_requirement_rows(
                    contrasts.value,
                    None,
                    -clause.margins,
                    None,
                    contrasts.scale,
                    contrasts.slack_coefficient,
                )
            case Calibration():
                self._compile_calibration(clause)
            case Parity():
                for comparison in self.build_comparisons(clause):
                    self._compile_parity(clause, comparison)
            case _:
                raise TypeError(f"unknown requirement: {clause}")

    def _compile_bound(self, clause: LimitConstraint) -> None:
        measure = clause.bounded_measure
        if (
            isinstance(measure, Divergence)
            and clause.high == 0
            and self._requirement_name != self._elastic
        ):
            measure = replace(measure, kind="total_variation")  # same zero set, but linear
        expression, indices = self.visit_defined(measure)
        lower, upper = resolve_limits(clause, expression.groups)
        indices = indices[np.isfinite(lower[indices]) | np.isfinite(upper[indices])]
        lower, upper = lower[indices], upper[indices]
        value, labels = expression.value[indices], _create_labels(expression.groups, indices)
        if expression.denominator is None:
            if clause.key_columns and self._requirement_name == self._elastic:
                value = self._add_group_slacks(value, expression.scale[indices])
                self.program.add_rows(self._requirement_name, value, lower, upper)
            else:
                minimums = None if clause.low is None else lower
                maximums = None if clause.high is None else upper
                self._add_requirement_rows(value, minimums, maximums, labels, expression.scale)
            return
        denominator = expression.denominator[indices]
        self.program.add_rows(
            f"{self._requirement_name} denominator", denominator, lower=1, labels=labels
        )
        for limits, low, high in ((lower, 0, None), (upper, None, 0)):
            if len(rows := np.flatnonzero(np.isfinite(limits))):
                body = value[rows] - denominator[rows] * limits[rows]
                labels = _create_labels(expression.groups, indices[rows])
                self._add_requirement_rows(
                    body, low, high, labels, expression.scale, denominator[rows]
                )

    def _add_group_slacks(self, value: Affine, scale: Floats) -> Affine:
        """Return `value` plus a slack per entry, whose sum of absolute values is minimized."""
        increase, decrease = (
            Affine.from_variables(self.program.add_variables(name, len(value), 0, unit=scale))
            for name in ("increase", "decrease")
        )
        self.program.objective -= (increase + decrease).sum_entries()
        return value + increase - decrease

    def _compile_subgroups(self, clause: SubgroupParity) -> None:
        scope = Scope(required=clause.over)
        overall, _ = self.visit_defined(clause.measure, scope)
        level = self._add_variables(f"{self._requirement_name} level", overall.scale)
        self.program.add_rows(f"{self._requirement_name} overall", level - overall.value, 0, 0)
        for conditions in lazy_constraints.get_active_subgroups(clause, self.context):
            subgroup = self.visit_measure(clause.measure, scope.add_conditions(conditions))
            self._add_requirement_rows(
                subgroup.value - level, -clause.within, clause.within, None, overall.scale
            )

    def _compile_pairs(self, clause: LipschitzConstraint) -> None:
        pairs_by_mask: dict[bytes, list[tuple[int, int, float]]] = {}
        for (first, second, mask), distance in lazy_constraints.get_active_pairs(
            clause, self.context
        ).items():
            pairs_by_mask.setdefault(mask, []).append((first, second, distance))
        for mask, pairs in pairs_by_mask.items():
            firsts, seconds, distances = map(np.array, zip(*pairs, strict=True))
            family = self.context.family
            assert isinstance(family, RowProbabilities)
            one, other = (
                family.express_probability(np.frombuffer(mask), rows) for rows in (firsts, seconds)
            )
            limit = distances + clause.slack
            self._add_requirement_rows(one - other, -limit, limit, None, np.ones(1))

    def _compile_calibration(self, clause: Calibration) -> None:
        within = clause.within / 2 if clause.as_test else clause.within
        if clause.as_test:
            text = "Test fairness is enforced by calibration to half its limit, which is stricter."
            self.context.add_notes([Note("stricter_calibration", text)])
        for error, share in self.iterate_calibration_terms(clause):
            labels = _create_labels(error.groups, np.arange(error.groups.size))
            slack_coefficient = share.value * (0.5 if clause.as_test else 1.0)
            self._add_requirement_rows(
                error.value + share.value * within, 0, None, labels, share.scale, slack_coefficient
            )
            self._add_requirement_rows(
                error.value - share.value * within, None, 0, labels, share.scale, slack_coefficient
            )

    def _compile_parity(self, parity: Parity, comparison: ParityComparison) -> None:
        if comparison.expression.denominator is not None:
            self._compile_ratio_parity(parity, comparison)
            return
        # One level variable per stratum needs O(n) rows, where all pairs would need O(n^2).
        level = self._add_variables(f"{self._requirement_name} level", comparison.scale)
        if comparison.overall is not None:
            self.program.add_rows(
                f"{self._requirement_name} overall", level - comparison.overall.value, 0, 0
            )
        value, level = comparison.value, level[comparison.stratum_codes]
        labels = _create_labels(comparison.expression.groups, comparison.group_indices)
        scale = comparison.scale
        if parity.ratio is None:
            # Between groups, the level is the minimum, so only the upper bound is relaxable.
            is_against_overall = comparison.overall is not None
            low = -parity.within if is_against_overall else 0
            self._add_requirement_rows(
                value - level,
                low,
                parity.within,
                labels,
                scale,
                relaxes_lower_bound=is_against_overall,
            )
            return
        self._add_requirement_rows(value - level * parity.ratio, 0, None, labels, scale, level)
        if comparison.overall is None:
            self.program.add_rows(
                f"{self._requirement_name} highest", value - level, upper=0, labels=labels
            )
        else:
            self._add_requirement_rows(level - value * parity.ratio, 0, None, labels, scale, value)

    def _compile_ratio_parity(self, parity: Parity, comparison: ParityComparison) -> None:
        compared = comparison.expression.select_entries(comparison.group_indices)
        ratio_measure = find_ratio_measure(parity.measure)
        assert compared.denominator is not None
        assert ratio_measure is not None
        labels = _create_labels(comparison.expression.groups, comparison.group_indices)
        self.program.add_rows(
            f"{self._requirement_name} denominator", compared.denominator, lower=1, labels=labels
        )
        if parity.ratio == 0:
            return
        if (
            comparison.stratum_count + sum(int(r.level_indices.max()) + 1 for r in self._ratios)
            > _MAX_LEVELS
        ):
            raise DataError(
                f"parities of ratios need a level for each stratum, task or class, and the search "
                f"is exponential in their number, so the limit is {_MAX_LEVELS}. Use fewer strata."
            )
        is_against_overall = comparison.overall is not None
        sample_count = float(self.dataset.sample_counts.sum())
        low, high = (-parity.within * is_against_overall, 1.0), (parity.within, 1.0)
        if parity.ratio is not None:
            low, high = (0.0, parity.ratio), (0.0, 1 / parity.ratio if is_against_overall else 1.0)
        value, divisor, level = compared.value, compared.denominator, comparison.stratum_codes
        lows, highs = np.tile(low, (len(level), 1)), np.tile(high, (len(level), 1))
        if comparison.overall is not None and comparison.overall.denominator is not None:
            value = value.append_entries(comparison.overall.value)
            divisor = divisor.append_entries(comparison.overall.denominator)
            level = np.append(level, np.arange(comparison.stratum_count))
            equality = np.tile((0.0, 1.0), (comparison.stratum_count, 1))
            lows, highs = np.vstack([lows, equality]), np.vstack([highs, equality])
        max_values = np.zeros(self.program.column_count)
        for form, variables in self._form_variables.items():
            max_values[variables] = form.scale
        # A least-squares estimate has negative coefficients.
        entries, columns, coefficients = divisor.get_triplets()
        max_divisors = divisor.constant + sum_by(
            entries, np.abs(coefficients) * max_values[columns], len(divisor)
        )
        max_level = 1.0 if ratio_measure.is_proportion else sample_count
        self._ratios.append(
            RatioConstraints(value, divisor, max_divisors, level, lows, highs, max_level)
        )

    def _add_requirement_rows(
        self,
        body: Affine,
        low: Floats | float | None,
        high: Floats | float | None,
        labels: Labels | None,
        scale: Floats,
        slack_coefficient: Affine = _ONE,
        relaxes_lower_bound: bool = True,
    ) -> None:
        lower, upper = -np.inf if low is None else low, np.inf if high is None else high
        if self._requirement_name != self._elastic:
            # After rescaling, cap the row's unit so that an outlier cannot widen its tolerance.
            max_unit = (
                float(scale.max()) if self.context.scaling and slack_coefficient is _ONE else np.inf
            )
            block = self.program.add_rows(
                self._requirement_name, body, lower, upper, labels, max_unit or np.inf
            )
            self._elastic_constraints.append(
                ElasticConstraint(
                    self._requirement_name, block, slack_coefficient, relaxes_lower_bound
                )
            )
            return
        if self.slack is None:
            amount = self.program.add_variables("relaxation", 1, lower=0, unit=float(scale.max()))
            self.slack = Affine.from_variables(amount)
            self.program.objective -= self.slack
        if low is not None:
            self.program.add_rows(
                self._requirement_name, body + self.slack * float(relaxes_lower_bound), lower=low
            )
        if high is not None:
            self.program.add_rows(self._requirement_name, body - self.slack, upper=high)


def _create_labels(groups: Grouping, indices: Ints) -> Labels:
    return lambda: [groups.describe_group(index) for index in indices]
