"""Solves a MIP whose only link between its parts is the objective, one part at a time."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fairopt._util.arrays import Ints
from fairopt.solvers.backends.highs import Highs
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import SolveResult, StandardForm, Status


class SeparableProgram:
    """The connected components of `matrix`.

    A free continuous variable that occurs only in one equation is substituted out first, since
    the definition of a total would join all parts.
    """

    def __init__(self, matrix: StandardForm) -> None:
        columns = sparse.csc_array(matrix.rows)
        is_free = np.isinf(matrix.lower) & np.isinf(matrix.upper) & ~matrix.integer
        singletons = np.flatnonzero(is_free & (np.diff(columns.indptr) == 1))
        rows = columns.indices[columns.indptr[singletons]]
        is_equation = (matrix.row_lower == matrix.row_upper)[rows]
        self._definitions, first = np.unique(rows[is_equation], return_index=True)
        self._defined = singletons[is_equation][first]
        self._pivots = columns.data[columns.indptr[self._defined]]
        multipliers = matrix.cost[self._defined] / self._pivots
        self._matrix = replace(
            matrix,
            cost=matrix.cost - multipliers @ matrix.rows[self._definitions],
            offset=matrix.offset + float(multipliers @ matrix.row_lower[self._definitions]),
        )
        kept_rows = np.delete(np.arange(len(matrix.row_lower)), self._definitions)
        kept_columns = np.delete(np.arange(len(matrix.cost)), self._defined)
        body = matrix.rows[kept_rows][:, kept_columns] != 0
        graph = sparse.block_array([[None, body], [body.T, None]])
        count, labels = csgraph.connected_components(graph, directed=False)

        def split_by_label(indices: Ints, codes: Ints) -> list[Ints]:
            order = np.argsort(codes, kind="stable")
            return np.split(indices[order], codes[order].searchsorted(np.arange(1, count)))

        self.parts = list(
            zip(
                split_by_label(kept_rows, labels[: len(kept_rows)]),
                split_by_label(kept_columns, labels[len(kept_rows) :]),
                strict=True,
            )
        )
        """The rows and the columns of each part."""

    def solve_parts(self, deadline: Deadline, node_budget: int, gap: float) -> SolveResult:
        """Solve each part within `node_budget` nodes times variables, to a total `gap`."""
        matrix, count = self._matrix, len(self.parts)
        values, bound, status = np.zeros(len(matrix.cost)), matrix.offset, Status.OPTIMAL
        for rows, columns in self.parts:
            if not len(columns):  # a row without variables
                if (matrix.row_lower[rows] > gap).any() or (matrix.row_upper[rows] < -gap).any():
                    return SolveResult(Status.INFEASIBLE)
                continue
            part = StandardForm(
                matrix.cost[columns] * count,
                0.0,
                matrix.lower[columns],
                matrix.upper[columns],
                matrix.integer[columns],
                matrix.rows[rows][:, columns],
                matrix.row_lower[rows],
                matrix.row_upper[rows],
            )
            node_count = max(node_budget // len(columns), 1)
            result = Highs(part, deadline, mip_max_nodes=node_count, mip_abs_gap=gap).solve_model()
            if result.values is None:
                return SolveResult(result.status)
            values[columns], bound = result.values, bound + result.bound / count
            status = status if result.status is Status.OPTIMAL else Status.LIMIT_REACHED
        objective = float(matrix.cost @ values + matrix.offset)
        residuals = matrix.row_lower[self._definitions] - matrix.rows[self._definitions] @ values
        values[self._defined] = residuals / self._pivots
        return SolveResult(status, values, objective, bound)
