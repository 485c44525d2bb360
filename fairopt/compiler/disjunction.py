"""The big-M formulation of a `Disjunction`, and its evaluation on one outcome."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fairopt._util.arrays import Floats, Ints, compute_group_maxima
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.compiler.group_limits import resolve_limits
from fairopt.compiler.tolerances import FEASIBILITY_TOLERANCE
from fairopt.data.dataset import Grouping
from fairopt.errors import SpecError
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program
from fairopt.spec.constraints import LimitConstraint, Requirement
from fairopt.spec.disjunction import Disjunction
from fairopt.spec.requirements import Parity


class Maximum(NamedTuple):
    """Epigraph variables: `variables[k]` need not exceed the greatest of `entries` with code k."""

    variables: Ints
    entries: Affine
    codes: Ints


class _Violations(NamedTuple):
    """Entries that must be at most 0, the disjunction's group of each, and their magnitudes."""

    value: Affine
    group_codes: Ints
    scale: Floats


def compile_disjunction(
    clause: Disjunction,
    name: str,
    visitor: ExpressionVisitor,
    program: Program,
    maxima: Sequence[Maximum],
) -> None:
    """Add a binary variable per alternative and group, which enforces that alternative's rows.

    `visitor` adds its variables to `program`, and records its epigraph variables in `maxima`.
    """
    groups = visitor.dataset.get_grouping(clause.columns)
    chosen_count = Affine.from_constants(np.zeros(groups.size))
    for alternative in clause.alternatives:
        variables = program.add_variables("alternative", groups.size, 0, 1, integer=True)
        is_chosen = Affine.from_variables(variables)
        chosen_count += is_chosen
        for value, codes, _ in _iterate_violations(alternative, visitor, groups):
            big_m = np.maximum(_bound_entries(value, *_compute_bounds(program, maxima)), 0)
            if not np.isfinite(big_m).all():
                raise SpecError(
                    f"'{alternative}' cannot be an alternative of a Disjunction, because it can be "
                    "violated by an unbounded amount, as with payments. Solve once for each "
                    "alternative."
                )
            program.add_rows(name, value + (is_chosen[codes] - 1.0) * big_m, upper=0)
    program.add_rows(f"{name} alternatives", chosen_count, 1, 1)


def list_violated_groups(clause: Disjunction, evaluator: ExpressionVisitor) -> list[str]:
    """Return the labels of the groups in which no alternative holds."""
    groups = evaluator.dataset.get_grouping(clause.columns)
    failure_counts = np.zeros(groups.size)
    for alternative in clause.alternatives:
        fails = np.zeros(groups.size, dtype=bool)
        for value, codes, scale in _iterate_violations(alternative, evaluator, groups):
            fails[codes[value.constant > FEASIBILITY_TOLERANCE * scale]] = True
        failure_counts += fails
    violated = np.flatnonzero(failure_counts == len(clause.alternatives))
    return [groups.describe_group(group) for group in violated]


def _iterate_violations(
    alternative: Requirement, visitor: ExpressionVisitor, groups: Grouping
) -> Iterator[_Violations]:
    for clause in alternative.clauses:
        if isinstance(clause, Parity):
            yield from _iterate_parity_violations(clause, visitor)
            continue
        assert isinstance(clause, LimitConstraint)
        expression, defined = visitor.visit_defined(clause.bounded_measure)
        codes = expression.groups.map_to_coarser(groups)
        lower, upper = resolve_limits(clause, expression.groups, visitor.strict)
        for sign, limits in ((-1.0, lower), (1.0, upper)):
            if len(indices := defined[np.isfinite(limits[defined])]):
                value = (expression.value[indices] - limits[indices]) * sign
                yield _Violations(value, codes[indices], expression.scale[indices])


def _iterate_parity_violations(parity: Parity, visitor: ExpressionVisitor) -> Iterator[_Violations]:
    ratio, within = (1.0, parity.within) if parity.ratio is None else (parity.ratio, 0.0)
    for comparison in visitor.build_comparisons(parity):
        value, strata, scale = comparison.value, comparison.stratum_codes, comparison.scale
        if comparison.overall is None:
            pairs = [(visitor.compute_maximum("highest", value, strata, scale)[strata], value)]
        else:
            overall = comparison.overall.value[strata]
            pairs = [(overall, value), (value, overall)]
        for high, low in pairs:
            yield _Violations(high * ratio - low - within, np.zeros_like(strata), scale[strata])


def _compute_bounds(program: Program, maxima: Sequence[Maximum]) -> tuple[Floats, Floats]:
    """Return bounds of all variables, within which every outcome has a feasible completion."""
    lower = np.concatenate([block.lower for block in program.variable_blocks])
    upper = np.concatenate([block.upper for block in program.variable_blocks])
    for variables, entries, codes in maxima:
        bounds = compute_group_maxima(codes, _bound_entries(entries, lower, upper), len(variables))
        upper[variables] = np.where(np.isneginf(bounds), 0, bounds)
    return lower, upper


def _bound_entries(value: Affine, lower: Floats, upper: Floats) -> Floats:
    """Return the maximum of each entry of `value` over the box from `lower` to `upper`."""
    corners = np.where(value.coefficients > 0, upper[value.variables], lower[value.variables])
    terms = value.coefficients * np.where(value.coefficients == 0, 0, corners)
    maxima: Floats = value.constant + terms.sum(axis=1)
    return maxima
