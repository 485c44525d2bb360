"""Estimates the slack or sample size needed to guarantee a non-constant rule."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from fairopt._util.formatting import format_number, join_phrases
from fairopt.compiler.expression_visitor import ErrorBoundVisitor
from fairopt.compiler.family import SolveContext
from fairopt.compiler.problem import Problem
from fairopt.data.dataset import Dataset
from fairopt.engine.conflict_finder import compute_minimal_relaxation
from fairopt.errors import SolverError, TimeLimit
from fairopt.spec.constraints import Requirement
from fairopt.spec.requirements import Parity
from fairopt.spec.spec import Spec

_ROUNDING_FACTOR = 1.01  # keeps a slack feasible when it is printed to three digits


def describe_sample_shortage(
    spec: Spec,
    robust_spec: Spec,
    conflict: Sequence[str],
    problem: Problem,
    context: SolveContext,
    dataset: Dataset,
) -> str:
    """Return hints for `spec`, whose `robust_spec` is infeasible because of `conflict`."""
    sentences = []
    for name, requirement in spec.require.items():
        if hint := _describe_gap_shortage(requirement, problem, context, dataset):
            sentences.append(f"For {name!r}, {hint}.")
        elif name in conflict and not requirement.is_ratio:
            with suppress(TimeLimit, SolverError):  # the hint is optional
                if amount := compute_minimal_relaxation(robust_spec, problem, context, name):
                    relaxation = format_number(amount * _ROUNDING_FACTOR, 3)
                    sentences.append(
                        f"For {name!r}, a limit looser by {relaxation} is within reach."
                    )
    return " ".join(sentences)


def _describe_gap_shortage(
    requirement: Requirement, problem: Problem, context: SolveContext, dataset: Dataset
) -> str:
    """If margins exceed a parity's `within`, return the slack or the extra rows needed."""
    assert context.margin is not None
    min_slack, missing_rows = 0.0, dict[str, float]()
    parities = [c for c in requirement.clauses if isinstance(c, Parity) and c.ratio is None]
    for each in chain.from_iterable(map(problem.action_space.expand_parity, parities)):
        if each.against == "overall":
            measure, side_count = each.measures[0] - each.measure, 1
        else:
            measure, side_count = each.measures[0], 2
        expression = ErrorBoundVisitor(problem, context.margin).visit_measure(measure)
        groups = dataset.get_grouping(expression.groups.columns)
        for group in np.flatnonzero(side_count * expression.scale > each.within):
            required_slack, group_name = (
                side_count * expression.scale[group],
                expression.groups.describe_group(group),
            )
            min_slack = max(min_slack, required_slack)
            if each.within and side_count == 2:
                in_group = groups.pattern_groups == groups.keys.index(expression.groups.keys[group])
                row_count = dataset.sample_counts[in_group].sum() * (
                    (required_slack / each.within) ** 2 - 1
                )
                missing_rows[group_name] = max(
                    missing_rows.get(group_name, 0.0), np.ceil(row_count)
                )
    if not min_slack:
        return ""
    hint = f"a slack of {format_number(min_slack * _ROUNDING_FACTOR, 3)} is within reach"
    if missing_rows:
        descending = sorted(missing_rows.items(), key=lambda pair: -pair[1])
        rows = join_phrases(
            f"{row_count:,.0f} more rows of {group_name}" for group_name, row_count in descending
        )
        hint += f"; the current one needs about {rows}"
    return hint
