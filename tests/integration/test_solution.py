"""Test a solution's printed output, checks and draws."""

import hashlib
import pickle

import numpy as np
import pandas as pd
import pytest

import fairopt as fo


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(3)
    group = rng.choice(["north", "<b>south</b>\x1b[2J"], 600)
    grade = np.clip(rng.integers(1, 9, 600) + (group == "north") * 2, 1, 10)
    label = (rng.random(600) < grade / 11).astype(int)
    return pd.DataFrame({"grade": grade, "label": label, "group": group, "id": range(600)})


def maximize_accuracy(people, *require, uses="group", **options):
    decision = fo.Classification("grade", "label", uses)
    return fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=require), people, **options)


def test_printed_rule_and_randomized_share_match_the_probabilities(people):
    solution = maximize_accuracy(people, fo.demographic_parity("group"))
    probability = solution.probabilities[1]
    is_randomized = probability.between(0, 1, inclusive="neither")
    assert solution.coin_share == pytest.approx(is_randomized.mean())
    low, high = people["grade"][is_randomized].agg(["min", "max"])
    words = f"grade {high + 1} and above; from {low} to below {high + 1}, with probability"
    assert f"{words} {probability[is_randomized].max():.3g}" in str(solution.rule)


def test_user_text_is_escaped(people):
    solution = maximize_accuracy(people, fo.demographic_parity("group").named("<i>parity</i>"))
    assert "\x1b" not in str(solution)
    page = solution._repr_html_()
    assert "&lt;b&gt;south" in page
    assert "<b>" not in page
    assert "<i>" not in page


def test_draws_follow_the_documented_hash(people):
    solution = maximize_accuracy(people, fo.equalized_odds("group"))
    digests = (hashlib.md5(f"7:{key}".encode()).hexdigest() for key in people["id"])
    draws = np.array([int(digest[:13], 16) / 2**52 for digest in digests])
    expected = (draws < solution.probabilities[1]).astype(int).tolist()
    for dtype in (int, float, str):
        decided = solution.rule.decide(people.astype({"id": dtype}), seed=7, id="id")
        assert decided.tolist() == expected


def test_deterministic_rule_wins_a_tie():
    # Grade 2 has a positive rate of 0.5, so its selection probability does not affect accuracy.
    people = pd.DataFrame({"grade": [1, 2, 2, 3], "label": [0, 0, 1, 1]})
    solution = maximize_accuracy(people, fo.selection_rate.between(0.2, 0.6), uses=())
    assert solution.probabilities[1].tolist() == [0, 0, 0, 1]


def test_thresholds_are_the_shortest_separating_decimals():
    people = pd.DataFrame({"grade": [0.1, 0.4123456, 0.4371234, 0.9], "label": [0, 0, 1, 1]})
    assert (
        str(maximize_accuracy(people, uses=()).rule) == "everyone: select at grade 0.43 and above"
    )


def test_check_needs_a_label_only_where_a_requirement_does(people):
    unlabelled = people.drop(columns="label")
    assert (
        maximize_accuracy(people, fo.demographic_parity("group")).check(unlabelled)["holds"].all()
    )
    with pytest.raises(fo.DataError, match="needs the label"):
        maximize_accuracy(people, fo.equal_opportunity("group")).check(unlabelled)


def test_check_never_passes_a_requirement_with_nothing_to_compare(people):
    checked = maximize_accuracy(people, fo.demographic_parity("group")).check(
        people.query("group == 'north'")
    )
    assert checked["value"].isna().all()
    assert not checked["holds"].any()


def test_zero_weight_rows_get_probabilities(people):
    counted = people.assign(n=(people["id"] % 3 > 0).astype(int))
    solution = maximize_accuracy(counted, fo.demographic_parity("group"), count="n")
    pd.testing.assert_frame_equal(solution.probabilities, solution.rule.probabilities(people))


def test_solution_pickles(people):
    solution = maximize_accuracy(people, fo.equalized_odds("group"))
    assert str(pickle.loads(pickle.dumps(solution))) == str(solution)


def test_groups_with_an_infeasible_bound_are_named(people):
    alone = {
        g: 1 - maximize_accuracy(rows, uses=()).objective for g, rows in people.groupby("group")
    }
    with pytest.raises(fo.Infeasible) as caught:
        maximize_accuracy(
            people, fo.bounded_group_loss("group", at_most=np.mean(list(alone.values())))
        )
    assert list(caught.value.out_of_reach.values()) == pytest.approx([max(alone.values())])


