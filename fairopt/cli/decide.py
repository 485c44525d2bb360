"""`fairopt decide`: apply a saved rule to a table, or draw from a saved lottery."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click
lazy import pandas as pd

import fairopt as fo
from fairopt._util.atomic_write import create_atomic_path
from fairopt._util.formatting import (
    escape_control_characters,
    format_count,
    join_phrases,
    quote_value,
)
from fairopt.cli import options, outcome_file
from fairopt.cli.error_handling import report_errors
from fairopt.io.read_options import ReadOptions
lazy from fairopt.api.batch_prediction import iterate_decided_batches, list_output_columns
lazy from fairopt.io import prediction_writer
lazy from fairopt.io.row_matching import read_labelled_rows
lazy from fairopt.reporting.lottery_sample import format_draw_json, format_draw_text
lazy from fairopt.reporting.outcomes import tabulate_shares
lazy from fairopt.rules.lottery import Lottery
lazy from fairopt.rules.sampling import resolve_seed

_OUTPUT_EXTENSIONS = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl")


@click.command("decide", cls=options.Command)
@click.argument("rule_file", metavar="RULE", type=options.INPUT_PATH)
@click.argument("file", type=options.INPUT_PATH, required=False)
@click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    help="Makes the draws repeatable. Default: fresh draws.",
)
@click.option(
    "--id",
    metavar="COLUMN",
    help="Identifies people, so that each gets the same draw in any file.",
)
@click.option(
    "--allow-repeated-ids",
    is_flag=True,
    help="Accept different rows with one id. They share a draw.",
)
@click.option(
    "-o",
    "--output",
    type=options.OutputPath(*_OUTPUT_EXTENSIONS),
    help=f"A {join_phrases(_OUTPUT_EXTENSIONS, 'or')} file. Default: CSV on standard output.",
)
@click.option(
    "--as", "name", default="decision", metavar="NAME", help="The new column. Default: decision."
)
@click.option(
    "--explain",
    is_flag=True,
    help="Add each decision's probability, score, offset, threshold and distance to it.",
)
@options.add_read_options
@options.trusted_option
@click.option(
    "--json", "as_json", is_flag=True, help="Print a line of JSON per row or, with -o, the totals."
)
@report_errors()
def run_decide(
    rule_file: Path,
    file: Path | None,
    seed: int | None,
    id: str | None,
    allow_repeated_ids: bool,
    output: Path | None,
    name: str,
    explain: bool,
    read_options: ReadOptions,
    trusted: tuple[str, ...],
    as_json: bool,
) -> None:
    """Apply a saved rule to new people, or draw from a saved lottery.

    RULE is a file from `fairopt solve` or rule.save. FILE is a CSV, TSV, Parquet or xlsx table,
    which is written out with a column of decisions. It may be larger than memory, unless it is
    xlsx. Nothing is written unless every row can be decided. A lottery needs no FILE, but
    with the one that a selection was solved on, -o writes the drawn rows with all their columns.

    \b
    Examples:
      fairopt decide rule.json applicants.csv --id id --seed 7 -o decisions.csv
      fairopt decide panel.json pool.csv --seed 7 -o panel.xlsx
    """

    options.validate_output_paths([rule_file, file], [output])
    extension = output.suffix.lower() if output else ".jsonl" if as_json else ".csv"
    rule = fo.load(rule_file, trusted=trusted)
    if isinstance(rule, Lottery):
        reads_file = file and output and rule.is_selection and rule.pairs is None
        has_file_options = file or id or read_options != ReadOptions()
        has_rule_options = allow_repeated_ids or explain or name != "decision"
        if has_rule_options or (has_file_options and not reads_file):
            raise click.UsageError(
                f"{rule_file.name!r} is a lottery for the people that it was solved on. Give it "
                "only --seed, --json and -o. With -o, a selection also takes the FILE of its rows."
            )
        seed = resolve_seed(seed)  # printed, so that the draw is reproducible
        if output:
            options.reject_data_overwrite(output, "chance" if rule.is_selection else "share")
            outcome_file.write_outcome(output, *_tabulate_draw(rule, seed, file, id, read_options))
        click.echo(format_draw_json(rule, seed) if as_json else format_draw_text(rule, seed))
        return
    if file is None:
        raise click.UsageError(f"{rule_file.name!r} is a rule. Give it a FILE of people to decide.")
    options.reject_data_overwrite(output, name)

    action_counts: Counter[Any] = Counter()
    chunks = iterate_decided_batches(
        rule,
        file,
        action_counts,
        seed=seed,
        id=id,
        allow_repeated_ids=allow_repeated_ids,
        name=name,
        read_options=read_options,
        explain=explain,
    )
    first_output_index = -len(list_output_columns(rule, name, explain))
    if output is None:
        with TemporaryFile() as output_file:  # an error must not leave partial output
            prediction_writer.write_predictions(chunks, output_file, extension, first_output_index)
            output_file.seek(0)
            shutil.copyfileobj(output_file, sys.stdout.buffer)
        return
    with create_atomic_path(output) as path, path.open("wb") as output_file:
        prediction_writer.write_predictions(chunks, output_file, extension, first_output_index)
    actions = sorted(action_counts) if rule.ranks_lists else rule.actions
    counts = {action: action_counts[action] for action in actions if action_counts[action]}
    if as_json:
        totals = [{"decision": action, "rows": rows} for action, rows in counts.items()]
        document = {"rows": action_counts.total(), "seed": seed, "id": id, "saved": str(output)}
        click.echo(json.dumps({**document, "decisions": totals}, indent=2, default=str))
    else:
        summary = join_phrases(
            f"{rows:,} got {quote_value(action)}" for action, rows in counts.items()
        )
        if rule.ranks_lists:
            summary = format_count(action_counts[1], "list")
        click.echo(
            escape_control_characters(
                f"Wrote {format_count(action_counts.total(), 'row')} to {output}: {summary}."
            )
        )


def _tabulate_draw(
    lottery: Lottery, seed: int, file: Path | None, id: str | None, read_options: ReadOptions
) -> list[pd.DataFrame]:
    """Return the columns of the output file for the outcome that `seed` draws."""
    outcome, labels = lottery.sample_outcome(seed), lottery.labels
    if not lottery.is_selection:
        return [tabulate_shares(outcome)]
    is_drawn = outcome.shares[:, 1] > 0
    if lottery.pairs is not None:
        rows = lottery.pairs[is_drawn]
    elif file:
        rows = read_labelled_rows(file, labels, is_drawn, id, read_options)
    else:
        names = [name or f"id{level or ''}" for level, name in enumerate(labels.names)]
        rows = labels[is_drawn].set_names(names).to_frame()
    return [rows, pd.DataFrame({"chance": lottery.shares[is_drawn, 1]})]
