"""Test the output, messages and exit codes of `fairopt compare`."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.analysis.comparison import runner
from fairopt.cli.main import main
from fairopt.errors import SolverError
from fairopt.solvers.deadline import Deadline
from tests.support.paths import COMPAS_PATH
from tests.support.text import collapse_whitespace

BY_RACE = "--score decile_score --label two_year_recid --by race --count people"
BY_GROUP = "--score score --label label --by group"
# Accuracy is 1 at any threshold in (0.4, 0.6), which selects 1 of 4 in a and 3 of 4 in b.
SMALL = "score,label,group\n.1,0,a\n.2,0,a\n.4,0,a\n.9,1,a\n.3,0,b\n.6,1,b\n.7,1,b\n.8,1,b\n"


@pytest.fixture
def run_compare(tmp_path):
    def run_compare(content, options, charset="utf-8"):
        path = tmp_path / "people.csv"
        path.write_text(content, encoding="utf-8")
        arguments = ["compare", str(path), *options.split()]
        return CliRunner(charset).invoke(main, arguments, catch_exceptions=False, color=True)

    return run_compare


@pytest.fixture
def run_compare_json(run_compare):
    def run_compare_json(content, options):
        result = run_compare(content, options + " --json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return run_compare_json


def get_optimum(document, side, definition):
    return document[f"group_{side}"]["definitions"][definition]["objective"]


# The group-aware and the group-blind optimum of each definition.
COMPAS_OPTIMA = {
    ("two", ""): {
        "baseline": (0.656098, 0.656098),
        "demographic parity": (0.642427, 0.533821),
        "four-fifths (selected)": (0.649410, 0.583575),
        "equal opportunity": (0.646078, 0.533821),
        "equalized odds": (0.643184, 0.533821),
    },
    ("two", "--within 0.05"): {
        "demographic parity": (0.646425, 0.564566),
        "equal opportunity": (0.649385, 0.563479),
        "equalized odds": (0.648350, 0.562697),
    },
    ("six", ""): {
        "baseline": (0.659274, 0.657749),
        "demographic parity": (0.644299, 0.549348),
        "four-fifths (selected)": (0.650986, 0.549348),
        "equal opportunity": (0.647499, 0.549348),
        "equalized odds": (0.631414, 0.549348),
    },
    ("six", "--within 0.05"): {
        "demographic parity": (0.648726, 0.565053),
        "equal opportunity": (0.650410, 0.561223),
        "equalized odds": (0.649381, 0.561223),
    },
}


@pytest.mark.parametrize(("groups", "option"), COMPAS_OPTIMA)
def test_compas_optima_match_the_reference_lp(run_compare_json, groups, option):
    counts = pd.read_csv(COMPAS_PATH)
    if groups == "two":
        counts = counts[counts["race"].isin(["African-American", "Caucasian"])]
    document = run_compare_json(counts.to_csv(index=False), f"{BY_RACE} {option}")
    assert document["people"] == {"two": 6150, "six": 7214}[groups]
    for definition, expected in COMPAS_OPTIMA[groups, option].items():
        actual = [get_optimum(document, side, definition) for side in ("aware", "blind")]
        assert actual == pytest.approx(expected, abs=1e-6), definition


def test_text_output_shows_both_optima_within_100_columns(run_compare):
    text = run_compare(COMPAS_PATH.read_text(), BY_RACE).stdout
    assert "equalized odds 0.6314 0.0279 0.631 +/- 0.011" in collapse_whitespace(text)
    assert "equalized odds 0.5493 0.1084 0.549 +/- 0.011" in collapse_whitespace(text)
    assert "(7,214 people)" in text
    assert "\"Selected\" means predicting 1 for 'two_year_recid'" in collapse_whitespace(text)
    assert "No favourable outcome was given" in collapse_whitespace(text)
    assert max(map(len, text.splitlines())) <= 100


def test_matrices_are_shown_only_with_details(run_compare):
    options = f"{BY_RACE} --favourable 0"
    summary = run_compare(COMPAS_PATH.read_text(), options).stdout
    assert len(summary.splitlines()) <= 30
    assert "costs 0.8% (four-fifths rule) to 4.2% (equalized odds)" in collapse_whitespace(summary)
    assert "Gaps left" not in summary
    details = run_compare(COMPAS_PATH.read_text(), f"{options} --details --folds 0").stdout
    assert "equalized odds 0.9666 0.9361" in collapse_whitespace(details)
    assert details.count("Gaps left by each best rule") == 2


@pytest.mark.parametrize(
    ("options", "name", "baseline", "parity"),
    [
        ("--cost fp=1 --cost fn=5", "error cost", 0, 2 / 8),
        ("--payoff tp=3 --payoff fp=-1", "profit", 12 / 8, 10 / 8),
        ("--payoff tp=score --cost FP=9", "profit", 3 / 8, 1.7 / 8),
    ],
)
def test_costs_and_payoffs_replace_accuracy(run_compare_json, options, name, baseline, parity):
    document = run_compare_json(SMALL, f"{BY_GROUP} {options} --folds 0")
    assert document["objective"] == name
    assert get_optimum(document, "aware", "baseline") == pytest.approx(baseline)
    assert get_optimum(document, "aware", "demographic parity") == pytest.approx(parity)


def test_group_aware_rules_can_be_omitted(run_compare, run_compare_json):
    options = f"{BY_GROUP} --no-group-aware --folds 0"
    document = run_compare_json(SMALL, options)
    assert (document["group_aware"], document["group_aware_refused"]) == (None, None)
    assert "and group" not in run_compare(SMALL, options).stdout


def test_definitions_after_the_deadline_are_marked(run_compare, monkeypatch):
    clock, solve_definition = [0.0], runner._solve_definition

    def solve_and_advance_clock(*arguments):
        result = solve_definition(*arguments)
        clock[0] += 61
        return result

    monkeypatch.setattr(Deadline, "get_time", staticmethod(lambda: clock[0]))
    monkeypatch.setattr(runner, "_solve_definition", solve_and_advance_clock)
    text = collapse_whitespace(run_compare(SMALL, f"{BY_GROUP} --no-group-aware").stdout)
    assert "demographic parity 0.7500" in text
    assert "equalized odds - - - - timed out" in text
    assert "Cross-validation timed out" in text


def test_json_gives_each_rule_its_cost_and_gaps(run_compare_json):
    rows = run_compare_json(SMALL, BY_GROUP)["group_aware"]["definitions"]
    assert rows["baseline"]["gaps"]["demographic parity"] == pytest.approx(0.5)
    assert rows["baseline"]["gaps"]["four-fifths rule"] == pytest.approx(1 / 3)
    assert rows["demographic parity"]["cost"] == pytest.approx(0.25)
    assert rows["demographic parity"]["status"] == "optimal"


def test_favourable_inverts_the_four_fifths_ratio(run_compare, run_compare_json):
    content = SMALL + ".95,1,b\n"
    document = run_compare_json(content, BY_GROUP + " --favourable 0")
    gaps = document["group_blind"]["definitions"]["baseline"]["gaps"]
    assert gaps["four-fifths rule"] == pytest.approx((1 / 5) / (3 / 4))
    assert "takes 0 as the favourable" in collapse_whitespace(
        run_compare(content, BY_GROUP + " --favourable 0").stdout
    )


def test_undefined_definition_is_null_with_a_reason(run_compare, run_compare_json):
    content = SMALL.replace("1,a", "0,a")
    row = run_compare_json(content, BY_GROUP)["group_aware"]["definitions"]["equal opportunity"]
    assert (row["status"], row["objective"], row["cost"]) == ("undefined", None, None)
    assert collapse_whitespace(row["note"]) in collapse_whitespace(
        run_compare(content, BY_GROUP).stdout
    )


def test_without_a_label_accuracy_is_expected(run_compare_json):
    document = run_compare_json(SMALL, "--score score --by group")
    assert get_optimum(document, "blind", "baseline") == pytest.approx(0.75)


def test_weights_give_the_optimum_of_counts(run_compare_json):
    document = run_compare_json(COMPAS_PATH.read_text(), BY_RACE.replace("--count", "--weight"))
    assert get_optimum(document, "aware", "equalized odds") == pytest.approx(0.631414, abs=1e-6)


def test_repeating_by_compares_intersections(run_compare_json):
    counts = pd.read_csv(COMPAS_PATH).query("race not in ['Asian', 'Native American']")
    joined = counts.assign(race=counts["race"] + "/" + counts["sex"])
    expected = run_compare_json(joined.to_csv(index=False), BY_RACE)
    actual = run_compare_json(counts.to_csv(index=False), BY_RACE + " --by sex")
    assert get_optimum(actual, "aware", "equalized odds") == pytest.approx(
        get_optimum(expected, "aware", "equalized odds")
    )


def test_ambiguous_labels_require_the_positive_option(run_compare, run_compare_json):
    content = SMALL.replace(",0,", ",Stayed,").replace(",1,", ",Left,")
    result = run_compare(content, BY_GROUP)
    assert result.exit_code == 2
    assert "--positive" in result.stderr
    assert "positive=" not in result.stderr
    document = run_compare_json(content, BY_GROUP + " --positive left")
    assert document["positive"] == "Left"
    assert get_optimum(document, "blind", "baseline") == pytest.approx(1)


def test_tiny_groups_still_get_the_group_blind_rule(run_compare, run_compare_json):
    content = "score,label,group\n" + "".join(f".2,0,g{n}\n.8,1,g{n}\n" for n in range(30))
    document = run_compare_json(content, BY_GROUP)
    assert document["group_aware"] is None
    assert get_optimum(document, "blind", "equalized odds") == pytest.approx(1)
    assert collapse_whitespace(document["group_aware_refused"]) in collapse_whitespace(
        run_compare(content, BY_GROUP).stdout
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (SMALL, BY_GROUP.replace("by group", "by gruop"), "Did you mean 'group'?"),
        (SMALL.replace(".4", ""), BY_GROUP, "line 4"),
        (SMALL.replace(".4", "inf"), BY_GROUP, "line 4"),
        (SMALL.replace(".4,0,a", ".4,0,"), BY_GROUP, "line 4"),
        (SMALL.replace(",b", ",a"), BY_GROUP, "'group'"),
        (SMALL, BY_GROUP + " --by Label", "--by and --label both name 'label'"),
        (SMALL, BY_GROUP + " --cost miss=1", "must be tp, fp, fn or tn"),
        (SMALL, BY_GROUP + " --cost fp=1 --cost fp=2", "fp is given twice"),
        (SMALL, BY_GROUP + " --cost fp=-1", "is never positive"),
        (SMALL, BY_GROUP + " --payoff tp=scroe", "Did you mean 'score'?"),
        (SMALL, BY_GROUP + " --within 5", "--within"),
        (SMALL, BY_GROUP + " --favourable maybe", "'maybe'"),
    ],
)
def test_invalid_input_exits_with_2_and_names_the_cause(run_compare, content, options, message):
    result = run_compare(content, options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in collapse_whitespace(result.stderr)


@pytest.mark.parametrize(
    ("error_type", "code"), [(SolverError, 1), (fo.Infeasible, 3), (fo.TimeLimit, 4)]
)
def test_each_failure_has_its_exit_code(run_compare, monkeypatch, error_type, code):
    def raise_error(*arguments, **options):
        raise error_type("the cause")

    monkeypatch.setattr(fo, "compare", raise_error)
    result = run_compare(SMALL, BY_GROUP)
    assert (result.exit_code, result.stderr) == (code, "Error: the cause\n")


def test_control_characters_in_a_file_are_escaped_in_output(run_compare):
    content = SMALL.replace(",1,", ",\x1b[31mleft,").replace(",0,", ",stayed,")
    for options in (BY_GROUP, BY_GROUP + " --positive \x1b[31mleft"):
        output = run_compare(content, options).output
        assert "\x1b" not in output
        assert r"\x1b[31mleft" in output


def test_unencodable_names_are_escaped(run_compare):
    result = run_compare(SMALL.replace("group", "群"), BY_GROUP.replace("group", "群"), "cp1252")
    assert r"by '\u7fa4'" in result.stdout


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from fairopt.cli.main import main;"
        "main(['compare', '--help'], standalone_mode=False);"
        "print('loaded:', sorted({'numpy', 'pandas', 'highspy'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "--favourable" in output
    assert "loaded: []" in output


def test_adjusted_rule_is_shown_beside_the_other_two(run_compare, run_compare_json):
    proxies = ["proxy", 0.1, 0.2, 0.1, 0.2, 0.9, 0.8, 0.9, 0.8]
    content = "".join(f"{row},{proxy}\n" for row, proxy in zip(SMALL.split(), proxies, strict=True))
    options = f"{BY_GROUP} --adjust-by proxy --folds 0"
    document = run_compare_json(content, options)
    adjusted = document["adjusted"]["definitions"]["demographic parity"]["objective"]
    assert adjusted == pytest.approx(get_optimum(document, "aware", "demographic parity"))
    assert document["adjusted"]["adjust_by"] == ["proxy"]
    text = collapse_whitespace(run_compare(content, options).output)
    assert text.index("Score and group") < text.index("Adjusted score") < text.index("Score only")
    assert "is a group" in collapse_whitespace(
        run_compare(content, f"{BY_GROUP} --adjust-by group").output
    )
