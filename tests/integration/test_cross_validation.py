"""`compare` with test= and folds=."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.cli.main import main

SPEC = fo.Spec(fo.Classification("score", "label", uses="group"), maximize=fo.accuracy)
PARITY = {"parity": fo.demographic_parity("group")}


def generate_people(row_count, seed=0, groups=2):
    rng = np.random.default_rng(seed)
    group = rng.integers(groups, size=row_count)
    score = (rng.beta(2 + group % 2, 3) * 20).round() / 20
    return pd.DataFrame({"group": group, "score": score, "label": rng.binomial(1, score)})


def test_test_set_metrics_equal_directly_computed_values():
    people, others = generate_people(800), generate_people(600, seed=1)
    row = fo.compare(SPEC, people, PARITY, test=others).loc["parity"]
    probability = fo.solve(SPEC.requiring(PARITY), people).rule.probabilities(others)[1]
    assert row["held_out"] == pytest.approx(
        np.where(others["label"], probability, 1 - probability).mean()
    )
    assert row["held_out parity"] == pytest.approx(
        np.ptp(probability.groupby(others["group"]).mean())
    )
    assert row["parity"] == pytest.approx(0, abs=1e-8)


def test_folds_detect_overfitting():
    people = generate_people(1200, groups=40).assign(
        label=np.random.default_rng(5).integers(2, size=1200)
    )
    row = fo.compare(SPEC, people, PARITY, folds=4).loc["baseline"]
    assert row["objective"] > 0.56
    assert row["held_out"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("shift", [0, 0.15])
def test_held_out_gaps_estimate_and_cover_those_of_the_population(shift):
    scores, sizes = np.linspace(0.1, 0.9, 9), [600, 300, 30, 20]
    population = pd.MultiIndex.from_product([range(4), scores, [0, 1]]).to_frame(index=False)
    population.columns = ["group", "score", "label"]
    density = np.exp(-((population["score"] - 0.45 - shift * (population["group"] % 2)) ** 2) / 0.1)
    density *= np.where(population["label"], population["score"], 1 - population["score"])
    shares = (density / density.groupby(population["group"]).transform("sum")).to_numpy()
    rng, errors, covered_count = np.random.default_rng(0), [], 0
    for _ in range(10):
        sample = population.assign(n=rng.multinomial(sizes, shares.reshape(4, -1)).ravel())
        row = fo.compare(SPEC, sample, PARITY, folds=3, count="n").loc["parity"]
        rule = fo.solve(SPEC.requiring(PARITY), sample, count="n").rule
        selected = rule.probabilities(population)[1].to_numpy() * shares
        gap = np.ptp(selected.reshape(4, -1).sum(axis=1))
        errors.append(row["held_out parity"] - gap)
        covered_count += row["held_out_gap_low"] <= gap <= row["held_out_gap_high"]
    assert abs(np.mean(errors)) < 0.06
    assert covered_count >= 9


def test_constant_rule_has_no_held_out_gap():
    spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
    people = generate_people(600).assign(score=lambda rows: rows["score"] + 2 * rows["group"])
    row = fo.compare(spec, people, PARITY, folds=3).loc["parity"]
    assert list(row[["held_out parity", "held_out_gap_high"]]) == pytest.approx([0, 0], abs=1e-9)
    assert row["held_out"] == pytest.approx(row["objective"], abs=0.01)


def test_intervals_on_a_test_set_equal_the_normal_approximation():
    people, others = generate_people(800), generate_people(20_000, seed=1)
    definitions = {"loose": fo.demographic_parity("group", within=0.9)}
    row = fo.compare(SPEC, people, definitions, test=others).loc["loose"]
    rule = fo.solve(SPEC.requiring(definitions), people).rule
    selected = rule.probabilities(others)[1]
    accuracy = np.where(others["label"], selected, 1 - selected)
    expected = stats.norm.interval(0.95, accuracy.mean(), stats.sem(accuracy))
    assert list(row[["held_out_low", "held_out_high"]]) == pytest.approx(expected, abs=1e-4)
    test = stats.ttest_ind(*(selected[others["group"] == g] for g in (1, 0)), equal_var=False)
    assert list(row[["held_out_gap_low", "held_out_gap_high"]]) == pytest.approx(
        list(test.confidence_interval()), abs=1e-4
    )


def test_folds_are_independent_of_row_order_and_counts():
    people = generate_people(500)
    counted = people.value_counts().rename("n").reset_index()
    expected = fo.compare(SPEC, people, PARITY, folds=3)
    shuffled = people.sample(frac=1, random_state=0).assign(id=range(500))
    pd.testing.assert_frame_equal(fo.compare(SPEC, shuffled, PARITY, folds=3), expected)
    pd.testing.assert_frame_equal(fo.compare(SPEC, counted, PARITY, folds=3, count="n"), expected)


def test_totals_are_rescaled_in_every_fold():
    table = fo.compare(SPEC, generate_people(4000), {"budget": fo.count() <= 400}, folds=4)
    assert table.loc["budget", "held_out budget"] == pytest.approx(400, rel=0.1)


def test_singleton_group_is_excluded_with_a_note():
    people = pd.concat(
        [generate_people(300), generate_people(1).assign(group=9)], ignore_index=True
    )
    decision = fo.Classification("score", "label", uses="group", min_cell=1)
    table = fo.compare(fo.Spec(decision, maximize=fo.accuracy), people, PARITY, folds=3)
    assert table["held_out"].notna().all()
    assert any("group was in no other fold" in note for note in table.attrs["notes"])


@pytest.mark.parametrize(
    ("decision", "objective"),
    [
        (fo.Regression("score", "label", uses="group", grid=6), -fo.squared_loss),
        (fo.Classification(learner=LogisticRegression(), features="score", label="label"), None),
        (fo.SingleSlot({"ad": "score"}, uses="group"), fo.total_value),
    ],
    ids=["regression", "learner", "single slot"],
)
def test_every_rule_can_be_cross_validated(decision, objective):
    spec = fo.Spec(decision, maximize=fo.accuracy if objective is None else objective)
    people = generate_people(1500).assign(weight=np.arange(1500) % 3)
    table = fo.compare(spec, people, PARITY, folds=2, weight="weight")
    assert table["held_out"].to_numpy() == pytest.approx(table["objective"].to_numpy(), rel=0.12)
    assert (table["cost"] >= 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds="),
        ({"folds": 1000}, "at most"),
        ({"folds": 2, "test": generate_people(5)}, "not both"),
        ({"test": generate_people(50, groups=3)}, "not solved for"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises((fo.SpecError, fo.DataError), match=message):
        fo.compare(SPEC, generate_people(60), PARITY, **options)


def test_command_cross_validates_by_default(tmp_path):
    people, others = generate_people(400), generate_people(300, seed=1)
    people.to_csv(tmp_path / "people.csv", index=False)
    others.to_csv(tmp_path / "others.csv", index=False)

    def read_held_out_metrics(*options):
        arguments = ["compare", str(tmp_path / "people.csv"), "--json", *options]
        arguments += ["--score", "score", "--label", "label", "--by", "group"]
        printed = json.loads(CliRunner().invoke(main, arguments).stdout)
        return printed["group_aware"]["definitions"]["equalized odds"]["held_out"]

    def compute_expected_metrics(**options):
        return fo.compare(SPEC, people, by="group", **options).loc["equalized odds", "held_out"]

    assert read_held_out_metrics() == pytest.approx(compute_expected_metrics(folds=5))
    assert read_held_out_metrics("--test", str(tmp_path / "others.csv")) == pytest.approx(
        compute_expected_metrics(test=others)
    )
    assert read_held_out_metrics("--folds", "0") is None
