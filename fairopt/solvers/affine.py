"""Vectors of affine expressions in a program's variables."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Bools, Floats, Ints, rank_within, sum_by

_MIN_SPARSE_SIZE, _MAX_PADDING_RATIO = 1_000_000, 4


@dataclass(frozen=True, eq=False)
class Affine:
    """A vector whose entry i is `constant[i] + sum(coefficients[i] * x[variables[i]])`.

    Entries with fewer terms are padded with zero coefficients, so every operation is a dense array
    operation. A vector of length one broadcasts to any length.
    """

    variables: Ints
    coefficients: Floats
    constant: Floats

    __array_ufunc__ = None

    @staticmethod
    def from_constants(values: Floats | float) -> Affine:
        constant = np.atleast_1d(np.asarray(values, dtype=np.float64))
        shape = (len(constant), 0)
        return Affine(np.empty(shape, dtype=np.intp), np.empty(shape), constant)

    @staticmethod
    def from_variables(variables: Ints, coefficients: Floats | float = 1.0) -> Affine:
        """Create one entry per row of `variables`, or per element if it is one-dimensional."""
        if variables.ndim == 1:
            return Affine.from_variables(variables[:, None]) * coefficients
        broadcast = np.broadcast_to(np.asarray(coefficients, dtype=np.float64), variables.shape)
        return Affine(variables, broadcast, np.zeros(len(variables)))

    def __len__(self) -> int:
        return len(self.constant)

    def __getitem__(self, index: Ints | Bools | slice) -> Affine:
        return Affine(self.variables[index], self.coefficients[index], self.constant[index])

    def _broadcast_to(self, length: int) -> Affine:
        return self if len(self) == length else self[np.zeros(length, dtype=np.intp)]

    def __add__(self, other: Affine | Floats | float) -> Affine:
        if not isinstance(other, Affine):
            other = Affine.from_constants(other)
        constant = self.constant + other.constant
        left, right = self._broadcast_to(len(constant)), other._broadcast_to(len(constant))
        return Affine(
            np.concatenate([left.variables, right.variables], axis=1),
            np.concatenate([left.coefficients, right.coefficients], axis=1),
            constant,
        )

    def __mul__(self, multiplier: Floats | float) -> Affine:
        constant = self.constant * multiplier
        broadcast = self._broadcast_to(len(constant))
        return Affine(
            broadcast.variables, broadcast.coefficients * np.reshape(multiplier, (-1, 1)), constant
        )

    def __neg__(self) -> Affine:
        return self * -1.0

    def __sub__(self, other: Affine | Floats | float) -> Affine:
        return self + -other

    __radd__ = __add__
    __rmul__ = __mul__

    def append_entries(self, other: Affine) -> Affine:
        """Return the concatenation of this vector and `other`."""
        if isinstance(other, _SparseAffine):
            return _SparseAffine.from_affine(self).append_entries(other)
        first, second = self.variables.shape[1], other.variables.shape[1]
        shape = (len(self) + len(other), max(first, second))
        variables, coefficients = np.zeros(shape, dtype=np.intp), np.zeros(shape)
        for part, index in (
            (self, np.s_[: len(self), :first]),
            (other, np.s_[len(self) :, :second]),
        ):
            variables[index], coefficients[index] = part.variables, part.coefficients
        return Affine(variables, coefficients, np.concatenate([self.constant, other.constant]))

    def sum_by(self, codes: Ints, size: int) -> Affine:
        """Return `size` entries, where entry k sums the entries whose code is k."""
        ranks = rank_within(codes)
        shape = (size, int(ranks.max(initial=-1)) + 1, self.variables.shape[1])
        if (
            math.prod(shape) > _MIN_SPARSE_SIZE
            and math.prod(shape) > _MAX_PADDING_RATIO * self.variables.size
        ):
            return _SparseAffine.from_affine(self).sum_by(codes, size)
        variables, coefficients = np.zeros(shape, dtype=np.intp), np.zeros(shape)
        variables[codes, ranks], coefficients[codes, ranks] = self.variables, self.coefficients
        flat_shape = (size, shape[1] * shape[2])
        constant = sum_by(codes, self.constant, size)
        return Affine(variables.reshape(flat_shape), coefficients.reshape(flat_shape), constant)

    def sum_entries(self) -> Affine:
        constant = self.constant.sum(keepdims=True)
        return Affine(self.variables.reshape(1, -1), self.coefficients.reshape(1, -1), constant)

    def evaluate_at(self, values: Floats) -> Floats:
        result: Floats = self.constant + (self.coefficients * values[self.variables]).sum(axis=1)
        return result

    def get_triplets(self) -> tuple[Ints, Ints, Floats]:
        """Return the entry index, variable and coefficient of each nonzero term."""
        rows, terms = np.nonzero(self.coefficients)
        return rows, self.variables[rows, terms], self.coefficients[rows, terms]


class _SparseAffine(Affine):
    """An `Affine` without padding, for entries whose numbers of terms differ widely.

    It is padded only if `variables` or `coefficients` is read.
    """

    def __init__(self, rows: Ints, variables: Ints, coefficients: Floats, constant: Floats) -> None:
        shape = (len(constant), int(variables.max(initial=0)) + 1)
        self._matrix = build_csr_matrix(rows, variables, coefficients, shape)
        object.__setattr__(self, "constant", constant)

    @staticmethod
    def from_affine(affine: Affine) -> _SparseAffine:
        return _SparseAffine(*affine.get_triplets(), affine.constant)

    def _pad_terms(self, terms: Ints | Floats) -> Any:
        rows = extract_triplets(self._matrix)[0]
        padded = np.zeros((len(self), np.diff(self._matrix.indptr).max(initial=0)), terms.dtype)
        padded[rows, rank_within(rows)] = terms
        return padded

    @cached_property
    def variables(self) -> Ints:
        return np.asarray(self._pad_terms(self._matrix.indices), dtype=np.intp)

    @cached_property
    def coefficients(self) -> Floats:
        return np.asarray(self._pad_terms(self._matrix.data))

    def __getitem__(self, index: Ints | Bools | slice) -> Affine:
        return _SparseAffine(*extract_triplets(self._matrix[index]), self.constant[index])

    def __add__(self, other: Affine | Floats | float) -> Affine:
        if not isinstance(other, Affine):
            other = Affine.from_constants(other)
        constant = self.constant + other.constant
        left, right = (each._broadcast_to(len(constant)).get_triplets() for each in (self, other))
        rows, variables, coefficients = map(np.append, left, right, strict=True)
        return _SparseAffine(rows, variables, coefficients, constant)

    def __mul__(self, multiplier: Floats | float) -> Affine:
        constant = self.constant * multiplier
        rows, variables, coefficients = self._broadcast_to(len(constant)).get_triplets()
        factors = np.broadcast_to(multiplier, constant.shape)[rows]
        return _SparseAffine(rows, variables, coefficients * factors, constant)

    __radd__ = __add__
    __rmul__ = __mul__

    def append_entries(self, other: Affine) -> Affine:
        rows, *terms = other.get_triplets()
        rows, variables, coefficients = map(
            np.append, self.get_triplets(), (rows + len(self), *terms), strict=True
        )
        return _SparseAffine(
            rows, variables, coefficients, np.append(self.constant, other.constant)
        )

    def sum_by(self, codes: Ints, size: int) -> Affine:
        rows, variables, coefficients = self.get_triplets()
        constant = sum_by(codes, self.constant, size)
        return _SparseAffine(codes[rows], variables, coefficients, constant)

    def sum_entries(self) -> Affine:
        _, variables, coefficients = self.get_triplets()
        return Affine(variables[None, :], coefficients[None, :], self.constant.sum(keepdims=True))

    def evaluate_at(self, values: Floats) -> Floats:
        rows, variables, coefficients = self.get_triplets()
        return self.constant + sum_by(rows, coefficients * values[variables], len(self))

    def get_triplets(self) -> tuple[Ints, Ints, Floats]:
        rows, variables, coefficients = extract_triplets(self._matrix)
        is_nonzero = coefficients != 0
        return rows[is_nonzero], variables[is_nonzero].astype(np.intp), coefficients[is_nonzero]


def extract_triplets(matrix: sparse.csr_array) -> tuple[Ints, Ints, Floats]:
    """Return the row, column and value of each stored entry of `matrix`."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows, matrix.indices, matrix.data


def build_csr_matrix(
    rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]
) -> sparse.csr_array:
    """Build a matrix from triplets, avoiding SciPy's COO overhead, which dominates small solves."""
    order, row_pointers = np.argsort(rows, kind="stable"), np.zeros(shape[0] + 1, dtype=np.intp)
    np.cumsum(np.bincount(rows, minlength=shape[0]), out=row_pointers[1:])
    return sparse.csr_array((values[order], columns[order], row_pointers), shape)
