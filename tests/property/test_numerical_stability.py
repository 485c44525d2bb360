"""Extreme weights, units and sizes give the rescaled well-conditioned optimum, or an exact one."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairopt as fo

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "g": np.resize(["a", "b"], 24),
        "score": RNG.uniform(0.05, 0.95, 24).round(2),
        "job": RNG.integers(1, 20, 24).astype(float),
        "shop": RNG.integers(1, 20, 24).astype(float),
        "w": RNG.uniform(0.5, 2, 24),
    }
).assign(y=lambda t: (RNG.random(24) < t["score"]).astype(int))
PEOPLE[["p", "q", "r"]] = RNG.dirichlet(np.ones(3), 24)
PEOPLE["class"] = np.resize(["p", "q", "r"], 24)
ESTATE = pd.DataFrame([[17, 13, 10, 6], [1, 2, 4, 16], [13, 18, 12, 19.0]], ["a", "b", "c"])

CLASSES = {name: name for name in "pqr"}
SCORE = fo.Classification("score", "y", ["g"], min_cell=1)
SLOT = fo.SingleSlot({"job": "job", "shop": "shop"}, ["g"])
REGRESSION = fo.Regression("score", "y", ["g"], [0.1, 0.5, 0.9], min_cell=1)
LEARNER = fo.Classification(label="y", learner=LogisticRegression(), features="score", holdout=0)
PARITY = fo.demographic_parity("g")
BY_PERSON = {
    "score": fo.Spec(SCORE, maximize=fo.accuracy, require=[PARITY, fo.count() <= 7]),
    "one threshold": fo.Spec(
        SCORE, maximize=fo.accuracy, require=fo.demographic_parity("g", within=0.1), randomize=False
    ),
    "no label": fo.Spec(
        fo.Classification("score", uses=["g"]), maximize=fo.accuracy, require=fo.equalized_odds("g")
    ),
    "classes": fo.Spec(
        fo.Classification(CLASSES, uses=["g"]), maximize=fo.accuracy, require=PARITY
    ),
    "regression": fo.Spec(REGRESSION, minimize=fo.squared_loss, require=PARITY),
    "slot": fo.Spec(SLOT, maximize=fo.total_value, require=[PARITY, fo.count("job") <= 5]),
}
SEARCHED = {
    "learner": fo.Spec(LEARNER, maximize=fo.accuracy, require=PARITY),
    "labelled classes": fo.Spec(
        fo.Classification(CLASSES, "class", ["g"]), maximize=fo.accuracy, require=PARITY
    ),
}
EVERY = BY_PERSON | SEARCHED


def solve_to_optimality(spec, data, **options):
    solution = fo.solve(spec, data, **options)
    assert solution.status == "optimal"
    assert solution.bound == pytest.approx(solution.objective, rel=1e-6, abs=1e-12)
    return solution


def compute_gap(solution, data, weights):
    """Return the maximum gap between groups in any action's rate, from the probabilities."""
    weighted = solution.probabilities.mul(weights, axis=0).groupby(data["g"]).sum()
    return np.ptp(weighted.div(weights.groupby(data["g"]).sum(), axis=0).to_numpy(), axis=0).max()


@pytest.mark.parametrize("name", EVERY)
def test_result_is_invariant_to_weight_scale(name):
    easy = fo.solve(EVERY[name], PEOPLE, weight="w")
    for scale in (1e-9, 1e9):
        hard = fo.solve(EVERY[name], PEOPLE.assign(w=PEOPLE["w"] * scale), weight="w")
        assert (hard.status, hard.objective) == (easy.status, pytest.approx(easy.objective))


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("layout", ["by row", "by group"])
def test_weights_from_a_billionth_to_a_billion_in_one_table(name, layout):
    exponents = np.resize([-9, 9, 0, 9, -4, 8, 9] if layout == "by row" else [-9, 9], 24)
    data = PEOPLE.assign(w=PEOPLE["w"] * 10.0**exponents)
    if layout == "by group" and name in ("slot", "classes"):
        with pytest.raises(fo.DataError, match=r"g = a has .* of the total weight"):
            fo.solve(EVERY[name], data, weight="w")
        return
    hard = fo.solve(EVERY[name], data, weight="w")
    among = data["score"] if name == "no label" else 1
    assert compute_gap(hard, data, data["w"] * among) <= 1e-7 + 0.1 * (name == "one threshold")
    if name in BY_PERSON:
        # Weights below 1e-6 of the maximum change no mean by more than that fraction.
        mild = fo.solve(
            EVERY[name], data.assign(w=PEOPLE["w"] * 10.0 ** exponents.clip(3)), weight="w"
        )
        assert hard.status == "optimal"
        assert hard.objective == pytest.approx(mild.objective, rel=1e-4)


