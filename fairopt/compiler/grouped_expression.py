"""Expressions with a value in each group."""

from dataclasses import dataclass, replace

from fairopt._util.arrays import Bools, Floats, Ints, compute_group_maxima
from fairopt.data.dataset import Grouping
from fairopt.errors import DataError
from fairopt.solvers.affine import Affine


class UndefinedMeasureError(DataError):
    """A measure or requirement is undefined in every group of the dataset."""


@dataclass(frozen=True, eq=False)
class GroupedExpression:
    """The value of a measure in each group.

    Tolerances are relative to `scale`, the typical magnitude. If `denominator` is set, the measure
    is `value / denominator`.
    """

    groups: Grouping
    value: Affine
    defined: Bools
    scale: Floats
    denominator: Affine | None = None

    def select_entries(self, index: Ints | Bools) -> GroupedExpression:
        """Return the entries at `index`. They are no longer aligned with `groups`."""
        denominator = None if self.denominator is None else self.denominator[index]
        return GroupedExpression(
            self.groups, self.value[index], self.defined[index], self.scale[index], denominator
        )

    def broadcast_to(self, finer: Grouping) -> GroupedExpression:
        if finer is self.groups:
            return self
        return replace(self.select_entries(finer.map_to_coarser(self.groups)), groups=finer)


@dataclass(frozen=True, eq=False)
class ParityComparison:
    """The groups of `expression` that a parity compares, and the stratum of each.

    `overall` has the reference value of each stratum, if the parity is against the overall value.
    """

    expression: GroupedExpression
    group_indices: Ints
    stratum_codes: Ints
    stratum_count: int
    overall: GroupedExpression | None

    @property
    def value(self) -> Affine:
        return self.expression.value[self.group_indices]

    @property
    def scale(self) -> Floats:
        return compute_group_maxima(
            self.stratum_codes, self.expression.scale[self.group_indices], self.stratum_count
        )
