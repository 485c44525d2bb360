"""Convex decomposition by herding (Welling), for panels under many overlapping quotas.

Each panel greedily selects the entries with the largest deficit against their target marginals, and
local search repairs its quotas. The panels' mean converges fast enough that a small least-squares
correction of their weights attains the target exactly.
"""

import logging

import numpy as np
import scipy

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt._util.blas_threads import limit_blas_threads
from fairopt.families.allocations.convex_decomposition import ConvexCombination, RoundingPolytope
from fairopt.families.allocations.local_search import SwapLocalSearch
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.deadline import Deadline

logger = logging.getLogger(__name__)

MAX_DIMENSION = 5000
"""The largest number of fractional entries; the Gram matrix is dense."""

_PANELS_PER_DIMENSION = (1.4, 2.0, 3.0, 5.0)
_NOISE_SCALES = (0.5, 1.0, 2.0, 4.0)
_MAX_NEWTON_STEPS = 25
_MIN_SUPPORT_FRACTION = 0.4
_RESIDUAL_TOLERANCE = 1e-11


class HerdingSampler:
    """Generates `panels`, integer points of `polytope`, until their hull contains its target."""

    def __init__(self, polytope: RoundingPolytope, deadline: Deadline) -> None:
        self.polytope, self.deadline = polytope, deadline
        self._rng = np.random.Generator(np.random.PCG64(0))
        has_binary_rows = np.isin(polytope.rows.data, (0, 1)).all()
        self._local_search = SwapLocalSearch(polytope) if has_binary_rows else None
        self._mip_solver: Highs | None = None
        self.panels: list[Bools] = []

    @limit_blas_threads()
    def find_combination(self) -> ConvexCombination | None:
        """Return panels whose weighted mean is the target, or None if none are found in time."""
        for ratio in _PANELS_PER_DIMENSION:
            if not self._sample_panels(ratio):
                return None
            if (combination := self._solve_weights()) is not None:
                return combination
        return None

    @limit_blas_threads()
    def approximate_target(self) -> ConvexCombination | None:
        """Return the uniform lottery over the panels found before the deadline, if any."""
        self._sample_panels(_PANELS_PER_DIMENSION[0])
        if not self.panels:
            return None
        panels, counts = self._count_distinct_panels()
        return self.polytope.build_combination(counts.astype(float), panels)

    def _sample_panels(self, panels_per_dimension: float) -> bool:
        """Extend `panels`, and return whether their number reached `panels_per_dimension`."""
        target = self.polytope.target
        selection_counts = sum(self.panels, np.zeros(len(target)))
        required_count = int(panels_per_dimension * len(target)) + 20
        while (panel_count := len(self.panels)) < required_count:
            deficits = (panel_count + 1) * target - selection_counts
            if 2 * panel_count > required_count:
                # A marginal near 0 or 1 still needs panels with and without that entry.
                is_never, is_always = selection_counts == 0, selection_counts == panel_count
                deficits += 2.0 * is_never - 2.0 * is_always
            panel = self._find_panel(deficits)
            self.deadline.stage = f"drawing panels, {panel_count:,} so far"
            if panel is None or self.deadline.expired:
                return False
            self.panels.append(panel)
            selection_counts += panel
        return True

    def _count_distinct_panels(self) -> tuple[Bools, Ints]:
        packed, counts = np.unique(np.packbits(self.panels, axis=1), axis=0, return_counts=True)
        return np.unpackbits(packed, axis=1, count=len(self.polytope.target)).astype(bool), counts

    def _find_panel(self, deficits: Floats) -> Bools | None:
        if self._local_search is not None:
            for noise_scale in _NOISE_SCALES:
                priorities = deficits + noise_scale * self._rng.random(len(deficits))
                if (panel := self._local_search.find_panel(priorities)) is not None:
                    return panel
        if self._mip_solver is None:
            self._mip_solver = Highs(
                self.polytope.to_standard_form(integer=True), self.deadline, mip_rel_gap=0.5
            )
        self._mip_solver.set_costs(np.arange(len(deficits)), deficits)
        values = self._mip_solver.solve_model().values
        return None if values is None else values > 0.5

    def _solve_weights(self) -> ConvexCombination | None:
        """Project uniform weights onto those that attain the target, by semismooth Newton."""
        target = self.polytope.target
        panels, counts = self._count_distinct_panels()
        matrix = np.hstack([panels - target, np.ones((len(panels), 1))])
        right_side = np.append(np.zeros(len(target)), 1.0)
        weights, cholesky = counts / counts.sum(), None  # negative weights count as zero
        previous_support = np.zeros(len(panels), dtype=bool)
        gram = np.zeros((len(right_side), len(right_side)))
        for _ in range(_MAX_NEWTON_STEPS):
            support = weights > 0
            residual = right_side - (weights * support) @ matrix
            residual_norm = np.abs(residual).max()
            logger.debug("Weights of %d panels: residual %.3g", len(panels), residual_norm)
            if residual_norm <= _RESIDUAL_TOLERANCE:
                return self.polytope.build_combination(weights[support], panels[support])
            if support.mean() < _MIN_SUPPORT_FRACTION or self.deadline.expired:
                return None
            if cholesky is None or (support != previous_support).any():
                added = matrix[support & ~previous_support]
                removed = matrix[previous_support & ~support]
                gram += added.T @ added - removed.T @ removed
                # The ridge is needed because equality quotas make the Gram matrix singular.
                cholesky = scipy.linalg.cho_factor(
                    gram + 1e-7 * np.eye(len(gram)), check_finite=False
                )
                previous_support = support
            step = scipy.linalg.cho_solve(cholesky, residual, check_finite=False)
            weights = weights + matrix @ step
        return None
