"""Lotteries over panels. The amounts are the numbers of selected people of each pattern."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, rank_within, sum_by
from fairopt._util.formatting import format_number, quote_value
from fairopt._util.messages import Note
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.data.column_validation import compute_sort_order
from fairopt.decisions.selection.aggregated_leximin import solve_aggregated_leximin
from fairopt.decisions.selection.households import HouseholdRelaxation
from fairopt.decisions.selection.interchangeability import compute_class_codes
from fairopt.decisions.selection.problem import SelectionProblem, list_bounds
from fairopt.families.allocations import herding
from fairopt.families.allocations.convex_decomposition import (
    ConvexCombination,
    RoundingPolytope,
    decompose_point,
)
from fairopt.families.allocations.family import AllocationFamily
from fairopt.families.allocations.flow_network import build_flow_network
from fairopt.families.allocations.pricing import AllocationPricingProblem
from fairopt.families.allocations.structure import StructuralConstraints
from fairopt.families.allocations.subsets import express_in_pattern_counts
from fairopt.families.allocations.symmetrization import symmetrize_selection
from fairopt.rules.lottery import SELECTION, Lottery
from fairopt.rules.permutation import (
    NO_CLASS,
    TIE_BREAK_PREFIX,
    renumber_classes,
    sort_by_hash,
    split_classes,
)
from fairopt.rules.rule import Rule
from fairopt.solvers.affine import Affine
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult
from fairopt.spec.decision_arguments import Range
from fairopt.spec.measures import Measure
from fairopt.spec.spec import Spec

_HERDING_THRESHOLD = 12  # fractional amounts
_FLOW_THRESHOLD = 2_000  # patterns, above which a MIP's presolve is slower than a flow


class SelectionFamily(AllocationFamily):
    """`measures` and `numeric_columns` are all that can tell two people apart."""

    def __init__(
        self,
        size: Range,
        measures: Sequence[Measure],
        numeric_columns: Sequence[str],
        problem: SelectionProblem,
        spec: Spec,
    ) -> None:
        self._dataset, self._selection = problem.dataset, problem
        everyone = sparse.csr_array(np.ones((1, problem.dataset.pattern_count)))
        lower, upper = np.array([size], dtype=float).T
        constraint = StructuralConstraints("size", everyone, lower, upper, lambda: ["size"])
        super().__init__(problem, problem.dataset.pattern_count, [constraint])
        self._pattern_sizes = problem.dataset.get_totals()
        self._measures, self._numeric_columns = measures, numeric_columns
        self._bounded_measures = [bound.measure for bound in list_bounds(spec)]

    def get_infeasibility_hint(self) -> str:
        return "Choose fewer, or add people."

    def get_draw_amounts(self, lottery: Lottery) -> sparse.csr_array:
        return self._selection.get_draw_amounts(lottery)

    def create_program(self) -> Program:
        program, index, sizes = Program(), self._dataset.frame.index, self._pattern_sizes

        def get_labels() -> list[str]:
            order = compute_sort_order(index)
            first_rows = order[np.unique(self._dataset.pattern_codes[order], return_index=True)[1]]
            return [
                f"{'like ' * (size > 1)}{label}"
                for size, label in zip(sizes.tolist(), index[first_rows], strict=True)
            ]

        program.add_variables("chosen", self.size, 0, sizes, integer=True, labels=get_labels)
        return program

    def express_linear_form(self, form: GroupedLinearForm) -> Affine:
        return express_in_pattern_counts(form)

    def express_probability(self, action_mask: Floats, rows: Ints) -> Affine:
        patterns = self._dataset.pattern_codes[rows]
        slopes = (action_mask[1] - action_mask[0]) / self._pattern_sizes[patterns]
        return Affine.from_variables(patterns, slopes) + float(action_mask[0])

    def _solve_for_amounts(
        self, model: CompiledModel, context: SolveContext, is_single: bool
    ) -> tuple[SolveResult, Floats | None]:
        is_linear = is_single and model.is_one_program
        if is_linear and self.size > _FLOW_THRESHOLD and context.backend.solver is None:
            program = self._add_ex_post_rows(model.program, model, context)
            form = program.to_standard_form()
            network = build_flow_network(program, form)
            if network and (result := network.maximize(form.cost, form.offset)):
                return result, result.values
        welfare, is_lottery = model.welfare, not is_single and context.backend.solver is None
        if (
            is_lottery
            and welfare
            and welfare.kind == "leximin"
            and self._has_only_amounts(model.program)
        ):
            program = self._add_ex_post_rows(model.program, model, context)
            if result := solve_aggregated_leximin(welfare, program, context.backend):
                return result, result.values
        return super()._solve_for_amounts(model, context, is_single)

    def decompose_mean(
        self, polytope: RoundingPolytope, pricing: AllocationPricingProblem
    ) -> ConvexCombination | None:
        deadline = pricing.backend.deadline
        if _needs_herding(polytope):
            polytope = polytope.remove_redundant_rows()
            households = HouseholdRelaxation(polytope, self._pattern_classes)
            if len(households.deferred_entries):
                draws = _decompose_polytope(households.build_polytope(), deadline)
                if draws and (draws := households.assign_members(draws, deadline)):
                    return draws
            # `build_lottery` reads only the count per class, which can span many patterns.
            polytope = polytope.merge_classes(self._pattern_classes).remove_redundant_rows()
        return _decompose_polytope(polytope, deadline, pricing)

    @cached_property
    def _pattern_classes(self) -> Ints:
        """A class code per pattern, shared by the patterns that are interchangeable."""
        return compute_class_codes(
            self._dataset, self._numeric_columns, self._measures, self._bounded_measures
        )

    def _count_by_class(self, amounts: sparse.csr_array) -> tuple[sparse.csr_array, Ints, Bools]:
        """Return each draw's count per class, each row's class, and whether a draw splits it."""
        entries = (np.ones(self.size), (np.arange(self.size), self._pattern_classes))
        counts = sparse.csr_array(amounts @ sparse.csr_array(entries))
        row_classes = self._pattern_classes[self._dataset.pattern_codes]
        sizes = np.bincount(row_classes)
        is_partial = (counts.data > 0.5) & (counts.data < sizes[counts.indices] - 0.5)
        is_split = np.bincount(counts.indices[is_partial], minlength=len(sizes)) > 0
        return counts, row_classes, is_split[row_classes]

    def build_lottery(self, draws: ConvexCombination, randomize: bool) -> Lottery:
        labels = self._dataset.frame.index
        counts, row_classes, is_split = self._count_by_class(draws.amounts)
        if not is_split.any():
            outcomes = sparse.csr_array((counts > 0.5).astype(float)[:, row_classes])
            return Lottery(labels, SELECTION, True, draws.weights, outcomes.sorted_indices())
        split_codes = np.where(is_split, row_classes, NO_CLASS)
        rows = np.append(
            sort_by_hash(labels, split_codes, TIE_BREAK_PREFIX), np.flatnonzero(~is_split)
        )
        if not randomize and len(draws.weights) == 1:
            chosen, classes = np.zeros((1, len(labels))), row_classes[rows]
            chosen[0, rows] = rank_within(classes) < counts.toarray()[0, classes] - 0.5
            return Lottery(labels, SELECTION, True, draws.weights, sparse.csr_array(chosen))
        members = split_classes(rows[np.argsort(row_classes[rows], kind="stable")], row_classes)
        draws = symmetrize_selection(ConvexCombination(draws.weights, counts), members, len(labels))
        # A published lottery gives the class of only those people who are in a listed panel.
        is_listed = draws.weights @ draws.amounts > 0
        class_codes = renumber_classes(labels, np.where(is_listed, split_codes, NO_CLASS))
        return Lottery(labels, SELECTION, True, draws.weights, draws.amounts, class_codes)

    def describe_ties(self, policy: Rule | Lottery, randomize: bool) -> list[str]:
        value_column = self._selection.value_column
        if randomize and value_column is None:
            return []
        assert isinstance(policy, Lottery)
        probabilities, texts = policy.shares[:, 1], []
        is_tied = self._count_by_class(self.get_draw_amounts(policy))[2]
        if is_tied.any():
            seat_count = format_number(round(probabilities[is_tied].sum(), 9))
            method = "the draw's seed" if randomize else "a hash of the index labels"
            texts.append(
                f"{is_tied.sum():,} people tie for {seat_count} of the seats. "
                f"Among those whom the spec cannot tell apart, {method} decides, not the row order."
            )
        if value_column is not None:
            values = self._dataset.get_numeric_column(value_column)
            marginal_values = np.intersect1d(values[probabilities > 0], values[probabilities < 1])
            is_repeated = pd.Index(values).duplicated(keep=False)
            tie_count = int((np.isin(values, marginal_values) & is_repeated).sum())
            if tie_count > is_tied.sum():
                texts.append(
                    f"{tie_count:,} people tie in {quote_value(value_column)} at a cut-off. "
                    "Between the groups that the spec distinguishes, this is one optimal split "
                    "of their seats."
                )
        return [Note("ties", text) for text in texts]


def _needs_herding(polytope: RoundingPolytope) -> bool:
    """Whether `polytope` has too many rows and entries for `decompose_point` to be reliable."""
    return polytope.rows.shape[0] > 1 and len(polytope.target) > _HERDING_THRESHOLD


def _decompose_polytope(
    polytope: RoundingPolytope, deadline: Deadline, pricing: AllocationPricingProblem | None = None
) -> ConvexCombination | None:
    """Try herding, then `decompose_point`. The panels of a failed herding go to `pricing`."""
    dimension = len(polytope.target)
    if _needs_herding(polytope) and dimension <= herding.MAX_DIMENSION:
        sampler = herding.HerdingSampler(polytope, deadline)
        if (draws := sampler.find_combination()) is not None:
            return draws
        if pricing is not None:
            for panel in sampler.panels[: 2 * dimension]:
                increments = sum_by(polytope.fractional_indices, panel, len(polytope.floor))
                pricing.add_outcome(polytope.floor + increments)
    return decompose_point(polytope, deadline)
