"""Generated inputs and case factories shared by several suites."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import softmax

import fairopt as fo
from benchmarks.harness import Case, Implementation, Target, expect_linear_scaling

POINTS = 1000
ACTIONS, REGIONS = range(4), 12
HABITS = [f"habit {number}" for number in range(6)]


def generate_skewed_table(rows: int) -> pd.DataFrame:
    """Generate a table with skewed text groups, log-normal weights and heavily tied numbers."""
    rng = np.random.default_rng(5)
    sizes = 1 / np.arange(1, REGIONS + 1) ** 1.3
    region = rng.choice(REGIONS, rows, p=sizes / sizes.sum())
    utilities = rng.normal(0, 0.3, (REGIONS, len(ACTIONS)))[region] + rng.normal(size=(rows, 4))
    probabilities = softmax(utilities, axis=1)
    columns = {
        "region": np.array([f"region {number}" for number in range(REGIONS)])[region],
        "income": rng.choice(["low", "high"], rows),
        "weight": rng.lognormal(size=rows),
        "choice": (probabilities[:, :-1].cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1),
        "prediction": utilities[:, 0].round(1),
        "target": rng.normal(utilities[:, 0]),
    }
    for action in ACTIONS:
        columns[f"bid {action}"] = np.exp(utilities[:, action] / 2).round(1)
        columns[f"chance {action}"] = probabilities[:, action]
    for habit in HABITS:
        columns[habit] = rng.choice(["never", "sometimes", "daily"], rows, p=[0.7, 0.25, 0.05])
    return pd.DataFrame(columns).assign(label=(columns["target"] > 0).astype(int))


def generate_estates(agents: int, items: int, count: int) -> list[pd.DataFrame]:
    """Generate valuations as on Spliddit: each agent distributes 1,000 points over the items."""
    rng = np.random.default_rng(0)
    utilities = rng.uniform(1, 10, (count, 1, items)) * rng.random((count, agents, items))
    return [pd.DataFrame(rng.multinomial(POINTS, t / t.sum(axis=1)[:, None])) for t in utilities]


def get_returned_quality(quality: Mapping[str, float], _: object) -> Mapping[str, float]:
    """Return `quality` unchanged, for a run that returns its own quality values."""
    return quality


def solve_and_summarize(spec: fo.Spec, data: pd.DataFrame, **options) -> dict[str, float]:
    solution = fo.solve(spec, data, **options)
    return {"objective": solution.objective, "proved": solution.status == "optimal"}


def run_on_first_tenth(run: Callable[[pd.DataFrame], object], data: pd.DataFrame) -> object:
    return run(data.iloc[: len(data) // 10])


TENTH_OF_ROWS, ALL_ROWS = "a tenth of the rows", "all rows"


def create_scaling_case(
    title: str, run, rows: int, *targets: Target, create_data=generate_skewed_table
) -> Case:
    """Compare `run`, which returns its quality values, on `rows` rows and on a tenth of them.

    Both memory peaks include the whole table.
    """
    return Case(
        f"{title}: {rows:,} rows",
        partial(create_data, rows),
        [
            Implementation(TENTH_OF_ROWS, partial(run_on_first_tenth, run), get_returned_quality),
            Implementation(ALL_ROWS, run, get_returned_quality),
        ],
        [expect_linear_scaling(TENTH_OF_ROWS, ALL_ROWS), *targets],
    )


def run_command(arguments: str, directory: str | Path) -> dict[str, float]:
    program = Path(sys.executable).with_name("fairopt")
    subprocess.run(
        [program, *arguments.split()], cwd=directory, check=True, stdout=subprocess.DEVNULL
    )
    return {}


@contextmanager
def create_command_case(
    title: str, arguments: str, files: Mapping[str, pd.DataFrame]
) -> Iterator[Case]:
    """Yield a case that runs `fairopt` once in a temporary directory with these CSV `files`."""
    with TemporaryDirectory() as directory:
        for name, table in files.items():
            table.to_csv(Path(directory) / name, index=False)
        run = partial(run_command, arguments)
        implementation = Implementation(
            f"fairopt {arguments}", run, get_returned_quality, timeout_seconds=30
        )
        yield Case(f"Command: {title}", lambda: directory, [implementation])
