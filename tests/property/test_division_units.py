"""A division with `units=` agrees with the same division written with an item per unit."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

FURNITURE = {"Ada": {"chair": 4, "lamp": 1}, "Ben": {"chair": 1, "lamp": 3}}
REQUIREMENTS = [
    [],
    [fo.envy_free()],
    [fo.envy_free(up_to="one")],
    [fo.envy_free(up_to="any")],
    [fo.maximin_share()],
    [fo.proportional(), fo.envy_free(up_to="one")],
    [fo.equitable()],
]
OBJECTIVES = [fo.total_value, fo.nash(fo.utility), fo.leximin(fo.utility), -fo.envy.sum()]


def compute_optimum(decision, values, **options):
    try:
        solution = fo.solve(fo.Spec(decision, **options), values)
    except (fo.Infeasible, fo.SpecError, fo.DataError) as error:
        return type(error)
    assert solution.status == "optimal"
    return pytest.approx(solution.objective, abs=1e-5)


@pytest.mark.parametrize("seed", range(14))
def test_units_agree_with_an_item_per_unit(seed):
    rng = np.random.default_rng(seed)
    agents, units = list("ABC")[: rng.integers(2, 4)], {"x": rng.integers(2, 5), "y": 2}
    low, high = [(0, 9), (0, 9), (-8, 0), (-3, 7)][rng.integers(4)]
    values = pd.DataFrame(rng.integers(low, high, (len(agents), 3)), agents, list("xyz"))
    columns = {f"{item}{k}": values[item] for item in values for k in range(units.get(item, 1))}
    fields = [
        {},
        {"leftovers": True, "capacity": 2},
        {"capacity": {"A": 2}},
        {"entitlements": [2, 1, 1][: len(agents)]},
    ][rng.integers(4)]
    options = {
        "maximize": OBJECTIVES[rng.integers(len(OBJECTIVES))],
        "require": REQUIREMENTS[seed % len(REQUIREMENTS)],
        "randomize": bool(rng.random() < 0.3),
    }
    expected = compute_optimum(fo.Division(**fields), pd.DataFrame(columns), **options)
    actual = compute_optimum(fo.Division(units=units, **fields), values, **options)
    assert getattr(actual, "expected", actual) == expected


def test_solution_prints_saves_and_pickles(tmp_path):
    decision = fo.Division(units={"chair": 3, "lamp": 3})
    spec = fo.Spec(decision, maximize=fo.total_value, require=fo.envy_free())
    solution = fo.solve(pickle.loads(pickle.dumps(spec)), FURNITURE)
    assert solution.objective == pytest.approx(21)
    assert "Ada: chair (3)" in str(solution)
    solution.save(tmp_path / "lottery.json")
    assert fo.load(tmp_path / "lottery.json").draw(1).to_numpy().tolist() == [[3, 0], [0, 3]]
    assert solution.check(FURNITURE).holds.all()


def test_command_divides_units(tmp_path):
    pd.DataFrame(FURNITURE).T.rename_axis("name").to_csv(path := tmp_path / "values.csv")
    arguments = ["divide", str(path), "--units", "chair=3", "--units", "lamp=2", "--json"]
    allocation = json.loads(CliRunner().invoke(main, arguments).stdout)["allocation"]
    assert allocation["Ada"] == {"items": {"chair": 3}, "value": 12}
    assert allocation["Ben"] == {"items": {"lamp": 2}, "value": 6}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"units": 3}, "maps items to numbers"),
        ({"units": {"chair": 2.5}}, "of 'chair'"),
        ({"units": {"chair": 10**6}}, "past the limit"),
        ({"units": {"chiar": 2}}, "no item"),
        ({"units": {"chair": 2}, "copies": {"chair": 2}}, "in both"),
        ({"units": {"chair": 2}, "clashes": [("chair", "lamp")]}, "several units"),
        ({"units": {"chair": 5}, "capacity": 2}, "units of 'chair'"),
    ],
)
def test_invalid_units_are_refused(fields, message):
    with pytest.raises((fo.SpecError, fo.DataError, fo.Infeasible), match=message):
        fo.solve(fo.Spec(fo.Division(**fields), maximize=fo.total_value), FURNITURE)


def test_chance_limit_equals_a_limit_per_pair():
    values = pd.DataFrame([[9, 1, 4], [5, 5, 1], [7, 2, 3]], ["C", "A", "B"], ["z", "x", "y"])
    decision = fo.Division(units={"x": 2}, forbidden=[("B", "y")])
    spec = fo.Spec(decision, maximize=fo.total_value)
    solution = fo.solve(spec.requiring(fo.chance <= 0.5), values)
    assert solution.objective == pytest.approx((9 + 7) / 2 + (5 + 2) + (4 + 1) / 2)
    chances = solution.measure(fo.chance, values)
    assert chances["A", "x"] == pytest.approx(solution.probabilities.loc["A", "x"] / 2)
    assert np.isnan(chances["B", "y"])
    only_c = fo.solve(spec.requiring(fo.chance.where(agent="C") <= 0.25), values)
    assert only_c.probabilities.loc["C"].tolist() == pytest.approx([0.25, 0, 0.25])
    assert fo.solve(spec.replace_objective(fo.chance.min()), values).objective == pytest.approx(
        1 / 3
    )
    with pytest.raises(fo.SpecError, match="chance is 0 or 1"):
        fo.solve(spec.requiring(fo.always(fo.chance <= 0.5)), values)
    with pytest.raises(fo.Infeasible, match=r"0\.5"):
        fo.solve(spec.requiring(fo.chance <= 0.3), values)
