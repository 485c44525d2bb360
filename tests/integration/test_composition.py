"""Composition against known answers, enumeration, simulation and a linear program."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import fairopt as fo

JOB_PARITY = fo.parity(fo.rate("job"), by="sex", given="qualified")
SHOP_PARITY = fo.parity(fo.rate("shop"), by="age", given="parent")
SLOT = fo.SingleSlot({"job": "job", "shop": "shop"}, uses=["sex", "qualified", "age", "parent"])


@pytest.fixture
def town():
    """A full factorial design, so that all columns are independent."""
    rows = product(["woman", "man"], [False, True], ["young", "old"], [False, True])
    return pd.DataFrame(rows, columns=["sex", "qualified", "age", "parent"])


@pytest.fixture
def market():
    """The shop bid exceeds the job bid, by the largest margin for women."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"sex": rng.choice(["woman", "man"], 120)}, index=range(500, 620))
    for name in ("qualified", "age", "parent"):
        people[name] = rng.random(120) < 0.5
    people["job"] = rng.random(120) - 0.2
    people["shop"] = rng.random(120) - 0.5 + (people.sex == "woman")
    return people


def are_requirements_met(require, data, probabilities):
    return fo.check(require, data, probabilities).holds.all()


def compute_group_rates(column, data, probabilities):
    return fo.evaluate(fo.selection_rate.by(column), data, probabilities).to_dict()


def test_winner_who_bids_only_on_women_leaves_them_no_job_ads(town):
    offers = {"job": town.qualified * 0.8, "shop": town.sex == "woman"}
    assert are_requirements_met(fo.conditional_parity("sex", "qualified"), town, offers["job"])
    shown = fo.compete(offers, priority=["shop", "job"])
    assert compute_group_rates("sex", town, shown["job"]) == pytest.approx({"woman": 0, "man": 0.4})
    assert fo.check(JOB_PARITY, town, shown).value.item() == pytest.approx(0.8)


@pytest.mark.parametrize(
    "priority_options", [{}, {"priority": ["job", "shop"]}, {"weights": {"job": 0.3, "shop": 0.7}}]
)
def test_unrelated_uniform_tasks_stay_fair_in_competition(town, priority_options):
    assert fo.relatedness({"job": JOB_PARITY, "shop": SHOP_PARITY}, town).unrelated.all()
    offers = {"job": 0.1 + 0.8 * town.qualified, "shop": 0.2 + 0.5 * town.parent}
    assert are_requirements_met(
        [JOB_PARITY, SHOP_PARITY], town, fo.compete(offers, **priority_options)
    )


def test_unrelated_fair_tasks_can_exclude_all_parents(town):
    shown = fo.compete({"job": "qualified", "shop": "parent"}, town, priority=["shop", "job"])
    assert are_requirements_met([JOB_PARITY, SHOP_PARITY], town, shown)
    assert compute_group_rates("parent", town, shown["job"]) == {False: 0.5, True: 0}


def test_related_tasks_are_measured_in_each_direction_and_violate_parity(town):
    town["people"] = np.where((town.sex == "woman") == town.parent, 3, 1)
    tasks = {"job": JOB_PARITY, "shop": SHOP_PARITY}
    table = fo.relatedness(tasks, town, count="people")
    assert table.largest.to_dict() == pytest.approx({("job", "shop"): 0.25, ("shop", "job"): 0})
    assert not table.unrelated.any()
    assert fo.relatedness(tasks, town, weight="people", within=0.25).unrelated.all()
    shown = fo.compete({"job": "qualified", "shop": "parent"}, town, priority=["shop", "job"])
    assert fo.check(JOB_PARITY, town, shown, count="people").value.item() == pytest.approx(0.5)


def test_dependence_agrees_with_a_cross_table():
    data = pd.DataFrame(np.random.default_rng(1).integers(4, size=(60, 3)), columns=list("azy"))
    tasks = {"one": fo.conditional_parity("a", "z"), "two": fo.conditional_parity("a", "y")}
    given = pd.crosstab([data.a, data.z], data.y, normalize="index")
    distance = (given - data.y.value_counts(normalize=True)).abs().sum(axis=1) / 2
    row = fo.relatedness(tasks, data).loc["one", "two"]
    assert row["largest"] == pytest.approx(distance.max())
    assert row["mean"] == pytest.approx(distance @ data.groupby(["a", "z"]).size() / 60)
    assert row["where"] == "a = {}, z = {}".format(*distance.idxmax())


