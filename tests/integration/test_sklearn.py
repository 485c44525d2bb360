"""Test the estimators against directly computed rates and scikit-learn's estimator checks."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from fairlearn.metrics import demographic_parity_difference
from fairlearn.postprocessing import ThresholdOptimizer
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    RepeatedKFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import fairopt as fo
from fairopt.sklearn import scorer

PARITY = [fo.demographic_parity(by="group")]
FEATURES = ["a", "b"]


def generate_people(row_count, seed=0):
    rng = np.random.default_rng(seed)
    is_second = rng.random(row_count) < 0.4
    a, b = rng.normal(is_second * 1.0), rng.normal(size=row_count)
    outcome = a + b + rng.normal(size=row_count) - 0.4
    return pd.DataFrame({"a": a, "b": b, "group": np.where(is_second, "n", "m")}), outcome


X, OUTCOME = generate_people(1500)
Y = (OUTCOME > 0).astype(int)
FROZEN = FrozenEstimator(GaussianNB().fit(X[FEATURES], Y))


def compute_gap(values, groups=X["group"], weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    masks = [np.asarray(groups == name) for name in "mn"]
    return np.ptp([np.average(values[mask], weights=weights[mask]) for mask in masks])


def create_classifier(estimator=FROZEN, require=PARITY, **options):
    return fo.FairClassifier(estimator, require, **{"uses": "group", "random_state": 0, **options})


def get_checks_requiring_determinism(estimator):
    reason = "predict draws, so it need not be the class that predict_proba makes most likely"
    return {"check_classifiers_train": reason} if hasattr(estimator, "predict_proba") else {}


@pytest.mark.filterwarnings("ignore:with a random_state")
@parametrize_with_checks(
    [
        fo.FairClassifier(LogisticRegression(), cv=2),
        fo.FairRegressor(Ridge(), cv=2, grid=12),
    ],
    expected_failed_checks=get_checks_requiring_determinism,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_rule_is_solved_on_held_out_scores():
    folds = KFold(3)
    scores = cross_val_predict(GaussianNB(), X[FEATURES], Y, cv=folds, method="predict_proba")
    spec = fo.Spec(fo.Classification("s", "y", "group"), maximize=fo.accuracy, require=PARITY)
    expected = fo.solve(spec, X.assign(s=scores[:, 1], y=Y))
    model = create_classifier(GaussianNB(), cv=folds, calibrate=False).fit(X, Y)
    assert model.solution_.objective == pytest.approx(expected.objective)
    each = [
        expected.rule.probabilities(X.assign(s=m.predict_proba(X[FEATURES])[:, 1]))
        for m in model.estimators_
    ]
    assert model.predict_proba(X) == pytest.approx(np.mean(each, axis=0))


def test_overfitted_model_is_fair_on_unseen_rows():
    new, _ = generate_people(20_000, seed=1)
    tree = DecisionTreeClassifier()
    model = create_classifier(tree, [*PARITY, fo.selection_rate <= 0.3]).fit(X, Y)
    assert model.solution_.objective < 0.8
    assert compute_gap(clone(tree).fit(X[FEATURES], Y).predict(new[FEATURES]), new["group"]) > 0.15
    assert compute_gap(model.predict(new), new["group"]) < 0.04
    assert model.predict(new).mean() == pytest.approx(0.3, abs=0.03)


def test_frozen_model_does_at_least_as_well_as_fairlearn():
    model = create_classifier(calibrate=False).fit(X.assign(other=1), Y)
    probabilities = model.predict_proba(X.assign(other=1))
    peer = ThresholdOptimizer(estimator=FROZEN.estimator, prefit=True)
    peer.fit(X[FEATURES], Y, sensitive_features=X["group"])
    fairlearn_probabilities = peer._pmf_predict(X[FEATURES], sensitive_features=X["group"])
    assert compute_gap(probabilities[:, 1]) < 1e-8
    assert probabilities[X.index, Y].mean() >= fairlearn_probabilities[X.index, Y].mean() - 1e-9


def test_by_default_neither_model_nor_rule_sees_the_group():
    model = fo.FairClassifier(GaussianNB(), [fo.demographic_parity("group", within=0.1)]).fit(X, Y)
    assert list(model.estimators_[0].feature_names_in_) == FEATURES
    assert np.array_equal(model.predict_proba(X), model.predict_proba(X[FEATURES]))
    coded = X.assign(group=X["group"] == "m")
    shown = create_classifier(GaussianNB(), hide="b").fit(coded, Y)
    assert list(shown.estimators_[0].feature_names_in_) == ["a", "group"]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda rows: rows])
@pytest.mark.parametrize(
    "groups", [X["group"].tolist(), X[["group"]], X["group"].set_axis(-X.index)]
)
def test_sensitive_features_act_as_a_column(convert, groups):
    expected = create_classifier(RidgeClassifier(solver="lsqr"), cv=2).fit(X, Y)
    features = convert(X[FEATURES])
    model = clone(expected).fit(features, Y, sensitive_features=groups)
    probabilities = model.predict_proba(features, sensitive_features=groups)
    assert probabilities == pytest.approx(expected.predict_proba(X))
    drawn = model.predict(features, sensitive_features=groups)
    assert probabilities[X.index, drawn].min() > 0


def test_polars_matches_pandas():
    table = pytest.importorskip("polars").from_pandas(X)
    expected = create_classifier(GaussianNB()).fit(X, Y)
    model = clone(expected).fit(table, Y)
    assert model.predict_proba(table) == pytest.approx(expected.predict_proba(X))
    assert np.array_equal(model.predict(table.reverse()), model.predict(table)[::-1])


@pytest.mark.parametrize("estimator", [GaussianNB(), RidgeClassifier()])
def test_text_labels_and_the_positive_class(estimator):
    labels = np.where(Y, "accept", "reject")
    model = create_classifier(
        estimator, [fo.selection_rate <= 0.2], uses=(), hide="group", positive="accept"
    )
    accepted = model.fit(X, labels).predict(X) == "accept"
    assert accepted.mean() == pytest.approx(0.2, abs=0.02)
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(0.2, abs=0.02)
    assert Y[accepted].mean() > 0.85


def test_several_classes():
    labels = np.array(["low", "middle", "high"])[np.digitize(OUTCOME, [-1, 1])]
    frozen = FrozenEstimator(GaussianNB().fit(X[FEATURES], labels))
    model = create_classifier(frozen).fit(X, labels)
    assert max(map(compute_gap, model.predict_proba(X).T)) < 1e-7
    assert model.score(X, labels) > 0.55
    assert scorer(fo.accuracy)(model, X, labels) == pytest.approx(model.score(X, labels))


def test_weights_are_passed_to_the_model_and_the_rule():
    weights = np.random.default_rng(0).lognormal(size=len(Y))
    probabilities = create_classifier().fit(X, Y, weights).predict_proba(X)[:, 1]
    assert compute_gap(probabilities, weights=weights) < 1e-8 < compute_gap(probabilities)
    model = create_classifier(make_pipeline(StandardScaler(), GaussianNB()), refit=True).fit(
        X, Y, weights
    )
    assert model.estimators_[0][-1].class_prior_[1] == pytest.approx(np.average(Y, weights=weights))
    with pytest.warns(UserWarning, match="only the rule is weighted"):
        create_classifier(KNeighborsClassifier(), cv=2).fit(X, Y, weights)


def test_regressor_gives_groups_the_same_mean():
    frozen = FrozenEstimator(LinearRegression().fit(X[FEATURES], OUTCOME))
    model = fo.FairRegressor(frozen, [fo.mean_parity("group")], uses="group").fit(X, OUTCOME)
    probabilities = model.probabilities(X)
    assert compute_gap(probabilities.to_numpy() @ probabilities.columns.to_numpy()) < 1e-6
    assert model.score(X, OUTCOME) > 0.55


def create_randomized_classifier(**options):
    """Return a classifier that selects every row with probability 0.3."""
    model = create_classifier(
        DummyClassifier(), [fo.selection_rate.equals(0.3)], uses=(), cv=2, **options
    )
    return model.set_params(estimator__strategy="uniform").fit(X[FEATURES], Y)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda rows: rows])
def test_draws_are_independent_of_batching_and_order_and_keep_their_rate(convert):
    model, rows = create_randomized_classifier(), X[FEATURES]
    whole, some = model.predict(convert(rows)), np.random.default_rng(0).permutation(len(X))[:99]
    assert np.array_equal(model.predict(convert(rows.iloc[some])), whole[some])
    assert not np.array_equal(
        create_randomized_classifier(random_state=1).predict(convert(rows)), whole
    )
    identical = convert(rows.iloc[[0] * 5000])
    assert model.predict(identical).mean() == pytest.approx(0.3, abs=0.03)


def test_rates_hold_one_row_at_a_time():
    row, rows = np.zeros((1, 2)), X[FEATURES].to_numpy()[:200]
    streaming, seeded = (
        create_randomized_classifier(random_state=np.random.RandomState(0)),
        create_randomized_classifier(),
    )
    assert np.mean([streaming.predict(row) for _ in rows]) == pytest.approx(0.3, abs=0.1)
    with pytest.warns(UserWarning, match="one at a time"):
        alone = [seeded.predict(each[None])[0] for each in rows]
    assert alone == seeded.predict(rows).tolist()


def test_id_gets_the_draw_that_the_rule_gives_it():
    model, rows = (
        create_randomized_classifier(id="id", random_state=None),
        X[FEATURES].assign(id=X.index + 7),
    )
    expected = model.rule_.decide(rows.assign(score=0.5), seed=model.seed_, id="id")
    assert np.array_equal(model.predict(rows.assign(a=0)), expected)
    assert 0 < expected.mean() < 1


def test_randomize_false_gives_deterministic_predictions():
    require = [fo.demographic_parity("group", within=0.05)]
    model = create_classifier(GaussianNB(), require, randomize=False).fit(X, Y)
    assert np.array_equal(model.predict_proba(X)[:, 1], model.predict(X))


def test_confidence_tightens_the_requirement():
    model = create_classifier(
        require=[fo.demographic_parity("group", within=0.15)], confidence=0.9
    ).fit(X, Y)
    assert compute_gap(model.predict_proba(X)[:, 1]) < 0.12


def test_search_over_requirements_and_the_model():
    loose = [fo.demographic_parity("group", within=0.5)]
    grid = {"require": [PARITY, loose], "estimator__var_smoothing": [1e-9, 1e-3]}
    scoring = {"accuracy": "accuracy", "gap": scorer(-fo.selection_rate.by("group").gap())}
    model = create_classifier(GaussianNB(), cv=2, maximize=fo.balanced_accuracy)
    search = GridSearchCV(model, grid, scoring=scoring, refit="gap", cv=2, error_score="raise")
    assert search.fit(X, Y).best_params_["require"] is PARITY
    assert compute_gap(search.predict(X)) < 0.05
    for text in repr(model), search._repr_html_(), model.fit(X, Y)._repr_html_():
        assert "balanced_accuracy" in text


def test_scorer_agrees_with_fairlearn():
    def score_with_fairlearn(model, rows, y):
        return demographic_parity_difference(y, model.predict(rows), sensitive_features=rows.group)

    scoring = {"ours": scorer(fo.selection_rate.by("group").gap()), "peer": score_with_fairlearn}
    results = cross_validate(create_classifier(), X, Y, scoring=scoring, cv=2, error_score="raise")
    assert results["test_ours"] == pytest.approx(results["test_peer"])


def test_groups_are_routed_through_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), create_classifier(GaussianNB(), cv=2))
    groups = {"sensitive_features": X["group"]}
    with sklearn.config_context(enable_metadata_routing=True):
        assert (
            compute_gap(pipeline.fit(X[FEATURES], Y, **groups).predict(X[FEATURES], **groups))
            < 0.05
        )
        pipeline.set_params(fairclassifier__uses=(), fairclassifier__require=fo.accuracy >= 0.6)
        scores = cross_val_score(pipeline, X[FEATURES], Y, params=groups, scoring="accuracy", cv=2)
    assert scores.min() > 0.7


def test_pickle_predicts_identically_and_stores_no_rows():
    model = create_classifier(GaussianNB()).fit(X.set_axis([f"person {i}" for i in X.index]), Y)
    saved = pickle.dumps(model)
    assert np.array_equal(pickle.loads(saved).predict(X), model.predict(X))
    assert b"person 17" not in saved
    assert not any(value.tobytes() in saved for value in X["a"].to_numpy()[:50])


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"uses": "grup"}, {}, "'grup' is needed.*group"),
        ({"hide": "grup"}, {}, "hide= names 'grup'"),
        ({"positive": 2}, {}, "is no class"),
        ({"cv": RepeatedKFold()}, {}, "at most once"),
        ({}, {"sensitive_features": [1, 2]}, "one value per row"),
        ({"uses": ["p", "q"]}, {"sensitive_features": Y}, "could be any of"),
        ({"estimator": Ridge()}, {}, "no predict_proba"),
    ],
)
def test_invalid_arguments_are_explained(options, given, message):
    with pytest.raises((fo.SpecError, fo.DataError), match=message):
        create_classifier(GaussianNB()).set_params(**options).fit(X, Y, **given)
