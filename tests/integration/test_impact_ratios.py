"""An audit's impact ratios, against SciPy and direct computation."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import fairopt as fo
from fairopt.cli.main import main


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    race = rng.choice(["Asian", "Black", "White", "Other"], 600, p=[0.2, 0.3, 0.485, 0.015])
    sex = rng.choice(["female", "male"], 600)
    score = (rng.normal(size=600) + 0.5 * (race == "White") + 0.3 * (sex == "male")).round(1)
    stage = np.select([score > 1, score > 0], ["hire", "waitlist"], "reject")
    return pd.DataFrame(
        {"race": race, "sex": sex, "score": score, "hired": score > 0.5, "stage": stage}
    )


@pytest.mark.parametrize(("reference", "expected"), [(None, "White"), ("black", "Black")])
def test_ratios_intervals_and_tests_match_scipy(people, reference, expected):
    table = fo.audit(people, "hired", by="race", reference_group=reference).impact_ratios
    counts = people.groupby("race")["hired"].agg(["sum", "size"])
    assert table.loc[expected, ["ratio", "status"]].tolist() == [1, "reference"]
    assert table.loc["Other", "status"] == "small"
    for name in counts.index.drop(expected):
        risk = stats.contingency.relative_risk(*counts.loc[name], *counts.loc[expected])
        assert table.loc[name, ["ratio", "low", "high"]].tolist() == pytest.approx(
            [risk.relative_risk, *risk.confidence_interval()]
        )
        cells = [[hired, size - hired] for hired, size in counts.loc[[name, expected]].to_numpy()]
        test = stats.chi2_contingency(cells, correction=False)
        test = test if test.expected_freq.min() >= 5 else stats.fisher_exact(cells)
        assert table.loc[name, "p_value"] == pytest.approx(test.pvalue)


def test_rates_of_zero_and_one_have_intervals():
    rows = pd.DataFrame({"g": list("abc"), "hired": [1, 1, 0], "n": [40, 30, 30]})
    table = fo.audit(rows, "hired", by="g", count="n").impact_ratios
    assert table["ratio"].tolist() == [1, 1, 0]
    assert 0.8 < table.loc["b", "low"] < 1 < table.loc["b", "high"] < 1.2
    assert table.loc["c", "low"] == 0 < table.loc["c", "high"] < 0.2
    undefined = fo.audit(rows, "hired", by="g", count="n", reference_group="c")
    assert undefined.impact_ratios["ratio"].isna().all()
    assert "undefined" in str(undefined)


def test_lowest_ratio_is_the_four_fifths_ratio_of_the_favourable_outcome(people):
    audit = fo.audit(people, "hired", by="race", favourable=False)
    ratios = audit.impact_ratios.query("status != 'small'")["ratio"]
    assert ratios.min() == pytest.approx(audit.four_fifths)


def test_each_attribute_counts_its_own_unknown_people(people):
    rows = people.assign(race=people["race"].mask(people.index < 50))
    rows["sex"] = rows["sex"].mask((rows.index >= 40) & (rows.index < 60))
    audit = fo.audit(
        rows, "hired", by=["sex", "race"], allow_missing=["sex", "race"], reference_group="female"
    )
    unknown_counts = {table.by: table.unknown_count for table in audit.impact_tables}
    assert unknown_counts == {("sex",): 20, ("race",): 50, ("sex", "race"): 60}
    rates = rows.groupby("sex")["hired"].mean()
    assert audit.impact_tables[0].ratios["ratio"].to_dict() == pytest.approx(
        (rates / rates["female"]).to_dict()
    )
    assert audit.impact_ratios.loc[("female", "White"), "status"] == "reference"
    assert str(audit).count("(unknown)") == 3


def test_groups_under_the_minimum_share_are_listed_without_a_ratio(people):
    audit = fo.audit(people, "hired", by="race", min_share=0.25, min_size=1)
    excluded = audit.impact_ratios.query("status == 'excluded'")
    assert list(excluded.index) == list(audit.small_groups) == ["Asian", "Other"]
    assert excluded["ratio"].isna().all()
    assert excluded["rate"].notna().all()
    assert audit.four_fifths_ratios["lowest"].iloc[0] == "Black"
    assert "Under 25% of people are in [Asian] and [Other]" in " ".join(audit.notes)


def test_scores_give_the_rate_above_the_median_and_cohens_d(people):
    table = fo.audit(people, "score", by="sex", kind="scores").impact_ratios
    rates = (people["score"] > people["score"].median()).groupby(people["sex"]).mean()
    assert table["rate"].tolist() == pytest.approx(rates.tolist())
    female, male = (scores for _, scores in people.groupby("sex")["score"])
    expected = stats.ttest_ind(female, male).statistic * np.sqrt(1 / len(female) + 1 / len(male))
    assert table.loc["female", "smd"] == pytest.approx(expected)
    assert table.loc["female", "mean"] == pytest.approx(female.mean())
    counts = people.value_counts().rename("n").reset_index()
    counted = fo.audit(counts, "score", by="sex", kind="scores", count="n").impact_ratios
    pd.testing.assert_frame_equal(counted, table)


def test_each_of_several_decisions_has_ratios(people):
    audit = fo.audit(people, "stage", by="sex")
    rates = pd.crosstab(people["sex"], people["stage"], normalize="index")
    assert audit.impact_ratios["ratio"].tolist() == pytest.approx(
        (rates / rates.max()).T.to_numpy().ravel()
    )
    expected_gap = (rates.max() - rates.min()).max()
    assert audit.gaps.loc["demographic parity", "gap"] == pytest.approx(expected_gap)
    selected = fo.audit(people, "stage", by="sex", favourable="hire")
    assert selected.four_fifths == pytest.approx(rates["hire"].min() / rates["hire"].max())


@pytest.mark.parametrize(
    ("decision", "options", "message"),
    [
        ("hired", {"reference_group": "Whte"}, "Did you mean 'White'"),
        ("hired", {"reference_group": {"age": 1}}, "names 'age'"),
        ("hired", {"reference_group": ["White", "Black"]}, "ambiguous"),
        ("hired", {"min_share": 2}, "fewer than two groups"),
        ("stage", {"selected": "reject", "favourable": "hire"}, "one of several decisions"),
        ("stage", {"label": "hired"}, "Say which one"),
        ("spelling", {"selected": "yes"}, "may be one decision"),
        ("grade", {}, "more than two values"),
    ],
)
def test_invalid_arguments_are_rejected(people, decision, options, message):
    rows = people.assign(spelling=["yes", "Y", "no"] * 200, grade=[1, 2, 3] * 200)
    with pytest.raises((fo.SpecError, fo.DataError), match=message):
        fo.audit(rows, decision, by=["race", "sex"], **options)


def test_command_writes_the_tables_as_json_and_html(people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    options = "--decision stage --by race --by sex --min-share 0.02 --json"
    options += " --reference-group male --reference-group White"
    arguments = ["audit", str(tmp_path / "people.csv"), "--report", str(tmp_path / "audit.html")]
    document = json.loads(CliRunner().invoke(main, [*arguments, *options.split()]).stdout)
    assert len(document["impact_tables"]) == 9
    references = [row for row in document["impact_ratios"] if row["status"] == "reference"]
    assert [row["group"] for row in references] == [{"race": "White", "sex": "male"}] * 3
    assert (tmp_path / "audit.html").read_text().count("Impact ratios by") == 9
