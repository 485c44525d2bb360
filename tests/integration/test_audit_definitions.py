"""`fo.audit(definitions=...)` against `fo.evaluate`, `fo.check`, SciPy and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairopt as fo
from tests.support.paths import COMPAS_PATH

COUNTS = pd.read_csv(COMPAS_PATH).assign(
    high=lambda data: (data["decile_score"] >= 5).astype(int),
    risk=lambda data: data["decile_score"] / 10 - 0.05,
    weight=lambda data: np.random.default_rng(0).lognormal(size=len(data)),
)
LABEL = "two_year_recid"
CLASSIFICATION = fo.Classification("decile_score", LABEL)
MEASURES = {
    "specificity": fo.true_negative_rate,
    "errors": fo.error_rate,
    "rejections": fo.rate(0),
    "complement": 1 - fo.false_positive_rate,
    "filtered": fo.false_positive_rate.where(sex="Male"),
    "filtered ratio": fo.precision.where(sex="Male").named("male precision"),
    "filtered odds": fo.error_ratio.where(sex="Male"),
    "flipped": fo.precision.of(0),
    "balanced": fo.balanced_accuracy,
    "difference": fo.selection_rate.where(sex="Male") - 2 * fo.accuracy + 0.5,
    "payoff": fo.payoff(tp=2, fp=-3, tn=0.5),
    "cost": fo.cost({1: {0: 5}, 0: {1: 1}}),
}


def run_audit(definitions, decision="high", label=LABEL, **options):
    return fo.audit(
        COUNTS, decision, label, by="race", count="people", definitions=definitions, **options
    )


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize(
    ("decision", "options", "probability_column"),
    [
        ("high", {}, "high"),
        ("risk", {"kind": "probabilities"}, "risk"),
        ("decile_score", {"threshold": 5}, "high"),
    ],
)
def test_rates_and_gaps_equal_evaluate(decision, options, probability_column, weight):
    definitions = {name: fo.parity(measure, "race") for name, measure in MEASURES.items()}
    result = run_audit(definitions, decision, weight=weight, min_size=1, **options)
    for name, measure in MEASURES.items():
        expected = fo.evaluate(
            measure.by("race"),
            COUNTS,
            COUNTS[probability_column],
            decision=CLASSIFICATION,
            count="people",
            weight=weight,
        )
        [column] = result.compared_measures[name]
        assert result.rates[column].to_numpy() == pytest.approx(expected.to_numpy(), nan_ok=True)
        row = result.gaps.loc[name]
        assert row["gap"] == pytest.approx(expected.max() - expected.min())
        assert (row["lowest"], row["highest"]) == (expected.idxmin(), expected.idxmax())
        assert row["low"] <= row["gap"] <= row["high"]
        assert 0 <= row["p_alone"] <= row["p_value"] <= 1


def test_stratified_and_compound_gaps_equal_check():
    definitions = {
        "odds by sex": fo.equalized_odds("race", given="sex"),
        "payoff by sex": fo.parity(MEASURES["payoff"], "race", given="sex"),
        "by label": fo.parity(fo.selection_rate, "race", given=LABEL),
    }
    data = COUNTS[COUNTS["race"].isin(["African-American", "Caucasian", "Hispanic"])]
    result = fo.audit(data, "high", LABEL, by="race", count="people", definitions=definitions)
    expected = fo.check(definitions, data, data["high"], decision=CLASSIFICATION, count="people")
    gaps = result.gaps.loc[list(definitions)]
    assert gaps["gap"].to_numpy() == pytest.approx(expected["value"].to_numpy())


def test_mean_scores_equal_a_group_by():
    measure = (fo.positive_class_score - fo.negative_class_score).where(sex="Male").named("margin")
    result = run_audit([fo.parity(measure, "race")], "decile_score", kind="scores")
    rows = COUNTS.loc[COUNTS.index.repeat(COUNTS["people"])].query("sex == 'Male'")
    means = rows.groupby(["race", LABEL])["decile_score"].mean().unstack()
    assert result.rates["margin"].to_numpy() == pytest.approx((means[1] - means[0]).to_numpy())
    assert "parity of margin by race" in result.gaps.index


def test_a_standard_definition_under_another_name_adds_no_test():
    result = run_audit({"mine": fo.equalized_odds("race")})
    assert result.gaps.loc["mine"].tolist() == result.gaps.loc["equalized odds"].tolist()
    pd.testing.assert_frame_equal(result.gaps.drop("mine"), run_audit(None).gaps)


def test_p_values_equal_scipy():
    definitions = {name: fo.parity(MEASURES[name], "sex") for name in ("errors", "payoff")}
    gaps = fo.audit(COUNTS, "high", LABEL, by="sex", count="people", definitions=definitions).gaps
    rows = COUNTS.loc[COUNTS.index.repeat(COUNTS["people"])].reset_index(drop=True)
    table = pd.crosstab(rows["sex"], rows["high"] != rows[LABEL])
    expected = stats.chi2_contingency(table, correction=False).pvalue
    assert gaps.at["errors", "p_alone"] == pytest.approx(expected)
    payoffs = np.array([[0.5, 0], [-3, 2]])[rows["high"], rows[LABEL]]
    is_male = rows["sex"] == "Male"
    expected = stats.ttest_ind(payoffs[is_male], payoffs[~is_male], equal_var=False).pvalue
    assert gaps.at["payoff", "p_alone"] == pytest.approx(expected)


def test_a_stratified_mean_combines_the_strata_by_bonferroni():
    definitions = {"mine": fo.parity(MEASURES["payoff"], "sex", given="race")}
    data = COUNTS[COUNTS["race"].isin(["African-American", "Caucasian"])]
    result = fo.audit(data, "high", LABEL, by="sex", count="people", definitions=definitions)
    rows = data.loc[data.index.repeat(data["people"])]
    rows = rows.assign(payoff=np.array([[0.5, 0], [-3, 2]])[rows["high"], rows[LABEL]])
    p_values = {
        race: stats.ttest_ind(
            *(x for _, x in part.groupby("sex")["payoff"]), equal_var=False
        ).pvalue
        for race, part in rows.groupby("race")
    }
    row = result.gaps.loc["mine"]
    race = row["lowest"].partition("(")[2].removesuffix(")")
    assert row["p_alone"] == pytest.approx(min(1, 2 * p_values[race]))
    assert row["p_any"] >= min(1, 2 * min(p_values.values())) - 1e-12


def test_the_interval_of_a_sum_of_rates_matches_the_bootstrap():
    measure = (fo.true_positive_rate + fo.selection_rate).named("sum")
    result = run_audit([fo.parity(measure, "race")])
    counts = COUNTS.query("race == 'Caucasian'").groupby([LABEL, "high"])["people"].sum()
    size = counts.sum()
    _, fp, fn, tp = np.random.default_rng(0).multinomial(size, counts / size, 20_000).T
    expected = np.quantile(tp / (tp + fn) + (tp + fp) / size, [0.025, 0.975])
    interval = [table.at["Caucasian", "sum"] for table in (result.low, result.high)]
    assert interval == pytest.approx(expected, abs=0.002)


def test_a_lazy_table_gives_the_same_gaps():
    polars = pytest.importorskip("polars")
    definitions = {"mine": fo.parity(MEASURES["filtered"], "race")}
    data = polars.DataFrame(COUNTS.to_dict("list")).lazy()
    result = fo.audit(data, "high", LABEL, by="race", count="people", definitions=definitions)
    pd.testing.assert_frame_equal(result.gaps, run_audit(definitions).gaps)


@pytest.mark.parametrize(
    ("within", "code"), [(0.05, "gap_above_tolerance"), (0.9, "gap_within_tolerance")]
)
def test_a_tolerance_is_compared_with_the_gap(within, code):
    result = run_audit({"mine": fo.parity(fo.rate(0), "race", within=within)})
    assert code in [note.code for note in result.notes]


def test_names_are_escaped_and_kept_distinct(tmp_path):
    pytest.importorskip("matplotlib")
    measures = [fo.error_rate.named(name) for name in ("accuracy", "people", "<i>")]
    result = run_audit({"<b>": [fo.parity(measure, "race") for measure in measures]})
    assert result.compared_measures["<b>"] == ["accuracy (2)", "people (2)", "<i>"]
    assert (result.rates["accuracy"] + result.rates["accuracy (2)"]).to_numpy() == pytest.approx(1)
    fo.write_report(result, tmp_path / "audit.html")
    for page in (result._repr_html_(), (tmp_path / "audit.html").read_text()):
        assert "&lt;b&gt;" in page
        assert "&lt;i&gt;" in page
        assert "<i>" not in page


@pytest.mark.parametrize(
    ("requirement", "options", "message"),
    [
        (fo.selection_rate <= 0.5, {}, "'mine' in definitions=.*not a parity"),
        (fo.calibration("race"), {}, "not a parity"),
        (fo.selection_rate, {}, "not a requirement"),
        (fo.demographic_parity("sex"), {}, "by 'sex', but the audit's by= is 'race'"),
        (fo.demographic_parity("race", ratio=0.8), {}, "Omit ratio="),
        (fo.demographic_parity("race", against="overall"), {}, "Omit against="),
        (fo.parity(fo.count(), "race"), {}, "is a total"),
        (fo.parity(fo.payoff(tp="risk"), "race"), {}, "reads a numeric column"),
        (fo.parity(fo.accuracy.by("sex").sum(), "race"), {}, "is not supported"),
        (fo.equal_opportunity("race"), {"label": None}, "'mine'.*needs labels"),
        (fo.mean_parity("race"), {}, "needs scores"),
        (fo.demographic_parity("race"), {"kind": "scores"}, "needs decisions"),
        (fo.parity(fo.rate("hire"), "race"), {}, "neither a decision nor a label"),
        (fo.parity(fo.accuracy.where(high=1), "race"), {}, "the audited column"),
        (fo.parity(fo.accuracy.where(sex="Mael"), "race"), {}, "Did you mean 'Male'"),
    ],
)
def test_an_unsupported_definition_is_rejected(requirement, options, message):
    with pytest.raises((fo.SpecError, fo.DataError), match=message):
        run_audit({"mine": requirement}, **options)


def test_a_standard_name_is_rejected():
    with pytest.raises(fo.SpecError, match="reserves that name"):
        run_audit({"equalized odds": fo.accuracy_parity("race")})
