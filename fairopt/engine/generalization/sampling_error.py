"""Estimates the sampling error of a rule's measures, and reports small groups."""

from copy import copy
from functools import partial

import numpy as np
import scipy

from fairopt._util.arrays import Floats, sum_by
from fairopt._util.formatting import format_number, join_phrases
from fairopt._util.messages import Note
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import ErrorBoundVisitor
from fairopt.compiler.problem import ClusteredSampling
from fairopt.engine.generalization.error_bounds import (
    compute_effective_size,
    compute_standard_error,
)
from fairopt.engine.generalization.robust_counterpart import shift_by_margin
from fairopt.rules.rule import Rule
from fairopt.spec.constraints import ExPostConstraint, LimitConstraint, Requirement, RuleConstraint
from fairopt.spec.curvature import Curvature
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.measures import Measure
from fairopt.spec.proxy_groups import find_proxy_axis, remove_proxy_axis
from fairopt.spec.requirements import Calibration, Parity
from fairopt.spec.standard_measures import count, rate
from fairopt.spec.subgroup_fairness import SubgroupParity

SMALL_GROUP_THRESHOLD = 30
Z_95 = 1.959964
_MAX_GROUPS_PAIRED = 100


def estimate_sampling_margin(requirement: Requirement, evaluator: RuleEvaluator) -> float:
    """Return a 95% margin of error for `requirement`, by the normal approximation.

    It is NaN if the rows are not a sample, as within one query of a ranking.
    """
    problem, columns = evaluator.problem, requirement.get_group_columns()
    if isinstance(problem, ClusteredSampling) and not problem.has_replicates(columns):
        return np.nan
    errors = np.concatenate(
        [_compute_standard_errors(clause, evaluator) for clause in requirement.clauses]
    )
    errors = errors[errors > 0]
    if not len(errors) or np.isinf(errors).any():
        return float(errors.max(initial=0))
    # The value is a maximum over comparisons, so bisect on the union bound.
    low, high = 0.0, 8 * float(errors.max())
    for _ in range(20):
        middle = (low + high) / 2
        tail_probability = 2 * scipy.special.ndtr(-middle / errors).sum()
        low, high = (middle, high) if tail_probability > 0.05 else (low, middle)
    return high


def _compute_standard_errors(clause: Requirement, evaluator: RuleEvaluator) -> Floats:
    """Return the standard error of each comparison in `clause`."""
    match clause:
        case ExPostConstraint():
            return _compute_standard_errors(clause.inner, evaluator)
        case LimitConstraint() if clause.bounded_measure.curvature in (
            Curvature.LINEAR,
            Curvature.RATIO,
        ):
            return compute_group_errors(clause.bounded_measure, evaluator)
        case LimitConstraint():
            return _compute_nonlinear_errors(clause, evaluator)
        case Parity():
            expanded = evaluator.problem.action_space.expand_parity(clause)
            return np.concatenate([_compute_parity_errors(each, evaluator) for each in expanded])
        case SubgroupParity():  # the smallest subgroup has the largest variance
            size_ratio = evaluator.dataset.sample_counts.sum() / max(clause.min_size, 1)
            return compute_group_errors(clause.measure, evaluator) * float(
                np.sqrt(max(size_ratio, 1))
            )
        case Calibration():
            dataset, groups = (
                evaluator.dataset,
                evaluator.dataset.get_grouping(remove_proxy_axis(clause.by)),
            )
            action_totals = [
                sum_by(groups.pattern_groups, each, groups.size)
                for each in evaluator.get_action_totals().T
            ]
            sample_size = np.concatenate(action_totals) / dataset.mean_weight
            return 0.5 / np.sqrt(np.maximum(sample_size[sample_size > 1e-6], 4))
        case LipschitzConstraint() | RuleConstraint():
            return np.zeros(1)  # the rule satisfies it on new rows, or rejects them
    raise TypeError(f"unknown requirement: {clause}")


def _compute_nonlinear_errors(clause: LimitConstraint, evaluator: RuleEvaluator) -> Floats:
    """Estimate errors from the change in the measure when each atom shifts by its margin."""
    margin_evaluator = copy(evaluator)  # shares the sums
    margin_evaluator.margin = lambda form: Z_95 * compute_standard_error(evaluator, form)
    shifted = shift_by_margin(clause.bounded_measure, 1 if clause.high is not None else -1)
    value, widened = (
        margin_evaluator.visit_measure(m).value.constant for m in (clause.bounded_measure, shifted)
    )
    return np.abs(widened - value) / Z_95


