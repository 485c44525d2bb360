"""Best-bound-first branch and bound for maximization."""

import heapq
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Status

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Node:
    """A subproblem whose objective is at most `bound`. Nodes sort by descending bound."""

    bound: float

    def __lt__(self, other: Node) -> bool:
        return self.bound > other.bound


class BranchAndBound[Subproblem: Node, Solution](ABC):
    """The node queue, incumbent and dual bound of a search. Subclasses bound and branch.

    A node is pruned unless its bound exceeds the incumbent's objective by over `gap_tolerance`.
    With `dives`, the search follows first children down to a leaf, which finds incumbents early.
    """

    def __init__(
        self,
        name: str,
        deadline: Deadline,
        incumbent: Solution,
        gap_tolerance: float,
        *,
        dives: bool = False,
    ) -> None:
        self.deadline, self.gap_tolerance = deadline, gap_tolerance
        self.incumbent, self.objective = incumbent, -math.inf
        self.node_count = 0
        self._name, self._dives = name, dives
        self._open_nodes: list[Subproblem] = []
        self._discarded_bound = -math.inf

    @abstractmethod
    def process_node(self, node: Subproblem) -> Sequence[Subproblem]:
        """Bound `node`, update the incumbent, and return the subproblems that remain open."""

    def can_improve(self, bound: float) -> bool:
        return bound > self.objective + self.gap_tolerance

    def update_incumbent(self, solution: Solution, objective: float) -> None:
        """Make the feasible `solution` the incumbent if its `objective` is strictly greater."""
        if objective > self.objective:
            self.incumbent, self.objective = solution, objective

    def record_discarded_bound(self, bound: float) -> None:
        """Keep the dual bound valid for a region with this `bound` that is not searched."""
        self._discarded_bound = max(self._discarded_bound, bound)

    def search_tree(self, root: Subproblem) -> tuple[Status, float]:
        """Search until the gap closes or the deadline expires. Return the status and dual bound."""
        queue = self._open_nodes = [root]
        while queue and self.can_improve(queue[0].bound) and not self.deadline.expired:
            children = self._visit_node(heapq.heappop(queue))
            while self._dives and children and not self.deadline.expired:
                self._push_nodes(children[1:])
                children = self._visit_node(children[0])
            self._push_nodes(children)
        bound = self._compute_dual_bound()
        if self.can_improve(bound):
            return Status.LIMIT_REACHED, bound
        return Status.INFEASIBLE if self.objective == -math.inf else Status.OPTIMAL, bound

    def _push_nodes(self, nodes: Sequence[Subproblem]) -> None:
        for node in nodes:
            heapq.heappush(self._open_nodes, node)

    def _compute_dual_bound(self, unqueued_nodes: Sequence[Subproblem] = ()) -> float:
        open_bounds = (node.bound for node in (*self._open_nodes[:1], *unqueued_nodes))
        return max(self._discarded_bound, self.objective, *open_bounds)

    def _visit_node(self, node: Subproblem) -> Sequence[Subproblem]:
        children = self.process_node(node)
        self.node_count += 1
        bound = self._compute_dual_bound(children)
        gap = bound - self.objective if bound > self.objective else 0.0
        self.deadline.stage = f"{self._name}, gap {gap:.1e}"
        logger.debug(
            "%s: node %d, %d open, objective %.12g, bound %.12g, gap %.3g",
            self._name,
            self.node_count,
            len(self._open_nodes) + len(children),
            self.objective,
            bound,
            gap,
        )
        return children
