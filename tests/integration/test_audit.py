"""Compare `fo.audit` with Fairlearn, SciPy, `fo.check`, a reference LP and simulation."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import fairopt as fo
from fairopt.analysis.audit.definitions import DefinitionSet
from fairopt.analysis.audit.disparities import DisparityEstimator
from fairopt.analysis.audit.group_pairs import find_widest_pair
from fairopt.analysis.audit.hypothesis_tests import apply_holm_correction
from fairopt.analysis.audit.measure_compiler import MeasureCompiler, MissingInputError
from fairopt.analysis.audit.sufficient_statistics import SufficientStatistics, X, assign_score_bins
from fairopt.analysis.audit.target_type import Classes
from fairopt.data.dataset import Dataset
from tests.support.paths import COMPAS_PATH

COUNTS = pd.read_csv(COMPAS_PATH)
COUNTS["high"] = (COUNTS["decile_score"] >= 5).astype(int)
COUNTS["risk"] = COUNTS["decile_score"] / 10 - 0.05
ROWS = COUNTS.loc[COUNTS.index.repeat(COUNTS["people"])].reset_index(drop=True)
LABEL = "two_year_recid"
DEFINITIONS = DefinitionSet(("g",), ())


def create_small_table(**columns):
    base = {"d": [1, 0, 1, 1, 0, 0], "y": [1, 0, 0, 1, 1, 0], "g": list("aaabbb")}
    return pd.DataFrame(base | columns)


@pytest.mark.parametrize("by", [["race"], ["race", "sex"]])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_compas_metrics_equal_fairlearn(by, is_weighted):
    metrics = pytest.importorskip("fairlearn.metrics")
    from sklearn.metrics import accuracy_score, precision_score

    weight = np.random.default_rng(0).lognormal(size=len(ROWS)) if is_weighted else None
    audit = fo.audit(
        ROWS.assign(w=weight),
        "high",
        LABEL,
        by=by,
        weight="w" if is_weighted else None,
        favourable=1,
        min_size=1,
    )
    names = ["selection_rate", "true_positive_rate", "false_positive_rate", "false_negative_rate"]
    functions = {name: getattr(metrics, name) for name in names} | {
        "accuracy": accuracy_score,
        "precision": lambda y, d, **w: precision_score(y, d, zero_division=np.nan, **w),
        "negative_predictive_value": lambda y, d, **w: precision_score(y, d, pos_label=0, **w),
    }
    frame = metrics.MetricFrame(
        metrics=functions,
        y_true=ROWS[LABEL],
        y_pred=ROWS["high"],
        sensitive_features=ROWS[by],
        sample_params={name: {"sample_weight": weight} for name in functions},
    )
    ours = audit.rates[list(functions)]
    pd.testing.assert_frame_equal(ours, frame.by_group, check_index_type=False, rtol=1e-10)
    gaps, fairlearn_gaps = audit.gaps["gap"], frame.difference()
    assert gaps["demographic parity"] == pytest.approx(fairlearn_gaps["selection_rate"])
    assert gaps["equalized odds"] == pytest.approx(fairlearn_gaps[names[1:3]].max())
    assert gaps["predictive parity"] == pytest.approx(fairlearn_gaps["precision"])
    assert audit.four_fifths == pytest.approx(frame.ratio()["selection_rate"])
    assert audit.accuracy == pytest.approx(frame.overall["accuracy"])


@pytest.mark.parametrize(("column", "target_type"), [("high", None), ("risk", "probabilities")])
def test_gaps_equal_those_of_check(column, target_type):
    given = "c_charge_degree"
    audit = fo.audit(
        COUNTS, column, LABEL, by="race", kind=target_type, given=given, count="people", min_size=1
    )
    special_cases = {
        "conditional parity": fo.conditional_parity("race", given),
        "mutual information": fo.mutual_information("race") <= 0,
    }
    require = {
        name: special_cases[name]
        if name in special_cases
        else getattr(fo, name.replace(" ", "_"))("race")
        for name in audit.gaps.index
    }
    decision = fo.Classification(column, LABEL)
    checked = fo.check(require, COUNTS, COUNTS[column], decision=decision, count="people")
    assert len(checked) == 10
    np.testing.assert_allclose(audit.gaps["gap"], checked["value"], rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"decision": "high", "over": "sex", "score": "decile_score", "uses": "race"},
        {"decision": "risk", "kind": "probabilities", "weight": "w"},
        {"decision": "risk", "threshold": 0.4, "given": "sex"},
        {"decision": "fine", "kind": "scores"},
    ],
)
def test_count_table_gives_the_audit_of_its_rows(options):
    rng = np.random.default_rng(0)
    counts = COUNTS.assign(w=rng.lognormal(size=len(COUNTS)), fine=rng.random(len(COUNTS)))
    rows = counts.loc[counts.index.repeat(counts["people"])].sample(frac=1, random_state=0)
    counts = pd.concat([counts, counts[:1].assign(race="Nobody", people=0)])
    one = fo.audit(rows, label=LABEL, by="race", **options)
    other = fo.audit(counts, label=LABEL, by="race", count="people", **options)
    for name in ("rates", "low", "high", "gaps", "subgroups"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), rtol=1e-8)
    assert str(one) == str(other)


def test_intervals_and_tests_equal_scipy():
    audit = fo.audit(
        ROWS, "decile_score", LABEL, by="race", threshold=5, confidence=0.9, min_size=1
    )
    table = pd.crosstab(ROWS["race"], ROWS["high"])
    scores = [group for _, group in ROWS.groupby("race")["decile_score"]]
    wilson = stats.binomtest(table.at["Asian", 1], 32).proportion_ci(0.9, "wilson")
    student = stats.ttest_1samp(scores[1], 0).confidence_interval(0.9)
    for name, expected in (("selection_rate", wilson), ("mean_output", student)):
        ends = audit.low.at["Asian", name], audit.high.at["Asian", name]
        assert ends == pytest.approx(tuple(expected))
    p = audit.gaps["p_alone"]
    assert np.log(p["mutual information"]) == pytest.approx(
        np.log(stats.chi2_contingency(table)[1])
    )
    two = ROWS[ROWS["race"].isin(["Asian", "Hispanic"])]
    p = fo.audit(two, "decile_score", by="race", kind="scores").gaps.at["mean parity", "p_alone"]
    assert p == pytest.approx(stats.ttest_ind(scores[1], scores[3], equal_var=False).pvalue)
    few = pd.DataFrame({"g": list("aabb"), "d": [1, 0, 1, 0], "n": [5, 1, 1, 6]})
    p = fo.audit(few, "d", by="g", count="n").gaps.at["demographic parity", "p_value"]
    assert p == pytest.approx(stats.fisher_exact([[5, 1], [1, 6]]).pvalue)


def test_holm_correction_is_a_step_down_procedure():
    adjusted = apply_holm_correction({"a": 0.01, "b": 0.04, "c": 0.03, "d": np.nan})
    assert adjusted == pytest.approx({"a": 0.03, "b": 0.06, "c": 0.06, "d": np.nan}, nan_ok=True)


def test_score_definitions_follow_their_formulas():
    audit = fo.audit(ROWS, "risk", LABEL, by="sex", kind="scores", min_size=1)
    observed = ROWS.groupby(["risk", "sex"])[LABEL].mean().unstack()
    means = ROWS.groupby([LABEL, "sex"])["risk"].mean().unstack()
    gaps = audit.gaps["gap"]
    assert gaps["calibration"] == pytest.approx(
        observed.sub(observed.index, axis=0).abs().max(axis=None)
    )
    assert gaps["test fairness"] == pytest.approx(np.ptp(observed.to_numpy(), axis=1).max())
    assert gaps["positive class balance"] == pytest.approx(np.ptp(means.loc[1]))
    assert gaps["negative class balance"] == pytest.approx(np.ptp(means.loc[0]))
    assert audit.gain is None
    assert "selection_rate" not in audit.rates


def test_calibrated_score_passes_despite_different_distributions_within_bins():
    risk = np.tile(np.linspace(0.005, 0.995, 100), 2)
    people = 1e6 * np.where(np.arange(200) < 100, risk, 1 - risk) ** 3
    half = pd.DataFrame({"risk": risk, "g": np.arange(200) // 100})
    both = pd.concat([half.assign(y=1, n=people * risk), half.assign(y=0, n=people * (1 - risk))])
    gaps = fo.audit(both, "risk", "y", by="g", kind="scores", count="n").gaps
    assert gaps.loc[["calibration", "test fairness"], "gap"].max() < 1e-9


def create_estimator(group, truth, x, weight, is_score=False):
    """Return the audit's `DisparityEstimator` alone, which is fast enough for simulation."""
    frame = pd.DataFrame({"g": group, "y": truth, "w": weight})
    dataset = Dataset(frame, ["g", "y"], weight=None if weight is None else "w")
    bins = assign_score_bins(x, dataset.get_weighted_values())
    statistics = SufficientStatistics.from_dataset(dataset, x, bins.row_bins if is_score else None)
    labels = dataset.match_conditions((("y", (True,)),))[statistics.patterns]
    selection, origin = (None, 0.0) if is_score else (X, None)
    compiler = MeasureCompiler(
        dataset, statistics.patterns, Classes(), labels, selection, origin, "y"
    )
    estimator = DisparityEstimator(statistics, dataset.get_grouping(["g"]), 0.05, 30 * is_score)
    for name, each in DEFINITIONS.measures.items():
        with suppress(MissingInputError):
            measure = compiler.compile_measure(each.measure)
            estimator.add_measure(name, measure, dataset.get_grouping([]))
    if is_score:
        estimator.add_score_bins(
            list(map(str, bins.upper_edges)), compiler.match_labelled_cells(), labels, origin
        )
    else:
        estimator.add_mutual_information(X)
    return estimator


