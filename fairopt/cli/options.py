"""Arguments, options and path validation shared by the subcommands."""

import io
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

from fairopt._util.formatting import (
    escape_control_characters,
    join_phrases,
    normalize_key,
    suggest_name,
)
from fairopt.cli.error_handling import report_errors
from fairopt.errors import DataError
from fairopt.io.read_options import ReadOptions
from fairopt.reporting.plots.style import require_matplotlib
lazy from fairopt.io.table_reader import TableReader

INPUT_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)
DEFAULT_TIME_LIMIT_SECONDS = 60


class Command(click.Command):
    """Rejects a repeated single-value option, of which click would keep only the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            is_single_value = isinstance(option, click.Option) and not (
                option.multiple or option.is_flag
            )
            if is_single_value and count > 1:
                ctx.fail(f"{option.opts[-1]} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)


class OutputPath(click.Path):
    """An output file path that must have one of the given extensions."""

    def __init__(self, *extensions: str) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)
        self.extensions = extensions

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if Path(value).suffix.lower() not in self.extensions:
            self.fail(
                f"{str(value)!r} must end in {join_phrases(self.extensions, 'or')}.", param, ctx
            )
        return super().convert(value, param, ctx)


def parse_range(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+)", text.strip())):
        raise click.BadParameter(f"{text!r} is neither a whole number nor a range such as 2-3.")
    return (int(match[1]), int(match[2])) if match[1] else int(match[2])


seed_option = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Draw from the lottery with this seed."
)
lottery_option = click.option(
    "--lottery", type=OutputPath(".csv"), help="Write the lottery as CSV, for publication."
)
trusted_option = click.option(
    "--trusted",
    multiple=True,
    metavar="TYPE",
    help="A type in the rule's models that may be imported and run. Repeatable.",
)
current_option = click.option(
    "--current", metavar="COLUMN", help="Today's decisions, to show beside the rule's."
)
selected_option = click.option(
    "--selected", metavar="VALUE", help="The value in --current that means the positive action."
)
allow_missing_option = click.option(
    "--allow-missing",
    multiple=True,
    metavar="COLUMN",
    help="Leave rows with an empty cell here out of just the measures that read it. Repeatable.",
)
time_limit_option = click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIME_LIMIT_SECONDS,
    callback=lambda _, __, seconds: None if seconds == math.inf else seconds,
    metavar="SECONDS",
    help="Stop after this time and return the best solution found; inf for no limit. "
    f"Default: {DEFAULT_TIME_LIMIT_SECONDS}.",
)


def _validate_encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(
            f"{name!r} is not a text encoding. Examples: utf-8, windows-1251, shift_jis."
        ) from None
    return name


def _print_note(message: str) -> None:
    click.echo(escape_control_characters(f"Note: {message}"), err=True)


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --columns, --encoding and --sheet, which `command` receives as `read_options`."""

    @click.option(
        "--columns",
        metavar="A,B,C",
        help="The names of all the columns, for a file that has no header.",
    )
    @click.option(
        "--encoding",
        metavar="NAME",
        callback=_validate_encoding,
        help="The encoding of text files, such as windows-1251. Default: detected.",
    )
    @click.option(
        "--sheet",
        metavar="NAME",
        help="The sheet of a workbook. Default: the visible one that has the columns.",
    )
    @wraps(command)
    def run_command(
        columns: str | None, encoding: str | None, sheet: str | None, **arguments: Any
    ) -> None:
        names = tuple(name.strip() for name in columns.split(",")) if columns else ()
        command(read_options=ReadOptions(names, encoding, sheet, notify=_print_note), **arguments)

    return run_command


def _validate_report_dependencies(
    _: click.Context, __: click.Parameter, path: Path | None
) -> Path | None:
    if path is not None:
        with report_errors():
            require_matplotlib()
    return path


report_option = click.option(
    "--report",
    type=OutputPath(".html", ".htm"),
    callback=_validate_report_dependencies,
    help="Write one self-contained HTML page, with a plot.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print unrounded results as JSON."
)


def resolve_allow_missing(names: Sequence[str], columns: Collection[Any]) -> list[str]:
    """Return the spelling in `columns`, those that were read, of each name in --allow-missing."""
    spellings = {normalize_key(column): column for column in columns}
    if unread := [name for name in names if normalize_key(name) not in spellings]:
        raise click.UsageError(
            f"--allow-missing names {unread[0]!r}, which this command does not read."
            + suggest_name(unread[0], columns)
        )
    return [spellings[normalize_key(name)] for name in names]


def validate_output_paths(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Reject, before solving, an output path that is used twice or has no parent directory."""
    used_paths = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        if any(_is_same_file(path, other) for other in used_paths):
            raise click.UsageError(f"{str(path)!r} is named twice. Write to a file of its own.")
        if not path.parent.is_dir():
            raise click.UsageError(f"there is no directory {str(path.parent)!r} to write in.")
        used_paths.append(path.resolve())


def _is_same_file(path: Path, other: Path) -> bool:
    # samefile also detects a name in another letter case on macOS and Windows.
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other


def reject_data_overwrite(path: Path | None, output_column: str) -> None:
    """Reject `path` if it is an existing table without `output_column`, and so not an output."""
    if path is None or not path.is_file() or path.suffix.lower() == ".jsonl":
        return
    with suppress(DataError):  # not a table
        if normalize_key(output_column) not in map(
            normalize_key, TableReader(path, [output_column]).header.names
        ):
            raise click.UsageError(
                f"{str(path)!r} holds a table with no column {output_column!r}, so it is not an "
                "earlier output. Write to another file, or delete this one first."
            )
