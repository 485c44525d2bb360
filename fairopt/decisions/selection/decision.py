"""The `Selection` decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_POOL
from fairopt.compiler.base_problem import require_rows
from fairopt.decisions.selection.family import SelectionFamily
from fairopt.decisions.selection.problem import SelectionProblem, uses_chance_per_ticket
from fairopt.errors import SpecError, require_at_most
from fairopt.spec.atoms import PERSON
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, Decision
from fairopt.spec.decision_arguments import Limits, Range, parse_range
from fairopt.spec.default_definitions import build_information_limit, build_subgroup_parity
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.required_columns import RequiredColumns, collect_required_columns
from fairopt.spec.validation import set_fields, validate_column_name
lazy from fairopt.compiler.proposal import Proposal
lazy from fairopt.decisions.selection.proposal import parse_selection
lazy from fairopt.decisions.selection.report import SelectionPresenter


@dataclass(frozen=True, init=False)
class Selection(Decision):
    """Select a subset of the rows, by one draw from a lottery over subsets.

    Parameters
    ----------
    size : int or (int, int), optional
        The number of rows in every draw, or a pair (least, most). The default is any number.
    value : str, optional
        The column that `total_value` sums over the selected rows, such as merit.
    tickets : str, optional
        The column of positive lottery weights. `leximin(chance)` and `nash(chance)` then make each
        chance proportional to it, as far as the requirements and the maximum of 1 allow.

    Raises
    ------
    SpecError
        If `size` is negative, fractional or a decreasing pair.

    Examples
    --------
    >>> pool = pd.DataFrame({"merit": [5, 9, 7]})
    >>> spec = fo.Spec(fo.Selection(size=2, value="merit"), maximize=fo.total_value)
    >>> fo.solve(spec, pool).objective
    16.0
    """

    size: Range
    value: str | None
    tickets: str | None = None

    is_joint_draw = True

    def __init__(
        self, size: Limits | None = None, value: str | None = None, *, tickets: str | None = None
    ) -> None:
        set_fields(
            self,
            size=parse_range(size, Parameter("size"), is_exact=True),
            value=None if value is None else validate_column_name(value, "value="),
            tickets=None if tickets is None else validate_column_name(tickets, "tickets="),
        )

    def get_required_columns(self) -> RequiredColumns:
        return RequiredColumns(tuple(c for c in (self.value, self.tickets) if c is not None))

    def validate_usage(self, objective: Measure, measures: Sequence[Measure]) -> None:
        is_weighted = any(
            uses_chance_per_ticket(measure)
            or (isinstance(measure, Welfare) and PERSON in measure.inner.axes)
            for measure in measures
        )
        if self.tickets is not None and not is_weighted:
            raise SpecError(
                t"nothing in this spec uses {Parameter('tickets')}. Maximize "
                t"fo.leximin(fo.chance), fo.nash(fo.chance) or fo.chance_per_ticket.min()."
            )

    def get_extended_definitions(
        self, data: object, by: tuple[str, ...], within: float | None
    ) -> Mapping[str, Requirement]:
        return build_information_limit(by) | build_subgroup_parity(by, within)

    def create_presenter(self) -> SelectionPresenter:
        low, high = self.size
        return SelectionPresenter(size=low if low == high else None)

    def parse_proposal(self, problem: SelectionProblem, proposal: object) -> Proposal:
        return parse_selection(problem.dataset, self.size, proposal)

    def bind_data(self, data: object, options: BindOptions) -> SelectionProblem:
        frame = require_rows(data)
        require_at_most(MAX_POOL, len(frame), "people in the pool", "Draw a sample of them first.")
        columns = collect_required_columns(self, options.measures)
        factory = partial(SelectionFamily, self.size, options.measures, columns.numbers)
        return SelectionProblem(
            frame, columns, self.value, self.size.most, factory, self.tickets, options
        )
