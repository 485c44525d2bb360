"""A solution names the columns that its outcome depends on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.cli.main import main

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "score": RNG.random(60).round(2),
        "bid": RNG.random(60).round(2),
        "race": ["a", "b"] * 30,
        "label": RNG.integers(2, size=60),
        "unused": range(60),
    }
)
PARITY = fo.demographic_parity("race", within=0.05)
LEARNER = fo.Classification(learner=LogisticRegression(), label="label", features=["score", "bid"])
SLOT = fo.SingleSlot({"job": "score", "loan": "bid"}, uses="race")
CASES = {
    "selection": (fo.Selection(10, "score"), fo.total_value, [PARITY], {"race", "score"}),
    "blind": (fo.Classification("score", "label"), fo.accuracy, [PARITY], {"score"}),
    "aware": (
        fo.Classification("score", "label", "race"),
        fo.accuracy,
        [PARITY],
        {"race", "score"},
    ),
    "learner": (LEARNER, fo.accuracy, [PARITY], {"score", "bid"}),
    "regression": (fo.Regression("score", "bid", grid=5), -fo.squared_loss, [], {"score"}),
    "slot": (SLOT, fo.total_value, [PARITY], {"race", "score", "bid"}),
    "lookup": (
        SLOT,
        fo.total_value,
        [PARITY, fo.individual_fairness("score")],
        {"race", "score", "bid"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_printout_and_saved_record_name_the_columns(name, tmp_path):
    decision, objective, require, expected = CASES[name]
    solution = fo.solve(fo.Spec(decision, maximize=objective, require=require), PEOPLE)
    (sentence,) = [line for line in str(solution).splitlines() if "depends on" in line]
    assert {column for column in PEOPLE if repr(column) in sentence} == expected
    solution.save(tmp_path / "saved.json")
    assert set(fo.load(tmp_path / "saved.json").about["depends_on"]) == expected


def test_division_depends_on_its_items():
    values = {"Ada": {"car": 2, "ring": 1}, "Ben": {"car": 1, "ring": 2}}
    solution = fo.solve(fo.Spec(fo.Division(rent=2), maximize=fo.utility.min()), values)
    assert solution.depends_on == ["car", "ring"]


def test_printout_truncates_a_long_list_of_items():
    values = pd.DataFrame(np.arange(240).reshape(2, 120)).add_prefix("item")
    solution = fo.solve(fo.Spec(fo.Division(), maximize=fo.total_value), values)
    sentence = solution.describe_scope()[0]
    assert sentence.startswith("The outcome depends on 120 columns: 'item0', ")
    assert sentence.endswith(" and 113 more.")
    assert len(solution.depends_on) == 120


def test_command_and_report_name_the_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PEOPLE.assign(unused=[f"p{index}" for index in range(60)]).to_csv("pool.csv", index=False)
    Path("quotas.csv").write_text("column,value,min,max\nrace,a,2,2\nrace,b,2,2\n")
    command = "select pool.csv --size 4 --quotas quotas.csv --merit score --id unused"
    text = CliRunner().invoke(main, f"{command} --report out.html").stdout
    assert "depends on the columns 'race', 'score'." in text
    assert "outcome depends on the columns" in Path("out.html").read_text()
    assert json.loads(CliRunner().invoke(main, f"{command} --json").stdout)["depends_on"] == [
        "race",
        "score",
    ]
