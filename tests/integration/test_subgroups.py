"""Compare subgroup parity with the model that enumerates all subgroups."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from models import classification as textbook
from models.subgroups import iterate_subgroups, require_subgroup_parity

OVER = ["a", "b", "c", "d"]


def generate_people(seed, size=400):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.integers([2, 2, 2, 3], size=(size, 4)), columns=OVER)
    probability = (
        0.1 + 0.3 * (people["a"] ^ people["b"]) + 0.05 * people["d"] + 0.5 * rng.random(size)
    )
    return people.assign(
        score=probability.round(1), label=rng.binomial(1, probability), n=rng.integers(1, 4, size)
    )


def test_gerrymandered_rule_is_found_and_repaired():
    # Each race and each sex is half qualified, but two of the intersections are not at all.
    rows = [
        (race, sex, score + 0.5 * ((race == "blue") == (sex == "man")))
        for race, sex, score in product(["blue", "green"], ["man", "woman"], [0.1, 0.4] * 25)
    ]
    people, over = pd.DataFrame(rows, columns=["race", "sex", "score"]), ["race", "sex"]
    marginal = [fo.demographic_parity(column) for column in over]
    spec = fo.Spec(fo.Classification("score", uses=over), maximize=fo.accuracy, require=marginal)

    def find_worst_subgroups(solution):
        return fo.worst_subgroups(
            fo.selection_rate, people, solution.probabilities, over=over, top=4
        )

    gerrymandered = fo.solve(spec, people)
    actual = find_worst_subgroups(gerrymandered)
    for column in over:
        marginal_rates = gerrymandered.probabilities[1].groupby(people[column]).mean()
        assert marginal_rates.tolist() == pytest.approx([0.5, 0.5])
    assert set(actual.index[actual["value"] == 0]) == {("blue", "woman"), ("green", "man")}
    assert actual["difference"].abs().tolist() == pytest.approx([0.5] * 4)

    repaired = fo.solve(spec.requiring([fo.subgroup_parity(fo.selection_rate, over)]), people)
    rates = repaired.probabilities[1].groupby([people["race"], people["sex"]]).mean()
    assert rates.tolist() == pytest.approx([0.5] * 4)
    assert find_worst_subgroups(repaired)["difference"].abs().max() < 1e-8


@pytest.mark.parametrize(
    ("name", "depth", "within", "min_size", "count", "randomize"),
    [
        ("selection_rate", 1, 0, 30, None, True),
        ("selection_rate", 2, 0.05, 30, None, True),
        ("selection_rate", 3, 0.02, 40, None, True),
        ("false_positive_rate", 3, 0.03, 70, "n", True),
        ("true_positive_rate", 2, 0, 1, "n", True),
        ("accuracy", 2, 0.04, 30, None, True),
        ("selection_rate", 2, 0.15, 30, None, False),
    ],
)
def test_optimum_equals_the_textbook_models(name, depth, within, min_size, count, randomize):
    people, uses = generate_people(depth), ["a", "b", "d"]
    model = textbook.Classification(people, "score", "label", uses, count, randomize=randomize)
    model.maximize(model.mean(textbook.ACCURACY))
    require_subgroup_parity(model, getattr(textbook, name.upper()), OVER, depth, within, min_size)
    require = [fo.subgroup_parity(getattr(fo, name), OVER, depth, within, min_size)]
    decision = fo.Classification("score", "label", uses)
    spec = fo.Spec(decision, maximize=fo.accuracy, require=require, randomize=randomize)
    solution = fo.solve(spec, people, count=count)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(model.solve(), abs=1e-7)


@pytest.mark.parametrize(("depth", "min_size"), [(1, 1), (2, 70), (3, 35)])
def test_search_ranks_every_large_subgroup(depth, min_size):
    people = generate_people(0)
    large = [rows for rows in iterate_subgroups(people, OVER, depth) if len(rows) >= min_size]
    gaps = [abs(rows["score"].mean() - people["score"].mean()) for rows in large]
    actual = fo.worst_subgroups(
        fo.selection_rate,
        people,
        people["score"],
        over=OVER,
        depth=depth,
        min_size=min_size,
        top=999,
    )
    assert actual["difference"].abs().tolist() == pytest.approx(sorted(gaps, reverse=True))
    for key, row in actual.iterrows():
        fixed = pd.Series(key, OVER).dropna()
        members = people[(people[fixed.index] == fixed).all(axis="columns")]
        assert (row["people"], row["value"]) == pytest.approx(
            (len(members), members["score"].mean())
        )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"measure": fo.precision}, fo.SpecError, "linear"),
        ({"measure": fo.count()}, fo.SpecError, "total"),
        ({"depth": 0}, fo.SpecError, "depth="),
        ({"within": -0.1}, fo.SpecError, "within="),
        ({"over": list("abcdefghijklmnopqrstuvwxyz"), "depth": 4}, fo.SpecError, "combinations"),
        ({"over": ["a", "height"]}, fo.DataError, "height"),
        ({"min_size": 1000}, fo.DataError, "min_size="),
    ],
)
def test_invalid_input_is_rejected(options, error, message):
    people, options = generate_people(0), {"measure": fo.selection_rate, "over": OVER} | options
    with pytest.raises(error, match=message):
        fo.check([fo.subgroup_parity(**options)], people, people["score"])
