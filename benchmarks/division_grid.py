"""The share of a seeded sample of divisions that fairopt and the textbook MIPs prove in time.

Run `python -m benchmarks.division_grid --help` for the options.
"""

import json
import multiprocessing
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.division_models import (
    TextbookDivision,
    compute_utilities,
    solve_with_cp_sat,
    solve_with_highs,
)
from benchmarks.harness import format_markdown_table, read_system_value

OBJECTIVES = {
    "total": fo.total_value,
    "maximin": fo.utility.min(),
    "leximin": fo.leximin(fo.utility),
    "Nash": fo.nash(fo.utility),
}
NOTIONS = {
    "none": [],
    "EF": [fo.envy_free()],
    "EF1": [fo.envy_free(up_to="one")],
    "EFX": [fo.envy_free(up_to="any")],
    "proportional": [fo.proportional()],
    "maximin share": [fo.maximin_share()],
    "equitable": [fo.equitable()],
}
DISTRIBUTIONS = ("identical", "correlated", "small integers", "sparse", "long decimals")
SMALL_SHAPES, LARGE_SHAPES = ((3, 10), (5, 20), (8, 40), (12, 60)), ((25, 100), (50, 200))
SOLVERS = ("fairopt", "HiGHS", "CP-SAT")
THRESHOLD_SECONDS = (1, 10, 60)
DECIMAL_UNIT = 1e-6
KILL_MARGIN_SECONDS = 15

type Record = dict[str, Any]


@dataclass(frozen=True)
class GridCase:
    seed: int
    index: int
    objective: str
    notion: str
    distribution: str
    is_goods: bool
    shape: tuple[int, int]

    @property
    def title(self) -> str:
        kind, (agent_count, item_count) = "goods" if self.is_goods else "chores", self.shape
        data = f"{agent_count}x{item_count} {self.distribution} {kind}"
        return f"{data}, {self.objective}, {self.notion}"

    @property
    def unit(self) -> float:
        return DECIMAL_UNIT if self.distribution == "long decimals" else 1

    def generate_integers(self) -> np.ndarray:
        """Return the values as multiples of `unit`."""
        rng = np.random.default_rng([self.seed, self.index])
        common = np.broadcast_to(rng.integers(1, 101, self.shape[1]), self.shape)
        match self.distribution:
            case "identical":
                sizes = common
            case "correlated":
                sizes = np.ceil(common * rng.uniform(0.8, 1.2, self.shape)).astype(int)
            case "small integers":
                sizes = rng.integers(1, 6, self.shape)
            case "sparse":
                is_valued = rng.permuted(np.indices(self.shape)[1] < 0.3 * self.shape[1], axis=1)
                sizes = rng.integers(1, 101, self.shape) * is_valued
            case _:
                sizes = rng.integers(1, 10**6, self.shape)
        return sizes * (1 if self.is_goods else -1)


def generate_sample(seed: int) -> Iterator[GridCase]:
    """Yield cases without end. Each factor runs through random permutations of its levels."""
    rng = np.random.default_rng(seed)

    def cycle_shuffled[T](levels: Sequence[T]) -> Iterator[T]:
        orders = (rng.permutation(len(levels)) for _ in count())
        return (levels[index] for index in chain.from_iterable(orders))

    objectives, notions, distributions, signs, shapes = map(
        cycle_shuffled,
        ([*OBJECTIVES], [*NOTIONS], DISTRIBUTIONS, (True, False), SMALL_SHAPES + LARGE_SHAPES),
    )
    for index, objective in enumerate(objectives):
        is_goods = objective == "Nash" or next(signs)  # Nash welfare is undefined for chores
        yield GridCase(
            seed, index, objective, next(notions), next(distributions), is_goods, next(shapes)
        )


def solve_with_fairopt(case: GridCase, time_limit: float) -> tuple[str, np.ndarray | None]:
    spec = fo.Spec(
        fo.Division(),
        maximize=OBJECTIVES[case.objective],
        require=NOTIONS[case.notion],
        randomize=False,
    )
    values = pd.DataFrame(case.generate_integers() / round(1 / case.unit))
    try:
        solution = fo.solve(spec, values, time_limit=time_limit)
    except fo.Infeasible:
        return "infeasible", None
    except fo.TimeLimit:
        return "timeout", None
    status = "optimal" if solution.status == "optimal" else "timeout"
    return status, solution.probabilities.to_numpy().argmax(axis=0)


def solve_case(case: GridCase, solver: str, time_limit: float) -> tuple[str, np.ndarray | None]:
    if solver == "fairopt":
        return solve_with_fairopt(case, time_limit)
    if case.objective == "Nash" and case.unit != 1:
        return "no model", None  # the secants would number millions per agent
    backend, unit = (solve_with_highs, case.unit) if solver == "HiGHS" else (solve_with_cp_sat, 1)
    division = TextbookDivision(
        case.generate_integers(), unit, backend, time.perf_counter() + time_limit
    )
    return division.solve_division(case.objective, case.notion)


def compute_objective(case: GridCase, owners: np.ndarray) -> list[float]:
    """Return the objective in multiples of `case.unit`, with an entry per agent for leximin."""
    utilities = np.sort(compute_utilities(case.generate_integers(), owners)).astype(float)
    if case.objective == "Nash":
        return [float(np.exp(np.log(utilities).mean())) if utilities.all() else 0.0]
    entries = {"total": utilities.sum(keepdims=True), "maximin": utilities[:1]}
    return entries.get(case.objective, utilities).tolist()


