"""`FairClassifier` with a cross-fitted model of the groups."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import fairopt as fo

PARITY = [fo.demographic_parity("sex", within=0.02)]


def generate_task(row_count, seed):
    rng = np.random.default_rng(seed)
    is_male, skill = rng.random(row_count) < 0.5, rng.normal(size=row_count)
    height = 3 * is_male + rng.normal(size=row_count)
    table = pd.DataFrame({"skill": skill, "height": height, "sex": np.where(is_male, "M", "F")})
    return table, 2 * skill + 2 * is_male - 1 + rng.logistic(size=row_count) > 0


def create_classifier(estimator=None, **options):
    estimator = estimator or LogisticRegression()
    return fo.FairClassifier(estimator, PARITY, cv=2, random_state=0, **options)


@pytest.mark.parametrize("source", ["cross-fitted", "frozen score", "both frozen", "features"])
def test_predict_needs_no_group(source):
    (table, y), (new_table, new_y) = generate_task(2000, 0), generate_task(5000, 1)
    features, options = table.drop(columns="sex"), {"group_estimator": LogisticRegression()}
    if "frozen" in source:
        options["estimator"] = FrozenEstimator(LogisticRegression().fit(features, y))
    if source == "both frozen":
        options["group_estimator"] = FrozenEstimator(
            LogisticRegression().fit(features, table["sex"])
        )
    if source == "features":
        options = {"adjust_by": "height", "randomize": False}
    model = clone(create_classifier(**options)).fit(
        table, y, sample_weight=1 + np.arange(len(y)) % 2
    )
    restored = pickle.loads(pickle.dumps(model))
    predictions = restored.predict(new_table.drop(columns="sex"))
    assert np.ptp(pd.Series(predictions).groupby(new_table["sex"]).mean()) < 0.08
    assert (predictions == new_y).mean() > 0.72
    np.testing.assert_array_equal(predictions, model.predict(new_table))


def test_rule_is_solved_on_held_out_group_probabilities():
    # In-sample, one nearest neighbor would return the true group, and the solution would say so.
    table, y = generate_task(600, 0)
    model = create_classifier(group_estimator=KNeighborsClassifier(1)).fit(
        table, y.astype(int) + (table["skill"] > 1)
    )
    assert "P(sex = M)" in model.rule_.reads.names
    assert len(model.group_estimators_) == 2
    assert "adjustment_reveals_group" not in [note.code for note in model.solution_.notes]


def test_group_estimator_needs_a_group_that_the_rule_does_not_read():
    with pytest.raises(fo.SpecError, match="there are none"):
        create_classifier(group_estimator=LogisticRegression(), uses="sex").fit(
            *generate_task(50, 0)
        )
