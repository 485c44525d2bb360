"""Verdicts depend on no guessed outcome, tiny group, storage precision or container type."""

import json
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy import stats

import fairopt as fo
from fairopt.cli.main import main
from tests.support.text import collapse_whitespace


def build_counts(**groups):
    """Return a count table from each group's (selected count, size)."""
    rows = [
        (name, decision, count)
        for name, (selected, size) in groups.items()
        for decision, count in ((1, selected), (0, size - selected))
    ]
    return pd.DataFrame(rows, columns=["g", "d", "n"])


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def convert_table(table, backend):
    if backend == "pandas":
        return table.to_pandas()
    if backend == "pandas-arrow":
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    if backend == "duckdb":
        return pytest.importorskip("duckdb").from_arrow(table)
    return pytest.importorskip("polars").from_arrow(table).lazy() if backend == "polars" else table


DENIALS = build_counts(a=(900, 1000), b=(750, 1000))
BACKENDS = ["pandas", "pandas-arrow", "arrow", "duckdb", "polars"]
NUMBER_TYPES = [pa.float32(), pa.decimal128(3, 2), pa.decimal128(38, 25)]


def test_audit_without_favourable_reports_both_ratios():
    audit = fo.audit(DENIALS, "d", by="g", count="n")
    assert audit.four_fifths == pytest.approx(0.4)
    assert audit.four_fifths_interval[0] < 0.4 < audit.four_fifths_interval[1] < 0.8
    text = collapse_whitespace(audit)
    assert "taking being selected as favourable: 0.833" in text
    assert "taking not being selected as favourable: 0.400" in text
    assert "it is not met" in text
    for favourable, expected in ((1, 0.75 / 0.9), (0, 0.4)):
        audit = fo.audit(DENIALS, "d", by="g", count="n", favourable=favourable)
        assert audit.four_fifths_ratios["ratio"].tolist() == pytest.approx([expected])


def test_audit_json_reports_both_ratios_and_small_groups(tmp_path):
    build_counts(a=(900, 1000), b=(750, 1000), c=(1, 1)).to_csv(tmp_path / "in.csv", index=False)
    options = ["--decision", "d", "--by", "g", "--count", "n", "--json"]
    document = json.loads(run_command("audit", tmp_path / "in.csv", *options))
    assert document["four_fifths"]["ratio"] == pytest.approx(0.4)
    assert document["selection_is_favourable"] is None
    assert document["four_fifths_ratios"]["being selected"]["ratio"] == pytest.approx(0.75 / 0.9)
    assert document["small_groups"] == [{"g": "c"}]


def build_loans():
    """Return rows on which the most accurate rule predicts default for 90% of a and 75% of b."""
    return DENIALS.rename(columns={"d": "default"}).assign(s=DENIALS["d"])


LOAN_SPEC = fo.Spec(fo.Classification("s", "default", uses="g"), maximize=fo.accuracy)


def test_compare_without_favourable_requires_both_ratios():
    table = fo.compare(LOAN_SPEC, build_loans(), by="g", count="n")
    assert table.at["baseline", "four-fifths rule"] == pytest.approx(0.4)
    assert table.attrs["favourable"] is None
    for favourable, name in ((1, "four-fifths (selected)"), (0, "four-fifths (unselected)")):
        single = fo.compare(LOAN_SPEC, build_loans(), by="g", count="n", favourable=favourable)
        assert table.at["baseline", name] == pytest.approx(
            single.at["baseline", "four-fifths rule"]
        )
        assert table.at[name, "cost"] == pytest.approx(single.at["four-fifths rule", "cost"])
        assert table.at["four-fifths rule", name] >= 0.8 - 1e-9
    # Group a's approvals rise from 0.1 to 0.8 * 0.25, and a is half of the people.
    assert table.at["four-fifths rule", "cost"] == pytest.approx(0.05)


def test_frontier_without_favourable_requires_both_ratios():
    curves = fo.frontier(LOAN_SPEC, build_loans(), by="g", count="n", tolerance=0.1)
    assert curves.groupby("definition")["slack"].min()["four-fifths rule"] == pytest.approx(0.4)


def test_compare_command_says_that_both_ratios_apply(tmp_path):
    build_loans().to_csv(tmp_path / "in.csv", index=False)
    options = ["--score", "s", "--label", "default", "--by", "g", "--count", "n", "--folds", "0"]
    text = collapse_whitespace(run_command("compare", tmp_path / "in.csv", *options))
    assert "No favourable outcome was given" in text
    assert "four-fifths rule 0.9500" in text
    assert "(selected) 1.0000" in text
    assert "(unselected) 0.9500" in text


