import numpy as np
import pytest

from fairopt.families.thresholds.sorting import sort_by_cell_and_score


@pytest.mark.parametrize("outlier", [0.5, 1e15, -1.7e308])
def test_scores_closer_than_the_key_precision_are_sorted(outlier):
    rng = np.random.default_rng(0)
    score = np.append(rng.choice([0.1, 0.7], 999) + rng.integers(50, size=999) * 1e-16, outlier)
    cell = np.arange(1000) % 7
    order, ordered, starts = sort_by_cell_and_score(cell, 7, score)
    expected = np.lexsort((-score, cell))
    assert ordered.tolist() == score[order].tolist() == score[expected].tolist()
    assert np.repeat(np.arange(7), np.diff(starts)).tolist() == cell[order].tolist()
