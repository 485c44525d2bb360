"""`fairopt select`: a lottery over panels that meet quotas."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

import fairopt as fo
from fairopt._util.formatting import (
    format_count,
    format_list,
    format_number,
    normalize_key,
    quote_value,
)
from fairopt.cli import options, outcome_file
from fairopt.cli.error_handling import attach_file_name, format_notes_in_place, report_errors
from fairopt.errors import DataError
from fairopt.io.read_options import ReadOptions
lazy from fairopt.decisions.selection.quota_reader import match_pool_spellings, read_quotas
lazy from fairopt.decisions.selection.report import SelectionReport
lazy from fairopt.io.csv_writer import write_csv
lazy from fairopt.io.table_loading import build_unique_index, read_table, read_text_table

_PREVIOUS_COLUMN = "on the previous panel"
# Lambdas defer the library's import, which --help does not need.
_OBJECTIVES: dict[str, Callable[[fo.Measure], fo.Measure]] = {
    "leximin": lambda chance: fo.leximin(chance),
    "maximin": lambda chance: chance.min(),
    "nash": lambda chance: fo.nash(chance),
}


@click.command("select", cls=options.Command)
@click.argument("file", type=options.INPUT_PATH)
@click.option(
    "--size", required=True, type=click.IntRange(1), metavar="K", help="How many to select."
)
@click.option("--quotas", type=options.INPUT_PATH, help="A table of column, value, min and max.")
@click.option("--quotas-sheet", metavar="NAME", help="The sheet of the --quotas workbook.")
@click.option("--id", metavar="COLUMN", help="Names the people. Default: their lines in FILE.")
@click.option(
    "--household",
    multiple=True,
    metavar="COLUMN",
    help="Select at most one person per value of this. Repeat it for a composite key.",
)
@click.option(
    "--objective",
    type=click.Choice(list(_OBJECTIVES), case_sensitive=False),
    help="The objective over selection probabilities. Default: leximin.",
)
@click.option("--merit", metavar="COLUMN", help="Maximize the total of this column instead.")
@click.option("--tickets", metavar="COLUMN", help="Make chances proportional to this column.")
@outcome_file.previous_option
@options.seed_option
@outcome_file.output_option
@options.lottery_option
@click.option(
    "--chances", type=options.OutputPath(".csv"), help="Write selection probabilities as CSV."
)
@options.allow_missing_option
@options.add_read_options
@options.report_option
@options.time_limit_option
@options.json_option
@report_errors()
def run_select(
    file: Path,
    size: int,
    quotas: Path | None,
    quotas_sheet: str | None,
    id: str | None,
    household: tuple[str, ...],
    objective: str | None,
    merit: str | None,
    tickets: str | None,
    previous: Path | None,
    seed: int | None,
    output: Path | None,
    lottery: Path | None,
    chances: Path | None,
    read_options: ReadOptions,
    report: Path | None,
    time_limit: float | None,
    as_json: bool,
    allow_missing: tuple[str, ...],
) -> None:
    """Select a panel that meets quotas, with selection probabilities as equal as possible.

    FILE has a row per person. This finds a lottery in which every panel meets every quota, and
    --seed draws from it.

    \b
    Example:
      fairopt select pool.csv --size 12 --quotas quotas.csv --id id --seed 7
    """

    if merit and objective:
        raise click.UsageError("--merit and --objective each set the objective. Give one of them.")
    if merit and tickets:
        raise click.UsageError("--merit selects by rank, and --tickets by lot. Give one of them.")
    if quotas_sheet and not quotas:
        raise click.UsageError("--quotas-sheet requires --quotas.")
    if previous and not id:
        raise click.UsageError("--previous requires --id, to find its members in FILE.")
    options.validate_output_paths([file, quotas, previous], [output, report, lottery, chances])
    options.reject_data_overwrite(output, "chance")
    options.reject_data_overwrite(lottery, "probability")
    options.reject_data_overwrite(chances, "chance")
    quota_options = replace(
        read_options, column_names=(), sheet=quotas_sheet, sheet_option="--quotas-sheet"
    )
    with attach_file_name(quotas):
        quota_table = read_quotas(quotas, quota_options) if quotas else None
        # Validate the quotas first, because they name the columns to read from the pool.
        require = {} if quota_table is None else fo.quotas(quota_table)
    with attach_file_name(file):
        candidates = [
            id,
            *household,
            *([] if quota_table is None else quota_table.iloc[:, 0].unique()),
        ]
        numeric_columns = list(filter(None, [merit, tickets]))
        text_columns: list[str] = list(filter(None, candidates))
        pool = read_table(file, numeric_columns, text_columns, read_options, id)
        labels = build_unique_index(pool[id]) if id else pool.index
    if quota_table is not None:
        require = fo.quotas(match_pool_spellings(pool, quota_table))
    if household:
        key_name = " and ".join(household)
        if key_name in pool and pool[key_name].isna().any():  # keep the original column
            key_name += " (blanks apart)"
        pool[key_name] = pool.get(key_name, _build_household_keys(pool[list(household)]))
        require["one per household"] = fo.always(fo.count().by(key_name) <= 1)

    chance = fo.chance_per_ticket if tickets else fo.chance
    objective_measure = fo.total_value if merit else _OBJECTIVES[objective or "leximin"](chance)
    objectives, notes = [objective_measure], list[Any]()
    if previous and id:
        pool[_PREVIOUS_COLUMN], notes = _mark_previous_members(previous, labels, size)
        objectives.insert(0, -fo.ChangeCount(_PREVIOUS_COLUMN))
    spec = fo.Spec(
        fo.Selection(size=size, value=merit, tickets=tickets),
        maximize=objectives,
        require=require,
    )
    allowed = options.resolve_allow_missing(allow_missing, pool.columns)
    solution = fo.solve(spec, pool.set_axis(labels), time_limit=time_limit, allow_missing=allowed)
    if household:  # name the file's columns in place of the derived key
        other_columns = [name for name in solution.depends_on if name != key_name]
        solution.depends_on = list(dict.fromkeys([*other_columns, *household]))
    if previous:
        solution.notes += [*notes, _describe_changes(solution, pool[_PREVIOUS_COLUMN])]
    format_notes_in_place(solution.notes)
    seed = outcome_file.choose_seed(solution, seed, output)
    if output:
        is_member = solution.draw(seed or 0)[True].to_numpy() > 0
        rows = read_text_table(file, [*numeric_columns, *text_columns], read_options)
        member_chances = solution.probabilities[True][is_member].to_frame("chance")
        outcome_file.write_outcome(output, rows[is_member], member_chances)
    if lottery:
        fo.write_lottery(solution, lottery)
    if chances:
        write_csv(chances, [(labels.name, "chance"), *solution.probabilities[True].items()])
    if report:
        fo.write_report(solution, report, source=file.name, seed=seed)
    result_report = SelectionReport(solution, seed)
    click.echo(result_report.to_json() if as_json else result_report.to_text())


def _mark_previous_members(path: Path, labels: pd.Index, size: int) -> tuple[list[bool], list[str]]:
    """Return whether each of `labels` is on the panel at `path`, and notes on its dropouts."""
    with attach_file_name(path):
        name = str(labels.name)
        members = build_unique_index(outcome_file.read_previous(path, [name])[name])
        dropouts = members[~members.isin(labels)]
        _reject_respelled_ids(dropouts, labels.difference(members))
        if len(dropouts) == len(members):
            raise DataError(f"no id is in the pool: {format_list(members)}. Check --id.")
    notes = []
    if len(dropouts):
        notes.append(f"Dropouts, who are no longer in the pool: {format_list(dropouts)}.")
    elif len(members) < size:
        notes.append(
            f"{path.name!r} has {format_count(len(members), 'member')}, and all are in the pool. "
            "Delete dropouts from the pool, or they may be drawn again."
        )
    return labels.isin(members).tolist(), notes


def _reject_respelled_ids(dropouts: pd.Index, candidates: pd.Index) -> None:
    """Reject a dropout such as '7' if the pool has '007', as after a spreadsheet saved the file."""
    by_key = {normalize_key(label).lstrip("0"): label for label in candidates}
    for dropout in dropouts:
        if label := by_key.get(normalize_key(dropout).lstrip("0")):
            raise DataError(
                f"the id {dropout!r} is not in the pool, but {label!r} is. Spell it as the pool "
                "does or, if they are two people, delete its row."
            )


def _describe_changes(solution: fo.Solution, was_member: pd.Series[bool]) -> str:
    chances, mask = solution.probabilities[True].to_numpy(), was_member.to_numpy()
    kept, added = (format_number(round(chances[rows].sum(), 6)) for rows in (mask, ~mask))
    return f"Of the {mask.sum():,} remaining members, {kept} stay. New members: {added}."


def _build_household_keys(addresses: pd.DataFrame) -> list[str]:
    """Join each row's cells into one key. A row whose cells are all blank gets a unique key."""
    rows = addresses.astype(object).fillna("").itertuples()
    return [
        ", ".join(map(quote_value, cells)) if any(cell != "" for cell in cells) else f"line {line}"
        for line, *cells in rows
    ]
