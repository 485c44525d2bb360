"""Estimators pickle as versioned records, and `fairopt migrate` converts what 0.1.0 stored."""

import copy
import dataclasses
import io
import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.base import clone

import fairopt as fo
from fairopt.cli.main import main
from fairopt.sklearn import migrate_pickle
from fairopt.spec.serialization import RECORD_TYPES
from tests.support import released_estimators as released

DIRECTORY = released.RELEASED_DIRECTORY / "78f468d"
DATASET = released.create_dataset()
FEATURES = released.select_features(DATASET)
ESTIMATORS = released.create_estimators()

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


def run_migrate(input_path, output_path):
    return CliRunner().invoke(main, ["migrate", str(input_path), "-o", str(output_path)])


def load_stable_pickle(content):
    """Unpickle, and assert that no internal module of fairopt is named."""

    class CheckingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("fairopt.") or module == "fairopt.sklearn", (module, name)
            return super().find_class(module, name)

    return CheckingUnpickler(io.BytesIO(content)).load()


def load_migrated(input_path, tmp_path):
    result = run_migrate(input_path, tmp_path / "new.pkl")
    assert result.exit_code == 0, result.output
    assert "runs the pickle" in result.stderr
    return load_stable_pickle((tmp_path / "new.pkl").read_bytes())


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_released_pickle_predicts_the_same_after_migration(name, tmp_path):
    expected = pd.read_csv(DIRECTORY / "expected.csv")
    estimator = load_migrated(DIRECTORY / f"{name}.pkl", tmp_path)
    features = expected[["id", "x", "sex"]]
    assert estimator.predict(features) == pytest.approx(expected[name].to_numpy(), abs=1e-10)
    assert estimator.rule_ is estimator.solution_.rule
    assert "Optimal" in repr(estimator.solution_)
    refitted = clone(estimator).fit(features, expected["y" if name == "classifier" else "t"])
    assert list(refitted.solution_.spec.require) == list(estimator.solution_.spec.require)
    assert joblib.load(tmp_path / "new.pkl").seed_ == estimator.seed_


@pytest.mark.parametrize("name", sorted(ESTIMATORS.keys() - {"calibrated"}))
def test_every_released_estimator_type_migrates(name, tmp_path):
    estimator = load_migrated(released.SKLEARN_1_8_DIRECTORY / f"{name}.joblib", tmp_path)
    expected = released.read_expected_outputs()[f"{name}.joblib"]
    assert released.get_estimator_outputs(estimator, DATASET) == expected


@pytest.mark.parametrize("name", ["requirements", "search", "multiclass"])
def test_stored_record_opens_without_migration(name):
    path = released.RELEASED_DIRECTORY / "record-1" / f"{name}.pkl"
    predictions = load_stable_pickle(path.read_bytes()).predict(FEATURES).tolist()
    assert predictions == released.read_expected_outputs()[f"{name}.joblib"]["predictions"]


def test_model_whose_scores_would_change_names_the_version_that_it_needs(tmp_path):
    result = run_migrate(released.SKLEARN_1_8_DIRECTORY / "calibrated.joblib", tmp_path / "new.pkl")
    assert result.exit_code == 2
    assert "scikit-learn==1.8.0" in result.stderr


def test_unfitted_released_estimator_migrates(tmp_path):
    estimator = load_migrated(released.SKLEARN_1_8_DIRECTORY / "unfitted.pkl", tmp_path)
    assert estimator.fit(FEATURES, DATASET["label"]).solution_.requirements["holds"].all()


def test_released_rule_migrates_to_the_current_version(tmp_path):
    expected, output_path = pd.read_csv(DIRECTORY / "expected.csv"), tmp_path / "new.json"
    assert run_migrate(DIRECTORY / "forest.json", output_path).exit_code == 0
    assert json.loads(output_path.read_bytes())["version"] > 1
    for path in (DIRECTORY / "forest.json", output_path):
        decisions = fo.load(path).decide(expected, seed=3, id="id")
        assert decisions.tolist() == expected["forest"].tolist()


