"""Test the layouts, options and errors of `fairopt assign`."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from fairopt.cli.main import main

FORM = """Timestamp,Email address,First name,Your second choice,Your first choice
9/14/2026 9:01,s1@example.org,x,Elm,Oak
9/14/2026 9:02,s2@example.org,y,, oak
9/14/2026 9:03,s3@example.org,z,Ash,Elm
"""
LISTS = "id,Choice 1,Choice 2\ns1,Oak,Elm\ns2,Oak,\ns3,Elm,Ash\n"
ITEMS = "project,seats,supervisor,quota\nOak,2,T1,2\nElm,2,T1,\nAsh,1,,\n"


@pytest.fixture
def run_assign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_assign(content, options="", items=None):
        Path("in.csv").write_text(content, encoding="utf-8")
        if items:
            Path("items.csv").write_text(items, encoding="utf-8")
            options += " --items items.csv"
        arguments = ["assign", "in.csv", *shlex.split(options)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run_assign


@pytest.fixture
def read_output(run_assign):
    def read_output(content, options="", items=None):
        result = run_assign(content, options + " -o out.csv", items)
        assert result.exit_code == 0, result.output
        return pd.read_csv("out.csv", dtype=str, keep_default_na=False)

    return read_output


def list_pairs(table):
    return sorted(f"{agent[:2]} {item}" for agent, item in table.iloc[:, :2].to_numpy())


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (FORM, ""),
        (LISTS, ""),
        (LISTS.replace("Choice", "Project"), ""),
        (LISTS.replace("id,Choice 1,Choice 2", "who,top,next"), "--choice top --choice next"),
        ("name,Oak,Elm,Ash\ns1,1,2,3\ns2,1,,\ns3,,1,2\n", ""),
        (
            "ID,name,Oak,Elm,Ash,year\n1,s1,1,2,,3\n2,s2,1,,,4\n3,s3,,1,2,4\n",
            "--grid ranks --keep year",
        ),
        (
            "id,year,Q [Oak],Q [Elm],Q [Ash]\ns1,3,1st,2nd,3rd\ns2,4,1st,,\ns3,4,,First,2nd\n",
            "",
        ),
        ("name,Oak,Elm,Ash\ns1,9,5,\ns2,9,,\ns3,,9,5\n", "--grid values"),
        ("rank,project,student\n1,Oak,s1\n2,Elm,s1\n1,oak ,s2\n1,Elm,s3\n2,Ash,s3\n", ""),
        ("a,b,c\ns1,Oak,9\ns1,Elm,5\ns2,Oak,9\ns3,Ash,5\n", "--agent a --item b --value c"),
        (
            "reviewer,paper,bid\ns1,Oak,Yes\ns1,Elm,no\ns1,Ash,conflict\ns2,Oak,yes\ns3,Ash,no\n",
            "--scale yes=2,no=0,conflict=never",
        ),
    ],
)
def test_every_layout_gives_the_same_assignment(read_output, content, options):
    assert list_pairs(read_output(content, options)) == ["s1 Elm", "s2 Oak", "s3 Ash"]


def test_output_keeps_other_columns_and_unassigned_people(read_output):
    table = read_output("id,Choice 1,code\ns1,Oak,007\ns2,Oak,007\n", "--allow-unassigned")
    assert sorted(table.iloc[:, 1:].to_numpy().tolist()) == [
        ["", "", "007", "False"],
        ["Oak", "1", "007", "True"],
    ]


def test_supervisor_quota_limits_the_total_of_their_items(read_output):
    table = read_output(LISTS, items=ITEMS)
    assert list_pairs(table) == ["s1 Oak", "s2 Oak", "s3 Ash"]
    assert table["supervisor"].tolist() == ["T1", "T1", ""]


def test_capacity_column_overrides_the_default_where_it_is_filled(read_output):
    bids = "reviewer,paper,bid,max\nr1,A,9,1\nr1,B,8,\nr1,C,8,\nr2,A,1,\nr2,B,1,\nr2,C,1,\n"
    table = read_output(bids, "--capacity 3 --capacity-column Max --seats 1-1")
    assert list_pairs(table) == ["r1 A", "r2 B", "r2 C"]


def test_first_column_names_the_items_by_default(read_output):
    table = read_output("id,Choice 1\ns1,7.0\n", items="No,Title,Max students\n7,Oak,1\n")
    assert list_pairs(table) == ["s1 7"]


def test_unlisted_items_are_a_last_resort_and_conflicts_stay_excluded(read_output):
    table = read_output("id,Choice 1\ns1,Oak\ns2,\n", "--allow-unlisted", "item\nOak\nElm\n")
    assert list_pairs(table) == ["s1 Oak", "s2 Elm"]
    bids = "reviewer,paper,bid\nr1,A,conflict\nr2,A,yes\nr2,B,no\n"
    options = "--scale yes=9,no=1,conflict=never --allow-unlisted"
    assert list_pairs(read_output(bids, options)) == ["r1 B", "r2 A"]


def test_ties_do_not_depend_on_row_order_and_vary_with_the_seed(read_output):
    rows = [f"s{index},Oak,Elm\n" for index in range(6)]
    header, options = "id,Choice 1,Choice 2\n", "--seats 3"
    outcomes = [list_pairs(read_output(header + "".join(r), options)) for r in (rows, rows[::-1])]
    assert outcomes[0] == outcomes[1]
    draws = [read_output(header + "".join(rows), f"{options} --seed {seed}") for seed in range(6)]
    assert {table["item"][0] for table in draws} == {"Oak", "Elm"}


def test_previous_assignment_changes_as_little_as_possible(read_output):
    read_output(LISTS)
    Path("out.csv").rename("old.csv")
    remaining = LISTS.replace("s2,Oak,\n", "")
    assert list_pairs(read_output(remaining)) == ["s1 Oak", "s3 Elm"]
    repaired = read_output(remaining + "s4,Elm,Oak\n", "--previous old.csv")
    assert list_pairs(repaired) == ["s1 Elm", "s3 Ash", "s4 Oak"]


def test_priority_gives_a_stable_matching(read_output):
    table = read_output("id,mark,Choice 1,Choice 2\ns1,9,Oak,Elm\ns2,5,Oak,\n", "--priority mark")
    assert list_pairs(table) == ["s1 Oak", "s2 "]


def test_envy_free_lottery_splits_a_contested_first_choice(run_assign):
    content = "id,Choice 1,Choice 2,Choice 3\ns1,A,B,C\ns2,A,C,B\ns3,B,A,C\n"
    expected = json.loads(run_assign(content, "--envy-free --json").stdout)["expected"]
    assert expected["s1"]["A"] == pytest.approx(expected["s2"]["A"])


@pytest.mark.parametrize(
    ("content", "items", "expected"),
    [
        (LISTS + "s4,Ash,Elms\n", ITEMS, "line 5 has 'Elms' in column 'Choice 2'"),
        (LISTS + "s4,Ash,Elms\n", ITEMS, "Did you mean 'Elm'?"),
        (LISTS + "\ns4,Ash,ash\n", None, "at line 6"),
        (LISTS + "S1,Ash,\n", None, "answered twice, at line 2 and line 5"),
        (LISTS + "s4,,\n", None, "'s4' chose nothing (line 5)"),
        ("student,email,choice 1\nA B,a@example.org,X\nA. B,a@example.org,Y\n", None, "twice"),
        ("student,project,rank\ns1,A,1\ns1,a,2\n", None, "twice, at line 2 and line 3"),
        ("student,project,rank\ns1,A,0\n", None, "'rank' has 0"),
        ("student,project,preference\ns1,A,1\n", None, "--rank or --value"),
        ("name,Oak,Elm,Ash\ns1,5,3,1\ns2,1,2,5\n", None, "--grid ranks (1 is best)"),
        ("name,Oak,Elm,Ash\ns1,1,2,3\ns2,1,2,x\n", None, "'x' at line 3"),
        ("name,Option 1,Option 2,Option 3\ns1,1,2,3\ns2,2,3,1\n", None, "choices or items"),
        ("id,Choice 1,Choice 3\ns1,A,B\n", None, "order of"),
        ("id,Choice 1,Reserve\ns1,A,B\ns2,B,A\n", None, "'Reserve' names items"),
        ("First name,Last name,Choice 1\nx,y,A\n", None, "--agent"),
        (LISTS, "item,seats\nOak,1\noak,2\n", "line 2 and line 3"),
        ("student,project,rank,capacity\ns1,A,1,2\n", None, "what column 'capacity' limits"),
        (LISTS, "item,n\nOak,1\n", "cannot tell what 'n' holds"),
        (LISTS, ITEMS.replace("T1,\n", "T1,3\n"), "different values for 'T1'"),
        (LISTS, ITEMS.replace("Ash,1", "Ash,"), "'Ash' has no number of seats"),
    ],
)
def test_invalid_or_ambiguous_input_is_reported(run_assign, content, items, expected):
    result = run_assign(content, items=items)
    assert result.exit_code == 2
    assert expected in result.stderr


def test_infeasible_case_advises_only_options_that_are_off(run_assign):
    content = "id,Choice 1\ns1,Oak\ns2,Oak\n"
    result = run_assign(content, items="item\nOak\nElm\n")
    assert result.exit_code == 3
    assert "2 people ('s1' and 's2')" in result.stderr
    assert "--allow-unlisted" in result.stderr
    assert "--allow-unlisted" not in run_assign(content, "--allow-unlisted").stderr


@pytest.mark.parametrize(
    ("name", "options", "greedy", "generous", "rank_sum"),
    [
        ("glasgow_2009", "", [23, 4, 2, 2, 1], [19, 10, 3], 48),
        ("glasgow_2011", "", [22, 6, 2, 1], [20, 9, 2], 44),
        ("glasgow_2013", "", [26, 7, 4, 6, 8], [15, 18, 9, 6, 3], 111),
        ("agh_2003", "--seats 30", [30, 116], [30, 116], 262),
        ("agh_2003", "--seats 30 --min-size 15", [30, 112, 4], [30, 112, 4], 266),
    ],
)
def test_real_preferences_give_the_known_rank_profiles(
    read_output, data_directory, name, options, greedy, generous, rank_sum
):
    content = (data_directory / "preferences" / f"{name}.csv").read_text(encoding="utf-8")

    def read_ranks(objective):
        return read_output(content, f"{options} --objective {objective}")["rank"].astype(int)

    assert read_ranks("greedy").value_counts().sort_index().tolist() == greedy
    assert read_ranks("generous").value_counts().sort_index().tolist() == generous
    assert read_ranks("sum").sum() == rank_sum


def test_json_is_the_only_standard_output(run_assign):
    assert json.loads(run_assign(LISTS, "--json").stdout)["status"] == "optimal"
