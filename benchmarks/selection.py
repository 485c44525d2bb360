"""Leximin panels compared with sortition-algorithms, and envy-free classification.

The peer solves maximin, the first stage of leximin, because its leximin requires Gurobi.
"""

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from sortition_algorithms.committee_generation import find_distribution_maximin
from sortition_algorithms.features import read_in_features
from sortition_algorithms.people import read_in_people
from sortition_algorithms.settings import Settings

import fairopt as fo
from benchmarks.common import (
    ALL_ROWS,
    HABITS,
    create_command_case,
    create_scaling_case,
    get_returned_quality,
    solve_and_summarize,
)
from benchmarks.datasets import DATA_DIRECTORY, Pool, read_pool
from benchmarks.harness import Case, Implementation, expect_no_worse, expect_optimal, expect_speedup

PACKAGES = ["fairopt", "numpy", "pandas", "highspy", "sortition-algorithms"]
PEER = "sortition-algorithms, maximin"
PARTIES = {f"party {k}": f"rating {k}" for k in range(5)}
TIME_LIMIT = 20


def generate_pool(people: int, levels: list[int], size: int) -> Pool:
    """Generate quotas within one seat of the population shares, and a biased volunteer sample."""
    rng = np.random.default_rng(0)
    columns, quotas = {}, []
    for attribute, count in enumerate(levels):
        name, values = f"attribute {attribute}", [f"value {k}" for k in range(count)]
        population = rng.dirichlet(np.full(count, 8))
        volunteers = population * rng.lognormal(0, 0.3, count)
        columns[name] = rng.choice(values, people, p=volunteers / volunteers.sum())
        seats = (size * population).astype(int).tolist()
        quotas += [(name, value, n, n + 1) for value, n in zip(values, seats, strict=True)]
    return Pool(pd.DataFrame(columns), quotas, size)


def solve_leximin_with_fairopt(pool):
    return fo.solve(pool.build_leximin_spec(), pool.people, time_limit=TIME_LIMIT)


def solve_maximin_with_peer(pool):
    # The peer logs progress to standard output, which would corrupt the report.
    logging.disable(logging.INFO)
    header = ["feature", "value", "min", "max"]
    quotas = [dict(zip(header, map(str, quota), strict=True)) for quota in pool.quotas]
    features, *_ = read_in_features(header, quotas, pool.size)
    rows = pool.people.reset_index(names="id").astype(str)
    settings = Settings(id_column="id", columns_to_keep=[])
    people, _ = read_in_people(list(rows), rows.to_dict("records"), features, settings)
    panels, probabilities, _ = find_distribution_maximin(features, people, pool.size, [])
    return probabilities, [list(map(int, panel)) for panel in panels]


def evaluate_lottery(lottery, pool):
    probabilities, panels = np.array(lottery[0]), lottery[1]
    membership = np.array([pool.people.index.isin(panel) for panel in panels], float)[
        probabilities > 0
    ]
    is_invalid = membership.sum(axis=1) != pool.size
    for column, value, minimum, maximum in pool.quotas:
        member_counts = membership @ (pool.people[column] == value).to_numpy()
        is_invalid |= (member_counts < minimum) | (member_counts > maximum)
    marginals = probabilities[probabilities > 0] @ membership
    return {
        "lowest chance": marginals.min(),
        "highest chance": marginals.max(),
        "panels": len(membership),
        "invalid panels": is_invalid.sum(),
    }


def evaluate_fairopt(solution, pool):
    probabilities, outcomes = zip(*solution.lottery, strict=True)
    panels = [outcome.index[outcome[True] == 1] for outcome in outcomes]
    return {
        **evaluate_lottery((probabilities, panels), pool),
        "proved": solution.status == "optimal",
    }


FAIROPT = Implementation("fairopt, leximin", solve_leximin_with_fairopt, evaluate_fairopt)


def create_peer_case(title, create_pool, factor, timeout_seconds) -> Case:
    return Case(
        title,
        create_pool,
        [FAIROPT, Implementation(PEER, solve_maximin_with_peer, evaluate_lottery, timeout_seconds)],
        [
            expect_speedup(FAIROPT.name, PEER, factor),
            expect_no_worse(FAIROPT.name, PEER, "lowest chance", 1e-6),
            expect_optimal(FAIROPT.name),
        ],
    )


