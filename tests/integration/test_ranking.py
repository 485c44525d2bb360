"""Rankings as users meet them: drawing, saving, checking, comparing and errors."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairopt as fo
from tests.support.ranking_data import generate_items

PARITY = fo.parity(fo.exposure, "group", within=0.01)
QUOTA = fo.PrefixQuota("group", {"b": 0.25, "c": 0.3})
DECISION = fo.Ranking("relevance", "query", uses=["group", "region"])
ITEMS = generate_items(0, [9, 12, 6] * 40, "abc")


def create_spec(*require, decision=DECISION, **options):
    return fo.Spec(decision, maximize=fo.total_value, require=require, **options)


@cache
def get_solution():
    return fo.solve(create_spec(PARITY, QUOTA), ITEMS)


def compute_weights(positions):
    return 1 / np.log2(1 + positions)


@pytest.mark.parametrize("id", [None, "item"])
@pytest.mark.parametrize("query", [None, "query"])
def test_draws_average_to_the_probabilities(query, id):
    items = generate_items(1, [4, 3], grade_count=3)
    decision = fo.Ranking("relevance", query, uses="group")
    solution = fo.solve(create_spec(fo.parity(fo.exposure, "group"), decision=decision), items)
    assert len(solution.rule.offsets) > 1
    draws = np.array([solution.rule.rank_items(items, seed, id) for seed in range(250)])
    frequencies = (draws[:, :, None] == solution.probabilities.columns.to_numpy()).mean(axis=0)
    np.testing.assert_allclose(frequencies, solution.probabilities, atol=0.12)


def test_tied_items_get_equal_exposure_in_any_row_order():
    items = generate_items(2, [8, 5, 9], grade_count=3)
    tables = [
        fo.solve(create_spec(PARITY), rows).probabilities.sort_index()
        for rows in (items, items[::-1])
    ]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    classes = tables[0].groupby([items["query"], items["group"], items["relevance"]])
    assert classes.size().max() > 1
    assert (classes.nunique() == 1).all(axis=None)


def test_keyed_draws_depend_on_neither_batch_nor_row_order():
    rule, items = get_solution().rule, generate_items(3, [9] * 30, "abc", grade_count=3)
    expected = rule.rank_items(items, seed=7, id="item")
    part = items[items["region"] == "north"][::-1]
    assert rule.rank_items(part, seed=7, id="item").equals(expected[part.index])
    assert not rule.rank_items(items, seed=8, id="item").equals(expected)
    assert rule.rank_items(items.head(0)).empty


def test_quota_holds_in_every_new_list():
    items = generate_items(4, [9, 12, 6] * 20, "abc", grade_count=4)
    ranked = items.assign(position=get_solution().rule.rank_items(items)).sort_values("position")
    for _, rows in ranked.groupby("query"):
        assert rows["position"].tolist() == list(range(1, len(rows) + 1))
        assert ((rows["group"] == "b").cumsum() >= rows["position"] // 4).all()
        assert ((rows["group"] == "c").cumsum() >= rows["position"] * 3 // 10).all()
    assert not get_solution().requirements.loc["prefix quota by group", "on_average"]


def test_drift_matches_the_spread_over_new_queries():
    solution = fo.solve(create_spec(PARITY), generate_items(0, [10] * 300))
    samples = [generate_items(seed, [10] * 300) for seed in range(1, 31)]
    gaps = [solution.measure(fo.exposure.by("group"), s).diff().iloc[1] for s in samples]
    drift = solution.requirements["drift"].iloc[0]
    assert drift == pytest.approx(1.96 * np.std(gaps), rel=0.3)
    assert abs(np.mean(gaps)) <= 0.01 + drift


def test_one_list_has_no_drift_and_confidence_is_refused():
    spec = create_spec(PARITY, decision=fo.Ranking("relevance", uses="group"))
    assert "drift" not in fo.solve(spec, ITEMS).requirements
    with pytest.raises(fo.SpecError, match="items of a query"):
        fo.solve(create_spec(PARITY), ITEMS, confidence=0.9)


@pytest.mark.parametrize(
    "spec",
    [
        create_spec(PARITY, QUOTA),
        create_spec(fo.parity(fo.exposure, "group", given="query"), fo.ndcg >= 0.5),
        create_spec(fo.parity(fo.exposure, "group", within=0.02), randomize=False),
    ],
)
def test_saved_and_pickled_rules_rank_alike(spec, tmp_path):
    items = generate_items(5, [6, 9], "abc")
    solution = fo.solve(spec, items)
    solution.save(tmp_path / "rule.json")
    expected = solution.rule.rank_items(items, seed=1, id="item")
    for rule in (fo.load(tmp_path / "rule.json"), pickle.loads(pickle.dumps(solution)).rule):
        assert rule.rank_items(items, seed=1, id="item").equals(expected)
        assert str(rule) == str(solution.rule)
        assert rule.check_requirements(items)["holds"].all()


def test_many_queries_get_one_offset_vector_without_randomization():
    items = generate_items(6, [10] * 200, "abc")
    solution = fo.solve(create_spec(PARITY, randomize=False), items)
    assert not solution.rule.stored_orders
    assert solution.objective >= 0.999 * solution.bound
    exposures = compute_weights(solution.rule.rank_items(items)).groupby(items["group"]).mean()
    assert np.ptp(exposures) <= 0.01


def test_deterministic_rule_on_graded_relevance_carries_over_to_new_queries():
    training, test = (generate_items(seed, [10] * 60, grade_count=4) for seed in range(2))
    solution = fo.solve(create_spec(PARITY, randomize=False), training)
    assert solution.rule.stored_orders
    assert solution.coin_share == 0
    positions = solution.rule.rank_items(test, id="item")
    assert positions.equals(solution.rule.rank_items(test[::-1], seed=5, id="item")[::-1])
    gap = np.ptp(compute_weights(positions).groupby(test["group"]).mean())
    assert gap <= 0.01 + 2 * solution.requirements["drift"].iloc[0]


def test_check_reads_positions_and_probabilities():
    spec = get_solution().spec
    positions = ITEMS.groupby("query")["relevance"].rank(ascending=False)
    table = fo.check(spec, ITEMS.assign(shown=positions), "shown")
    exposures = compute_weights(positions).groupby(ITEMS["group"]).mean()
    assert table["value"].iloc[0] == pytest.approx(np.ptp(exposures))
    assert table["holds"].tolist() == [False, False, True]
    mixed = fo.check(create_spec(PARITY), ITEMS, get_solution().probabilities)
    assert mixed["value"].tolist() == pytest.approx([0.01, get_solution().objective])
    with pytest.raises(fo.DataError, match="position 2 twice in query"):
        fo.check(spec, ITEMS, positions.clip(lower=2))


def test_check_reads_a_quota_on_a_truncated_list():
    items = pd.DataFrame({"group": list("aaab"), "relevance": 1.0})
    quota, decision = fo.PrefixQuota("group", {"b": 0.25}), fo.Ranking("relevance")
    assert fo.check(quota, items, [1, 2, 3, 4], decision=decision)["holds"].all()
    assert not fo.check(quota, items, [1, 2, 3, None], decision=decision)["holds"].any()


def test_monitoring_detects_a_shift_between_groups():
    rule, items = get_solution().rule, generate_items(7, [9, 12, 6] * 40, "abc")
    assert "broken" not in rule.check_requirements(items)["verdict"].tolist()
    shifted = items.assign(relevance=items["relevance"] + (items["group"] == "a"))
    shifted["shown"] = rule.rank_items(shifted)
    table = rule.check_requirements(shifted, current="shown")
    assert table["verdict"].tolist() == ["broken", "holds"]
    assert table["current"].tolist() == pytest.approx(table["value"].tolist(), abs=0.005)


def test_compare_and_frontier_agree_with_solve():
    spec, expected = create_spec(), fo.solve(create_spec(PARITY), ITEMS).objective
    table = fo.compare(spec, ITEMS, by="group", within=0.01, folds=3)
    assert (table["status"] == "optimal").all()
    assert table.loc["exposure parity", "objective"] == pytest.approx(expected)
    # A fold that split queries would have shorter lists, and a far greater total.
    assert table["held_out"].tolist() == pytest.approx(table["objective"].tolist(), rel=0.01)
    items = generate_items(8, [6, 5])
    curve = fo.frontier(spec, items, PARITY)
    assert np.interp(0.01, curve["slack"], curve["objective"]) == pytest.approx(
        fo.solve(create_spec(PARITY), items).objective
    )


def test_frontier_of_many_rows_is_sampled_within_tolerance():
    items = generate_items(9, [20] * 500)
    curve = fo.frontier(create_spec(), items, PARITY, tolerance=0.02)
    assert len(curve) <= 200
    assert not curve["exact"].any()
    assert np.interp(0.01, curve["slack"], curve["objective"]) == pytest.approx(
        fo.solve(create_spec(PARITY), items).objective, abs=0.02 * np.ptp(curve["objective"])
    )


def test_summaries_name_items_and_queries(tmp_path):
    solution = get_solution()
    fo.write_report(solution, tmp_path / "report.html")
    for text in (str(solution), (tmp_path / "report.html").read_text()):
        assert "on new queries" in text
        assert "people" not in text
    assert "On 1,080 items" in solution.rule.check_requirements(ITEMS).format_text()


def test_get_assignments_refers_to_rank_items():
    with pytest.raises(fo.SpecError, match="rank_items"):
        get_solution().get_assignments()


def test_report_and_plot_show_exposure(tmp_path):
    widths = [bar.get_width() for bar in get_solution().plot().containers[1]]
    assert widths == pytest.approx(get_solution().measure(fo.exposure.by("group"), ITEMS).tolist())
    fo.write_report(get_solution(), tmp_path / "report.html")
    assert "every prefix of every list" in (tmp_path / "report.html").read_text()


def test_rows_without_a_group_are_ranked_but_not_compared():
    items = ITEMS.assign(group=ITEMS["group"].where(ITEMS["group"] != "c"))
    solution = fo.solve(create_spec(PARITY), items, allow_missing="group")
    expected = fo.exposure.where(group="a") - fo.exposure.where(group="b")
    reference = fo.solve(create_spec(expected.between(-0.01, 0.01)), ITEMS)
    assert solution.objective == pytest.approx(reference.objective)
    assert solution.rule.rank_items(items).notna().all()


def test_shortage_names_the_query_and_a_share_that_works():
    items = pd.DataFrame({"query": list("xxxxyyyy"), "group": list("aabbaaab"), "relevance": 1.0})
    with pytest.raises(fo.Infeasible, match="query 'y' has too few items of 'b'") as raised:
        fo.solve(create_spec(fo.PrefixQuota("group", {"b": 0.5})), items)
    assert raised.value.repairs == [{"prefix quota by group": {"b": 0.4999}}]
    rule = fo.solve(create_spec(fo.PrefixQuota("group", {"b": 0.4999})), items).rule
    with pytest.raises(fo.DataError, match="query 'x' has too few"):
        rule.rank_items(items.assign(group=list("aaaaaaab")))
    lenient = fo.PrefixQuota("group", {"b": 0.5}, allow_shortage=True)
    assert fo.solve(create_spec(lenient), items).rule.rank_items(items).iloc[-1] <= 2


def test_unreachable_exposure_names_the_query_and_the_nearest_limit():
    items = generate_items(9, [2, 6, 4])
    with pytest.raises(fo.Infeasible, match="furthest from the limit: 'q1'") as raised:
        fo.solve(create_spec(fo.exposure.by(["query", "group"]) >= 0.7), items)
    [[limit]] = [list(repair.values()) for repair in raised.value.repairs]
    assert limit == pytest.approx(compute_weights(np.arange(1, 7)).mean())


def test_invalid_rows_are_named():
    rule, items = get_solution().rule, ITEMS[ITEMS["query"] == "q3"]
    with pytest.raises(fo.DataError, match=r"query 'q3' cannot be ranked.*missing"):
        rule.rank_items(items.assign(relevance=np.nan))
    with pytest.raises(fo.DataError, match=r"query 'q3' cannot be ranked.*missing"):
        fo.solve(create_spec(), items.assign(relevance=np.nan))
    with pytest.raises(fo.DataError, match="the value 'd'"):
        rule.rank_items(items.assign(group="d"))
    with pytest.raises(fo.DataError, match="varies within a query"):
        fo.solve(create_spec(), items.assign(item=items["item"] + 1), weight="item")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: fo.Ranking("relevance", position_weights=[1, 2]), "increases"),
        (lambda: fo.Ranking("relevance", position_count=3, position_weights=[1]), "has 1 weight"),
        (lambda: fo.PrefixQuota("group", {"a": 0.6, "b": 0.6}), "sum to 1.2"),
        (lambda: create_spec(QUOTA, decision=fo.Selection(2)), "requirement of a Ranking"),
        (lambda: fo.evaluate(fo.exposure, ITEMS, ITEMS["item"] % 2), "measure of a Ranking"),
        (lambda: fo.solve(create_spec(PARITY, decision=fo.Ranking("relevance")), ITEMS), "uses="),
        (
            lambda: fo.solve(create_spec(QUOTA, fo.PrefixQuota("region", {"north": 0.1})), ITEMS),
            "overlapping groups",
        ),
    ],
)
def test_invalid_specs_are_refused(action, message):
    with pytest.raises(fo.SpecError, match=message):
        action()


def test_audit_tests_exposure_over_queries():
    items = generate_items(10, [2] * 40)
    items["shown"] = items.groupby("query")["relevance"].rank(ascending=False)
    result = fo.audit(items, "shown", by="group", ranking=DECISION)
    weights = items.assign(weight=compute_weights(items["shown"]))
    by_query = weights.pivot(index="query", columns="group", values="weight")
    expected = stats.ttest_rel(by_query["a"], by_query["b"])
    gap = result.gaps.loc["exposure parity"]
    assert gap["p_alone"] == pytest.approx(expected.pvalue)
    assert gap["high"] == pytest.approx(expected.confidence_interval().high)
    assert result.four_fifths == pytest.approx(by_query["b"].mean() / by_query["a"].mean())
    with pytest.raises(fo.SpecError, match="audit of a ranking"):
        fo.audit(items, "shown", by="group", ranking=DECISION, given="region")


def test_audit_of_one_list_has_no_intervals():
    items = pd.DataFrame({"group": list("aab"), "relevance": [4, 2, 1], "shown": [2, 1, None]})
    result = fo.audit(items, "shown", by="group", ranking=fo.Ranking("relevance"))
    assert result.rates["exposure"].tolist() == pytest.approx([(1 + compute_weights(2)) / 2, 0])
    assert result.low.isna().all(axis=None)
    assert "nan" not in str(result)
