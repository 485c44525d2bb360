"""The constraints that a decision itself puts on every draw, such as capacities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_number, join_phrases
from fairopt.errors import Infeasible, SolverError
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.program import Labels, Program, Status

_FEASIBILITY_TOLERANCE = 1e-8
_SHORTFALL_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class StructuralConstraints:
    """The constraints `lower <= rows @ amounts <= upper`."""

    name: str
    rows: sparse.csr_array
    lower: Floats
    upper: Floats
    labels: Labels


def verify_structure(
    constraints: Sequence[StructuralConstraints], amounts: sparse.csr_array
) -> None:
    """Raise `SolverError` if any draw, a row of `amounts`, violates a constraint."""
    columns = sparse.csr_array(amounts.T)  # cheaper to transpose than the constraints
    for each in constraints:
        values = (each.rows @ columns).toarray().T
        scale = np.maximum(1, (abs(each.rows) @ abs(columns)).toarray().T)
        tolerance = _FEASIBILITY_TOLERANCE * scale
        if ((values < each.lower - tolerance) | (values > each.upper + tolerance)).any():
            raise SolverError(f"an outcome breaks the {each.name}, so the lottery is withheld.")


def explain_shortfall(
    program: Program, constraints: Sequence[StructuralConstraints], backend: Backend, hint: str
) -> Infeasible | None:
    """Minimize the total violation of the bounds that exclude zero; None if that is zero."""
    slacks = []
    for each in constraints:
        count = len(each.lower)
        below = program.add_variables("short", count, 0, np.where(each.lower > 0, np.inf, 0))
        above = program.add_variables("over", count, 0, np.where(each.upper < 0, np.inf, 0))
        shape = (count, program.column_count)
        plus, minus = (sparse.eye_array(*shape, k=v[0] if count else 0) for v in (below, above))
        rows = sparse.csr_array((each.rows.data, each.rows.indices, each.rows.indptr), shape)
        program.add_rows(each.name, sparse.csr_array(rows + plus - minus), each.lower, each.upper)
        program.objective -= Affine.from_variables(np.append(below, above)).sum_entries()
        slacks.append((each, below, above))
    result = backend.solve_program(program)
    if (
        result.status is not Status.OPTIMAL
        or result.values is None
        or result.objective > -_SHORTFALL_TOLERANCE
    ):
        return None
    repair, phrases = dict[str, float | None](), []
    for each, below, above in slacks:
        shortfalls = np.abs(result.values[below] - result.values[above])
        for row in np.flatnonzero(shortfalls > _SHORTFALL_TOLERANCE).tolist():
            name, required = each.labels()[row], abs(each.lower[row])
            repair[name] = attainable = round(required - shortfalls[row], 9)
            phrases.append(
                f"the {name} can reach only {format_number(attainable or 0)} of "
                f"{format_number(required)}"
            )
    message = f"no outcome exists, whatever the requirements: at best, {join_phrases(phrases)}."
    return Infeasible(f"{message} {hint}", list(repair), [repair])
