"""`ScoreBands` and `ActionPayoff`, with the other features."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

ACTIONS = ["decline", "review", "approve"]
PROFIT = fo.ActionPayoff({"approve": {1: "interest", 0: -300}, "review": {1: 80, 0: -60}})
CAPACITY = fo.count("review") <= 150
PARITY = fo.demographic_parity("group", within=0.05)


def generate_applicants(row_count=1000):
    rng = np.random.default_rng(0)
    is_b = rng.random(row_count) < 0.4
    score = rng.beta(5 - 1.5 * is_b, 2).round(2)
    return pd.DataFrame(
        {
            "id": np.arange(row_count),
            "group": np.where(is_b, "b", "a"),
            "score": score,
            "repaid": rng.binomial(1, score),
            "interest": rng.uniform(80, 120, row_count).round(),
            "proxy": (0.4 * is_b + 0.6 * rng.random(row_count)).round(2),
            "effect": rng.normal(-0.5 * is_b),
            "exact_score": score + rng.uniform(0, 0.01, row_count),
        }
    )


DATA = generate_applicants()


def create_spec(*require, objective=PROFIT, score="score", randomize=True, **arguments):
    decision = fo.ScoreBands(score, ACTIONS, **{"label": "repaid", "uses": "group", **arguments})
    return fo.Spec(decision, maximize=objective, require=[CAPACITY, *require], randomize=randomize)


@pytest.mark.parametrize("arguments", [{}, {"uses": (), "adjust_by": "proxy"}])
def test_parity_holds_at_each_cumulative_level(arguments):
    solution = fo.solve(create_spec(PARITY, **arguments), DATA)
    probabilities = solution.rule.probabilities(DATA[solution.rule.reads.names])
    rates = probabilities.groupby(DATA["group"]).mean().cumsum(axis=1)
    assert 0 < np.ptp(rates, axis=0).max() <= 0.05 + 1e-7
    assert probabilities["review"].sum() <= 150 + 1e-6
    assert "'review' or higher; 'approve'" in " ".join(solution.notes)


def test_deterministic_rule_meets_exact_parity():
    spec = create_spec(fo.demographic_parity("group"), score="exact_score", randomize=False)
    solution = fo.solve(spec, DATA)
    shares = pd.crosstab(DATA["group"], solution.rule.decide(DATA), normalize="index")
    assert np.ptp(shares, axis=0).max() < 1e-9


def test_group_blind_deterministic_rule_is_near_the_optimum():
    spec = create_spec(PARITY, score="exact_score", uses=(), randomize=False)
    rows = DATA.sort_values("exact_score", ascending=False)
    shares = [np.cumsum(rows["group"] == g) / (rows["group"] == g).sum() for g in "ab"]
    counts = np.flatnonzero(np.r_[0, abs(shares[0] - shares[1])] <= 0.05)
    reviewed = np.r_[0, np.where(rows["repaid"], 80, -60).cumsum()]
    approved = np.r_[0, np.where(rows["repaid"], rows["interest"], -300).cumsum()] - reviewed
    is_feasible = np.isin(counts[:, None] - counts, range(151))
    optimum = (reviewed[counts, None] + approved[counts])[is_feasible].max() / len(DATA)
    assert 0.95 * optimum <= fo.solve(spec, DATA).objective <= optimum + 1e-9


def test_rule_prints_its_bands():
    data = pd.DataFrame({"risk": [-3, -1, 2], "low": [1, 0, 0], "middle": [0, 1, 0]})
    gain = fo.ActionPayoff({"a": "low", "b": "middle", "c": 0.5})
    rule = fo.solve(fo.Spec(fo.ScoreBands("risk", list("abc")), maximize=gain), data).rule
    assert str(rule) == "everyone: risk below -1, 'a'; from -1, 'b'; from 2, 'c'"
    assert rule.explain_decisions(pd.DataFrame({"risk": [0, 1]}))["distance"].tolist() == [1, -1]


def test_treatment_effect_needs_no_label():
    spec = fo.Spec(
        fo.ScoreBands("effect", ["skip", "treat"], uses="group"),
        maximize=fo.ActionPayoff({"treat": "effect"}),
        require=[fo.count() <= 100, fo.demographic_parity("group")],
    )
    expected = sum(
        effects.sort_values(ascending=False)
        @ np.clip(0.1 * len(effects) - np.arange(len(effects)), 0, 1)
        for _, effects in DATA.groupby("group")["effect"]
    )
    assert fo.solve(spec, DATA).objective == pytest.approx(expected / len(DATA))


def test_two_actions_match_a_classification():
    bands, classes = (
        fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=fo.equalized_odds("group")), DATA)
        for decision in (
            fo.ScoreBands("score", ["decline", "approve"], "repaid", "group"),
            fo.Classification("score", "repaid", "group"),
        )
    )
    assert bands.objective == pytest.approx(classes.objective)


def test_numeric_actions_have_a_mean():
    spec = fo.Spec(
        fo.ScoreBands("score", [9, 6, 4], uses="group"),
        maximize=fo.ActionPayoff({4: "score", 6: 0.6, 9: 0.5}),
        require=fo.mean_parity("group"),
    )
    prices = fo.solve(spec, DATA).probabilities @ np.array([9, 6, 4])
    assert np.ptp(prices.groupby(DATA["group"]).mean()) < 1e-6 < np.ptp(prices)


def test_counts_match_repeated_rows():
    spec = create_spec(PARITY, objective=-fo.cost({0: {"approve": 3}, 1: {"decline": 1}}))
    counts = DATA.value_counts(["group", "score", "repaid"]).reset_index()
    expected = fo.solve(spec, DATA).objective
    assert fo.solve(spec, counts, count="count").objective == pytest.approx(expected)


def test_label_needs_a_positive_class_only_for_rates():
    data = DATA.assign(repaid=DATA["repaid"].map({0: "bad", 1: "good"}))
    gain, rates = (
        fo.ActionPayoff({"approve": {"good": 1, "bad": -3}}),
        fo.equal_opportunity("group"),
    )
    unconstrained = fo.solve(create_spec(objective=gain), data)
    with pytest.raises(fo.DataError, match="positive="):
        fo.solve(create_spec(rates, objective=gain), data)
    solution = fo.solve(create_spec(rates, objective=gain, positive="good"), data)
    approvals = solution.probabilities["approve"][data["repaid"] == "good"]
    assert np.ptp(approvals.groupby(data["group"]).mean()) < 1e-6
    assert 0 < solution.objective <= unconstrained.objective


def test_confidence_tightens_the_capacity():
    solution = fo.solve(create_spec(), DATA, confidence=0.95)
    assert 100 < solution.probabilities["review"].sum() < 140


def test_compare_matches_solve():
    table = fo.compare(create_spec(), DATA, by="group", within=0.05)
    expected = fo.solve(create_spec(PARITY), DATA).objective
    assert table.loc["demographic parity", "objective"] == pytest.approx(expected)
    assert set(table["status"]) == {"optimal"}


def test_pickled_spec_has_the_same_optimum():
    spec = create_spec(PARITY)
    restored = pickle.loads(pickle.dumps(spec))
    assert fo.solve(restored, DATA).objective == fo.solve(spec, DATA).objective


def test_commands_match_the_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)
    (tmp_path / "spec.py").write_text(
        f"import fairopt as fo\ndecision = fo.ScoreBands('score', {ACTIONS}, 'repaid', 'group')\n"
        f"spec = fo.Spec(decision, maximize=fo.{PROFIT}, require=fo.{CAPACITY})"
    )
    for command in (
        "solve spec.py data.csv -o rule.json --report report.html",
        "decide rule.json data.csv --seed 1 --id id -o decisions.csv",
    ):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    expected = fo.solve(create_spec(), DATA).rule.decide(DATA, seed=1, id="id")
    assert pd.read_csv("decisions.csv")["decision"].tolist() == expected.tolist()
    assert "each cumulative level" in (tmp_path / "report.html").read_text()


def test_action_payoff_serves_other_decisions():
    selected, classes = (
        pd.Series(DATA["score"] > 0.7, dtype=float),
        fo.Classification("score", "repaid"),
    )
    actual, expected = (
        fo.evaluate(measure, DATA, selected, decision=classes)
        for measure in (fo.ActionPayoff({1: {1: "interest", 0: -3}}), fo.payoff("interest", -3))
    )
    assert actual == pytest.approx(expected)
    slot, gain = fo.SingleSlot({"x": "score", "y": "proxy"}), fo.ActionPayoff({"x": "proxy"})
    solution = fo.solve(fo.Spec(slot, maximize=gain), DATA)
    assert solution.probabilities["x"] @ DATA["proxy"] == pytest.approx(DATA["proxy"].sum())


@pytest.mark.parametrize("actions", ["ab", {"a", "b"}, ["a"], ["a", "A"], [1, 1.0], [1, np.nan]])
def test_invalid_actions_are_refused(actions):
    with pytest.raises(fo.SpecError, match="actions="):
        fo.ScoreBands("score", actions)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (fo.accuracy, "Use fo.cost"),
        (fo.selection_rate, r"selection_rate.of\('approve'\)"),
        (fo.ActionPayoff({"aprove": 1}), "not an action"),
        (fo.ActionPayoff({"approve": {2: 1}}), "not a label value"),
    ],
)
def test_undefined_measures_are_refused(objective, message):
    with pytest.raises(fo.SpecError, match=message):
        fo.solve(create_spec(objective=objective), DATA)
