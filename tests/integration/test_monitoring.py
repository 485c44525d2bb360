"""Test `Rule.check_requirements` and `fairopt monitor` on populations with known metrics."""

import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import fairopt as fo
from fairopt.cli.main import main
from tests.support.generate_golden_files import (
    SAVED_DIRECTORY,
    SOLUTION_FACTORIES,
    generate_golden_people,
    get_solution,
)
from tests.support.population import DECISION, create_population, draw_sample, solve_sample

PEOPLE = create_population()
REQUIRE = {
    "parity": fo.demographic_parity("group", within=0.05),
    "precision": fo.precision >= 0.8,
    "budget": fo.count() <= 1800,
}


@pytest.fixture(scope="module")
def rule():
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=REQUIRE)
    return solve_sample(spec, PEOPLE, 4000, 0).rule


def draw_shifted_batch(row_count):
    """Return a batch in which group 1 has lower scores."""
    factor = np.where(PEOPLE["group"] == 1, np.exp(-2 * PEOPLE["score"]), 1)
    return draw_sample(PEOPLE.assign(share=PEOPLE["share"] * factor), row_count, 1)


def test_false_alarms_are_rare_on_an_unchanged_population():
    spec, alarm_count = fo.Spec(DECISION, maximize=fo.accuracy, require=REQUIRE), 0
    for seed in range(40):
        rule = solve_sample(spec, PEOPLE, 4000, seed).rule
        checks = rule.check_requirements(draw_sample(PEOPLE, 8000 if seed % 2 else 1000, seed + 99))
        alarm_count += (checks["verdict"] == "broken").any()
    assert alarm_count <= 2


def test_shifted_scores_break_parity_and_show_in_the_shifts(rule):
    checks = rule.check_requirements(draw_shifted_batch(4000))
    assert checks.loc["parity", "verdict"] == "broken"
    assert checks.loc["parity", "low"] > 0.05
    assert (checks.shifts.loc[["score", "group"], "p_value"] < 0.05).all()


def test_interval_of_a_rate_equals_the_wilson_interval():
    rows = pd.DataFrame({"score": range(1000), "label": np.arange(1000) >= 700})
    decision = fo.Classification("score", "label")
    rule = fo.solve(
        fo.Spec(decision, maximize=fo.accuracy, require=fo.selection_rate <= 0.3), rows
    ).rule
    check = rule.check_requirements(rows.iloc[200:]).iloc[0]
    expected = stats.binomtest(300, 800).proportion_ci(method="wilson")
    assert (check["low"], check["high"]) == pytest.approx(tuple(expected), abs=1e-3)


def test_shift_test_equals_the_chi_square_test(rule):
    batches = [draw_sample(PEOPLE, 4000, 0), draw_sample(PEOPLE, 900, 5)]
    counts = [batch.groupby("group")["n"].sum() for batch in batches]
    expected = stats.chi2_contingency(counts, correction=False).pvalue
    assert rule.check_requirements(batches[1]).shifts.loc["group", "p_value"] == pytest.approx(
        expected
    )


def test_totals_are_scaled_to_the_size_of_the_solve(rule):
    batch = draw_sample(PEOPLE, 4000, 0)
    checks = rule.check_requirements(batch.assign(n=3 * batch["n"]))
    np.testing.assert_allclose(checks["value"], checks["when_solved"])
    assert [note.code for note in checks.notes] == ["scaled_totals"]


def test_requirement_on_absent_labels_is_not_measured(rule):
    checks = rule.check_requirements(draw_sample(PEOPLE, 4000, 0).drop(columns="label"))
    assert checks["verdict"].tolist() == ["holds", "not measured", "holds"]


def test_lazy_table_gives_the_same_values(rule):
    batch = draw_shifted_batch(4000).drop(columns="w")
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(rule.check_requirements(each)) for each in (batch, duckdb.from_df(batch)))
    )


@pytest.mark.parametrize("case_name", SOLUTION_FACTORIES)
def test_saved_and_pickled_rules_check_as_the_solution_does(case_name, tmp_path):
    solution, people = get_solution(case_name), generate_golden_people()
    if solution.rule is None or solution.rule.is_lookup_table:
        pytest.skip("this policy covers only the rows that it was solved on")
    solution.save(tmp_path / "first.json")
    fo.load(tmp_path / "first.json").save(tmp_path / "second.json")
    expected = solution.check(people)["value"]
    for rule in (fo.load(tmp_path / "second.json"), pickle.loads(pickle.dumps(solution.rule))):
        np.testing.assert_allclose(rule.check_requirements(people)["value"], expected)


