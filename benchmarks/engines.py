"""Solving on Parquet through DuckDB and Spark, compared with the engine's own GROUP BY."""

import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

lazy import duckdb
lazy from pyspark.sql import SparkSession

import fairopt as fo
from benchmarks.harness import Case, Implementation, expect_memory_under, expect_time_at_most

PACKAGES = ["fairopt", "narwhals", "duckdb", "pyspark"]
SPEC = fo.Spec(
    fo.Classification("score", "label", uses="grp"),
    maximize=fo.accuracy,
    require=[fo.equalized_odds("grp", within=0.01)],
)
# One pass needs about this many bins to prove a loss under 1e-5.
KEYS = {"scores to 4 decimals": "score", "continuous scores": "floor(score * 100000)"}


def write_people(path: Path, rows: int, rounded: bool) -> str:
    def emit_uniform(salt: int) -> str:
        return f"((hash(range * 4 + {salt}) >> 11) + 0.5) / 2 ** 53"

    score = "round(p, 4)" if rounded else "p"
    people = f"""
        SELECT 'group ' || g AS grp, (u < p)::INT AS label, {score} AS score
        FROM (SELECT g, u, 1 / (1 + exp(0.3 * g - 0.8 * ln(v / (1 - v)))) AS p FROM (
            SELECT floor(4 * ({emit_uniform(0)}) ** 1.5)::INT AS g,
                {emit_uniform(1)} AS u, {emit_uniform(2)} AS v
            FROM range({rows})))"""
    duckdb.sql(people).write_parquet(str(path))
    return str(path)


def read_with_duckdb(path: str):
    duckdb.sql("SET enable_progress_bar = false")
    return duckdb.read_parquet(path)


def read_with_spark(path: str):
    return get_spark_session().read.parquet(path)


@cache
def get_spark_session():
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def run_fairopt(read, path: str) -> fo.Solution:
    return fo.solve(SPEC, read(path))


def group_in_duckdb(key: str, path: str):
    return read_with_duckdb(path).aggregate(f"grp, label, {key}, count(*)").to_arrow_table()


def group_in_spark(key: str, path: str):
    table = read_with_spark(path).selectExpr("grp", "label", f"{key} AS bin")
    return table.groupBy(table.columns).count().toArrow()


def evaluate_solution(read, solution: fo.Solution, path: str) -> dict[str, float]:
    return {
        "accuracy": solution.objective,
        "gap to bound": solution.bound - solution.objective,
        "holds": float(solution.check(read(path))["holds"].all()),
    }


def generate_cases(scale: float) -> Iterator[Case]:
    engines = [
        ("DuckDB", 100_000_000, read_with_duckdb, group_in_duckdb),
        ("Spark", 5_000_000, read_with_spark, group_in_spark),
    ]
    for engine, size, read, group in engines:
        if engine == "Spark":
            get_spark_session().range(1).count()  # exclude JVM start-up from the timings
        for scores, key in KEYS.items():
            rows, query_name = int(size * scale), f"GROUP BY grp, label, {key}"
            implementations = [
                Implementation(
                    "fairopt", partial(run_fairopt, read), partial(evaluate_solution, read)
                ),
                Implementation(query_name, partial(group, key), lambda *_: {}),
            ]
            targets = [
                expect_time_at_most("fairopt", query_name, 2),
                expect_memory_under("fairopt", 2000),
            ]
            with tempfile.TemporaryDirectory() as directory:
                write = partial(
                    write_people, Path(directory, "people.parquet"), rows, key == "score"
                )
                title = f"{rows:,} rows through {engine}, {scores}"
                yield Case(title, write, implementations, targets if engine == "DuckDB" else ())
