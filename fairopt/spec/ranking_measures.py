"""The measures of a `Ranking`."""

from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.measures import attach_docstring

NORMALIZED_GAIN = ("normalized gain",)
"""A pseudo-column: each row's relevance over the ideal DCG of its query."""

_EXPOSURE = Term(ActionSelector.EXPOSED)

exposure = LinearStatistic("exposure", (_EXPOSURE,))
exposure_per_relevance = LinearStatistic(
    "exposure_per_relevance", (_EXPOSURE,), per=ActionSelector.RELEVANCE
)
ndcg = LinearStatistic(
    "ndcg", (Term(ActionSelector.EXPOSED, column=NORMALIZED_GAIN),), per=ActionSelector.IDEAL_SHARE
)

_SETUP = """
    >>> items = pd.DataFrame({"seller": list("aab"), "relevance": [4, 2, 1], "shown": [2, 1, 3]})
    >>> decision = fo.Ranking("relevance", position_weights=[1, 0.5, 0.25])
"""
attach_docstring(
    exposure,
    "The mean position weight per item of a `Ranking`.",
    _SETUP,
    """
    >>> fo.evaluate(fo.exposure.by("seller"), items, "shown", decision=decision).to_dict()
    {'a': 0.75, 'b': 0.25}
    """,
)
attach_docstring(
    exposure_per_relevance,
    "The total position weight of the items of a `Ranking`, over their total relevance.",
    _SETUP,
    """
    >>> measure = fo.exposure_per_relevance.by("seller")
    >>> fo.evaluate(measure, items, "shown", decision=decision).to_dict()
    {'a': 0.25, 'b': 0.25}
    """,
)
attach_docstring(
    ndcg,
    """
    The normalised discounted cumulative gain of a `Ranking`, averaged over the queries.

    The gain is the relevance. A query whose items all have a relevance of 0 is left out.
    """,
    _SETUP,
    """
    >>> round(fo.evaluate(fo.ndcg, items, "shown", decision=decision), 3)
    0.81
    """,
)
