"""`Disjunction` agrees with enumeration, per group and as a whole."""

import pickle
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo

SIZE, COST = fo.count().by("town"), fo.total("cost").by("town")
TOWNS = list("abc")


def sum_by_town(rows, column):
    return np.array([sum(getattr(row, column) for row in rows if row.town == t) for t in TOWNS])


# Each disjunction, with a predicate on the sizes and costs by town.
SELECTION_CASES = [
    ([SIZE <= 0, SIZE >= 2], lambda n, c: ((n <= 0) | (n >= 2)).all()),
    ([SIZE.max() <= 1, SIZE.min() >= 1], lambda n, c: n.max() <= 1 or n.min() >= 1),
    ([SIZE <= 0, [SIZE >= 2, COST <= 5]], lambda n, c: ((n <= 0) | (n >= 2) & (c <= 5)).all()),
    ([SIZE.gap() <= 1, fo.total("cost") <= 3], lambda n, c: np.ptp(n) <= 1 or c.sum() <= 3),
    (
        [SIZE.where(town="a") >= 3, SIZE.where(town="b") <= 0],
        lambda n, c: n[0] >= 3 or n[1] <= 0,
    ),
    (
        [SIZE <= 0, SIZE >= {"a": 3, "b": 2}],
        lambda n, c: ((n <= 0) | (n >= [3, 2, 0])).all(),
    ),
    (
        [fo.demographic_parity("town", ratio=0.5), COST.max() <= 2],
        lambda n, c: n.min() >= n.max() / 2 or c.max() <= 2,
    ),
]


@pytest.mark.parametrize(("alternatives", "predicate"), SELECTION_CASES)
@pytest.mark.parametrize("seed", [0])
def test_selection_agrees_with_enumeration(alternatives, predicate, seed):
    rng = np.random.default_rng(seed)
    pool = pd.DataFrame({"town": TOWNS * 3, "cost": rng.integers(-2, 6, 9), "one": 1})
    pool["merit"] = rng.integers(1, 20, 9)
    panels = [
        [row.Index for row in rows]
        for rows in combinations(pool.itertuples(), 4)
        if predicate(sum_by_town(rows, "one"), sum_by_town(rows, "cost"))
    ]
    matrix = np.array([np.isin(pool.index, panel) for panel in panels], dtype=float)
    requirement = pickle.loads(pickle.dumps(fo.Disjunction(alternatives)))
    spec = fo.Spec(fo.Selection(size=4), maximize=fo.total("merit"), require=requirement)
    assert fo.solve(spec, pool).objective == pytest.approx((matrix @ pool["merit"]).max())

    solution = fo.solve(spec.replace_objective(fo.chance.min()), pool)
    rows, total = np.column_stack([-matrix.T, np.ones(9)]), [[1] * len(panels) + [0]]
    expected = -linprog([0] * len(panels) + [-1], rows, np.zeros(9), total, [1]).fun
    assert solution.objective == pytest.approx(expected, abs=1e-7)
    assert all(list(np.flatnonzero(outcome[True])) in panels for _, outcome in solution.lottery)


@pytest.mark.parametrize("seed", range(2))
def test_division_agrees_with_enumeration(seed):
    values = np.random.default_rng(seed).integers(0, 10, (3, 4)) * [[3], [1], [1]]
    # At [i, j], agent i's value of agent j's bundle.
    tables = [values @ np.eye(3)[list(owners)] for owners in product(range(3), repeat=4)]
    cases = [
        ([fo.utility <= 0, fo.utility >= 16], lambda t, u: ((u <= 0) | (u >= 16)).all()),
        (
            [fo.envy_free(), fo.utility.max() <= 9],
            lambda t, u: (t.max(axis=1) <= u).all() or u.max() <= 9,
        ),
    ]
    for alternatives, predicate in cases:
        expected = max(t.trace() for t in tables if predicate(t, t.diagonal()))
        spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.Disjunction(alternatives))
        assert fo.solve(spec, pd.DataFrame(values)).objective == pytest.approx(expected)


def test_check_counts_the_groups_that_satisfy_no_alternative():
    pool, requirement = pd.DataFrame({"town": TOWNS * 2}), fo.Disjunction([SIZE <= 0, SIZE >= 2])
    assert fo.check(requirement, pool, pd.Series([1, 1, 1, 1, 0, 0]))["value"].tolist() == [2]
    assert fo.check(requirement, pool, pd.Series([1, 0, 0, 1, 0, 0]))["holds"].all()


def test_infeasible_disjunction_is_named_for_removal():
    requirement = fo.Disjunction([SIZE <= 0, SIZE >= 2]).named("pairs")
    spec = fo.Spec(fo.Selection(size=3), maximize=fo.chance.min(), require=requirement)
    with pytest.raises(fo.Infeasible) as error:
        fo.solve(spec, pd.DataFrame({"town": TOWNS * 2}))
    assert error.value.conflict == ["pairs"]


def test_unsupported_uses_are_refused():
    requirement = fo.Disjunction([SIZE <= 0, SIZE >= 2])
    with pytest.raises(fo.SpecError, match="row by row"):
        fo.Spec(fo.Classification("s"), maximize=fo.accuracy, require=requirement, randomize=False)
    with pytest.raises(fo.SpecError, match="no meaning in expectation"):
        fo.relax_to_expectation(requirement)
    with pytest.raises(fo.SpecError, match="two or more"):
        fo.Disjunction([SIZE <= 0])
    with pytest.raises(fo.SpecError, match="cannot be an alternative"):
        fo.Disjunction([SIZE <= 0, fo.precision >= 0.5])
    payments = fo.Disjunction([fo.subsidy <= 0, fo.subsidy >= 5])
    spec = fo.Spec(fo.Division(subsidy=True), minimize=fo.subsidy.sum(), require=payments)
    with pytest.raises(fo.SpecError, match="unbounded amount"):
        fo.solve(spec, {"A": {"x": 1}, "B": {"x": 2}})
