"""`worst_subgroups`: rank subgroups by their deviation from a measure's overall value."""

import numpy as np
import pandas as pd

from fairopt.api.evaluation import create_evaluator
from fairopt.compiler.lazy_constraints import measure_subgroups
from fairopt.data.dataframe_adapters import Column, Frame
from fairopt.spec.decision import Decision
from fairopt.spec.measures import Measure
from fairopt.spec.subgroup_fairness import subgroup_parity
from fairopt.spec.validation import Columns, validate_integer


def worst_subgroups(
    measure: Measure,
    data: Frame,
    probabilities: Frame | Column,
    *,
    over: Columns,
    depth: int = 2,
    min_size: int = 30,
    top: int = 10,
    decision: Decision | None = None,
    count: str | None = None,
    weight: str | None = None,
    allow_missing: Columns = (),
) -> pd.DataFrame:
    """Return the subgroups in which a measure deviates most from its overall value.

    A subgroup S fixes the values of at most `depth` of the columns `over`. Subgroups are ranked by
    |m(S) - m(all rows)|, as in `subgroup_parity`.

    Parameters
    ----------
    measure : Measure
        The measure m.
    data : DataFrame
        The rows, with the columns named below.
    probabilities : DataFrame or Series
        A column of probabilities per action, or each row's probability of selection.
    over : str or list of str
        The columns that define subgroups.
    depth : int, default 2
        The maximum number of columns that a subgroup fixes.
    min_size : int, default 30
        The minimum sample count of a subgroup.
    top : int, default 10
        The number of subgroups to return.
    decision : Decision, optional
        Supplies the labels or values that `measure` needs.
    count, weight : str, optional
        The columns of frequency counts and of sampling weights.
    allow_missing : str or list of str, optional
        Columns that may have missing values, as for `check`.

    Returns
    -------
    DataFrame
        The columns `subgroup`, `people`, `value`, `overall` and `difference`, by descending
        deviation. The index has a level per column of `over`, which is missing where the
        subgroup does not fix that column.

    Raises
    ------
    SpecError
        If an argument is invalid, or `measure` needs a `decision` that was not given.
    DataError
        If a column is absent, or `probabilities` does not match `data`.

    Examples
    --------
    >>> data = pd.DataFrame({"sex": list("ffffmmmm"), "age": ["old", "young"] * 4})
    >>> selected = pd.Series([0, 1, 0, 1, 1, 1, 1, 1])
    >>> worst = fo.worst_subgroups(
    ...     fo.selection_rate, data, selected, over=["sex", "age"], min_size=2, top=1
    ... )
    >>> worst.index.tolist(), worst["difference"].tolist()
    ([('f', 'old')], [-0.75])
    """
    clause = subgroup_parity(measure, over, depth, min_size=min_size)
    subgroups = measure_subgroups(
        clause,
        create_evaluator(
            probabilities, data, decision, clause.measures, count, weight, allow_missing
        ),
    )
    indices = np.argsort(-subgroups.gap, kind="stable")[
        : validate_integer(top, "top=", low=1)
    ].tolist()
    conditions = [
        {name: values[0] for name, values in subgroups.get_conditions(subgroup)}
        for subgroup in indices
    ]
    levels = [
        pd.Series([each.get(name) for each in conditions], dtype=object) for name in clause.over
    ]
    columns = {
        "subgroup": [subgroups.describe_subgroup(subgroup) for subgroup in indices],
        "people": subgroups.people[indices],
        "value": subgroups.value[indices],
        "overall": subgroups.overall,
        "difference": subgroups.value[indices] - subgroups.overall,
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays(levels, names=clause.over))
