"""One deterministic threshold per group, compared with OxonFair's grid search."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit
lazy import oxonfair

import fairopt as fo
from benchmarks.harness import Case, Implementation, expect_speedup
from benchmarks.inferred_groups import DEFINITIONS, Predictor, evaluate_predictor

PACKAGES = ["fairopt", "numpy", "pandas", "oxonfair"]
LIMIT = 0.02
# The row count, the group count and the target speedup.
SIZES = [(20_000, 2, 1), (500_000, 2, 3), (1_000_000, 2, 3), (20_000, 4, 10)]


def generate_people(row_count: int, group_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    sizes = np.arange(group_count, 0, -1)
    group = rng.choice(group_count, row_count, p=sizes / sizes.sum())
    score = expit(rng.normal(-0.8 * group / (group_count - 1), 1.5))
    target = (rng.random(row_count) < score).astype(int)
    return pd.DataFrame({"score": score, "group": group, "target": target})


def fit_fairopt(definition: str, people: pd.DataFrame) -> Predictor:
    decision = fo.Classification("score", "target", uses="group")
    require = DEFINITIONS[definition]("group", within=LIMIT)
    solution = fo.solve(
        fo.Spec(decision, maximize=fo.accuracy, require=require, randomize=False), people
    )
    assert solution.status == "optimal"
    return lambda rows: solution.rule.decide(rows).to_numpy()


def fit_oxonfair(definition: str, people: pd.DataFrame) -> Predictor:
    metrics, scores = oxonfair.group_metrics, people["score"].to_numpy()
    is_parity = definition == "demographic parity"
    constraint = metrics.demographic_parity if is_parity else metrics.equalized_odds_max
    data = {
        "data": np.column_stack([1 - scores, scores]),
        "target": people["target"].to_numpy(),
        "groups": people["group"].to_numpy(),
    }
    model = oxonfair.FairPredictor(np.copy, data)
    model.fit(metrics.accuracy, constraint, LIMIT)
    return lambda _: np.asarray(model.predict(data), dtype=float)


def generate_cases(scale: float) -> Iterator[Case]:
    for (row_count, group_count, speedup), definition in product(SIZES, DEFINITIONS):
        scaled_count = max(1000, int(row_count * scale))
        evaluate = partial(evaluate_predictor, definition)
        yield Case(
            f"{scaled_count:,} rows, {group_count} groups, {definition} within {LIMIT}",
            partial(generate_people, scaled_count, group_count),
            [
                Implementation("fairopt", partial(fit_fairopt, definition), evaluate),
                Implementation("OxonFair", partial(fit_oxonfair, definition), evaluate),
            ],
            [expect_speedup("fairopt", "OxonFair", speedup)],
        )
