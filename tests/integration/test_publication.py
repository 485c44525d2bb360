"""The published lottery, and the writer of CSV files."""

import csv

import pandas as pd
import pytest

import fairopt as fo
from fairopt.io.csv_writer import write_csv
from tests.support.redraw import redraw_division, redraw_panel


def write_and_read_lottery(solution, directory):
    fo.write_lottery(solution, directory / "lottery.csv")
    with open(directory / "lottery.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_panel_draw_is_reproducible_from_the_published_lottery(tmp_path):
    pool = pd.DataFrame({"side": list("aabbbbb")}, index=["Zoë", "a,b", 'c"d', *"wxyz"])
    quota = fo.always(fo.count().where(side="a").equals(1))
    spec = fo.Spec(fo.Selection(size=3), maximize=fo.leximin(fo.chance), require=quota)
    solution = fo.solve(spec, pool)
    rows = write_and_read_lottery(solution, tmp_path)
    assert [float(row["probability"]) for row in rows] == [p for p, _ in solution.lottery]
    for seed in range(100):
        panel = pool.index[solution.draw(seed)[True] == 1]
        assert redraw_panel(tmp_path / "lottery.csv", seed) == set(panel)


def test_division_draw_is_reproducible_from_the_published_lottery(tmp_path):
    values = {"Ann": {"car": 5}, "Bo": {"car": 5}}
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.envy_free())
    solution = fo.solve(spec, values)
    rows = write_and_read_lottery(solution, tmp_path)
    assert sorted((row["Ann"], row["Bo"]) for row in rows) == [("", "car"), ("car", "")]
    for seed in range(20):
        bundles, _ = redraw_division(tmp_path / "lottery.csv", seed)
        assert bundles[solution.draw(seed)["car"].idxmax()] == "car"


def test_shares_and_payments_are_published(tmp_path):
    values = {"Ann": {"cash": 3}, "Bo": {"cash": 1}}
    spec = fo.Spec(fo.Division(divisible=["cash"]), maximize=fo.utility.min(), randomize=False)
    (row,) = write_and_read_lottery(fo.solve(spec, values), tmp_path)
    assert (row["Ann"], row["Bo"]) == ("cash (0.25)", "cash (0.75)")

    rooms = {"Ann": {"big": 8, "small": 2}, "Bo": {"big": 6, "small": 4}}
    spec = fo.Spec(fo.Division(rent=10), maximize=fo.utility.min(), require=fo.envy_free())
    (row,) = write_and_read_lottery(fo.solve(spec, rooms), tmp_path)
    assert (row["Ann"], float(row["Ann pays"])) == ("big", pytest.approx(7))


def test_rule_has_no_lottery_to_write(tmp_path):
    spec = fo.Spec(fo.Classification(score="score"), maximize=fo.accuracy)
    with pytest.raises(fo.SpecError, match="only a Selection or a Division"):
        write_and_read_lottery(fo.solve(spec, pd.DataFrame({"score": [0.2, 0.9]})), tmp_path)


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=1+1", "'=1+1"),
        (" @home", "' @home"),
        ("+44 20", "'+44 20"),
        ("-x", "'-x"),
        ("a;=1+1", "a;=1+1"),
        ("18-34", "18-34"),
        (-0.1, "-0.1"),
        (pd.Series([1 / 3]).iloc[0], repr(1 / 3)),
    ],
)
@pytest.mark.filterwarnings("ignore:escaped 1 cell")
def test_formulas_are_escaped(cell, written, tmp_path):
    write_csv(tmp_path / "out.csv", [[cell]])
    assert (tmp_path / "out.csv").read_text() == written + "\n"


def test_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv(path, ([1 / n] for n in (1, 0)))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(OSError, match="directory or a device"):
        write_csv(tmp_path, [])
