"""Groups, weights and precomputed kernels reach the wrapped estimator and the splitter."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import fairopt as fo

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = (X[:, 0] + RNG.normal(size=200) > 0).astype(int)
SEX, GROUPS, WEIGHTS = RNG.choice(["f", "m"], 200), np.arange(200) // 10, RNG.lognormal(size=200)
PARITY = [fo.demographic_parity("sex", within=0.1)]

WRAPPERS = pytest.mark.parametrize(
    ("wrapper", "model"), [(fo.FairClassifier, LogisticRegression()), (fo.FairRegressor, Ridge())]
)


@pytest.fixture(params=[False, True], ids=["legacy", "routing"])
def is_routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


@WRAPPERS
def test_groups_are_passed_to_the_splitter(wrapper, model, is_routing):
    fair = wrapper(model, PARITY, cv=GroupKFold(3))
    fair.fit(X, Y, sensitive_features=SEX, groups=GROUPS)
    for fitted, (train, _) in zip(fair.estimators_, fair.cv.split(X, Y, GROUPS), strict=True):
        assert fitted.coef_ == pytest.approx(clone(model).fit(X[train], Y[train]).coef_)


@pytest.mark.parametrize(
    ("wrapper", "model"),
    [(fo.FairClassifier, KNeighborsClassifier(1)), (fo.FairRegressor, KNeighborsRegressor(1))],
)
def test_number_of_folds_keeps_groups_together(wrapper, model, is_routing):
    features = GROUPS.reshape(-1, 1)
    fair = wrapper(model, cv=2, random_state=0).fit(features, Y, groups=GROUPS)
    is_seen = [fitted.kneighbors(features)[0].ravel() == 0 for fitted in fair.estimators_]
    assert (is_seen[0] != is_seen[1]).all()


@WRAPPERS
def test_groups_are_passed_to_outer_and_inner_splitters(wrapper, model, is_routing):
    search = GridSearchCV(model, {"fit_intercept": [True]}, cv=GroupKFold(2))
    options = {"params": {"groups": GROUPS}} | ({} if is_routing else {"groups": GROUPS})
    fair = wrapper(search, cv=GroupKFold(2))
    result = cross_validate(fair, X, Y, cv=GroupKFold(2), error_score="raise", **options)
    assert np.isfinite(result["test_score"]).all()


@WRAPPERS
@pytest.mark.filterwarnings("error")
def test_weights_are_passed_to_a_search(wrapper, model, is_routing):
    inner = clone(model)
    if is_routing:
        inner.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    search = GridSearchCV(inner, {"fit_intercept": [True]}, cv=2)
    fair = wrapper(search, PARITY, cv=2, refit=True).fit(X, Y, WEIGHTS, sensitive_features=SEX)
    expected = clone(model).fit(X, Y, WEIGHTS).coef_
    assert fair.estimators_[0].best_estimator_.coef_ == pytest.approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(make_pipeline(StandardScaler(with_std=False), Ridge()), {}, cv=2),
        TransformedTargetRegressor(Ridge()),
        VotingRegressor([("ridge", Ridge())]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_weights_are_passed_to_a_model_inside_a_meta_estimator(model):
    fair = fo.FairRegressor(model, cv=2, refit=True).fit(X, Y, WEIGHTS)
    assert fair.estimators_[0].predict(X) == pytest.approx(Ridge().fit(X, Y, WEIGHTS).predict(X))


@pytest.mark.parametrize("request_value", [None, True, False, "model_weight"])
def test_routing_follows_the_estimators_weight_request(request_value):
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=request_value)
        aliased = {"model_weight": WEIGHTS**2} if request_value == "model_weight" else {}
        fair = fo.FairRegressor(model, cv=2, refit=True).fit(X, Y, WEIGHTS, **aliased)
    weights = None if request_value is False else aliased.get("model_weight", WEIGHTS)
    assert fair.estimators_[0].coef_ == pytest.approx(Ridge().fit(X, Y, weights).coef_)


def test_unknown_fit_parameter_is_an_error(is_routing):
    with pytest.raises(TypeError, match="grops"):
        fo.FairRegressor(Ridge()).fit(X, Y, grops=GROUPS)


@pytest.mark.parametrize("options", [{}, {"refit": True}, {"randomize": False}], ids=str)
@pytest.mark.parametrize(("wrapper", "svm"), [(fo.FairClassifier, SVC), (fo.FairRegressor, SVR)])
def test_precomputed_kernel_equals_the_same_kernel_on_features(wrapper, svm, options):
    features = (4 * X).round()  # integer products are exact in any summation order
    train, test = features[:150], features[150:]

    def fit_classifier(kernel, inputs):
        fair = wrapper(svm(kernel=kernel, C=0.01), cv=2, random_state=0, **options)
        return fair.fit(inputs, Y[:150])

    precomputed = pickle.loads(pickle.dumps(fit_classifier("precomputed", train @ train.T)))
    expected = fit_classifier("linear", train).probabilities(test).to_numpy()
    assert precomputed.probabilities(test @ train.T).to_numpy() == pytest.approx(expected)
    with pytest.raises(fo.DataError, match="one column for each of the 150 rows"):
        precomputed.predict(test @ test.T)


def test_cross_validation_slices_a_precomputed_kernel():
    fair = fo.FairClassifier(SVC(kernel="precomputed"), cv=2, random_state=0)
    assert cross_validate(fair, X @ X.T, Y, cv=2, error_score="raise")["test_score"].min() > 0.6
