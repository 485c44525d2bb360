"""Limits on counts and totals hold in every draw of a selection or division."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo

PROJECTS = pd.DataFrame({"cost": [60, 80], "votes": [90, 100], "area": ["north", "south"]})
BUDGET = fo.total("cost") <= 100
VALUES = {"Ada": {"car": 9, "ring": 8, "cash": 5}, "Ben": {"car": 1, "ring": 2, "cash": 4}}
ON_AVERAGE = "only on average"


def build_spec(require, **options):
    decision = fo.Selection(value="votes")
    return fo.Spec(decision, maximize=fo.total_value, require=require, **options)


def compute_draw_costs(solution, projects=PROJECTS):
    return [float(draw[True] @ projects["cost"]) for _, draw in solution.lottery]


@pytest.mark.parametrize(
    "spec",
    [build_spec([BUDGET]), build_spec([]).requiring(BUDGET), build_spec({"budget": BUDGET})],
)
def test_budget_holds_in_every_draw(spec):
    solution = fo.solve(spec, PROJECTS)
    assert (solution.status, solution.objective) == ("optimal", 100)
    assert compute_draw_costs(solution) == [80]
    assert ON_AVERAGE not in str(solution)


def test_relaxed_budget_holds_on_average_and_is_labelled(tmp_path):
    solution = fo.solve(build_spec(fo.relax_to_expectation(BUDGET)), PROJECTS)
    assert solution.objective == pytest.approx(140)
    assert max(compute_draw_costs(solution)) == 140
    assert f"{ON_AVERAGE}, not in every draw: {BUDGET}" in str(solution)
    assert ON_AVERAGE in solution._repr_html_()
    assert solution.requirements.loc[str(BUDGET), "on_average"]
    assert solution.check(PROJECTS).loc[str(BUDGET), "on_average"]
    solution.save(tmp_path / "lottery.json")
    saved = json.loads((tmp_path / "lottery.json").read_text())
    assert saved["about"]["requirements"][str(BUDGET)]["on_average"] is True
    fo.write_report(solution, tmp_path / "report.html")
    assert ON_AVERAGE in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seed", range(4))
def test_maximin_lottery_under_budget_matches_enumeration(seed):
    projects = pd.DataFrame({"cost": np.random.default_rng(seed).integers(10, 90, 6)})
    subsets = np.array(list(product([0, 1], repeat=6)))
    subsets = subsets[subsets @ projects["cost"] <= 100]
    subset_count = len(subsets)
    expected = linprog(
        np.r_[np.zeros(subset_count), -1],
        A_ub=np.c_[-subsets.T, np.ones(6)],
        b_ub=np.zeros(6),
        A_eq=[np.r_[np.ones(subset_count), 0]],
        b_eq=[1],
    )
    solution = fo.solve(fo.Spec(fo.Selection(), maximize=fo.chance.min(), require=BUDGET), projects)
    assert solution.objective == pytest.approx(-expected.fun)
    assert max(compute_draw_costs(solution, projects)) <= 100
    assert not solution.requirements["on_average"].any()


def test_worst_group_count_objective_stays_an_expectation():
    spec = fo.Spec(fo.Selection(size=1), maximize=fo.count().by("area").min())
    assert fo.solve(spec, PROJECTS).objective == pytest.approx(0.5)


def test_lower_bound_on_a_rate_stays_an_expectation():
    solution = fo.solve(build_spec([BUDGET, fo.selection_rate.by("area") >= 0.25]), PROJECTS)
    assert solution.objective == pytest.approx(97.5)
    assert solution.requirements["on_average"].tolist() == [False, True]


@pytest.mark.parametrize(
    "limit",
    [
        fo.count() <= 1.5,
        fo.count().by("area").min() >= 0.5,
        fo.count().where(area="north").between(0, 0.5),
        fo.count().where(area="north") - fo.count().where(area="south") <= 0.5,
    ],
    ids=str,
)
def test_fractional_count_limit_is_rejected_unless_relaxed(limit):
    with pytest.raises(fo.SpecError, match=r"fractional limit.*relax_to_expectation"):
        build_spec(limit)
    relaxed = fo.solve(build_spec(fo.relax_to_expectation(limit)), PROJECTS)
    assert relaxed.objective > 100


def test_fractional_limit_on_a_total_or_a_share_of_the_count_holds_in_every_draw():
    assert fo.solve(build_spec(fo.total("cost") <= 79.5), PROJECTS).objective == 90
    share = fo.count().where(area="south") <= 0.4 * fo.count()
    assert fo.solve(build_spec(share), PROJECTS).objective == 90


def test_division_count_limit_holds_in_every_draw():
    pair = fo.count(["car", "ring"]).where(agent="Ada")
    share = fo.count("car").where(agent="Ada") + 2 * fo.count("ring").where(agent="Ada")
    spec = fo.Spec(fo.Division(), maximize=fo.total_value)
    assert fo.solve(spec.requiring(share <= 2), VALUES).objective == 16
    relaxed = spec.requiring(fo.relax_to_expectation(share <= 2))
    assert fo.solve(relaxed, VALUES).objective == pytest.approx(19)
    with pytest.raises(fo.SpecError, match="relax_to_expectation"):
        spec.requiring(pair <= 1.5)


def test_divisible_item_takes_a_fractional_limit():
    spec = fo.Spec(fo.Division(divisible=["cash"]), maximize=fo.total_value)
    solution = fo.solve(spec.requiring(fo.count("cash").where(agent="Ada") <= 0.25), VALUES)
    assert [draw.loc["Ada", "cash"] for _, draw in solution.lottery] == pytest.approx([0.25])
    with pytest.raises(fo.SpecError, match="fractional"):
        spec.requiring(fo.count().of("car").where(agent="Ada") <= 0.25)


def test_conflict_has_the_repair_per_draw_and_the_hint():
    with pytest.raises(fo.Infeasible, match="relax_to_expectation") as raised:
        fo.solve(build_spec({"budget": BUDGET, "votes": fo.total_value >= 120}), PROJECTS)
    assert raised.value.repairs == [{"budget": 140}, {"votes": 100}]


def test_compare_and_frontier_apply_the_limit_to_every_draw():
    definitions = {"strict": BUDGET, "relaxed": fo.relax_to_expectation(BUDGET)}
    table = fo.compare(build_spec([]), PROJECTS, definitions)
    assert table["objective"].tolist() == pytest.approx([190, 100, 140])
    assert table.loc["relaxed", ["strict", "relaxed"]].tolist() == pytest.approx([140, 100])
    curves = fo.frontier(build_spec([]), PROJECTS, definitions, tolerance=0.05)
    strict, relaxed = (curves[curves["definition"] == name] for name in definitions)
    assert set(strict["objective"]) == {0, 90, 100, 190}
    assert relaxed["slack"].tolist() == pytest.approx([0, 60, 140], abs=1e-5)


def test_check_does_not_pass_a_budget_from_probabilities_alone():
    decision, probabilities = fo.Selection(), pd.Series([1, 0.5])
    with pytest.raises(fo.SpecError, match="relax_to_expectation"):
        fo.check(BUDGET, PROJECTS, probabilities, decision=decision)
    relaxed = fo.check(fo.relax_to_expectation(BUDGET), PROJECTS, probabilities, decision=decision)
    assert relaxed[["holds", "on_average"]].to_numpy().tolist() == [[True, True]]
    one_draw = fo.check(BUDGET, PROJECTS, pd.Series([1, 1]), decision=decision)
    assert one_draw[["holds", "on_average"]].to_numpy().tolist() == [[False, False]]


@pytest.mark.parametrize(("is_relaxed", "expected"), [(False, 100), (True, 140)])
def test_pyomo_export_has_the_same_optimum(is_relaxed, expected):
    pyomo = pytest.importorskip("pyomo.environ")
    model = fo.to_pyomo(
        build_spec(fo.relax_to_expectation(BUDGET) if is_relaxed else BUDGET), PROJECTS
    )
    pyomo.SolverFactory("appsi_highs").solve(model)
    (objective,) = model.component_data_objects(pyomo.Objective)
    assert pyomo.value(objective) == pytest.approx(expected)


def test_relaxing_a_criterion_per_draw_is_rejected():
    with pytest.raises(fo.SpecError, match="count or total"):
        fo.relax_to_expectation(fo.envy_free(up_to="one"))


@pytest.mark.parametrize("randomize", [True, False])
def test_randomized_rule_says_that_its_budget_holds_on_average(randomize):
    people = pd.DataFrame({"score": [0.9, 0.8], "cost": [60, 80]})
    spec = fo.Spec(
        fo.Classification("score"), maximize=fo.accuracy, require=BUDGET, randomize=randomize
    )
    assert (
        f"{ON_AVERAGE}, not in every draw: {BUDGET}" in str(fo.solve(spec, people))
    ) == randomize
