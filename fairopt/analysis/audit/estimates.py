"""Estimated proportions and means by stratum and group, with confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from fairopt._util.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class Estimates:
    """Arrays with a row per stratum and a column per group. `value` is NaN where undefined.

    The reported figure is `value + shift` or, with `as_odds`, `value / (1 - value)`.
    """

    value: Floats
    variance: Floats
    effective_size: Floats
    is_proportion: bool
    shift: Floats | float = 0.0
    as_odds: bool = False

    def select_entries(self, mask: Bools) -> Estimates:
        """Return the estimates with NaN where `mask` is false."""
        return replace(self, value=np.where(mask, self.value, np.nan))

    def select_cells(self, stratum: int, groups: Sequence[int]) -> Estimates:
        """Return the estimates of `groups` in one `stratum`."""
        value, variance, size, shift = (
            np.broadcast_to(array, self.value.shape)[[stratum]][:, groups]
            for array in (self.value, self.variance, self.effective_size, self.shift)
        )
        return replace(self, value=value, variance=variance, effective_size=size, shift=shift)

    @property
    def reported(self) -> Floats:
        values = self._rescale_values(self.value)
        return np.where(np.isfinite(values), values, np.nan)

    def _rescale_values(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return values / (1 - values) if self.as_odds else values + self.shift

    def compute_interval(self, alpha: float) -> tuple[Floats, Floats]:
        """Return Wilson's interval for a proportion or Student's for a mean, at level 1 - alpha."""
        value, size = self.value, self.effective_size
        if self.is_proportion:
            shrinkage = special.ndtri(alpha / 2) ** 2 / size
            center = (value + shrinkage / 2) / (1 + shrinkage)
            margin = np.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4) / (1 + shrinkage)
            low = np.where(value == 0, 0, center - margin).clip(0, 1)
            high = np.where(value == 1, 1, center + margin).clip(0, 1)
        else:
            degrees_of_freedom = np.maximum(size - 1, 1)
            standard_error = np.sqrt(self.variance * size / degrees_of_freedom)
            quantile = -special.stdtrit(degrees_of_freedom, alpha / 2)
            margin = np.where(size < 2 - 1e-9, np.inf, quantile * standard_error)
            low, high = value - margin, value + margin
        undefined = np.where(np.isnan(self.reported), np.nan, 0)
        return self._rescale_values(low) + undefined, self._rescale_values(high) + undefined
