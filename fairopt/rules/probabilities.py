"""The action distributions that a policy assigns to the rows of a dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class ActionProbabilities:
    """One action distribution per row, dictionary-encoded because many rows share one."""

    codes: Ints
    """For each row, its index in `distributions`."""
    distributions: Floats
    """The distinct distributions, with one column per action."""
    joint_lottery: Any = None
    """The `Lottery` that has these marginals, or None if the rows are drawn independently."""
    weights: Any = None
    """A sparse matrix of total weights by pattern and distribution, if precomputed."""

    @staticmethod
    def from_rows(probabilities: Floats) -> ActionProbabilities:
        """Wrap a matrix that has one distribution per row."""
        return ActionProbabilities(np.arange(len(probabilities)), probabilities)

    @property
    def is_randomized(self) -> Bools:
        """For each distribution, whether its support has more than one action."""
        is_randomized: Bools = np.count_nonzero(self.distributions, axis=1) > 1
        return is_randomized

    def find_randomized_rows(self) -> Ints:
        return np.flatnonzero(self.is_randomized.take(self.codes))

    def draw_actions(self, draw_uniform: Callable[[Ints], Floats]) -> Ints:
        """Sample an action index for each row.

        `draw_uniform` maps the indices of the randomized rows to numbers in [0, 1).
        """
        actions: Ints = self.distributions.argmax(axis=1).take(self.codes)
        rows = self.find_randomized_rows()
        actions[rows] = _invert_distribution(
            self.distributions, self.codes[rows], draw_uniform(rows)
        )
        return actions

    def to_frame(self, index: pd.Index, actions: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(self.distributions.take(self.codes, axis=0), index, actions, copy=False)


def _invert_distribution(distributions: Floats, codes: Ints, draws: Floats) -> Ints:
    """Sample by inverting the survival function: a row is selected if draw < P(selected)."""
    survival = np.cumsum(distributions[:, ::-1], axis=1)[:, ::-1]
    # Round-off must not give positive measure to a leading action of probability zero.
    survival[np.cumsum(distributions, axis=1) == distributions] = np.inf
    actions = np.zeros(len(codes), dtype=np.intp)
    for action in range(1, distributions.shape[1]):
        actions += draws < survival[:, action].take(codes)
    return actions
