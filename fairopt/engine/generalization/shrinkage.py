"""Mixes fitted rules with constant ones, which have less sampling error, until the risk is met."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import scipy

from fairopt._util.arrays import Floats, sum_by
from fairopt.compiler.family import RuleFamily, ThresholdCells
from fairopt.compiler.problem import Problem
from fairopt.engine.fixed_mixtures import build_mixture
from fairopt.engine.generalization.risk import ContrastForecast
from fairopt.rules.mixture import ConstantRule
from fairopt.rules.rule import Rule
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program

_BISECTION_STEPS = 6
_MAX_CELL_SETS = 6
_WEIGHT_TOLERANCE = 1e-9


@runtime_checkable
class CellBlending(ThresholdCells, Protocol):
    """A family that contains the mixtures of its rules, and rules that are constant in a cell."""

    def fix_cells(self, rule: Rule, keys: Sequence[tuple[Any, ...]], action: int) -> Rule: ...

    def blend_rules(self, rules: Sequence[Rule], weights: Floats) -> Rule: ...


def iterate_constant_variants(
    rule: Rule, problem: Problem, family: RuleFamily, randomize: bool
) -> Iterator[Rule]:
    """Yield the constant rules and, if possible, `rule` with its smallest cells held constant."""
    space = problem.action_space
    if not isinstance(family, CellBlending):
        for action in space.list_unrestricted_actions():
            yield ConstantRule(space.actions, action)
        return
    cells = family.get_cells()
    sizes = sum_by(cells.pattern_groups, problem.dataset.sample_counts, cells.size)
    order = np.argsort(sizes, kind="stable")
    counts = np.linspace(cells.size, 1, _MAX_CELL_SETS if randomize else 1).round().astype(int)
    for count in np.unique(counts):
        keys = [cells.keys[cell] for cell in order[:count]]
        for action in space.list_unrestricted_actions():
            yield family.fix_cells(rule, keys, action)


def combine_rules(rules: Sequence[Rule], weights: Floats, family: RuleFamily | None) -> Rule:
    used = np.flatnonzero(weights > _WEIGHT_TOLERANCE)
    combine = family.blend_rules if isinstance(family, CellBlending) else build_mixture
    return combine([rules[index] for index in used.tolist()], weights[used])


def find_safe_weights(
    forecasts: Sequence[ContrastForecast], gains: Floats, risk: float, randomize: bool
) -> Floats | None:
    """Return the weights of the mixture with the greatest gain whose risk is at most `risk`."""
    scale = forecasts[0].scale
    low, high = -scipy.special.ndtri([risk, 0.999 * risk / len(scale)])
    best, quantile = None, high
    for _ in range(_BISECTION_STEPS):
        bounds = np.array([each.value + each.compute_margins(quantile) for each in forecasts])
        weights = _solve_mixture(
            bounds.T / np.where(scale > 0, scale, 1)[:, None], gains, randomize
        )
        if weights is None:
            high = quantile
        elif _mix_forecasts(forecasts, weights).compute_risk() <= risk:
            best, high = weights, quantile
        else:
            low = quantile
        quantile = (low + high) / 2
    return best


def _mix_forecasts(forecasts: Sequence[ContrastForecast], weights: Floats) -> ContrastForecast:
    # A standard error is convex in the weights, so its linear interpolation bounds it.
    fields = np.array([(each.value, each.bias, each.standard_error) for each in forecasts])
    value, bias, standard_error = np.tensordot(weights, fields, 1)
    return ContrastForecast(value, bias, standard_error, forecasts[0].scale)


def _solve_mixture(rows: Floats, gains: Floats, randomize: bool) -> Floats | None:
    program = Program()
    weights = program.add_variables("weight", len(gains), 0, 1, integer=not randomize)
    relative_gains = gains / (np.abs(gains[np.isfinite(gains)]).max(initial=0) or 1)
    program.objective = Affine.from_variables(weights, relative_gains.clip(-1e3)).sum_entries()
    program.add_rows("one rule", Affine.from_variables(weights).sum_entries(), 1, 1)
    body = Affine.from_variables(np.broadcast_to(weights, rows.shape), rows.round(14))
    program.add_rows("contrasts", body, upper=0)
    values = Backend(Deadline()).solve_program(program).values  # also runs after a timeout
    return None if values is None else program.round_integers(values)
