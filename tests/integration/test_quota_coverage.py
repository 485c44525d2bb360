"""Values in the pool that have no quota."""

import pandas as pd
import pytest

import fairopt as fo


def solve_panel(extra_value, minimum_by_value):
    pool = pd.DataFrame({"group": [*minimum_by_value] * 3 + [extra_value]})
    rows = [("group", value, minimum, 3) for value, minimum in minimum_by_value.items()]
    require = fo.quotas(pd.DataFrame(rows, columns=["column", "value", "min", "max"]))
    return fo.solve(fo.Spec(fo.Selection(4), maximize=fo.chance.min(), require=require), pool)


@pytest.mark.parametrize("value", ["femal", "femlae", "Females", "female.", "F", "fe-male"])
def test_misspelling_cannot_escape_a_quota(value):
    with pytest.raises(fo.DataError, match="misspelling of 'female'"):
        solve_panel(value, {"female": 1, "male": 1})


@pytest.mark.parametrize(
    ("value", "other"),
    [
        ("male", "female"),
        ("northeast", "northwest"),
        ("zone A", "zone B"),
        ("18-24", "18-34"),
        ("unemployed", "employed"),
        ("A-", "A"),
        (1, 2),
    ],
)
def test_distinct_value_without_a_quota_gets_a_note(value, other):
    solution = solve_panel(value, {other: 1, "rest": 1})
    assert solution.probabilities[True].iloc[-1] > 0
    assert any(f"no quota for {value!r}" in note for note in solution.notes)


def test_value_is_not_excluded_by_omission():
    with pytest.raises(fo.DataError, match="could never be selected"):
        solve_panel("other", {"female": 2, "male": 2})
    solution = solve_panel("other", {"female": 2, "male": 2, "other": 0})
    assert solution.probabilities[True].iloc[-1] == 0
