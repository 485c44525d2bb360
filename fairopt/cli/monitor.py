"""`fairopt monitor`: check a saved rule's requirements on new rows."""

import json
from pathlib import Path
from typing import Any

import click

import fairopt as fo
from fairopt.cli import options
from fairopt.cli.error_handling import report_errors
from fairopt.io.read_options import ReadOptions
lazy from fairopt.api.monitoring import RuleMonitor
lazy from fairopt.cli.spec_table import read_spec_table
lazy from fairopt.data.column_validation import MISSING
lazy from fairopt.engine.generalization.violation_tests import BROKEN, NOT_MEASURED
lazy from fairopt.reporting.monitoring_report import RequirementChecks
lazy from fairopt.rules.rule import Rule

_BROKEN_EXIT_CODE, _NOT_MEASURED_EXIT_CODE = 5, 6


@click.command("monitor", cls=options.Command)
@click.argument("rule_file", metavar="RULE", type=options.INPUT_PATH)
@click.argument("file", type=options.INPUT_PATH)
@click.option("--count", metavar="COLUMN", help="How many people each row stands for.")
@click.option("--weight", metavar="COLUMN", help="Sampling weights.")
@options.allow_missing_option
@options.current_option
@options.selected_option
@options.add_read_options
@options.trusted_option
@options.report_option
@options.json_option
@report_errors()
def run_monitor(
    rule_file: Path,
    file: Path,
    read_options: ReadOptions,
    trusted: tuple[str, ...],
    report: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Check whether a saved rule still meets its requirements on new rows.

    RULE is a file from `fairopt solve` or rule.save. FILE is a CSV, TSV, Parquet or xlsx table. The
    exit code is 5 if a requirement is broken beyond sampling error, and otherwise 6 if one could
    not be measured.

    \b
    Example:
      fairopt monitor rule.json this_month.csv --report monitoring.html
    """
    options.validate_output_paths([rule_file, file], [report])
    rule = fo.load(rule_file, trusted=trusted)
    if not isinstance(rule, Rule):
        raise click.UsageError(f"{rule_file.name!r} is a lottery, which has no new rows to check.")
    monitor = rule.get_monitor()
    assert isinstance(monitor, RuleMonitor)
    baseline, label = monitor.baseline, monitor.baseline.spec.decision.get_class_label()
    known_values: dict[str, Any] = dict(rule.known_values)
    if label and label in baseline.profiles:
        known_values[label] = [each for each in baseline.profiles[label].bins if each != MISSING]
    elif label:
        known_values[label] = list(rule.actions)
    table = read_spec_table(
        baseline.spec,
        file,
        read_options,
        numbers=[settings["count"] or baseline.count, settings["weight"] or baseline.weight],
        categories=[settings["current"]],
        known_values=known_values,
        optional=monitor.list_optional_columns(rule) - {settings["count"], settings["weight"]},
    )
    settings["allow_missing"] = options.resolve_allow_missing(
        settings["allow_missing"], table.columns
    )
    checks = rule.check_requirements(table, **settings)
    assert isinstance(checks, RequirementChecks)
    if report:
        fo.write_report(checks, report, source=file.name)
    document = checks.build_document()
    click.echo(json.dumps(document, indent=2, allow_nan=False) if as_json else checks.format_text())
    verdicts = set(checks["verdict"])
    if verdicts & {BROKEN, NOT_MEASURED}:
        raise SystemExit(_BROKEN_EXIT_CODE if BROKEN in verdicts else _NOT_MEASURED_EXIT_CODE)
