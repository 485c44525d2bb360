"""Three score bands under a review capacity, compared with one threshold on the same rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.common import get_returned_quality, solve_and_summarize
from benchmarks.harness import Case, Implementation, expect_optimal, expect_time_at_most

PACKAGES = ["fairopt", "numpy", "pandas", "scipy", "highspy"]
BANDS, THRESHOLD = "three bands", "one threshold"


def generate_applicants(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    group = rng.binomial(1, 0.35, row_count)
    score = rng.beta(5 - 1.5 * group, 2)
    return pd.DataFrame({"group": group, "score": score, "repaid": rng.binomial(1, score)})


def generate_cases(scale: float) -> Iterator[Case]:
    row_count = int(1_000_000 * scale)
    for definition in (fo.demographic_parity, fo.equalized_odds):
        parity = definition("group", within=0.02)
        specs = {
            BANDS: fo.Spec(
                fo.ScoreBands("score", ["decline", "review", "approve"], "repaid", uses="group"),
                maximize=fo.ActionPayoff({"approve": {1: 100, 0: -300}, "review": {1: 80, 0: -60}}),
                require=[parity, fo.rate("review") <= 0.15],
            ),
            THRESHOLD: fo.Spec(
                fo.Classification("score", "repaid", uses="group"),
                maximize=fo.payoff(tp=100, fp=-300),
                require=parity,
            ),
        }
        yield Case(
            f"{parity}, {row_count:,} rows",
            partial(generate_applicants, row_count),
            [
                Implementation(name, partial(solve_and_summarize, spec), get_returned_quality)
                for name, spec in specs.items()
            ],
            [expect_time_at_most(BANDS, THRESHOLD, factor=10), expect_optimal(BANDS)],
        )
