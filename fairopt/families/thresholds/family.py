"""The family of mixtures of thresholds on one score, in each cell."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, iterate_chunks
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.data.dataset import Dataset, Feature, Grouping
from fairopt.families.thresholds import blending, pricing
from fairopt.families.thresholds.branch_and_price import run_branch_and_price
from fairopt.families.thresholds.candidates import ThresholdCandidates, build_threshold_candidates
from fairopt.families.thresholds.cell_pooling import CellPooling, CellSettings, pool_small_cells
from fairopt.families.thresholds.coefficients import (
    AggregatedProbabilities,
    build_threshold_coefficients,
)
from fairopt.families.thresholds.extrapolation import minimize_extrapolation
from fairopt.families.thresholds.pricing import ThresholdPricingProblem
from fairopt.families.thresholds.rule import ThresholdRule, build_selection_intervals
from fairopt.rules.lottery import Lottery
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.solvers.column_generation import RestrictedMasterProblem
from fairopt.solvers.program import NamedRange, Program, SolveResult

_COMPACT_MIP_THRESHOLD = 100  # candidates
_SCORE_CHECK_CANDIDATES_PER_CELL = 2000


class ThresholdFamily:
    """`actions` is (negative, positive). `check_score` returns notes on the sorted scores."""

    fix_cells, blend_rules = staticmethod(blending.fix_cells), staticmethod(blending.blend_rules)

    def __init__(
        self,
        dataset: Dataset,
        actions: tuple[Any, ...],
        settings: CellSettings,
        check_score: Callable[[ThresholdCandidates], list[str]],
    ) -> None:
        self.dataset, self._actions, self._settings = dataset, actions, settings
        self._check_score = check_score
        self._candidates: dict[object, ThresholdCandidates] = {}
        self._notes: list[str] = []

    def get_cells(self) -> Grouping:
        return self.dataset.get_grouping(self._settings.uses)

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        solve_linear_model = partial(self.solve_linear_model, context=context)
        return model.solve_linearized(solve_linear_model, context.deadline)

    def solve_linear_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        program, randomize, backend = model.program, model.randomize, context.backend
        deadline = context.deadline
        subproblem = self.create_pricing_problem(model, for_mixtures=randomize)
        context.add_notes(self._notes)
        cells, scores = subproblem.candidates.cells, subproblem.candidates.scores
        is_small_mip = not randomize and len(subproblem.candidates) <= _COMPACT_MIP_THRESHOLD

        def solve_problem(problem: ThresholdPricingProblem) -> pricing.ThresholdSolution:
            if not randomize:
                return run_branch_and_price(program, problem, deadline)
            return pricing.solve_threshold_mixture(program, problem, deadline, model.is_final)

        if backend.solver is not None or is_small_mip:
            solution = pricing.solve_compact_formulation(
                program, subproblem, backend, not randomize
            )
        else:
            solution = solve_problem(subproblem)
        if self.dataset.missing and model.is_final and backend.solver is None:
            solution = minimize_extrapolation(
                solution, subproblem, solve_problem, self._complete_scores, deadline
            )
        if solution.cells is None or solution.thresholds is None or solution.weights is None:
            return SearchResult(solution.result)
        rule = ThresholdRule(
            self._settings.score,
            cells.columns,
            self._actions,
            tuple(cells.keys),
            *build_selection_intervals(solution.cells, solution.thresholds, solution.weights),
            all((np.floor(scores[c]) == scores[c]).all() for c in iterate_chunks(len(scores))),
        )
        return SearchResult(solution.result, self._pooling.expand_rule(rule))

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        subproblem = self.create_pricing_problem(model, for_mixtures=False)
        subproblem.add_compact_formulation(model.program, integer=not model.randomize)
        return model.program

    def create_parametric_solver(
        self, model: CompiledModel, row: NamedRange, context: SolveContext
    ) -> Callable[[float], SolveResult]:
        scaled, index = model.program.scale_program(), row.span.start
        subproblem = self.create_pricing_problem(model, for_mixtures=True)
        master = RestrictedMasterProblem(scaled, subproblem, context.deadline)

        def solve_at(value: float) -> SolveResult:
            master.fix_row(index, value / scaled.row_unit[index])
            return scaled.unscale_result(master.solve_for_bound(gap=1e-12))

        return solve_at

    def aggregate_probabilities(self, policy: Rule | Lottery) -> ActionProbabilities | None:
        if len(self._candidates) != 1 or not isinstance(policy, ThresholdRule):
            return None
        (candidates,) = self._candidates.values()
        is_faster = len(candidates) < self.dataset.row_count / 10
        return AggregatedProbabilities(policy, candidates) if is_faster else None

    @cached_property
    def _complete_scores(self) -> Floats:
        dataset = self.dataset
        is_complete = dataset.match_complete(list(dataset.missing))[dataset.pattern_codes]
        return dataset.get_numeric_column(self._settings.score)[is_complete]

    @cached_property
    def _pooling(self) -> CellPooling:
        return pool_small_cells(self.dataset, self._settings, keep_intersections=True)

    def create_pricing_problem(
        self, model: CompiledModel, for_mixtures: bool
    ) -> ThresholdPricingProblem:
        self._pooling.validate_forms(model.linear_forms, self._settings.min_cell)
        features, offset, coefficients = build_threshold_coefficients(model, self.dataset, 2)
        key = (features, for_mixtures)
        if key not in self._candidates:
            candidates = self.build_candidates(self._pooling.pools, features, for_mixtures)
            if not self._candidates:
                sample = candidates.thin_candidates(_SCORE_CHECK_CANDIDATES_PER_CELL)
                self._notes = self._pooling.describe_pools() + self._check_score(sample)
            self._candidates[key] = candidates
        return ThresholdPricingProblem(
            self._candidates[key], model.linking_variables, offset, coefficients
        )

    def build_candidates(
        self, cells: Grouping, features: Sequence[Feature], for_mixtures: bool
    ) -> ThresholdCandidates:
        scores = self.dataset.get_numeric_column(self._settings.score)
        return build_threshold_candidates(cells, scores, features, for_mixtures)
