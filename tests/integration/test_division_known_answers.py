"""Optima on Spliddit valuations, reviewers' bids and course bids."""

import json
from math import prod

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from benchmarks import datasets
from tests.support.division_problems import Problem
from tests.support.enumeration import is_satisfied, verify_lottery


def load_spliddit(data_directory, name):
    path = data_directory / "spliddit" / f"{name}.json"
    return pd.DataFrame(json.loads(path.read_text())["valuations"])


def solve_to_optimality(data, decision=None, **spec):
    solution = fo.solve(fo.Spec(decision or fo.Division(), **spec), data)
    assert solution.status == "optimal"
    return solution


def compute_utilities(solution, values):
    return (solution.probabilities * values).sum(axis=1)


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("4_7_103052", 73_203_235_200),
        ("5_8_94090", 19_199_216_250_000),
        ("4_10_103693", 33_311_239_416),
        ("5_18_79362", 7_800_203_444_832),
        ("near_tie_4x10", 10_977_630_300),
    ],
)
def test_nash_product_of_indivisible_items(data_directory, name, product):
    values = load_spliddit(data_directory, name)
    solution = solve_to_optimality(values, maximize=fo.nash(fo.utility), randomize=False)
    assert prod(round(utility) for utility in compute_utilities(solution, values)) == product
    assert solution.objective == pytest.approx(product ** (1 / len(values)), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "level"),
    [
        ("4_7_103052", 498.3526),
        ("5_8_94090", 407.6988),
        ("4_10_103693", 423.6173),
        ("5_18_79362", 375.9783),
    ],
)
def test_fractional_leximin_equalizes_utilities(data_directory, name, level):
    values = load_spliddit(data_directory, name)
    solution = solve_to_optimality(values, maximize=fo.leximin(fo.utility))
    verify_lottery(solution)
    assert compute_utilities(solution, values).tolist() == pytest.approx(
        [level] * len(values), abs=1e-4
    )


def maximize_total_value(values, requirement):
    return solve_to_optimality(
        values, maximize=fo.total_value, require=[requirement], randomize=False
    ).objective


def test_maximum_total_without_envy(data_directory):
    assert maximize_total_value(
        load_spliddit(data_directory, "5_8_94090"), fo.envy_free()
    ) == pytest.approx(2492)
    with pytest.raises(fo.Infeasible):
        maximize_total_value(load_spliddit(data_directory, "4_7_103052"), fo.envy_free())


@pytest.mark.parametrize(("name", "total"), [("4_7_103052", 2117), ("5_8_94090", 2531)])
def test_maximum_total_without_envy_up_to_one_item(data_directory, name, total):
    assert maximize_total_value(
        load_spliddit(data_directory, name), fo.envy_free(up_to="one")
    ) == pytest.approx(total)


@pytest.mark.parametrize(("name", "lowest"), [("4_7_103052", 417), ("5_8_94090", 293)])
def test_maximin_of_indivisible_items(data_directory, name, lowest):
    solution = solve_to_optimality(
        load_spliddit(data_directory, name), maximize=fo.utility.min(), randomize=False
    )
    assert solution.objective == pytest.approx(lowest)


@pytest.mark.parametrize(
    ("name", "total"), [("4_7_103052", 2085.347949), ("5_8_94090", 2521.360312)]
)
def test_envy_free_lottery_over_draws_that_are_envy_free_up_to_one_item(
    data_directory, name, total
):
    values = load_spliddit(data_directory, name)
    require = [fo.envy_free(), fo.envy_free(up_to="one")]
    solution = solve_to_optimality(values, maximize=fo.total_value, require=require)
    problem, (probabilities, draws) = Problem(values.to_numpy()), verify_lottery(solution)
    assert solution.objective == pytest.approx(total, abs=1e-5)
    assert problem.is_allowed(draws).all()
    assert is_satisfied(problem.compute_slacks(["EF1"], draws)).all()
    assert (probabilities @ problem.compute_slacks(["envy-free"], draws)).min() >= -1e-5


@pytest.mark.parametrize("randomize", [False, True])
def test_maximum_total_of_reviewers_bids(data_directory, randomize):
    bids = datasets.read_bids(data_directory / "reviewing" / "aamas_1.json")
    solution = fo.solve(datasets.build_reviewing_spec(bids, randomize), bids)
    _, draws = verify_lottery(solution)
    assert solution.status == "optimal"
    assert [solution.objective, compute_utilities(solution, bids).sum()] == pytest.approx(
        [4308, 4308]
    )
    assert np.isin(draws, (0, 1)).all()
    assert (draws.sum(axis=1) == datasets.REVIEWS_PER_PAPER).all()
    assert draws.sum(axis=2).max() <= datasets.PAPERS_PER_REVIEWER
    assert not draws[:, bids.isna().to_numpy()].any()


@pytest.fixture(scope="module")
def courses(data_directory):
    return json.loads((data_directory / "courses" / "ariel_5783.json").read_text())


def allocate_courses(courses, clashes, **spec):
    """Allocate courses to four students. A course without a bid has value zero."""
    bids = pd.DataFrame.from_dict(courses["valuations"], orient="index").fillna(0)
    decision = fo.Division(
        capacity=courses["agent_capacities"],
        copies=courses["item_capacities"],
        forbidden=courses["agent_conflicts"],
        clashes=clashes,
        leftovers=True,
    )
    return solve_to_optimality(bids, decision, **spec)


def test_maximin_shares_of_courses_with_clashes_ignored(courses):
    assert allocate_courses(courses, (), maximize=fo.utility.min()).objective == pytest.approx(418)


@pytest.mark.parametrize("randomize", [False, True])
@pytest.mark.parametrize("objective", ["total", "maximin", "leximin"])
def test_no_draw_has_a_forbidden_course_or_a_clash(courses, objective, randomize):
    goals = {
        "total": fo.total_value,
        "maximin": fo.utility.min(),
        "leximin": fo.leximin(fo.utility),
    }
    clashes = courses["item_conflicts"]
    solution = allocate_courses(courses, clashes, maximize=goals[objective], randomize=randomize)
    verify_lottery(solution)
    for _, draw in solution.lottery:
        assert draw.isin([0, 1]).all(axis=None)
        for student, row in draw.iterrows():
            taken = set(row.index[row == 1])
            assert 0 < len(taken) <= courses["agent_capacities"][student]
            assert taken.isdisjoint(courses["agent_conflicts"].get(student, []))
            assert all(taken.isdisjoint(clashes.get(course, [])) for course in taken)
