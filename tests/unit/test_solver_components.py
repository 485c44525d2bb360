"""Scaling, column generation, the smoothed dual and ratio branching, each against SciPy."""

import numpy as np
import pytest
from scipy import optimize, sparse, special

from fairopt.families.prices.smoothed_dual import CandidateActions, SmoothedDualSolver
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.bilinear_relaxation import RatioConstraints
from fairopt.solvers.column_generation import PricingResult, RestrictedMasterProblem
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, Status
from fairopt.solvers.spatial_branching import branch_on_ratio_levels


def build_program(costs, rows, limits, **variable_options):
    program = Program()
    variables = program.add_variables("x", len(costs), **variable_options)
    program.add_rows("limit", sparse.csr_array(rows), upper=limits)
    program.objective = Affine.from_variables(variables, costs).sum_entries()
    return program, variables


@pytest.mark.parametrize("seed", range(5))
def test_scaling_preserves_the_primal_and_dual_solutions(seed):
    rng = np.random.default_rng(seed)
    costs, rows, limits = rng.random(6), rng.random((4, 6)), rng.random(4) + 0.5
    expected = optimize.linprog(-costs, rows, limits, bounds=(0, 1))
    units, row_units = 10.0 ** rng.integers(-9, 10, 6), 10.0 ** rng.integers(-9, 10, 4)
    program, _ = build_program(
        costs / units * 1e-12,
        rows / units * row_units[:, None],
        limits * row_units,
        lower=0,
        upper=units,
        unit=units,
    )
    matrix = program.scale_program().matrix
    np.testing.assert_allclose(abs(matrix.rows).toarray().max(axis=1), 1)
    assert np.abs(matrix.cost).max() == pytest.approx(1)
    result = Backend(Deadline()).solve_program(program)
    assert result.objective * 1e12 == pytest.approx(-expected.fun)
    np.testing.assert_allclose(result.values / units, expected.x, atol=1e-8)
    np.testing.assert_allclose(
        result.duals * row_units * 1e12, -expected.ineqlin.marginals, atol=1e-8
    )


class EnumeratedPricingProblem:
    """Two blocks of explicit columns, priced by enumeration. Column i is in block i % 2."""

    block_count = 2

    def __init__(self, columns, linked, base):
        self.columns, self.linking_variables, self.linking_offset = columns, linked, base

    def get_initial_columns(self):
        return [0, 1]

    def get_coefficients(self, members):
        return np.array(members) % 2, sparse.csr_array(self.columns[list(members)])

    def solve_pricing_problem(self, prices, convexity_duals):
        gains = (self.columns @ prices).reshape(-1, 2)
        return PricingResult((2 * gains.argmax(axis=0) + [0, 1]).tolist(), gains.max(axis=0))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("limit", "is_feasible"), [(-0.3, True), (-50.0, False)])
def test_restricted_master_matches_the_full_linear_program(seed, limit, is_feasible):
    rng = np.random.default_rng(seed)
    columns, base = rng.normal(size=(200, 4)), rng.normal(size=4) / 10
    costs, rows, limits = rng.normal(size=4), rng.normal(size=(3, 4)), np.full(3, limit)
    convexity_rows = np.tile(np.eye(2), 100)
    expected = optimize.linprog(
        -columns @ costs, rows @ columns.T, limits - rows @ base, convexity_rows, np.ones(2)
    )
    program, variables = build_program(costs, rows, limits, unit=np.array([1, 2, 4, 8.0]))
    scaled = program.scale_program()
    master = RestrictedMasterProblem(
        scaled, EnumeratedPricingProblem(columns, variables, base), Deadline()
    )
    mixture = master.generate_columns()
    result = scaled.unscale_result(mixture.result)
    assert expected.success == is_feasible
    assert len(master.columns) < 60
    if is_feasible:
        assert [result.objective, result.bound] == pytest.approx([costs @ base - expected.fun] * 2)
        np.testing.assert_allclose(
            result.values, base + mixture.weights @ columns[mixture.columns], atol=1e-9
        )
        np.testing.assert_allclose(result.duals, -expected.ineqlin.marginals, atol=1e-7)
    else:
        assert result.status is Status.INFEASIBLE
        assert result.bound < 0


