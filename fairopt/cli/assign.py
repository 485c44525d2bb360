"""`fairopt assign`: people to projects, papers or shifts, from their preferences."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Literal

import click

import fairopt as fo
from fairopt._util.messages import join_messages
from fairopt.cli import assignment_spec, options, outcome_file
from fairopt.cli.assignment_spec import ASSIGNED_COLUMN, OBJECTIVES, PREVIOUS_COLUMN, Range
from fairopt.cli.error_handling import attach_file_name, format_notes_in_place, report_errors
from fairopt.errors import Infeasible
from fairopt.io.read_options import ReadOptions
lazy from fairopt.decisions.assignment.report import AssignmentReport
lazy from fairopt.io.category_parsing import find_spelling
lazy from fairopt.io.preferences.item_table import read_items
lazy from fairopt.io.preferences.layout import Layout
lazy from fairopt.io.preferences.reader import read_preferences


def _parse_bounds(text: str) -> Range:
    limits = options.parse_range(text)
    return limits if isinstance(limits, tuple) else (0, limits)


def _parse_scale(text: str) -> dict[str, float]:
    """Parse "yes=2,no=0,conflict=never". A label that excludes its pair gets -inf."""
    scale = {}
    for entry in text.split(","):
        label, _, number = map(str.strip, entry.rpartition("="))
        try:
            scale[label] = -math.inf if number.lower() == "never" else float(number)
        except ValueError:
            label = ""
        if not label or not scale[label] < math.inf:
            raise click.BadParameter(f"{entry!r} is neither LABEL=NUMBER nor LABEL=never.")
    return scale


def _suggest_option(conflict: list[str], has_unlisted_pairs: bool, requires_seats: bool) -> str:
    """Return advice on an option that is off and may resolve `conflict`, or ""."""
    if {"stable", "envy-free"}.intersection(conflict):
        if requires_seats:
            return "--allow-unassigned may help: it lets people get nothing."
        return "Minimum sizes, required seats and quotas can rule out every such assignment."
    return "--allow-unlisted may help: it admits unlisted pairs." if has_unlisted_pairs else ""


@click.command("assign", cls=options.Command)
@click.argument("file", type=options.INPUT_PATH)
@click.option("--agent", metavar="COLUMN", help="Identifies the people. Default: inferred.")
@click.option(
    "--choice",
    "choices",
    multiple=True,
    metavar="COLUMN",
    help="In a form export, a choice column. Repeat it in order, first choice first.",
)
@click.option(
    "--grid",
    type=click.Choice(["ranks", "values"], case_sensitive=False),
    help="FILE has a column per item, with ranks (1 is best) or values (higher is better).",
)
@click.option("--item", metavar="COLUMN", help="In a table of pairs, names the items.")
@click.option("--rank", metavar="COLUMN", help="In a table of pairs, the ranks (1 is best).")
@click.option("--value", metavar="COLUMN", help="In a table of pairs, the values.")
@click.option(
    "--scale",
    type=_parse_scale,
    metavar="LABEL=N,...",
    help="The values of words, as in yes=2,maybe=1,no=0,conflict=never.",
)
@click.option(
    "--keep", multiple=True, metavar="COLUMN", help="Neither a choice nor an item. Repeatable."
)
@click.option(
    "--items",
    type=options.INPUT_PATH,
    help="A table of item and any of seats, required, minimum, supervisor and quota.",
)
@click.option("--items-sheet", metavar="NAME", help="The sheet of the --items workbook.")
@click.option(
    "--seats",
    "item_capacity",
    type=_parse_bounds,
    metavar="RANGE",
    help="People per item: 3 at most, or 3-3 for exactly 3. Default: at most 1.",
)
@click.option(
    "--min-size",
    "min_item_size",
    type=click.IntRange(0),
    metavar="N",
    help="An item gets nobody, or at least this many people.",
)
@click.option(
    "--capacity",
    type=_parse_bounds,
    metavar="RANGE",
    help="Items per person: 3 at most, or 2-3. Default: exactly 1.",
)
@click.option("--capacity-column", metavar="COLUMN", help="The most items for each person.")
@click.option(
    "--allow-unassigned", is_flag=True, help="People may get nothing, but as few as possible."
)
@click.option(
    "--allow-unlisted", is_flag=True, help="People may get an unlisted item, as their last choice."
)
@click.option(
    "--objective",
    type=click.Choice(OBJECTIVES, case_sensitive=False),
    help="Default: generous (fewest at the worst rank) for ranks, and sum for values.",
)
@click.option(
    "--priority", metavar="COLUMN", help="Find a stable matching. A larger number goes first."
)
@click.option("--envy-free", is_flag=True, help="Find a lottery in which nobody envies another.")
@click.option(
    "--randomize", is_flag=True, help="Find a lottery. Implied by --seed and by --lottery."
)
@outcome_file.previous_option
@options.seed_option
@outcome_file.output_option
@options.lottery_option
@options.add_read_options
@options.report_option
@options.time_limit_option
@options.json_option
@report_errors()
def run_assign(
    file: Path,
    agent: str | None,
    choices: tuple[str, ...],
    grid: Literal["ranks", "values"] | None,
    item: str | None,
    rank: str | None,
    value: str | None,
    scale: dict[str, float] | None,
    keep: tuple[str, ...],
    items: Path | None,
    items_sheet: str | None,
    item_capacity: Range | None,
    min_item_size: int | None,
    capacity: Range | None,
    capacity_column: str | None,
    allow_unassigned: bool,
    allow_unlisted: bool,
    objective: str | None,
    priority: str | None,
    envy_free: bool,
    randomize: bool,
    previous: Path | None,
    seed: int | None,
    output: Path | None,
    lottery: Path | None,
    read_options: ReadOptions,
    report: Path | None,
    time_limit: float | None,
    as_json: bool,
) -> None:
    """Assign people to projects, papers or shifts, from their preferences.

    FILE is a form export with a column per choice, a grid with a column per item, or a table with
    a row per pair of a person and an item. A note says how it was read.

    \b
    Examples:
      fairopt assign choices.csv --items projects.csv -o assignment.xlsx
      fairopt assign choices.csv --seats 30 --min-size 15 --objective greedy
      fairopt assign bids.csv --scale yes=2,maybe=1,no=0,conflict=never --seats 3-3 --capacity 6
    """

    if sum(map(bool, [choices, grid, item or rank or value])) > 1 or (rank and value):
        raise click.UsageError("give one of --choice, --grid, --rank and --value.")
    if scale and (choices or rank or grid == "ranks"):
        raise click.UsageError("--scale gives values, so it does not apply to ranks or choices.")
    if items_sheet and not items:
        raise click.UsageError("--items-sheet requires --items.")
    options.validate_output_paths([file, items, previous], [output, report, lottery])
    options.reject_data_overwrite(output, ASSIGNED_COLUMN)
    options.reject_data_overwrite(lottery, "probability")

    item_options = replace(
        read_options, column_names=(), sheet=items_sheet, sheet_option="--items-sheet"
    )
    with attach_file_name(items):
        item_table = read_items(items, item_options) if items else None
    layout = Layout(agent, choices, grid, item, rank, value, keep, scale, priority, capacity_column)
    with attach_file_name(file):
        preferences = read_preferences(file, layout, item_table, allow_unlisted, read_options)
    pairs, item_table = preferences.pairs, preferences.items
    agent, item, preference = pairs.columns[:3]
    has_unlisted_pairs = len(pairs) < pairs[agent].nunique() * len(item_table)
    pairs = pairs[pairs[preference] > -math.inf]
    rank, value = (preference, None) if preferences.has_ranks else (None, preference)
    objective = objective or ("generous" if rank else "sum")
    if value and objective in ("greedy", "generous"):
        raise click.UsageError(f"--objective {objective} needs ranks. Use sum or leximin.")

    data = pairs[[agent, item, preference]]
    requirements = assignment_spec.add_supervisor_quotas(data, item, item_table)
    if priority := find_spelling(pairs.columns, priority):
        data[priority] = pairs[priority]
        requirements["stable"] = fo.StableMatching(priority=priority)
    if envy_free:
        requirements["envy-free"] = fo.envy_free()
    # A stable matching need not seat everyone.
    least, most = capacity or (0 if priority else 1, 1)
    default_capacity = (0 if allow_unassigned else least, most)
    capacities = assignment_spec.resolve_capacities(
        pairs, find_spelling(pairs.columns, capacity_column), default_capacity
    )
    seats = assignment_spec.resolve_item_capacities(item_table, item_capacity)
    decision = fo.Assignment(
        agent,
        item,
        rank=rank,
        value=value,
        capacity=capacities if capacity_column else default_capacity,
        item_capacity=seats,
        min_item_size=assignment_spec.resolve_min_sizes(item_table, min_item_size),
    )

    if previous:
        earlier = assignment_spec.read_previous_pairs(previous, pairs)
        data[PREVIOUS_COLUMN] = assignment_spec.build_pair_keys(pairs).isin(earlier)
    is_size_fixed = any(
        all(low == high for low, high in limits.values()) for limits in (capacities, seats)
    )
    # Without this stage, leaving people out could improve the later ones.
    maximizes_size = not is_size_fixed and bool(
        previous or (objective in ("greedy", "leximin") if rank else allow_unassigned)
    )
    spec = fo.Spec(
        decision,
        require=requirements,
        randomize=randomize or envy_free or seed is not None or lottery is not None,
        **assignment_spec.build_objectives(objective, rank, maximizes_size, bool(previous)),
    )
    try:
        solution = fo.solve(spec, data, time_limit=time_limit)
    except Infeasible as error:
        hint = _suggest_option(error.conflict, has_unlisted_pairs, default_capacity[0] > 0)
        raise Infeasible(join_messages([error.message, hint], "\n")) from None

    format_notes_in_place(solution.notes)
    seed = outcome_file.choose_seed(solution, seed, output)
    if previous and (seed is not None or not solution.coin_share):
        chosen_pairs = solution.get_assignments(seed)
        solution.notes.append(assignment_spec.describe_changes(pairs, chosen_pairs, earlier))
    if output:
        chosen = solution.get_assignments(seed).index
        assignment_spec.write_assignment(output, pairs, chosen, item_table)
    if lottery:
        fo.write_lottery(solution, lottery)
    if report:
        fo.write_report(solution, report, source=file.name, seed=seed)
    result_report = AssignmentReport(solution, seed)
    click.echo(result_report.to_json() if as_json else result_report.to_text())
