"""Identical valuations and leximin over small integers, which stall a generic sequence of MIPs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.common import get_returned_quality
from benchmarks.harness import Case, Implementation, Results, expect_optimal

PACKAGES = ["fairopt", "numpy", "highspy"]
SEED_COUNT, SIZE_FACTORS = 3, (1, 2, 10)
MAX_SECONDS = 60 / 50  # 50 times as fast as release 0.1.0, which does not finish in 60 seconds
OBJECTIVES = {
    "Nash welfare": fo.nash(fo.utility),
    "maximin": fo.utility.min(),
    "leximin": fo.leximin(fo.utility),
}


def generate_identical_estate(size_factor: int, seed: int) -> pd.DataFrame:
    values = np.random.default_rng(seed).lognormal(6, 0.8, 20 * size_factor).round()
    return pd.DataFrame(np.tile(values, (3 * size_factor, 1)))


def generate_night_shifts(size_factor: int, seed: int) -> pd.DataFrame:
    costs = np.random.default_rng(seed).integers(1, 4, (12 * size_factor, 28 * size_factor))
    is_weekend = np.arange(costs.shape[1]) % 7 >= 4
    return pd.DataFrame(-costs - 2 * is_weekend)


def solve_division(objective_name: str, copies: int, values: pd.DataFrame) -> dict[str, float]:
    spec = fo.Spec(fo.Division(copies=copies), maximize=OBJECTIVES[objective_name], randomize=False)
    solution = fo.solve(spec, values, time_limit=60)
    return {"objective": solution.objective, "proved": solution.status == "optimal"}


def check_time(results: Results) -> tuple[str, bool]:
    seconds = results["fairopt"].seconds
    return f"at most {MAX_SECONDS:g} s ({seconds:.3g} s)", seconds <= MAX_SECONDS


def generate_cases(scale: float) -> Iterator[Case]:
    jobs = [("Identical estate", generate_identical_estate, name, 1) for name in OBJECTIVES]
    jobs.append(("Night shifts", generate_night_shifts, "leximin", 2))
    for title, generate_values, objective_name, copies in jobs:
        run = partial(solve_division, objective_name, copies)
        for size_factor in sorted({max(1, round(factor * scale)) for factor in SIZE_FACTORS}):
            for seed in range(SEED_COUNT):
                yield Case(
                    f"{title}, {objective_name}: {size_factor}x size, seed {seed}",
                    partial(generate_values, size_factor, seed),
                    [Implementation("fairopt", run, get_returned_quality)],
                    [expect_optimal("fairopt"), check_time],
                )