def select_skewed_panel(people):
    """Select a panel with uniform quotas on attributes that are skewed in the pool."""
    quotas = [(habit, value, 15, 25) for habit in HABITS[:3] for value in people[habit].unique()]
    return solve_and_summarize(Pool(people, quotas, 60).build_leximin_spec(), people)


def select_best_tenth(people):
    require = [fo.demographic_parity("region", within=0.01), fo.demographic_parity("income")]
    decision = fo.Selection(len(people) // 10, value="target")
    return solve_and_summarize(fo.Spec(decision, maximize=fo.total_value, require=require), people)


def generate_candidates(rows: int, labels: bool = False) -> pd.DataFrame:
    """Generate parties that differ in size and merit, whose ratings favour their own members."""
    rng = np.random.default_rng(0)
    party = rng.choice(len(PARTIES), rows, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    merit = 1 / (1 + np.exp(-rng.normal(0.4 - 0.2 * party, 1)))
    ratings = {
        column: 0.5 * merit + 0.5 * rng.random(rows) + 0.05 * (party == k)
        for k, column in enumerate(PARTIES.values())
    }
    if labels:
        merit = rng.binomial(1, merit)
    return pd.DataFrame({"party": np.array(list(PARTIES))[party], "merit": merit, **ratings})


def select_envy_free(candidates):
    spec = fo.Spec(
        fo.Selection(len(candidates) // 5, value="merit"),
        maximize=fo.total_value,
        require=[fo.envy_free(by="party", values=PARTIES)],
        randomize=False,
    )
    solution = fo.solve(spec, candidates, time_limit=TIME_LIMIT)
    chosen, merit = solution.probabilities[True] == 1, candidates["merit"]
    bundle_values = candidates[chosen].groupby("party")[list(PARTIES.values())].sum()
    return {
        "accuracy": merit.where(chosen, 1 - merit).mean(),
        "largest envy": max(
            bundle_values[rating_column].max() - bundle_values[rating_column][party]
            for party, rating_column in PARTIES.items()
        ),
        "relative gap": np.nan
        if solution.bound is None
        else solution.bound / solution.objective - 1,
        "proved": solution.status == "optimal",
    }


def generate_cases(scale: float) -> Iterator[Case]:
    shared_pools = [
        ("sf_fixture_22", 10, 10),
        ("generated_40", 10, 10),
        ("example_large_200", 100, 20),
    ]
    for name, factor, timeout_seconds in shared_pools:
        directory = DATA_DIRECTORY / "sortition" / name
        if directory.is_dir():
            yield create_peer_case(
                f"Panel: {name}", partial(read_pool, directory), factor, timeout_seconds
            )
    for prefix, people, levels, size in [
        ("Headline", 250, [2, 3, 4, 5], 30),
        ("Panel", 600, [2, 2, 3, 4, 5], 50),
    ]:
        title = f"{prefix}: {size} of {people} generated people, {len(levels)} attributes"
        yield create_peer_case(title, partial(generate_pool, people, levels, size), 10, 10)
    people, size = round(1700 * scale), round(110 * scale)
    yield Case(
        f"Largest panel: {size} of {people:,} generated people, 7 attributes",
        partial(generate_pool, people, [2, 4, 5, 3, 2, 6, 4], size),
        [FAIROPT],
        [expect_optimal(FAIROPT.name)],
    )
    rows = round(20_000 * scale)
    yield create_scaling_case(
        "Panel of 60, from a skewed pool", select_skewed_panel, rows, expect_optimal(ALL_ROWS)
    )
    yield create_scaling_case(
        "The best tenth under parity", select_best_tenth, 5 * rows, expect_optimal(ALL_ROWS)
    )
    pool = generate_pool(250, [2, 3, 4, 5], 30)
    quotas = pd.DataFrame(pool.quotas, columns=["column", "value", "min", "max"])
    arguments = "select pool.csv --size 30 --quotas quotas.csv --seed 1"
    with create_command_case(
        "30 of 250", arguments, {"pool.csv": pool.people, "quotas.csv": quotas}
    ) as case:
        yield case
    rows = round(10_000 * scale)
    for known, labels in [("labels", True), ("probabilities", False)]:
        yield Case(
            f"Envy-free classification by {known}: {rows:,} candidates, {len(PARTIES)} parties",
            partial(generate_candidates, rows, labels),
            [Implementation("fairopt", select_envy_free, get_returned_quality, 2 * TIME_LIMIT)],
            [expect_optimal("fairopt")],
        )
