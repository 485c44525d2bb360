"""Test the table that -o writes for `fairopt select`, `divide` and a lottery's `decide`."""

import csv
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from python_calamine import CalamineWorkbook

import fairopt as fo
from fairopt.cli.main import main

POOL = """id,gender,zip,joined,remark
007,F,01234,03/04/2021,=1+1
008,F,00501,2021-04-03,
009,M,02134,1 May 2020,"a, b"
010,M,00001,4.3.21,1e5
011,M,09999,,TRUE
"""
ESTATE = "name,share,car,piano,notes\n01,2,8,2,eldest\n02,1,5,5,=A1\n"


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pool.csv").write_text(POOL)
    Path("estate.csv").write_text(ESTATE)


def run_command(arguments, exit_code=0):
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def read_rows(path):
    if path.endswith(".xlsx"):
        return (
            CalamineWorkbook.from_path(path)
            .get_sheet_by_index(0, load_merged_cells=False)
            .to_python()
        )
    return list(csv.reader(Path(path).read_text().splitlines()))


def save_panel_lottery(**read_options):
    pool = pd.read_csv("pool.csv", **read_options)
    solution = fo.solve(fo.Spec(fo.Selection(size=2), maximize=fo.leximin(fo.chance)), pool)
    solution.save("panel.json")
    return solution


def test_workbook_has_the_input_cells_as_typed():
    run_command("select pool.csv --size 5 --id id -o panel.xlsx")
    header, *rows = read_rows("pool.csv")
    assert read_rows("panel.xlsx") == [[*header, "chance"], *([*row, 1] for row in rows)]


def test_csv_escapes_only_the_formula():
    run_command("select pool.csv --size 5 -o panel.csv")
    expected = list(csv.reader(POOL.replace("=1+1", "'=1+1").splitlines()))
    assert [row[:-1] for row in read_rows("panel.csv")] == expected


def test_file_has_the_printed_panel():
    result = run_command("select pool.csv --size 2 --id id --seed 3 -o panel.csv --json")
    assert [row[0] for row in read_rows("panel.csv")[1:]] == json.loads(result.stdout)["panel"]


@pytest.mark.parametrize(
    "command",
    ["select pool.csv --size 2 --id id", "divide tie.csv --randomize", "decide panel.json"],
)
def test_printed_seed_reproduces_the_file(command):
    Path("tie.csv").write_text("name,car,rug\nAda,9,1\nBen,9,1\nCy,9,1\n")
    save_panel_lottery()
    seed = re.search(r"Seed (\d+)", run_command(f"{command} -o first.csv").stdout)[1]
    run_command(f"{command} --seed {seed} -o second.csv")
    assert read_rows("first.csv") == read_rows("second.csv")


def test_division_keeps_the_columns_that_are_not_items():
    run_command("divide estate.csv --entitlements share -o shares.xlsx")
    assert read_rows("shares.xlsx") == [
        ["agent", "item", "share", "share (2)", "notes"],
        ["01", "car", 1, "2", "eldest"],
        ["02", "piano", 1, "1", "=A1"],
    ]


def test_payments_sum_to_the_rent():
    Path("rooms.csv").write_text("name,attic,cellar\nAda,700,300\nBen,500,500\n")
    run_command("divide rooms.csv --rent 1000 -o rent.csv")
    assert read_rows("rent.csv")[1:] == [
        ["Ada", "attic", "1", "600"],
        ["Ben", "cellar", "1", "400"],
    ]


@pytest.mark.parametrize(
    "command", ["select pool.csv --size 2", "divide estate.csv", "decide panel.json pool.csv"]
)
@pytest.mark.parametrize("output", ["pool.csv", "other.csv"])
def test_input_data_is_never_overwritten(command, output):
    save_panel_lottery()
    Path("other.csv").write_text(POOL)
    run_command(f"{command} -o {output}", exit_code=2)
    assert Path(output).read_text() == POOL


@pytest.mark.parametrize(
    "read_options",
    [{}, {"index_col": "id"}, {"index_col": "id", "dtype": str}, {"index_col": ["gender", "id"]}],
)
def test_saved_lottery_writes_the_rows_of_get_assignments(read_options):
    solution = save_panel_lottery(**read_options)
    for seed in range(3):
        run_command(f"decide panel.json pool.csv --seed {seed} -o panel.csv")
        expected = solution.get_assignments(seed)["zip"].astype(int).tolist()
        assert pd.read_csv("panel.csv")["zip"].tolist() == expected


@pytest.mark.parametrize("read_options", [{}, {"index_col": "id"}])
def test_saved_lottery_rejects_another_pool(read_options):
    save_panel_lottery(**read_options)
    Path("other.csv").write_text("id,gender\n1,F\n2,M\n")
    result = run_command("decide panel.json other.csv -o panel.csv", exit_code=2)
    assert "solved on" in result.stderr
    assert not Path("panel.csv").exists()


def test_dropout_is_replaced_with_equal_chances_within_the_quota():
    Path("quotas.csv").write_text("column,value,min,max\ngender,F,1,1\ngender,M,1,1\n")
    Path("pool.csv").write_text(POOL.replace("008", "=8").replace("009,M", "009,F"))
    Path("old.csv").write_text("id,chance\n'=8,0.5\n012,0.5\n")
    command = "select pool.csv --size 2 --quotas quotas.csv --id id --previous old.csv"
    document = json.loads(run_command(f"{command} --json").stdout)
    expected = {"007": 0, "=8": 1, "009": 0, "010": 0.5, "011": 0.5}
    assert document["chances"] == pytest.approx(expected)
    assert "no longer in the pool: '012'" in run_command(command).stdout
    run_command(f"{command} -o old.csv", exit_code=2)


@pytest.mark.parametrize(
    ("ids", "message"), [("x", "no id is in the pool"), ("7\n008", "but '007' is")]
)
def test_previous_panel_with_other_ids_is_rejected(ids, message):
    Path("old.csv").write_text("id,chance\n" + "".join(f"{id},1\n" for id in ids.split()))
    result = run_command("select pool.csv --size 2 --id id --previous old.csv", exit_code=2)
    assert message in result.stderr


def test_ids_are_not_matched_to_row_positions():
    save_panel_lottery()
    result = run_command("decide panel.json pool.csv --id id -o panel.csv", exit_code=2)
    assert "Omit --id" in result.stderr
