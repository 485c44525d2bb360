"""Builds the errors that explain why a spec has no solution."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from fairopt._util.formatting import format_list, format_number, join_phrases
from fairopt._util.messages import Parameter, Text, join_messages
from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.compiler.family import DirectSolving, SolveContext, StructuralLimits
from fairopt.compiler.problem import Problem
from fairopt.engine.conflict_finder import ConflictFinder, Repair
from fairopt.engine.optimization import solve_and_verify
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import (
    DataError,
    HeuristicSearchError,
    Infeasible,
    SolverError,
    SpecError,
    TimeLimit,
)
from fairopt.spec.spec import Spec


def solve_or_explain(spec: Spec, problem: Problem, context: SolveContext) -> VerifiedResult:
    """Return the best policy for `spec`, or raise an error that explains why there is none."""
    try:
        verified = solve_and_verify(spec, problem, context)
    except HeuristicSearchError as error:
        raise add_unreachable_groups(error, spec, problem, context) from None
    if verified is None:
        raise find_minimal_conflict(spec, problem, context)
    return verified


_REPAIR_WORK = 4.0
_MIN_REPAIR_SECONDS = 10.0  # for a large MIP's root node, which the work limit cannot interrupt


@contextmanager
def _limit_repair_search(spec: Spec, context: SolveContext) -> Iterator[None]:
    """Limit an optional search, and suppress the error that ends it."""
    deadline, max_work, max_seconds = context.deadline, math.inf, math.inf
    if isinstance(context.family, DirectSolving) and not spec.randomize:
        # The least relaxation is a MIP, which can take hours where the proof took milliseconds.
        max_work, max_seconds = _REPAIR_WORK, max(_MIN_REPAIR_SECONDS, deadline.elapsed)
    with (
        suppress(TimeLimit, SolverError),
        deadline.limit_work(max_work),
        deadline.limit_duration(max_seconds),
    ):
        yield


def find_minimal_conflict(
    spec: Spec, problem: Problem, context: SolveContext, repair: bool = True
) -> Infeasible:
    """Return the error for an infeasible `spec`, with minimal relaxations if `repair` is true."""
    context.deadline.stage = "looking for the conflict"
    family = context.family
    if isinstance(family, StructuralLimits) and (
        error := family.find_structural_infeasibility(context.backend)
    ):
        return error
    finder = ConflictFinder(spec, problem, context)
    noun = "outcome" if spec.decision.is_joint_draw else "rule"
    prefix = f"no {'' if spec.randomize else 'deterministic '}{noun} meets"
    try:
        if finder.has_divergence and finder.is_feasible(spec.require):
            raise DataError(
                f"{spec.objective} is infinite for every {noun} that meets the requirements, since "
                "one group gets an action that another never does. Use fo.jensen_shannon."
            )
        conflict = finder.run_deletion_filter()
    except TimeLimit:
        return Infeasible(
            f"{prefix} all the requirements. Time ran out before the conflict was narrowed down.",
            list(spec.require),
        )
    suffix = " together" if len(conflict) > 1 else ""
    sentences: list[Text] = [f"{prefix} {format_list(conflict)}{suffix}."]
    repairs, unreachable = list[Repair](), dict[str, float]()
    with _limit_repair_search(spec, context):
        repairs = finder.find_repairs(conflict) if repair else []
        if len(conflict) == 1 and not spec.decision.is_joint_draw:
            unreachable = finder.find_unreachable_groups(spec.require[conflict[0]])
        if unreachable:
            sentences.append(
                "Whatever the rule, these groups can do no better than shown: "
                f"{_format_group_values(unreachable)}. They need better data or a better score."
            )
    with suppress(SpecError), _limit_repair_search(spec, context):
        sentences.append(_suggest_randomization(spec, finder))
    sentences += context.notes
    if repair and not repairs and finder.are_repair_bounds_infeasible:
        sentences.append("No change of the quotas within their min_flex and max_flex is enough.")
    if repairs:
        alternatives = ";\n  or ".join(map(_describe_repair, repairs))
        sentences.append(f"The least change that works:\n  {alternatives}")
    limits = [
        {name: (r.group_limits or r.limit) if r else None for name, r in each.items()}
        for each in repairs
    ]
    return Infeasible(join_messages(sentences), conflict, limits, unreachable)


def add_unreachable_groups(
    error: HeuristicSearchError, spec: Spec, problem: Problem, context: SolveContext
) -> HeuristicSearchError:
    """Return `error` with the groups for which a search on that group alone also fails."""
    finder, unreachable = ConflictFinder(spec, problem, context), dict[str, float]()
    with suppress(TimeLimit, SolverError):
        for requirement in spec.require.values():
            unreachable |= finder.find_unreachable_groups(requirement)
    if not unreachable:
        return error
    best = _format_group_values(unreachable)
    return HeuristicSearchError(
        t"{error} The best found for these groups, each alone, falls short: {best}."
    )


def _suggest_randomization(spec: Spec, finder: ConflictFinder) -> Text:
    """Return a hint if a lottery, or bounds in expectation, would make `spec` feasible."""
    may_randomize = not (spec.randomize or spec.decision.is_deterministic)
    if may_randomize and finder.is_randomizable and finder.is_feasible(spec.require, True):
        return t"A lottery does: pass {Parameter('randomize', True)}."
    if spec.randomize and finder.is_feasible_in_expectation():
        return (
            "A limit on a count or total holds in every draw. If the average is enough, "
            "wrap it in fo.relax_to_expectation, and a lottery exists."
        )
    return ""


def _format_group_values(values: Mapping[str, float]) -> str:
    return join_phrases(f"{group} ({format_number(value)})" for group, value in values.items())


def _describe_repair(repair: Repair) -> str:
    changes = []
    for name, relaxation in repair.items():
        if relaxation is None:
            changes.append(f"drop {name!r}")
            continue
        changes_by_bound = {
            (each.sense, each.limit): _describe_limit_change(each)
            for each in sorted(relaxation.violated, key=lambda each: abs(each.value - each.limit))
        }
        phrases = _describe_group_changes(relaxation.violated) or changes_by_bound.values()
        changes.append(f"move the limit of {name!r} {join_phrases(phrases)}")
    return ", and ".join(changes)


def _describe_group_changes(evaluations: list[ConstraintEvaluation]) -> list[str]:
    """Describe the new limit of each group, for a requirement with a limit per group."""
    changes = {
        (each.sense, group.key): replace(
            each, limit=group.limit, value=group.value, worst=[group.label]
        )
        for each in evaluations
        for group in each.group_violations
    }
    return [_describe_limit_change(change) for change in changes.values()]


def _describe_limit_change(evaluation: ConstraintEvaluation) -> str:
    group = f" (for {evaluation.worst[0]})" if len(evaluation.worst) == 1 else ""
    return f"from {format_number(evaluation.limit)} to {_round_outward(evaluation)}{group}"


def _round_outward(evaluation: ConstraintEvaluation) -> str:
    """Format the value to six significant digits, rounded toward the feasible side."""
    if evaluation.value == 0 or not math.isfinite(evaluation.value):
        return format_number(evaluation.value)
    step = 10.0 ** (math.floor(math.log10(abs(evaluation.value))) - 5)
    sign = 1 if evaluation.sense == "<=" else -1
    return format_number(sign * math.ceil(sign * evaluation.value / step - 1e-6) * step)
