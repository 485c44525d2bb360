"""The best deterministic ranking: one offset vector if that suffices, and otherwise a MIP."""

import math
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Ints, sum_by
from fairopt._util.messages import Parameter
from fairopt.compiler.compiled_model import SearchResult
from fairopt.errors import HeuristicSearchError
from fairopt.families.rankings.compact import add_assignment_variables, get_full_ranges
from fairopt.families.rankings.mixture import solve_order_mixture
from fairopt.families.rankings.pricing import RankingPricingProblem
from fairopt.families.rankings.rule import RankingRule
from fairopt.families.rankings.stored_orders import encode_orders
from fairopt.solvers.backend import Backend
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.separable_program import SeparableProgram
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_MAX_EXACT_VARIABLES = 4000
_NEIGHBOURHOOD_GAP = (
    1e-6  # closing the rest, with irrational position weights, is a subset-sum problem
)
_NEIGHBOURHOODS = ((1, 20_000), (1, 200_000), (4, 200_000))  # (radius, maximum variables)
_NODE_BUDGET = 2_000_000  # nodes times variables, without a time limit
_UNLIMITED_NODES = 2**31 - 1
_MAX_SEPARABLE_VARIABLES = 2_000_000
_MARGINS = 1e-6 * 4.0 ** np.arange(9)  # in the units of the scaled rows


