"""Individual fairness: a Lipschitz condition on the action distributions of all row pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fairopt.errors import SpecError
from fairopt.spec.measures import Measure, format_argument
from fairopt.spec.requirements import LazyConstraint, Requirement
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import (
    Columns,
    validate_actions,
    validate_column_names,
    validate_finite,
)


@register_record("distance", features="features", metric="metric", scale="scale")
@dataclass(frozen=True, eq=False, repr=False)
class Distance(Measure):
    """`scale` times `metric` on `features`. As a measure, it only declares required columns."""

    features: tuple[str, ...]
    metric: str | Callable[[Any, Any], float]
    scale: float

    def __repr__(self) -> str:
        return f"distance on {format_argument(self.features)}"


@register_record("lipschitz", distance="distance", actions="actions", slack="slack")
@dataclass(frozen=True, eq=False, repr=False)
class LipschitzConstraint(LazyConstraint):
    """TV(p_x, p_y) <= distance(x, y) + slack for all rows x and y, on `actions` if given."""

    distance: Distance
    actions: tuple[object, ...] | None
    slack: float = 0.0

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (self.distance,)

    def relax_by(self, amount: float) -> Requirement:
        return replace(self, slack=self.slack + amount)

    def __repr__(self) -> str:
        task = "" if self.actions is None else f" for {format_argument(self.actions)}"
        return f"individual fairness{task} on {' and '.join(self.distance.features)}"


def individual_fairness(
    features: Columns,
    metric: str | Callable[[Any, Any], float] = "euclidean",
    scale: float = 1,
    *,
    task: object = None,
    slack: float = 0,
) -> Requirement:
    """Require similar rows to have similar action distributions (a Lipschitz condition).

    TV(p_x, p_y) <= scale * metric(x, y) + slack for all rows x and y, where TV is the total
    variation distance. In a `SingleSlot`, the bound applies to each task's probability.

    Parameters
    ----------
    features : str or list of str
        The numeric columns that the metric reads.
    metric : str or callable, default "euclidean"
        A metric name of `scipy.spatial.distance.cdist`, or a function of two feature vectors.
    scale : float, default 1
        The Lipschitz constant. A pair at a scaled distance of 1 or more is unconstrained.
    task : hashable or list, optional
        The tasks of a `SingleSlot` to constrain. By default, all.
    slack : float, default 0
        An additive tolerance for every pair.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `features` is empty, `metric` is neither a string nor callable, or `scale` or `slack` is
        negative.

    Examples
    --------
    >>> data = pd.DataFrame({"income": [10, 11, 30]})
    >>> requirement = fo.individual_fairness("income", scale=0.1)
    >>> fo.check(requirement, data, pd.Series([0, 0.1, 1]))["holds"].tolist()
    [True]
    >>> fo.check(requirement, data, pd.Series([0, 0.5, 1]))["holds"].tolist()
    [False]
    """
    names = validate_column_names(features, "features=")
    if not names:
        raise SpecError("features= needs at least one numeric column to measure distance on.")
    if not (isinstance(metric, str) or callable(metric)):
        raise SpecError(f'metric= is a name such as "euclidean", or a function, not {metric!r}.')
    if callable(metric) and isinstance(features, set | frozenset):
        raise SpecError("metric= reads features= by position, and a set has no order. Give a list.")
    distance = Distance(names, metric, validate_finite(scale, "scale=", low=0))
    actions = None if task is None else validate_actions(task)
    return LipschitzConstraint(distance, actions, validate_finite(slack, "slack=", low=0))
