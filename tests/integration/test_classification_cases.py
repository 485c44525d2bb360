"""Edge cases of binary classification: invalid values, degenerate groups and extreme weights."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from tests.support.classification_problems import Parity, Problem, generate_scored_people


@pytest.fixture
def people():
    return pd.DataFrame(
        {
            "score": [0.1, 0.4, 0.6, 0.9, 0.2, 0.3, 0.7, 0.8],
            "label": [0, 0, 1, 1, 0, 0, 1, 1],
            "group": list("aaaabbbb"),
            "weight": 1.0,
        },
        index=range(101, 109),
    )


def solve_spec(people, *require, uses="group", weight=None, **options):
    decision = fo.Classification(score="score", label="label", uses=uses, **options)
    spec = fo.Spec(decision, maximize=fo.accuracy, require=list(require))
    return fo.solve(spec, people, weight=weight)


def create_parity():
    return fo.demographic_parity(by="group")


def assert_names(error, *words):
    for word in words:
        assert re.search(rf"(?<!\w){re.escape(word)}(?!\w)", str(error.value)), word


def test_decide_names_an_unseen_group_in_its_error(people):
    rule = solve_spec(people, create_parity()).rule
    people.loc[108, "group"] = "c"
    with pytest.raises(fo.DataError) as error:
        rule.decide(people, seed=1)
    assert_names(error, "group", "c")


BAD_READINGS = [("score", np.nan), ("score", np.inf), ("score", -np.inf), ("group", None)]


@pytest.mark.parametrize(
    ("column", "value"), [*BAD_READINGS, ("weight", np.nan), ("weight", -1.0), ("label", np.nan)]
)
def test_solve_error_names_the_column_the_count_and_the_first_invalid_row(people, column, value):
    people[column] = people[column].mask(people.index.isin([103, 105, 106]), value)
    with pytest.raises(fo.DataError) as error:
        solve_spec(people, create_parity(), weight="weight")
    assert_names(error, column, "3", "103")


@pytest.mark.parametrize(("column", "value"), BAD_READINGS)
def test_decide_error_names_the_column_the_count_and_the_first_invalid_row(people, column, value):
    rule = solve_spec(people, create_parity()).rule
    people.loc[[103, 105, 106], column] = value
    with pytest.raises(fo.DataError) as error:
        rule.decide(people, seed=1)
    assert_names(error, column, "3", "103")


def test_misspelled_column_suggests_the_nearest_name(people):
    with pytest.raises(fo.DataError) as error:
        solve_spec(people, fo.demographic_parity(by="gruop"))
    assert_names(error, "gruop", "group")


def test_empty_table_is_rejected(people):
    with pytest.raises(fo.DataError, match=r"empty|no rows"):
        solve_spec(people.iloc[:0], create_parity())


def test_parity_with_one_group_is_rejected(people):
    with pytest.raises(fo.DataError, match="group"):
        solve_spec(people.assign(group="a"), create_parity())


@pytest.mark.parametrize(
    ("negative", "positive", "options"),
    [
        ("no", "yes", {}),
        (False, True, {}),
        (-1, 1, {}),
        ("stayed", "left", {"positive": "left"}),
        (1, 0, {"positive": 0}),
    ],
)
def test_other_label_encodings_give_the_same_rule(people, negative, positive, options):
    words = {0: negative, 1: positive}
    require = [create_parity(), fo.selection_rate <= 0.4]
    baseline = solve_spec(people, *require)
    worded = solve_spec(people.assign(label=people["label"].map(words)), *require, **options)

    assert set(worded.probabilities.columns) == {negative, positive}
    np.testing.assert_allclose(worded.probabilities[positive], baseline.probabilities[1])
    people = people.assign(id=range(len(people)))
    expected = baseline.rule.decide(people, seed=3, id="id").map(words)
    decided = worded.rule.decide(people, seed=3, id="id")
    assert decided.index.equals(people.index)
    assert list(map(repr, decided)) == list(map(repr, expected))


def test_ambiguous_labels_require_positive(people):
    with pytest.raises(ValueError, match="positive="):
        solve_spec(people.assign(label=people["label"].map({0: "stayed", 1: "left"})))


@pytest.fixture
def no_positives_in_b(people):
    return people.assign(label=people["label"].where(people["group"] == "a", 0))


def test_group_without_positives_can_have_demographic_parity(no_positives_in_b):
    solution = solve_spec(no_positives_in_b, create_parity())
    rates = solution.probabilities[1].groupby(no_positives_in_b["group"]).mean()
    assert rates["a"] == pytest.approx(rates["b"])
    assert solution.objective == pytest.approx(6 / 8)


def test_equal_opportunity_is_undefined_for_a_group_without_positives(no_positives_in_b):
    with pytest.raises(fo.DataError) as error:
        solve_spec(no_positives_in_b, fo.equal_opportunity(by="group"))
    assert_names(error, "b")


def test_third_group_without_positives_is_reported_as_not_covered(no_positives_in_b):
    third = no_positives_in_b.iloc[:4].assign(group="c")
    people = pd.concat([no_positives_in_b, third], ignore_index=True)
    solution = solve_spec(people, fo.equal_opportunity(by="group"))
    assert solution.objective == pytest.approx(1)
    [[left_out]] = solution.not_covered.values()
    assert re.search(r"\bb\b", left_out)
    assert "not covered" in str(solution).lower()


def test_five_distinct_scores_give_the_exact_optimum_and_equal_treatment_of_ties():
    people = generate_scored_people(np.random.default_rng(0), 2000, bands=5)
    problem = Problem(people, {"parity": Parity("selection_rate")}, uses=("group",))
    solution = problem.solve()
    assert solution.objective == pytest.approx(problem.solve_textbook_model(), abs=1e-8)
    ties = solution.probabilities[1].groupby([people["group"], people["score"]])
    assert (ties.nunique() == 1).all()


def test_reversed_score_is_reported(people):
    assert not re.search(r"revers|less likely", " ".join(solve_spec(people, create_parity()).notes))
    solution = solve_spec(people.assign(score=1 - people["score"]), create_parity())
    assert re.search(r"revers|less likely", " ".join(solution.notes))
    assert re.search(r"revers|less\s+likely", str(solution))


def test_rule_that_selects_no_rows_is_returned_with_a_note(people):
    # Group a outscores group b, so only a constant group-blind rule satisfies parity.
    people["score"] = [0.6, 0.7, 0.8, 0.9, 0.1, 0.2, 0.3, 0.4]
    people["label"] = [0, 0, 1, 1, 0, 0, 0, 1]
    solution = solve_spec(people, create_parity(), uses=())
    assert (solution.probabilities[1] == 0).all()
    assert re.search(r"no one|nobody", " ".join(solution.notes))
    assert re.search(r"no\s+one|nobody", str(solution))


def test_skewed_weights_give_the_optimum_of_repeated_rows():
    people = generate_scored_people(np.random.default_rng(0), 100)
    people["weight"] = 1 + 99 * people["label"]
    repeated = people.loc[people.index.repeat(people["weight"])]
    require = [fo.equalized_odds(by="group"), fo.selection_rate <= 0.6]
    weighted = solve_spec(people, *require, weight="weight")
    assert weighted.objective == pytest.approx(solve_spec(repeated, *require).objective, abs=1e-8)


@pytest.mark.parametrize("rows", [8, 500])
def test_id_column_in_uses_is_rejected(rows):
    people = generate_scored_people(np.random.default_rng(0), rows).assign(person=range(rows))
    with pytest.raises(fo.DataError, match="person"):
        solve_spec(people, uses="person")
    assert solve_spec(people, uses="person", min_cell=1).objective == pytest.approx(1)


def test_group_keys_with_equal_concatenation_stay_distinct(people):
    people["first"] = ["a b"] * 4 + ["a"] * 4
    people["second"] = ["c"] * 4 + ["b c"] * 4
    people["label"] = [0, 1, 1, 1, 0, 0, 0, 1]
    columns = ["first", "second"]
    assert solve_spec(people, uses=columns).objective == pytest.approx(1)
    fair = solve_spec(people, fo.demographic_parity(by=columns), uses=columns)
    assert fair.objective == pytest.approx(6 / 8)


@pytest.mark.parametrize("uses", ["group", ()])
@pytest.mark.parametrize("variant", ["Female ", "FEMALE"])
def test_two_spellings_of_a_group_are_rejected(people, variant, uses):
    people["group"] = ["Female"] * 3 + [variant] + ["Male"] * 4
    with pytest.raises(fo.DataError) as error:
        solve_spec(people, create_parity(), uses=uses)
    assert repr("Female") in str(error.value)
    assert repr(variant) in str(error.value)


def generate_grouped_people(row_count, groups):
    people = generate_scored_people(np.random.default_rng(0), row_count)
    return people.assign(group=np.arange(row_count) % groups)


@pytest.mark.parametrize(("rows", "groups"), [(5000, 8), (100_000, 500)])
def test_many_groups_all_get_the_same_rates(rows, groups):
    people = generate_grouped_people(rows, groups)
    solution = solve_spec(people, fo.equalized_odds(by="group"))
    assert solution.status == "optimal"
    rates = solution.probabilities[1].groupby([people["group"], people["label"]]).mean().unstack()
    assert (rates.max() - rates.min()).max() < 1e-8


def test_memory_is_about_linear_in_the_groups():
    def measure_peak_memory(groups):
        people = generate_grouped_people(100 * groups, groups)
        tracemalloc.start()
        try:
            solve_spec(people, fo.equalized_odds(by="group", within=0.02))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_memory(2)  # The first solve also imports the solver.
    assert measure_peak_memory(200) < 6 * measure_peak_memory(50)


@pytest.fixture(scope="module")
def lottery():
    """A large dataset with ids, and a rule that randomizes a substantial fraction of its rows."""
    people = generate_scored_people(np.random.default_rng(0), 20_000, bands=3)
    people["person"] = [f"P{number}" for number in range(len(people))]
    solution = solve_spec(people, create_parity(), fo.selection_rate <= 0.4)
    assert solution.coin_share > 0.2
    return people, solution


def test_decision_depends_only_on_the_seed_and_the_id(lottery):
    people, solution = lottery

    def decide_rows(rows, seed=7):
        return solution.rule.decide(rows.reset_index(drop=True), seed=seed, id="person").tolist()

    decisions = decide_rows(people)
    assert decide_rows(people[::-1]) == decisions[::-1]
    assert [decide_rows(people.iloc[[row]])[0] for row in range(60)] == decisions[:60]
    assert decide_rows(people, seed=8) != decisions


@pytest.mark.parametrize("ids", ["text", "consecutive numbers"])
def test_drawn_decisions_keep_the_rates(lottery, ids):
    people, solution = lottery
    if ids == "consecutive numbers":
        people = people.assign(person=range(len(people)))
    drawn = solution.rule.decide(people, seed=7, id="person").groupby(people["group"]).mean()
    expected = solution.probabilities[1].groupby(people["group"]).mean()
    np.testing.assert_allclose(drawn, expected, atol=0.02)


def test_infeasible_loss_bound_names_the_group_and_the_smallest_feasible_bound(people):
    people["label"] = [0, 0, 1, 1, 0, 1, 0, 1]
    with pytest.raises(fo.Infeasible) as error:
        solve_spec(people, fo.bounded_group_loss(by="group", at_most=0.1))
    assert_names(error, "b", "0.25")
    [name] = error.value.conflict
    assert error.value.repairs == [{name: pytest.approx(0.25, abs=1e-6)}]
