import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import fairopt as fo
from fairopt.analysis.diagnosis.learning_curves import fit_power_law

LOSSES = ["zero-one", "false-positive", "false-negative", "squared"]
PARTS = ["bias", "variance", "noise"]


class CellMean(RegressorMixin, BaseEstimator):
    """Predicts the mean label per value of the first feature, with a known distribution."""

    def fit(self, inputs, labels, sample_weight=None):
        cell = inputs.iloc[:, 0].to_numpy()
        weights = np.ones(len(cell)) if sample_weight is None else sample_weight
        total = np.bincount(cell, weights, 1000)
        self.means_ = np.bincount(cell, weights * labels, 1000) / np.where(total, total, 1)
        return self

    def predict(self, inputs):
        return self.means_[inputs.iloc[:, 0].to_numpy()]


class CellVote(ClassifierMixin, BaseEstimator):
    def fit(self, inputs, labels, sample_weight=None):
        self.mean_ = CellMean().fit(inputs, labels, sample_weight)
        return self

    def predict(self, inputs):
        return (self.mean_.predict(inputs) > 0.5).astype(int)


def run_diagnosis(learner, data, **options):
    defaults = {"features": ["cell", "hidden"], "label": "y", "by": "group", "clusters": "cell"}
    return fo.diagnose(learner, data, **defaults | {"resamples": 20} | options)


def add_labels(data, probability, seed=1):
    return data.assign(p=probability, y=np.random.default_rng(seed).random(len(data)) < probability)


# Eight equiprobable patterns. The learner observes the cell but not `hidden`, so it is biased.
PATTERNS = pd.DataFrame(
    {
        "group": list("aaaabbbb"),
        "cell": [0, 0, 1, 1, 2, 2, 3, 3],
        "hidden": [0, 1] * 4,
        "p": [0.25, 0.35, 0.95, 0.9, 0.95, 0.35, 0.05, 0.65],
    }
)


def generate_people(people, seed=0):
    data = PATTERNS.sample(people, replace=True, random_state=seed, ignore_index=True)
    return add_labels(data, data["p"], seed + 1)


def compute_exact_decomposition(loss, rows):
    """Sum over every possible training count of rows and of positive labels in a cell."""
    size, yes = np.ogrid[: rows + 1, : rows + 1]
    mean = yes / np.maximum(size, 1)
    records = []
    for pattern in PATTERNS.itertuples():
        p, rate = pattern.p, PATTERNS["p"][PATTERNS["cell"] == pattern.cell].mean()
        probability = stats.binom.pmf(size, rows, 0.25) * stats.binom.pmf(yes, size, rate)
        if loss == "squared":
            main = (probability * mean).sum()
            terms = [(main - p) ** 2, (probability * (mean - main) ** 2).sum(), p * (1 - p)]
            records.append([1, *terms, *terms])
            continue
        predicts_positive = probability[mean > 0.5].sum()
        main, best = predicts_positive > 0.5, p > 0.5
        false_positives, false_negatives = (1 - p) * (loss != LOSSES[2]), p * (loss != LOSSES[1])
        cost_difference = false_positives - false_negatives
        noise = false_positives if best else false_negatives
        steps = [
            (int(main) - best) * cost_difference,
            (predicts_positive - main) * cost_difference,
            noise,
        ]
        amount, agrees = (
            false_positives + false_negatives,
            predicts_positive if best else 1 - predicts_positive,
        )
        deviations = abs(predicts_positive - main) * (1 if main == best else -1)
        domingos = [amount * (main != best), amount * deviations, (2 * agrees - 1) * noise]
        records.append([amount, *steps, *domingos])
    sums = pd.DataFrame(records).groupby(PATTERNS["group"]).sum().to_numpy()
    return sums[:, 1:4] / sums[:, :1], sums[:, 4:] / sums[:, :1]


@pytest.mark.parametrize("loss", LOSSES)
def test_decomposition_sums_to_the_loss_and_recovers_each_component(loss):
    learner = CellMean() if loss == "squared" else CellVote()
    diagnosis = run_diagnosis(
        learner, generate_people(20_000), loss=loss, truth="p", rows=24, resamples=1000
    )
    steps, domingos = compute_exact_decomposition(loss, 24)
    tolerance = 0.005 if loss == "squared" else 0.025
    assert np.abs(steps).max(axis=0).min() > 2 * tolerance
    for table, expected in [(diagnosis.parts, steps), (diagnosis.domingos, domingos)]:
        assert table[PARTS].to_numpy() == pytest.approx(expected, abs=tolerance)
        assert table[PARTS].sum(axis=1).to_numpy() == pytest.approx(table["loss"], abs=1e-12)
    assert diagnosis.between == ("b", "a")
    assert diagnosis.gap[PARTS].sum() == pytest.approx(diagnosis.gap["loss"])
    assert diagnosis.gap["loss"] == pytest.approx(
        steps[1].sum() - steps[0].sum(), abs=2 * tolerance
    )
    assert (diagnosis.noise_bounds["low"] <= steps[:, 2]).all()
    assert (steps[:, 2] <= diagnosis.noise_bounds["high"]).all()


