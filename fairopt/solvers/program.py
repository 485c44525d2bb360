"""A sparse linear or mixed-integer program, built in named blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, compute_group_maxima
from fairopt.solvers.affine import Affine, extract_triplets

type Labels = Callable[[], Sequence[str]]
"""Returns the names of a block's variables or rows. It is called only for export."""

type Bound = Floats | Bools | float

UNBOUNDED_MESSAGE = (
    "the objective can be improved without end. Bound the quantity that allows it, such as the "
    "payments: fo.subsidy.sum() <= 1000."
)


@dataclass(frozen=True, eq=False)
class NamedRange:
    """A block of consecutive variables or rows, with their bounds."""

    name: str
    span: slice
    lower: Floats
    upper: Floats
    labels: Labels | None
    max_unit: float = np.inf  # the maximum unit by which `scale_program` divides these rows


@dataclass(frozen=True, eq=False)
class OrderStatistic:
    """Variables t that linearize a sum of the k least or k greatest of some expressions.

    `deviations` are the variables for max(0, direction * (t - expression)). Some optimum has t at
    its bound or equal to one of the expressions, which a solver cannot infer from single rows.
    """

    variables: Ints
    deviations: Ints
    direction: Literal[-1, 1]


class Status(Enum):
    OPTIMAL = auto()
    INFEASIBLE = auto()
    LIMIT_REACHED = auto()  # a time or node limit ended the search, possibly with an incumbent


@dataclass(frozen=True, eq=False)
class SolveResult:
    """A solver's result. `bound` is the dual bound, and `duals` are d(objective)/d(row bound).

    If `is_degenerate` is true, the dual values may not be unique, and can overstate the gain from
    relaxing a row. In a leximin search, the `proved_level_count` least entries are optimal.
    """

    status: Status
    values: Floats | None = None
    objective: float = -np.inf
    bound: float = np.inf
    duals: Floats | None = None
    is_degenerate: bool = False
    proved_level_count: int = 0


@dataclass(frozen=True, eq=False)
class StandardForm:
    """Maximize cost @ x + offset with row_lower <= rows @ x <= row_upper, lower <= x <= upper."""

    cost: Floats
    offset: float
    lower: Floats
    upper: Floats
    integer: Bools
    rows: sparse.csr_array
    row_lower: Floats
    row_upper: Floats

    def count_inactive_bounds(self, values: Floats, tolerance: float) -> int:
        """Count the variables and rows that are over `tolerance` inside both of their bounds."""
        point = np.concatenate([values, self.rows @ values])
        lower = np.concatenate([self.lower, self.row_lower])
        upper = np.concatenate([self.upper, self.row_upper])
        return int(np.count_nonzero((point > lower + tolerance) & (point < upper - tolerance)))

    def is_feasible(self, values: Floats, tolerance: float) -> bool:
        """Return whether `values` satisfies bounds, rows and integrality within `tolerance`."""
        activities, integers = self.rows @ values, values[self.integer]
        violations = [
            self.lower - values,
            values - self.upper,
            self.row_lower - activities,
            activities - self.row_upper,
            np.abs(integers - integers.round()),
        ]
        return bool((np.concatenate(violations) <= tolerance).all())

    def restrict_to_optimal_face(self, duals: Floats, tolerance: float) -> StandardForm:
        """Fix each row with a nonzero dual and each variable with a nonzero reduced cost."""
        reduced_costs = self.cost - self.rows.T @ duals
        lower, upper = _fix_active_bounds(self.lower, self.upper, reduced_costs, tolerance)
        row_lower, row_upper = _fix_active_bounds(self.row_lower, self.row_upper, duals, tolerance)
        return replace(self, lower=lower, upper=upper, row_lower=row_lower, row_upper=row_upper)


