import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.analysis.comparison import runner
from fairopt.cli.main import main
from fairopt.errors import HeuristicSearchError
from fairopt.spec import default_definitions
from tests.support.paths import COMPAS_PATH

SPEC = fo.Spec(fo.Classification("decile_score", "two_year_recid", ["race"]), maximize=fo.accuracy)
RATIOS = ["predictive parity", "conditional use accuracy equality", "treatment equality"]


@pytest.fixture(scope="module")
def people():
    return pd.read_csv(COMPAS_PATH).query("race in ['African-American', 'Caucasian']")


def test_extended_only_appends_rows(people):
    defaults = fo.compare(SPEC, people, by="race", count="people")
    table = fo.compare(SPEC, people, by="race", count="people", extended=True)
    assert list(table.index) == [*defaults.index, *RATIOS, "mutual information"]
    assert table["objective"][defaults.index].tolist() == pytest.approx(
        defaults["objective"].tolist()
    )
    assert table.loc["predictive parity", "objective"] >= 0.655004 - 1e-6
    assert (
        table.loc["mutual information", "mutual information"]
        <= default_definitions.MAX_INFORMATION + 1e-8
    )


def test_accuracy_ceiling_equals_the_limit_at_each_rule_gap(people):
    table = fo.compare(SPEC, people, by="race", count="people")
    for _, row in table.iterrows():
        gap = row["demographic parity"]
        actual = fo.limits(people, label="two_year_recid", by="race", within=gap, count="people")
        assert row["objective"] <= row["ceiling"] == pytest.approx(actual["accuracy"].item())


def test_several_columns_add_subgroup_parity(people):
    spec = fo.Spec(fo.Selection(10), maximize=fo.total("decile_score"))
    table = fo.compare(spec, people, by=["race", "sex"], within=0.01, extended=True)
    assert table.loc["subgroup parity", "subgroup parity"] <= 0.01 + 1e-8


@pytest.mark.parametrize("is_binary", [True, False])
def test_definitions_on_a_score_need_a_binary_label(people, is_binary):
    rows = people.assign(label=people["two_year_recid"] * (1 if is_binary else 0.9))
    decision = fo.Regression("decile_score", "label", ["race"], grid=np.linspace(0, 1, 6))
    spec = fo.Spec(decision, minimize=fo.squared_loss)
    table = fo.compare(spec, rows, by="race", within=0.05, count="people", extended=True)
    on_score = ["calibration", "test fairness", "positive class balance", "negative class balance"]
    assert list(table.index[4:]) == [*on_score * is_binary, "mutual information"]
    assert set(table["status"]) == {"optimal"}


def test_extended_needs_groups(people):
    with pytest.raises(fo.SpecError, match="needs by="):
        fo.compare(SPEC, people, {"few": fo.selection_rate <= 0.1}, extended=True)


def test_infeasible_ratio_parity_reports_only_its_conflict(people):
    spec = SPEC.requiring({"all": fo.selection_rate >= 1})
    named = {"precision": fo.predictive_parity("race"), "few": fo.selection_rate <= 0.1}
    notes = fo.compare(spec, people, named, count="people")["note"]
    assert notes["precision"] == "no rule meets 'all' and 'precision' together."
    assert "least change" in notes["few"]


@pytest.mark.parametrize(
    ("error", "status"), [(HeuristicSearchError, "not found"), (fo.SolverError, "failed")]
)
def test_solver_error_affects_only_its_row(people, monkeypatch, error, status):
    def solve_or_raise(spec, *rest, solve=runner.solve_and_verify):
        if "equalized odds" in spec.require:
            raise error("injected error.")
        return solve(spec, *rest)

    monkeypatch.setattr(runner, "solve_and_verify", solve_or_raise)
    table = fo.compare(SPEC, people, by="race", count="people")
    assert table.loc["equalized odds", ["status", "note"]].tolist() == [status, "injected error."]
    assert set(table["status"].drop("equalized odds")) == {"optimal"}


def test_command_shows_all_definitions_and_the_limits(people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    options = "--score decile_score --label two_year_recid --by race --count people --all --folds 0"
    command = ["compare", str(tmp_path / "people.csv"), *options.split(), "--details"]
    text = CliRunner().invoke(main, command).stdout
    document = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert max(map(len, text.splitlines())) <= 100
    assert all(name in text for name in RATIOS)
    assert document["limits"]["joint_error"] == pytest.approx(1901 / 3696 - 966 / 2454)
    upper_bound = document["group_aware"]["definitions"]["demographic parity"]["ceiling"]
    assert upper_bound == pytest.approx(document["limits"]["accuracy"])
    assert f"{upper_bound:.4f}" in text
