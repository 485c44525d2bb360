"""Removes the bias of choosing a learner's models and thresholds on the rows that measure them.

Each contrast is tightened by its bootstrap estimate of that bias. A requirement without slack, such
as exact parity, cannot be tightened, so the rule is then chosen among smoothed thresholds.
"""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.messages import Note
from fairopt.compiler.contrasts import has_contrasts
from fairopt.compiler.family import ModelFitting, SolveContext
from fairopt.engine.generalization.contrast_errors import ContrastEstimates, ContrastModel
from fairopt.engine.generalization.sampling_error import estimate_sampling_margin
from fairopt.engine.generalization.selection_bias import estimate_selection_bias
from fairopt.engine.generalization.tightening import (
    compute_interval_widths,
    express_objective_as_limit,
    limit_margins,
    tighten_spec,
)
from fairopt.engine.optimization import solve_and_verify
from fairopt.engine.verification import VerifiedResult, verify_policy
from fairopt.errors import SolverError, TimeLimit
from fairopt.spec.spec import Spec

_logger = logging.getLogger(__name__)

_QUANTILE = 2.0
_MAX_BINDING_SLACK = 1.0  # standard errors
_MIN_INTERVAL_WIDTH = 1.0  # standard errors; half of it holds a typical bias
_BANDWIDTH_FACTOR = 3.0  # divided by the fourth root of the number of held-out rows
_MAX_WIDENING_LOSS = 0.35  # of the objective's margin of error
_MARGIN_FRACTIONS = (1.0, 0.5)
_TIGHTENED_NOTE = Note(
    "selection_bias",
    "A rule chosen on the holdout looks fairer there than on new rows, so the requirements were "
    "tightened by an estimate of that bias.",
)
_SMOOTHED_NOTE = Note(
    "smoothed_thresholds",
    "A requirement has too little slack to absorb the bias of choosing on the holdout, so each "
    "threshold is spread over neighbouring scores, which fits less noise.",
)


def remove_selection_bias(spec: Spec, verified: VerifiedResult) -> VerifiedResult:
    """Return a rule that meets `spec` on the holdout, and on average on new rows. Fit no models."""
    names = [name for name, each in spec.require.items() if all(map(has_contrasts, each.clauses))]
    split = verified.split
    # With holdout=0 the bias comes from the fits themselves, which the bootstrap does not repeat.
    if not names or verified.is_stopped or split is None or split.training is split.holdout:
        return verified
    return _Debiaser(spec, names, verified).find_rule()


class _Debiaser:
    """Adjusts `initial` for the bias in the requirements `names`, all of which have contrasts."""

    def __init__(self, spec: Spec, names: list[str], initial: VerifiedResult) -> None:
        self._spec, self._names, self._initial = spec, names, initial
        self._problem = initial.evaluator.problem
        self._requirements = [spec.require[name] for name in names]
        self._model = ContrastModel(self._problem, self._requirements)

    def find_rule(self) -> VerifiedResult:
        verified, opposite = self._initial, self._model.contrasts.opposite
        estimates = self._estimate_errors(verified)
        errors = estimates.standard_error
        if not (-estimates.value < _MAX_BINDING_SLACK * errors).any():
            return verified
        context = self._freeze_models(bandwidth=0.0)
        context.deadline.stage = "estimating the selection bias"
        widths = compute_interval_widths(estimates.value, opposite)
        if self._needs_smoothing(widths, errors) and (smoothed := self._smooth_rule()):
            verified, context = smoothed, smoothed.context
            context.add_notes([_SMOOTHED_NOTE])
            errors = self._estimate_errors(verified).standard_error
        # The other requirements would take a series of programs in each replicate.
        relaxed = self._spec.replace_requirements({n: self._spec.require[n] for n in self._names})
        plain = tighten_spec(relaxed, self._split_contrasts(0 * errors))
        estimate = estimate_selection_bias([plain], self._requirements, self._problem, context)
        bias = np.maximum(estimate.mean, 0) * errors
        _logger.debug("selection bias: at most %g standard errors", np.max(estimate.mean))
        # At half of the width, a gap is zero on the holdout. More would reverse its sign.
        margins = limit_margins(bias, widths / 2, opposite)
        if (estimates.value + margins > 1e-6 * errors).any() or verified is not self._initial:
            verified = self._tighten_rule(margins, context) or verified
        return replace(verified, selection_bias=self._convert_bias(bias, verified))

    def _estimate_errors(self, verified: VerifiedResult) -> ContrastEstimates:
        return self._model.estimate_errors(verified.evaluator, (), _QUANTILE)

    def _split_contrasts(self, values: Floats) -> dict[str, Floats]:
        parts = np.split(values, np.cumsum(self._model.sizes)[:-1])
        return dict(zip(self._names, parts, strict=True))

    def _freeze_models(self, bandwidth: float) -> SolveContext:
        context = self._initial.context
        assert isinstance(context.family, ModelFitting)
        return replace(context, family=context.family.freeze_models(bandwidth))

    def _solve_variant(self, variant: Spec, context: SolveContext) -> VerifiedResult | None:
        """Return the best rule for `variant`, evaluated against the original spec."""
        with suppress(SolverError, TimeLimit):
            found = solve_and_verify(variant, self._problem, context)
            if found is not None and not found.is_stopped:
                verified = verify_policy(self._spec, found.policy, found.evaluator, context, np.inf)
                if all(each.holds for each in verified.evaluations.values()):
                    return verified
        return None

    def _needs_smoothing(self, widths: Floats, errors: Floats) -> bool:
        """Whether a requirement on groups has too little slack for a margin."""
        slacks = self._split_contrasts(widths - _MIN_INTERVAL_WIDTH * errors)
        narrow = [self._spec.require[name] for name, slack in slacks.items() if (slack < 0).any()]
        return any(measure.get_group_columns() for each in narrow for measure in each.measures)

    def _smooth_rule(self) -> VerifiedResult | None:
        """Return the best smoothed rule, unless it loses more than the objective's margin."""
        spec, initial = self._spec, self._initial
        limits = express_objective_as_limit(spec)
        if not (spec.randomize and limits and self._problem.action_space.size == 2):
            return None
        margin = estimate_sampling_margin(limits[0], initial.evaluator)
        bandwidth = _BANDWIDTH_FACTOR * self._problem.dataset.row_count**-0.25
        narrow = self._solve_variant(spec, self._freeze_models(bandwidth / 2))
        if narrow is None or spec.sign * (initial.objective - narrow.objective) > margin:
            return None
        # A wider window fits less noise, but is costly where the score separates the labels well.
        wide = self._solve_variant(spec, self._freeze_models(bandwidth))
        loss = np.inf if wide is None else spec.sign * (narrow.objective - wide.objective)
        return wide if loss <= _MAX_WIDENING_LOSS * margin else narrow

    def _tighten_rule(self, margins: Floats, context: SolveContext) -> VerifiedResult | None:
        for fraction in _MARGIN_FRACTIONS if margins.max() > 1e-12 else ():
            tightened = tighten_spec(self._spec, self._split_contrasts(fraction * margins))
            if verified := self._solve_variant(tightened, context):
                context.add_notes([_TIGHTENED_NOTE])
                return verified
        return None

    def _convert_bias(self, bias: Floats, verified: VerifiedResult) -> dict[str, float]:
        """Return the largest bias of each requirement, in the units of its value."""
        coefficients = self._model.compute_slack_coefficients(verified.evaluator)
        amounts = bias / np.where(coefficients > 0, coefficients, np.inf)
        return {name: float(part.max()) for name, part in self._split_contrasts(amounts).items()}
