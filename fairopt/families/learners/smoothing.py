"""Smoothed thresholds: each candidate is an equal mixture of neighbouring thresholds.

Their figures vary smoothly with the threshold and the model, so a search fits little of the noise.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import sparse

from fairopt._util.arrays import Ints
from fairopt.families.thresholds.candidates import ThresholdCandidates

_RADIUS = 4  # grid steps on each side of a candidate's center


@dataclass(frozen=True, eq=False)
class SmoothedCandidates(ThresholdCandidates):
    """Candidate i mixes the candidates `components[i]` of `base` with equal weights."""

    base: ThresholdCandidates
    components: Ints


def smooth_candidates(base: ThresholdCandidates, bandwidth: float) -> SmoothedCandidates:
    """Average the one-cell `base` over +/- `bandwidth`, in log-odds of the selected share."""
    row_count, last_index = base.cells.dataset.row_count, len(base) - 1
    step = bandwidth / _RADIUS
    step_count = int(np.log(2 * row_count) / step)
    targets = scipy.special.expit(step * np.arange(-step_count, step_count + 1))
    indices = np.arange(len(base))
    nearest = np.interp(targets, base.compute_selected_share(indices), indices).round()
    # The padding makes the first and the last candidate constant rules.
    grid = np.pad(nearest.astype(np.intp), 2 * _RADIUS + 1, constant_values=(0, last_index))
    components = np.lib.stride_tricks.sliding_window_view(grid, 2 * _RADIUS + 1)
    # Moving the window by one step adds one threshold and removes another.
    added, removed = np.append(0, components[1:, -1]), np.append(0, components[:-1, 0])
    increments = base.get_cumulative_moments(added) - base.get_cumulative_moments(removed)
    centers = components[:, _RADIUS]
    return SmoothedCandidates(
        base.cells,
        base.features,
        np.array([0, len(components)]),
        base.scores[centers],
        base.next_scores[centers],
        sparse.csr_array(increments / components.shape[1]),
        base,
        components,
    )
