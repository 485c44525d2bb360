"""No rule discloses the labels of a small group, and a reversed score is reported."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import fairopt as fo

GRID = range(20_000, 100_001, 2_000)


def create_table(rare_count=1, row_count=200):
    """Groups "a" (the largest) and "b", with the first `rare_count` rows in group "rare"."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.resize(["a", "a", "b"], row_count)})
    table["score"] = rng.integers(1, 10, row_count) / 10
    table.loc[: rare_count - 1, ["g", "score"]] = "rare", 0.2
    table["estimate"] = 30_000 + 40_000 * table["score"]
    table["salary"] = table["estimate"] + rng.normal(0, 2_000, row_count)
    table["hired"] = (table["score"] > 0.5).astype(int)
    table.loc[: rare_count - 1, ["salary", "hired"]] = 83_000, 1
    return table


def create_regression_spec(uses="g", **options):
    decision = fo.Regression("estimate", "salary", uses, GRID, **options)
    return fo.Spec(decision, minimize=fo.squared_loss)


def create_classification_spec(uses="g", **options):
    return fo.Spec(fo.Classification("score", "hired", uses, **options), maximize=fo.accuracy)


def compute_first_output(rule, table):
    probabilities = rule.probabilities(table)
    return probabilities.iloc[0] @ probabilities.columns.to_numpy(float)


@pytest.mark.parametrize("create_spec", [create_regression_spec, create_classification_spec])
@pytest.mark.parametrize(("rare_count", "row_count"), [(1, 200), (4, 200)])
def test_small_cell_is_fitted_with_the_largest(create_spec, rare_count, row_count, tmp_path):
    table = create_table(rare_count, row_count)
    solution = fo.solve(create_spec(), table)
    solution.save(tmp_path / "rule.json")
    merged = table.replace({"g": {"rare": "a"}})
    expected = fo.solve(create_spec(), merged)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected.objective))
    loaded = fo.load(tmp_path / "rule.json")
    np.testing.assert_array_equal(loaded.probabilities(table), loaded.probabilities(merged))
    assert "rare (with a)" in " ".join(solution.notes)


def test_salary_of_a_single_person_is_fitted_only_with_min_cell_1():
    table = create_table()
    assert compute_first_output(fo.solve(create_regression_spec(), table).rule, table) < 45_000
    rule = fo.solve(create_regression_spec(min_cell=1), table).rule
    assert compute_first_output(rule, table) == pytest.approx(83_000, abs=1_000)


@pytest.mark.parametrize(("option", "expected"), [("count", 1), ("weight", 0)])
def test_cell_size_uses_counts_and_not_weights(option, expected):
    table = create_table().assign(n=5)
    solution = fo.solve(create_classification_spec(), table, **{option: "n"})
    assert solution.probabilities[1].iloc[0] == expected


def test_small_cell_of_a_lazy_table_is_pooled():
    table = create_table()
    rule = fo.solve(create_classification_spec(), duckdb.from_df(table)).rule
    assert compute_first_output(rule, table) == 0


@pytest.mark.parametrize("create_spec", [create_regression_spec, create_classification_spec])
def test_single_person_in_an_intersection_is_pooled(create_spec):
    table = create_table().replace({"g": {"rare": "b"}})
    table["h"] = np.where((table["g"] == "a") & (table.index % 4 > 0), "y", "x")
    table.loc[0, "h"] = "y"
    rule = fo.solve(create_spec(["g", "h"]), table).rule
    largest_neighbor = table.assign(g="a")
    assert compute_first_output(rule, table) == compute_first_output(rule, largest_neighbor)


@pytest.mark.parametrize("row_count", [4, 6, 12])
def test_single_person_in_a_tiny_table_is_pooled(row_count):
    table = create_table(row_count=row_count)
    assert "rare (with a)" in " ".join(fo.solve(create_classification_spec(), table).notes)


@pytest.mark.parametrize("cell_sizes", [[1], [2], [3], [2, 2], [3, 3, 3], [3] * 6])
def test_salary_of_a_single_person_in_a_tiny_table_is_not_fitted(cell_sizes):
    groups = np.repeat(list("abcdef")[: len(cell_sizes)], cell_sizes)
    table = create_table(row_count=len(groups) + 1).assign(g=["rare", *groups])
    with pytest.raises(fo.DataError, match="disclose their labels"):
        fo.solve(create_regression_spec(), table)


@pytest.mark.parametrize("estimate", [1_000, 80_000])
def test_small_cell_with_extreme_predictions_is_rejected(estimate):
    table = create_table()
    table.loc[0, "estimate"] = estimate
    with pytest.raises(fo.DataError, match="rare has too few people"):
        fo.solve(create_regression_spec(), table)


@pytest.mark.parametrize("create_spec", [create_regression_spec, create_classification_spec])
def test_parity_with_a_pooled_cell_is_rejected(create_spec):
    with pytest.raises(fo.DataError, match=r"too few people for rare \(1,"):
        fo.solve(create_spec().requiring(fo.demographic_parity("g")), create_table())


@pytest.mark.parametrize("loss", [fo.squared_loss.by("g").max(), fo.absolute_loss.where(g="rare")])
@pytest.mark.parametrize(
    "inputs", [{"prediction": "estimate"}, {"learner": Ridge(), "features": "score", "holdout": 0}]
)
def test_loss_of_a_small_group_is_rejected_without_uses(inputs, loss):
    with pytest.raises(fo.DataError, match=r"too few people for .*rare"):
        fo.solve(fo.Spec(fo.Regression(label="salary", **inputs), minimize=loss), create_table())


def test_multiclass_offsets_are_not_tuned_on_a_small_group():
    table = create_table().assign(rest=lambda table: 1 - table["score"])
    decision = fo.Classification({0: "rest", 1: "score"}, "hired", "g")
    with pytest.raises(fo.DataError, match="too few people for rare"):
        fo.solve(fo.Spec(decision, maximize=fo.accuracy.by("g").min()), table)


def test_table_of_only_small_cells_is_rejected():
    table = create_table(row_count=30).assign(g=np.arange(30) // 3)
    with pytest.raises(fo.DataError, match="every cell of 'g' has fewer than 5"):
        fo.solve(create_regression_spec(), table)


def test_cells_are_not_pooled_without_a_label():
    spec = fo.Spec(fo.Classification("score", uses="g"), maximize=fo.accuracy)
    solution = fo.solve(spec.requiring(fo.demographic_parity("g")), create_table())
    assert solution.probabilities[1].iloc[0] == pytest.approx(solution.probabilities[1].mean())


def test_textbook_table_keeps_a_threshold_per_cell():
    table = pd.DataFrame({"g": list("aaabb"), "score": [1, 2, 3, 1, 2], "hired": [0, 0, 1, 0, 1]})
    assert fo.solve(create_classification_spec(), table).objective == 1


@pytest.mark.parametrize("reversed_labels", [[1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 1, 0, 0, 0]])
def test_reversed_score_in_one_cell_of_a_small_table_is_reported(reversed_labels):
    table = pd.DataFrame({"hired": [0, 0, 1, 1, *reversed_labels]})
    table = table.assign(score=table.index, g=np.where(table.index < 4, "north", "south"))
    assert "wrong way for south:" in " ".join(fo.solve(create_classification_spec(), table).notes)
