"""Compare individual fairness with the LP that constrains every pair of rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import fairopt as fo
from models import single_slot as textbook
from models.individual import require_similar_chances, require_similar_distributions

FEATURES = ["x", "y"]
CLASSES = {name: name for name in "abc"}
TASKS = {name: name for name in "ab"}
METRICS = [("euclidean", 1), ("cityblock", 0.4), (lambda u, v: np.abs(u - v).max() ** 0.5, 0.7)]


def generate_people(seed, size=24):
    """Generate rows with rounded features, so that some pairs have distance zero."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.random((size, 2)).round(1), columns=FEATURES)
    people.loc[1, FEATURES] = people.loc[0, FEATURES]
    people[list(CLASSES)] = rng.dirichlet(np.ones(3), size)
    people["risk"] = (people["x"] + rng.random(size)) / 2
    return people.assign(
        safety=1 - people["risk"],
        label=rng.binomial(1, people["risk"]),
        group=(people["x"] > 0.5).astype(int),
    )


def compute_distances(people, metric="euclidean", scale=1):
    return scale * cdist(people[FEATURES], people[FEATURES], metric)


def compute_max_violation(probabilities, allowed):
    return (cdist(probabilities, probabilities, "cityblock") - allowed).max()


def solve_to_optimality(decision, objective, people, *require):
    solution = fo.solve(fo.Spec(decision, maximize=objective, require=list(require)), people)
    assert solution.status == "optimal"
    return solution


@pytest.mark.parametrize("label", [None, "label"])
@pytest.mark.parametrize(("metric", "scale"), METRICS)
def test_binary_classification_with_parity(metric, scale, label):
    people = generate_people(0)
    allowed = compute_distances(people, metric, scale)
    model = textbook.SeveralClasses(people, {0: "safety", 1: "risk"}, label)
    model.maximize(model.mean(textbook.ACCURACY))
    model.require_parity(textbook.rate(1), ["group"], within=0.1)
    require_similar_chances(model, 1, allowed)
    require = (
        fo.individual_fairness(FEATURES, metric, scale),
        fo.demographic_parity("group", within=0.1),
    )
    solution = solve_to_optimality(fo.Classification("risk", label), fo.accuracy, people, *require)
    assert solution.objective == pytest.approx(model.solve(), abs=1e-7)
    assert compute_max_violation(solution.probabilities[[1]], allowed) <= 1e-8


@pytest.mark.parametrize("seed", range(2))
def test_several_classes_are_close_in_total_variation(seed):
    people = generate_people(seed, size=16)
    model = textbook.SeveralClasses(people, CLASSES)
    model.maximize(model.mean(textbook.ACCURACY))
    require_similar_distributions(model, compute_distances(people))
    solution = solve_to_optimality(
        fo.Classification(CLASSES), fo.accuracy, people, fo.individual_fairness(FEATURES)
    )
    assert solution.objective == pytest.approx(model.solve(), abs=1e-7)
    assert compute_max_violation(solution.probabilities, 2 * compute_distances(people)) <= 2e-8


@pytest.mark.parametrize("slack", [0, 0.1])
def test_selection(slack):
    people, size = generate_people(2), 7
    allowed = compute_distances(people) + slack
    model = textbook.SingleSlot(people, {"chosen": "risk"})
    model.maximize(model.total(textbook.value(), model.people))
    model.require(model.total(textbook.rate("chosen"), model.people) == size)
    require_similar_chances(model, "chosen", allowed)
    similar = fo.individual_fairness(FEATURES, slack=slack)
    solution = solve_to_optimality(fo.Selection(size, "risk"), fo.total_value, people, similar)
    assert solution.objective == pytest.approx(model.solve(), abs=1e-6)
    assert compute_max_violation(solution.probabilities.iloc[:, -1:], allowed) <= 1e-8


@pytest.mark.parametrize("task", [None, "a"])
def test_single_slot_with_budgets(task):
    people = generate_people(3)
    model = textbook.SingleSlot(people, TASKS)
    model.maximize(model.total(textbook.value(), model.people))
    model.require(*(model.total(textbook.rate(each), model.people) <= 9 for each in TASKS))
    for each in [task] if task else TASKS:
        require_similar_chances(model, each, compute_distances(people))
    require = fo.individual_fairness(FEATURES, task=task), *(fo.count(each) <= 9 for each in TASKS)
    solution = solve_to_optimality(fo.SingleSlot(TASKS), fo.total_value, people, *require)
    assert solution.objective == pytest.approx(model.solve(), abs=1e-6)


