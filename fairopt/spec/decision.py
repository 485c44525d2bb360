"""The `Decision` protocol: what is decided for each row, and what the rule may read."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

from fairopt.spec.default_definitions import build_information_limit, build_selection_definitions
from fairopt.spec.individual_fairness import Distance
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.requirements import Requirement
from fairopt.spec.validation import Columns

NO_TASK = "none"


@dataclass(frozen=True)
class BindOptions:
    """What a decision needs to know, besides the data, to create its problem.

    Attributes
    ----------
    measures
        The measures that will be compiled or evaluated.
    count, weight
        The columns of counts and of sampling weights.
    is_solving
        Whether a rule will be searched for, so that a learner needs its holdout split.
    actions, policy_columns
        The actions of an existing rule that is to be evaluated, and its categorical columns.
    given_actions
        The column names of probabilities that come from another source.
    share
        The share of all people that the data are. Totals are scaled up by its reciprocal.
    is_subsample
        Whether the data are part of a table whose cell sizes were already accepted.
    allow_missing
        The columns in which the user accepts missing values.
    nullable
        The columns whose missing values are validated per measure, after the data are bound.
    """

    measures: Sequence[Measure] = ()
    count: str | None = None
    weight: str | None = None
    is_solving: bool = False
    actions: tuple[Any, ...] | None = None
    policy_columns: tuple[str, ...] = ()
    given_actions: tuple[Any, ...] | None = None
    share: float = 1.0
    is_subsample: bool = False
    allow_missing: tuple[str, ...] = ()
    nullable: tuple[str, ...] = ()

    def get_group_columns(self) -> list[str]:
        columns = (name for measure in self.measures for name in measure.get_group_columns())
        return [*self.policy_columns, *columns]


@runtime_checkable
class Decision(Protocol):
    """An immutable description of a decision. It holds no data.

    A subclass implements `get_required_columns` and `bind_data`. The other members have defaults.
    """

    is_joint_draw: ClassVar[bool] = False
    """Whether one draw decides for all rows, rather than one draw for each."""
    has_one_action_per_row: ClassVar[bool] = True
    reads_amounts: ClassVar[bool] = False
    """Whether the rule reads the numeric columns of measures, and validates them itself."""
    ranks_lists: ClassVar[bool] = False
    """Whether a rule orders lists of rows, so that rows are neither decided nor sampled alone."""
    row_noun: ClassVar[str] = "people"
    """The plural noun for input rows in summaries and reports."""
    sample_noun: ClassVar[str] = "people"
    """The plural noun for independent samples in summaries and reports."""

    @abstractmethod
    def get_required_columns(self) -> RequiredColumns:
        """Return the columns that the decision itself reads."""

    @abstractmethod
    def bind_data(self, data: object, options: BindOptions) -> Any:
        """Return the `Problem` of this decision on `data`."""

    def get_default_definitions(
        self, by: Columns | None, within: float | None, favourable: Hashable | None
    ) -> Mapping[str, Requirement]:
        """Return the definitions that `compare` covers by default; none if it needs `by`."""
        return {} if by is None else build_selection_definitions(by, within, favourable)

    def get_extended_definitions(
        self, data: object, by: tuple[str, ...], within: float | None
    ) -> Mapping[str, Requirement]:
        """Return the further definitions that apply, which are slower or less often used."""
        return build_information_limit(by) if self.has_one_action_per_row else {}

    @property
    def is_deterministic(self) -> bool:
        """Whether the decision has no meaning as a lottery."""
        return False

    def get_divisible_actions(self) -> tuple[Any, ...]:
        """Return the actions of which one draw may give a row a fraction."""
        return ()

    def get_cell_columns(self) -> tuple[str, ...]:
        """Return the categorical columns whose values a rule must have been solved for."""
        return tuple(
            c for c in self.get_required_columns().categories if c != self.get_class_label()
        )

    def get_cluster_column(self) -> str | None:
        """Return the column whose rows a split into folds must keep together, if there is one."""
        return None

    def get_class_label(self) -> str | None:
        """Return the column of the true class, if the actions predict one."""
        return None

    def get_label(self) -> str | None:
        """Return the column of observed outcomes, whether they are classes or numbers."""
        return self.get_class_label()

    def get_binary_score(self) -> str | None:
        """Return the score column if the rule is a threshold on it, as lazy tables require."""
        return None

    def validate_usage(self, objective: Measure, measures: Sequence[Measure]) -> None:
        """Raise `SpecError` if a spec with these measures would ignore one of the settings."""
        return


def list_distances(measures: Sequence[Measure]) -> list[Distance]:
    """Return the distinct metrics of individual fairness among `measures`."""
    return list(dict.fromkeys(measure for measure in measures if isinstance(measure, Distance)))
