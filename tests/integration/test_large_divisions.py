"""Divisions that are too large for the generic program, against SciPy and the MIP."""

import pytest

import fairopt as fo
from benchmarks.assignment import divide_rent_with_fairopt, divide_rent_with_scipy, generate_rooms
from benchmarks.time_limits import generate_courses
from fairopt.families.allocations import agent_measures
from fairopt.solvers.backend import Backend


def test_rent_is_exempt_from_the_limit_on_envy_terms(monkeypatch):
    monkeypatch.setattr(agent_measures, "MAX_PAIR_TERMS", 30**2)
    values = generate_rooms(30, seed=0)
    expected = divide_rent_with_scipy(values)["objective"]
    assert divide_rent_with_fairopt(values)["objective"] == pytest.approx(expected)


def test_greatest_total_under_clashes_needs_no_mip(monkeypatch):
    division, ratings = generate_courses(100, 20, seed=0)
    spec = fo.Spec(division, maximize=fo.total_value, randomize=False)
    expected = fo.solve(spec, ratings, solver="appsi_highs").objective
    monkeypatch.delattr(Backend, "solve_program")
    solution = fo.solve(spec, ratings)
    assert (solution.status, solution.objective) == ("optimal", expected)
