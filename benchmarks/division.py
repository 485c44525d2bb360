"""Reviewer assignment compared with fairpyx, and Nash welfare with the textbook MIP.

Each Nash case solves several instances, because MIP solve times have high variance.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import fairpyx
import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks import datasets
from benchmarks.common import (
    ALL_ROWS,
    create_command_case,
    create_scaling_case,
    generate_estates,
    solve_and_summarize,
)
from benchmarks.harness import Case, Implementation, expect_no_worse, expect_optimal, expect_speedup
from models.division import Division

PACKAGES = ["fairopt", "numpy", "pandas", "highspy", "pyomo", "fairpyx"]
INSTANCE_COUNT, COURSE_COUNT = 3, 30


def assign_with_fairopt(bids):
    return fo.solve(datasets.build_reviewing_spec(bids, randomize=False), bids).probabilities


def assign_with_fairpyx(bids):
    """Pass conflicts as bids of 0, because `utilitarian_matching` ignores conflicts."""
    instance = fairpyx.Instance(
        valuations=bids.fillna(0).astype(int).rename(index="r{}".format).to_dict("index"),
        agent_capacities=datasets.PAPERS_PER_REVIEWER,
        item_capacities=datasets.REVIEWS_PER_PAPER,
    )
    bundles = fairpyx.divide(fairpyx.algorithms.utilitarian_matching, instance=instance)
    return [bids.columns.isin(bundles[f"r{reviewer}"]) for reviewer in bids.index]


def evaluate_assignment(assignment, bids):
    assigned = np.asarray(assignment, dtype=bool)
    return {
        "total": np.nansum(bids.to_numpy()[assigned]),
        "reviews": assigned.sum(),
        "conflicts": bids.isna().to_numpy()[assigned].sum(),
    }


def generate_preferences(students: int) -> pd.DataFrame:
    """Generate heavily tied ratings from 0 to 3, with skewed course popularity."""
    rng = np.random.default_rng(0)
    ratings = rng.binomial(3, 0.9 / np.arange(1, COURSE_COUNT + 1) ** 0.5, (students, COURSE_COUNT))
    return pd.DataFrame(ratings).rename(index="student {}".format, columns="course {}".format)


def assign_courses(ratings):
    decision = fo.Division((3, 3), copies=(0, len(ratings) // 5))
    return solve_and_summarize(fo.Spec(decision, maximize=fo.total_value, randomize=False), ratings)


def solve_nash_with_fairopt(estates):
    spec = fo.Spec(fo.Division(), maximize=fo.nash(fo.utility), randomize=False)
    solutions = [fo.solve(spec, values) for values in estates]
    return [(solution.probabilities, solution.status == "optimal") for solution in solutions]


def solve_nash_with_textbook(estates):
    results = []
    for values in estates:
        problem = Division(values)
        problem.maximize_nash_welfare()
        optimum = problem.solve()
        results.append((problem.allocation().round(), optimum is not None))
    return results


def evaluate_nash_welfare(results, estates):
    allocations, proofs = zip(*results, strict=True)
    utilities = (np.array(allocations, dtype=float) * np.array(estates)).sum(axis=2)
    return {"mean log utility": np.log(utilities).mean(), "proved": np.mean(proofs)}


def generate_cases(scale: float) -> Iterator[Case]:
    path = datasets.DATA_DIRECTORY / "reviewing" / "aamas_1.json"
    if path.exists():
        yield Case(
            "Reviewing: greatest total of the AAMAS 2015 bids",
            partial(datasets.read_bids, path),
            [
                Implementation("fairopt", assign_with_fairopt, evaluate_assignment),
                Implementation(
                    "fairpyx", assign_with_fairpyx, evaluate_assignment, timeout_seconds=20
                ),
            ],
            [
                expect_speedup("fairopt", "fairpyx", 20),
                expect_no_worse("fairopt", "fairpyx", "total", 0),
            ],
        )
    textbook = Implementation("textbook MIP", solve_nash_with_textbook, evaluate_nash_welfare)
    for agents, timeout_seconds in [(4, 10), (10, 10), (20, 15)]:
        agents = max(2, round(agents * scale))
        yield Case(
            f"Nash welfare: {INSTANCE_COUNT} estates, {agents} agents, {3 * agents} items",
            partial(generate_estates, agents, 3 * agents, INSTANCE_COUNT),
            [
                Implementation("fairopt", solve_nash_with_fairopt, evaluate_nash_welfare),
                replace(textbook, timeout_seconds=timeout_seconds),
            ],
            [
                expect_speedup("fairopt", textbook.name, 2 if agents >= 10 else 1),
                expect_no_worse("fairopt", textbook.name, "mean log utility", 1e-9),
                expect_optimal("fairopt"),
            ],
        )
    title, students = (
        f"Three of {COURSE_COUNT} courses each, with tied ratings",
        round(10_000 * scale),
    )
    yield create_scaling_case(
        title, assign_courses, students, expect_optimal(ALL_ROWS), create_data=generate_preferences
    )
    estate = (
        generate_estates(5, 18, count=1)[0]
        .rename(columns="item {}".format)
        .reset_index(names="name")
    )
    with create_command_case(
        "18 items among 5 heirs", "divide values.csv", {"values.csv": estate}
    ) as case:
        yield case
