"""Maximizes Nash welfare over indivisible goods by bundle enumeration and set partitioning.

Fisher market prices give a dual bound on log Nash welfare. An allocation's gap to it is the sum of
its bundles' losses: the items' reduced costs, plus a convex penalty for deviating from the
equilibrium utility. Losses are nonnegative, so only bundles with a small loss can be optimal.
"""

import logging

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status

_logger = logging.getLogger(__name__)

_MARKET_ITERATIONS = 1000
_INITIAL_MAX_LOSS = 1e-3
_GROWTH_FACTOR = 1.6
_MAX_BUNDLES = 200_000
_MAX_PARTIAL_BUNDLES = 300_000
_FINAL_MAX_LOSS = 3.0
_MIN_LOSS, _MAX_INITIAL_BUNDLES = 1e-8, 5000
# HiGHS does not check its time limit during presolve, which is quadratic in the number of bundles,
# or during the setup of a MIP, which is about linear.
_MAX_PRESOLVED_BUNDLES = 1000
_SETUP_SECONDS_PER_BUNDLE = 3e-5


def solve_nash_by_enumeration(
    values: Floats, weights: Floats, backend: Backend
) -> SolveResult | None:
    """Assign each valued item to one agent.

    Return None if there are too many candidate bundles, or if the deadline leaves no incumbent.
    """
    if not values.any(axis=1).all():
        return None
    valued_items, item_count = np.flatnonzero(values.any(axis=0)), values.shape[1]
    values, weights = values[:, valued_items], weights / weights.mean()
    utility = solve_fisher_market(values, weights)
    bids = values * (weights / utility)[:, None]
    prices = bids.max(axis=0)
    dual_bound = weights @ (np.log(utility) - 1) + prices.sum()
    max_loss, incumbent_loss, deadline = _INITIAL_MAX_LOSS, np.inf, backend.deadline
    incumbent: SolveResult | None = None
    is_first_iteration = True
    while max_loss <= _FINAL_MAX_LOSS:
        bundles = []
        for agent_data in zip(values / utility[:, None], prices - bids, weights, strict=True):
            if (own := _enumerate_bundles(*agent_data, max_loss, deadline)) is None:
                return incumbent if deadline.expired else None
            bundles.append(own)
        losses = np.concatenate([loss for _, loss in bundles])
        if is_first_iteration and len(losses) > _MAX_INITIAL_BUNDLES:
            # Similar valuations give many bundles with a small loss, and the best few suffice.
            max_loss = max(float(np.sort(losses)[_MAX_INITIAL_BUNDLES]), _MIN_LOSS)
            bundles = [(held[loss <= max_loss], loss[loss <= max_loss]) for held, loss in bundles]
        elif len(losses) > _MAX_BUNDLES:
            return None
        is_first_iteration = False
        result, chosen = _solve_set_partition(bundles, incumbent_loss, backend)
        loss = -result.objective
        _logger.debug("Nash enumeration: max loss %g, incumbent loss %g", max_loss, loss)
        if chosen is not None and (loss <= incumbent_loss or result.status is Status.OPTIMAL):
            shares = np.zeros((len(values), item_count))
            shares[:, valued_items] = chosen
            min_loss = min(max_loss, max(-result.bound, 0.0))
            mean, bound = np.exp((dual_bound - np.array([loss, min_loss])) / weights.sum())
            status = result.status if loss <= max_loss else Status.LIMIT_REACHED
            incumbent = SolveResult(status, shares.ravel(), float(mean), float(bound))
            incumbent_loss = loss
        if loss <= max_loss or result.status is Status.LIMIT_REACHED:
            return incumbent
        max_loss = max_loss * _GROWTH_FACTOR if chosen is None else loss * (1 + 1e-9)
    return None


def solve_fisher_market(values: Floats, weights: Floats) -> Floats:
    """Return approximate equilibrium utilities, by proportional response dynamics."""
    spending = values
    for _ in range(_MARKET_ITERATIONS):
        gains = values * (spending / spending.sum(axis=0))
        utility: Floats = gains.sum(axis=1)
        spending = gains * (weights / utility)[:, None] + 1e-300
    return utility


