"""Atoms: the leaves of a measure's expression tree."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto

from fairopt.errors import SpecError
from fairopt.spec.curvature import Curvature
from fairopt.spec.measures import PERSON as PERSON
from fairopt.spec.measures import Filter, Measure, Named, WithPositiveActions, format_argument
from fairopt.spec.proxy_groups import find_proxy_axis
from fairopt.spec.serialization import register_constants, register_record

# The row identifier column that a division adds to its data.
AGENT = "agent"
# The column of integer ranks that an assignment adds to its data.
RANK = "<rank>"


@register_constants(
    any="ANY",
    positive="POSITIVE",
    negative="NEGATIVE",
    same="SAME",
    different="DIFFERENT",
    valued="VALUED",
    exposed="EXPOSED",
    relevance="RELEVANCE",
    ideal_share="IDEAL_SHARE",
    list_share="LIST_SHARE",
)
class ActionSelector(Enum):
    """A symbolic set of actions or labels, resolved when the spec is bound to data."""

    ANY = auto()
    POSITIVE = auto()
    NEGATIVE = auto()
    SAME = auto()  # the label that equals the action
    DIFFERENT = auto()  # every other label
    VALUED = auto()  # every action, weighted by its value
    EXPOSED = auto()  # every position of a ranking, weighted by its exposure
    # Denominators of a ranking, in which a row counts by:
    RELEVANCE = auto()  # its relevance
    IDEAL_SHARE = auto()  # its share of its list's ideal DCG
    LIST_SHARE = auto()  # one over the size of its list


@register_record("output_transform", kind="kind", threshold="threshold")
@dataclass(frozen=True)
class OutputTransform:
    """A function of a regression's output, such as a loss, used as a `Term.column`."""

    kind: str
    threshold: float = 0.0


@register_record("term", action="action", label="label", factor="factor", column="column")
@dataclass(frozen=True)
class Term:
    """The sum of factor * column * P(action) over the rows whose label matches `label`."""

    action: ActionSelector | tuple[object, ...]
    label: ActionSelector | tuple[object, ...] = ActionSelector.ANY
    factor: float = 1.0
    column: Hashable | None = None


@register_record("linear_statistic", name="name", terms="terms", per="per")
@dataclass(frozen=True, eq=False, repr=False)
class LinearStatistic(Measure):
    """The sum of `terms`, divided by the weight of the rows with label `per` unless it is None."""

    name: str
    terms: tuple[Term, ...]
    per: ActionSelector | None = ActionSelector.ANY

    @property
    def selectors(self) -> set[object]:
        return {selector for term in self.terms for selector in (term.action, term.label)}

    @property
    def depends_on_positive_actions(self) -> bool:
        return bool(
            self.selectors
            & {ActionSelector.POSITIVE, ActionSelector.NEGATIVE, ActionSelector.VALUED}
        )

    def __repr__(self) -> str:
        return self.name


@register_record(
    "per_entity", name="name", axis="axis", curvature="declared_curvature", fraction="fraction"
)
@dataclass(frozen=True, eq=False, repr=False)
class PerEntityMeasure(Measure):
    """One value per agent or person. The decision's problem computes it from `name`."""

    name: str
    axis: str
    declared_curvature: Curvature = Curvature.LINEAR
    fraction: float = 1.0

    @property
    def curvature(self) -> Curvature:
        return self.declared_curvature

    @property
    def axes(self) -> tuple[str, ...]:
        return (self.axis,)

    def __repr__(self) -> str:
        return self.name


@register_record(
    "ratio", name="name", numerator="numerator", denominator="denominator", is_share="is_proportion"
)
@dataclass(frozen=True, eq=False, repr=False)
class RatioMeasure(Measure):
    """A linear-fractional measure: both expected counts depend on the rule."""

    name: str
    numerator: LinearStatistic
    denominator: LinearStatistic
    is_proportion: bool = True  # whether the numerator counts a subset of the denominator

    @property
    def children(self) -> tuple[Measure, ...]:
        return (self.numerator, self.denominator)

    @property
    def curvature(self) -> Curvature:
        return Curvature.RATIO

    def __repr__(self) -> str:
        return self.name


@register_record(
    "divergence", kind="kind", by_columns="by_columns", given="given", is_widened="is_worst_case"
)
@dataclass(frozen=True, eq=False, repr=False)
class Divergence(Measure):
    """A divergence between the groups' action distributions, within the strata of `given`."""

    kind: str
    by_columns: tuple[str, ...]
    given: tuple[str, ...]
    is_worst_case: bool = False  # whether to take the maximum over the confidence region

    def __post_init__(self) -> None:
        self.reject_proxy_groups(self.by_columns)

    def reject_proxy_groups(self, columns: tuple[str, ...]) -> None:
        if find_proxy_axis(columns):
            raise SpecError(
                f"{self.kind} cannot be estimated for ProxyGroups, because least squares can give "
                "a negative rate. Use a parity, such as fo.demographic_parity."
            )

    @property
    def curvature(self) -> Curvature:
        return Curvature.OTHER if self.kind == "distance_from_group_rule" else Curvature.CONVEX

    def get_group_columns(self) -> tuple[str, ...]:
        return (*self.given, *self.by_columns)

    def __repr__(self) -> str:
        given = f", given={format_argument(self.given)}" if self.given else ""
        return f"{self.kind}({format_argument(self.by_columns)}{given})"


def find_ratio_measure(measure: Measure) -> RatioMeasure | None:
    """Return the `RatioMeasure` under any `.named`, `.where` and `.of`, or None."""
    while isinstance(measure, Named | Filter | WithPositiveActions):
        measure = measure.inner
    return measure if isinstance(measure, RatioMeasure) else None
