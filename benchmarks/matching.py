"""Stable matchings beside algmatch, and envy-free lotteries beside the LP with every row.

algmatch requires an older tqdm than fairopt does, so install it with `pip install --no-deps`,
together with gurobipy, which it imports.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog
lazy from algmatch import HospitalResidentsProblem

import fairopt as fo
from benchmarks.common import get_returned_quality, solve_and_summarize
from benchmarks.harness import Case, Implementation, expect_equal_quality, expect_optimal

PACKAGES = ["fairopt", "numpy", "scipy", "highspy", "algmatch"]


def generate_applications(student_count: int, school_count: int, list_length: int) -> pd.DataFrame:
    """Rankings follow a common popularity plus noise. Priorities have no ties."""
    rng = np.random.default_rng(0)
    appeal = rng.normal(size=school_count) + rng.gumbel(size=(student_count, school_count))
    pairs = pd.DataFrame(
        {
            "student": np.repeat(np.arange(student_count), list_length),
            "school": np.argsort(-appeal, axis=1)[:, :list_length].ravel(),
            "rank": np.tile(np.arange(1, list_length + 1), student_count),
        }
    )
    return pairs.assign(priority=rng.random(len(pairs)))


def solve_with_fairopt(requirement, seats, pairs):
    decision = fo.Assignment("student", "school", rank="rank", capacity=1, item_capacity=seats)
    spec = fo.Spec(decision, maximize=fo.total_value, require=requirement)
    return solve_and_summarize(spec, pairs)


def match_with_algmatch(seats, pairs):
    lists = pairs.groupby("student")["school"].agg(list).to_dict()
    schools = pairs.sort_values("priority", ascending=False).groupby("school")["student"].agg(list)
    hospitals = {s: {"capacity": seats, "preferences": order} for s, order in schools.items()}
    problem = HospitalResidentsProblem(dictionary={"residents": lists, "hospitals": hospitals})
    matching = problem.get_stable_matching()["resident_sided"]
    matched = ((lists[int(r[1:])], int(h[1:])) for r, h in matching.items() if h)
    return {"objective": sum(len(choices) - choices.index(school) for choices, school in matched)}


def solve_full_lp(seats, pairs):
    """Return the optimal marginals' value, with a row per top set and other agent, but no draws."""
    students, schools, ranks = (pairs[c].to_numpy() for c in ("student", "school", "rank"))
    by_student, by_school = (
        sparse.csr_array((np.ones(len(pairs)), (codes, pairs.index)))
        for codes in (students, schools)
    )
    blocks = [by_student, by_school]
    for student, rank in zip(students, ranks, strict=True):
        own = (students == student) & (ranks <= rank)
        held = sparse.csr_array(by_student * np.isin(schools, schools[own]))
        held.eliminate_zeros()
        held = held[np.diff(held.indptr) > 0]
        blocks.append(held - sparse.csr_array(own[None, :] * 1.0)[[0] * held.shape[0]])
    rows = sparse.vstack(blocks)
    limits = np.zeros(rows.shape[0])
    limits[: by_student.shape[0] + by_school.shape[0]] = seats
    limits[: by_student.shape[0]] = 1
    return {"objective": -linprog(ranks - ranks.max() - 1, rows, limits).fun}


def generate_cases(scale: float) -> Iterator[Case]:
    cases = [
        (
            "Stable matching",
            5000,
            100,
            10,
            fo.StableMatching("priority"),
            "algmatch",
            match_with_algmatch,
        ),
        ("Envy-free lottery", 200, 40, 5, fo.envy_free(), "full LP", solve_full_lp),
    ]
    for title, size, school_count, length, requirement, peer_name, run_peer in cases:
        student_count = max(school_count, round(size * scale))
        seats = student_count // school_count
        yield Case(
            f"{title}: {student_count:,} students, {school_count} schools, {length} choices",
            partial(generate_applications, student_count, school_count, length),
            [
                Implementation(
                    "fairopt", partial(solve_with_fairopt, requirement, seats), get_returned_quality
                ),
                Implementation(peer_name, partial(run_peer, seats), get_returned_quality),
            ],
            [
                expect_optimal("fairopt"),
                expect_equal_quality("fairopt", peer_name, "objective", 1e-6),
            ],
        )
