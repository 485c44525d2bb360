"""Solves a division among agents with identical valuations as number partitioning.

The partition ignores capacities and requirements, so it is the optimum of a relaxation. If it
satisfies them nevertheless, as it often does EF1 and EFX, it is optimal.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.solvers.backend import Backend
from fairopt.solvers.number_partitioning import PartitionKind, solve_number_partition
from fairopt.solvers.program import Program, SolveResult, StandardForm, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

type _Outcome = tuple[SolveResult, Floats | None]


def has_identical_valuations(instance: DivisionInstance) -> bool:
    """Return whether equally entitled agents agree on single copies of all goods or all chores."""
    values = instance.values[0]
    are_goods = (values >= 0).all()
    are_chores = (values <= 0).all() and (instance.copies[:, 0] == 1).all()
    return bool(
        len(instance.agents) > 1
        and values.any()
        and (are_goods or are_chores)
        and instance.is_whole.all()
        and (instance.copies[:, 1] == 1).all()
        and (instance.entitlement == 1).all()
        and (instance.values == values).all()
    )


class IdenticalValuationSolver:
    """Solves the models of an `instance` for which `has_identical_valuations` is true."""

    def __init__(self, instance: DivisionInstance) -> None:
        self._values = instance.values
        self._cells = np.arange(instance.values.size).reshape(instance.shape)
        self._partitions: dict[PartitionKind, SolveResult] = {}

    def solve_for_amounts(
        self,
        model: CompiledModel,
        program: Program,
        backend: Backend,
        solve_generic: Callable[[], _Outcome],
    ) -> _Outcome:
        """Solve `model`, whose rows are all in `program`. Without a proof, call `solve_generic`."""
        partition = self._solve_relaxation(model, backend)
        if partition is None or not _is_feasible(program, partition, backend):
            return solve_generic()
        if partition.status is Status.OPTIMAL or backend.deadline.expired:
            return partition, partition.values
        result, amounts = solve_generic()
        if result.status is Status.OPTIMAL:
            return result, amounts
        if amounts is not None and result.objective > partition.objective:
            return replace(result, bound=min(result.bound, partition.bound)), amounts
        return partition, partition.values

    def _solve_relaxation(self, model: CompiledModel, backend: Backend) -> SolveResult | None:
        """Return the best partition, or None if the objective of `model` is not recognized."""
        kind: PartitionKind = "maximin"
        if model.welfare is not None:
            entries = model.welfare.entries
            kind = "nash" if model.welfare.kind == "nash" else "leximin"
            if not (
                np.array_equal(entries.variables, self._cells)
                and np.array_equal(entries.coefficients, self._values)
                and not entries.constant.any()
            ):
                return None
        elif self._is_total(form := model.program.to_standard_form()):
            # This model breaks the ties of maximin, and all partitions have the same total.
            if (partition := self._partitions.get(kind)) is None:
                return None
            total = float(self._values[0].sum())
            return SolveResult(Status.OPTIMAL, partition.values, total, total)
        elif not self._is_maximin(form):
            return None
        if kind not in self._partitions:
            self._partitions[kind] = solve_number_partition(
                self._values[0], len(self._values), kind, backend.deadline
            )
        return self._partitions[kind]

    def _is_total(self, form: StandardForm) -> bool:
        costs, auxiliary_costs = np.split(form.cost, [self._values.size])
        return np.array_equal(costs, self._values.ravel()) and not (
            auxiliary_costs.any() or form.offset
        )

    def _is_maximin(self, form: StandardForm) -> bool:
        """Return whether `form` maximizes -t, with the row -utility - t <= 0 for each agent."""
        variables = np.flatnonzero(form.cost)
        if form.offset or len(variables) != 1 or form.cost[variables[0]] != -1:
            return False
        rows = form.rows[:, variables].nonzero()[0]
        if len(rows) != len(self._values) or form.row_upper[rows].any():
            return False
        expected = np.zeros((len(rows), len(form.cost)))
        np.put_along_axis(expected, self._cells, -self._values, axis=1)
        expected[:, variables] = -1
        return int(variables[0]) >= self._values.size and np.array_equal(
            form.rows[rows].toarray(), expected
        )


def _is_feasible(program: Program, partition: SolveResult, backend: Backend) -> bool:
    """Return whether some values of the auxiliary variables complete `partition` in `program`."""
    amounts, scaled = partition.values, program.scale_program()
    assert amounts is not None
    # This completion covers models without requirements, even after the deadline.
    values = np.append(amounts, np.full(program.column_count - len(amounts), -partition.objective))
    if scaled.matrix.is_feasible(values / scaled.variable_unit, SOLVER_TOLERANCE):
        return True
    program = program.copy()
    block = program.variable_blocks[0]
    program.set_bounds(block, amounts, amounts)
    return (
        bool((amounts <= block.upper).all()) and backend.solve_program(program).values is not None
    )