@pytest.mark.parametrize("combine", [fo.any_of, fo.all_of])
def test_rules_that_treat_each_stratum_uniformly_stay_fair(town, combine):
    probabilities = combine([0.1 + 0.6 * town.qualified, 0.5 - 0.2 * town.qualified, 0.3])
    assert probabilities.nunique() == 2
    assert are_requirements_met(fo.conditional_parity("sex", "qualified"), town, probabilities)


def test_fair_rule_is_unfair_under_repetition():
    people = pd.DataFrame({"group": list("aabb"), "chance": [0.75, 0.75, 1, 0.5]})
    assert are_requirements_met(fo.demographic_parity("group"), people, fo.any_of("chance", people))
    twice = fo.any_of("chance", people, tries=2)
    assert compute_group_rates("group", people, twice) == pytest.approx({"a": 0.9375, "b": 0.875})


def test_gap_grows_under_repetition():
    once = pd.Series([0.25, 0.15])
    assert_allclose(fo.any_of(once, tries=2), [0.4375, 0.2775])
    assert_allclose(fo.any_of([once, once]), [0.4375, 0.2775])
    assert_allclose(fo.all_of([once, once]), [0.0625, 0.0225])


def enumerate_competition(probabilities, strength, mode):
    shares = np.zeros(len(probabilities) + 1)
    for offered in map(np.array, product([False, True], repeat=len(probabilities))):
        if offered.any():
            claim = strength if mode == "weights" else strength == strength[offered].max()
            claim = claim * offered if (claim * offered).any() else offered
            outcome = np.append(claim / claim.sum(), 0)
        else:
            outcome = np.eye(len(shares))[-1]
        shares += np.where(offered, probabilities, 1 - probabilities).prod() * outcome
    return shares


@pytest.mark.parametrize("mode", ["priority", "weights"])
@pytest.mark.parametrize("tasks", [1, 2, 3, 6, 7])
def test_competition_agrees_with_enumeration(mode, tasks):
    rng = np.random.default_rng(tasks)
    probabilities = rng.uniform(-0.2, 1.2, (40, tasks)).clip(0, 1)
    strength = rng.choice([0, 0, 1, 2.5], (40, tasks))
    names = list("abcdefg"[:tasks])
    priority_options = {mode: pd.DataFrame(strength, columns=names).iloc[::-1, ::-1]}
    shown = fo.compete(pd.DataFrame(probabilities, columns=names), **priority_options)
    assert list(shown) == [*names, "none"]
    expected = [
        enumerate_competition(*person, mode) for person in zip(probabilities, strength, strict=True)
    ]
    assert_allclose(shown, expected, atol=1e-14)


def test_composition_agrees_with_simulation():
    rng = np.random.default_rng(2)
    probabilities, weights = (pd.DataFrame(rng.random((100_000, 3)) ** [1, 2, 3]) for _ in range(2))
    offered = rng.random(probabilities.shape) < probabilities
    finish = (rng.exponential(size=probabilities.shape) / weights).where(offered, np.inf)
    winner = finish.idxmin(axis=1).where(offered.any(axis=1), 3)
    shown = fo.compete(probabilities, weights=weights)
    assert_allclose(shown.sum(axis=1), 1)
    assert_allclose(shown.mean(), winner.value_counts(normalize=True).sort_index(), atol=0.006)
    assert fo.any_of(probabilities).mean() == pytest.approx(offered.any(axis=1).mean(), abs=0.006)
    assert fo.all_of(probabilities).mean() == pytest.approx(offered.all(axis=1).mean(), abs=0.003)


def test_many_tasks_share_a_slot_evenly():
    shown = fo.compete(pd.DataFrame(np.full((2, 30), 0.1)))
    assert_allclose(shown.drop(columns="none"), (1 - 0.9**30) / 30)


def test_rules_solutions_and_frames_are_accepted_as_offers(market):
    market["outcome"] = np.where(market.job > 0.3, "hired", "refused")
    hiring = fo.Classification(score="job", label="outcome", positive="hired")
    hired = fo.solve(fo.Spec(hiring, maximize=fo.accuracy), market)
    shop = fo.solve(fo.Spec(fo.SingleSlot({"ad": "shop"}), maximize=fo.total_value), market)
    expected = ((market.job > 0.3) & (market.shop > 0)).astype(float)
    assert_allclose(fo.all_of([hired, shop]), expected)
    assert_allclose(fo.all_of([hired.rule, shop.probabilities], market[::-1]), expected[::-1])
    assert_allclose(fo.all_of({"a": hired, "b": shop}, market[:9]), expected[:9])
    assert_allclose(fo.any_of(shop.probabilities), market.shop > 0)
    assert_allclose(fo.any_of(pd.DataFrame({1: [0.2], 0: [0.8]})), 0.2)
    assert_allclose(fo.any_of(pd.DataFrame([[0.5, 0.2]])), 0.6)


