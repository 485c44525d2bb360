"""The threshold that a rule compared each row with, and the row's distance to it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fairopt._util.arrays import Floats, Ints


class DecisionMargins(NamedTuple):
    """One value per row, with `distance = score + offset - threshold`. NaN means undefined."""

    score: Floats
    offset: Floats
    threshold: Floats
    distance: Floats


def create_undefined_margins(row_count: int) -> DecisionMargins:
    return DecisionMargins(*np.full((len(DecisionMargins._fields), row_count), np.nan))


def compute_threshold_margins(
    scores: Floats, adjusted_scores: Floats, thresholds: Iterable[Floats | float]
) -> DecisionMargins:
    """Return the margins to the nearest finite one of `thresholds`. A tie goes to the first."""
    nearest = np.full(len(scores), np.inf)
    for threshold in thresholds:
        is_nearer = np.abs(adjusted_scores - threshold) < np.abs(adjusted_scores - nearest)
        nearest = np.where(is_nearer, threshold, nearest)
    nearest[np.isinf(nearest)] = np.nan
    return DecisionMargins(scores, adjusted_scores - scores, nearest, adjusted_scores - nearest)


def compute_argmax_margins(
    scores: Floats, adjusted_scores: Floats, actions: Ints
) -> DecisionMargins:
    """Return the margins of `actions` over the best other action of each row.

    Both matrices are indexed by action and row. An ineligible action's adjusted score is -inf.
    """
    indices, others = (actions, np.arange(len(actions))), adjusted_scores.copy()
    others[indices] = -np.inf
    score, adjusted_score, threshold = (
        np.where(np.isfinite(values), values, np.nan)
        for values in (scores[indices], adjusted_scores[indices], others.max(axis=0))
    )
    return DecisionMargins(score, adjusted_score - score, threshold, adjusted_score - threshold)


def select_component_margins(
    components: Iterable[tuple[Floats, DecisionMargins]], row_count: int
) -> DecisionMargins:
    """Return, per row, the margins of the mixture component most likely to have given its action.

    Each component comes with the joint probability that it is drawn and gives the row's action.
    A component with a threshold takes precedence over a constant one.
    """
    selected, best_priority = np.array(create_undefined_margins(row_count)), np.zeros(row_count)
    for probability, margins in components:
        priority = probability + ((probability > 0) & np.isfinite(margins.threshold))
        np.copyto(selected, margins, where=priority > best_priority)
        np.maximum(best_priority, priority, out=best_priority)
    return DecisionMargins(*selected)