def test_timeout_is_not_reported_as_infeasible(people):
    with pytest.raises(fo.TimeLimit):
        maximize_accuracy(people, fo.equalized_odds("group"), fo.accuracy >= 0.65, time_limit=0)


def test_compare_keeps_the_budget_and_reports_an_infeasible_definition(people):
    budget = fo.selection_rate <= 0.2
    spec = fo.Spec(
        fo.Classification("grade", "label", "group"), maximize=fo.accuracy, require=budget
    )
    definitions = {
        "parity": [fo.demographic_parity("group")],
        "reach": [fo.true_positive_rate >= 0.9],
    }
    table = fo.compare(spec, people, definitions)
    assert table["status"].tolist() == ["optimal", "optimal", "infeasible"]
    baseline, fair = (
        maximize_accuracy(people, budget),
        maximize_accuracy(people, budget, *definitions["parity"]),
    )
    assert table.loc["parity", "cost"] == pytest.approx(baseline.objective - fair.objective)
    gap = baseline.measure(fo.selection_rate.by("group").gap(), people)
    assert table.loc["baseline", "parity"] == pytest.approx(gap)
    assert "selection_rate <= 0.2" in table.loc["reach", "note"]


SEPARABLE = pd.DataFrame({"grade": [1, 4, 6, 9, 2, 3, 7, 8], "label": [0, 0, 1, 1] * 2})


@pytest.mark.parametrize("randomize", [True, False])
def test_outlier_amount_does_not_relax_a_budget(randomize):
    people = pd.DataFrame({"grade": [9, 8, 1], "label": [1, 1, 0], "amount": [500, 500, 1e12]})
    decision, budget = fo.Classification("grade", "label"), fo.total("amount") <= 600
    spec = fo.Spec(decision, maximize=fo.accuracy, require=budget, randomize=randomize)
    spent = fo.solve(spec, people).probabilities[1] @ people["amount"]
    assert spent == pytest.approx(600 if randomize else 500)


def test_large_penalty_does_not_distort_the_optimum():
    spec = fo.Spec(fo.Classification("grade", "label"), maximize=fo.payoff(tp=1, fp=-1e9))
    solution = fo.solve(spec, SEPARABLE)
    assert (solution.status, solution.objective) == ("optimal", 0.5)


def test_precision_lower_bound_holds_for_one_person_among_billions():
    people = pd.DataFrame({"grade": [3, 2, 1], "label": [0, 0, 1], "n": [5e8, 5e8, 1e9]})
    with pytest.raises(fo.Infeasible):
        maximize_accuracy(people, fo.precision >= 0.9, uses=(), count="n")


def test_worst_group_objective_does_not_neglect_the_other_groups(people):
    decision = fo.Classification("grade", "label", "group")
    by_group = fo.error_rate.by("group")
    fairest = fo.solve(fo.Spec(decision, minimize=by_group.max()), people)
    assert fairest.status == "optimal"
    expected = maximize_accuracy(people).measure(by_group, people)
    pd.testing.assert_series_equal(fairest.measure(by_group, people), expected)


def test_id_is_rejected_despite_a_repeated_row():
    with pytest.raises(fo.DataError, match="like an id"):
        maximize_accuracy(SEPARABLE.assign(id=range(8)).iloc[[0, *range(8)]], uses="id")


def test_requirement_group_is_repaired_one_member_at_a_time():
    spec = fo.Spec(
        fo.Classification("grade", "label"),
        maximize=fo.accuracy,
        require={"plan": [fo.selection_rate >= 0.5, fo.count() <= 2]},
    )
    with pytest.raises(fo.Infeasible) as caught:
        fo.solve(spec, SEPARABLE)
    expected = [{"plan: selection_rate >= 0.5": 0.25}, {"plan: count() <= 2": 4}]
    assert caught.value.repairs == [pytest.approx(repair) for repair in expected]


def test_score_reversed_in_one_cell_is_noted(people):
    flipped = people["label"].where(people["group"] != "north", 1 - people["label"])
    both = pd.concat([people.assign(label=flipped), people.assign(group="west")])
    assert "wrong way for north" in maximize_accuracy(both).notes[0]
