"""Score bands agree with an enumeration of all monotone maps, and with an LP over those maps."""

from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo

SCORES = [-1.5, 0.0, 0.25, 2.0]


def generate_rows(rng, row_count=24):
    return pd.DataFrame(
        {
            "group": np.arange(row_count) % 2,
            "label": np.r_[0, 0, 1, 1, rng.integers(2, size=row_count - 4)],
            "score": rng.choice(SCORES, row_count),
            "amount": rng.integers(-3, 8, row_count),
            "weight": rng.integers(1, 4, row_count),
        }
    )


def enumerate_maps(rows, action_count):
    """Return each row's action index (columns) under each pair of monotone maps (rows)."""
    maps = list(combinations_with_replacement(range(action_count), len(SCORES)))
    ranks = np.searchsorted(SCORES, rows["score"])
    return np.array(list(product(maps, maps)))[:, rows["group"], ranks]


def compute_means(values, weights):
    return values @ (weights / weights.sum()).to_numpy()


@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize("seed", range(18))
def test_optimum_matches_enumeration(seed, randomize):
    rng = np.random.default_rng(seed)
    rows, actions = generate_rows(rng), list("abcd")[: 2 + seed % 3]
    costs, (within, capacity) = rng.integers(-4, 5, (2, len(actions))), rng.uniform(0.02, 0.4, 2)
    definition, labels = [
        (fo.demographic_parity, [[0, 1]]),
        (fo.equal_opportunity, [[1]]),
        (fo.equalized_odds, [[0], [1]]),
    ][seed // 3 % 3]
    matrix = {label: dict(zip(actions, costs[label], strict=True)) for label in (0, 1)}
    spec = fo.Spec(
        fo.ScoreBands("score", actions, "label", uses="group"),
        maximize=fo.ActionPayoff({actions[-1]: {1: "amount", 0: -2}}) - fo.cost(matrix),
        require=[definition("group", within=within), fo.rate("b") <= capacity],
        randomize=randomize,
    )
    solution = fo.solve(spec, rows, weight="weight")

    maps, weights = enumerate_maps(rows, len(actions)), rows["weight"]
    gains = (maps == len(actions) - 1) * np.where(rows["label"], rows["amount"], -2)
    objectives = compute_means(gains - costs[rows["label"].to_numpy(), maps], weights)
    excesses = [compute_means(maps == 1, weights) - capacity]
    for level, values in product(range(1, len(actions)), labels):
        covered = weights * rows["label"].isin(values)
        rates = [compute_means(maps >= level, covered * (rows["group"] == g)) for g in (0, 1)]
        excesses += [rates[0] - rates[1] - within, rates[1] - rates[0] - within]
    if randomize:
        zeros, ones = np.zeros(len(excesses)), np.ones((1, len(maps)))
        expected = -linprog(-objectives, np.array(excesses), zeros, ones, [1]).fun
    else:
        expected = objectives[np.max(excesses, axis=0) <= 1e-12].max()
        assert solution.coin_share == 0
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected, abs=1e-6)
