"""Lexicographic objectives, against enumeration and against stages solved one by one."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.engine import optimization
from fairopt.sklearn import FairClassifier

POOL = pd.DataFrame({"merit": [3, 3, 3, 2, 1], "cost": [5, 4, 4, 1, 0]})
SELECTION = fo.Spec(fo.Selection(1, "merit"), maximize=[fo.total_value, -fo.total("cost")])

# Each objective with a sort key over (utilities, number of items of the first agent).
DIVISION_OBJECTIVES = [
    (fo.total_value, lambda utilities, _: sum(utilities)),
    (fo.utility.min(), lambda utilities, _: min(utilities)),
    (fo.leximin(fo.utility), lambda utilities, _: sorted(utilities)),
    (
        fo.nash(fo.utility),
        lambda utilities, _: (np.count_nonzero(utilities), math.prod(filter(None, utilities))),
    ),
    (fo.count().where(agent=0), lambda _, count: count),
    (fo.utility.where(agent=1).sum(), lambda utilities, _: utilities[1]),
]


def create_scores(row_count=400):
    generator = np.random.default_rng(1)
    score = generator.random(row_count).round(1)
    label = generator.random(row_count) < score
    return pd.DataFrame({"g": generator.choice(list("ab"), row_count), "s": score, "y": label})


@pytest.mark.parametrize("seed", range(36))
def test_division_matches_enumeration(seed):
    generator = np.random.default_rng(seed)
    values = generator.integers(0, 4, (3, generator.integers(2, 6)))
    indices = [seed % 6, *generator.permutation(6)[:2]]
    objectives, keys = zip(*(DIVISION_OBJECTIVES[index] for index in indices), strict=True)

    def compute_keys(owners):
        utilities = [int(values[agent] @ np.equal(owners, agent)) for agent in range(3)]
        return [key(utilities, list(owners).count(0)) for key in keys]

    expected = max(map(compute_keys, itertools.product(range(3), repeat=values.shape[1])))
    spec = fo.Spec(fo.Division(), maximize=objectives, randomize=False)
    solution = fo.solve(spec, pd.DataFrame(values).rename(columns=str))
    assert solution.status == "optimal"
    assert compute_keys(solution.probabilities.to_numpy().argmax(axis=0)) == expected


def test_selection_keeps_the_first_optimum_and_shares_the_ties():
    solution = fo.solve(pickle.loads(pickle.dumps(SELECTION)), POOL)
    assert (solution.status, solution.objective, solution.objectives) == ("optimal", 3, [3, -4])
    assert solution.probabilities[True].tolist() == [0, 0.5, 0.5, 0, 0]
    assert "total_value = 3, then -total('cost') = -4" in str(solution)
    assert solution.policy.about["objectives"] == [3, -4]


@pytest.mark.parametrize("welfare", [fo.leximin, fo.nash])
def test_welfare_of_a_lottery_before_and_after_a_total(welfare):
    decision = fo.Selection(1, "merit")
    last = fo.solve(fo.Spec(decision, maximize=[fo.total_value, welfare(fo.chance)]), POOL)
    first = fo.solve(fo.Spec(decision, maximize=[welfare(fo.chance), fo.total_value]), POOL)
    assert first.status == last.status == "optimal"
    assert last.probabilities[True].tolist() == pytest.approx([1 / 3] * 3 + [0] * 2, abs=1e-6)
    assert first.objectives == pytest.approx([0.2, 2.4], abs=1e-6)


@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize("first", [fo.false_negative_rate, fo.selection_rate.by("g").gap()])
def test_classification_equals_separate_stages(first, randomize):
    data, decision = create_scores(), fo.Classification("s", "y", uses="g")
    optimum = fo.solve(fo.Spec(decision, minimize=first, randomize=randomize), data).objective
    second = fo.Spec(
        decision, minimize=fo.error_rate, require=first <= optimum, randomize=randomize
    )
    spec = fo.Spec(decision, minimize=[first, fo.error_rate], randomize=randomize)
    solution = fo.solve(spec, data)
    assert solution.status == "optimal"
    assert solution.objectives == pytest.approx([optimum, fo.solve(second, data).objective])


def test_deterministic_nash_classifier_has_each_groups_best_accuracy():
    data, decision = create_scores(), fo.Classification("s", "y", uses="g")
    best_accuracies = [
        max(((rows["s"] >= threshold) == rows["y"]).mean() for threshold in rows["s"].unique())
        for _, rows in data.groupby("g")
    ]
    objectives = [fo.nash(fo.accuracy.by("g")), -fo.selection_rate]
    solution = fo.solve(fo.Spec(decision, maximize=objectives, randomize=False), data)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(math.sqrt(math.prod(best_accuracies)))


def test_timeout_in_a_later_stage_returns_the_last_verified_policy(monkeypatch):
    solve_with_fallback = optimization.solve_with_fallback

    def solve_first_stage_only(spec, *arguments):
        if spec.require:
            raise fo.TimeLimit("timeout")
        return solve_with_fallback(spec, *arguments)

    monkeypatch.setattr(optimization, "solve_with_fallback", solve_first_stage_only)
    solution = fo.solve(SELECTION, POOL)
    assert (solution.status, solution.objective, solution.bound) == ("feasible", 3, None)
    assert "Objectives proved optimal, in order: 1 of 2." in solution.notes


def test_analyses_report_the_first_objective():
    data, decision = create_scores(), fo.Classification("s", "y", uses="g")
    single = fo.Spec(decision, maximize=fo.accuracy)
    several = fo.Spec(decision, maximize=[fo.accuracy, -fo.selection_rate])
    for analyze in (fo.compare, fo.frontier):
        tables = [analyze(spec, data, fo.demographic_parity("g")) for spec in (single, several)]
        assert tables[1]["objective"].min() == pytest.approx(tables[0]["objective"].min())
    guaranteed = fo.solve(several.requiring(fo.selection_rate <= 0.5), data, confidence=0.9)
    assert guaranteed.objectives[1] == pytest.approx(-guaranteed.measure(fo.selection_rate, data))


def test_estimator_pickle_keeps_all_objectives():
    data = create_scores()
    model = FairClassifier(LogisticRegression(), maximize=[fo.accuracy, -fo.selection_rate])
    model.fit(data[["s"]], data["y"])
    objectives = pickle.loads(pickle.dumps(model)).solution_.objectives
    assert len(objectives) == 2
    assert objectives == model.solution_.objectives


def test_invalid_lists_are_rejected():
    with pytest.raises(fo.SpecError, match="a program per objective"):
        fo.to_pyomo(SELECTION, POOL)
    with pytest.raises(fo.SpecError, match="empty"):
        fo.Spec(fo.Selection(), maximize=[])
    with pytest.raises(fo.SpecError, match="not a convex problem"):
        fo.Spec(fo.Selection(), maximize=[fo.count(), fo.chance.max()])
