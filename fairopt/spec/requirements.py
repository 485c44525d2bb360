"""The requirement types.

Those that the operators of `Measure` construct are defined with it, in `measures`.
"""

from dataclasses import dataclass, replace
from typing import Literal

from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec.constraints import AllOf, BoundConstraint, ExPostConstraint, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.measures import Measure
from fairopt.spec.serialization import register_record
from fairopt.spec.standard_measures import miscalibration, selection_rate

__all__ = [
    "Against",
    "AllOf",
    "BoundConstraint",
    "Calibration",
    "ExPostConstraint",
    "LazyConstraint",
    "Parity",
    "Quota",
    "Requirement",
]


@register_record(
    "quota",
    measure="measure",
    low="low",
    high="high",
    in_expectation="in_expectation",
    column="column",
    value="value",
    repair_bounds="repair_bounds",
)
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Quota(BoundConstraint):
    """A bound on the number of selected rows that have `value` in `column`.

    `repair_bounds` holds the minimum `low` and the maximum `high` that a repair may propose.
    """

    column: str
    value: object
    repair_bounds: tuple[float | None, float | None]


Against = Literal["each_other", "overall"]


@register_record(
    "parity",
    measure="measure",
    by="by",
    given="given",
    within="within",
    ratio="ratio",
    against="against",
    for_each_task="for_each_task",
)
@dataclass(frozen=True, eq=False, repr=False)
class Parity(Requirement):
    """Approximate equality of `measure` across the groups of `by`, in each stratum of `given`.

    The constraint is min >= ratio * max if `ratio` is set, and max - min <= within otherwise.
    `for_each_task` repeats it for every task, class or output threshold of the decision.
    """

    measure: Measure
    by: tuple[str, ...]
    given: tuple[str, ...]
    within: float
    ratio: float | None
    against: Against
    for_each_task: bool = False

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (self.measure.by([*self.given, *self.by]),)

    @property
    def is_ratio(self) -> bool:
        return self.ratio is not None or self.measure.curvature is Curvature.RATIO

    def relax_by(self, amount: float) -> Requirement:
        if self.ratio is None:
            return replace(self, within=self.within + amount)
        return replace(self, ratio=max(0.0, self.ratio - amount))

    def format_title(self, subject: str) -> str:
        text = f"{subject} by {' and '.join(self.by)}"
        if self.given:
            text += f" given {' and '.join(self.given)}"
        return text + (" against overall" if self.against == "overall" else "")

    def __repr__(self) -> str:
        return self.format_title(f"parity of {self.measure}")


@register_record("calibration", by="by", within="within", as_test="as_test")
@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Requirement):
    """|E[label | output = c, group = a] - c| <= within, for every output c and group a.

    With `as_test`, the conditional means of the groups must instead be within `within` of each
    other. That set is not convex, so it is enforced by the stricter calibration to `within / 2`.
    """

    by: tuple[str, ...]
    within: float
    as_test: bool

    @property
    def measures(self) -> tuple[Measure, ...]:
        return miscalibration.by(self.by), selection_rate.by(self.by)

    @property
    def is_ratio(self) -> bool:
        return True

    def relax_by(self, amount: float) -> Requirement:
        return replace(self, within=self.within + amount)

    def __repr__(self) -> str:
        return f"{'test fairness' if self.as_test else 'calibration'} by {' and '.join(self.by)}"


class LazyConstraint(Requirement):
    """A requirement with too many rows to enumerate. Violated rows are added during the solve."""

    @property
    def is_ratio(self) -> bool:
        return True  # the active rows depend on the limit, so it is relaxed by bisection

    def make_ex_post(self) -> Requirement:
        raise SpecError(
            t"{self} can hold on average or with {Parameter('randomize', False)}, but not always()."
        )
