"""Evaluates a linear measure on every draw of a lottery at once."""

import numpy as np
from scipy import sparse

from fairopt.compiler.expression_visitor import FormIndexer
from fairopt.compiler.group_limits import resolve_limits
from fairopt.compiler.problem import DrawEvaluation, Problem
from fairopt.rules.lottery import Lottery
from fairopt.spec.atoms import PerEntityMeasure
from fairopt.spec.constraints import LimitConstraint, Requirement
from fairopt.spec.curvature import Curvature

_VECTORIZATION_THRESHOLD = 4  # draws


def select_worst_case_outcomes(
    problem: Problem, clause: Requirement, lottery: Lottery
) -> list[int]:
    """Return indices of draws that include the worst one for `clause`.

    For a linear bound, these are the draws that come nearest to, or go farthest past, each limit.
    """
    draw_count = len(lottery.weights)
    if (
        draw_count <= _VECTORIZATION_THRESHOLD
        or not isinstance(problem, DrawEvaluation)
        or not isinstance(clause, LimitConstraint)
        or clause.bounded_measure.curvature is not Curvature.LINEAR
        or any(isinstance(n, PerEntityMeasure) for n in clause.bounded_measure.iterate_nodes())
    ):
        return list(range(draw_count))
    visitor = FormIndexer(problem)
    expression, groups = visitor.visit_defined(clause.bounded_measure)
    value = expression.value[groups]
    parts, offsets = zip(
        *(problem.evaluate_draws(f.atom, f.scope, lottery) for f in visitor.variables), strict=True
    )
    rows, variables, coefficients = value.get_triplets()
    matrix = sparse.csr_array(
        (coefficients, (variables, rows)), (visitor.variable_count, len(value))
    )
    values = sparse.csc_array(sparse.hstack(parts) @ matrix)
    offset = np.concatenate(offsets) @ matrix + value.constant
    lower, upper = resolve_limits(clause, expression.groups, strict=False)
    worst_draws = set()
    for sign, limits in ((-1, lower), (1, upper)):
        violations = (sign * values).max(axis=0).toarray() + sign * (offset - limits[groups])
        worst_draws.add(int((sign * values[:, [violations.argmax()]]).toarray().argmax()))
    return sorted(worst_draws)
