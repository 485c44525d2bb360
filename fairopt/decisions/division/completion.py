"""Greedy completion of an allocation: a Pareto improvement that needs no solver."""

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt.decisions.division.instance import DivisionInstance


def complete_greedily(instance: DivisionInstance, amounts: Floats) -> Floats:
    """Unassign whole items of value <= 0, then assign available ones in descending order of value.

    Each step keeps the structural constraints, whose coefficients are all 1, and lowers no utility.
    """
    constraints, values = instance.structural_constraints, instance.values.ravel()
    matrix = sparse.csc_array(sparse.vstack([each.rows for each in constraints]))
    lower = np.concatenate([each.lower for each in constraints]).tolist()
    upper = np.concatenate([each.upper for each in constraints]).tolist()
    activities, amounts = (matrix @ amounts).tolist(), amounts.copy()
    pointers, row_indices = matrix.indptr.tolist(), matrix.indices.tolist()
    is_whole = np.tile(instance.is_whole, instance.shape[0])
    max_amounts = instance.upper.ravel()
    removals = np.flatnonzero(is_whole & (amounts >= 1) & (values <= 0))
    additions = np.flatnonzero(is_whole & (amounts < max_amounts) & (values > 0))
    for cells, step in ((removals, -1), (additions, 1)):
        for cell in cells[np.argsort(-step * values[cells], kind="stable")].tolist():
            rows = row_indices[pointers[cell] : pointers[cell + 1]]
            while 0 <= amounts[cell] + step <= max_amounts[cell] and all(
                lower[row] <= activities[row] + step <= upper[row] for row in rows
            ):
                amounts[cell] += step
                for row in rows:
                    activities[row] += step
    return amounts
