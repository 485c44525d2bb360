"""The loss functions of a diagnosis, and group means of losses with their sampling error."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.formatting import quote_value, suggest_name
from fairopt.errors import SpecError

_LOSS_NAMES = ("zero-one", "false-positive", "false-negative", "squared")


@dataclass(frozen=True)
class Loss:
    """A named loss. Its methods take `labels` with a row per sample and a column per repeat."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in _LOSS_NAMES:
            raise SpecError(
                f"there is no loss {quote_value(self.name)}.{suggest_name(self.name, _LOSS_NAMES)}"
            )

    @property
    def is_squared(self) -> bool:
        return self.name == "squared"

    @property
    def is_one_sided(self) -> bool:
        return self.name in ("false-positive", "false-negative")

    def compute_losses(self, predictions: Floats, labels: Floats) -> Floats:
        """Return each sample's loss. Except for squared loss, `predictions` are P(predict 1)."""
        if self.is_squared:
            return np.asarray(((predictions[:, None] - labels) ** 2).mean(axis=1))
        if self.is_one_sided:
            return predictions if self.name == "false-positive" else 1 - predictions
        return np.asarray(np.abs(predictions[:, None] - labels).mean(axis=1))

    def compute_exposure(self, labels: Floats) -> Floats:
        """Return the fraction of each sample's labels on which this loss can be incurred."""
        if not self.is_one_sided:
            return np.ones(len(labels))
        positive_fraction: Floats = labels.mean(axis=1)
        return positive_fraction if self.name == "false-negative" else 1 - positive_fraction


def compute_group_means(
    codes: Ints, values: Floats, weights: Floats, size: int
) -> tuple[Floats, Floats]:
    """Return each code's weighted mean and its standard error; NaN where its weight is zero."""
    total_weights = sum_by(codes, weights, size)
    total_weights[total_weights == 0] = np.nan
    means = sum_by(codes, weights * values, size) / total_weights
    squared_residuals = sum_by(codes, (weights * (values - means[codes])) ** 2, size)
    return means, np.sqrt(squared_residuals) / total_weights


def compute_critical_value(group_count: int, cluster_count: int = 1) -> float:
    """Return the two-sided 95% normal quantile, Bonferroni-corrected over pairs and clusters."""
    return float(stats.norm.isf(0.025 / (max(cluster_count, 1) * math.comb(group_count, 2))))
