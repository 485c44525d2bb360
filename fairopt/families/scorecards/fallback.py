"""One deterministic rule over several actions, for a decision without `adjust_by`."""

from dataclasses import replace
from typing import override

from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.heuristic_search import NO_DETERMINISTIC_RULE, ROUNDING_NOTE
from fairopt.errors import HeuristicSearchError
from fairopt.families.scorecards.family import ScorecardFamily, is_better
from fairopt.solvers.program import Program, SolveResult, Status

_TARGET_GAP = 2e-3  # relative to the objective


class FallbackScorecardFamily(ScorecardFamily):
    """Searches scorecards only if `unadjusted` finds no rule near its dual bound.

    Sweeps of their intercepts can meet equalities and ratios, and they include the constant rules.
    """

    @override
    def build_compact_formulation(self, model: CompiledModel) -> Program:
        return self._unadjusted.build_compact_formulation(model)

    @override
    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        if model.randomize:
            return self._unadjusted.solve_model(model, context)
        try:
            first = self._unadjusted.solve_model(model, context)
        except HeuristicSearchError:
            first = self._bound_by_mixture(model, context)
        objective, bound = first.result.objective, first.result.bound
        is_close = first.policy is not None and bound - objective <= _TARGET_GAP * abs(objective)
        if is_close or first.result.status is not Status.LIMIT_REACHED or context.deadline.expired:
            return first
        self._pooling.validate_forms(model.linear_forms, self._settings.min_cell)
        second = self._search_scorecards(model, context)
        best = second if first.policy is None or is_better(model, second, first) else first
        if best.policy is None:
            if context.deadline.expired:
                return first
            raise HeuristicSearchError(NO_DETERMINISTIC_RULE)
        if best is second:
            context.add_notes(self._pooling.describe_pools())
        if model.is_final:
            context.add_notes([ROUNDING_NOTE])
        # The scorecards' own bound covers only the rules that read no column but the scores.
        return replace(best, result=replace(best.result, status=Status.LIMIT_REACHED, bound=bound))

    def _bound_by_mixture(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        """Return no rule, with the randomized model's dual bound or its proof of infeasibility."""
        try:
            relaxed = replace(model, randomize=True, is_final=False)
            result = self._unadjusted.solve_model(relaxed, context).result
        except HeuristicSearchError:
            return SearchResult(SolveResult(Status.LIMIT_REACHED))
        if result.status is Status.INFEASIBLE:
            return SearchResult(result)
        return SearchResult(SolveResult(Status.LIMIT_REACHED, bound=result.bound))
