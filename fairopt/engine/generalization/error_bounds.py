"""Standard errors and uniform confidence bounds for a linear form in each group.

`ErrorBoundVisitor` propagates them through a measure.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from fairopt._util.arrays import Floats, sum_by
from fairopt._util.messages import Parameter
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.problem import ClusteredSampling, LossRanges, Problem
from fairopt.data.dataset import Dataset, Feature, Grouping
from fairopt.errors import SpecError
from fairopt.spec.standard_measures import LOSSES


def compute_effective_size(problem: Problem, form: GroupedLinearForm) -> Floats:
    """Return Kish's effective sample size, sum(w)^2 / sum(w^2), for each group's mean."""
    dataset, groups = problem.dataset, form.groups
    squares = dataset.get_totals(() if dataset.weight is None else (dataset.weight,))
    if form.population is None:
        return np.full(groups.size, dataset.get_totals().sum() ** 2 / squares.sum())
    share = form.population / np.maximum(dataset.get_totals(), 1e-300)
    weight, squared = (
        sum_by(groups.pattern_groups, v, groups.size) for v in (form.population, share * squares)
    )
    return weight**2 / np.maximum(squared, 1e-300)


def get_total_factor(problem: Problem, form: GroupedLinearForm) -> float:
    """Return the factor from a mean over all rows to a total, or 1 if `form` is a mean."""
    dataset = problem.dataset
    return (
        float(dataset.sample_counts.sum() / dataset.sampling_fraction)
        if form.population is None
        else 1.0
    )


def compute_standard_error(evaluator: RuleEvaluator, form: GroupedLinearForm) -> Floats:
    """Return the standard error of `form` for a fixed rule, including its randomization."""
    problem, squared = evaluator.problem, dict[Feature, Floats]()
    if isinstance(problem, ClusteredSampling):
        return problem.compute_cluster_errors(form, evaluator.sums)
    for (first, coefficient), (second, other_coefficient) in product(form.terms.items(), repeat=2):
        feature = tuple(sorted(first + second, key=str))
        squared[feature] = squared.get(feature, 0.0) + coefficient * other_coefficient
    total_factor = get_total_factor(problem, form)
    effective_size = np.maximum(compute_effective_size(problem, form), 1e-300)
    mean, mean_square = (
        each.evaluate_sums(evaluator.sums.sum_by_action) / total_factor
        for each in (form, replace(form, terms=squared))
    )
    # An observed rate of 0 or 1 has sample variance 0, so add two pseudo-observations.
    variance_floor = (
        (form.scale / total_factor) ** 2 * 2 / (effective_size + 4)
        if list(form.terms) == [()]
        else 0.0
    )
    error: Floats = total_factor * np.sqrt(
        (np.maximum(mean_square - mean**2, 0) + variance_floor) / effective_size
    )
    return error


def _find_extremes(dataset: Dataset, feature: Feature) -> tuple[float, float]:
    values = dataset.compute_feature(feature)
    return (1.0, 1.0) if values is None else (values.min(), values.max())


def compute_contribution_ranges(
    problem: Problem,
    form: GroupedLinearForm,
    get_extremes: Callable[[Feature], tuple[float, float]] | None = None,
) -> tuple[Floats, Floats, float]:
    """Return the bounds on one row's contribution under each action, and its total variation.

    The variation is the sum, over adjacent actions, of the largest change in any contribution.
    `get_extremes` replaces the minimum and maximum of a feature.
    """
    if form.name in LOSSES and isinstance(problem, LossRanges):
        # A loss is convex in the label, and its change between two outputs is monotone in it.
        losses = problem.compute_extreme_losses(form.name)
        variation = np.abs(np.diff(losses)).max(axis=0).sum()
        return np.zeros(len(problem.action_space.actions)), losses.max(axis=0), float(variation)
    shape = (max(map(len, form.terms.values())), len(problem.action_space.actions))
    low, high, steps = np.zeros(shape), np.zeros(shape), np.zeros((shape[0], shape[1] - 1))
    for feature, coefficient in form.terms.items():
        extremes = (get_extremes or partial(_find_extremes, problem.dataset))(feature)
        low += np.minimum(coefficient * extremes[0], coefficient * extremes[1])
        high += np.maximum(coefficient * extremes[0], coefficient * extremes[1])
        steps += np.abs(np.diff(coefficient)) * np.abs(extremes).max()
    # A label that is absent from the sample may occur, unless the mean conditions it out.
    is_possible = np.ones(shape[0], dtype=bool)
    if form.population is not None and shape[0] > 1:
        is_possible[form.label_codes[(form.factor > 0) & (form.population == 0)]] = False
    lower, upper = low[is_possible].min(axis=0), high[is_possible].max(axis=0)
    if form.population is None and (
        form.scope.columns or form.scope.conditions or form.scope.required
    ):
        lower, upper = np.minimum(lower, 0), np.maximum(upper, 0)  # rows outside the group add 0
    return lower, upper, float(steps[is_possible].max(axis=0).sum())


def require_nonempty_groups(dataset: Dataset, form: GroupedLinearForm) -> None:
    groups, is_covered = form.groups, replace(form.scope, required=()).match_patterns(dataset)
    is_present = sum_by(groups.pattern_groups, is_covered, groups.size) > 0
    if len(empty := np.flatnonzero(is_present & ~form.defined)):
        raise SpecError(
            t"{Parameter('confidence')} cannot bound {form.name} in "
            t"{groups.describe_group(empty[0])}, which has nobody to average over. Add such rows, "
            t"or merge the group with another."
        )


def _require_observed(problem: Problem, form: GroupedLinearForm) -> None:
    if form.population is not None:
        share = form.population / np.maximum(problem.dataset.get_totals(), 1e-300)
        if ((share > 1e-12) & (share < 1 - 1e-12)).any():
            raise SpecError(
                t"{Parameter('confidence')} can bound {form.name} only on observed labels. Give "
                t"{Parameter('label')}."
            )


def compute_threshold_margin(
    problem: Problem, cells: Grouping, risk: float, form: GroupedLinearForm
) -> Floats:
    """Return a margin that holds for all mixtures of thresholds with probability 1 - `risk`."""
    _require_observed(problem, form)
    dataset, groups = problem.dataset, form.groups
    effective_size = np.maximum(compute_effective_size(problem, form), 1e-300)
    low, high, variation = compute_contribution_ranges(problem, form)
    is_included = (form.factor if form.population is None else form.population) > 0
    pairs = np.unique(
        groups.pattern_groups[is_included] * cells.size + cells.pattern_groups[is_included]
    )
    threshold_counts = sum_by(pairs // cells.size, None, groups.size)
    tail = np.sqrt(np.log(2 / risk) / 2)
    # Symmetrization and Levy's inequality bound the expected supremum; McDiarmid's bounds its tail.
    margin = 2 * variation * np.sqrt(threshold_counts) + (high.max() - low.min()) * tail
    if list(form.terms) == [()] and form.population is not None and (low == high).all():
        # In one cell, the value is linear in an empirical CDF, so the DKW inequality applies.
        sample_counts = sum_by(
            groups.pattern_groups, dataset.sample_counts * is_included, groups.size
        )
        is_unweighted = effective_size >= sample_counts * (1 - 1e-9)
        margin = np.where((threshold_counts == 1) & is_unweighted, variation * tail, margin)
    scaled: Floats = get_total_factor(problem, form) * margin / np.sqrt(effective_size)
    return scaled


def compute_mixture_margin(
    problem: Problem,
    rule_count: int,
    constants: Sequence[int],
    risk: float,
    form: GroupedLinearForm,
) -> Floats:
    """Return Hoeffding's margin for mixtures of `rule_count` fixed rules and `constants`."""
    _require_observed(problem, form)
    low, high, _ = compute_contribution_ranges(problem, form)
    value_range = high.max() - low.min() if rule_count else (high - low)[list(constants)].max()
    effective_size = np.maximum(compute_effective_size(problem, form), 1e-300)
    error = np.sqrt(np.log(2 * (rule_count + len(constants)) / risk) / (2 * effective_size))
    margin: Floats = get_total_factor(problem, form) * value_range * error
    return margin
