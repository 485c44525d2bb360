"""The saved record of a ranking rule."""

from typing import Annotated

import msgspec

from fairopt.families.rankings.lists import ListSettings
from fairopt.families.rankings.quotas import QuotaTable
from fairopt.families.rankings.scores import ScoreTerm
from fairopt.rules.serialization.schema import Index, Probability, Record
from fairopt.rules.serialization.validation import decode_group_keys, require_valid
from fairopt.rules.serialization.values import Value, encode_values
from fairopt.spec.prefix_quota import SHARE_TOLERANCE
from fairopt.spec.ranking_measures import NORMALIZED_GAIN


class ScoreTermRecord(Record):
    """The feature is `column`, the normalized gain, or 1 if neither is set."""

    by: list[str]
    groups: list[list[Value]]
    column: str | None = None
    is_normalized_gain: bool = False


class QuotaRecord(Record):
    by: list[str]
    groups: list[list[Value]]
    shares: list[Probability]
    strict_shares: list[Probability]


class RankingRecord(Record, tag="ranking"):
    """`offsets` and `weights` have a row per vector. `weights` has a column per `queries` entry."""

    relevance: str
    terms: list[ScoreTermRecord]
    offsets: list[list[float]]
    weights: list[list[Probability]]
    randomize: bool
    query: str | None = None
    position_count: Annotated[int, msgspec.Meta(ge=1)] | None = None
    position_weights: list[float] | None = None
    queries: list[list[Value]] | None = None
    quotas: QuotaRecord | None = None
    stored_orders: dict[str, list[Index]] | None = None


def encode_term(term: ScoreTerm) -> ScoreTermRecord:
    column = term.feature if isinstance(term.feature, str) else None
    groups = list(map(encode_values, term.keys))
    return ScoreTermRecord(list(term.columns), groups, column, term.feature == NORMALIZED_GAIN)


def decode_term(record: ScoreTermRecord) -> ScoreTerm:
    feature = NORMALIZED_GAIN if record.is_normalized_gain else record.column
    return ScoreTerm(feature, tuple(record.by), decode_group_keys(record.groups, record.by))


def encode_quotas(table: QuotaTable) -> QuotaRecord:
    groups = list(map(encode_values, table.keys))
    return QuotaRecord(list(table.columns), groups, list(table.shares), list(table.strict_shares))


def decode_quotas(record: QuotaRecord) -> QuotaTable:
    keys = decode_group_keys(record.groups, record.by)
    require_valid(
        len(keys) == len(record.shares) == len(record.strict_shares)
        and sum(record.shares) <= 1 + SHARE_TOLERANCE,
        "its quotas do not have a share per group, with a sum of at most 1",
    )
    return QuotaTable(tuple(record.by), keys, tuple(record.shares), tuple(record.strict_shares))


def decode_settings(record: RankingRecord) -> ListSettings:
    weights = None if record.position_weights is None else tuple(record.position_weights)
    require_valid(
        weights is None or len(weights) == record.position_count,
        "its position weights do not match its number of positions",
    )
    return ListSettings(record.relevance, record.query, record.position_count, weights)
