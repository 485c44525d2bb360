"""Calibration and balance, and the theorem of Kleinberg, Mullainathan and Raghavan."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from models import regression as textbook

GRID = np.linspace(0, 1, 11)
DECISION = fo.Regression("risk", "label", uses="group", grid=GRID)
KLEINBERG = {
    "calibration": fo.calibration("group"),
    "positive": fo.positive_class_balance("group"),
    "negative": fo.negative_class_balance("group"),
}
UNEQUAL_BASE_RATES = {"a": {0.2: 100, 0.5: 60, 0.8: 40}, "b": {0.2: 40, 0.5: 60, 0.8: 100}}


def create_calibrated_counts(sizes):
    """Return `sizes[group][risk]` samples, of which exactly the fraction `risk` are positive."""
    rows = [
        (group, risk, int(person < round(risk * size)))
        for group, risks in sizes.items()
        for risk, size in risks.items()
        for person in range(size)
    ]
    return pd.DataFrame(rows, columns=["group", "risk", "label"])


def minimize_loss(people, require):
    return fo.solve(fo.Spec(DECISION, minimize=fo.squared_loss, require=require), people)


def compute_label_rates(people, probabilities):
    """Return P(label = 1 | group, output), or NaN where the output has probability zero."""
    given = probabilities.groupby(people["group"]).sum()
    positive = probabilities.mul(people["label"], axis=0).groupby(people["group"]).sum()
    return positive / given.where(given > 1e-4)


def test_each_definition_measures_its_formula():
    people = create_calibrated_counts(UNEQUAL_BASE_RATES)
    lotteries = np.random.default_rng(0).dirichlet(np.ones(len(GRID)), len(people))
    probabilities = pd.DataFrame(lotteries, columns=GRID)
    rates = compute_label_rates(people, probabilities).to_numpy()
    means = (probabilities @ GRID).groupby([people["label"], people["group"]]).mean()
    require = {**KLEINBERG, "test": fo.test_fairness("group")}
    assert fo.check(require, people, probabilities, decision=DECISION)[
        "value"
    ].to_dict() == pytest.approx(
        {
            "calibration": np.abs(rates - GRID).max(),
            "positive": np.ptp(means[1]),
            "negative": np.ptp(means[0]),
            "test": np.ptp(rates, axis=0).max(),
        }
    )


@pytest.mark.parametrize("within", [0, 0.02])
def test_calibration_equals_the_textbook_model(within):
    people = create_calibrated_counts(
        {"a": {0.14: 100, 0.46: 50, 0.75: 40}, "b": {0.25: 40, 0.84: 100}}
    )
    model = textbook.Regression(people, "risk", GRID, "label", uses=["group"])
    model.minimize(model.mean(textbook.squared_loss))
    for _, rows in people.groupby("group"):
        for c in GRID:
            error = model.total(lambda y, z, c=c: (z == c) * (y - c), rows)
            size = model.total(lambda y, z, c=c: (z == c) * np.ones_like(y), rows)
            model.require(error <= within * size, error >= -within * size)
    solution = minimize_loss(people, [fo.calibration("group", within)])
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(model.solve(), abs=1e-7)
    assert (
        np.nanmax(np.abs(compute_label_rates(people, solution.probabilities) - GRID))
        <= within + 1e-6
    )


def test_test_fairness_equalizes_label_rates_per_output():
    people = create_calibrated_counts({"a": {0.18: 100, 0.78: 100}, "b": {0.22: 100, 0.82: 100}})

    def compute_label_rate_gap(require):
        rates = compute_label_rates(people, minimize_loss(people, require).probabilities)
        return (rates.max() - rates.min()).max()

    assert (
        compute_label_rate_gap([fo.test_fairness("group", within=0.02)])
        <= 0.02 + 1e-6
        < compute_label_rate_gap([])
    )


@pytest.mark.parametrize(("name", "label"), [("positive", 1), ("negative", 0)])
def test_balance_equals_the_textbook_model(name, label):
    people = create_calibrated_counts(UNEQUAL_BASE_RATES)
    model = textbook.Regression(people, "risk", GRID, "label", uses=["group"])
    model.minimize(model.mean(textbook.squared_loss))
    members = people[people["label"] == label]
    one, other = model.compute_group_means(lambda y, z: z * np.ones_like(y), ["group"], members)
    model.require(one == other)
    assert minimize_loss(people, [KLEINBERG[name]]).objective == pytest.approx(
        model.solve(), abs=1e-7
    )


def test_calibration_and_both_balances_conflict_when_base_rates_differ():
    people = create_calibrated_counts(UNEQUAL_BASE_RATES)
    with pytest.raises(fo.Infeasible) as raised:
        minimize_loss(people, KLEINBERG)
    conflict = {name: KLEINBERG[name] for name in raised.value.conflict}
    assert "calibration" in conflict
    with pytest.raises(fo.Infeasible):
        minimize_loss(people, conflict)
    for dropped in conflict:
        rest = {name: each for name, each in conflict.items() if name != dropped}
        assert minimize_loss(people, rest).status == "optimal"


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param({"a": {0.2: 50, 0.8: 50}, "b": {0.1: 50, 0.9: 50}}, id="equal base rates"),
        pytest.param({"a": {0: 70, 1: 30}, "b": {0: 30, 1: 70}}, id="perfect prediction"),
    ],
)
def test_calibration_and_balance_hold_in_the_two_exceptions_of_the_theorem(sizes):
    people = create_calibrated_counts(sizes)
    solution = minimize_loss(people, KLEINBERG)
    assert solution.status == "optimal"
    assert np.nanmax(np.abs(compute_label_rates(people, solution.probabilities) - GRID)) < 1e-6
    means = (solution.probabilities @ GRID).groupby([people["label"], people["group"]]).mean()
    assert means.xs("a", level="group").tolist() == pytest.approx(
        means.xs("b", level="group").tolist(), abs=1e-6
    )


@pytest.mark.parametrize("name", KLEINBERG)
def test_nonbinary_label_is_rejected(name):
    people = create_calibrated_counts(UNEQUAL_BASE_RATES).assign(
        label=lambda rows: 5 * rows["risk"]
    )
    with pytest.raises((fo.SpecError, fo.DataError), match="label"):
        minimize_loss(people, [KLEINBERG[name]])
