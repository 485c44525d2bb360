"""Statistical dependence between one task's groups and strata and another task's strata."""

from itertools import permutations

import numpy as np
import pandas as pd

from fairopt._util.arrays import sum_by
from fairopt.compiler.tolerances import FEASIBILITY_TOLERANCE
from fairopt.data.column_validation import create_no_rows_error
from fairopt.data.dataframe_adapters import Frame
from fairopt.data.dataset import Dataset
from fairopt.errors import SpecError
from fairopt.spec.requirements import Parity, Requirement
from fairopt.spec.spec import Requirements, normalize_requirements
from fairopt.spec.validation import validate_finite


def relatedness(
    tasks: Requirements,
    data: Frame,
    *,
    within: float = 0.0,
    count: str | None = None,
    weight: str | None = None,
) -> pd.DataFrame:
    """Measure the dependence between the strata of each ordered pair of tasks.

    For a group a and a stratum z of `task`, the dependence is the total variation distance between
    P(stratum of `other` | a, z) and P(stratum of `other`).

    Parameters
    ----------
    tasks : dict or list of requirements
        Each task's parity requirement, whose `by` and `given` define its groups and strata.
    data : DataFrame
        The rows.
    within : float, default 0
        The largest dependence at which two tasks count as unrelated.
    count, weight : str, optional
        Columns of row counts or sample weights, as in `solve`.

    Returns
    -------
    DataFrame
        Indexed by (task, other). `largest` is the maximum distance, `where` the (a, z) that
        attains it, and `mean` the weighted mean over rows. `unrelated` is whether `largest` is at
        most `within` in both directions.

    Raises
    ------
    SpecError
        If there are fewer than two tasks, or a task is not a single parity requirement.
    DataError
        If `data` is empty or lacks a column.

    Examples
    --------
    >>> data = pd.DataFrame({"sex": list("ffmm"), "skilled": [0, 1, 0, 1], "parent": [0, 1, 0, 1]})
    >>> tasks = {
    ...     "job": fo.conditional_parity(by="sex", given="skilled"),
    ...     "shop": fo.conditional_parity(by="sex", given="parent"),
    ... }
    >>> fo.relatedness(tasks, data)["largest"].tolist()
    [0.5, 0.5]
    """
    within = validate_finite(within, "within=", low=0, high=1)
    parities = {
        name: _extract_parity(name, task) for name, task in normalize_requirements(tasks).items()
    }
    if len(parities) < 2:
        raise SpecError("relatedness needs two or more tasks. Pass a dict of their parities.")
    dataset = Dataset(
        data, [c for p in parities.values() for c in (*p.by, *p.given)], count, weight
    )
    if not dataset.row_count:
        raise create_no_rows_error()
    pairs = list(permutations(parities, 2))
    rows = {(a, b): _measure_dependence(dataset, parities[a], parities[b]) for a, b in pairs}
    index = pd.MultiIndex.from_tuples(pairs, names=["task", "other"])
    result = pd.DataFrame(list(rows.values()), index, ["largest", "mean", "where"])
    result["unrelated"] = [
        max(rows[a, b][0], rows[b, a][0]) <= within + FEASIBILITY_TOLERANCE for a, b in pairs
    ]
    return result


def _extract_parity(name: str, requirement: Requirement) -> Parity:
    parities = {(c.by, c.given): c for c in requirement.clauses if isinstance(c, Parity)}
    if len(parities) != 1:
        raise SpecError(
            f"{name!r} must name one set of groups and strata. Pass one parity, as in "
            'fo.conditional_parity(by="sex", given="qualified").'
        )
    return parities.popitem()[1]


def _measure_dependence(dataset: Dataset, task: Parity, other: Parity) -> tuple[float, float, str]:
    """Return the maximum and mean total variation distance, and the cell with the maximum."""
    cells, strata = dataset.get_grouping((*task.by, *task.given)), dataset.get_grouping(other.given)
    joint = dataset.get_grouping((*cells.columns, *strata.columns))
    cell_codes, stratum_codes = joint.map_to_coarser(cells), joint.map_to_coarser(strata)
    totals = dataset.get_totals()
    joint_mass = sum_by(joint.pattern_groups, totals, joint.size) / totals.sum()
    cell_mass = sum_by(cell_codes, joint_mass, cells.size)
    stratum_mass = sum_by(stratum_codes, joint_mass, strata.size)
    # The distance is the sum of the positive differences, so unobserved pairs contribute nothing.
    excess = np.maximum(joint_mass / cell_mass[cell_codes] - stratum_mass[stratum_codes], 0)
    distances = sum_by(cell_codes, excess, cells.size)
    worst = distances.argmax()
    worst_cell = cells.describe_group(worst) if distances[worst] > FEASIBILITY_TOLERANCE else ""
    return float(distances[worst]), float(cell_mass @ distances), worst_cell
