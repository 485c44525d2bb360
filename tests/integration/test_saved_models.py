"""A learner's rule is saved as plain arrays, and opens under another version of scikit-learn."""

import json

import numpy as np
import pytest
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_svmlight_file
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsTransformer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import fairopt as fo
from tests.support import released_estimators as released

DATASET = released.create_dataset()
NEW_ROWS = DATASET.assign(x=DATASET["x"] * 1.37, z=DATASET["z"] - 0.11)
LOGISTIC = linear_model.LogisticRegression()
FOREST = ensemble.RandomForestClassifier(3, max_depth=4)
HISTOGRAM = ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=5)


def solve_rule(learner, features="x z", dataset=DATASET):
    decision = fo.Classification(learner=learner, features=features.split(), label="label")
    return fo.solve(fo.Spec(decision, maximize=fo.accuracy), dataset).rule


def compute_scores(rule, rows):
    return [model.compute_scores(rule.preprocessor.transform_frame(rows)) for model in rule.models]


def assert_round_trip(rule, path, rows=NEW_ROWS):
    """Return the saved record, after asserting equal scores over two saves and loads."""
    loaded = rule
    for _ in range(2):
        loaded.save(path)
        loaded = fo.load(path)
        assert np.array_equal(compute_scores(loaded, rows), compute_scores(rule, rows))
        assert loaded.probabilities(rows).equals(rule.probabilities(rows))
        assert repr(loaded) == repr(rule)
    return json.loads(path.read_bytes())["rule"]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "learner",
    [
        LOGISTIC,
        linear_model.Ridge(),
        linear_model.RidgeClassifier(),
        linear_model.Lasso(0.01),
        linear_model.PoissonRegressor(),
        linear_model.SGDClassifier("log_loss"),
        svm.LinearSVC(),
        tree.DecisionTreeClassifier(max_depth=5),
        tree.DecisionTreeRegressor(max_depth=5),
        FOREST,
        ensemble.ExtraTreesRegressor(3),
        ensemble.GradientBoostingClassifier(n_estimators=5),
        ensemble.GradientBoostingClassifier(n_estimators=5, loss="exponential"),
        ensemble.GradientBoostingRegressor(n_estimators=5, init="zero"),
        ensemble.AdaBoostClassifier(n_estimators=5),
        HISTOGRAM,
        ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_common_models_are_saved_as_arrays_with_equal_scores(learner, dtype, tmp_path):
    dtypes = {"x": dtype, "z": dtype}
    rule = solve_rule(learner, dataset=DATASET.astype(dtypes))
    assert "skops" not in assert_round_trip(rule, tmp_path / "rule.json", NEW_ROWS.astype(dtypes))


def add_missing_values(rows):
    return rows.assign(sex=rows["sex"].where(rows["id"] % 5 > 0))


@pytest.mark.parametrize("learner", [LOGISTIC, FOREST], ids=["linear", "forest"])
@pytest.mark.parametrize(
    ("text_steps", "number_steps", "sparse_threshold"),
    [
        ([preprocessing.OneHotEncoder()], [SimpleImputer(), preprocessing.StandardScaler()], 1),
        (
            [SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder(drop="first")],
            [preprocessing.MinMaxScaler((-1, 2), clip=True), SimpleImputer(add_indicator=True)],
            0,
        ),
        (
            [SimpleImputer(strategy="constant", fill_value="?"), preprocessing.OrdinalEncoder()],
            [SimpleImputer(strategy="median"), preprocessing.PolynomialFeatures()],
            0,
        ),
        (
            [preprocessing.OrdinalEncoder(encoded_missing_value=-1), preprocessing.MaxAbsScaler()],
            [preprocessing.RobustScaler(), SimpleImputer(strategy="constant")],
            0,
        ),
    ],
)
def test_common_steps_are_saved_as_arrays(
    text_steps, number_steps, sparse_threshold, learner, tmp_path
):
    transformer = make_column_transformer(
        (make_pipeline(*text_steps), make_column_selector(dtype_exclude=np.number)),
        (make_pipeline(*number_steps), ["gaps", "x"]),
        remainder="passthrough",
        sparse_threshold=sparse_threshold,
    )
    features = "x sex z region gaps"
    rule = solve_rule(make_pipeline(transformer, learner), features, add_missing_values(DATASET))
    rows = add_missing_values(NEW_ROWS)
    assert "skops" not in assert_round_trip(rule, tmp_path / "rule.json", rows)


def test_categorical_splits_handle_missing_and_unknown_values(tmp_path):
    dataset = DATASET.assign(label=DATASET["label"] ^ (DATASET["region"] == "b"))
    rows = NEW_ROWS.assign(region=NEW_ROWS["region"].cat.rename_categories({"c": "new"}))
    rule = solve_rule(HISTOGRAM, "x region gaps", dataset)
    record = assert_round_trip(rule, tmp_path / "rule.json", rows)
    assert "skops" not in record
    assert record["predictors"][0]["category_sets"]


def test_loaded_model_rejects_the_missing_values_that_the_original_rejects(tmp_path):
    solve_rule(ensemble.GradientBoostingClassifier(n_estimators=2)).save(tmp_path / "rule.json")
    with pytest.raises(fo.DataError, match="NaN"):
        fo.load(tmp_path / "rule.json").probabilities(DATASET.assign(z=DATASET["gaps"]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "learner",
    [
        CalibratedClassifierCV(FOREST, cv=2),
        CalibratedClassifierCV(LOGISTIC, cv=KFold(2), method="isotonic"),
        MLPClassifier((3,), max_iter=5),
        GridSearchCV(LOGISTIC, {"fit_intercept": [True]}, cv=2, scoring="roc_auc"),
        ensemble.VotingClassifier([("a", LOGISTIC), ("b", HISTOGRAM)], voting="soft"),
        make_pipeline(SelectKBest(k=1), preprocessing.SplineTransformer(), LOGISTIC),
        make_pipeline(KNeighborsTransformer(), LOGISTIC),
        make_pipeline(
            make_column_transformer((PCA(), make_column_selector(dtype_include=np.number))),
            LOGISTIC,
        ),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_other_scikit_learn_models_need_no_trusted_names(learner, tmp_path):
    assert "sklearn_version" in assert_round_trip(solve_rule(learner), tmp_path / "rule.json")


def test_scikit_learn_function_that_opens_files_is_not_trusted(tmp_path):
    step = preprocessing.FunctionTransformer(np.sin, load_svmlight_file, check_inverse=False)
    solve_rule(make_pipeline(step, LOGISTIC)).save(tmp_path / "rule.json")
    with pytest.raises(fo.DataError, match=r"trusted=.*load_svmlight_file"):
        fo.load(tmp_path / "rule.json")


ARCHIVED_MODELS = ["calibrated_linear", "perceptron"]


@pytest.mark.parametrize("name", ARCHIVED_MODELS)
def test_archived_model_of_an_earlier_scikit_learn_opens_and_names_it(name, tmp_path):
    path = released.SKLEARN_1_8_DIRECTORY / f"{name}.json"
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"scikit-learn==1\.8\.0"):
            rule = fo.load(path)
        expected = released.read_expected_outputs()[f"{name}.json"]
        assert rule.probabilities(DATASET)[1].tolist() == expected
        rule.save(path := tmp_path / "rule.json")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", sorted(released.create_learners().keys() - {"calibrated", "pca", *ARCHIVED_MODELS})
)
def test_rule_saved_under_an_earlier_scikit_learn_opens(name, tmp_path):
    rule = fo.load(released.SKLEARN_1_8_DIRECTORY / f"{name}.json")
    expected = released.read_expected_outputs()[f"{name}.json"]
    assert rule.probabilities(DATASET)[1].tolist() == expected
    assert "skops" not in assert_round_trip(rule, tmp_path / "rule.json")


def test_another_model_names_the_version_that_it_needs():
    with pytest.raises(fo.DataError, match=r"CalibratedClassifierCV.*scikit-learn==1\.8\.0"):
        fo.load(released.SKLEARN_1_8_DIRECTORY / "calibrated.json")


def test_another_step_keeps_the_version_that_fitted_it(tmp_path):
    path = released.SKLEARN_1_8_DIRECTORY / "pca.json"
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"scikit-learn==1\.8\.0"):
            rule = fo.load(path)
        expected = released.read_expected_outputs()["pca.json"]
        assert rule.probabilities(DATASET)[1].tolist() == expected
        rule.save(path := tmp_path / "rule.json")
    del rule.preprocessor.steps[0].mean_  # as if a later version had renamed it
    with pytest.raises(fo.DataError, match=r"scikit-learn==1\.8\.0"):
        rule.probabilities(DATASET)
