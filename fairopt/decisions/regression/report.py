"""The presenter of regression rules."""

from dataclasses import dataclass
from typing import override

import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.reporting.descriptions import describe_prediction
from fairopt.reporting.group_summary import GroupSummary, summarize_grouping
from fairopt.reporting.html import format_heading
from fairopt.reporting.plots.group_rates import draw_outputs
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.reporting.solution_summary import format_rounded
from fairopt.reporting.solution_view import SolutionView
from fairopt.rules.policy import Policy
from fairopt.spec.standard_measures import default_loss, mean_output


@dataclass(frozen=True)
class RegressionPresenter(DefaultPresenter):
    label: str | None = None

    @override
    def describe_decision(self) -> str:
        prediction = describe_prediction(self.label, self.input_columns)
        return f"{prediction} Being selected means passing any cut-off."

    @override
    def summarize_groups(
        self, policy: Policy, evaluator: RuleEvaluator, by: tuple[str, ...]
    ) -> GroupSummary:
        return summarize_grouping(evaluator, by, [mean_output, default_loss])

    @override
    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        summary = solution.group_summaries[0]
        return draw_outputs(summary.shares, summary.sizes, ax)

    @override
    def format_group_cells(self, summary: GroupSummary) -> pd.DataFrame:
        return summary.measures.rename(columns=format_heading).map(format_rounded, digits=4)