def measure_in_process(case: GridCase, solver: str, time_limit: float) -> Record:
    start = time.perf_counter()
    try:
        status, owners = solve_case(case, solver, time_limit)
    except (fo.FairoptError, ValueError) as error:
        status, owners = f"error: {error}", None
    seconds = time.perf_counter() - start
    kilobytes = read_system_value("/proc/self/status", r"VmHWM:\s*(\d+)")
    return {
        "status": status,
        "seconds": round(seconds, 3),
        "megabytes": round(
            int(kilobytes or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024) / 1000
        ),
        "objective": None if owners is None else compute_objective(case, owners),
    }


def load_solver(solver: str) -> None:
    """Solve a tiny case, so that imports are not timed."""
    solve_case(GridCase(0, 0, "total", "EF1", "correlated", True, (2, 3)), solver, 10)


def measure_in_subprocess(case: GridCase, solver: str, time_limit: float) -> Record:
    timeout = time_limit + KILL_MARGIN_SECONDS
    with multiprocessing.get_context("spawn").Pool(1) as process:
        process.apply(load_solver, (solver,))
        try:
            record = process.apply_async(measure_in_process, (case, solver, time_limit)).get(
                timeout
            )
        except multiprocessing.TimeoutError:
            record = {"status": "killed", "seconds": timeout, "megabytes": 0, "objective": None}
    key = {"seed": case.seed, "index": case.index, "title": case.title, "solver": solver}
    return {**key, "is_small": case.shape in SMALL_SHAPES, "time_limit": time_limit, **record}


def is_proved(record: Record) -> bool:
    return record["status"] in ("optimal", "infeasible")


def format_summary(records: Sequence[Record]) -> str:
    groups = defaultdict(list)
    for record in sorted(
        records, key=lambda each: (not each["is_small"], SOLVERS.index(each["solver"]))
    ):
        groups["Up to 12x60" if record["is_small"] else "Larger", record["solver"]].append(record)
    rows = [
        [
            *key,
            str(len(group)),
            *(
                f"{np.mean([is_proved(each) and each['seconds'] <= seconds for each in group]):.0%}"
                for seconds in THRESHOLD_SECONDS
            ),
            str(sum(not is_proved(each) and each["objective"] is None for each in group)),
            f"{max(0, *(each['seconds'] - each['time_limit'] for each in group)):.1f}",
            f"{max(each['megabytes'] for each in group):,}",
        ]
        for key, group in groups.items()
    ]
    thresholds = [f"Proved in {seconds} s" for seconds in THRESHOLD_SECONDS]
    header = ["Size", "Solver", "Cases", *thresholds, "No answer", "Overrun, s", "Peak MB"]
    return format_markdown_table(header, rows)


def find_disagreements(records: Sequence[Record]) -> Iterator[str]:
    """Yield a message for each incumbent that is better than another solver's proved result."""
    for proof in filter(is_proved, records):
        for other in records:
            if other["index"] != proof["index"] or other["objective"] is None:
                continue
            if proof["objective"] is not None:
                differences = np.subtract(other["objective"], proof["objective"])
                is_different = np.abs(differences) > 1e-9 * np.abs(proof["objective"])
                if not (differences[is_different][:1] > 0).any():
                    continue
            yield (
                f"Case {proof['index']} ({proof['title']}): {proof['solver']} proved "
                f"{proof['objective'] or 'infeasibility'}, but "
                f"{other['solver']} found {other['objective']}."
            )


@click.command()
@click.option("--seed", default=2027, show_default=True, help="Selects the cases and their values.")
@click.option("--cases", "case_count", default=42, show_default=True, help="The sample size.")
@click.option("--solver", "solvers", multiple=True, default=SOLVERS, type=click.Choice(SOLVERS))
@click.option("--time-limit", default=60.0, show_default=True, help="Seconds per solver and case.")
@click.option("--only", default="", help="Run only the cases whose title contains this text.")
@click.option(
    "--results",
    "results_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A JSON Lines file to append to. Its runs of this seed are reported, and not repeated.",
)
def main(
    seed: int,
    case_count: int,
    solvers: tuple[str, ...],
    time_limit: float,
    only: str,
    results_path: Path | None,
) -> None:
    """Run each solver once per case. The exit status is 1 if a proof is contradicted."""
    cases = [case for case in islice(generate_sample(seed), case_count) if only in case.title]
    lines = results_path.read_text().splitlines() if results_path and results_path.exists() else []
    stored = {
        (each["seed"], each["index"], each["solver"]): each for each in map(json.loads, lines)
    }
    records = []
    for case in cases:
        for solver in solvers:
            if (record := stored.get((seed, case.index, solver))) is None:
                record = measure_in_subprocess(case, solver, time_limit)
                if results_path:
                    with results_path.open("a") as file:
                        print(json.dumps(record), file=file)
            records.append(record)
            outcome = f"{solver} {record['status']} in {record['seconds']} s"
            click.echo(f"{case.index} {case.title}: {outcome}", err=True)
    disagreements = list(find_disagreements(records))
    click.echo("\n".join([format_summary(records), *disagreements]))
    sys.exit(1 if disagreements else 0)


if __name__ == "__main__":
    main()
