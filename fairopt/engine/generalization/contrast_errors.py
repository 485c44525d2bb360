"""The sampling error of each contrast of a spec, for a fixed rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, compute_group_maxima
from fairopt.compiler.contrasts import build_contrasts, concatenate_contrasts
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import FormIndexer
from fairopt.compiler.linear_form import Scope
from fairopt.compiler.problem import Problem
from fairopt.data.dataset import Dataset, Feature
from fairopt.engine.generalization.error_bounds import (
    compute_contribution_ranges,
    compute_effective_size,
    get_total_factor,
)
from fairopt.solvers.affine import extract_triplets
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.constraints import Requirement

_CANCELLATION_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ContrastEstimates:
    """Each contrast's `value` on the rows, and the small-sample `shift` of its estimate."""

    value: Floats
    shift: Floats
    standard_error: Floats


@cache
def _get_population_statistic(label: ActionSelector) -> LinearStatistic:
    """Return the statistic that sums the denominator of a mean over `label`; it is always 1."""
    return LinearStatistic("population", (Term(ActionSelector.ANY, label),), label)


def _compute_tail_values(dataset: Dataset, feature: Feature) -> tuple[float, float]:
    """Return E[x^3] / E[x^2] for each sign of `feature`: the amounts that set a sum's skewness."""
    values = dataset.compute_feature(feature)
    if values is None:
        return 1.0, 1.0
    squares = (
        values**2
        if dataset.count is None
        else values**2 * dataset.get_numeric_column(dataset.count)
    )
    low, high = (
        squares[side] @ values[side] / squares[side].sum() if side.any() else get_extreme()
        for side, get_extreme in ((values < 0, values.min), (values > 0, values.max))
    )
    return float(low), float(high)


