"""Compare rent and subsidies with the optimal payments of every enumerated allocation."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fairopt as fo
from models import division as textbook
from tests.support.division_problems import AGENTS, Problem, generate_division_problem
from tests.support.enumeration import verify_lottery
from tests.support.sampling import create_rng

RENT, CENT = 300, 0.01


def generate_rent_problem(seed):
    rng = create_rng("rent", seed)
    values = rng.integers(60, 140, 3) + rng.integers(0, 40, (3, 3))
    return Problem(values, capacity=[(1, 1)] * 3), rng.integers(90, 135, 3).tolist()


def solve_maximin_rent(problem, budgets):
    """Solve an LP in the payments and the minimum utility for each assignment of rooms."""
    one = np.eye(3)
    no_envy = np.c_[(one[:, None] - one).reshape(9, 3), np.zeros(9)]
    rooms = problem.allocations
    results = [
        linprog(
            [0, 0, 0, -1],
            A_ub=np.vstack([no_envy, np.c_[one, np.ones(3)]]),
            b_ub=np.r_[-envy.ravel(), utilities],
            A_eq=[[1, 1, 1, 0]],
            b_eq=[RENT],
            bounds=[(None, maximum) for maximum in [*budgets, None]],
        )
        for envy, utilities in zip(
            problem.compute_envy(rooms), problem.compute_utilities(rooms), strict=True
        )
    ]
    return max((-result.fun for result in results if result.success), default=None)


def compute_minimum_subsidy(problem):
    """Use each agent's maximum-weight path in the envy graph, if it has no positive cycle."""
    envy = problem.compute_envy(problem.allocations)
    needs = np.zeros(envy.shape[:2])
    for _ in problem.values:
        previous, needs = needs, (envy + needs[:, None, :]).max(axis=2)
    return needs[np.isclose(needs, previous).all(axis=1)].sum(axis=1).min()


def verify_envy_free_outcome(problem, solution):
    """Assert that the allocation is feasible and envy-free, and return utilities and payments."""
    _, draws = verify_lottery(solution)
    max_envy = 1e-6 + (0 if solution.requirements["holds"].all() else CENT)
    payments = solution.payments[problem.table.index].to_numpy()
    assert problem.is_allowed(draws).tolist() == [True]
    assert (problem.compute_envy(draws)[0] + payments[:, None] - payments).max() <= max_envy
    return problem.compute_utilities(draws)[0] - payments, payments


@pytest.mark.parametrize("with_budgets", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_maximin_envy_free_rent(seed, with_budgets):
    problem, budgets = generate_rent_problem(seed)
    named = dict(zip(AGENTS, budgets, strict=True)) if with_budgets else None
    best = solve_maximin_rent(problem, budgets if with_budgets else [None] * 3)
    decision = fo.Division(rent=RENT, budgets=named)
    spec = fo.Spec(decision, maximize=fo.utility.min(), require=[fo.envy_free()])
    if best is None:
        with pytest.raises(fo.Infeasible):
            fo.solve(spec, problem.table)
        return
    solution = fo.solve(spec, problem.table)
    utilities, payments = verify_envy_free_outcome(problem, solution)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(best, abs=1e-6)
    assert utilities.min() == pytest.approx(best, abs=CENT)
    assert payments.sum() == pytest.approx(RENT)
    assert not with_budgets or (payments <= np.array(budgets) + 1e-6).all()


@pytest.mark.parametrize("setting", ["goods", "chores", "mixed", "capacity", "copies", "clashes"])
@pytest.mark.parametrize("seed", range(2))
def test_minimum_subsidy(setting, seed):
    problem = generate_division_problem(setting, create_rng("subsidy", setting, seed))
    decision = problem.create_decision(subsidy=True)
    spec = fo.Spec(decision, minimize=fo.subsidy.sum(), require=[fo.envy_free()])
    solution = fo.solve(spec, problem.table)
    _, payments = verify_envy_free_outcome(problem, solution)
    minimum = compute_minimum_subsidy(problem)
    assert solution.status == "optimal"
    assert [solution.objective, -payments.sum()] == pytest.approx([minimum, minimum], abs=1e-6)
    assert payments.max() <= 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_textbook_rent(seed):
    problem, budgets = generate_rent_problem(seed)
    model = textbook.Division(problem.table)
    model.charge_rent(RENT, dict(zip(AGENTS, budgets, strict=True)))
    for agent in AGENTS:
        model.require_item_count(agent, model.items, 1, 1)
    model.require_envy_free()
    model.maximize(*model.utilities())
    assert model.solve() == pytest.approx(solve_maximin_rent(problem, budgets), abs=1e-6)


def test_textbook_subsidy():
    problem = Problem(np.array([[9, 1], [8, 3], [7, 2]]))
    model = textbook.Division(problem.table)
    model.allow_subsidy()
    model.require_envy_free()
    model.minimize(-sum(model.y.values()))
    assert model.solve() == pytest.approx(compute_minimum_subsidy(problem), abs=1e-6)
