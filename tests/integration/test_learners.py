"""Rules built from scikit-learn estimators, verified independently with pandas."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import fairopt as fo

FEATURES = ["skill", "proxy"]
PARITY = fo.demographic_parity(by="group", within=0.03)


def generate_people(row_count=1500, seed=0):
    """`proxy` predicts the outcome only by revealing the group."""
    rng = np.random.default_rng(seed)
    group, skill = rng.random(row_count) < 0.3, rng.normal(size=row_count)
    amount = skill + 1.5 * group + rng.normal(0, 0.5, row_count)
    columns = {"skill": skill + 0.7 * group, "proxy": group + rng.normal(0, 0.4, row_count)}
    outcome = np.where(amount > 0.5, "yes", "no")
    return pd.DataFrame({**columns, "group": group, "amount": amount, "outcome": outcome})


PEOPLE = generate_people()


def create_classification_spec(
    learner=None, require=(PARITY,), features=FEATURES, randomize=True, **options
):
    learner = LogisticRegression() if learner is None else learner
    decision = fo.Classification(learner=learner, features=features, label="outcome", **options)
    return fo.Spec(decision, maximize=fo.accuracy, require=require, randomize=randomize)


def create_regression_spec(learner, require=(PARITY,), **options):
    decision = fo.Regression(learner=learner, features=FEATURES, label="amount", **options)
    return fo.Spec(decision, minimize=fo.squared_loss, require=require)


def compute_gap(probabilities, groups):
    return np.ptp(probabilities.groupby(groups).mean().to_numpy(), axis=0).max()


def compute_losses(solution, people):
    probabilities = solution.probabilities.loc[people.index]
    errors = probabilities.columns.to_numpy(float) - people[["amount"]].to_numpy()
    return (probabilities * errors**2).sum(axis=1)


@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize(
    "learner",
    [LogisticRegression(), LinearSVC(), Ridge(), GridSearchCV(LinearSVC(), {"C": [1, 2]}, cv=2)],
    ids=lambda learner: type(learner).__name__,
)
def test_requirements_hold_exactly_on_the_holdout(learner, randomize):
    solution = fo.solve(create_classification_spec(learner, randomize=randomize), PEOPLE)
    held = PEOPLE[solution.holdout]
    probability = solution.probabilities["yes"][solution.holdout]
    assert len(held) == 450
    assert compute_gap(probability, held["group"]) <= 0.03 + 1e-8
    accuracy = probability.where(held["outcome"] == "yes", 1 - probability).mean()
    assert solution.objective == pytest.approx(accuracy)
    assert accuracy > 0.68
    assert randomize or solution.coin_share == 0
    assert (solution.status, solution.bound) == ("feasible", None)
    assert any("solution.holdout" in note for note in solution.notes)


def test_no_fit_sees_the_holdout():
    seen = set()

    class RecordingEstimator(LogisticRegression):
        def fit(self, inputs, targets, sample_weight=None):
            seen.update(inputs.index)
            return super().fit(inputs, targets, sample_weight)

    holdout = fo.solve(create_classification_spec(RecordingEstimator()), PEOPLE).holdout
    assert seen == set(PEOPLE.index[~holdout])


def test_forest_stays_fair_on_unseen_compas_rows(data_directory):
    people = pd.read_csv(data_directory / "compas" / "compas.csv")
    people = people[people["race"].isin(["African-American", "Caucasian"])]
    people = people.assign(outcome=people["two_year_recid"], group=people["race"])
    features = ["age", "priors_count", "juv_fel_count", "juv_misd_count", "decile_score"]
    fresh = people.sample(frac=0.4, random_state=0)
    known = people.drop(fresh.index)
    solution = fo.solve(
        create_classification_spec(RandomForestClassifier(), features=features), known
    )
    probability = solution.rule.probabilities(people)[1]
    samples = [
        probability[rows.index].groupby(rows["group"]) for rows in (fresh, known[solution.holdout])
    ]
    error = np.sqrt(sum((sample.sem() ** 2).sum() for sample in samples))
    assert compute_gap(probability[fresh.index], fresh["group"]) <= 0.03 + 2 * error
    assert solution.measure(fo.accuracy, fresh) > 0.55


def test_rule_reads_only_features_and_can_be_pickled():
    solution = fo.solve(create_classification_spec(), PEOPLE)
    rule = pickle.loads(pickle.dumps(solution.rule))
    pd.testing.assert_frame_equal(rule.probabilities(PEOPLE[FEATURES]), solution.probabilities)
    assert set(rule.decide(PEOPLE[FEATURES], seed=1)) == {"yes", "no"}
    with pytest.raises(fo.DataError, match="no column 'proxy'"):
        rule.probabilities(PEOPLE[["skill"]])


def test_fit_is_independent_of_row_order_and_does_not_mutate_the_estimator():
    forest, people = RandomForestClassifier(5), PEOPLE.round(1)
    first = fo.solve(create_classification_spec(forest), people)
    second = fo.solve(create_classification_spec(forest), people.sample(frac=1, random_state=1))
    pd.testing.assert_frame_equal(first.probabilities, second.probabilities.sort_index())
    pd.testing.assert_series_equal(first.holdout, second.holdout.sort_index())
    assert vars(forest) == vars(RandomForestClassifier(5)) | {"estimator": forest.estimator}


def test_counts_act_as_repeated_rows():
    table = PEOPLE.head(400).assign(n=np.arange(400) % 4)
    spec = create_classification_spec(DecisionTreeClassifier(max_depth=4))
    counted = fo.solve(spec, table, count="n")
    repeated = fo.solve(spec, table.loc[table.index.repeat(table["n"])].drop(columns="n"))
    assert counted.objective == pytest.approx(repeated.objective)
    pd.testing.assert_frame_equal(counted.probabilities, repeated.rule.probabilities(table))
    assert counted.holdout.sum() == repeated.holdout.sum() == 180
    with pytest.raises(fo.DataError, match="weight="):
        fo.solve(spec, table.assign(n=0.5), count="n")


def test_result_is_invariant_to_weight_scale():
    weights = 1 + np.arange(len(PEOPLE)) % 3
    small, large = (
        fo.solve(create_classification_spec(), PEOPLE.assign(w=weights * scale), weight="w")
        for scale in (1, 1000)
    )
    assert small.objective == pytest.approx(large.objective)


@pytest.mark.parametrize("reduction", [None, "cost-sensitive"])
def test_pipeline_encodes_text_and_its_last_step_gets_the_weights(reduction):
    people = PEOPLE.assign(proxy=PEOPLE["proxy"].round(1).astype(str))
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["proxy"]), remainder="passthrough"
    )
    learner = make_pipeline(encode, make_pipeline(StandardScaler(with_mean=False), LinearSVC()))
    solution = fo.solve(create_regression_spec(learner, grid=8, reduction=reduction), people)
    assert solution.objective < 0.8 * people["amount"].var()
    with pytest.raises(fo.DataError, match="encoder"):
        fo.solve(create_classification_spec(), people.assign(proxy="text"))


@pytest.mark.parametrize(
    ("reduction", "learner"),
    [
        ("least squares", LinearRegression()),
        ("logistic", LogisticRegression()),
        ("cost-sensitive", LogisticRegression()),
    ],
)
def test_each_reduction_outperforms_postprocessing_one_fit(reduction, learner):
    solution = fo.solve(
        create_regression_spec(learner, grid=15, reduction=reduction, holdout=0), PEOPLE
    )
    assert compute_gap(solution.probabilities.cumsum(axis=1), PEOPLE["group"]) <= 0.03 + 1e-8
    assert solution.objective == pytest.approx(compute_losses(solution, PEOPLE).mean())
    baseline = LinearRegression().fit(PEOPLE[FEATURES], PEOPLE["amount"]).predict(PEOPLE[FEATURES])
    decision = fo.Regression("plain", "amount", grid=solution.rule.actions)
    spec = fo.Spec(decision, minimize=fo.squared_loss, require=[PARITY])
    assert solution.objective < 0.7 * fo.solve(spec, PEOPLE.assign(plain=baseline)).objective


def test_weighted_fits_bound_a_groups_loss():
    people = PEOPLE.assign(proxy=PEOPLE["skill"].to_numpy()[::-1])
    people["amount"] = np.where(people["group"], people["proxy"], people["skill"])
    baseline = fo.solve(create_regression_spec(Ridge(), require=[]), people)
    held = people[baseline.holdout]
    level = 0.75 * compute_losses(baseline, held).groupby(held["group"]).mean().max()
    solution = fo.solve(
        create_regression_spec(Ridge(), [fo.bounded_group_loss("group", level)]), people
    )
    held = people[solution.holdout]
    worst_loss = compute_losses(solution, held).groupby(held["group"]).mean().max()
    assert level - solution.requirements["drift"].iloc[0] < worst_loss <= level + 1e-8
    with pytest.raises(fo.SolverError, match="though one may exist"):
        fo.solve(
            create_regression_spec(Ridge(), [fo.bounded_group_loss("group", level / 100)]), people
        )


def test_compare_shares_one_holdout():
    table = fo.compare(create_classification_spec(require=[]), PEOPLE, by="group", within=0.03)
    assert table.attrs["people"] == 450
    assert table.loc["equalized odds", "equalized odds"] <= 0.03 + 1e-8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: create_classification_spec(KNeighborsClassifier()), "takes no sample_weight"),
        (
            lambda: create_classification_spec(make_pipeline(KNeighborsClassifier())),
            "takes no sample_weight",
        ),
        (lambda: create_classification_spec(LogisticRegression), "takes a scikit-learn estimator"),
        (lambda: create_classification_spec(score="skill"), "either score="),
        (lambda: create_classification_spec(features=[]), "with features="),
        (lambda: create_classification_spec(features=["outcome"]), "not in features="),
        (lambda: create_classification_spec(uses="group"), "reads only features="),
        (lambda: create_classification_spec(holdout=1), "no rows to fit on"),
        (lambda: create_regression_spec(Ridge(), reduction="logistic"), "needs a classifier"),
        (
            lambda: create_regression_spec(LinearSVC(), reduction="least squares"),
            "needs a regressor",
        ),
        (lambda: create_regression_spec(Ridge(), reduction="hinge"), "is one of"),
    ],
)
def test_invalid_arguments_are_explained(make, message):
    with pytest.raises(fo.SpecError, match=message):
        fo.solve(make(), PEOPLE)


def test_scikit_learn_loads_on_first_use():
    code = "import sys, fairopt; fairopt.solve; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_unattainable_loss_level_names_the_noisy_group():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"x": rng.normal(size=600), "group": ["calm", "noisy"] * 300})
    people["y"] = people["x"] + rng.normal(size=600) * np.where(people["group"] == "calm", 0.1, 1)
    decision = fo.Regression(learner=LinearRegression(), features=["x"], label="y")
    require = fo.bounded_group_loss("group", at_most=0.3)
    with pytest.raises(fo.SolverError, match=r"falls short: noisy \([01]\.\d+\)\.$"):
        fo.solve(fo.Spec(decision, minimize=fo.squared_loss, require=require), people)