class SingleOrderSearch:
    """Optimizes `program` over one order per list. The best mixture gives the dual bound."""

    def __init__(self, program: Program, pricing: RankingPricingProblem, backend: Backend) -> None:
        self._program, self._pricing, self._backend = program, pricing, backend
        self._scaled, self._deadline = program.scale_program(), backend.deadline

    def find_rule(self) -> SearchResult:
        pricing = self._pricing
        mixture = solve_order_mixture(self._scaled, pricing, self._deadline)
        relaxed = self._scaled.unscale_result(mixture.result)
        if mixture.weights is None:
            return SearchResult(relaxed)
        rule = pricing.build_rule(mixture.columns, mixture.weights)
        candidates = (
            [_select_vector(rule, vector) for vector in range(len(rule.offsets))]
            if rule.queries is None
            else [rule.average_offsets()]
        )
        best = self._select_best([*map(self._evaluate_rule, candidates)], relaxed.bound)
        if best.result.status is Status.OPTIMAL:
            return best
        first, last = get_full_ranges(pricing)
        if self._backend.solver is not None or self._is_exact_mip_small(first, last):
            exact = self._solve_mip(rule, first, last, SOLVER_TOLERANCE)
            if exact.result.status is Status.INFEASIBLE:
                return exact
            bound = min(relaxed.bound, exact.result.bound)
            return self._require_rule(self._select_best([best, exact], bound))
        if rule.queries is None:
            best = self._select_best([best, self._search_offsets()], relaxed.bound)
        if best.policy is None or pricing.lists.count == 1:
            best = self._select_best([best, self._search_neighbourhood(rule)], relaxed.bound)
        return self._require_rule(best)

    def _is_exact_mip_small(self, first: Ints, last: Ints) -> bool:
        """Whether the MIP over all orders is small, or splits into a small one per query."""
        if (size := (last + 1).sum()) <= _MAX_EXACT_VARIABLES:
            return True
        if not self._pricing.blocks.columns or size > _MAX_SEPARABLE_VARIABLES:
            return False
        program = self._program.copy()
        add_assignment_variables(program, self._pricing, first, last, is_integer=True)
        parts = SeparableProgram(program.to_standard_form()).parts
        return max(len(columns) for _, columns in parts) <= _MAX_EXACT_VARIABLES

    def _require_rule(self, search: SearchResult) -> SearchResult:
        if search.policy is None and not self._deadline.expired:
            raise HeuristicSearchError(
                t"no single order that meets the requirements was found, though one may exist. "
                t"Loosen a requirement, as with {Parameter('within')}, or pass "
                t"{Parameter('randomize', True)}."
            )
        return search

    def _select_best(self, searches: list[SearchResult], bound: float) -> SearchResult:
        """Return the first of the best `searches`, so that ties favour a rule of offsets only."""
        top = max(search.result.objective for search in searches)
        tolerance = SOLVER_TOLERANCE * self._scaled.objective_unit / 10
        best = next(search for search in searches if search.result.objective >= top - tolerance)
        gap = (bound - best.result.objective) / self._scaled.objective_unit
        status = Status.OPTIMAL if gap <= 2 * SOLVER_TOLERANCE else Status.LIMIT_REACHED
        return replace(best, result=replace(best.result, status=status, bound=bound, duals=None))

    def _evaluate_rule(self, rule: RankingRule) -> SearchResult:
        """Solve the program with the linking variables fixed at their values under `rule`."""
        pricing, scaled = self._pricing, self._scaled
        scorer = replace(pricing.scorer, terms=rule.terms) if rule.queries else pricing.scorer
        values = pricing.compute_linking_values(
            scorer.order_items(rule.offsets).compute_exposures()
        )
        lower, upper = scaled.matrix.lower.copy(), scaled.matrix.upper.copy()
        variables = pricing.linking_variables
        lower[variables] = upper[variables] = values / scaled.variable_unit[variables]
        fixed = replace(scaled.matrix, lower=lower, upper=upper)
        result = Highs(fixed, self._deadline.create_grace_period()).solve_model()
        return SearchResult(scaled.unscale_result(result), None if result.values is None else rule)

    def _search_offsets(self) -> SearchResult:
        """Tighten the inequalities until one vector of the best mixture satisfies the originals."""
        matrix, best = self._scaled.matrix, SearchResult(SolveResult(Status.LIMIT_REACHED))
        for margin in _MARGINS:
            if best.policy is not None or self._deadline.expired:
                break
            shift = np.minimum(margin, (matrix.row_upper - matrix.row_lower) / 2)
            rows = replace(
                matrix, row_lower=matrix.row_lower + shift, row_upper=matrix.row_upper - shift
            )
            tightened = replace(self._scaled, matrix=rows)
            mixture = solve_order_mixture(tightened, self._pricing, self._deadline)
            if mixture.weights is None:
                break
            rule = self._pricing.build_rule(mixture.columns, mixture.weights)
            rules = [_select_vector(rule, vector) for vector in range(len(rule.offsets))]
            best = self._select_best([*map(self._evaluate_rule, rules)], math.inf)
        return best

    def _search_neighbourhood(self, mixture: RankingRule) -> SearchResult:
        """Solve MIPs over positions near those of `mixture`, in the lists that it randomizes."""
        lists, (_, last) = self._pricing.lists, get_full_ranges(self._pricing)
        scorer = mixture.create_scorer(lists.dataset)
        low = high = np.minimum(scorer.order_items(mixture.offsets).compute_positions(), last)
        for vector, weights in enumerate(mixture.get_list_weights(lists)[1:], 1):
            order = scorer.order_items(mixture.offsets, vector)
            positions = np.minimum(order.compute_positions(), last)
            positions = np.where(weights[lists.row_lists] > 0, positions, low)
            low, high = np.minimum(low, positions), np.maximum(high, positions)
        fixed = np.minimum(mixture.compute_fixed_order(scorer).compute_positions(), last)
        is_randomized = sum_by(lists.row_lists, low < high, lists.count) > 0
        search = SearchResult(SolveResult(Status.LIMIT_REACHED))
        for radius, max_size in _NEIGHBOURHOODS:
            first, final = (low - radius).clip(0), np.minimum(high + radius, last)
            sizes = sum_by(lists.row_lists, final - first + 1.0, lists.count) * is_randomized
            # The other lists keep the order of their hash, which is near the mixture on average.
            is_free = (is_randomized & (np.cumsum(sizes) <= max_size))[lists.row_lists]
            if search.policy is None and is_free.any():
                ranges = np.where(is_free, first, fixed), np.where(is_free, final, fixed)
                search = self._solve_mip(mixture, *ranges, _NEIGHBOURHOOD_GAP)
        return search

    def _solve_mip(self, mixture: RankingRule, first: Ints, last: Ints, gap: float) -> SearchResult:
        """Return the best order within the ranges, stored in a copy of `mixture`."""
        program, lists = self._program.copy(), self._pricing.lists
        variables = add_assignment_variables(program, self._pricing, first, last, is_integer=True)
        if self._backend.solver is not None:
            result = self._backend.solve_program(program)
        else:
            budget = _UNLIMITED_NODES if math.isfinite(self._deadline.limit) else _NODE_BUDGET
            scaled = program.scale_program()
            parts = SeparableProgram(scaled.matrix)
            result = scaled.unscale_result(parts.solve_parts(self._deadline, budget, gap))
        if result.values is None:
            return SearchResult(result)
        # No single vector meets the requirements, so new queries need the whole mixture.
        rule = mixture.average_offsets() if mixture.queries or lists.count == 1 else mixture
        order = rule.compute_fixed_order(rule.create_scorer(lists.dataset))
        # The rows past `position_count` keep their order by score.
        keys = variables.extract_positions(result.values, first) * float(lists.sizes.max())
        positions = lists.sort_rows(keys + order.compute_positions()).compute_positions()
        stored = encode_orders(order, positions, rule.hash_inputs(lists.dataset.frame))
        result = replace(result, values=result.values[: self._program.column_count], duals=None)
        return SearchResult(result, replace(rule, stored_orders=stored))


def _select_vector(rule: RankingRule, vector: int) -> RankingRule:
    return replace(rule, offsets=rule.offsets[vector : vector + 1], weights=np.ones((1, 1)))
