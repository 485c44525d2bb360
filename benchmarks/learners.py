"""Learner-based rules, compared with Fairlearn's ExponentiatedGradient on the same estimator.

Both fit and evaluate on all rows. Fairlearn may exceed the requested bound, so fairopt is given the
bound that Fairlearn attains in an untimed run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from fairlearn import reductions
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import fairopt as fo
from benchmarks.common import ACTIONS, create_scaling_case, solve_and_summarize
from benchmarks.datasets import read_adult, read_law_school
from benchmarks.harness import Case, Implementation, Results, expect_no_worse, expect_speedup

PACKAGES = ["fairopt", "fairlearn", "scikit-learn", "highspy"]
FAIROPT, FAIRLEARN = "fairopt", "ExponentiatedGradient"
PARITY, ODDS, LOSS = "demographic parity", "equalized odds", "bounded group loss"


@dataclass(frozen=True)
class Task:
    people: pd.DataFrame
    learner: Any
    definition: str
    requested_bound: float
    attained_bound: float = np.nan

    @property
    def features(self) -> pd.DataFrame:
        return self.people.drop(columns=["group", "target"])


def run_fairlearn(task: Task) -> Any:
    if task.definition == LOSS:
        moment = reductions.BoundedGroupLoss(
            reductions.SquareLoss(0, 1), upper_bound=task.requested_bound
        )
    else:
        parity = (
            reductions.DemographicParity if task.definition == PARITY else reductions.EqualizedOdds
        )
        moment = parity(difference_bound=task.requested_bound)
    search = reductions.ExponentiatedGradient(task.learner, moment)
    return search.fit(task.features, task.people["target"], sensitive_features=task.people["group"])


def run_fairopt(task: Task) -> fo.Solution:
    learner_options = {"learner": task.learner, "features": task.features.columns, "holdout": 0}
    if task.definition == LOSS:
        decision = fo.Regression(label="target", grid=200, **learner_options)
        bounded = fo.bounded_group_loss(by="group", at_most=task.attained_bound)
        return fo.solve(fo.Spec(decision, minimize=fo.squared_loss, require=[bounded]), task.people)
    parity = fo.demographic_parity if task.definition == PARITY else fo.equalized_odds
    decision = fo.Classification(label="target", **learner_options)
    requirement = parity(by="group", within=task.attained_bound)
    return fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=[requirement]), task.people)


def compute_quality(
    task: Task, outputs: np.ndarray, probabilities: np.ndarray, fits: int
) -> dict[str, float]:
    """Evaluate a rule. `outputs` and `probabilities` broadcast to (row count, outcome count)."""
    target, group = task.people["target"], task.people["group"]
    loss = pd.Series(
        (probabilities * (outputs - target.to_numpy()[:, None]) ** 2).sum(1), target.index
    )
    if task.definition == LOSS:
        return {"minus loss": -loss.mean(), "level": loss.groupby(group).mean().max(), "fits": fits}
    selected = pd.Series((probabilities * outputs).sum(1), target.index)
    rates = selected.groupby([target * (task.definition == ODDS), group]).mean().unstack()
    return {"accuracy": 1 - loss.mean(), "level": np.ptp(rates, axis=1).max(), "fits": fits}


def evaluate_fairlearn(search: Any, task: Task) -> dict[str, float]:
    weights = search.weights_[search.weights_ > 0]
    outputs = [search.predictors_[model].predict(task.features) for model in weights.index]
    return compute_quality(
        task, np.column_stack(outputs), weights.to_numpy(), search.n_oracle_calls_
    )


def evaluate_fairopt(solution: fo.Solution, task: Task) -> dict[str, float]:
    probabilities = solution.probabilities
    return compute_quality(
        task, probabilities.columns.to_numpy(float), probabilities.to_numpy(), solution.rule.fits
    )


def create_task(definition: str, learner: Any, requested_bound: float, scale: float) -> Task:
    people = read_law_school() if definition == LOSS else read_adult()
    people = people.sample(frac=min(scale, 1) / 2, random_state=0)
    features = people.columns.drop(["group", "target"])
    people[features] = (people[features] - people[features].mean()) / people[features].std()
    task = Task(people.dropna(axis="columns"), learner, definition, requested_bound)
    if definition == LOSS:  # the bound is relative to the unconstrained worst-group loss
        errors = learner.fit(task.features, people["target"]).predict(task.features)
        worst = ((errors - people["target"]) ** 2).groupby(people["group"]).mean().max()
        task = Task(task.people, learner, definition, requested_bound * worst)
    attained_bound = evaluate_fairlearn(run_fairlearn(task), task)["level"]
    return Task(task.people, learner, definition, task.requested_bound, attained_bound)


def run_on_skewed_table(people: pd.DataFrame) -> dict[str, float]:
    features = [f"bid {action}" for action in ACTIONS]
    decision = fo.Classification(label="label", learner=LogisticRegression(), features=features)
    requirement = fo.demographic_parity(by="region", within=0.1)
    return solve_and_summarize(
        fo.Spec(decision, maximize=fo.accuracy, require=[requirement]), people, weight="weight"
    )


def check_fit_count(results: Results) -> tuple[str, bool]:
    fairopt_fits, fairlearn_fits = (results[name].quality["fits"] for name in (FAIROPT, FAIRLEARN))
    return (
        f"at most half the fits of {FAIRLEARN} ({fairopt_fits} against {fairlearn_fits})",
        2 * fairopt_fits <= fairlearn_fits,
    )


def generate_cases(scale: float) -> Iterator[Case]:
    boosting = {"max_iter": 30, "learning_rate": 0.2, "early_stopping": False, "random_state": 0}
    implementations = [
        Implementation(FAIROPT, run_fairopt, evaluate_fairopt),
        Implementation(FAIRLEARN, run_fairlearn, evaluate_fairlearn, timeout_seconds=60),
    ]
    for definition, learner, requested_bound in [
        (PARITY, LogisticRegression(), 0.01),
        (PARITY, HistGradientBoostingClassifier(**boosting), 0.01),
        (ODDS, HistGradientBoostingClassifier(**boosting), 0.01),
        (LOSS, LinearRegression(), 0.97),
        (LOSS, HistGradientBoostingRegressor(**boosting), 0.95),
    ]:
        name, data = type(learner).__name__, "Law School" if definition == LOSS else "Adult"
        quality_name = "minus loss" if definition == LOSS else "accuracy"
        targets = [expect_no_worse(FAIROPT, FAIRLEARN, quality_name, 0), check_fit_count]
        targets += [expect_speedup(FAIROPT, FAIRLEARN, 2)] if "Boosting" in name else []
        create_data = partial(create_task, definition, learner, requested_bound, scale)
        yield Case(f"Half of {data}, {definition}, {name}", create_data, implementations, targets)
    yield create_scaling_case(
        "LogisticRegression on a skewed table", run_on_skewed_table, round(50_000 * scale)
    )
