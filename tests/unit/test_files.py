"""Real-world file variants parse to the clean table, or raise an error with the line number."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from fairopt.errors import DataError
from fairopt.io.category_parsing import find_spelling
from fairopt.io.read_options import ReadOptions
from fairopt.io.table_loading import read_table
from tests.support.formats import FORMATS, write_table, write_workbook

CLEAN = "id,score,group,n\n1,0.25,NA,1200\n2,0.5,007,3\n3,12.75,São Paulo,4\n4,-1,NA,5\n"
SEMICOLONS = CLEAN.replace(",", ";")
DECIMAL_COMMAS = SEMICOLONS.replace(".", ",")
EXPECTED = {
    "score": [0.25, 0.5, 12.75, -1],
    "n": [1200, 3, 4, 5],
    "group": ["NA", "007", "São Paulo", "NA"],
}


@pytest.fixture(params=[1 << 22, 1, 30], ids=["one chunk", "a chunk a line", "short chunks"])
def read_content(tmp_path, request, monkeypatch):
    monkeypatch.setattr("fairopt.io.record_batch.CHUNK_BYTES", request.param)

    def read_content(content, numbers=("score", "n"), text=("group",)):
        path = tmp_path / "people.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, numbers, text)

    return read_content


SAME_TABLE = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order marks of joined files": CLEAN.replace(",0.5", ",\ufeff0.5"),
    "windows-1252": CLEAN.encode("cp1252"),
    "quotes after spaces": CLEAN.replace(",007", ', "007"'),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": SEMICOLONS,
    "pipes": CLEAN.replace(",", "|"),
    "comma in a name between semicolons": SEMICOLONS.replace("id", "id, old, new, any, all"),
    "decimal commas": DECIMAL_COMMAS,
    "thousands points": DECIMAL_COMMAS.replace("1200", "1.200"),
    "thousands spaces": DECIMAL_COMMAS.replace("1200", "1\N{NO-BREAK SPACE}200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "exponent": CLEAN.replace("0.25", "2.5E-01"),
    "all quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "spaces around fields": CLEAN.replace(",", " , "),
    "header in capitals": CLEAN.replace("score,group", "SCORE,Group "),
    "title": "Each score, group and n, 2024\n\n" + CLEAN,
    "title that holds one name": "score,first draft,by,the,office\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n\n  \n"),
    "rows of separators": CLEAN.replace("\n", "\n,,,\n"),
    "separator after every row": CLEAN.replace("\n", ",\n"),
    "separator after the header": CLEAN.replace("\n", ",\n", 1),
    "separator after the data": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "separator and line break in quotes": CLEAN.replace("\n2,", '\n"two, or\n""2""",'),
    "inch mark": CLEAN.replace("\n2,", '\n2",'),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_every_file_variant_gives_the_same_table(read_content, content):
    assert read_content(content).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (CLEAN, [2, 3, 4, 5]),
        ("Title\n\n" + CLEAN, [4, 5, 6, 7]),
        (CLEAN.replace("\n2,", '\n\n"a\nb",'), [2, 4, 6, 7]),
    ],
)
def test_index_is_the_line_number(read_content, content, lines):
    index = read_content(content).index
    assert (index.name, index.tolist()) == ("line", lines)


def test_columns_use_the_requested_spelling(read_content):
    assert list(read_content(CLEAN, ["Score"], ["GROUP", "Score"])) == ["Score", "GROUP"]


def test_exact_name_wins_over_one_in_another_case(read_content):
    assert read_content("N,n,score,group\n1,2,3,a\n")["n"].tolist() == [2]


def test_group_spellings_merge_into_the_most_frequent(read_content):
    table = read_content(
        "score,group\n1,FEMALE\n2,Female\n3,female \n4,Female\n5,Male\n", ["score"]
    )
    assert table["group"].tolist() == ["Female"] * 4 + ["Male"]


@pytest.mark.parametrize("codes", [["007", "7", "7.0"], ["TRUE", "FALSE"], ["NA", "null", "nan"]])
def test_codes_keep_their_text_form(read_content, codes):
    table = read_content("score,group\n" + "".join(f"1,{code}\n" for code in codes), ["score"])
    assert table["group"].tolist() == codes


def test_empty_cells_are_missing(read_content):
    table = read_content("id,score,group,n\n1,,a,1\n2,0.5, ,1\n3,,,\n")
    assert table.index[table["score"].isna()].tolist() == [2, 4]
    assert table.index[table["group"].isna()].tolist() == [3, 4]


