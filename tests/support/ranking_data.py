"""Seeded tables of queries and items."""

import numpy as np
import pandas as pd


def generate_items(seed, sizes, groups="ab", grade_count=None):
    """Return shuffled rows. Each query has every group, and later groups are less relevant.

    With `grade_count`, the relevance is an integer below it, so items tie.
    """
    rng = np.random.default_rng(seed)
    queries = np.repeat(np.arange(len(sizes)), sizes)
    codes = np.concatenate([np.arange(size) % len(groups) for size in sizes])
    relevance = rng.random(len(queries)) * (1 - 0.5 * codes / len(groups))
    items = pd.DataFrame(
        {
            "query": [f"q{query}" for query in queries],
            "item": np.arange(len(queries)),
            "group": np.array(list(groups))[codes],
            "relevance": np.floor(relevance * grade_count) if grade_count else relevance,
            "revenue": rng.integers(0, 9, len(queries)).astype(float),
            "region": np.where(queries % 2, "north", "south"),
            "frequency": 1.0 + queries % 3,
        }
    )
    return items.iloc[rng.permutation(len(items))]
