"""Decoding of stored spec records. Importing this module registers every record tag."""

from fairopt.api.baseline import Baseline
from fairopt.decisions.classification.decision import Classification
from fairopt.decisions.ranking.decision import Ranking
from fairopt.decisions.regression.decision import Regression
from fairopt.decisions.score_bands.decision import ScoreBands
from fairopt.decisions.single_slot.decision import SingleSlot
from fairopt.spec.action_payoff import ActionPayoff
from fairopt.spec.change_count import ChangeCount
from fairopt.spec.disjunction import Disjunction
from fairopt.spec.prefix_quota import PrefixQuota
from fairopt.spec.rank_profile import RankProfile
from fairopt.spec.serialization import decode_spec_value, unpickle_spec_value
from fairopt.spec.stable_matching import StableMatching

__all__ = [
    "ActionPayoff",
    "Baseline",
    "ChangeCount",
    "Classification",
    "Disjunction",
    "PrefixQuota",
    "RankProfile",
    "Ranking",
    "Regression",
    "ScoreBands",
    "SingleSlot",
    "StableMatching",
    "decode_spec_value",
    "unpickle_spec_value",
]
