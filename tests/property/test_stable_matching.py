"""`StableMatching` agrees with enumeration, and with algmatch where that is installed."""

import pickle
from collections import Counter
from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo

STABLE = fo.StableMatching(priority="priority")


def generate_pairs(rng, agent_count, item_count, pair_count, level_count):
    cells = rng.choice(agent_count * item_count, pair_count, replace=False)
    pairs = pd.DataFrame({"pupil": cells // item_count, "school": cells % item_count})
    for column in ("value", "priority", "gain"):
        pairs[column] = rng.integers(1, level_count + 1, pair_count)
    return pairs


def is_stable(rows, chosen, capacity, seats):
    for row in set(rows) - set(chosen):
        values = [each.value for each in chosen if each.pupil == row.pupil]
        priorities = [each.priority for each in chosen if each.school == row.school]
        has_room = len(values) < capacity[row.pupil] and row.value > 0
        if (has_room or any(value < row.value for value in values)) and (
            len(priorities) < seats[row.school] or any(p < row.priority for p in priorities)
        ):
            return False
    return True


@pytest.mark.parametrize("seed", range(18))
def test_optimum_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    pairs = generate_pairs(rng, 4, 3, 9, [2, 3, 50][seed % 3])
    pairs["value"] -= seed % 4 == 0
    capacity = {p: int(rng.integers(1, 2 + seed % 2)) for p in pairs["pupil"]}
    seats = {s: int(rng.choice([0, 1, 1, 1, 2, 2])) for s in pairs["school"]}
    max_count = 2 if seed % 5 == 0 else 9
    rows, matchings = list(pairs.itertuples()), []
    for mask in product([0, 1], repeat=len(rows)):
        chosen = list(compress(rows, mask))
        if (
            len(chosen) <= max_count
            and Counter(each.pupil for each in chosen) <= Counter(capacity)
            and Counter(each.school for each in chosen) <= Counter(seats)
            and is_stable(rows, chosen, capacity, seats)
        ):
            matchings.append(mask)
    decision = fo.Assignment(
        "pupil", "school", value="value", capacity=capacity, item_capacity=seats
    )
    require = [pickle.loads(pickle.dumps(STABLE)), fo.count() <= max_count]
    spec = fo.Spec(decision, maximize=fo.total("gain"), require=require)
    if not matchings:
        with pytest.raises(fo.Infeasible, match="stable matching by priority"):
            fo.solve(spec, pairs)
        return
    matrix = np.array(matchings)
    gains = matrix @ pairs["gain"]
    assert fo.solve(spec, pairs).objective == pytest.approx(gains.max())
    assert fo.solve(spec.replace_objective(-fo.total("gain")), pairs).objective == pytest.approx(
        -gains.min()
    )
    if seed % 3 == 0:
        solution = fo.solve(spec.replace_objective(fo.utility.min()), pairs)
        utilities = (
            pd.DataFrame(matrix.T * pairs[["value"]].to_numpy()).groupby(pairs["pupil"]).sum()
        )
        count = len(matchings)
        constraints = (
            np.column_stack([-utilities, np.ones(len(utilities))]),
            np.zeros(len(utilities)),
        )
        expected = -linprog([0] * count + [-1], *constraints, [[1] * count + [0]], [1]).fun
        assert solution.objective == pytest.approx(expected, abs=1e-7)
        assert all(tuple(outcome[True]) in matchings for _, outcome in solution.lottery)


@pytest.mark.parametrize("seed", range(3))
def test_extreme_matchings_agree_with_algmatch(seed):
    algmatch = pytest.importorskip("algmatch")
    pairs = generate_pairs(np.random.default_rng(seed), 30, 10, 290, 10**9) + 1
    pairs["rank"] = pairs.groupby("pupil")["value"].rank(ascending=False)
    schools = pairs.sort_values("priority", ascending=False).groupby("school")["pupil"].agg(list)
    instance = {
        "residents": pairs.sort_values("rank").groupby("pupil")["school"].agg(list).to_dict(),
        "hospitals": {s: {"capacity": 3, "preferences": pupils} for s, pupils in schools.items()},
    }
    decision = fo.Assignment("pupil", "school", rank="rank", capacity=(0, 1), item_capacity=3)
    for side, objective in (("residents", fo.total_value), ("hospitals", -fo.total_value)):
        problem = algmatch.HospitalResidentsProblem(dictionary=instance, optimised_side=side)
        expected = {r: h for r, h in problem.get_stable_matching()["resident_sided"].items() if h}
        solution = fo.solve(fo.Spec(decision, maximize=objective, require=STABLE), pairs)
        chosen = pairs[solution.draw(seed=0)[True] == 1]
        assert {f"r{row.pupil}": f"h{row.school}" for row in chosen.itertuples()} == expected


def test_timeout_returns_the_result_of_deferred_acceptance():
    pairs = generate_pairs(np.random.default_rng(0), 60, 10, 300, 3)
    decision = fo.Assignment("pupil", "school", value="value", capacity=(0, 1), item_capacity=5)
    solution = fo.solve(
        fo.Spec(decision, maximize=fo.total("gain"), require=STABLE), pairs, time_limit=0
    )
    assert solution.status == "feasible"
    rows = list(pairs.itertuples())
    chosen = list(compress(rows, solution.draw(seed=0)[True]))
    assert is_stable(rows, chosen, [1] * 60, [5] * 10)


def test_check_counts_blocking_pairs():
    pairs = pd.DataFrame({"pupil": list("abc"), "school": "x", "rank": 1, "priority": [1, 2, 3]})
    decision = fo.Assignment("pupil", "school", rank="rank", capacity=(0, 1))
    assert (
        fo.check(STABLE, pairs, pd.Series([1, 0, 0]), decision=decision).loc[str(STABLE), "value"]
        == 2
    )


def test_other_decisions_are_refused():
    spec = fo.Spec(fo.Selection(size=1), maximize=fo.count(), require=STABLE)
    with pytest.raises(fo.SpecError, match="requirement of an Assignment"):
        fo.solve(spec, pd.DataFrame({"priority": [1, 2]}))
