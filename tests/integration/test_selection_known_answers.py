"""Leximin selection probabilities in published and generated pools."""

import pytest

import fairopt as fo
from benchmarks.datasets import read_pool
from tests.support.selection_problems import verify_panel_lottery


def solve_leximin_probabilities(data_directory, name):
    """Assert that every panel meets every quota, and return the selection probabilities."""
    pool = read_pool(data_directory / "sortition" / name)
    solution = fo.solve(pool.build_leximin_spec(), pool.people)
    _, panels = verify_panel_lottery(solution)
    probabilities = solution.probabilities[True]
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(probabilities.min())
    assert (panels.sum(axis=1) == pool.size).all()
    for column, value, minimum, maximum in pool.quotas:
        seat_counts = panels @ (pool.people[column] == value).to_numpy()
        assert minimum <= seat_counts.min() <= seat_counts.max() <= maximum
    alike = probabilities.groupby([pool.people[column] for column in pool.people])
    assert (alike.max() - alike.min()).max() <= 1e-9
    return probabilities


@pytest.mark.parametrize("name", ["example_small_20", "example_large_200"])
def test_everyone_has_the_same_probability_in_the_example_pools(data_directory, name):
    probabilities = solve_leximin_probabilities(data_directory, name)
    assert [probabilities.min(), probabilities.max()] == pytest.approx([0.1, 0.1], abs=1e-7)


def test_lowest_and_highest_probability_in_the_sortition_foundation_pool(data_directory):
    probabilities = solve_leximin_probabilities(data_directory, "sf_fixture_22")
    assert probabilities.min() == pytest.approx(1 / 11, abs=1e-7)
    assert probabilities.max() == pytest.approx(0.4709, abs=1e-4)


def test_lowest_probability_in_a_generated_pool(data_directory):
    assert solve_leximin_probabilities(data_directory, "generated_40").min() == pytest.approx(
        0.069364, abs=1e-6
    )
