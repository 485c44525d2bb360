"""Rounds the payments of a verified optimum to cents, and verifies the rounded policy."""

from dataclasses import dataclass, field, replace

import numpy as np

from fairopt._util.formatting import format_amount
from fairopt._util.messages import Note
from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.compiler.family import PaymentRounding
from fairopt.compiler.tolerances import ROUNDING_ABSOLUTE_TOLERANCE, ROUNDING_RELATIVE_TOLERANCE
from fairopt.engine.verification import VerifiedResult, create_evaluator
from fairopt.spec.spec import Spec


@dataclass(frozen=True, eq=False)
class RoundingResult:
    """`verified` has the rounded policy and its evaluations, but the exact objective and bound.

    `tolerances` has the largest violation of each requirement that is due to numerical error or
    to the rounding.
    """

    verified: VerifiedResult
    notes: list[str] = field(default_factory=list)
    tolerances: dict[str, float] = field(default_factory=dict)


def _compute_violation(evaluation: ConstraintEvaluation) -> float:
    return max((evaluation.value - evaluation.limit) * (1 if evaluation.sense == "<=" else -1), 0.0)


def apply_tolerances(
    evaluations: dict[str, ConstraintEvaluation], tolerances: dict[str, float]
) -> dict[str, ConstraintEvaluation]:
    """Judge by the absolute `tolerances`, where given. A relative tolerance can exceed a cent."""
    return evaluations | {
        name: replace(each, excess=0.0 if _compute_violation(each) <= tolerances[name] else np.inf)
        for name, each in evaluations.items()
        if name in tolerances
    }


def round_payments(spec: Spec, exact: VerifiedResult) -> RoundingResult:
    """Return the first rounding that meets every requirement, or else the least violating one."""
    problem, family = exact.evaluator.problem, exact.context.family
    if not isinstance(family, PaymentRounding):
        return RoundingResult(exact)
    tolerances = {
        name: _compute_violation(r)
        + ROUNDING_ABSOLUTE_TOLERANCE
        + ROUNDING_RELATIVE_TOLERANCE * r.scale
        for name, r in exact.evaluations.items()
    }
    best, min_violation = None, np.inf
    for policy in family.generate_rounded_policies(exact.policy):
        evaluator = create_evaluator(problem, exact.context, policy)
        evaluations = {
            name: evaluator.evaluate_requirement(each) for name, each in spec.require.items()
        }
        evaluations = apply_tolerances(evaluations, tolerances)
        violation = sum(_compute_violation(r) for r in evaluations.values() if not r.holds)
        if best is None or violation < min_violation - ROUNDING_ABSOLUTE_TOLERANCE:
            best = replace(exact, policy=policy, evaluator=evaluator, evaluations=evaluations)
            min_violation = violation
        if not violation:
            break
    notes = family.describe_rounding(exact.policy, best.policy if best else None)
    if best is None:
        return RoundingResult(exact, notes)
    objective = float(best.evaluator.visit_defined(spec.objective)[0].value.constant[0])
    if notes and format_amount(objective) != format_amount(exact.objective):
        text = (
            "The objective and its bound are those of the unrounded payments. After rounding, "
            f"{spec.objective} = {format_amount(objective)}."
        )
        notes.append(Note("rounded_objective", text))
    for name, evaluation in best.evaluations.items():
        if not evaluation.holds:  # the exact payments meet it, so the excess is rounding error
            violation = _compute_violation(evaluation)
            tolerances[name] += violation
            text = (
                f"{name!r} holds up to rounding: with payments in cents, it is missed by "
                f"{format_amount(round(violation, 6))}."
            )
            notes.append(Note("violated_after_rounding", text))
    evaluations = apply_tolerances(dict(best.evaluations), tolerances)
    return RoundingResult(replace(best, evaluations=evaluations), notes, tolerances)
