"""The presenter of divisions, and the text and JSON output of `fairopt divide`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.formatting import format_amount, format_count, join_phrases, wrap_paragraph
from fairopt._util.money import format_payment
from fairopt.compiler.problem import Problem
from fairopt.data.column_validation import create_flat_index
from fairopt.decisions.division.explanation import DivisionExplainer
from fairopt.decisions.division.parameters import DivisionParameters
from fairopt.decisions.division.problem import DivisionProblem
from fairopt.reporting.allocation_report import AllocationReport
from fairopt.reporting.html import Block, FigureBlock, TableBlock
from fairopt.reporting.outcomes import format_bundle, list_bundles
from fairopt.reporting.plots.allocations import draw_shares
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.reporting.solution_view import SolutionView
from fairopt.reporting.text import format_table
from fairopt.rules.lottery import Lottery
from fairopt.spec.decision import BindOptions

_SHARE_DIGITS = 4


class DivisionReport(AllocationReport):
    """`values` has each agent's value of each item."""

    outcome_noun = "allocation"

    def __init__(self, solution: SolutionView, values: pd.DataFrame, seed: int | None) -> None:
        super().__init__(solution, seed)
        self.values = values
        decision = solution.spec.decision
        assert isinstance(decision, DivisionParameters)
        self._units = decision.units
        self._total_values = (values * [self._units.get(item, 1) for item in values]).sum(axis=1)

    @property
    def amount_noun(self) -> str:
        return "expected amount" if self._units else "chance or share"

    def build_blocks(self) -> list[list[str]]:
        met_requirements = join_phrases(self.met_requirements)
        blocks = [
            [wrap_paragraph(f"Requirements met: {met_requirements}.")] if met_requirements else []
        ]
        if self.outcome_count > 1:
            title = f"Expected values, and each agent's {self.amount_noun} of each item:"
            blocks.append([title, *self._format_table(self.solution.probabilities)])
        drawn = [] if self.outcome is None else self._format_table(self.outcome)
        return [*blocks, [self.describe_outcome(), *drawn]]

    def build_json_fields(self) -> dict[str, object]:
        payments = self.lottery.payments
        return {
            "expected": self._build_document(self.solution.probabilities),
            "allocation": None if self.outcome is None else self._build_document(self.outcome),
            "payments": None if payments is None else payments.to_dict(),
        }

    def build_table_block(self, caption: str, shares: pd.DataFrame) -> TableBlock:
        """Return the table of the HTML report for the allocation `shares`."""
        bundles = [
            format_bundle(b, _SHARE_DIGITS) or "nothing" for b in list_bundles(shares).values()
        ]
        cells = pd.DataFrame({"gets": bundles}, shares.index)
        cells["worth to them"] = self._compute_bundle_values(shares).map(format_amount)
        cells["all items' worth to them"] = self._total_values.map(format_amount)
        if self.lottery.payments is not None:
            cells["pays"] = self.lottery.payments.map(format_payment)
        return TableBlock(caption, cells, ["gets"])

    def _compute_bundle_values(self, shares: pd.DataFrame) -> pd.Series[float]:
        return (shares * self.values).sum(axis=1)

    def _build_document(self, shares: pd.DataFrame) -> dict[object, object]:
        bundle_values = self._compute_bundle_values(shares).to_dict()
        return {
            a: {"items": items, "value": bundle_values[a]}
            for a, items in list_bundles(shares).items()
        }

    def _format_table(self, shares: pd.DataFrame) -> list[str]:
        payments = self.lottery.payments
        table = pd.DataFrame({"value": self._compute_bundle_values(shares).map(format_amount)})
        if payments is None:
            table["all items"] = self._total_values.map(format_amount)
        else:
            table["pays"] = payments.map(format_payment)
        table["gets"] = [
            format_bundle(b, _SHARE_DIGITS) or "-" for b in list_bundles(shares).values()
        ]
        rows = [[str(agent), *cells] for agent, *cells in table.itertuples()]
        return format_table([["", *table.columns], *rows], numeric_columns=[1, 2])


@dataclass(frozen=True)
class DivisionPresenter(DefaultPresenter):
    title: ClassVar[str] = "Division"
    limitations: ClassVar[Sequence[str]] = (
        "The agents' stated values are taken as true. An agent may gain by misstating them.",
        "A bundle is taken to be worth the sum of its items, though some are worth more together.",
    )

    @override
    def describe_decision(self) -> str:
        return "Items are divided among agents, each of whom has stated what they are worth."

    @override
    def describe_size(self, solution: SolutionView) -> str:
        agents, items = solution.probabilities.shape
        return f"There are {format_count(agents, 'agent')} and {format_count(items, 'item')}"

    @override
    def extract_valuations(self, problem: Problem) -> pd.DataFrame:
        assert isinstance(problem, DivisionProblem)
        goods, dataset = problem.instance.goods, problem.dataset
        values = problem.instance.values[dataset.pattern_codes, : len(goods)]
        return pd.DataFrame(values, dataset.frame.index, create_flat_index(list(goods)))

    @override
    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        return draw_shares(solution.probabilities, ax)

    @override
    def build_result_blocks(self, solution: SolutionView, seed: int | None) -> list[Block]:
        report = DivisionReport(solution, solution.valuations, seed)
        blocks: list[Block] = [FigureBlock(solution.plot, "Who gets what, before any draw.")]
        if report.outcome_count > 1:
            caption = f"Each agent's {report.amount_noun} of each item"
            blocks.append(report.build_table_block(caption, solution.probabilities))
        if report.outcome is None:
            return [*blocks, report.describe_undrawn_lottery()]
        caption = report.describe_outcome().rstrip(":")
        return [*blocks, report.build_table_block(caption, report.outcome)]

    def create_explainer(
        self, solution: SolutionView, problem: Problem | None, lottery: Lottery
    ) -> DivisionExplainer:
        problem = problem or solution.spec.decision.bind_data(solution.valuations, BindOptions())
        assert isinstance(problem, DivisionProblem)
        return DivisionExplainer(solution.spec, problem, lottery)
