"""What one person gets from an allocation, and the facts that bear on it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from fairopt._util.arrays import Bools, Floats
from fairopt._util.formatting import (
    format_amount,
    format_label,
    join_phrases,
    quote_value,
    suggest_name,
    wrap_paragraph,
)
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.problem import Problem
from fairopt.compiler.tolerances import FEASIBILITY_TOLERANCE
from fairopt.errors import DataError, SpecError, TimeLimit
from fairopt.reporting.html import Block, TableBlock
from fairopt.reporting.solution_view import SolutionView
from fairopt.rules.lottery import Lottery
from fairopt.rules.permutation import NO_CLASS
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.spec.atoms import AGENT, PerEntityMeasure
from fairopt.spec.constraints import BoundConstraint, ExPostConstraint, Requirement
from fairopt.spec.division_criteria import build_agent_definitions
from fairopt.spec.welfare import utility

MAX_GRID_AGENTS = 28
_MAX_LISTED_BUNDLES = 12
_NOTION_TIMEOUT_SECONDS = 3


@dataclass(frozen=True, eq=False, repr=False)
class AllocationExplanation:
    """The result of `Solution.explain_allocation`, which prints as `lines`."""

    agent: Any
    lines: Sequence[str]
    chances: pd.Series[float]
    bundle_values: pd.Series[float] | None = None
    fair_share: float | None = None
    notions: Mapping[str, bool] = field(default_factory=dict)
    reasons: Mapping[Any, str] = field(default_factory=dict)
    quotas: Sequence[str] = ()

    def __repr__(self) -> str:
        return "\n".join(map(wrap_paragraph, self.lines))


class Explainer(Protocol):
    """Explains one lottery, or one draw from it."""

    def explain_agent(self, agent: Any) -> AllocationExplanation: ...

    def build_blocks(self) -> list[Block]:
        """Return the blocks of the HTML report that cover all agents."""


@runtime_checkable
class ExplainerFactory(Protocol):
    """A presenter that supports `Solution.explain_allocation`."""

    def create_explainer(
        self, solution: SolutionView, problem: Problem | None, lottery: Lottery
    ) -> Explainer | None:
        """Return an explainer of `lottery`, which is the solution's policy or a draw from it.

        `problem` is None if the solution was unpickled. Return None if it is then missing.
        """


def find_agent_index(agents: pd.Index, agent: Any, noun: str = "agent") -> int:
    """Return the position of `agent`, or raise an error that suggests the nearest name."""
    indices = np.flatnonzero([label == agent for label in agents.tolist()])
    if len(indices) > 1:
        raise DataError(
            f"{len(indices):,} rows have the label {quote_value(agent)}. Give each row a distinct "
            "index label, and solve again."
        )
    if not len(indices):
        raise DataError(f"there is no {noun} {quote_value(agent)}.{suggest_name(agent, agents)}")
    return int(indices[0])


def list_notions(names: Iterable[str]) -> dict[str, Requirement]:
    definitions = build_agent_definitions()
    return {name: definitions[name] for name in names}


def compute_fair_shares(problem: Problem, lottery: Lottery) -> Floats:
    """Return each agent's proportional share, in the order of `evaluate_notions`."""
    evaluator = RuleEvaluator(problem, lottery.compute_probabilities(problem.dataset), False)
    return evaluator.visit_measure(utility + PerEntityMeasure("shortfall", AGENT)).value.constant


def evaluate_notions(
    problem: Problem, lottery: Lottery, notions: Mapping[str, Requirement], tolerance: float = 0
) -> dict[str, Bools]:
    """Return whether each of `notions`, an upper bound per agent, holds for each agent.

    Agents are in the order of the measure's groups. A notion is omitted if it is undefined for
    `problem`, or if its evaluation times out. `tolerance` is absolute.
    """
    results = {}
    for name, notion in notions.items():
        backend = Backend(Deadline(_NOTION_TIMEOUT_SECONDS))
        with suppress(SpecError, DataError, TimeLimit):
            verdicts = [
                _evaluate_clause(problem, lottery, clause, backend, tolerance)
                for clause in notion.clauses
            ]
            results[name] = np.logical_and.reduce(verdicts)
    return results


