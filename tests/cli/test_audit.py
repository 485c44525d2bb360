"""Test the output, messages and exit codes of `fairopt audit`."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from fairopt.cli.main import main
from tests.support.paths import COMPAS_PATH
from tests.support.text import collapse_whitespace

BY_RACE = "--decision decile_score --label two_year_recid --by race --count people"
HIRES = (
    "result,good,sex\nHire,yes,f\nreject,no,f\nreject,no,f\nhire,yes,m\nhire,no,m\nreject,yes,m\n"
)


def run_audit(path, options):
    return CliRunner().invoke(main, ["audit", str(path), *options.split()], catch_exceptions=False)


@pytest.fixture
def hires(tmp_path):
    path = tmp_path / "hires.csv"
    path.write_text(HIRES)
    return path


def test_json_has_propublicas_error_rates():
    document = json.loads(run_audit(COMPAS_PATH, f"{BY_RACE} --threshold 5 --json").stdout)
    rates = {group["group"]["race"]: group["rates"] for group in document["groups"]}
    assert rates["African-American"]["false_positive_rate"] == pytest.approx(805 / 1795)
    assert rates["Caucasian"]["false_negative_rate"] == pytest.approx(461 / 966)
    assert document["gaps"]["predictive equality"]["p_value"] < 1e-15


def test_text_fits_the_line_width_and_reports_the_subgroup_search():
    text = run_audit(COMPAS_PATH, f"{BY_RACE} --threshold 5 --uses RACE --favourable 0").stdout
    assert "0.448 [0.426, 0.472]" in text
    assert "taking not being selected as favourable" in text
    assert "these rules see the group" in collapse_whitespace(text)
    assert max(map(len, text.splitlines())) <= 100


def test_text_labels_are_decisions_and_undefined_rates_are_null(hires):
    options = "--decision result --selected HIRE --label good --by sex --json"
    women, men = json.loads(run_audit(hires, options).stdout)["groups"]
    assert women["rates"]["selection_rate"] == pytest.approx(1 / 3)
    assert women["rates"]["error_ratio"] is None
    assert men["rates"]["error_ratio"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--decision result --by sex", "--selected 'reject'"),
        ("--decision result --by sex --threshold 1", "not a number"),
        ("--decision good --by GOOD", "--decision names 'good'"),
        ("--decision good --by sex --uses sex", "needs --label"),
    ],
)
def test_errors_name_the_command_options(hires, options, message):
    result = run_audit(hires, options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_scores_are_not_parsed_as_decisions():
    result = run_audit(COMPAS_PATH, BY_RACE)
    assert result.exit_code == 2
    assert "give --threshold with the lowest score" in result.stderr


def test_help_does_not_load_pandas():
    code = (
        "import sys; from fairopt.cli.main import main; "
        "main(['audit', '--help'], standalone_mode=False); sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
