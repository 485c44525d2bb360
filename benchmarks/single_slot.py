"""Tasks that share one slot, compared with the full LP with one variable per person and task.

Each task has equal rates for 4 groups within each of its 3 strata, and a budget: on spend for even
tasks and on impressions for odd tasks. The full LP is passed to HiGHS as sparse arrays. Each target
must hold against both simplex and interior point.
"""

from collections.abc import Iterator
from functools import partial

import highspy
import numpy as np
import pandas as pd
from scipy import sparse

import fairopt as fo
from benchmarks.common import ACTIONS, ALL_ROWS, create_scaling_case, solve_and_summarize
from benchmarks.harness import (
    Case,
    Implementation,
    expect_equal_quality,
    expect_linear_scaling,
    expect_memory_under,
    expect_optimal,
    expect_speedup,
    expect_time_at_most,
)

PACKAGES = ["fairopt", "numpy", "pandas", "scipy", "highspy"]
GROUPS, STRATA = 4, 3


def generate_audience(rows: int, tasks: int = 5, spend: bool = False) -> pd.DataFrame:
    """Generate continuous bids that depend on the group and increase with the stratum."""
    rng = np.random.default_rng(0)
    group_effects = rng.normal(0, 0.3, (tasks, GROUPS))
    sizes = np.linspace(4, 1, GROUPS)
    group = rng.choice(GROUPS, rows, p=sizes / sizes.sum())
    columns = {"group": group}
    for task in range(tasks):
        columns[f"stratum {task}"] = stratum = rng.integers(STRATA, size=rows)
        columns[f"bid {task}"] = rng.lognormal(group_effects[task, group] + 0.2 * stratum, 0.5)
    people = pd.DataFrame(columns)
    people.attrs["spend"] = spend
    return people


def get_tasks(people: pd.DataFrame) -> range:
    return range(sum(name.startswith("bid") for name in people))


def get_budget(people: pd.DataFrame, task: int) -> tuple[str | None, float]:
    """Return the spend column of `task`, or None for impressions, and its upper bound."""
    even_share = len(people) / len(get_tasks(people))
    if people.attrs["spend"] and task % 2 == 0:
        return f"bid {task}", 2.0 * even_share
    return None, 0.8 * even_share


def run_fairopt(people, rows=None):
    people = people.iloc[:rows]
    tasks, require = get_tasks(people), []
    for task in tasks:
        column, limit = get_budget(people, task)
        require.append((fo.total(column) if column else fo.count(task)) <= limit)
        require.append(fo.parity(fo.rate(task), by="group", given=f"stratum {task}"))
    decision = fo.SingleSlot(
        values={task: f"bid {task}" for task in tasks},
        uses=["group", *(f"stratum {task}" for task in tasks)],
    )
    solution = fo.solve(fo.Spec(decision, maximize=fo.total_value, require=require), people)
    if solution.status != "optimal":
        raise RuntimeError(f"fairopt ended with status {solution.status!r}")
    return solution


def evaluate_fairopt(solution, people):
    """Return the total value and the largest parity gap of the solution's probabilities."""
    people, value, gap = people.loc[solution.probabilities.index], 0.0, 0.0
    for task in get_tasks(people):
        probabilities = solution.probabilities[task]
        rates = probabilities.groupby([people["group"], people[f"stratum {task}"]]).mean().unstack()
        value += probabilities @ people[f"bid {task}"]
        gap = max(gap, (rates.max() - rates.min()).max())
    return {"value": value, "parity gap": round(gap, 9)}


def build_full_lp(people: pd.DataFrame):
    """Return the objective, constraint matrix and row bounds.

    Each task has one variable per person, followed by one rate variable per stratum.
    """
    rows, row_indices = len(people), np.arange(len(people))
    objective, blocks, lower, upper = [], [], [np.full(rows, -np.inf)], [np.ones(rows)]
    for task in get_tasks(people):
        cell = (people[f"stratum {task}"] * GROUPS + people["group"]).to_numpy()
        members = sparse.csr_array((np.ones(rows), (cell, row_indices)), (STRATA * GROUPS, rows))
        sizes = members.sum(axis=1)[:, None] * np.eye(STRATA).repeat(GROUPS, axis=0)
        column, limit = get_budget(people, task)
        spend = people[column].to_numpy() if column else np.ones(rows)
        blocks.append(sparse.block_array([[members, -sizes], [spend[None, :], None]]))
        objective += [people[f"bid {task}"], np.zeros(STRATA)]
        lower += [np.zeros(STRATA * GROUPS), [-np.inf]]
        upper += [np.zeros(STRATA * GROUPS), [limit]]
    one_slot = sparse.hstack([sparse.eye_array(rows, rows + STRATA)] * len(blocks))
    matrix = sparse.vstack([one_slot, sparse.block_diag(blocks)], format="csc")
    return np.concatenate(objective), matrix, np.concatenate(lower), np.concatenate(upper)


