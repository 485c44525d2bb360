import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon

import fairopt as fo
from benchmarks.datasets import read_adult

JOINT_ERROR = fo.error_rate.by("group").sum()


def generate_counts(seed, groups, classes=2):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product(
        [range(groups), range(classes), range(4)], names=["group", "label", "code"]
    )
    people = index.to_frame(index=False)
    rate = rng.uniform(1, 8, (groups, classes))[people["group"], people["label"]]
    people["count"] = (rate * rng.integers(20, 60, len(people))).astype(int)
    people["weight"] = rng.uniform(0.5, 2, len(people))
    people["score"] = people["label"] + rng.normal(0, rng.uniform(0.05, 1), len(people))
    return people.join(pd.get_dummies(people["label"], prefix="is", dtype=float))


def compute_limits(people, **options):
    return fo.limits(people, label="label", by="group", count="count", weight="weight", **options)


def solve_optima(decision, people, within):
    require = [fo.demographic_parity("group", within=within)]
    return [
        fo.solve(
            fo.Spec(decision, require=require, **objective_option),
            people,
            count="count",
            weight="weight",
        )
        for objective_option in ({"minimize": JOINT_ERROR}, {"maximize": fo.accuracy})
    ]


def test_base_rate_gap_of_adult(data_directory):
    people = read_adult(data_directory, "test")
    actual = fo.limits(people, label="target", by="group").loc["parity"]
    assert len(people) == 15_060
    assert actual["label_distance"] == pytest.approx(0.196, abs=5e-4)
    assert actual["joint_error"] == pytest.approx(actual["label_distance"])


@pytest.mark.parametrize(("within", "joint_error"), [(0, 0.4), (0.1, 0.3), (0.4, 0), (2, 0)])
def test_minimum_error_with_two_groups_falls_on_the_smaller(within, joint_error):
    people = pd.DataFrame({"g": list("aabb"), "y": ["no", "yes"] * 2, "n": [120, 180, 80, 20]})
    actual = fo.limits(people, label="y", by="g", within=within, count="n").loc["parity"]
    assert actual.tolist() == pytest.approx([0.4, within, joint_error, 1 - joint_error / 4])


@pytest.mark.parametrize("seed", range(12))
def test_no_rule_violates_the_lower_bounds(seed):
    people, within = generate_counts(seed, 2 + seed % 3), 0.03 * (seed % 4)
    decision = fo.Classification("score", "label", uses=["group"] if seed % 2 else [])
    joint, accurate = solve_optima(decision, people, within)
    actual = compute_limits(people, within=within).loc["parity"]
    assert joint.objective >= actual["joint_error"] - 1e-8
    assert accurate.objective <= actual["accuracy"] + 1e-8


@pytest.mark.parametrize("within", [0, 0.07])
@pytest.mark.parametrize(("groups", "classes"), [(2, 2), (3, 2), (6, 2), (2, 3), (4, 4)])
def test_perfect_score_attains_the_lower_bounds(groups, classes, within):
    people = generate_counts(groups, groups, classes)
    score = "is_1" if classes == 2 else {label: f"is_{label}" for label in range(classes)}
    actual = solve_optima(fo.Classification(score, "label", uses=["group"]), people, within)
    expected = compute_limits(people, within=within).loc["parity", ["joint_error", "accuracy"]]
    assert [solution.objective for solution in actual] == pytest.approx(expected.tolist(), abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_no_rule_on_the_representation_violates_its_lower_bounds(seed):
    people = generate_counts(seed, 2 + seed % 3)
    people["code"] = np.where(people["code"] == 0, people["label"], people["code"])
    decision = fo.Classification("constant", "label", uses=["code"])
    joint, accurate = solve_optima(decision, people.assign(constant=0), 1)
    actual = compute_limits(people, representation="code").drop("parity")
    assert joint.objective >= actual["joint_error"].max() - 1e-8
    assert accurate.objective <= actual["accuracy"].min() + 1e-8


def test_total_variation_jensen_shannon_and_hellinger_distances():
    people = pd.DataFrame(
        {"g": list("aaabbb"), "y": [1, 1, 0, 1, 0, 0], "z": list("uvvuuv"), "n": [5, 4, 1, 2, 2, 6]}
    )
    labels, codes = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.4, 0.6]]])
    hellinger = [np.sqrt(1 - np.sqrt(p * q).sum()) for p, q in (labels, codes)]
    shannon = [jensenshannon(p, q, base=2) for p, q in (labels, codes)]
    actual = fo.limits(people, label="y", by="g", representation="z", count="n")["joint_error"]
    expected = [0.7, 0.6, *((apart - allowed) ** 2 / 2 for apart, allowed in (shannon, hellinger))]
    assert actual.tolist() == pytest.approx(expected)
    revealing = fo.limits(people, label="y", by="g", representation="g", count="n")
    assert revealing["joint_error"].drop("parity").eq(0).all()


def test_invalid_input_is_rejected():
    people = generate_counts(0, 2)
    for rows in (people[people["group"] == 0], people[:0]):
        with pytest.raises(fo.DataError, match="fewer than two"):
            compute_limits(rows)
    with pytest.raises(fo.SpecError, match="within="):
        compute_limits(people, within=-0.1)
    with pytest.raises(fo.DataError, match="missing_column"):
        compute_limits(people, representation="missing_column")
