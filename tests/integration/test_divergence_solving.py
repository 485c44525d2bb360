"""Divergence limits solve on degenerate and heavily tied inputs, and hold on the raw rows."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import special

import fairopt as fo


def compute_largest_kl(solution, people, weights):
    probabilities = solution.probabilities.to_numpy()
    if isinstance(solution.spec.decision, fo.SingleSlot) and probabilities.shape[1] == 2:
        probabilities = np.column_stack([probabilities, (1 - probabilities.sum(axis=1)).round(12)])
    masks = [(people["g"] == group).to_numpy() for group in people["g"].unique()]
    means = [np.average(probabilities[mask], axis=0, weights=weights[mask]) for mask in masks]
    return max(special.rel_entr(p, q).sum() for p, q in permutations(np.round(means, 12), 2))


def assert_regression_solves(people, within, **options):
    require = [
        fo.mean_parity("g", within=within),
        fo.kl_divergence("g") <= 0.05,
        fo.squared_loss <= 0.3,
    ]
    decision = fo.Regression("s", "t", grid=8, **options)
    spec = fo.Spec(decision, minimize=fo.squared_loss.by("g").max(), require=require)
    solution = fo.solve(spec, people, count="w")
    assert solution.status == "optimal"
    assert compute_largest_kl(solution, people, people["w"]) <= 0.05 + 1e-8


def assert_single_slot_solves(people):
    decision = fo.SingleSlot({"A": "v1", "B": "v2"}, uses=["g", "h"], eligible={"A": "e"})
    spec = fo.Spec(
        decision, minimize=fo.lost_value.by("g").max(), require=fo.kl_divergence("g") <= 0.01
    )
    solution = fo.solve(spec, people, weight="w")
    assert solution.status == "optimal"
    assert compute_largest_kl(solution, people, people["w"]) <= 0.01 + 1e-8


def assert_confidence_solves(people, weight):
    spec = fo.Spec(
        fo.Classification("s", "y", uses=["g", "h"]),
        minimize=fo.error_rate + 3 * fo.kl_divergence("g"),
        require=fo.kl_divergence("g", given="h") <= 0.001,
    )
    solution = fo.solve(spec, people, weight=weight, confidence=0.9)
    assert solution.check(people, weight=weight)["holds"].all()


def generate_people(seed, row_count):
    rng = np.random.default_rng(seed)
    scores = rng.random(row_count).round(1)
    return pd.DataFrame(
        {
            "g": rng.permutation(np.resize(list("abc"), row_count)),
            "h": rng.integers(2, size=row_count),
            "s": scores,
            "t": (scores + rng.normal(0, 0.2, row_count)).round(2),
            "y": (rng.random(row_count) < scores).astype(int),
            "v1": rng.integers(4, size=row_count),
            "v2": rng.random(row_count).round(2),
            "e": rng.random(row_count) < 0.7,
            "w": rng.integers(1, 50, row_count),
        }
    )


# One group is a single person, who gets a cell only with min_cell=1.
@pytest.mark.parametrize("options", [{}, {"uses": "g", "min_cell": 1}])
@pytest.mark.parametrize("within", [0.02, 0.2])
def test_stored_regression(data_directory, within, options):
    assert_regression_solves(
        pd.read_csv(data_directory / "failing/kl_regression.csv"), within, **options
    )


def test_stored_single_slot(data_directory):
    assert_single_slot_solves(pd.read_csv(data_directory / "failing/kl_slot.csv"))


def test_stored_classification_with_confidence(data_directory):
    assert_confidence_solves(pd.read_csv(data_directory / "failing/kl_confidence.csv"), "v2")


@pytest.mark.parametrize("seed", [0, 1, 23])  # with 23, tangent cuts alone do not converge
def test_generated_regression(seed):
    assert_regression_solves(generate_people(seed, 15), within=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_generated_single_slot(seed):
    assert_single_slot_solves(generate_people(seed, 200))


@pytest.mark.parametrize("seed", range(3))
def test_generated_classification_with_confidence(seed):
    assert_confidence_solves(generate_people(seed, 200), "w")


def test_single_slot_with_a_small_reduced_cost_among_tied_rows():
    cents = (
        "84 13 66 27 24 8 31 34 23 39 69 56 57 3 91 44 24 20 76 9 "
        "9 66 23 33 96 10 83 94 58 57 17 27 4 97 78 0 56 89 36 12"
    )
    people = pd.DataFrame(
        {
            "g": list("bcbbabacccaacbaacccaacacabccacaabccaaaba"),
            "v1": list(map(int, "2302200033101320023122121203332331021110")),
            "v2": np.array(cents.split(), dtype=int) / 100,
            "e": list(map(int, "1111111001110111111111110111100110001100")),
        }
    )
    spec = fo.Spec(
        fo.SingleSlot({"A": "v1", "B": "v2"}, uses="g", eligible={"A": "e"}),
        minimize=fo.lost_value.by("g").max(),
        require=fo.kl_divergence("g") <= 0.05,
    )
    solution = fo.solve(spec, people)
    assert solution.status == "optimal"
    assert compute_largest_kl(solution, people, np.ones(len(people))) <= 0.05 + 1e-8
