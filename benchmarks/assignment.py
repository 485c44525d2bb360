"""Rent division compared with SciPy, and reviewer assignment with one min-cost flow."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog

import fairopt as fo
from benchmarks import datasets
from benchmarks.common import get_returned_quality, solve_and_summarize
from benchmarks.harness import (
    Case,
    Implementation,
    expect_equal_quality,
    expect_optimal,
    expect_time_at_most,
)

PACKAGES = ["fairopt", "numpy", "scipy", "highspy", "ortools"]
SEEDS = range(3)
RENT_PER_ROOM = 600
REVIEWS_PER_PAPER, MAX_LOAD = 3, 10


def generate_rooms(room_count: int, seed: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(seed).integers(300, 900, (room_count, room_count)))


def divide_rent_with_fairopt(values):
    division = fo.Division(rent=RENT_PER_ROOM * len(values))
    spec = fo.Spec(division, maximize=fo.utility.min(), require=[fo.envy_free()])
    return solve_and_summarize(spec, values)


def divide_rent_with_scipy(values):
    """The LP's variables are the payments and then the minimum utility."""
    size = len(values)
    held = values.to_numpy()[:, linear_sum_assignment(values, maximize=True)[1]]
    agent, other = np.nonzero(~np.eye(size, dtype=bool))
    identity = sparse.eye_array(size, format="csr")
    result = linprog(
        np.append(np.zeros(size), -1),
        sparse.block_array(
            [[identity[agent] - identity[other], None], [identity, np.ones((size, 1))]]
        ),
        np.append(held[agent, agent] - held[agent, other], held.diagonal()),
        [np.append(np.ones(size), 0)],
        [RENT_PER_ROOM * size],
        bounds=(None, None),
    )
    return {"objective": -result.fun, "proved": result.success}


def generate_affinities(path, copy_count: int, seed: int) -> pd.DataFrame:
    """Average the bids with continuous noise. Rows are papers, and conflicts are missing."""
    bids = np.tile(datasets.read_bids(path).to_numpy(dtype=float).T, (copy_count, 1))
    noise = np.random.default_rng(seed).beta(2, 5, bids.shape)
    return pd.DataFrame((bids / np.nanmax(bids) + noise) / 2)


def assign_with_fairopt(objective, max_load, affinities):
    conflicts = np.argwhere(affinities.isna()).tolist()
    division = fo.Division((REVIEWS_PER_PAPER,) * 2, (0, max_load), forbidden=conflicts)
    return solve_and_summarize(fo.Spec(division, maximize=objective, randomize=False), affinities)


def assign_with_one_flow(max_load, affinities):
    """Maximize the total, with affinities rounded to six decimals."""
    values, (paper_count, reviewer_count) = affinities.to_numpy(), affinities.shape
    paper, reviewer = np.nonzero(~np.isnan(values))
    sink, flow = paper_count + reviewer_count, SimpleMinCostFlow()
    flow.add_arcs_with_capacity_and_unit_cost(
        np.append(paper, np.arange(paper_count, sink)),
        np.append(paper_count + reviewer, np.full(reviewer_count, sink)),
        np.repeat([1, max_load], [len(paper), reviewer_count]),
        np.append(-1e6 * values[paper, reviewer], np.zeros(reviewer_count)).round().astype(int),
    )
    supplies = REVIEWS_PER_PAPER * np.repeat([1, 0, -paper_count], [paper_count, reviewer_count, 1])
    flow.set_nodes_supplies(np.arange(sink + 1), supplies)
    is_optimal = flow.solve() == flow.OPTIMAL
    return {"objective": -flow.optimal_cost() / 1e6, "proved": is_optimal}


def generate_cases(scale: float) -> Iterator[Case]:
    for room_count in (max(2, round(size * scale)) for size in (40, 200)):
        for seed in SEEDS:
            yield Case(
                f"Rent: {room_count} rooms, seed {seed}",
                partial(generate_rooms, room_count, seed),
                [
                    Implementation("fairopt", divide_rent_with_fairopt, get_returned_quality),
                    Implementation("SciPy", divide_rent_with_scipy, get_returned_quality),
                ],
                [
                    expect_optimal("fairopt"),
                    expect_equal_quality("fairopt", "SciPy", "objective", 1e-7),
                    expect_time_at_most("fairopt", "SciPy", 3, 0.05),
                ],
            )
    path = datasets.DATA_DIRECTORY / "reviewing" / "aamas_1.json"
    if not path.exists():
        return
    for copy_count in (1, 3) if scale >= 1 else (1,):
        max_load = MAX_LOAD * copy_count
        runs = {
            "maximin": partial(assign_with_fairopt, fo.utility.min(), max_load),
            "greatest total": partial(assign_with_fairopt, fo.total_value, max_load),
            "one flow": partial(assign_with_one_flow, max_load),
        }
        for seed in range(8) if copy_count == 1 else SEEDS:
            yield Case(
                f"Reviewers: {copy_count}x the AAMAS 2015 papers with affinities, seed {seed}",
                partial(generate_affinities, path, copy_count, seed),
                [Implementation(name, run, get_returned_quality) for name, run in runs.items()],
                [
                    expect_optimal("maximin"),
                    expect_time_at_most("maximin", "one flow", 10),
                    expect_equal_quality("greatest total", "one flow", "objective", 1e-6),
                ],
            )
