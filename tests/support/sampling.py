"""Seeded random choices for generated test problems."""

import zlib

import numpy as np


def create_rng(*names):
    """Return a generator whose seed is a checksum of `names`, and so equal in every process."""
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def choose_option(rng, options):
    """Return a uniformly random element of `options`, without converting it to a NumPy type."""
    return options[rng.integers(len(options))]
