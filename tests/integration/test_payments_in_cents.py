"""Payments are whole cents, and requirements are evaluated after rounding."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

AGENTS, ROOMS = ["Ada", "Ben", "Cleo"], ["attic", "garden", "box"]
VALUES = pd.DataFrame([[900, 1000, 500], [700, 1200, 600], [800, 850, 650]], AGENTS, ROOMS)
IDENTICAL_VALUES = pd.DataFrame([[800, 1100, 550]] * 3, AGENTS, ROOMS)


def solve_rent(values, rent, **fields):
    decision = fo.Division(rent=rent, **fields)
    require = {"no envy": fo.envy_free()}
    return fo.solve(fo.Spec(decision, maximize=fo.utility.min(), require=require), values)


def convert_to_cents(payments):
    assert [round(payment, 2) for payment in payments] == list(payments)
    return [round(payment * 100) for payment in payments]


def compute_max_envy(solution, values):
    utilities = (
        values.to_numpy() @ solution.probabilities.to_numpy().T - solution.payments.to_numpy()
    )
    return round((utilities - np.diag(utilities)[:, None]).max(), 6)


def test_payments_are_cents_that_sum_to_the_rent_in_every_output(tmp_path):
    solution = solve_rent(VALUES, 2500)
    expected = solution.payments.to_dict()
    assert sum(convert_to_cents(solution.payments)) == 250_000
    assert solution.requirements["holds"].all()
    assert (solution.status, compute_max_envy(solution, VALUES)) == ("optimal", 0)
    assert "adds at most 0.01 to any agent's envy" in " ".join(solution.notes)

    solution.save(tmp_path / "rent.json")
    assert fo.load(tmp_path / "rent.json").payments.to_dict() == expected
    fo.write_lottery(solution, tmp_path / "rent.csv")
    (row,) = csv.DictReader((tmp_path / "rent.csv").read_text().splitlines())
    assert {agent: float(row[f"{agent} pays"]) for agent in AGENTS} == expected
    VALUES.to_csv(tmp_path / "values.csv", index_label="name")
    arguments = ["divide", str(tmp_path / "values.csv"), "--rent", "2500"]
    assert (
        json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["payments"] == expected
    )
    fo.write_report(solution, tmp_path / "rent.html")
    page = (tmp_path / "rent.html").read_text(encoding="utf-8")
    for text in (repr(solution), CliRunner().invoke(main, arguments).stdout, page):
        assert all(f"{payment:,.2f}" in text for payment in expected.values())


@pytest.mark.parametrize("scale", [1, 10_000])
def test_envy_from_rounding_is_tolerated_and_reported(scale, tmp_path):
    values, rent = IDENTICAL_VALUES * scale, 2500 * scale
    solution = solve_rent(values, rent)
    assert sum(convert_to_cents(solution.payments)) == rent * 100
    assert compute_max_envy(solution, values) == 0.01
    for table in (solution.requirements, solution.check(values)):
        assert table.loc["no envy", "value"] == pytest.approx(0.01, abs=1e-6)
        assert table.loc["no envy", "holds"]
    changed = values.astype(float)
    changed.iloc[0] += 0.02 * (solution.probabilities.iloc[0] == 0)
    assert not solution.check(changed).loc["no envy", "holds"]
    assert "it is missed by 0.01" in " ".join(solution.notes)

    fo.write_report(solution, tmp_path / "rent.html")
    assert "before its payments are rounded" in (tmp_path / "rent.html").read_text("utf-8")
    values.to_csv(tmp_path / "values.csv", index_label="name")
    arguments = ["divide", str(tmp_path / "values.csv"), "--rent", str(rent)]
    assert "holds up to rounding" in CliRunner().invoke(main, arguments).stdout
    document = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert document["requirements"] == ["envy-free"]


def test_rounding_without_envy_is_preferred():
    # All remainders are equal, and the two agents with equal values must be rounded together.
    for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1]):
        values = pd.DataFrame(np.array([[9, 8, 0], [9, 8, 0], [0, 0, 9]])[order], AGENTS, ROOMS)
        for rent in (21, 22):
            solution = solve_rent(values, rent)
            assert sum(convert_to_cents(solution.payments)) == rent * 100
            assert compute_max_envy(solution, values) == 0


@pytest.mark.parametrize("seed", range(6))
def test_rounding_keeps_budgets_and_adds_at_most_a_cent_of_envy(seed):
    values = VALUES + np.random.default_rng(seed).uniform(0, 30, (3, 3))
    solution = solve_rent(values, 2500.01, budgets={"Ben": 1090.009})
    assert sum(convert_to_cents(solution.payments)) == 250_001
    assert solution.payments["Ben"] <= 1090.009
    max_envy = compute_max_envy(solution, values)
    assert max_envy <= 0.01
    assert ("violated_after_rounding" in [note.code for note in solution.notes]) == (max_envy > 0)


def test_subsidies_are_cents():
    values = pd.DataFrame({"car": [10, 10 / 3]}, ["Ada", "Ben"])
    spec = fo.Spec(fo.Division(subsidy=True), minimize=fo.subsidy.sum(), require=fo.envy_free())
    solution = fo.solve(spec, values)
    assert solution.payments.tolist() == [0, -3.34]
    assert solution.requirements["holds"].all()
    assert solution.objective == pytest.approx(10 / 3)
    assert "= 3.34." in " ".join(solution.notes)


def test_rent_with_a_fraction_of_a_cent_is_not_rounded():
    solution = solve_rent(VALUES, 2500.005)
    assert solution.payments.sum() == pytest.approx(2500.005, abs=1e-8)
    assert "not rounded" in " ".join(solution.notes)
