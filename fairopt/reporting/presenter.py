"""The `Presenter` protocol, which holds everything in a report that depends on the decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.formatting import format_list, format_number
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.problem import Problem
from fairopt.reporting import html
from fairopt.reporting.descriptions import MEANINGS
from fairopt.reporting.group_summary import GroupSummary, summarize_grouping
from fairopt.reporting.lottery_table import LotteryColumns, tabulate_allocations
from fairopt.reporting.plots.group_rates import draw_actions
from fairopt.reporting.solution_view import SolutionView
from fairopt.rules.lottery import Lottery
from fairopt.rules.policy import Policy
from fairopt.spec.atoms import PERSON
from fairopt.spec.decision import Decision


class Presenter(Protocol):
    """Describes, tabulates and plots the solutions of one decision.

    To supply one, subclass `DefaultPresenter` and return it from the decision's `create_presenter`.
    """

    title: ClassVar[str]
    limitations: ClassVar[Sequence[str]]
    """The assumptions that a report lists in its last section."""

    def describe_decision(self) -> str:
        """Return a description of the decision for a reader who does not know fairopt."""

    def describe_size(self, solution: SolutionView) -> str:
        """Return a clause, without a full stop, that states the size of the input."""

    def describe_policy(self, solution: SolutionView) -> list[str]:
        """Return the lines of the printed solution that describe its rule or lottery."""

    def describe_positive_action(self, action: Any) -> str | None:
        """Return the meaning of "selected" if `action` is the positive one, or None if implied."""

    def summarize_groups(
        self, policy: Policy, evaluator: RuleEvaluator, by: tuple[str, ...]
    ) -> GroupSummary:
        """Return the summary measures and action shares of each group of the columns `by`."""

    def extract_valuations(self, problem: Problem) -> pd.DataFrame:
        """Return each row's value of each action if reports show it, or an empty DataFrame."""

    def extract_input_rows(self, problem: Problem) -> pd.DataFrame:
        """Return the input table, without the columns that `problem` has added."""

    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        """Draw the figure of `Solution.plot`."""

    def build_result_blocks(self, solution: SolutionView, seed: int | None) -> list[html.Block]:
        """Return the figures and tables of the HTML report, with the draw of `seed` if given."""

    def tabulate_lottery(self, solution: SolutionView) -> LotteryColumns:
        """Return the columns of the lottery file that describe each outcome."""


@runtime_checkable
class PresenterFactory(Protocol):
    """A decision that supplies its own presenter."""

    def create_presenter(self) -> Presenter: ...


def create_presenter(decision: Decision) -> Presenter:
    """Return the presenter that `decision` supplies, or the default one."""
    if isinstance(decision, PresenterFactory):
        return decision.create_presenter()
    return DefaultPresenter(decision.get_required_columns().names)


@dataclass(frozen=True)
class DefaultPresenter(Presenter):
    """Presents any row-wise rule on `input_columns` by each group's share of each action."""

    input_columns: Sequence[str] = ()

    title: ClassVar[str] = "Decision rule"
    limitations: ClassVar[Sequence[str]] = html.RULE_LIMITATIONS

    def describe_decision(self) -> str:
        inputs = f", from {format_list(self.input_columns)}" if self.input_columns else ""
        return f"A rule chooses an action for each person{inputs}."

    def describe_size(self, solution: SolutionView) -> str:
        return f"The figures describe {solution.group_summaries[0].sizes.sum():,.0f} people"

    def describe_policy(self, solution: SolutionView) -> list[str]:
        return solution.policy.describe_lines()

    def describe_positive_action(self, action: Any) -> str | None:
        return None

    def summarize_groups(
        self, policy: Policy, evaluator: RuleEvaluator, by: tuple[str, ...]
    ) -> GroupSummary:
        return summarize_grouping(evaluator, by)

    def extract_valuations(self, problem: Problem) -> pd.DataFrame:
        return pd.DataFrame()

    def extract_input_rows(self, problem: Problem) -> pd.DataFrame:
        return problem.dataset.source.drop(columns=PERSON, errors="ignore")

    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        summary = solution.group_summaries[0]
        return draw_actions(summary.shares, summary.sizes, ax)

    def build_result_blocks(self, solution: SolutionView, seed: int | None) -> list[html.Block]:
        first = solution.group_summaries[0]
        caption = self.describe_figure(first)
        blocks: list[html.Block] = [html.FigureBlock(solution.plot, caption)]
        for summary in solution.group_summaries:
            sizes = summary.sizes.map("{:,.0f}".format)
            cells = pd.concat([sizes, self.format_group_cells(summary)], axis=1)
            caption = f"By {' and '.join(summary.by)}" if summary.by else "Everyone"
            blocks.append(html.TableBlock(caption, cells))
        if first.is_binary:
            blocks.append(self.describe_positive_action(first.shares.columns.tolist()[1]))
        names = [name for name in first.measures.columns if name in MEANINGS]
        percentage = format_number(100 * solution.coin_share, 3)
        return [
            *blocks,
            {html.format_heading(name): MEANINGS[name] for name in names},
            f"Chance decides for {percentage}% of the people.",
        ]

    def tabulate_lottery(self, solution: SolutionView) -> LotteryColumns:
        assert isinstance(solution.policy, Lottery)
        return tabulate_allocations(solution.policy)

    def describe_figure(self, summary: GroupSummary) -> str:
        """Return the caption of the figure that `draw_solution` draws from `summary`."""
        return "How the rule treats each group."

    def format_group_cells(self, summary: GroupSummary) -> pd.DataFrame:
        """Return the cells of a report table, with a row per group."""
        cells = summary.measures.rename(columns=html.format_heading)
        if not summary.is_binary:
            cells = pd.concat([summary.shares.add_prefix("gets "), cells], axis=1)
        return cells.map(html.format_decimal)
