"""Bands on a histogram of the scores, with a dual bound that holds for the raw rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, override

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import BinningErrorBound, SolveContext
from fairopt.data.dataset import BIN_LOW, Dataset
from fairopt.families.monotone.band_rule import BandRule
from fairopt.families.monotone.bands import BandFamily
from fairopt.families.monotone.search import MonotonePricingProblem
from fairopt.families.thresholds.cell_pooling import CellSettings
from fairopt.families.thresholds.score_bins import ScoreBins
from fairopt.solvers.backend import Backend


class BinnedBandFamily(BandFamily):
    """Thresholds lie between bins, so a rule has the same value on the counts as on the rows."""

    def __init__(self, dataset: Dataset, actions: tuple[Any, ...], settings: CellSettings) -> None:
        super().__init__(dataset, actions, replace(settings, score=BIN_LOW))
        self._score, self._bins = settings.score, ScoreBins(dataset)
        self._errors: list[BinningErrorBound] = []

    def get_binning_errors(self) -> Sequence[BinningErrorBound]:
        return self._errors

    @override
    def _create_pricing_problem(
        self, model: CompiledModel, for_mixtures: bool
    ) -> MonotonePricingProblem:
        problem = super()._create_pricing_problem(model, for_mixtures)
        return replace(problem, candidates=self._bins.separate_candidates(problem.candidates))

    @override
    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        program = model.program.relax_integrality()
        search = super().solve_model(model, context)
        if not isinstance(search.policy, BandRule):
            return search
        rule = replace(search.policy, score=self._score)
        if not model.is_final:
            return replace(search, policy=rule)
        relaxation = replace(model, program=program, epigraphs=(), ratios=(), randomize=True)
        bound = np.inf if model.welfare else self._compute_unbinned_bound(relaxation, context, rule)
        return SearchResult(replace(search.result, bound=bound), rule)

    def _compute_unbinned_bound(
        self, model: CompiledModel, context: SolveContext, rule: BandRule
    ) -> float:
        """Return the Lagrangian bound of the linear `model` if bins could be split freely.

        Also record the gain from splitting, and the bins to refine, as the error of `rule`.
        """
        result = (
            super().solve_model(model, replace(context, backend=Backend(context.deadline))).result
        )
        if result.values is None or result.duals is None:
            return np.inf
        problem = self._create_pricing_problem(model, for_mixtures=True)
        duals = result.duals[-len(problem.linking_variables) :]  # the linking rows are added last
        level_duals = (problem.coefficients @ duals).reshape(problem.level_count, -1)
        gains = [self._bins.compute_gains(problem.candidates, each) for each in level_duals]
        values = np.array([(each.cumulative, each.upper_bounds) for each in gains])
        starts = gains[0].cells.searchsorted(np.arange(problem.candidates.cells.size + 1))
        binned_total, unbinned_total, lows = 0.0, 0.0, []
        for start, stop in pairwise(starts):
            padded = np.pad(values[..., start:stop], ((0, 0), (0, 0), (1, 0)))  # selects no row
            binned, unbinned = (_compute_max_marginals(padded[:, index]) for index in (0, 1))
            binned_total += binned.max()
            unbinned_total += unbinned.max()
            # Refinement moves the duals a little, so nearly optimal bins are refined too.
            is_near = unbinned[:, 1:].max(axis=0) > 2 * binned.max() - unbinned.max()
            lows.append(gains[0].lows[start:stop][is_near])
        error = BinningErrorBound(rule, unbinned_total - binned_total, np.concatenate(lows))
        self._errors.append(error)
        linked = result.values[problem.linking_variables] - problem.linking_offset
        return float(result.objective + unbinned_total - duals @ linked)


def _compute_max_marginals(gains: Floats) -> Floats:
    """Return, for each k and i, the maximum sum of gains[j, i_j] with i_k = i and i_j >= i_j+1."""
    from_higher, from_lower = np.zeros_like(gains), np.zeros_like(gains)
    for level in range(1, len(gains)):
        lower = gains[level - 1] + from_lower[level - 1]
        from_lower[level] = np.maximum.accumulate(lower[::-1])[::-1]
        from_higher[-level - 1] = np.maximum.accumulate(gains[-level] + from_higher[-level])
    return gains + from_higher + from_lower
