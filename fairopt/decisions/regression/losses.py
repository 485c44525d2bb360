"""Expected losses under distributions over outputs, computed row by row from the definition."""

from collections.abc import Callable

import numpy as np

from fairopt._util.arrays import Floats, Ints, iterate_chunks, sum_by
from fairopt.data.dataset import Dataset, Feature
from fairopt.rules.probabilities import ActionProbabilities


def sum_expected_losses(
    name: str,
    dataset: Dataset,
    target: str,
    outputs: Floats,
    probabilities: ActionProbabilities,
    multiplier: Feature = (),
) -> Floats:
    """Return each pattern's weighted sum of p[row, a] * loss(target[row], outputs[a])."""
    compute_losses = _create_loss_function(name, outputs, probabilities.distributions)
    targets, weights = dataset.get_numeric_column(target), dataset.get_weighted_values(multiplier)
    losses = np.empty(dataset.row_count)
    for rows in iterate_chunks(dataset.row_count):
        losses[rows] = compute_losses(targets[rows], probabilities.codes[rows])
    if weights is not None:
        losses *= weights
    return sum_by(dataset.pattern_codes, losses, dataset.pattern_count)


def _create_loss_function(
    name: str, outputs: Floats, distributions: Floats
) -> Callable[[Floats, Ints], Floats]:
    """Return a map from targets and distribution codes to expected losses, in O(1) per row."""
    if name == "log_loss":
        positive, negative = distributions @ np.log(outputs), distributions @ np.log1p(-outputs)
        return lambda y, codes: -y * positive.take(codes) - (1 - y) * negative.take(codes)
    origin, offsets = outputs[0], outputs - outputs[0]  # a large common offset would cost digits
    means = distributions @ offsets
    if name == "squared_loss":
        variances = (distributions * (offsets - means[:, None]) ** 2).sum(axis=1)
        return lambda y, codes: (y - origin - means.take(codes)) ** 2 + variances.take(codes)
    masses = np.cumulative_sum(distributions, axis=1, include_initial=True)
    moments = np.cumulative_sum(distributions * offsets, axis=1, include_initial=True)

    def compute_absolute_losses(targets: Floats, codes: Ints) -> Floats:
        # E|y - a| = E[a - y] + 2 E[(y - a); a < y].
        y, below = targets - origin, (codes, np.searchsorted(outputs, targets))
        losses: Floats = means.take(codes) - y + 2 * (y * masses[below] - moments[below])
        return losses

    return compute_absolute_losses
