"""Welfare objectives over a vector, which require a sequence of solves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fairopt._util.arrays import Floats
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program, SolveResult

type Solve[Payload] = Callable[[Program], tuple[SolveResult, Payload]]
"""Solves an extension of the original program. The payload is passed through to the caller."""


@dataclass(frozen=True, eq=False)
class WelfareObjective:
    """Leximin, Nash welfare or a rank profile of `entries`, whose maximum magnitudes are `scale`.

    `weights` are the exponents of the entries in the Nash product.
    """

    kind: Literal["leximin", "nash", "greedy", "generous"]
    entries: Affine
    scale: Floats
    weights: Floats

    @property
    def is_profile(self) -> bool:
        """Whether the entries are counts by rank, which are optimized by linear stages."""
        return self.kind in ("greedy", "generous")
