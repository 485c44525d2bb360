"""Test `fo.check` on allocations that users propose."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fairopt as fo

VALUES = pd.DataFrame({"car": [6, 8], "piano": [4, 6], "rug": [3, 1]}, index=["Ben", "Ada"])
DIVISION = fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.envy_free())
POOL = pd.DataFrame(
    {"sex": list("FFMM"), "merit": [1, 2, 4, 8]}, index=pd.Index(list("abcd"), name="id")
)
SELECTION = fo.Spec(
    fo.Selection(size=2), maximize=fo.total("merit"), require={"mix": fo.count().by("sex") <= 1}
)


def list_failures(table):
    return table.query("not holds")[["value", "sense", "limit"]].T.to_dict("list")


@pytest.mark.parametrize(
    "proposal",
    [
        {"Ada": "car", "Ben": ["rug", "piano"]},
        {"Ada": {"car": 1}, "Ben": {"rug", "piano"}},
        pd.DataFrame({"agent": ["Ben", "Ada", "Ben"], "item": ["rug", "car", "piano"]}),
        pl.DataFrame({"agent": ["Ben", "Ada", "Ben"], "item": ["rug", "car", "piano"], "share": 1}),
        pd.DataFrame({"rug": [0, 1], "car": [1, None], "piano": [False, True]}, ["Ada", "Ben"]),
    ],
)
def test_every_form_of_a_division_gives_the_same_table(proposal):
    table = fo.check(DIVISION, VALUES, proposal)
    assert table["value"].to_dict() == {"envy-free": 0, "maximize total_value": 15}
    assert table["holds"].all()


def test_verdicts_match_the_definitions_on_every_allocation():
    values = VALUES.to_numpy()
    require = {"EF": fo.envy_free(), "EF1": fo.envy_free(up_to="one"), "PROP": fo.proportional()}
    for owners in map(np.array, product([0, 1], repeat=3)):
        proposal = {agent: VALUES.columns[owners == i] for i, agent in enumerate(VALUES.index)}
        pairs = [(values[i, owners == i].sum(), values[i, owners != i]) for i in (0, 1)]
        expected = {
            "EF": all(own >= other.sum() for own, other in pairs),
            "EF1": all(own >= other.sum() - other.max(initial=0) for own, other in pairs),
            "PROP": all(2 * own >= own + other.sum() for own, other in pairs),
        }
        table = fo.check(require, VALUES, proposal, decision=fo.Division())
        assert table["holds"].to_dict() == expected


def test_violated_limits_of_a_division_are_failing_rows():
    decision = fo.Division(capacity=2, forbidden=[("Ben", "car")])
    proposal = {"Ada": ["car"], "Ben": ["car", "rug", "rug"]}
    assert list_failures(fo.check([], VALUES, proposal, decision=decision)) == {
        "copies of 'car'": [2, "<=", 1],
        "copies of 'piano'": [0, ">=", 1],
        "copies of 'rug'": [2, "<=", 1],
        "capacity of 'Ben'": [3, "<=", 2],
        "share of 'car' for 'Ben'": [1, "<=", 0],
        "share of 'rug' for 'Ben'": [2, "<=", 1],
    }


def test_payments_are_checked_against_the_rent():
    rooms = pd.DataFrame({"attic": [700, 500], "cellar": [300, 500]}, index=["Ada", "Ben"])
    spec = fo.Spec(
        fo.Division(capacity=(1, 1), rent=1000), maximize=fo.utility.min(), require=fo.envy_free()
    )
    table = fo.solve(spec, rooms).get_assignments()
    assert fo.check(spec, rooms, table)["holds"].all()
    failures = list_failures(fo.check(spec, rooms, table.assign(payment=[750, 300])))
    assert failures == {"rent": [1050, "<=", 1000], "envy-free": [50, "<=", 0]}


def test_fractions_of_whole_items_show_only_averages():
    shares = fo.solve(DIVISION, VALUES).probabilities
    assert fo.check(DIVISION, VALUES, shares).loc["envy-free", ["holds", "on_average"]].all()
    with pytest.raises(fo.SpecError, match="every draw"):
        fo.check(DIVISION.requiring(fo.envy_free(up_to="one")), VALUES, shares)


@pytest.mark.parametrize(
    "proposal",
    [
        ["d", "a"],
        {"a", "d"},
        pd.Series(["a", "d"]),
        [True, False, False, True],
        np.array([1, 0, 0, 1]),
        pd.Series([True, False, False, True], list("dcba")),
        POOL.loc[["d", "a"]],
        POOL.loc[["a", "d"]].reset_index(),
        "is_chosen",
    ],
)
def test_every_form_of_a_selection_gives_the_same_table(proposal):
    table = fo.check(SELECTION, POOL.assign(is_chosen=[True, False, False, True]), proposal)
    assert table["value"].tolist() == [1, 9]
    assert table["holds"].all()


def test_selection_of_the_wrong_size_fails():
    failures = list_failures(fo.check(SELECTION, POOL, ["a", "b", "c"]))
    assert failures == {"size": [3, "<=", 2], "mix": [2, "<=", 1]}


@pytest.mark.parametrize(
    ("spec", "data", "proposal", "message"),
    [
        (DIVISION, VALUES, {"Adda": []}, "no agent. Did you mean 'Ada'"),
        (DIVISION, VALUES, {"Ada": ["pianno"]}, "no item. Did you mean 'piano'"),
        (DIVISION, VALUES, {"Ada": {"car": -1}}, "negative"),
        (SELECTION, POOL, ["a", "e"], "'e', which is no index label"),
        (SELECTION, POOL, ["a", "a"], "more than once"),
        (SELECTION, POOL, [True, False], "2 Booleans for 4 rows"),
        (SELECTION, POOL.reset_index(), POOL.tail(2).reset_index(), "differ in 'id'"),
    ],
)
def test_invalid_proposal_is_an_error(spec, data, proposal, message):
    with pytest.raises(fo.DataError, match=message):
        fo.check(spec, data, proposal)
