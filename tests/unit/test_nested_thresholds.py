"""The nested-threshold dynamic program, against enumeration."""

from itertools import combinations_with_replacement

import numpy as np
import pytest

from fairopt.families.thresholds.nested_thresholds import find_nested_thresholds


@pytest.mark.parametrize("prefer_last", [False, True])
@pytest.mark.parametrize(("level_count", "candidate_count"), [(1, 9), (2, 17), (4, 9), (3, 1)])
def test_the_optimum_and_its_tie_break_match_enumeration(level_count, candidate_count, prefer_last):
    rng = np.random.default_rng(0)
    chains = list(combinations_with_replacement(reversed(range(candidate_count)), level_count))
    for _ in range(20):
        gains = rng.integers(-2, 3, (level_count, candidate_count)).astype(float)  # many ties
        values = gains[np.arange(level_count), chains].sum(axis=1)
        optima = sorted(np.array(chains)[values == values.max()].tolist())
        expected = optima[-1 if prefer_last else 0], values.max()
        assert find_nested_thresholds(gains[::-1], prefer_last=prefer_last) == expected
