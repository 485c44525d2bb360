"""FairClassifier compared with Fairlearn's ThresholdOptimizer, on the same fitted model."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np
lazy from fairlearn.postprocessing import ThresholdOptimizer
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.linear_model import LinearRegression, LogisticRegression

import fairopt as fo
from benchmarks.classification import evaluate_probabilities, generate_people, run_fairopt
from benchmarks.harness import Case, Implementation, expect_no_worse, expect_speedup

PACKAGES = ["fairopt", "numpy", "pandas", "scikit-learn", "fairlearn"]


def generate_task(rows: int) -> SimpleNamespace:
    people = generate_people(rows)
    noise = np.random.default_rng(1).normal(size=(rows, 4))
    features = np.column_stack([people["score"], noise])
    model = LogisticRegression().fit(features[:10_000], people["label"][:10_000])
    return SimpleNamespace(people=people, features=features, model=model, group=people["group"])


def fit_fairopt(task):
    estimator = fo.FairClassifier(
        FrozenEstimator(task.model), [fo.equalized_odds("group")], uses="group", random_state=0
    )
    return estimator.fit(task.features, task.people["label"], sensitive_features=task.group)


def fit_fairlearn(task):
    estimator = ThresholdOptimizer(estimator=task.model, constraints="equalized_odds", prefit=True)
    return estimator.fit(task.features, task.people["label"], sensitive_features=task.group)


def evaluate_fit(method, fitted, task):
    probabilities = getattr(fitted, method)(task.features, sensitive_features=task.group)
    return evaluate_probabilities(probabilities[:, 1], task.people)


def generate_fitted(rows: int) -> SimpleNamespace:
    task, training = generate_task(rows), generate_task(min(rows, 20_000))
    task.fairopt, task.fairlearn = fit_fairopt(training), fit_fairlearn(training)
    return task


def run_predict(fitted, task):
    return getattr(task, fitted).predict(task.features, sensitive_features=task.group)


def generate_scored(rows: int) -> SimpleNamespace:
    """Fit both rules on a precomputed score, so that timings exclude model inference."""
    people = generate_people(rows).assign(number=np.arange(rows))
    people["text"] = "person " + people["number"].astype(str)
    training = people[:20_000]
    identity = LinearRegression().fit([[0], [1]], [0, 1])
    peer = ThresholdOptimizer(estimator=identity, constraints="equalized_odds", prefit=True)
    scores, group = people[["score"]].to_numpy(), people["group"]
    peer.fit(scores[:20_000], training["label"], sensitive_features=training["group"])
    rule = run_fairopt(training).rule
    return SimpleNamespace(people=people, features=scores, group=group, rule=rule, fairlearn=peer)


def run_decide(id, task):
    return task.rule.decide(task.people, seed=0, id=id)


def evaluate_decisions(decisions, task):
    return evaluate_probabilities(np.asarray(decisions), task.people)


def generate_cases(scale: float) -> Iterator[Case]:
    million = int(1_000_000 * scale)
    peer = Implementation("Fairlearn", partial(run_predict, "fairlearn"), evaluate_decisions)
    for rows, factor in (1_000, 2), (million // 10, 2), (million, 10):
        yield Case(
            f"Fit, {rows:,} rows",
            partial(generate_task, rows),
            [
                Implementation("fairopt", fit_fairopt, partial(evaluate_fit, "predict_proba")),
                Implementation("Fairlearn", fit_fairlearn, partial(evaluate_fit, "_pmf_predict")),
            ],
            [
                expect_speedup("fairopt", "Fairlearn", factor),
                expect_no_worse("fairopt", "Fairlearn", "accuracy", 1e-7),
            ],
        )
        yield Case(
            f"Predict, {rows:,} rows",
            partial(generate_fitted, rows),
            [Implementation("fairopt", partial(run_predict, "fairopt"), evaluate_decisions), peer],
            [expect_speedup("fairopt", "Fairlearn", factor)],
        )
    ids = {"fairopt": None, "fairopt, integer ids": "number", "fairopt, text ids": "text"}
    yield Case(
        f"Decide from scores, {million:,} rows",
        partial(generate_scored, million),
        [
            *(
                Implementation(name, partial(run_decide, id), evaluate_decisions)
                for name, id in ids.items()
            ),
            peer,
        ],
        [expect_speedup("fairopt", "Fairlearn", 1)],
    )
