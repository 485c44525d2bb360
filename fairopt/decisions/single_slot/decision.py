"""The `SingleSlot` decision."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fairopt._util.formatting import suggest_name
from fairopt._util.size_limits import MAX_TASKS
from fairopt.compiler.base_problem import create_dataset, require_rows
from fairopt.compiler.family import RuleFamily
from fairopt.decisions.single_slot.problem import SingleSlotProblem
from fairopt.errors import SpecError, require_at_most
from fairopt.spec.decision import NO_TASK, BindOptions, Decision, list_distances
from fairopt.spec.decision_arguments import ADJUSTED_INDIVIDUAL_FAIRNESS, validate_adjust_by
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.serialization import register_record
from fairopt.spec.spec import Spec
from fairopt.spec.validation import (
    Columns,
    set_fields,
    validate_action_columns,
    validate_column_names,
)
lazy from fairopt.decisions.single_slot.report import SingleSlotPresenter
lazy from fairopt.families.individual.family import IndividualFamily
lazy from fairopt.families.prices.family import PriceFamily
lazy from fairopt.families.prices.rounding import RoundedPriceFamily
lazy from fairopt.families.scorecards.argmax import ArgmaxSpace
lazy from fairopt.families.scorecards.fallback import FallbackScorecardFamily
lazy from fairopt.families.scorecards.family import ScorecardFamily
lazy from fairopt.families.thresholds.cell_pooling import CellSettings


@register_record(
    "single_slot", values="values", uses="uses", eligible="eligible", adjust_by="adjust_by"
)
@dataclass(frozen=True, init=False)
class SingleSlot(Decision):
    """Give each row at most one task, such as an advert.

    The rule gives a row the task that maximizes its value plus an offset for the row's group.

    Parameters
    ----------
    values : mapping
        For each task, the column of what giving it is worth.
    uses : str or list of str
        The categorical columns that the rule may read. Without `adjust_by`, they must include
        all that the requirements group or filter by.
    eligible : mapping, optional
        For a task, the boolean column of the rows that may get it. Others' values may be missing.
    adjust_by : str or list of str
        Numeric columns, such as predicted group probabilities. Each task's value gets a linear
        function of them, and the rule reads no group outside `uses`. The search is heuristic.

    Raises
    ------
    SpecError
        If `values` is empty, a task is called "none", or `eligible` names an unknown task.

    Examples
    --------
    >>> bids = pd.DataFrame({"job_bid": [3, 1], "shop_bid": [2, 4]})
    >>> decision = fo.SingleSlot({"job": "job_bid", "shop": "shop_bid"})
    >>> fo.solve(fo.Spec(decision, maximize=fo.total_value), bids).objective
    7.0
    """

    values: Mapping[Any, str]
    uses: tuple[str, ...]
    eligible: Mapping[Any, str]
    adjust_by: tuple[str, ...] = ()

    reads_amounts = True

    def __init__(
        self,
        values: Mapping[Any, str],
        uses: Columns = (),
        eligible: Mapping[Any, str] | None = None,
        *,
        adjust_by: Columns = (),
    ) -> None:
        eligible = {} if eligible is None else eligible
        set_fields(
            self,
            values=frozendict(validate_action_columns(values, "values=")),
            uses=validate_column_names(uses, "uses="),
            eligible=frozendict(validate_action_columns(eligible, "eligible=")),
        )
        if not values:
            raise SpecError('values= needs at least one task, as in {"job": "job_bid"}.')
        set_fields(self, adjust_by=validate_adjust_by(adjust_by, self.values.values()))
        require_at_most(MAX_TASKS, len(values), "tasks", "Merge similar ones.", SpecError)
        if NO_TASK in values:
            raise SpecError(f"{NO_TASK!r} is the name of the empty slot. Rename that task.")
        for task in self.eligible:
            if task not in values:
                hint = suggest_name(task, values)
                raise SpecError(f"eligible= names {task!r}, which is no task.{hint}")

    def get_required_columns(self) -> RequiredColumns:
        numbers = (*self.values.values(), *self.adjust_by)
        return RequiredColumns(numbers, (*self.uses, *self.eligible.values()))

    def get_cell_columns(self) -> tuple[str, ...]:
        return self.uses

    def create_presenter(self) -> SingleSlotPresenter:
        return SingleSlotPresenter(
            [*self.values.values(), *self.adjust_by, *self.uses], list(self.values)
        )

    def bind_data(self, data: object, options: BindOptions) -> SingleSlotProblem:
        dataset = create_dataset(require_rows(data), options, self.uses if self.adjust_by else ())
        return SingleSlotProblem(dataset, self.values, self.eligible, self._create_family)

    def _create_family(self, problem: SingleSlotProblem, spec: Spec) -> RuleFamily:
        dataset, space = problem.dataset, problem.action_space
        uses = self.get_required_columns().categories
        if not (distances := list_distances(spec.measures)):
            family = PriceFamily(dataset, space, uses)
            if spec.randomize and not self.adjust_by:
                return family
            return self._create_scorecard_family(problem, RoundedPriceFamily(family))
        if self.adjust_by:
            raise SpecError(ADJUSTED_INDIVIDUAL_FAIRNESS)
        cells = dataset.get_grouping(name for name in uses if name in dataset.values)
        flags = [dataset.get_boolean_column(c) for _, c in sorted(space.eligibility.items())]
        visible_columns = [
            *(column.astype(float) for column in (cells.row_groups, *flags)),
            *map(problem.get_task_values, range(len(self.values))),
        ]
        return IndividualFamily(dataset, space, distances, visible_columns)

    def _create_scorecard_family(
        self, problem: SingleSlotProblem, unadjusted: RuleFamily
    ) -> RuleFamily:
        space = problem.action_space
        names = list(map(problem.get_value_column, range(len(self.values))))
        uses = tuple(name for name in self.uses if name in problem.dataset.values)
        family = ScorecardFamily if self.adjust_by else FallbackScorecardFamily
        return family(
            problem.dataset,
            space,
            CellSettings(str(names[0]), uses, min_cell=1, has_label=False),
            lambda cells: ArgmaxSpace(cells, space, names, self.adjust_by, shares_scores=False),
            unadjusted,
            is_unadjusted_exact=True,
        )
