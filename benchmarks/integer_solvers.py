"""HiGHS compared with CP-SAT on indivisible goods, which determines each default solver.

Each agent distributes 1,000 points over the items, as on Spliddit.
"""

import json
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import pandas as pd

import fairopt as fo
from benchmarks import datasets
from benchmarks.common import generate_estates, get_returned_quality, solve_and_summarize
from benchmarks.harness import Case, Implementation, expect_speedup
from fairopt.solvers.backend import Backend

PACKAGES = ["fairopt", "highspy", "ortools"]
TIMEOUT_SECONDS = 30
SPEC_ARGUMENTS = {
    "Maximin shares": {"maximize": fo.total_value, "require": [fo.maximin_share()]},
    "Maximin": {"maximize": fo.utility.min()},
    "Leximin": {"maximize": fo.leximin(fo.utility)},
    "EF1": {"maximize": fo.total_value, "require": [fo.envy_free(up_to="one")]},
    "EFX": {"maximize": fo.total_value, "require": [fo.envy_free(up_to="any")]},
}
SIZES = [
    ("Maximin shares", 6, 24),
    ("Maximin shares", 8, 32),
    ("Maximin", 7, 21),
    ("Leximin", 5, 15),
    ("EF1", 15, 45),
    ("EFX", 7, 21),
]


def run_solver(solver, spec_name, values):
    spec = fo.Spec(fo.Division(), randomize=False, **SPEC_ARGUMENTS[spec_name])
    # By default, maximin shares are computed with CP-SAT even if `solver` is HiGHS.
    with patch.object(Backend, "solve_partition", Backend.solve_program):
        return solve_and_summarize(spec, values, solver=solver)


def generate_estate(agents: int, items: int) -> pd.DataFrame:
    return generate_estates(agents, items, count=1)[0]


def create_comparison_case(spec_name: str, source: str, create_data, *targets) -> Case:
    implementations = [
        Implementation(
            name,
            partial(run_solver, name.lower(), spec_name),
            get_returned_quality,
            TIMEOUT_SECONDS,
        )
        for name in ("CP-SAT", "HiGHS")
    ]
    return Case(f"{spec_name}: {source}", create_data, implementations, targets)


def generate_cases(scale: float) -> Iterator[Case]:
    path = datasets.DATA_DIRECTORY / "spliddit" / "5_18_79362.json"
    if path.exists():
        values = json.loads(path.read_text())["valuations"]
        yield create_comparison_case(
            "Maximin shares", "Spliddit, 5 by 18", partial(pd.DataFrame, values)
        )
    for spec_name, *size in SIZES:
        agents, items = (max(2, round(count * scale)) for count in size)
        targets = [expect_speedup("CP-SAT", "HiGHS", 1.5)] if spec_name == "Maximin shares" else []
        yield create_comparison_case(
            spec_name, f"{agents} by {items}", partial(generate_estate, agents, items), *targets
        )