def test_ratio_parity_names_its_action_and_the_other_ratio():
    def solve_with(**options):
        parity = fo.demographic_parity("g", ratio=0.8, **options)
        return fo.solve(LOAN_SPEC.requiring(parity), build_loans(), count="n")

    assert "demographic parity by g (for 1; other action 0.4)" in str(solve_with())
    solution = solve_with(favourable=0)
    approvals = solution.measure(fo.rate(0).by("g"), build_loans())
    assert approvals.tolist() == pytest.approx([0.2, 0.25])
    row = solution.check(build_loans()).loc["demographic parity of 0 by g"]
    assert (row["action"], row["other_ratio"]) == (0, pytest.approx(0.75 / 0.8))
    with pytest.raises(fo.SpecError, match="not an action"):
        solve_with(favourable="approve")


def test_small_group_does_not_determine_the_headline():
    counts = build_counts(men=(500, 1000), women=(490, 1000), unknown=(1, 1))
    audit = fo.audit(counts, "d", by="g", count="n", favourable=1)
    assert audit.four_fifths == pytest.approx(0.98)
    expected = fo.audit(counts[counts["g"] != "unknown"], "d", by="g", count="n", favourable=1)
    pd.testing.assert_frame_equal(audit.gaps, expected.gaps)
    assert audit.four_fifths_interval == pytest.approx(expected.four_fifths_interval)
    assert audit.small_groups.tolist() == ["unknown"]
    assert "unknown" in str(audit).partition("too small to compare")[2]
    only_one_large = fo.audit(counts[counts["g"] != "men"], "d", by="g", count="n", favourable=1)
    assert only_one_large.four_fifths == pytest.approx(0.49)


@pytest.mark.parametrize("backend", ["pandas", "duckdb"])
def test_small_group_does_not_relax_the_gain(backend):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=600)
    score = rng.beta(2 + 3 * group, 4 - 2 * group).round(1)
    rows = pd.DataFrame({"g": group, "h": 0, "s": score, "y": 1 * (rng.random(600) < score)})
    rows["d"] = 1 * (rng.random(600) < 0.5)
    outlier = pd.DataFrame({"g": [1], "h": 1, "s": 1.0, "y": 1, "d": 1})
    table = convert_table(pa.Table.from_pandas(pd.concat([rows, outlier])), backend)
    gains = [fo.audit(data, "d", "y", by=["g", "h"], score="s").gain for data in (rows, table)]
    assert gains[1] == pytest.approx(gains[0], abs=2 / 600)


def test_gap_interval_and_p_value_describe_one_comparison():
    cells = [("a", 400, 100, 90, 410), ("b", 250, 250, 100, 400), ("c", 30, 10, 1, 0)]
    rows = pd.DataFrame(
        [
            (group, label, decision, count)
            for group, *counts in cells
            for (label, decision), count in zip(product((1, 0), repeat=2), counts, strict=True)
        ],
        columns=["g", "y", "d", "n"],
    )
    audit = fo.audit(rows, "d", "y", by="g", count="n")
    row = audit.gaps.loc["equalized odds"]
    assert (row["gap"], row["lowest"], row["highest"]) == (pytest.approx(0.3), "g = b", "g = a")
    expected = stats.chi2_contingency([[400, 100], [250, 250]], correction=False).pvalue
    assert np.log(row["p_alone"]) == pytest.approx(np.log(2 * 3 * expected))
    assert 0.2 < row["low"] < 0.3 < row["high"] < 0.4
    assert "the false positive rate of [g = c]" in " ".join(audit.notes)

    audit = fo.audit(rows, "d", "y", by="g", count="n", min_size=1)
    row = audit.gaps.loc["equalized odds"]
    assert (row["gap"], row["lowest"], row["highest"]) == (pytest.approx(0.82), "g = a", "g = c")
    assert row["p_alone"] == pytest.approx(3 * stats.fisher_exact([[90, 410], [1, 0]]).pvalue)
    assert row["p_value"] > 0.05
    assert row["low"] == 0
    assert row["p_any"] < 1e-15
    assert any("equalized odds" in note and "p_any" in note for note in audit.notes)


def test_fisher_p_values_equal_scipy():
    rng = np.random.default_rng(0)
    tables = [(5, 6, 1, 7), (3, 4, 1, 4), (0, 5, 0, 9), (4, 4, 10, 10**7), (2, 10**9, 3, 10**8)]
    for size in rng.integers(1, 10, size=25).tolist():
        other = int(rng.choice([size, 12, 300]))
        tables.append((rng.integers(size + 1), size, rng.integers(other + 1), other))
    for a, a_size, b, b_size in tables:
        audit = fo.audit(build_counts(a=(a, a_size), b=(b, b_size)), "d", by="g", count="n")
        expected = stats.fisher_exact([[a, a_size - a], [b, b_size - b]]).pvalue
        assert audit.gaps.at["demographic parity", "p_value"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("risk", "positives"), [(0.05, 6), (0.95, 34), (0.1, 0)])
