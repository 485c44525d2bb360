"""`randomize=False` for slots, classes and regressions, where the mixture is the bound."""

from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo

TASKS = {"job": "job", "shop": "shop", "loan": "loan"}
TIERS = [100, 120, 150, 200, 300]


def generate_people(row_count=1500, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(2, size=row_count)
    bids = rng.lognormal(np.outer(group, [0.5, 0, -0.3]), 0.6)
    shares = bids / bids.sum(axis=1, keepdims=True)
    label = (rng.random((row_count, 1)) > shares.cumsum(axis=1)).sum(axis=1)
    return pd.DataFrame(bids, columns=list(TASKS)).assign(
        **dict(zip("pqr", shares.T, strict=True)),
        group=np.array(["a", "b"])[group],
        label=np.array(list("pqr"))[label],
        cost=rng.uniform(0.2, 3, row_count),
        price=rng.normal(160 + 30 * group, 50),
    )


def solve_near_mixture(decision, people, max_loss, **parts):
    """Return the decisions, after comparing the solution with that of the randomized spec."""
    mixture = fo.solve(fo.Spec(decision, **parts), people)
    solution = fo.solve(fo.Spec(decision, **parts, randomize=False), people)
    assert solution.rule.is_deterministic
    assert solution.objective == pytest.approx(mixture.objective, rel=max_loss)
    assert solution.bound == pytest.approx(mixture.bound, rel=1e-6)
    is_proved = solution.objective == pytest.approx(solution.bound, rel=1e-6)
    assert solution.status == "feasible" or is_proved
    return solution.rule.decide(people)


def compute_rate_gap(decisions, people):
    return np.ptp(
        pd.crosstab(people["group"], decisions, normalize="index").to_numpy(), axis=0
    ).max()


@pytest.mark.parametrize("decimals", [9, 1])
def test_slot_under_parity_and_a_budget(decimals):
    people = generate_people().round(dict.fromkeys(TASKS, decimals))
    require = [fo.demographic_parity("group", within=0.03), fo.total("cost").of("job") <= 300]
    slot = fo.SingleSlot(TASKS, uses="group")
    decisions = solve_near_mixture(slot, people, 0.01, maximize=fo.total_value, require=require)
    assert compute_rate_gap(decisions, people) <= 0.03
    assert people["cost"][decisions == "job"].sum() <= 300


def test_slot_with_an_exact_count_and_an_unused_group():
    people, require = generate_people(), fo.count("loan").equals(700)
    slot = fo.SingleSlot(TASKS, uses="group")
    decisions = solve_near_mixture(slot, people, 0.01, maximize=fo.total_value, require=require)
    assert (decisions == "loan").sum() == 700


def test_slot_under_exact_parity_has_a_rule():
    people, require = generate_people(301), fo.demographic_parity("group")
    slot = fo.SingleSlot(TASKS, uses=["group", "label"])
    decisions = solve_near_mixture(slot, people, 0.5, maximize=fo.total_value, require=require)
    assert compute_rate_gap(decisions, people) == 0


@pytest.mark.parametrize("label", [None, "label"])
def test_classes_under_parity(label):
    people, require = generate_people(), fo.demographic_parity("group", within=0.02)
    decision = fo.Classification({name: name for name in "pqr"}, label, uses="group")
    decisions = solve_near_mixture(decision, people, 0.04, maximize=fo.accuracy, require=require)
    assert compute_rate_gap(decisions, people) <= 0.02


@pytest.mark.parametrize(
    ("require", "error", "message"),
    [
        ([fo.count("job") >= 80, fo.count("shop") >= 80], fo.Infeasible, "together"),
        (fo.count("job").equals(10.5), fo.SolverError, "though one may exist"),
        (fo.demographic_parity("group", within=0.1), fo.SpecError, "uses="),
    ],
)
def test_slot_without_a_rule_claims_only_what_is_proved(require, error, message):
    spec = fo.Spec(fo.SingleSlot(TASKS), maximize=fo.total_value, require=require, randomize=False)
    with pytest.raises(error, match=message):
        fo.solve(spec, generate_people(100))


@pytest.mark.parametrize(("within", "max_loss"), [(0.5, 0.01), (0, 0.1)])
def test_price_tiers_under_mean_parity(within, max_loss):
    people, require = generate_people(6000), fo.parity(fo.mean_output, "group", within=within)
    tiers = fo.Regression("price", uses="group", grid=TIERS)
    prices = solve_near_mixture(tiers, people, max_loss, minimize=fo.squared_loss, require=require)
    assert np.ptp(prices.groupby(people["group"]).mean()) <= within + 1e-9


def test_small_regression_matches_enumeration():
    people, tiers = generate_people(14), TIERS[1:4]
    options = [
        [
            (np.mean(outputs), ((np.sort(group["price"]) - outputs) ** 2).sum())
            for outputs in combinations_with_replacement(tiers, len(group))
        ]
        for _, group in people.groupby("group")
    ]
    expected = min(a[1] + b[1] for a, b in product(*options) if abs(a[0] - b[0]) <= 2) / 14
    spec = fo.Spec(
        fo.Regression("price", uses="group", grid=tiers, min_cell=1),
        minimize=fo.squared_loss,
        require=fo.parity(fo.mean_output, "group", within=2),
        randomize=False,
    )
    solution = fo.solve(spec, people)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected))
