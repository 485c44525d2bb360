"""`allow_missing`: a row is left out of just the measures that read a column that it lacks."""

import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LinearRegression, LogisticRegression

import fairopt as fo
from fairopt.cli.main import main
from fairopt.sklearn import FairClassifier

ALLOWED = ["race", "repaid", "amount"]


@pytest.fixture(scope="module")
def data():
    rng, row_count = np.random.default_rng(0), 900
    race = rng.choice(["black", "white"], row_count)
    score = (rng.beta(3, 3, row_count) * 0.8 + 0.2 * (race == "white")).round(2)
    frame = pd.DataFrame(
        {
            "id": np.arange(row_count),
            "race": race,
            "region": rng.choice(["north", "south"], row_count),
            "score": score,
            "repaid": 1 * (rng.random(row_count) < score),
            "amount": rng.integers(1, 9, row_count),
            "weight": rng.integers(1, 4, row_count),
        }
    )
    return frame.assign(**{c: frame[c].mask(rng.random(row_count) < 0.2) for c in ALLOWED})


def create_spec(*require, uses="race", maximize=fo.accuracy):
    return fo.Spec(fo.Classification("score", "repaid", uses), maximize=maximize, require=require)


def compute_selection_rates(data, selected):
    return selected.groupby(data["race"]).mean()


def test_deleting_unlabelled_rows_certifies_a_false_ratio():
    # Only past approvals have an outcome, and past rejections fell mostly on one group.
    counts = [("a", 0.9, 1, 49), ("a", 0.6, 0, 1), ("a", 0.2, None, 50)]
    counts += [("b", 0.9, 1, 80), ("b", 0.2, None, 20), ("b", 0.7, 0, 0)]
    table = pd.DataFrame(counts, columns=["race", "score", "repaid", "n"])
    applicants = table.loc[table.index.repeat(table["n"])].reset_index(drop=True)
    spec = create_spec(fo.demographic_parity("race", ratio=0.8))
    with pytest.raises(fo.DataError, match=r"allow_missing=\['repaid'\]") as error:
        fo.solve(spec, applicants)
    assert "drop" not in str(error.value)

    def compute_ratio(solution):
        rates = compute_selection_rates(applicants, solution.rule.probabilities(applicants)[1])
        return rates.min() / rates.max()

    labelled_only = fo.solve(spec, applicants.dropna())
    assert labelled_only.requirements["value"].item() == pytest.approx(0.98)
    assert compute_ratio(labelled_only) < 0.62
    solution = fo.solve(spec, applicants, allow_missing="repaid")
    assert compute_ratio(solution) == pytest.approx(solution.requirements["value"].item())
    assert compute_ratio(solution) >= 0.8 - 1e-9
    assert solution.missing_counts == solution.rule.about["missing_counts"] == {"repaid": 70}
    assert "'repaid' for 70 of 200" in str(solution)


@pytest.mark.parametrize(
    ("measure", "columns"),
    [
        (fo.selection_rate, []),
        (fo.accuracy, ["repaid"]),
        (fo.precision.by("race"), ["repaid", "race"]),
        (fo.false_positive_rate.by("race", "region"), ["repaid", "race"]),
        (fo.payoff(tp="amount", fp=-4), ["repaid", "amount"]),
        (fo.total("amount").by("race").gap(), ["amount", "race"]),
        (fo.selection_rate.where(race="black"), ["race"]),
        (fo.mutual_information("race"), ["race"]),
        (fo.ChangeCount("repaid"), ["repaid"]),
    ],
    ids=str,
)
def test_measure_equals_its_value_on_complete_rows(data, measure, columns):
    decision, complete = fo.Classification("score", "repaid"), data.dropna(subset=columns)
    actual = fo.evaluate(measure, data, data["score"], decision=decision, allow_missing=ALLOWED)
    expected = fo.evaluate(measure, complete, complete["score"], decision=decision)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    "requirement",
    [
        fo.demographic_parity("race", against="overall", within=0.01),
        fo.demographic_parity("region", given="race", within=0.01),
        fo.subgroup_parity(fo.selection_rate, ["race", "region"], within=0.01),
    ],
    ids=str,
)
def test_unknown_group_is_in_no_comparison(data, requirement):
    complete = data.dropna(subset="race")
    actual = fo.check(requirement, data, data["score"], allow_missing="race").iloc[0]
    assert actual["value"] == pytest.approx(
        fo.check(requirement, complete, complete["score"])["value"].item()
    )
    assert (actual["missing"], actual["not_covered"]) == (len(data) - len(complete), "")
    solution = fo.solve(create_spec(requirement), data, allow_missing=ALLOWED)
    assert fo.check(requirement, complete, solution.rule.probabilities(complete))["holds"].all()


def test_rows_outside_a_filter_need_no_value(data):
    north = data["region"] == "north"
    partial = data[~north | data.notna().all(axis=1)]
    measure = fo.payoff(tp="amount", fp=-4)
    spec = create_spec(
        fo.parity(fo.true_positive_rate.where(region="north"), "race", within=0.02),
        uses=(),
        maximize=measure.where(region="north"),
    )
    expected = fo.solve(spec, partial[partial["region"] == "north"]).objective
    assert fo.solve(spec, partial).objective == pytest.approx(expected)
    with pytest.raises(fo.DataError, match="allow_missing"):
        fo.solve(spec, data)


