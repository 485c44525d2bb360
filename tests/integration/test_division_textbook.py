"""The textbook model agrees with enumeration, and on larger instances with the library."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from models.division import Division
from models.leximin import solve_leximin
from tests.support.division_problems import (
    AGENTS,
    CRITERIA,
    ITEMS,
    generate_division_problem,
    generate_goods,
)
from tests.support.sampling import create_rng

REQUIRE = {
    "envy-free": Division.require_envy_free,
    "proportional": Division.require_proportional,
    "exact": Division.require_exact,
    "equitable": Division.require_equitable,
    "EF1": Division.require_envy_free_up_to_one,
    "EFX": Division.require_envy_free_up_to_any,
}


def build_textbook_model(problem):
    model = Division(
        problem.table,
        entitlements=dict(zip(AGENTS, problem.weights.tolist(), strict=False)),
        forbidden=[(AGENTS[agent], ITEMS[item]) for agent, item in problem.forbidden],
        divisible=[ITEMS[item] for item in problem.divisible],
        leftovers=problem.leftovers,
    )
    for agent in model.agents:
        for items, span in problem.categories:
            model.require_item_count(agent, [ITEMS[item] for item in items], *span)
    return model


@pytest.mark.parametrize("criterion", REQUIRE)
@pytest.mark.parametrize("setting", ["entitled to chores", "forbidden", "categories", "divisible"])
def test_textbook_criteria(setting, criterion):
    problem = generate_division_problem(setting, create_rng("textbook", setting, criterion))
    model = build_textbook_model(problem)
    REQUIRE[criterion](model)
    model.maximize(sum(model.utilities()))
    best = problem.solve_deterministic(
        "sum", problem.compute_utilities(problem.allocations), [criterion]
    )
    assert model.solve() == pytest.approx(best and best[0], abs=1e-6)


def test_textbook_nash_welfare():
    problem = generate_division_problem("entitlements", create_rng("textbook nash"))
    model = build_textbook_model(problem)
    model.maximize_nash_welfare()
    _, logarithm = problem.solve_deterministic(
        "nash", problem.compute_utilities(problem.allocations)
    )
    assert model.solve() == pytest.approx(logarithm)


def test_textbook_leximin():
    problem = generate_division_problem("leftovers", create_rng("textbook leximin"))
    model = build_textbook_model(problem)
    best = problem.solve_deterministic("leximin", problem.compute_utilities(problem.allocations))
    assert solve_leximin(model, model.utilities()) == pytest.approx(best, abs=1e-5)


def test_textbook_maximin_share():
    problem = generate_division_problem("entitlements", create_rng("textbook share"))
    model = build_textbook_model(problem)
    model.maximize_worst_bundle(AGENTS[0])
    assert model.solve() == pytest.approx(problem.maximin_shares[0])


@pytest.fixture
def values():
    return pd.DataFrame(
        generate_goods(create_rng("larger"), agents=5, items=12) * np.arange(1, 6)[:, None]
    )


@pytest.mark.parametrize("criterion", ["envy-free", "proportional", "EF1"])
def test_maximum_total_among_five_agents(values, criterion):
    model = Division(values)
    REQUIRE[criterion](model)
    model.maximize(sum(model.utilities()))
    require = [CRITERIA[criterion][0]()]
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=require, randomize=False)
    assert fo.solve(spec, values).objective == pytest.approx(model.solve())


def test_nash_welfare_among_five_agents(values):
    model = Division(values)
    model.maximize_nash_welfare()
    spec = fo.Spec(fo.Division(), maximize=fo.nash(fo.utility), randomize=False)
    assert fo.solve(spec, values).objective == pytest.approx(np.exp(model.solve() / 5), rel=1e-8)
