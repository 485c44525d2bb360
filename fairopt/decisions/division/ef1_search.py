"""Local search for an EF1 allocation with a high linear objective, by moves and swaps of items."""

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.decisions.division.partition.envy_violations import EnvyViolations
from fairopt.solvers.deadline import Deadline

_TOLERANCE = 1e-13  # relative to an agent's total value
_MAX_CANDIDATE_TERMS = 50_000


class Ef1LocalSearch:
    """`values`, a row per agent, are only goods or only chores. Entitlements are equal.

    Each agent also owns a dummy item of value 0, so that a move is a swap with a dummy.
    """

    def __init__(self, values: Floats, deadline: Deadline) -> None:
        self._agent_count, self._item_count = values.shape
        self._is_goods, self._deadline = bool((values >= 0).all()), deadline
        magnitudes = np.abs(values)
        totals = magnitudes.sum(axis=1, keepdims=True)
        self._sizes = self._append_dummies(magnitudes / np.where(totals > 0, totals, 1))

    def _append_dummies(self, matrix: Floats) -> Floats:
        """Return the transpose of `matrix`, with a row of zeros for each dummy item."""
        return np.vstack([matrix.T, np.zeros((self._agent_count, self._agent_count))])

    def improve_allocation(self, owners: Ints, profits: Floats) -> Ints | None:
        """Repair `owners` until it is EF1, then raise the sum of `profits` to a local maximum.

        Return each item's owner, or None if the repair fails or the deadline expires.
        """
        profits, agents = self._append_dummies(profits), np.arange(self._agent_count)
        min_gain = _TOLERANCE * np.abs(profits).max()
        owners = np.append(owners, agents)
        while not self._deadline.expired:
            bundles = EnvyViolations(self._sizes, owners, self._is_goods, "EF1", _TOLERANCE)
            is_feasible = not bundles.violations.any()
            gains = profits[:, owners] - profits[np.arange(len(owners)), owners][:, None]
            gains += gains.T
            is_candidate = owners[:, None] < owners
            if is_feasible:
                is_candidate &= gains > min_gain
            else:
                envied, envier = divmod(int(bundles.violations.argmax()), self._agent_count)
                is_involved = (owners == envier) | (owners == envied)
                is_candidate &= is_involved[:, None] | is_involved
            first, second = np.nonzero(is_candidate)
            order = np.argsort(-gains[first, second], kind="stable")
            order = order[: _MAX_CANDIDATE_TERMS // self._agent_count]
            first, second = first[order], second[order]
            reductions = bundles.compute_violation_reductions(first, second)
            accepted = np.flatnonzero(reductions >= 0 if is_feasible else reductions > _TOLERANCE)
            if not len(accepted):
                return owners[: self._item_count] if is_feasible else None
            scores = gains[first, second][accepted] / (1 if is_feasible else reductions[accepted])
            best = accepted[scores.argmax()]
            owners[[first[best], second[best]]] = owners[[second[best], first[best]]]
            owners[self._item_count :] = agents
        return None
