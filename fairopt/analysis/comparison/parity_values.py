"""Reads the value of each group under the parities of a comparison, and pools it over folds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.analysis.comparison.gap_estimation import GroupSample
from fairopt.analysis.comparison.standard_errors import compute_expectation_errors
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import ErrorBoundVisitor, UndefinedMeasureError
from fairopt.compiler.problem import Problem
from fairopt.data.dataset import Grouping
from fairopt.engine.generalization.error_bounds import compute_effective_size
from fairopt.errors import SpecError
from fairopt.spec.constraints import Requirement
from fairopt.spec.measures import Measure
from fairopt.spec.proxy_groups import find_proxy_axis
from fairopt.spec.requirements import Parity

_PSEUDO_COUNTS = (0.5, 4.0)  # for the estimate, and as in Agresti and Coull's interval
_MAX_RATE = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class GroupValues:
    """A measure in each group of `groups`, and its sample size, which is 0 if it is undefined."""

    groups: Grouping
    values: Floats
    sizes: Floats


@dataclass(frozen=True, eq=False)
class FoldValues:
    """A rule's values on the `training` rows that it was solved for, and on the `test` rows."""

    training: GroupValues
    test: GroupValues


def is_uniform_parity(requirement: Requirement) -> bool:
    """Whether `requirement` consists of parities with one limit, so that it has one gap."""
    limits = {_get_parity_limit(clause) for clause in requirement.clauses}
    return len(limits) == 1 and None not in limits


def _get_parity_limit(clause: Requirement) -> tuple[float, float | None] | None:
    # The sizes of proxy groups are effective sizes, which do not give the overall value.
    if not isinstance(clause, Parity) or (
        clause.against == "overall" and find_proxy_axis(clause.by)
    ):
        return None
    return clause.within, clause.ratio


def is_ratio_parity(requirement: Requirement) -> bool:
    """Whether the uniform parity `requirement` limits a ratio instead of a difference."""
    return any(isinstance(c, Parity) and c.ratio is not None for c in requirement.clauses)


class ParityReader:
    """Evaluates the distinct parities of `definitions`, for any rule on one `problem`.

    `keys` lists the parities of each definition, with one per action if it is one-vs-rest.
    """

    def __init__(self, problem: Problem, definitions: Mapping[str, Requirement]) -> None:
        self._parities: dict[object, Parity] = {}
        self.keys: dict[str, list[object]] = {}
        for name, definition in definitions.items():
            for clause in definition.clauses if is_uniform_parity(definition) else ():
                assert isinstance(clause, Parity)
                expanded = problem.action_space.expand_parity(clause)
                for index, parity in enumerate(expanded):
                    # The actions of a regression differ between folds, so the key has their index.
                    key = id(clause.measure), clause.by, clause.given, clause.against
                    self.keys.setdefault(name, []).append((*key, index, len(expanded)))
                    self._parities[self.keys[name][-1]] = parity
        self._measures = {key: parity.measures[0] for key, parity in self._parities.items()}
        self._size_visitor = ErrorBoundVisitor(
            problem, lambda form: np.maximum(compute_effective_size(problem, form), 1e-300) ** -0.5
        )
        self._sizes: dict[object, Floats] = {}

    def read_values(self, evaluator: RuleEvaluator) -> dict[object, GroupValues]:
        """Return the values of each parity that is defined on the problem."""
        values = {}
        for key, measure in self._measures.items():
            with suppress(UndefinedMeasureError, SpecError):
                values[key] = self._read_measure(evaluator, key, measure)
        return values

    def _read_measure(self, evaluator: RuleEvaluator, key: object, measure: Measure) -> GroupValues:
        expression = evaluator.visit_measure(measure)
        if expression.denominator is not None:
            sizes = expression.denominator.constant
        elif key in self._sizes:
            sizes = self._sizes[key]
        else:
            errors = self._size_visitor.visit_measure(measure).scale
            sizes = self._sizes[key] = np.maximum(errors, 1e-100) ** -2
        quotient = evaluator.divide_ratio(expression)
        return GroupValues(quotient.groups, quotient.value.constant, sizes * quotient.defined)

    def build_samples(
        self, evaluator: RuleEvaluator, key: object, estimates: GroupValues, absorption: float = 0.0
    ) -> list[GroupSample]:
        """Return the samples of the parity `key`, with standard errors from `evaluator`."""
        measure = self._measures[key]
        fitted_values = evaluator.divide_ratio(evaluator.visit_measure(measure)).value.constant
        errors = np.array(
            [compute_expectation_errors(measure, evaluator, c) for c in _PSEUDO_COUNTS]
        )
        if not (errors > 0).any():  # a constant rule has these values in every population
            estimates = replace(estimates, values=fitted_values)
        return _split_samples(self._parities[key], estimates, fitted_values, errors, absorption)


