"""Test the finite-sample guarantee on populations whose true metrics are known."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import rel_entr
from sklearn.linear_model import LinearRegression, LogisticRegression

import fairopt as fo
from tests.support.population import (
    DECISION,
    compute_true_metrics,
    create_population,
    draw_sample,
    solve_sample,
)

PEOPLE = create_population()
FINITE_SAMPLE = {"confidence": 0.95, "guarantee": "finite-sample"}


def create_spec(*require, decision=DECISION):
    return fo.Spec(decision, maximize=fo.accuracy, require=list(require))


CASES = {
    "parity": (create_spec(fo.demographic_parity(by="group", within=0.12)), 0.12),
    "odds": (create_spec(fo.equalized_odds(by="group", within=0.17)), 0.17),
    "loss": (
        fo.Spec(DECISION, maximize=fo.selection_rate, require=fo.bounded_group_loss("group", 0.3)),
        0.3,
    ),
}


def join_notes(solution):
    return " ".join(solution.notes)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("figure", CASES)
def test_guarantee_holds_in_the_population(figure, weighted):
    (spec, limit), rows = CASES[figure], 30_000 if weighted else 6_000
    broken = 0
    for seed in range(200):
        solution = solve_sample(spec, PEOPLE, rows, seed, weighted, **FINITE_SAMPLE)
        true = compute_true_metrics(solution, PEOPLE)
        assert "constant" not in join_notes(solution)
        broken += true[figure] > limit or true[str(spec.objective)] < solution.assured_objective
    assert broken <= 10


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("figure", CASES)
def test_solve_without_confidence_often_violates_its_limit_in_the_population(figure, weighted):
    spec, limit = CASES[figure]
    baseline = [solve_sample(spec, PEOPLE, 6000, s, weighted) for s in range(20)]
    assert baseline[0].assured_objective is None
    assert sum(compute_true_metrics(solution, PEOPLE)[figure] > limit for solution in baseline) >= 5


def test_rate_margin_equals_the_dkw_bound():
    drawn = draw_sample(PEOPLE, 6000, 0)
    spec = create_spec(fo.selection_rate.where(group=0) <= 0.3)
    solution = fo.solve(spec, drawn, count="n", **FINITE_SAMPLE)
    risk, people = 0.9 * 0.05 / 2, drawn.query("group == 0")["n"].sum()
    margin = np.sqrt(np.log(2 / risk) / (2 * people))
    assert solution.requirements["value"].iloc[0] == pytest.approx(0.3 - margin)
    margin = (2 * np.sqrt(2) + np.sqrt(np.log(2 / risk) / 2)) / np.sqrt(6000)
    assert solution.assured_objective == pytest.approx(solution.objective - margin)


def test_slack_with_confidence_is_more_accurate_than_exact_parity():
    for seed in range(5):
        robust_solution, exact = (
            solve_sample(
                create_spec(fo.demographic_parity("group", within=within)),
                PEOPLE,
                20_000,
                seed,
                **options,
            )
            for within, options in [(0.05, FINITE_SAMPLE), (0, {})]
        )
        assert robust_solution.objective > exact.objective
        assert (
            compute_true_metrics(robust_solution, PEOPLE)["accuracy"]
            > compute_true_metrics(exact, PEOPLE)["accuracy"]
        )


@pytest.mark.parametrize("definition", [fo.demographic_parity, fo.equalized_odds])
def test_hint_for_a_constant_rule_is_effective(definition):
    def solve_with_confidence(within, drawn):
        spec = create_spec(definition(by="group", within=within))
        return fo.solve(spec, drawn, count="n", **FINITE_SAMPLE)

    drawn = draw_sample(PEOPLE, 1000, 0)
    advice = join_notes(solve_with_confidence(0.05, drawn))
    assert "Only a constant rule" in advice
    slack = float(re.search(r"a slack of ([\d.]+)", advice)[1])
    assert solve_with_confidence(slack, drawn).objective > 0.7
    assert "Only a constant rule" in join_notes(solve_with_confidence(0.97 * slack, drawn))

    lacking = re.findall(r"([\d,]+) more rows of group = (\d)", advice)
    more = pd.Series({int(group): int(rows.replace(",", "")) for rows, group in lacking})
    growth = drawn["group"].map(1 + more / drawn.groupby("group")["n"].sum())
    assert solve_with_confidence(0.05, drawn.assign(n=np.ceil(drawn["n"] * growth))).objective > 0.7
    fewer = drawn.assign(n=np.floor(0.95 * drawn["n"] * growth))
    assert "Only a constant rule" in join_notes(solve_with_confidence(0.05, fewer))


def test_unattainable_limit_reports_an_attainable_one():
    def solve_with_confidence(at_most):
        spec = create_spec(fo.bounded_group_loss("group", at_most))
        return solve_sample(spec, PEOPLE, 3000, 0, **FINITE_SAMPLE)

    with pytest.raises(fo.Infeasible, match="looser by") as failure:
        solve_with_confidence(0.2)
    limit = 0.2 + float(re.search(r"looser by ([\d.]+)", str(failure.value))[1])
    assert compute_true_metrics(solve_with_confidence(limit), PEOPLE)["loss"] <= limit


def test_ratios_and_divergences_hold_in_the_population():
    def compute_population_metrics(requirement):
        solution = solve_sample(create_spec(requirement), PEOPLE, 20_000, 0, **FINITE_SAMPLE)
        assert solution.objective > 0.65
        return compute_true_metrics(solution, PEOPLE)

    assert compute_population_metrics(fo.demographic_parity("group", ratio=0.8))["ratio"] >= 0.8
    assert compute_population_metrics(fo.precision >= 0.8)["precision"] >= 0.8
    assert compute_population_metrics(fo.total_variation("group") <= 0.08)["parity"] <= 0.08
    for divergence in (fo.kl_divergence, fo.mutual_information):
        rates = compute_population_metrics(divergence("group") <= 0.01)["rates"]
        one, other = np.column_stack([rates, 1 - rates])
        assert max(rel_entr(one, other).sum(), rel_entr(other, one).sum()) <= 0.01


def test_empty_selection_does_not_satisfy_a_precision_bound():
    with pytest.raises(fo.Infeasible):
        solve_sample(create_spec(fo.precision >= 0.9), PEOPLE, 200, 0, **FINITE_SAMPLE)


def test_group_with_one_observed_label_has_a_positive_error_margin():
    few = pd.DataFrame({"group": 2, "score": [0.1] * 3, "label": 0, "n": 1, "w": 1.0})
    spec = create_spec(
        fo.error_rate.where(group=2) <= 0.1, decision=fo.Classification("score", "label")
    )
    with pytest.raises(fo.Infeasible):
        fo.solve(spec, pd.concat([draw_sample(PEOPLE, 500, 0), few]), count="n", **FINITE_SAMPLE)


def test_price_rule_keeps_parity_and_a_budget_in_the_population():
    people = PEOPLE.assign(job=PEOPLE["score"], shoes=0.4)
    spec = fo.Spec(
        fo.SingleSlot({"job": "job", "shoes": "shoes"}, uses=["group"]),
        maximize=fo.total_value,
        require=[fo.demographic_parity(by="group", within=0.1), fo.count("job") <= 4000],
    )
    solution = solve_sample(spec, people, 12_000, 0, **FINITE_SAMPLE)
    given = solution.rule.probabilities(people).mul(people["share"], axis=0)
    shares = people.groupby("group")["share"].sum()
    rates = given.groupby(people["group"]).sum().div(shares, axis=0)
    assert (rates.max() - rates.min())[["job", "shoes"]].max() <= 0.1
    assert 3000 < 12_000 * given["job"].sum() <= 4000
    value = 12_000 * (given["job"] @ people["job"] + given["shoes"].sum() * 0.4)
    assert value >= solution.assured_objective > 12_000 * 0.4
    assert solution.holdout.sum() == 6000
    assert len(solution.probabilities) == len(solution.holdout)


def test_several_classes_keep_parity():
    people = PEOPLE.assign(rest=1 - PEOPLE["score"])
    decision = fo.Classification({0: "rest", 1: "score"}, "label", uses=["group"])
    spec = create_spec(fo.demographic_parity(by="group", within=0.1), decision=decision)
    solution = solve_sample(spec, people, 12_000, 0, **FINITE_SAMPLE)
    true = compute_true_metrics(solution, people)
    assert true["parity"] <= 0.1
    assert true["accuracy"] >= solution.assured_objective > 0.65


def test_learner_keeps_parity():
    learned = fo.Classification(
        label="label", learner=LogisticRegression(), features=["score", "group"]
    )
    spec = create_spec(fo.demographic_parity(by="group", within=0.12), decision=learned)
    solution = solve_sample(spec, PEOPLE, 8000, 0, **FINITE_SAMPLE)
    true = compute_true_metrics(solution, PEOPLE)
    assert true["parity"] <= 0.12
    assert true["accuracy"] >= solution.assured_objective > 0.65


@pytest.mark.parametrize("loss", [fo.squared_loss, fo.absolute_loss])
@pytest.mark.parametrize(
    "source",
    [
        {"prediction": "score", "uses": ["group"]},
        {"learner": LinearRegression(), "features": ["score", "group"]},
    ],
)
def test_regression_keeps_parity_at_every_threshold(source, loss):
    decision = fo.Regression(label="label", grid=5, **source)
    spec = fo.Spec(decision, minimize=loss, require=fo.demographic_parity("group", within=0.14))
    solution = solve_sample(spec, PEOPLE, 8000, 0, **FINITE_SAMPLE)
    given = solution.rule.probabilities(PEOPLE).mul(PEOPLE["share"], axis=0)
    below = given.groupby(PEOPLE["group"]).sum().cumsum(axis=1).to_numpy()
    assert np.ptp(below / below[:, -1:], axis=0).max() <= 0.14
    distance = np.abs(given.columns.to_numpy(float) - PEOPLE[["label"]].to_numpy())
    true = (given.to_numpy() * distance ** (2 if loss is fo.squared_loss else 1)).sum()
    assert true <= solution.assured_objective < 0.35
    assert "within the range seen" in join_notes(solution)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (create_spec(fo.predictive_parity("group", within=0.1)), "no bound"),
        (create_spec(fo.subgroup_parity(fo.selection_rate, ["group"], within=0.1)), "no bound"),
        (
            create_spec(fo.equal_opportunity("group"), decision=fo.Classification("score")),
            "observed labels",
        ),
        (fo.Spec(fo.Division(), maximize=fo.total_value), "no population"),
    ],
)
def test_measure_without_an_error_bound_is_rejected(spec, message):
    with pytest.raises(fo.SpecError, match=message):
        fo.solve(spec, PEOPLE, **FINITE_SAMPLE)


def test_data_that_cannot_support_a_guarantee_are_rejected():
    spec = create_spec(fo.equal_opportunity("group", within=0.3))
    drawn = draw_sample(create_population(3), 3000, 0)
    with pytest.raises(fo.SpecError, match="group = 2, which has nobody"):
        fo.solve(spec, drawn.query("group < 2 or label == 0"), count="n", **FINITE_SAMPLE)
    with pytest.raises(fo.DataError, match="fractions"):
        fo.solve(spec, drawn.assign(n=drawn["n"] + 0.5), count="n", **FINITE_SAMPLE)
    with pytest.raises(fo.SpecError, match="probability"):
        fo.solve(spec, drawn, count="n", confidence=95)
    slot = fo.Spec(
        fo.SingleSlot({"job": "score"}, uses=["group"]),
        maximize=fo.total_value,
        require=fo.demographic_parity("group", within=0.3),
    )
    single_person = pd.concat([PEOPLE, PEOPLE.head(1).assign(group=2)], ignore_index=True)
    with pytest.raises(fo.SpecError, match="group = 2 is in only one half"):
        fo.solve(slot, single_person, **FINITE_SAMPLE)