def test_comparison_matches_its_parts(market):
    own = {
        "job": {"job fair": JOB_PARITY, "job budget": fo.total("job") <= 25},
        "shop": {"shop fair": SHOP_PARITY},
    }
    require = {**own["job"], **own["shop"], "load": fo.count() <= 110}
    spec = fo.Spec(SLOT, maximize=fo.total_value, require=require)
    table = fo.compare_composition(spec, market)
    assert list(table.index) == ["job alone", "shop alone", "naive", "joint"]
    assert table.holds.tolist() == [True, True, False, True]
    assert table.loc["job alone", ["shop fair", "load"]].isna().all()
    assert table.objective["joint"] == pytest.approx(fo.solve(spec, market).objective)
    assert_allclose(table.objective, table["value of job"] + table["value of shop"])
    for task, own_values in own.items():
        alone = fo.Spec(
            fo.SingleSlot({task: task}, SLOT.uses), maximize=fo.total_value, require=own_values
        )
        assert table.objective[f"{task} alone"] == pytest.approx(fo.solve(alone, market).objective)


def test_comparison_on_a_known_case():
    people = pd.DataFrame(
        {"sex": ["woman", "man", "other"], "job": 2, "shop": [3, None, 9], "n": [10, 10, 0]}
    ).assign(shops=[True, False, True])
    slot = fo.SingleSlot({"job": "job", "shop": "shop"}, ["sex"], eligible={"shop": "shops"})
    spec = fo.Spec(slot, maximize=fo.total_value, require={"gap": fo.parity(fo.rate("job"), "sex")})
    table = fo.compare_composition(spec, people, count="n")
    assert_allclose(table.objective, [40, 30, 50, 40])
    assert_allclose(table.gap, [0, np.nan, 1, 0], atol=1e-9)
    assert table.note["naive"] == "Breaks 'gap'."
    first = fo.compare_composition(spec, people, count="n", priority=["job", "shop"])
    assert first.holds["naive"]
    weighted_draw = fo.compare_composition(spec, people, count="n", weights={"job": 3, "shop": 1})
    assert weighted_draw.gap["naive"] == pytest.approx(0.25)


def test_named_parity_constrains_each_task_separately(market):
    spec = fo.Spec(SLOT, maximize=fo.total_value, require={"gap": fo.demographic_parity("sex")})
    table = fo.compare_composition(spec, market)
    assert_allclose(table.gap.drop("naive"), 0, atol=1e-8)


def test_separately_feasible_lower_bounds_are_jointly_infeasible(market):
    floors = [fo.rate("job") >= 0.7, fo.rate("shop") >= 0.7]
    spec = fo.Spec(SLOT, maximize=fo.total_value, require=floors)
    table = fo.compare_composition(spec, market)
    assert table.status.tolist() == ["optimal", "optimal", "composed", "infeasible"]
    with pytest.raises(fo.Infeasible):
        fo.compare_composition(spec.requiring(fo.rate("job") <= 0.5), market)


def test_bundles_enforce_or_fairness_at_the_optimum_of_the_full_program(market):
    market["shop"] = market.shop.where(market.parent)
    offers = fo.SingleSlot(SLOT.values, ["sex"], eligible={"shop": "parent"})
    sets = fo.bundles(offers, market)
    assert sets.with_any("job") == ["job", "job+shop"]
    assert sets.with_all(["shop", "job"]) == ["job+shop"]
    assert "value of job+shop" not in market
    require = [
        fo.parity(fo.rate(sets.with_any(["job", "shop"])), by="sex"),
        fo.count(sets.with_any("job")) <= 30,
    ]
    solution = fo.solve(fo.Spec(sets.decision, maximize=fo.total_value, require=require), sets.data)

    job, shop, women = market.job, market.shop.fillna(0), market.sex == "woman"
    contrast = women / women.sum() - ~women / (~women).sum()
    best = linprog(
        -np.concatenate([job, shop, job + shop]),
        A_ub=np.vstack([np.tile(np.eye(120), 3), np.repeat([1, 0, 1], 120)]),
        b_ub=[*np.ones(120), 30],
        A_eq=[np.tile(contrast, 3)],
        b_eq=[0],
        bounds=[(0, float(top)) for top in [*np.ones(120), *market.parent, *market.parent]],
    )
    assert solution.objective == pytest.approx(-best.fun)
    assert are_requirements_met(
        fo.demographic_parity("sex"), market, 1 - solution.probabilities["none"]
    )


