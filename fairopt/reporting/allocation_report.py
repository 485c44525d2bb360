"""Text and JSON output for a solution whose policy is a lottery."""

from abc import ABC, abstractmethod
from typing import ClassVar

from fairopt._util.formatting import format_count, wrap_paragraph
from fairopt.reporting.json import format_json
from fairopt.reporting.metadata import encode_objectives
from fairopt.reporting.solution_summary import format_headline
from fairopt.reporting.solution_view import SolutionView
from fairopt.reporting.text import join_blocks
from fairopt.rules.lottery import Lottery


class AllocationReport(ABC):
    """A solution with the outcome that `seed` draws from its lottery.

    `outcome` is None if `seed` is None and the lottery has several outcomes. `draw_number` is the
    1-based position of `outcome` in the lottery.
    """

    outcome_noun: ClassVar[str]

    def __init__(self, solution: SolutionView, seed: int | None) -> None:
        assert isinstance(solution.policy, Lottery)
        self.solution, self.seed, self.lottery = solution, seed, solution.policy
        self.outcome_count = len(self.lottery.weights)
        self.met_requirements = solution.requirements.index.tolist()
        self.draw_number, self.outcome = None, None
        if seed is not None or self.outcome_count == 1:
            self.outcome = self.lottery.draw(seed or 0)
            self.draw_number = 1 + self.lottery.draw_index(seed or 0)

    @abstractmethod
    def build_blocks(self) -> list[list[str]]:
        """Return the blocks of lines between the headline and the notes."""

    @abstractmethod
    def build_json_fields(self) -> dict[str, object]:
        """Return the JSON fields that are specific to the decision."""

    def to_text(self) -> str:
        solution = self.solution
        headline = format_headline(
            solution.spec, solution.status, solution.objectives, solution.bound
        )
        scope = list(map(wrap_paragraph, solution.describe_scope()))
        blocks = [
            [wrap_paragraph(headline)],
            scope,
            *self.build_blocks(),
            list(map(wrap_paragraph, solution.notes)),
        ]
        return join_blocks(blocks)

    def to_json(self) -> str:
        solution = self.solution
        document = {
            "goal": solution.spec.goal,
            "status": solution.status,
            "objective": solution.objective,
            **encode_objectives(solution),
            "bound": solution.bound,
            "requirements": self.met_requirements,
            "on_average": solution.requirements.query("on_average").index.tolist(),
            "depends_on": solution.depends_on,
            "outcomes": self.outcome_count,
            "seed": self.seed,
            "draw": self.draw_number,
            **self.build_json_fields(),
            "notes": solution.notes,
        }
        return format_json(document)

    def describe_outcome(self) -> str:
        """Return the heading of `outcome`, or how to draw one if it is None."""
        if self.outcome_count == 1:
            return f"The {self.outcome_noun}:"
        if self.seed is None:
            return f"{self._describe_size()} --seed draws one; --lottery lists them."
        return self.lottery.describe_draw(self.seed)

    def describe_undrawn_lottery(self) -> str:
        return f"{self._describe_size()} None is drawn here."

    def _describe_size(self) -> str:
        return f"The lottery has {format_count(self.outcome_count, self.outcome_noun)}."
