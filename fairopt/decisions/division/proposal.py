"""Parses a proposed division, and finds the limits of the decision that it violates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt._util.formatting import quote_value
from fairopt._util.messages import Parameter
from fairopt.compiler.evaluation import ConstraintEvaluation
from fairopt.compiler.proposal import Proposal
from fairopt.data.column_validation import create_flat_index, parse_numeric_column, raise_if_invalid
from fairopt.data.dataframe_adapters import coerce_to_pandas
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.decisions.division.problem import DivisionProblem
from fairopt.decisions.division.valuations import build_valuation_frame
from fairopt.errors import DataError
from fairopt.families.allocations.proposals import (
    find_indices,
    find_structure_violations,
    find_violations,
    list_proposed_shares,
)
from fairopt.rules.lottery import Lottery


def parse_division(problem: DivisionProblem, proposal: object) -> Proposal:
    """Parse a mapping from agents to bundles, a table of agent and item, or a grid of shares."""
    instance, dataset = problem.instance, problem.dataset
    agents, items = create_flat_index(instance.agents), create_flat_index(instance.goods)
    table = _convert_to_table(proposal, items)
    agent_indices = find_indices(table["agent"], agents, "agent")
    has_item = table["item"].notna().to_numpy()
    item_indices = find_indices(table["item"][has_item], items, "item")
    shares = parse_numeric_column(table["share"], has_item)
    raise_if_invalid(table["share"], shares < 0, "is negative", "Give shares of at least 0.")
    amounts = np.zeros(instance.shape)
    np.add.at(amounts, (agent_indices[has_item], item_indices), shares[has_item])
    _add_payments(instance, table, amounts, agent_indices)

    outcome = sparse.csr_array(amounts[dataset.pattern_codes].reshape(1, -1))
    lottery = Lottery(dataset.frame.index, tuple(instance.items), False, np.ones(1), outcome)
    is_fractional = bool((amounts[:, instance.is_whole] % 1).any())
    violations = _find_limit_violations(instance, amounts)
    return Proposal(lottery.compute_probabilities(dataset), is_fractional, violations)


def _convert_to_table(proposal: object, items: pd.Index) -> pd.DataFrame:
    """Return the columns agent, item and share, and payment if `proposal` has it."""
    converted = coerce_to_pandas(proposal)
    if isinstance(converted, Mapping | pd.Series):
        return list_proposed_shares(converted, items)
    if not isinstance(converted, pd.DataFrame):
        raise DataError(
            f"the proposal is a {type(proposal).__name__}. Give a mapping such as "
            '{"Ada": ["car"]}, a table with the columns agent and item, or a grid of shares.'
        )
    if {"agent", "item"} <= set(converted.columns) - set(items):
        return converted if "share" in converted else converted.assign(share=1.0)
    grid = build_valuation_frame(proposal).fillna(0)
    return list_proposed_shares(dict(grid.iterrows()), items)


def _add_payments(
    instance: DivisionInstance, table: pd.DataFrame, amounts: Floats, agent_indices: np.ndarray
) -> None:
    """Subtract the column payment of `table` from the last column of `amounts`, which is money."""
    if "payment" not in table:
        if instance.parameters.rent is not None:
            raise DataError(
                t"with {Parameter('rent')}, the proposal must be a table with the columns agent, "
                t"item and payment."
            )
        return
    payments = parse_numeric_column(table["payment"])
    if instance.parameters.has_payments:
        np.subtract.at(amounts[:, -1], agent_indices, payments)
    elif payments.any():
        raise DataError(
            t"the proposal has payments. Give the Division {Parameter('rent')} or "
            t"{Parameter('subsidy', True)}."
        )


def _find_limit_violations(
    instance: DivisionInstance, amounts: Floats
) -> dict[str, ConstraintEvaluation]:
    agents, goods, rent = instance.agents, instance.goods, instance.parameters.rent
    # The bounds below name each forbidden pair, and state money as payments instead of receipts.
    constraints = [
        each
        for each in instance.structural_constraints
        if each.name not in ("forbidden pairs", "rent")
    ]

    def get_pair_label(index: int) -> str:
        agent, item = divmod(index, len(goods))
        return f"share of {quote_value(goods[item])} for {quote_value(agents[agent])}"

    shares, max_shares = (array[:, : len(goods)].ravel() for array in (amounts, instance.upper))
    violations = find_structure_violations(constraints, amounts.ravel())
    violations |= find_violations(shares, 0, max_shares, get_pair_label)
    if instance.parameters.has_payments:
        payments, budgets = -amounts[:, -1], 0.0 - instance.lower[:, -1]
        violations |= find_violations(
            payments, -np.inf, budgets, lambda agent: f"payment of {quote_value(agents[agent])}"
        )
        if rent is not None:
            violations |= find_violations(payments.sum(keepdims=True), rent, rent, lambda _: "rent")
    return violations
