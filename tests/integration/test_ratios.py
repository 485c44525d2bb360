"""Compare ratio parity with LPs at fixed levels and with enumeration of thresholds."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo

GROUPS, SCORES = 2, 5
DECISION = fo.Classification("score", "label", uses="group")
# Each ratio's numerator and denominator, as coefficients of (tp, fp, fn, tn).
PRECISION = np.array([[1, 0, 0, 0], [1, 1, 0, 0]])
NEGATIVE_PREDICTIVE_VALUE = np.array([[0, 0, 0, 1], [0, 0, 1, 1]])
ERROR_RATIO = np.array([[0, 0, 1, 0], [0, 1, 0, 0]])
CORRECT = np.array([1, 0, 0, 1])
RATIOS = {
    fo.predictive_parity: [PRECISION],
    fo.treatment_equality: [ERROR_RATIO],
    fo.conditional_use_accuracy_equality: [PRECISION, NEGATIVE_PREDICTIVE_VALUE],
}
TOLERANCES = [
    {},
    {"within": 0.04},
    {"ratio": 0.9},
    {"within": 0.03, "against": "overall"},
    {"ratio": 0.95, "against": "overall"},
]


def generate_counts(seed):
    """Return sample counts by group, score and label."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(20, 80, (GROUPS, SCORES))
    probability = np.linspace(0.15, 0.8, SCORES) + rng.uniform(-0.12, 0.12, (GROUPS, 1))
    positives = rng.binomial(sizes, probability)
    return np.stack([sizes - positives, positives], axis=-1)


def maximize_accuracy(counts, requirement, randomize=True):
    index = pd.MultiIndex.from_product(map(range, counts.shape), names=["group", "score", "label"])
    people = pd.Series(counts.ravel(), index, name="people").reset_index()
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=[requirement], randomize=randomize)
    return fo.solve(spec, people, count="people")


def compute_confusion_matrices(counts, selected):
    """Return each group's (tp, fp, fn, tn) from selection probabilities by group and score."""
    shares = product([selected, 1 - selected], [1, 0])
    return np.column_stack([(counts[..., label] * share).sum(axis=1) for share, label in shares])


def compute_allowed_interval(level, within=0.0, ratio=None, against="each_other"):
    """Return the feasible interval of group ratios, if the minimum or overall one is `level`."""
    low, high = (
        (level - within, level + within) if ratio is None else (level * ratio, level / ratio)
    )
    return low if against == "overall" else level, high


def is_parity_met(outcomes, ratio, tolerance, slack):
    top, bottom = ratio @ outcomes.T
    if bottom.min() < 1 - slack:
        return False
    values = top / bottom
    level = top.sum() / bottom.sum() if "against" in tolerance else values.min()
    low, high = compute_allowed_interval(level, **tolerance)
    return low - slack <= values.min() and values.max() <= high + slack


def compute_threshold_outcomes(counts):
    """Return (tp, fp, fn, tn) by group and threshold."""
    selections = np.triu(np.ones((SCORES + 1, SCORES)))
    return np.stack(
        [compute_confusion_matrices(counts, selected) for selected in selections], axis=1
    )


def solve_at_fixed_levels(outcomes, ratios, levels, tolerance):
    """Maximize the count of correct decisions over mixtures of thresholds in each group."""
    per_group = np.eye(GROUPS).repeat(SCORES + 1, axis=1)
    rows, limits = [], []
    for ratio, level in zip(ratios, levels, strict=True):
        top, bottom = (per_group * (outcomes @ part).ravel() for part in ratio)
        low, high = compute_allowed_interval(level, **tolerance)
        rows += [*(low * bottom - top), *(top - high * bottom), *-bottom]
        limits += [0] * 2 * GROUPS + [-1] * GROUPS
        if "against" in tolerance:
            excess = (top - level * bottom).sum(axis=0)
            rows += [excess, -excess]
            limits += [0, 0]
    result = linprog(-(outcomes @ CORRECT).ravel(), rows, limits, per_group, np.ones(GROUPS))
    return -result.fun if result.success else -np.inf


GRIDS = {
    fo.predictive_parity: [np.linspace(0.4, 0.9, 70)],
    fo.treatment_equality: [np.geomspace(0.2, 5, 70)],
    fo.conditional_use_accuracy_equality: [np.linspace(0.55, 0.8, 11)] * 2,
}