def _compute_parity_errors(parity: Parity, evaluator: RuleEvaluator) -> Floats:
    errors = np.sort(compute_group_errors(parity.measures[0], evaluator))[-_MAX_GROUPS_PAIRED:]
    # Groups in one cluster compete, so their errors may be perfectly anticorrelated.
    combine = np.add if isinstance(evaluator.problem, ClusteredSampling) else np.hypot
    pairs: Floats = combine.outer(errors, errors)[np.triu_indices(len(errors), 1)]
    if parity.ratio is None:
        return pairs
    max_value = float(
        evaluator.divide_ratio(evaluator.visit_measure(parity.measures[0])).value.constant.max()
    )
    return np.minimum(pairs / max(max_value, 1e-300), 1 / Z_95)


def compute_group_errors(measure: Measure, evaluator: RuleEvaluator) -> Floats:
    """Return the standard error in each group where `measure` is defined."""
    if measure.curvature is not Curvature.RATIO:
        expression = ErrorBoundVisitor(
            evaluator.problem, partial(compute_standard_error, evaluator)
        ).visit_measure(measure)
        return expression.scale[expression.defined]
    expression, dataset = evaluator.visit_measure(measure), evaluator.dataset
    assert expression.denominator is not None
    sample_size = (
        expression.denominator.constant[expression.defined] * dataset.sampling_fraction + 4
    )
    ratio = (
        np.abs(expression.value.constant[expression.defined] * dataset.sampling_fraction + 2)
        / sample_size
    )
    if dataset.weight is not None:  # Kish's design effect
        sample_size *= (
            dataset.mean_weight
            * dataset.get_totals().sum()
            / dataset.get_totals((dataset.weight,)).sum()
        )
    if find_proxy_axis(measure.axes):
        sample_size /= _compute_design_effects(measure.axes, evaluator)[expression.defined]
    errors: Floats = np.sqrt(ratio * np.where(ratio < 1, 1 - ratio, 1 + ratio) / sample_size)
    return errors


def _compute_design_effects(axes: tuple[str, ...], evaluator: RuleEvaluator) -> Floats:
    """Return the variance of each proxy estimate, relative to that of an observed group."""
    # An observed group with the share s has 1 / sqrt(s) times the pooled margin of a mean, and
    # sqrt(s) times that of a total. So the product of the two factors is free of s.
    visitor = ErrorBoundVisitor(evaluator.problem, lambda form: np.ones(form.groups.size))
    actions = evaluator.problem.action_space.actions[:1]
    mean, total = (visitor.visit_measure(m(actions).by(axes)).scale for m in (rate, count))
    return np.maximum(mean * total, 1e-300)


def describe_small_groups(rule: Rule, evaluator: RuleEvaluator) -> list[str]:
    """Return a note on the rule's cells and evaluated groups with a small effective size."""
    if isinstance(evaluator.problem, ClusteredSampling):
        return []  # the number of rows says little, and the margins of error count clusters
    dataset, small = evaluator.dataset, dict[str, float]()
    sizes = [
        (
            form.groups,
            np.where(form.defined, compute_effective_size(evaluator.problem, form), np.inf),
        )
        for form in evaluator.scales
    ]
    if rule.score_thresholds is not None:
        cells = dataset.get_grouping(rule.uses)
        sizes.append((cells, sum_by(cells.pattern_groups, dataset.sample_counts, cells.size)))
    min_sizes = {groups: np.full(groups.size, np.inf) for groups, _ in sizes}
    for groups, sample_size in sizes:
        np.minimum(min_sizes[groups], sample_size, out=min_sizes[groups])
    for groups, sample_size in min_sizes.items():
        for group in np.flatnonzero(sample_size < SMALL_GROUP_THRESHOLD - 1e-9)[:100]:
            name = groups.describe_group(group)
            small[name] = min(small.get(name, np.inf), sample_size[group])
    if not small:
        return []
    names = join_phrases(
        f"{name} ({format_number(round(sample_size))})"
        for name, sample_size in sorted(small.items(), key=lambda pair: pair[1])
    )
    text = f"Too few people to trust on new rows, with the fewest behind any figure: {names}."
    return [Note("small_groups", text)]
