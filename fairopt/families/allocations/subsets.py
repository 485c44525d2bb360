"""Measures of a subset of the rows, in terms of the number of selected rows of each pattern."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, mix_hashes, sum_by
from fairopt._util.messages import Parameter
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.action_sums import ActionSums, ConstantActionSums
from fairopt.compiler.base_problem import BaseProblem, FamilyFactory
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.compiler.grouped_expression import GroupedExpression
from fairopt.compiler.linear_form import FormTerms, GroupedLinearForm, Scope
from fairopt.data.dataset import Dataset
from fairopt.errors import SpecError
from fairopt.rules.lottery import SELECTION, Lottery
from fairopt.solvers.affine import Affine
from fairopt.spec import standard_measures
from fairopt.spec.atoms import PERSON, ActionSelector, LinearStatistic, PerEntityMeasure, Term
from fairopt.spec.welfare import chance_per_ticket


class SubsetProblem(BaseProblem):
    """A pattern's rows agree in all columns that are read. `total_value` sums `value_column`."""

    entity_axes: tuple[str, ...] = (PERSON,)

    def __init__(
        self, dataset: Dataset, value_column: Hashable | None, family_factory: FamilyFactory
    ) -> None:
        super().__init__(dataset, ActionSpace.from_names(SELECTION), family_factory)
        self.value_column = value_column
        self._cached_amounts: tuple[Lottery, sparse.csr_array] | None = None

    def _resolve_value(self, term: Term, atom: LinearStatistic) -> Term:
        if term.action is not ActionSelector.VALUED:
            return term
        if self.value_column is None:
            raise SpecError(f"{atom} needs a column of values, as in Selection(value=...).")
        return replace(term, action=ActionSelector.POSITIVE, column=self.value_column)

    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        return super().compile_term(self._resolve_value(term, atom), atom, scope)

    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        return super().evaluate_term(self._resolve_value(term, atom), atom, scope, sums)

    def evaluate_draws(
        self, atom: LinearStatistic, scope: Scope, lottery: Lottery
    ) -> tuple[sparse.csr_array, Floats]:
        dataset, groups = self.dataset, self.dataset.get_grouping(scope.columns)
        is_covered, denominators = self.get_normalizers(atom, scope)
        none_selected, all_selected = (
            self.sum_term_values(atom, scope, ConstantActionSums(dataset, 2, action)) * is_covered
            for action in (0, 1)
        )
        patterns = np.flatnonzero(is_covered)
        per_person = ((all_selected - none_selected) / dataset.get_totals())[patterns]
        matrix = sparse.csr_array(
            (per_person, (patterns, groups.pattern_groups[patterns])),
            shape=(dataset.pattern_count, groups.size),
        )
        factors = np.nan_to_num(1 / denominators)
        values = sparse.csr_array(self.get_draw_amounts(lottery) @ (matrix * factors))
        return values, sum_by(groups.pattern_groups, none_selected, groups.size) * factors

    def get_draw_amounts(self, lottery: Lottery) -> sparse.csr_array:
        """Return how many people of each pattern are selected, a row per draw."""
        if self._cached_amounts is None or self._cached_amounts[0] is not lottery:
            dataset = self.dataset
            indices = (lottery.compute_probabilities(dataset).codes, dataset.pattern_codes)
            shape = (dataset.row_count, dataset.pattern_count)
            membership = sparse.csr_array((np.ones(dataset.row_count), indices), shape)
            self._cached_amounts = lottery, sparse.csr_array(lottery.outcomes @ membership)
        return self._cached_amounts[1]

    def visit_entity_measure(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor, scope: Scope
    ) -> GroupedExpression:
        validate_chance_measure(measure, visitor)
        return visitor.visit_measure(standard_measures.selection_rate, scope.add_columns([PERSON]))


def validate_chance_measure(measure: PerEntityMeasure, visitor: ExpressionVisitor) -> None:
    """Raise `SpecError` if `measure` needs tickets, or `visitor` compiles a single draw."""
    if measure.name == chance_per_ticket.name:
        raise SpecError(f"{measure} needs a column of tickets, as in Selection(tickets=...).")
    if visitor.is_compiling_one_draw:
        raise SpecError(
            t"in any one draw, a person's chance is 0 or 1. Use fo.chance with "
            t"{Parameter('randomize', True)}, and outside always() and Disjunction."
        )


def express_in_pattern_counts(form: GroupedLinearForm) -> Affine:
    """Return `form` in a program whose variable k is the number of selected rows of pattern k."""
    dataset = form.groups.dataset
    offsets, slopes = np.zeros((2, dataset.pattern_count))
    for feature, ((if_unselected, if_selected),) in form.terms.items():
        totals = dataset.get_totals(feature) * form.factor
        offsets += if_unselected * totals
        slopes += (if_selected - if_unselected) * totals / dataset.get_totals()
    patterns = np.flatnonzero(form.factor)
    terms = Affine.from_variables(patterns, slopes[patterns]) + offsets[patterns]
    return terms.sum_by(form.groups.pattern_groups[patterns], form.groups.size)


def shuffle_codes(codes: Ints, code_count: int) -> Ints:
    """Renumber `codes` by a fixed pseudorandom permutation.

    A solver breaks ties by variable index, and codes such as household numbers follow row order.
    """
    hashes = mix_hashes([np.arange(1, code_count + 1, dtype=np.uint64)], code_count)
    shuffled: Ints = np.argsort(hashes)[codes]
    return shuffled
