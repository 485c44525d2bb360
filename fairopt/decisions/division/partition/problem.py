"""A division as arrays, with direct evaluation of an allocation. `owners` has each item's agent."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

type ObjectiveKind = Literal["total", "maximin", "leximin", "nash"]
type EnvyNotion = Literal["EF", "EFX", "EF1"]

_MIN_LOG_GAIN = 1e-10
_MAX_TIED_VALUE = 10
_INTEGRALITY_TOLERANCE, _RELATIVE_ERROR = 1e-6, 1e-12


@dataclass(frozen=True, eq=False)
class PartitionProblem:
    """Maximize `objective` subject to `envy_notion` and to utilities of at least `floors`.

    `values` have one sign. They are integers, and `tolerance` is 0, if the data have a common step.
    Utilities tie if they differ by at most `tolerance`, and otherwise differ by at least 1.
    """

    values: Floats
    tolerance: float
    objective: ObjectiveKind
    envy_notion: EnvyNotion | None
    floors: Floats

    @cached_property
    def is_goods(self) -> bool:
        return bool((self.values >= 0).all())

    @cached_property
    def is_identical(self) -> bool:
        return bool((self.values == self.values[0]).all())

    @property
    def has_many_ties(self) -> bool:
        """Whether so many bundles are equally good that enumeration cannot prove an optimum."""
        return self.is_identical or bool(np.abs(self.values).max() <= _MAX_TIED_VALUE)

    @property
    def is_additive(self) -> bool:
        """Whether the objective is a sum of `compute_scores` over the agents."""
        return self.objective in ("total", "nash")

    @property
    def min_gain(self) -> float:
        """The least difference between two objective values that counts as an improvement."""
        return _MIN_LOG_GAIN if self.objective == "nash" else 1.0

    def round_bound(self, bound: float) -> float:
        """Round down an upper bound on a sum of `values`, if those are integers."""
        if self.tolerance:
            return bound
        return (
            float(np.floor(bound + _INTEGRALITY_TOLERANCE + SOLVER_TOLERANCE * abs(bound)))
            if np.isfinite(bound)
            else bound
        )

    def raise_floors(self, floors: Floats | float) -> PartitionProblem:
        if not self.tolerance:
            floors = np.ceil(floors - _INTEGRALITY_TOLERANCE - _RELATIVE_ERROR * np.abs(floors))
        return replace(self, floors=np.maximum(self.floors, floors))

    def compute_scores(self, utilities: Floats) -> Floats:
        """Return each utility's term of the objective, which is 0 unless `is_additive`."""
        if self.objective == "nash":
            with np.errstate(divide="ignore"):
                return np.log(utilities)
        return utilities * self.is_additive

    def build_indicators(self, owners: Ints) -> Bools:
        indicators: Bools = owners == np.arange(len(self.values))[:, None]
        return indicators

    def compute_utilities(self, owners: Ints) -> Floats:
        return np.bincount(owners, self.values[owners, np.arange(len(owners))], len(self.values))

    def compute_rank(self, owners: Ints) -> Floats:
        """Return the vector whose lexicographic order is that of the objective."""
        utilities = np.sort(self.compute_utilities(owners))
        if self.objective == "nash":
            positive = utilities[utilities > 0]
            return np.array([len(positive), np.log(positive).sum()])
        if self.objective == "total":
            return utilities.sum(keepdims=True)
        return utilities if self.objective == "leximin" else utilities[:1]

    def convert_rank(self, rank: Floats) -> float:
        """Return the objective as it is reported: for Nash welfare, the geometric mean."""
        if self.objective == "nash":
            return float(np.exp(rank[1] / rank[0])) if rank[0] else 0.0
        return float(rank[0])

    def attains_bound(self, owners: Ints, bound: Floats) -> bool:
        return bool((self.compute_rank(owners) > bound - self.min_gain / 2).all())

    def is_better(self, owners: Ints, other: Ints | None) -> bool:
        if other is None:
            return True
        differences = self.compute_rank(owners) - self.compute_rank(other)
        return bool((differences[np.abs(differences) >= self.min_gain / 2][:1] > 0).any())

    def compute_compared_values(self, bundles: Bools) -> tuple[Floats, Floats]:
        """Return each agent's value of each of `bundles` as its own, and as another agent's.

        Rows are bundles. An agent is envious if the second value of another bundle exceeds the
        first value of its own.
        """
        sums = bundles @ self.values.T
        removed = np.zeros_like(sums)
        if self.envy_notion != "EF":
            for agent, sizes in enumerate(np.abs(self.values)):
                order = np.argsort(-sizes if self.envy_notion == "EF1" else sizes)
                if len(order := order[sizes[order] > 0]):
                    held = bundles[:, order]
                    removed[:, agent] = sizes[order][held.argmax(axis=1)] * held.any(axis=1)
        return (sums, sums - removed) if self.is_goods else (sums + removed, sums)

    def find_envious_pairs(self, owners: Ints) -> Bools:
        """Return whether the agent of each row envies the agent of each column."""
        if self.envy_notion is None:
            return np.zeros((len(self.values),) * 2, dtype=bool)
        as_own, as_other = self.compute_compared_values(self.build_indicators(owners))
        return as_own.diagonal()[:, None] + self.tolerance < as_other.T

    def is_feasible(self, owners: Ints) -> bool:
        meets_floors = (self.compute_utilities(owners) >= self.floors - self.tolerance).all()
        return bool(meets_floors and not self.find_envious_pairs(owners).any())