def test_point_between_commas_is_a_decimal_point(read_content):
    assert read_content("score,group\n1.234,a\n", ["score"])["score"].tolist() == [1.234]


def test_decimal_mark_is_detected_late_in_the_file(read_content):
    table = read_content("score;group\n" + "1.000;a\n" * 30 + "2,5;b\n", ["score"])
    assert table["score"].iloc[[0, -1]].tolist() == [1000, 2.5]


def test_value_named_total_is_data(read_content):
    table = read_content("loss,score,group\nTotal,1,a\nPartial,2,a\nTotal,3,b\n", ["score"])
    assert table.index.tolist() == [2, 3, 4]


REFUSED = {
    "text in a score": (CLEAN.replace("0.5", "n/a"), "'score' has 'n/a' at line 3.*not a number"),
    "units row": (CLEAN.replace("n\n", "n\n,points,,people\n", 1), "'points' at line 2"),
    "total in an unused column": (CLEAN + "Total,12.5,,1212\n", "line 6 says 'Total'"),
    "subtotal in a group": (CLEAN.replace("007", "Subtotal"), "line 3 says 'Subtotal'"),
    "long row": (CLEAN.replace("0.5", "0,5"), "line 3 has 5 fields, not 4"),
    "short row": (CLEAN.replace("0.5,", ""), "line 3 has 3 fields, not 4"),
    "long and short rows": (CLEAN.replace("0.5", "0,5").replace("-1,", ""), "line 3 has 5"),
    "short row with a quoted separator": (CLEAN.replace("2,0.5", '"2,0.5"'), "line 3 has 3"),
    "footnote": (CLEAN + "Source: a survey\n", "line 6 .*Source: a survey"),
    "open quote": (CLEAN.replace("007", '"007'), "line 3 has a quote"),
    "open quote in the last column": (CLEAN.replace(",3\n", ',"3\n'), "line 3 has a quote"),
    "text after a quote": (CLEAN.replace("-1,NA", '-1,"N"A'), "line 5 has a quote"),
    "infinity": (CLEAN.replace("0.5", "inf"), "'inf' at line 3"),
    "no header": (CLEAN.partition("\n")[2], "no column 'score'.*--columns a,b,c"),
    "point or thousands": ("score;group;n\n1;a;1\n1.234;b;1\n", "'1.234' at line 3.*Write 1234"),
    "comma or thousands": ('score,group,n\n1,a,"1,234"\n', "'1,234' at line 2.*Write 1234"),
    "both marks": (DECIMAL_COMMAS.replace("0,5", "0.5"), "'0.5' at line 3.*one mark"),
    "misspelt column": ("Title\n" + CLEAN.replace("score", "scores"), "line 2 .*'scores'"),
    "column twice": (CLEAN.replace("id", "score"), "2 columns called 'score'"),
    "header only": ("score,group,n\n\n", "no rows"),
    "empty": ("", "holds no table"),
    "not text": (bytes(range(256)) * 8, "not a text file"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_ambiguous_file_is_rejected_with_its_cause(read_content, content, message):
    with pytest.raises(DataError, match=message):
        read_content(content)


def test_text_beyond_the_encoding_sample_is_never_garbled(tmp_path):
    path, content = tmp_path / "people.csv", "score,group\n" + "1,a\n" * 300_000 + "2,São\n"
    path.write_text(content, "utf-8")
    assert read_table(path, ["score"], ["group"])["group"].iloc[-1] == "São"
    path.write_text(content, "cp1252")
    with pytest.raises(DataError, match="Set --encoding"):
        read_table(path, ["score"], ["group"])
    table = read_table(path, ["score"], ["group"], ReadOptions(encoding="cp1252"))
    assert table["group"].iloc[-1] == "São"


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_gives_the_same_table(tmp_path, file_format):
    messy = pd.DataFrame(
        {
            " Score": [0.25, None, 1.234, 1e-7, -1],
            "GROUP": ["NA", None, "007", "na ", "NA"],
            "id": [7, None, 12345678901234, 0, -3],
            "flag": [True, None, False, True, True],
        }
    )
    if file_format == "xlsx":
        messy = messy.astype(object).where(messy.notna(), None)
    elif file_format != "parquet":
        messy = messy.astype({"id": "Int64"})
    table = read_table(
        write_table(messy, tmp_path, file_format), ["score"], ["group", "id", "flag"]
    )
    assert table.index.tolist() == [2, 4, 5, 6]
    assert table.to_dict("list") == {
        "score": [0.25, 1.234, 1e-7, -1],
        "group": ["NA", "007", "NA", "NA"],
        "id": ["7", "12345678901234", "0", "-3"],
        "flag": ["True", "False", "True", "True"],
    }


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(
    ("last", "message"),
    [(["Total", "3"], "line 4 says 'Total'"), (["c", "n/a"], "'n/a' at line 4.*not a number")],
)
def test_every_format_rejects_ambiguous_cells(tmp_path, file_format, last, message):
    frame = pd.DataFrame([["a", "1"], ["b", "2"], last], columns=["name", "score"])
    with pytest.raises(DataError, match=message):
        read_table(write_table(frame, tmp_path, file_format), ["score"])


@pytest.mark.parametrize("file_format", ["csv", "semicolons.csv", "parquet"])
def test_floats_are_read_bit_exactly(tmp_path, file_format):
    frame = pd.DataFrame({"score": np.random.default_rng(0).normal(size=2000), "group": "a"})
    table = read_table(write_table(frame, tmp_path, file_format), ["score"])
    assert table["score"].tolist() == frame["score"].tolist()


def test_parquet_decimals_and_categories(tmp_path):
    frame = pd.DataFrame({"score": [Decimal("1.234")], "group": pd.Categorical([3])})
    table = read_table(write_table(frame, tmp_path, "parquet"), ["score"], ["group"])
    assert table.to_dict("list") == {"score": [1.234], "group": ["3"]}


SHEET = [["People, 2024"], [], [None, "score", "group"], [None, 1.234, 1], [], [None, "2", "b"]]


def test_sheet_is_the_one_with_the_named_columns(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", Notes=[["score", "a risk"]], Empty=[], People=SHEET)
    table = read_table(path, ["score"], ["group"])
    assert table.to_dict("index") == {
        4: {"score": 1.234, "group": "1"},
        6: {"score": 2, "group": "b"},
    }


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"May": SHEET, "June": SHEET}, "several sheets.*'May' and 'June'"),
        ({"A": [["x"], [1]], "B": [["y"], [2]]}, "none has a column called 'group' and 'score'"),
        ({"A": [*SHEET, [None, "0,5", "b"]]}, "'0,5' at line 7"),
        ({"A": []}, "holds no table"),
    ],
)
def test_ambiguous_workbook_is_rejected(tmp_path, sheets, message):
    with pytest.raises(DataError, match=message):
        read_table(write_workbook(tmp_path / "a.xlsx", **sheets), ["score"], ["group"])


