"""Test the panel, output files, messages and exit codes of `fairopt select`."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

from fairopt.cli.main import main
from tests.support.redraw import redraw_panel

POOL = "id,gender,home,score\na,F,1,9\nb,F,2,5\nc,M,1,8\nd,M,3,4\ne,M,4,3\nf,M,5,1\n"
QUOTAS = "column,value,min,max\ngender,F,1,1\ngender,M,1,1\n"
PAIR = "--size 2 --quotas quotas.csv --id id "
CHANCES = dict.fromkeys("ab", 1 / 2) | dict.fromkeys("cdef", 1 / 4)


@pytest.fixture
def run_select(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_select(options, pool=POOL, quotas=QUOTAS):
        (tmp_path / "pool.csv").write_text(pool, encoding="utf-8")
        (tmp_path / "quotas.csv").write_text(quotas, encoding="utf-8")
        arguments = ["select", "pool.csv", *options.split()]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run_select


@pytest.fixture
def run_select_json(run_select):
    def run_select_json(options, **files):
        result = run_select(options + " --json", **files)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return run_select_json


@pytest.mark.parametrize("objective", ["", "--objective maximin", "--objective nash"])
def test_probabilities_are_as_equal_as_the_quotas_allow(run_select_json, objective):
    document = run_select_json(PAIR + objective)
    assert document["chances"] == pytest.approx(CHANCES)
    assert (document["status"], document["panel"]) == ("optimal", None)


def test_seed_draws_a_published_panel(run_select, run_select_json):
    document = run_select_json(PAIR + "--seed 7 --lottery lottery.csv --chances chances.csv")
    assert redraw_panel("lottery.csv", 7) == set(document["panel"])
    assert pd.read_csv("chances.csv", index_col="id")["chance"].to_dict() == pytest.approx(CHANCES)
    text = run_select(PAIR + "--seed 7").stdout
    assert "0.25 to 0.5" in text
    assert text.split()[-2:] == document["panel"]


def test_row_order_does_not_change_the_draw(run_select_json):
    header, *rows = POOL.splitlines()
    backwards = run_select_json(PAIR + "--seed 3", pool="\n".join([header, *reversed(rows)]))
    assert sorted(backwards["panel"]) == run_select_json(PAIR + "--seed 3")["panel"]


def test_merit_objective_with_household_limit(run_select_json):
    assert run_select_json(PAIR + "--merit score")["panel"] == ["a", "c"]
    assert run_select_json(PAIR + "--merit score --household home")["objective"] == pytest.approx(
        13
    )


def test_quota_may_be_on_the_merit_column(run_select_json):
    document = run_select_json(PAIR + "--merit score", quotas="column,value,min,max\nscore,1,1,1\n")
    assert document["panel"] == ["a", "f"]


def test_quotas_match_the_pool_regardless_of_case_and_whitespace(run_select_json):
    quotas = "Targets\nCategory;Name;Min;Max\nGENDER; f ;1;1\nGender ;m;1;1\n"
    document = run_select_json(PAIR, pool=POOL.replace("d,M", "d,m "), quotas=quotas)
    assert document["chances"] == pytest.approx(CHANCES)


def test_value_that_the_quotas_omit_is_rejected(run_select, run_select_json):
    assert run_select_json(PAIR)["notes"] == []
    result = run_select(PAIR, pool=POOL + "g,Fem,6,1\n")
    assert result.exit_code == 2
    assert "'gender' has no quota for 'Fem' (1 row, first at index 'g')" in result.stderr


def test_line_numbers_are_the_default_ids(run_select_json):
    assert run_select_json("--size 3")["chances"] == pytest.approx(dict.fromkeys("234567", 0.5))


def test_list_of_names_is_a_pool(run_select_json):
    document = run_select_json("--size 1 --id name", pool="Name\nAnn Lee\nBo\n")
    assert document["chances"] == pytest.approx({"Ann Lee": 0.5, "Bo": 0.5})


@pytest.mark.parametrize(
    ("options", "files", "code", "messages"),
    [
        ("", {"quotas": QUOTAS + "home,1,2,1\n"}, 2, ["in quotas.csv", "above", "line 4"]),
        ("", {"quotas": QUOTAS + "Gender,f,0,1\n"}, 2, ["repeats", "line 4"]),
        ("", {"quotas": QUOTAS + ",1,0,1\n"}, 2, ["missing", "line 4"]),
        ("", {"quotas": QUOTAS + "home,9,1,1\n"}, 2, ["no row has '9'"]),
        ("", {"quotas": QUOTAS + "hom,1,0,1\n"}, 2, ["in pool.csv", "Did you mean 'home'"]),
        ("", {"quotas": POOL}, 2, ["in quotas.csv", "column, value, min, max"]),
        ("", {"pool": POOL + "a,M,6,1\n"}, 2, ["repeats 'a'", "line 8"]),
        ("", {"pool": POOL + "g,,6,1\n"}, 2, ["'gender' has missing values", "'g'"]),
        ("--merit score --objective nash", {}, 2, ["Give one of them"]),
        ("--chances quotas.csv", {}, 2, ["named twice"]),
        ("--size 3", {}, 3, ["gender = F", "gender = M", ":\n  move the limit"]),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(
    run_select, tmp_path, options, files, code, messages
):
    defaults = PAIR.replace("--size 2", "") if "--size" in options else PAIR
    result = run_select(f"{defaults} --lottery lottery.csv {options}", **files)
    assert (result.exit_code, result.stdout) == (code, "")
    assert [message for message in messages if message not in result.stderr] == []
    assert not (tmp_path / "lottery.csv").exists()


def test_sortition_foundation_pool(run_select_json, data_directory):
    directory = data_directory / "sortition" / "sf_fixture_22"
    pool, quotas = (
        (directory / name).read_text() for name in ("respondents.csv", "categories.csv")
    )
    probabilities = run_select_json("--size 22 --quotas quotas.csv", pool=pool, quotas=quotas)[
        "chances"
    ].values()
    assert (min(probabilities), max(probabilities)) == pytest.approx((1 / 11, 0.4709), abs=1e-4)
