"""Interchangeable people, agents and items are drawn uniformly, whatever the row order."""

import json
from collections import Counter
from itertools import combinations, permutations
from math import comb

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import fairopt as fo
from fairopt.cli.main import main
from tests.support.redraw import redraw_division, redraw_panel

SEED_COUNT = 400
MIN_P_VALUE = 1e-3
ROW_ORDERS = {
    "alternating": np.arange(200),
    "sorted": np.r_[0:200:2, 1:200:2],
    "shuffled": np.random.default_rng(0).permutation(200),
}
AREA_QUOTA = fo.always(fo.count().by("area").equals(10))
HOUSEHOLD_LIMIT = fo.always(fo.count().by("household") <= 1)


def create_pool(row_order="alternating"):
    pool = pd.DataFrame({"sex": ["F", "M"] * 100, "area": np.repeat(["north", "south"], 100)})
    return pool.iloc[ROW_ORDERS[row_order]].reset_index(drop=True).assign(household=range(200))


def solve_panel(pool, size, require=()):
    spec = fo.Spec(fo.Selection(size=size), maximize=fo.leximin(fo.chance), require=require)
    return fo.solve(spec, pool)


def list_members(outcome):
    return outcome.index[outcome[True] == 1].tolist()


def assert_distribution(samples, probabilities):
    """Run a chi-squared test, with the values that are expected under 5 times in one bin."""
    expected = np.asarray(probabilities) * len(samples)
    observed = np.bincount(samples, minlength=len(expected))
    assert not observed[expected == 0].any()
    bins = np.where(expected < 5, expected.argmin(), np.arange(len(expected)))
    observed, expected = np.bincount(bins, observed), np.bincount(bins, expected)
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > MIN_P_VALUE


def assert_uniform(samples, expected_values):
    counts = Counter(samples)
    assert set(counts) == set(expected_values)
    assert stats.chisquare(list(counts.values())).pvalue > MIN_P_VALUE


@pytest.mark.parametrize("row_order", ROW_ORDERS)
@pytest.mark.parametrize("require", [[], [HOUSEHOLD_LIMIT], [AREA_QUOTA]], ids=str)
def test_unmentioned_attribute_is_hypergeometric(row_order, require):
    pool = create_pool(row_order)
    solution, is_female = solve_panel(pool, 20, require), (pool["sex"] == "F").to_numpy()
    probabilities = stats.hypergeom(200, 100, 20).pmf(range(21))
    if require and require[0] is AREA_QUOTA:
        per_area = stats.hypergeom(100, 50, 10).pmf(range(11))
        probabilities = np.convolve(per_area, per_area)
    counts = [solution.draw(seed)[True].to_numpy() @ is_female for seed in range(SEED_COUNT)]
    assert_distribution(counts, probabilities)

    listed_counts = [outcome[True].to_numpy() @ is_female for _, outcome in solution.lottery]
    assert 0 < min(listed_counts) <= max(listed_counts) < 20
    mean = sum(probability * outcome[True] for probability, outcome in solution.lottery)
    np.testing.assert_allclose([mean, solution.probabilities[True]], 0.1)
    assert solution.status == "optimal"


def test_every_panel_is_equally_likely_among_values_without_a_quota():
    pool = pd.DataFrame({"area": list("nnssew")})
    solution = solve_panel(pool, 3, [fo.always(fo.count().where(area="n").equals(1))])
    panels = [tuple(list_members(solution.draw(seed))) for seed in range(SEED_COUNT)]
    assert_uniform(panels, [(n, *rest) for n in (0, 1) for rest in combinations(range(2, 6), 2)])


def test_repeated_index_labels_are_drawn_uniformly_and_not_published(tmp_path):
    solution = solve_panel(pd.DataFrame({"area": ["n"] * 5}, index=[0] * 5), 2)
    panels = [tuple(np.flatnonzero(solution.draw(seed)[True])) for seed in range(SEED_COUNT)]
    assert_uniform(panels, combinations(range(5), 2))
    with pytest.raises(fo.DataError, match="'0' occurs 5 times"):
        fo.write_lottery(solution, tmp_path / "lottery.csv")


