"""Solves the linear programs of one compiled model over scorecards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.families.scorecards.layout import Scorecard
from fairopt.families.scorecards.linking import LinkingMap
from fairopt.families.scorecards.local_search import ScorecardSearch
from fairopt.families.scorecards.pricing import ScorecardPricingProblem
from fairopt.families.scorecards.space import ScorecardSpace
from fairopt.solvers.column_generation import RestrictedMasterProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.elastic_program import ElasticProgram
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_NOISE_MULTIPLIER = 3.0  # standard errors
_MAX_LOST_SHARE = 0.25  # of the mixture's advantage over a constant rule with its action rates
_MIN_INPUTS_TO_OVERFIT = 200
_NEGLIGIBLE_NOISE_SHARE = 0.1  # of the noise level: the least improvement that a search seeks


@dataclass(frozen=True, eq=False)
class Mixture:
    """Scorecards, the weight of each (first axis) in each cell, and the program they solve."""

    scorecards: Sequence[Scorecard]
    weights: Floats
    program: Program


class ModelSearch:
    """Reports each linear program's heuristic result as exact, so that branching terminates."""

    def __init__(
        self,
        space: ScorecardSpace,
        model: CompiledModel,
        warm_start: Sequence[Scorecard],
        deadline: Deadline,
    ) -> None:
        self._space, self._model, self._deadline, layout = space, model, deadline, space.layout
        linking = LinkingMap(model, space.cells, layout.action_count, layout.default_action)
        self._linking = linking
        self._pool = ScorecardPricingProblem(space, linking, warm_start)
        self._dual_bound, self._is_infeasible = np.inf, False
        # The order of the scaled objective's sampling error, if a search could overfit labels.
        self._noise_level = 0.0
        has_labels = any(len(c) > 1 for form in model.linear_forms for c in form.terms.values())
        if has_labels and self._pool.distinct_input_count >= _MIN_INPUTS_TO_OVERFIT:
            self._noise_level = float(space.cells.dataset.sample_counts.sum() ** -0.5)
        self._local_search = ScorecardSearch(
            space, linking, model.ratios, deadline, self._noise_level
        )

    def run_search(self) -> tuple[SolveResult, Mixture | None]:
        """Return the best mixture found. The bound, and a status of infeasible, are proved."""
        model, deadline = self._model, self._deadline
        if model.randomize:
            result, mixture = model.solve_with(model.program, self._solve_mixture, deadline, False)
            if mixture is not None and model.is_one_program and model.is_final:
                result, mixture = self._improve_mixture(result, mixture)
        else:
            guide = None
            if model.ratios:  # a relaxation that ignores them would be a poor starting point
                with deadline.reserve_time(np.nan_to_num(deadline.remaining, posinf=0) / 2):
                    guide = model.solve_with(model.program, self._solve_mixture, deadline, False)
            solve = partial(self._solve_deterministic, guide)
            result, mixture = model.solve_with(model.program, solve, deadline, True)
        if result.values is None:
            status = Status.INFEASIBLE if self._is_infeasible else Status.LIMIT_REACHED
            return SolveResult(status, bound=self._dual_bound), None
        return replace(result, bound=self._dual_bound, is_degenerate=False), mixture

    def _solve_mixture(self, program: Program) -> tuple[SolveResult, Mixture | None]:
        pool, scaled = self._pool, program.relax_integrality().scale_program()
        solution = pool.solve_mixture(
            scaled, self._deadline, _NEGLIGIBLE_NOISE_SHARE * self._noise_level
        )
        result = scaled.unscale_result(solution.result)
        if self._model.is_one_program:
            is_proved = solution.result.bound < -10 * SOLVER_TOLERANCE
            self._is_infeasible = result.status is Status.INFEASIBLE and is_proved
        if solution.weights is None:
            return SolveResult(result.status), None
        if self._model.is_one_program:
            unconstrained = pool.bound_unconstrained_objective(scaled) * scaled.objective_unit
            self._dual_bound = min(self._dual_bound, result.bound, unconstrained)
        indices, cells = np.array(solution.columns).T
        support, ranks = np.unique(indices, return_inverse=True)
        weights = np.zeros((len(support), pool.block_count))
        weights[ranks, cells] = solution.weights
        mixture = Mixture([pool.scorecards[index] for index in support], weights, program)
        return replace(result, bound=result.objective), mixture

    def _improve_mixture(
        self, result: SolveResult, mixture: Mixture
    ) -> tuple[SolveResult, Mixture]:
        """Search for a single scorecard too, so that randomizing is never worse."""
        single_result, single = self._solve_deterministic((result, mixture), mixture.program)
        if single is None or single_result.values is None:
            return result, mixture
        if result.objective - single_result.objective <= self._estimate_noise(mixture, single):
            return replace(single_result, duals=result.duals), single
        return result, mixture

    def _estimate_noise(self, mixture: Mixture, single: Mixture) -> float:
        """Return the advantage in objective that `mixture` could owe to the observed labels.

        Mixing selects each scorecard for its luck, so such an advantage does not generalize.
        """
        space, dataset = self._space, self._space.cells.dataset
        if not self._noise_level:
            return 0.0
        costs = mixture.program.to_standard_form().cost[self._linking.variables]
        gains, rows = self._linking.compute_gains(costs), np.arange(dataset.row_count)
        probabilities = np.zeros_like(gains)
        for scorecard, weights in zip(mixture.scorecards, mixture.weights, strict=True):
            probabilities[space.compute_actions(scorecard), rows] += weights[space.inputs.cells]
        mixture_gains = (probabilities * gains).sum(axis=0)
        differences = mixture_gains - gains[space.compute_actions(single.scorecards[0]), rows]
        counts = 1.0 if dataset.count is None else dataset.get_numeric_column(dataset.count)
        noise = _NOISE_MULTIPLIER * np.sqrt((differences**2 / counts).sum())
        # Under an equality, the best single scorecard is often constant, and no substitute.
        rates = np.average(probabilities, axis=1, weights=space.row_weights)
        advantage = mixture_gains.sum() - rates @ gains.sum(axis=1)
        return float(np.clip(_MAX_LOST_SHARE * advantage, 0.0, noise))

    def _solve_deterministic(
        self, guide: tuple[SolveResult, Mixture | None] | None, program: Program
    ) -> tuple[SolveResult, Mixture | None]:
        result, mixture = guide or self._solve_mixture(program)
        if mixture is None:
            return SolveResult(result.status), None
        scorecard = self._find_scorecard(program, result, mixture)
        if scorecard is None:
            status = Status.LIMIT_REACHED if self._deadline.expired else Status.INFEASIBLE
            return SolveResult(status), None
        weights = np.ones((1, self._pool.block_count))
        return self._evaluate_scorecard(program, scorecard), Mixture([scorecard], weights, program)

    def _find_scorecard(
        self, program: Program, result: SolveResult, mixture: Mixture
    ) -> Scorecard | None:
        """Search near `mixture`, whose objective is that of `result`."""
        pool, scaled = self._pool, program.scale_program()
        elastic = guide = ElasticProgram(scaled, pool.linking_variables)
        if mixture.program is not program:
            guide = ElasticProgram(mixture.program.scale_program(), pool.linking_variables)
        values = pool.linking_offset + np.array([each.sum(axis=0) for each in pool.cell_values])
        return self._local_search.find_scorecard(
            elastic,
            guide,
            (values, pool.scorecards.__getitem__),
            self._average_scorecards(mixture.scorecards, mixture.weights),
            result.objective / scaled.objective_unit - _NEGLIGIBLE_NOISE_SHARE * self._noise_level,
        )

    def _evaluate_scorecard(self, program: Program, scorecard: Scorecard) -> SolveResult:
        """Solve for the other variables of `program`. This runs even after a timeout."""
        pool, scaled = self._pool, program.scale_program()
        index = pool.add_scorecard(scorecard)
        columns = [(index, cell) for cell in range(pool.block_count)]
        master = RestrictedMasterProblem(scaled, pool, Deadline(None), columns)
        result = scaled.unscale_result(master.solve_without_pricing().result)
        return replace(result, bound=result.objective, duals=None)

    def _average_scorecards(self, scorecards: Sequence[Scorecard], weights: Floats) -> Scorecard:
        """Return the mean of the nonconstant scorecards, weighted by their share of the rows."""
        space = self._space
        varying = [index for index, each in enumerate(scorecards) if each.weights.any()]
        if not varying:
            return self._pool.scorecards[-1]
        scorecards, weights = [scorecards[index] for index in varying], weights[varying]
        shares = weights @ np.bincount(space.inputs.cells, space.row_weights)
        # Scorecards differ in scale, and the widest one would otherwise dominate.
        spreads = np.array([space.compute_spread(each.weights) for each in scorecards])
        mean_weights = np.average([s.weights for s in scorecards], axis=0, weights=shares / spreads)
        limits = 10 * spreads[:, None, None]
        thresholds = np.clip(list(map(space.center_thresholds, scorecards)), -limits, limits)
        cell_shares = ((weights + SOLVER_TOLERANCE) / spreads[:, None])[:, :, None]
        mean_thresholds = (thresholds * cell_shares).sum(axis=0) / cell_shares.sum(axis=0)
        return space.build_scorecard(mean_weights, mean_thresholds)