def test_single_label_does_not_separate_bias_from_noise():
    data = generate_people(1000)
    blind, informed = run_diagnosis(CellVote(), data), run_diagnosis(CellVote(), data, truth="p")
    assert blind.parts[["bias", "noise"]].isna().all(axis=None)
    assert blind.domingos is None
    assert "cannot tell bias from noise" in str(blind)
    together = informed.parts["bias"] + informed.parts["noise"]
    assert blind.parts["bias_and_noise"].to_numpy() == pytest.approx(together)


@pytest.mark.parametrize(("loss", "repeats"), [("squared", 2), ("zero-one", 41)])
def test_repeated_labels_identify_noise(loss, repeats):
    data = generate_people(4000)
    votes = {f"y{k}": add_labels(data, data["p"], k + 5)["y"] for k in range(repeats)}
    learner = CellMean() if loss == "squared" else CellVote()
    diagnosis = run_diagnosis(learner, data.assign(**votes), label=list(votes), loss=loss)
    assert diagnosis.parts["noise"].to_numpy() == pytest.approx(
        compute_exact_decomposition(loss, 9)[0][:, 2], abs=0.012
    )
    assert diagnosis.parts[PARTS].sum(axis=1).to_numpy() == pytest.approx(diagnosis.parts["loss"])


def test_bounds_contain_the_bayes_error_of_gaussian_classes():
    rng, apart = np.random.default_rng(0), np.array([3.0, 1.0])
    group, y = rng.integers(2, size=(2, 8000))
    x, z = rng.normal(size=(2, 8000))
    data = pd.DataFrame({"x": x + y * apart[group], "z": 50 * z, "y": y, "group": group})
    bounds = run_diagnosis(GaussianNB(), data, features=["x", "z"], clusters=2).noise_bounds
    bayes = stats.norm.cdf(-apart / 2)
    assert bounds.filter(like="low").le(bayes, axis=0).all(axis=None)
    assert bounds.filter(like="high").ge(bayes, axis=0).all(axis=None)
    assert bounds["high"][0] < bounds["low"][1]
    for name, formula in [
        ("mahalanobis_high", 0.5 / (1 + apart**2 / 4) + 0.01),  # with its sampling margin
        ("bhattacharyya_high", np.exp(-(apart**2) / 8) / 2),
        ("bhattacharyya_low", (1 - np.sqrt(1 - np.exp(-(apart**2) / 4))) / 2),
    ]:
        assert bounds[name].to_numpy() == pytest.approx(formula, abs=0.012)


@pytest.mark.parametrize("law", [(2.0, 0.5, 0.1), (-0.7, 0.33, 0.4), (30.0, 1.0, 0.0)])
def test_power_law_is_recovered(law):
    sizes = 50 * 2 ** np.arange(6)
    assert fit_power_law(sizes, law[0] * sizes ** -law[1] + law[2], 1) == pytest.approx(
        law, abs=1e-6
    )


def test_curves_follow_the_known_law_of_least_squares():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(2400, 20))).rename(columns=str)
    features, group = list(data), rng.integers(2, size=2400)
    data = data.assign(group=group, y=data["0"] + rng.normal(size=2400) * (1 + group))
    diagnosis = run_diagnosis(
        LinearRegression(), data, features=features, loss="squared", clusters=2
    )
    noise = np.array([1, 4])
    expected = noise[diagnosis.curves["group"]] + noise.mean() * 21 / (
        diagnosis.curves["rows"] - 22
    )
    assert diagnosis.curves["loss"].to_numpy() == pytest.approx(expected, rel=0.15)
    assert diagnosis.fits["c"].to_numpy() == pytest.approx(noise, rel=0.15)
    limit = diagnosis.forecast.iloc[-1]
    assert limit["rows"] == np.inf
    assert 2 < limit["low"] < 3 < limit["high"] < 4


