"""The quality of a leximin course allocation at its time limit, beside the Nash optimum."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.harness import Case, Implementation, Results

PACKAGES = ["fairopt", "numpy", "pandas", "highspy"]
LEXIMIN, NASH = "leximin for 10 s", "Nash welfare"
COMPARED_LEVEL_COUNT = 3
TIME_SLOT_COUNT = 14


def generate_courses(student_count: int, section_count: int, seed: int):
    """Return a division with scarce seats and clashing sections, and sparse ratings up to 6."""
    rng = np.random.default_rng(seed)
    shape = (student_count, section_count)
    is_rated = rng.random(shape) < rng.beta(1.5, 8, section_count)
    is_rated[np.arange(student_count), rng.integers(section_count, size=student_count)] = True
    slots = pd.Series(rng.integers(TIME_SLOT_COUNT, size=section_count))
    division = fo.Division(
        capacity=dict(enumerate(rng.integers(2, 6, student_count).tolist())),
        copies=dict(enumerate(rng.integers(10, 45, section_count).tolist())),
        leftovers=True,
        clashes=[tuple(group.index) for _, group in slots.groupby(slots) if len(group) > 1],
    )
    return division, pd.DataFrame(is_rated * rng.integers(1, 7, shape))


def solve_courses(instance, objective, time_limit):
    division, ratings = instance
    spec = fo.Spec(division, maximize=objective(fo.utility), randomize=False)
    solution = fo.solve(spec, ratings, time_limit=time_limit)
    match = re.search(r"levels proved optimal: ([\d,]+)", " ".join(solution.notes))
    unfinished_count = int(match[1].replace(",", "")) if match else 0
    return solution.probabilities, len(
        ratings
    ) if solution.status == "optimal" else unfinished_count


def evaluate_allocation(output, instance):
    shares, proved_count = output
    utilities = (shares * instance[1]).sum(axis=1)
    counts = {
        f"at lowest + {step}": (utilities == utilities.min() + step).sum()
        for step in range(COMPARED_LEVEL_COUNT)
    }
    return {"lowest": utilities.min(), **counts, "proved": proved_count, "total": utilities.sum()}


def expect_leximin_better(results: Results):
    """Compare the lowest levels. The result is None if they tie, or if Nash welfare is unproved."""
    leximin, nash = (
        [
            quality["lowest"],
            *(-quality[f"at lowest + {step}"] for step in range(COMPARED_LEVEL_COUNT)),
        ]
        for quality in (results[LEXIMIN].quality, results[NASH].quality)
    )
    if leximin == nash or not results[NASH].quality["proved"]:
        return None
    return "leximin-better than the Nash optimum", leximin > nash


def expect_lowest_level_proved(results: Results):
    return "the lowest level is proved", results[LEXIMIN].quality["proved"] > 0


def generate_cases(scale: float) -> Iterator[Case]:
    implementations = [
        Implementation(
            name,
            partial(solve_courses, objective=objective, time_limit=seconds),
            evaluate_allocation,
            timeout_seconds=10 * seconds,
        )
        for name, objective, seconds in [(LEXIMIN, fo.leximin, 10), (NASH, fo.nash, 120)]
    ]
    for seed, factor in [(0, 1), (1, 1), (2, 1), (0, 2), (1, 2)]:
        student_count = max(20, round(700 * factor * scale))
        section_count = max(10, round(90 * factor * scale))
        yield Case(
            f"Courses: {student_count} students, {section_count} sections, seed {seed}",
            partial(generate_courses, student_count, section_count, seed),
            implementations,
            [expect_lowest_level_proved, expect_leximin_better],
        )
