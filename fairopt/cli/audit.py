"""`fairopt audit`: group rates and disparities of existing decisions, probabilities or scores."""

from pathlib import Path
from typing import Any

import click

import fairopt as fo
from fairopt._util.formatting import normalize_key
from fairopt.cli import options
from fairopt.cli.error_handling import format_notes_in_place, report_errors
from fairopt.cli.proxy_option import combine_groups, proxy_option
from fairopt.io.read_options import ReadOptions
lazy from fairopt.analysis.audit.json_report import format_audit_json
lazy from fairopt.io.table_loading import read_table

_SINGLE_COLUMN_OPTIONS = ("decision", "label", "score", "count", "weight", "relevance", "query")
_MULTI_COLUMN_OPTIONS = ("by", "given", "over", "uses")


@click.command("audit", cls=options.Command)
@click.argument("file", type=options.INPUT_PATH)
@click.option(
    "--decision", required=True, metavar="COLUMN", help="The decisions, probabilities or scores."
)
@click.option("--label", metavar="COLUMN", help="The true outcome, for error rates.")
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="The groups. Repeat it to compare intersections.",
)
@proxy_option
@click.option(
    "--threshold", type=float, metavar="SCORE", help="For scores: the lowest that is selected."
)
@click.option(
    "--kind",
    type=click.Choice(["decisions", "probabilities", "scores"]),
    help="The type of the --decision column. Probabilities are of selection.",
)
@click.option("--positive", metavar="VALUE", help="The label that being selected predicts.")
@click.option("--selected", metavar="VALUE", help="The decision that means being selected.")
@click.option(
    "--favourable",
    metavar="VALUE",
    help="The decision or label that people want, for the four-fifths ratio. Default: both.",
)
@click.option("--given", multiple=True, metavar="COLUMN", help="Strata, for conditional parity.")
@click.option("--over", multiple=True, metavar="COLUMN", help="More columns to form subgroups.")
@click.option(
    "--score", metavar="COLUMN", help="What the best rule ranks by. Default: the audited column."
)
@click.option(
    "--uses", multiple=True, metavar="COLUMN", help="What else the best rule may see, as a group."
)
@click.option("--count", metavar="COLUMN", help="How many people each row stands for.")
@click.option("--weight", metavar="COLUMN", help="Sampling weights.")
@click.option(
    "--confidence", default=0.95, metavar="LEVEL", help="The confidence level. Default: 0.95."
)
@click.option(
    "--min-size",
    default=30,
    metavar="N",
    help="The minimum size of a compared group, subgroup or score interval. Default: 30.",
)
@click.option(
    "--min-share",
    default=0.0,
    metavar="FRACTION",
    help="Exclude and list groups with less than this share of people, such as 0.02. Default: 0.",
)
@click.option(
    "--reference-group",
    multiple=True,
    metavar="VALUE",
    help="The denominator of the impact ratios; one for each --by. Default: the highest rate.",
)
@click.option(
    "--relevance", metavar="COLUMN", help="Audit a ranking, whose positions are in --decision."
)
@click.option("--query", metavar="COLUMN", help="Identifies the lists of a ranking.")
@click.option(
    "--position-count",
    type=click.IntRange(1),
    metavar="N",
    help="The number of positions that a ranking shows. Default: all.",
)
@options.allow_missing_option
@options.add_read_options
@options.report_option
@options.json_option
@report_errors()
def run_audit(
    file: Path,
    proxy: dict[str, str],
    read_options: ReadOptions,
    report: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Measure any system's decisions under every definition of fairness.

    FILE is a CSV, TSV, Parquet or xlsx table. This shows each group's rates and the gaps between
    them, with intervals and tests, and how much accuracy the best rule would gain at the same gaps.

    \b
    Example:
      fairopt audit people.csv --decision hired --label did_well --by sex
    """

    options.validate_output_paths([file], [report])
    # Column names are case-insensitive, so equivalent spellings must map to one column.
    spellings: dict[str, str] = {}
    for key in _SINGLE_COLUMN_OPTIONS:
        if arguments[key] is not None:
            arguments[key] = spellings.setdefault(normalize_key(arguments[key]), arguments[key])
    for key in _MULTI_COLUMN_OPTIONS:
        arguments[key] = list(
            dict.fromkeys(
                spellings.setdefault(normalize_key(name), name) for name in arguments[key]
            )
        )
    numeric_columns = [
        arguments[key] for key in ("score", "count", "weight") if arguments[key] is not None
    ]
    if arguments["threshold"] is not None or arguments["kind"] not in (None, "decisions"):
        numeric_columns.append(arguments["decision"])
    relevance, query, position_count = map(arguments.pop, ("relevance", "query", "position_count"))
    if relevance is not None:
        arguments["ranking"] = fo.Ranking(relevance, query, position_count)
        numeric_columns += [relevance, arguments["decision"]]
    elif query is not None or position_count is not None:
        raise click.UsageError("--query and --position-count need --relevance.")
    arguments["by"] = combine_groups(arguments["by"], proxy)
    numeric_columns += proxy.values()
    table = read_table(file, numeric_columns, list(spellings.values()), read_options)
    arguments["allow_missing"] = options.resolve_allow_missing(
        arguments["allow_missing"], table.columns
    )
    result = fo.audit(table, **arguments)
    format_notes_in_place(result.notes)
    if report:
        fo.write_report(result, report, source=file.name)
    click.echo(format_audit_json(result) if as_json else result)
