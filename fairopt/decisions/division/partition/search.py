"""Solves a partition problem: local search, then set partitioning, then a MIP."""

import logging
from collections.abc import Callable

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.decisions.division.partition.exact_search import ExactSearch
from fairopt.decisions.division.partition.local_search import allocate_round_robin, search_locally
from fairopt.decisions.division.partition.problem import PartitionProblem
from fairopt.decisions.division.partition.relaxation import solve_relaxation
from fairopt.solvers.backend import Backend
from fairopt.solvers.number_partitioning import solve_number_partition
from fairopt.solvers.program import SolveResult, Status

_logger = logging.getLogger(__name__)

_ITERATIONS_PER_ITEM, _RETRY_FACTOR = 6, 5
_MAX_ENUMERATION_CELLS = 5000
_MAX_EAGER_PAIR_TERMS, _MAX_ADDED_PAIR_TERMS = 10_000, 20_000

type MipSolver = Callable[[PartitionProblem, Bools, Ints | None], SolveResult]
"""Takes a problem, a mask of the pairs of agents whose envy is constrained, and a start."""


class PartitionSearch:
    """`owners` is the incumbent, and no allocation has a better rank than `bound`."""

    def __init__(self, problem: PartitionProblem, backend: Backend) -> None:
        self._problem, self._backend, self._deadline = problem, backend, backend.deadline
        self._relaxation = solve_relaxation(problem, backend)
        self._iteration_count = _ITERATIONS_PER_ITEM * problem.values.shape[1]
        self.owners: Ints | None = None
        self.proved_count, self.is_infeasible = 0, self._relaxation.bound == -np.inf
        self.bound: Floats = np.array([np.inf])
        if problem.objective == "nash":
            self.bound = np.array([len(problem.values), self._relaxation.bound])
        elif not self.is_infeasible:
            self._set_bound(self._relaxation.bound)

    def _set_bound(self, first_entry: float) -> None:
        """Bound the first entry of the rank. For leximin, the others split the greatest total."""
        problem = self._problem
        self.bound = np.array([first_entry])
        if problem.objective == "leximin":
            count = len(problem.values) - 1
            remainder = problem.values.max(axis=0).sum() - first_entry
            offsets = np.arange(count) / count * (not problem.tolerance)
            others = remainder / count + offsets if np.isfinite(first_entry) else offsets + np.inf
            self.bound = np.append(first_entry, [problem.round_bound(each) for each in others])

    @property
    def is_finished(self) -> bool:
        if self.owners is None:
            return self.is_infeasible
        return self._problem.attains_bound(self.owners, self.bound)

    def offer_allocation(self, owners: Ints | None) -> None:
        """Make `owners` the incumbent if it is feasible and better."""
        problem = self._problem
        if (
            owners is not None
            and problem.is_feasible(owners)
            and problem.is_better(owners, self.owners)
        ):
            self.owners = owners

    def _improve_locally(self, start: Ints, factor: int = 1) -> None:
        self.offer_allocation(start)
        if not self.is_finished:
            count = factor * self._iteration_count
            self.offer_allocation(
                search_locally(self._problem, start, count, self.bound, self._deadline)
            )

    def find_incumbent(self) -> None:
        self._deadline.stage = "local search"
        round_robin = allocate_round_robin(self._problem.values)
        self.offer_allocation(round_robin)
        if self._problem.is_identical and not self.is_finished:
            self._partition_numbers()
        self._improve_locally(self._relaxation.owners)
        if self.owners is None:
            self._improve_locally(round_robin, _RETRY_FACTOR)
        _logger.debug(
            "local search: incumbent found: %s, bound %s", self.owners is not None, self.bound[:2]
        )

    def _partition_numbers(self) -> None:
        """Solve identical valuations without the requirements. The optimum often meets them."""
        problem, values = self._problem, self._problem.values[0]
        kind = "leximin" if problem.objective == "total" else problem.objective
        if kind == "maximin" and problem.envy_notion is not None:
            kind = "leximin"  # its optimum is EFX
        is_even_required = bool(problem.floors.sum() >= values.sum())
        if is_even_required:
            kind = "leximin"  # the tolerance of Nash welfare cannot separate nearly equal loads
        result = solve_number_partition(values, len(problem.values), kind, self._deadline)
        assert result.values is not None
        owners = result.values.reshape(problem.values.shape).argmax(axis=0)
        self.offer_allocation(owners)
        if kind != "nash" and result.bound < problem.floors.min() - 0.5:
            self.is_infeasible = True
        elif result.status is Status.OPTIMAL and problem.objective != "total":
            self.bound = problem.compute_rank(owners)
            # Only an even partition meets floors that sum to the total, and it is the optimum.
            self.is_infeasible |= self.owners is None and is_even_required

    def run_search(self, solve_mip: MipSolver) -> None:
        """Search until `is_finished`, the deadline or its work limit."""
        problem = self._problem
        self.find_incumbent()
        is_enumerable = problem.values.size <= _MAX_ENUMERATION_CELLS and not problem.has_many_ties
        if is_enumerable and self.owners is not None and not self.is_finished:
            self._deadline.stage = "set partitioning"
            search = ExactSearch(problem, self.owners, self._relaxation.prices, self._deadline)
            is_optimal = search.run_search()
            self.owners, self.proved_count = search.owners, search.proved_count
            self._tighten_bound(problem.compute_rank(search.owners), is_optimal, self.proved_count)
            if np.isfinite(self._deadline.max_work):
                return  # with equal work, the MIP is weaker than set partitioning
        agent_count = len(problem.values)
        is_eager = agent_count * problem.values.size <= _MAX_EAGER_PAIR_TERMS
        pairs = np.full((agent_count, agent_count), is_eager)
        while not (self.is_finished or self._deadline.expired):
            self._deadline.stage = "solving the MIP"
            result = solve_mip(problem, pairs, self.owners)
            self.is_infeasible = result.status is Status.INFEASIBLE
            if self.is_infeasible:
                return
            if problem.objective != "nash" and problem.round_bound(result.bound) < self.bound[0]:
                self._set_bound(problem.round_bound(result.bound))
            if result.values is None:
                return
            owners = result.values.reshape(problem.values.shape).argmax(axis=0)
            is_optimal = result.status is Status.OPTIMAL
            self._tighten_bound(problem.compute_rank(owners), is_optimal, 0)
            self.offer_allocation(owners)
            if not (is_envious := problem.find_envious_pairs(owners) & ~pairs).any():
                self.proved_count = max(self.proved_count, result.proved_level_count)
                return
            violated = np.flatnonzero(is_envious)
            stride = 1 + len(violated) * problem.values.shape[1] // _MAX_ADDED_PAIR_TERMS
            pairs.flat[violated[::stride]] = True
            _logger.debug(
                "lazy envy rows: %d pairs violated, %d active", len(violated), pairs.sum()
            )
            self._improve_locally(owners)

    def _tighten_bound(self, rank: Floats, is_optimal: bool, proved_count: int) -> None:
        if is_optimal:
            self.bound = rank
        elif proved_count:
            self._set_bound(rank[0])
