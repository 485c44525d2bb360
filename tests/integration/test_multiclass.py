"""Multiclass rules are optimal for the probabilities, and feasible on the labels if given."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import fairopt as fo
from models import single_slot as textbook
from tests.support.classification_problems import Limit, MeasurePair, Objective
from tests.support.priced_problems import (
    TOLERANCE,
    ClassesProblem,
    NamedParity,
    assert_agrees_with_textbook,
    assert_gaps_are_sampling_error,
    assert_row_order_changes_nothing,
    assert_rule_keeps_its_word,
    create_rate,
    generate_measure_parity,
    generate_population,
    generate_tolerance,
    generate_weight_options,
    name_by_index,
)
from tests.support.sampling import choose_option

SCORE = {"low": "p_low", "middle": "p_middle", "high": "p_high"}
CLASSES = list(SCORE)
COSTS = {"low": {"middle": 1, "high": 2}, "middle": {"low": 2, "high": 1}, "high": {"low": 6}}
ACCURACY = MeasurePair(fo.accuracy, textbook.ACCURACY)
COST = MeasurePair(fo.cost(COSTS), textbook.cost(COSTS))
BEST_ACCURACY = Objective("maximize", ACCURACY)
RATES_OF_DEFINITION = {
    "demographic_parity": [textbook.rate],
    "equal_opportunity": [textbook.true_positive_rate],
    "predictive_equality": [textbook.false_positive_rate],
    "equalized_odds": [textbook.true_positive_rate, textbook.false_positive_rate],
}


def create_recall(label):
    return MeasurePair(fo.true_positive_rate.of(label), textbook.true_positive_rate(label))


def create_named_parity(name, classes=CLASSES, **options):
    measures = [of(label) for of in RATES_OF_DEFINITION[name] for label in classes]
    return NamedParity(name, measures, {"by": ["sex"]} | options)


def generate_patients(seed, rows, coarse=False):
    """Draw labels from class probabilities, which take few distinct values if `coarse`."""
    rng = np.random.default_rng(seed)
    people = generate_population(rng, rows)
    skew = np.column_stack([people.sex == "female", people.group == "a", people.sex == "male"])
    evidence = rng.normal(0.8 * skew)
    probabilities = softmax((evidence > 0.5) * 1.0 if coarse else evidence, axis=1)
    people[list(SCORE.values())] = probabilities
    drawn = (rng.random((rows, 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return people.assign(label=np.array(CLASSES)[drawn])


def create_problem(people, require, objective=BEST_ACCURACY, score=SCORE, **options):
    return ClassesProblem(people, name_by_index(require), objective, score=score, **options)


def generate_definition(rng):
    form, limit = generate_tolerance(rng)
    by = choose_option(rng, [["sex"], ["group"]])
    return create_named_parity(
        choose_option(rng, list(RATES_OF_DEFINITION)), by=by, **{form: limit}
    )


def generate_requirement(rng):
    label = choose_option(rng, CLASSES)
    return choose_option(
        rng,
        [
            generate_definition(rng),
            generate_definition(rng),
            generate_measure_parity(
                rng, [create_rate(label), create_recall(label), ACCURACY, COST]
            ),
            Limit(create_rate(label), "<=", rng.uniform(0.1, 0.4)),
            Limit(create_recall(label), ">=", rng.uniform(0.4, 0.9), by=("group",)),
            Limit(COST, "<=", rng.uniform(0.6, 1.2), by=("sex",)),
        ],
    )


def generate_objective(rng):
    worst_group = Objective("maximize", ACCURACY, worst_of=("group",))
    return choose_option(rng, [BEST_ACCURACY, Objective("minimize", COST), worst_group])


def assert_honest_on_labels(problem):
    model, solution = problem.build_textbook_model(), problem.solve()
    assert_rule_keeps_its_word(model, problem, solution)
    if solution.bound is None:
        assert solution.status == "feasible"
        return solution
    shortfall = problem.objective.sign * (solution.bound - solution.objective)
    assert shortfall >= -TOLERANCE
    assert solution.status == "feasible" or shortfall <= TOLERANCE
    # The bound must cover the best rule that is constant on indistinguishable rows.
    for alike in model.people.groupby([*problem.uses, *problem.score.values()]).groups.values():
        first, *others = alike.tolist()
        p = model.model.p
        model.require(*(p[i, a] == p[first, a] for i in others for a in model.actions))
    assert problem.objective.sign * (solution.bound - model.solve()) >= -TOLERANCE
    return solution


@pytest.mark.parametrize("seed", range(30))
def test_small_problems_agree_with_the_textbook_model(seed):
    rng = np.random.default_rng([seed, 1])
    people = generate_patients(seed, rng.integers(30, 80), coarse=seed % 2)
    require = [generate_requirement(rng) for _ in range(rng.integers(1, 4))]
    problem = create_problem(
        people, require, generate_objective(rng), **generate_weight_options(rng)
    )
    assert_agrees_with_textbook(problem)


def test_large_problem_agrees_with_the_textbook_model():
    require = [create_named_parity("equal_opportunity"), Limit(create_rate("high"), "<=", 0.2)]
    problem = create_problem(generate_patients(0, 5000), require, Objective("minimize", COST))
    assert assert_agrees_with_textbook(problem)


def test_balanced_accuracy_is_the_mean_recall():
    problem = create_problem(generate_patients(0, 80), [create_named_parity("demographic_parity")])
    model = problem.create_empty_textbook_model()
    model.maximize(
        sum(model.mean(create_recall(label).textbook) for label in CLASSES) / len(CLASSES)
    )
    create_named_parity("demographic_parity").add_to(model)
    require = [fo.demographic_parity(by="sex")]
    spec = fo.Spec(problem.create_decision(), maximize=fo.balanced_accuracy, require=require)
    assert fo.solve(spec, problem.people).objective == pytest.approx(model.solve(), abs=TOLERANCE)


@pytest.mark.parametrize("seed", range(12))
def test_requirements_hold_on_labels_and_the_status_matches_the_bound(seed):
    rng = np.random.default_rng([seed, 2])
    # A constant rule meets these requirements, so the problem is always feasible.
    require = [generate_definition(rng), Limit(create_rate("high"), "<=", rng.uniform(0.1, 0.4))]
    people, objective = generate_patients(seed, 150, coarse=seed % 2), generate_objective(rng)
    problem = create_problem(
        people, require, objective, label="label", **generate_weight_options(rng)
    )
    assert_honest_on_labels(problem)


def test_labels_that_contradict_the_scores_still_get_equalized_odds():
    people = generate_patients(0, 300)
    people["label"] = people.label.where(people.sex == "male", people.label.to_numpy()[::-1])
    assert_honest_on_labels(
        create_problem(people, [create_named_parity("equalized_odds")], label="label")
    )


def test_requirements_that_no_labels_could_meet_are_a_conflict():
    require = [Limit(create_recall("high"), ">=", 0.9), Limit(create_rate("high"), "<=", 0.05)]
    with pytest.raises(fo.Infeasible) as raised:
        create_problem(generate_patients(0, 150), require, label="label").solve()
    assert set(raised.value.conflict) == set(name_by_index(require))


@pytest.mark.parametrize("label", [None, "label"])
@pytest.mark.parametrize("coarse", [False, True])
def test_result_is_independent_of_row_order(label, coarse):
    people = generate_patients(1, 200, coarse)
    assert_row_order_changes_nothing(
        create_problem(people, [create_named_parity("equalized_odds")], label=label)
    )


@pytest.mark.parametrize("label", [None, "label"])
@pytest.mark.parametrize("coarse", [False, True])
def test_gaps_on_unseen_rows_are_within_sampling_error(label, coarse):
    past, new = generate_patients(2, 5000, coarse), generate_patients(3, 40_000, coarse)
    solution = create_problem(past, [create_named_parity("equal_opportunity")], label=label).solve()
    probabilities = solution.rule.probabilities(new.drop(columns="label"))
    for each in CLASSES:
        members, past_members = new.label == each, past.label == each
        own = probabilities[each][members]
        assert_gaps_are_sampling_error(own, new.sex[members], past.sex[past_members])


def test_column_outside_uses_is_rejected():
    with pytest.raises(fo.SpecError, match=r"sex.*uses="):
        create_problem(
            generate_patients(0, 40), [create_named_parity("equalized_odds")], uses=()
        ).solve()


def test_probabilities_must_sum_to_one():
    with pytest.raises(fo.DataError, match="sum to 1"):
        create_problem(generate_patients(0, 40).assign(p_low=0.9), []).solve()


def test_label_without_a_score_is_rejected():
    people = generate_patients(0, 40).replace({"label": {"low": "unknown"}})
    with pytest.raises(fo.DataError, match="unknown"):
        create_problem(people, [], label="label").solve()


def fit_probabilities(features, is_class):
    """Fit multinomial logistic regression with a ridge penalty."""
    x = np.column_stack([np.ones(len(features)), features])

    def compute_loss_and_gradient(flat):
        log_probabilities = log_softmax(x @ flat.reshape(x.shape[1], -1), axis=1)
        gradient = (x.T @ (np.exp(log_probabilities) - is_class)).ravel() + flat
        return flat @ flat / 2 - log_probabilities[is_class].sum(), gradient

    start = np.zeros(x.shape[1] * is_class.shape[1])
    fit = minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B")
    return softmax(x @ fit.x.reshape(x.shape[1], -1), axis=1)


@pytest.fixture(scope="module")
def cannabis(data_directory):
    """Cannabis use in seven classes, predicted from background and personality."""
    raw = pd.read_csv(data_directory / "drug" / "drug_consumption.data", header=None)
    is_class = pd.get_dummies(raw[18])
    probabilities = fit_probabilities(raw.loc[:, 1:12], is_class.to_numpy())
    people = pd.DataFrame(probabilities, columns=is_class.columns)
    people = people.assign(sex=np.where(raw[2] > 0, "female", "male"), label=raw[18])
    return create_problem(people, [], score={c: c for c in is_class}, uses=("sex",))


@pytest.mark.parametrize("name", ["demographic_parity", "equal_opportunity"])
def test_drug_use_agrees_with_the_textbook_model(cannabis, name):
    problem = replace(cannabis, require={name: create_named_parity(name, cannabis.score)})
    assert assert_agrees_with_textbook(problem).objective < cannabis.solve().objective - 1e-3


@pytest.mark.parametrize("name", ["demographic_parity", "equalized_odds"])
def test_drug_use_is_fair_on_its_labels(cannabis, name):
    problem = replace(
        cannabis, require={name: create_named_parity(name, cannabis.score)}, label="label"
    )
    solution = assert_honest_on_labels(problem)
    assert solution.status == "feasible"
    best_constant_rule = cannabis.people.label.value_counts(normalize=True).max()
    assert solution.objective > best_constant_rule + 0.05
