"""Linear relaxations of ratio constraints, which are bilinear in a level and a denominator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, compute_group_maxima
from fairopt.solvers.affine import Affine, build_csr_matrix
from fairopt.solvers.program import Program

type TangentPoints = Sequence[tuple[Floats, Floats]]
"""Pairs of levels and denominators at which their products are linearized."""


@dataclass(frozen=True, eq=False)
class RatioConstraints:
    """Ratios that must lie near a common level.

    With t the level of index `level[k]`, ratio k lies between `low[k] @ (1, t)` and `high[k] @ (1,
    t)`. Levels range from 0 to `ceiling`, and denominators from 1 to `most`.
    """

    numerator: Affine
    denominator: Affine
    max_denominators: Floats
    level_indices: Ints
    lower_coefficients: Floats
    upper_coefficients: Floats
    max_level: float

    def check_points(self, variables: Ints, points: Floats) -> Bools:
        """Return whether common levels exist at each row of `points`, the values of `variables`."""
        numerators, denominators = (
            expression.constant[:, None] + _select_variables(expression, variables) @ points.T
            for expression in (self.numerator, self.denominator)
        )
        ratios = numerators / np.maximum(denominators, np.finfo(float).eps)
        lowest, highest = (
            (ratios - side[:, :1]) / side[:, 1:]
            for side in (self.upper_coefficients, self.lower_coefficients)
        )
        is_consistent = np.ones(len(points), dtype=bool)
        for level in np.unique(self.level_indices):
            members = self.level_indices == level
            is_consistent &= lowest[members].max(axis=0) <= highest[members].min(axis=0) + 1e-12
        return is_consistent


def _select_variables(expression: Affine, variables: Ints) -> sparse.csr_array:
    rows, columns, coefficients = expression.get_triplets()
    shape = (len(expression.constant), 1 + max(variables.max(), columns.max(initial=0)))
    return sparse.csr_array(build_csr_matrix(rows, columns, coefficients, shape)[:, variables])


class BilinearRelaxation:
    """Builds linear relaxations of `program` with all of `ratios`."""

    def __init__(self, ratios: Sequence[RatioConstraints], program: Program) -> None:
        self.program = program
        counts = [int(each.level_indices.max()) + 1 for each in ratios]
        offsets = np.cumsum([0, *counts])
        self._level_indices = np.concatenate(
            [each.level_indices + offset for each, offset in zip(ratios, offsets, strict=False)]
        )
        self.max_levels = np.repeat([each.max_level for each in ratios], counts).astype(float)
        self._numerator = reduce(Affine.append_entries, [each.numerator for each in ratios])
        self.denominator = reduce(Affine.append_entries, [each.denominator for each in ratios])
        self._lower_coefficients, self._upper_coefficients, self.max_denominators = (
            np.concatenate([each.lower_coefficients for each in ratios]),
            np.concatenate([each.upper_coefficients for each in ratios]),
            np.concatenate([each.max_denominators for each in ratios]),
        )

    def build_interval_relaxation(self, lower: Floats, upper: Floats) -> Program:
        """Return the program in which each ratio may use any level from `lower` to `upper`."""
        under, over = (self.denominator * bound[self._level_indices] for bound in (lower, upper))
        return self._add_ratio_rows(self.program.copy(), [under], [over])

    def compute_level_sensitivities(self, duals: Floats) -> Floats:
        """Return d(objective) / d(level * denominator) per ratio, from an interval relaxation."""
        lower_duals, upper_duals = duals[self.program.row_count :][
            : 2 * len(self._level_indices)
        ].reshape(2, -1)
        sensitivities: Floats = (
            lower_duals * self._lower_coefficients[:, 1]
            + upper_duals * self._upper_coefficients[:, 1]
        )
        return sensitivities

    def build_mccormick_relaxation(
        self, lower: Floats, upper: Floats, under: TangentPoints, over: TangentPoints
    ) -> tuple[Program, Affine]:
        """Return the program linearized at `under` and `over`, and its level variables."""
        program = self.program.copy()
        levels = Affine.from_variables(program.add_variables("level", len(lower), lower, upper))

        def add_envelope(points: TangentPoints) -> list[Affine]:
            return [
                self.denominator * level[self._level_indices]
                + (levels - level)[self._level_indices] * denominator
                for level, denominator in points
            ]

        return self._add_ratio_rows(program, add_envelope(under), add_envelope(over)), levels

    def _add_ratio_rows(self, program: Program, under: list[Affine], over: list[Affine]) -> Program:
        """Add the rows in which `under` and `over` estimate each level times its denominator."""

        def compute_excess(side: Floats, product: Affine) -> Affine:
            return self._numerator - self.denominator * side[:, 0] - product * side[:, 1]

        for product in under:
            program.add_rows(
                "ratio at least", compute_excess(self._lower_coefficients, product), lower=0
            )
        for product in over:
            program.add_rows(
                "ratio at most", compute_excess(self._upper_coefficients, product), upper=0
            )
        return program

    def compute_level_range(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper bound that the ratios at `values` imply for each level."""
        ratio = self._numerator.evaluate_at(values) / self.denominator.evaluate_at(values)
        lower_bounds, upper_bounds = (
            (ratio - side[:, 0]) / side[:, 1]
            for side in (self._upper_coefficients, self._lower_coefficients)
        )
        level_count = len(self.max_levels)
        min_levels = compute_group_maxima(self._level_indices, lower_bounds, level_count)
        return min_levels, -compute_group_maxima(self._level_indices, -upper_bounds, level_count)
