"""Rank profiles compared with the staged MIP in HiGHS and with matchingproblems."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import highspy
import numpy as np
import pandas as pd
from scipy import sparse
lazy from matchingproblems import solver as matching_solver

import fairopt as fo
from benchmarks.harness import (
    Case,
    Implementation,
    expect_equal_quality,
    expect_linear_scaling,
    expect_optimal,
    expect_speedup,
)

PACKAGES = ["fairopt", "numpy", "scipy", "highspy", "ortools", "matchingproblems"]
KINDS = ("greedy", "generous")
CHOICE_COUNT, STUDENTS_PER_PROJECT, PROJECTS_PER_SUPERVISOR = 10, 5, 4
SEATS, QUOTA, MIN_SIZE = 7, 24, 4
TIMEOUT_SECONDS = 20


def generate_pairs(student_count: int, seed: int) -> pd.DataFrame:
    """Draw each student's distinct choices from projects of lognormal popularity."""
    rng, project_count = np.random.default_rng(seed), student_count // STUDENTS_PER_PROJECT
    popularity = rng.lognormal(0, 0.7, project_count)
    draws = rng.choice(
        project_count, (student_count, 3 * CHOICE_COUNT), p=popularity / popularity.sum()
    )
    students = np.arange(student_count).repeat(draws.shape[1])
    pairs = pd.DataFrame({"student": students, "project": draws.ravel()}).drop_duplicates()
    pairs["rank"] = pairs.groupby("student").cumcount() + 1
    pairs["supervisor"] = pairs["project"] // PROJECTS_PER_SUPERVISOR
    return pairs[pairs["rank"] <= CHOICE_COUNT].reset_index(drop=True)


def summarize_profile(output, pairs):
    """Return the counts at each rank, which are equal in all optima, and the sum of ranks."""
    ranks, is_proved = output
    counts = np.bincount(ranks, minlength=CHOICE_COUNT + 1)
    # The weights are independent over small integers, so equal checksums imply equal profiles.
    checksum = float(counts @ np.exp(np.arange(len(counts)) / 3))
    return {
        "first choices": counts[1],
        "worst rank": max(ranks),
        "checksum": checksum,
        "proved": is_proved,
    }


def assign_with_fairopt(kind, min_size, pairs):
    decision = fo.Assignment(
        "student", "project", rank="rank", item_capacity=SEATS, min_item_size=min_size
    )
    quotas = fo.count().by("supervisor") <= QUOTA
    solution = fo.solve(fo.Spec(decision, maximize=fo.RankProfile(kind), require=quotas), pairs)
    return pairs["rank"][solution.draw(seed=0)[True] == 1].to_numpy(), solution.status == "optimal"


def assign_with_staged_mip(kind, min_size, pairs):
    """Solve the MIP of models/assignment.py without Pyomo, each stage from the last optimum."""
    size, ranks = len(pairs), pairs["rank"].to_numpy()
    students, projects, supervisors = (
        sparse.csr_array((np.ones(size), (pairs[column], np.arange(size))))
        for column in ("student", "project", "supervisor")
    )
    blocks = [([students, None], 1, 1), ([supervisors, None], 0, QUOTA)]
    runs = sparse.eye_array(projects.shape[0], projects.shape[0] if min_size else 0)
    if min_size:
        blocks += [
            ([projects, -SEATS * runs], -np.inf, 0),
            ([projects, -min_size * runs], 0, np.inf),
        ]
    else:
        blocks.append(([projects, runs], 0, SEATS))
    matrix = sparse.block_array([block for block, _, _ in blocks], format="csr")
    row_counts = [block[0].shape[0] for block, _, _ in blocks]
    lower, upper = np.repeat([bounds for _, *bounds in blocks], row_counts, axis=0).T
    highs, columns = highspy.Highs(), np.arange(matrix.shape[1])
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.addVars(len(columns), np.zeros(len(columns)), np.ones(len(columns)))
    highs.changeColsIntegrality(len(columns), columns, np.ones(len(columns), np.uint8))
    highs.addRows(len(lower), lower, upper, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
    stages = range(1, CHOICE_COUNT) if kind == "greedy" else range(CHOICE_COUNT, 1, -1)
    values, is_proved = None, True
    for rank in stages:
        costs = (ranks == rank) * (-1.0 if kind == "greedy" else 1.0)
        highs.changeColsCost(size, columns[:size], costs)
        if values is not None:
            highs.setSolution(len(columns), columns, values)
        highs.run()
        is_proved &= highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
        values = np.round(highs.getSolution().col_value)
        members = np.flatnonzero(costs)
        highs.addRow(-np.inf, costs @ values[:size], len(members), members, costs[members])
    return ranks[values[:size] > 0.5], is_proved


def assign_with_matchingproblems(kind, pairs):
    lists = (pairs["project"] + 1).astype(str).groupby(pairs["student"]).agg(" ".join)
    project_count, supervisor_count = pairs[["project", "supervisor"]].max() + 1
    lines = [
        f"{len(lists)} {project_count} {supervisor_count}",
        *(f"{student + 1}: {choices}" for student, choices in lists.items()),
        *(f"{p + 1}: 0: {SEATS}: {p // PROJECTS_PER_SUPERVISOR + 1}" for p in range(project_count)),
        *(f"{s + 1}: 0: {QUOTA}: {QUOTA}" for s in range(supervisor_count)),
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "instance.txt")
        path.write_text("\n".join(lines) + "\n")
        options = ["-f", str(path), "-na", "3", "-maxsize", "1", f"-{kind}", "2"]
        solver = matching_solver.Solver(options)
        solver.solve()
    assigned = (pair for row in solver.model.pairs for pair in row if pair.lp_var.varValue > 0.5)
    return [pair.rank_student for pair in assigned], solver.model.pulp_status == "Optimal"


def assign_sample(kind, index, samples):
    return assign_with_fairopt(kind, None, samples[index])


def generate_samples(student_count: int) -> list[pd.DataFrame]:
    return [generate_pairs(count, 0) for count in (student_count // 10, student_count)]


def generate_cases(scale: float) -> Iterator[Case]:
    student_count = max(100, round(2000 * scale))
    for min_size, speedup in ((None, 10), (MIN_SIZE, 2)):
        for kind in KINDS:
            runs = {
                "fairopt": partial(assign_with_fairopt, kind, min_size),
                "staged MIP": partial(assign_with_staged_mip, kind, min_size),
            }
            if min_size is None:
                runs["matchingproblems"] = partial(assign_with_matchingproblems, kind)
            limits = "Quotas" if min_size is None else "Minimum sizes"
            yield Case(
                f"{limits}: {kind} profile of {student_count:,} students",
                partial(generate_pairs, student_count, 0),
                [
                    Implementation(
                        name, run, summarize_profile, None if name == "fairopt" else TIMEOUT_SECONDS
                    )
                    for name, run in runs.items()
                ],
                [
                    expect_optimal("fairopt"),
                    expect_speedup("fairopt", "staged MIP", speedup),
                    *(
                        expect_equal_quality("fairopt", n, "checksum", 1e-12)
                        for n in list(runs)[1:]
                    ),
                ],
            )
    student_count = max(1000, round(100_000 * scale))
    names = [f"{count:,} students" for count in (student_count // 10, student_count)]
    for kind in KINDS:
        yield Case(
            f"Scaling: {kind} profile",
            partial(generate_samples, student_count),
            [
                Implementation(name, partial(assign_sample, kind, index), summarize_profile)
                for index, name in enumerate(names)
            ],
            [expect_optimal(names[1]), expect_linear_scaling(*names)],
        )