def test_weights_counts_and_lazy_tables_agree(data):
    spec = create_spec(
        fo.equalized_odds("race", within=0.02), maximize=fo.payoff(tp="amount", fp=-4)
    )
    expected = fo.solve(spec, data.loc[data.index.repeat(data["weight"])], allow_missing=ALLOWED)
    table = pl.from_pandas(data)
    for source in (data, table.lazy(), duckdb.from_arrow(table.to_arrow())):
        solution = fo.solve(spec, source, count="weight", allow_missing=ALLOWED)
        assert solution.objective == pytest.approx(expected.objective)
        assert solution.missing_counts == expected.missing_counts
        assert solution.check(source)["holds"].all()
    weighted = fo.solve(spec, data, weight="weight", allow_missing=ALLOWED)
    assert weighted.objective == pytest.approx(expected.objective)


@pytest.mark.parametrize("guarantee", ["calibrated", "finite-sample"])
def test_confidence_tightens_the_limit(data, guarantee):
    spec = create_spec(fo.true_positive_rate.by("race").gap() <= 0.15)
    solution = fo.solve(spec, data, confidence=0.9, guarantee=guarantee, allow_missing=ALLOWED)
    assert solution.requirements["value"].item() < 0.1
    assert solution.assured_objective < solution.objective


@pytest.mark.parametrize("codes", [{"black": "black", "white": "white"}, {"black": 1, "white": 2}])
def test_missing_group_has_its_own_cell(data, codes, tmp_path):
    data = data.assign(race=data["race"].map(codes))
    solution = fo.solve(create_spec(fo.demographic_parity("race")), data, allow_missing=ALLOWED)
    solution.save(tmp_path / "rule.json")
    rule = fo.load(tmp_path / "rule.json")
    pd.testing.assert_frame_equal(rule.probabilities(data), solution.probabilities)
    decisions = rule.decide(data, seed=1, id="id").tolist()
    connection = duckdb.connect()
    connection.register("people", data)
    assert connection.sql(rule.to_sql("people", 1, "id")).df()["decision"].tolist() == decisions
    assert pickle.loads(pickle.dumps(solution)).check(data)["holds"].all()
    fo.write_report(solution, tmp_path / "report.html")
    assert "Values are missing" in (tmp_path / "report.html").read_text()


def test_rule_without_a_missing_cell_refuses_such_rows(data):
    rule = fo.solve(create_spec(), data.dropna(), allow_missing="race").rule
    with pytest.raises(fo.DataError, match="solved on no such row"):
        rule.decide(data)


@pytest.mark.parametrize(
    "decision",
    [
        fo.Regression("score", "repaid", "race", grid=5),
        fo.Regression(label="repaid", learner=LinearRegression(), features="score", grid=5),
    ],
)
def test_regression_loss_omits_unlabelled_rows(data, decision):
    data = data.assign(repaid=data["repaid"] + 100, score=data["score"] + 100)
    spec = fo.Spec(decision, minimize=fo.squared_loss, require=fo.mean_parity("race", within=0.05))
    solution = fo.solve(spec, data, allow_missing=ALLOWED)
    assert solution.objective < 0.27
    assert min(solution.rule.actions) >= 100


def test_learner_and_adjusted_rule_meet_the_requirement(data):
    for decision in (
        fo.Classification(label="repaid", learner=LogisticRegression(), features="score"),
        fo.Classification("score", "repaid", adjust_by="weight"),
    ):
        requirement = fo.demographic_parity("race", within=0.1)
        spec = fo.Spec(decision, maximize=fo.accuracy, require=requirement)
        solution = fo.solve(spec, data, allow_missing=ALLOWED)
        rows = data if solution.holdout is None else data[solution.holdout]
        rates = compute_selection_rates(rows, solution.rule.probabilities(rows)[1])
        assert np.ptp(rates) <= 0.1 + 1e-6


def test_selection_counts_unknown_groups_in_no_quota():
    pool = pd.DataFrame({"race": ["a", "a", "b", None, None, None], "merit": [9, 8, 1, 7, 6, 5]})
    require = fo.count().by("race") <= 1
    spec = fo.Spec(fo.Selection(size=4), maximize=fo.total("merit"), require=require)
    solution = fo.solve(spec, pool, allow_missing="race")
    assert solution.get_assignments().index.tolist() == [0, 3, 4, 5]
    assert solution.requirements["missing"].item() == 3
    with pytest.raises(fo.DataError, match="allow_missing"):
        fo.solve(spec, pool)


def test_estimator_accepts_unknown_groups(data):
    rows, require = data.dropna(subset="repaid"), fo.demographic_parity("race")
    model = FairClassifier(LogisticRegression(), require=require, uses="race", cv=2)
    features, labels = rows[["score", "race"]], rows["repaid"]
    with pytest.raises(fo.DataError, match="allow_missing"):
        model.fit(features, labels)
    model = pickle.loads(pickle.dumps(model.set_params(allow_missing="race").fit(features, labels)))
    assert model.solution_.missing_counts == {"race": rows["race"].isna().sum()}
    assert (model.predict(features) == labels).mean() > 0.55


