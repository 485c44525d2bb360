"""The --proxy option, which gives groups as columns of probabilities."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

import fairopt as fo


def _parse_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        group, separator, column = (part.strip() for part in pair.partition("="))
        if not (group and separator and column) or group in columns:
            raise click.BadParameter(
                f"{pair!r} must be GROUP=COLUMN, as in black=p_black, with each group named once."
            )
        columns[group] = column
    return columns


proxy_option = click.option(
    "--proxy",
    multiple=True,
    metavar="GROUP=COLUMN",
    callback=_parse_pairs,
    help="An estimated group and its probability column, in place of --by. Repeat for each group.",
)


def combine_groups(by: Sequence[str], proxy: Mapping[str, str]) -> list[Any]:
    """Return the `by=` argument for the options --by and --proxy, one of which is required."""
    if not by and not proxy:
        raise click.UsageError("Missing option '--by' (or '--proxy').")
    return [fo.ProxyGroups(proxy), *by] if proxy else list(by)
