"""Scaling of the public functions that have no peer, each at two input sizes."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

lazy import duckdb
lazy from sklearn.tree import DecisionTreeClassifier

import fairopt as fo
from benchmarks.classification import (
    generate_people,
    generate_skewed_people,
    run_on_first_rows,
    skip_quality,
)
from benchmarks.harness import Case, Implementation, expect_linear_scaling, expect_time_at_most

PACKAGES = ["fairopt", "numpy", "pandas", "scikit-learn", "duckdb"]
SPEC = fo.Spec(
    fo.Classification("score", "label", uses="group"),
    maximize=fo.accuracy,
    require=[fo.demographic_parity("group", within=0.15)],
)


def solve_with_confidence(people):
    return fo.solve(SPEC, people, confidence=0.95)


def run_cross_validation(people):
    return fo.compare(SPEC.replace_requirements([]), people, by="group", folds=5)


def export_model(people):
    return fo.to_pyomo(SPEC, people.assign(score=people["score"].round()))


def run_diagnosis(people):
    learner = DecisionTreeClassifier(max_depth=4)
    return fo.diagnose(learner, people, features=["score"], label="label", by="group")


def run_sql_export(people):
    with tempfile.TemporaryDirectory() as directory:
        fo.solve(SPEC, people).save(Path(directory, "rule.json"))
        query = fo.load(Path(directory, "rule.json")).to_sql("people", seed=1, id="index")
    return duckdb.connect().register("people", people.reset_index()).sql(query).fetchnumpy()


def write_html_report(people):
    with tempfile.TemporaryDirectory() as directory:
        fo.write_report(fo.solve(SPEC, people), Path(directory, "report.html"))


def generate_cases(scale: float) -> Iterator[Case]:
    for title, run, rows in [
        ("`solve` with `confidence=`", solve_with_confidence, 1_000_000),
        ("`compare` with five folds", run_cross_validation, 1_000_000),
        ("`to_pyomo`, on whole scores", export_model, 1_000_000),
        ("`diagnose` of a small tree", run_diagnosis, 50_000),
        ("`solve`, `save`, `load`, `to_sql`, and the query in DuckDB", run_sql_export, 1_000_000),
        ("`solve` and `write_report`", write_html_report, 1_000_000),
    ]:
        sizes = round(rows * scale / 10), round(rows * scale)
        small, large = (
            Implementation(
                f"{row_count:,} rows", partial(run_on_first_rows, row_count, run), skip_quality
            )
            for row_count in sizes
        )
        targets = [expect_linear_scaling(small.name, large.name)]
        yield Case(title, partial(generate_skewed_people, sizes[1]), [small, large], targets)
    for title, definition in [("parity", fo.demographic_parity), ("odds", fo.equalized_odds)]:
        spec = SPEC.replace_requirements([definition("group", within=0.05)])
        runs = [
            Implementation(name, partial(fo.solve, spec, confidence=level), skip_quality)
            for name, level in (("calibrated", 0.95), ("plain", None))
        ]
        create_data = partial(generate_people, round(1_000_000 * scale), 4)
        targets = [expect_time_at_most("calibrated", "plain", 5)]
        yield Case(f"The cost of confidence, for {title}", create_data, runs, targets)