def test_bundles_can_be_limited_in_size(market):
    sets = fo.bundles(fo.SingleSlot(dict.fromkeys("abc", "job")), market, at_most=2)
    assert list(sets.members) == ["a", "b", "c", "a+b", "a+c", "b+c"]
    with pytest.raises(fo.SpecError, match="Raise at_most"):
        sets.with_all(["a", "b", "c"])
    with pytest.raises(fo.SpecError, match="'d' is not an offer"):
        sets.with_any("d")


HALF = pd.Series([0.5, 0.5])
PAIR = {"job": HALF, "shop": HALF}
BIDS = pd.DataFrame(PAIR)
MANY = dict.fromkeys(range(13), "job")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fo.any_of([HALF, HALF.set_axis([1, 2])]), "'offer 2' lacks .* at index 0"),
        (lambda: fo.any_of([HALF[:1], HALF]), "'offer 2' has 2 rows"),
        (lambda: fo.any_of([HALF, HALF.iloc[[1, 0, 0]]]), "repeated index labels"),
        (lambda: fo.any_of(pd.Series([0.5, None])), "missing values"),
        (lambda: fo.all_of([HALF, 1.5]), "'offer 2' has values outside 0 to 1"),
        (lambda: fo.all_of(pd.Series(["high"])), "not a number"),
        (lambda: fo.any_of("job"), "Pass data="),
        (lambda: fo.any_of([0.5, 0.5]), "Pass data="),
        (lambda: fo.any_of("jobs", BIDS), "Did you mean 'job'"),
        (lambda: fo.any_of(np.ones(2)), "ndarray"),
        (lambda: fo.any_of(fo.compete(PAIR)), "which is the offer"),
        (lambda: fo.compete(PAIR, weights={"job": -1, "shop": 1}), "negative"),
        (lambda: fo.compete(PAIR, priority={"job": np.nan, "shop": 1}), "missing"),
        (lambda: fo.relatedness([JOB_PARITY, SHOP_PARITY], BIDS), "no column 'sex'"),
        (lambda: fo.bundles(SLOT, fo.bundles(SLOT, BIDS).data), "already have"),
    ],
)
def test_invalid_data_are_rejected(call, message):
    with pytest.raises(fo.DataError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fo.any_of([]), "no offers"),
        (lambda: fo.any_of(HALF, tries=0), "at least 1"),
        (lambda: fo.compete([HALF, HALF]), "dict from tasks"),
        (lambda: fo.compete({"none": HALF}), "empty slot"),
        (lambda: fo.compete(PAIR, priority=["job"]), "omits or repeats 'shop'"),
        (lambda: fo.compete(PAIR, priority=["job", "shops"]), "Did you mean 'shop'"),
        (lambda: fo.compete(PAIR, priority={"job", "shop"}), "needs an order"),
        (lambda: fo.compete(PAIR, priority=PAIR, weights=PAIR), "not both"),
        (lambda: fo.compete(PAIR, weights=[1, 2]), "dict from tasks"),
        (lambda: fo.compete(MANY, BIDS, weights=MANY), "at most 12"),
        (lambda: fo.relatedness([JOB_PARITY], BIDS), "two or more"),
        (lambda: fo.relatedness([JOB_PARITY, fo.count() <= 1], BIDS), "one parity"),
        (lambda: fo.bundles(fo.SingleSlot(MANY), BIDS), "8,191 bundles"),
        (lambda: fo.bundles(fo.SingleSlot(dict.fromkeys(["a", "b", "a+b"], "job")), BIDS), "same"),
        (lambda: fo.bundles({"job": "job"}, BIDS), "SingleSlot"),
        (
            lambda: fo.compare_composition(
                fo.Spec(fo.Classification("job"), maximize=fo.accuracy), BIDS
            ),
            "SingleSlot",
        ),
        (
            lambda: fo.compare_composition(
                fo.Spec(SLOT, maximize=fo.total_value, require={"holds": JOB_PARITY}), BIDS
            ),
            "uses the name 'holds'",
        ),
    ],
)
def test_invalid_requests_are_rejected(call, message):
    with pytest.raises(fo.SpecError, match=message):
        call()
