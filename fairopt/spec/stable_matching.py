"""`StableMatching`: no agent and item would both rather be assigned to each other."""

from dataclasses import dataclass

from fairopt.spec.constraints import DrawConstraint
from fairopt.spec.measures import Measure
from fairopt.spec.serialization import register_record
from fairopt.spec.standard_measures import total
from fairopt.spec.validation import validate_column_name


@register_record("stable_matching", priority="priority")
@dataclass(frozen=True, eq=False, repr=False)
class StableMatching(DrawConstraint):
    """Require that no pair blocks, in every draw of an `Assignment`.

    An unassigned pair blocks if the agent prefers the item, and the item has a free seat or holds
    an agent of strictly lower priority. An agent prefers an item if it holds a strictly worse one,
    or has spare capacity and values the item above 0. With ties, this is weak stability.

    Parameters
    ----------
    priority : str
        The column of the agent's priority at the item. A larger number is a higher priority.

    Raises
    ------
    SpecError
        If `priority` is not a column name.

    Examples
    --------
    >>> rows = [("Ada", "x", 1, 60), ("Ben", "x", 1, 80), ("Ben", "y", 2, 80)]
    >>> pairs = pd.DataFrame(rows, columns=["pupil", "school", "rank", "grade"])
    >>> decision = fo.Assignment("pupil", "school", rank="rank", capacity=(0, 1))
    >>> spec = fo.Spec(decision, maximize=fo.count(), require=fo.StableMatching(priority="grade"))
    >>> fo.solve(spec, pairs).draw(seed=1)[True].tolist()
    [0, 1, 0]
    """

    priority: str

    def __post_init__(self) -> None:
        validate_column_name(self.priority, "priority=")

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (total(self.priority),)

    def describe_meaning(self) -> str:
        return (
            "no agent prefers an item that has a free seat or holds someone of lower "
            f"{self.priority!r}"
        )

    def __repr__(self) -> str:
        return f"stable matching by {self.priority}"
