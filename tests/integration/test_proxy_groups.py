"""`ProxyGroups`: both estimators against NumPy, and against the true groups in simulations."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

COLUMNS = ["p_a", "p_b", "p_c"]
PROXY = fo.ProxyGroups(dict(zip("abc", COLUMNS, strict=True)))
DECISION = fo.Classification("score", "label")


def simulate(score_source, row_count, seed=0):
    """The score depends on either the true group or the proxy, so one estimator is unbiased."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.5, 0.7, 0.9], row_count)
    codes = (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)[:, :2]).sum(axis=1)
    effects = np.array([-0.7, 0.0, 0.4])
    score = rng.normal(effects[codes] if score_source == "group" else 2 * probabilities @ effects)
    return pd.DataFrame(probabilities, columns=COLUMNS).assign(
        group=np.array(list("abc"))[codes],
        score=score.round(1),
        label=1 * (score + rng.normal(size=row_count) > 0),
        selected=1 * (score > 0),
        region=rng.choice(["north", "south"], row_count),
        weight=rng.integers(1, 4, row_count),
    )


@pytest.fixture(scope="module")
def data():
    return simulate("group", 1500)


def estimate_rates(data, numerator, denominator):
    """Return the estimates by weighting and by least squares, with a row per group."""
    probabilities, roots = data[COLUMNS].to_numpy(), np.sqrt(data[["weight"]].to_numpy())
    parts = np.column_stack([numerator, denominator + 0 * numerator])
    weighted = probabilities.T @ (parts * roots**2)
    fitted = np.linalg.lstsq(probabilities * roots, parts * roots)[0]
    return np.column_stack([sums[:, 0] / sums[:, 1] for sums in (weighted, fitted)])


@pytest.mark.parametrize(
    ("measure", "numerator", "denominator"),
    [
        (fo.selection_rate, "selected", "1"),
        (fo.true_positive_rate, "selected * label", "label"),
        (fo.precision, "selected * label", "selected"),
    ],
    ids=str,
)
def test_estimators_match_numpy(data, measure, numerator, denominator):
    expected = estimate_rates(data, data.eval(numerator), data.eval(denominator))
    options = {"decision": DECISION, "weight": "weight"}
    rates = fo.evaluate(measure.by(PROXY), data, data["selected"], **options)
    np.testing.assert_allclose(rates, expected.ravel())
    table = fo.check(fo.parity(measure, PROXY), data, data["selected"], **options)
    assert table["value"].item() == pytest.approx(np.ptp(expected, axis=0).max())
    audit = fo.audit(data, "selected", "label", by=PROXY, weight="weight")
    pd.testing.assert_series_equal(audit.rates[str(measure)], rates, check_names=False)


def test_strata_aggregations_and_limits_per_group(data):
    def evaluate(measure):
        return fo.evaluate(measure, data, data["selected"], weight="weight")

    expected = estimate_rates(data, data["selected"], 1)
    rates = fo.selection_rate.by(PROXY)
    assert evaluate(rates.gap()) == pytest.approx(np.ptp(expected, axis=0).max())
    assert evaluate(rates.min()) == pytest.approx(expected.min())
    gaps = [
        np.ptp(estimate_rates(rows, rows["selected"], 1), axis=0).max()
        for _, rows in data.groupby("region")
    ]
    np.testing.assert_allclose(evaluate(rates.gap().by("region")), gaps)
    overall = np.average(data["selected"], weights=data["weight"])
    requirements = [
        fo.conditional_parity(PROXY, "region"),
        fo.demographic_parity(PROXY, against="overall"),
        rates <= {"a": 0.1},
    ]
    table = fo.check(requirements, data, data["selected"], weight="weight")
    values = [max(gaps), np.abs(expected - overall).max(), expected[0].max()]
    np.testing.assert_allclose(table["value"], values)
    audit = fo.audit(data, "selected", by=PROXY, given="region", weight="weight")
    assert audit.gaps.at["conditional parity", "gap"] == pytest.approx(max(gaps))


@pytest.mark.parametrize("score_source", ["group", "proxy"])
@pytest.mark.parametrize("measure", [fo.selection_rate, fo.true_positive_rate], ids=str)
def test_true_gap_meets_the_limit_under_either_assumption(score_source, measure):
    rows, population = simulate(score_source, 20_000), simulate(score_source, 60_000, seed=1)
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=fo.parity(measure, PROXY, within=0.1))
    solution = fo.solve(spec, rows)
    assert solution.status == "optimal"
    assert solution.requirements["value"].item() == pytest.approx(0.1)
    true_gap = solution.measure(measure.by("group").gap(), population)
    assert true_gap <= 0.1 + solution.requirements["drift"].item()
    if score_source == "group":  # weighting alone would have certified a violation
        assert np.ptp(solution.measure(measure.by(PROXY), rows)[:, "weighting"]) < true_gap / 2


def test_adjusting_by_the_same_columns_beats_the_score_alone(data, tmp_path):
    def solve(**options):
        decision = fo.Classification("score", "label", **options)
        requirement = fo.demographic_parity(PROXY, ratio=0.8)
        return fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=requirement), data)

    solution = solve(adjust_by=COLUMNS)
    assert "rule_reads_proxy" in [note.code for note in solution.notes]
    assert solution.objective > solve().objective + 0.05
    rates = estimate_rates(data.assign(weight=1), solution.rule.probabilities(data)[1], 1)
    assert (rates.min(axis=0) >= 0.8 * rates.max(axis=0) - 1e-6).all()
    assert pickle.loads(pickle.dumps(solution)).check(data)["holds"].all()
    solution.save(tmp_path / "rule.json")
    checks = fo.load(tmp_path / "rule.json").check_requirements(data)
    assert checks["value"].item() == pytest.approx(solution.requirements["value"].item())


