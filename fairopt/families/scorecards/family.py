"""The family of mixtures of scorecards, which need not read the groups that requirements name."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fairopt._util.arrays import Floats, compute_group_maxima
from fairopt._util.blas_threads import limit_blas_threads
from fairopt._util.formatting import format_list
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import RuleFamily, SolveContext
from fairopt.data.dataset import Dataset, Grouping
from fairopt.errors import HeuristicSearchError, SolverError, SpecError
from fairopt.families.scorecards.layout import Scorecard
from fairopt.families.scorecards.model_search import ModelSearch
from fairopt.families.scorecards.rule import ScorecardRule
from fairopt.families.scorecards.space import ScorecardSpace
from fairopt.families.thresholds.cell_pooling import CellPooling, CellSettings, pool_small_cells
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_ADJUST_BY, _USES = Parameter("adjust_by"), Parameter("uses")
_MAX_WARM_START_SCORECARDS = 50
_HEURISTIC_NOTE = Note(
    "heuristic_search",
    t"The weights of {_ADJUST_BY} were searched heuristically, so a better scorecard may exist. "
    t"A bound, if shown, holds for every function of the columns that the rule reads.",
)


class ScorecardFamily:
    """Returns the rule of `unadjusted`, from the score alone, unless a scorecard is better.

    `create_space` receives the cells after pooling. `is_unadjusted_exact` means that an optimum of
    `unadjusted`, where it can serve the spec, is optimal among all rules.
    """

    def __init__(
        self,
        dataset: Dataset,
        action_space: ActionSpace,
        settings: CellSettings,
        create_space: Callable[[Grouping], ScorecardSpace],
        unadjusted: RuleFamily,
        is_unadjusted_exact: bool = False,
    ) -> None:
        self._dataset, self._action_space, self._settings = dataset, action_space, settings
        self._create_space, self._unadjusted = create_space, unadjusted
        self._is_unadjusted_exact = is_unadjusted_exact
        self._warm_start: list[Scorecard] = []

    @cached_property
    def _pooling(self) -> CellPooling:
        return pool_small_cells(self._dataset, self._settings, keep_intersections=True)

    @cached_property
    def _space(self) -> ScorecardSpace:
        return self._create_space(self._pooling.pools)

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        raise SpecError(
            t"no linear program describes the rules of {_ADJUST_BY}. Add the adjustment to the "
            t"score column, and export a spec without it."
        )

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        if context.backend.solver is not None:
            raise SpecError(
                t"the rules of {_ADJUST_BY} are searched with HiGHS only. Leave out "
                t"{Parameter('solver')}."
            )
        context.add_notes(self._validate_columns(model) + self._pooling.describe_pools())
        self._pooling.validate_forms(model.linear_forms, self._settings.min_cell)
        # The unadjusted search goes first, so that a timeout also leaves a rule that is no worse.
        with context.deadline.reserve_time(np.nan_to_num(context.deadline.remaining, posinf=0) / 2):
            relaxed = self._solve_unadjusted(
                replace(model, randomize=True, is_final=model.is_final and model.randomize), context
            )
        is_exact = self._is_unadjusted_exact and relaxed.result.status is not Status.LIMIT_REACHED
        if is_exact and (model.randomize or relaxed.policy is None):
            return relaxed
        best = self._search_scorecards(model, context)
        result = best.result
        if not is_better(model, best, relaxed):
            unadjusted = relaxed if model.randomize else self._solve_unadjusted(model, context)
            if unadjusted.policy is not None and not is_better(model, best, unadjusted):
                proof = replace(unadjusted.result, bound=result.bound, duals=result.duals)
                best = SearchResult(proof, unadjusted.policy)
        if best.policy is None:
            if result.status is Status.INFEASIBLE or context.deadline.expired:
                return best
            hint = "" if model.randomize else t", or leave out {Parameter('randomize', False)}"
            raise HeuristicSearchError(
                t"no scorecard that meets the requirements was found, though one may exist. "
                t"Loosen them, or add columns to {_ADJUST_BY}{hint}."
            )
        tolerance = SOLVER_TOLERANCE * abs(best.result.objective)
        if model.is_final and result.bound > best.result.objective + tolerance:
            context.add_notes([_HEURISTIC_NOTE])
        return best

    def _search_scorecards(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        with limit_blas_threads():
            search = ModelSearch(self._space, model, self._warm_start, context.deadline)
            result, mixture = search.run_search()
        if mixture is None:
            return SearchResult(result)
        self._warm_start = [*self._warm_start, *mixture.scorecards][-_MAX_WARM_START_SCORECARDS:]
        return SearchResult(result, self._build_rule(mixture.scorecards, mixture.weights))

    def _solve_unadjusted(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        """Search the rules from the score alone. That family may be unable to serve `model`."""
        inner_context = replace(context, family=self._unadjusted, notes=[])
        with suppress(SpecError, SolverError):
            search = self._unadjusted.solve_model(model, inner_context)
            notes = inner_context.notes
            context.add_notes(n for n in notes if getattr(n, "code", None) != "heuristic_search")
            return search
        return SearchResult(SolveResult(Status.LIMIT_REACHED))

    def _validate_columns(self, model: CompiledModel) -> list[str]:
        """Reject a group column among the inputs, and return notes on the other inputs."""
        space, dataset, notes = self._space, self._dataset, list[str]()
        scopes = [form.scope for form in model.linear_forms]
        names = (name for s in scopes for name in (*s.columns, *(c for c, _ in s.conditions)))
        unread = [name for name in dict.fromkeys(names) if name not in self._settings.uses]
        if protected := [name for name in unread if name in space.adjustment_columns]:
            raise SpecError(
                t"the spec groups or filters by {format_list(protected)}, so a rule with it in "
                t"{_ADJUST_BY} would read the group. Remove it or, where reading it is lawful, "
                t"pass {Parameter('uses', [*self._settings.uses, *protected])}."
            )
        varying = [space.layout.columns[index] for index in space.adjustment_indices]
        if constant := [name for name in space.adjustment_columns if name not in varying]:
            text = t"These columns of {_ADJUST_BY} are constant, and get no weight: "
            notes.append(Note("constant_adjustment", text + t"{format_list(constant)}."))
        for name in unread:
            groups = dataset.get_grouping([name])
            is_copy = partial(_is_function_of_group, groups)
            if copies := [c for c in varying if is_copy(dataset.get_numeric_column(c))]:
                text = t"{name!r} determines {format_list(copies)}, so the rule reads the group."
                notes.append(Note("adjustment_reveals_group", text))
        return notes

    def _build_rule(self, scorecards: Sequence[Scorecard], weights: Floats) -> ScorecardRule:
        """Copy each pool's thresholds to its cells, and drop the inputs without a weight."""
        layout, cells, pools = self._space.layout, self._pooling.cells, self._pooling.pool_index
        is_read = np.any([each.weights for each in scorecards], axis=(0, 1))
        is_read[0] = True
        columns = tuple(layout.columns[index] for index in np.flatnonzero(is_read))
        expanded = [Scorecard(s.weights[:, is_read], s.thresholds[pools]) for s in scorecards]
        if layout.is_ordered:
            expanded = [replace(s, thresholds=np.sort(s.thresholds)) for s in expanded]
        return ScorecardRule(
            self._action_space.actions,
            cells.columns,
            tuple(cells.keys),
            replace(layout, columns=columns),
            tuple(expanded),
            (weights / weights.sum(axis=0))[:, pools],
        )


def _is_function_of_group(groups: Grouping, values: Floats) -> bool:
    maxima = compute_group_maxima(groups.row_groups, values, groups.size)
    return bool((maxima[groups.row_groups] == values).all())


def is_better(model: CompiledModel, first: SearchResult, second: SearchResult) -> bool:
    """Return whether `first` has a rule, and `second` has none or a worse one."""
    if first.policy is None or second.policy is None:
        return first.policy is not None
    values = [np.array([each.result.objective]) for each in (first, second)]
    if model.welfare is not None and model.welfare.kind == "leximin":
        points = [each.result.values for each in (first, second) if each.result.values is not None]
        values = [np.sort(model.welfare.entries.evaluate_at(point)) for point in points]
    differences = values[0] - values[1]
    differences = differences[np.abs(differences) > SOLVER_TOLERANCE * np.abs(values[1])]
    return bool(len(differences) and differences[0] > 0)
