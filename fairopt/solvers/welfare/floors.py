"""Linear constraints that keep a leximin or Nash objective at an attained value.

Each function takes `attained`, the entries of a solution. On a convex set the optimal entries are
unique, so lower bounds suffice. On an integer set, other vectors can tie with `attained`.
"""

from collections.abc import Sequence

import numpy as np

from fairopt._util.arrays import Bools, Floats
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program
from fairopt.solvers.welfare.nash import POSITIVITY_TOLERANCE
from fairopt.solvers.welfare.objective import WelfareObjective

_LEVEL_TOLERANCE = 1e-9  # relative to the largest scale
_MIN_RELATIVE_UTILITY = 1e-7
_INITIAL_TANGENT_RATIOS = np.exp([-3, -1.5, -0.7, -0.3, -0.1, 0, 0.1, 0.3, 0.7, 1.5, 3])


def add_leximin_floor(program: Program, welfare: WelfareObjective, attained: Floats) -> None:
    """Bound the total shortfall below each distinct level of `attained` by its own shortfall.

    If `attained` is optimal, then by induction on the levels the sorted entries must equal it.
    """
    unit, count = float(welfare.scale.max()), len(attained)
    levels = np.sort(attained)
    levels = levels[np.diff(levels, prepend=-np.inf) > _LEVEL_TOLERANCE * unit]
    program.add_rows("lowest level", welfare.entries, lower=levels[0])
    for level in levels[1:]:
        shortfalls = Affine.from_variables(program.add_variables("below", count, 0, unit=unit))
        program.add_rows("at the level", welfare.entries + shortfalls, lower=level)
        limit = np.maximum(level - attained, 0).sum()
        program.add_rows("total shortfall", shortfalls.sum_entries(), upper=limit)


def compute_leximin_loss(welfare: WelfareObjective, attained: Floats) -> float:
    """Return the largest decrease of a sorted constant entry, relative to the largest scale."""
    decreases = np.sort(attained) - np.sort(welfare.entries.constant)
    return float(decreases.max() / (welfare.scale.max() or 1.0))


def add_nash_floor(
    program: Program, welfare: WelfareObjective, attained: Floats, points: Sequence[Floats]
) -> None:
    """Keep the number of positive entries and, up to a relaxation, their sum of logarithms.

    The relaxation is exact at `attained` and at each vector of `points`.
    """
    entries, count = welfare.entries, len(attained)
    is_positive = _find_positive_entries(welfare, attained)
    if not is_positive.any():
        return
    positive = Affine.from_constants(np.ones(count))
    if not is_positive.all():
        variables = program.add_variables("positive", count, 0, welfare.scale > 0, integer=True)
        positive = Affine.from_variables(variables)
        program.add_rows("most above zero", positive.sum_entries(), lower=int(is_positive.sum()))
    minimums = _compute_min_positive_values(program, welfare)
    program.add_rows("above zero", entries - positive * minimums, lower=0)
    logarithms = Affine.from_variables(program.add_variables("logarithm", count))
    center = np.where(is_positive, attained, attained[is_positive].mean())
    for point in (*np.outer(_INITIAL_TANGENT_RATIOS, center), *points):
        point = np.maximum(point, minimums)
        # The perspective of the tangent, which is zero for an entry of zero.
        tangents = positive * (np.log(point) - 1) + entries * (1 / point)
        program.add_rows("tangent", logarithms - tangents, upper=0)
    total = (logarithms * welfare.weights).sum_entries()
    program.add_rows("Nash welfare", total, lower=_sum_logarithms(welfare, attained))


def compute_nash_loss(welfare: WelfareObjective, attained: Floats) -> float:
    """Return the relative decrease in the Nash welfare of the constant entries."""
    values = welfare.entries.constant
    counts = [_find_positive_entries(welfare, each).sum() for each in (values, attained)]
    if counts[0] != counts[1]:
        return float(counts[1] - counts[0])
    decrease = _sum_logarithms(welfare, attained) - _sum_logarithms(welfare, values)
    return decrease / float(welfare.weights.sum())


def _find_positive_entries(welfare: WelfareObjective, values: Floats) -> Bools:
    return values > POSITIVITY_TOLERANCE * welfare.scale


def _sum_logarithms(welfare: WelfareObjective, values: Floats) -> float:
    is_positive = _find_positive_entries(welfare, values)
    return float(welfare.weights[is_positive] @ np.log(values[is_positive]))


def _compute_min_positive_values(program: Program, welfare: WelfareObjective) -> Floats:
    """Return a lower bound on the positive values of each entry."""
    entries = welfare.entries
    is_used = entries.coefficients != 0
    is_discrete = program.is_integer(entries.variables) & (entries.coefficients > 0)
    is_counting = (is_discrete | ~is_used).all(axis=1) & is_used.any(axis=1)
    return np.where(
        is_counting & (entries.constant == 0),
        entries.coefficients.min(axis=1, initial=np.inf, where=is_used),
        _MIN_RELATIVE_UTILITY * np.where(welfare.scale > 0, welfare.scale, 1.0),
    )
