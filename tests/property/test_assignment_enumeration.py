"""Small seeded assignments, compared with the enumeration of all subsets of their pairs."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo
from fairopt.decisions.assignment.family import AssignmentFamily

AGENT_COUNT, ITEM_COUNT = 4, 4
PARAMETERS = {
    "default": {},
    "optional": {"capacity": (0, 1)},
    "bundles": {"capacity": (1, 2), "item_capacity": (0, 2)},
    "minimum": {"capacity": (0, 1), "item_capacity": (0, 3), "min_item_size": 2},
    "exact_minimum": {"item_capacity": (0, 3), "min_item_size": 2},
    "clashes": {"capacity": (0, 2), "item_capacity": (0, 2), "clashes": [(0, 1), (1, 2)]},
}


@dataclass
class Instance:
    pairs: pd.DataFrame
    parameters: dict
    outcomes: np.ndarray

    def sum_by(self, column, outcomes, values=1):
        return (outcomes * np.asarray(values)) @ pd.get_dummies(self.pairs[column]).to_numpy(float)

    def solve_spec(self, preference="rank", parameters=frozendict(), **arguments):
        """Return the solution and its listed outcomes, each of which must be feasible."""
        given = {**self.parameters, preference: preference, **parameters}
        solution = fo.solve(
            fo.Spec(fo.Assignment("person", "item", **given), **arguments), self.pairs
        )
        draws = np.array([outcome[True] for _, outcome in solution.lottery])
        assert solution.status == "optimal"
        assert set(map(tuple, draws)) <= set(map(tuple, self.outcomes))
        return solution, draws


def generate_instance(name, seed):
    """Return a feasible instance with tied ranks and incomplete lists."""
    rng, parameters = np.random.default_rng(seed), PARAMETERS[name]
    while True:
        pairs = pd.DataFrame(
            product(range(AGENT_COUNT), range(ITEM_COUNT)), columns=["person", "item"]
        )
        pairs = pairs.sample(11, random_state=rng)
        pairs = pairs.assign(
            rank=rng.integers(1, 5, len(pairs)),
            value=rng.integers(0, 9, len(pairs)),
            supervisor=pairs["item"] // 2,
            team=rng.integers(0, 2, len(pairs)),
            previous=rng.random(len(pairs)) < 0.4,
        )
        outcomes = np.array(list(product((0, 1), repeat=len(pairs))))
        instance = Instance(pairs, parameters, outcomes)
        loads, sizes = instance.sum_by("person", outcomes), instance.sum_by("item", outcomes)
        least, most = parameters.get("capacity", (1, 1))
        checks = [
            (loads >= least) & (loads <= most),
            sizes <= parameters.get("item_capacity", (0, 1))[1],
            (sizes == 0) | (sizes >= parameters.get("min_item_size", 0)),
            *(
                instance.sum_by("person", outcomes, pairs["item"].isin(clash)) <= 1
                for clash in parameters.get("clashes", ())
            ),
        ]
        instance.outcomes = outcomes[np.hstack(checks).all(axis=1)]
        if (
            sizes.shape[1] == ITEM_COUNT
            and loads.shape[1] == AGENT_COUNT
            and len(instance.outcomes)
        ):
            return instance


def compute_scores(instance, objective, outcomes):
    """Return, for each outcome, the tuple that `objective` maximizes lexicographically."""
    pairs = instance.pairs
    counts, size = instance.sum_by("rank", outcomes), outcomes.sum(axis=1, keepdims=True)
    rank_sum = outcomes @ pairs[["rank"]].to_numpy()
    changes = (outcomes != pairs["previous"].to_numpy()).sum(axis=1, keepdims=True)
    utilities = instance.sum_by("person", outcomes, pairs["rank"].max() + 1 - pairs["rank"])
    parts = {
        "greedy": [counts],
        "generous": [size, -counts[:, ::-1]],
        "sum": [size, -rank_sum],
        "total": [utilities.sum(axis=1, keepdims=True)],
        "leximin": [np.sort(utilities)],
        "changes, greedy": [-changes, counts],
        "generous, changes": [size, -counts[:, ::-1], -changes],
        "sum, changes": [size, -rank_sum, -changes],
    }
    return list(map(tuple, np.hstack(parts[objective])))


def get_objectives():
    greedy, generous = fo.RankProfile("greedy"), fo.RankProfile("generous")
    changes = fo.ChangeCount("previous")
    return {
        "greedy": {"maximize": greedy},
        "generous": {"maximize": generous},
        "sum": {"minimize": fo.total("rank")},
        "total": {"maximize": fo.total_value},
        "leximin": {"maximize": fo.leximin(fo.utility), "randomize": False},
        "changes, greedy": {"maximize": [-changes, greedy]},
        "generous, changes": {"maximize": [generous, -changes]},
        "sum, changes": {"minimize": [fo.total("rank"), changes]},
    }


@pytest.mark.parametrize("quota_column", [None, "supervisor", "team"])
@pytest.mark.parametrize("name", PARAMETERS)
def test_every_draw_is_optimal(name, quota_column):
    """Quotas by supervisor are nested in the items, and those by team cross both sides."""
    instance, require = generate_instance(name, len(quota_column or "")), []
    if quota_column:
        counts = instance.sum_by(quota_column, instance.outcomes).max(axis=1)
        quota = int(np.median(counts))
        instance.outcomes = instance.outcomes[counts <= quota]
        require = fo.count().by(quota_column) <= quota
    for objective, arguments in get_objectives().items():
        _, draws = instance.solve_spec(require=require, **arguments)
        expected = max(compute_scores(instance, objective, instance.outcomes))
        assert set(compute_scores(instance, objective, draws)) == {expected}, objective


@pytest.mark.parametrize("objective", ["greedy", "generous", "sum"])
@pytest.mark.parametrize("name", PARAMETERS)
def test_lottery_under_a_chance_limit_is_optimal(name, objective):
    instance = generate_instance(name, 5)
    outcomes, limit = instance.outcomes, max(0.6, instance.outcomes.mean(axis=0).max())
    rows, bounds, expected = list(outcomes.T), [limit] * outcomes.shape[1], []
    for gains in np.array(compute_scores(instance, objective, outcomes)).T:
        result = linprog(-gains, rows, bounds, [np.ones(len(outcomes))], [1])
        rows, bounds = [*rows, -gains], [*bounds, result.fun + 1e-9]
        expected.append(-result.fun)
    solution, _ = instance.solve_spec(require=fo.chance <= limit, **get_objectives()[objective])
    mean = solution.probabilities[True].to_numpy()[None, :]
    assert mean.max() <= limit + 1e-8
    assert compute_scores(instance, objective, mean)[0] == pytest.approx(expected, abs=1e-6)


def is_fair(instance, notion, outcome, entitlements):
    """Evaluate `notion` on dense tables, in which an unlisted item has the value 0."""
    table = instance.pairs.assign(held=outcome).pivot(index="person", columns="item").fillna(0)
    values, held = table["value"].to_numpy(float), table["held"].to_numpy(float)
    own = (values * held).sum(axis=1)
    if notion == "proportional":
        supply = instance.parameters.get("item_capacity", (0, 1))[1]
        return (own >= supply * values.sum(axis=1) * entitlements / entitlements.sum() - 1e-9).all()
    goods = values[:, None, :] * held[None, :, :]
    envied = goods.sum(axis=2) - (goods.max(axis=2) if notion == "EF1" else 0)
    return (envied * entitlements[:, None] / entitlements <= own[:, None] + 1e-9).all()


@pytest.mark.parametrize("notion", ["proportional", "envy-free", "EF1"])
@pytest.mark.parametrize(("name", "seed"), [("optional", 1), ("bundles", 2), ("bundles", 3)])
def test_notions_with_entitlements(name, seed, notion):
    instance, entitlements = generate_instance(name, seed), np.array([1, 1, 1, 1 + seed % 2])
    requirement = {
        "proportional": fo.proportional(),
        "envy-free": fo.envy_free(),
        "EF1": fo.envy_free(up_to="one"),
    }[notion]
    totals = instance.outcomes @ instance.pairs["value"].to_numpy()
    fair_totals = (
        totals[index]
        for index in np.argsort(-totals)
        if is_fair(instance, notion, instance.outcomes[index], entitlements)
    )
    try:
        objective = instance.solve_spec(
            "value",
            {"entitlements": dict(enumerate(entitlements))},
            maximize=fo.total_value,
            require=requirement,
            randomize=False,
        )[0].objective
    except fo.Infeasible:
        objective = None
    assert objective == next(fair_totals, None)


@pytest.mark.parametrize("name", ["optional", "bundles", "clashes"])
def test_weighted_leximin_and_nash_welfare(name):
    instance, entitlements = generate_instance(name, 7), np.array([1, 2, 1, 3])

    def compute_welfare(kind, outcomes):
        utilities = instance.sum_by("person", outcomes, instance.pairs["value"])
        if kind is fo.leximin:
            return max(map(tuple, np.sort(utilities / entitlements)))
        products = (np.maximum(utilities, 1) ** entitlements).prod(axis=1)
        return max(zip((utilities > 0).sum(axis=1), products, strict=True))

    for kind in (fo.leximin, fo.nash):
        parameters = {"entitlements": dict(enumerate(entitlements))}
        _, draws = instance.solve_spec(
            "value", parameters, maximize=kind(fo.utility), randomize=False
        )
        assert compute_welfare(kind, draws) == compute_welfare(kind, instance.outcomes)


@pytest.mark.parametrize("capacity", [(0, 1), (1, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_maximin_lottery_over_open_items_is_optimal(capacity, seed, monkeypatch):
    monkeypatch.setitem(PARAMETERS, "open", {**PARAMETERS["minimum"], "capacity": capacity})
    monkeypatch.setattr(AssignmentFamily, "decompose_mean", lambda *_: None)
    instance = generate_instance("open", seed)
    utilities = instance.sum_by("person", instance.outcomes, instance.pairs["value"])
    count = len(utilities)
    rows = np.column_stack([-utilities.T, np.ones(AGENT_COUNT)])
    cost, convexity = np.append(np.zeros(count), -1), [np.append(np.ones(count), 0)]
    expected = -linprog(cost, rows, np.zeros(AGENT_COUNT), convexity, [1]).fun
    solution, _ = instance.solve_spec("value", maximize=fo.leximin(fo.utility))
    assert solution.objective == pytest.approx(expected)
