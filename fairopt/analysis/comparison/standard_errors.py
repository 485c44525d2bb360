"""The standard error of a rule's expected value in each group."""

import numpy as np

from fairopt._util.arrays import Floats, sum_by
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import ErrorBoundVisitor
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.problem import ClusteredSampling
from fairopt.engine.generalization.error_bounds import (
    compute_effective_size,
    compute_standard_error,
)
from fairopt.engine.generalization.sampling_error import compute_group_errors
from fairopt.spec.curvature import Curvature
from fairopt.spec.measures import Measure

_CONSTANT_TOLERANCE = 1e-9


def compute_expectation_errors(
    measure: Measure, evaluator: RuleEvaluator, pseudo_count: float
) -> Floats:
    """Return each group's standard error, or NaN where `measure` is undefined.

    The error of a rate excludes the rule's random draws, which do not change its expectation. Its
    variance includes `pseudo_count` observations at the ends of its range.
    """
    if measure.curvature is Curvature.RATIO:
        is_defined = evaluator.visit_measure(measure).defined
        errors = np.full(len(is_defined), np.nan)
        errors[is_defined] = compute_group_errors(measure, evaluator)
        return errors
    expression = ErrorBoundVisitor(
        evaluator.problem, lambda form: _compute_form_errors(evaluator, form, pseudo_count)
    ).visit_measure(measure)
    return np.where(expression.defined, expression.scale, np.nan)


def _compute_form_errors(
    evaluator: RuleEvaluator, form: GroupedLinearForm, pseudo_count: float
) -> Floats:
    if isinstance(evaluator.problem, ClusteredSampling):
        # The intervals take groups as independent. This factor covers any correlation.
        return float(np.sqrt(2)) * compute_standard_error(evaluator, form)
    if list(form.terms) != [()] or form.population is None:
        return compute_standard_error(evaluator, form)
    # A row's contribution, by label and action distribution.
    contributions = form.terms[()] @ evaluator.probabilities.distributions.T
    labels = form.label_codes if len(contributions) > 1 else np.zeros_like(form.label_codes)
    possible = contributions[np.unique(labels[form.population > 0])]
    possible = possible[:, evaluator.compute_distribution_shares() > 0]
    if not possible.size or (value_range := np.ptp(possible)) < _CONSTANT_TOLERANCE:
        return np.zeros(form.groups.size)
    squares = evaluator.sums.distribution_weights @ np.square(contributions).T
    by_pattern = squares[np.arange(len(labels)), labels] * form.factor
    mean_square = sum_by(form.groups.pattern_groups, by_pattern, form.groups.size)
    variance = np.maximum(mean_square - evaluator.evaluate_atom(form) ** 2, 0)
    size = np.maximum(compute_effective_size(evaluator.problem, form), 1e-100)
    variance = (size * variance + pseudo_count * value_range**2 / 4) / (size + pseudo_count)
    errors: Floats = np.sqrt(variance / size)
    return errors
