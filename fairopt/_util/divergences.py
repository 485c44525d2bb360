"""Elementwise terms of f-divergences, in nats.

Summing a function's terms over the outcomes of two distributions `p` and `q` gives the divergence.
Every term is nonnegative and has the perspective form q f(p / q).
"""

import numpy as np
import scipy

from fairopt._util.arrays import Floats


def compute_total_variation_terms(p: Floats, q: Floats) -> Floats:
    """Return |p - q| / 2."""
    return np.asarray(np.abs(p - q) / 2)


def compute_kl_terms(p: Floats, q: Floats) -> Floats:
    """Return p log(p / q) - p + q. The linear part sums to zero over a distribution."""
    return np.asarray(scipy.special.rel_entr(p, q) - p + q)


def compute_jensen_shannon_terms(p: Floats, q: Floats) -> Floats:
    """Return (p log(p / m) + q log(q / m)) / 2, where m = (p + q) / 2."""
    midpoint = (p + q) / 2
    return np.asarray(
        (scipy.special.rel_entr(p, midpoint) + scipy.special.rel_entr(q, midpoint)) / 2
    )


def compute_hellinger_terms(p: Floats, q: Floats) -> Floats:
    """Return (sqrt(p) - sqrt(q))^2 / 2, which sums to the squared Hellinger distance."""
    return np.asarray((np.sqrt(p) - np.sqrt(q)) ** 2 / 2)
