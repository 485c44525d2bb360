"""Affine vectors whose entries have very different numbers of terms."""

import numpy as np
import pytest

from fairopt.solvers import affine
from fairopt.solvers.affine import Affine

CODES = np.array([0] * 40 + list(range(1, 12)))
DENSE = Affine.from_variables(np.arange(13), 2.0) + 1
OPERATIONS = {
    "scale": lambda x: np.arange(13.0) * x - 3,
    "add": lambda x: DENSE - x + x[:1] + x * 2,
    "index": lambda x: x[np.array([3, 0, 0, 12])].append_entries(x[np.arange(13) % 2 == 0]),
    "append": lambda x: DENSE.append_entries(x).append_entries(DENSE),
    "sum": lambda x: x.sum_by(np.arange(13) % 3, 4) + x.sum_entries(),
    "pad": lambda x: Affine(x.variables, x.coefficients, x.constant),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_sparse_and_padded_sums_agree(operation, monkeypatch):
    rng = np.random.default_rng(0)
    terms = Affine.from_variables(rng.integers(0, 20, (51, 2)), rng.random((51, 2))) + 0.5
    padded, values = terms.sum_by(CODES, 13), rng.random(20)
    monkeypatch.setattr(affine, "_MIN_SPARSE_SIZE", 0)
    unpadded = terms.sum_by(CODES, 13)
    assert type(unpadded) is not Affine
    expected = operation(padded).evaluate_at(values)
    assert operation(unpadded).evaluate_at(values) == pytest.approx(expected)
