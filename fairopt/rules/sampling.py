"""Uniform draws in [0, 1): hashed from ids, or stratified within a seeded batch."""

import hashlib
import secrets

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fairopt._util.arrays import Floats, Ints, mix_hashes
from fairopt._util.formatting import format_count
from fairopt._util.messages import Parameter
from fairopt.errors import DataError
from fairopt.rules.hashing import Hashes
from fairopt.spec.validation import validate_integer

HASH_BITS = 52
MIN_BATCH_ROWS = 100


def hash_to_uniform(seed: int, keys: list[str]) -> Floats:
    """Return the first 13 hex digits of md5("<seed>:<key>") over 2^52, as SQL does."""
    seeded, digests = hashlib.md5(f"{seed}:".encode(), usedforsecurity=False), bytearray()
    for key in keys:
        md5 = seeded.copy()  # faster than constructing a hash object
        md5.update(key.encode())
        digests += md5.digest()
    return _convert_to_unit_interval(np.frombuffer(digests, dtype=">u8")[::2])


def resolve_seed(seed: int | None) -> int:
    """Validate `seed`, or generate one from the operating system's entropy if it is None."""
    return secrets.randbits(HASH_BITS) if seed is None else validate_integer(seed, "seed=")


def draw_by_id(seed: int, ids: pa.Array) -> Floats:
    """Return a number in [0, 1) for each id from `parse_ids`."""
    return hash_to_uniform(seed, ids.cast(pa.large_string()).to_pylist())


class BatchSampler:
    """Seeded draws for a batch without ids, whose rows may be added in chunks.

    The draws are keyed on a digest of the batch, so different batches are independent. Identical
    batches necessarily repeat their draws. To bound that error, identical rows are stratified:
    n of them get one draw from each n-th of [0, 1), in random order.
    """

    def __init__(self, seed: int, seed_parameter: str = "seed") -> None:
        self._seed_parameter = Parameter(seed_parameter)
        self._digest = hashlib.sha256(f"{seed}:".encode())
        self._row_count = 0
        self._randomized_hashes: list[Hashes] = []

    def add_rows(self, row_hashes: Hashes, randomized_rows: Ints) -> None:
        """Append a chunk: the hash of every row, and the indices of those that need a draw."""
        self._digest.update(row_hashes.astype("<u8", copy=False).data)
        self._row_count += len(row_hashes)
        self._randomized_hashes.append(row_hashes[randomized_rows])

    def compute_draws(self) -> Floats:
        """Return a number in [0, 1) for each randomized row, in the order added."""
        strata, distinct_hashes = pd.factorize(np.concatenate(self._randomized_hashes))
        if len(strata) and self._row_count < MIN_BATCH_ROWS:
            raise DataError(
                t"a batch of {format_count(self._row_count, 'row')} has randomized decisions, and "
                t"{self._seed_parameter} alone needs at least {MIN_BATCH_ROWS} rows: small batches "
                t"repeat their draws, which biases the selection rates. Pass {Parameter('id')} "
                t"with a column of identifiers, or omit {self._seed_parameter} for fresh draws."
            )
        salts = np.frombuffer(self._digest.digest(), dtype="<u8")
        counters = np.arange(len(strata), dtype=np.uint64)
        shuffle_keys, offsets = (
            mix_hashes([salt, counters], len(strata)) for salt in salts[:2, None]
        )
        # One sort orders by stratum (high bits) and shuffles within it (low bits).
        stratum_bits = np.uint64(max(len(distinct_hashes), 1).bit_length())
        high_bits = strata.astype(np.uint64) << (np.uint64(64) - stratum_bits)
        order = np.argsort(high_bits | (shuffle_keys >> stratum_bits))
        sizes = np.bincount(strata)
        ranks = np.empty(len(strata))
        ranks[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        draws: Floats = (ranks + _convert_to_unit_interval(offsets)) / sizes[strata]
        return draws


def hash_keys(seed: int, keys: NDArray[np.uint64]) -> Floats:
    """Return a number in [0, 1) for each 64-bit key, salted by `seed`."""
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return _convert_to_unit_interval(mix_hashes([salt, keys], len(keys)))


def _convert_to_unit_interval(bits: NDArray[np.uint64]) -> Floats:
    fractions: Floats = (bits >> np.uint64(64 - HASH_BITS)) / 2.0**HASH_BITS
    return fractions
