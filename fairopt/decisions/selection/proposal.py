"""Parses a proposed selection, and checks its size."""

from fairopt.compiler.proposal import Proposal
from fairopt.data.dataset import Dataset
from fairopt.families.allocations.proposals import (
    build_subset_probabilities,
    find_violations,
    parse_subset,
)
from fairopt.spec.decision_arguments import Range


def parse_selection(dataset: Dataset, size: Range, proposal: object) -> Proposal:
    """Parse any form of `proposal` that `parse_subset` accepts."""
    chances = parse_subset(dataset.frame, proposal)
    violations = find_violations(chances.sum(keepdims=True), *size, lambda _: "size")
    is_fractional = bool((chances % 1).any())
    return Proposal(build_subset_probabilities(dataset, chances), is_fractional, violations)
