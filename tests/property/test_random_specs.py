"""Every random spec is solved correctly or rejected with a reason."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from tests.support.random_specs import (
    DECISIONS,
    generate_case,
    generate_lexicographic_case,
    generate_random_people,
)
from tests.support.sampling import create_rng
from tests.support.spec_assertions import (
    assert_analysable,
    assert_exportable,
    assert_second_objective_is_optimal,
    assert_usable,
    solve_and_validate,
)

SLOW = ("predictive_parity", "conditional_use", "treatment_equality")


def generate_fast_cases(decision_type, count):
    """Skip specs that branch on several ratios, which are slow and tested separately."""
    cases = (generate_case(decision_type, seed) for seed in range(count))
    return [case for case in cases if not any(name in str(case) for name in SLOW)]


@pytest.mark.parametrize("decision_type", DECISIONS)
def test_random_specs_are_solved_correctly_or_rejected(decision_type, tmp_path):
    solved = 0
    for case in generate_fast_cases(decision_type, 4 if "learn" in decision_type else 16):
        print(case, case.options)
        outcome = solve_and_validate(case)
        if isinstance(outcome, fo.Solution):
            assert_usable(case, outcome, tmp_path)
            assert_exportable(case)
            solved += 1
            if solved == 1 and "learn" not in decision_type:
                assert_analysable(case, outcome)
    assert solved


@pytest.mark.parametrize("decision_type", [name for name in DECISIONS if "learn" not in name])
def test_random_lexicographic_specs_with_limits_per_group(decision_type, tmp_path):
    statuses = []
    for seed in range(6):
        case = generate_lexicographic_case(decision_type, seed)
        print(case, case.options)
        if isinstance(outcome := solve_and_validate(case), fo.Solution):
            assert_second_objective_is_optimal(case, outcome)
            assert_usable(case, outcome, tmp_path)
            statuses.append(outcome.status)
    assert statuses
    assert set(statuses) == {"optimal"} or decision_type == "labelled classes"


@pytest.mark.parametrize("target", ["solve", "Solution.save", "to_pyomo", "compare", "frontier"])
def test_random_specs_fail_on_an_unexpected_error(target, tmp_path, monkeypatch):
    def raise_error(*arguments, **options):
        raise fo.SpecError("this error is injected by the test.")

    monkeypatch.setattr(f"fairopt.{target}", raise_error)
    with pytest.raises((AssertionError, fo.SpecError), match="injected by the test"):
        test_random_specs_are_solved_correctly_or_rejected("single slot", tmp_path)


def generate_multiclass_case(seed):
    rng = create_rng(seed)
    table = generate_random_people(rng, 20)
    table[["p", "q", "r"]] = rng.dirichlet(np.ones(3), 20)
    table["class"] = rng.permutation(np.resize(["p", "q", "r"], 20))
    return fo.Classification({name: name for name in "pqr"}, "class", ["g", "h"], min_cell=1), table


def test_bound_on_accuracy_is_never_above_one():
    for seed in range(3):
        decision, table = generate_multiclass_case(seed)
        spec = fo.Spec(decision, maximize=fo.accuracy, require=fo.equalized_odds("g"))
        solution = fo.solve(spec, table)
        assert solution.objective <= solution.bound <= 1 + 1e-9


def test_leximin_keeps_its_rule_when_a_heuristic_fails_at_a_later_level():
    decision, table = generate_multiclass_case(0)
    groups = fo.accuracy.by(["g", "h"])
    solution = fo.solve(fo.Spec(decision, maximize=fo.leximin(groups)), table)
    assert solution.objective == pytest.approx(solution.measure(groups, table).min())


def test_rows_tied_on_different_tasks_are_not_merged():
    table = pd.DataFrame({"g": list("abb"), "job": 1, "shop": 2, "open": [True, False, True]})
    decision = fo.SingleSlot({"job": "job", "shop": "shop"}, ["g"], {"job": "open"})
    solution = fo.solve(fo.Spec(decision, maximize=fo.total_value.where(g="a")), table)
    assert (solution.status, solution.objective) == ("optimal", 2)


def test_learner_budget_covers_all_rows_and_not_only_the_holdout():
    table = generate_random_people(create_rng("budget"), 400)
    decision = fo.Classification(label="y", learner=LogisticRegression(), features="score")
    solution = fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=fo.count() <= 60), table)
    probabilities = solution.probabilities[1]
    # The limit is tightened by the selection bias.
    assert 55 <= 400 * probabilities[solution.holdout].mean() <= 60 + 1e-6
    assert probabilities.sum() == pytest.approx(60, rel=0.4)


@pytest.mark.parametrize(
    ("decision_type", "seed"), [("no label", 1045), ("no label", 2066), ("single slot", 1189)]
)
def test_degenerate_programs_are_still_proved(decision_type, seed):
    assert solve_and_validate(generate_case(decision_type, seed)).status == "optimal"


def test_kl_is_infinite_for_a_task_closed_to_one_group_unless_it_is_unassigned():
    table = pd.DataFrame({"g": list("aabb"), "job": 100, "open": [True, True, False, False]})
    decision = fo.SingleSlot({"job": "job"}, ["g"], {"job": "open"})
    solution = fo.solve(fo.Spec(decision, maximize=fo.total_value - fo.kl_divergence("g")), table)
    assert (solution.status, solution.objective) == ("optimal", 0)
    with pytest.raises(fo.DataError, match="infinite for every rule"):
        fo.solve(solution.spec.replace_requirements(fo.count("job") >= 1), table)
