"""Read and format one outcome of a lottery, given as a DataFrame of rows by actions."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_label, format_number
from fairopt.data.column_validation import create_flat_index
from fairopt.rules.lottery import Lottery


def list_members(outcome: pd.DataFrame) -> list[Any]:
    """Return the index labels of the selected rows."""
    return outcome.index[outcome[True] > 0].tolist()


def format_members(outcome: pd.DataFrame) -> list[str]:
    """Format the label of each selected row. A line number of the input file reads "line 7"."""
    prefix = "line " if outcome.index.name == "line" else ""
    return [prefix + format_label(member) for member in list_members(outcome)]


def list_bundles(outcome: pd.DataFrame) -> dict[Hashable, dict[Hashable, float]]:
    """Return each agent's positive shares, by item."""
    return {
        agent: {item: float(share) for item, share in shares.items() if share > 0}
        for agent, shares in outcome.iterrows()
    }


def format_bundle(bundle: Mapping[Hashable, float], digits: int) -> str:
    """Format a bundle as in 'house; cash (0.25)', with shares to `digits` significant digits."""
    return "; ".join(
        (f'"{item}"' if ";" in str(item) else str(item))
        + ("" if share == 1 else f" ({format_number(share, digits)})")
        for item, share in bundle.items()
    )


def tabulate_shares(outcome: Lottery) -> pd.DataFrame:
    """Return the columns agent, item and share for the one outcome of a division.

    With payments, the column payment has each agent's amount in its first row and 0 in the others,
    so that it sums to the total. An agent with a payment and no item has a row of share 0.
    """
    shares, payments = outcome.to_frame(), outcome.payments
    has_only_payment = np.zeros(len(shares), dtype=bool)
    if payments is not None:
        has_only_payment = (payments.to_numpy() != 0) & ~shares.to_numpy().any(axis=1)
    amounts = np.column_stack([shares.to_numpy(), np.zeros(len(shares))])
    agents, items = np.nonzero(np.column_stack([shares.to_numpy() > 0, has_only_payment]))
    item_names = [*shares.columns, None]
    table = pd.DataFrame(
        {
            "agent": create_flat_index(shares.index[agents].tolist()),
            "item": create_flat_index([item_names[item] for item in items]),
            "share": amounts[agents, items],
        }
    )
    if payments is not None:
        is_first_row = np.diff(agents, prepend=-1) > 0
        table["payment"] = np.where(is_first_row, payments.to_numpy()[agents], 0.0)
    return table
