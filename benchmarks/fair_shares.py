"""Maximin shares and envy-free lotteries with EF1 draws: the gap at fixed time limits."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.common import get_returned_quality
from benchmarks.harness import Case, Implementation, Results

PACKAGES = ["fairopt", "numpy", "scipy", "highspy"]
SEED_COUNT, AGENT_COUNTS, ITEMS_PER_AGENT = 3, (8, 16, 40), 5
SHORT_LIMIT, LONG_LIMIT, MAX_GAP = "time_limit=2", "time_limit=10", 0.01
SPECS = {
    "Maximin shares": fo.Spec(
        fo.Division(), maximize=fo.total_value, require=[fo.maximin_share()], randomize=False
    ),
    "Envy-free lottery with EF1 draws": fo.Spec(
        fo.Division(), maximize=fo.total_value, require=[fo.envy_free(), fo.envy_free(up_to="one")]
    ),
}


def generate_valuations(agent_count: int, seed: int) -> pd.DataFrame:
    shape = agent_count, ITEMS_PER_AGENT * agent_count
    return pd.DataFrame(np.random.default_rng(seed).integers(1, 1000, shape))


def solve_for_gap(spec_name: str, time_limit: float, values: pd.DataFrame) -> dict[str, float]:
    try:
        solution = fo.solve(SPECS[spec_name], values, time_limit=time_limit)
    except fo.TimeLimit:
        return {"feasible": False, "proved": False, "gap": np.inf}
    gap = np.inf if solution.bound is None else 1 - solution.objective / solution.bound
    return {"feasible": True, "proved": solution.status == "optimal", "gap": gap}


def check_feasibility(results: Results) -> tuple[str, bool]:
    return f"a feasible result with {SHORT_LIMIT}", bool(
        results[SHORT_LIMIT].quality.get("feasible")
    )


def check_gap(results: Results) -> tuple[str, bool]:
    gap = results[LONG_LIMIT].quality.get("gap", np.inf)
    return f"within {MAX_GAP:.0%} of the bound with {LONG_LIMIT} ({gap:.3%})", gap <= MAX_GAP


def generate_cases(scale: float) -> Iterator[Case]:
    for spec_name in SPECS:
        implementations = [
            Implementation(
                name, partial(solve_for_gap, spec_name, seconds), get_returned_quality, 3 * seconds
            )
            for name, seconds in [(SHORT_LIMIT, 2), (LONG_LIMIT, 10)]
        ]
        for agent_count in sorted({max(2, round(count * scale)) for count in AGENT_COUNTS}):
            for seed in range(SEED_COUNT):
                yield Case(
                    f"{spec_name}: {agent_count} by {ITEMS_PER_AGENT * agent_count}, seed {seed}",
                    partial(generate_valuations, agent_count, seed),
                    implementations,
                    [check_feasibility, check_gap],
                )
