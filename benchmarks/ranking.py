"""Rankings, beside the full LP in HiGHS, a plain sort, and FairRankTune's DetConstSort."""

import inspect
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import optimize, sparse
lazy from FairRankTune.Rankers import DETCONSTSORT

import fairopt as fo
from benchmarks import harness
from benchmarks.harness import Case, Implementation

PACKAGES = ["fairopt", "numpy", "pandas", "highspy", "FairRankTune"]
LIST_SIZE = 50
PARITY = fo.parity(fo.exposure, by="group")
# DetConstSort needs shares that sum to 1.
SHARES = {0: 0.4, 1: 0.3, 2: 0.3}


def generate_items(query_count: int, list_size: int, group_count: int = 2) -> pd.DataFrame:
    """Generate lists in which each group is less relevant than the one before."""
    rng, row_count = np.random.default_rng(0), query_count * list_size
    groups = rng.integers(0, group_count, row_count)
    columns = {
        "query": np.repeat(np.arange(query_count), list_size),
        "item": np.arange(row_count),
        "group": groups,
        "relevance": rng.random(row_count) * (1 - 0.6 * groups / group_count),
    }
    return pd.DataFrame(columns)


def solve_ranking(items, require=PARITY, query="query", position_count=None):
    decision = fo.Ranking("relevance", query, position_count, uses="group")
    return fo.solve(fo.Spec(decision, maximize=fo.total_value, require=require), items)