@pytest.mark.parametrize("clusters", [3, "cell", ["in 0", "in 1", "in 2"]])
def test_planted_cluster_is_found(clusters):
    rng = np.random.default_rng(0)
    cell, group = rng.integers(3, size=3000), rng.integers(2, size=3000)
    data = pd.DataFrame({"cell": cell, "group": group, "age": cell + rng.normal(0, 0.1, 3000)})
    data = add_labels(data, np.where((cell == 2) & (group == 1), 0.4, 0.05))
    data = data.assign(**{f"in {k}": np.where(cell == k, 0.9, 0.05) for k in range(3)})
    diagnosis = run_diagnosis(CellVote(), data, features=["cell", "age"], clusters=clusters)
    top = diagnosis.clusters.iloc[0]
    assert set(top["description"].split(", ")) <= {"high cell", "high age", "cell = 2", "in 2"}
    assert top["description"] in diagnosis.reading[-1]
    shares = data["in 2"] if isinstance(clusters, list) else data["cell"] == 2
    errors = [np.average(data["y"], weights=shares * (group == g)) for g in (1, 0)]
    assert (top["worst"], top["best"]) == (1, 0)
    assert [top["worst_loss"], top["best_loss"]] == pytest.approx(errors, abs=0.003)
    assert (diagnosis.clusters["gap"].iloc[1:] < 0.05).all()


def generate_disparity(cause, seed=0):
    """Generate data on which group 1 has the higher loss, due to `cause` alone."""
    rng = np.random.default_rng(seed)
    group, hidden = rng.integers(2, size=(2, 3000))
    cell = rng.integers(2, size=3000) + 2 * group
    if cause == "variance":
        group = (rng.random(3000) < 0.3).astype(int)
        cell = np.where(group, rng.integers(2, 250, size=3000), cell % 2)
    probability = np.where(cell % 2, 0.97, 0.03)
    if cause == "bias":
        probability = np.where(group & hidden & cell % 2, 0.03, probability)
    if cause == "noise":
        probability = np.where(group, np.where(cell % 2, 0.7, 0.3), probability)
    if cause == "variance":
        probability = np.where(cell % 2, 0.7, 0.3)
    return add_labels(
        pd.DataFrame({"cell": cell, "hidden": hidden, "group": group}), probability, seed + 1
    )


@pytest.mark.parametrize("truth", ["p", None])
@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("bias", "change the model"),
        ("variance", "collect more rows"),
        ("noise", "collect more features"),
    ],
)
def test_recommendation_names_the_planted_cause(cause, remedy, truth):
    diagnosis = run_diagnosis(CellMean(), generate_disparity(cause), loss="squared", truth=truth)
    assert (diagnosis.remedy, diagnosis.between) == (remedy, (1, 0))
    assert diagnosis.reading[2].startswith(remedy.capitalize())
    assert run_diagnosis(CellVote(), generate_disparity(cause), truth=truth).remedy == remedy


def test_decreasing_learning_curve_leaves_the_asymptote_undetermined():
    diagnosis = run_diagnosis(CellVote(), generate_disparity("variance"))
    limit = diagnosis.forecast.iloc[-1]
    assert diagnosis.fits["c"][1] < 0.2  # though both groups' Bayes error is 0.3
    assert limit["low"] < 0 < limit["high"]


def test_insignificant_gap_has_no_remedy():
    diagnosis = run_diagnosis(CellVote(), generate_disparity("nothing"))
    assert diagnosis.remedy is None
    assert "Chance alone" in diagnosis.reading[1]


def test_inconclusive_bounds_give_only_a_hint():
    diagnosis = run_diagnosis(CellVote(), generate_disparity("noise"), loss="false-positive")
    assert diagnosis.remedy is None
    assert "hints at noise" in diagnosis.reading[2]


def are_diagnoses_equal(first, second):
    tables = ["parts", "noise_bounds", "curves", "fits", "forecast", "clusters"]
    return all(getattr(first, name).equals(getattr(second, name)) for name in tables)


def test_result_depends_only_on_the_seed():
    data, forest = generate_people(200), ExtraTreesClassifier(1, max_depth=2)
    first = run_diagnosis(forest, data, clusters=3)
    reordered = data.sample(frac=1, random_state=3, ignore_index=True)
    assert are_diagnoses_equal(first, run_diagnosis(forest, reordered, clusters=3))
    assert not hasattr(forest, "estimators_")
    assert not are_diagnoses_equal(
        run_diagnosis(CellVote(), data), run_diagnosis(CellVote(), data, seed=1)
    )


def test_result_is_independent_of_job_count():
    from joblib import parallel_config

    data = generate_people(300)
    with parallel_config("threading"):
        assert are_diagnoses_equal(
            run_diagnosis(CellVote(), data), run_diagnosis(CellVote(), data, n_jobs=2)
        )


