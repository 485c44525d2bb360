"""Determines which rows each measure leaves out for a missing value, and whether it may."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fairopt._util.arrays import Bools
from fairopt._util.formatting import format_number, join_phrases, suggest_name
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.linear_form import Scope
from fairopt.data.column_validation import get_column, raise_if_undeclared_missing
from fairopt.data.dataframe_adapters import get_column_names
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError
from fairopt.spec.atoms import ActionSelector, LinearStatistic, OutputTransform, Term
from fairopt.spec.measures import Filter, GroupBy, Measure
from fairopt.spec.proxy_groups import expand_proxy_axis
from fairopt.spec.standard_measures import LOSSES
from fairopt.spec.validation import Columns, validate_column_names

_PARAMETER = Parameter("allow_missing")
_GLOBAL_SCOPE = Scope()


def validate_allow_missing(allow_missing: Columns | None, data: object) -> tuple[str, ...]:
    """Return the names in `allow_missing`, each of which must be a column of `data`."""
    names = validate_column_names(allow_missing, _PARAMETER)
    if names and (columns := get_column_names(data)):
        for name in names:
            if name not in columns:
                raise DataError(
                    t"{_PARAMETER} names {name!r}, but the data have no such column."
                    t"{suggest_name(name, columns)}"
                )
    return names


def list_atom_columns(atom: LinearStatistic, label: str | None) -> list[str]:
    """Return the numeric columns that `atom` reads, and `label` if it depends on the outcome."""
    columns = [term.column for term in atom.terms if isinstance(term.column, str)]
    reads_label = atom.per not in (None, ActionSelector.ANY) or any(map(_reads_label, atom.terms))
    return [*columns, label] if reads_label and label is not None else columns


def _reads_label(term: Term) -> bool:
    if isinstance(term.column, OutputTransform) and term.column.kind in (*LOSSES, "residual"):
        return True
    return term.label is not ActionSelector.ANY


def _iterate_leaf_scopes(
    measure: Measure, label: str | None, scope: Scope = _GLOBAL_SCOPE
) -> Iterator[Scope]:
    """Yield each leaf's conditions, with every column that it reads in `required`."""
    if isinstance(measure, Filter):
        scope = scope.add_conditions(measure.conditions)
        scope = scope.add_required([name for name, _ in measure.conditions])
    elif isinstance(measure, GroupBy):
        scope = scope.add_required(expand_proxy_axis(measure.columns))
    elif isinstance(measure, LinearStatistic):
        scope = scope.add_required(list_atom_columns(measure, label))
    if not measure.children:
        yield scope.add_required(measure.get_group_columns())
    for child in measure.children:
        yield from _iterate_leaf_scopes(child, label, scope)


def match_covered_patterns(dataset: Dataset, measure: Measure, label: str | None) -> Bools:
    """Return the mask of the patterns that any leaf of `measure` counts."""
    masks = [scope.match_patterns(dataset) for scope in _iterate_leaf_scopes(measure, label)]
    is_covered: Bools = np.logical_or.reduce(masks)
    return is_covered


def _match_candidates(dataset: Dataset, scope: Scope) -> Bools:
    """Mask the patterns that no condition of `scope` excludes by a value that they have."""
    is_candidate = np.ones(dataset.pattern_count, dtype=bool)
    for name, values in scope.conditions:
        is_candidate &= dataset.match_conditions(((name, values),)) | ~dataset.match_complete(
            [name]
        )
    return is_candidate


def require_complete(
    dataset: Dataset, names: Iterable[str], is_needed: Bools | bool = True
) -> None:
    """Raise `DataError` if a needed pattern lacks one of `names` outside `allow_missing`."""
    for name in names:
        if name in dataset.missing and name not in dataset.allow_missing:
            rows = (dataset.missing[name] & is_needed)[dataset.pattern_codes]
            raise_if_undeclared_missing(get_column(dataset.frame, name), rows)


def require_measure_values(
    dataset: Dataset, measures: Sequence[Measure], label: str | None
) -> None:
    """Raise `DataError` if one of `measures` would leave out a row without `allow_missing`."""
    for measure in measures if dataset.missing else ():
        for scope in _iterate_leaf_scopes(measure, label):
            allowed = [name for name in scope.required if name in dataset.allow_missing]
            is_needed = _match_candidates(dataset, scope) & dataset.match_complete(allowed)
            require_complete(dataset, scope.required, is_needed)


def count_excluded_samples(
    dataset: Dataset, measures: Sequence[Measure], label: str | None
) -> float:
    """Return the number of samples that any of `measures` leaves out for a missing value."""
    if not dataset.missing:
        return 0.0
    is_excluded = np.zeros(dataset.pattern_count, dtype=bool)
    for measure in measures:
        for scope in _iterate_leaf_scopes(measure, label):
            is_excluded |= _match_candidates(dataset, scope) & ~dataset.match_complete(
                scope.required
            )
    return float(dataset.sample_counts @ is_excluded)


def describe_missing_values(dataset: Dataset) -> list[Note]:
    """Return a note with the number of samples that lack each column, if any do."""
    if not dataset.missing:
        return []
    missing_counts, sample_count = dataset.count_missing(), dataset.sample_counts.sum()
    counts = join_phrases(f"{name!r} for {format_number(n)}" for name, n in missing_counts.items())
    text = (
        f"Values are missing in {counts} of {format_number(sample_count)} people. A measure that "
        "reads such a column leaves those people out, and every other measure counts them."
    )
    return [Note("missing_values", text)]
