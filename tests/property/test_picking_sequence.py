"""The round-robin fallback of a division whose search times out."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.decisions.division.family import DivisionFamily
from fairopt.errors import TimeLimit

SHAPE = AGENT_COUNT, ITEM_COUNT = 4, 11
ENTITLEMENTS = {0: 1, 1: 3, 2: 2, 3: 1.5}
CASES = {  # the range of the values, and the arguments of the division
    "leftovers": ((0, 9), {"leftovers": True}),
    "capacity": ((0, 9), {"capacity": 3}),
    "mixed signs": ((-9, 4), {}),
    "weighted goods": ((0, 9), {"entitlements": ENTITLEMENTS}),
    "weighted chores": ((-9, 0), {"entitlements": ENTITLEMENTS}),
}


@pytest.fixture(autouse=True)
def raise_timeout_in_searches(monkeypatch):
    for name in ("solve_spec", "solve_model", "maximize_total"):
        monkeypatch.setattr(DivisionFamily, name, Mock(side_effect=TimeLimit("timeout")))


def create_spec(**arguments):
    return fo.Spec(
        fo.Division(**arguments),
        maximize=fo.leximin(fo.utility),
        require=fo.envy_free(up_to="one"),
        randomize=False,
    )


@pytest.mark.parametrize("name", CASES)
def test_timeout_returns_an_ef1_allocation(name):
    value_range, arguments = CASES[name]
    weights = np.array([*arguments.get("entitlements", dict.fromkeys(range(4), 1)).values()])
    for seed in range(4):
        values = np.random.default_rng(seed).integers(*value_range, SHAPE)
        solution = fo.solve(create_spec(**arguments), pd.DataFrame(values), time_limit=600)
        bundles = solution.probabilities.to_numpy()
        terms = values[:, None] * bundles / weights[:, None]  # agent, bundle, item
        own_terms = np.einsum("iig->ig", terms)
        envy = terms.sum(axis=2) - own_terms.sum(axis=1, keepdims=True)
        removed = np.maximum(terms.max(axis=2), -own_terms.min(axis=1, keepdims=True)).clip(min=0)
        assert solution.status == "feasible"
        assert (envy <= removed + 1e-9).all()
        assert (bundles.sum(axis=0) == 1)[(values != 0).any(axis=0)].all()


def test_round_robin_that_violates_a_lower_limit_is_discarded():
    with pytest.raises(TimeLimit):
        fo.solve(create_spec(capacity={0: (9, 11)}), pd.DataFrame(np.ones(SHAPE)), time_limit=600)
