"""The `fairopt` command and its subcommands."""

import atexit
import gc
import io
import sys

import click

from fairopt.cli.assign import run_assign
from fairopt.cli.audit import run_audit
from fairopt.cli.compare import run_compare
from fairopt.cli.decide import run_decide
from fairopt.cli.divide import run_divide
from fairopt.cli.migrate import run_migrate
from fairopt.cli.monitor import run_monitor
from fairopt.cli.select import run_select
from fairopt.cli.solve import run_solve


@click.group(
    commands=[
        run_assign,
        run_audit,
        run_compare,
        run_decide,
        run_divide,
        run_migrate,
        run_monitor,
        run_select,
        run_solve,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="fairopt")
def main() -> None:
    """Find the provably best decision rule under fairness requirements."""
    atexit.register(gc.freeze)  # skip the final garbage collection, which takes 0.1 s
    if isinstance(sys.stdout, io.TextIOWrapper):  # the encoding may lack characters in the data
        sys.stdout.reconfigure(errors="backslashreplace")
