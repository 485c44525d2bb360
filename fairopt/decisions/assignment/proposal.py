"""Parses a proposed assignment, and finds the limits of the decision that it violates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, sum_by
from fairopt._util.formatting import quote_value
from fairopt._util.messages import Parameter
from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.compiler.proposal import Proposal
from fairopt.data.column_validation import create_flat_index
from fairopt.data.dataframe_adapters import coerce_to_pandas
from fairopt.data.probability_validation import validate_probabilities
from fairopt.decisions.assignment.problem import AssignmentProblem
from fairopt.errors import DataError
from fairopt.families.allocations import proposals


def parse_assignment(problem: AssignmentProblem, proposal: object) -> Proposal:
    """Parse a mapping from agents to items, a table of pairs, a grid, or a subset of the rows."""
    instance, dataset = problem.instance, problem.dataset
    violations: dict[str, ConstraintEvaluation] = {}
    if (table := _convert_to_table(problem, proposal)) is None:
        chances = proposals.parse_subset(problem.source, proposal)
    else:
        chances, violations = _locate_pairs(problem, table)
    amounts = np.zeros(instance.amount_count)
    amounts[dataset.pattern_codes] = chances
    violations |= proposals.find_structure_violations(instance.capacity_constraints, amounts)
    is_fractional = bool((chances % 1).any())
    if is_fractional and len(instance.optional_items):
        raise DataError(
            t"probabilities cannot show that {Parameter('min_item_size')} holds. Pass one draw."
        )
    sizes = sum_by(instance.pair_items, amounts[: instance.pair_count], len(instance.items))
    violations |= proposals.find_violations(
        sizes,
        np.where((sizes > 0) & (instance.min_item_size > 1), instance.min_item_size, 0.0),
        np.inf,
        lambda item: f"minimum size of {quote_value(instance.items[item])}",
    )
    probabilities = proposals.build_subset_probabilities(dataset, chances)
    return Proposal(probabilities, is_fractional, violations)


def _convert_to_table(problem: AssignmentProblem, proposal: object) -> pd.DataFrame | None:
    """Return the columns agent, item and share, or None if `proposal` refers to rows instead."""
    parameters, converted = problem.instance.parameters, coerce_to_pandas(proposal)
    items = create_flat_index(problem.instance.items)
    if isinstance(converted, Mapping) or (
        isinstance(converted, pd.Series)
        and not converted.index.equals(problem.source.index)
        and not pd.api.types.is_bool_dtype(converted)
        and converted.index.isin(problem.instance.agents).all()
    ):
        return proposals.list_proposed_shares(converted, items)
    if not isinstance(converted, pd.DataFrame):
        return None
    for names in ([parameters.agent, parameters.item], ["agent", "item"]):
        if set(names) <= set(converted.columns):
            table = converted[names].set_axis(["agent", "item"], axis=1)
            has_shares = "share" in converted and "share" not in problem.source
            return table.assign(share=converted["share"] if has_shares else 1.0)
    if proposals.is_probability_table(converted) and converted.index.equals(problem.source.index):
        return None
    return proposals.list_proposed_shares(dict(converted.fillna(0).iterrows()), items)


def _locate_pairs(
    problem: AssignmentProblem, table: pd.DataFrame
) -> tuple[Floats, dict[str, ConstraintEvaluation]]:
    """Return each row's share in `table`, and a violation for each pair that the data lack."""
    instance = problem.instance
    capacities = instance.parameters.item_capacity
    unlisted = capacities.keys() - set(instance.items) if isinstance(capacities, Mapping) else ()
    items = create_flat_index([*instance.items, *unlisted])
    agent_indices = proposals.find_indices(
        table["agent"], create_flat_index(instance.agents), "agent"
    )
    has_item = table["item"].notna().to_numpy()
    item_indices = proposals.find_indices(table["item"][has_item], items, "item")
    shares = validate_probabilities(table["share"][has_item]).to_numpy()
    keys = pd.Index(agent_indices[has_item] * len(items) + item_indices)

    def describe_pair(index: int) -> str:
        agent, item = divmod(keys[index], len(items))
        return f"pair of {quote_value(instance.agents[agent])} and {quote_value(items[item])}"

    if not keys.is_unique:
        pair = describe_pair(int(keys.duplicated().argmax()))
        raise DataError(f"the proposal has the {pair} more than once. List each pair once.")
    pair_keys = instance.pair_agents.astype(np.intp) * len(items) + instance.pair_items
    pairs = pd.Index(pair_keys).get_indexer(keys)
    chances = np.zeros(instance.pair_count)
    chances[instance.pair_rows[pairs[pairs >= 0]]] = shares[pairs >= 0]
    violations = proposals.find_violations(
        shares * (pairs < 0), 0, 0, lambda index: f"unlisted {describe_pair(index)}"
    )
    return chances, violations
