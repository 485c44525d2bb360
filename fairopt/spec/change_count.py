"""The `ChangeCount` measure."""

from dataclasses import dataclass

from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.measures import Measure
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import validate_column_name

other_action_count = LinearStatistic("changes", (Term(ActionSelector.NEGATIVE),), per=None)
"""The number of rows whose action is not the positive one."""


@register_record("change_count", column="column")
@dataclass(frozen=True, eq=False, repr=False)
class ChangeCount(Measure):
    """The number of rows that get another action than the one that `column` holds.

    It is linear. Under a randomized rule it is the expected number, and in a selection or an
    assignment a limit on it holds in every draw. Moving one agent of an assignment to another item
    changes two rows.

    Parameters
    ----------
    column : str
        The column of previous actions. With two actions it may hold True and False, or 1 and 0.

    Raises
    ------
    SpecError
        If the decision is a `Division`, whose rows have no single action.
    DataError
        If the column has a missing value, or one that is not an action.

    Examples
    --------
    >>> pool = pd.DataFrame({"merit": [5, 9, 7], "old": [True, False, False]})
    >>> objectives = [-fo.ChangeCount("old"), fo.total_value]
    >>> fo.solve(fo.Spec(fo.Selection(2, "merit"), maximize=objectives), pool).objectives
    [-1.0, 14.0]
    """

    column: str

    def __post_init__(self) -> None:
        validate_column_name(self.column, "ChangeCount")

    @property
    def children(self) -> tuple[Measure, ...]:
        return (other_action_count,)

    @property
    def depends_on_positive_actions(self) -> bool:
        return False

    def get_group_columns(self) -> tuple[str, ...]:
        return (self.column,)

    def __repr__(self) -> str:
        return f"ChangeCount({self.column!r})"