def _fix_active_bounds(
    lower: Floats, upper: Floats, multipliers: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    at_upper = (multipliers > tolerance) & np.isfinite(upper)
    at_lower = (multipliers < -tolerance) & np.isfinite(lower)
    return np.where(at_upper, upper, lower), np.where(at_lower, lower, upper)


@dataclass(frozen=True, eq=False)
class ScaledProgram:
    """A program rescaled so that its variables, rows and objective have magnitude about one.

    Solver tolerances are absolute, so scaling makes them independent of the data's units.
    """

    matrix: StandardForm
    variable_unit: Floats
    row_unit: Floats
    objective_unit: float

    def unscale_result(self, result: SolveResult) -> SolveResult:
        unit = self.objective_unit
        return SolveResult(
            result.status,
            None if result.values is None else result.values * self.variable_unit,
            result.objective * unit,
            result.bound * unit,
            None if result.duals is None else result.duals * unit / self.row_unit,
            result.is_degenerate,
        )


class Program:
    """A program that maximizes `objective`, in unscaled units.

    `implied_integers` lists continuous variables that are integral in some optimum. It and
    `order_statistics` are hints for solvers that need a finite domain for every variable.
    `initial_values` of the first variables, which are integers, are a start for a MIP solver.
    `lazy_rows` are mostly inactive at an optimum, and the program is bounded without them.
    A MIP that `has_weak_relaxation` goes to CP-SAT by default, if it has an integer reformulation.
    """

    def __init__(self) -> None:
        self.objective = Affine.from_constants(0.0)
        self.variable_blocks: list[NamedRange] = []
        self.row_blocks: list[NamedRange] = []
        self.column_count = self.row_count = 0
        self.implied_integers: list[Ints] = []
        self.order_statistics: list[OrderStatistic] = []
        self.lazy_rows: list[slice] = []
        self.initial_values: Floats | None = None
        self.has_weak_relaxation = False
        self._units: list[Floats] = []
        self._integer: list[Bools] = []
        self._entries: list[tuple[Ints, Ints, Floats]] = []

    def copy(self) -> Program:
        program = Program()
        for name, value in vars(self).items():
            setattr(program, name, list(value) if isinstance(value, list) else value)
        return program

    def scale_variables(self, factor: float) -> Program:
        """Return a copy in which the scaled values of the existing variables grow by `factor`."""
        program = self.copy()
        program._units = [unit / factor for unit in self._units]
        return program

    def map_rows_from(self, earlier: Program) -> Ints | None:
        """Return the indices here of the rows of `earlier`, or None unless only rows were added."""
        pairs = list(zip(earlier.row_blocks, self.row_blocks, strict=False))
        is_extension = all(
            old.name == new.name and len(old.lower) <= len(new.lower) for old, new in pairs
        )
        if not (
            is_extension
            and self.column_count == earlier.column_count
            and len(pairs) == len(earlier.row_blocks)
        ):
            return None
        rows = [np.arange(len(old.lower)) + new.span.start for old, new in pairs]
        return np.concatenate([np.empty(0, dtype=np.intp), *rows])

    def relax_integrality(self) -> Program:
        program = self.copy()
        program._integer = [np.zeros(len(flags), dtype=bool) for flags in self._integer]
        return program

    def fix_integers(self, values: Floats) -> Program:
        """Return the LP with the integer variables fixed at `values`."""
        program = self.relax_integrality()
        for block, is_integer in zip(self.variable_blocks, self._integer, strict=True):
            rounded = values[block.span].round()
            program.set_bounds(
                block, *(np.where(is_integer, rounded, side) for side in (block.lower, block.upper))
            )
        return program

    def is_integer(self, variables: Ints | slice = slice(None)) -> Bools:
        return np.concatenate([np.empty(0, dtype=bool), *self._integer])[variables]

    def round_integers(self, values: Floats) -> Floats:
        """Return `values` with the integer variables rounded."""
        return np.where(self.is_integer(), values.round(), values)

    def set_bounds(
        self, block: NamedRange, lower: Bound | None = None, upper: Bound | None = None
    ) -> NamedRange:
        """Replace the bounds of `block`, and return it. Row bounds exclude the constant terms."""
        blocks = self.row_blocks if block in self.row_blocks else self.variable_blocks
        size = len(block.lower)
        changed = replace(
            block,
            lower=block.lower if lower is None else _broadcast_to(lower, size),
            upper=block.upper if upper is None else _broadcast_to(upper, size),
        )
        blocks[blocks.index(block)] = changed
        return changed

    def round_row_bounds(self, first_row: int) -> None:
        """Round inward the bounds of each row from `first_row` whose value must be an integer."""
        blocks = [
            block
            for block in self.row_blocks
            if block.span.start >= first_row
            and any((np.floor(bound) != bound).any() for bound in (block.lower, block.upper))
        ]
        if not blocks:
            return
        form = self.to_standard_form()
        rows, variables, coefficients = extract_triplets(form.rows)
        is_fractional = (coefficients % 1 != 0) | ~form.integer[variables]
        is_integer = np.bincount(rows, is_fractional, self.row_count) == 0
        for block in blocks:
            self.set_bounds(
                block,
                np.where(is_integer[block.span], np.ceil(block.lower - 1e-7), block.lower),
                np.where(is_integer[block.span], np.floor(block.upper + 1e-7), block.upper),
            )

    def add_variables(
        self,
        name: str,
        size: int,
        lower: Bound = -np.inf,
        upper: Bound = np.inf,
        *,
        unit: Bound = 1.0,
        integer: Bools | bool = False,
        labels: Labels | None = None,
    ) -> Ints:
        """Add `size` variables of typical magnitude `unit`, and return their indices."""
        span = slice(self.column_count, self.column_count + size)
        self.variable_blocks.append(
            NamedRange(name, span, _broadcast_to(lower, size), _broadcast_to(upper, size), labels)
        )
        units = _broadcast_to(unit, size)
        self._units.append(np.where((units > 0) & ~np.full(size, integer), units, 1.0))
        self._integer.append(np.full(size, integer))
        self.column_count += size
        return np.arange(span.start, span.stop)

    def add_rows(
        self,
        name: str,
        body: Affine | sparse.csr_array,
        lower: Bound = -np.inf,
        upper: Bound = np.inf,
        labels: Labels | None = None,
        coarsest: float = np.inf,
    ) -> NamedRange:
        """Add the rows `lower <= body <= upper`, and return their block."""
        constant = body.constant if isinstance(body, Affine) else np.zeros(body.shape[0])
        rows, variables, coefficients = (
            body.get_triplets() if isinstance(body, Affine) else extract_triplets(body)
        )
        span = slice(self.row_count, self.row_count + len(constant))
        self.row_blocks.append(
            NamedRange(name, span, lower - constant, upper - constant, labels, coarsest)
        )
        self._entries.append((rows + self.row_count, variables, coefficients))
        self.row_count = span.stop
        return self.row_blocks[-1]

    def add_linking_rows(
        self, linking_variables: Ints, offset: Floats, matrix: sparse.csc_array, sources: Ints
    ) -> NamedRange:
        """Add the rows `x[linking_variables] = offset + matrix @ x[sources]`."""
        rows, columns, coefficients = extract_triplets(sparse.csr_array(matrix))
        linking_rows = np.arange(len(linking_variables))
        entries = (
            np.concatenate([np.ones(len(linking_variables)), -coefficients]),
            (
                np.concatenate([linking_rows, rows]),
                np.concatenate([linking_variables, sources[columns]]),
            ),
        )
        body = sparse.csr_array(entries, shape=(len(linking_variables), self.column_count))
        return self.add_rows(
            "definition", body, offset, offset, lambda: self._get_variable_names(linking_variables)
        )

    def _get_variable_names(self, variables: Ints) -> list[str]:
        names: list[str] = []
        for block in self.variable_blocks:
            block_variables = variables[
                (block.span.start <= variables) & (variables < block.span.stop)
            ]
            labels = block.labels() if block.labels and len(block_variables) else None
            offsets = block_variables - block.span.start
            names.extend(f"{block.name} {labels[i] if labels else i}" for i in offsets)
        return names

    def to_standard_form(self) -> StandardForm:
        empty = (np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp), np.empty(0))
        rows, variables, coefficients = map(np.concatenate, zip(empty, *self._entries, strict=True))
        _, cost_variables, costs = self.objective.get_triplets()
        return StandardForm(
            cost=np.bincount(cost_variables, costs, self.column_count).astype(np.float64),
            offset=float(self.objective.constant[0]),
            lower=_concatenate_arrays([block.lower for block in self.variable_blocks]),
            upper=_concatenate_arrays([block.upper for block in self.variable_blocks]),
            integer=self.is_integer(),
            rows=sparse.csr_array(
                (coefficients, (rows, variables)), shape=(self.row_count, self.column_count)
            ),
            row_lower=_concatenate_arrays([block.lower for block in self.row_blocks]),
            row_upper=_concatenate_arrays([block.upper for block in self.row_blocks]),
        )

    def scale_program(self) -> ScaledProgram:
        unscaled, unit = self.to_standard_form(), _concatenate_arrays(self._units)
        rows, variables, coefficients = extract_triplets(unscaled.rows)
        coefficients *= unit[variables]
        row_unit = compute_group_maxima(rows, np.abs(coefficients), self.row_count)
        for block in self.row_blocks:
            if block.max_unit < np.inf:
                row_unit[block.span] = row_unit[block.span].clip(max=block.max_unit)
        row_unit[row_unit <= 0] = 1.0
        coefficients /= row_unit[rows]
        objective_unit = float(np.abs(unscaled.cost * unit).max(initial=0)) or 1.0
        matrix = replace(
            unscaled,
            cost=unscaled.cost * unit / objective_unit,
            offset=unscaled.offset / objective_unit,
            lower=unscaled.lower / unit,
            upper=unscaled.upper / unit,
            row_lower=unscaled.row_lower / row_unit,
            row_upper=unscaled.row_upper / row_unit,
        )
        return ScaledProgram(matrix, unit, row_unit, objective_unit)


def _broadcast_to(value: Bound, size: int) -> Floats:
    return np.full(size, value, dtype=np.float64)


def _concatenate_arrays(arrays: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *arrays])
