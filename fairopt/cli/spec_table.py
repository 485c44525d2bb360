"""Reads the columns of a file that a spec needs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fairopt._util.formatting import normalize_key
from fairopt.io.read_options import ReadOptions
from fairopt.io.table_loading import CustomTableLayout, build_unique_index
from fairopt.io.table_reader import TableReader
from fairopt.io.type_coercion import read_for_spec
from fairopt.spec.measures import Filter, GroupLimitedMeasure
from fairopt.spec.required_columns import RequiredColumns, collect_required_columns
from fairopt.spec.spec import Spec


def read_spec_table(
    spec: Spec,
    file: Path,
    read_options: ReadOptions,
    *,
    numbers: Iterable[str | None],
    categories: Iterable[str | None],
    id: str | None = None,
    known_values: Mapping[str, Iterable[object]] = frozendict(),
    optional: Collection[str | None] = (),
) -> pd.DataFrame:
    """Also read `numbers` and `categories`. The file may lack the columns in `optional`."""
    if isinstance(spec.decision, CustomTableLayout):
        return spec.decision.read_input_file(file, read_options)
    spec_values = {name: list(values) for name, values in known_values.items()}
    for node in (node for measure in spec.measures for node in measure.iterate_nodes()):
        for name, values in node.conditions if isinstance(node, Filter) else ():
            spec_values.setdefault(name, []).extend(values)
        for name, value in (
            node.iterate_key_values() if isinstance(node, GroupLimitedMeasure) else ()
        ):
            spec_values.setdefault(name, []).append(value)
    required = collect_required_columns(spec.decision, spec.measures)
    by_role = [
        (*required.numbers, *numbers),
        (*required.categories, *categories),
        required.features,
    ]
    absent: set[str | None] = {None}
    if optional:
        mandatory = [name for names in by_role for name in names if name and name not in optional]
        header = TableReader(file, mandatory, replace(read_options, notify=lambda _: None)).header
        keys = set(map(normalize_key, header.names))
        absent |= {name for name in optional if normalize_key(name) not in keys}
    present = (tuple(name for name in names if name and name not in absent) for names in by_role)
    table = read_for_spec(file, RequiredColumns(*present), spec_values, id, read_options)
    return table if id is None else table.set_axis(build_unique_index(table[id]))
