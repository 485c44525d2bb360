"""The presenter of score bands."""

from dataclasses import dataclass
from typing import Any, override

from fairopt._util.formatting import format_list, quote_value
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.reporting.solution_view import SolutionView


@dataclass(frozen=True)
class ScoreBandsPresenter(DefaultPresenter):
    actions: tuple[Any, ...] = ()
    selection_meaning: str = ""

    @override
    def describe_decision(self) -> str:
        return (
            f"A rule gives each person one of {format_list(self.actions)}, in ascending order of "
            f"the score, from {format_list(self.input_columns)}. {self.selection_meaning}"
        )

    @override
    def describe_policy(self, solution: SolutionView) -> list[str]:
        lines = super().describe_policy(solution)
        if len(self.actions) > 2:
            return lines
        other = quote_value(self.actions[0])
        return [f"{self.selection_meaning} Everyone else gets {other}.", *lines]