@pytest.mark.parametrize(("seed", "tolerance"), list(enumerate(TOLERANCES)), ids=str)
@pytest.mark.parametrize("definition", RATIOS)
def test_no_grid_level_exceeds_the_optimum(definition, seed, tolerance):
    counts, ratios = generate_counts(seed), RATIOS[definition]
    solution = maximize_accuracy(counts, definition("group", **tolerance))
    selected = solution.probabilities[1].to_numpy().reshape(counts.shape)[..., 0]
    actual, outcomes = (
        compute_confusion_matrices(counts, selected),
        compute_threshold_outcomes(counts),
    )
    best = max(
        solve_at_fixed_levels(outcomes, ratios, levels, tolerance)
        for levels in product(*GRIDS[definition])
    )
    assert solution.status == "optimal"
    assert (np.diff(selected) >= -1e-9).all()
    assert all(is_parity_met(actual, ratio, tolerance, slack=1e-6) for ratio in ratios)
    assert solution.objective == pytest.approx((actual @ CORRECT).sum() / counts.sum())
    assert 0 < best / counts.sum() <= solution.objective + 2e-7


@pytest.mark.parametrize("tolerance", TOLERANCES, ids=str)
@pytest.mark.parametrize("definition", RATIOS)
def test_deterministic_rule_is_the_best_of_all_thresholds(definition, tolerance):
    for seed in range(2):
        counts, requirement = generate_counts(seed), definition("group", **tolerance)
        accuracies = [
            (outcomes @ CORRECT).sum() / counts.sum()
            for outcomes in map(np.array, product(*compute_threshold_outcomes(counts)))
            if all(
                is_parity_met(outcomes, ratio, tolerance, slack=1e-9)
                for ratio in RATIOS[definition]
            )
        ]
        if accuracies:
            solution = maximize_accuracy(counts, requirement, randomize=False)
            assert solution.status == "optimal"
            assert solution.objective == pytest.approx(max(accuracies), abs=1e-7)
        else:
            with pytest.raises(fo.Infeasible):
                maximize_accuracy(counts, requirement, randomize=False)


@pytest.fixture(scope="module")
def defendants(data_directory):
    everyone = pd.read_csv(data_directory / "compas" / "compas.csv")
    return {2: everyone[everyone["race"].isin(["African-American", "Caucasian"])], 6: everyone}


COMPAS = fo.Classification("decile_score", "two_year_recid", uses="race")


@pytest.mark.parametrize(("races", "best_on_a_grid"), [(2, 0.655004), (6, 0.656662)])
def test_predictive_parity_on_compas(defendants, races, best_on_a_grid):
    people = defendants[races]
    spec = fo.Spec(COMPAS, maximize=fo.accuracy, require=[fo.predictive_parity("race")])
    solution = fo.solve(spec, people)
    selected = solution.probabilities[1]
    hits = (selected * people["two_year_recid"]).groupby(people["race"]).sum()
    assert solution.status == "optimal"
    assert solution.objective >= best_on_a_grid - 5e-7  # the expected value is rounded
    assert np.ptp(hits / selected.groupby(people["race"]).sum()) < 1e-7


def test_propublicas_error_rates_differ_while_precision_is_nearly_equal(defendants):
    people = defendants[2]
    flagged = (people["decile_score"] >= 5).astype(float)

    def evaluate_by_race(measure):
        values = fo.evaluate(measure.by("race"), people, flagged, decision=COMPAS)
        return values[["African-American", "Caucasian"]].to_numpy()

    assert evaluate_by_race(fo.false_positive_rate) == pytest.approx([805 / 1795, 349 / 1488])
    assert evaluate_by_race(fo.false_negative_rate) == pytest.approx([532 / 1901, 461 / 966])
    assert evaluate_by_race(fo.error_ratio) == pytest.approx([532 / 805, 461 / 349])
    assert evaluate_by_race(fo.precision) == pytest.approx([1369 / (1369 + 805), 505 / (505 + 349)])
    assert (
        np.ptp(evaluate_by_race(fo.precision))
        < 0.04
        < 0.2
        < np.ptp(evaluate_by_race(fo.false_positive_rate))
    )


def test_arithmetic_on_a_ratio_is_rejected():
    with pytest.raises(fo.SpecError):
        fo.parity(fo.precision + fo.accuracy, "group")
