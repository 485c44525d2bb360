"""Separation of lazy constraints, for requirements on all subgroups or all pairs of rows.

A program has only the constraints in `SolveContext.lazy_constraints`. It is a relaxation, so its
dual bound is valid, and its solution is optimal once it violates no other constraint.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_PATTERN_SUMS
from fairopt.compiler.expression_visitor import ExpressionVisitor, UndefinedMeasureError
from fairopt.compiler.family import SolveContext
from fairopt.compiler.grouped_expression import GroupedExpression
from fairopt.compiler.linear_form import Scope
from fairopt.compiler.problem import Problem
from fairopt.compiler.tolerances import SEPARATION_TOLERANCE
from fairopt.data.dataset import Conditions, Grouping
from fairopt.data.pairwise_distances import (
    extract_points,
    iterate_distance_blocks,
    require_point_limit,
)
from fairopt.errors import DataError
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.spec import standard_measures
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.subgroup_fairness import SubgroupParity

_SUBGROUPS_PER_ROUND = 40
_PAIRS_PER_ROW = 4


@dataclass(frozen=True, eq=False)
class SubgroupViolations:
    """A measure in the large subgroups. Entry k is `group[k]` of `partitions[partition[k]]`."""

    partitions: list[Grouping]
    partition: Ints
    group: Ints
    people: Floats
    value: Floats
    overall: float
    scale: float

    @property
    def gap(self) -> Floats:
        return np.abs(self.value - self.overall)

    def get_conditions(self, subgroup: int) -> Conditions:
        groups = self.partitions[self.partition[subgroup]]
        return tuple(
            (c, (v,))
            for c, v in zip(groups.columns, groups.keys[self.group[subgroup]], strict=True)
        )

    def describe_subgroup(self, subgroup: int) -> str:
        return self.partitions[int(self.partition[subgroup])].describe_group(self.group[subgroup])


def iterate_large_subgroups(
    clause: SubgroupParity, visitor: ExpressionVisitor
) -> Iterator[tuple[GroupedExpression, Ints, Floats]]:
    """For each set of columns, yield the measure, its large subgroups and all sample counts."""
    dataset = visitor.dataset
    if len(clause.combinations) * dataset.pattern_count > MAX_PATTERN_SUMS:
        raise DataError(
            f"{clause} has too many subgroups on these data. Lower depth=, or use coarser columns."
        )
    for columns in clause.combinations:
        expression = visitor.visit_measure(clause.measure, Scope(columns, required=clause.over))
        groups = expression.groups
        complete_counts = dataset.sample_counts * dataset.match_complete(clause.over)
        sample_counts = sum_by(groups.pattern_groups, complete_counts, groups.size)
        is_large = (sample_counts >= clause.min_size) & (sample_counts > 0)
        visitor.not_covered += map(
            groups.describe_group, np.flatnonzero(is_large & ~expression.defined)
        )
        yield expression, np.flatnonzero(is_large & expression.defined), sample_counts


def measure_subgroups(clause: SubgroupParity, evaluator: ExpressionVisitor) -> SubgroupViolations:
    """Evaluate `clause.measure` in every subgroup of at least `clause.min_size` people."""
    partitions, parts = list[Grouping](), []
    overall, _ = evaluator.visit_defined(clause.measure, Scope(required=clause.over))
    for expression, indices, sizes in iterate_large_subgroups(clause, evaluator):
        values = expression.value.constant[indices]
        parts.append((np.full(len(indices), len(partitions)), indices, sizes[indices], values))
        partitions.append(expression.groups)
    partition, group, sample_counts, value = (
        np.concatenate(part) for part in zip(*parts, strict=True)
    )
    if not len(group):
        raise UndefinedMeasureError(
            t"{clause} has no subgroup of {clause.min_size} people or more. Lower "
            t"{Parameter('min_size')}."
        )
    return SubgroupViolations(
        partitions,
        partition,
        group,
        sample_counts,
        value,
        overall.value.constant[0],
        overall.scale[0],
    )


def get_active_subgroups(clause: SubgroupParity, context: SolveContext) -> dict[Conditions, None]:
    """Return the subgroups whose constraints have been generated, as an ordered set."""
    active: dict[Conditions, None] = context.lazy_constraints.setdefault(
        (clause.measure, clause.over, clause.depth, clause.min_size), {}
    )
    return active


def get_compared_actions(clause: LipschitzConstraint, problem: Problem) -> list[Floats]:
    """Return a mask for each set of actions whose probability must be Lipschitz."""
    statistic, scope = standard_measures.selection_rate, Scope()
    if clause.actions is not None:
        return [problem.action_space.build_mask(clause.actions, statistic, scope)]
    if problem.action_space.positive is not None:
        return [
            problem.action_space.build_mask((action,), statistic, scope)
            for action in problem.action_space.positive
        ]
    return []  # multiclass: all sets of actions, which is total variation distance


def get_active_pairs(
    clause: LipschitzConstraint, context: SolveContext
) -> dict[tuple[int, int, bytes], float]:
    """Return the distance of each generated pair, keyed by both rows and the action mask."""
    active: dict[tuple[int, int, bytes], float] = context.lazy_constraints.setdefault(
        (clause.distance, clause.actions), {}
    )
    return active


def find_pair_violations(
    clause: LipschitzConstraint, problem: Problem, probabilities: ActionProbabilities
) -> tuple[float, dict[tuple[int, int, bytes], Any]]:
    """Return the maximum of |p_i - p_j| - d(i, j), and some violated pairs of each row."""
    points = extract_points(problem.dataset, clause.distance)
    masks, dimension = get_compared_actions(clause, problem), points.shape[1]
    distributions = probabilities.distributions[probabilities.codes]
    # Rows with equal features but different probabilities need separate constraints.
    row_keys = np.column_stack([points, distributions])
    distinct, rows = np.unique(row_keys, axis=0, return_index=True)
    require_point_limit(len(rows))
    points, distributions, max_excess, pairs = (
        distinct[:, :dimension],
        distinct[:, dimension:],
        0.0,
        {},
    )
    masked: list[tuple[Any, Any]] = [(mask, distributions @ mask) for mask in masks] or [
        (None, None)
    ]
    for block, distances in iterate_distance_blocks(clause.distance, points, points):
        for mask, probability in masked:
            if probability is None:
                excess = sum(np.maximum(p[block, None] - p, 0) for p in distributions.T) - distances
            else:
                excess = np.abs(probability[block, None] - probability) - distances
            row_maxima = excess.max(axis=1)
            max_excess = max(max_excess, float(row_maxima.max()))
            violated = np.flatnonzero(row_maxima > clause.slack + SEPARATION_TOLERANCE)
            # Prefer close pairs: by the triangle inequality, they imply most others.
            priority = (excess[violated] - (clause.slack + SEPARATION_TOLERANCE)) / (
                distances[violated] + 1e-9
            )
            for row, other in _iterate_largest_entries(priority):
                first = block.start + violated[row]
                pair_mask = (
                    1.0 * (distributions[first] > distributions[other]) if mask is None else mask
                )
                key = (*sorted((int(rows[first]), int(rows[other]))), pair_mask.tobytes())
                pairs[key] = float(distances[violated[row], other])
    return max_excess, pairs  # type: ignore[return-value]


def _iterate_largest_entries(priority: Floats) -> Iterator[tuple[int, int]]:
    """Yield the indices of each row's largest positive entries, and set those entries to zero.

    For so few entries, repeated `argmax` is faster than `argpartition`.
    """
    all_rows = np.arange(len(priority))
    for _ in range(_PAIRS_PER_ROW):
        best = priority.argmax(axis=1)
        rows = np.flatnonzero(priority[all_rows, best] > 0)
        yield from zip(rows.tolist(), best[rows].tolist(), strict=True)
        priority[all_rows, best] = 0


def add_violated_constraints(
    clause: SubgroupParity | LipschitzConstraint,
    evaluator: ExpressionVisitor,
    probabilities: ActionProbabilities,
    context: SolveContext,
) -> bool:
    """Add violated constraints of `clause` to `context`, and return whether any were new."""
    if isinstance(clause, LipschitzConstraint):
        active = get_active_pairs(clause, context)
        previous_count = len(active)
        active.update(find_pair_violations(clause, evaluator.problem, probabilities)[1])
        return len(active) > previous_count
    violations = measure_subgroups(clause, evaluator)
    subgroups = get_active_subgroups(clause, context)
    gap, previous_count = violations.gap, len(subgroups)
    for subgroup in np.argsort(-gap, kind="stable").tolist():
        if (
            gap[subgroup] <= clause.within + SEPARATION_TOLERANCE * violations.scale
            or len(subgroups) >= previous_count + _SUBGROUPS_PER_ROUND
        ):
            break
        subgroups[violations.get_conditions(subgroup)] = None
    return len(subgroups) > previous_count
