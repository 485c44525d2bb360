"""The presenter of assignments, and the text and JSON output of `fairopt assign`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.formatting import format_count, format_label, join_phrases, wrap_paragraph
from fairopt.compiler.problem import Problem
from fairopt.decisions.assignment.explanation import AssignmentExplainer
from fairopt.decisions.assignment.parameters import AssignmentParameters
from fairopt.decisions.assignment.problem import AssignmentProblem
from fairopt.decisions.assignment.summary import PairTable
from fairopt.reporting.allocation_report import AllocationReport
from fairopt.reporting.html import Block, FigureBlock
from fairopt.reporting.lottery_table import LotteryColumns
from fairopt.reporting.outcomes import format_bundle
from fairopt.reporting.plots.allocations import draw_rank_counts, draw_utilities
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.reporting.solution_view import SolutionView
from fairopt.reporting.text import format_table
from fairopt.rules.lottery import Lottery
from fairopt.spec.atoms import AGENT, PERSON, RANK

_MAX_SUMMARY_AGENTS = 20
_MAX_COMMAND_AGENTS = 60


class AssignmentReport(AllocationReport):
    outcome_noun = "assignment"

    def __init__(self, solution: SolutionView, seed: int | None) -> None:
        super().__init__(solution, seed)
        self.pairs = _create_pair_table(solution)
        self.drawn = None if self.outcome is None else self.lottery.sample_outcome(seed or 0)

    def build_blocks(self) -> list[list[str]]:
        sentences = self.pairs.summarize_outcomes(self.lottery) if self.outcome_count > 1 else []
        if met_requirements := join_phrases(self.met_requirements):
            sentences.append(f"Requirements met: {met_requirements}.")
        blocks = [list(map(wrap_paragraph, sentences)), [self.describe_outcome()]]
        if self.drawn is None:
            return blocks
        blocks[-1] += map(wrap_paragraph, self.pairs.summarize_outcomes(self.drawn))
        if len(self.pairs.agents) > _MAX_COMMAND_AGENTS:
            return [*blocks, ["-o writes each agent's result, and --report explains it."]]
        rows = zip(
            map(format_label, self.pairs.agents),
            self.pairs.describe_bundles(self.drawn),
            strict=True,
        )
        return [*blocks, format_table(list(rows))]

    def build_json_fields(self) -> dict[str, object]:
        pairs, drawn = self.pairs, self.drawn
        fields: dict[str, object] = {
            "expected": pairs.list_bundles(self.lottery),
            "rank_counts": pairs.count_ranks(self.lottery).to_dict() if pairs.has_ranks else None,
        }
        if drawn is None:
            return fields | dict.fromkeys(["assignment", "unassigned", "closed"])
        return fields | {
            "assignment": {
                agent: list(items) for agent, items in pairs.list_bundles(drawn).items()
            },
            "unassigned": pairs.agents[pairs.find_unassigned_agents(drawn)[0]].tolist(),
            "closed": pairs.find_empty_items(drawn)[0],
        }

    def describe_outcome(self) -> str:
        if self.outcome_count == 1 or self.seed is None:
            return super().describe_outcome()
        return f"Seed {self.seed} draws assignment {self.draw_number:,} of {self.outcome_count:,}:"


@dataclass(frozen=True)
class AssignmentPresenter(DefaultPresenter):
    title: ClassVar[str] = "Assignment"
    limitations: ClassVar[Sequence[str]] = (
        "The agents' stated preferences are taken as true. An agent may gain by misstating them.",
        "An obstacle to a better choice applies while every other agent stays as assigned. Another "
        "assignment may be equally good overall, and better for that agent.",
    )

    @override
    def describe_decision(self) -> str:
        return "Agents are assigned to items, among the permitted pairs."

    @override
    def describe_size(self, solution: SolutionView) -> str:
        pairs = _create_pair_table(solution)
        sizes = {
            "agent": len(pairs.agents),
            "item": len(pairs.items),
            "permitted pair": len(pairs.preferences),
        }
        return f"There are {join_phrases(format_count(v, noun) for noun, v in sizes.items())}"

    @override
    def describe_policy(self, solution: SolutionView) -> list[str]:
        pairs, lottery = _create_pair_table(solution), _get_lottery(solution)
        lines = pairs.summarize_outcomes(lottery)
        if len(lottery.weights) > 1:
            lines.insert(0, f"A lottery over {format_count(len(lottery.weights), 'assignment')}.")
        if len(pairs.agents) > _MAX_SUMMARY_AGENTS:
            return [*lines, "solution.get_assignments() lists the pairs."]
        bundles = zip(pairs.agents, pairs.describe_bundles(lottery), strict=True)
        return [*lines, *(f"{format_label(agent)}: {bundle}" for agent, bundle in bundles)]

    @override
    def extract_valuations(self, problem: Problem) -> pd.DataFrame:
        assert isinstance(problem, AssignmentProblem)
        parameters = problem.instance.parameters
        preferences = problem.dataset.get_numeric_column(parameters.preference_column)
        names = problem.dataset.frame[[parameters.agent, parameters.item]]
        return names.assign(**{parameters.preference_column: preferences})

    @override
    def extract_input_rows(self, problem: Problem) -> pd.DataFrame:
        assert isinstance(problem, AssignmentProblem)
        # `problem.source` is the caller's object, which may have been modified since the solve.
        added = [PERSON, RANK, *[AGENT] * (problem.instance.parameters.agent != AGENT)]
        return problem.dataset.frame.drop(columns=added, errors="ignore")

    @override
    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        pairs, lottery = _create_pair_table(solution), _get_lottery(solution)
        if pairs.has_ranks:
            return draw_rank_counts(pairs.count_ranks(lottery), ax)
        return draw_utilities(pairs.compute_utilities(lottery), ax)

    @override
    def build_result_blocks(self, solution: SolutionView, seed: int | None) -> list[Block]:
        report = AssignmentReport(solution, seed)
        caption = "How well the agents fare" + ", on average" * (report.outcome_count > 1)
        blocks: list[Block] = [
            report.pairs.summarize_outcomes(report.lottery),
            FigureBlock(solution.plot, f"{caption}."),
        ]
        if report.drawn is None:
            return [*blocks, report.describe_undrawn_lottery()]
        if report.outcome_count > 1:
            blocks += [report.describe_outcome(), report.pairs.summarize_outcomes(report.drawn)]
        return blocks

    @override
    def tabulate_lottery(self, solution: SolutionView) -> LotteryColumns:
        """Return a column of bundles per agent."""
        pairs, lottery = _create_pair_table(solution), _get_lottery(solution)
        outcomes = map(lottery.select_outcome, range(len(lottery.weights)))
        rows = [
            [format_bundle(b, 1) for b in pairs.list_bundles(each).values()] for each in outcomes
        ]
        return LotteryColumns(pairs.agents.tolist(), rows)

    def create_explainer(
        self, solution: SolutionView, problem: Problem | None, lottery: Lottery
    ) -> AssignmentExplainer | None:
        if not isinstance(problem, AssignmentProblem):
            return None
        is_draw = len(lottery.weights) < len(_get_lottery(solution).weights)
        return AssignmentExplainer(
            solution.spec, problem, _create_pair_table(solution), lottery, is_draw
        )


def _create_pair_table(solution: SolutionView) -> PairTable:
    assert isinstance(solution.spec.decision, AssignmentParameters)
    return PairTable(solution.spec.decision, solution.valuations)


def _get_lottery(solution: SolutionView) -> Lottery:
    assert isinstance(solution.policy, Lottery)
    return solution.policy