def pool_folds(groups: Grouping, folds: Sequence[FoldValues]) -> tuple[GroupValues, float]:
    """Return the test values of `groups` pooled over `folds`, and `GroupSample.absorption`."""
    indices = {key: index for index, key in enumerate(groups.keys)}
    values, sizes = np.zeros((2, 2, len(folds), groups.size + 1))  # the last is for other groups
    for index, fold in enumerate(folds):
        for side, part in enumerate((fold.training, fold.test)):
            columns = [indices.get(key, -1) for key in part.groups.keys]
            values[side, index, columns], sizes[side, index, columns] = part.values, part.sizes
    values, sizes = values[..., :-1], sizes[..., :-1]
    total_sizes = sizes[1].sum(axis=0)
    pooled = (values[1] * sizes[1]).sum(axis=0) / np.maximum(total_sizes, 1e-300)
    return GroupValues(groups, pooled, total_sizes), _estimate_absorption(values, sizes)


def _estimate_absorption(values: Floats, sizes: Floats) -> float:
    """Regress the training values on the sampling error that leaving out a fold gives them.

    Both arrays are indexed by (training or test, fold, group). For a fixed rule the slope is 1,
    and for a rule that equalizes its training values it is 0.
    """
    is_complete = (sizes[0] > 0).all(axis=0)
    if is_complete.sum() < 2:
        return 0.0
    (training, test), (training_sizes, test_sizes) = (
        values[..., is_complete],
        sizes[..., is_complete],
    )
    totals = training_sizes + test_sizes
    weights = totals.mean(axis=0)
    deviations = np.array([training, (training - test) * test_sizes / totals])
    deviations -= deviations.mean(axis=1, keepdims=True)
    deviations -= (deviations @ weights / weights.sum())[..., None]  # common shifts leave no gap
    covariance, variance = (deviations * deviations[1]).sum(axis=1) @ weights
    return float(np.clip(1 - covariance / variance, 0, 1)) if variance > 1e-20 else 0.0


def _split_samples(
    parity: Parity,
    estimates: GroupValues,
    fitted_values: Floats,
    standard_errors: Floats,
    absorption: float,
) -> list[GroupSample]:
    """Return a sample per stratum or, for a parity against the overall value, per group."""
    groups, samples = estimates.groups, []
    indices: Ints = np.flatnonzero((estimates.sizes > 0) & np.isfinite(standard_errors[0]))
    strata = groups.split_by_estimator(groups.dataset.get_grouping(parity.given))[0][indices]
    order = np.argsort(strata, kind="stable")
    for members in np.split(indices[order], np.flatnonzero(np.diff(strata[order])) + 1):
        values, errors = (
            np.array([estimates.values, fitted_values])[:, members],
            standard_errors[:, members],
        )
        if len(members) < 2:
            continue
        max_gap = 1.0 if values.min() >= 0 and values.max() <= _MAX_RATE else np.inf
        if parity.against != "overall":
            samples.append(
                GroupSample(values[0], values[1], errors[0], errors[1], absorption, max_gap)
            )
            continue
        shares = estimates.sizes[members] / estimates.sizes[members].sum()
        # The variance of a group's difference from a weighted mean that includes the group.
        variances = (1 - 2 * shares) * errors**2 + (errors**2 @ shares**2)[:, None]
        overall_values = values @ shares
        for value, error in zip(values.T, np.sqrt(variances.clip(0)).T, strict=True):
            held_out, fitted = np.column_stack([value, overall_values])
            standard, padded = np.column_stack([error, [0, 0]])
            samples.append(GroupSample(held_out, fitted, standard, padded, absorption, max_gap))
    return samples
