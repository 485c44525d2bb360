"""The ranking rule: each query draws a vector of offsets, and its items are sorted by score."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, override

import numpy as np
import pandas as pd

from fairopt._util.arrays import AnySeries, Floats, Ints
from fairopt._util.formatting import escape_control_characters, format_count, format_number
from fairopt._util.messages import Parameter
from fairopt.data.column_validation import coerce_frame
from fairopt.data.dataframe_adapters import Frame
from fairopt.data.dataset import Dataset, describe_groups
from fairopt.errors import DataError, SpecError
from fairopt.families.rankings import codec
from fairopt.families.rankings.draws import ListSampler
from fairopt.families.rankings.exposures import ACTIONS, ItemExposures
from fairopt.families.rankings.lists import ItemLists, ItemOrder, ListSettings
from fairopt.families.rankings.quotas import QuotaTable, find_shortage
from fairopt.families.rankings.scores import ItemScorer, ScoreTerm, list_term_starts
from fairopt.families.rankings.stored_orders import StoredOrders, apply_orders
from fairopt.rules.categories import normalize_categories
from fairopt.rules.cells import list_known_values, map_patterns_to_cells
from fairopt.rules.policy import DecodeContext
from fairopt.rules.rule import Rule
from fairopt.rules.serialization import validation
from fairopt.rules.serialization.values import encode_values
from fairopt.spec.ranking_measures import NORMALIZED_GAIN
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.validation import validate_column_name
lazy from fairopt.families.rankings.sql import RankingSqlEmitter

_MAX_PRINTED_GROUPS = 12
_FIXED_SEED = 0


@dataclass(frozen=True, eq=False, repr=False)
class RankingRule(Rule):
    """Sorts a list under the vector `offsets[k]` with probability `weights[k, block]`.

    There is one block, or else one for each of `queries`. `stored_orders` overrides the sort.
    Without `randomize`, a fixed hash of each list selects its vector.
    """

    settings: ListSettings
    terms: tuple[ScoreTerm, ...]
    offsets: Floats
    weights: Floats
    queries: tuple[tuple[Any, ...], ...] | None
    quotas: QuotaTable | None
    randomize: bool
    stored_orders: StoredOrders | None = None
    actions: tuple[Any, ...] = ACTIONS
    ranks_lists: ClassVar[bool] = True

    @cached_property
    def known_values(self) -> Mapping[str, tuple[Any, ...]]:
        known: dict[str, tuple[Any, ...]] = {}
        for term in self.terms:
            known |= list_known_values(term.columns, term.keys)
        if self.quotas is not None:
            known |= list_known_values(self.quotas.columns, self.quotas.keys)
        if self.queries is not None:
            known |= list_known_values([str(self.settings.query)], self.queries)
        return known

    @property
    def uses(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.known_values)

    @property
    def required_columns(self) -> RequiredColumns:
        features = (term.feature for term in self.terms if term.feature is not None)
        numbers = (self.settings.relevance if f == NORMALIZED_GAIN else str(f) for f in features)
        categories = (*filter(None, [self.settings.query]), *self.uses)
        return RequiredColumns(tuple(dict.fromkeys(numbers)), tuple(dict.fromkeys(categories)))

    @property
    def is_deterministic(self) -> bool:
        return not self.randomize

    def create_scorer(self, dataset: Dataset) -> ItemScorer:
        lists = ItemLists(dataset, self.settings)
        return ItemScorer(lists, self.terms, self.quotas, self.randomize)

    def _read_items(self, data: Frame) -> ItemScorer:
        """Return the scorer of `data`. Raise `DataError` if a list cannot meet the quotas."""
        frame = coerce_frame(data)
        try:
            dataset = self.create_dataset(frame)
            for name, values in self.known_values.items():
                dataset.require_known_values(name, values)
        except DataError:
            dataset = self.create_dataset(normalize_categories(frame, self.uses, self.known_values))
        scorer = self.create_scorer(dataset)
        if self.quotas and (short := find_shortage(self.quotas, scorer.lists, scorer.row_classes)):
            raise DataError(short.message)
        return scorer

    def get_list_weights(self, lists: ItemLists) -> Floats:
        """Return the probability of each offset vector (row) in each list (column)."""
        if self.queries is None:
            return np.broadcast_to(self.weights, (len(self.weights), lists.count))
        blocks = map_patterns_to_cells(lists.dataset, [str(self.settings.query)], self.queries)
        return self.weights[:, blocks[lists.dataset.pattern_codes[lists.first_rows]]]

    def _order_items(self, scorer: ItemScorer, vectors: Ints | int) -> ItemOrder:
        order = scorer.order_items(self.offsets, vectors)
        if not self.stored_orders or not scorer.lists.count:
            return order
        return apply_orders(order, self.stored_orders, self.hash_inputs(scorer.lists.dataset.frame))

    def _create_sampler(self, lists: ItemLists, seed: int | None, id: str | None) -> ListSampler:
        return ListSampler(lists, sorted(self.required_columns.names), seed, id)

    def _draw_vectors(self, lists: ItemLists, sampler: ListSampler) -> Ints | int:
        """Return the index of each row's offset vector."""
        if len(self.offsets) == 1 or not lists.count:
            return 0
        is_past = compute_cutoffs(self.get_list_weights(lists)) <= sampler.draw_per_list()
        vectors: Ints = is_past.sum(axis=0)[lists.row_lists]
        return vectors

    def compute_fixed_order(self, scorer: ItemScorer) -> ItemOrder:
        """Return the one order of a rule without `randomize`."""
        sampler = self._create_sampler(scorer.lists, _FIXED_SEED, None)
        return self._order_items(scorer, self._draw_vectors(scorer.lists, sampler))

    def iterate_orders(self, scorer: ItemScorer) -> Iterator[tuple[Floats, ItemOrder]]:
        if not self.randomize:
            order = self.compute_fixed_order(scorer)
            if order.has_ties:
                order = self._create_sampler(order.lists, _FIXED_SEED, None).break_ties(
                    order, False
                )
            yield np.ones(scorer.lists.count), order
            return
        for vector, weights in enumerate(self.get_list_weights(scorer.lists)):
            yield weights, self._order_items(scorer, vector)

    def compute_probabilities(self, dataset: Dataset) -> ItemExposures:
        iterate_orders = partial(self.iterate_orders, self.create_scorer(dataset))
        return ItemExposures.from_orders(iterate_orders, dataset.row_count)

    @override
    def rank_items(self, data: Frame, seed: int | None = None, id: str | None = None) -> AnySeries:
        scorer = self._read_items(data)
        lists, id = scorer.lists, None if id is None else validate_column_name(id, "id=")
        sampler = self._create_sampler(lists, seed if self.randomize else _FIXED_SEED, id)
        if self.randomize:
            order = self._order_items(scorer, self._draw_vectors(lists, sampler))
        else:
            order = self.compute_fixed_order(scorer)
        if order.has_ties:
            order = sampler.break_ties(order, self.randomize)
        return pd.Series(order.compute_positions() + 1, lists.dataset.frame.index, name="position")

    @override
    def decide(
        self,
        data: Frame,
        seed: int | None = None,
        id: str | None = None,
        *,
        allow_repeated_ids: bool = False,
    ) -> AnySeries:
        """Return the positions of `rank_items`, with the name "decision"."""
        return self.rank_items(data, seed, id).rename("decision")

    @override
    def explain_decisions(self, data: Frame, decisions: AnySeries | None = None) -> pd.DataFrame:
        """Tabulate each row's expected `exposure`, and its `score` under the mean offsets.

        With `decisions`, the first column is that `position`.
        """
        scorer = self._read_items(data)
        lists, index = scorer.lists, scorer.lists.dataset.frame.index
        exposures = ItemExposures.from_orders(partial(self.iterate_orders, scorer), len(index))
        scores = sum(
            weights[lists.row_lists] * scorer.compute_scores(self.offsets, vector)
            for vector, weights in enumerate(self.get_list_weights(lists))
        )
        table = pd.DataFrame({"exposure": exposures.distributions[:, 1], "score": scores}, index)
        if decisions is not None:
            if not isinstance(decisions, pd.Series) or not decisions.index.equals(index):
                raise DataError("decisions= must be the result of rank_items(data).")
            table.insert(0, "position", decisions.to_numpy())
        return table

    @override
    def to_sql(
        self,
        table: str | tuple[str, ...],
        seed: int | None = None,
        id: str | None = None,
        *,
        dialect: str = "duckdb",
        name: str = "decision",
    ) -> str:
        """Build a query whose column `name` has the positions of `rank_items`."""
        if self.stored_orders or (not self.randomize and len(self.offsets) > 1):
            raise SpecError(
                t"this rule stores the orders of particular lists, which SQL cannot look up. Load "
                t"the positions of rank_items into the database, or solve with "
                t"{Parameter('randomize', True)}."
            )
        emitter = RankingSqlEmitter(self, dialect, seed, id)
        return emitter.build_query(compute_cutoffs(self.weights), table, name)

    def encode_record(self) -> codec.RankingRecord:
        settings = self.settings
        return codec.RankingRecord(
            settings.relevance,
            list(map(codec.encode_term, self.terms)),
            self.offsets.tolist(),
            self.weights.tolist(),
            self.randomize,
            settings.query,
            settings.position_count,
            None if settings.position_weights is None else list(settings.position_weights),
            None if self.queries is None else list(map(encode_values, self.queries)),
            None if self.quotas is None else codec.encode_quotas(self.quotas),
            {key: list(order) for key, order in (self.stored_orders or {}).items()} or None,
        )

    @classmethod
    def decode_record(cls, record: codec.RankingRecord, context: DecodeContext) -> Self:
        terms, queries = tuple(map(codec.decode_term, record.terms)), None
        if record.queries is not None:
            queries = validation.decode_group_keys(record.queries, [*filter(None, [record.query])])
        shape = (len(record.offsets), list_term_starts(terms)[-1])
        weights = validation.decode_floats(record.weights, shape[0], len(queries or [()]))
        validation.require_valid(
            all(sorted(o) == list(range(len(o))) for o in (record.stored_orders or {}).values()),
            "a stored order is not a permutation",
        )
        return cls(
            codec.decode_settings(record),
            terms,
            validation.decode_floats(record.offsets, *shape),
            validation.decode_probabilities(weights.T, *weights.T.shape).T,
            queries,
            None if record.quotas is None else codec.decode_quotas(record.quotas),
            record.randomize,
            record.stored_orders,
        )

    def average_offsets(self) -> RankingRule:
        """Return the rule with one vector: the mean, or with `queries` each one's first."""
        offsets = self.offsets[:1] if self.queries else self.weights.T @ self.offsets
        return replace(self, offsets=offsets, weights=np.ones((1, self.weights.shape[1])))

    def describe_lines(self) -> list[str]:
        subject = "The items" if self.settings.query is None else "The items of each query"
        heading = f"{subject} are sorted by descending score."
        if self.queries is not None:
            lines = [f"{heading} Each of the {len(self.queries):,} queries has its own offsets."]
        else:
            if len(self.offsets) > 1:
                count = format_count(len(self.offsets), "offset vector")
                verb = "draws" if self.randomize else "hashes to"
                heading += f" Each list {verb} one of {count}; on average:"
            parts = np.split(self.average_offsets().offsets[0], list_term_starts(self.terms)[1:-1])
            phrases = filter(None, map(self._describe_term, self.terms, parts, strict=True))
            lines = [heading, f"score = {' + '.join(phrases) or '0'}".replace("+ -", "- ")]
        if quotas := self.quotas:
            shares = "; ".join(
                f"{quotas.describe_group(group)}: {format_number(quotas.shares[group])}"
                for group in quotas.protected_groups.tolist()
            )
            lines.append(f"Items then move up as far as the prefix quotas need [{shares}].")
        if self.stored_orders:
            count = format_count(len(self.stored_orders), "list")
            lines.append(f"The optimized order of {count} is stored, and overrides the scores.")
        return list(map(escape_control_characters, lines))

    def _describe_term(self, term: ScoreTerm, offsets: Floats) -> str:
        offsets = offsets.round(9)
        if not offsets.any():
            return ""
        factors = [] if term.feature is None else [str(term.feature)]
        if term.feature == NORMALIZED_GAIN:
            factors = [f"{self.settings.relevance} / ideal DCG"]
        if term.columns:
            pairs = zip(describe_groups(term.columns, term.keys), offsets, strict=True)
            entries = [f"{group}: {format_number(offset, 4)}" for group, offset in pairs]
            if len(entries) > _MAX_PRINTED_GROUPS:
                entries[_MAX_PRINTED_GROUPS:] = [f"{len(entries) - _MAX_PRINTED_GROUPS:,} more"]
            factors.insert(0, f"[{'; '.join(entries)}]")
        elif offsets[0] != 1:
            factors.insert(0, format_number(offsets[0], 4))
        return " x ".join(factors)


def compute_cutoffs(weights: Floats) -> Floats:
    """Return the draws at which each column of `weights` moves on to its next vector."""
    has_next = np.cumsum(weights[::-1], axis=0)[::-1][1:] > 0
    return np.where(has_next, np.cumsum(weights, axis=0)[:-1], 1.0)
