"""Optima on real data, as computed by a reference LP and, where applicable, by other libraries."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from models import classification as textbook

# Optimal accuracy, group-aware then group-blind: first for two races, then for all six.
COMPAS = {
    "none": (lambda: [], [0.656098, 0.656098, 0.659274, 0.657749]),
    "demographic parity": (
        lambda: [fo.demographic_parity(by="race")],
        [0.642427, 0.533821, 0.644299, 0.549348],
    ),
    "demographic parity within 0.05": (
        lambda: [fo.demographic_parity(by="race", within=0.05)],
        [0.646425, 0.564566, 0.648726, 0.565053],
    ),
    "demographic parity at ratio 0.8": (
        lambda: [fo.demographic_parity(by="race", ratio=0.8)],
        [0.649410, 0.583575, 0.650986, 0.549348],
    ),
    "equal opportunity": (
        lambda: [fo.equal_opportunity(by="race")],
        [0.646078, 0.533821, 0.647499, 0.549348],
    ),
    "equal opportunity within 0.05": (
        lambda: [fo.equal_opportunity(by="race", within=0.05)],
        [0.649385, 0.563479, 0.650410, 0.561223],
    ),
    "equalized odds": (
        lambda: [fo.equalized_odds(by="race")],
        [0.643184, 0.533821, 0.631414, 0.549348],
    ),
    "equalized odds within 0.05": (
        lambda: [fo.equalized_odds(by="race", within=0.05)],
        [0.648350, 0.562697, 0.649381, 0.561223],
    ),
}


@pytest.fixture(scope="module")
def defendants(data_directory):
    everyone = pd.read_csv(data_directory / "compas" / "compas.csv")
    return {2: everyone[everyone["race"].isin(["African-American", "Caucasian"])], 6: everyone}


def solve_compas_accuracy(people, uses, require):
    decision = fo.Classification(score="decile_score", label="two_year_recid", uses=uses)
    solution = fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=require), people)
    assert solution.status == "optimal"
    return solution.objective


@pytest.mark.parametrize("definition", COMPAS)
def test_compas_under_one_definition(defendants, definition):
    require, expected = COMPAS[definition]
    actual = [
        solve_compas_accuracy(defendants[races], uses, require())
        for races in (2, 6)
        for uses in (["race"], [])
    ]
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("races", "expected"), [(2, 0.646257), (6, 0.646717)])
def test_compas_parity_given_the_charge(defendants, races, expected):
    require = [fo.demographic_parity(by="race", given="c_charge_degree")]
    actual = solve_compas_accuracy(defendants[races], ["race", "c_charge_degree"], require)
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("races", "expected"), [(2, 0.640528), (6, 0.643497)])
def test_compas_under_three_requirements(defendants, races, expected):
    require = [
        fo.equalized_odds(by="race", within=0.02),
        fo.demographic_parity(by="sex", ratio=0.8),
        fo.selection_rate <= 0.3,
    ]
    actual = solve_compas_accuracy(defendants[races], ["race", "sex"], require)
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def borrowers(data_directory):
    """One row per race, score and outcome, with its sample count."""
    directory = data_directory / "fico"
    totals = pd.read_csv(directory / "totals.csv", index_col="Kind").loc["SSA"]
    cumulative = pd.read_csv(directory / "transrisk_cdf_by_race_ssa.csv", index_col="Score") / 100
    default = (
        pd.read_csv(directory / "transrisk_performance_by_race_ssa.csv", index_col="Score") / 100
    )
    people = (cumulative - cumulative.shift(fill_value=0)) * totals
    outcomes = pd.concat({1: people * (1 - default), 0: people * default})
    return outcomes.stack().rename_axis(["repaid", "score", "race"]).reset_index(name="people")


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (None, 0.993502),
        ("equal_opportunity", 0.928984),
        ("equalized_odds", 0.804228),
        ("demographic_parity", 0.704744),
    ],
)
def test_fico_fraction_of_the_maximum_profit(borrowers, definition, expected):
    def solve_profit(uses, require=()):
        decision = fo.Classification(score="score", label="repaid", uses=uses)
        spec = fo.Spec(decision, maximize=fo.payoff(tp=0.18, fp=-0.82), require=require)
        return fo.solve(spec, borrowers, weight="people").objective

    actual = (
        solve_profit(["race"], [getattr(fo, definition)(by="race")])
        if definition
        else solve_profit([])
    )
    assert actual / solve_profit(["race"]) == pytest.approx(expected, abs=1e-6)


def test_berkeley_parity_in_each_department_leaves_a_gap_overall(data_directory):
    applicants = pd.read_csv(data_directory / "berkeley" / "UCBAdmissions.csv")
    # The score is the historical decision, so accuracy is the fraction of unchanged decisions.
    applicants["admitted"] = (applicants["Admit"] == "Admitted").astype(int)
    applicants["score"] = applicants["admitted"]
    columns = {"score": "score", "label": "admitted", "uses": ["Gender", "Dept"]}
    spec = fo.Spec(
        fo.Classification(**columns),
        maximize=fo.accuracy,
        require=[fo.conditional_parity(by="Gender", given="Dept")],
    )
    solution = fo.solve(spec, applicants, count="Freq")

    model = textbook.Classification(applicants, count="Freq", **columns)
    model.maximize(model.mean(textbook.ACCURACY))
    model.require_parity(textbook.SELECTION_RATE, by=["Gender"], given=["Dept"])
    assert solution.objective == pytest.approx(model.solve(), abs=1e-6)

    applicants["places"] = solution.probabilities[1] * applicants["Freq"]

    def compute_admission_rates(by):
        totals = applicants.groupby(by)[["places", "Freq"]].sum()
        return totals["places"] / totals["Freq"]

    by_department = compute_admission_rates(["Gender", "Dept"])
    np.testing.assert_allclose(by_department["Female"], by_department["Male"], atol=1e-8)
    overall = compute_admission_rates("Gender")
    assert overall["Male"] - overall["Female"] > 0.1