def generate_options(rng):
    """Return 30 rows of two candidate actions, and the effects by (row, action, variable)."""
    effects = rng.normal(size=(30, 2, 3))
    weights = rng.random(30) + 0.5
    return CandidateActions(
        np.repeat(np.arange(30), 2), sparse.csr_array(effects.reshape(60, 3)), weights
    ), effects


def compute_smoothed_gain(effects, weights, prices, temperature):
    gains = np.column_stack([np.zeros(len(effects)), effects @ prices])
    return temperature * weights @ special.logsumexp(gains / temperature, axis=1)


def test_softmax_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    (options, effects), prices = generate_options(rng), rng.normal(size=3)

    def compute_gain(point):
        return compute_smoothed_gain(effects, options.weights, point, 0.7)

    def compute_gradient(point):
        return options.compute_expected_change(options.compute_softmax(point, 0.7)[1])

    gain, probabilities = options.compute_softmax(prices, 0.7)
    assert gain == pytest.approx(compute_gain(prices))
    np.testing.assert_allclose(
        compute_gradient(prices), optimize.approx_fprime(prices, compute_gain), atol=1e-4
    )
    np.testing.assert_allclose(
        options.compute_hessian(probabilities, 0.7),
        optimize.approx_fprime(prices, compute_gradient),
        atol=1e-4,
    )


@pytest.mark.parametrize("seed", range(3))
def test_smoothed_dual_matches_a_quasi_newton_minimizer(seed):
    rng = np.random.default_rng(seed)
    options, effects = generate_options(rng)
    costs, rows, limits = np.ones(3), np.eye(3)[:2], np.array([1.0, 100.0])  # the second is slack
    program, variables = build_program(costs, rows, limits, unit=30.0)
    dual = SmoothedDualSolver(program.scale_program(), variables, float(options.weights.sum()))
    assert dual.solve_to_tolerance(np.zeros(3), options, 0.5, Deadline()) < 1e-9

    def compute_dual_objective(duals):
        prices = costs - duals @ rows
        return duals @ limits + compute_smoothed_gain(
            effects, options.weights, prices, 0.5 * dual.temperature_unit
        )

    expected = optimize.minimize(
        compute_dual_objective, np.ones(2), bounds=[(0, None)] * 2, tol=1e-13
    )
    assert expected.x[0] > 0.1
    np.testing.assert_allclose(dual.linking_duals, costs - expected.x @ rows, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_ratio_branching_matches_a_grid_of_linear_programs(seed):
    # Two groups of four variables, whose ratios (1 + a x) / (2 + b x) must be equal.
    rng = np.random.default_rng(seed)
    costs, group_mask = rng.normal(size=8), np.repeat(np.eye(2), 4, axis=1)
    denominators = group_mask * rng.uniform(1, 5, 8)
    numerators = denominators * rng.random(8)
    program, variables = build_program(costs, np.ones((1, 8)), 5.0, lower=0, upper=1)
    indices, level_only = np.tile(variables, (2, 1)), np.tile([0.0, 1.0], (2, 1))
    ratios = RatioConstraints(
        numerator=Affine.from_variables(indices, numerators) + 1.0,
        denominator=Affine.from_variables(indices, denominators) + 2.0,
        max_denominators=denominators.sum(axis=1) + 2,
        level_indices=np.zeros(2, dtype=np.intp),
        lower_coefficients=level_only,
        upper_coefficients=level_only,
        max_level=1.0,
    )
    backend = Backend(Deadline())
    result, _ = branch_on_ratio_levels(
        [ratios], lambda each: (backend.solve_program(each), None), backend.deadline, None
    )(program)

    def solve_at_level(level):
        equalities = numerators - level * denominators, np.full(2, 2 * level - 1)
        solution = optimize.linprog(-costs, np.ones((1, 8)), [5], *equalities, bounds=(0, 1))
        return -solution.fun if solution.success else -np.inf

    point = result.values[:8]
    levels = (numerators @ point + 1) / (denominators @ point + 2)
    assert result.status is Status.OPTIMAL
    assert levels[0] == pytest.approx(levels[1], abs=1e-7)
    assert result.objective == pytest.approx(costs @ point)
    assert result.bound == pytest.approx(result.objective, abs=1e-6)
    assert result.objective >= max(map(solve_at_level, np.linspace(0, 1, 101))) - 1e-7
