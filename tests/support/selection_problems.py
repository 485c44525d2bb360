"""Small random pools with enumerated panels, as 0/1 arrays indexed [panel, person]."""

from itertools import product

import numpy as np
import pandas as pd

import fairopt as fo
from tests.support.enumeration import create_equality_slacks, is_satisfied, verify_lottery

PEOPLE = 10
PARTIES = {"red": "red rating", "green": "green rating", "blue": "blue rating"}


def generate_pool(rng: np.random.Generator) -> pd.DataFrame:
    def distribute_values(values):
        return rng.permutation(np.resize(values, PEOPLE))

    columns = {
        "gender": distribute_values(["f", "m", "m"]),
        "region": distribute_values(["north", "south", "east", "north"]),
        "household": distribute_values(range(7)),
        "party": distribute_values(list(PARTIES)),
        "merit": rng.integers(1, 20, PEOPLE),
        "fee": rng.integers(1, 6, PEOPLE),
        **{column: rng.integers(1, 4, PEOPLE) for column in PARTIES.values()},
    }
    return pd.DataFrame(columns, index=[f"person {k}" for k in range(PEOPLE)])


def enumerate_panels(size: int | tuple[int, int]) -> np.ndarray:
    subsets = np.array(list(product((0.0, 1.0), repeat=PEOPLE)))
    seat_counts = subsets.sum(axis=1)
    return subsets[(np.min(size) <= seat_counts) & (seat_counts <= np.max(size))]


def build_membership_matrix(people: pd.DataFrame, column: str) -> np.ndarray:
    """Return group indicators, indexed [person, group]."""
    return pd.get_dummies(people[column]).to_numpy(float)


def compute_gender_slacks(people, panels):
    return create_equality_slacks(panels @ (people["gender"] == "f").to_numpy() - 2)


def compute_region_slacks(people, panels):
    seat_counts = panels @ build_membership_matrix(people, "region")
    return np.hstack([seat_counts - 1, 2 - seat_counts])


def create_parity_slack_function(column, within):
    def compute_slacks(people, panels):
        groups = build_membership_matrix(people, column)
        rates = panels @ groups / groups.sum(axis=0)
        return within + create_equality_slacks(rates[:, :, None] - rates[:, None, :])

    return compute_slacks


def compute_party_values(people, panels):
    """Return party a's total rating of the selected members of party b: [panel, a, b]."""
    ratings = people[list(PARTIES.values())].to_numpy()
    belongs = people["party"].to_numpy()[:, None] == np.array(list(PARTIES))
    return np.einsum("si,ia,ib->sab", panels, ratings, belongs)


def compute_envy_slacks(people, panels):
    valuations = compute_party_values(people, panels)
    return (np.einsum("saa->sa", valuations)[:, :, None] - valuations).reshape(len(panels), -1)


def compute_proportionality_slacks(people, panels):
    valuations = compute_party_values(people, panels)
    return np.einsum("saa->sa", valuations) - valuations.mean(axis=2)


def compute_exact_division_slacks(people, panels):
    valuations = compute_party_values(people, panels)
    return create_equality_slacks(valuations - valuations.mean(axis=2, keepdims=True))


# Each condition as a requirement and as a slack function.
CONDITIONS = {
    "two women": (lambda: fo.count().where(gender="f").equals(2), compute_gender_slacks),
    "regions": (lambda: fo.count().by("region").between(1, 2), compute_region_slacks),
    "households": (
        lambda: fo.count().by("household") <= 1,
        lambda people, panels: 1 - panels @ build_membership_matrix(people, "household"),
    ),
    "budget": (
        lambda: fo.total("fee") <= 11,
        lambda people, panels: 11 - panels @ people[["fee"]].to_numpy(),
    ),
    "parity": (
        lambda: fo.demographic_parity(by="gender"),
        create_parity_slack_function("gender", 0),
    ),
    "near parity": (
        lambda: fo.demographic_parity(by="party", within=0.2),
        create_parity_slack_function("party", 0.2),
    ),
    "envy-free": (lambda: fo.envy_free(by="party", values=PARTIES), compute_envy_slacks),
    "proportional": (
        lambda: fo.proportional(by="party", values=PARTIES),
        compute_proportionality_slacks,
    ),
    "exact": (lambda: fo.exact_division(by="party", values=PARTIES), compute_exact_division_slacks),
}


def compute_slacks(conditions, people: pd.DataFrame, panels: np.ndarray) -> np.ndarray:
    parts = [CONDITIONS[name][1](people, panels) for name in conditions]
    return np.hstack([np.zeros((len(panels), 1)), *parts])


def enumerate_feasible_panels(people: pd.DataFrame, size, conditions) -> np.ndarray:
    panels = enumerate_panels(size)
    return panels[is_satisfied(compute_slacks(conditions, people, panels))]


def verify_panel_lottery(solution) -> tuple[np.ndarray, np.ndarray]:
    """Assert that the lottery is valid, and return its probabilities and panels."""
    probabilities, outcomes = verify_lottery(solution)
    assert solution.probabilities.columns.tolist() == [False, True]
    assert np.isin(outcomes, (0, 1)).all()
    assert (outcomes.sum(axis=2) == 1).all()
    return probabilities, outcomes[:, :, 1]
