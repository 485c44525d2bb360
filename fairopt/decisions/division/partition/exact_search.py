"""Improves an allocation, or proves it optimal, by set partitioning over enumerated bundles.

Item prices give a Lagrangian bound, in which each agent takes its most profitable bundle. Only a
bundle whose loss of profit is within the gap to that bound can be in a better allocation.
"""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.decisions.division.partition.bundle_enumeration import BundleEnumerator
from fairopt.decisions.division.partition.dual_prices import (
    ColumnChoice,
    LagrangianDual,
)
from fairopt.decisions.division.partition.problem import PartitionProblem
from fairopt.decisions.division.partition.set_partitioning import SetPartitionSearch
from fairopt.solvers.deadline import Deadline

_logger = logging.getLogger(__name__)

_PRICING_BEAM_WIDTH, _MAX_POOL_ENTRIES = 300, 8_000_000
_INITIAL_GAP_FRACTION, _GAP_GROWTH_FACTOR = 0.25, 1.3
_MAX_PRICING_ROUNDS, _NEWTON_STEPS, _MIN_GAP_REDUCTION = 12, 10, 0.1
_MAX_GRID_SIZE, _MAX_TABLE_ENTRIES = 8192, 8_000_000
_MAX_REJECTIONS = 2
_INITIAL_ENTROPY = 6.0  # per agent; it sets the temperature at which the first prices are smoothed
_RELATIVE_TOLERANCE = 1e-12
# Work counts nodes instead of seconds, so that results are reproducible.
_MAX_HEURISTIC_WORK, _MAX_EXHAUSTIVE_WORK = 1500, 60_000
_WORK_PER_UNIT = 5000  # of `Deadline.max_work`, which limits the sum over all queries


@dataclass(frozen=True, eq=False)
class _Query:
    """Find a score of at least `target`, with at most `counts[k]` utilities below `levels[k]`."""

    floors: Floats
    target: float
    levels: Floats
    counts: Floats


@dataclass(eq=False)
class _Pricing:
    """`gap` is the Lagrangian bound at `prices` minus the target. It sums the `max_profits`."""

    prices: Floats
    gap: float
    enumerators: list[BundleEnumerator]
    max_profits: Floats


