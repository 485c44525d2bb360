"""`FairClassifier(calibrate=True)` optimizes expected outcomes under observed requirements."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.sklearn.calibration import CalibrationData, calibrate_scores, express_in_expectation


def generate_people(row_count, seed):
    rng = np.random.default_rng(seed)
    group, x = rng.integers(0, 2, row_count), rng.normal(size=row_count)
    probability = special.expit(1.5 * x + group - 0.5)
    label = 1 * (rng.random(row_count) < probability)
    return pd.DataFrame({"x": x, "group": group, "probability": probability, "label": label})


POPULATION = generate_people(5000, 100)
MODEL = FrozenEstimator(LogisticRegression().fit(POPULATION[["x"]], POPULATION["label"]))
PEOPLE = generate_people(400, 0)
ODDS = [fo.equalized_odds("group", within=0.02)]


def fit_classifier(people=PEOPLE, require=ODDS, weights=None, **options):
    classifier = fo.FairClassifier(MODEL, require, uses="group", **options)
    return classifier.fit(people[["x", "group"]], people["label"], weights)


def is_calibrated(classifier):
    return "calibrated_objective" in [getattr(n, "code", "") for n in classifier.solution_.notes]


def test_accuracy_on_new_rows_improves():
    def compute_accuracy(seed, calibrate):
        classifier = fit_classifier(generate_people(300, seed), [], calibrate=calibrate)
        selected = classifier.predict_proba(POPULATION[["x", "group"]])[:, 1]
        return (
            1 - POPULATION["probability"] + selected * (2 * POPULATION["probability"] - 1)
        ).mean()

    gains = [compute_accuracy(seed, True) - compute_accuracy(seed, False) for seed in range(8)]
    assert np.mean(gains) > 0.002


@pytest.mark.parametrize(
    "options",
    [{}, {"positive": 0}, {"minimize": fo.error_rate}, {"weights": 1 + np.arange(400) % 3}],
    ids=lambda options: "".join(options),
)
def test_requirements_hold_on_the_observed_labels(options):
    classifier = pickle.loads(pickle.dumps(fit_classifier(**options)))
    assert is_calibrated(classifier)
    weights = pd.Series(options.get("weights", np.ones(400)))
    selected = classifier.predict_proba(PEOPLE[["x", "group"]])[:, 1]
    keys = [PEOPLE["label"], PEOPLE["group"]]
    rates = (weights * selected).groupby(keys).sum() / weights.groupby(keys).sum()
    assert rates.groupby("label").agg(np.ptp).max() <= 0.02 + 1e-8
    accuracy = np.average(np.where(PEOPLE["label"], selected, 1 - selected), weights=weights)
    assert accuracy > 0.68


@pytest.mark.parametrize(
    "measure", [fo.accuracy, fo.error_rate, fo.balanced_accuracy, fo.payoff(1, -2, -3, 4)], ids=str
)
def test_expectation_equals_the_measure_if_probabilities_are_the_labels(measure):
    people, decision = PEOPLE.assign(p=PEOPLE["label"] * 1.0), fo.Classification("x", "label")
    selected = 1 * (people["x"] > 0.3)
    actual = fo.evaluate(express_in_expectation(measure, "p"), people, selected, decision=decision)
    assert actual == pytest.approx(fo.evaluate(measure, people, selected, decision=decision))


def test_calibration_agrees_with_scikit_learn():
    people = generate_people(5000, 1)
    scores, labels, cells = (people[name].to_numpy() for name in ("x", "label", "group"))
    actual = calibrate_scores(CalibrationData(scores, labels, np.ones(5000), cells))
    inputs = np.column_stack([scores, cells, scores * cells])
    expected = LogisticRegression().fit(inputs, labels).predict_proba(inputs)[:, 1]
    assert actual == pytest.approx(expected, abs=0.005)


def test_labels_are_kept_if_the_logistic_calibration_is_wrong():
    has_step = np.random.default_rng(0).random(400) < np.where(PEOPLE["x"] > 0, 0.9, 0.1)
    assert not is_calibrated(fit_classifier(PEOPLE.assign(label=1 * has_step)))


@pytest.mark.parametrize(
    "options",
    [
        {"confidence": 0.8},
        {"maximize": fo.payoff(tp="x")},
        {"maximize": fo.accuracy.by("group").min()},
    ],
)
def test_labels_are_kept_where_probabilities_do_not_determine_the_objective(options):
    assert not is_calibrated(fit_classifier(require=[fo.selection_rate <= 0.4], **options))