def test_labels_of_mixed_types_draw_the_same_after_saving(tmp_path):
    labels = pd.Index([1, "1", (1, 2), 2.5, *"abcdef"], tupleize_cols=False)
    solution = solve_panel(pd.DataFrame({"area": "n"}, labels), 3)
    solution.save(tmp_path / "panel.json")
    for seed in range(5):
        pd.testing.assert_frame_equal(
            fo.load(tmp_path / "panel.json").draw(seed), solution.draw(seed)
        )


def test_every_permuted_draw_meets_the_requirements():
    rng = np.random.default_rng(1)
    pool = create_pool().head(120).assign(household=rng.integers(0, 150, 120))
    pool["fee"] = rng.integers(1, 3, 120)
    budget = fo.always(fo.total("fee") <= 28)
    solution = solve_panel(pool, 20, [AREA_QUOTA, HOUSEHOLD_LIMIT, budget])
    for seed in range(100):
        panel = pool[solution.draw(seed)[True] == 1]
        assert panel["area"].value_counts().tolist() == [10, 10]
        assert panel["household"].is_unique
        assert panel["fee"].sum() <= 28


@pytest.mark.filterwarnings("ignore:escaped")
def test_csv_the_saved_file_and_the_command_give_the_same_panel(tmp_path):
    labels = ["=1+1", "-Kx9aB", "'quoted", "a;-b", "Zoë", "a,b", *map(str, range(20))]
    pool = pd.DataFrame({"area": [*"ns" * 12, "w", "e"]}, index=labels)
    quota = fo.always(fo.count().by("area").between(1, 3))
    solution = solve_panel(pool, (5, 7), [quota])
    reversed_solution = solve_panel(pool[::-1], (5, 7), [quota])
    fo.write_lottery(solution, tmp_path / "lottery.csv")
    solution.save(tmp_path / "panel.json")
    for seed in range(25):
        expected = list_members(solution.draw(seed))
        redrawn = redraw_panel(tmp_path / "lottery.csv", seed)
        assert {name.lstrip("'") for name in redrawn} == {name.lstrip("'") for name in expected}
        assert list_members(reversed_solution.draw(seed)) == expected[::-1]
        arguments = ["decide", str(tmp_path / "panel.json"), "--seed", str(seed), "--json"]
        assert json.loads(CliRunner().invoke(main, arguments).stdout)["panel"] == expected


def solve_division(values, require=(), randomize=True, **fields):
    decision = fo.Division(**fields)
    spec = fo.Spec(decision, maximize=fo.total_value, require=require, randomize=randomize)
    return fo.solve(spec, values)


@pytest.mark.parametrize("is_female", [[1, 0] * 10, [1] * 10 + [0] * 10], ids=["mixed", "sorted"])
def test_winners_among_interchangeable_agents_are_hypergeometric(is_female):
    solution = solve_division(pd.DataFrame({"ticket": [1] * 20}), copies=6)
    counts = [solution.draw(seed)["ticket"].to_numpy() @ is_female for seed in range(SEED_COUNT)]
    assert_distribution(counts, stats.hypergeom(20, 10, 6).pmf(range(7)))
    np.testing.assert_allclose(solution.probabilities, 0.3)


def test_every_assignment_to_interchangeable_agents_is_equally_likely():
    solution = solve_division(pd.DataFrame([[4, 3, 2, 1]] * 4), capacity=1)
    draws = [tuple(solution.draw(seed).to_numpy().argmax(axis=1)) for seed in range(SEED_COUNT)]
    assert_uniform(draws, permutations(range(4)))


def test_every_split_of_interchangeable_items_is_equally_likely():
    values = pd.DataFrame([[2] * 5, [1] * 5], index=["Ann", "Bo"])
    solution = solve_division(values, capacity={"Ann": 2})
    bundles = [tuple(np.flatnonzero(solution.draw(seed).loc["Ann"])) for seed in range(SEED_COUNT)]
    assert_uniform(bundles, combinations(range(5), 2))
    np.testing.assert_allclose(solution.probabilities.loc["Ann"], comb(4, 1) / comb(5, 2))


