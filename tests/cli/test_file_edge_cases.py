"""The command reads irregular files as their clean equivalent, or reports a clear error."""

import gzip
import json
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from tests.support.formats import write_workbook

ROWS = [[f"p{index}", "FM"[index % 2], index % 5, index % 3 % 2] for index in range(12)]
HEADER = ["id", "sex", "score", "hired"]
SPEC = """import fairopt as fo
spec = fo.Spec(fo.Classification(score="score", label="hired"), maximize=fo.accuracy)
"""
COMMANDS = {
    "audit": "audit {} --decision hired --by sex --json",
    "compare": "compare {} --score score --label hired --by sex --folds 0 --json",
    "decide": "decide rule.json {} --id id --seed 1",
    "select": "select {} --size 2 --id id --json",
    "solve": "solve spec.py {} --json",
}


def run_command(arguments):
    return CliRunner().invoke(main, arguments.split(), catch_exceptions=False)


def get_output(arguments):
    result = run_command(arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def get_error(arguments):
    result = run_command(arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def write_rows(name, rows, separator=",", encoding="utf-8"):
    if name.endswith(".xlsx"):
        write_workbook(name, People=rows)
    else:
        lines = (separator.join(map(str, row)) + "\n" for row in rows)
        Path(name).write_text("".join(lines), encoding)
    return name


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("clean.csv", [HEADER, *ROWS])
    Path("spec.py").write_text(SPEC)
    get_output("solve spec.py clean.csv -o rule.json")


@pytest.mark.parametrize("name", ["stacked.csv", "stacked.xlsx"])
@pytest.mark.parametrize("extra", [[], ["note"]], ids=["same header", "wider header"])
@pytest.mark.parametrize("command", COMMANDS)
def test_stacked_exports_are_rejected_with_the_line(command, extra, name):
    write_rows(name, [HEADER, *ROWS[:6], *(row + extra for row in [HEADER, *ROWS[6:]])])
    error = get_error(COMMANDS[command].format(name))
    assert "line 8" in error
    assert "header at line 1" in error or "one at line 1" in error


def test_repeated_header_is_found_in_any_case_and_order():
    write_rows("a.csv", [HEADER, *ROWS, ["SEX", "ID", "HIRED", "SCORE"], ["F", "q", 1, 3]])
    assert "line 14 repeats the header" in get_error(COMMANDS["select"].format("a.csv"))


@pytest.mark.parametrize("width", [1, 2, 4])
def test_header_sorted_into_the_data_is_rejected(width):
    write_rows("a.csv", [row[:width] for row in [*ROWS[:3], HEADER, *ROWS[3:]]])
    assert "line 1 looks like data" in get_error(COMMANDS["select"].format("a.csv"))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_footnote_is_not_parsed_as_a_row(name):
    write_rows(name, [HEADER, *ROWS, ["Source: a survey", "", "", ""], ["Page 1", "", "", ""]])
    assert "line 14 has one filled cell" in get_error(COMMANDS["select"].format(name))


@pytest.mark.parametrize("command", ["audit", "compare"])
def test_final_period_does_not_make_a_new_group(command):
    write_rows("a.csv", [HEADER, ["p0", "F.", *ROWS[0][2:]], *ROWS[1:]])
    expected = get_output(COMMANDS[command].format("clean.csv"))
    assert get_output(COMMANDS[command].format("a.csv")) == expected


def test_ids_are_case_sensitive():
    write_rows("a.csv", [["id", "sex"], ["001aB", "F"], ["001Ab", "M"]])
    assert json.loads(get_output(COMMANDS["select"].format("a.csv")))["panel"] == ["001aB", "001Ab"]


def test_sparse_first_row_is_data_under_columns():
    write_rows("a.csv", [["first", "F", "", ""], *ROWS])
    output = get_output("select a.csv --size 2 --id id --columns id,sex,score,hired --json")
    assert len(json.loads(output)["chances"]) == 13


def test_cells_that_equal_their_column_name_are_data():
    write_rows("a.csv", [["Email", "Phone", "id"], ["Email", "Phone", 1], ["", "Phone", 2]])
    assert json.loads(get_output(COMMANDS["select"].format("a.csv")))["panel"] == ["1", "2"]


@pytest.mark.parametrize("name", ["errors.csv", "errors.xlsx"])
@pytest.mark.parametrize("command", COMMANDS)
def test_rows_of_spreadsheet_errors_are_rejected(command, name):
    write_rows(name, [HEADER, *ROWS, ["#N/A"] * 4])
    assert "'#N/A' at line 14" in get_error(COMMANDS[command].format(name))


def test_error_value_in_an_unused_column_is_ignored():
    write_rows("a.xlsx", [[*HEADER, "note"], *([*row, "#DIV/0!"] for row in ROWS)])
    assert get_output(COMMANDS["audit"].format("a.xlsx")) == get_output(
        COMMANDS["audit"].format("clean.csv")
    )


def write_workbook_with_hidden_sheet(visible_header):
    write_workbook("a.xlsx", Current=[visible_header, *ROWS[:8]], Archive=[HEADER, *ROWS])
    book = openpyxl.load_workbook("a.xlsx")
    book["Archive"].sheet_state = "hidden"
    book.save("a.xlsx")


@pytest.mark.parametrize("command", COMMANDS)
def test_hidden_sheet_is_read_only_if_named(command):
    write_workbook_with_hidden_sheet(["key", "gender", "points", "result"])
    assert "hidden sheet ('Archive')" in get_error(COMMANDS[command].format("a.xlsx"))
    expected = get_output(COMMANDS[command].format("clean.csv"))
    assert get_output(COMMANDS[command].format("a.xlsx --sheet archive")) == expected


def test_sheet_that_was_read_is_named():
    write_workbook_with_hidden_sheet(HEADER)
    result = run_command(COMMANDS["select"].format("a.xlsx"))
    assert len(json.loads(result.stdout)["chances"]) == 8
    assert "sheet 'Current'" in result.stderr
    assert "'Current' and 'Archive'" in get_error(COMMANDS["select"].format("a.xlsx --sheet x"))
    assert "not a workbook" in get_error(COMMANDS["select"].format("clean.csv --sheet x"))


def test_second_table_has_its_own_sheet_option():
    quotas = [["column", "value", "min", "max"], ["sex", "F", 2, 2]]
    write_workbook("a.xlsx", Pool=[HEADER, *ROWS], Old=[HEADER, *ROWS[:6]], A=quotas[:1], B=quotas)
    select = "select a.xlsx --sheet Pool --size 2 --id id --quotas a.xlsx --json"
    assert "--quotas-sheet" in get_error(select)
    assert json.loads(get_output(f"{select} --quotas-sheet B"))["chances"]["p1"] == 0
    compare = "compare a.xlsx --sheet Pool --score score --label hired --by sex --test a.xlsx"
    assert "--test-sheet" in get_error(compare)
    assert "held out" in get_output(f"{compare} --test-sheet Old")


def test_household_is_the_combination_of_its_columns():
    addresses = [["High St", "A1"], ["high st", "A1"], ["High St", "B2"], ["Low St", "B2"]]
    rows = [[index, *cells] for index, cells in enumerate([*addresses, ["", ""], ["", ""]])]
    write_rows("a.csv", [["id", "street", "postcode"], *rows])
    output = get_output("select a.csv --size 5 --household street --household postcode --json")
    assert list(json.loads(output)["chances"].values()) == pytest.approx([0.5, 0.5, 1, 1, 1, 1])
    assert json.loads(output)["depends_on"] == ["street", "postcode"]
    output = get_output("select a.csv --size 4 --household postcode --json")
    assert list(json.loads(output)["chances"].values()) == pytest.approx([0.5] * 4 + [1, 1])
    assert json.loads(output)["depends_on"] == ["postcode"]


@pytest.mark.parametrize("command", [*COMMANDS, "divide"])
def test_no_option_drops_a_repeated_value(command):
    options = [option for option in main.commands[command].params if option.opts[0][0] == "-"]
    for option in options:
        if not option.multiple and not option.is_flag:
            error = get_error(f"{command} {option.opts[0]} 1 {option.opts[-1]} 2")
            assert f"{option.opts[-1]} takes one value" in error


@pytest.mark.parametrize("column", ["P(y|x)", "income; gross", "a\tb"])
@pytest.mark.parametrize("command", ["audit", "select"])
def test_other_separators_in_a_column_name_are_text(command, column):
    write_rows("a.csv", [[*HEADER, column], *([*row, 1] for row in ROWS)])
    expected = get_output(COMMANDS[command].format("clean.csv"))
    assert get_output(COMMANDS[command].format("a.csv")) == expected


def test_long_field_is_read():
    write_rows("a.csv", [[*HEADER, "essay"], *([*row, "word " * 28_000] for row in ROWS)])
    assert get_output(COMMANDS["decide"].format("a.csv")).count("word") == 12 * 28_000


@pytest.mark.parametrize("name", ["PEOPLE.CSV.GZ", "spaces.txt", "aligned.txt"])
@pytest.mark.parametrize("command", COMMANDS)
def test_compressed_and_space_separated_files_are_read(command, name):
    Path("PEOPLE.CSV.GZ").write_bytes(gzip.compress(Path("clean.csv").read_bytes()))
    write_rows("spaces.txt", [["A title, with a comma"], HEADER, *ROWS], " ")
    write_rows("aligned.txt", [[f"{cell:^5}" for cell in row] for row in [HEADER, *ROWS]], " ")
    expected = get_output(COMMANDS[command].format("clean.csv"))
    assert get_output(COMMANDS[command].format(name)) == expected


@pytest.mark.parametrize(
    ("separator", "cell", "expected"),
    [
        (",", '"$310,000"', 310_000),
        ("\t", "£310,000", 310_000),
        (";", "310.000,50 €", 310_000.5),
        (";", "R$ 1.234,5", 1234.5),
        (",", '"₹3,10,000"', 310_000),
        (";", "310\N{RIGHT SINGLE QUOTATION MARK}000", 310_000),
        (",", "-$5.25", -5.25),
        (",", "($5.25)", -5.25),
        (",", " $-  ", 0),
    ],
)
def test_amounts_of_money_are_read(separator, cell, expected):
    write_rows("a.csv", [["name", "house"], ["Ada", cell]], separator)
    output = get_output("divide a.csv --objective total --json")
    assert json.loads(output)["objective"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("separator", "cells", "message"),
    [
        (",", ["$5", "€6"], "mixes the currencies"),
        (",", ["$310.000", "$5"], "thousands or decimals"),
        (";", ["1,459 €", "2 €"], "thousands or decimals"),
        (",", ["5€50", "€2"], "not a number"),
    ],
)
def test_ambiguous_amounts_are_rejected(separator, cells, message):
    write_rows("a.csv", [["name", "house"], ["Ada", cells[0]], ["Ben", cells[1]]], separator)
    assert message in get_error("divide a.csv")


def test_divide_detects_the_name_column_and_skips_comment_columns():
    write_rows("a.csv", [["name", "car", "notes"], ["Ada", 3, 1], ["Ben", 1, 2]])
    write_rows(
        "b.csv", [["car", "notes", "Remarks", "name"], [3, 1, "ok", "Ada"], [1, 2, "", "Ben"]]
    )
    assert get_output("divide b.csv --json") == get_output("divide a.csv --json")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1251", "Иван Петров"), ("cp1252", "François Müller")],
)
def test_legacy_encodings_are_detected_and_named(encoding, name):
    write_rows("a.csv", [[*HEADER, "name"], *([*row, name] for row in ROWS)], encoding=encoding)
    result = run_command(COMMANDS["decide"].format("a.csv"))
    assert result.stdout.count(name) == len(ROWS)
    assert "--encoding" in result.stderr


def test_encoding_option_overrides_detection():
    write_rows("a.csv", [HEADER, ["Ян", "M", 1, 1]], encoding="cp866")
    assert "Ян" in get_output(COMMANDS["decide"].format("a.csv --encoding cp866"))
    assert "cannot be decoded" in get_error(COMMANDS["decide"].format("a.csv --encoding utf-8"))
    assert "not a text encoding" in get_error(COMMANDS["decide"].format("a.csv --encoding hex"))


@pytest.mark.parametrize(
    "arguments",
    [
        "solve spec.py clean.csv -o data.csv",
        "audit clean.csv --decision hired --by sex --report data.csv",
        "decide rule.json clean.csv --id id --seed 1 -o data.csv",
        "select clean.csv --size 2 --chances data.csv",
        "select clean.csv --size 2 --lottery data.csv",
        "divide data2.csv --lottery data.csv",
    ],
)
def test_output_never_replaces_a_data_file(arguments):
    write_rows("data2.csv", [["name", "car"], ["Ada", 1], ["Ben", 2]])
    content = Path(write_rows("data.csv", [HEADER, *ROWS])).read_bytes()
    assert "data.csv" in get_error(arguments)
    assert Path("data.csv").read_bytes() == content


def test_earlier_output_is_replaced():
    for size in (2, 3):
        get_output(f"select clean.csv --size {size} --chances chances.csv --lottery lottery.csv")
        get_output("decide rule.json clean.csv --id id --seed 1 -o decisions.csv")
    assert pd.read_csv("chances.csv")["chance"].sum() == pytest.approx(3)
    assert "must end in .csv" in get_error("select clean.csv --size 2 --lottery lottery.xlsx")


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_polars_128_bit_integers_are_read(dtype):
    people = pl.read_csv("clean.csv").with_columns(id=pl.int_range(12))
    wide = people.cast(dict.fromkeys(["id", "score", "hired"], dtype))
    spec = fo.Spec(fo.Classification(score="score", label="hired"), maximize=fo.accuracy)
    expected = fo.solve(spec, people)
    for table in (wide, wide.lazy()):
        assert fo.solve(spec, table).objective == pytest.approx(expected.objective)
    large_ids = wide.with_columns(id=pl.Series([2**127 - 1 - n for n in range(12)], dtype=dtype))
    decisions = expected.rule.decide(people, seed=1, id="id").tolist()
    for table in (wide, large_ids):
        assert expected.rule.decide(table, seed=1, id="id").tolist() == decisions
