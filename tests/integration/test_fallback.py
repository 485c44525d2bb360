"""A search over rules that times out without an incumbent returns the best constant rule."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.solvers.deadline import Deadline

_rng = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"group": _rng.integers(3, size=300), "score": _rng.random(300)})
PEOPLE["score"] = (PEOPLE["score"] + PEOPLE["group"] / 4) / 1.5
PEOPLE["label"] = (_rng.random(300) < PEOPLE["score"]).astype(int)
PEOPLE[["a", "b", "c"]] = _rng.dirichlet([1, 2, 3], 300)
PEOPLE["class"] = _rng.choice(["a", "b", "c"], 300)
PEOPLE["is_eligible"] = PEOPLE["score"] > 0.3

THRESHOLDS = fo.Classification("score", "label", "group")
PARITY = fo.demographic_parity("group")
COLUMNS = {name: name for name in "abc"}
LEARNER = fo.Classification(label="label", learner=LogisticRegression(), features=["score", "a"])
SPECS = {
    "thresholds": fo.Spec(THRESHOLDS, maximize=fo.accuracy, require=[PARITY]),
    "budget": fo.Spec(
        THRESHOLDS, maximize=fo.accuracy, require=[PARITY, fo.selection_rate.between(0.2, 0.3)]
    ),
    "single thresholds": fo.Spec(
        THRESHOLDS, maximize=fo.accuracy, require=[PARITY], randomize=False
    ),
    "ratio": fo.Spec(
        THRESHOLDS, maximize=fo.accuracy, require=[fo.predictive_parity("group", within=0.5)]
    ),
    "divergence": fo.Spec(
        THRESHOLDS, maximize=fo.accuracy, require=[fo.kl_divergence("group") <= 0.01]
    ),
    "individual": fo.Spec(
        fo.Classification("score", "label"),
        maximize=fo.accuracy,
        require=[fo.individual_fairness(["score"])],
    ),
    "classes": fo.Spec(
        fo.Classification(COLUMNS, "class", "group"), maximize=fo.accuracy, require=[PARITY]
    ),
    "slot": fo.Spec(
        fo.SingleSlot(COLUMNS, uses="group"), maximize=fo.total_value, require=[PARITY]
    ),
    "regression": fo.Spec(
        fo.Regression("score", "a", uses="group"), minimize=fo.squared_loss, require=[PARITY]
    ),
    "learner": fo.Spec(LEARNER, maximize=fo.accuracy, require=[PARITY]),
}


@pytest.fixture
def clock(monkeypatch):
    """Freeze the clock at `clock[0]`, so that a grace period never expires."""
    now = [0.0]
    monkeypatch.setattr(Deadline, "get_time", staticmethod(lambda: now[0]))
    return now


@pytest.mark.parametrize("name", SPECS)
def test_timeout_returns_a_feasible_constant_rule(name, clock, tmp_path):
    solution = fo.solve(SPECS[name], PEOPLE, time_limit=0)
    assert (solution.status, solution.bound) == ("feasible", None)
    assert solution.check(PEOPLE)["holds"].all()
    assert "time limit of 0 s" in str(solution)
    assert "The best rule found is a constant" in str(solution)
    solution.rule.save(tmp_path / "rule.json")
    probabilities = fo.load(tmp_path / "rule.json").probabilities(PEOPLE)
    assert np.ptp(probabilities.to_numpy(), axis=0).max() == 0
    if name in ("budget", "classes", "slot", "regression", "learner"):
        fo.write_report(solution, tmp_path / "report.html")
        assert "constant" in (tmp_path / "report.html").read_text()


def test_constant_rule_has_the_best_objective_among_constants(clock):
    solution = fo.solve(SPECS["thresholds"], PEOPLE, time_limit=0)
    assert solution.objective == pytest.approx(PEOPLE["label"].value_counts(normalize=True).max())


def test_constant_rule_excludes_tasks_with_eligibility_limits(clock):
    decision = fo.SingleSlot(COLUMNS, uses="group", eligible={"c": "is_eligible"})
    spec = fo.Spec(decision, maximize=fo.total_value, require=[PARITY])
    assert (fo.solve(spec, PEOPLE, time_limit=0).rule.decide(PEOPLE) == "b").all()


@pytest.mark.parametrize("fit_seconds", [6, 20])
def test_learner_starts_no_fit_that_would_exceed_the_time_limit(fit_seconds, clock, monkeypatch):
    fit = LogisticRegression.fit

    def fit_slowly(self, features, labels, sample_weight=None):
        clock[0] += fit_seconds
        return fit(self, features, labels, sample_weight)

    monkeypatch.setattr(LogisticRegression, "fit", fit_slowly)
    require = [fo.demographic_parity("group", within=0.4)]
    solution = fo.solve(
        fo.Spec(LEARNER, maximize=fo.accuracy, require=require), PEOPLE, time_limit=10
    )
    assert clock[0] == fit_seconds
    assert "time limit" in str(solution)
    assert "is a constant" not in str(solution)
