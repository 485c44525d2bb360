"""Breaks ties between optimal thresholds toward the score range of the complete rows.

Rows without an outcome add nothing to an objective, so thresholds among them can tie. A solver may
then select past rejections that no requirement needs.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.families.thresholds.candidates import ThresholdCandidates
from fairopt.families.thresholds.pricing import ThresholdPricingProblem, ThresholdSolution
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Status
from fairopt.solvers.tolerances import OBJECTIVE_TOLERANCE

_MAX_BISECTION_STEPS = 10


def minimize_extrapolation(
    solution: ThresholdSolution,
    problem: ThresholdPricingProblem,
    solve_problem: Callable[[ThresholdPricingProblem], ThresholdSolution],
    complete_scores: Floats,
    deadline: Deadline,
) -> ThresholdSolution:
    """Return an optimum whose thresholds are nearest to the range of `complete_scores`."""
    if solution.result.status is not Status.OPTIMAL or not len(complete_scores):
        return solution
    min_score, max_score = complete_scores.min(), complete_scores.max()
    thresholds = solution.thresholds
    if thresholds is None or (min_score <= thresholds.min() and thresholds.max() <= max_score):
        return solution
    candidates, objective = problem.candidates, solution.result.objective
    distances = _compute_distances(candidates, min_score, max_score)
    # Each cell must keep a candidate.
    minimum = np.minimum.reduceat(distances, candidates.starts[:-1]).max()
    limits = np.unique(distances[distances >= minimum])
    low, high, index = 0, len(limits) - 1, 0
    for _ in range(_MAX_BISECTION_STEPS):
        if low >= high or deadline.expired:
            break
        restricted = solve_problem(replace(problem, allowed=distances <= limits[index]))
        loss = objective - restricted.result.objective
        if restricted.weights is not None and loss <= OBJECTIVE_TOLERANCE * abs(objective):
            solution, high = replace(restricted, result=solution.result), index
        else:
            low = index + 1
        index = (low + high) // 2
    return solution


def _compute_distances(candidates: ThresholdCandidates, low: float, high: float) -> Floats:
    """Return how far below `low` each candidate selects, or how far above `high` it rejects."""
    above = candidates.next_scores - high
    above[candidates.starts[1:] - 1] = 0.0  # the last candidate of a cell rejects no row
    distances: Floats = np.maximum(low - candidates.scores, above).clip(0.0)
    return distances
