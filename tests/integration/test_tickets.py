"""Weighted lotteries, against water-filling by hand."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

POOL = pd.DataFrame({"tickets": [1, 1, 3, 3, 20], "area": ["a", "b", "a", "b", "b"]})
CAPPED_CHANCES = [1 / 8, 1 / 8, 3 / 8, 3 / 8, 1]


def solve_lottery(objective, require=(), pool=POOL):
    spec = fo.Spec(fo.Selection(2, tickets="tickets"), maximize=objective, require=require)
    return fo.solve(spec, pool)


@pytest.mark.parametrize("welfare", [fo.leximin, fo.nash])
@pytest.mark.parametrize("measure", [fo.chance, fo.chance_per_ticket])
@pytest.mark.parametrize(
    ("require", "expected"),
    [
        ((), CAPPED_CHANCES),
        (fo.count().by("area") <= 1, [1 / 4, 1 / 24, 3 / 4, 3 / 24, 20 / 24]),
    ],
)
def test_chances_are_proportional_within_the_limits(welfare, measure, require, expected):
    solution = solve_lottery(welfare(measure), require)
    assert solution.status == "optimal"
    assert solution.probabilities[True].tolist() == pytest.approx(expected, abs=1e-6)


def test_maximin_is_the_least_chance_per_ticket():
    assert solve_lottery(fo.chance_per_ticket.min()).objective == pytest.approx(1 / 20)


def test_unused_or_invalid_tickets_are_rejected():
    with pytest.raises(fo.SpecError, match=r"chance_per_ticket\.min"):
        solve_lottery(fo.chance.min())
    with pytest.raises(fo.DataError, match="must be positive"):
        solve_lottery(fo.leximin(fo.chance), pool=POOL.assign(tickets=[0, 1, 1, 1, 1]))
    with pytest.raises(fo.SpecError, match="needs a column of tickets"):
        fo.solve(fo.Spec(fo.Selection(2), maximize=fo.chance_per_ticket.min()), POOL)


def test_command_weights_the_lottery(tmp_path):
    POOL.to_csv(path := tmp_path / "pool.csv", index=False)
    arguments = ["select", str(path), "--size", "2", "--tickets", "tickets", "--json"]
    chances = json.loads(CliRunner().invoke(main, arguments).stdout)["chances"]
    assert list(chances.values()) == pytest.approx(CAPPED_CHANCES)
