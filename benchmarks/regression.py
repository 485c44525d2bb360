"""Regression from predictions under exact parity, compared with quantile matching in pandas.

Quantile matching maps each group's q-th quantile to the groups' mean q-th quantile. Under squared
loss, this is the optimal fair map if the predictions are the true conditional means. This
implementation sorts each group once and interpolates, which is faster than ranking the rows.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.common import ALL_ROWS, create_scaling_case, solve_and_summarize
from benchmarks.harness import Case, Implementation, expect_optimal, expect_time_at_most

PACKAGES = ["fairopt", "numpy", "pandas", "scipy", "highspy"]
GROUPS, GRID, QUANTILES = 4, 100, 1001
MATCHING = "quantile matching"


def generate_predictions(rows: int, seed: int = 0) -> pd.DataFrame:
    """Generate calibrated continuous predictions, whose mean and variance differ by group."""
    rng = np.random.default_rng(seed)
    sizes = np.linspace(4, 1, GROUPS)
    group = rng.choice(GROUPS, rows, p=sizes / sizes.sum())
    prediction = rng.normal(0.4 * group, 1 + 0.1 * group)
    target = rng.normal(prediction, 1)
    return pd.DataFrame({"group": group, "prediction": prediction, "target": target})


def match_quantiles(train: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """Fit the quantile map on `train` and return its outputs for `rows`."""
    levels, quantiles, barycenter = np.linspace(0, 1, QUANTILES), {}, 0
    for group, group_rows in train.groupby("group")["prediction"]:
        quantiles[group] = np.sort(group_rows)[np.round(levels * (len(group_rows) - 1)).astype(int)]
        barycenter += quantiles[group] * len(group_rows) / len(train)
    prediction, outputs = rows["prediction"].to_numpy(), np.empty(len(rows))
    for group, group_rows in rows.groupby("group").indices.items():
        outputs[group_rows] = np.interp(prediction[group_rows], quantiles[group], barycenter)
    return outputs


def run_fairopt(people: pd.DataFrame) -> fo.Solution:
    decision = fo.Regression("prediction", "target", uses=["group"], grid=GRID)
    parity = fo.demographic_parity(by="group")
    return fo.solve(fo.Spec(decision, minimize=fo.squared_loss, require=[parity]), people)


def run_matching(people: pd.DataFrame) -> np.ndarray:
    return match_quantiles(people, people)


def evaluate_solution(solution: fo.Solution, people: pd.DataFrame) -> dict[str, float]:
    return {"squared loss": solution.objective, "proved": solution.status == "optimal"}


def evaluate_outputs(outputs: np.ndarray, people: pd.DataFrame) -> dict[str, float]:
    return {"squared loss": ((outputs - people["target"]) ** 2).mean()}


def run_on_skewed_table(people: pd.DataFrame) -> dict[str, float]:
    decision = fo.Regression("prediction", "target", uses=["region"], grid=GRID // 2)
    parity = fo.demographic_parity(by="region", within=0.02)
    spec = fo.Spec(decision, minimize=fo.squared_loss, require=[parity])
    return solve_and_summarize(spec, people, weight="weight")


def generate_cases(scale: float) -> Iterator[Case]:
    large = int(1_000_000 * scale)
    for rows, targets in [
        (2000, []),
        (large, [expect_time_at_most("fairopt", MATCHING, factor=3)]),
    ]:
        yield Case(
            f"Exact parity, {rows:,} rows, {GROUPS} groups, {GRID} outputs",
            partial(generate_predictions, rows),
            [
                Implementation("fairopt", run_fairopt, evaluate_solution),
                Implementation(MATCHING, run_matching, evaluate_outputs),
            ],
            [*targets, expect_optimal("fairopt")],
        )
    yield create_scaling_case(
        "Near parity on a skewed table", run_on_skewed_table, large // 2, expect_optimal(ALL_ROWS)
    )
