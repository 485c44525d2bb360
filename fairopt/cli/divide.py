"""`fairopt divide`: fair division of goods, chores or rent."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
lazy import pandas as pd

import fairopt as fo
from fairopt.cli import options, outcome_file
from fairopt.cli.error_handling import format_notes_in_place, report_errors
from fairopt.errors import DataError
from fairopt.io.read_options import ReadOptions
lazy from fairopt.data.column_validation import get_column
lazy from fairopt.data.preferences import is_rank_matrix
lazy from fairopt.decisions.division.report import DivisionReport
lazy from fairopt.decisions.division.valuation_reader import read_other_columns, read_valuations
lazy from fairopt.io.category_parsing import find_spelling

# Lambdas defer the library's import, which --help does not need.
_REQUIREMENTS: dict[str, Callable[[], fo.Requirement]] = {
    "envy-free": lambda: fo.envy_free(),
    "ef1": lambda: fo.envy_free(up_to="one"),
    "efx": lambda: fo.envy_free(up_to="any"),
    "proportional": lambda: fo.proportional(),
    "equitable": lambda: fo.equitable(),
    "exact": lambda: fo.exact_division(),
    "maximin-share": lambda: fo.maximin_share(),
}
_OBJECTIVES: dict[str, Callable[[], dict[str, fo.Measure]]] = {
    "nash": lambda: {"maximize": fo.nash(fo.utility)},
    "leximin": lambda: {"maximize": fo.leximin(fo.utility)},
    "maximin": lambda: {"maximize": fo.utility.min()},
    "total": lambda: {"maximize": fo.total_value},
    "least-envy": lambda: {"minimize": fo.envy.max()},
}


def _parse_units(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+?)\s*=\s*(\d+)", text.strip())):
        raise click.BadParameter(f"{text!r} is not an item and a whole number, such as chair=3.")
    return match[1], int(match[2])


def _reject_ranks(entitlements: str | None, table: pd.DataFrame) -> None:
    is_item = table.columns != find_spelling(table.columns, entitlements)
    if is_rank_matrix(table.loc[:, is_item].to_numpy(dtype=float)):
        raise DataError(
            "the rows hold 1, 2, 3 and so on, like ranks, and maximizing ranks gives people their "
            "last choices. If 1 is best, use 'fairopt assign'. If higher is better, add --values."
        )


@click.command("divide", cls=options.Command)
@click.argument("file", type=options.INPUT_PATH)
@click.option(
    "--require",
    type=click.Choice(list(_REQUIREMENTS), case_sensitive=False),
    multiple=True,
    help="A fairness criterion that must hold. Repeatable.",
)
@click.option(
    "--objective",
    type=click.Choice(list(_OBJECTIVES), case_sensitive=False),
    help="Default: nash; leximin if any value is negative; maximin with --rent.",
)
@click.option(
    "--capacity",
    type=options.parse_range,
    metavar="RANGE",
    help="Items per agent: 3 at most, or 2-3.",
)
@click.option(
    "--copies",
    type=options.parse_range,
    default="1",
    metavar="RANGE",
    help="Agents per item: 3, or 2-3.",
)
@click.option(
    "--units",
    type=_parse_units,
    multiple=True,
    metavar="ITEM=N",
    help="An item with N identical units, of which an agent may get several. Repeatable.",
)
@click.option(
    "--values",
    "are_values",
    is_flag=True,
    help="The numbers are values, though they look like ranks.",
)
@click.option("--leftovers", is_flag=True, help="Items may stay unassigned.")
@click.option(
    "--divisible", multiple=True, metavar="ITEM", help="An item that can be split. Repeatable."
)
@click.option(
    "--entitlements", metavar="COLUMN", help="A column of each agent's entitlement, not an item."
)
@click.option(
    "--rent", type=float, metavar="TOTAL", help="One room each, and this rent split without envy."
)
@click.option(
    "--randomize", is_flag=True, help="Find a lottery. Implied by --seed and by --lottery."
)
@options.seed_option
@outcome_file.output_option
@options.lottery_option
@options.add_read_options
@options.report_option
@options.time_limit_option
@options.json_option
@report_errors()
def run_divide(
    file: Path,
    require: tuple[str, ...],
    objective: str | None,
    capacity: int | tuple[int, int] | None,
    copies: int | tuple[int, int],
    units: tuple[tuple[str, int], ...],
    are_values: bool,
    leftovers: bool,
    divisible: tuple[str, ...],
    entitlements: str | None,
    rent: float | None,
    randomize: bool,
    seed: int | None,
    output: Path | None,
    lottery: Path | None,
    read_options: ReadOptions,
    report: Path | None,
    time_limit: float | None,
    as_json: bool,
) -> None:
    """Divide goods, chores or a rent fairly.

    FILE has a row per agent: a name, then what each item is worth to that agent. By default this
    finds the one allocation with the greatest product of the agents' values (Nash welfare), in
    which nobody envies another by more than one item.

    \b
    Examples:
      fairopt divide estate.csv --divisible savings
      fairopt divide estate.csv --require envy-free --require ef1 --objective total --seed 7
      fairopt divide rooms.csv --rent 2400
    """

    options.validate_output_paths([file], [output, report, lottery])
    options.reject_data_overwrite(output, "share")
    options.reject_data_overwrite(lottery, "probability")
    validate = None if are_values else partial(_reject_ranks, entitlements)
    values = read_valuations(file, read_options=read_options, validate=validate)
    entitlement_values = None
    if name := find_spelling(values.columns, entitlements):
        entitlement_values = get_column(values, name).tolist()
        del values[name]
    randomize = randomize or seed is not None or lottery is not None
    if rent is not None:
        if randomize:
            raise click.UsageError(
                "--rent gives one allocation. Leave out --randomize, --seed and --lottery."
            )
        require, objective = ("envy-free", *require), objective or "maximin"
    objective = objective or ("leximin" if (values.to_numpy() < 0).any() else "nash")
    unit_counts = {find_spelling(values.columns, item): count for item, count in units}
    if len(unit_counts) < len(units):
        raise click.UsageError("--units names an item twice. Give each item once.")
    division = fo.Division(
        capacity=capacity,
        copies=copies,
        entitlements=entitlement_values,
        leftovers=leftovers,
        divisible=[find_spelling(values.columns, item) for item in divisible],
        rent=rent,
        units=unit_counts,
    )
    requirements = {criterion: _REQUIREMENTS[criterion]() for criterion in require}
    spec = fo.Spec(division, require=requirements, randomize=randomize, **_OBJECTIVES[objective]())
    solution = fo.solve(spec, values, time_limit=time_limit)
    format_notes_in_place(solution.notes)
    seed = outcome_file.choose_seed(solution, seed, output)
    if output:
        table = solution.get_assignments(seed)
        other_columns = read_other_columns(file, values.columns, read_options).set_axis(
            values.index
        )
        outcome_file.write_outcome(output, table, other_columns.loc[table["agent"]])
    if lottery:
        fo.write_lottery(solution, lottery)
    if report:
        fo.write_report(solution, report, source=file.name, seed=seed)
    result_report = DivisionReport(solution, values, seed)
    click.echo(result_report.to_json() if as_json else result_report.to_text())
