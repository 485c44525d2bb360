"""Loads saved policies. A file names a tag from a fixed table, never an import."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import or_
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from fairopt.api.monitoring import RuleMonitor
from fairopt.families.individual.codec import LipschitzRecord, LookupRecord
from fairopt.families.individual.rule import LipschitzRule, LookupRule
from fairopt.families.learners.codec import LearnedRecord
from fairopt.families.learners.rule import LearnedRule
from fairopt.families.monotone.band_rule import BandRecord, BandRule
from fairopt.families.monotone.codec import MonotoneRecord
from fairopt.families.monotone.rule import MonotoneRule
from fairopt.families.prices.codec import PriceRecord
from fairopt.families.prices.rule import PriceRule
from fairopt.families.rankings.codec import RankingRecord
from fairopt.families.rankings.rule import RankingRule
from fairopt.families.scorecards.codec import ScorecardRuleRecord
from fairopt.families.scorecards.rule import ScorecardRule
from fairopt.families.thresholds.codec import ThresholdRecord
from fairopt.families.thresholds.rule import ThresholdRule
from fairopt.rules.lottery import Lottery
from fairopt.rules.lottery_codec import LotteryRecord
from fairopt.rules.mixture import ConstantRecord, ConstantRule, MixtureRecord, MixtureRule
from fairopt.rules.policy import DecodeContext, Policy
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.document import read_document, translate_decode_errors
from fairopt.rules.serialization.schema import Record

DECODERS: Mapping[type[Record], Callable[[Any, DecodeContext], Policy]] = {
    ThresholdRecord: ThresholdRule.decode_record,
    MonotoneRecord: MonotoneRule.decode_record,
    BandRecord: BandRule.decode_record,
    PriceRecord: PriceRule.decode_record,
    ScorecardRuleRecord: ScorecardRule.decode_record,
    RankingRecord: RankingRule.decode_record,
    LearnedRecord: LearnedRule.decode_record,
    LipschitzRecord: LipschitzRule.decode_record,
    LookupRecord: LookupRule.decode_record,
    ConstantRecord: ConstantRule.decode_record,
    MixtureRecord: MixtureRule.decode_record,
    LotteryRecord: Lottery.decode_record,
}
"""The decoder of each tagged record type."""

_TAGGED_UNION: Any = reduce(or_, DECODERS)


def decode_policy(data: object, trusted: Sequence[str] = ()) -> Policy:
    """Validate `data`, a parsed JSON object, against the record of its tag and decode it."""
    record = msgspec.convert(data, _TAGGED_UNION)
    context = DecodeContext(trusted, partial(decode_policy, trusted=trusted))
    return DECODERS[type(record)](record, context)


def load(path: str | PathLike[str], *, trusted: Sequence[str] = ()) -> Any:
    """Load a rule or a lottery that this or any earlier release saved. The file holds no code.

    Parameters
    ----------
    path : str or path-like
        A file written by `Solution.save`, `Rule.save` or `Lottery.save`.
    trusted : sequence of str, optional
        The qualified names of classes and functions outside scikit-learn that the rule's fitted
        models may import. The error lists any that are missing.

    Returns
    -------
    Rule or Lottery
        A `Lottery` for a division or a selection, otherwise a `Rule`.

    Raises
    ------
    DataError
        If the file is damaged, edited, over 500 MB or from a newer release, or if its models need
        an untrusted name or another version of scikit-learn.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]})
    >>> spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
    >>> fo.solve(spec, data).save("rule.json")
    >>> fo.load("rule.json").decide(data).tolist()
    [0, 0, 1, 1]
    """
    path = Path(path)
    document = read_document(path)
    with translate_decode_errors(path):
        policy = decode_policy(document.rule, [trusted] if isinstance(trusted, str) else trusted)
    policy.set_metadata(document.about)
    if document.baseline is not None and isinstance(policy, Rule):
        policy.set_monitor(RuleMonitor.from_record(document.baseline))
    return policy
