"""Check seeded random problems against the textbook model and invariants of any optimum."""

from dataclasses import replace
from itertools import chain, product

import numpy as np
import pytest

import fairopt as fo
from tests.support.classification_problems import (
    LEAST_WORST_ERROR,
    MAXIMIZE_PROFIT,
    Limit,
    Parity,
    Problem,
    generate_classification_problem,
    generate_feasible_problem,
    generate_infeasible_problem,
    generate_scored_people,
)

TOLERANCE = 1e-6


def assert_solves_to(problem, optimum):
    """The optimum is reported and proven, and the rule attains it in the textbook model."""
    if optimum is None:
        with pytest.raises(fo.Infeasible):
            problem.solve()
        return
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, abs=TOLERANCE)
    assert solution.bound == pytest.approx(optimum, abs=TOLERANCE)

    probabilities = solution.probabilities[1].to_numpy()
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert problem.randomize or set(probabilities) <= {0, 1}
    np.testing.assert_allclose(
        solution.rule.probabilities(problem.people)[1], probabilities, atol=1e-12
    )

    model = problem.build_textbook_model()
    by_level = solution.probabilities[1].groupby(model.level.to_numpy())
    assert (by_level.nunique() == 1).all(), "equal scores in one cell were treated differently"
    objective, violation = model.evaluate(by_level.first())
    assert objective == pytest.approx(optimum, abs=TOLERANCE)
    assert violation < TOLERANCE


def solve_by_enumeration(problem):
    model = problem.build_textbook_model()
    thresholds_by_cell = [
        [[0] * rejected + [1] * (len(levels) - rejected) for rejected in range(len(levels) + 1)]
        for levels in model.levels_by_cell
    ]
    outcomes = [model.evaluate(list(chain(*rule))) for rule in product(*thresholds_by_cell)]
    objectives = [objective for objective, violation in outcomes if violation < 1e-9]
    return max(objectives, key=lambda value: problem.objective.sign * value, default=None)


@pytest.mark.parametrize("seed", range(60))
def test_small_problems_agree_with_the_textbook_model(seed):
    problem = generate_classification_problem(seed)
    assert_solves_to(problem, problem.solve_textbook_model())


@pytest.mark.parametrize("seed", range(100, 130))
def test_deterministic_rules_agree_with_enumeration(seed):
    problem = generate_classification_problem(seed, randomize=False)
    optimum = solve_by_enumeration(problem)
    assert problem.solve_textbook_model() == pytest.approx(optimum, abs=TOLERANCE)
    assert_solves_to(problem, optimum)


EQUALIZED_ODDS = {
    "tpr": Parity("true_positive_rate", 0.02),
    "fpr": Parity("false_positive_rate", 0.02),
}
FOUR_FIFTHS_ON_A_BUDGET = {
    "four fifths": Parity("selection_rate", 0.8, "ratio"),
    "budget": Limit("selection_rate", "<=", 0.35),
}
MANY_SCORES = {
    "sees the group": {"uses": ("group",), "require": EQUALIZED_ODDS},
    "weighted": {"uses": ("group",), "require": FOUR_FIFTHS_ON_A_BUDGET, "weight": "weight"},
    "no label": {"uses": ("group",), "require": EQUALIZED_ODDS, "label": None},
    "forced below the diagonal": {
        "uses": ("group",),
        "require": {"errors": Limit("error_rate", ">=", 0.52)},
    },
    "blind": {"require": {"parity": Parity("selection_rate", 0.1)}},
    "blind to one attribute": {
        "uses": ("group",),
        "require": {
            "by sex": Parity("true_positive_rate", 0.01, by=("sex",), given=("region",)),
            "precision": Limit("precision", ">=", 0.72),
        },
    },
    "blind, worst group": {"objective": LEAST_WORST_ERROR, "count": "copies"},
    "blind, infeasible": {
        "require": {"parity": Parity("selection_rate"), "floor": Limit("accuracy", ">=", 0.66)}
    },
    "per-row amounts": {
        "uses": ("group",),
        "objective": MAXIMIZE_PROFIT,
        "require": FOUR_FIFTHS_ON_A_BUDGET,
    },
}


@pytest.mark.parametrize("case", MANY_SCORES)
def test_thousands_of_distinct_scores_agree_with_the_textbook_model(case):
    problem = Problem(generate_scored_people(np.random.default_rng(1), 3300), **MANY_SCORES[case])
    assert_solves_to(problem, problem.solve_textbook_model())


# With seeds 1018, 1025 and 1068, HiGHS fails to prove that the first few columns are infeasible.
@pytest.mark.parametrize("seed", [*range(1000, 1006), 1018, 1025, 1068])
def test_random_specs_on_thousands_of_scores_agree_with_the_textbook_model(seed):
    people = generate_scored_people(np.random.default_rng(seed), 3000)
    problem = replace(generate_classification_problem(seed), people=people)
    assert_solves_to(problem, problem.solve_textbook_model())