def test_calibration_p_value_equals_scipy(risk, positives):
    rows = build_counts(a=(positives, 40), b=(round(1000 * risk), 1000)).assign(s=risk)
    row = fo.audit(rows, "s", "d", by="g", kind="scores", count="n").gaps.loc["calibration"]
    assert row["p_alone"] == pytest.approx(2 * stats.binomtest(positives, 40, risk).pvalue)


def build_scores(number_type):
    scores = pa.array(["0.9", "0.7", "0.7", "0.2", "0.9", "0.9", "0.7", "0.2"]).cast(number_type)
    return pa.table({"s": scores, "g": list("aaaabbbb"), "y": [1, 1, 1, 0] * 2})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("number_type", NUMBER_TYPES, ids=str)
def test_threshold_is_compared_in_the_column_precision(number_type, backend):
    audit = fo.audit(convert_table(build_scores(number_type), backend), "s", by="g", threshold=0.7)
    assert audit.rates["selection_rate"].tolist() == [0.75, 0.75]


def test_command_compares_threshold_in_parquet_precision(tmp_path):
    build_scores(pa.float32()).to_pandas().to_parquet(tmp_path / "in.parquet")
    options = ["--decision", "s", "--by", "g", "--threshold", "0.7", "--json"]
    groups = json.loads(run_command("audit", tmp_path / "in.parquet", *options))["groups"]
    assert [group["rates"]["selection_rate"] for group in groups] == [0.75, 0.75]


@pytest.mark.parametrize(
    "scores", [(0.9, 0.7, 0.6), (0.9, 0.75, 0.7), (0.9, 0.35, 0.3), (0.9, 0.1, 0.05)], ids=str
)
@pytest.mark.parametrize(("solved", "applied"), [("float32", "float64"), ("float64", "float32")])
def test_rule_decides_identically_in_both_precisions(scores, solved, applied):
    duckdb = pytest.importorskip("duckdb")
    rows = pd.DataFrame({"s": scores, "y": [1, 1, 0], "id": range(3)})
    spec = fo.Spec(fo.Classification("s", "y"), maximize=fo.accuracy)
    rule = fo.solve(spec, rows.astype({"s": solved})).rule
    assert str(rule) == str(fo.solve(spec, rows).rule)
    converted = rows.astype({"s": applied})
    assert rule.decide(converted, seed=0, id="id").tolist() == [1, 1, 0]
    result = duckdb.from_df(converted).query("scores", rule.to_sql("scores", seed=0, id="id"))
    assert result.order("id").df()["decision"].tolist() == [1, 1, 0]


def test_rate_at_least_is_identically_in_both_precisions():
    rows = pd.DataFrame({"s": [0.1, 0.7, 0.7, 0.9] * 10}, dtype="float32").assign(
        t=lambda f: f["s"]
    )
    solution = fo.solve(fo.Spec(fo.Regression("s", "t", grid=9), minimize=fo.squared_loss), rows)
    assert solution.measure(fo.rate_at_least(0.7), rows) == pytest.approx(0.75)


def test_float32_threshold_is_read_as_its_literal():
    rows = build_scores(pa.float64()).to_pandas()
    audit = fo.audit(rows, "s", by="g", threshold=np.float32(0.2))
    assert audit.rates["selection_rate"].tolist() == [1, 1]


@pytest.mark.parametrize("literal", [0.7, np.float32(0.7), Decimal("0.7")], ids=repr)
@pytest.mark.parametrize("number_type", [pa.float64(), *NUMBER_TYPES[:2]], ids=str)
def test_where_matches_in_the_column_precision(number_type, literal):
    rows = build_scores(number_type).to_pandas()
    assert fo.evaluate(fo.count().where(s=literal), rows, rows["y"]) == 3


@pytest.mark.parametrize(
    "create_columns",
    [lambda: {"g": "g", "d": "no such column"}, lambda: iter(["g"]), lambda: DENIALS[["g"]]],
    ids=["mapping", "iterator", "frame"],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda columns: fo.audit(DENIALS.assign(x=1), "x", by=columns),
        lambda columns: fo.audit(DENIALS.assign(x=1, h=[0, 1] * 2), "x", by="h", over=columns),
        lambda columns: fo.equalized_odds("h", given=columns),
        lambda columns: fo.Classification("s", "y", uses=columns),
        fo.accuracy.by,
        fo.individual_fairness,
        fo.mutual_information,
    ],
)
def test_wrong_container_of_columns_is_rejected(call, create_columns):
    with pytest.raises(fo.SpecError, match="takes"):
        call(create_columns())


def test_wrong_container_of_values_is_rejected():
    with pytest.raises(fo.SpecError, match="not a dict"):
        fo.accuracy.where(g={"a": True, "b": False})
    with pytest.raises(fo.SpecError, match="needs an order"):
        fo.Division(entitlements={2, 10})
    with pytest.raises(fo.SpecError, match="no order"):
        fo.individual_fairness({"b", "a"}, metric=lambda x, y: abs(x[0] - y[0]))
