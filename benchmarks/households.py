"""Leximin panels with at most one person per household, compared with the same pool without."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.harness import Case, Implementation, expect_optimal, expect_time_at_most

PACKAGES = ["fairopt", "numpy", "pandas", "highspy"]
LEVEL_COUNTS = {"sex": 2, "age": 5, "area": 6, "education": 3, "view": 4}
PANEL_SIZE = 100
TIME_LIMIT = 60
WITH_LIMIT, WITHOUT_LIMIT = "one per household", "no household limit"


def generate_pool(seed: int, pool_size: int) -> pd.DataFrame:
    """Generate skewed attributes. About 28% of the people share a household with another."""
    rng = np.random.default_rng(seed)
    columns = {"household": rng.integers(0, 3 * pool_size, pool_size)}
    for name, count in LEVEL_COUNTS.items():
        columns[name] = rng.choice(count, pool_size, p=rng.dirichlet(np.full(count, 15)))
    return pd.DataFrame(columns)


def solve_panel(pool, has_household_limit):
    require = [
        fo.always(
            fo.count()
            .by(name)
            .between(int(0.9 * PANEL_SIZE / count), int(1.1 * PANEL_SIZE / count) + 1)
        )
        for name, count in LEVEL_COUNTS.items()
    ]
    if has_household_limit:
        require.append(fo.always(fo.count().by("household") <= 1))
    spec = fo.Spec(fo.Selection(PANEL_SIZE), maximize=fo.leximin(fo.chance), require=require)
    return fo.solve(spec, pool, time_limit=TIME_LIMIT)


def evaluate_solution(solution, pool):
    return {
        "lowest chance": solution.probabilities[True].min(),
        "proved": solution.status == "optimal",
    }


def generate_cases(scale: float) -> Iterator[Case]:
    implementations = [
        Implementation(name, partial(solve_panel, has_household_limit=flag), evaluate_solution)
        for name, flag in [(WITH_LIMIT, True), (WITHOUT_LIMIT, False)]
    ]
    for seed, full_size in [(0, 2000), (1, 2000), (2, 2000), (0, 4000)]:
        pool_size = max(round(full_size * scale), 4 * PANEL_SIZE)
        yield Case(
            f"Households: {PANEL_SIZE} of {pool_size:,} generated people, seed {seed}",
            partial(generate_pool, seed, pool_size),
            implementations,
            [expect_optimal(WITH_LIMIT), expect_time_at_most(WITH_LIMIT, WITHOUT_LIMIT, 3)],
        )
