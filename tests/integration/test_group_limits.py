"""Limits per group from a mapping, against one filtered requirement per group."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.reporting.descriptions import describe_requirement

POOL = pd.DataFrame(
    {
        "site": ["north"] * 4 + ["south"] * 3 + ["east"] * 2,
        "sex": list("fmfmfmfmf"),
        "merit": [9, 8, 7, 6, 5, 4, 3, 2, 1],
    }
)
SITE_COUNT = fo.count().by("site")


def solve_selection(require, size=4, **options):
    decision = fo.Selection(size, "merit")
    return fo.solve(fo.Spec(decision, maximize=fo.total_value, require=require, **options), POOL)


def create_scores(row_count=600):
    generator = np.random.default_rng(0)
    score = generator.random(row_count).round(2)
    label = generator.random(row_count) < score
    return pd.DataFrame({"g": generator.choice(list("abc"), row_count), "s": score, "y": label})


def create_classification(require):
    return fo.Spec(fo.Classification("s", "y", uses="g"), maximize=fo.accuracy, require=require)


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        (SITE_COUNT <= {"north": 1, "south": 2}, 9 + 5 + 4 + 2),
        (pd.Series([1, 1, 2], ["north", "north", "south"]) >= SITE_COUNT, 9 + 5 + 4 + 2),
        (pd.Series({"north": 1}) >= SITE_COUNT, 9 + 5 + 4 + 3),
        (SITE_COUNT >= {"east": 2}, 9 + 8 + 2 + 1),
        (SITE_COUNT.between(1, {"north": 1}), 9 + 5 + 4 + 2),
        (SITE_COUNT.between({"east": 1}, {"north": 2}), 9 + 8 + 5 + 2),
        (SITE_COUNT.equals({"south": 3}), 9 + 5 + 4 + 3),
        (fo.count().by("site", "sex") <= {("north", "f"): 0}, 8 + 6 + 5 + 4),
        (fo.relax_to_expectation(SITE_COUNT <= {"north": 3.5}), 9 + 8 + 7 + 3 + 2.5),
        (fo.chance.by("site") <= {"north": 0.5}, 15 + 5 + 4),
    ],
)
def test_selection_optimum(requirement, expected):
    solution = solve_selection(pickle.loads(pickle.dumps(requirement)))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected))
    assert solution.check(POOL)["holds"].all()


def test_count_limits_hold_in_every_draw():
    limits = {"north": 1, "south": 1}
    spec = fo.Spec(fo.Selection(3), maximize=fo.leximin(fo.chance), require=limits >= SITE_COUNT)
    solution = fo.solve(spec, POOL)
    assert solution.objective == pytest.approx(0.25)
    for _, outcome in solution.lottery:
        assert outcome[True].groupby(POOL["site"]).sum().tolist() == [1, 1, 1]


@pytest.mark.parametrize("measure", [fo.true_positive_rate, fo.precision])
def test_classification_equals_filtered_requirements(measure):
    data, limits = create_scores(), {"a": 0.9, "c": 0.85}
    expected = fo.solve(
        create_classification([measure.where(g=g) >= limit for g, limit in limits.items()]), data
    )
    solution = fo.solve(create_classification(measure.by("g") >= limits), data)
    assert solution.objective == pytest.approx(expected.objective)
    assert "limit given for it" in describe_requirement(*solution.spec.require.values())


def test_confidence_tightens_each_limit():
    data, rate = create_scores(5000), fo.selection_rate.by("g")
    solution = fo.solve(create_classification(rate <= {"a": 0.2, "b": 0.4}), data, confidence=0.9)
    rates = solution.measure(rate, data)
    assert rates["a"] < 0.195 < rates["b"] < 0.395 < rates["c"]


def test_agents_with_different_limits_are_not_interchangeable():
    values = pd.DataFrame(1.0, ["Ann", "Bo", "Cy"], list("wxyz"))
    spec = fo.Spec(fo.Division(), maximize=fo.leximin(fo.utility), require=fo.utility >= {"Ann": 3})
    assert fo.solve(spec, values).probabilities.sum(axis=1).tolist() == pytest.approx([3, 0.5, 0.5])


def test_repair_changes_only_the_groups_that_need_it():
    limits = {"north": 5, "south": 1, "east": 3}
    with pytest.raises(fo.Infeasible, match=r"from 5 to 4 \(for north\)") as error:
        solve_selection({"sites": limits <= SITE_COUNT}, size=8)
    assert error.value.repairs == [{"sites": {"north": 4, "east": 2}}]


def test_limits_compile_to_one_row_per_listed_group():
    spec = fo.Spec(fo.Selection(4, "merit"), maximize=fo.total_value)
    limited = spec.requiring(SITE_COUNT <= {"north": 1, "south": 2})
    assert fo.to_pyomo(limited, POOL).nconstraints() == fo.to_pyomo(spec, POOL).nconstraints() + 2


def test_long_mapping_is_abbreviated():
    requirement = dict.fromkeys(range(400), 2) >= SITE_COUNT
    assert str(requirement) == "count().by('site') <= {0: 2, 1: 2, and 398 more}"


@pytest.mark.parametrize(
    ("create_requirement", "message"),
    [
        (lambda: SITE_COUNT <= {"nroth": 1}, "Did you mean 'north'"),
        (lambda: SITE_COUNT <= {"north": 1.5}, "fractional limit"),
        (lambda: SITE_COUNT <= {}, "empty"),
        (lambda: {"north": np.nan} >= SITE_COUNT, "for the group 'north'"),
        (lambda: pd.Series([1, 2], ["north", "north"]) >= SITE_COUNT, "limits 1 and 2"),
        (lambda: SITE_COUNT.between({"north": 3}, 2), "above its upper limit"),
        (lambda: fo.count() <= {"north": 1}, "needs the column"),
        (lambda: fo.chance <= {0: 1}, "needs the column"),
        (lambda: fo.count().by("site", "sex") <= {"north": 1}, "tuple of 2 values"),
    ],
)
def test_invalid_limits_are_rejected(create_requirement, message):
    with pytest.raises((fo.SpecError, fo.DataError), match=message):
        solve_selection(create_requirement())


def test_many_groups_match_the_greedy_optimum():
    generator = np.random.default_rng(0)
    pool = pd.DataFrame({"house": np.arange(6000) // 2, "merit": generator.integers(0, 999, 6000)})
    limits = pd.Series(generator.integers(0, 3, 3000))
    ranks = pool.groupby("house")["merit"].rank(method="first", ascending=False)
    expected = pool["merit"][ranks <= pool["house"].map(limits)].nlargest(100).sum()
    require = fo.count().by("house") <= limits
    spec = fo.Spec(fo.Selection(100, "merit"), maximize=fo.total_value, require=require)
    assert fo.solve(spec, pool).objective == pytest.approx(expected)
