"""The text and JSON renderers."""

import datetime
import json

import numpy as np
import pandas as pd

from fairopt.reporting.json import format_json
from fairopt.reporting.text import PAGE_WIDTH, format_frame, format_table, format_wide_table


def test_table_aligns_numeric_columns_right_and_escapes_control_characters():
    rows = [["group", "rate", "note"], ["a\tb", "0.5", ""], ["c", "10.25", "small"]]
    assert format_table(rows, [1]) == [
        "group   rate  note",
        "a\\tb     0.5",
        "c      10.25  small",
    ]


def test_wide_table_repeats_the_first_column_and_keeps_trailing_text_together():
    rows = [["name", *(letter * 28 for letter in "abcd"), "x" * 30, "y" * 40]]
    blocks = format_wide_table(rows, range(1, 5))
    assert [[cell[0] for cell in line.split()] for (line,) in blocks] == [
        list("nabc"),
        list("nd"),
        list("nxy"),
    ]
    assert max(len(line) for (line,) in blocks) <= PAGE_WIDTH


def test_frame_matches_pandas():
    cells = pd.DataFrame({"people": ["1,200", "35"], "b": ["0.123", "-"]}, ["first", "x"])
    assert format_frame(cells) == cells.to_string().splitlines()


def test_json_is_strictly_valid():
    date = datetime.date(2020, 1, 2)
    document = {"values": (np.int64(3), np.float32("nan"), np.inf, np.True_), "keys": {date: date}}
    assert json.loads(format_json(document)) == {
        "values": [3, None, None, True],
        "keys": {"2020-01-02": "2020-01-02"},
    }
