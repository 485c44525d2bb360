"""`fairopt solve`: the optimal rule or lottery for a spec in a Python file."""

import json
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

import fairopt as fo
from fairopt._util.formatting import escape_control_characters
from fairopt.cli import options
from fairopt.cli.error_handling import format_notes_in_place, report_errors
from fairopt.cli.spec_loader import load_spec, report_spec_errors
from fairopt.io.read_options import ReadOptions
lazy from fairopt.cli.spec_table import read_spec_table
lazy from fairopt.io.table_loading import CustomTableLayout


@click.command("solve", cls=options.Command)
@click.argument("spec_file", metavar="SPEC", type=options.INPUT_PATH)
@click.argument("file", type=options.INPUT_PATH)
@click.option(
    "-o", "--output", type=options.OutputPath(".json"), help="Save the rule or lottery, as JSON."
)
@click.option("--count", metavar="COLUMN", help="How many people each row stands for.")
@click.option("--weight", metavar="COLUMN", help="Sampling weights.")
@click.option(
    "--confidence",
    type=float,
    metavar="LEVEL",
    help="Make the requirements hold in the population with this probability, such as 0.95.",
)
@click.option(
    "--guarantee",
    type=click.Choice(["calibrated", "finite-sample"]),
    default="calibrated",
    show_default=True,
    help="The margins for --confidence: from each figure's variance, or proved at any sample size.",
)
@click.option(
    "--id", metavar="COLUMN", help="Names the people of a selection. Default: their lines."
)
@click.option(
    "--solver", metavar="NAME", help="cp-sat, or an installed Pyomo solver. Default: HiGHS."
)
@options.allow_missing_option
@options.current_option
@options.selected_option
@options.time_limit_option
@options.add_read_options
@options.report_option
@options.json_option
@report_errors()
def run_solve(
    spec_file: Path,
    file: Path,
    output: Path | None,
    id: str | None,
    current: str | None,
    selected: str | None,
    read_options: ReadOptions,
    report: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find the best rule that meets a spec, and save it.

    SPEC is a Python file that defines `spec`, a fo.Spec. It is run, as by `python`. FILE is a CSV,
    TSV, Parquet or xlsx table. A division or a selection gives a lottery in place of a rule.

    \b
    Example:
      fairopt solve spec.py people.csv -o rule.json
      fairopt decide rule.json applicants.csv --id id --seed 7
    """
    options.validate_output_paths([spec_file, file], [output, report])
    spec = load_spec(spec_file)
    accepts_id = spec.decision.is_joint_draw and not isinstance(spec.decision, CustomTableLayout)
    if id is not None and not accepts_id:
        raise click.UsageError(
            "--id names the people of a selection. For a rule, give it to `fairopt decide`."
        )
    if (current or selected) and not (current and report):
        raise click.UsageError("--current adds to the page of --report, and --selected needs both.")
    numbers = [settings["count"], settings["weight"]]
    table = read_spec_table(spec, file, read_options, numbers=numbers, categories=[current], id=id)
    settings["allow_missing"] = options.resolve_allow_missing(
        settings["allow_missing"], table.columns
    )
    with report_spec_errors(spec_file):
        solution = fo.solve(spec, table, **settings)
    if report:
        fo.write_report(solution, report, source=file.name, current=current, selected=selected)
    if output:
        _save_solution(solution, table, output)
    format_notes_in_place(solution.notes)
    if as_json:
        policy = solution.policy
        document = {
            **policy.about,
            "in_words": policy.describe_lines(),
            "saved": output and str(output),
        }
        click.echo(json.dumps(document, indent=2, allow_nan=False))
    else:
        click.echo(solution)
        click.echo(
            escape_control_characters(
                f"Saved as {output}." if output else "Not saved: -o saves it."
            )
        )


def _save_solution(solution: fo.Solution, table: pd.DataFrame, path: Path) -> None:
    if solution.rule is not None:
        # A lookup table finds rows by label: row positions in `decide` and pandas, not lines.
        solution.rule.reset_row_index(table.index)
    solution.save(path)
