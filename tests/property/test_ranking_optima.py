"""Compares rankings with the textbook LP, with enumeration of orders, and with `SingleSlot`."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from models import ranking as textbook
from tests.support.ranking_data import generate_items

USES = ["group", "region"]
SETTINGS = [{}, {"position_count": 3}, {"position_weights": [3, 1, 1, 0.5]}]
VALUE = textbook.build_value_measure("relevance")


def solve_objective(spec, items, **options):
    try:
        solution = fo.solve(spec, items, **options)
    except fo.Infeasible:
        return None
    assert solution.status == "optimal"
    return solution.objective


def add_exposure_parity(model):
    model.require_parity(textbook.EXPOSURE, ["group"], within=0.01)
    return fo.parity(fo.exposure, "group", within=0.01)


def add_merit_parity(model):
    model.require_parity(textbook.EXPOSURE_PER_RELEVANCE, ["group"], ratio=0.95)
    return fo.parity(fo.exposure_per_relevance, "group", ratio=0.95)


def add_parity_within_queries(model):
    model.require_parity(textbook.EXPOSURE, ["group"], given=["query"], within=0.02)
    return fo.parity(fo.exposure, "group", given="query", within=0.02)


def add_quota_and_parity(model):
    shares = {"b": 0.25, "c": 0.34}
    for group, share in shares.items():
        model.require_prefix_quota("group", group, share)
    return [fo.PrefixQuota("group", shares), add_exposure_parity(model)]


def add_user_floor_and_parity(model):
    model.require(*(mean >= 0.9 for mean in model.compute_group_means(textbook.NDCG, ["region"])))
    return [fo.ndcg.by("region") >= 0.9, add_exposure_parity(model)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "add_requirement",
    [
        add_exposure_parity,
        add_merit_parity,
        add_parity_within_queries,
        add_quota_and_parity,
        add_user_floor_and_parity,
    ],
)
def test_optimum_equals_the_doubly_stochastic_lp(add_requirement, seed):
    items = generate_items(seed, [3, 5, 6, 8], "abc", grade_count=[None, 5, 4][seed])
    weight = [None, None, "frequency"][seed]
    model = textbook.Ranking(items, "relevance", "query", **SETTINGS[seed], weight=weight)
    require = add_requirement(model)
    objective, expression = [
        (fo.total_value, model.total(VALUE)),
        (fo.ndcg, model.mean(textbook.NDCG)),
        (fo.total("revenue"), model.total(textbook.build_value_measure("revenue"))),
    ][seed]
    model.maximize(expression)
    decision = fo.Ranking("relevance", "query", **SETTINGS[seed], uses=USES)
    spec = fo.Spec(decision, maximize=objective, require=require)
    assert solve_objective(spec, items, weight=weight) == pytest.approx(model.solve())


def enumerate_optimum(items, weights, shares, within):
    """Return the greatest value over all orders of all queries, or None if none is feasible."""
    choices = []
    for _, rows in items.groupby("query"):
        records = list(zip(rows["group"], rows["relevance"], strict=True))
        choices.append(
            [
                list(zip(order, weights, strict=False))
                for order in set(permutations(records))
                if all(
                    sum(group == name for group, _ in order[:k]) >= int(share * k)
                    for name, share in shares.items()
                    for k in range(1, min(len(order), len(weights)) + 1)
                )
            ]
        )
    sizes, values = items["group"].value_counts().to_dict(), []
    for orders in product(*choices):
        shown = [entry for order in orders for entry in order]
        means = [sum(w for (g, _), w in shown if g == name) / n for name, n in sizes.items()]
        if max(means) - min(means) <= within + 1e-12:
            values.append(sum(relevance * weight for (_, relevance), weight in shown))
    return max(values, default=None)


@pytest.mark.parametrize("seed", range(12))
def test_single_orders_and_quotas_equal_enumeration(seed):
    items = generate_items(seed, [[6], [3, 4]][seed % 2], "abc", [None, 4, 3][seed % 3])
    weights = (1 / np.log2(np.arange(2, 8))).tolist()[: 6 if seed % 4 < 2 else 3]
    shares = {"b": 0.25, "c": 0.34} if seed >= 4 else {}
    within = 0.2 if seed < 8 else 9
    require = [fo.parity(fo.exposure, "group", within=within)]
    require += [fo.PrefixQuota("group", shares)] if shares else []
    decision = fo.Ranking("relevance", "query", position_weights=weights, uses="group")
    spec = fo.Spec(decision, maximize=fo.total_value, require=require, randomize=False)
    expected = enumerate_optimum(items, weights, shares, within)
    assert solve_objective(spec, items) == pytest.approx(expected)
    if expected is not None:
        shuffled = items.sample(frac=1, random_state=1)
        table = fo.check(spec, shuffled, fo.solve(spec, items).rule.rank_items(shuffled))
        assert table["holds"].all()
        assert table["value"].iloc[-1] == pytest.approx(expected)


def test_one_position_equals_single_slot():
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"job": rng.random(80), "shop": rng.random(80), "sex": list("fm") * 40})
    users.loc[users["sex"] == "f", "shop"] += 0.4
    slot = fo.SingleSlot({"job": "job", "shop": "shop"}, uses="sex")
    require = [fo.parity(fo.rate("job"), "sex"), fo.bounded_group_loss("sex", 0.05)]
    expected = fo.solve(fo.Spec(slot, maximize=fo.total_value, require=require), users)
    items = users.reset_index().melt(["index", "sex"], var_name="task")
    ranking = fo.Ranking("value", "index", position_count=1, uses=["sex", "task"])
    require[0] = fo.parity(fo.exposure.where(task="job"), "sex")
    solution = fo.solve(fo.Spec(ranking, maximize=fo.total_value, require=require), items)
    assert solution.objective == pytest.approx(expected.objective, rel=1e-7)
    loss = fo.lost_value.by("sex")
    assert solution.measure(loss, items).to_dict() == pytest.approx(
        expected.measure(loss, users).to_dict(), abs=1e-6
    )


@pytest.mark.parametrize("welfare", [fo.leximin, fo.nash])
def test_welfare_of_exposure_is_equal_and_then_most_relevant(welfare):
    items = generate_items(0, [6, 9, 6], "abc")
    model = textbook.Ranking(items, "relevance", "query")
    model.require_parity(textbook.EXPOSURE, ["group"])
    model.maximize(model.total(VALUE))
    decision = fo.Ranking("relevance", "query", uses="group")
    solution = fo.solve(fo.Spec(decision, maximize=welfare(fo.exposure.by("group"))), items)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(solution.measure(fo.exposure, items), rel=1e-6)
    assert solution.measure(fo.total_value, items) == pytest.approx(model.solve(), rel=1e-3)


def test_single_orders_within_queries_equal_enumeration_per_query():
    items = generate_items(1, [4, 4, 6], grade_count=5)
    weights = (1 / np.log2(np.arange(2, 8))).tolist()
    expected = sum(enumerate_optimum(rows, weights, {}, 0.17) for _, rows in items.groupby("query"))
    parity = fo.parity(fo.exposure, "group", given="query", within=0.17)
    decision = fo.Ranking("relevance", "query", uses="group")
    spec = fo.Spec(decision, maximize=fo.total_value, require=parity, randomize=False)
    solution = fo.solve(spec, items)
    assert (solution.status, solution.coin_share) == ("optimal", 0)
    assert solution.objective == pytest.approx(expected)
