"""The `Division` decision."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fairopt._util.formatting import format_list
from fairopt.decisions.division.family import DivisionFamily
from fairopt.decisions.division.parameters import DivisionParameters
from fairopt.decisions.division.problem import DivisionProblem
from fairopt.decisions.division.valuations import build_valuation_frame
from fairopt.errors import SpecError
from fairopt.io.read_options import ReadOptions
from fairopt.spec.allocation_arguments import require_entitlement_usage
from fairopt.spec.atoms import AGENT
from fairopt.spec.change_count import ChangeCount
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, list_distances
from fairopt.spec.decision_arguments import INDIVIDUAL_FAIRNESS_SCOPE
from fairopt.spec.division_criteria import build_agent_definitions
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.validation import Columns
lazy from fairopt.compiler.proposal import Proposal
lazy from fairopt.decisions.division.proposal import parse_division
lazy from fairopt.decisions.division.report import DivisionPresenter
lazy from fairopt.decisions.division.valuation_reader import read_valuations


@dataclass(frozen=True, init=False)
class Division(DivisionParameters):
    """Divide items among agents. The data have a row per agent and a column of values per item.

    An agent's utility is additive: v_i(P_i) is the sum of its values of the items in its bundle. A
    limit is an upper bound, or a pair (least, most).

    Parameters
    ----------
    capacity : limit or mapping, optional
        The number of whole items that each agent gets.
    copies : limit or mapping
        The number of agents who get each item, exactly unless `leftovers` is true.
    entitlements : mapping or list of float, optional
        The agents' relative shares.
    forbidden : list of (agent, item), or mapping
        Pairs that may not be assigned.
    clashes : list of lists of items, or mapping
        Sets of items of which an agent holds at most one.
    leftovers : bool
        Whether items may stay unassigned.
    categories : mapping, optional
        `{name: (items, limit)}`: a limit on each agent's number of those items.
    divisible : list of items
        Items that may be split.
    rent : float, optional
        The total of the agents' payments.
    budgets : mapping, optional
        The most that each agent can pay towards `rent`.
    subsidy : bool
        Whether agents may be paid.
    units : mapping, optional
        `{item: n}`: the item has n identical units, of which one agent may get several. Its
        values are per unit, and `capacity` and `categories` count units.

    Raises
    ------
    SpecError
        If a limit is malformed, or both `rent` and `subsidy` are given.

    Examples
    --------
    >>> values = pd.DataFrame({"car": [8, 5], "piano": [2, 5]}, index=["A", "B"])
    >>> spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.envy_free())
    >>> fo.solve(spec, values).objective
    13.0
    >>> values = {"A": {"chair": 4, "lamp": 1}, "B": {"chair": 1, "lamp": 3}}
    >>> decision = fo.Division(units={"chair": 3, "lamp": 3})
    >>> fo.solve(fo.Spec(decision, maximize=fo.total_value), values).draw(seed=1)
       chair  lamp
    A      3     0
    B      0     3
    """

    is_joint_draw = True
    has_one_action_per_row = False

    @property
    def is_deterministic(self) -> bool:
        return self.has_payments

    def get_divisible_actions(self) -> tuple[Any, ...]:
        return self.divisible

    def get_required_columns(self) -> RequiredColumns:
        return RequiredColumns()

    def get_default_definitions(
        self, by: Columns | None, within: float | None, favourable: Hashable | None
    ) -> Mapping[str, Requirement]:
        if any(option is not None for option in (by, within, favourable)):
            return super().get_default_definitions(by, within, favourable)
        return build_agent_definitions()

    def validate_usage(self, objective: Measure, measures: Sequence[Measure]) -> None:
        if self.entitlements is not None:
            require_entitlement_usage(objective, measures)

    def read_input_file(self, path: Path, read_options: ReadOptions) -> pd.DataFrame:
        """Read the valuation matrix at `path`. Empty cells require `forbidden` pairs."""
        return read_valuations(path, bool(self.forbidden), read_options)

    def create_presenter(self) -> DivisionPresenter:
        return DivisionPresenter()

    def parse_proposal(self, problem: DivisionProblem, proposal: object) -> Proposal:
        return parse_division(problem, proposal)

    def bind_data(self, data: object, options: BindOptions) -> DivisionProblem:
        if list_distances(options.measures):
            raise SpecError(INDIVIDUAL_FAIRNESS_SCOPE)
        if any(isinstance(n, ChangeCount) for m in options.measures for n in m.iterate_nodes()):
            raise SpecError(
                "ChangeCount needs one action per row, and a row of a division gets a bundle. Use "
                "fo.Assignment(agent, item, value=...) on a table of pairs with a boolean column "
                'of the previous ones, or keep items with fo.count("car").where(agent="Ann") >= 1.'
            )
        frame = build_valuation_frame(data)
        if columns := set(options.get_group_columns()) - {AGENT}:
            raise SpecError(
                f"a division has no column {format_list(sorted(columns))} to group by. Use "
                f'.by("{AGENT}") or .where({AGENT}=...), and name items as in fo.count(["car"]).'
            )
        return DivisionProblem(self, frame, partial(DivisionFamily, options.measures))
