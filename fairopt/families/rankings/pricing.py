"""The pricing problem of a ranking: at given dual values, the best order is a sort."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, round_for_exact_sums, sum_by
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.data.dataset import Feature
from fairopt.families.rankings.lists import ItemLists
from fairopt.families.rankings.quotas import QuotaTable
from fairopt.families.rankings.rule import RankingRule
from fairopt.families.rankings.scores import ItemScorer, ScoreTerm, list_term_starts
from fairopt.solvers.affine import build_csr_matrix
from fairopt.solvers.column_generation import PricingResult

_OFFSET_BITS = 40
_NEGLIGIBLE_DUAL = 1e-6  # relative to the largest
_NEGLIGIBLE_OFFSET = 1e-13  # relative to the largest term of the score
_MAX_INITIAL_COLUMNS_PER_VARIABLE = 4


@dataclass(frozen=True)
class OrderColumn:
    """The order that `offsets` give the lists of `block`, with its nonzero linking values."""

    block: int
    signature: bytes
    offsets: Floats = field(compare=False)
    indices: Ints = field(compare=False)
    values: Floats = field(compare=False)


def list_form_columns(form: GroupedLinearForm) -> tuple[str, ...]:
    """Return the columns that determine a row's coefficient in `form`."""
    scope = form.scope
    return tuple(sorted({*scope.columns, *scope.required, *dict(scope.conditions)}))