@pytest.mark.parametrize("output_name", ["old.pkl", "link.pkl"])
def test_migration_never_overwrites_its_input(output_name, tmp_path):
    content, path = (DIRECTORY / "classifier.pkl").read_bytes(), tmp_path / "old.pkl"
    path.write_bytes(content)
    (tmp_path / "link.pkl").symlink_to(path)
    assert run_migrate(path, tmp_path / output_name).exit_code == 2
    with pytest.raises(fo.SpecError, match="same file"):
        migrate_pickle(path, tmp_path / output_name)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        ((DIRECTORY / "classifier.pkl").read_bytes()[:500], "damaged"),
        (b"cabsent_module\nEncoder\n.", "needs absent_module.Encoder"),
    ],
    ids=["empty", "truncated", "missing_module"],
)
def test_unreadable_pickle_is_an_error_and_writes_nothing(content, message, tmp_path):
    (tmp_path / "old.pkl").write_bytes(content)
    result = run_migrate(tmp_path / "old.pkl", tmp_path / "new.pkl")
    assert (result.exit_code, (tmp_path / "new.pkl").exists()) == (2, False)
    assert message in result.stderr


@pytest.mark.parametrize("name", ESTIMATORS)
def test_pickle_names_no_internal_module_and_keeps_every_attribute(name):
    template, label = ESTIMATORS[name]
    estimator = load_stable_pickle(pickle.dumps(template)).fit(FEATURES, DATASET[label])
    restored = load_stable_pickle(pickle.dumps(estimator))
    expected = released.get_estimator_outputs(estimator, DATASET)
    assert released.get_estimator_outputs(restored, DATASET) == expected
    assert vars(restored).keys() == vars(estimator).keys()
    if hasattr(estimator, "solution_"):
        solution, original = restored.solution_, estimator.solution_
        assert (repr(solution), solution.rule.about) == (repr(original), original.rule.about)
        assert vars(solution).keys() >= vars(original).keys()
        pd.testing.assert_frame_equal(solution.requirements, original.requirements)
        pd.testing.assert_frame_equal(
            solution.group_summaries[0].rates, original.group_summaries[0].rates
        )


def test_record_has_a_key_for_every_private_attribute():
    estimator = released.create_classifier([released.PARITY]).fit(FEATURES, DATASET["label"])
    assert not [key for key, _ in estimator.__getstate__()["public"]["items"] if key[0] == "_"]


def compute_manhattan_distance(first, second):
    return float(np.abs(first - second).sum())


def test_metric_function_survives_pickling():
    require = fo.individual_fairness(["x"], compute_manhattan_distance)
    estimator = released.create_classifier(require).fit(FEATURES[:30], DATASET["label"][:30])
    for restored in (load_stable_pickle(pickle.dumps(estimator)), copy.deepcopy(estimator)):
        assert np.array_equal(restored.predict_proba(FEATURES), estimator.predict_proba(FEATURES))


@pytest.mark.parametrize(("confidence", "expected"), [(0.9, "finite-sample"), (None, "calibrated")])
def test_record_without_guarantee_keeps_its_method(confidence, expected):
    estimator = released.create_classifier([fo.selection_rate <= 0.6], confidence=confidence)
    del estimator.guarantee, estimator.calibrate
    restored = clone(pickle.loads(pickle.dumps(estimator)))
    assert (restored.guarantee, restored.calibrate) == (expected, False)
    notes = restored.fit(FEATURES, DATASET["label"]).solution_.notes
    assert any("finite-sample guarantee" in note for note in notes) == (confidence is not None)


def test_newer_record_is_rejected():
    estimator = released.create_classifier(None)
    with pytest.raises(fo.DataError, match="Upgrade fairopt"):
        estimator.__setstate__(estimator.__getstate__() | {"record_version": 99})


def test_every_measure_and_requirement_has_a_record_type_with_all_its_fields():
    attributes = {entry.cls: set(entry.attributes.values()) for entry in RECORD_TYPES.values()}
    pending = [fo.Measure, fo.Requirement]
    while pending:
        cls = pending.pop()
        # The compiler's own clauses exist only during a solve.
        subclasses = [
            each
            for each in cls.__subclasses__()
            if each.__module__.startswith("fairopt") and ".compiler." not in each.__module__
        ]
        assert subclasses or cls in attributes, cls
        pending += subclasses
    for cls, names in attributes.items():
        assert names == {field.name for field in dataclasses.fields(cls)}, cls
