"""Hash-based permutations within classes of interchangeable people, agents or items.

A class code is a non-negative integer that the members of a class share, or `NO_CLASS`.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Ints, rank_within

NO_CLASS = -1
TIE_BREAK_PREFIX = "tie"
"""The hash prefix of the permutation that takes no seed."""

type Labels = Sequence[Any] | pd.Index


def normalize_label(label: object) -> str:
    """Return the text to hash. Leading apostrophes are dropped because CSV escaping adds them."""
    return str(label).lstrip("'")


def _list_members(labels: Labels, class_codes: Ints) -> tuple[Ints, list[str]]:
    """Return the indices that have a class, and the normalized label of each."""
    indices = np.flatnonzero(class_codes != NO_CLASS)
    values = labels.tolist() if isinstance(labels, pd.Index) else labels
    return indices, [normalize_label(values[index]) for index in indices.tolist()]


def sort_by_hash(labels: Labels, class_codes: Ints, prefix: str) -> Ints:
    """Return the indices that have a class, sorted by class and then by md5("<prefix>:<label>")."""
    indices, names = _list_members(labels, class_codes)
    if len(set(names)) < len(names):
        # Repeated labels get a suffix, so that their hashes are independent too.
        ranks = rank_within(pd.factorize(np.array(names, dtype=object))[0]).tolist()
        names = [f"{name}\0{rank}" for name, rank in zip(names, ranks, strict=True)]
    md5 = hashlib.md5
    digests = b"".join(
        [md5(f"{prefix}:{name}".encode(), usedforsecurity=False).digest() for name in names]
    )
    high_bits, low_bits = np.frombuffer(digests, dtype=">u8").reshape(-1, 2).T
    sorted_indices: Ints = indices[np.lexsort((low_bits, high_bits, class_codes[indices]))]
    return sorted_indices


def compute_permutation(labels: Labels, class_codes: Ints | None, prefix: str) -> Ints:
    """Return, the permutation as the source index of each target index.

    In each class, the k-th member in hash order replaces the k-th member in label order.
    """
    sources = np.arange(len(labels))
    if class_codes is not None:
        indices, names = _list_members(labels, class_codes)
        keys = list(zip(class_codes[indices].tolist(), names, strict=True))
        label_order = sorted(range(len(keys)), key=keys.__getitem__)
        sources[sort_by_hash(labels, class_codes, prefix)] = indices[label_order]
    return sources


def compute_cell_permutation(row_sources: Ints, column_sources: Ints) -> Ints:
    """Return the permutation of a row-major table's cells that permutes its rows and columns."""
    return (row_sources[:, None] * len(column_sources) + column_sources).ravel()


def split_classes(sorted_indices: Ints, class_codes: Ints) -> list[Ints]:
    """Split indices that are sorted by class into one array per class."""
    boundaries = np.flatnonzero(np.diff(class_codes[sorted_indices])) + 1
    return np.split(sorted_indices, boundaries) if len(sorted_indices) else []


def renumber_classes(labels: Labels, class_codes: Ints) -> Ints | None:
    """Number the classes of two or more members from 0; return None if there are none.

    The numbers are published, so they follow a hash and not the attributes that define a class.
    """
    class_sizes = np.bincount(class_codes + 1)
    has_class = (class_codes != NO_CLASS) & (class_sizes[class_codes + 1] > 1)
    if not has_class.any():
        return None
    members = np.flatnonzero(has_class)
    _, first_members, class_indices = np.unique(
        class_codes[members], return_index=True, return_inverse=True
    )
    first_codes = np.full(len(class_codes), NO_CLASS)
    first_codes[members[first_members]] = 0
    sorted_indices = sort_by_hash(labels, first_codes, TIE_BREAK_PREFIX)
    new_codes = np.full(len(class_codes), NO_CLASS)
    new_codes[sorted_indices] = np.arange(len(sorted_indices))
    new_codes[members] = new_codes[members[first_members]][class_indices]
    return new_codes
