"""The presenter of selections, and the text and JSON output of `fairopt select`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.formatting import format_number, join_phrases, wrap_paragraph
from fairopt.compiler.problem import Problem
from fairopt.decisions.selection.explanation import SelectionExplainer
from fairopt.reporting.allocation_report import AllocationReport
from fairopt.reporting.html import Block, FigureBlock
from fairopt.reporting.lottery_table import LotteryColumns, require_distinct_labels
from fairopt.reporting.outcomes import format_members, list_members
from fairopt.reporting.plots.allocations import draw_selection_probabilities
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.reporting.solution_view import SolutionView
from fairopt.rules.lottery import Lottery
from fairopt.rules.permutation import NO_CLASS


class SelectionReport(AllocationReport):
    outcome_noun = "panel"

    def build_blocks(self) -> list[list[str]]:
        probabilities = self.solution.probabilities[True]
        low, median, high = _format_quantiles(probabilities)
        sentences = [
            f"Chances in the pool of {len(probabilities):,}: {low} to {high}, median {median}."
        ]
        if excluded_count := int((probabilities == 0).sum()):
            sentences.append(f"No chance at all: {excluded_count:,} of them.")
        if met_requirements := join_phrases(
            self.solution.requirements.query("not on_average").index
        ):
            sentences.append(f"Met by every panel: {met_requirements}.")
        members = [] if self.outcome is None else format_members(self.outcome)
        panel = [self.describe_outcome(), *(f"  {member}" for member in members)]
        return [list(map(wrap_paragraph, sentences)), panel]

    def build_json_fields(self) -> dict[str, object]:
        return {
            "panel": None if self.outcome is None else list_members(self.outcome),
            "chances": self.solution.probabilities[True].to_dict(),
        }


@dataclass(frozen=True)
class SelectionPresenter(DefaultPresenter):
    size: float | None = None
    """The panel size, if it is fixed."""

    title: ClassVar[str] = "Selection"
    limitations: ClassVar[Sequence[str]] = (
        "The chances are among the people in the pool. How they came to be in it was not examined.",
        "The panel is balanced only in what the requirements name, as recorded in the data.",
    )

    @override
    def describe_decision(self) -> str:
        size = "" if self.size is None else f" of {format_number(self.size)}"
        return f"A panel{size} is selected from a pool of people."

    @override
    def describe_size(self, solution: SolutionView) -> str:
        return f"There are {len(solution.probabilities):,} people"

    @override
    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        return draw_selection_probabilities(solution.probabilities[True], ax)

    @override
    def build_result_blocks(self, solution: SolutionView, seed: int | None) -> list[Block]:
        report, probabilities = SelectionReport(solution, seed), solution.probabilities[True]
        low, median, high = _format_quantiles(probabilities)
        blocks: list[Block] = [
            f"Chances run from {low} to {high}, with a median of {median}. "
            f"People with no chance at all: {(probabilities == 0).sum():,}.",
            FigureBlock(solution.plot, "The flatter the steps, the more equal the chances."),
        ]
        if report.outcome is None:
            return [*blocks, report.describe_undrawn_lottery()]
        members = "; ".join(format_members(report.outcome))
        return [*blocks, f"{report.describe_outcome()} {members}."]

    @override
    def tabulate_lottery(self, solution: SolutionView) -> LotteryColumns:
        """Return each panel's members, followed by their class numbers."""
        lottery = solution.policy
        assert isinstance(lottery, Lottery)
        labels, codes = lottery.labels.tolist(), lottery.row_classes
        require_distinct_labels(labels[row] for row in np.flatnonzero(lottery.shares[:, 1]))
        codes = np.full(len(labels), NO_CLASS) if codes is None else codes
        class_numbers = ["" if code == NO_CLASS else code + 1 for code in codes.tolist()]
        panels = (lottery.outcomes > 0).tolil().rows
        seat_count = max(map(len, panels))
        names = [f"{noun} {seat + 1}" for noun in ("member", "class") for seat in range(seat_count)]
        rows = [
            [
                cell
                for values in (labels, class_numbers)
                for cell in [values[row] for row in panel] + [""] * (seat_count - len(panel))
            ]
            for panel in panels
        ]
        return LotteryColumns(names, rows)

    def create_explainer(
        self, solution: SolutionView, problem: Problem | None, lottery: Lottery
    ) -> SelectionExplainer | None:
        assert isinstance(solution.policy, Lottery)
        if problem is None:
            return None
        return SelectionExplainer(solution.spec, problem.dataset, solution.policy, lottery)


def _format_quantiles(probabilities: pd.Series[float]) -> list[str]:
    """Format the minimum, median and maximum."""
    return [format_number(value, 4) for value in probabilities.quantile([0, 0.5, 1])]
