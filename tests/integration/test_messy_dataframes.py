"""Realistic, unclean tables for lending, estate division and panel selection."""

from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

BY_REGION = fo.Classification(score="score", label="repaid", uses="region")
ACCURACY_SPEC = fo.Spec(BY_REGION, maximize=fo.accuracy)


def generate_loans(row_count=400, seed=0, regions=("north", "süd")):
    rng = np.random.default_rng(seed)
    score, amount = rng.integers(1, 10, row_count), rng.lognormal(9, 0.5, row_count).round(2)
    return pd.DataFrame(
        {
            "region": rng.choice(regions, row_count),
            "score": score,
            "amount": amount,
            "interest": 0.2 * amount,
            "repaid": rng.random(row_count) < score / 10,
            "today": np.where(score > 5, "approve", "decline"),
        }
    )


@pytest.mark.parametrize(
    ("regions", "named"),
    [(("north", "süd"), 0), (("N", "S"), 2), (("18-34", "over 34"), 2)],
)
def test_values_of_a_column_are_formatted_consistently(regions, named):
    data = generate_loans(regions=regions)
    audit = fo.audit(data, "today", "repaid", by="region", selected="approve")
    for text in map(str, (fo.solve(ACCURACY_SPEC, data), audit)):
        assert all(region in text for region in regions)
        assert sum(f"region = {region}" in text for region in regions) == named


@pytest.mark.parametrize("lazy", [lambda data: pl.from_pandas(data).lazy(), duckdb.from_df])
def test_lazy_table_of_binary_decisions_is_audited(lazy):
    data = generate_loans()
    rates = (data["today"] == "approve").groupby(data["region"]).mean()
    audit = fo.audit(lazy(data), "today", "repaid", by="region", selected="approve")
    assert audit.four_fifths == pytest.approx(rates.min() / rates.max())


@pytest.mark.parametrize("held", [lambda data: data, duckdb.from_df])
def test_test_set_totals_are_scaled_to_the_training_size(held):
    past, later = generate_loans(400), generate_loans(100, seed=1)
    budget = {"budget": fo.total("amount") <= 1e6}
    spec = fo.Spec(BY_REGION, maximize=fo.accuracy)
    table = fo.compare(spec, past, budget, test=held(later))
    probabilities = fo.solve(spec.requiring(budget), past).rule.probabilities(later)[True]
    assert table.at["budget", "held_out budget"] == pytest.approx(
        4 * probabilities @ later["amount"]
    )
    right = np.where(later["repaid"], probabilities, 1 - probabilities)
    assert table.at["budget", "held_out"] == pytest.approx(right.mean())
    assert "scaled from 100 people to 400" in table.at["baseline", "note"]


def test_frontier_takes_by_as_a_comparison_does():
    data = generate_loans()
    curves = fo.frontier(ACCURACY_SPEC, data, by="region")
    tightest = curves.groupby("definition")["objective"].first()
    exact = fo.compare(ACCURACY_SPEC, data, by="region")["objective"].drop("baseline")
    assert set(tightest.index) == set(exact.index)
    assert tightest["equalized odds"] == pytest.approx(exact["equalized odds"])
    with pytest.raises(fo.SpecError, match="either definitions, or by="):
        fo.frontier(ACCURACY_SPEC, data, [fo.equalized_odds("region")], by="region")


@pytest.mark.parametrize("function", [fo.solve, fo.to_pyomo, partial(fo.compare, by="region")])
@pytest.mark.parametrize("is_worst_group", [False, True])
def test_loss_written_as_a_positive_amount_is_rejected(function, is_worst_group):
    payoff = fo.payoff(tp="interest", fp="amount")
    spec = fo.Spec(BY_REGION, maximize=payoff.by("region").min() if is_worst_group else payoff)
    with pytest.raises(fo.DataError, match="'amount' is never negative"):
        function(spec, generate_loans())


def test_payoff_with_explicit_signs_is_solved():
    data = generate_loans().assign(loss=lambda data: -data["amount"])

    def solve_for(objective):
        return fo.solve(fo.Spec(BY_REGION, maximize=objective), data).objective

    gain, error = fo.payoff(tp="interest"), fo.payoff(fp="amount")
    assert solve_for(gain - error) == pytest.approx(solve_for(fo.payoff(tp="interest", fp="loss")))
    assert solve_for(gain + error) > solve_for(gain)
    assert solve_for(fo.payoff(tp="amount", fp="amount")) == pytest.approx(data["amount"].mean())


def test_division_prints_money_to_the_cent(tmp_path):
    rooms = pd.DataFrame({"attic": [310_000.25] * 2, "barn": [100_000.0] * 2}, ["Zoë", "José"])
    spec = fo.Spec(fo.Division(subsidy=True), minimize=fo.subsidy.sum(), require=fo.envy_free())
    assert "receives 210,000.25" in str(fo.solve(spec, rooms))
    rooms.to_csv(tmp_path / "estate.csv")
    assert "410,000.25" in CliRunner().invoke(main, ["divide", str(tmp_path / "estate.csv")]).output


def test_column_name_as_entitlements_is_rejected_with_a_hint():
    with pytest.raises(fo.SpecError, match=r"values\.pop\('share'\)"):
        fo.Division(entitlements="share")


def test_quota_in_text_on_a_column_of_numbers_is_rejected_with_a_hint():
    pool = pd.DataFrame({"zone": [1, 1, 2, 2]})
    quotas = fo.quotas(pd.DataFrame({"column": ["zone"], "value": ["1"], "min": 1, "max": 1}))
    spec = fo.Spec(fo.Selection(size=2), maximize=fo.chance.min(), require=quotas)
    with pytest.raises(fo.DataError, match=r"astype\({'zone': str}\)"):
        fo.solve(spec, pool)
    assert fo.solve(spec, pool.astype({"zone": str})).objective == pytest.approx(0.5)