def _evaluate_clause(
    problem: Problem, lottery: Lottery, clause: Requirement, backend: Backend, tolerance: float
) -> Bools:
    if isinstance(clause, ExPostConstraint):
        verdicts = []
        for index in range(len(lottery.weights)):
            if backend.deadline.expired:
                raise backend.deadline.create_limit_error("the evaluation of a notion timed out.")
            outcome = lottery.select_outcome(index)
            verdicts.append(_evaluate_clause(problem, outcome, clause.inner, backend, tolerance))
        return _spread_failures(problem, lottery, np.logical_and.reduce(verdicts))
    assert isinstance(clause, BoundConstraint)
    assert clause.high is not None
    probabilities = lottery.compute_probabilities(problem.dataset)
    expression = RuleEvaluator(problem, probabilities, False, backend).visit_measure(clause.measure)
    slack = np.maximum(FEASIBILITY_TOLERANCE * expression.scale, tolerance)
    holds: Bools = expression.value.constant <= clause.high + slack
    return holds


def _spread_failures(problem: Problem, lottery: Lottery, holds: Bools) -> Bools:
    """Mark every member of a class as failed if one is, because a draw permutes the class."""
    if lottery.row_classes is None:
        return holds
    classes = lottery.row_classes[np.argsort(problem.dataset.pattern_codes)]
    return holds & ~np.isin(classes, classes[~holds & (classes != NO_CLASS)])


def describe_bundle_values(
    values: pd.Series[float], own_index: int, fair_share: float | None, basis: str
) -> list[str]:
    """Return lines on one agent's `values` of all bundles. `basis` is such as " on average"."""
    lines = [f"That is worth {format_amount(values.iloc[own_index])} to them{basis}."]
    if fair_share is not None:
        lines[0] += f" Their fair (proportional) share is {format_amount(fair_share)}."
    others = values[np.arange(len(values)) != own_index].sort_values(ascending=False, kind="stable")
    if others.empty:
        return lines
    lines.append("The other bundles are worth to them:")
    listed = others.iloc[:_MAX_LISTED_BUNDLES]
    lines += [f"  {format_label(holder)}: {format_amount(v)}" for holder, v in listed.items()]
    if omitted_count := len(others) - len(listed):
        lines.append(f"  ... and {omitted_count:,} more, none higher; see bundle_values.")
    return lines


def build_value_grid(values: Floats, agents: pd.Index, basis: str) -> TableBlock:
    cells = pd.DataFrame(values, agents, agents).map(format_amount)
    return TableBlock(f"What each bundle (column) is worth to each agent (row){basis}", cells)


def describe_notions(
    verdicts: Mapping[str, bool], notions: Mapping[str, Requirement], is_lottery: bool
) -> list[str]:
    """Return sentences on which of `notions` hold. Those without a verdict were not evaluated."""

    def join_names(names: Iterable[str]) -> str:
        return join_phrases(f"{n}{describe_scope(notions[n])}" if is_lottery else n for n in names)

    sentences = {
        "Holds for them": join_names(name for name in verdicts if verdicts[name]),
        "Does not hold for them": join_names(name for name in verdicts if not verdicts[name]),
        "Not evaluated": join_phrases(name for name in notions if name not in verdicts),
    }
    return [f"{heading}: {names}." for heading, names in sentences.items() if names]


def describe_scope(requirement: Requirement) -> str:
    """Return " in every draw" or " on average"."""
    is_ex_post = all(isinstance(clause, ExPostConstraint) for clause in requirement.clauses)
    return " in every draw" if is_ex_post else " on average"


def tabulate_notions(
    verdicts: Mapping[str, Bools],
    notions: Mapping[str, Requirement],
    is_lottery: bool,
    agents: pd.Index,
) -> pd.DataFrame:
    """Return a column of "yes" and "no" for each notion that has verdicts."""
    columns = {
        name + describe_scope(notions[name]) * is_lottery: np.where(holds, "yes", "no")
        for name, holds in verdicts.items()
    }
    return pd.DataFrame(columns, agents)
