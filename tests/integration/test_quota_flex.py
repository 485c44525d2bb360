"""`min_flex` and `max_flex` bound the repair of infeasible quotas."""

import io

import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

POOL = pd.DataFrame({"sex": [*"FFFFMMMM"], "age": ["old"] * 4 + ["young"] * 3 + ["old"]})
QUOTAS = """category,name,min,max,min_flex,max_flex
sex,F,2,2,0,4
sex,M,2,2,0,4
age,young,3,4,3,4
age,old,0,1,0,1
"""


def get_infeasibility(quota_text):
    require = fo.quotas(pd.read_csv(io.StringIO(quota_text)))
    spec = fo.Spec(fo.Selection(size=4), maximize=fo.leximin(fo.chance), require=require)
    with pytest.raises(fo.Infeasible) as raised:
        fo.solve(spec, POOL)
    return raised.value


@pytest.mark.parametrize("sex_bounds", [",0,4", ",1,3", ",,"])
def test_repair_keeps_frozen_quotas(sex_bounds):
    error = get_infeasibility(QUOTAS.replace(",0,4", sex_bounds))
    assert error.repairs == [{"sex = F": 1, "sex = M": 3}]


def test_no_repair_is_proposed_if_the_bounds_allow_none():
    error = get_infeasibility(QUOTAS.replace(",0,4", ",2,2"))
    assert error.repairs == []
    assert "within their min_flex and max_flex" in str(error)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [(",3,4", "'min_flex' is above 'min'"), (",0,1", "below 'max'"), (",0.5,4", "whole number")],
)
def test_invalid_bound_is_rejected(bounds, message):
    with pytest.raises(fo.DataError, match=message):
        fo.quotas(pd.read_csv(io.StringIO(QUOTAS.replace(",0,4", bounds))))


@pytest.mark.parametrize("sex_bounds", [",0,4", ",,"])
def test_command_keeps_frozen_quotas(tmp_path, monkeypatch, sex_bounds):
    monkeypatch.chdir(tmp_path)
    POOL.to_csv("pool.csv", index=False)
    (tmp_path / "quotas.csv").write_text(
        QUOTAS.replace(",0,4", sex_bounds).replace("min_flex", "Min flex")
    )
    result = CliRunner().invoke(main, "select pool.csv --size 4 --quotas quotas.csv")
    assert result.exit_code == 3
    assert result.stderr.split("The least change that works:")[1].strip() == (
        "move the limit of 'sex = F' from 2 to 1, and move the limit of 'sex = M' from 2 to 3"
    )
