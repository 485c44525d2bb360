"""The `Assignment` decision."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fairopt._util.size_limits import MAX_PAIRS
from fairopt.compiler.base_problem import require_rows
from fairopt.decisions.assignment.family import AssignmentFamily
from fairopt.decisions.assignment.parameters import AssignmentParameters
from fairopt.decisions.assignment.problem import AssignmentProblem
from fairopt.errors import SpecError, require_at_most
from fairopt.spec.allocation_arguments import require_entitlement_usage
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, list_distances
from fairopt.spec.decision_arguments import INDIVIDUAL_FAIRNESS_SCOPE
from fairopt.spec.division_criteria import build_agent_definitions
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import RequiredColumns, collect_required_columns
from fairopt.spec.validation import Columns
lazy from fairopt.compiler.proposal import Proposal
lazy from fairopt.decisions.assignment.proposal import parse_assignment
lazy from fairopt.decisions.assignment.report import AssignmentPresenter


@dataclass(frozen=True, init=False)
class Assignment(AssignmentParameters):
    """Assign agents to items. The data have a row per permitted pair, with any further columns.

    An assignment is a selection of rows, so `count`, `total`, `chance`, `.where` and `.by` apply to
    any column. `utility` is the sum of the values of an agent's pairs. With `rank`, a pair's value
    is the worst rank in the data, plus 1, less its rank. A limit is an upper bound, or a pair
    (least, most). A name that a mapping lacks has the parameter's default.

    Parameters
    ----------
    agent, item : str
        The columns that identify a pair.
    rank : str, optional
        The column of the agent's rank of the item: an integer from 1 (best). Ties are allowed.
    value : str, optional
        The column of the agent's value of the item, in place of `rank`.
    capacity : limit or mapping, default (1, 1)
        The number of items that each agent gets. With (0, 1), an agent may stay unassigned.
    item_capacity : limit or mapping, default 1
        The number of agents that each item gets.
    min_item_size : int or mapping, optional
        An item gets either no agent or at least this many.
    clashes : list of lists of items, or mapping
        Sets of items of which an agent gets at most one.
    entitlements : mapping, optional
        The agents' relative shares.

    Raises
    ------
    SpecError
        If a limit is malformed, or not exactly one of `rank` and `value` is given.

    Examples
    --------
    >>> rows = [("Ada", "x", 1), ("Ada", "y", 2), ("Ben", "x", 1), ("Ben", "z", 3)]
    >>> pairs = pd.DataFrame(rows, columns=["student", "project", "rank"])
    >>> decision = fo.Assignment("student", "project", rank="rank")
    >>> fo.solve(fo.Spec(decision, minimize=fo.total("rank")), pairs).objective
    3.0
    """

    is_joint_draw = True

    def get_required_columns(self) -> RequiredColumns:
        return RequiredColumns((self.preference_column,), (self.agent, self.item))

    def get_default_definitions(
        self, by: Columns | None, within: float | None, favourable: Hashable | None
    ) -> Mapping[str, Requirement]:
        if any(option is not None for option in (by, within, favourable)):
            return super().get_default_definitions(by, within, favourable)
        names = ["envy-free"] if self.value is None else ["proportional", "envy-free", "EF1"]
        return {name: build_agent_definitions()[name] for name in names}

    def validate_usage(self, objective: Measure, measures: Sequence[Measure]) -> None:
        if self.entitlements is not None:
            require_entitlement_usage(objective, measures)

    def create_presenter(self) -> AssignmentPresenter:
        return AssignmentPresenter()

    def parse_proposal(self, problem: AssignmentProblem, proposal: object) -> Proposal:
        return parse_assignment(problem, proposal)

    def bind_data(self, data: object, options: BindOptions) -> AssignmentProblem:
        if list_distances(options.measures):
            raise SpecError(INDIVIDUAL_FAIRNESS_SCOPE)
        frame = require_rows(data)
        require_at_most(MAX_PAIRS, len(frame), "pairs", "Keep only each agent's best choices.")
        columns = collect_required_columns(self, options.measures)
        return AssignmentProblem(self, frame, columns, partial(AssignmentFamily, options.measures))