def test_counts_act_as_repeated_rows():
    data = generate_people(500)
    counted = data.value_counts().reset_index()
    assert are_diagnoses_equal(
        run_diagnosis(CellVote(), data), run_diagnosis(CellVote(), counted, count="count")
    )


def test_weights_are_passed_to_the_learner_and_the_losses():
    data = generate_people(3000)
    diagnosis = run_diagnosis(CellVote(), data.assign(w=1 + 99 * data["hidden"]), weight="w")
    # Rows with hidden = 1 then determine every majority vote, and incur nearly all of the loss.
    assert diagnosis.parts["loss"].to_numpy() == pytest.approx([0.225, 0.35], abs=0.03)


@pytest.mark.parametrize("is_alone", [True, False])
def test_text_works_through_a_pipeline(is_alone):
    rng = np.random.default_rng(0)
    topic, group = rng.integers(2, size=(2, 400))
    words = np.array(["mild routine visit", "cardiac chest pain"])[topic]
    notes = [f"{text} bed{rng.integers(40)}" for text in words]
    data = pd.DataFrame({"note": notes, "ward": rng.choice(["x", "z"], 400), "group": group})
    data = add_labels(data, np.where(topic, np.where(group, 0.55, 1), 0))
    both = make_column_transformer((CountVectorizer(), "note"), (OneHotEncoder(), ["ward"]))
    learner = make_pipeline(CountVectorizer() if is_alone else both, MultinomialNB())
    features = "note" if is_alone else ["note", "ward"]
    top = run_diagnosis(learner, data, features=features, clusters=4 - 2 * is_alone).clusters.iloc[
        0
    ]
    assert "note has 'c" in top["description"]
    assert top["gap"] > 0.25


def test_missing_features_several_group_columns_and_probabilities():
    data = generate_people(600).assign(x=lambda d: d["p"].where(d.index % 9 > 0))
    tree = DecisionTreeClassifier(max_depth=3)
    diagnosis = run_diagnosis(
        tree, data, features="x", by=["group", "hidden"], loss="squared", clusters=4
    )
    assert diagnosis.parts.index.names == ["group", "hidden"]
    assert set(diagnosis.curves["group"]) == set(diagnosis.parts.index)
    assert diagnosis.parts["loss"].idxmax() == diagnosis.between[0]
    assert "b, 1" in str(diagnosis)


def test_user_text_is_escaped():
    data = generate_disparity("noise")
    data["group"] = data["group"].map({0: "<script>a</script>", 1: "red\x1b[31m <b>"})
    data["place"] = data["hidden"].map({0: "<img src=x>", 1: "bell\x07"})
    diagnosis = run_diagnosis(CellVote(), data, clusters="place")
    page = diagnosis._repr_html_()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script", "<img", "<b>"))
    assert not {"\x1b", "\x07"} & set(str(diagnosis))


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (CellVote(), {"loss": "zero_one"}, "Did you mean 'zero-one'"),
        (CellMean(), {}, "not a classifier"),
        (CellVote, {}, "estimator first"),
        (LinearSVC(), {"loss": "squared"}, "gives none"),
        (KNeighborsClassifier(), {"weight": "p"}, "no sample_weight"),
        (CellVote(), {"features": ["cell", "y"]}, "among features"),
        (CellVote(), {"features": []}, "names no column"),
        (CellVote(), {"features": ["cel"]}, "Did you mean 'cell'"),
        (CellVote(), {"label": "p"}, "diagnosed on two"),
        (CellVote(), {"truth": "cell"}, "between 0 and 1"),
        (CellVote(), {"clusters": ["cell"]}, "columns of shares"),
        (CellVote(), {"clusters": 2.5}, "how many to find"),
        (CellVote(), {"rows": 10**6}, "more than the 200 people"),
        (CellVote(), {"by": "one"}, "one group"),
        (CellVote(), {"by": "rare"}, "needs 10 people"),
        (CellVote(), {"count": "p"}, "has fractions"),
        (GaussianNB(), {"features": ["group"]}, "encoder"),
    ],
)
def test_invalid_input_is_rejected(learner, options, message):
    data = generate_people(200).assign(one=1, rare=np.arange(200) < 3)
    with pytest.raises((fo.SpecError, fo.DataError), match=message):
        run_diagnosis(learner, data, **options)


def test_scikit_learn_loads_on_first_use():
    code = "import sys, fairopt; fairopt.diagnose; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
