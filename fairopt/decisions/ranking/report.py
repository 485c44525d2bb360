"""The presenter of ranking rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, override

import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import sum_by
from fairopt._util.formatting import format_list
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.decisions.ranking.problem import RankingProblem
from fairopt.families.rankings.lists import ListSettings
from fairopt.reporting import html
from fairopt.reporting.descriptions import MEANINGS
from fairopt.reporting.group_summary import GroupSummary, summarize_grouping
from fairopt.reporting.plots.exposure import draw_exposure
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.reporting.solution_view import SolutionView
from fairopt.rules.policy import Policy
from fairopt.spec.ranking_measures import exposure, exposure_per_relevance

_BY_RELEVANCE = "exposure_if_sorted_by_relevance"


@dataclass(frozen=True)
class RankingPresenter(DefaultPresenter):
    settings: ListSettings = field(kw_only=True)

    title: ClassVar[str] = "Ranking rule"
    limitations: ClassVar[Sequence[str]] = [
        "The relevance and the position weights are taken as true. If the relevance was learned "
        "from clicks on earlier rankings, it carries their bias, and so do these figures.",
        "The figures carry over to new queries only as far as these queries are a random sample of "
        "them. A requirement on exposure holds on average, and one list may depart from it.",
        *html.RULE_LIMITATIONS[2:],
    ]

    @override
    def describe_decision(self) -> str:
        query, count = self.settings.query, self.settings.position_count
        items = "one list of items" if query is None else f"the items of each {query!r}"
        inputs = format_list([name for name in self.input_columns if name != query])
        weights = (
            "the given position weight"
            if self.settings.position_weights
            else "1 / log2(1 + position)"
        )
        cutoff = "" if count is None else f", and 0 after position {count:,}"
        return f"A rule orders {items}, by {inputs}. An item's exposure is {weights}{cutoff}."

    @override
    def describe_size(self, solution: SolutionView) -> str:
        return f"The figures describe {solution.group_summaries[0].sizes.sum():,.0f} items"

    @override
    def summarize_groups(
        self, policy: Policy, evaluator: RuleEvaluator, by: tuple[str, ...]
    ) -> GroupSummary:
        problem, dataset = evaluator.problem, evaluator.dataset
        assert isinstance(problem, RankingProblem)
        by = tuple(name for name in by if name != self.settings.query)
        summary = summarize_grouping(evaluator, by, [exposure, exposure_per_relevance])
        groups, weights = dataset.get_grouping(by), dataset.get_weighted_values()
        ideal = problem.lists.ideal_exposures * (1.0 if weights is None else weights)
        sizes = sum_by(groups.row_groups, weights, groups.size)
        summary.rates[_BY_RELEVANCE] = sum_by(groups.row_groups, ideal, groups.size) / sizes
        return summary

    @override
    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        summary = solution.group_summaries[0]
        names = {_BY_RELEVANCE: "sorted by relevance", "exposure": "this rule"}
        return draw_exposure(summary.rates[list(names)].rename(columns=names), summary.sizes, ax)

    @override
    def build_result_blocks(self, solution: SolutionView, seed: int | None) -> list[html.Block]:
        caption = "Each group's exposure under this rule, and under a sort by relevance."
        blocks: list[html.Block] = [html.FigureBlock(solution.plot, caption)]
        for summary in solution.group_summaries:
            cells = summary.measures.rename(columns=html.format_heading).map(html.format_decimal)
            sizes = summary.sizes.rename("items").map("{:,.0f}".format)
            caption = f"By {' and '.join(summary.by)}" if summary.by else "All items"
            blocks.append(html.TableBlock(caption, pd.concat([sizes, cells], axis=1)))
        names = ("exposure", "exposure_per_relevance")
        return [*blocks, {html.format_heading(name): MEANINGS[name] for name in names}]
