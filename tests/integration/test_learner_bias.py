"""A learner's rule meets its requirements on the holdout, and on average in the population."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import fairopt as fo

FEATURES = list("abcde")


def generate_people(row_count, seed):
    rng = np.random.default_rng(seed)
    group = rng.random(row_count) < 0.4
    features = rng.normal(size=(row_count, 5)) + np.outer(group, [0.8, 1.2, 0, 0, 0])
    label = rng.random(row_count) < special.expit(features @ [1.3, 0.5, 0.7, 0, 0] - 1.2)
    return pd.DataFrame(features, columns=FEATURES).assign(group=group, label=1 * label)


PEOPLE = generate_people(1500, 0)
FOUR_FIFTHS = fo.demographic_parity("group", ratio=0.8, favourable=1)


class CountingEstimator(LogisticRegression):
    fit_count = 0

    def fit(self, inputs, targets, sample_weight=None):
        CountingEstimator.fit_count += 1
        return super().fit(inputs, targets, sample_weight)


def solve_learner(require, people=PEOPLE, **options):
    decision = fo.Classification(learner=CountingEstimator(), features=FEATURES, label="label")
    CountingEstimator.fit_count = 0
    return fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=require), people, **options)


def compute_holdout_rates(solution, people=PEOPLE):
    return solution.probabilities[1][solution.holdout].groupby(people["group"]).mean()


def test_ratio_is_tightened_by_about_its_known_bias():
    """Without the correction, the ratio in this population averages 0.03 below the holdout's."""
    samples = [generate_people(2000, seed) for seed in range(4)]
    rates = [compute_holdout_rates(solve_learner(FOUR_FIFTHS, each), each) for each in samples]
    ratios = np.array([each.min() / each.max() for each in rates])
    assert ratios.min() >= 0.8 - 1e-8
    assert 0.81 < ratios.mean() < 0.87


def test_drift_includes_the_bias():
    solution = solve_learner(fo.demographic_parity("group", within=0.05))
    held = solution.probabilities[1][solution.holdout].groupby(PEOPLE["group"])
    plain_margin = 1.96 * np.sqrt((held.sem() ** 2).sum())
    value, drift = solution.requirements[["value", "drift"]].iloc[0]
    assert value < 0.05 - 1e-3
    assert drift >= plain_margin + 0.8 * (0.05 - value)


def test_exact_parity_holds_with_smoothed_thresholds(tmp_path):
    solution = solve_learner(fo.demographic_parity("group", within=0))
    assert "smoothed_thresholds" in [note.code for note in solution.notes if hasattr(note, "code")]
    assert np.ptp(compute_holdout_rates(solution)) < 1e-8
    assert solution.objective > 0.6
    solution.rule.save(tmp_path / "rule.json")
    loaded = fo.load(tmp_path / "rule.json", trusted=f"{__name__}.CountingEstimator")
    pd.testing.assert_frame_equal(loaded.probabilities(PEOPLE), solution.probabilities)


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_bootstrap_fits_no_models(confidence):
    solution = solve_learner(fo.demographic_parity("group", within=0.15), confidence=confidence)
    assert CountingEstimator.fit_count == solution.rule.fits
