"""The calibrated guarantee: each contrast is tightened by its own bias and standard error.

Both depend on the rule, so the spec is solved again until the risk of a violation matches the
confidence. If the margins exceed a requirement's slack, the rule is mixed with constant rules.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import scipy

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list, format_number
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.family import ModelFitting, RuleFamily, SolveContext
from fairopt.compiler.problem import Problem
from fairopt.engine.generalization.contrast_errors import ContrastModel
from fairopt.engine.generalization.risk import ContrastForecast
from fairopt.engine.generalization.selection_bias import SelectionBias, estimate_selection_bias
from fairopt.engine.generalization.shrinkage import (
    combine_rules,
    find_safe_weights,
    iterate_constant_variants,
)
from fairopt.engine.generalization.tightening import (
    compute_interval_widths,
    express_objective_as_limit,
    has_ratio,
    limit_margins,
    tighten_spec,
)
from fairopt.engine.infeasibility import solve_or_explain
from fairopt.engine.optimization import solve_and_verify
from fairopt.engine.verification import VerifiedResult, create_evaluator, verify_policy
from fairopt.errors import HeuristicSearchError, Infeasible, SpecError, TimeLimit
from fairopt.rules.mixture import ConstantRule
from fairopt.rules.rule import Rule
from fairopt.spec.spec import Spec

_logger = logging.getLogger(__name__)

_MAX_ITERATIONS = 6
_MAX_RATIO_STEPS = 8
_RATIO_STEP_FACTOR = 1.5
_MARGIN_FRACTIONS = (1.0, 0.7, 0.4)
_BINDING_TOLERANCE = 0.1  # standard errors
_TARGET_RISK_FRACTION = 0.9
_MIN_RISK_FRACTION = 0.7
_LATER_TIME_FRACTION = 0.7  # of a time limit, for the solves after the first
_FROZEN_TIME_FRACTION = 0.7  # of that time, for the solves after a learner's last fit
_HINT_FACTOR = 1.2  # the errors of the looser spec's rule differ a little


@dataclass(frozen=True, eq=False)
class _Candidate:
    verified: VerifiedResult
    forecast: ContrastForecast

    @property
    def rule(self) -> Rule:
        assert isinstance(self.verified.policy, Rule)
        return self.verified.policy


class CalibratedSearch:
    """Finds a rule that violates `spec` in the population with a probability of at most `risk`."""

    def __init__(self, spec: Spec, problem: Problem, context: SolveContext, risk: float) -> None:
        self._spec, self._problem, self._context, self._risk = spec, problem, context, risk
        self._requirements = list(spec.require.values())
        self._objective_limit = express_objective_as_limit(spec)
        # The objective's contrasts come last. They share the estimates, but take none of the risk.
        self._estimated = [*self._requirements, *self._objective_limit]
        self.model = ContrastModel(problem, self._estimated)
        self._splits = np.cumsum([0, *self.model.sizes[: len(self._requirements)]])
        self._opposite = self.model.contrasts.opposite[: self._splits[-1]]
        self._bias = SelectionBias()
        # About half of the contrasts can be binding at once.
        self._typical_quantile = -scipy.special.ndtri(risk / max(len(self._opposite) / 2, 1))

    def find_rule(self) -> tuple[VerifiedResult, float | None]:
        """Return the rule, and a confidence bound on its objective if that has contrasts."""
        spec, context, deadline = self._spec, self._context, self._context.deadline
        reserved = 0.0 if np.isinf(deadline.limit) else deadline.remaining * _LATER_TIME_FRACTION
        try:
            with deadline.reserve_time(reserved):
                pilot = solve_or_explain(
                    spec, self._problem, replace(context, returns_policy=False)
                )
        except TimeLimit:
            if (constant := self._mix_constant_rules()) is None:
                raise
            return constant, self._bound_objective(constant)
        forecast = self._create_candidate(pilot).forecast
        margins = self._limit_margins(forecast, self._predict_margins(forecast, 0 * forecast.value))
        variants = [self._tighten_spec(margins), self._tighten_spec(0 * margins)]
        if isinstance(family := context.family, ModelFitting):
            # The bias is that of choosing among fixed models, so all of them are fitted first.
            with deadline.reserve_time(reserved * _FROZEN_TIME_FRACTION):
                if forecast.compute_risk() > self._risk:
                    self._solve_with_margins(margins)
            context = self._context = replace(context, family=family.freeze_models())
        deadline.stage = "estimating the selection bias"
        with deadline.reserve_time(reserved / 2):
            self._bias = estimate_selection_bias(variants, self._estimated, self._problem, context)
        candidates = self._iterate_margins(self._create_candidate(pilot))
        safe = [each.verified for each in candidates if each.forecast.compute_risk() <= self._risk]
        safe = safe or self._tighten_ratios(candidates[-1])
        if not safe:
            verified = self._shrink_rules(candidates)
        elif (verified := max(safe, key=lambda each: spec.sign * each.objective)) is pilot:
            evaluator = create_evaluator(self._problem, context, pilot.policy)
            verified = replace(pilot, evaluator=evaluator, context=context)
        return verified, self._bound_objective(verified)

    def _iterate_margins(self, pilot: _Candidate) -> list[_Candidate]:
        """Solve with the margins of the previous rule, until a rule has about the allowed risk."""
        candidates, margins, was_limited = [pilot], np.zeros(len(self._opposite)), False
        for _ in range(_MAX_ITERATIONS):
            forecast = candidates[-1].forecast
            risk = forecast.compute_risk()
            _logger.debug("calibration: largest margin %g, risk %g", margins.max(), risk)
            is_converged = len(candidates) == 1 or risk >= _MIN_RISK_FRACTION * self._risk
            if risk <= self._risk and is_converged:
                break
            required = self._predict_margins(forecast, margins)
            margins = self._limit_margins(forecast, required) if self._spec.randomize else required
            is_limited = not np.array_equal(margins, required)
            if is_limited and was_limited:
                break
            verified, margins = self._solve_with_margins(margins)
            if verified is None:
                break
            candidates.append(self._create_candidate(verified))
            was_limited = is_limited
        return candidates

    def _tighten_ratios(self, last: _Candidate) -> list[VerifiedResult]:
        """Return a safe rule with stricter limits on ratios such as precision, if one is found.

        A margin on a ratio's contrast is a number of people, which favors large selections. A small
        selection with a higher ratio can be safe where those are not.
        """
        require, shortfalls = self._spec.require, self._compute_shortfalls(last)
        amounts = {name: shortfalls[name] for name in shortfalls if has_ratio(require[name])}
        if not amounts:
            return []
        is_ratio = np.repeat([name in amounts for name in require], np.diff(self._splits))
        margins = self._predict_margins(last.forecast, -last.forecast.value)
        base = self._tighten_spec(self._limit_margins(last.forecast, margins) * ~is_ratio)
        for step in range(_MAX_RATIO_STEPS):
            verified, factor = None, _RATIO_STEP_FACTOR**step
            with suppress(HeuristicSearchError, SpecError, TimeLimit):  # an interval may be empty
                stricter = [
                    require[name].relax_by(-factor * each) for name, each in amounts.items()
                ]
                verified = solve_and_verify(base.requiring(stricter), self._problem, self._context)
            if verified is None:
                break
            candidate = self._create_candidate(verified)
            if candidate.forecast.compute_risk() <= self._risk:
                return [self._evaluate_rule(candidate.rule, True)]
        return []

    def _predict_margins(self, forecast: ContrastForecast, current_margins: Floats) -> Floats:
        slack = -forecast.value - current_margins
        is_binding = slack <= _BINDING_TOLERANCE * forecast.standard_error
        is_binding &= forecast.standard_error > 0
        target = _TARGET_RISK_FRACTION * self._risk
        return forecast.compute_margins(
            forecast.predict_quantile(target, is_binding, self._opposite)
        )

    def _forecast_contrasts(self, verified: VerifiedResult) -> ContrastForecast:
        assert isinstance(verified.policy, Rule)
        estimates = self.model.estimate_errors(
            verified.evaluator, verified.policy.uses, self._typical_quantile
        )
        # A negative estimate of the bias is often noise, so it never loosens a margin.
        return ContrastForecast(
            estimates.value,
            estimates.shift + np.maximum(self._bias.mean, 0) * estimates.standard_error,
            estimates.standard_error * np.sqrt(1 + self._bias.variance),
            self.model.contrasts.scale,
        )

    def _create_candidate(self, verified: VerifiedResult) -> _Candidate:
        forecast = self._forecast_contrasts(verified)
        return _Candidate(verified, forecast.select_contrasts(slice(self._splits[-1])))

    def _tighten_spec(self, margins: Floats) -> Spec:
        parts = np.split(margins, self._splits[1:])
        return tighten_spec(self._spec, dict(zip(self._spec.require, parts, strict=False)))

    def _limit_margins(self, forecast: ContrastForecast, margins: Floats) -> Floats:
        widths = compute_interval_widths(forecast.value, self._opposite)
        return limit_margins(margins, widths, self._opposite)

    def _solve_with_margins(self, margins: Floats) -> tuple[VerifiedResult | None, Floats]:
        """Return the best rule under `margins` or, if there is none, under a fraction of them."""
        # A rule that selects fewer people has smaller errors than the one that gave the margins.
        for fraction in _MARGIN_FRACTIONS:
            with suppress(HeuristicSearchError, TimeLimit):
                tightened = self._tighten_spec(fraction * margins)
                if verified := solve_and_verify(tightened, self._problem, self._context):
                    return verified, fraction * margins
        return None, margins

    def _evaluate_rule(self, rule: Rule, returns_policy: bool) -> VerifiedResult:
        context = replace(self._context, returns_policy=returns_policy)
        evaluator = create_evaluator(self._problem, context, rule)
        return verify_policy(self._spec, rule, evaluator, context, np.inf)

    def _find_safe_mixture(
        self, candidates: Sequence[_Candidate], family: RuleFamily | None
    ) -> VerifiedResult | None:
        """Return the best mixture of `candidates` within the allowed risk, if there is one."""
        gains = np.array([self._spec.sign * each.verified.objective for each in candidates])
        forecasts = [each.forecast for each in candidates]
        weights = find_safe_weights(forecasts, gains, self._risk, self._spec.randomize)
        if weights is None:
            return None
        rule = combine_rules([each.rule for each in candidates], weights, family)
        verified = self._evaluate_rule(rule, True)
        return verified if all(each.holds for each in verified.evaluations.values()) else None

    def _mix_constant_rules(self) -> VerifiedResult | None:
        """Return the incumbent for a search that timed out before its first rule."""
        if self._spec.decision.ranks_lists:
            return None
        space = self._problem.action_space
        rules = [ConstantRule(space.actions, each) for each in space.list_unrestricted_actions()]
        candidates = [self._create_candidate(self._evaluate_rule(r, False)) for r in rules]
        verified = self._find_safe_mixture(candidates, None) if candidates else None
        return verified and replace(verified, is_stopped=True)

    def _shrink_rules(self, fitted: Sequence[_Candidate]) -> VerifiedResult:
        """Return the best safe mixture of `fitted` and constant rules, or raise `Infeasible`."""
        spec, family, last = self._spec, self._context.family, fitted[-1]
        variants = iterate_constant_variants(last.rule, self._problem, family, spec.randomize)
        candidates = [
            *fitted,
            *(self._create_candidate(self._evaluate_rule(r, False)) for r in variants),
        ]
        shortfalls = self._compute_shortfalls(last)
        limits = [f"{name!r} by {format_number(amount, 2)}" for name, amount in shortfalls.items()]
        claim = f"with confidence {format_number(1 - self._risk)}"
        hint = f"Loosen {' and '.join(limits)}, add rows, or merge the smallest groups."
        verified = self._find_safe_mixture(candidates, family)
        if self._context.deadline.expired:  # the cause may be the timeout, not the sample size
            if verified is None:
                raise self._context.deadline.create_limit_error(
                    t"no rule that is sure to meet the requirements {claim} was found in time, "
                    t"though one may exist. Raise {Parameter('time_limit')}."
                )
            return replace(verified, is_stopped=True)
        if verified is not None:
            text = (
                f"The rows are too few for a fitted rule {claim}, so some or all decisions "
                f"follow a constant rule instead. {hint}"
            )
            self._context.add_notes([Note("constant_guarantee", text)])
            return verified
        conflict = list(shortfalls)
        raise Infeasible(
            f"no rule is sure to meet {format_list(conflict)} {claim}. {hint}", conflict
        )

    def _compute_shortfalls(self, candidate: _Candidate) -> dict[str, float]:
        """Return how much looser each requirement must be for `candidate` to be safe."""
        forecast, count = candidate.forecast, self._splits[-1]
        quantile = -scipy.special.ndtri(_TARGET_RISK_FRACTION * self._risk / count)
        coefficients = self.model.compute_slack_coefficients(candidate.verified.evaluator)[:count]
        excess = forecast.value + forecast.compute_margins(quantile)
        amounts = _HINT_FACTOR * excess / np.where(coefficients > 0, coefficients, 1)
        maxima = np.maximum.reduceat(amounts, self._splits[:-1]).tolist()
        return {
            name: each for name, each in zip(self._spec.require, maxima, strict=True) if each > 0
        }

    def _bound_objective(self, verified: VerifiedResult) -> float | None:
        if not self._objective_limit:
            return None
        forecast = self._forecast_contrasts(verified).select_contrasts(
            slice(self._splits[-1], None)
        )
        quantile = -scipy.special.ndtri(self._risk / len(forecast.value))
        return -self._spec.sign * float((forecast.value + forecast.compute_margins(quantile)).max())
