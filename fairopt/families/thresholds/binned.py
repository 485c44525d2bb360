"""Thresholds on a histogram of the scores, with a dual bound that holds for the raw rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, compute_group_maxima
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import BinningErrorBound, SolveContext
from fairopt.data.dataset import BIN_LOW, Dataset, Feature, Grouping
from fairopt.families.thresholds.candidates import ThresholdCandidates, build_threshold_candidates
from fairopt.families.thresholds.cell_pooling import CellSettings
from fairopt.families.thresholds.family import ThresholdFamily
from fairopt.families.thresholds.score_bins import ScoreBins
from fairopt.solvers.column_generation import RestrictedMasterProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program


class BinnedThresholdFamily(ThresholdFamily):
    """Thresholds lie between bins, so a rule has the same value on the counts as on the rows."""

    def __init__(
        self,
        dataset: Dataset,
        actions: tuple[Any, ...],
        settings: CellSettings,
        check_score: Callable[[ThresholdCandidates], list[str]],
    ) -> None:
        super().__init__(dataset, actions, settings, check_score)
        self._errors: list[BinningErrorBound] = []
        self._bins = ScoreBins(dataset)

    def get_binning_errors(self) -> Sequence[BinningErrorBound]:
        return self._errors

    def build_candidates(
        self, cells: Grouping, features: Sequence[Feature], for_mixtures: bool
    ) -> ThresholdCandidates:
        lows = self.dataset.get_numeric_column(BIN_LOW)
        candidates = build_threshold_candidates(cells, lows, features, for_mixtures)
        return self._bins.separate_candidates(candidates)

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        relaxation, programs = model.program.relax_integrality(), dict[object, Program]()

        def solve_and_record(linear_model: CompiledModel) -> SearchResult:
            program = linear_model.program.relax_integrality()
            search = self.solve_linear_model(linear_model, context)
            programs[search.policy] = program
            return search

        search = model.solve_linearized(solve_and_record, context.deadline)
        if search.policy is None or not model.is_final:
            return search
        program = programs.get(search.policy, relaxation)
        bound, error = self._compute_unbinned_bound(model, program, context.deadline)
        if error is not None:
            self._errors.append(BinningErrorBound(search.policy, *error))
        if model.welfare is not None:
            bound = np.inf
        elif (
            model.ratios
        ):  # the policy's own program fixes the ratio levels, which a bound must not
            bound = self._compute_unbinned_bound(model, relaxation, context.deadline)[0]
        return SearchResult(replace(search.result, bound=bound), search.policy)

    def _compute_unbinned_bound(
        self, model: CompiledModel, program: Program, deadline: Deadline
    ) -> tuple[float, tuple[float, Floats] | None]:
        """Return the Lagrangian bound at the binned optimum's duals, if bins could be split freely.

        Also returns the gain from splitting, and the bins to refine.
        """
        scaled = program.scale_program()
        subproblem = self.create_pricing_problem(model, for_mixtures=True)
        master = RestrictedMasterProblem(scaled, subproblem, deadline)
        mixture = master.generate_columns()
        if mixture.weights is None or mixture.result.duals is None:
            return np.inf, None
        duals = master.compute_linking_duals(mixture.result.duals)
        candidates = subproblem.candidates
        gains = self._bins.compute_gains(candidates, subproblem.coefficients @ duals)
        binned, unbinned = (
            compute_group_maxima(gains.cells, values, candidates.cells.size).clip(0)
            for values in (gains.cumulative, gains.upper_bounds)
        )
        column_values = subproblem.compute_lagrangian_values(duals)[list(mixture.columns)]
        unit = scaled.objective_unit
        # Refinement moves the duals a little, so nearly optimal bins are refined too.
        lows = gains.lows[gains.upper_bounds > (2 * binned - unbinned)[gains.cells]]
        bound = (mixture.result.objective + unbinned.sum() - mixture.weights @ column_values) * unit
        return float(bound), (float((unbinned - binned).sum() * unit), lows)
