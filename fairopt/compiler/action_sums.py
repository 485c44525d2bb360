"""Weighted sums of raw columns under the probabilities p[row, action]."""

from functools import cached_property

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, iterate_chunks
from fairopt.data.dataset import Dataset, Feature
from fairopt.rules.probabilities import ActionProbabilities


class ActionSums:
    """Sums of `weight * feature * p[row, action]` over the rows of each pattern."""

    def __init__(self, dataset: Dataset, probabilities: ActionProbabilities) -> None:
        self.dataset, self.probabilities = dataset, probabilities
        self._sums: dict[tuple[Feature, bool], Floats] = {}

    def sum_by_action(self, feature: Feature = (), absolute: bool = False) -> Floats:
        """Return the sums of `feature` or its absolute value: a row per pattern, by action."""
        key = (feature, absolute and self.dataset.is_signed(feature))
        if key not in self._sums:
            values = self.dataset.get_weighted_values(feature)
            values = np.abs(values) if key[1] and values is not None else values
            sums = self._sum_by_distribution(values) if feature else self.distribution_weights
            self._sums[key] = sums @ self.probabilities.distributions
        return self._sums[key]

    def sum_by_distribution(self, feature: Feature) -> Floats | sparse.coo_array:
        """Return the weighted sums of `feature` by pattern and distribution, without caching."""
        if not feature:
            return self.distribution_weights
        weights = filter(None, (self.dataset.count, self.dataset.weight))
        return self._sum_by_distribution(self.dataset.compute_feature((*weights, *feature)))

    @cached_property
    def distribution_weights(self) -> Floats | sparse.coo_array:
        """The weight of the rows of each pattern that get each distribution."""
        known: Floats | None = self.probabilities.weights
        if known is None:
            return self._sum_by_distribution(self.dataset.get_weighted_values())
        return known

    def _sum_by_distribution(self, values: Floats | None) -> Floats | sparse.coo_array:
        """Sum `values` (None for ones) by pattern and distribution."""
        dataset, codes = self.dataset, self.probabilities.codes
        shape = (dataset.pattern_count, len(self.probabilities.distributions))
        if shape[0] * shape[1] > 4 * dataset.row_count + 10_000:
            values = np.ones(dataset.row_count) if values is None else values
            return sparse.coo_array((values, (dataset.pattern_codes, codes)), shape=shape)
        sums = np.zeros(shape)
        for rows in iterate_chunks(dataset.row_count):
            indices = dataset.pattern_codes[rows] * shape[1]
            indices += codes[rows]
            np.add.at(sums.ravel(), indices, 1.0 if values is None else values[rows])
        return sums


class MultipliedActionSums(ActionSums):
    """The sums of `inner`, with each row's weight multiplied by the feature `multiplier`."""

    def __init__(self, inner: ActionSums, multiplier: Feature) -> None:
        super().__init__(inner.dataset, inner.probabilities)
        self._inner, self._multiplier = inner, multiplier

    def sum_by_action(self, feature: Feature = (), absolute: bool = False) -> Floats:
        return self._inner.sum_by_action((*feature, *self._multiplier), absolute)


class ConstantActionSums(ActionSums):
    """The sums when every row gets the action with index `action_index`."""

    def __init__(self, dataset: Dataset, action_count: int, action_index: int = 0) -> None:
        self._indicator = np.eye(1, action_count, action_index)
        codes = np.broadcast_to(np.intp(0), dataset.row_count)
        super().__init__(dataset, ActionProbabilities(codes, self._indicator))

    def sum_by_action(self, feature: Feature = (), absolute: bool = False) -> Floats:
        return self.dataset.get_totals(feature, absolute)[:, None] * self._indicator
