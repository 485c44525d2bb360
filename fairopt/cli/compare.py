"""`fairopt compare`: the cost of each fairness definition."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

import fairopt as fo
from fairopt._util.formatting import normalize_key
from fairopt.cli import options
from fairopt.cli.error_handling import attach_file_name, format_for_command, report_errors
from fairopt.cli.proxy_option import combine_groups, proxy_option
from fairopt.io.read_options import ReadOptions
lazy from fairopt.analysis.comparison.json_report import format_comparison_json
lazy from fairopt.analysis.comparison.report import build_comparison_report
lazy from fairopt.analysis.comparison.result import ADJUSTED, GROUP_AWARE, GROUP_BLIND, Comparison
lazy from fairopt.analysis.comparison.rule_classes import divide_remaining_time
lazy from fairopt.analysis.comparison.text_report import format_comparison
lazy from fairopt.io.category_parsing import find_spelling
lazy from fairopt.io.table_loading import read_table
lazy from fairopt.solvers.deadline import Deadline
lazy from fairopt.spec.measures import Measure
lazy from fairopt.spec.proxy_groups import validate_group_columns

DEFAULT_FOLD_COUNT = 5
_OUTCOMES = ("tp", "fp", "fn", "tn")

type _Amounts = dict[str, float | str]


def _parse_amounts(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> _Amounts:
    """Parse each OUTCOME=AMOUNT, where the amount is a number or else a column name."""
    amounts: _Amounts = {}
    for text in texts:
        outcome, _separator, amount = (part.strip() for part in text.partition("="))
        if (outcome := outcome.lower()) not in _OUTCOMES or not amount:
            raise click.BadParameter(
                f"{text!r} must be tp, fp, fn or tn, then '=' and a number or column, as in fp=5."
            )
        if outcome in amounts:
            raise click.BadParameter(f"{outcome} is given twice.")
        amounts[outcome] = amount
        with suppress(ValueError):
            amounts[outcome] = float(amount) if math.isfinite(float(amount)) else amount
    return amounts


def _build_objective(payoffs: _Amounts, costs: _Amounts) -> tuple[str, str, Measure]:
    """Return the objective's name, its keyword in a `Spec`, and its measure."""
    if not costs:
        if payoffs:
            return "profit", "maximize", fo.payoff(**payoffs)
        return "accuracy", "maximize", fo.accuracy
    if not payoffs:
        return "error cost", "minimize", fo.payoff(**costs)
    return "profit", "maximize", fo.payoff(**payoffs) - fo.payoff(**costs)


def _validate_costs(costs: _Amounts, table: pd.DataFrame) -> None:
    """Reject a cost that is only negative, since minimizing it would reward that outcome."""
    for outcome, amount in costs.items():
        amounts = table[amount] if isinstance(amount, str) else pd.Series([amount])
        if amounts.min() < 0 and amounts.max() <= 0:
            raise click.UsageError(
                f"--cost {outcome}={amount} is never positive, so it would be a gain. Give a "
                "negative amount to --payoff instead."
            )


