"""The probability that a rule violates some contrast, by the normal approximation."""

from dataclasses import dataclass

import numpy as np
import scipy

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.compiler.tolerances import FEASIBILITY_TOLERANCE

_MAX_QUANTILE = 10.0


@dataclass(frozen=True, eq=False)
class ContrastForecast:
    """In the population, each contrast is about normal with mean `value + bias`."""

    value: Floats
    bias: Floats
    standard_error: Floats
    scale: Floats

    def select_contrasts(self, index: slice) -> ContrastForecast:
        fields = (self.value, self.bias, self.standard_error, self.scale)
        return ContrastForecast(*(each[index] for each in fields))

    def compute_margins(self, quantile: float) -> Floats:
        return np.maximum(self.bias + quantile * self.standard_error, 0)

    def compute_z_scores(self) -> Floats:
        """Return the distance from each contrast's mean to its limit, in standard errors."""
        tolerance = FEASIBILITY_TOLERANCE * self.scale + 1e-300
        slack = tolerance - self.value - self.bias
        return slack / np.maximum(self.standard_error, tolerance / _MAX_QUANTILE / 2)

    def compute_risk(self) -> float:
        """Return the union bound on the probability of a violation."""
        return float(scipy.special.ndtr(-self.compute_z_scores()).sum())

    def predict_quantile(self, risk: float, is_binding: Bools, opposite: Ints) -> float:
        """Return the quantile whose margins would give a rule with the probability `risk`.

        The contrasts marked `is_binding` are assumed to stay at their margins.
        """
        scores = np.minimum(self.compute_z_scores(), _MAX_QUANTILE)
        has_opposite = opposite >= 0
        widths = np.where(has_opposite, scores + scores[opposite], np.inf)
        is_opposed = has_opposite & is_binding[opposite] & ~is_binding

        def compute_excess_risk(quantile: float) -> float:
            predicted = np.where(is_binding, quantile, np.minimum(scores, widths - quantile))
            predicted = np.where(is_opposed, widths - quantile, predicted)
            return float(scipy.special.ndtr(-np.maximum(predicted, quantile)).sum()) - risk

        if compute_excess_risk(0.0) <= 0:
            return 0.0
        return float(scipy.optimize.brentq(compute_excess_risk, 0.0, _MAX_QUANTILE, xtol=1e-4))