@pytest.mark.parametrize(
    "restriction",
    [
        {"require": [fo.always(fo.count(["a"]).where(agent="Ann") <= 0)]},
        {"forbidden": [("Ann", "a")]},
    ],
    ids=["named", "forbidden"],
)
def test_item_that_the_spec_distinguishes_is_not_permuted(restriction):
    values = pd.DataFrame([[2] * 4, [1] * 4], ["Ann", "Bo"], list("abcd"))
    solution = solve_division(values, capacity={"Ann": 1}, **restriction)
    assert {solution.draw(seed).loc["Ann"].idxmax() for seed in range(40)} == set("bcd")


@pytest.mark.filterwarnings("ignore:escaped")
def test_csv_and_the_saved_file_give_the_same_allocation(tmp_path):
    values = pd.DataFrame(
        [[9, 2, 2, 2, 1]] * 3 + [[1, 3, 3, 3, 1]], ["Ann", "-Bo", "Cy", "Di"], list("vwxyz")
    )
    solution = solve_division(values, capacity=(1, 2))
    fo.write_lottery(solution, tmp_path / "lottery.csv")
    solution.save(tmp_path / "division.json")
    loaded = fo.load(tmp_path / "division.json")
    for seed in range(25):
        expected = solution.draw(seed)
        pd.testing.assert_frame_equal(loaded.draw(seed), expected)
        bundles, items = redraw_division(tmp_path / "lottery.csv", seed)
        for agent, shares in expected.iterrows():
            bundle = {items.get(item, item) for item in bundles[agent].split("; ")}
            assert bundle == set(shares.index[shares == 1])


@pytest.mark.parametrize("require", [[], [HOUSEHOLD_LIMIT]], ids=["plain", "households"])
@pytest.mark.parametrize("randomize", [False, True])
def test_tie_in_merit_is_counted_and_ignores_the_row_order(require, randomize):
    pool = pd.DataFrame({"race": np.repeat(["a", "b"], [1200, 1243]), "merit": 5})
    pool.loc[:49, "merit"], pool.loc[50:99, "merit"], pool["household"] = 9, 1, pool.index
    decision = fo.Selection(size=550, value="merit")
    spec = fo.Spec(decision, maximize=fo.total_value, require=require, randomize=randomize)
    solution = fo.solve(spec, pool)
    is_chosen = solution.draw(0)[True] == 1
    low, high = stats.hypergeom(2343, 1243, 500).interval(1 - MIN_P_VALUE)
    assert low <= is_chosen[pool["race"] == "b"].sum() <= high
    assert "2,343 people tie for 500 of the seats" in " ".join(solution.notes)
    assert is_chosen.equals(fo.solve(spec, pool[::-1]).draw(0)[True][::-1] == 1)


def test_tie_between_households_ignores_the_row_order():
    pool = pd.DataFrame({"household": np.arange(400) // 2, "merit": 1})
    decision = fo.Selection(size=60, value="merit")
    spec = fo.Spec(decision, maximize=fo.total_value, require=HOUSEHOLD_LIMIT, randomize=False)
    solution = fo.solve(spec, pool)
    low, high = stats.hypergeom(200, 100, 60).interval(1 - MIN_P_VALUE)
    assert low <= solution.probabilities[True].head(200).sum() <= high
    assert "400 people tie" in " ".join(solution.notes)


def test_tie_between_agents_is_counted_and_ignores_the_row_order():
    solution = solve_division(pd.DataFrame({"ticket": [1] * 200}), copies=60, randomize=False)
    low, high = stats.hypergeom(200, 100, 60).interval(1 - MIN_P_VALUE)
    assert low <= solution.probabilities["ticket"].head(100).sum() <= high
    assert "200 agents tie" in " ".join(solution.notes)
    assert solution.draw(1).equals(solution.draw(2))
