"""Evaluates a policy on the raw rows, and compares its objective with the solver's bound."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fairopt.compiler.evaluation import ConstraintEvaluation, RuleEvaluator
from fairopt.compiler.family import AggregatedEvaluation, SolveContext
from fairopt.compiler.problem import Problem
from fairopt.compiler.tolerances import OPTIMALITY_GAP
from fairopt.data.splitting import HoldoutSplit
from fairopt.errors import SolverError
from fairopt.rules.lottery import Lottery
from fairopt.rules.rule import Rule
from fairopt.solvers.backend import Backend
from fairopt.spec.spec import Spec


@dataclass(frozen=True, eq=False)
class VerifiedResult:
    """A policy with its evaluation. `split` is set if that was on held-out rows only.

    `proved_level_count` is as in `SolveResult`. `is_stopped` means that a timeout or Ctrl-C ended
    the search before optimality was proved. `selection_bias` is how much each requirement's value
    is expected to worsen on new rows, where that was estimated.
    """

    policy: Rule | Lottery
    evaluator: RuleEvaluator
    context: SolveContext
    split: HoldoutSplit | None
    status: str
    objective: float
    bound: float | None
    evaluations: Mapping[str, ConstraintEvaluation]
    uncovered_by_objective: list[str]
    prices: Mapping[str, float] = field(default_factory=dict)
    proved_level_count: int = 0
    is_stopped: bool = False
    selection_bias: Mapping[str, float] = frozendict()

    def list_uncovered_groups(self, spec: Spec) -> dict[str, list[str]]:
        """Return the groups in which each requirement, and the objective, is undefined."""
        groups = {name: evaluation.not_covered for name, evaluation in self.evaluations.items()}
        groups[spec.goal] = self.uncovered_by_objective
        return {name: names for name, names in groups.items() if names}


def create_evaluator(
    problem: Problem, context: SolveContext, policy: Rule | Lottery
) -> RuleEvaluator:
    """Return an evaluator of a policy that `context.family` produced."""
    probabilities = None
    if not context.returns_policy and isinstance(context.family, AggregatedEvaluation):
        probabilities = context.family.aggregate_probabilities(policy)
    if probabilities is None:
        probabilities = policy.compute_probabilities(problem.dataset)
    return RuleEvaluator(problem, probabilities, backend=context.backend, margin=context.margin)


def verify_policy(
    spec: Spec,
    policy: Rule | Lottery,
    evaluator: RuleEvaluator,
    context: SolveContext,
    dual_bound: float,
) -> VerifiedResult:
    """Evaluate `policy`. `dual_bound` is the solver's upper bound on `spec.sign * objective`."""
    evaluator.not_covered = []
    expression, _ = evaluator.visit_defined(spec.objective)
    uncovered = list(dict.fromkeys(evaluator.not_covered))
    evaluations = {name: evaluator.evaluate_requirement(r) for name, r in spec.require.items()}
    objective = float(expression.value.constant[0])
    tolerance = OPTIMALITY_GAP * expression.scale[0]
    gap = dual_bound - spec.sign * objective
    # A bound that the policy itself exceeds is wrong, and proves nothing.
    bound = objective + spec.sign * max(gap, 0.0) if -tolerance <= gap < np.inf else None
    status = "optimal" if abs(gap) <= tolerance else "feasible"
    split = evaluator.problem.split
    return VerifiedResult(
        policy, evaluator, context, split, status, objective, bound, evaluations, uncovered
    )


def mark_unproved(verified: VerifiedResult, proved_level_count: int) -> VerifiedResult:
    """Return the result of an incomplete leximin or Nash search, with the status "feasible".

    A bound that the objective attains covers only the least entry of leximin, or the positive
    entries of Nash welfare. It is removed, since it would read as a proof of optimality.
    """
    if verified.status == "optimal":
        verified = replace(verified, status="feasible", bound=None)
        proved_level_count = max(proved_level_count, 1)
    return replace(verified, proved_level_count=proved_level_count)


def raise_if_violated(verified: VerifiedResult, backend: Backend) -> None:
    """Raise `SolverError` if the policy violates a requirement."""
    for name, evaluation in verified.evaluations.items():
        if not evaluation.holds:
            raise SolverError(
                f"the solver's rule breaks {name!r} ({evaluation.value!r}, not {evaluation.sense} "
                f"{evaluation.limit!r}), so it is withheld. Cap weights or values of extreme size"
                + ("." if backend.solver is None else ", or use the default solver.")
            )
