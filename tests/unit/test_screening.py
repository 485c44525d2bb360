"""Screening avoids a full sort and must not change the optimum."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.families.thresholds import candidates, screening

SHAPES = {
    "plain": lambda evidence: evidence,
    "reversed": lambda evidence: -evidence,
    "wavy": lambda evidence: evidence + np.sin(5 * evidence),
    "rounded": lambda evidence: evidence.round(3),
    "far from zero": lambda evidence: 1e6 + evidence,
    "skewed": np.exp,
}
SPECS = [
    (fo.accuracy, fo.equalized_odds("group")),
    (fo.accuracy, fo.demographic_parity("group", within=0.03)),
    (fo.error_rate, fo.selection_rate.equals(0.4)),
]


def generate_people(shape):
    rng = np.random.default_rng(0)
    group, label = rng.integers(2, size=(2, 60_000))
    evidence = rng.normal((1 + group / 2) * label)
    people = pd.DataFrame({"group": group, "label": label, "score": SHAPES[shape](evidence)})
    return people.assign(weight=rng.lognormal(size=len(people)))


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("shape", SHAPES)
def test_screening_preserves_the_optimum(shape, weight, monkeypatch):
    people, decision, was_screened = (
        generate_people(shape),
        fo.Classification("score", "label", "group"),
        [],
    )

    def solve_optima():
        specs = (
            fo.Spec(decision, maximize=objective, require=[requirement])
            for objective, requirement in SPECS
        )
        solutions = [fo.solve(spec, people, weight=weight) for spec in specs]
        assert {solution.status for solution in solutions} == {"optimal"}
        return [solution.objective for solution in solutions]

    def record_screening(*arguments):
        was_screened.append(screening.screen_rows(*arguments))
        return was_screened[-1]

    monkeypatch.setattr(candidates, "screen_rows", record_screening)
    actual = solve_optima()
    assert all(was_screened) or shape == "skewed"
    monkeypatch.setattr(candidates, "screen_rows", lambda *_: None)
    assert actual == pytest.approx(solve_optima(), abs=1e-9)


def test_counts_give_the_rule_of_their_rows():
    people = generate_people("rounded").drop(columns="weight")
    decision = fo.Classification("score", "label", "group")
    spec = fo.Spec(decision, maximize=fo.accuracy, require=[fo.equalized_odds("group")])
    counted = fo.solve(spec, people.value_counts().reset_index(), count="count")
    assert repr(counted.rule) == repr(fo.solve(spec, people).rule)
