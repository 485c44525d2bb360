"""The Lagrangian subproblem: given the duals of the linking variables, one argmax per row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, find_run_starts, mix_hashes, sum_by
from fairopt.families.prices.action_scores import RowFeatures
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program


@dataclass(frozen=True, eq=False)
class LagrangianSubproblem:
    """The affine map from the rows' actions to a program's linking variables.

    The variables equal c + A's, where s holds the weighted feature sums of the chosen actions.
    Their duals y therefore give the score offsets Ay.
    """

    row_features: RowFeatures
    weights: Floats
    linking_variables: Ints
    """The indices of the linking variables in the program."""
    constant: Floats
    """The constant term c."""
    linking_bounds: Floats
    """An upper bound on the absolute value of each linking variable."""
    coefficients: sparse.csr_array
    """The matrix A, with a row per offset and a column per linking variable."""

    @cached_property
    def all_rows(self) -> Ints:
        return np.arange(self.row_features.row_count)

    @cached_property
    def _is_weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def compute_offsets(self, linking_duals: Floats) -> Floats:
        """Return the score offsets that correspond to `linking_duals`."""
        offsets: Floats = self.coefficients @ linking_duals
        return offsets

    def compute_linking_values(self, rows: Ints, actions: Ints) -> Floats:
        """Return the contribution to the linking variables when `rows` take `actions`."""
        weights = self.weights.take(rows) if self._is_weighted else None
        values: Floats = self.row_features.sum_features(rows, actions, weights) @ self.coefficients
        return values

    def compute_switch_coefficients(
        self, rows: Ints, old_actions: Ints | None, new_actions: Ints, weights: Floats
    ) -> sparse.csr_array:
        """Return per row the change in the linking variables from its old to its new action."""
        pairs, columns, values = self.row_features.compute_triplets(rows, new_actions)
        if old_actions is not None:
            old_pairs, old_columns, old_values = self.row_features.compute_triplets(
                rows, old_actions
            )
            pairs, columns = np.append(pairs, old_pairs), np.append(columns, old_columns)
            values = np.append(values, -old_values)
        shape = (len(rows), self.coefficients.shape[0])
        changes = sparse.csr_array((values * weights[pairs], (pairs, columns)), shape=shape)
        return sparse.csr_array(changes @ self.coefficients)

    def add_compact_formulation(
        self, program: Program, row_labels: Sequence[Any], action_labels: Sequence[Any]
    ) -> None:
        """Add to `program` a probability variable for each row and eligible action."""
        scores = self.row_features.compute_scores(np.zeros(self.coefficients.shape[0]))
        rows, actions = np.nonzero(np.isfinite(scores).T)

        def get_labels() -> list[str]:
            return [
                f"{row_labels[row]} gets {action_labels[action]}"
                for row, action in zip(rows.tolist(), actions.tolist(), strict=True)
            ]

        probabilities = program.add_variables("chance", len(rows), 0, 1, labels=get_labels)
        row_sums = Affine.from_variables(probabilities).sum_by(rows, self.row_features.row_count)
        program.add_rows("one action", row_sums, 1, 1, lambda: list(map(str, row_labels)))
        coefficients = self.compute_switch_coefficients(rows, None, actions, self.weights[rows])
        program.add_linking_rows(
            self.linking_variables, self.constant, coefficients.T, probabilities
        )


def deduplicate_rows(
    row_features: RowFeatures, weights: Floats | None
) -> tuple[RowFeatures, Floats, Ints, Ints]:
    """Merge rows with equal features, and sort them by a hash of the features.

    The result is independent of the input order, and any slice of it is a random sample. Returns
    the merged rows, their total weights, the sort order, and the merged index of each sorted row.
    """
    hashes = mix_hashes(_get_key_columns(row_features), row_features.row_count)
    order = np.argsort(hashes)
    row_features = row_features.take_rows(order)
    is_first = find_run_starts(np.sort(hashes))
    if not is_first.all():  # compare the values, since hashes can collide
        is_first = find_run_starts(is_first * 0, *_get_key_columns(row_features))
        row_features = row_features.take_rows(np.flatnonzero(is_first))
    merged_indices = np.cumsum(is_first) - 1
    sorted_weights = None if weights is None else weights[order]
    total_weights = sum_by(merged_indices, sorted_weights, row_features.row_count)
    return row_features, total_weights, order, merged_indices


def _get_key_columns(row_features: RowFeatures) -> list[NDArray[Any]]:
    groupings = dict.fromkeys(term.grouping for term in row_features.layout.terms)
    columns = [
        *map(row_features.codes.get, groupings),
        *row_features.features.values(),
        *row_features.ineligible.values(),
    ]
    return [column for column in columns if column is not None]