@click.command("compare", cls=options.Command)
@click.argument("file", type=options.INPUT_PATH)
@click.option(
    "--score", required=True, metavar="COLUMN", help="Higher means more likely to be positive."
)
@click.option(
    "--label", metavar="COLUMN", help="The true outcome. Optional if scores are probabilities."
)
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="The groups. Repeat it to compare intersections.",
)
@proxy_option
@click.option(
    "--adjust-by",
    multiple=True,
    metavar="COLUMN",
    help="Also show rules that add a multiple of this numeric column to the score. Repeatable.",
)
@click.option(
    "--no-group-aware", "is_blind_only", is_flag=True, help="Leave out rules that see the group."
)
@click.option(
    "--cost",
    "costs",
    multiple=True,
    metavar="OUTCOME=AMOUNT",
    callback=_parse_amounts,
    help="Minimize cost instead of errors, as in --cost fp=1 --cost fn=5. AMOUNT may be a column.",
)
@click.option(
    "--payoff",
    "payoffs",
    multiple=True,
    metavar="OUTCOME=AMOUNT",
    callback=_parse_amounts,
    help="Maximize profit: the gain from a tp, fp, fn or tn, less any --cost. Repeatable.",
)
@click.option("--count", metavar="COLUMN", help="How many people each row stands for.")
@click.option("--weight", metavar="COLUMN", help="Sampling weights.")
@click.option(
    "--within",
    type=click.FloatRange(0, 1),
    metavar="GAP",
    help="The largest gap allowed between two groups, such as 0.05. Default: 0.",
)
@click.option("--positive", metavar="VALUE", help="The label that a high score predicts.")
@click.option(
    "--favourable",
    metavar="VALUE",
    help="The label that people want, for the four-fifths rule. Default: both.",
)
@click.option(
    "--all",
    "extended",
    is_flag=True,
    help="Add predictive parity and the other definitions that take longer to solve.",
)
@click.option(
    "--folds",
    type=click.IntRange(0),
    metavar="N",
    help=f"Cross-validate over this many folds; 0 turns it off. Default: {DEFAULT_FOLD_COUNT}.",
)
@click.option(
    "--test", type=options.INPUT_PATH, help="Evaluate the rules on this file instead of folds."
)
@click.option("--test-sheet", metavar="NAME", help="The sheet of the --test workbook.")
@click.option(
    "--details",
    "has_details",
    is_flag=True,
    help="Also show each rule's gap under every definition, and the ceilings on accuracy.",
)
@options.allow_missing_option
@options.time_limit_option
@options.add_read_options
@options.report_option
@options.json_option
@report_errors()
def run_compare(
    file: Path,
    score: str,
    label: str | None,
    by: tuple[str, ...],
    proxy: dict[str, str],
    adjust_by: tuple[str, ...],
    is_blind_only: bool,
    costs: _Amounts,
    payoffs: _Amounts,
    count: str | None,
    weight: str | None,
    within: float | None,
    positive: str | None,
    favourable: str | None,
    extended: bool,
    folds: int | None,
    test: Path | None,
    test_sheet: str | None,
    has_details: bool,
    allow_missing: tuple[str, ...],
    time_limit: float | None,
    read_options: ReadOptions,
    report: Path | None,
    as_json: bool,
) -> None:
    """Show what each definition of fairness costs in accuracy or profit.

    FILE is a CSV, TSV, Parquet or xlsx table. For each definition this finds the best
    rule that meets it, both among rules that see the score and the group and among those that see
    the score only. Each optimum is shown with its performance on held-out rows.

    \b
    Example:
      fairopt compare people.csv --score risk --label reoffended --by race
    """

    if test_sheet and not test:
        raise click.UsageError("--test-sheet requires --test.")
    options.validate_output_paths([file, test], [report])
    groups = list({normalize_key(name): name for name in by}.values())
    group_columns = validate_group_columns(combine_groups(groups, proxy), "by=")
    if label is not None and normalize_key(label) in map(normalize_key, groups):
        raise click.UsageError(f"--by and --label both name {label!r}. Give --by the groups.")
    reserved = [name for name in (*groups, label, score) if name is not None]
    if repeated := [n for n in adjust_by if normalize_key(n) in map(normalize_key, reserved)]:
        raise click.UsageError(
            f"--adjust-by names {repeated[0]!r}, which is a group, the label or the score. Give it "
            "other numeric columns, such as predicted group probabilities."
        )
    objective_name, sense, objective = _build_objective(payoffs, costs)
    names = (score, *adjust_by, count, weight, *payoffs.values(), *costs.values(), *proxy.values())
    numeric_columns = list(dict.fromkeys(name for name in names if isinstance(name, str)))
    text_columns = [name for name in (label, *groups) if name is not None]
    table, test_table = read_table(file, numeric_columns, text_columns, read_options), None
    _validate_costs(costs, table)
    if test is not None:
        with attach_file_name(test):
            test_options = replace(read_options, sheet=test_sheet, sheet_option="--test-sheet")
            test_table = read_table(test, numeric_columns, text_columns, test_options)
        for name in text_columns:
            test_table[name] = test_table[name].map(
                partial(find_spelling, table[name]), na_action="ignore"
            )
    elif folds is None:
        folds = DEFAULT_FOLD_COUNT
    if label is not None:
        positive, favourable = (
            find_spelling(table[label], value) for value in (positive, favourable)
        )

    rule_classes = [
        GROUP_BLIND,
        *[GROUP_AWARE] * (not is_blind_only and not proxy),
        *[ADJUSTED] * bool(adjust_by),
    ]
    deadline = Deadline(time_limit)

    def run_comparison(rule_class: str) -> pd.DataFrame:
        uses = groups if rule_class == GROUP_AWARE else []
        columns = adjust_by if rule_class == ADJUSTED else ()
        pending_count = len(rule_classes) - rule_classes.index(rule_class)
        decision = fo.Classification(
            score=score, label=label, uses=uses, positive=positive, adjust_by=columns
        )
        goal: dict[str, Any] = {sense: objective}
        spec = fo.Spec(decision, **goal)
        return fo.compare(
            spec,
            table,
            by=group_columns,
            within=within,
            favourable=favourable,
            extended=extended,
            test=test_table,
            folds=folds or None,
            count=count,
            weight=weight,
            allow_missing=options.resolve_allow_missing(allow_missing, table.columns),
            total_time_limit=divide_remaining_time(deadline, pending_count),
        )

    tables, refusals = {GROUP_BLIND: run_comparison(GROUP_BLIND)}, {}
    for rule_class in rule_classes[1:]:
        try:
            tables[rule_class] = run_comparison(rule_class)
        except (fo.DataError, fo.SpecError, fo.TimeLimit) as error:
            # The first comparison raises data errors, so a group-aware one fails only on `uses`.
            if rule_class == ADJUSTED and not isinstance(error, fo.TimeLimit):
                raise
            refusals[rule_class] = format_for_command(error)
    tables = {name: tables[name] for name in (GROUP_AWARE, ADJUSTED, GROUP_BLIND) if name in tables}
    comparison = Comparison(
        score, label, group_columns, within, objective_name, tables, refusals, test, adjust_by
    )
    if report:
        build_comparison_report(tables, file.name, comparison.describe_refusals()).write_file(
            report
        )
    click.echo(
        format_comparison_json(comparison)
        if as_json
        else format_comparison(comparison, has_details)
    )
