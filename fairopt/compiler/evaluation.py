"""Evaluates measures and requirements from action probabilities and the raw rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import scipy
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, compute_group_maxima
from fairopt.compiler import lazy_constraints
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.contrasts import TightenedRequirement, build_contrasts
from fairopt.compiler.disjunction import list_violated_groups
from fairopt.compiler.draw_evaluation import select_worst_case_outcomes
from fairopt.compiler.expression_visitor import ExpressionVisitor, UndefinedMeasureError
from fairopt.compiler.family import MarginFunction
from fairopt.compiler.group_limits import GroupViolation, list_group_violations, resolve_limits
from fairopt.compiler.grouped_expression import GroupedExpression, ParityComparison
from fairopt.compiler.linear_form import GroupedLinearForm, Scope
from fairopt.compiler.missing_values import count_excluded_samples
from fairopt.compiler.problem import Problem, require_draw_constraints, require_rule_constraints
from fairopt.compiler.tolerances import FEASIBILITY_TOLERANCE, MIN_DENOMINATOR
from fairopt.compiler.welfare_floor import WelfareFloor
from fairopt.errors import SolverError, SpecError
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.solvers import outer_approximation
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.welfare.nash import POSITIVITY_TOLERANCE
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.constraints import (
    DrawConstraint,
    ExPostConstraint,
    LimitConstraint,
    Requirement,
    RuleConstraint,
)
from fairopt.spec.disjunction import Disjunction
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.measures import Welfare
from fairopt.spec.requirements import Calibration, Parity
from fairopt.spec.standard_measures import LOSSES
from fairopt.spec.subgroup_fairness import SubgroupParity

_MAX_RATE_SCALE = 1.001  # a form with a larger scale is a total
_MIN_RELATIVE_SCALE = 1e-5  # smaller parts of a total are dominated by rounding error


@dataclass(frozen=True)
class ConstraintEvaluation:
    """The value of a requirement at its tightest constraint.

    `excess` is the violation relative to the measure's scale, negative if there is slack. `worst`
    names the groups that attain `value`. For a ratio of the rates of one of two actions, `action`
    is that action and `other_ratio` is the ratio for the other one. With a limit per group,
    `group_violations` has the groups that violate theirs. `missing_count` is the number of people
    whom the requirement leaves out for a missing value.
    """

    value: float
    sense: str
    limit: float
    excess: float
    scale: float = 1.0
    worst: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)
    action: object = None
    other_ratio: float = np.nan
    group_violations: Sequence[GroupViolation] = ()
    missing_count: float = 0.0

    @property
    def holds(self) -> bool:
        return bool(self.excess <= FEASIBILITY_TOLERANCE)


class RuleEvaluator(ExpressionVisitor):
    """Evaluates measures and requirements under given probabilities, from the raw columns."""

    def __init__(
        self,
        problem: Problem,
        probabilities: ActionProbabilities,
        strict: bool = True,
        backend: Backend | None = None,
        margin: MarginFunction | None = None,
    ) -> None:
        super().__init__(problem, strict, backend, margin)
        self.probabilities, self.sums = probabilities, ActionSums(problem.dataset, probabilities)
        self.scales: dict[GroupedLinearForm, Floats] = {}
        self._values: dict[GroupedLinearForm, Floats] = {}

    def compute_distribution_shares(self) -> Floats:
        """Return the share of people who get each action distribution."""
        weights: Floats = np.ones(self.dataset.pattern_count) @ self.sums.distribution_weights
        return weights / float(weights.sum())

    def evaluate_atom(self, form: GroupedLinearForm) -> Floats:
        """Return the value of the atom that `form` was compiled from, without its coefficients."""
        if form not in self._values:
            values = self.problem.evaluate_atom(form.atom, form.scope, self.sums)
            is_undefined = np.isnan(values)
            if (is_undefined == form.defined).any():
                raise SolverError(
                    f"{form.name} was compiled for other groups than those in which it is defined, "
                    "so the result is withheld. Check the data for values of extreme size."
                )
            self._values[form] = np.where(is_undefined, 0.0, values)
        return self._values[form]

    def visit_linear_form(self, form: GroupedLinearForm) -> tuple[Affine, Floats]:
        # Scale a total by the amounts that this policy assigns, so that an unassigned outlier
        # does not widen the tolerance.
        values, scale = self.evaluate_atom(form), form.scale
        if form.name in LOSSES:  # its terms are large and cancel
            scale = np.maximum(values, _MIN_RELATIVE_SCALE * scale)
        elif scale.max() > _MAX_RATE_SCALE:
            unsigned = replace(
                form, terms={f: np.abs(coefficient) for f, coefficient in form.terms.items()}
            )
            attained = unsigned.evaluate_sums(partial(self.sums.sum_by_action, absolute=True))
            scale = np.maximum.reduce(
                [attained, np.minimum(scale, 1.0), _MIN_RELATIVE_SCALE * scale]
            )
        self.scales[form] = scale
        return Affine.from_constants(values), scale

    def compute_maximum(self, name: str, value: Affine, codes: Ints, scale: Floats) -> Affine:
        return Affine.from_constants(
            np.nan_to_num(
                compute_group_maxima(codes, value.constant, len(scale)), neginf=0, posinf=np.inf
            )
        )

    def visit_divergence_term(self, name: str, p: Affine, q: Affine) -> Affine:
        return Affine.from_constants(
            outer_approximation.evaluate_terms(
                outer_approximation.PERSPECTIVE_FUNCTIONS[name], p.constant, q.constant
            )
        )

    def compute_within_group_divergence(self, scope: Scope) -> Affine:
        # Mean KL divergence = entropy of the mean distribution - mean entropy of the rows.
        groups, distributions = (
            self.dataset.get_grouping(scope.columns),
            self.probabilities.distributions,
        )
        patterns = np.flatnonzero(scope.match_patterns(self.dataset))
        grouping = sparse.csr_array(
            (np.ones(len(patterns)), (groups.pattern_groups[patterns], patterns)),
            (groups.size, self.dataset.pattern_count),
        )
        totals: Floats = np.asarray(grouping @ self.get_action_totals())
        weight = np.maximum(totals.sum(axis=1), 1e-300)
        mean_entropy = (
            grouping
            @ (self.sums.distribution_weights @ scipy.special.entr(distributions).sum(axis=1))
            / weight
        )
        return Affine.from_constants(
            np.maximum(scipy.special.entr(totals / weight[:, None]).sum(axis=1) - mean_entropy, 0)
        )

    def divide_ratio(self, expression: GroupedExpression) -> GroupedExpression:
        if expression.denominator is None:
            return expression
        denominator = expression.denominator.constant
        defined = expression.defined & (denominator > 0)
        value = Affine.from_constants(
            expression.value.constant / np.where(defined, denominator, np.inf)
        )
        return GroupedExpression(expression.groups, value, defined, expression.scale)

    def evaluate_clauses(self, requirement: Requirement) -> list[ConstraintEvaluation]:
        """Return an evaluation for each bound of each clause of `requirement`."""
        evaluations: list[ConstraintEvaluation] = []
        for clause in requirement.clauses:
            match clause:
                case ExPostConstraint():
                    for evaluator in self._iterate_draws(clause):
                        evaluations += evaluator.evaluate_clauses(clause.inner)
                case LimitConstraint():
                    evaluations += self._evaluate_bound(clause)
                case WelfareFloor():
                    loss = clause.compute_loss(self)
                    evaluations.append(ConstraintEvaluation(loss, "<=", 0.0, loss))
                case RuleConstraint():
                    problem = require_rule_constraints(self.problem, clause)
                    evaluations.append(_count_labels(problem.list_violations(clause, self.sums)))
                case DrawConstraint():
                    for evaluator in self._iterate_draws(ExPostConstraint(clause)):
                        evaluations.append(evaluator._count_violations(clause))
                case SubgroupParity():
                    evaluations.append(self._evaluate_subgroups(clause))
                case LipschitzConstraint():
                    evaluations.append(self._evaluate_pairs(clause))
                case TightenedRequirement():
                    evaluations.append(self._evaluate_tightened(clause))
                case Calibration():
                    evaluations.append(self._evaluate_calibration(clause))
                case Parity():
                    evaluations += [
                        self._evaluate_parity(clause, each)
                        for each in self.build_comparisons(clause)
                    ]
                case _:
                    raise TypeError(f"unknown requirement: {clause}")
        return evaluations

    def _iterate_draws(self, clause: ExPostConstraint) -> Iterator[RuleEvaluator]:
        """Yield an evaluator for each draw that may be the worst case for `clause`."""
        lottery = self.probabilities.joint_lottery
        if (
            lottery is None
            and self.probabilities.is_randomized[self.compute_distribution_shares() > 0].any()
        ):
            raise SpecError(
                f"probabilities alone cannot show that '{clause}' holds in every draw. Pass one "
                "draw's decisions, or check the average with fo.relax_to_expectation."
            )
        if lottery is None or len(lottery.weights) == 1:
            yield self
            return
        for draw in select_worst_case_outcomes(self.problem, clause.inner, lottery):
            evaluator = RuleEvaluator(
                self.problem,
                lottery.select_outcome(draw).compute_probabilities(self.dataset),
                self.strict,
                self.backend,
            )
            evaluator.not_covered = self.not_covered
            yield evaluator

    def get_action_totals(self) -> Floats:
        """Return the expected total weight of each action, with a row per pattern."""
        return self.sums.sum_by_action()

    def visit_welfare(self, measure: Welfare) -> GroupedExpression:
        welfare = self.build_welfare_objective(measure)
        values, value, scale = welfare.entries.constant, 0.0, 1.0
        if measure.kind == "leximin":
            value, scale = values.min(), welfare.scale[values.argmin()]
        elif welfare.is_profile:
            value = values[0] if measure.kind == "greedy" else values.sum()
            scale = max(value, 1.0)
        elif (is_positive := values > POSITIVITY_TOLERANCE * welfare.scale).any():
            value = scale = np.exp(
                np.average(np.log(values[is_positive]), weights=welfare.weights[is_positive])
            )
        return GroupedExpression(
            self.dataset.get_grouping(()),
            Affine.from_constants(value),
            np.ones(1, dtype=bool),
            np.array([scale]),
        )

    def evaluate_requirement(self, requirement: Requirement) -> ConstraintEvaluation:
        """Return the evaluation of the tightest clause of `requirement`."""
        self.not_covered = []
        evaluations = self.evaluate_clauses(requirement)
        # Clauses may differ in scale, so report the worst value among those with that limit.
        tightest = max(evaluations, key=lambda evaluation: evaluation.excess)
        same_limit = [
            r for r in evaluations if (r.sense, r.limit) == (tightest.sense, tightest.limit)
        ]
        worst = max(
            same_limit,
            key=lambda evaluation: evaluation.value * (1 if evaluation.sense == "<=" else -1),
        )
        not_covered = list(dict.fromkeys(self.not_covered))
        missing_count = count_excluded_samples(self.dataset, requirement.measures, self.label)
        return replace(
            worst, excess=tightest.excess, not_covered=not_covered, missing_count=missing_count
        )

    def _evaluate_bound(self, clause: LimitConstraint) -> list[ConstraintEvaluation]:
        expression, defined = self.visit_defined(clause.bounded_measure)
        groups, quotient = expression.groups, self.divide_ratio(expression)
        values = np.where(quotient.defined, quotient.value.constant, np.nan)
        scales = _replace_zero_scale(expression.scale)
        denominator = np.inf if expression.denominator is None else expression.denominator.constant
        lower, upper = resolve_limits(clause, groups, self.strict)
        evaluations = []
        for sense, sign, limits in ((">=", -1, lower), ("<=", 1, upper)):
            indices = defined[np.isfinite(limits[defined])]
            if not len(indices):
                continue
            violations = sign * (values - limits)
            excess = np.where(denominator < MIN_DENOMINATOR, np.inf, violations / scales)[indices]
            worst = indices[np.argmax(violations[indices])]
            is_tied = violations >= violations[worst] - FEASIBILITY_TOLERANCE * scales
            tied = indices[is_tied[indices]] if groups.columns else []
            evaluation = ConstraintEvaluation(
                float(values[worst]),
                sense,
                float(limits[worst]),
                excess.max(),
                scales[indices].max(),
                [groups.describe_group(group) for group in tied],
            )
            if clause.key_columns:
                violated = indices[excess > FEASIBILITY_TOLERANCE]
                violated = violated[np.argsort(violations[violated], kind="stable")]
                by_key = list_group_violations(clause, groups, violated, values, limits)
                evaluation = replace(evaluation, group_violations=by_key)
            evaluations.append(evaluation)
        if not evaluations:
            raise UndefinedMeasureError(
                f"{clause.measure} is undefined in every group that has a limit. Check the groups."
            )
        return evaluations

    def _count_violations(self, clause: DrawConstraint) -> ConstraintEvaluation:
        if isinstance(clause, Disjunction):
            labels = list_violated_groups(clause, self)
        else:
            labels = require_draw_constraints(self.problem, clause).list_violations(
                clause, self.sums
            )
        return _count_labels(labels)

    def _evaluate_subgroups(self, clause: SubgroupParity) -> ConstraintEvaluation:
        subgroups = lazy_constraints.measure_subgroups(clause, self)
        worst, scale = int(subgroups.gap.argmax()), subgroups.scale or 1.0
        gap = float(subgroups.gap[worst])
        excess, names = (gap - clause.within) / scale, [subgroups.describe_subgroup(worst)]
        return ConstraintEvaluation(gap, "<=", clause.within, excess, scale, names)

    def _evaluate_tightened(self, clause: TightenedRequirement) -> ConstraintEvaluation:
        contrasts = build_contrasts(self, clause.inner)
        values, scale = (
            contrasts.value.constant + clause.margins,
            _replace_zero_scale(contrasts.scale),
        )
        return ConstraintEvaluation(values.max(), "<=", 0.0, (values / scale).max(), scale.max())

    def _evaluate_pairs(self, clause: LipschitzConstraint) -> ConstraintEvaluation:
        value, _ = lazy_constraints.find_pair_violations(clause, self.problem, self.probabilities)
        return ConstraintEvaluation(value, "<=", clause.slack, value - clause.slack)

    def _evaluate_calibration(self, clause: Calibration) -> ConstraintEvaluation:
        terms = [
            (e.value.constant, s.value.constant) for e, s in self.iterate_calibration_terms(clause)
        ]
        errors, shares = np.array(terms).transpose(1, 0, 2)
        is_supported = shares > _MIN_RELATIVE_SCALE / 10
        mean_errors = np.where(is_supported, errors / np.where(is_supported, shares, 1), np.nan)[
            is_supported.any(axis=1)
        ]
        # The mean error at a rare output is ill-conditioned, so weight the excess by its share.
        if not clause.as_test:
            excess = (np.abs(errors) - clause.within * shares).max()
            return ConstraintEvaluation(
                float(np.nanmax(np.abs(mean_errors))), "<=", clause.within, excess
            )
        gaps = np.nanmax(mean_errors, axis=1) - np.nanmin(mean_errors, axis=1)
        min_shares = np.where(is_supported, shares, 1).min(axis=1)[is_supported.any(axis=1)]
        return ConstraintEvaluation(
            float(gaps.max()), "<=", clause.within, ((gaps - clause.within) * min_shares).max() / 2
        )

    def _evaluate_parity(
        self, parity: Parity, comparison: ParityComparison
    ) -> ConstraintEvaluation:
        compared = comparison.expression.select_entries(comparison.group_indices)
        if (
            compared.denominator is not None
            and compared.denominator.constant.min() < MIN_DENOMINATOR
        ):
            sense, limit = ("<=", parity.within) if parity.ratio is None else (">=", parity.ratio)
            return ConstraintEvaluation(np.nan, sense, limit, np.inf)
        values, stratum = self.divide_ratio(compared).value.constant, comparison.stratum_codes
        scale = _replace_zero_scale(comparison.scale)
        if comparison.overall is None:
            high = compute_group_maxima(stratum, values, len(scale))
            low = -compute_group_maxima(stratum, -values, len(scale))
        else:
            overall = self.divide_ratio(comparison.overall).value.constant[stratum]
            scale = scale[stratum]
            high, low = np.maximum(values, overall), np.minimum(values, overall)
        if parity.ratio is None:
            excess = (high - low - parity.within) / scale
            return ConstraintEvaluation(
                float((high - low).max()), "<=", parity.within, excess.max(), scale.max()
            )
        excess = (parity.ratio * high - low) / scale
        evaluation = ConstraintEvaluation(
            _compute_ratio(low, high, scale), ">=", parity.ratio, float(excess.max())
        )
        if (action := self._find_limited_action(parity)) is None:
            return evaluation
        return replace(
            evaluation, action=action, other_ratio=_compute_ratio(1 - high, 1 - low, scale)
        )

    def _find_limited_action(self, parity: Parity) -> object:
        """Return the action whose rate `parity` compares, if the decision has just one other."""
        measure, problem = parity.measure, self.problem
        if len(problem.action_space.actions) != 2 or not isinstance(measure, LinearStatistic):
            return None
        selector = measure.terms[0].action
        if (
            measure.terms != (Term(selector),)
            or measure.per is not ActionSelector.ANY
            or selector in (ActionSelector.VALUED, ActionSelector.EXPOSED)
        ):
            return None
        if problem.action_space.expand_parity(parity)[0] is not parity:
            return None
        mask = problem.action_space.build_mask(selector, measure, Scope())
        return problem.action_space.actions[int(mask.argmax())] if mask.sum() == 1 else None


def _count_labels(violations: list[str]) -> ConstraintEvaluation:
    return ConstraintEvaluation(len(violations), "<=", 0, len(violations), worst=violations)


def _compute_ratio(low: Floats, high: Floats, scale: Floats) -> float:
    """Return the minimum of low / high. Equal rates have a ratio of one, even if both are zero."""
    is_equal = (high - low <= 1e-13 * scale) & (low >= -1e-13 * scale)
    return float(np.where(is_equal, 1.0, low / np.where(high > 0, high, np.nan)).min())


def _replace_zero_scale(scale: Floats) -> Floats:
    return np.where(scale > 0, scale, 1.0)
