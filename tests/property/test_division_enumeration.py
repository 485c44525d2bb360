"""On small random divisions, the optimum equals that of exhaustive enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from tests.support.division_problems import (
    CRITERIA,
    EX_POST_CRITERIA,
    OBJECTIVES,
    SETTINGS,
    generate_division_problem,
)
from tests.support.enumeration import assert_attains, is_satisfied, verify_lottery
from tests.support.sampling import choose_option, create_rng

WITH_CHORES = {"chores", "mixed", "entitled to chores"}
ENVY_OBJECTIVES = {"largest envy", "total envy"}
EVEN_SETTINGS = [setting for setting in SETTINGS if setting != "uneven capacity"]


def create_spec(problem, objective, on_average=(), in_every_draw=(), randomize=True):
    require = {name: CRITERIA[name][0]() for name in [*on_average, *in_every_draw]}
    if randomize:
        require |= {n: fo.always(require[n]) for n in in_every_draw if n not in EX_POST_CRITERIA}
    objective_option = OBJECTIVES[objective][0]()
    return fo.Spec(
        problem.create_decision(), **objective_option, require=require, randomize=randomize
    )


def assert_matches_enumeration(problem, objective, on_average=(), in_every_draw=(), randomize=True):
    objective_option, welfare, compute_terms = OBJECTIVES[objective]
    terms = compute_terms(problem, problem.allocations)
    if randomize:
        best = problem.solve_randomized(welfare, terms, on_average, in_every_draw)
    else:
        best = problem.solve_deterministic(welfare, terms, in_every_draw)
    spec = create_spec(problem, objective, on_average, in_every_draw, randomize)
    if best is None:
        with pytest.raises(fo.Infeasible):
            fo.solve(spec, problem.table)
        return
    solution = fo.solve(spec, problem.table)
    probabilities, draws = verify_lottery(solution)
    assert randomize or len(draws) == 1
    assert problem.is_allowed(draws).all()
    assert is_satisfied(problem.compute_slacks(in_every_draw, draws)).all()
    assert is_satisfied(probabilities @ problem.compute_slacks(on_average, draws))
    sign = 1 if "maximize" in objective_option() else -1
    assert_attains(
        solution,
        welfare,
        probabilities @ compute_terms(problem, draws),
        problem.weights,
        best,
        sign,
    )


def list_objectives(setting):
    return [name for name in OBJECTIVES if name != "nash" or setting not in WITH_CHORES]


@pytest.mark.parametrize(("setting", "criterion"), list(product(EVEN_SETTINGS, CRITERIA)))
def test_best_single_allocation_under_each_criterion(setting, criterion):
    rng = create_rng("single", setting, criterion)
    problem, objective = (
        generate_division_problem(setting, rng),
        choose_option(rng, ["total", "total", "maximin"]),
    )
    assert_matches_enumeration(problem, objective, in_every_draw=[criterion], randomize=False)


@pytest.mark.parametrize(("setting", "criterion"), list(product(EVEN_SETTINGS, CRITERIA)))
def test_best_lottery_under_each_criterion(setting, criterion):
    problem = generate_division_problem(setting, create_rng("lottery", setting, criterion))
    when = "in_every_draw" if criterion in EX_POST_CRITERIA else "on_average"
    assert_matches_enumeration(problem, "total", **{when: [criterion]})


@pytest.mark.parametrize("randomize", [False, True])
@pytest.mark.parametrize(
    ("setting", "objective"),
    [(s, name) for s in EVEN_SETTINGS for name in list_objectives(s) if name != "total"],
)
def test_each_objective(setting, objective, randomize):
    problem = generate_division_problem(setting, create_rng(setting, objective, randomize))
    assert_matches_enumeration(problem, objective, randomize=randomize)


@pytest.mark.parametrize("setting", EVEN_SETTINGS)
@pytest.mark.parametrize(
    ("before", "after"),
    [("envy-free", "EF1"), ("proportional", "EFX"), ("equitable", "envy within 2")],
)
def test_fair_ex_ante_and_ex_post(setting, before, after):
    rng = create_rng(setting, before, after)
    objective = choose_option(
        rng, [name for name in list_objectives(setting) if name not in ENVY_OBJECTIVES]
    )
    assert_matches_enumeration(
        generate_division_problem(setting, rng), objective, [before], [after]
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("criterion", ["EF1", "EFX", "maximin share"])
def test_each_objective_over_fair_allocations(objective, criterion):
    problem = generate_division_problem("goods", create_rng(objective, criterion))
    assert_matches_enumeration(problem, objective, in_every_draw=[criterion], randomize=False)


@pytest.mark.parametrize("randomize", [False, True])
@pytest.mark.parametrize("criterion", ["envy-free", "envy within 2", "EF1"])
@pytest.mark.parametrize("seed", range(3))
def test_oversized_bundle_is_valued_by_its_best_feasible_subset(seed, criterion, randomize):
    problem = generate_division_problem("uneven capacity", create_rng(seed, criterion))
    assert_matches_enumeration(problem, "total", in_every_draw=[criterion], randomize=randomize)


@pytest.mark.parametrize("criterion", ["envy-free", "EFX"])
def test_envy_that_uneven_capacities_make_inexact_is_rejected(criterion):
    problem = generate_division_problem("uneven capacity", create_rng(criterion))
    with pytest.raises(fo.SpecError, match="best part of a bundle"):
        fo.solve(create_spec(problem, "total", on_average=[criterion]), problem.table)


@pytest.mark.parametrize(
    "setting", [setting for setting in SETTINGS if setting not in ("clashes", "categories")]
)
@pytest.mark.parametrize("seed", range(2))
def test_every_draw_is_within_one_item_of_the_expected_value(setting, seed):
    problem = generate_division_problem(setting, create_rng("one item", setting, seed))
    probabilities, draws = verify_lottery(fo.solve(create_spec(problem, "leximin"), problem.table))
    utilities, valuations = (
        problem.compute_utilities(draws),
        problem.valuations[:, problem.is_indivisible],
    )
    # With both goods and chores, a draw may exchange a good for a chore.
    one_item = valuations.max(axis=1, initial=0) - valuations.min(axis=1, initial=0)
    assert (abs(utilities - probabilities @ utilities) <= one_item + 1e-7).all()


@pytest.mark.parametrize("setting", ["few values", "entitlements", "copies", "clashes"])
@pytest.mark.parametrize(
    ("objective", "randomize"), [("total", False), ("nash", False), ("leximin", True)]
)
def test_result_is_independent_of_row_order(setting, objective, randomize):
    problem = generate_division_problem(setting, create_rng("order", setting, objective))
    spec = create_spec(problem, objective, in_every_draw=["EF1"], randomize=randomize)
    forward, backward = (fo.solve(spec, rows) for rows in (problem.table, problem.table[::-1]))
    pd.testing.assert_frame_equal(backward.probabilities[::-1], forward.probabilities)
    for seed in range(5):
        np.testing.assert_array_equal(backward.draw(seed)[::-1], forward.draw(seed))