@pytest.mark.parametrize("name", BY_PERSON)
def test_parity_constrains_a_singleton_group_among_a_million(name):
    data = PEOPLE.assign(g=["b"] + ["a"] * 23, n=[1] + [43_478] * 23)
    spec = BY_PERSON[name].replace_requirements(
        fo.demographic_parity("g", within=0.5 * (name == "one threshold"))
    )
    solution = solve_to_optimality(spec, data, count="n")
    assert compute_gap(solution, data, data["n"]) <= 1e-7 + 0.5 * (not spec.randomize)
    # The singleton can copy the others' probabilities, so parity costs at most its weight.
    free = solve_to_optimality(spec.replace_requirements([]), data, count="n")
    assert solution.objective == pytest.approx(free.objective, rel=3e-6, abs=1e-6)


def test_singleton_group_among_a_million_can_be_the_worst_group():
    data = pd.DataFrame({"g": list("aab"), "score": [0.2, 0.8, 0.2], "y": [0, 1, 1]})
    spec = fo.Spec(fo.Classification("score", "y"), maximize=fo.accuracy.by("g").min())
    # Selecting the low score with probability p has accuracy p in b and 1 - p / 2 in a.
    solution = solve_to_optimality(spec, data.assign(n=[500_000, 500_000, 1]), count="n")
    assert solution.objective == pytest.approx(2 / 3)


def create_scaled_case(name, unit):
    """Return a spec and its data with every monetary amount multiplied by `unit`."""
    data = PEOPLE.assign(job=PEOPLE["job"] * unit, shop=PEOPLE["shop"] * unit)
    budget, one = fo.total("shop") <= 60 * unit, {"randomize": False}
    if name in ("lender", "one lender"):
        gain = fo.payoff(tp="job", fp=-8 * unit)
        require = [budget, fo.demographic_parity("g", within=0.1)]
        return fo.Spec(SCORE, maximize=gain, require=require, randomize=name == "lender"), data
    if name == "classes":
        cost = fo.cost(
            {
                "p": {"q": unit, "r": 2 * unit},
                "q": {"p": unit, "r": 5 * unit},
                "r": {"p": unit, "q": unit},
            }
        )
        return fo.Spec(BY_PERSON["classes"].decision, minimize=cost, require=PARITY), data
    if name == "regression":
        decision = fo.Regression("job", "shop", ["g"], grid=5)
        return fo.Spec(decision, minimize=fo.absolute_loss, require=fo.mean_parity("g")), data
    if name == "slot":
        return fo.Spec(SLOT, maximize=fo.total_value, require=[PARITY, budget]), data
    if name in ("panel", "one panel"):
        decision, require = fo.Selection(8, "job"), [fo.always(budget), PARITY]
        return fo.Spec(
            decision, maximize=fo.total_value, require=require, randomize=name == "panel"
        ), data
    fair = fo.envy_free()
    return {
        "shares": fo.Spec(fo.Division(), maximize=fo.total_value, require=fair),
        "leximin": fo.Spec(fo.Division(), maximize=fo.leximin(fo.utility), **one),
        "nash": fo.Spec(fo.Division(), maximize=fo.nash(fo.utility), require=fair),
        "maximin share": fo.Spec(
            fo.Division(), maximize=fo.total_value, require=fo.maximin_share(), **one
        ),
        "subsidy": fo.Spec(fo.Division(subsidy=True), minimize=fo.subsidy.sum(), require=fair),
        "rent": fo.Spec(fo.Division(2, rent=30 * unit), maximize=fo.utility.min(), require=fair),
    }[name], ESTATE * unit


MONEY = [
    *("lender", "one lender", "classes", "regression", "slot", "panel", "one panel"),
    *("shares", "leximin", "nash", "maximin share", "subsidy", "rent"),
]


@pytest.mark.parametrize("name", MONEY)
def test_result_is_invariant_to_the_monetary_unit(name):
    easy = solve_to_optimality(*create_scaled_case(name, 1)).objective
    for unit in (1e-9, 0.01, 1e11):
        assert solve_to_optimality(
            *create_scaled_case(name, unit)
        ).objective / unit == pytest.approx(easy, rel=1e-6)


MIXED = pd.DataFrame(
    {"g": list("aabb"), "cost": [3e9, 0.02, 0.03, 0.05], "score": [0.1, 0.9, 0.8, 0.7], "y": 1}
)