class ContrastModel:
    """The contrasts of `requirements` as a sparse matrix over the statistics of `problem`."""

    def __init__(self, problem: Problem, requirements: Sequence[Requirement]) -> None:
        indexer = FormIndexer(problem)
        blocks = [build_contrasts(indexer, requirement) for requirement in requirements]
        self.contrasts = concatenate_contrasts(blocks)
        self.sizes = [len(block.value) for block in blocks]
        self.forms = list(indexer.variables)
        self._problem = problem
        self._get_tail_values = cache(partial(_compute_tail_values, problem.dataset))
        normalizers = []
        for form in self.forms:
            # A mean is a ratio of two sums, and a total is a multiple of a mean over all rows.
            label, scope = form.atom.per or ActionSelector.ANY, form.scope
            population = problem.compile_atom(
                _get_population_statistic(label), scope if form.atom.per else Scope()
            )
            variables = indexer.visit_linear_form(population)[0].variables[:, 0]
            normalizers.append(np.broadcast_to(variables, form.groups.size))
        self._variables, self._variable_count = indexer.variables, indexer.variable_count
        self._normalizers: Ints = np.concatenate(normalizers)
        rows, columns, values = self.contrasts.value.get_triplets()
        shape = (len(self.contrasts.value), len(self._normalizers))
        self._matrix = sparse.csr_array((values, (rows, columns)), shape)

    def compute_values(self, evaluator: RuleEvaluator) -> Floats:
        return self.contrasts.value.evaluate_at(self._evaluate_forms(evaluator))

    def compute_slack_coefficients(self, evaluator: RuleEvaluator) -> Floats:
        return self.contrasts.slack_coefficient.evaluate_at(self._evaluate_forms(evaluator))

    def _evaluate_forms(self, evaluator: RuleEvaluator) -> Floats:
        return np.concatenate([evaluator.evaluate_atom(form) for form in self.forms])

    def estimate_errors(
        self, evaluator: RuleEvaluator, uses: Sequence[str] | None, quantile: float
    ) -> ContrastEstimates:
        """Apply the delta method to a rule that reads the categorical columns `uses`.

        Small groups and rare events are corrected as in Wilson's interval for `quantile`. The
        pseudo-observations get the distributions that occur in their cell or, if `uses` is None,
        any action.
        """
        statistics, matrix = self._evaluate_forms(evaluator), self._matrix
        weights = sparse.csr_array(evaluator.sums.distribution_weights)
        patterns, codes, _ = extract_triplets(weights)
        count = len(statistics)
        entries = np.append(np.ones(count), -statistics)
        indices = np.tile(np.arange(count), 2), np.append(np.arange(count), self._normalizers)
        gradients = matrix @ sparse.csr_array((entries, indices), (count, self._variable_count))
        moments = self._compute_second_moments(evaluator, patterns, codes)
        variance = ((gradients @ moments) * gradients).sum(axis=1)
        magnitude = (abs(gradients) @ np.sqrt(np.abs(moments.diagonal()))) ** 2
        variance[variance < _CANCELLATION_TOLERANCE * magnitude] = 0
        shift, pseudo_variance = self._add_pseudo_observations(
            evaluator, uses, patterns, codes, quantile**2 / 2
        )
        return ContrastEstimates(
            self.contrasts.value.evaluate_at(statistics),
            matrix @ shift,
            np.sqrt(variance + matrix.power(2) @ pseudo_variance),
        )

    def _compute_second_moments(
        self, evaluator: RuleEvaluator, patterns: Ints, codes: Ints
    ) -> sparse.csr_array:
        """Return the sum over people of the products of their contributions to two statistics.

        `patterns` and `codes` list each pair of a pattern and a distribution that occurs.
        """
        dataset, distributions = evaluator.dataset, evaluator.probabilities.distributions
        triplets: dict[Feature, list[tuple[Floats, Ints, Ints]]] = {}
        for form, variables in self._variables.items():
            columns = variables[form.groups.pattern_groups[patterns]]
            for feature, coefficients in form.terms.items():
                labels = form.label_codes[patterns] if len(coefficients) > 1 else 0
                values = (coefficients @ distributions.T)[labels, codes] * form.factor[patterns]
                triplets.setdefault(feature, []).append((values, np.arange(len(codes)), columns))
        loadings = {}
        for feature, parts in triplets.items():
            values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
            shape = (len(codes), self._variable_count)
            loadings[feature] = sparse.csr_array((values, (rows, columns)), shape)
        weight = () if dataset.weight is None else (dataset.weight,)
        total = sparse.csr_array((self._variable_count, self._variable_count))
        for first, second in combinations_with_replacement(loadings, 2):
            sums = evaluator.sums.sum_by_distribution((*weight, *first, *second))
            scaled = loadings[second] * sparse.csr_array(sums)[patterns, codes][:, None]
            product = loadings[first].T @ scaled
            total = total + (product if first == second else product + product.T)
        return sparse.csr_array(total)

    def _add_pseudo_observations(
        self,
        evaluator: RuleEvaluator,
        uses: Sequence[str] | None,
        patterns: Ints,
        codes: Ints,
        count: float,
    ) -> tuple[Floats, Floats]:
        """Return how `count` people at each end of its range change each mean and its variance."""
        problem, dataset = self._problem, evaluator.dataset
        cells = dataset.get_grouping(name for name in uses or () if name in dataset.codes)
        distributions = evaluator.probabilities.distributions[codes]
        shifts, variances = [], []
        for form in self.forms:
            factor, groups = get_total_factor(problem, form), form.groups
            mean, deviations = evaluator.evaluate_atom(form) / factor, []
            is_included = form.factor != 0
            low, high, _ = compute_contribution_ranges(problem, form, self._get_tail_values)
            # A person may get any distribution that someone in the same cell gets.
            for sign, by_action in ((-1, low), (1, high)):
                by_cell = compute_group_maxima(
                    cells.pattern_groups[patterns], sign * distributions @ by_action, cells.size
                )
                if uses is None:
                    by_cell = np.full(cells.size, (sign * by_action).max())
                by_pattern = by_cell[cells.pattern_groups[is_included]]
                extreme = compute_group_maxima(
                    groups.pattern_groups[is_included], by_pattern, groups.size
                )
                deviations.append(sign * np.maximum(extreme - sign * mean, 0) * factor)
            size = compute_effective_size(problem, form) + 2 * count
            shifts.append(count * np.sum(deviations, axis=0) / size)
            variances.append(count / 2 * np.square(deviations).sum(axis=0) / size**2)
        return np.concatenate(shifts), np.concatenate(variances)