class RankingPricingProblem:
    """Prices the linear forms of `model`, and keeps its columns for other models with those forms.

    If a form depends on the query, each query is a block with offsets of its own. Otherwise all
    queries are one block, so that the offsets also apply to new queries.
    """

    def __init__(self, lists: ItemLists, model: CompiledModel, quotas: QuotaTable | None) -> None:
        dataset, query, forms = lists.dataset, lists.settings.query, list(model.linear_forms)
        self.lists, self.linking_variables = lists, model.linking_variables
        is_per_query = any(query in list_form_columns(form) for form in forms)
        self.blocks = dataset.get_grouping([str(query)] if is_per_query else [])
        self.block_count = self.blocks.size
        self._constants = np.concatenate(
            [
                form.evaluate_sums(lambda feature: np.outer(dataset.get_totals(feature), (1, 0)))
                for form in forms
            ]
        )
        self._build_coefficients(forms)
        self.scorer = ItemScorer(lists, self.terms, quotas, model.randomize)
        self._magnitudes = np.repeat(
            [1.0 if v is None else np.abs(v).max() for v in self.scorer.term_values],
            [len(term.keys) for term in self.terms],
        )
        self.columns: dict[OrderColumn, None] = {}
        """All generated columns, from the least recently used."""
        # Near the optimum, columns are almost parallel. Their differences from a reference point
        # make a far better conditioned master problem.
        self._reference = np.zeros(len(self._entry_blocks))
        self._last_duals = np.zeros(len(self.linking_variables))
        self._unconstrained_columns: Sequence[OrderColumn] = ()

    def _build_coefficients(self, forms: Sequence[GroupedLinearForm]) -> None:
        """Set `slopes`, the change in each linking variable per unit of a feature's exposure."""
        dataset, patterns = self.lists.dataset, np.arange(self.lists.dataset.pattern_count)
        shape = (len(patterns), len(self.linking_variables))
        by_term: dict[tuple[Feature, tuple[str, ...]], sparse.csr_array] = {}
        start = 0
        for form in forms:
            for feature, ((if_unseen, if_seen),) in form.terms.items():
                if if_seen != if_unseen:
                    variables = start + form.groups.pattern_groups
                    values = (if_seen - if_unseen) * form.factor
                    matrix = build_csr_matrix(patterns, variables, values, shape)
                    key = (feature, list_form_columns(form))
                    by_term[key] = by_term[key] + matrix if key in by_term else matrix
            start += form.groups.size
        by_term = by_term or {((), ()): sparse.csr_array(shape)}
        self.slopes: dict[Feature, sparse.csr_array] = {}
        terms, offset_rows = [], []
        for (feature, columns), matrix in sorted(by_term.items(), key=lambda pair: not pair[0][0]):
            previous = self.slopes.get(feature)
            self.slopes[feature] = matrix if previous is None else previous + matrix
            groups = dataset.get_grouping(columns)
            name: Hashable | None = feature[0] if feature else None
            terms.append(ScoreTerm(name, columns, tuple(groups.keys)))
            offset_rows.append(matrix[groups.representative_patterns])
        self.terms = tuple(terms)
        self._offset_matrix = sparse.csr_array(sparse.vstack(offset_rows))
        # The linking values of each block, as one sparse product with the sums by pattern.
        stacked = sparse.coo_array(sparse.vstack(list(self.slopes.values())))
        blocks = np.tile(self.blocks.pattern_groups, len(self.slopes))[stacked.row]
        pairs, entries = np.unique(blocks * shape[1] + stacked.col, return_inverse=True)
        self._entry_matrix = build_csr_matrix(
            entries, stacked.row, stacked.data, (len(pairs), stacked.shape[0])
        )
        self._entry_blocks, self._entry_variables = np.divmod(pairs, shape[1])
        self._block_starts = self._entry_blocks.searchsorted(np.arange(self.block_count + 1))

    def _get_span(self, block: int) -> slice:
        return slice(self._block_starts[block], self._block_starts[block + 1])

    def compute_offsets(self, linking_duals: Floats) -> Floats:
        """Return the offsets at `linking_duals`, scaled so that the largest multiplier is 1."""
        offsets = self._offset_matrix @ linking_duals
        sizes = np.abs(offsets) * self._magnitudes
        offsets[sizes <= _NEGLIGIBLE_OFFSET * sizes.max()] = 0.0
        multiplier_count = list_term_starts([t for t in self.terms if t.feature is not None])[-1]
        unit = np.abs(offsets[:multiplier_count]).max(initial=0) or np.abs(offsets).max() or 1.0
        # Optimal duals tie two items up to the last bit, which differs between file parsers and
        # SQL engines. Rounding moves the offsets off that tie.
        mantissas, exponents = np.frexp(offsets / unit)
        return np.ldexp(np.round(np.ldexp(mantissas, _OFFSET_BITS)), exponents - _OFFSET_BITS)

    def _compute_entries(self, exposures: Floats) -> Floats:
        dataset, sums = self.lists.dataset, []
        codes, count = dataset.pattern_codes, dataset.pattern_count
        for feature in self.slopes:
            weights = dataset.get_weighted_values(feature)
            values = exposures if weights is None else exposures * weights
            sums.append(sum_by(codes, round_for_exact_sums(values, codes, count), count))
        return np.asarray(self._entry_matrix @ np.concatenate(sums))

    def compute_linking_values(self, exposures: Floats) -> Floats:
        """Return the linking variables when each row has its entry of `exposures`."""
        entries, size = self._compute_entries(exposures), len(self.linking_variables)
        return self._constants + sum_by(self._entry_variables, entries, size)

    def solve_pricing_problem(
        self, linking_duals: Floats, convexity_duals: Floats, /
    ) -> PricingResult[OrderColumn]:
        offsets = self.compute_offsets(linking_duals)
        entries = self._compute_entries(self.scorer.order_items(offsets[None]).compute_exposures())
        self._last_duals = linking_duals
        gains = (entries - self._reference) * linking_duals[self._entry_variables]
        maxima, columns = sum_by(self._entry_blocks, gains, self.block_count), []
        for block in np.flatnonzero(maxima > convexity_duals).tolist():
            span = self._get_span(block)
            values = entries[span]
            columns.append(
                OrderColumn(block, values.tobytes(), offsets, self._entry_variables[span], values)
            )
        self.columns.update(dict.fromkeys(columns))
        return PricingResult(columns, maxima)

    def prepare_model(self, model: CompiledModel) -> None:
        """Make the best order for the objective of `model` alone an initial column."""
        _, variables, costs = model.program.objective.get_triplets()
        duals = sum_by(variables, costs, model.program.column_count)[self.linking_variables]
        unconstrained = self.solve_pricing_problem(duals, np.full(self.block_count, -np.inf))
        self._unconstrained_columns = unconstrained.columns

    def find_binding_blocks(self) -> list[int]:
        """Return the blocks with a nonzero dual value in the last pricing step."""
        sizes = np.abs(self._last_duals[self._entry_variables])
        is_binding = sizes >= _NEGLIGIBLE_DUAL * sizes.max()
        return list(map(int, np.unique(self._entry_blocks[is_binding])))

    @property
    def linking_offset(self) -> Floats:
        size = len(self.linking_variables)
        return self._constants + sum_by(self._entry_variables, self._reference, size)

    def record_solution(self, columns: Sequence[OrderColumn], weights: Floats) -> None:
        """Start the next master problem from `columns`, with their mean as the reference."""
        self._reference = np.zeros(len(self._reference))
        for column, weight in zip(columns, weights, strict=True):
            self._reference[self._get_span(column.block)] += weight * column.values
            self.columns.pop(column, None)
            self.columns[column] = None

    def get_initial_columns(self) -> Sequence[OrderColumn]:
        size = len(self.linking_variables) + self.block_count
        recent = list(self.columns)[-_MAX_INITIAL_COLUMNS_PER_VARIABLE * size :]
        return list(dict.fromkeys([*self._unconstrained_columns, *recent]))

    def get_coefficients(self, columns: Sequence[OrderColumn], /) -> tuple[Ints, sparse.csr_array]:
        parts = (
            np.concatenate([c.values - self._reference[self._get_span(c.block)] for c in columns]),
            np.concatenate([column.indices for column in columns]),
            np.cumsum([0, *(len(column.values) for column in columns)]),
        )
        matrix = sparse.csr_array(parts, shape=(len(columns), len(self.linking_variables)))
        return np.array([column.block for column in columns]), matrix

    def build_rule(self, columns: Sequence[OrderColumn], weights: Floats) -> RankingRule:
        """Return the mixture of `columns`. With a block per query, every term gets that column."""
        scorer, blocks = self.scorer, self.blocks
        terms, sources, offset_blocks = self._split_terms_by_block()
        vector_count = int(np.bincount([column.block for column in columns]).max())
        offsets, mixture = (
            np.zeros((vector_count, len(sources))),
            np.zeros((vector_count, blocks.size)),
        )
        by_block = np.argsort(offset_blocks, kind="stable")
        entries = np.split(by_block, offset_blocks[by_block].searchsorted(range(1, blocks.size)))
        next_vectors = np.zeros(blocks.size, dtype=np.intp)
        for index in np.argsort(-weights, kind="stable").tolist():
            column = columns[index]
            vector, own = next_vectors[column.block], entries[column.block]
            offsets[vector, own] = column.offsets[sources[own]]
            mixture[vector, column.block] = weights[index]
            next_vectors[column.block] += 1
        queries = tuple(blocks.keys) if blocks.columns else None
        mixture /= mixture.sum(axis=0)
        return RankingRule(
            self.lists.settings, terms, offsets, mixture, queries, scorer.quotas, scorer.randomize
        )

    def _split_terms_by_block(self) -> tuple[tuple[ScoreTerm, ...], Ints, Ints]:
        """Return the terms by block too, and each new offset's original index and block."""
        dataset, terms, sources, blocks = self.lists.dataset, [], [], []
        for term, start in zip(self.terms, list_term_starts(self.terms), strict=False):
            groups = dataset.get_grouping([*self.blocks.columns, *term.columns])
            terms.append(ScoreTerm(term.feature, groups.columns, tuple(groups.keys)))
            sources.append(start + groups.map_to_coarser(dataset.get_grouping(term.columns)))
            blocks.append(groups.map_to_coarser(self.blocks))
        return tuple(terms), np.concatenate(sources), np.concatenate(blocks)
