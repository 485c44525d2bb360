"""Test the calibrated guarantee against closed forms, and on populations with known metrics."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.contrasts import build_contrasts
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.engine.binding import bind_decision, bind_spec
from fairopt.engine.generalization.contrast_errors import ContrastModel
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.spec.decision import BindOptions
from tests.support.population import (
    DECISION,
    compute_true_metrics,
    create_population,
    draw_sample,
    solve_sample,
)

PEOPLE = create_population()
PARITY = fo.demographic_parity("group", within=0.05)


def create_spec(requirement, decision=DECISION, **options):
    return fo.Spec(decision, maximize=fo.accuracy, require=[requirement], **options)


def get_note(solution, code):
    return " ".join(note for note in solution.notes if note.code == code)


def expand_counts(counts):
    return counts.loc[counts.index.repeat(counts["n"])].drop(columns="n").reset_index(drop=True)


@pytest.mark.parametrize(
    "requirement",
    [
        fo.equal_opportunity("group", within=0.1),
        fo.demographic_parity("group", ratio=0.8, favourable=1, against="overall"),
        fo.total("amount").by("group") <= 100,
        fo.precision >= 0.7,
    ],
    ids=str,
)
def test_standard_errors_equal_the_jackknife(requirement):
    generator = np.random.default_rng(0)
    rows = expand_counts(draw_sample(PEOPLE, 120, 0, weighted=True))
    rows = rows.assign(
        amount=generator.lognormal(size=120), selected=generator.random(120).round(1)
    )

    def estimate_errors(frame):
        options = BindOptions(requirement.measures, weight="w", share=len(frame) / len(rows))
        problem = bind_decision(DECISION, frame, options)
        probabilities = np.column_stack([1 - frame["selected"], frame["selected"]])
        evaluator = RuleEvaluator(problem, ActionProbabilities.from_rows(probabilities))
        return ContrastModel(problem, [requirement]).estimate_errors(evaluator, (), 0.0)

    values = [estimate_errors(rows.drop(index)).value for index in rows.index]
    expected = np.sqrt((len(rows) - 1) * np.var(values, axis=0))
    assert estimate_errors(rows).standard_error == pytest.approx(
        expected, rel=0.08
    )  # the jackknife errs upward


@pytest.mark.parametrize(
    ("requirement", "is_violated", "weighted"),
    [
        (PARITY, lambda true: true["parity"] > 0.05, True),
        (fo.precision >= 0.85, lambda true: true["precision"] < 0.85, False),
    ],
    ids=["parity", "precision"],
)
def test_violations_are_as_rare_as_promised(requirement, is_violated, weighted):
    solutions = (
        solve_sample(create_spec(requirement), PEOPLE, 3000, seed, weighted, confidence=0.95)
        for seed in range(20)
    )
    metrics = [compute_true_metrics(solution, PEOPLE) for solution in solutions]
    assert sum(map(is_violated, metrics)) <= stats.binom.ppf(0.99, 20, 0.05)
    assert min(true["accuracy"] for true in metrics) > 0.7


def test_result_names_its_guarantee():
    spec = create_spec(PARITY)
    calibrated, theorem = (
        solve_sample(spec, PEOPLE, 2000, 0, confidence=0.95, guarantee=guarantee)
        for guarantee in ("calibrated", "finite-sample")
    )
    assert "calibrated guarantee" in get_note(calibrated, "guarantee")
    assert "finite-sample guarantee" in get_note(theorem, "guarantee")
    assert calibrated.objective > calibrated.assured_objective > theorem.objective + 0.1
    divergence = create_spec(fo.jensen_shannon("group") <= 0.05)
    fallback = solve_sample(divergence, PEOPLE, 2000, 0, confidence=0.95)
    assert "finite-sample guarantee" in get_note(fallback, "guarantee")


@pytest.mark.parametrize(
    "options", [{"confidence": 0.95, "guarantee": "exact"}, {"guarantee": "finite-sample"}]
)
def test_invalid_guarantee_is_rejected(options):
    with pytest.raises(fo.SpecError, match="guarantee="):
        solve_sample(create_spec(PARITY), PEOPLE, 100, 0, **options)


def test_rule_does_not_depend_on_row_order_aggregation_or_engine():
    counts = draw_sample(PEOPLE, 12_000, 0).drop(columns="w")
    rows, spec = expand_counts(counts).sample(frac=1, random_state=0), create_spec(PARITY)
    expected = fo.solve(spec, counts, count="n", confidence=0.95).objective
    assert fo.solve(spec, rows, confidence=0.95).objective == pytest.approx(expected, abs=1e-9)
    lazy = fo.solve(spec, duckdb.from_df(rows), confidence=0.95)
    assert lazy.objective == pytest.approx(expected, abs=2e-3)
    assert lazy.requirements["value"].iloc[0] < 0.04


def test_only_a_tiny_group_gets_a_constant_rule():
    tiny = draw_sample(PEOPLE, 15, 1).assign(group=2)
    rows = pd.concat([draw_sample(PEOPLE, 8000, 0), tiny], ignore_index=True)
    solution = fo.solve(create_spec(PARITY), rows, count="n", confidence=0.95)
    probabilities = solution.probabilities[1].groupby(rows["group"]).agg(np.ptp)
    assert probabilities[2] < 0.2
    assert probabilities[[0, 1]].min() > 0.95
    assert solution.status == "feasible"


def test_hinted_slack_avoids_the_constant_rule():
    solution = solve_sample(create_spec(PARITY), PEOPLE, 300, 0, confidence=0.95)
    amount = float(get_note(solution, "constant_guarantee").split(" by ")[-1].split(",")[0])
    relaxed = create_spec(fo.demographic_parity("group", within=0.05 + amount))
    assert not get_note(
        solve_sample(relaxed, PEOPLE, 300, 0, confidence=0.95), "constant_guarantee"
    )


def test_exact_parity_gives_a_constant_rule():
    solution = solve_sample(
        create_spec(fo.demographic_parity("group")), PEOPLE, 2000, 0, confidence=0.95
    )
    assert np.ptp(solution.rule.probabilities(PEOPLE)[1]) < 1e-9


def test_limit_that_holds_only_on_a_few_rows_is_infeasible():
    with pytest.raises(fo.Infeasible, match="no rule is sure to meet 'precision"):
        solve_sample(create_spec(fo.precision >= 0.99), PEOPLE, 150, 0, confidence=0.95)


def test_looser_precision_limit_is_feasible_if_a_stricter_one_is():
    people = pd.read_csv("examples/compas_counts.csv")
    decision = fo.Classification("decile_score", "two_year_recid", uses="race")
    for limit in (0.72, 0.7):
        spec = create_spec(fo.precision >= limit, decision)
        solution = fo.solve(spec, people, count="people", confidence=0.95)
        selected = people["people"] * solution.probabilities[1]
        hit_count, count = round(selected @ people["two_year_recid"]), round(selected.sum())
        assert stats.binomtest(hit_count, count, limit, alternative="greater").pvalue < 0.05


def test_budget_keeps_most_of_the_profit():
    loans = pd.read_csv("examples/loans.csv")
    spec = fo.Spec(
        fo.Classification("score", "repaid"),
        maximize=fo.payoff(tp="interest", fp="write_off"),
        require=[fo.total("amount") <= 8_000_000],
    )
    plain, guaranteed = (fo.solve(spec, loans, confidence=level) for level in (None, 0.95))
    assert plain.objective > guaranteed.objective > 0.9 * plain.objective


LEARNER = fo.Classification(
    learner=LogisticRegression(), features=["score", "group"], label="label"
)
WIDE_PARITY = fo.demographic_parity("group", within=0.1)
SPECS = {
    "deterministic": create_spec(WIDE_PARITY, randomize=False),
    "learner": create_spec(WIDE_PARITY, LEARNER),
    "no label": create_spec(
        fo.equal_opportunity("group", within=0.1), fo.Classification("score", uses="group")
    ),
    "subgroups": create_spec(fo.subgroup_parity(fo.selection_rate, ["group", "half"], within=0.3)),
    "predictive parity": create_spec(fo.predictive_parity("group", within=0.08)),
    "limit per group": create_spec(fo.selection_rate.by("group") <= {0: 0.4}),
    "slot": fo.Spec(
        fo.SingleSlot({"job": "score", "shop": "other"}, uses="group"),
        maximize=fo.total_value,
        require=[WIDE_PARITY],
    ),
    "regression": fo.Spec(
        fo.Regression("score", "label", uses="group"),
        minimize=fo.squared_loss,
        require=[WIDE_PARITY],
    ),
}


@pytest.mark.parametrize("name", SPECS)
def test_requirement_holds_in_the_population_with_room_on_the_rows(name):
    people = PEOPLE.assign(half=PEOPLE.index // 2 % 2, other=0.5)
    solution = solve_sample(SPECS[name], people, 8000, 0, confidence=0.99)
    assert "calibrated guarantee" in get_note(solution, "guarantee")
    assert not get_note(solution, "constant_guarantee")
    assert solution.check(people.assign(n=people["share"] * 8000))["holds"].all()
    assert (solution.requirements["value"] < solution.requirements["limit"] - 0.005).all()


@pytest.mark.parametrize("guarantee", ["calibrated", "finite-sample"])
@pytest.mark.parametrize("randomize", [True, False])
def test_timeout_before_the_first_rule_returns_a_constant_rule(guarantee, randomize):
    options = {"confidence": 0.95, "guarantee": guarantee, "time_limit": 1e-9}
    solution = solve_sample(create_spec(PARITY, randomize=randomize), PEOPLE, 2000, 0, **options)
    assert solution.status == "feasible"
    assert {"time_limit", "guarantee", "constant_rule"} <= {note.code for note in solution.notes}
    assert solution.requirements["value"].max() == pytest.approx(0, abs=1e-9)
    with pytest.raises(fo.TimeLimit):
        solve_sample(create_spec(fo.precision >= 0.8), PEOPLE, 2000, 0, **options)


def create_grouped_rows(group_count):
    index = np.arange(6 * group_count)
    return pd.DataFrame({"group": index // 6, "score": index % 6, "label": index % 6 > 2})


def test_tightened_parity_has_linearly_many_nonzeros():
    spec, group_count = create_spec(PARITY), 200
    problem, context = bind_spec(
        spec, create_grouped_rows(group_count), Backend(Deadline()), BindOptions()
    )
    contrasts = build_contrasts(Compiler(problem, context, {}, True), PARITY)
    assert len(contrasts.value.get_triplets()[0]) <= 4 * group_count


def test_parity_above_the_group_limit_gets_the_finite_sample_guarantee():
    rows, spec = create_grouped_rows(2001), create_spec(PARITY, fo.Classification("score", "label"))
    solution = fo.solve(spec, rows, confidence=0.95)
    assert "finite-sample" in get_note(solution, "guarantee")
    assert solution.rule.check_requirements(rows)["verdict"].tolist() == ["holds"]