@pytest.mark.parametrize(("metric", "scale"), METRICS)
def test_binary_rule_stays_lipschitz_on_unseen_rows(metric, scale):
    known = generate_people(4)
    similar = fo.individual_fairness(FEATURES, metric, 2 * scale)
    solution = solve_to_optimality(fo.Classification("risk"), fo.accuracy, known, similar)
    new = pd.DataFrame(np.random.default_rng(5).uniform(-0.5, 1.5, (60, 2)), columns=FEATURES)
    everyone = pd.concat([known[FEATURES], new], ignore_index=True)
    probabilities = solution.rule.probabilities(everyone)[[1]]
    assert probabilities[1][: len(known)].tolist() == pytest.approx(
        solution.probabilities[1].tolist()
    )
    assert np.ptp(probabilities[1][len(known) :]) > 0.3
    assert (
        compute_max_violation(probabilities, compute_distances(everyone, metric, 2 * scale)) <= 1e-8
    )


def test_check_reports_the_worst_pair():
    people = generate_people(6)
    table = fo.check([fo.individual_fairness(FEATURES)], people, people["risk"])
    assert table["value"].item() == pytest.approx(
        compute_max_violation(people[["risk"]], compute_distances(people))
    )
    assert not table["holds"].item()


def test_multitask_rule_rejects_unseen_rows():
    similar = fo.individual_fairness(FEATURES)
    rule = solve_to_optimality(
        fo.SingleSlot(TASKS), fo.total_value, generate_people(0), similar
    ).rule
    with pytest.raises(fo.DataError, match="only the rows that it was solved on"):
        rule.probabilities(generate_people(1))


@pytest.mark.parametrize(
    ("options", "uses", "error", "message"),
    [
        ({"features": []}, (), fo.SpecError, "at least one"),
        ({"scale": -1}, (), fo.SpecError, "scale="),
        ({"metric": "nearness"}, (), fo.SpecError, "cannot be used"),
        ({"metric": "mahalanobis"}, (), fo.SpecError, "fitted anew"),
        ({"metric": lambda u, v: u[0] - v[0]}, (), fo.DataError, "negative"),
        ({"features": "height"}, (), fo.DataError, "height"),
        ({}, "group", fo.SpecError, "only the metric's features"),
    ],
)
def test_invalid_input_is_rejected(options, uses, error, message):
    decision, options = (
        fo.Classification("risk", uses=uses, min_cell=1),
        {"features": FEATURES} | options,
    )
    with pytest.raises(error, match=message):
        solve_to_optimality(
            decision, fo.accuracy, generate_people(0), fo.individual_fairness(**options)
        )


@pytest.mark.parametrize(("label", "decimals"), [(None, 6), ("label", 6), ("label", 1)])
def test_min_cost_flow_warm_start_with_many_pairs(label, decimals, monkeypatch):
    monkeypatch.setattr("fairopt.solvers.backend._FLOW_START_ROW_THRESHOLD", 10)
    people = generate_people(4, size=60)
    people[FEATURES] = np.random.default_rng(4).random((60, 2)).round(decimals)
    model = textbook.SeveralClasses(people, {0: "safety", 1: "risk"}, label)
    model.maximize(model.mean(textbook.ACCURACY))
    require_similar_chances(model, 1, compute_distances(people))
    similar = fo.individual_fairness(FEATURES)
    solution = solve_to_optimality(fo.Classification("risk", label), fo.accuracy, people, similar)
    assert solution.objective == pytest.approx(model.solve(), abs=1e-7)


def test_vacuous_metric_does_not_memorise_labels():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {"income": rng.integers(20_000, 90_000, 200), "label": rng.integers(2, size=200)}
    )
    spec = fo.Spec(fo.Classification("income", "label"), maximize=fo.accuracy)
    with pytest.raises(fo.DataError, match="memorise their labels"):
        fo.solve(spec.requiring(fo.individual_fairness("income")), people)
    scaled = fo.solve(spec.requiring(fo.individual_fairness("income", scale=1e-5)), people)
    assert scaled.objective < 0.65
