"""Test `Solution.get_assignments`, `Solution.explain_allocation` and their part of the report."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fairopt as fo

POOL = pd.DataFrame(
    {"sex": list("FFMMMM"), "home": [1, 2, 1, 3, 4, 5], "zip": "007"}, list("abcdef")
)


@pytest.fixture(scope="module")
def panel():
    require = fo.quotas(pd.DataFrame({"column": "sex", "value": ["F", "M"], "min": 1, "max": 1}))
    require["one per home"] = fo.count().by("home") <= 1
    return fo.solve(
        fo.Spec(fo.Selection(size=2), maximize=fo.leximin(fo.chance), require=require), POOL
    )


def test_assignments_are_the_input_rows_of_the_draw(panel):
    for seed in range(5):
        assert panel.get_assignments(seed).equals(POOL[panel.draw(seed)[True] == 1])
    table = panel.get_assignments()
    assert table.equals(panel.get_assignments(table.attrs["seed"]))


def test_person_sees_their_chance_and_only_their_quotas(panel):
    assert str(panel.explain_allocation("a")).splitlines() == [
        "a has a chance of 0.5 in the lottery. Equal chances would be 0.3333.",
        "Quotas that count them:",
        "  sex = F: exactly 1; the selection averages 1, from 2 in the pool.",
        "  one per home (home = 1): at most 1; the selection averages 0.75, from 2 in the pool.",
    ]
    member = panel.get_assignments(3).index[0]
    assert str(panel.explain_allocation(member, seed=3)).startswith(f"{member} is selected.")


def test_unpickled_selection_explains_that_it_has_no_rows(panel):
    with pytest.raises(fo.DataError, match="before pickling"):
        pickle.loads(pickle.dumps(panel)).get_assignments(1)


@pytest.mark.parametrize("seed", range(4))
def test_division_explanation_matches_the_definitions(seed):
    rng = np.random.default_rng(seed)
    values = pd.DataFrame(rng.integers(1, 20, (3, 5)), ["Cy", "Ada", "Ben"], list("vwxyz"))
    solution = fo.solve(fo.Spec(fo.Division(), maximize=fo.total_value, randomize=False), values)
    bundles = solution.get_assignments().groupby("agent")["item"].agg(list)
    for agent, row in values.iterrows():
        seen = {holder: row[bundles.get(holder, [])].to_numpy() for holder in values.index}
        own, explanation = seen[agent].sum(), solution.explain_allocation(agent)
        assert explanation.bundle_values.to_dict() == {h: v.sum() for h, v in seen.items()}
        assert explanation.fair_share == pytest.approx(row.sum() / 3)
        owners = np.indices([3] * 5).reshape(5, -1).T
        maximin = np.min([(owners == k) @ row.to_numpy() for k in range(3)], axis=0).max()
        assert explanation.notions == {
            "proportional": 3 * own >= row.sum(),
            "envy-free": all(own >= v.sum() for v in seen.values()),
            "EF1": all(own >= v.sum() - v.max(initial=0) for v in seen.values()),
            "EFX": all(own >= v.sum() - v.min() for v in seen.values() if len(v)),
            "maximin share": own >= maximin,
        }


def test_lottery_separates_notions_on_average_from_those_in_every_draw(tmp_path):
    values = pd.DataFrame({"car": [8, 8]}, index=["Ada", "<b>Ben"])
    solution = fo.solve(fo.Spec(fo.Division(), maximize=fo.leximin(fo.utility)), values)
    text = str(pickle.loads(pickle.dumps(solution)).explain_allocation("Ada"))
    assert "envy-free on average, EF1 in every draw" in text
    (loser,) = set(values.index) - set(solution.get_assignments(1)["agent"])
    assert not solution.explain_allocation(loser, seed=1).notions["envy-free"]
    fo.write_report(solution, tmp_path / "report.html", seed=1)
    page = (tmp_path / "report.html").read_text()
    assert "What each bundle (column) is worth" in page
    assert "<b>" not in page
    with pytest.raises(fo.DataError, match="Did you mean 'Ada'"):
        solution.explain_allocation("ada")