class ExactSearch:
    """`owners` is the incumbent. For maximin and leximin, its least `proved_count` are optimal."""

    def __init__(
        self, problem: PartitionProblem, owners: Ints, prices: Floats, deadline: Deadline
    ) -> None:
        self._problem, self._deadline = problem, deadline
        self._item_prices, self._level_prices = prices, np.zeros(len(problem.values))
        self._tolerance = _RELATIVE_TOLERANCE * (float(np.abs(prices).sum()) or 1.0)
        self._temperature: float | None = None
        self._remaining_work = deadline.max_work * _WORK_PER_UNIT
        self.owners, self.proved_count = owners, 0

    def run_search(self) -> bool:
        """Return whether `owners` is proved optimal."""
        problem = self._problem
        if problem.is_additive:
            return self._maximize_score()
        while self.proved_count < len(problem.compute_rank(self.owners)):
            if not self._maximize_level():
                return False
            self.proved_count += 1
        return True

    def _should_stop(self) -> bool:
        return self._remaining_work <= 0 or self._deadline.expired

    def _create_score_query(self, increment: float) -> _Query:
        problem = self._problem
        score = problem.compute_scores(problem.compute_utilities(self.owners)).sum()
        return _Query(problem.floors, score + increment, np.empty(0), np.empty(0))

    def _maximize_score(self) -> bool:
        """Lower the target from the bound in steps, since a high target prunes far more."""
        min_gain, previous = self._problem.min_gain, None
        if self._create_score_query(min_gain).target == -np.inf:
            return False  # the MIP maximizes the number of positive utilities first
        while self.owners is not previous:
            previous = self.owners
            if self._solve_query(self._create_score_query(min_gain), is_thorough=False):
                return True
        full_gap = self._optimize_prices(self._create_score_query(min_gain)).gap
        gap = _INITIAL_GAP_FRACTION * full_gap
        while True:
            increment = min_gain + max(full_gap - gap, 0.0)
            if not self._solve_query(self._create_score_query(increment), is_thorough=True):
                return False
            if self.owners is not previous or gap >= full_gap:
                return True
            gap *= _GAP_GROWTH_FACTOR

    def _maximize_level(self) -> bool:
        """Maximize the least unproved utility. The target's increment doubles after a success."""
        problem, index, increment = self._problem, self.proved_count, 1.0
        while True:
            previous, attained = self.owners, problem.compute_rank(self.owners)
            levels = np.append(attained[:index], attained[index] + increment)
            floors = np.maximum(problem.floors, levels[0])
            is_exhaustive = self._solve_query(
                _Query(floors, 0.0, levels[1:], np.arange(1.0, len(levels))),
                is_thorough=increment == 1,
            )
            if self.owners is not previous:
                increment = 2 * (problem.compute_rank(self.owners)[index] - attained[index])
            elif increment == 1:
                return is_exhaustive
            else:
                increment = 1.0

    def _solve_query(self, query: _Query, is_thorough: bool) -> bool:
        """Replace `owners` by any solution, and return whether no further solution exists.

        Unless `is_thorough`, only the most profitable bundles are searched.
        """
        problem, best = self._problem, self._optimize_prices(query)
        if best.gap < -self._tolerance:
            return True
        prices, gap = best.prices, best.gap
        self._item_prices, self._level_prices[: len(query.levels)] = np.split(
            prices, [len(self._item_prices)]
        )
        for width in [_PRICING_BEAM_WIDTH, _MAX_POOL_ENTRIES // problem.values.size][
            : 1 + is_thorough
        ]:
            pool, is_complete = self._build_pool(query, best, width)
            search = SetPartitionSearch(problem, pool, self._tolerance, self._deadline)
            max_work = _MAX_EXHAUSTIVE_WORK if is_complete else _MAX_HEURISTIC_WORK
            max_work = int(min(max_work, self._remaining_work))
            is_exhaustive = search.run_search(prices, max_work) and is_complete
            self._remaining_work -= search.work
            _logger.debug(
                "set partitioning: gap %.3g, %d bundles, complete %s, work %d, improved %s",
                gap,
                len(pool.agents),
                is_complete,
                search.work,
                search.best_owners is not None,
            )
            if search.best_owners is not None:
                self.owners = search.best_owners
            if is_complete or search.best_owners is not None or self._should_stop():
                break
        return is_exhaustive

    def _optimize_prices(self, query: _Query) -> _Pricing:
        """Minimize the dual over the most profitable bundles, and enumerate those again."""
        agent_count = len(self._problem.values)
        prices = np.append(self._item_prices, self._level_prices[: len(query.levels)])
        best: _Pricing | None = None
        best_merit, rejection_count = np.inf, 0
        for _ in range(_MAX_PRICING_ROUNDS):
            pricing = self._price_bundles(query, prices)
            if pricing.gap < -self._tolerance or self._deadline.expired:
                return pricing
            if self._temperature is None and not self._problem.is_additive:
                self._temperature = max(pricing.gap, 1.0) / (_INITIAL_ENTROPY * agent_count)
            pool, is_complete = self._build_pool(query, pricing, _PRICING_BEAM_WIDTH)
            if (
                is_complete
                or pricing.gap < -self._tolerance
                or len(np.unique(pool.agents)) < agent_count
            ):
                return pricing
            dual = LagrangianDual(pool, prices)
            merit = dual.compute_merit()
            if best is not None and merit >= best_merit:
                # The pool omits bundles, so its prices can overshoot.
                prices, rejection_count = (
                    best.prices + 0.3 * (prices - best.prices),
                    rejection_count + 1,
                )
                if rejection_count > _MAX_REJECTIONS:
                    break
                continue
            best, best_merit = pricing, merit
            dual.reduce_gap(_NEWTON_STEPS, self._tolerance)
            if dual.compute_merit() >= (1 - _MIN_GAP_REDUCTION) * merit:
                break
            prices = dual.prices
        return best or pricing

    def _price_bundles(self, query: _Query, prices: Floats) -> _Pricing:
        problem = self._problem
        item_prices, level_prices = np.split(prices, [problem.values.shape[1]])
        is_linear = problem.objective == "total"  # as item profits, its terms are not rounded
        penalties = np.append(np.cumsum(level_prices[::-1])[::-1], 0)

        def compute_reward(floor: float, utilities: Floats) -> Floats:
            rewards: Floats = -penalties[
                np.searchsorted(query.levels - problem.tolerance, utilities, "right")
            ]
            if not is_linear:
                rewards += problem.compute_scores(utilities)
            rewards[utilities < floor - problem.tolerance] = -np.inf
            return rewards

        enumerators, grid_size = [], min(_MAX_GRID_SIZE, _MAX_TABLE_ENTRIES // problem.values.size)
        for values, floor in zip(problem.values, query.floors, strict=True):
            thresholds = np.abs(np.append(query.levels, floor if floor > -np.inf else 0))
            max_magnitude = np.inf if problem.objective == "nash" else thresholds.max() + 1
            profits, reward = values * is_linear - item_prices, partial(compute_reward, floor)
            enumerators.append(BundleEnumerator(values, profits, reward, max_magnitude, grid_size))
        max_profits = np.array([each.max_profit for each in enumerators])
        bound = item_prices.sum() + level_prices @ query.counts + max_profits.sum()
        return _Pricing(prices, bound - query.target, enumerators, max_profits)

    def _build_pool(
        self, query: _Query, pricing: _Pricing, beam_width: int
    ) -> tuple[ColumnChoice, bool]:
        """Return the bundles with a loss of at most the gap, and whether none was omitted.

        Their exact profits tighten the bounds in `pricing`.
        """
        problem, (agent_count, item_count) = self._problem, self._problem.values.shape
        min_profits = pricing.max_profits - pricing.gap - self._tolerance
        bundles, omitted_profits = zip(
            *(
                enumerator.enumerate_bundles(min_profit, beam_width)
                for enumerator, min_profit in zip(pricing.enumerators, min_profits, strict=True)
            ),
            strict=True,
        )
        agents = np.repeat(np.arange(agent_count), [len(each) for each in bundles])
        utilities = np.concatenate(list(map(np.matmul, bundles, problem.values, strict=True)))
        is_below = utilities[:, None] < query.levels - problem.tolerance
        usage = np.hstack([np.concatenate(bundles), is_below])
        scores = problem.compute_scores(utilities)
        profits = scores - usage @ pricing.prices
        profits[utilities < query.floors[agents] - problem.tolerance] = -np.inf
        max_profits = np.maximum(omitted_profits, min_profits - self._tolerance)
        np.maximum.at(max_profits, agents, profits)
        pricing.gap -= float((pricing.max_profits - max_profits).sum())
        pricing.max_profits = max_profits
        min_profits = max_profits - pricing.gap - self._tolerance
        kept = profits >= min_profits[agents]
        pool = ColumnChoice(
            agents[kept],
            scores[kept],
            usage[kept],
            np.append(np.ones(item_count), query.counts),
            item_count,
            query.target,
            self._temperature,
        )
        return pool, bool((omitted_profits < min_profits).all())
