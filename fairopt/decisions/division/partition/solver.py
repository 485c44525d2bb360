"""Translates a recognized spec to partition problems, and their solutions back to amounts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.compiler.family import SolveContext
from fairopt.decisions.division.maximin_shares import apply_fraction
from fairopt.decisions.division.partition.problem import PartitionProblem
from fairopt.decisions.division.partition.recognition import PartitionSpec, find_equitable_fractions
from fairopt.decisions.division.partition.search import PartitionSearch
from fairopt.decisions.division.problem import DivisionProblem
from fairopt.errors import TimeLimit
from fairopt.families.allocations.envy import compile_envy
from fairopt.solvers.affine import Affine
from fairopt.solvers.common_step import find_common_step
from fairopt.solvers.program import SolveResult, Status
from fairopt.spec.standard_measures import total_value
from fairopt.spec.welfare import leximin, nash, utility

_MIN_CELL_COUNT, _MAX_CELL_COUNT = 45, 50_000  # the MIP is fast below, and flows are above
_MAX_MULTIPLE = 1e9
# Values without a common step are measured in this fraction of the largest, and utilities tie if
# they differ by at most `_TIE_TOLERANCE` of that unit.
_RELATIVE_UNIT, _TIE_TOLERANCE = 1e-8, 0.01
_OBJECTIVES = frozendict(
    total=total_value, maximin=utility.min(), leximin=leximin(utility), nash=nash(utility)
)
_UP_TO = frozendict(EF=None, EFX="any", EF1="one")


class PartitionSolver:
    """`solve_model` is the generic method for one outcome of a compiled model."""

    def __init__(
        self,
        division: DivisionProblem,
        spec: PartitionSpec,
        context: SolveContext,
        solve_model: Callable[[CompiledModel], tuple[SolveResult, Floats | None]],
    ) -> None:
        self._division, self._spec, self._context = division, spec, context
        self._solve_model, values = solve_model, division.instance.values
        step = find_common_step(values, _MAX_MULTIPLE)
        self._unit = step or _RELATIVE_UNIT * float(np.abs(values).max())
        self._problem = PartitionProblem(
            np.rint(values / step) if step else values / self._unit,
            0.0 if step else _TIE_TOLERANCE,
            spec.objective,
            spec.envy_notion,
            np.full(len(values), -np.inf),
        )

    def solve_spec(self, start: Ints | None, is_baseline: bool) -> SolveResult | None:
        """Return the result with amounts as its values, or None to leave the spec to the MIP.

        `start` is the first incumbent, if it is feasible. If `is_baseline`, no agent's utility may
        be below its utility there.
        """
        spec, problem = self._spec, self._problem
        if not _MIN_CELL_COUNT <= problem.values.size <= _MAX_CELL_COUNT:
            return None
        problem = problem.raise_floors(spec.min_utility / self._unit)
        if spec.is_proportional or spec.envy_notion == "EF":
            problem = problem.raise_floors(problem.values.sum(axis=1) / len(problem.values))
        if start is not None and is_baseline:
            problem = problem.raise_floors(problem.compute_utilities(start))
        if spec.is_equitable:
            if problem.tolerance or not problem.values.any(axis=1).all():
                return None
            if not (fractions := find_equitable_fractions(problem.values)):
                return SolveResult(Status.INFEASIBLE)
            if fractions == [0]:
                owners = np.abs(problem.values).argmin(axis=0)
                if spec.share_fraction or not problem.is_feasible(owners):
                    return None
                return SolveResult(Status.OPTIMAL, self._convert_to_amounts(owners), 0.0, 0.0)
            if not problem.is_identical:
                return None
            problem = problem.raise_floors(problem.values.sum(axis=1) / len(problem.values))
        elif not (spec.envy_notion or spec.share_fraction):
            is_flow = spec.objective == "total" and np.isinf(problem.floors).all()
            if is_flow or (
                problem.has_many_ties and not (problem.is_identical and spec.is_proportional)
            ):
                return None
        if spec.share_fraction:
            return self._solve_with_shares(problem, start)
        search = self._run_search(problem, start)
        return self._build_result(search, search.owners)

    def _run_search(self, problem: PartitionProblem, start: Ints | None) -> PartitionSearch:
        search = PartitionSearch(problem, self._context.backend)
        search.offer_allocation(start)
        search.run_search(self._solve_mip)
        return search

    def _solve_with_shares(self, problem: PartitionProblem, start: Ints | None) -> SolveResult:
        """Solve under lower bounds on the maximin shares, and check against their upper bounds.

        A share is computed exactly only if the optimum gives its agent a utility between the two.
        """
        backend, fraction = self._context.backend, self._spec.share_fraction
        shares = self._division.agent_measures.maximin_shares
        lower, upper = (
            problem.raise_floors(apply_fraction(bounds, fraction) / self._unit)
            for bounds in shares.compute_bounds(backend)
        )
        if not np.array_equal(lower.floors, upper.floors):
            fallback = PartitionSearch(upper, backend)
            fallback.offer_allocation(start)
            fallback.find_incumbent()
            start = fallback.owners
        while True:
            search = self._run_search(lower, start)
            if search.owners is None or upper.is_feasible(search.owners):
                return self._build_result(search, search.owners)
            is_uncertain = problem.compute_utilities(search.owners) < upper.floors
            try:
                bounds = shares.compute_bounds(backend, is_uncertain)
            except TimeLimit:
                if start is None:
                    raise
                return self._build_result(search, start)
            lower, upper = (
                problem.raise_floors(apply_fraction(each, fraction) / self._unit) for each in bounds
            )
            if upper.is_feasible(search.owners):
                return self._build_result(search, search.owners)

    def _solve_mip(
        self, problem: PartitionProblem, pairs: Bools, start: Ints | None
    ) -> SolveResult:
        instance, unit = self._division.instance, self._unit
        compiler = Compiler(self._division, self._context, {}, randomize=False)
        program, cells = compiler.program, np.arange(instance.values.size).reshape(instance.shape)
        if np.isfinite(problem.floors).any():
            bundles = Affine.from_variables(cells, instance.values)
            program.add_rows("floors", bundles, lower=(problem.floors - problem.tolerance) * unit)
        if problem.envy_notion is not None and pairs.any():
            scale = np.abs(instance.values).sum(axis=1)
            envy = compile_envy(instance, _UP_TO[problem.envy_notion], compiler, scale, pairs)
            program.add_rows("envy", envy, upper=0)
        if start is not None:
            program.initial_values = self._convert_to_amounts(start)
        result, values = self._solve_model(
            compiler.set_objective(_OBJECTIVES[problem.objective], 1)
        )
        amounts = None if values is None else values[: cells.size]
        return replace(result, values=amounts, bound=result.bound / unit)

    def _convert_to_amounts(self, owners: Ints) -> Floats:
        return self._problem.build_indicators(owners).ravel().astype(np.float64)

    def _build_result(self, search: PartitionSearch, owners: Ints | None) -> SolveResult:
        if owners is None:
            return SolveResult(Status.INFEASIBLE if search.is_infeasible else Status.LIMIT_REACHED)
        problem = self._problem
        objective, bound = (
            self._unit * problem.convert_rank(rank)
            for rank in (problem.compute_rank(owners), search.bound)
        )
        amounts = self._convert_to_amounts(owners)
        if problem.attains_bound(owners, search.bound):
            return SolveResult(Status.OPTIMAL, amounts, objective, objective)
        proved_count = search.proved_count * (
            owners is search.owners and problem.objective == "leximin"
        )
        return SolveResult(
            Status.LIMIT_REACHED, amounts, objective, bound, proved_level_count=proved_count
        )
