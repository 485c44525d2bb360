"""Checks on a classifier's scores."""

from typing import Any

import numpy as np

from fairopt._util.arrays import Ints
from fairopt._util.formatting import join_phrases, quote_value
from fairopt._util.messages import Note
from fairopt.families.thresholds.candidates import ThresholdCandidates

_REVERSED_AUC_THRESHOLD = 0.4


def describe_reversed_score(
    score: str, actions: tuple[Any, ...], labels: Ints, candidates: ThresholdCandidates
) -> list[str]:
    """Return notes if the AUC is below 0.5, overall or in a cell. `labels` is by pattern."""
    is_positive, is_negative = np.zeros((2, candidates.increments.shape[1]))
    is_positive[: len(labels)], is_negative[: len(labels)] = labels == 1, labels == 0
    positives_above = candidates.compute_cumulative_gains(is_positive)
    negatives, starts = candidates.increments @ is_negative, candidates.starts
    concordant = np.add.reduceat(
        negatives * (positives_above - (candidates.increments @ is_positive) / 2), starts[:-1]
    )
    positive_counts = positives_above[starts[1:] - 1]
    negative_counts = np.add.reduceat(negatives, starts[:-1])
    pairs, notes = positive_counts * negative_counts, list[str]()
    finding = f"a higher {quote_value(score)} makes {quote_value(actions[1])} less likely"
    if concordant.sum() < (0.5 - 1e-9) * pairs.sum():
        text = (
            f"The score runs the wrong way: {finding} (AUC {concordant.sum() / pairs.sum():.3f}), "
            "and the rule selects from the top. Negate the score, or make "
            f"{quote_value(actions[0])} the positive label."
        )
        notes.append(Note("reversed_score", text))
        if not (concordant > (1 - _REVERSED_AUC_THRESHOLD) * pairs).any():
            return notes
    # An AUC slightly under 0.5 may be noise, so it counts only beyond three standard errors.
    cells = candidates.cells
    variance = pairs * (positive_counts + negative_counts) * cells.dataset.mean_weight / 12
    cutoff = np.maximum(pairs / 2 - 3 * np.sqrt(variance), _REVERSED_AUC_THRESHOLD * pairs)
    if len(reversed_cells := np.flatnonzero((pairs > 0) & (concordant < cutoff))):
        names = join_phrases(map(cells.describe_group, reversed_cells))
        text = f"The score runs the wrong way for {names}: there, {finding}."
        notes.append(Note("reversed_score", text))
    return notes
