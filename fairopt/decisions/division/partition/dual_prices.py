"""The Lagrangian dual of choosing one column per agent, minimized by Newton's method."""

from dataclasses import dataclass

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, find_run_starts

_ENTROPY_FRACTION = 0.35  # the temperature is the gap divided by this share of the maximum entropy
_DAMPING = 0.03
_STEP_LENGTHS = (1.0, 0.3, 0.1)


@dataclass(frozen=True, eq=False)
class ColumnChoice:
    """Choose a column of each of the sorted `agents`, with a sum of `scores` of at least `target`.

    `usage` has a row per column. Its sum must equal `supply` in the first `item_count` entries,
    and be at most `supply` in the others. If all scores are 0, prices have no scale of their own,
    and `temperature` fixes that of the softmax. Otherwise it is None, and follows the gap.
    """

    agents: Ints
    scores: Floats
    usage: Floats | Bools
    supply: Floats
    item_count: int
    target: float
    temperature: float | None


class LagrangianDual:
    """At any prices, the `losses` of a solution's columns sum to at most `gap`."""

    def __init__(self, choice: ColumnChoice, prices: Floats) -> None:
        self._choice = choice
        is_start = find_run_starts(choice.agents)
        self._starts, self._groups = np.flatnonzero(is_start), np.cumsum(is_start) - 1
        self.prices = prices
        self.gap, self.losses = self._evaluate_prices(prices)

    def _evaluate_prices(self, prices: Floats) -> tuple[float, Floats]:
        choice = self._choice
        profits = choice.scores - choice.usage @ prices
        maxima = np.maximum.reduceat(profits, self._starts)
        gap = float(maxima.sum() + prices @ choice.supply - choice.target)
        return gap, maxima[self._groups] - profits

    def _smooth_gap(self, gap: float, losses: Floats, temperature: float) -> tuple[float, Floats]:
        """Return the gap with a softmax for each maximum, and the columns' probabilities."""
        weights = np.exp(-np.minimum(losses / temperature, 50))
        sums = np.add.reduceat(weights, self._starts)
        return gap + temperature * float(np.log(sums).sum()), weights / sums[self._groups]

    def compute_merit(self) -> float:
        """Return the function that `reduce_gap` minimizes."""
        if (temperature := self._choice.temperature) is None:
            return self.gap
        return self._smooth_gap(self.gap, self.losses, temperature)[0]

    def reduce_gap(self, iteration_count: int, tolerance: float) -> None:
        """Take Newton steps on the smoothed gap, while the gap exceeds `tolerance`."""
        choice = self._choice
        is_item = np.arange(len(choice.supply)) < choice.item_count
        max_entropy = float(np.log1p(np.diff(self._starts, append=len(self.losses))).sum())
        for _ in range(iteration_count):
            if self.gap <= tolerance:
                return
            temperature = choice.temperature or self.gap / (_ENTROPY_FRACTION * max_entropy)
            smoothed, probabilities = self._smooth_gap(self.gap, self.losses, temperature)
            support = np.flatnonzero(probabilities > 1e-5)
            usage = choice.usage[support]
            weighted = usage * probabilities[support, None]
            means = np.add.reduceat(weighted, np.searchsorted(support, self._starts))
            excess = means.sum(axis=0) - choice.supply
            is_free = is_item | (self.prices > 0) | (excess > 0)
            hessian = (weighted.T @ usage - means.T @ means) * np.outer(is_free, is_free)
            hessian.flat[:: len(excess) + 1] += _DAMPING
            step = np.linalg.solve(hessian, excess * is_free)
            for length in _STEP_LENGTHS:
                prices = self.prices + length * temperature * step
                prices = np.where(is_item, prices, np.maximum(prices, 0))
                gap, losses = self._evaluate_prices(prices)
                if self._smooth_gap(gap, losses, temperature)[0] < smoothed:
                    self.prices, self.gap, self.losses = prices, gap, losses
                    break
            else:
                return
