"""Estimates a linear statistic in each proxy group, by weighting and by least squares.

With probabilities p per row, let T[h] be the sum of p[h] times a statistic's numerator, B[h] that
of its denominator, and M the sum of p p'. Weighting estimates T[g] / B[g], and least squares
(M^-1 T)[g] / (M^-1 B)[g]. So each estimate is a fixed linear combination of the weighted ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Floats, sum_by
from fairopt._util.formatting import format_list
from fairopt._util.messages import Note
from fairopt.compiler.grouped_expression import GroupedExpression, UndefinedMeasureError
from fairopt.compiler.linear_form import GroupedLinearForm, Scope
from fairopt.compiler.problem import Problem
from fairopt.data.proxy_grouping import get_grouping, validate_proxy_columns
from fairopt.solvers.affine import Affine
from fairopt.spec.atoms import LinearStatistic
from fairopt.spec.measures import Measure
from fairopt.spec.proxy_groups import ProxyAxis, find_proxy_axis, remove_proxy_axis
from fairopt.spec.required_columns import RequiredColumns

# The least share of the variance of group membership that the probabilities must explain, in every
# direction. At this share, least squares has 200 times the variance of observed groups.
MIN_EXPLAINED_VARIANCE = 0.005

PROXY_NOTE = Note(
    "proxy_groups",
    "Group membership is estimated, so each figure is the less favourable of two estimates. "
    "Weighting by the probabilities is unbiased if the decision is independent of the group given "
    "the proxy; least squares is if it is independent of the proxy given the group. If neither "
    "holds, the true gap can be wider.",
)


def describe_proxy_groups(measures: Sequence[Measure], inputs: RequiredColumns) -> list[Note]:
    """Return notes on the estimators' assumptions, for a rule that may read `inputs`."""
    nodes = (node for measure in measures for node in measure.iterate_nodes())
    axes = filter(None, (find_proxy_axis(node.axes) for node in nodes))
    if not (columns := dict.fromkeys(name for axis in axes for name in axis.columns)):
        return []
    if not (read := [name for name in columns if name in inputs.names]):
        return [PROXY_NOTE]
    text = (
        f"The rule may read {format_list(read)}, so the assumption of least squares fails. The "
        "requirements hold for the true groups only if the score adds no information on the group "
        "to those probabilities. Estimate them with the score as an input, or check the rule on "
        "rows with known groups."
    )
    return [PROXY_NOTE, Note("rule_reads_proxy", text)]


def invert_gram_matrices(
    grams: Floats, axis: ProxyAxis, describe_cell: Callable[[int], str]
) -> Floats:
    """Invert each cell's sum of p p', with zeros for the groups that have no probability in it."""
    masses = grams.sum(axis=2)
    roots = 1 / np.sqrt(np.where(masses > 0, masses, np.inf))
    scaling = roots[:, :, None] * roots[:, None, :]
    normalized = grams * scaling + (masses <= 0)[:, :, None] * np.eye(len(axis.groups))
    is_singular = np.linalg.eigvalsh(normalized)[:, 0] < MIN_EXPLAINED_VARIANCE
    if is_singular.any():
        raise UndefinedMeasureError(
            f"the probabilities in {format_list(axis.columns)} cannot tell the groups apart for "
            f"{describe_cell(int(is_singular.argmax()))}: they are nearly constant, or those of "
            "two groups are nearly proportional. Use a more informative proxy, or merge groups or "
            "strata."
        )
    inverses: Floats = np.linalg.inv(normalized) * scaling
    return inverses


