"""`compare` at 50 groups and `audit` at 1,000, each beside the same call at 4 groups."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

import fairopt as fo
from benchmarks.classification import generate_people, skip_quality
from benchmarks.harness import Case, Implementation

PACKAGES = ["fairopt", "numpy", "pandas"]


def generate_grouped_people(rows: int, group_count: int) -> pd.DataFrame:
    people = generate_people(rows, group_count)
    return people.assign(few=people["group"] * 4 // group_count, flag=people["score"] >= 0.5)


def run_compare(people: pd.DataFrame, by: str) -> None:
    """Compare the group-blind and the group-aware rules over five folds, as the command does."""
    for uses in ((), by):
        spec = fo.Spec(fo.Classification("score", "label", uses), maximize=fo.accuracy)
        fo.compare(spec, people, by=by, folds=5)


def run_score_audit(people: pd.DataFrame, by: str) -> None:
    str(fo.audit(people, "score", "label", by=by, threshold=0.5))


def run_decision_audit(people: pd.DataFrame, by: str) -> None:
    str(fo.audit(people, "flag", "label", by=by))


def generate_cases(scale: float) -> Iterator[Case]:
    for title, run, rows, group_count in (
        ("`compare`", run_compare, round(20_000 * scale), 50),
        ("`audit` of scores", run_score_audit, round(200_000 * scale), 1000),
        ("`audit` of decisions", run_decision_audit, round(200_000 * scale), 1000),
    ):
        implementations = [
            Implementation(f"{count:,} groups", partial(run, by=by), skip_quality)
            for count, by in ((group_count, "group"), (4, "few"))
        ]
        create_data = partial(generate_grouped_people, rows, group_count)
        yield Case(f"{title}, {rows:,} rows", create_data, implementations)
