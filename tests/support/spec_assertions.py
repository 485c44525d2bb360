"""Checks a random spec's result against the reference evaluator and enumerated rules."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

import fairopt as fo
from fairopt.errors import HeuristicSearchError
from tests.support.expected_errors import (
    allow_errors,
    assert_expected_error,
    predict_export_errors,
    predict_frontier_errors,
    predict_solve_errors,
)
from tests.support.random_specs import parse_reference

INPUT_ERRORS = (fo.SpecError, fo.DataError)
TOLERANCE = 1e-5


def compute_slack_matrix(requirement, context):
    """Return slacks indexed [rule, slack]. An undefined ratio counts as a violation."""
    slacks = np.reshape(requirement.compute_slacks(context), (-1, len(context.probabilities))).T
    return np.nan_to_num(slacks, nan=-1, neginf=-1e3)


def find_feasible_rules(case, require, randomize):
    """Return feasible rules, including an optimal one if the problem is linear."""
    rules = case.rules
    if rules is None or re.search("individual|divisible.*maximin", str(case)):
        return []  # the enumerated rules differ from those that the requirement ranges over
    requirements = [parse_reference(text) for text in require]

    def filter_feasible(rules, requirements):
        for requirement in requirements:
            if len(rules):
                rules = rules[
                    (
                        compute_slack_matrix(requirement, case.context.with_probabilities(rules))
                        > -1e-11
                    ).all(axis=1)
                ]
        return rules

    rules = filter_feasible(
        rules, [each for each in requirements if each.holds_per_draw(case.decision)]
    )
    on_average = [each for each in requirements if not each.holds_per_draw(case.decision)]
    if randomize and len(rules):
        context, sign = (
            case.context.with_probabilities(rules),
            1 if case.sense == "maximize" else -1,
        )
        terms = np.nan_to_num(
            sign * np.array(parse_reference(case.objective).evaluate_terms(context))
        )
        rows = np.vstack([terms, *(compute_slack_matrix(each, context).T for each in on_average)])
        best = linprog(
            np.r_[np.zeros(len(rules)), -1],
            A_ub=np.c_[-rows, np.arange(len(rows)) < len(terms)],
            b_ub=np.zeros(len(rows)),
            A_eq=[np.r_[np.ones(len(rules)), 0]],
            b_eq=[1],
            bounds=[(0, None)] * len(rules) + [(None, None)],
        )
        mixtures = [np.tensordot(best.x[:-1].clip(0), rules, 1)] if best.success else []
        rules = np.concatenate([rules, [rules.mean(axis=0), *mixtures]])
    return filter_feasible(rules, on_average)


def create_solution_context(case, solution):
    context = case.context.with_probabilities(
        solution.probabilities.reindex(columns=case.context.actions).to_numpy(float)[None]
    )
    if solution.holdout is not None:
        people = solution.holdout.to_numpy(float)
        weights = context.weights * people / context.attributes["people"]
        weights = weights * context.weights.sum() / weights.sum()
        context = replace(
            context, weights=weights, attributes={**context.attributes, "people": people}
        )
    if solution.payments is not None:
        context = replace(
            context, attributes={**context.attributes, "payments": solution.payments.to_numpy()}
        )
    return context


def assert_agrees(case, solution):
    context, spec = create_solution_context(case, solution), solution.spec
    draws = context.probabilities
    if solution.rule is None:
        draws = np.array([outcome.to_numpy(float) for _, outcome in solution.lottery])
        mean = np.tensordot([probability for probability, _ in solution.lottery], draws, 1)
        np.testing.assert_allclose(mean, context.probabilities[0], atol=1e-8)
    if "divisible" not in case.decision and (solution.rule is None or not spec.randomize):
        assert np.isin(draws, [0, 1]).all(), "a draw is not whole"
        if solution.rule is None and case.rules is not None:
            assert all((case.rules == draw).all(axis=(1, 2)).any() for draw in draws), "no outcome"
    assert context.probabilities.min() >= -1e-12, "a negative chance"
    for name, text in case.require.items():
        requirement = parse_reference(text)
        is_per_draw = requirement.holds_per_draw(case.decision)
        slacks = compute_slack_matrix(
            requirement, context.with_probabilities(draws) if is_per_draw else context
        )
        assert slacks.min(initial=0) > -TOLERANCE, f"{name} is broken: {slacks.min()}"

    objective = parse_reference(case.objective)
    value = objective.evaluate_at(context, {})[0]
    tolerance = TOLERANCE * max(1, abs(solution.objective))
    if not (np.isnan(value) and "nash" in case.objective):
        assert solution.objective == pytest.approx(value, abs=tolerance), "the objective is another"
    if solution.bound is None:
        assert solution.status == "feasible"
        return
    gap = spec.sign * (solution.bound - solution.objective)
    assert gap >= 0, "the rule beats its bound"
    assert solution.status == "feasible" or gap < tolerance, "optimal without a proof"
    others = find_feasible_rules(case, case.require.values(), spec.randomize)
    if len(others) and "confidence" not in case.options:
        best = np.nan_to_num(
            spec.sign * objective.evaluate_at(context.with_probabilities(others), {}), nan=-np.inf
        ).max()
        assert best <= spec.sign * solution.bound + tolerance, f"a rule beats the bound: {best}"


def assert_second_objective_is_optimal(case, solution):
    """Assert that no enumerated rule ties in the first objective and is better in the second."""
    context, sign = create_solution_context(case, solution), solution.spec.sign
    first, second = map(parse_reference, (case.objective, case.second_objective))
    expected = second.evaluate_at(context, {})[0]
    tolerance = TOLERANCE * max(1, abs(expected))
    assert solution.objectives[1] == pytest.approx(expected, abs=tolerance)
    others = find_feasible_rules(case, case.require.values(), case.randomize)
    if solution.status == "optimal" and len(others):
        context = context.with_probabilities(others)
        is_tied = sign * (first.evaluate_at(context, {}) - solution.objective) > -1e-12
        gains = sign * (second.evaluate_at(context, {}) - expected)
        assert gains[is_tied].max(initial=0) <= tolerance, "a tied rule is better"


def assert_true_conflict(case, spec, error, time_limit):
    if "confidence" in case.options:
        return
    names = {name.split(":")[0] for name in error.conflict} & set(case.require)
    require = {name: case.require[name] for name in names}
    assert error.conflict, "no conflict is named"
    assert not len(find_feasible_rules(case, require.values(), spec.randomize)), (
        "the conflict can be met"
    )
    if "individual" in str(case) or "Time ran out" in str(error):
        return  # individual fairness changes the rule family
    for name in names if len(names) > 1 else ():
        rest = replace(case, require={n: text for n, text in require.items() if n != name})
        with allow_errors(predict_solve_errors(rest)), allow_search_failure(rest, time_limit):
            assert_agrees(
                rest, fo.solve(rest.create_spec(), case.data, **case.options, time_limit=time_limit)
            )


def allow_search_failure(case, time_limit):
    """Only a heuristic search may find no rule, and only a call with `time_limit` may time out."""
    is_heuristic = "learner=" in case.decision or "'class'" in case.decision
    if not case.randomize:
        is_heuristic |= bool(re.search(r"SingleSlot|Classification\(\{", case.decision))
    return suppress(
        *[HeuristicSearchError] * is_heuristic, *[fo.TimeLimit] * (time_limit is not None)
    )


def assert_reason(error):
    assert re.search(r"\w+ \w+ \w+.*[.?]$", str(error), re.DOTALL), "no reason is given"


def solve_and_validate(case, time_limit=None):
    """Solve `case` and validate the outcome. Return the solution or the expected error."""
    try:
        spec = case.create_spec()
        solution = fo.solve(spec, case.data, **case.options, time_limit=time_limit)
    except INPUT_ERRORS as error:
        assert_reason(error)
        assert_expected_error(error, predict_solve_errors(case))
        return error
    except (fo.TimeLimit, HeuristicSearchError) as error:
        assert_reason(error)
        with allow_search_failure(case, time_limit):
            raise
        return error
    except fo.Infeasible as error:
        assert_true_conflict(case, spec, error, time_limit)
        return error
    assert_agrees(case, solution)
    return solution


def assert_usable(case, solution, output_directory):
    """Assert that printing, checking, saving and loading are consistent with the solution."""
    assert solution.status in str(solution).lower()
    assert "<" in solution._repr_html_()
    if solution.holdout is None and solution.payments is None:
        assert solution.check(case.data)["holds"].all(), "check disagrees"
    solution.save(output_directory / "saved.json")
    loaded = fo.load(output_directory / "saved.json")
    loaded_probabilities = (
        loaded.probabilities(case.data) if solution.rule else loaded.probabilities
    )
    np.testing.assert_allclose(loaded_probabilities, solution.probabilities, atol=1e-9)


def assert_exportable(case):
    options = {name: value for name, value in case.options.items() if name != "confidence"}
    with allow_errors(predict_export_errors(case)):
        assert fo.to_pyomo(case.create_spec(), case.data, **options).nvariables()


def assert_analysable(case, solution, time_limit=None):
    spec, options = solution.spec, {k: v for k, v in case.options.items() if k != "confidence"}
    if not case.require or "confidence" in case.options:
        return
    unconstrained, definitions = spec.replace_requirements([]), {"all": list(spec.require.values())}
    with allow_errors(predict_solve_errors(replace(case, require={}))):
        row = fo.compare(
            unconstrained, case.data, definitions, **options, time_limit=time_limit
        ).loc["all"]
        assert row["status"] not in ("failed", "infeasible"), row["note"]
        if row["status"] == solution.status == "optimal":
            assert row["objective"] == pytest.approx(solution.objective, rel=1e-5, abs=TOLERANCE)
    with (
        allow_errors(predict_frontier_errors(case.require["r0"])),
        allow_search_failure(case, time_limit),
    ):
        curve = fo.frontier(
            unconstrained,
            case.data,
            spec.require["r0"],
            tolerance=0.2,
            **options,
            time_limit=time_limit,
        )
        assert len(curve)