def build_gap_table(estimator):
    definitions = DEFINITIONS.standard.items()
    return estimator.build_gap_table(
        {name: measures for name, measures in definitions if estimator.has_measure(measures[0])}
    )


DRAWS = 300


@pytest.mark.parametrize("design", ["plain", "weighted", "chances"])
def test_intervals_cover_at_the_nominal_rate(design):
    rng, rate = np.random.default_rng(1), np.array([0.3, 0.5])
    nats = special.rel_entr([rate, 1 - rate], [[0.4], [0.6]]).sum() / 2
    covered = []
    for _ in range(DRAWS):
        group, weight = rng.integers(2, size=1600), None
        x = rng.beta(4 * rate[group], 4 - 4 * rate[group])
        if design != "chances":
            x = 1.0 * (rng.random(len(x)) < x)
        if (
            design == "weighted"
        ):  # sampling depends on the decision, which invalidates Kish's effective size
            weight = np.where(x == 1, 5.0, 1.0)
            kept = rng.random(len(x)) < 1 / weight
            group, x, weight = group[kept], x[kept], weight[kept]
        actual = create_estimator(group, rng.random(len(x)) < 0.5, x, weight)
        shares, gaps = actual.get_estimates("selection_rate"), build_gap_table(actual)
        ends = (
            [end[0, 0] for end in shares.compute_interval(0.05)],
            find_widest_pair(shares).compute_ratio_interval(0.05),
        )
        ends += tuple(
            (gaps.at[name, "low"], gaps.at[name, "high"])
            for name in ("demographic parity", "mutual information")
        )
        covered.append([a <= t <= b for t, (a, b) in zip([0.3, 0.6, 0.2, nats], ends, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.035)


def test_identical_probabilities_in_a_small_sample_keep_a_nonzero_interval():
    audit = fo.audit(
        create_small_table(d=[0.3, 0.301, 0.302, 0.4, 0.4, 0.4]), "d", by="g", kind="probabilities"
    )
    assert (audit.high - audit.low)["selection_rate"].min() > 0.4
    assert audit.gaps.at["demographic parity", "p_value"] > 0.5


@pytest.mark.parametrize("design", ["plain", "weighted", "tiny group", "scores"])
def test_false_positive_rate_is_at_most_the_significance_level(design):
    rng, alone, together = np.random.default_rng(2), [], []
    sizes = [800, 400, 4 if design == "tiny group" else 400]
    group = np.repeat(range(3), sizes)
    for _ in range(DRAWS):
        risk = rng.beta(2, 3, len(group))
        weight = rng.lognormal(0, 0.7, len(group)) if design == "weighted" else None
        x = risk if design == "scores" else 1.0 * (risk > 0.6)
        gaps = build_gap_table(
            create_estimator(group, rng.random(len(x)) < risk, x, weight, design == "scores")
        )
        alone.append(gaps["p_alone"].to_numpy() < 0.05)
        together.append(gaps["p_value"].min() < 0.05)
    assert np.mean(alone, axis=0).max() < 0.09
    assert np.mean(alone) > (0.01 if design == "tiny group" else 0.03)
    assert np.mean(together) < 0.08


@pytest.mark.parametrize("uses", [[], ["sex"]])
def test_accuracy_gain_equals_the_reference_lp(uses):
    people = COUNTS.assign(low=COUNTS["decile_score"].isin([3, 7, 8]).astype(int))
    audit = fo.audit(
        people, "low", LABEL, by="sex", score="decile_score", uses=uses, count="people"
    )
    steps = people.groupby([*uses, "decile_score"]).ngroup().to_numpy()
    picks, n, y = np.eye(steps.max() + 1)[steps], people["people"], people[LABEL]

    def compute_coefficients_by_sex(among, gain=1, base=0):
        """Return each sex's mean as coefficients of the threshold probabilities and a constant."""
        weights = [n * among * (people["sex"] == sex) for sex in ("Female", "Male")]
        return [np.append((w * gain) @ picks, (w * base).sum()) / w.sum() for w in weights]

    chosen, rows = np.append(people.groupby(steps)["low"].mean(), 1), []
    one = np.eye(len(chosen))[-1]
    for a, b in (
        compute_coefficients_by_sex(1),
        compute_coefficients_by_sex(y),
        compute_coefficients_by_sex(1 - y),
        compute_coefficients_by_sex(1, 2 * y - 1, 1 - y),
    ):
        gap = abs((a - b) @ chosen)
        rows += [a - b - gap * one, b - a - gap * one]
    a, b = compute_coefficients_by_sex(1)
    for ratio, (x, z) in zip(
        audit.four_fifths_ratios["ratio"], [(a, b), (one - a, one - b)], strict=True
    ):
        rows += [ratio * x - z, ratio * z - x]
    unit = np.eye(len(chosen))
    rows += [unit[k] - unit[k + 1] for k in range(len(chosen) - 1) if k % 10 != 9]
    gain = np.append((n * (2 * y - 1)) @ picks, 0) / n.sum()
    bounds = [(0, 1)] * (len(chosen) - 1) + [(1, 1)]
    best = optimize.linprog(-gain, rows, np.zeros(len(rows)), bounds=bounds)
    assert audit.gain == pytest.approx(-best.fun - gain @ chosen, abs=1e-7)
    assert audit.gain > 0.01
    assert f"these rules {'' if uses else 'do not '}see the group" in " ".join(audit.notes)


def test_subgroup_rates_match_the_rows():
    over = ["race", "sex"]
    actual = fo.audit(ROWS, "risk", by="race", over="sex", kind="probabilities").subgroups
    expected = fo.worst_subgroups(fo.selection_rate, ROWS, ROWS["risk"], over=over, top=5)
    pd.testing.assert_frame_equal(actual.drop(columns="measure"), expected.reset_index(drop=True))


def test_undefined_rate_is_nan_and_left_out_of_its_gap():
    audit = fo.audit(
        create_small_table(d=[1, 0, 1, 0, 0, 0], y=[1, 0, 0, 0, 0, 0]), "d", "y", by="g"
    )
    for table in (audit.rates, audit.low, audit.high):
        assert table.loc["b", ["true_positive_rate", "precision", "error_ratio"]].isna().all()
    assert audit.gaps.loc["equal opportunity"].isna().all()
    assert audit.gaps.at["equalized odds", "gap"] == 0.5
    assert audit.four_fifths == 0
    assert "The precision of [g = b] has a denominator of zero" in str(audit)
    assert np.isnan(fo.audit(create_small_table(d=0), "d", "y", by="g").four_fifths)


@pytest.mark.parametrize(
    ("words", "labels", "options", "rate", "ratio"),
    [
        (("no", "yes"), (0, 1), {}, 2 / 3, 0.5),
        ((False, True), ("ok", "bad"), {"positive": "bad"}, 2 / 3, 0.5),
        (("ok", "bad"), ("ok", "bad"), {"positive": "ok"}, 1 / 3, 0.5),
        ((0, 1), (0, 1), {"positive": 0}, 1 / 3, 0.5),
        (("free", "held"), (0, 1), {"selected": "held", "favourable": "free"}, 2 / 3, 0.5),
    ],
)
def test_decisions_may_be_text_labels(words, labels, options, rate, ratio):
    people = create_small_table()
    people = people.assign(d=[words[d] for d in people["d"]], y=[labels[y] for y in people["y"]])
    audit = fo.audit(people, "d", "y", by="g", **options)
    assert audit.rates.at["a", "selection_rate"] == pytest.approx(rate)
    assert (audit.four_fifths, audit.accuracy) == pytest.approx((ratio, 2 / 3))


def test_four_fifths_ratio_is_of_the_favourable_decision():
    audit = fo.audit(COUNTS, "high", by="sex", count="people", favourable=0)
    spared = 1 - ROWS.groupby("sex")["high"].mean()
    assert audit.four_fifths == pytest.approx(spared.min() / spared.max())


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"d": np.linspace(0, 1, 6)}, {}, "threshold=.*kind='probabilities'"),
        ({"d": [0.2, 0.8] * 3}, {}, "selected=0.2 or selected=0.8. If they are scores"),
        ({"d": [1, 2] * 3}, {}, "Say which one predicts 1"),
        ({"d": ["no", "yes"] * 3}, {"positive": 0}, "Say which one predicts 0"),
        ({"d": range(6)}, {"kind": "probabilities"}, "outside 0 to 1"),
        ({"d": [1, None] * 3}, {}, "missing values"),
        ({}, {"kind": "probabilities", "threshold": 0.5}, "threshold= is for scores"),
        ({}, {"kind": "risk"}, "kind= is one of"),
        ({}, {"kind": "scores", "uses": "g"}, "need threshold="),
        ({}, {"selected": "hire"}, "not a value of the decision"),
        ({}, {"favourable": "hire"}, "neither a decision nor a label"),
        ({}, {"score": "nope"}, "no column 'nope'"),
        ({}, {"confidence": 95}, "confidence= is a probability"),
        ({}, {"given": "y"}, "cannot also form groups"),
        ({"g": "a"}, {}, "no groups to compare"),
    ],
)
def test_ambiguous_input_is_rejected_with_a_hint(columns, options, message):
    with pytest.raises((fo.DataError, fo.SpecError), match=message):
        fo.audit(create_small_table(**columns), "d", "y", by="g", **options)


def test_user_text_is_escaped():
    people = create_small_table(g=["x<script>"] * 3 + ["y\x1b[31m"] * 3).rename(
        columns={"d": "<b>"}
    )
    audit = fo.audit(people, "<b>", "y", by="g", min_size=1)
    page = audit._repr_html_()
    assert "x&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page
    assert "\x1b" not in str(audit)
