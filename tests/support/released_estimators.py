"""Estimators and learners' rules as a release stores them, with their expected outputs.

Run with that release importable: `python tests/support/released_estimators.py OUTPUT_DIRECTORY`.
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import fairopt as fo
from fairopt.sklearn import scorer

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
SKLEARN_1_8_DIRECTORY = RELEASED_DIRECTORY / "78f468d-sklearn-1.8"
PARITY = fo.demographic_parity("sex", within=0.05)


def create_dataset(row_count=240):
    """Generate data without a random generator, whose stream may change between NumPy versions."""
    index = np.arange(row_count)
    x, z, noise = ((index * step % 101 - 50) / 25 for step in (37, 59, 83))
    x = x + index % 2 / 2
    return pd.DataFrame(
        {
            "id": index,
            "x": x,
            "z": z,
            "sex": np.where(index % 2, "m", "f"),
            "month": pd.PeriodIndex(np.where(index % 3, "2020-01", "2020-02"), freq="M"),
            "region": pd.Categorical(np.array(["a", "b", "c"])[index % 3]),
            "gaps": np.where(index % 7, z, np.nan),
            "target": x + noise,
            "label": (x + noise > 0).astype(int),
            "grade": np.array(["low", "mid", "top"])[np.digitize(x + noise, [-0.7, 0.9])],
        }
    )


def create_classifier(require, estimator=None, **options):
    estimator = linear_model.LogisticRegression() if estimator is None else estimator
    defaults = {"hide": ["sex", "month"], "cv": 2, "id": "id", "random_state": 0}
    return fo.FairClassifier(estimator, require, **defaults | options)


def create_regressor(require, estimator=None, **options):
    estimator = linear_model.Ridge() if estimator is None else estimator
    defaults = {"hide": ["sex", "month"], "cv": 2, "id": "id", "random_state": 0, "grid": 6}
    return fo.FairRegressor(estimator, require, **defaults | options)


def create_estimators():
    """Unfitted estimators by name, each with its label column."""
    gap = fo.selection_rate.by("sex").gap()
    requirements = {
        "sum": (fo.accuracy - 0.1 * fo.selection_rate + 1).named("net") >= 1.2,
        "filter": fo.selection_rate.where(sex="f").between(0.1, 0.9),
        "ratio": fo.precision >= 0.6,
        "subgroups": fo.subgroup_parity(fo.selection_rate, ["sex"], within=0.1),
        "divergence": fo.total_variation("sex") <= 0.2,
        "loss": fo.bounded_group_loss("sex", at_most=0.6),
    }
    search_grid = {"require": [[PARITY], [fo.equal_opportunity("sex")]]}
    individual = fo.individual_fairness(["x"], scale=0.5)
    forest = ensemble.RandomForestClassifier(3, max_depth=3)
    boosting = ensemble.GradientBoostingRegressor(n_estimators=3)
    histogram = ensemble.HistGradientBoostingClassifier(max_iter=3)
    return {
        "requirements": (create_classifier(requirements, uses="sex"), "label"),
        "period_groups": (create_classifier(fo.equalized_odds("month"), uses="month"), "label"),
        "deterministic": (create_classifier([PARITY], randomize=False, positive=0), "label"),
        "confidence": (create_classifier([fo.selection_rate <= 0.6], confidence=0.9), "label"),
        "multiclass": (create_classifier([PARITY], uses="sex"), "grade"),
        "multiclass_unconstrained": (create_classifier(None), "grade"),
        "individual": (create_classifier([individual]), "label"),
        "individual_multiclass": (create_classifier([individual]), "grade"),
        "regressor": (create_regressor([PARITY], uses="sex", minimize=fo.absolute_loss), "target"),
        "calibration": (create_regressor([fo.calibration("sex", 0.1)], uses="sex"), "label"),
        "pipeline": (make_pipeline("passthrough", create_classifier([PARITY])), "label"),
        "search": (
            GridSearchCV(create_classifier(None), search_grid, cv=2, scoring=scorer(-gap)),
            "label",
        ),
        "calibrated": (create_classifier([PARITY], CalibratedClassifierCV(forest, cv=2)), "label"),
        "forest": (create_classifier([PARITY], forest, uses="sex"), "label"),
        "boosting": (create_regressor([PARITY], boosting, uses="sex"), "target"),
        "histogram": (create_classifier([PARITY], histogram, uses="sex"), "label"),
    }


def create_learners():
    """Learners by name, each with its features."""
    encoder = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["region"]),
        (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), ["x", "gaps"]),
    )
    histogram = ensemble.HistGradientBoostingClassifier(max_iter=4)
    small_tree = tree.DecisionTreeClassifier(max_depth=3)
    return {
        "linear": (make_pipeline(encoder, linear_model.LogisticRegression()), "region x gaps"),
        "tree": (small_tree, "x gaps"),
        "forest": (ensemble.RandomForestClassifier(3, max_depth=3), "x gaps"),
        "extra_trees": (ensemble.ExtraTreesRegressor(3, max_depth=3), "x z"),
        "boosting": (ensemble.GradientBoostingClassifier(n_estimators=4), "x z"),
        "histogram": (histogram, "x gaps"),
        "histogram_categorical": (histogram, "x region gaps"),
        "pca": (make_pipeline(PCA(), small_tree), "x z"),
        "adaboost": (ensemble.AdaBoostClassifier(n_estimators=3), "x z"),
        "calibrated": (CalibratedClassifierCV(small_tree, cv=2), "x z"),
        "calibrated_linear": (
            CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2),
            "x z",
        ),
        "perceptron": (MLPClassifier((3,), solver="lbfgs", max_iter=30), "x z"),
    }


def select_features(dataset):
    return dataset[["id", "x", "z", "sex", "month"]]


def solve_learner(learner, features, dataset):
    decision = fo.Classification(learner=learner, features=features.split(), label="label")
    return fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=[PARITY]), dataset)


def get_estimator_outputs(estimator, dataset):
    """Return the predictions and the documented attributes."""
    inner = getattr(estimator, "best_estimator_", estimator)
    solution = (inner[-1] if hasattr(inner, "steps") else inner).solution_
    return {
        "predictions": estimator.predict(select_features(dataset)).tolist(),
        "objective": solution.objective,
        "requirements": solution.requirements["value"].to_dict(),
        "probabilities": solution.probabilities.head(5).to_numpy().tolist(),
    }


def read_expected_outputs():
    return json.loads(gzip.decompress((SKLEARN_1_8_DIRECTORY / "expected.json.gz").read_bytes()))


def write_released_files(output_directory):
    dataset, expected = create_dataset(), {}
    for name, (estimator, label) in create_estimators().items():
        estimator.fit(select_features(dataset), dataset[label])
        joblib.dump(estimator, output_directory / f"{name}.joblib", compress=3)
        expected[f"{name}.joblib"] = get_estimator_outputs(estimator, dataset)
    (output_directory / "unfitted.pkl").write_bytes(pickle.dumps(create_classifier([PARITY])))
    for name, (learner, features) in create_learners().items():
        rule = solve_learner(learner, features, dataset).rule
        rule.save(output_directory / f"{name}.json")
        expected[f"{name}.json"] = rule.probabilities(dataset)[1].tolist()
    (output_directory / "expected.json.gz").write_bytes(
        gzip.compress(json.dumps(expected).encode())
    )


if __name__ == "__main__":
    write_released_files(Path(sys.argv[1]))
