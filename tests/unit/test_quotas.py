"""Tables of quotas as requirements."""

import io

import pandas as pd
import pytest

import fairopt as fo

POOL = pd.DataFrame({"gender": list("FFMMMM"), "band": [1, 2, 1, 2, 1, 2]})


def parse_table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.parametrize(
    "header",
    [
        "column,value,min,max",
        "Category,Feature,MIN,Max",
        "category,name,min, max ",
        "feature,value,min,max",
    ],
)
def test_each_row_holds_in_every_panel(header):
    quotas = fo.quotas(parse_table(f"{header}\ngender,F,1,1\ngender,M,0,5.0\n"))
    assert list(quotas) == ["gender = F", "gender = M"]
    spec = fo.Spec(fo.Selection(size=2), maximize=fo.leximin(fo.chance), require=quotas)
    solution = fo.solve(spec, POOL)
    assert solution.probabilities[True].tolist() == pytest.approx([1 / 2] * 2 + [1 / 4] * 4)
    assert {panel[True].iloc[:2].sum() for _, panel in solution.lottery} == {1}


def test_values_may_be_numbers_and_headings_in_any_order():
    quotas = fo.quotas(parse_table("max,min,note,value,column\n2,2,why,1,band\n"))
    spec = fo.Spec(fo.Selection(size=2), maximize=fo.leximin(fo.chance), require=quotas)
    assert fo.solve(spec, POOL).probabilities[True].tolist() == pytest.approx([2 / 3, 0] * 3)


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("gender,M,3,2", "'min' is above 'max'"),
        ("gender,M,0.5,2", "'min' is not a whole number"),
        ("gender,M,-1,2", "'min' is not a whole number"),
        ("gender,M,1,", "'max' has missing values"),
        ("gender,M,1,inf", "'max' has infinite values"),
        ("gender,M,one,2", "'one', which is not a number"),
        ("gender, ,1,2", "'value' has missing values"),
        (",M,1,2", "'column' has missing values"),
        ("Gender,f ,0,2", "repeats the quota"),
    ],
)
def test_one_invalid_row_rejects_the_table(row, expected_message):
    with pytest.raises(fo.DataError, match=f"{expected_message}.*first at index 1"):
        fo.quotas(parse_table(f"column,value,min,max\ngender,F,1,1\n{row}\n"))


@pytest.mark.parametrize(
    ("quotas", "expected_message"),
    [
        (parse_table("column,value,min\ngender,F,1"), "no column 'max'"),
        (parse_table("feature,min,max\nF,1,1"), "no column 'value'"),
        (parse_table("column,value,min,Min,max\ngender,F,1,2,2"), "several columns 'min'"),
        (parse_table("column,value,min,max"), "no rows"),
        ("quotas.csv", "must be a pandas DataFrame"),
    ],
)
def test_table_of_another_shape_is_rejected(quotas, expected_message):
    with pytest.raises(fo.DataError, match=expected_message):
        fo.quotas(quotas)