def test_rule_of_format_version_1_names_the_remedy():
    rule = fo.load(min((SAVED_DIRECTORY / "v1").glob("threshold*.json")))
    with pytest.raises(fo.DataError, match="Solve and save it again"):
        rule.check_requirements(generate_golden_people())


def test_file_of_a_small_table_holds_no_distribution(tmp_path):
    rows = pd.DataFrame({"score": [611, 702, 793, 884], "label": [0, 0, 1, 1]})
    fo.solve(fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy), rows).save(
        tmp_path / "r.json"
    )
    assert "611" not in json.dumps(json.loads((tmp_path / "r.json").read_text())["baseline"])


@pytest.mark.parametrize(
    ("batch", "exit_code"),
    [
        (draw_sample(PEOPLE, 2000, 7), 0),
        (draw_shifted_batch(4000), 5),
        (draw_sample(PEOPLE, 2000, 7).drop(columns="label"), 6),
        (draw_sample(PEOPLE, 2000, 7).drop(columns="group"), 2),
    ],
)
def test_command_exits_with_the_verdict(rule, batch, exit_code, tmp_path):
    rule.save(tmp_path / "rule.json")
    batch.to_csv(tmp_path / "rows.csv", index=False)
    paths = [str(tmp_path / name) for name in ("rule.json", "rows.csv")]
    result = CliRunner().invoke(main, ["monitor", *paths, "--json"])
    assert result.exit_code == exit_code, result.output
    if exit_code != 2:
        document = json.loads(result.stdout)["requirements"]
        expected = rule.check_requirements(batch).loc["parity", "value"]
        assert document["parity"]["value"] == pytest.approx(expected)


def test_reports_use_words_and_show_the_current_decisions(tmp_path):
    loans = pd.read_csv("examples/loans.csv")
    profit = fo.payoff(tp="interest", fp="write_off")
    spec = fo.Spec(
        fo.Classification("score", "repaid"), maximize=profit, require=fo.total("amount") <= 8e6
    )
    solution, current = fo.solve(spec, loans), {"current": "today", "selected": "approve"}
    fo.write_report(solution, tmp_path / "solve.html", **current)
    fo.write_report(solution.rule.check_requirements(loans, **current), tmp_path / "monitor.html")
    lent = loans.loc[loans["today"] == "approve", "amount"].sum()
    for name in ("solve.html", "monitor.html"):
        page = (tmp_path / name).read_text()
        assert "total(" not in page
        assert "payoff(" not in page
        assert f"{lent:,.0f}" in page
    with pytest.raises(fo.DataError, match="selected="):
        solution.rule.check_requirements(loans, current="today")


@pytest.mark.parametrize("row_count", [60, 300])
def test_command_reads_the_numeric_label_of_score_bands(row_count, tmp_path):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"score": rng.random(row_count).round(2)})
    people["repaid"] = rng.binomial(1, people["score"])
    payoff = fo.ActionPayoff({"approve": {1: 1, 0: -2}, "review": {1: 0.5, 0: -0.5}})
    bands = fo.ScoreBands("score", ["decline", "review", "approve"], label="repaid")
    solution = fo.solve(fo.Spec(bands, maximize=payoff, require={"floor": payoff >= 0}), people)
    paths = [str(tmp_path / name) for name in ("rule.json", "people.csv")]
    solution.save(paths[0])
    people.to_csv(paths[1], index=False)
    result = CliRunner().invoke(main, ["monitor", *paths])
    assert result.exit_code == 0, result.output
    rows = {line.split()[0]: line.split() for line in result.output.splitlines() if line}
    assert float(rows["floor"][1]) == pytest.approx(solution.objective, abs=1e-3)
    if row_count == 300:  # a smaller table has no column profiles
        assert rows["repaid"][-2:] == ["0.000", "1.000"]


def test_group_with_one_row_in_the_batch_raises_no_false_alarm(rule):
    batch = draw_sample(PEOPLE, 400, 3)
    outlier = batch[batch["group"] == 1].nlargest(1, "score").assign(n=1)
    checks = rule.check_requirements(pd.concat([batch[batch["group"] != 1], outlier]))
    assert checks.loc["parity", "value"] > 0.3
    assert checks.loc["parity", "verdict"] == "within sampling error"


def test_infinite_divergence_is_not_measured():
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=fo.kl_divergence("group") <= 0.01)
    scores = [PEOPLE["score"].min(), PEOPLE["score"].max()]
    batch = pd.DataFrame({"group": [0, 1], "score": scores, "n": 1})
    checks = solve_sample(spec, PEOPLE, 2000, 0).rule.check_requirements(batch)
    assert checks["verdict"].tolist() == ["not measured"]
    assert "infinite" in checks.format_text()
