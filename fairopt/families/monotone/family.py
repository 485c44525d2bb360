"""The family of rules in which a higher prediction never gets a lower output, in each cell."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from scipy import sparse

from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.heuristic_search import solve_heuristically
from fairopt.data.dataset import Dataset, Feature, Grouping
from fairopt.families.monotone.rounding import MonotoneRounding
from fairopt.families.monotone.rule import MonotoneRule
from fairopt.families.monotone.search import (
    MonotonePricingProblem,
    MonotoneSolution,
    solve_compact_formulation,
    solve_monotone_mixture,
)
from fairopt.families.thresholds.candidates import ThresholdCandidates, build_threshold_candidates
from fairopt.families.thresholds.cell_pooling import CellPooling, CellSettings, pool_small_cells
from fairopt.families.thresholds.coefficients import build_threshold_coefficients
from fairopt.solvers.program import Program


class MonotoneFamily:
    """`outputs` are the ordered actions.

    `validate_model` may reject a model before it is solved. `allows_hull` tells from a model's
    features whether every output prefers the same side of the convex hull.
    """

    def __init__(
        self,
        dataset: Dataset,
        outputs: tuple[Any, ...],
        settings: CellSettings,
        validate_model: Callable[[CompiledModel], None],
        allows_hull: Callable[[tuple[Feature, ...]], bool],
    ) -> None:
        self._dataset, self._outputs, self._settings = dataset, outputs, settings
        self._validate_model, self._allows_hull = validate_model, allows_hull
        self._candidates: dict[object, ThresholdCandidates] = {}

    def get_cells(self) -> Grouping:
        return self._dataset.get_grouping(self._settings.uses)

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        self._validate_model(model)
        context.add_notes(self._pooling.describe_pools())
        if model.randomize or context.backend.solver is not None:
            return self._solve_exactly(model, context)
        return self._solve_by_rounding(model, context)

    def _solve_exactly(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        def solve_linear_model(linear: CompiledModel) -> SearchResult:
            subproblem = self._create_pricing_problem(linear, for_mixtures=model.randomize)
            arguments = linear.program, subproblem, context.backend
            if model.randomize:
                return self._build_result(subproblem, solve_monotone_mixture(*arguments))
            return self._build_result(subproblem, solve_compact_formulation(*arguments, True))

        return model.solve_linearized(solve_linear_model, context.deadline)

    def _solve_by_rounding(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        subproblem = self._create_pricing_problem(model, for_mixtures=False)
        rounding = MonotoneRounding(subproblem, self._outputs, context.backend)
        return solve_heuristically(
            model,
            context,
            lambda linear: self._build_result(subproblem, rounding.solve_program(linear.program)),
            partial(self._solve_exactly, context=context),
        )

    def _build_result(
        self, subproblem: MonotonePricingProblem, solution: MonotoneSolution
    ) -> SearchResult:
        result = solution.result
        if solution.probabilities is None:
            return SearchResult(result)
        intervals = subproblem.build_intervals(solution.keys, solution.probabilities)
        cells = subproblem.candidates.cells
        rule = MonotoneRule(
            self._settings.score, cells.columns, self._outputs, tuple(cells.keys), *intervals, False
        )
        return SearchResult(result, self._pooling.expand_rule(rule))

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        subproblem = self._create_pricing_problem(model, for_mixtures=False)
        keys, outputs = subproblem.get_all_keys(), self._outputs[1:]
        subproblem.add_formulation(
            model.program, keys, integer=not model.randomize, outputs=outputs
        )
        return model.program

    @cached_property
    def _pooling(self) -> CellPooling:
        pooling = pool_small_cells(self._dataset, self._settings, keep_intersections=False)
        pooling.validate_predictions(self._dataset.get_numeric_column(self._settings.score))
        return pooling

    def _create_pricing_problem(
        self, model: CompiledModel, for_mixtures: bool
    ) -> MonotonePricingProblem:
        self._pooling.validate_forms(model.linear_forms, self._settings.min_cell)
        features, offset, coefficients = build_threshold_coefficients(
            model, self._dataset, len(self._outputs)
        )
        key = (features, for_mixtures and self._allows_hull(features))
        if key not in self._candidates:
            predictions = self._dataset.get_numeric_column(self._settings.score)
            self._candidates[key] = build_threshold_candidates(
                self._pooling.pools, predictions, *key
            )
        return MonotonePricingProblem(
            self._candidates[key], model.linking_variables, offset, sparse.csr_array(coefficients)
        )