def test_slot_needs_no_amount_for_ineligible_rows(data):
    rows = data.assign(is_eligible=data["amount"].notna())
    decision = fo.SingleSlot({"loan": "score"}, eligible={"loan": "is_eligible"})
    spec = fo.Spec(decision, maximize=fo.total_value, require=fo.total("amount") <= 100)
    solution = fo.solve(spec, rows)
    assert (solution.probabilities["loan"] * rows["amount"]).sum() == pytest.approx(100)
    with pytest.raises(fo.SpecError, match="Regression"):
        fo.solve(spec.requiring(fo.rate_at_least(0.5) <= 0.1), rows)


def test_invalid_arguments_are_refused(data):
    with pytest.raises(fo.DataError, match="Did you mean 'race'"):
        fo.solve(create_spec(), data, allow_missing="rase")
    with pytest.raises(fo.DataError, match="Impute"):
        fo.solve(create_spec(), data.assign(score=data["amount"]), allow_missing=["score"])
    with pytest.raises(fo.DataError, match=r"allow_missing=\['race'\]"):
        fo.solve(create_spec(), data, allow_missing="repaid")


@pytest.mark.parametrize("is_lazy", [False, True])
def test_audit_uses_every_row_that_each_rate_can(data, is_lazy):
    source = pl.from_pandas(data).lazy() if is_lazy else data
    options = {"by": "race", "threshold": 0.5}
    result = fo.audit(source, "score", "repaid", allow_missing=ALLOWED, **options)
    complete = fo.audit(data.dropna(subset=["race", "repaid"]), "score", "repaid", **options)
    rates = compute_selection_rates(data, data["score"] >= 0.5)
    np.testing.assert_allclose(result.rates["selection_rate"], rates)
    names = ["equalized odds", "predictive parity", "positive class balance"]
    columns = ["gap", "low", "high"]
    pd.testing.assert_frame_equal(
        result.gaps.loc[names, columns], complete.gaps.loc[names, columns]
    )
    labelled = data.dropna(subset="repaid")
    assert result.accuracy == pytest.approx(
        ((labelled["score"] >= 0.5) == labelled["repaid"]).mean()
    )
    assert result.gain >= 0
    assert result.missing_counts == data[["race", "repaid"]].isna().sum().to_dict()
    with pytest.raises(fo.DataError, match="allow_missing"):
        fo.audit(source, "score", "repaid", **options)


def test_commands_accept_empty_cells(data, tmp_path):
    path = tmp_path / "people.csv"
    data.assign(approved=data["score"] >= 0.5).to_csv(path, index=False)
    common = [str(path), "--label", "repaid", "--by", "race", "--json"]
    allowed = ["--allow-missing", "Race", "--allow-missing", "repaid"]
    audit = ["audit", *common, "--decision", "approved"]
    assert "--allow-missing 'race'" in CliRunner().invoke(main, audit).output
    document = json.loads(CliRunner().invoke(main, [*audit, *allowed]).stdout)
    assert document["missing_counts"]["race"] == data["race"].isna().sum()
    compare = ["compare", *common, "--score", "score", "--folds", "2", *allowed]
    comparison = json.loads(CliRunner().invoke(main, compare).stdout)
    assert comparison["missing_counts"] == document["missing_counts"]
    row = comparison["group_aware"]["definitions"]["demographic parity"]
    spec = create_spec(fo.demographic_parity("race"))
    assert row["objective"] == pytest.approx(fo.solve(spec, data, allow_missing=ALLOWED).objective)
    assert 0.5 < row["held_out"] < row["objective"]


def test_note_states_the_actions_of_rows_that_the_objective_omits(data):
    solution = fo.solve(create_spec(), data, allow_missing=ALLOWED)
    share = solution.rule.probabilities(data)[1][data["repaid"].isna()].mean()
    (note,) = (note for note in solution.notes if note.code == "unlabelled_actions")
    assert f"1 to {share:.1%} of them" in note
    covered = fo.solve(create_spec(maximize=fo.selection_rate), data, allow_missing=ALLOWED)
    assert "unlabelled_actions" not in [note.code for note in covered.notes]


@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize("favourable", [1, 0])
def test_rule_approves_no_past_rejection_that_it_does_not_need(favourable, randomize):
    scores = np.linspace(0, 1, 2000)
    was_approved = scores > 0.7
    repaid = np.where(was_approved, np.arange(2000) % 5 != 2, np.nan)
    people = pd.DataFrame({"score": scores, "repaid": repaid})
    if not favourable:  # the label and the score are then of a default
        people = 1 - people
    spec = fo.Spec(fo.Classification("score", "repaid"), maximize=fo.accuracy, randomize=randomize)
    rule = fo.solve(spec, people, allow_missing="repaid").rule
    assert rule.probabilities(people)[favourable][~was_approved].sum() == 0
