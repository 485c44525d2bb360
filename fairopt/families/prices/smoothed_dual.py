"""Newton's method on the entropy-smoothed Lagrangian dual.

Entropy smoothing replaces each block's maximum over actions by a log-sum-exp at some temperature.
A quadratic proximal term on the program's other variables and row activities makes the rest of the
dual differentiable. The result proves no bound: it selects the active set of an exact solve.
"""

import logging
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import ScaledProgram

logger = logging.getLogger(__name__)

SOFTMAX_CUTOFF = 10.0
"""An action with a margin of this many temperatures has a negligible softmax probability."""

_MAX_NEWTON_STEPS = 12
_PROXIMAL_STEP_SCALE = 50.0
_DEFAULT_RIDGE = 1e-4
_HESSIAN_SAMPLES_PER_DUAL = 200
_RESIDUAL_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class CandidateActions:
    """Alternatives to the current action of each block of equivalent rows.

    Candidate k belongs to block `blocks[k]`, and changes the linking variables by `coefficients[k]`
    per unit of the block's weight. `blocks` is sorted, and every block has a candidate.
    """

    blocks: Ints
    coefficients: sparse.csr_array
    weights: Floats

    def __len__(self) -> int:
        return len(self.blocks)

    @cached_property
    def starts(self) -> Ints:
        """The first candidate of each block, followed by the number of candidates."""
        return np.searchsorted(self.blocks, np.arange(len(self.weights) + 1))

    def compute_softmax(self, linking_duals: Floats, temperature: float) -> tuple[float, Floats]:
        """Return the weighted sum of the blocks' log-sum-exp, and each candidate's probability."""
        logits = self.coefficients @ linking_duals / temperature
        maxima = np.maximum(np.maximum.reduceat(logits, self.starts[:-1]), 0)
        odds = np.exp(logits - maxima[self.blocks])
        normalizers = np.exp(-maxima) + np.add.reduceat(odds, self.starts[:-1])
        value = temperature * float(self.weights @ (maxima + np.log(normalizers)))
        return value, odds / normalizers[self.blocks]

    def compute_regret(self, linking_duals: Floats, probabilities: Floats) -> Floats:
        """Return each block's maximum gain minus its expected gain under `probabilities`."""
        gains, starts = self.coefficients @ linking_duals, self.starts[:-1]
        maxima = np.maximum(np.maximum.reduceat(gains, starts), 0)
        regret: Floats = self.weights * (maxima - np.add.reduceat(gains * probabilities, starts))
        return regret

    def compute_expected_change(self, probabilities: Floats) -> Floats:
        """Return the expected change in the linking variables under `probabilities`."""
        change: Floats = (probabilities * self.weights[self.blocks]) @ self.coefficients
        return change

    def compute_hessian(self, probabilities: Floats, temperature: float) -> Floats:
        """Return the Hessian of the log-sum-exp in the duals, from a sample if blocks are many."""
        kept, sample = self._importance_sample
        probabilities, root_weights = probabilities[kept], np.sqrt(sample.weights)[sample.blocks]
        entries = (root_weights * probabilities, np.arange(len(sample)), sample.starts)
        means = sparse.csr_array(entries) @ sample.coefficients
        factor = sparse.diags_array(root_weights * np.sqrt(probabilities)) @ sample.coefficients
        covariance: Floats = (factor.T @ factor).toarray() - (means.T @ means).toarray()
        return covariance / temperature

    @cached_property
    def _importance_sample(self) -> tuple[Ints | slice, CandidateActions]:
        """The indices of the sampled candidates, and the sample with Horvitz-Thompson weights."""
        sample_size = _HESSIAN_SAMPLES_PER_DUAL * self.coefficients.shape[1]
        if len(self) <= 2 * sample_size:
            return slice(None), self
        magnitudes, weights = abs(self.coefficients), self.weights[self.blocks]
        importance = weights * (magnitudes @ (1 / np.maximum(weights @ magnitudes, 1e-300)))
        block_shares = np.add.reduceat(importance, self.starts[:-1]) / importance.sum()
        inclusion = np.minimum(1.0, block_shares * sample_size / 2)
        is_sampled = np.random.Generator(np.random.PCG64(0)).random(len(inclusion)) < inclusion
        kept = np.flatnonzero(is_sampled[self.blocks])
        blocks = (np.cumsum(is_sampled) - 1)[self.blocks[kept]]
        return kept, CandidateActions(
            blocks, self.coefficients[kept], self.weights[is_sampled] / inclusion[is_sampled]
        )


