"""What measures and prefix quotas mean on ranked lists."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt._util.formatting import quote_value
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.base_problem import BaseProblem
from fairopt.compiler.linear_form import FormTerms, GroupedLinearForm, Scope
from fairopt.data.dataset import Dataset, Feature
from fairopt.errors import DataError, SpecError
from fairopt.families.rankings.exposures import ACTIONS, ItemExposures
from fairopt.families.rankings.family import RankingFamily
from fairopt.families.rankings.lists import ItemLists, ListSettings
from fairopt.spec.atoms import ActionSelector, Divergence, LinearStatistic, Term
from fairopt.spec.change_count import ChangeCount
from fairopt.spec.constraints import RuleConstraint
from fairopt.spec.individual_fairness import Distance
from fairopt.spec.measures import Measure
from fairopt.spec.prefix_quota import SHARE_TOLERANCE, PrefixQuota
from fairopt.spec.ranking_measures import NORMALIZED_GAIN
from fairopt.spec.spec import Spec
from fairopt.spec.standard_measures import BEST_VALUE, lost_value, total_value

_LOST_VALUE_PER_LIST = replace(lost_value, per=ActionSelector.LIST_SHARE)
_DENOMINATORS = (ActionSelector.RELEVANCE, ActionSelector.IDEAL_SHARE, ActionSelector.LIST_SHARE)


class RankingProblem(BaseProblem):
    """An item is selected with its exposure as the probability, so `count()` is total exposure."""

    def __init__(self, dataset: Dataset, settings: ListSettings, uses: Sequence[str]) -> None:
        space = ActionSpace(ACTIONS, positive=(True,), default_measures={"loss": lost_value})
        super().__init__(dataset, space)
        self.lists, self._uses = ItemLists(dataset, settings), uses
        self.lists.get_relevance()
        for name in filter(None, (dataset.count, dataset.weight)):
            self._validate_query_weights(name)

    def _validate_query_weights(self, name: str) -> None:
        dataset, lists = self.dataset, self.lists
        if dataset.kept_row_mask is not None:
            raise DataError("some rows have a count or weight of 0. Remove them before ranking.")
        values = dataset.get_numeric_column(name)
        dataset.raise_if_invalid(
            name,
            values != values[lists.first_rows][lists.row_lists],
            "varies within a query",
            "In a Ranking, a count or weight applies to a whole query, so repeat it in each row.",
        )

    def create_family(self, spec: Spec) -> RankingFamily:
        return RankingFamily(self.lists, self._uses)

    def validate_spec(self, spec: Spec) -> Sequence[str]:
        for node in (node for measure in spec.measures for node in measure.iterate_nodes()):
            if isinstance(node, ChangeCount | Distance):
                raise SpecError(
                    f"{node} needs one action per row, and a Ranking orders whole lists. Limit "
                    "fo.exposure instead."
                )
            if isinstance(node, Divergence):
                self._require_probabilities(node)
        return []

    def _require_probabilities(self, measure: Measure) -> None:
        if self.lists.settings.max_weight > 1:
            raise SpecError(
                f"{measure} reads a position weight as the probability of being seen. Scale "
                "position_weights= to at most 1."
            )

    def get_efficiency_objective(self, spec: Spec) -> Measure | None:
        """Return `total_value` if the objectives read only exposure, which ignores relevance."""
        terms = [
            term
            for objective in spec.objectives
            for node in objective.iterate_nodes()
            if isinstance(node, LinearStatistic)
            for term in node.terms
        ]
        reads_values = any(t.column or t.action is ActionSelector.VALUED for t in terms)
        return None if reads_values else total_value

    def compile_atom(self, atom: LinearStatistic, scope: Scope) -> GroupedLinearForm:
        is_loss = atom.terms == lost_value.terms
        return super().compile_atom(_LOST_VALUE_PER_LIST if is_loss else atom, scope)

    def _resolve_term(self, term: Term, atom: LinearStatistic) -> Term:
        """Return `term` on a column of the dataset, and on the actions of any binary decision."""
        lists, column = self.lists, term.column
        if term.action is ActionSelector.NEGATIVE:
            self._require_probabilities(atom)
        if term.label in _DENOMINATORS:
            return Term(ActionSelector.ANY, column=self._add_derived_column(term.label, atom))
        if column == BEST_VALUE:
            column = self._add_derived_column(column, atom)
        elif column == NORMALIZED_GAIN:
            lists.get_feature_values(column)
        elif term.action is ActionSelector.VALUED:
            column = lists.settings.relevance
        is_exposed = term.action in (ActionSelector.EXPOSED, ActionSelector.VALUED)
        return replace(term, action=(True,) if is_exposed else term.action, column=column)

    def _add_derived_column(self, kind: Hashable, atom: LinearStatistic) -> Hashable:
        lists, key = self.lists, ("ranking", kind)
        if not self.dataset.has_column(key):
            if kind is ActionSelector.RELEVANCE:
                values = lists.get_nonnegative_relevance(atom.name)
            elif kind is ActionSelector.LIST_SHARE:
                values = 1 / lists.sizes[lists.row_lists]
            else:
                gain = lists.settings.relevance if kind == BEST_VALUE else NORMALIZED_GAIN
                values = lists.get_feature_values(gain) * lists.ideal_exposures
            self.dataset.add_derived_column(key, values)
        return key

    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        return super().compile_term(self._resolve_term(term, atom), atom, scope)

    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        return super().evaluate_term(self._resolve_term(term, atom), atom, scope, sums)

    def compute_extent(self, terms: FormTerms) -> Floats:
        """Bound each pattern's contribution, given that no exposure exceeds the first weight."""
        ends = np.array([[1, 1 - (weight := self.lists.settings.max_weight)], [0, weight]])
        return super().compute_extent({feature: c @ ends for feature, c in terms.items()})

    def list_violations(self, clause: RuleConstraint, sums: ActionSums) -> list[str]:
        """Return each list and group for which some order violates the prefix quota."""
        exposures, lists = sums.probabilities, self.lists
        assert isinstance(clause, PrefixQuota)
        assert isinstance(exposures, ItemExposures)
        violations: dict[str, None] = {}
        for weights, positions in exposures.iterate_positions():
            for group, share in clause.min_share.items():
                values = group if isinstance(group, tuple) and len(clause.by) > 1 else (group,)
                conditions = tuple((c, (v,)) for c, v in zip(clause.by, values, strict=True))
                is_member = self.dataset.match_conditions(conditions)[self.dataset.pattern_codes]
                is_short = self._find_short_lists(
                    positions, is_member, share, clause.allow_shortage
                )
                violations |= dict.fromkeys(
                    f"{quote_value(group)} in {lists.describe_list(index)}"
                    for index in np.flatnonzero(is_short * weights).tolist()
                )
        return list(violations)

    def _find_short_lists(
        self, positions: Floats | Ints, is_member: Bools, share: float, allow_shortage: bool
    ) -> Bools:
        """Mark the lists that have a prefix in which the members are below `share`."""
        lists = self.lists
        rows = np.flatnonzero(is_member & (positions < lists.sizes[lists.row_lists]))
        slots = lists.starts[lists.row_lists[rows]] + positions[rows].astype(np.intp)
        arrivals = np.bincount(slots, minlength=len(positions))
        totals, lengths = np.cumsum(arrivals), lists.slot_positions + 1
        counts = totals - (totals - arrivals)[lists.starts][lists.slot_lists]
        is_short = counts + 1 <= share * lengths + SHARE_TOLERANCE
        is_short &= lengths <= lists.visible_sizes[lists.slot_lists]
        if allow_shortage:
            is_short &= counts < sum_by(lists.row_lists, is_member, lists.count)[lists.slot_lists]
        return sum_by(lists.slot_lists, is_short, lists.count) > 0

    def has_replicates(self, columns: Sequence[str]) -> bool:
        return self.lists.count > 1 and self.lists.settings.query not in columns

    def compute_cluster_errors(self, form: GroupedLinearForm, sums: ActionSums) -> Floats:
        """Return the standard error of `form` in each group, with queries as the samples."""
        scaled, means = self.compute_list_contributions(form, sums)
        return np.asarray(np.sqrt(np.maximum(scaled.power(2).sum(axis=0) - means**2, 0)))

    def compute_list_contributions(
        self, form: GroupedLinearForm, sums: ActionSums
    ) -> tuple[sparse.csr_array, Floats]:
        """Return M, by list and group, and m, such that M'M - mm' is the covariance of `form`."""
        dataset, lists, groups = self.dataset, self.lists, form.groups

        def get_values(feature: Feature) -> Floats | float:
            values = dataset.get_weighted_values(feature)
            return 1.0 if values is None else values

        factors, probabilities = form.factor[dataset.pattern_codes], sums.probabilities
        parts = factors * sum(
            get_values(feature) * (probabilities.distributions @ coefficients[0])
            for feature, coefficients in form.terms.items()
        )
        totals = sum_by(groups.row_groups, parts, groups.size)
        if form.atom.per is not None:  # a mean is a ratio of sums, which is linearized
            denominator = Term(ActionSelector.ANY, form.atom.per)
            (feature,) = self.compile_term(denominator, form.atom, form.scope)
            parts -= totals[groups.row_groups] * get_values(feature) * factors
            totals = np.zeros(groups.size)
        counts = self.get_list_counts()
        parts /= np.sqrt(counts)[lists.row_lists]
        entries = (parts, (lists.row_lists, groups.row_groups))
        return sparse.csr_array(entries, (lists.count, groups.size)), totals / np.sqrt(counts.sum())

    def get_list_counts(self) -> Floats:
        """Return the number of times that each query occurs."""
        if self.dataset.count is None:
            return np.ones(self.lists.count)
        return self.dataset.get_numeric_column(self.dataset.count)[self.lists.first_rows]
