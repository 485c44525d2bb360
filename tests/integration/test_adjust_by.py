"""Rules that threshold the score plus a linear function of numeric columns."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import expit, softmax

import fairopt as fo
from fairopt.api.loading import decode_policy
from fairopt.families.scorecards.rule import ScorecardRule

CLASSES = {name: f"p_{name}" for name in "abc"}
PARITY = fo.demographic_parity("group", within=0.03)
BINARY = fo.Classification("score", "label", adjust_by="p_group")
MULTICLASS = fo.Classification(CLASSES, "class", adjust_by="p_group")
SLOT = fo.SingleSlot({"a": "p_a", "b": "p_b"}, eligible={"a": "adult"}, adjust_by="p_group")
both_modes = pytest.mark.parametrize("randomize", [True, False])


@cache
def generate_people(row_count=1500, seed=0):
    """`score`, `p_group` and the class probabilities are calibrated."""
    rng = np.random.default_rng(seed)
    p_group = expit(2.5 * rng.normal(size=row_count))
    score = expit(1.5 * rng.normal(size=row_count) + 2 * p_group - 1.3)
    logits = rng.normal(size=(row_count, 3)) + np.outer(p_group, [1.5, 0, -1])
    probabilities = softmax(logits, axis=1)
    classes = (probabilities.cumsum(axis=1) < rng.random((row_count, 1))).sum(axis=1)
    return pd.DataFrame(
        {
            "group": (rng.random(row_count) < p_group).astype(int),
            "p_group": p_group,
            "score": score,
            "label": (rng.random(row_count) < score).astype(int),
            "class": np.take(list(CLASSES), classes),
            "region": rng.choice(["north", "south"], row_count),
            "adult": rng.random(row_count) < 0.8,
            "cost": rng.uniform(1, 9, row_count),
            "copies": rng.integers(1, 4, row_count),
            **dict(zip(CLASSES.values(), probabilities.T, strict=True)),
        }
    )


def solve_spec(decision, *require, randomize=True, objective=None, data=None, **options):
    if objective is None:
        objective = fo.total_value if isinstance(decision, fo.SingleSlot) else fo.accuracy
    spec = fo.Spec(decision, maximize=objective, require=require, randomize=randomize)
    return fo.solve(spec, generate_people() if data is None else data, **options)


def compute_parity_gap(rule, people):
    probabilities = rule.probabilities(people[rule.reads.names]).drop(
        columns="none", errors="ignore"
    )
    return probabilities.groupby(people["group"]).mean().diff().abs().max().max()


def compute_best_expected_value(values, p_group, within):
    """Solve the LP over all rules, with parity in the groups that `p_group` predicts."""
    row_count, action_count = values.shape
    contrast = p_group / p_group.sum() - (1 - p_group) / (1 - p_group).sum()
    gaps = np.kron(contrast, np.eye(action_count))
    result = linprog(
        -values.ravel(),
        np.vstack([gaps, -gaps]),
        np.full(2 * action_count, within),
        np.kron(np.eye(row_count), np.ones(action_count)),
        np.ones(row_count),
    )
    return -result.fun / row_count


@both_modes
@pytest.mark.parametrize("decision", [BINARY, MULTICLASS, SLOT], ids=["binary", "classes", "slot"])
def test_rule_meets_parity_without_reading_the_group(decision, randomize, tmp_path):
    people, solution = generate_people(), solve_spec(decision, PARITY, randomize=randomize)
    rule = solution.rule
    assert "p_group" in rule.reads.names
    assert "group" not in rule.reads.names
    assert compute_parity_gap(rule, people) <= 0.03 + 1e-9
    assert solution.status == "feasible"
    assert solution.bound > solution.objective
    assert randomize or rule.is_deterministic
    rule.save(tmp_path / "rule.json")
    for restored in (fo.load(tmp_path / "rule.json"), pickle.loads(pickle.dumps(rule))):
        pd.testing.assert_frame_equal(restored.probabilities(people), rule.probabilities(people))
        assert repr(restored) == repr(rule)


@both_modes
@pytest.mark.parametrize("is_multiclass", [False, True])
def test_objective_is_near_the_linear_program_over_all_rules(is_multiclass, randomize):
    # Each person appears in both groups, so `p_group` is exact and the LP's optimum is linear.
    base = generate_people(300)
    people = pd.concat(
        [base.assign(group=1, w=base["p_group"]), base.assign(group=0, w=1 - base["p_group"])]
    )
    values = np.column_stack([1 - base["score"], base["score"]])
    if is_multiclass:
        values = base[list(CLASSES.values())].to_numpy()
    optimum = compute_best_expected_value(values, base["p_group"].to_numpy(), 0.03)
    decision = fo.Classification(CLASSES if is_multiclass else "score", adjust_by="p_group")
    solution = solve_spec(decision, PARITY, randomize=randomize, data=people, weight="w")
    assert optimum - (3e-4 if randomize else 2e-3) <= solution.objective <= optimum + 1e-9
    assert optimum - 1e-9 <= solution.bound <= optimum + 1e-3


@both_modes
@pytest.mark.parametrize("seed", range(3))
def test_rule_is_never_worse_than_the_score_alone(seed, randomize):
    people = generate_people(40 * (seed + 1), seed).round(1).assign(noise=lambda t: t["cost"])
    require = fo.equalized_odds("group", within=0.1 * seed)
    plain, adjusted = (
        solve_spec(
            fo.Classification("score", "label", adjust_by=columns),
            require,
            randomize=randomize,
            data=people,
        )
        for columns in ([], ["noise"])
    )
    assert adjusted.bound >= adjusted.objective >= plain.objective - 1e-9


def test_randomizing_is_never_worse():
    require = fo.equal_opportunity("group", within=0.05)
    mixed, single = (solve_spec(MULTICLASS, require, randomize=flag) for flag in (True, False))
    assert mixed.objective >= single.objective - 1e-9


def test_printed_scorecard_is_the_rule():
    people, rule = generate_people(), solve_spec(BINARY, PARITY, randomize=False).rule
    title, formula, threshold = repr(rule).splitlines()
    points = people.eval(formula.removeprefix("  points = ").replace(" x ", " * "))
    expected = points >= float(threshold.removeprefix("  everyone: select at ").split()[0])
    assert title == "Scorecard:"
    assert rule.decide(people.drop(columns="group")).tolist() == expected.tolist()


@both_modes
def test_uses_counts_ratios_and_budgets_combine(randomize):
    people = generate_people()
    solution = solve_spec(
        fo.Classification("score", "label", uses="region", adjust_by=["p_group", "cost"]),
        fo.demographic_parity("group", ratio=0.9),
        fo.demographic_parity("region", within=0.02),
        fo.total("cost") <= 4000,
        randomize=randomize,
        count="copies",
    )
    selected = solution.rule.probabilities(people)[1] * people["copies"]
    rates = selected.groupby(people["group"]).sum() / people.groupby("group")["copies"].sum()
    assert rates.min() / rates.max() >= 0.9 - 1e-9
    assert 3800 < selected @ people["cost"] <= 4000 + 1e-6


@both_modes
def test_predictive_parity_holds(randomize):
    people = generate_people(400)
    require = fo.predictive_parity("group", within=0.02)
    rule = solve_spec(BINARY, require, randomize=randomize, data=people).rule
    selected = rule.probabilities(people)[1]
    sums = pd.DataFrame({"all": selected, "true": selected * people["label"]})
    sums = sums.groupby(people["group"]).sum()
    assert np.ptp(sums["true"] / sums["all"]) <= 0.02 + 1e-7


def test_constant_collinear_and_rescaled_columns_change_little():
    people = generate_people().assign(
        one=1, complement=lambda t: 1 - t["p_group"], seconds=lambda t: 1.7e9 + 1e4 * t["p_group"]
    )
    expected = solve_spec(BINARY, PARITY).objective
    for columns in (["one", "p_group", "complement"], ["seconds"]):
        decision = fo.Classification("score", "label", adjust_by=columns)
        solution = solve_spec(decision, PARITY, data=people)
        assert solution.objective == pytest.approx(expected, abs=4e-3)
        assert "one" not in solution.rule.reads.names
        assert ("constant_adjustment" in [n.code for n in solution.notes]) == ("one" in columns)


def test_status_is_optimal_only_with_a_proof():
    assert solve_spec(fo.Classification("score", adjust_by="p_group")).status == "optimal"
    aware = fo.SingleSlot({"a": "p_a", "b": "p_b"}, uses="group", adjust_by="p_group")
    assert solve_spec(aware, PARITY).status == "optimal"
    with pytest.raises(fo.Infeasible):
        solve_spec(BINARY, fo.selection_rate >= 0.6, fo.selection_rate <= 0.4)
    with pytest.raises(fo.SolverError, match="though one may exist"):
        solve_spec(BINARY, fo.accuracy >= 0.95)


def test_group_column_is_refused_and_its_copy_is_reported():
    with pytest.raises(fo.SpecError, match=r"would read the group.*uses=\['group'\]"):
        solve_spec(fo.Classification("score", "label", adjust_by="group"), PARITY)
    people = generate_people().assign(p_group=lambda t: 3.0 * t["group"])
    notes = solve_spec(BINARY, PARITY, data=people).notes
    assert "adjustment_reveals_group" in [note.code for note in notes]


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "missing"), (np.inf, "infinite"), ("high", "not a number")]
)
def test_invalid_values_are_refused(value, message):
    people = generate_people().astype({"p_group": object})
    people.loc[7, "p_group"] = value
    with pytest.raises(fo.DataError, match=f"'p_group'.*{message}"):
        solve_spec(BINARY, PARITY, data=people)


def test_unsupported_combinations_are_refused():
    for column, message in {"label": "not known", "score": "already reads"}.items():
        with pytest.raises(fo.SpecError, match=message):
            fo.Classification("score", "label", adjust_by=column)
    with pytest.raises(fo.SpecError, match="individual fairness"):
        solve_spec(BINARY, fo.individual_fairness(["cost"], scale=2))
    with pytest.raises(fo.SpecError, match="HiGHS only"):
        solve_spec(BINARY, solver="cp-sat")


@pytest.mark.parametrize(
    ("field", "value"), [("weights", [[1.0]]), ("thresholds", []), ("probabilities", [0.5])]
)
def test_damaged_file_is_refused(field, value, tmp_path):
    path = tmp_path / "rule.json"
    solve_spec(BINARY, PARITY, randomize=False).save(path)
    record = json.loads(path.read_text())["rule"]
    record["scorecards"][0][field] = value
    with pytest.raises(ValueError, match=r"wrong length|sum to 1"):
        decode_policy(record)


def test_compare_shows_the_three_rule_classes():
    spec = fo.Spec(fo.Classification("score", "label", uses="group"), maximize=fo.accuracy)
    table = fo.compare(spec, generate_people(), {"parity": PARITY}, adjust_by="p_group")
    row = table.loc["parity"]
    assert row["objective"] == pytest.approx(solve_spec(BINARY, PARITY).objective, abs=1e-3)
    assert row["objective (score and group)"] == pytest.approx(
        solve_spec(spec.decision, PARITY).objective
    )
    assert row["objective (score only)"] < row["objective"] - 0.05
    assert len(table.rule_classes) == 3


def test_exact_parity_on_a_weak_score_keeps_the_mixture():
    # The mixture leads the constant rule by less than three standard errors.
    people = generate_people(300).copy()
    people["label"] |= np.random.default_rng(0).random(300) < 0.3
    solution = solve_spec(BINARY, fo.demographic_parity("group"), data=people)
    assert solution.objective > people["label"].mean() + 0.05
    assert isinstance(solution.rule, ScorecardRule)


def test_constant_deterministic_rule_suggests_a_tolerance():
    # The two group sizes are coprime, so only the constant rules have equal rates.
    people = generate_people().groupby("group").head(101).iloc[:-1]
    solution = solve_spec(BINARY, fo.demographic_parity("group"), randomize=False, data=people)
    (note,) = (note for note in solution.notes if note.code == "exact_parity")
    assert "within=0.02" in note
