"""Test the summary, explanations, report and proposals of an assignment."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import fairopt as fo

ROWS = [
    ("Ada", "x", 1, "Lee"),
    ("Ben", "x", 1, "Lee"),
    ("Ben", "y", 2, "Lee"),
    ("Ben", "<z>", 3, "Kim"),
    ("Ben", "w", 4, "Kim"),
    ("Cy", "<z>", 1, "Kim"),
    ("Cy", "v", 2, "Kim"),
]
PAIRS = pd.DataFrame(ROWS, columns=["student", "project", "rank", "supervisor"])
DECISION = fo.Assignment(
    "student", "project", rank="rank", item_capacity={"<z>": 3}, min_item_size={"<z>": 3}
)
SPEC = fo.Spec(
    DECISION,
    minimize=fo.total("rank"),
    require={"load": fo.count().by("supervisor") <= {"Lee": 1}},
    randomize=False,
)


@pytest.fixture(scope="module")
def solution():
    return fo.solve(SPEC, PAIRS)


def test_summary_counts_the_choices_and_names_closed_items(solution):
    text = str(pickle.loads(pickle.dumps(solution)))
    assert "1 got their first choice, 1 their second, 1 their fourth." in text
    assert "Closed (1): <z>." in text
    assert solution.get_assignments().equals(PAIRS.iloc[[0, 4, 6]])


def test_summary_of_a_lottery_has_expected_counts():
    decision = fo.Assignment("student", "project", rank="rank", capacity=(0, 1))
    spec = fo.Spec(decision, maximize=fo.leximin(fo.utility))
    text = str(fo.solve(spec, PAIRS.head(2)))
    assert "On average, 1 got their first choice." in text
    assert "Unassigned in some draws (2): Ada and Ben." in text


def test_each_better_choice_has_its_obstacle(solution, tmp_path):
    assert solution.explain_allocation("Ben").reasons == {
        "x": "is full, with 1 seat",
        "y": "would break the limit of at most 1 on load (supervisor = Lee), now at 1",
        "<z>": "is closed: it runs only with at least 3 agents",
    }
    fo.write_report(solution, tmp_path / "report.html")
    assert "&lt;z&gt; (third choice) is closed" in (tmp_path / "report.html").read_text()
    with pytest.raises(fo.DataError, match="Did you mean 'Ben'"):
        solution.explain_allocation("Benn")


@pytest.mark.parametrize("seed", range(5))
def test_obstacle_is_named_exactly_if_the_move_is_infeasible(seed):
    rng = np.random.default_rng(seed)
    rows = [(s, p, r + 1, p % 3) for s in range(9) for r, p in enumerate(rng.permutation(6))]
    pairs = pd.DataFrame(rows, columns=PAIRS.columns).assign(noise=rng.random(len(rows)))
    decision = fo.Assignment("student", "project", rank="rank", item_capacity=3, min_item_size=2)
    require = fo.count().by("supervisor") <= 4
    spec = fo.Spec(decision, maximize=fo.total("noise"), require=require, randomize=False)
    solution = fo.solve(spec, pairs)
    chosen = solution.get_assignments().set_index("student")
    for student, row in chosen.iterrows():
        reasons = solution.explain_allocation(student).reasons
        assert len(reasons) == row["rank"] - 1
        for project, reason in reasons.items():
            moved = chosen["project"].to_dict() | {student: project}
            sizes, loads = Counter(moved.values()), Counter(p % 3 for p in moved.values())
            is_feasible = set(sizes.values()) <= {2, 3} and max(loads.values()) <= 4
            assert ("has a free seat" in reason) == is_feasible
            assert fo.check(spec, pairs, moved)["holds"].all() == is_feasible


@pytest.mark.parametrize(
    "proposal",
    [
        {"Ada": "x", "Ben": ["w"], "Cy": "v"},
        pd.Series({"Ada": "x", "Ben": "w", "Cy": "v"}),
        PAIRS.iloc[[6, 0, 4]].reset_index(drop=True),
        pd.DataFrame(np.eye(3), ["Ada", "Ben", "Cy"], list("xwv")),
        pd.Series([1, 0, 0, 0, 1, 0, 1]).astype(bool),
        [0, 4, 6],
    ],
)
def test_every_form_of_a_proposal_gives_the_same_table(proposal):
    table = fo.check(SPEC, PAIRS, proposal)
    assert table["value"].to_dict() == {"load": 1, "minimize total('rank')": 7}
    assert table["holds"].all()


def test_violated_limits_are_failing_rows():
    table = fo.check(SPEC, PAIRS, {"Ada": ["x", "v"], "Ben": ["x", "<z>"]})
    assert set(table.query("not holds").index) == {
        "unlisted pair of 'Ada' and 'v'",
        "capacity of 'Ben'",
        "capacity of 'Cy'",
        "item capacity of 'x'",
        "minimum size of '<z>'",
        "load",
    }
    with pytest.raises(fo.DataError, match="which is no item"):
        fo.check(SPEC, PAIRS, {"Ada": "q"})


def test_notions_by_rank_are_judged_for_each_agent(solution):
    verdicts = {name: solution.explain_allocation(name).notions for name in ["Ada", "Ben", "Cy"]}
    assert [each["envy-free"] for each in verdicts.values()] == [True, False, True]


def test_values_give_each_bundle_and_the_fair_share():
    rows = [("Ben", "x", 9), ("Ben", "y", 1), ("Ada", "x", 4), ("Ada", "y", 2)]
    pairs = pd.DataFrame(rows, columns=["name", "shift", "value"])
    spec = fo.Spec(fo.Assignment("name", "shift", value="value"), maximize=fo.total_value)
    explanation = fo.solve(spec, pairs).explain_allocation("Ada")
    assert explanation.bundle_values.to_dict() == {"Ben": 4, "Ada": 2}
    assert explanation.fair_share == 3
    assert explanation.notions == {"proportional": False, "envy-free": False}


def test_later_changes_to_the_input_do_not_affect_the_table():
    pairs = PAIRS.copy()
    solution = fo.solve(SPEC, pairs)
    pairs.loc[0, "project"] = "w"
    assert solution.get_assignments().equals(PAIRS.iloc[[0, 4, 6]])
