"""Tests whether a rule violates its requirements in the population that a batch comes from."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import scipy

from fairopt.compiler.contrasts import MAX_PAIRED_GROUPS, ContrastSizeError, has_contrasts
from fairopt.compiler.evaluation import ConstraintEvaluation, RuleEvaluator
from fairopt.compiler.problem import ClusteredSampling
from fairopt.engine.generalization.contrast_errors import ContrastModel
from fairopt.engine.generalization.sampling_error import Z_95, estimate_sampling_margin
from fairopt.errors import DataError, SpecError
from fairopt.spec.constraints import Requirement
from fairopt.spec.requirements import Parity
from fairopt.spec.subgroup_fairness import SubgroupParity

HOLDS, WITHIN_ERROR, BROKEN, NOT_MEASURED = (
    "holds",
    "within sampling error",
    "broken",
    "not measured",
)

_RISK = 0.05
_MAX_FIT_ERROR = 1.5  # in standard errors of the batch
_FIT_BIAS = 1.0  # in standard errors of the fit, as for a rule that cannot read the group


@dataclass(frozen=True)
class RequirementTest:
    """The `evaluation` of a requirement, and a 95% interval for its value in the population."""

    evaluation: ConstraintEvaluation
    low: float
    high: float
    verdict: str
    reason: str = ""


def run_violation_tests(
    requirements: Mapping[str, Requirement],
    evaluator: RuleEvaluator,
    fit_error: float,
) -> dict[str, RequirementTest]:
    """Test each requirement, with a family-wise false alarm rate of at most 5%.

    `fit_error` is the standard error that the rule inherits from the rows that it was solved on,
    relative to that of the batch. It is capped, so that a large batch can still show a violation.
    """
    fit_error = min(fit_error, _MAX_FIT_ERROR)
    risk = _RISK / max(1, sum(len(each.clauses) for each in requirements.values()))
    order = [HOLDS, WITHIN_ERROR, NOT_MEASURED, BROKEN]
    tests = {}
    for name, requirement in requirements.items():
        results = [_test_clause(each, evaluator, risk, fit_error) for each in requirement.clauses]
        worst = max(results, key=lambda each: (order.index(each.verdict), each.evaluation.excess))
        uncovered = [group for each in results for group in each.evaluation.not_covered]
        evaluation = replace(worst.evaluation, not_covered=list(dict.fromkeys(uncovered)))
        tests[name] = replace(worst, evaluation=evaluation)
    return tests


def _test_clause(
    clause: Requirement, evaluator: RuleEvaluator, risk: float, fit_error: float
) -> RequirementTest:
    try:
        evaluation = evaluator.evaluate_requirement(clause)
        reason = "a ratio has no denominator on these rows." if np.isnan(evaluation.value) else ""
        if np.isinf(evaluation.value) and not evaluation.holds:
            reason = "its value is infinite, since a group has a rate of 0 on these rows."
    except (DataError, SpecError) as error:
        evaluation, reason = ConstraintEvaluation(np.nan, "", np.nan, np.inf), str(error)
    if reason:
        return RequirementTest(evaluation, np.nan, np.nan, NOT_MEASURED, reason)
    sign = 1 if evaluation.sense == "<=" else -1
    model: ContrastModel | None = None
    if has_contrasts(clause) and not isinstance(evaluator.problem, ClusteredSampling):
        with suppress(ContrastSizeError):
            model = ContrastModel(evaluator.problem, [clause])
    if model is None or max(form.groups.size for form in model.forms) > MAX_PAIRED_GROUPS:
        excess = np.array([sign * (evaluation.value - evaluation.limit)])
        margin = estimate_sampling_margin(clause, evaluator)  # NaN if the rows are no sample
        shift, errors = 0 * excess, 0 * excess + (0.0 if np.isnan(margin) else margin) / Z_95
        risk /= 2
    else:
        # Each contrast, divided by its slack coefficient, is a violation in the limit's units.
        # A small cell shows few of the rule's distributions, so its range is that of all actions.
        estimates = model.estimate_errors(evaluator, None, Z_95)
        coefficients = np.maximum(model.compute_slack_coefficients(evaluator), 1e-12)
        excess, shift, errors = (
            each / coefficients
            for each in (estimates.value, estimates.shift, estimates.standard_error)
        )
    interval_quantile = -scipy.special.ndtri(_RISK / max(2, len(excess)))
    ends = [
        evaluation.value
        + sign
        * (
            (excess + np.where(side * shift > 0, shift, 0) + side * quantile * errors).max()
            - excess.max()
        )
        for side, quantile in ((-1, interval_quantile), (1, Z_95))
    ]
    low, high = float(min(ends)), float(max(ends))
    if isinstance(clause, Parity | SubgroupParity):
        low, high = max(low, 0.0), high if sign > 0 else min(high, 1.0)
    quantile = -scipy.special.ndtri(risk / len(excess)) * np.hypot(1, fit_error)
    is_significant = excess + np.minimum(shift, 0) > (quantile + _FIT_BIAS * fit_error) * errors
    verdict = HOLDS if evaluation.holds else BROKEN if is_significant.any() else WITHIN_ERROR
    return RequirementTest(evaluation, low, high, verdict)