def _enumerate_bundles(
    relative_values: Floats,
    reduced_costs: Floats,
    weight: float,
    max_loss: float,
    deadline: Deadline,
) -> tuple[Bools, Floats] | None:
    """Return one agent's bundles with a loss of at most `max_loss`, and their losses.

    `relative_values` are item values divided by the agent's equilibrium utility. Return None if
    there are too many bundles, or at `deadline`.
    """
    items = np.flatnonzero((relative_values > 0) & (reduced_costs <= max_loss))
    items = items[np.argsort(-relative_values[items])]
    remaining_values = np.cumsum(relative_values[items][::-1])[::-1] - relative_values[items]
    held, relative_utility, total_cost = (
        np.zeros((1, len(relative_values)), dtype=bool),
        np.zeros(1),
        np.zeros(1),
    )

    def compute_deviation(relative_utility: Floats) -> Floats:
        loss: Floats = weight * (
            relative_utility - 1 - np.log(np.maximum(relative_utility, 1e-300))
        )
        return loss

    for item, remaining in zip(items, remaining_values, strict=True):
        relative_utility, total_cost = (
            np.append(relative_utility, relative_utility + relative_values[item]),
            np.append(total_cost, total_cost + reduced_costs[item]),
        )
        kept = np.flatnonzero(
            total_cost
            + compute_deviation(np.clip(1.0, relative_utility, relative_utility + remaining))
            <= max_loss
        )
        if len(kept) > _MAX_PARTIAL_BUNDLES or deadline.expired:
            return None
        has_item, relative_utility, total_cost = (
            kept >= len(held),
            relative_utility[kept],
            total_cost[kept],
        )
        held = held[kept % max(len(held), 1)]
        held[has_item, item] = True
    return held[relative_utility > 0], (total_cost + compute_deviation(relative_utility))[
        relative_utility > 0
    ]


def _solve_set_partition(
    bundles: list[tuple[Bools, Floats]], incumbent_loss: float, backend: Backend
) -> tuple[SolveResult, Bools | None]:
    held, losses = (np.concatenate(part) for part in zip(*bundles, strict=True))
    owner = np.repeat(np.arange(len(bundles)), [len(loss) for _, loss in bundles])
    if not (held.any(axis=0).all() and len(np.unique(owner)) == len(bundles)):
        return SolveResult(Status.INFEASIBLE), None
    if len(owner) * _SETUP_SECONDS_PER_BUNDLE > backend.deadline.remaining:
        return SolveResult(Status.LIMIT_REACHED), None
    program = Program()
    selected = program.add_variables("bundle", len(owner), 0, 1, integer=True)
    program.add_rows(
        "one bundle each", Affine.from_variables(selected).sum_by(owner, len(bundles)), 1, 1
    )
    program.add_rows("each item once", sparse.csr_array(held.T).astype(np.float64), 1, 1)
    program.objective = Affine.from_variables(selected, -losses).sum_entries()
    if incumbent_loss < np.inf:  # reduced-cost fixing is much faster than presolve
        relaxed = backend.solve_program(program.relax_integrality())
        matrix = program.to_standard_form()
        if relaxed.duals is not None:
            column_bounds = relaxed.bound + np.minimum(matrix.cost - relaxed.duals @ matrix.rows, 0)
            program.set_bounds(
                program.variable_blocks[0], upper=column_bounds >= -incumbent_loss - 1e-7
            )
    scaled = program.scale_program()
    presolve = "off" if scaled.matrix.upper.sum() > _MAX_PRESOLVED_BUNDLES else "choose"
    highs = Highs(scaled.matrix, backend.deadline, presolve=presolve)
    result = scaled.unscale_result(highs.solve_model())
    return result, None if result.values is None else held[result.values > 0.5]
