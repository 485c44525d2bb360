"""Maximin assignment by reweighted min-cost flows."""

import logging
from dataclasses import replace

import numpy as np

from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import SolveResult, Status
from fairopt.solvers.row_floors import FlooredAssignment

_logger = logging.getLogger(__name__)

_MAX_FLOW_COUNT = 12
_APPROXIMATE_FLOW_COUNT = 7
_SHORTLIST_FACTOR = 10
_WEIGHT_FACTOR = 4


def maximize_min_surplus(problem: FlooredAssignment, deadline: Deadline) -> SolveResult:
    """Maximize the minimum over rows of utility less floor.

    The bound is the minimum of the rows' own maxima. Each flow maximizes a weighted sum of
    utilities, and the weights of rows below the bound then grow. Unless a flow attains the bound,
    the status is `LIMIT_REACHED`.
    """
    bound = float((problem.compute_max_utilities() - problem.floors).min())
    best = SolveResult(Status.LIMIT_REACHED, bound=bound)
    if not np.isfinite(bound):
        return SolveResult(Status.LIMIT_REACHED)
    target = replace(problem, floors=problem.floors + bound).prune_entries()
    shortlist = target.keep_best_entries(_SHORTLIST_FACTOR)
    weights = np.ones(len(problem.floors))
    for flow_count in range(1, _MAX_FLOW_COUNT + 1):
        if deadline.expired:
            break
        gain = problem.utilities * weights[:, None]
        # Any selection that attains the bound is optimal, so the first flows may be approximate.
        is_approximate = flow_count <= _APPROXIMATE_FLOW_COUNT
        selected = shortlist.solve_without_floors(gain) if is_approximate else None
        if selected is None:
            is_approximate, selected = False, target.solve_without_floors(gain)
        if selected is None:
            break
        surpluses = target.compute_surpluses(selected)
        if (objective := bound + float(surpluses.min())) > best.objective:
            best = replace(best, values=selected.ravel().astype(float), objective=objective)
        is_below = surpluses < -target.tolerances
        if not is_below.any():
            _logger.debug("maximin: bound %g attained by flow %d", bound, flow_count)
            return SolveResult(Status.OPTIMAL, selected.ravel().astype(float), objective, bound)
        if not is_approximate and weights @ (surpluses + target.tolerances) < 0:
            break  # even the maximum weighted sum is too low, so the bound is unattainable
        weights[is_below] *= _WEIGHT_FACTOR
    return best
