"""Assignments of real preferences, compared with published optima and the textbook model."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from benchmarks import datasets
from models.assignment import Assignment as TextbookAssignment

OBJECTIVES = {
    "greedy": {"maximize": fo.RankProfile("greedy")},
    "generous": {"maximize": fo.RankProfile("generous")},
    "sum": {"minimize": fo.total("rank")},
}


def count_ranks(pairs, solution, seed=0):
    ranks = pairs["rank"][solution.draw(seed)[True] == 1]
    return np.bincount(ranks)[1:].tolist()


def verify_optima(decision, pairs, require, greedy, generous, rank_sum):
    solutions = {
        kind: fo.solve(fo.Spec(decision, require=require, **objective), pairs)
        for kind, objective in OBJECTIVES.items()
    }
    assert {solution.status for solution in solutions.values()} == {"optimal"}
    assert count_ranks(pairs, solutions["greedy"]) == greedy
    assert count_ranks(pairs, solutions["generous"]) == generous
    assert solutions["sum"].objective == pytest.approx(rank_sum)


@pytest.mark.parametrize(
    ("year", "greedy", "generous", "rank_sum"),
    [
        (2009, [23, 4, 2, 2, 1], [19, 10, 3], 48),
        (2011, [22, 6, 2, 1], [20, 9, 2], 44),
        (2013, [26, 7, 4, 6, 8], [15, 18, 9, 6, 3], 111),
    ],
)
def test_glasgow_projects_under_quotas(data_directory, year, greedy, generous, rank_sum):
    pairs = pd.read_csv(data_directory / "preferences" / f"glasgow_{year}.csv")
    quotas = fo.count().by("supervisor") <= pairs.groupby("supervisor")["supervisor_quota"].first()
    decision = fo.Assignment("student", "project", rank="rank")
    verify_optima(decision, pairs, quotas, greedy, generous, rank_sum)
    spec = fo.Spec(decision, maximize=fo.leximin(fo.utility), require=quotas, randomize=False)
    assert count_ranks(pairs, fo.solve(spec, pairs)) == generous


@pytest.mark.parametrize(
    ("min_size", "profile", "rank_sum"), [(None, [30, 116], 262), (15, [30, 112, 4], 266)]
)
def test_agh_courses(data_directory, min_size, profile, rank_sum):
    form = pd.read_csv(data_directory / "preferences" / "agh_2003.csv")
    pairs = form.melt("student", var_name="choice", value_name="course")
    pairs["rank"] = pairs["choice"].str[-1].astype(int)
    decision = fo.Assignment(
        "student", "course", rank="rank", item_capacity=30, min_item_size=min_size
    )
    verify_optima(decision, pairs, (), profile, profile, rank_sum)


def test_reviewers_bids(data_directory):
    bids = datasets.read_bids(data_directory / "reviewing" / "aamas_1.json")
    pairs = bids.rename_axis(index="reviewer", columns="paper").stack().dropna()
    decision = fo.Assignment("reviewer", "paper", value="bid", capacity=10, item_capacity=(3, 3))
    solution = fo.solve(fo.Spec(decision, maximize=fo.total_value), pairs.reset_index(name="bid"))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(4308))


def test_groups_of_zero_three_or_four():
    ratings = pd.DataFrame([[5, 3, 1], [5, 2, 1], [4, 3, 0], [2, 5, 1], [1, 5, 2], [1, 2, 5]])
    pairs = ratings.rename_axis(index="person", columns="group").stack().reset_index(name="rating")
    decision = fo.Assignment("person", "group", value="rating", item_capacity=4, min_item_size=3)
    solution = fo.solve(fo.Spec(decision, maximize=fo.total_value), pairs)
    assert (solution.status, solution.objective) == ("optimal", 26)


@pytest.mark.parametrize("min_size", [None, 3])
@pytest.mark.parametrize("kind", OBJECTIVES)
def test_optimum_matches_textbook_model(kind, min_size):
    rng = np.random.default_rng(3)
    popularity = rng.dirichlet(np.ones(14))
    rows = [
        (student, project, rank, project // 3)
        for student in range(36)
        for rank, project in enumerate(rng.choice(14, 4, replace=False, p=popularity), start=1)
    ]
    pairs = pd.DataFrame(rows, columns=["student", "project", "rank", "supervisor"])
    quotas = dict.fromkeys(pairs["supervisor"], 8)
    model = TextbookAssignment(pairs, "student", "project", (0, 1), (0, 4))
    model.require_quotas("supervisor", quotas)
    if min_size:
        model.require_min_item_size(min_size)
    stages = model.list_stages(kind, "rank")
    expected = model.solve_stages(stages)
    decision = fo.Assignment(
        "student", "project", rank="rank", capacity=1, item_capacity=4, min_item_size=min_size
    )
    spec = fo.Spec(decision, require=fo.count().by("supervisor") <= quotas, **OBJECTIVES[kind])
    for variable, value in zip(
        model.model.p.values(), fo.solve(spec, pairs).draw(0)[True], strict=True
    ):
        variable.set_value(value)
    assert [stage() for stage in stages] == expected
