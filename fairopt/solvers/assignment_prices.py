"""The dual solutions of a square assignment problem, and the ties among its optima."""

import numpy as np
import scipy
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.solvers.deadline import Deadline


def compute_column_prices(
    gain: Floats, columns: Ints, tolerance: float, deadline: Deadline
) -> Floats | None:
    """Return prices at which each row's best net gain is at its entry of `columns`.

    This is the Bellman-Ford algorithm, to within `tolerance`. Return None on a timeout, or if
    `columns` is not a maximum-weight assignment.
    """
    advantage = gain - gain[np.arange(len(gain)), columns][:, None]
    prices = np.zeros(len(gain))
    for _ in range(len(gain) + 1):
        updated: Floats = (advantage + prices[columns][:, None]).max(axis=0)
        if (updated - prices).max() <= tolerance:
            return updated
        if deadline.expired:
            break
        prices = updated
    return None


def find_optimal_edges(is_tight: Bools, columns: Ints) -> tuple[Bools, Ints]:
    """Return the edges of all perfect matchings within `is_tight`, and each row's component.

    `columns` is one such matching. Rows exchange columns only within a strong component.
    """
    _, components = scipy.sparse.csgraph.connected_components(
        sparse.csr_array(is_tight[:, columns]), connection="strong"
    )
    return is_tight & (components[:, None] == components[np.argsort(columns)]), components


def solve_bottleneck_assignment(scores: Floats, allowed: Bools, columns: Ints) -> Ints:
    """Return the perfect matching within `allowed` whose minimum score is highest.

    `columns` is a perfect matching within `allowed`, which is returned unless another is better.
    """
    thresholds = np.unique(scores[allowed])
    thresholds = thresholds[thresholds > scores[np.arange(len(scores)), columns].min()]
    while len(thresholds):
        middle = len(thresholds) // 2
        matching = scipy.sparse.csgraph.maximum_bipartite_matching(
            sparse.csr_array(allowed & (scores >= thresholds[middle])), perm_type="column"
        )
        if (matching >= 0).all():
            columns, thresholds = matching, thresholds[middle + 1 :]
        else:
            thresholds = thresholds[:middle]
    return columns


def find_implied_differences(slacks: Floats, tolerance: float, deadline: Deadline) -> Bools:
    """Mark the difference constraints that a path of others implies, by Floyd-Warshall.

    `slacks` are the constraints' slacks at a feasible point. A timeout only marks fewer.
    """
    distances = np.maximum(slacks, 0)
    for node in range(len(slacks)):
        if deadline.expired:
            break
        np.minimum(distances, distances[:, node, None] + distances[node], out=distances)
    return distances < slacks - tolerance