class SmoothedDualSolver:
    """A proximal Newton solver for the row duals of `scaled`.

    Temperatures are multiples of `temperature_unit`, the objective's unit per unit of weight.
    In every method, `linking_values` are the linking variables when no block switches its action.
    """

    def __init__(self, scaled: ScaledProgram, linking_variables: Ints, total_weight: float) -> None:
        matrix, unit = scaled.matrix, scaled.objective_unit
        free = np.setdiff1d(np.arange(len(matrix.cost)), linking_variables)
        row_count, linking_units = matrix.rows.shape[0], scaled.variable_unit[linking_variables]
        self.objective_unit, self.temperature_unit = unit, unit / total_weight
        self._linking_costs = matrix.cost[linking_variables] * unit / linking_units
        self._linking_matrix = (
            -matrix.rows[:, linking_variables].toarray().T * (unit / linking_units)[:, None]
        )
        # Each row activity is one more free variable, whose reduced cost is the row's dual.
        self._free_costs = np.concatenate([matrix.cost[free], np.zeros(row_count)])
        self._free_matrix = np.vstack([-matrix.rows[:, free].toarray().T, np.eye(row_count)])
        self._lower = np.concatenate([matrix.lower[free], matrix.row_lower])
        self._upper = np.concatenate([matrix.upper[free], matrix.row_upper])
        self._proximal_center = np.clip(0.0, self._lower, self._upper)
        self.duals = np.zeros(row_count)
        self._previous_duals: Floats | None = None

    @property
    def linking_duals(self) -> Floats:
        linking_duals: Floats = self._linking_costs + self._linking_matrix @ self.duals
        return linking_duals

    def optimize_duals(
        self,
        linking_values: Floats,
        candidates: CandidateActions,
        temperature: float,
        deadline: Deadline,
        step_tolerance: float = 1.0,
    ) -> bool:
        """Run Newton steps, and return whether they converged where `candidates` remain valid."""
        initial_duals = self.linking_duals
        for _ in range(_MAX_NEWTON_STEPS):
            if deadline.expired:
                break
            step_norm = self._run_newton_step(linking_values, candidates, temperature)
            gain_changes = candidates.coefficients @ (self.linking_duals - initial_duals)
            distance = np.abs(gain_changes).max() / (temperature * self.temperature_unit)
            if distance > 2 * SOFTMAX_CUTOFF or step_norm < step_tolerance:
                return bool(distance < SOFTMAX_CUTOFF and step_norm < step_tolerance)
        return False

    def reduce_temperature(self, factor: float) -> None:
        """Extrapolate the converged duals to a temperature that is lower by `factor`.

        Score differences of tied actions are proportional to the temperature, so the path of
        the duals is nearly linear.
        """
        converged, previous = self.duals, self._previous_duals
        if previous is not None:
            self.duals = converged + (converged - previous) / factor
        self._previous_duals = converged

    def reset_history(self) -> None:
        self._previous_duals = None

    def estimate_limit_duals(self, factor: float) -> Floats:
        """Extrapolate the linking duals to zero temperature, after a reduction by `factor`."""
        change = self.duals - (self.duals if self._previous_duals is None else self._previous_duals)
        limit: Floats = self.linking_duals + self._linking_matrix @ change / (factor - 1)
        return limit

    def solve_to_tolerance(
        self,
        linking_values: Floats,
        candidates: CandidateActions,
        temperature: float,
        deadline: Deadline,
    ) -> float:
        """Iterate until the softmax satisfies the program's rows; return the largest residual."""
        residual = min_residual = 1.0
        for _ in range(20 * _MAX_NEWTON_STEPS):
            ridge = min(_DEFAULT_RIDGE, min_residual / 100)
            self._run_newton_step(linking_values, candidates, temperature, ridge)
            _, probabilities = candidates.compute_softmax(
                self.linking_duals, temperature * self.temperature_unit
            )
            gradient = self._compute_gradient(linking_values, candidates, probabilities)
            residual = float(np.abs(gradient + self._proximal_center @ self._free_matrix).max())
            min_residual = min(min_residual, residual)
            if residual < _RESIDUAL_TOLERANCE or deadline.expired:
                break
        logger.debug("Softmax fit: residual %.3g", residual)
        return residual

    def _compute_gradient(
        self, linking_values: Floats, candidates: CandidateActions, probabilities: Floats
    ) -> Floats:
        """Return the gradient of the smoothed part of the dual with respect to the row duals."""
        expected_values = linking_values + candidates.compute_expected_change(probabilities)
        gradient: Floats = self._linking_matrix.T @ expected_values / self.objective_unit
        return gradient

    def _run_newton_step(
        self,
        linking_values: Floats,
        candidates: CandidateActions,
        temperature: float,
        ridge: float = _DEFAULT_RIDGE,
    ) -> float:
        """Take a damped step. Return the largest change of a logit under the undamped step."""
        absolute_temperature = temperature * self.temperature_unit
        proximal_step = _PROXIMAL_STEP_SCALE / temperature

        def evaluate_dual(duals: Floats) -> tuple[float, Floats]:
            linking_duals = self._linking_costs + self._linking_matrix @ duals
            gain, probabilities = candidates.compute_softmax(linking_duals, absolute_temperature)
            smoothed_term = (gain + linking_duals @ linking_values) / self.objective_unit
            return smoothed_term + self._solve_proximal(duals, proximal_step)[0], probabilities

        value, probabilities = evaluate_dual(self.duals)
        gradient = self._compute_gradient(linking_values, candidates, probabilities)
        linking_hessian = candidates.compute_hessian(probabilities, absolute_temperature)
        hessian = self._linking_matrix.T @ linking_hessian @ self._linking_matrix
        # The ridge bounds the step in the null space of the Hessian.
        hessian = hessian / self.objective_unit + np.eye(len(gradient)) * ridge / temperature
        step = self._minimize_quadratic_model(gradient, hessian, proximal_step)
        gain_changes = candidates.coefficients @ (self._linking_matrix @ step)
        step_norm = float(np.abs(gain_changes).max()) / absolute_temperature
        step_size = 1.0
        if ridge >= _DEFAULT_RIDGE:
            step_size = min(1.0, SOFTMAX_CUTOFF / 2 / max(step_norm, 1e-9))
        while (
            step_size * step_norm > 0.3
            and evaluate_dual(self.duals + step_size * step)[0] > value + 1e-15
        ):
            step_size /= 2
        self.duals = self.duals + step_size * step
        if step_size == 1:
            self._proximal_center = self._solve_proximal(self.duals, proximal_step)[1]
        logger.debug("Newton step: dual %.9g, norm %.3g, size %.3g", value, step_norm, step_size)
        return step_norm

    def _solve_proximal(self, duals: Floats, proximal_step: float) -> tuple[float, Floats]:
        """Return the max and argmax of r'x - |x - center|^2 / (2 step), for reduced costs r."""
        reduced_costs, center = self._free_costs + self._free_matrix @ duals, self._proximal_center
        values = np.clip(center + proximal_step * reduced_costs, self._lower, self._upper)
        penalty = ((values - center) ** 2).sum() / (2 * proximal_step)
        return float(reduced_costs @ values - penalty), values

    def _minimize_quadratic_model(
        self, gradient: Floats, hessian: Floats, proximal_step: float
    ) -> Floats:
        """Minimize the quadratic model plus the exact proximal term, by semismooth Newton."""
        step = np.zeros(len(gradient))
        for _ in range(10 * _MAX_NEWTON_STEPS):
            reduced_costs = self._free_costs + self._free_matrix @ (self.duals + step)
            unclipped = self._proximal_center + proximal_step * reduced_costs
            interior = self._free_matrix[(self._lower < unclipped) & (unclipped < self._upper)]
            model_gradient = gradient + hessian @ step
            proximal_gradient = np.clip(unclipped, self._lower, self._upper) @ self._free_matrix
            direction = -np.linalg.solve(
                hessian + proximal_step * interior.T @ interior, model_gradient + proximal_gradient
            )
            step_size = self._search_line(
                unclipped,
                self._free_matrix @ direction,
                proximal_step,
                float(model_gradient @ direction),
                float(direction @ hessian @ direction),
            )
            step = step + step_size * direction
            if abs(step_size - 1) < 1e-6 or step_size == 0:
                break
        return step

    def _search_line(
        self, unclipped: Floats, rates: Floats, proximal_step: float, slope: float, curvature: float
    ) -> float:
        """Return the exact minimizer in [0, 2], the root of a piecewise linear derivative."""

        def evaluate_derivative(size: float) -> float:
            values = np.clip(unclipped + size * proximal_step * rates, self._lower, self._upper)
            return slope + size * curvature + float(rates @ values)

        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            knots = (np.array([self._lower, self._upper]) - unclipped) / (proximal_step * rates)
        sizes = [0.0, *np.sort(knots[(knots > 0) & (knots < 2)]).tolist(), 2.0]
        index = bisect_left(sizes, 0.0, key=evaluate_derivative)
        if index in (0, len(sizes)):
            return sizes[min(index, len(sizes) - 1)]
        bracket = sizes[index - 1 : index + 1]
        return float(np.interp(0, [evaluate_derivative(size) for size in bracket], bracket))
