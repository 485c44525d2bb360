"""The monotone rule, which maps a prediction to a distribution on an output grid."""

from typing import Any

import numpy as np

from fairopt._util.arrays import Ints
from fairopt._util.formatting import escape_control_characters, format_count, format_number
from fairopt.families.monotone.codec import MonotoneRecord
from fairopt.families.thresholds.rule import ThresholdRule
from fairopt.rules.serialization.validation import require_valid

_MAX_DISPLAYED_INTERVALS = 5


class MonotoneRule(ThresholdRule):
    """Has numeric actions, whose distribution is stochastically nondecreasing in the score."""

    record_type = MonotoneRecord

    @property
    def is_binary_selection(self) -> bool:
        return False

    @staticmethod
    def _validate_actions(actions: tuple[Any, ...]) -> None:
        are_numeric = all(isinstance(action, int | float) for action in actions)
        require_valid(are_numeric, "the actions of a regression rule must be numbers")

    def _describe_intervals(self, intervals: Ints) -> str:
        means: list[float] = (self.distributions[intervals] @ np.array(self.actions)).tolist()
        score = escape_control_characters(self.score)
        prefix = f"mean output {format_number(means[0], 4)}"
        if len(intervals) == 1:
            return f"{prefix}, whatever the {score}"
        bounds = self.lower_bounds[intervals].tolist()
        indices = np.linspace(1, len(intervals) - 1, _MAX_DISPLAYED_INTERVALS).round().astype(int)
        points = ", ".join(
            f"{format_number(means[index], 4)} at {format_number(bounds[index], 4)}"
            for index in np.unique(indices).tolist()
        )
        step_count = format_count(len(intervals), "step")
        return f"{prefix} at the lowest {score}, {points} and above ({step_count})"
