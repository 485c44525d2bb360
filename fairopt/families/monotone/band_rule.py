"""The band rule, which maps score intervals to ordered actions of any type."""

from typing import Any

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import escape_control_characters, format_exact, quote_value
from fairopt.families.thresholds.codec import ThresholdRecord
from fairopt.families.thresholds.rule import ThresholdRule, format_probability, round_for_display
from fairopt.rules.serialization.validation import require_valid


class BandRecord(ThresholdRecord, tag="bands"):
    """A threshold record with any number of actions, lowest first."""


class BandRule(ThresholdRule):
    """The distribution over `actions` is stochastically nondecreasing in the score."""

    record_type = BandRecord

    @property
    def is_binary_selection(self) -> bool:
        return False

    @staticmethod
    def _validate_actions(actions: tuple[Any, ...]) -> None:
        require_valid(len(actions) >= 2, "a band rule must have at least two actions")

    def _describe_intervals(self, intervals: Ints) -> str:
        lowest, *others = map(self._describe_distribution, self.distributions[intervals])
        bounds = [
            format_exact(round_for_display(bound))
            for bound in self.lower_bounds[intervals[1:]].tolist()
        ]
        phrases = [f"from {bound}, {text}" for bound, text in zip(bounds, others, strict=True)]
        first = f"{self.score} below {bounds[0]}" if bounds else f"at any {self.score}"
        return escape_control_characters("; ".join([f"{first}, {lowest}", *phrases]))

    def _describe_distribution(self, distribution: Floats) -> str:
        support = np.flatnonzero(distribution).tolist()
        if len(support) == 1:
            return quote_value(self.actions[support[0]])
        return " or ".join(
            f"{quote_value(self.actions[index])} "
            f"(probability {format_probability(distribution[index])})"
            for index in support
        )
