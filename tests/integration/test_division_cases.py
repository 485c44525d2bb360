"""Edge cases of fair division."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from tests.support.enumeration import reproduce_draw, verify_lottery
from tests.support.sampling import create_rng


def solve_division(values, decision=None, **spec):
    spec = fo.Spec(decision or fo.Division(), **spec)
    return fo.solve(spec, pd.DataFrame(values))


def count_items_per_agent(solution):
    return solution.probabilities.sum(axis=1).tolist()


def test_leximin_improves_agents_above_the_minimum():
    values = [[1, 0]] * 5 + [[1, 1]] * 4
    solution = solve_division(values, fo.Division(capacity=1), maximize=fo.leximin(fo.utility))
    utilities = (solution.probabilities * np.array(values)).sum(axis=1)
    assert utilities.tolist() == pytest.approx([1 / 5] * 5 + [1 / 4] * 4)
    assert solution.objective == pytest.approx(1 / 5)


@pytest.mark.parametrize("randomize", [False, True])
def test_nash_welfare_follows_entitlements(randomize):
    decision = fo.Division(entitlements=[3, 1])
    solution = solve_division(
        np.ones((2, 4)), decision, maximize=fo.nash(fo.utility), randomize=randomize
    )
    assert count_items_per_agent(solution) == pytest.approx([3, 1], abs=1e-3)


def test_unused_entitlements_are_rejected():
    with pytest.raises(fo.SpecError, match="entitlements"):
        solve_division(np.ones((2, 4)), fo.Division(entitlements=[3, 1]), maximize=fo.total_value)


@pytest.mark.parametrize(
    "valuations", [np.ones(10), np.arange(1.0, 11)], ids=["alike", "different"]
)
def test_identical_valuations_get_about_half_each_in_every_draw(valuations):
    solution = solve_division(
        [valuations, valuations], maximize=fo.total_value, require=[fo.envy_free()]
    )
    _, draws = verify_lottery(solution)
    assert abs(draws @ valuations - valuations.sum() / 2).max() <= valuations.max()
    np.testing.assert_allclose(solution.probabilities, 0.5)


def test_one_good_between_two_is_envy_free_only_as_a_lottery():
    spec = {"maximize": fo.total_value, "require": {"no envy": fo.envy_free()}}
    assert count_items_per_agent(solve_division([[5], [3]], **spec)) == pytest.approx([0.5, 0.5])
    with pytest.raises(fo.Infeasible) as error:
        solve_division([[5], [3]], **spec, randomize=False)
    assert "no envy" in error.value.conflict


@pytest.mark.parametrize("noise", [0, 1e-12])
def test_uniform_fractional_allocation_decomposes_into_few_outcomes(noise):
    values = np.array([3.0, 2, 1]) + noise * create_rng("thirds").normal(size=(3, 3))
    thirds = fo.relax_to_expectation(
        [fo.count(item).by("agent") <= 1 / 3 + noise for item in range(3)]
    )
    solution = solve_division(
        values, fo.Division(capacity=1), maximize=fo.total_value, require=thirds
    )
    _, draws = verify_lottery(solution)
    np.testing.assert_allclose(solution.probabilities, 1 / 3, atol=1e-8)
    assert len(draws) <= 6
    assert np.isin(draws, (0, 1)).all()
    assert (draws.sum(axis=1) == 1).all()
    assert (draws.sum(axis=2) == 1).all()


@pytest.mark.parametrize("randomize", [False, True])
def test_paper_with_too_few_allowed_reviewers_is_named(randomize):
    bids = pd.DataFrame(1, ["Ann", "Bo", "Cy"], ["paper 1", "paper 2", "paper 3"])
    decision = fo.Division(copies=2, forbidden=[("Ann", "paper 2"), ("Bo", "paper 2")])
    with pytest.raises(fo.Infeasible, match="paper 2") as error:
        solve_division(bids, decision, maximize=fo.total_value, randomize=randomize)
    assert "copies of 'paper 2'" in error.value.conflict
    assert "paper 1" not in str(error.value)


@pytest.mark.parametrize("randomize", [False, True])
def test_minimum_load_holds_against_a_higher_bidding_reviewer(randomize):
    bids, decision = [[5, 6, 7, 8], [1, 1, 1, 1]], fo.Division(capacity=(2, None))
    solution = solve_division(bids, decision, maximize=fo.total_value, randomize=randomize)
    assert solution.probabilities.to_numpy().tolist() == [[0, 0, 1, 1], [1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("values", "utilities"),
    [
        pytest.param([[0, 0, 0], [4, 3, 1], [5, 1, 2]], [0, 3, 7], id="one values nothing"),
        pytest.param([[9, 1], [2, 3], [4, 2]], [9, 3, 0], id="more agents than goods"),
        pytest.param([[90, 80], [0.1, 0], [0, 0]], [80, 0.1, 0], id="more served comes first"),
    ],
)
def test_nash_welfare_maximizes_the_positive_utility_count_then_the_product(values, utilities):
    solution = solve_division(values, maximize=fo.nash(fo.utility), randomize=False)
    assert solution.status == "optimal"
    assert (solution.probabilities * np.array(values)).sum(axis=1).tolist() == pytest.approx(
        utilities
    )


def test_draw_can_be_repeated_from_the_published_lottery():
    solution = solve_division([[5, 3, 1], [4, 4, 2], [6, 1, 1]], maximize=fo.leximin(fo.utility))
    assert len(solution.lottery) > 1
    for seed in range(20):
        pd.testing.assert_frame_equal(solution.draw(seed), reproduce_draw(solution.lottery, seed))


def test_values_may_be_nested_dicts():
    values = {"Ann": {"car": 5, "boat": 1}, "Bo": {"boat": 4, "car": 2}}
    solution = fo.solve(fo.Spec(fo.Division(), maximize=fo.total_value), values)
    assert solution.probabilities.idxmax(axis=1).to_dict() == {"Ann": "car", "Bo": "boat"}
