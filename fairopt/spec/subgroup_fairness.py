"""Subgroup fairness: parity over all conjunctions of a bounded number of column values."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import comb

from fairopt._util.size_limits import MAX_COMBINATIONS
from fairopt.errors import SpecError
from fairopt.spec.curvature import Curvature
from fairopt.spec.group_fairness import parity
from fairopt.spec.measures import Measure
from fairopt.spec.requirements import LazyConstraint, Requirement
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import (
    Columns,
    validate_integer,
)


@register_record(
    "subgroup_parity",
    measure="measure",
    over="over",
    depth="depth",
    min_size="min_size",
    within="within",
)
@dataclass(frozen=True, eq=False, repr=False)
class SubgroupParity(LazyConstraint):
    """|measure(subgroup) - measure(population)| <= within, for all large enough subgroups."""

    measure: Measure
    over: tuple[str, ...]
    depth: int
    min_size: int
    within: float

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (self.measure.by(self.over),)

    @property
    def combinations(self) -> list[tuple[str, ...]]:
        return [
            columns
            for size in range(1, self.depth + 1)
            for columns in combinations(self.over, size)
        ]

    def relax_by(self, amount: float) -> Requirement:
        return replace(self, within=self.within + amount)

    def __repr__(self) -> str:
        return f"subgroup parity of {self.measure} over {' and '.join(self.over)}"


def subgroup_parity(
    measure: Measure, over: Columns, depth: int = 2, within: float = 0, min_size: int = 30
) -> SubgroupParity:
    """Require every large enough subgroup to be close to the whole population.

    |m(S) - m(population)| <= within for each subgroup S of at least `min_size` people. A subgroup
    fixes the values of up to `depth` of the columns in `over`.

    Parameters
    ----------
    measure : Measure
        The ungrouped linear measure m: a rate or a mean.
    over : str or list of str
        The columns that define the subgroups.
    depth : int, default 2
        The maximum number of columns per subgroup.
    within : float, default 0
        The maximum absolute difference.
    min_size : int, default 30
        Smaller subgroups are unconstrained.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `measure` is a ratio or a total, or there are over 2,000 combinations of columns.

    Examples
    --------
    >>> data = pd.DataFrame({"race": list("aabb"), "sex": list("FMFM")})
    >>> requirement = fo.subgroup_parity(fo.selection_rate, ["race", "sex"], min_size=1)
    >>> fo.check(requirement, data, pd.Series([1, 0, 0, 1]))["value"].tolist()
    [0.5]
    """
    overall_parity = parity(measure, over, within=within, against="overall")
    if measure.curvature is not Curvature.LINEAR:
        raise SpecError(f"subgroup parity needs a linear measure, and {measure} is a ratio.")
    depth = min(validate_integer(depth, "depth=", low=1), len(overall_parity.by))
    combination_count = sum(comb(len(overall_parity.by), size) for size in range(1, depth + 1))
    if combination_count > MAX_COMBINATIONS:
        raise SpecError(
            f"{len(overall_parity.by)} columns at depth {depth} make {combination_count:,} "
            f"combinations, past the limit of {MAX_COMBINATIONS:,}. Lower depth=, or use fewer "
            "columns."
        )
    return SubgroupParity(
        measure,
        overall_parity.by,
        depth,
        validate_integer(min_size, "min_size="),
        overall_parity.within,
    )
