"""An allocation that comes from the user instead of the solver."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.rules.probabilities import ActionProbabilities


@dataclass(frozen=True, eq=False)
class Proposal:
    """`violations` has the broken limits of the decision itself, such as capacities, by name.

    `is_fractional` means that `probabilities` are an expectation over outcomes, not one outcome.
    """

    probabilities: ActionProbabilities
    is_fractional: bool
    violations: Mapping[str, ConstraintEvaluation]


@runtime_checkable
class ProposalParsing(Protocol):
    """A decision whose outcomes `check` and `evaluate` accept in the forms that users write."""

    def parse_proposal(self, problem: Any, proposal: object) -> Proposal:
        """Return `proposal` on the rows of `problem`. An unknown name raises `DataError`."""
