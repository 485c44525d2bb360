"""The `Ranking` decision."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

from fairopt._util.messages import Parameter
from fairopt.compiler.base_problem import create_dataset, require_rows
from fairopt.compiler.proposal import Proposal
from fairopt.decisions.ranking.problem import RankingProblem
from fairopt.decisions.ranking.proposal import parse_positions
from fairopt.errors import SpecError
from fairopt.families.rankings.lists import ListSettings
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, Decision
from fairopt.spec.group_fairness import create_named_parity
from fairopt.spec.ranking_measures import exposure, exposure_per_relevance
from fairopt.spec.required_columns import RequiredColumns, collect_required_columns
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import (
    Columns,
    coerce_tuple,
    set_fields,
    validate_column_name,
    validate_column_names,
    validate_finite,
    validate_integer,
)
lazy from fairopt.decisions.ranking.report import RankingPresenter


@register_record(
    "ranking",
    relevance="relevance",
    query="query",
    position_count="position_count",
    position_weights="position_weights",
    uses="uses",
)
@dataclass(frozen=True, init=False)
class Ranking(Decision):
    """Order the rows of each query, such as the results of a search.

    An item's exposure is the weight of its position. `total_value` is the expected sum of
    relevance times exposure, and `total(column)` that of another column, such as revenue. The rule
    sorts by the objective's column plus an offset per group, and `rule.rank_items` applies it.

    Parameters
    ----------
    relevance : str
        The column of each item's relevance to its query.
    query : str, optional
        The column that identifies a row's list. By default, all rows are one list.
    position_count : int, optional
        The number of positions that are shown. Later ones have a weight of 0.
    position_weights : list of float, optional
        The weights of the first positions, which must not increase. Later ones have a weight of 0.
        The default is 1 / log2(1 + position).
    uses : str or list of str
        The categorical columns that the rule may read. They must include all that the spec groups
        or filters by, except `query`.

    Raises
    ------
    SpecError
        If `position_weights` increases, is negative, or is shorter than `position_count`.

    Examples
    --------
    >>> items = pd.DataFrame({"seller": ["own", "tenant"], "relevance": [3, 2]})
    >>> decision = fo.Ranking("relevance", position_weights=[1, 0.5], uses="seller")
    >>> parity = fo.parity(fo.exposure, by="seller")
    >>> solution = fo.solve(fo.Spec(decision, maximize=fo.total_value, require=parity), items)
    >>> round(solution.objective, 6)
    3.75
    """

    relevance: str
    query: str | None
    position_count: int | None
    position_weights: tuple[float, ...] | None
    uses: tuple[str, ...]

    has_one_action_per_row: ClassVar[bool] = False
    ranks_lists: ClassVar[bool] = True
    row_noun: ClassVar[str] = "items"
    sample_noun: ClassVar[str] = "queries"

    def __init__(
        self,
        relevance: str,
        query: str | None = None,
        position_count: int | None = None,
        position_weights: Iterable[float] | None = None,
        uses: Columns = (),
    ) -> None:
        if position_count is not None:
            position_count = validate_integer(position_count, "position_count=", 1)
        if position_weights is not None:
            position_weights = _validate_position_weights(position_weights, position_count)
        set_fields(
            self,
            relevance=validate_column_name(relevance, "relevance="),
            query=None if query is None else validate_column_name(query, "query="),
            position_count=position_count,
            position_weights=position_weights,
            uses=validate_column_names(uses, "uses="),
        )
        if relevance == query:
            raise SpecError(
                t"{Parameter('relevance')} and {Parameter('query')} are both {relevance!r}. "
                t"Name two columns."
            )

    @property
    def settings(self) -> ListSettings:
        weights = self.position_weights and self.position_weights[: self.position_count]
        count = len(weights) if weights else self.position_count
        return ListSettings(self.relevance, self.query, count, weights)

    def get_required_columns(self) -> RequiredColumns:
        return RequiredColumns((self.relevance,), (*filter(None, [self.query]), *self.uses))

    def get_cell_columns(self) -> tuple[str, ...]:
        return self.uses

    def get_cluster_column(self) -> str:
        if self.query is None:
            raise SpecError(
                t"a Ranking is split into folds by query. Give {Parameter('query')}, or "
                t"omit {Parameter('folds')}."
            )
        return self.query

    def get_default_definitions(
        self, by: Columns | None, within: float | None, favourable: Hashable | None
    ) -> Mapping[str, Requirement]:
        if favourable is not None:
            raise SpecError(
                t"in a Ranking, exposure is favourable. Omit {Parameter('favourable')}."
            )
        if by is None:
            return {}
        options = {
            "exposure parity": (exposure, within, None),
            "four-fifths of exposure": (exposure, None, 0.8),
            "exposure per relevance parity": (exposure_per_relevance, within, None),
        }
        return {
            name: create_named_parity(name, [measure], by, within=gap, ratio=ratio)
            for name, (measure, gap, ratio) in options.items()
        }

    def create_presenter(self) -> RankingPresenter:
        return RankingPresenter(self.get_required_columns().names, settings=self.settings)

    def bind_data(self, data: object, options: BindOptions) -> RankingProblem:
        # The rule sorts by the numeric columns of the measures, so they must be complete.
        numbers = collect_required_columns(self, options.measures).numbers
        options = replace(options, nullable=tuple(n for n in options.nullable if n not in numbers))
        dataset = create_dataset(require_rows(data), options)
        return RankingProblem(dataset, self.settings, self.uses)

    def parse_proposal(self, problem: RankingProblem, proposal: object) -> Proposal:
        return parse_positions(problem.lists, proposal)


def _validate_position_weights(value: object, position_count: int | None) -> tuple[float, ...]:
    weights = tuple(
        validate_finite(weight, "each of position_weights=", low=0)
        for weight in coerce_tuple(value)
    )
    if not weights or weights[0] == 0:
        raise SpecError("position_weights= must start with a positive weight, as in [1, 0.5].")
    for position, (previous, weight) in enumerate(pairwise(weights), 2):
        if weight > previous:
            raise SpecError(
                f"position_weights= increases from {previous} to {weight} at position {position}. "
                "List the positions from the most visible to the least."
            )
    if len(weights) < (position_count or 0):
        raise SpecError(
            t"position_weights= has {len(weights)} weights, and "
            t"{Parameter('position_count')} is {position_count}. Give a weight for each position."
        )
    return weights
