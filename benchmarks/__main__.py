"""Run benchmark suites and print their results as Markdown: `python -m benchmarks [suite ...]`."""

import importlib
import pkgutil
import sys

import click

import benchmarks
from benchmarks import harness

MODULES = {module.name for module in pkgutil.iter_modules(benchmarks.__path__)}
EXPERIMENTS = {"division_grid", "fair_regression", "held_out_gaps", "information_penalty"}
SUITES = sorted(
    MODULES - EXPERIMENTS - {"__main__", "common", "datasets", "division_models", "harness"}
)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--only", default="", help="Run only the cases whose title contains this text.")
@click.option("--scale", default=1.0, help="Multiply large inputs by this; targets assume 1.")
@click.option(
    "--repeats", default=5, type=click.IntRange(1), help="Timed runs of each implementation."
)
@click.option("--memory/--no-memory", default=True, help="Also measure peak memory.")
def main(suites: tuple[str, ...], only: str, scale: float, repeats: int, memory: bool) -> None:
    """Run the SUITES, or all of them. The exit status is 1 if a target is missed."""
    all_met = True
    for name in suites or SUITES:
        suite = importlib.import_module(f"benchmarks.{name}")
        click.echo(f"## {name}\n\n{harness.describe_machine(suite.PACKAGES)}\n")
        for case in suite.generate_cases(scale):
            if only.lower() in case.title.lower():
                results = harness.measure_case(case, repeats, memory)
                verdicts = dict(filter(None, (target(results) for target in case.targets)))
                all_met &= all(verdicts.values())
                click.echo(harness.format_report(case.title, results, verdicts))
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
