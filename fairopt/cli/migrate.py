"""`fairopt migrate`: convert a file of an earlier release to the current format."""

from pathlib import Path

import click

import fairopt as fo
from fairopt.cli import options
from fairopt.cli.error_handling import report_errors
lazy from fairopt.sklearn.migration import migrate_pickle


@click.command("migrate", cls=options.Command)
@click.argument("input_path", metavar="OLD", type=options.INPUT_PATH)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="NEW",
    help="The file to write.",
)
@click.option(
    "--trusted",
    multiple=True,
    metavar="TYPE",
    help="A type in a saved rule's models that loading may import and run. Repeatable.",
)
@report_errors()
def run_migrate(input_path: Path, output: Path, trusted: tuple[str, ...]) -> None:
    """Convert a pickled estimator or a saved rule of an earlier release.

    OLD is a pickle or joblib file, or a JSON file from `save`. It is never overwritten.
    Converting a pickle runs the pickle, which can execute any code: give only files that you trust.

    \b
    Example:
      fairopt migrate model.pkl -o model-new.pkl
    """
    options.validate_output_paths([input_path], [output])
    if _is_json_file(input_path):
        fo.load(input_path, trusted=trusted).save(output)
    else:
        click.echo(f"Converting {input_path.name!r} runs the pickle.", err=True)
        migrate_pickle(input_path, output)
    click.echo(f"Wrote {str(output)!r}.")


def _is_json_file(path: Path) -> bool:
    """Return whether `path` has a .json extension or starts with '{', and so is never unpickled."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" or file.read(1) == b"{"