def run_full_lp(people, method):
    objective, matrix, lower, upper = build_full_lp(people)
    row_count, column_count = matrix.shape
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("solver", method)
    # Only the objective value is compared, so crossover to a vertex is unnecessary.
    highs.setOptionValue("run_crossover", "off")
    layout = int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMaximize), 0.0
    bounds = np.zeros(column_count), np.ones(column_count), lower, upper
    entries = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    continuous = np.zeros(column_count, dtype=np.int32)
    highs.passModel(
        column_count, row_count, matrix.nnz, *layout, objective, *bounds, *entries, continuous
    )
    highs.run()
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise RuntimeError(f"HiGHS ended with status {highs.getModelStatus()}")
    return highs.getObjectiveValue()


FAIROPT = Implementation("fairopt", run_fairopt, evaluate_fairopt)


def create_full_lp_baseline(
    name: str, method: str, timeout_seconds: float | None
) -> Implementation:
    run = partial(run_full_lp, method=method)
    return Implementation(
        f"full LP, {name}", run, lambda value, _: {"value": value}, timeout_seconds
    )


def create_full_lp_case(
    title, rows, tasks, *speed_targets, spend=False, timeouts=(None, None)
) -> Case:
    """Compare with the full LP. `timeouts` apply to simplex and interior point, in that order."""
    baselines = [
        create_full_lp_baseline("simplex", "simplex", timeouts[0]),
        create_full_lp_baseline("interior point", "ipm", timeouts[1]),
    ]
    targets = [*speed_targets, partial(expect_equal_quality, quality="value", tolerance=1e-7)]
    return Case(
        f"{title}: {rows:,} people, {tasks} tasks",
        partial(generate_audience, rows, tasks, spend),
        [FAIROPT, *baselines],
        [target(FAIROPT.name, baseline.name) for target in targets for baseline in baselines],
    )


def solve_skewed_slot(people):
    decision = fo.SingleSlot({task: f"bid {task}" for task in ACTIONS}, uses=["region", "income"])
    require = [fo.parity(fo.rate(task), "region", given="income", within=0.01) for task in ACTIONS]
    spec = fo.Spec(decision, maximize=fo.total_value, require=[*require, fo.rate(0) <= 0.1])
    return solve_and_summarize(spec, people, weight="weight")


def solve_skewed_multiclass(people, label=None):
    decision = fo.Classification({k: f"chance {k}" for k in ACTIONS}, label, uses="region")
    requirement = fo.equal_opportunity("region", within=0.05)
    return solve_and_summarize(
        fo.Spec(decision, maximize=fo.accuracy, require=[requirement]), people, weight="weight"
    )


def generate_cases(scale: float) -> Iterator[Case]:
    rows = round(100_000 * scale)
    yield create_full_lp_case("Small", 1000, 5, partial(expect_time_at_most, plus_seconds=0.05))
    yield create_full_lp_case(
        "Headline", rows, 5, partial(expect_speedup, factor=20), timeouts=(10, 40)
    )
    # A budget on a task's own bids cancels its value, so most people end up tied.
    tied = "Budgets on spend"
    yield create_full_lp_case(
        tied, 1000, 5, partial(expect_time_at_most, plus_seconds=0.05), spend=True
    )
    yield create_full_lp_case(
        tied, rows, 5, partial(expect_speedup, factor=10), spend=True, timeouts=(30, 30)
    )
    tenth = Implementation(
        "fairopt, first tenth", partial(run_fairopt, rows=rows), evaluate_fairopt
    )
    yield Case(
        f"Largest: {10 * rows:,} people, 5 tasks",
        partial(generate_audience, 10 * rows),
        [tenth, FAIROPT],
        [
            expect_time_at_most(FAIROPT.name, tenth.name, factor=4),
            expect_linear_scaling(tenth.name, FAIROPT.name),
            expect_memory_under(FAIROPT.name, 1500),
        ],
    )
    yield create_full_lp_case("Many tasks, few people", rows // 10, 20, timeouts=(10, 10))
    yield Case(
        f"Many tasks: {rows:,} people, 20 tasks", partial(generate_audience, rows, 20), [FAIROPT]
    )
    yield create_scaling_case(
        "Four tasks on a skewed table", solve_skewed_slot, 3 * rows, expect_optimal(ALL_ROWS)
    )
    yield create_scaling_case(
        "Four classes on a skewed table", solve_skewed_multiclass, rows, expect_optimal(ALL_ROWS)
    )
    with_labels = partial(solve_skewed_multiclass, label="choice")
    yield create_scaling_case("Four classes with labels", with_labels, rows // 2)
