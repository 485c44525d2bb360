"""Optimization over enumerated outcomes or lotteries of them, independent of fairopt.

`terms[outcome, k]` are the arguments of the welfare function. `slacks[outcome, k]` must be
nonnegative in expectation.
"""

import hashlib

import numpy as np
import pytest
from scipy.optimize import linprog

TOLERANCE = 1e-7


def is_satisfied(slacks: np.ndarray) -> np.ndarray:
    return (slacks >= -TOLERANCE).all(axis=-1)


def create_equality_slacks(differences: np.ndarray) -> np.ndarray:
    """Return slacks that are all nonnegative only if every difference is zero."""
    flat = differences.reshape(len(differences), -1)
    return np.hstack([flat, -flat])


def compute_welfare(welfare: str, terms: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """Return the welfare of one outcome's terms, as a tuple to maximize lexicographically."""
    if welfare == "nash":
        is_positive = terms > TOLERANCE
        return is_positive.sum(), weights[is_positive] @ np.log(terms[is_positive])
    return {"sum": (terms.sum(),), "min": (terms.min(),), "leximin": tuple(np.sort(terms))}[welfare]


def select_best_welfare(scores) -> tuple[float, ...] | None:
    """Return the lexicographic maximum, rounded so that floating-point error breaks no ties."""
    results = [entry for entry in scores if entry is not None]
    return max(results, key=lambda entry: tuple(np.round(entry, 5)), default=None)


def solve_best_outcome(welfare, terms, slacks, weights):
    return select_best_welfare(
        compute_welfare(welfare, row, weights)
        for row in np.unique(terms[is_satisfied(slacks)], axis=0)
    )


def solve_best_lottery(welfare, terms, slacks, weights):
    """Return the optimal welfare of the expected terms, or None if infeasible."""
    if len(terms) == 0:
        return None
    distinct = np.unique(np.hstack([terms, slacks]), axis=0)
    terms, slacks = np.hsplit(distinct, [terms.shape[1]])
    if welfare == "sum":
        terms = terms.sum(axis=1, keepdims=True)
    results = solve_maximin(terms, slacks)
    if results is None:
        return None
    if welfare == "leximin":
        return solve_leximin_levels(terms, slacks)
    if welfare == "nash":
        return compute_welfare(welfare, solve_nash_terms(terms, slacks, weights), weights)
    return (results[0],)


def maximize_over_lotteries(gains, slacks, extra_slacks):
    """Maximize gains @ t over lotteries q and free t, with q @ slacks + t @ extra_slacks >= 0."""
    outcomes = len(slacks)
    result = linprog(
        np.r_[np.zeros(outcomes), -gains],
        A_ub=-np.vstack([slacks, extra_slacks]).T,
        b_ub=np.zeros(slacks.shape[1]),
        A_eq=[np.r_[np.ones(outcomes), np.zeros(len(gains))]],
        b_eq=[1],
        bounds=[(0, None)] * outcomes + [(None, None)] * len(gains),
        options={"presolve": False, "primal_feasibility_tolerance": 1e-9},
    )
    assert result.status in (0, 2), result.message
    return result if result.success else None


def solve_maximin(terms, slacks):
    """Return the maximin expected term, and each term's dual value."""
    level = np.r_[-np.ones(terms.shape[1]), np.zeros(slacks.shape[1])]
    result = maximize_over_lotteries(np.ones(1), np.hstack([terms, slacks]), level[None])
    return None if result is None else (-result.fun, -result.ineqlin.marginals[: terms.shape[1]])


def solve_leximin_levels(terms, slacks):
    """Fix terms level by level: one with a positive dual value is tight in every optimum."""
    levels = []
    while terms.shape[1]:
        level, dual_values = solve_maximin(terms, slacks)
        is_fixed = dual_values > 1e-6
        levels += [level] * is_fixed.sum()
        terms, slacks = terms[:, ~is_fixed], np.hstack([slacks, terms[:, is_fixed] - level + 1e-10])
    return tuple(levels)


def solve_nash_terms(terms, slacks, weights):
    """Maximize the product of expected terms by outer approximation of the logarithm."""
    highest = np.array([solve_maximin(column[:, None], slacks)[0] for column in terms.T])
    is_positive = highest > TOLERANCE
    if not is_positive.any():
        return highest
    gains, count = weights[is_positive], is_positive.sum()
    extra_slacks = np.zeros((count, slacks.shape[1]))
    points = np.geomspace(0.01, 1, 20)[:, None] * highest[is_positive]
    for _ in range(100):
        tangents = [np.log(point) + terms[:, is_positive] / point - 1 for point in points]
        slacks = np.hstack([slacks, *tangents])
        extra_slacks = np.hstack([extra_slacks, *[-np.eye(count)] * len(points)])
        result = maximize_over_lotteries(gains, slacks, extra_slacks)
        expected = result.x[: len(terms)] @ terms
        point = np.maximum(expected[is_positive], TOLERANCE)
        if -result.fun - gains @ np.log(point) < 1e-6:
            return expected
        points = np.array([0.97, 0.997, 1, 1.003, 1.03])[:, None] * point
    raise AssertionError("the tangents did not close the gap")


def convert_to_objective(
    welfare: str, best: tuple[float, ...], weights: np.ndarray
) -> float | None:
    """Convert welfare to the objective's units; None for Nash welfare with a zero term."""
    if welfare != "nash":
        return best[0]
    return np.exp(best[1] / weights.sum()) if best[0] == len(weights) else None


def assert_attains(solution, welfare, terms, weights, best, sign=1):
    """Assert that the solution attains the optimal welfare and reports it."""
    assert solution.status == "optimal", solution
    np.testing.assert_allclose(compute_welfare(welfare, terms, weights), best, rtol=0, atol=1e-5)
    objective = convert_to_objective(welfare, best, weights)
    if objective is not None:
        claims = [solution.objective, solution.bound]
        np.testing.assert_allclose(claims, sign * objective, rtol=1e-5, atol=1e-6)


def verify_lottery(solution) -> tuple[np.ndarray, np.ndarray]:
    """Assert that the lottery's mean is `probabilities`, and return its weights and outcomes."""
    table = solution.probabilities
    for _, outcome in solution.lottery:
        assert outcome.index.equals(table.index)
        assert outcome.columns.equals(table.columns)
    probabilities = np.array([probability for probability, _ in solution.lottery])
    outcomes = np.array([outcome.to_numpy(float) for _, outcome in solution.lottery])
    assert (probabilities > 0).all()
    assert probabilities.sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(np.tensordot(probabilities, outcomes, 1), table, atol=1e-8)
    return probabilities, outcomes


def reproduce_draw(lottery, seed):
    """Reproduce the draw from the published lottery and the seed."""
    point = int(hashlib.md5(f"{seed}:draw".encode()).hexdigest()[:13], 16) / 2**52
    reached = np.cumsum([probability for probability, _ in lottery])
    return lottery[np.argmax(reached > point)][1]
