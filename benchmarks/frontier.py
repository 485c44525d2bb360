"""A complete frontier, compared with one solve at a single slack."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.classification import generate_people
from benchmarks.harness import Case, Implementation, expect_equal_quality, expect_time_at_most

PACKAGES = ["fairopt", "numpy", "pandas", "highspy"]
REQUIREMENTS = {
    "Equalized odds": (0.05, lambda slack: fo.equalized_odds(by="group", within=slack)),
    "Demographic parity": (0.05, lambda slack: fo.demographic_parity(by="group", within=slack)),
    "A limit on the selection rate": (0.2, lambda slack: fo.selection_rate <= slack),
}


def build_spec_and_requirement(title: str) -> tuple[fo.Spec, fo.Requirement]:
    slack, requirement = REQUIREMENTS[title]
    decision = fo.Classification(score="score", label="label", uses=["group"])
    return fo.Spec(decision, maximize=fo.accuracy), requirement(slack)


def run_frontier(title: str, people: pd.DataFrame) -> pd.DataFrame:
    spec, requirement = build_spec_and_requirement(title)
    return fo.frontier(spec, people, requirement)


def run_solve(title: str, people: pd.DataFrame) -> fo.Solution:
    spec, requirement = build_spec_and_requirement(title)
    return fo.solve(spec.requiring(requirement), people)


def evaluate_frontier(title: str, curve: pd.DataFrame, people: pd.DataFrame) -> dict[str, float]:
    accuracy = np.interp(REQUIREMENTS[title][0], curve["slack"], curve["objective"])
    return {"accuracy": accuracy, "breakpoints": len(curve)}


def evaluate_solution(solution: fo.Solution, people: pd.DataFrame) -> dict[str, float]:
    return {"accuracy": solution.objective}


def generate_cases(scale: float) -> Iterator[Case]:
    rows = int(1_000_000 * scale)
    for title in REQUIREMENTS:
        yield Case(
            f"{title}, {rows:,} rows, 4 groups",
            lambda: generate_people(rows),
            [
                Implementation("one solve", partial(run_solve, title), evaluate_solution),
                Implementation(
                    "frontier", partial(run_frontier, title), partial(evaluate_frontier, title)
                ),
            ],
            [
                expect_time_at_most("frontier", "one solve", factor=10),
                expect_equal_quality("frontier", "one solve", "accuracy", 1e-8),
            ],
        )
