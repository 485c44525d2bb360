"""Lower bounds on the error of any rule when the groups' label distributions differ.

The bounds are those of Zhao and Gordon, "Inherent Tradeoffs in Learning Fair Representations".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.optimize import linprog

from fairopt._util import divergences
from fairopt._util.arrays import Floats, sum_by
from fairopt._util.messages import Parameter
from fairopt.data.column_validation import Data
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError, SolverError
from fairopt.spec.group_fairness import validate_groups_and_strata
from fairopt.spec.validation import (
    Columns,
    validate_column_name,
    validate_column_names,
    validate_finite,
)


def limits(
    data: Data,
    *,
    label: str,
    by: Columns,
    within: float = 0,
    representation: str | None = None,
    count: str | None = None,
    weight: str | None = None,
) -> pd.DataFrame:
    """Bound the error of every rule under demographic parity, from the labels alone.

    For two groups with base rates p and q, every rule whose selection rates differ by at most
    `within` has error_0 + error_1 >= |p - q| - within.

    Parameters
    ----------
    data : DataFrame
        The rows, with the columns named below.
    label : str
        The column of true classes.
    by : str or list of str
        The group columns. Several columns mean their intersections.
    within : float, default 0
        The largest demographic parity gap that a rule may have.
    representation : str, optional
        A column of discrete codes. Adds bounds for every rule that reads only this column.
    count, weight : str, optional
        The columns of frequency counts and of sampling weights.

    Returns
    -------
    DataFrame
        The row "parity" and, with `representation`, a row for each of three distances.
        `joint_error` is a lower bound on the sum of the groups' error rates, and `accuracy` an
        upper bound on the overall accuracy. `label_distance` and `allowed_distance` are the
        largest distances between two groups, in the labels and in the rule's outputs.

    Raises
    ------
    SpecError
        If `within` is negative or a column argument is not a name.
    DataError
        If a column is absent or the data have fewer than two groups.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aaaabbbb"), "y": [1, 1, 1, 0, 1, 0, 0, 0]})
    >>> fo.limits(data, label="y", by="group")[["joint_error", "accuracy"]]
            joint_error  accuracy
    bound
    parity          0.5      0.75
    """
    by, _ = validate_groups_and_strata(validate_column_names(by, "by="), None)
    within = validate_finite(within, "within=", low=0)
    columns = [*by, validate_column_name(label, "label=")]
    if representation is not None:
        columns.append(validate_column_name(representation, "representation="))
    dataset = Dataset(data, columns, count, weight)
    if dataset.row_count == 0 or dataset.get_grouping(by).size < 2:
        raise DataError(
            t"limits compare groups, and the data have fewer than two. Check {Parameter('by')}."
        )
    labels = Distributions.from_dataset(dataset, by, label)
    rows = {"parity": labels.compute_parity_limits(within)}
    if representation is not None:
        codes = Distributions.from_dataset(dataset, by, representation)
        rows |= _compute_representation_bounds(labels, codes)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="bound"))


@dataclass(frozen=True)
class Distributions:
    """P(value | group) as `rates`, with a row per group, and P(group) as `shares`."""

    rates: Floats
    shares: Floats

    @classmethod
    def from_dataset(cls, dataset: Dataset, by: tuple[str, ...], column: str) -> Distributions:
        groups, value_count = dataset.get_grouping(by), len(dataset.values[column])
        cells = groups.pattern_groups * value_count + dataset.codes[column]
        totals = sum_by(cells, dataset.get_totals(), groups.size * value_count)
        totals = totals.reshape(-1, value_count)
        totals = totals[totals.any(axis=1)]
        sizes = totals.sum(axis=1)
        return cls(totals / sizes[:, None], sizes / sizes.sum())

    def compute_parity_limits(self, within: float) -> dict[str, float]:
        """Return the row of `limits` for a demographic parity gap of at most `within`."""
        return _build_row(
            np.ptp(self.rates, axis=0).max(),
            within,
            self.compute_minimum_error(np.ones_like(self.shares), within),
            self.compute_minimum_error(self.shares, within),
        )

    def compute_minimum_error(self, weights: Floats, within: float) -> float:
        """Minimize the sum of the groups' errors times `weights`, at a parity gap of `within`.

        A group's error is at least the total variation between its labels and its predictions.
        """
        if self.rates.shape[1] > 2:
            return self._solve_minimum_error(weights, within)
        # Selection rates lie in [t, t + within]. A base rate p is at a distance of (|p - t| +
        # |p - within - t| - within) / 2 from that interval, so the optimal t is a weighted median.
        rates = self.rates[:, 0]
        breakpoints = np.r_[rates, rates - within]
        low = np.quantile(breakpoints, 0.5, weights=np.tile(weights, 2), method="inverted_cdf")
        return float(weights @ np.abs(rates - np.clip(rates, low, low + within)))

    def _solve_minimum_error(self, weights: Floats, within: float) -> float:
        """Solve an LP in each rate's increase, its decrease, and each class's minimum rate."""
        (group_count, class_count), rates = self.rates.shape, self.rates.ravel()
        identity = sparse.eye_array(rates.size)
        group_sums = sparse.kron(sparse.eye_array(group_count), np.ones((1, class_count)))
        minima = sparse.kron(np.ones((group_count, 1)), sparse.eye_array(class_count))
        inequalities: Any = sparse.block_array(
            [[identity, -identity, -minima], [-identity, identity, minima]]
        )
        equalities: Any = sparse.hstack(
            [group_sums, -group_sums, sparse.coo_array((group_count, class_count))]
        )
        result = linprog(
            np.r_[np.zeros(rates.size), np.repeat(weights, class_count), np.zeros(class_count)],
            A_ub=inequalities,
            b_ub=np.r_[within - rates, rates],
            A_eq=equalities,
            b_eq=np.zeros(group_count),
        )
        if result.fun is None:
            raise SolverError(f"the LP for the error lower bound failed: {result.message}")
        return float(result.fun)


def _compute_total_variation(p: Floats, q: Floats) -> Floats:
    return np.asarray(divergences.compute_total_variation_terms(p, q).sum(axis=1))


def _compute_jensen_shannon_distance(p: Floats, q: Floats) -> Floats:
    """Use bits, for which the squared distance is at most the total variation."""
    nats = divergences.compute_jensen_shannon_terms(p, q).sum(axis=1)
    return np.asarray(np.sqrt(np.maximum(nats, 0) / np.log(2)))


def _compute_hellinger_distance(p: Floats, q: Floats) -> Floats:
    return np.asarray(np.sqrt(divergences.compute_hellinger_terms(p, q).sum(axis=1)))


def _compute_representation_bounds(
    labels: Distributions, codes: Distributions
) -> dict[str, dict[str, float]]:
    """Return a row per distance for the rules that read only the representation `codes`.

    By the data-processing inequality, two groups' predictions are no further apart than their
    codes, which gives a bound per pair. The total variation also bounds the parity gap, which
    gives a bound over all groups jointly.
    """
    rows, smaller_shares = {}, np.minimum.outer(labels.shares, labels.shares)
    for name, compute_distance in (
        ("total variation", _compute_total_variation),
        ("Jensen-Shannon", _compute_jensen_shannon_distance),
        ("Hellinger", _compute_hellinger_distance),
    ):
        label_distances, code_distances = (
            np.array([compute_distance(row, each.rates) for row in each.rates])
            for each in (labels, codes)
        )
        is_linear = compute_distance is _compute_total_variation
        excess = np.maximum(label_distances - code_distances, 0)
        errors = excess if is_linear else excess**2 / 2
        joint_error, error = float(errors.max()), float((errors * smaller_shares).max())
        if is_linear:
            parity_row = labels.compute_parity_limits(code_distances.max())
            joint_error = max(joint_error, parity_row["joint_error"])
            error = max(error, 1 - parity_row["accuracy"])
        rows[name] = _build_row(label_distances.max(), code_distances.max(), joint_error, error)
    return rows


def _build_row(
    label_distance: float, allowed_distance: float, joint_error: float, error: float
) -> dict[str, float]:
    return {
        "label_distance": float(label_distance),
        "allowed_distance": float(allowed_distance),
        "joint_error": float(joint_error),
        "accuracy": float(1 - error),
    }
