"""With ranks, `envy_free` means stochastic dominance, and the lottery is efficient."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo


def build_pairs(lists):
    rows = [(a, item, rank) for a, items in enumerate(lists) for rank, item in enumerate(items, 1)]
    return pd.DataFrame(rows, columns=["student", "project", "rank"])


def build_top_set_rows(pairs, weights):
    """Return the rows of P_i(S), and of (w_i / w_j) P_j(S) - P_i(S), for each top set S of i."""
    own_rows, envy_rows = [], []
    for (agent, rank), _ in pairs.groupby(["student", "rank"]):
        own = (pairs["student"] == agent) & (pairs["rank"] <= rank)
        own_rows.append(1.0 * own)
        for other in weights:
            held = (pairs["student"] == other) & pairs["project"].isin(pairs["project"][own])
            envy_rows.append(weights[agent] / weights[other] * held - own)
    return np.array(own_rows), np.array(envy_rows)


@pytest.mark.parametrize("seed", range(8))
def test_lottery_agrees_with_the_full_lp_and_is_efficient(seed):
    rng = np.random.default_rng(seed)
    pairs = build_pairs([rng.permutation(5)[: rng.integers(2, 6)] for _ in range(6)])
    pairs["rank"] = (pairs["rank"] + 1) // 2 if seed % 4 == 0 else pairs["rank"]
    pairs["gain"] = rng.integers(0, 2, len(pairs))
    weights = {agent: int(rng.integers(1, 2 + seed % 2)) for agent in range(6)}
    capacity, seats, within = 1 + (seed % 3 == 0), int(rng.integers(1, 3)), 0.1 * (seed % 5 == 0)
    decision = fo.Assignment(
        "student",
        "project",
        rank="rank",
        capacity=capacity,
        item_capacity=seats,
        entitlements=weights,
    )
    spec = fo.Spec(decision, maximize=fo.total("gain"), require=fo.envy_free(within=within))
    solution = fo.solve(spec, pairs)

    own, envy = build_top_set_rows(pairs, weights)
    by_agent, by_item = (pd.get_dummies(pairs[c]).T.to_numpy(float) for c in ("student", "project"))
    rows = np.vstack([envy, by_agent, by_item])
    limits = np.repeat([within, capacity, seats], [len(envy), len(by_agent), len(by_item)])
    optimum = -linprog(-pairs["gain"], rows, limits, bounds=(0, 1)).fun
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum, abs=1e-7))
    shares = solution.probabilities[True].to_numpy()
    assert (rows @ shares <= limits + 1e-7).all()
    rows = np.vstack([rows, -own, -pairs["gain"]])
    limits = np.concatenate([limits, -own @ shares, [-optimum]]) + 1e-9
    best = -linprog(-own.sum(axis=0), rows, limits, bounds=(0, 1)).fun
    assert best == pytest.approx((own @ shares).sum(), abs=1e-5)


@pytest.mark.parametrize("objective", [fo.total_value, fo.count(), fo.RankProfile("greedy")])
@pytest.mark.parametrize("time_limit", [None, 0])
def test_bogomolnaia_moulin_example(objective, time_limit):
    """Random priority is dominated here: it gives second choices a probability of 1/12."""
    pairs = build_pairs(["abcd", "abcd", "badc", "badc"])
    decision = fo.Assignment("student", "project", rank="rank")
    spec = fo.Spec(decision, maximize=objective, require=fo.envy_free())
    solution = fo.solve(spec, pairs, time_limit=time_limit)
    assert solution.probabilities[True].tolist() == pytest.approx([0.5, 0, 0.5, 0] * 4, abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_envy_up_to_one_item_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    pairs = build_pairs([rng.permutation(6) for _ in range(2)])
    pairs["gain"] = pairs["rank"] + rng.integers(0, 3, len(pairs))
    _, envy = build_top_set_rows(pairs, {0: 1, 1: 1})
    owners = np.array(list(set(permutations([0, 0, 0, 1, 1, 1]))))
    outcomes = 1.0 * (owners[:, pairs["project"]] == pairs["student"].to_numpy())
    expected = (outcomes @ pairs["gain"])[(outcomes @ envy.T <= 1).all(axis=1)].max()
    decision = fo.Assignment("student", "project", rank="rank", capacity=(3, 3))
    spec = fo.Spec(decision, maximize=fo.total("gain"), require=fo.envy_free(up_to="one"))
    assert fo.solve(spec, pairs).objective == pytest.approx(expected)


def test_exported_model_has_every_row():
    pyomo = pytest.importorskip("pyomo.environ")
    pairs = build_pairs(["abc", "acb", "bca"])
    decision = fo.Assignment("student", "project", rank="rank")
    spec = fo.Spec(decision, maximize=fo.total_value, require=fo.envy_free())
    model = fo.to_pyomo(spec, pairs)
    pyomo.SolverFactory("appsi_highs").solve(model)
    (objective,) = model.component_data_objects(pyomo.Objective)
    assert pyomo.value(objective) == pytest.approx(fo.solve(spec, pairs).objective)