@pytest.mark.parametrize("file_format", ["parquet", "xlsx", "csv.gz"])
def test_truncated_file_is_rejected(tmp_path, file_format):
    path = write_table(pd.DataFrame({"score": range(500), "group": "a"}), tmp_path, file_format)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DataError, match=path.name):
        read_table(path, ["score"])


@pytest.mark.parametrize("top", ["", "\ufeff", "A title, 2024\n\n", "ID,Score,Group,N\n"])
def test_explicit_names_replace_a_header(tmp_path, top):
    path = tmp_path / "people.data"
    path.write_text(top + CLEAN.partition("\n")[2], "utf-8")
    table = read_table(
        path, ["id", "score", "n"], ["group"], ReadOptions(("id", "score", "group", "n"))
    )
    assert table.to_dict("list") == {"id": [1, 2, 3, 4], **EXPECTED}
    with pytest.raises(DataError, match=r"--columns has 5 names, but line . has 4 fields"):
        read_table(path, ["score"], [], ReadOptions(("id", "score", "group", "n", "more")))


def test_student_file_as_published(data_directory):
    path = data_directory / "student" / "student-mat.csv"
    expected = pd.read_csv(path, sep=";")[["G1", "G3", "sex"]]
    assert read_table(path, ["G1", "G3"], ["sex"]).to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize(("name", "rows", "first"), [("data", 32561, 1), ("test", 16281, 2)])
def test_adult_files_as_published(data_directory, name, rows, first):
    header = ReadOptions((*"abcdefghi", "sex", *"klmn", "income"))
    table = read_table(
        data_directory / "adult" / f"adult.{name}.gz", ["a"], ["sex", "income"], header
    )
    assert (len(table), table.index[0]) == (rows, first)
    assert list(table["sex"].cat.categories) == ["Female", "Male"]
    assert find_spelling(table["income"], ">50K") == {"data": ">50K", "test": ">50K."}[name]
