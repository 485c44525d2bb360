"""The file of one drawn outcome, which -o writes and --previous reads."""

from collections.abc import Sequence
from pathlib import Path

import click
lazy import pandas as pd
lazy import pyarrow as pa

import fairopt as fo
from fairopt._util.atomic_write import create_atomic_path
from fairopt._util.formatting import escape_control_characters, format_count, normalize_key
from fairopt.cli import options
from fairopt.cli.error_handling import attach_file_name
lazy from fairopt.io.csv_writer import unescape_formulas
lazy from fairopt.io.prediction_writer import write_predictions
lazy from fairopt.io.table_loading import read_table
lazy from fairopt.rules.sampling import resolve_seed

output_option = click.option(
    "-o",
    "--output",
    type=options.OutputPath(".csv", ".xlsx"),
    help="Write the outcome as a .csv or .xlsx table. Without --seed, one is generated.",
)
previous_option = click.option(
    "--previous",
    type=options.INPUT_PATH,
    help="An outcome that -o wrote. Change it as little as the rows of FILE allow.",
)


def choose_seed(solution: fo.Solution, seed: int | None, output: Path | None) -> int | None:
    """Return `seed`, or a generated one if `output` needs a draw from several outcomes."""
    needs_draw = output is not None and solution.coin_share > 0
    return resolve_seed(seed) if needs_draw else seed


def write_outcome(path: Path, *frames: pd.DataFrame) -> None:
    """Write the columns of `frames`, which have equal lengths, in the format of `path`."""
    names: list[str] = []
    columns = []
    for frame in frames:
        used_keys = set(map(normalize_key, names))
        for name, cells in frame.items():
            names.append(_make_unique_heading(str(name), used_keys))
            is_typed = pd.api.types.is_numeric_dtype(cells)
            columns.append(pa.array(cells if is_typed else cells.astype("string")))
    with create_atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        chunks = iter([pa.table(columns, names)])
        write_predictions(chunks, file, path.suffix.lower(), first_typed_column=0)
    message = f"Wrote {format_count(len(frames[0]), 'row')} to {path}."
    click.echo(escape_control_characters(message), err=True)


def read_previous(path: Path, column_names: Sequence[str]) -> pd.DataFrame:
    """Read the text of `column_names` in a file from `write_outcome`, indexed by line number."""
    with attach_file_name(path):
        table = read_table(path, (), column_names, id_column=column_names[0]).astype("str")
    return table.apply(unescape_formulas) if path.suffix.lower() == ".csv" else table


def _make_unique_heading(name: str, used_keys: set[str]) -> str:
    heading, suffix = name, 1
    while normalize_key(heading) in used_keys:
        suffix += 1
        heading = f"{name} ({suffix})"
    return heading
