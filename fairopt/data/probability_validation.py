"""Validates user-supplied probabilities, and aligns them with the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list
from fairopt.data import column_validation
from fairopt.data.dataframe_adapters import coerce_to_pandas
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError

PROBABILITY_TOLERANCE = 1e-6
_SUM_TOLERANCE_PER_COLUMN = 0.005  # probabilities are often saved to two decimals


def validate_probabilities(series: pd.Series[float]) -> pd.Series[float]:
    """Return `series` clipped to [0, 1]; raise `DataError` if the excess is not rounding error."""
    values = column_validation.parse_numeric_column(series)
    is_out_of_range = (values < -PROBABILITY_TOLERANCE) | (values > 1 + PROBABILITY_TOLERANCE)
    column_validation.raise_if_invalid(
        series, is_out_of_range, "has values outside 0 to 1", "Give probabilities."
    )
    return pd.Series(values.clip(0, 1), index=series.index, name=series.name)


def validate_distribution_columns(dataset: Dataset, columns: Sequence[str], noun: str) -> Floats:
    """Return each row's sum of `columns`, which must be probabilities that sum to about 1."""
    total = np.zeros(dataset.row_count)
    for name in columns:
        values = dataset.get_numeric_column(name)
        is_invalid = (values < 0) | (values > 1)
        dataset.raise_if_invalid(
            name, is_invalid, "has values outside 0 to 1", "Give probabilities."
        )
        total += values
    is_unnormalized = np.abs(total - 1) > _SUM_TOLERANCE_PER_COLUMN * len(columns) + 1e-9
    is_unnormalized &= dataset.match_complete(columns)[dataset.pattern_codes]
    if is_unnormalized.any():
        location = column_validation.describe_rows(dataset.frame.index, is_unnormalized)
        raise DataError(
            f"the probabilities in {format_list(columns)} do not sum to 1 ({location}). Give a "
            f"column for every {noun}, and normalise them."
        )
    return total


def build_probability_table(probabilities: object, data: object) -> pd.DataFrame:
    """Return a column per action, in the row order of `data`. A Series gives False and True."""
    index = column_validation.coerce_frame(data).index
    probabilities = coerce_to_pandas(probabilities, index)
    if isinstance(probabilities, pd.Series):
        selected = validate_probabilities(
            probabilities.rename(str(probabilities.name or "probabilities"))
        )
        table = pd.DataFrame({False: 1 - selected, True: selected})
    elif isinstance(probabilities, pd.DataFrame):
        table = probabilities.apply(validate_probabilities)
        is_unnormalized = np.abs(table.to_numpy().sum(axis=1) - 1) > PROBABILITY_TOLERANCE
        if is_unnormalized.any():
            location = column_validation.describe_rows(table.index, is_unnormalized)
            raise DataError(
                f"the probabilities do not sum to 1 ({location}). Give a column for every action, "
                "including the action of assigning nothing."
            )
    else:
        type_name = type(probabilities).__name__
        raise DataError(f"the probabilities must be a DataFrame or Series, not a {type_name}.")
    if table.index.equals(index):
        return table
    if not (table.index.is_unique and index.isin(table.index).all()):
        raise DataError("the probabilities are not on the data's index. Give one row for each row.")
    return table.loc[index]
