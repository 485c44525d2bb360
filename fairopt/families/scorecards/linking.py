"""The affine map from the rows' actions to the linking variables of a compiled model."""

from functools import cached_property

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, compute_group_maxima, iterate_chunks, sum_by
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.data.dataset import Feature, Grouping
from fairopt.solvers.affine import build_csr_matrix

_MAX_MOMENTS_PER_CHUNK = 1 << 21


class LinkingMap:
    """The linking variables equal `offset` if every row gets `reference_action`.

    A *moment* is the weighted sum of one feature over the rows of one pattern that get one action.
    The variables are linear in the moments, which are indexed by (feature, action, pattern).
    """

    def __init__(
        self, model: CompiledModel, cells: Grouping, action_count: int, reference_action: int
    ) -> None:
        self.variables, self._cells = model.linking_variables, cells
        dataset, pattern_count = cells.dataset, cells.dataset.pattern_count
        feature_indices: dict[Feature, int] = {(): 0}
        self.offset, start = np.zeros(len(self.variables)), 0
        triplets = [(self.variables[:0], self.variables[:0], np.empty(0))]
        for form in model.linear_forms:
            variables = start + form.groups.pattern_groups
            start += form.groups.size
            for feature, coefficients in form.terms.items():
                effects = form.expand_to_patterns(coefficients) * form.factor[:, None]
                totals = effects[:, reference_action] * dataset.get_totals(feature)
                self.offset += sum_by(variables, totals, len(self.offset))
                effects -= effects[:, [reference_action]]
                patterns, actions = np.nonzero(effects)
                if len(patterns):
                    index = feature_indices.setdefault(feature, len(feature_indices))
                    moments = (index * action_count + actions) * pattern_count + patterns
                    triplets.append((moments, variables[patterns], effects[patterns, actions]))
        self.features = tuple(feature_indices)
        self._shape = (len(self.features), action_count, pattern_count)
        self._moments, self._columns, self._effects = map(
            np.concatenate, zip(*triplets, strict=True)
        )
        self._patterns = dataset.pattern_codes.astype(np.intp)
        self._row_values = [
            np.ones(dataset.row_count) if values is None else values
            for values in map(dataset.get_weighted_values, self.features)
        ]

    def compute_cell_values(self, actions: Ints) -> Floats:
        """Return each cell's contribution to the linking variables, without `offset`."""
        _, action_count, pattern_count = self._shape
        codes, size = actions * pattern_count + self._patterns, action_count * pattern_count
        moments = np.concatenate([sum_by(codes, values, size) for values in self._row_values])
        cells, width = self._cells.pattern_groups[self._moments % pattern_count], len(self.offset)
        terms = moments[self._moments] * self._effects
        return sum_by(cells * width + self._columns, terms, self._cells.size * width).reshape(
            -1, width
        )

    def compute_gains(self, linking_duals: Floats) -> Floats:
        """Return the Lagrangian value of giving each action (first axis) to each row."""
        terms = self._effects * linking_duals[self._columns]
        tables = sum_by(self._moments, terms, int(np.prod(self._shape))).reshape(self._shape)
        gains = np.zeros((self._shape[1], len(self._patterns)))
        for feature, action in np.argwhere(tables.any(axis=2)).tolist():
            gains[action] += (
                tables[feature, action].take(self._patterns) * self._row_values[feature]
            )
        return gains

    @cached_property
    def resolution(self) -> Floats:
        """For each linking variable, the change that the action of a typical row can make."""
        _, action_count, pattern_count = self._shape
        magnitudes = np.array([np.abs(values).mean() for values in self._row_values])
        changes = (
            np.abs(self._effects) * magnitudes[self._moments // (action_count * pattern_count)]
        )
        return np.maximum(compute_group_maxima(self._columns, changes, len(self.offset)), 0.0)

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        """The coefficients, with a row per linking variable and a column per moment."""
        shape = (len(self.offset), int(np.prod(self._shape)))
        return build_csr_matrix(self._columns, self._moments, self._effects, shape)

    def sum_changes(
        self,
        rows: Ints,
        old_actions: Ints,
        new_actions: Ints,
        bounds: Ints,
        factors: Floats | float = 1.0,
    ) -> Floats:
        """Return the change in the linking variables as each segment of `rows` switches action.

        Segment k is `rows[bounds[k]:bounds[k + 1]]`. The actions, and the `factors` that multiply
        each row's change, are parallel to `rows`.
        """
        _, action_count, pattern_count = self._shape
        chunk_size = max(_MAX_MOMENTS_PER_CHUNK // self._matrix.shape[1], 1)
        changes = np.empty((len(bounds) - 1, len(self.offset)))
        weighted = [values.take(rows) * factors for values in self._row_values]
        for chunk in iterate_chunks(len(changes), chunk_size):
            edges = bounds[chunk.start : chunk.start + chunk_size + 1]
            span, count = slice(edges[0], edges[-1]), len(edges) - 1
            codes = self._patterns.take(rows[span]) * count + np.repeat(
                np.arange(count), np.diff(edges)
            )
            new, old = (
                codes + a[span] * (pattern_count * count) for a in (new_actions, old_actions)
            )
            size = action_count * pattern_count * count
            moments = [sum_by(new, w[span], size) - sum_by(old, w[span], size) for w in weighted]
            changes[chunk] = (self._matrix @ np.reshape(moments, (-1, count))).T
        return changes