@pytest.mark.parametrize("seed", range(200, 215))
def test_adding_a_requirement_never_improves_the_optimum(seed):
    problem = generate_feasible_problem(seed)
    names = list(problem.require)
    optima = [
        problem.objective.sign * problem.select_requirements(names[:kept]).solve().objective
        for kept in range(len(names) + 1)
    ]
    assert optima == pytest.approx(sorted(optima, reverse=True), abs=1e-7)


def assert_row_order_changes_nothing(problem):
    solution = problem.solve()
    shuffled = replace(problem, people=problem.people.sample(frac=1, random_state=0))
    shuffled_solution = shuffled.solve()
    assert shuffled_solution.objective == pytest.approx(solution.objective, abs=1e-9)
    assert shuffled_solution.probabilities.index.equals(shuffled.people.index)
    np.testing.assert_allclose(
        shuffled_solution.probabilities.sort_index(), solution.probabilities, atol=1e-7
    )


@pytest.mark.parametrize("seed", range(300, 315))
def test_result_is_independent_of_row_order(seed):
    assert_row_order_changes_nothing(generate_feasible_problem(seed))


@pytest.mark.parametrize("case", ["sees the group", "weighted", "blind", "per-row amounts"])
def test_result_is_independent_of_row_order_among_thousands_of_scores(case):
    people = generate_scored_people(np.random.default_rng(2), 6000)
    assert_row_order_changes_nothing(Problem(people, **MANY_SCORES[case]))


@pytest.mark.parametrize("seed", range(400, 415))
def test_counts_act_as_repeated_rows(seed):
    problem = generate_feasible_problem(seed)
    counted = replace(problem, count="copies", weight=None)
    while counted.solve_textbook_model() is None:
        counted = counted.select_requirements(list(counted.require)[:-1])
    people = problem.people
    rows = people.index.repeat(people["copies"])
    repeated = replace(counted, people=people.loc[rows].reset_index(drop=True), count=None)

    from_counts, from_rows = counted.solve(), repeated.solve()
    assert from_counts.objective == pytest.approx(from_rows.objective, abs=1e-9)
    assert from_counts.coin_share == pytest.approx(from_rows.coin_share, abs=1e-9)
    np.testing.assert_allclose(
        from_counts.probabilities.loc[rows], from_rows.probabilities, atol=1e-7
    )


@pytest.fixture(
    scope="module",
    # With seeds 1088 and 1044, HiGHS gives no verdict on some of the ratios tried for a repair.
    params=[
        *((seed, True) for seed in [*range(500, 512), 1088]),
        *((seed, False) for seed in [512, 513, 514, 1044]),
    ],
    ids=str,
)
def conflict(request):
    problem = generate_infeasible_problem(*request.param)
    with pytest.raises(fo.Infeasible) as raised:
        problem.solve()
    return problem, raised.value


def test_conflict_is_minimal(conflict):
    problem, error = conflict
    assert problem.select_requirements(error.conflict).solve_textbook_model() is None
    for spared in error.conflict:
        others = [name for name in error.conflict if name != spared]
        assert problem.select_requirements(others).solve_textbook_model() is not None


def test_each_repair_works_and_is_tight(conflict):
    problem, error = conflict
    assert error.repairs
    for repair in error.repairs:
        repaired = problem.apply_repair(repair)
        model = repaired.build_textbook_model()
        probabilities = repaired.solve().probabilities[1].groupby(model.level.to_numpy()).first()
        assert model.evaluate(probabilities)[1] < TOLERANCE
        for name, limit in repair.items():
            if limit is not None:
                assert repaired.relax_by(name, -2e-4).solve_textbook_model() is None


def assert_prices_match_finite_differences(problem):
    step = 1e-5
    solution = problem.solve()
    assert list(solution.requirements.index) == list(problem.require)

    def compute_slope(name, step):
        optimum = problem.relax_by(name, step).solve_textbook_model()
        if optimum is None:
            return np.inf
        return problem.objective.sign * (optimum - solution.objective) / step

    for name, price in solution.requirements["price"].items():
        # At a degenerate optimum, any value between the one-sided slopes is a valid shadow price.
        # Exact parity has only one side, since it cannot be tightened.
        steps = [step] if problem.require[name].limit == 0 else [step, -step]
        slopes = [compute_slope(name, each) for each in steps]
        assert price >= 0
        assert min(slopes) * 0.99 - 1e-3 <= price <= max(slopes) * 1.01 + 1e-3, name


@pytest.mark.parametrize("seed", range(600, 625))
def test_shadow_prices_match_finite_differences(seed):
    assert_prices_match_finite_differences(generate_feasible_problem(seed))


@pytest.mark.parametrize("case", ["sees the group", "blind", "per-row amounts"])
def test_shadow_prices_match_finite_differences_among_thousands_of_scores(case):
    people = generate_scored_people(np.random.default_rng(3), 1500)
    assert_prices_match_finite_differences(Problem(people, **MANY_SCORES[case]))
