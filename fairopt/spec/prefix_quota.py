"""`PrefixQuota`: a minimum share of a group in every prefix of every ranked list."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from fairopt._util.formatting import format_list, format_number, join_phrases, quote_value
from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec.constraints import RuleConstraint
from fairopt.spec.limit_arguments import is_mapping, parse_group_limits
from fairopt.spec.measures import Measure
from fairopt.spec.ranking_measures import exposure
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import Columns, set_fields, validate_column_names, validate_finite

SHARE_TOLERANCE = 1e-9
"""Added before rounding down, since 0.29 * 100 is below 29 in floating point."""


@register_record("prefix_quota", by="by", min_share="min_share", allow_shortage="allow_shortage")
@dataclass(frozen=True, eq=False, repr=False, init=False)
class PrefixQuota(RuleConstraint):
    """Require at least floor(share * k) items of a group among the first k, in every list.

    It holds in every draw of a `Ranking`, for each k up to `position_count`.

    Parameters
    ----------
    by : str or list of str
        The columns that define the groups. All quotas of a spec must use the same ones.
    min_share : mapping or Series
        The share of each protected group. With several columns in `by`, the keys are tuples.
    allow_shortage : bool, default False
        If True, a query with too few items of a group meets the quota until they run out. By
        default, such a query is an error.

    Raises
    ------
    SpecError
        If `min_share` is empty, or its shares are negative or sum to over 1.

    Examples
    --------
    >>> items = pd.DataFrame({"seller": list("aaabb"), "relevance": [5, 4, 3, 2, 1]})
    >>> quota = fo.PrefixQuota("seller", min_share={"b": 0.5})
    >>> decision = fo.Ranking("relevance", uses="seller")
    >>> spec = fo.Spec(decision, maximize=fo.total_value, require=quota)
    >>> fo.solve(spec, items).rule.rank_items(items).tolist()
    [1, 3, 5, 2, 4]
    """

    by: tuple[str, ...]
    min_share: Mapping[Hashable, float]
    allow_shortage: bool

    def __init__(
        self, by: Columns, min_share: Mapping[Any, float], *, allow_shortage: bool = False
    ) -> None:
        columns = validate_column_names(by, "by=")
        if not columns or not is_mapping(min_share):
            raise SpecError(
                "PrefixQuota takes a column and a share per group, as in "
                "fo.PrefixQuota('seller', min_share={'tenant': 0.3})."
            )
        shares = parse_group_limits(min_share, columns)
        for group, share in shares.items():
            validate_finite(share, f"the min_share of {quote_value(group)}", 0, 1)
        if (total := sum(shares.values())) > 1 + SHARE_TOLERANCE:
            raise SpecError(
                t"the shares in {Parameter('min_share')} sum to {format_number(total)}. Lower "
                t"them to sum to at most 1."
            )
        if allow_shortage not in (True, False):
            raise SpecError(f"allow_shortage= is True or False, not {allow_shortage!r}.")
        set_fields(self, by=columns, min_share=shares, allow_shortage=bool(allow_shortage))

    @property
    def measures(self) -> tuple[Measure, ...]:
        return (exposure.by(self.by),)

    def describe_meaning(self) -> str:
        shares = join_phrases(
            f"{format_number(100 * share, 4)}% of {quote_value(group)}"
            for group, share in self.min_share.items()
        )
        return (
            f"by {format_list(self.by)}, every prefix of every list has at least {shares}, "
            f"rounded down{', until the group has no more items' * self.allow_shortage}"
        )

    def __repr__(self) -> str:
        return f"prefix quota by {' and '.join(self.by)}"