def solve_first_tenth(items):
    return solve_ranking(items.head(len(items) // 10))


def evaluate_solution(solution, items):
    return {"relevance": solution.objective, "proved": solution.status == "optimal"}


def solve_full_lp(items):
    """Solve the LP over one doubly stochastic matrix, built as sparse arrays."""
    size, is_first = len(items), (items["group"] == 0).to_numpy()
    weights, ones = 1 / np.log2(np.arange(size) + 2), np.ones((1, size))
    contrast = np.where(is_first, 1 / is_first.sum(), -1 / (~is_first).sum())
    identity, parity = sparse.eye_array(size), np.outer(contrast, weights).reshape(1, -1)
    rows = sparse.vstack([sparse.kron(identity, ones), sparse.kron(ones, identity), parity])
    costs = -np.outer(items["relevance"], weights).ravel()
    totals = np.r_[np.ones(2 * size), 0]
    # The interior-point method is HiGHS's faster one here.
    return -optimize.linprog(costs, A_eq=rows, b_eq=totals, method="highs-ipm").fun


def create_rule_and_items(query_count, grade_count):
    items = generate_items(query_count, LIST_SIZE)
    if grade_count:
        items["relevance"] = np.floor(items["relevance"] * grade_count)
    return solve_ranking(items.head(1000 * LIST_SIZE)).rule, items


def rank_items(data, id=None):
    return data[0].rank_items(data[1], seed=1, id=id)


def sort_items(data):
    return data[1].sort_values(["query", "relevance"], ascending=[True, False])


def evaluate_nothing(output, data):
    return {}


def solve_under_quotas(items, position_count):
    quota = fo.PrefixQuota("group", SHARES, allow_shortage=True)
    return solve_ranking(items, quota, position_count=position_count).rule


def create_quota_data(query_count, list_size, position_count):
    items = generate_items(query_count, list_size, len(SHARES))
    return solve_under_quotas(items, position_count), items


def solve_and_rank(data):
    rule, items = data
    return solve_under_quotas(items, rule.settings.position_count).rank_items(items)


@cache
def load_det_const_sort(is_corrected):
    """Return the peer's function, which lets an item fall one position past its deadline.

    It compares a one-based deadline with a zero-based index. `is_corrected` repairs that line.
    """
    if not is_corrected:
        return DETCONSTSORT
    source, namespace = inspect.getsource(inspect.getmodule(DETCONSTSORT)), {}
    exec(
        source.replace("maxIndices[start - 1] >= start", "maxIndices[start - 1] > start"), namespace
    )
    return namespace["DETCONSTSORT"]


def run_det_const_sort(data, is_corrected=False):
    (rule, items), ranked = data, []
    count = rule.settings.position_count
    for _, rows in items.sort_values("relevance", ascending=False).groupby("query"):
        ids, scores = (pd.DataFrame(rows[name].to_numpy()) for name in ("item", "relevance"))
        groups = dict(zip(rows["item"].tolist(), rows["group"].tolist(), strict=True))
        ranked.append(load_det_const_sort(is_corrected)(ids, groups, scores, SHARES, count)[0][0])
    return pd.Series(np.tile(np.arange(count) + 1, len(ranked)), np.concatenate(ranked))


def find_violating_queries(items, positions):
    shown, violated = items.assign(position=positions).dropna().sort_values("position"), set()
    for group, share in SHARES.items():
        counts = (shown["group"] == group).groupby(shown["query"]).cumsum()
        supply = (items["group"] == group).groupby(items["query"]).transform("sum")[shown.index]
        floors = np.minimum(np.floor(share * shown["position"] + 1e-9), supply)
        violated.update(shown["query"][counts < floors])
    return violated


def evaluate_positions(positions, data):
    rule, items = data
    positions = positions[positions <= rule.settings.position_count]
    return {
        "relevance": (items["relevance"] / np.log2(1 + positions)).sum(),
        "lists that violate the quota": len(find_violating_queries(items, positions)),
    }


def generate_cases(scale: float) -> Iterator[Case]:
    size, query_count = max(round(400 * scale), 20), max(round(100_000 * scale), 100)
    yield Case(
        f"One list of {size} items, exposure parity",
        partial(generate_items, 1, size),
        [
            Implementation("fairopt", partial(solve_ranking, query=None), evaluate_solution),
            Implementation("full LP", solve_full_lp, lambda value, _: {"relevance": value}, 40),
        ],
        [
            harness.expect_speedup("fairopt", "full LP", 50),
            harness.expect_equal_quality("fairopt", "full LP", "relevance", 1e-6),
        ],
    )
    yield Case(
        f"Scaling to {query_count:,} queries of {LIST_SIZE} items, exposure parity",
        partial(generate_items, query_count, LIST_SIZE),
        [
            Implementation("a tenth", solve_first_tenth, evaluate_solution),
            Implementation("all queries", solve_ranking, evaluate_solution),
        ],
        [
            harness.expect_optimal("all queries"),
            harness.expect_memory_under("all queries", 2000),
            harness.expect_time_at_most("all queries", "a tenth", 15),
        ],
    )
    for kind, grade_count in (("continuous", None), ("graded", 5)):
        yield Case(
            f"Ranking {query_count // 5:,} new queries, {kind} relevance",
            partial(create_rule_and_items, query_count // 5, grade_count),
            [
                Implementation("plain sort", sort_items, evaluate_nothing),
                Implementation("rank_items", rank_items, evaluate_nothing),
                Implementation("with id", partial(rank_items, id="item"), evaluate_nothing),
            ],
            [harness.expect_time_at_most(n, "plain sort", 3) for n in ("rank_items", "with id")],
        )
    runs = {
        "solve and rank": solve_and_rank,
        "rank_items": rank_items,
        "DetConstSort": run_det_const_sort,
        "corrected": partial(run_det_const_sort, is_corrected=True),
    }
    implementations = [Implementation(name, run, evaluate_positions) for name, run in runs.items()]
    many = query_count // 50
    for count, length, shown in ((1, 400, 200), (1, 10_000, 5000), (many, LIST_SIZE, 10)):
        yield Case(
            f"Prefix quotas on {count:,} x {length:,} items, {shown:,} positions",
            partial(create_quota_data, count, length, shown),
            implementations,
            [
                harness.expect_speedup("rank_items", "DetConstSort", 2),
                harness.expect_no_worse("rank_items", "corrected", "relevance", 1e-9),
            ],
        )