class ProxyStatistic:
    """`atom` in each group of `scope`, whose columns include `axis`."""

    def __init__(
        self, problem: Problem, atom: LinearStatistic, scope: Scope, axis: ProxyAxis
    ) -> None:
        dataset = problem.dataset
        validate_proxy_columns(dataset, axis)
        self._groups = get_grouping(dataset, scope.columns)
        scope = replace(scope, columns=remove_proxy_axis(scope.columns)).add_required(axis.columns)
        self.pooled_form = problem.compile_atom(atom, scope)
        self.forms = [
            problem.compile_atom(atom, replace(scope, multiplier=(name,))) for name in axis.columns
        ]
        cells, is_covered = self.pooled_form.groups, self.pooled_form.scope.match_patterns(dataset)

        def sum_by_cell(values: Floats) -> Floats:
            return sum_by(cells.pattern_groups, values * is_covered, cells.size)

        pairs = [[tuple(sorted((a, b))) for a in axis.columns] for b in axis.columns]
        grams = np.array([[sum_by_cell(dataset.get_totals(each)) for each in row] for row in pairs])
        self._grams: Floats = grams.transpose(2, 0, 1)
        inverses = invert_gram_matrices(self._grams, axis, cells.describe_group)
        self._masses = np.column_stack(
            [sum_by_cell(dataset.get_totals((c,))) for c in axis.columns]
        )
        # Each estimator weights a row by a linear map of p. The axes are (cell, group, estimator).
        identity = np.broadcast_to(np.eye(len(axis.groups)), inverses.shape)
        self._maps = np.stack([identity, inverses * self._masses[:, :, None]], axis=2)
        populations = [sum_by_cell(f.population) for f in self.forms if f.population is not None]
        sizes = np.column_stack(populations) if populations else self._masses
        denominators = np.einsum("cgeh,ch->cge", self._maps, sizes)
        is_positive = denominators > 1e-9 * sizes[:, :, None]
        is_defined = np.column_stack([form.defined for form in self.forms])[:, :, None]
        self._defined = is_defined & (is_positive | ((sizes == 0)[:, :, None] & (not populations)))
        numerators = sizes[:, None, None, :] if populations else sizes[:, :, None, None]
        divisors = np.where(is_positive, denominators, np.inf)[..., None]
        self._coefficients = self._maps * numerators / divisors

    def combine_forms(
        self, visit_form: Callable[[GroupedLinearForm], tuple[Affine, Floats]]
    ) -> GroupedExpression:
        """Return the estimates, given the value and scale of each of `forms`."""
        cell_count, size = self.pooled_form.groups.size, self._groups.size
        cells = np.repeat(np.arange(cell_count), size // cell_count)
        value, scale = Affine.from_constants(np.zeros(size)), np.zeros(size)
        for index, (form_value, form_scale) in enumerate(map(visit_form, self.forms)):
            coefficients = self._coefficients[..., index].ravel()
            value += form_value[cells] * coefficients
            scale += form_scale[cells] * np.abs(coefficients)
        return GroupedExpression(self._groups, value, self._defined.ravel(), scale)

    def scale_margins(self, pooled_margins: Floats) -> GroupedExpression:
        """Convert the margins of `pooled_form` to the estimates', assuming equal row variances.

        Callers treat groups as independent, so a negative correlation widens the margins.
        """
        products = np.einsum("cgeh,chk,cjek->cgej", self._maps, self._grams, self._maps)
        squares = np.einsum("cgeg->cge", products)
        deviations = np.sqrt(np.maximum(squares, 1e-300))
        correlations = products / (deviations[..., None] * deviations.transpose(0, 2, 1)[:, None])
        squares = squares * (1 - np.minimum(correlations.min(axis=-1), 0))
        masses = np.maximum(self._masses[:, :, None], 1e-150)
        total = masses.sum(axis=1, keepdims=True)
        is_mean = self.pooled_form.population is not None
        ratios = squares * total / masses**2 if is_mean else squares / total
        margins = pooled_margins[:, None, None] * np.sqrt(ratios) * self._defined
        zeros = Affine.from_constants(np.zeros(self._groups.size))
        return GroupedExpression(self._groups, zeros, self._defined.ravel(), margins.ravel())
