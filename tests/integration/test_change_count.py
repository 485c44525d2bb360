"""`ChangeCount` on each decision, against enumeration and an independent MIP."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, milp

import fairopt as fo

CHANGES = fo.ChangeCount("old")
SCORES = pd.DataFrame(
    {"score": [0.1, 0.3, 0.6, 0.9], "label": ["deny", "deny", "deny", "grant"], "g": list("abab")}
)
CLASSIFICATION = fo.Classification("score", "label", positive="grant", min_cell=1)


@pytest.mark.parametrize("seed", range(6))
def test_panel_repair_changes_as_few_rows_as_enumeration(seed):
    generator = np.random.default_rng(seed)
    pool = pd.DataFrame({"sex": np.resize(["f", "m"], 12), "area": np.resize(list("abc"), 12)})
    pool["old"] = pool.index.isin(generator.choice(12, 6, replace=False))
    pool = pool.drop(pool.index[pool["old"]][:2]).reset_index(drop=True)
    sex_quotas = {"f": 3, "m": 3}
    panels = (pool.index.isin(rows) for rows in itertools.combinations(range(10), 6))
    expected = min(
        (panel != pool["old"]).sum()
        for panel in panels
        if (pool["sex"][panel] == "f").sum() == 3 and pool["area"][panel].value_counts().max() <= 2
    )
    spec = fo.Spec(
        fo.Selection(6),
        maximize=[-CHANGES, fo.leximin(fo.chance)],
        require=[fo.count().by("sex").equals(sex_quotas), fo.count().by("area") <= 2],
    )
    solution = fo.solve(pickle.loads(pickle.dumps(spec)), pool)
    assert solution.status == "optimal"
    for draw_seed in range(4):
        assert ((solution.draw(draw_seed)[True] > 0) != pool["old"]).sum() == expected


@pytest.mark.parametrize("seed", range(3))
def test_assignment_repair_changes_as_few_rows_as_a_mip(seed):
    generator = np.random.default_rng(seed)
    choices = [(a, i, r) for a in range(20) for r, i in enumerate(generator.permutation(8)[:4], 1)]
    pairs = pd.DataFrame(choices, columns=["agent", "item", "rank"])
    decision = fo.Assignment("agent", "item", rank="rank", item_capacity=3)
    pairs["old"] = fo.solve(fo.Spec(decision, minimize=fo.total("rank")), pairs).draw(0)[True]
    pairs = pairs.query("item != 0 and agent > 1")
    agents, items = (pd.get_dummies(pairs[name]).T.to_numpy(float) for name in ("agent", "item"))
    limits = [LinearConstraint(agents, 1, 1), LinearConstraint(items, 0, 3)]
    optimum = milp(1 - 2 * pairs["old"], constraints=limits, integrality=1, bounds=(0, 1))
    solution = fo.solve(fo.Spec(decision, maximize=[-CHANGES, fo.RankProfile("greedy")]), pairs)
    assert solution.status == "optimal"
    assert (solution.draw(0)[True] != pairs["old"]).sum() == round(optimum.fun + pairs["old"].sum())
    limits.append(LinearConstraint(1 - 2 * pairs["old"], ub=round(optimum.fun)))
    most_firsts = milp(
        -1.0 * (pairs["rank"] == 1), constraints=limits, integrality=1, bounds=(0, 1)
    )
    assert solution.objectives[1] == round(-most_firsts.fun)


def test_later_objective_keeps_the_number_of_assigned_agents():
    pairs = pd.DataFrame({"agent": ["a", "b"], "item": ["x", "y"], "rank": 1, "old": False})
    decision = fo.Assignment("agent", "item", rank="rank", capacity=(0, 1))
    assert fo.solve(fo.Spec(decision, minimize=[fo.total("rank"), CHANGES]), pairs).objectives == [
        2,
        2,
    ]


@pytest.mark.parametrize(
    "old", [["deny", "grant", "grant", "grant"], [False, True, True, True], [0, 1, 1, 1]]
)
def test_limit_on_changes_of_a_binary_rule(old):
    spec = fo.Spec(CLASSIFICATION, maximize=fo.accuracy, require=CHANGES <= 1)
    assert fo.solve(spec, SCORES.assign(old=old)).objective == pytest.approx(0.75)


def test_slots_and_regression_outputs():
    bids = pd.DataFrame({"job": [3, 1, 2], "ad": [1, 5, 1], "old": ["ad", "job", "none"]})
    decision = fo.SingleSlot({"job": "job", "ad": "ad"}, uses="old")
    spec = fo.Spec(decision, maximize=fo.total_value, require=CHANGES <= 1)
    assert fo.solve(spec, bids).objective == pytest.approx(1 + 5)
    regression = fo.Spec(fo.Regression("score", grid=[0, 0.5, 1]), minimize=CHANGES)
    assert fo.solve(regression, SCORES.assign(old=[0, 1, 0.5, 1])).objective == pytest.approx(1)


def test_evaluation_by_group_and_under_a_filter():
    data, decisions = SCORES.assign(old=[1, 1, 0, 1]), pd.Series([0, 0.5, 1, 1])
    assert fo.evaluate(CHANGES.by("g"), data, decisions).tolist() == [2, 0.5]
    assert fo.evaluate(CHANGES.by("old"), data, decisions).tolist() == [1, 1.5]
    assert fo.evaluate(CHANGES.where(old=1), data, decisions) == 1.5
    assert fo.check([CHANGES <= 2, CHANGES <= 3], data, decisions)["holds"].tolist() == [
        False,
        True,
    ]


def test_invalid_columns_and_divisions_are_rejected():
    with pytest.raises(fo.DataError, match="'maybe', which is not an action"):
        fo.solve(fo.Spec(CLASSIFICATION, minimize=CHANGES), SCORES.assign(old="maybe"))
    with pytest.raises(fo.SpecError, match=r"Use fo\.Assignment"):
        fo.solve(fo.Spec(fo.Division(), minimize=CHANGES), {"Ann": {"car": 1}})
