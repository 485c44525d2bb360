"""Test the conversion of form exports to tables of pairs."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fairopt as fo
from fairopt.data.preferences import is_rank_matrix


def convert_csv(rows, **options):
    table = pd.read_csv(io.StringIO("id,first,second,year\n" + rows), dtype={"year": int})
    return fo.convert_preferences(table, agent="id", choices=["first", "second"], **options)


def test_pairs_keep_other_columns_and_the_rank_of_each_choice_column():
    pairs = convert_csv("s1,A,B,3\n s2 , a ,  ,4\ns3,,A,4\n")
    assert pairs.columns.tolist() == ["id", "item", "rank", "year"]
    assert pairs.to_numpy().tolist() == [
        ["s1", "A", 1, 3],
        ["s1", "B", 2, 3],
        ["s2", "A", 1, 4],
        ["s3", "A", 2, 4],
    ]


def test_ids_read_as_floats_become_integers():
    pairs = convert_csv("1.0,7,8,3\n2.0,8,,3\n")
    assert pairs[["id", "item"]].to_numpy().tolist() == [[1, 7], [1, 8], [2, 8]]
    assert (pairs.dtypes == np.int64).all()


def test_numeric_ids_match_text_ids_in_another_column():
    assert convert_csv("s1,7,8,3\ns2,8b,7,3\ns3,8,,3\n")["item"].tolist() == [
        *("7", "8", "8b", "7", "8")
    ]


def test_placeholder_is_a_blank_unless_it_is_an_item():
    assert convert_csv("s1,A,-,3\n")["item"].tolist() == ["A"]
    assert convert_csv("s1,A,-,3\n", items=["A", "-"])["item"].tolist() == ["A", "-"]


def test_rare_near_spelling_is_rejected_unless_it_is_an_item():
    rows = "s1,Robotics,Room A,3\ns2,Robotics,Room A,3\ns3,Robotics,Room A,3\ns4,Room B,{},3\n"
    assert len(convert_csv(rows.format(""))) == 7
    with pytest.raises(fo.DataError, match=r"index 3 has 'Robtoics'.*mean 'Robotics'"):
        convert_csv(rows.format("Robtoics"))
    items = ["Robotics", "Robtoics", "Room A", "Room B"]
    assert len(convert_csv(rows.format("Robtoics"), items=items)) == 8


def test_polars_table_is_accepted():
    table = pl.DataFrame({"id": [1, 2], "first": ["A", "B"], "second": ["B", None]})
    pairs = fo.convert_preferences(table, agent="id", choices=["first", "second"])
    assert pairs["item"].tolist() == ["A", "B", "B"]


def test_unlisted_items_share_the_last_rank():
    pairs = convert_csv("s1,b,,3\ns2,,,3\n", items=["A", "B"], allow_unlisted=True)
    assert pairs.set_index(["id", "item"])["rank"].to_dict() == {
        ("s1", "A"): 3,
        ("s1", "B"): 1,
        ("s2", "A"): 3,
        ("s2", "B"): 3,
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("s1,Oak,Elm,3\ns2,Elm, elm,3\n", "'s2' chose 'Elm' twice.*'second' at index 1"),
        ("s1,Oak,,3\ns2,Oak,,3\nS1 ,Elm,,3\n", "answered twice, at index 0 and index 2"),
        ("s1,Oak,,3\ns2,, ,3\n", r"'s2' chose nothing \(index 1\)"),
        ("s1,Oak,,3\n,Oak,,3\n", "'id' has missing values .*index 1"),
        ("s1,Oak,,3\ns2,Oak,Elms,3\n", "index 1 has 'Elms' in column 'second'.*mean 'Elm'"),
        ("", "no rows"),
    ],
)
def test_invalid_answer_is_reported_with_its_row(rows, message):
    with pytest.raises(fo.DataError, match=message):
        convert_csv(rows, items=["Oak", "Elm"])


@pytest.mark.parametrize("choices", [[], ["id"], ["first", "first"], {"first", "second"}])
def test_invalid_choice_columns_are_rejected(choices):
    table = pd.DataFrame({"id": [1], "first": ["A"], "second": ["B"]})
    with pytest.raises(fo.SpecError, match="choices="):
        fo.convert_preferences(table, agent="id", choices=choices)


def test_existing_rank_column_is_not_overwritten():
    table = pd.DataFrame({"id": [1], "first": ["A"], "rank": ["captain"]})
    with pytest.raises(fo.DataError, match="column name 'rank'"):
        fo.convert_preferences(table, agent="id", choices=["first"])


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[1, 2, 3], [3, 1, 2]], True),
        ([[1, 2, 3, np.nan], [0, 0, 2, 1]], True),
        ([[1, 2, 3], [3, 1, 2], [2, 1, 3], [1, 1, 2]], True),
        ([[1, 2], [2, 1]], False),
        ([[5, 3, 1], [1, 2, 3]], False),
        ([[1, 1, 2, 3], [3, 3, 1, 2]], False),
    ],
)
def test_rank_matrix_detection(matrix, expected):
    assert is_rank_matrix(np.array(matrix, dtype=float)) is expected