@pytest.mark.parametrize("score_source", ["group", "proxy"])
def test_audit_bounds_contain_the_true_rates(score_source):
    rows = simulate(score_source, 8000)
    audit = fo.audit(rows, "selected", "label", by=PROXY, favourable=1)
    truth = fo.audit(rows, "selected", "label", by="group", favourable=1)
    true_rates = truth.rates[audit.lower_bounds.columns]
    assert ((audit.lower_bounds <= true_rates) & (true_rates <= audit.upper_bounds)).all(axis=None)
    ratios = audit.ratio_estimates.iloc[0]
    assert ratios["lower_bound"] <= truth.four_fifths <= ratios["upper_bound"]
    assert audit.four_fifths == min(ratios["weighting"], ratios["least squares"])
    estimator = "least squares" if score_source == "group" else "weighting"
    low, high = (each["selection_rate"][:, estimator] for each in (audit.low, audit.high))
    assert true_rates["selection_rate"].between(low, high).all()


def test_rounded_and_missing_probabilities(data):
    rounded = data.round(2)
    rounded.loc[::7, "p_b"] = np.nan
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=fo.demographic_parity(PROXY))
    with pytest.raises(fo.DataError, match="allow_missing"):
        fo.solve(spec, rounded)
    solution = fo.solve(spec, rounded, allow_missing=COLUMNS)
    assert solution.check(rounded.dropna())["holds"].all()
    audit = fo.audit(rounded, "selected", by=PROXY, allow_missing=COLUMNS)
    assert audit.four_fifths == fo.audit(rounded.dropna(), "selected", by=PROXY).four_fifths


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"p_a": 0.5}, "do not sum to 1"),
        ({"p_a": lambda rows: 100 * rows["p_a"]}, "outside 0 to 1"),
        ({"p_a": 0.2, "p_b": 0.3, "p_c": 0.5}, "cannot tell the groups apart"),
        (dict.fromkeys(COLUMNS[:2], lambda rows: (1 - rows["p_c"]) / 2), "cannot tell"),
    ],
)
def test_invalid_probabilities_are_refused(data, columns, message):
    invalid = data.assign(**columns)
    with pytest.raises(fo.DataError, match=message):
        fo.check(fo.demographic_parity(PROXY), invalid, data["selected"])
    with pytest.raises(fo.DataError, match=message):
        fo.audit(invalid, "selected", by=PROXY)


def test_unsupported_combinations_are_refused(data):
    require = fo.demographic_parity(PROXY, within=0.1)
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=require)
    slot = fo.Spec(fo.SingleSlot({"ad": "weight"}), maximize=fo.total_value, require=require)
    selection = fo.Spec(fo.Selection(size=5), maximize=fo.total("score"), require=require)
    exposure = fo.parity(fo.exposure, PROXY)
    ranking = fo.Spec(fo.Ranking("weight"), maximize=fo.total_value, require=exposure)
    for call in (
        lambda: fo.solve(spec, data, confidence=0.9),
        lambda: fo.solve(spec, pl.from_pandas(data).lazy()),
        lambda: fo.solve(slot, data),
        lambda: fo.solve(selection, data),
        lambda: fo.solve(ranking, data.head(20)),
        lambda: fo.mutual_information(PROXY),
        lambda: fo.evaluate(fo.count().by(PROXY).sum(), data, data["selected"]),
        lambda: fo.Classification("score", uses=PROXY),
        lambda: fo.ProxyGroups({"a": "p_a"}),
    ):
        with pytest.raises((fo.SpecError, fo.DataError), match="ProxyGroups"):
            call()


def test_compare_command_matches_solve(data, tmp_path):
    data.to_csv(path := tmp_path / "people.csv", index=False)
    proxy = [f"--proxy={group}={column}" for group, column in PROXY.columns.items()]
    options = ["--score", "score", "--label", "label", "--within", "0.1", "--folds", "2", "--json"]
    document = json.loads(CliRunner().invoke(main, ["compare", str(path), *proxy, *options]).stdout)
    row = document["group_blind"]["definitions"]["equalized odds"]
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=fo.equalized_odds(PROXY, within=0.1))
    assert row["objective"] == pytest.approx(fo.solve(spec, data).objective)
    assert row["held_out_gaps"]["equalized odds"] == pytest.approx(0.1, abs=0.05)
    assert document["group_aware"] is None


def test_audit_command(data, tmp_path):
    data.to_csv(path := tmp_path / "people.csv", index=False)
    proxy = [f"--proxy={group}={column}" for group, column in PROXY.columns.items()]
    report = ["--report", str(tmp_path / "audit.html")]
    arguments = ["audit", str(path), "--decision", "selected", *proxy, *report, "--json"]
    document = json.loads(CliRunner().invoke(main, arguments).stdout)
    expected = fo.audit(data, "selected", by=PROXY)
    assert document["four_fifths"]["ratio"] == pytest.approx(expected.four_fifths)
    assert set(document["gap_estimates"]["demographic parity"]) >= {"weighting", "least squares"}
    assert "neither assumption" in (tmp_path / "audit.html").read_text()