@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize(
    "decision", [fo.Classification("score"), fo.Selection()], ids=["score", "panel"]
)
def test_budget_of_cents_holds_beside_a_cost_of_billions(decision, randomize):
    budget = fo.relax_to_expectation(fo.total("cost") <= 0.06)
    solution = fo.solve(
        fo.Spec(decision, maximize=fo.count(), require=budget, randomize=randomize), MIXED
    )
    assert solution.probabilities.iloc[:, 1] @ MIXED["cost"] <= 0.06 * (1 + 1e-6)
    error = abs(solution.objective - (2.2 if randomize else 2))
    assert error <= (1e-7 if solution.status == "optimal" else 1e-4)


def test_cents_are_assigned_beside_billions():
    data = PEOPLE.assign(job=[5e9, *PEOPLE["job"][1:] / 100], shop=PEOPLE["shop"] / 100)
    solution = solve_to_optimality(
        fo.Spec(SLOT, maximize=fo.total_value, require=fo.count("job") <= 4), data
    )
    best = data["shop"].sum() + (data["job"] - data["shop"]).nlargest(4).sum()
    assert solution.objective == pytest.approx(best, rel=1e-9)


def test_regression_keeps_cents_on_top_of_billions():
    spec = fo.Spec(fo.Regression("job", "shop", ["g"], 5), minimize=fo.squared_loss, require=PARITY)
    shifted = PEOPLE.assign(job=1e9 + PEOPLE["job"] / 100, shop=1e9 + PEOPLE["shop"] / 100)
    easy = solve_to_optimality(spec, PEOPLE).objective
    assert solve_to_optimality(spec, shifted).objective == pytest.approx(easy / 1e4, rel=1e-4)


@pytest.mark.parametrize("randomize", [True, False])
def test_estate_of_billions_and_cents(randomize):
    values = pd.DataFrame({"firm": [4e9, 3e9], "land": [2e9, 5e9], "pen": [0.01, 0.02]})
    spec = fo.Spec(
        fo.Division(), maximize=fo.total_value, require=fo.envy_free(), randomize=randomize
    )
    assert solve_to_optimality(spec, values).objective == pytest.approx(9e9, rel=1e-9)


@pytest.mark.parametrize("notion", [fo.proportional(), fo.envy_free("any")], ids=str)
@pytest.mark.parametrize("randomize", [True, False])
def test_one_agent_may_value_in_cents_and_another_in_billions(notion, randomize):
    spec = fo.Spec(fo.Division(), maximize=fo.nash(fo.utility), require=notion, randomize=randomize)
    easy, hard = (
        solve_to_optimality(spec, ESTATE),
        solve_to_optimality(spec, ESTATE.mul([0.01, 1e9, 100], axis=0)),
    )
    assert hard.objective == pytest.approx(easy.objective * 1e3, rel=1e-6)


TIED = PEOPLE.assign(score=0.6, p=0.5, q=0.3, r=0.2, job=3.0, shop=3.0, y=np.resize([1, 1, 0], 24))


@pytest.mark.parametrize(
    ("name", "best"),
    {
        "score": 1 / 3 + 7 / 24 / 3,
        "one threshold": 2 / 3,
        "no label": 0.6,
        "classes": 0.5,
        "regression": 0.25,
        "slot": 72,
        "learner": 2 / 3,
        "labelled classes": 1 / 3,
    }.items(),
)
def test_with_all_scores_equal_the_best_constant_is_found(name, best):
    solution = fo.solve(EVERY[name], TIED)
    assert solution.objective == pytest.approx(best)
    assert solution.status == "optimal" or name in SEARCHED
    assert (solution.probabilities.groupby(TIED["g"]).nunique() == 1).all(axis=None)


def test_equal_people_get_equal_probabilities():
    panel = solve_to_optimality(fo.Spec(fo.Selection(6, "job"), maximize=fo.total_value), TIED)
    np.testing.assert_allclose(panel.probabilities[True], 0.25)
    estate = solve_to_optimality(
        fo.Spec(fo.Division(), maximize=fo.nash(fo.utility)), ESTATE * 0 + 3
    )
    np.testing.assert_allclose(estate.probabilities, 1 / 3)


@pytest.mark.parametrize(
    "name",
    [name for name in MONEY if name not in ("regression", "classes", "lender", "one lender")],
)
def test_with_all_values_zero_the_optimum_is_zero(name):
    assert solve_to_optimality(*create_scaled_case(name, 0)).objective == 0


@pytest.mark.parametrize("randomize", [True, False])
def test_zero_profit_objective_still_meets_the_requirements(randomize):
    require = [fo.total("job") <= 0, fo.selection_rate >= 0.5]
    spec = fo.Spec(SCORE, maximize=fo.payoff(tp="job"), require=require, randomize=randomize)
    solution = solve_to_optimality(spec, PEOPLE.assign(job=0.0))
    assert solution.objective == 0
    assert solution.probabilities[1].mean() >= 0.5 - 1e-9
