"""Nonlinear or very large requirements: ratios, all pairs of individuals and all subgroups.

The baselines are the textbook models in `models/`. Their times include building the Pyomo model.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit

import fairopt as fo
from benchmarks.common import (
    ALL_ROWS,
    HABITS,
    create_scaling_case,
    get_returned_quality,
    run_on_first_tenth,
    solve_and_summarize,
)
from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.harness import (
    Case,
    Implementation,
    expect_linear_scaling,
    expect_no_worse,
    expect_optimal,
    expect_speedup,
    expect_time_at_most,
)
from models import classification, single_slot
from models.individual import require_similar_chances
from models.subgroups import require_subgroup_parity

PACKAGES = ["fairopt", "numpy", "pandas", "scipy", "highspy", "pyomo"]
COMPAS = DATA_DIRECTORY / "compas" / "compas.csv"
FEATURES = ["x", "y", "z"]
TRAITS = [f"trait {number}" for number in range(10)]
USED_TRAITS = TRAITS[:4]
SUBGROUPS = {"over": TRAITS, "depth": 3, "within": 0.05, "min_size": 30}
TIME_LIMIT = 40


def generate_points(rows: int) -> pd.DataFrame:
    """Generate a noisy score, whose optimal threshold violates the Lipschitz condition."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.random((rows, len(FEATURES))), columns=FEATURES)
    score = expit(4 * (people["x"] - people["y"]) + rng.normal(size=rows))
    return people.assign(score=score, complement=1 - score)


def generate_traits(rows: int) -> pd.DataFrame:
    """Generate binary traits, of which the first four shift the score singly and in pairs."""
    rng = np.random.default_rng(0)
    traits = rng.binomial(1, np.linspace(0.5, 0.2, len(TRAITS)), (rows, len(TRAITS)))
    shift = (traits[:, 0] ^ traits[:, 1]) - 0.8 * traits[:, 2] + 0.5 * traits[:, 2] * traits[:, 3]
    score = expit(shift + rng.normal(size=rows))
    return pd.DataFrame(traits, columns=TRAITS).assign(
        score=score.round(2), label=rng.binomial(1, score)
    )


def maximize_accuracy(decision, requirement, people, time_limit=None) -> dict[str, float]:
    spec = fo.Spec(decision, maximize=fo.accuracy, require=[requirement])
    try:
        solution = fo.solve(spec, people, time_limit=time_limit)
    except fo.TimeLimit:
        return {"proved": 0}
    bound = np.nan if solution.bound is None else solution.bound
    return {"accuracy": solution.objective, "bound": bound, "proved": solution.status == "optimal"}


def run_compas(people, definition):
    decision = fo.Classification("decile_score", "two_year_recid", uses="race")
    return maximize_accuracy(decision, definition("race"), people)


def run_individual(people, time_limit=None):
    requirement = fo.individual_fairness(FEATURES)
    return maximize_accuracy(fo.Classification("score"), requirement, people, time_limit)


def run_all_pairs(people):
    model = single_slot.SeveralClasses(people, {0: "complement", 1: "score"})
    model.maximize(model.mean(single_slot.ACCURACY))
    require_similar_chances(model, 1, cdist(people[FEATURES], people[FEATURES]))
    return {"accuracy": model.solve()}


def run_subgroups(people):
    decision = fo.Classification("score", "label", uses=USED_TRAITS)
    return maximize_accuracy(decision, fo.subgroup_parity(fo.selection_rate, **SUBGROUPS), people)


def run_all_subgroups(people):
    model = classification.Classification(people, "score", "label", uses=USED_TRAITS)
    model.maximize(model.mean(classification.ACCURACY))
    require_subgroup_parity(model, classification.SELECTION_RATE, **SUBGROUPS)
    return {"accuracy": model.solve()}


def run_on_skewed_table(people):
    decision = fo.Classification("prediction", "label", uses=["region", *HABITS[:2]])
    requirement = fo.subgroup_parity(fo.selection_rate, ["region", *HABITS], within=0.05)
    return solve_and_summarize(
        fo.Spec(decision, maximize=fo.accuracy, require=[requirement]), people, weight="weight"
    )


def read_two_races() -> pd.DataFrame:
    people = pd.read_csv(COMPAS)
    return people[people["race"].isin(["African-American", "Caucasian"])]


def create_implementation(name, run, timeout_seconds=None) -> Implementation:
    return Implementation(name, run, get_returned_quality, timeout_seconds)


def create_textbook_case(title, create_data, run, baseline: Implementation, *speed_targets) -> Case:
    targets = [*speed_targets, partial(expect_no_worse, quality="accuracy", tolerance=1e-7)]
    return Case(
        title,
        create_data,
        [create_implementation("fairopt", run), baseline],
        [expect_optimal("fairopt"), *(target("fairopt", baseline.name) for target in targets)],
    )


def generate_cases(scale: float) -> Iterator[Case]:
    odds = create_implementation(
        "equalized odds", partial(run_compas, definition=fo.equalized_odds)
    )
    ratios = create_implementation(
        "predictive parity", partial(run_compas, definition=fo.predictive_parity)
    )
    yield Case(
        "Predictive parity: COMPAS, six races",
        partial(pd.read_csv, COMPAS),
        [odds, ratios],
        [expect_time_at_most(ratios.name, odds.name, factor=20), expect_optimal(ratios.name)],
    )
    both = create_implementation(
        "both ratios", partial(run_compas, definition=fo.conditional_use_accuracy_equality)
    )
    title = "Conditional use accuracy equality: COMPAS, two races"
    yield Case(title, read_two_races, [odds, both], [expect_optimal(both.name)])
    rows, all_pairs = (
        round(1000 * scale),
        create_implementation("all pairs", run_all_pairs, timeout_seconds=12),
    )
    for size, targets in [(rows // 5, []), (rows, [partial(expect_speedup, factor=10)])]:
        title, create_data = f"Individual fairness: {size:,} people", partial(generate_points, size)
        yield create_textbook_case(title, create_data, run_individual, all_pairs, *targets)
    tenth = create_implementation(
        "fairopt, first tenth", partial(run_on_first_tenth, run_individual)
    )
    limited = create_implementation(
        "fairopt", partial(run_individual, time_limit=TIME_LIMIT), 2 * TIME_LIMIT
    )
    yield Case(
        f"Individual fairness: {10 * rows:,} people, with a limit of {TIME_LIMIT} s",
        partial(generate_points, 10 * rows),
        [tenth, limited],
        [expect_optimal(limited.name), expect_linear_scaling(tenth.name, limited.name)],
    )
    yield create_textbook_case(
        f"Subgroups: {100 * rows:,} people, {len(TRAITS)} columns at depth {SUBGROUPS['depth']}",
        partial(generate_traits, 100 * rows),
        run_subgroups,
        create_implementation("all subgroups", run_all_subgroups, timeout_seconds=15),
    )
    yield create_scaling_case(
        "Subgroups of a skewed table", run_on_skewed_table, 300 * rows, expect_optimal(ALL_ROWS)
    )
