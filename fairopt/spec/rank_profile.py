"""The `RankProfile` objective."""

from dataclasses import dataclass
from typing import Literal

from fairopt.errors import SpecError
from fairopt.spec.atoms import RANK, PerEntityMeasure
from fairopt.spec.measures import Welfare
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import set_fields

rank_counts = PerEntityMeasure("RankProfile", RANK)
"""The number of assigned pairs at each rank, in ascending order of rank."""


@register_record("rank_profile", inner="inner", kind="kind")
@dataclass(frozen=True, init=False, eq=False, repr=False)
class RankProfile(Welfare):
    """The objective that optimizes the number of assigned pairs at each rank, lexicographically.

    It applies to an `Assignment` with `rank`, and can only be maximized.

    Parameters
    ----------
    kind : {"greedy", "generous"}
        "greedy" maximizes the number of first choices, then of second choices, and so on.
        `Solution.objective` is the number of first choices. "generous" maximizes the number of
        assigned pairs, which is `Solution.objective`, then minimizes the number at the worst rank,
        then at the next worst, and so on.

    Raises
    ------
    SpecError
        If `kind` is neither "greedy" nor "generous".

    Examples
    --------
    >>> rows = [("Ada", "x", 1), ("Ada", "y", 2), ("Ben", "x", 1), ("Ben", "z", 3)]
    >>> pairs = pd.DataFrame(rows, columns=["student", "project", "rank"])
    >>> decision = fo.Assignment("student", "project", rank="rank")
    >>> solution = fo.solve(fo.Spec(decision, maximize=fo.RankProfile("greedy")), pairs)
    >>> solution.probabilities[True].tolist()
    [0.0, 1.0, 1.0, 0.0]
    """

    def __init__(self, kind: Literal["greedy", "generous"]) -> None:
        if kind not in ("greedy", "generous"):
            raise SpecError(f'RankProfile takes "greedy" or "generous", not {kind!r}.')
        set_fields(self, inner=rank_counts, kind=kind)

    def __repr__(self) -> str:
        return f"RankProfile({self.kind!r})"
