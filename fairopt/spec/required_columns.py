"""The columns that a spec reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from fairopt.spec.atoms import LinearStatistic
from fairopt.spec.individual_fairness import Distance
from fairopt.spec.measures import GroupBy, Measure
from fairopt.spec.proxy_groups import find_proxy_axis
from fairopt.spec.standard_measures import LOSSES


@dataclass(frozen=True)
class RequiredColumns:
    """Columns by type. A learner's `features` may have any type. A column may be in several."""

    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    features: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.categories, *self.numbers, *self.features]))


_NO_COLUMNS = RequiredColumns()


class _ReadsColumns(Protocol):
    def get_required_columns(self) -> RequiredColumns: ...


def collect_required_columns(
    decision: _ReadsColumns, measures: Iterable[Measure]
) -> RequiredColumns:
    """Return the columns that `decision` and `measures` read."""
    return collect_measure_columns(measures, decision.get_required_columns())


def collect_measure_columns(
    measures: Iterable[Measure], required: RequiredColumns = _NO_COLUMNS
) -> RequiredColumns:
    """Return `required`, extended by the columns that `measures` read."""
    numbers: list[object] = list(required.numbers)
    categories = list(required.categories)
    for measure in measures:
        categories += measure.get_group_columns()
        for node in measure.iterate_nodes():
            if isinstance(node, LinearStatistic):
                numbers += [term.column for term in node.terms]
            elif isinstance(node, GroupBy) and (axis := find_proxy_axis(node.columns)):
                numbers += axis.columns
            elif isinstance(node, Distance):
                numbers += node.features
    return RequiredColumns(
        tuple(dict.fromkeys(name for name in numbers if isinstance(name, str))),
        tuple(dict.fromkeys(categories)),
        required.features,
    )


def has_proxy_groups(measures: Iterable[Measure]) -> bool:
    """Return whether any of `measures` groups by a `ProxyGroups`."""
    nodes = (node for measure in measures for node in measure.iterate_nodes())
    return any(isinstance(node, GroupBy) and find_proxy_axis(node.columns) for node in nodes)


def find_losses(measures: Iterable[Measure]) -> list[LinearStatistic]:
    """Return the regression losses in `measures`, in order."""
    nodes = (node for measure in measures for node in measure.iterate_nodes())
    return [node for node in nodes if isinstance(node, LinearStatistic) and node.name in LOSSES]
