"""On each SQL engine, the query's decisions equal Python's for every row."""

import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fairopt as fo
from fairopt.data.column_validation import MISSING
from fairopt.families.prices.action_scores import ALL_ROWS, OffsetLayout, OffsetTerm
from fairopt.families.prices.rule import PriceRule, TieBreak
from fairopt.families.scorecards.layout import Scorecard, ScorecardLayout
from fairopt.families.scorecards.rule import ScorecardRule
from fairopt.rules.mixture import ConstantRule, MixtureRule
from tests.support.ranking_data import generate_items
from tests.support.sql_engines import DuckDB, Postgres, Spark, start_private_postgres
from tests.support.sql_rules import RULE_NAMES, create_threshold_rule, generate_sql_people, get_rule

SEED = 7
NAN, INF = float("nan"), float("inf")
RANDOMIZED_RULE = create_threshold_rule("x", [], [0.5])


@pytest.fixture(scope="module")
def postgres():
    with start_private_postgres() as connection:
        yield connection


@pytest.fixture(
    params=[
        "duckdb",
        pytest.param("postgres", marks=pytest.mark.xdist_group("postgres")),
        pytest.param("spark", marks=pytest.mark.xdist_group("spark")),
    ]
)
def engine(request):
    if request.param == "duckdb":
        return DuckDB(pytest.importorskip("duckdb").connect())
    return {"postgres": Postgres, "spark": Spark}[request.param](
        request.getfixturevalue(request.param)
    )


def decide_in_sql(engine, table, *cases, name="people"):
    """Return the decisions in row order for each (rule, id column), using one query."""
    table = table.append_column("row", pa.array(range(len(table))))
    source = engine.store_table(table, name)
    queries = [rule.to_sql(source, seed=SEED, id=id, dialect=engine.dialect) for rule, id in cases]
    names, rows = engine.run_query(
        " UNION ALL ".join(f"SELECT {n} AS n, q.* FROM ({q}) AS q" for n, q in enumerate(queries))
    )
    assert names == ["n", *table.column_names, "decision"]
    decisions = [row[-1] for row in sorted(rows, key=lambda row: (row[0], row[-2]))]
    assert len(decisions) == len(cases) * len(table)
    return [decisions[n * len(table) : (n + 1) * len(table)] for n in range(len(cases))]


def decide_row_by_row(rule, id, table):
    """Return Python's decision for each row, or None where it raises."""
    frame, decisions = table.to_pandas(), []
    for row in range(len(frame)):
        try:
            decisions += rule.decide(frame.iloc[[row]], seed=SEED, id=id).tolist()
        except fo.DataError:
            decisions.append(None)
    return decisions


def assert_agree(engine, table, *cases, name="people"):
    expected = [decide_row_by_row(rule, id, table) for rule, id in cases]
    assert decide_in_sql(engine, table, *cases, name=name) == expected
    return expected


def create_price_rule(terms, lists, actions=("a", "b"), eligible=(), tie_break=None):
    layout = OffsetLayout(
        tuple(OffsetTerm(action, feature, ALL_ROWS) for action, feature in terms),
        len(actions),
        len(actions) - 1,
        dict(eligible),
    )
    slots = np.repeat(np.array(lists, dtype=float), 2, axis=1)
    return PriceRule(actions, {}, layout, slots, np.full(len(lists), 1 / len(lists)), tie_break, 1)


def test_scorecards_agree_on_and_next_to_their_thresholds(engine):
    def create_rule(is_ordered, weights, thresholds):
        layout = ScorecardLayout(("x", "y", "z"), 3, is_ordered, default_action=2)
        scorecard = Scorecard(np.array(weights), np.array([thresholds]))
        return ScorecardRule((0, 1, 2), (), ((),), layout, (scorecard,), np.ones((1, 1)))

    rules = [
        create_rule(True, [[1, 0.1, -0.7]], [0.3, INF]),
        create_rule(True, [[1, 0.1, -0.7]], [-INF, 0.3]),
        create_rule(False, [[1, 0.1, -0.7], [0, 0, 0], [0, 0, 0]], [0.3, 0, 0]),
    ]
    y, z = np.random.default_rng(0).integers(-30, 30, (2, 3, 20)) / 10
    x = 0.3 - 0.1 * y + 0.7 * z
    x = np.nextafter(x, x + np.arange(-1, 2)[:, None]).ravel()
    table = pa.table({"x": [*x[:-2], NAN, None], "y": y.ravel(), "z": z.ravel()})
    decisions = assert_agree(engine, table, *((rule, None) for rule in rules))
    assert list(map(set, decisions)) == [{0, 1, None}, {1, 2, None}, {0, 2, None}]


def test_solved_rules_have_the_expected_types():
    assert len(get_rule("many cells").cells) > 250
    assert len(get_rule("regression").cell_indices) > 250
    assert len(get_rule("several lists").offsets) > 2
    assert get_rule("tie break").tie_break is not None
    assert isinstance(get_rule("confidence"), MixtureRule)


@pytest.mark.parametrize("case_name", RULE_NAMES)
def test_sql_matches_python_on_training_and_unseen_rows(engine, case_name):
    rule, past = get_rule(case_name), generate_sql_people()
    # Repeat the randomized rows under other ids, so that a wrong probability is detected.
    randomized_rows = past[rule.probabilities(past).max(axis=1) < 1]
    repeated_rows = (
        randomized_rows.sample(1000, replace=True, random_state=0)
        if len(randomized_rows)
        else randomized_rows
    )
    new = generate_sql_people(1, 500).assign(sex=past["sex"], district=past["district"])
    frame = pd.concat([past, repeated_rows, new], ignore_index=True).assign(id=lambda f: f.index)
    [decisions] = decide_in_sql(engine, pa.Table.from_pandas(frame), (rule, "id"))
    expected = rule.decide(frame, seed=SEED, id="id").tolist()
    assert decisions == expected
    assert type(decisions[0]) is type(expected[0])


@pytest.mark.parametrize("case_name", RULE_NAMES)
def test_reloaded_rule_gives_the_same_query(case_name, tmp_path):
    get_rule(case_name).save(tmp_path / "rule.json")
    reloaded = fo.load(tmp_path / "rule.json")
    assert reloaded.to_sql("t", seed=1, id="id") == get_rule(case_name).to_sql("t", seed=1, id="id")


def test_ids_of_every_type(engine):
    whole = [0, -5, 10**7, 123456792, 2**40, 2**52, *range(20, 40)]
    table = pa.table(
        {
            "integer": [*whole, None, 2**52 + 1, 1, 2, 3],
            "text": [*map(str, whole), None, "", "007", "12.0", "Zoë 名"],
            "wide": [*map(float, whole), None, 1.5, NAN, INF, 2.0**53],
            "narrow": pa.array([*map(float, whole), None, 1.5, NAN, -INF, 1e30], pa.float32()),
            "exact": pa.array([*whole, None, 10**30 + 1, 1, 2, 3], pa.decimal128(38, 0)),
            "x": [0.0] * (len(whole) + 5),
        }
    )
    expected = assert_agree(
        engine, table, *((RANDOMIZED_RULE, id) for id in table.column_names[:-1])
    )
    assert [each.count(None) for each in expected] == [1, 2, 5, 5, 1]
    assert all(each[: len(whole)] == expected[0][: len(whole)] for each in expected)


def test_whole_decimal_id_draws_as_its_integer(engine):
    ids = pa.array([*range(30), Decimal("1.5")], pa.decimal128(12, 2))
    table = pa.table({"exact": ids, "integer": range(31), "x": [0] * 31})
    [decisions] = decide_in_sql(engine, table, (RANDOMIZED_RULE, "exact"))
    assert decisions == [*decide_row_by_row(RANDOMIZED_RULE, "integer", table)[:-1], None]
    assert decisions[:-1] == decide_row_by_row(RANDOMIZED_RULE, "exact", table)[:-1]


def test_ids_are_trimmed_and_rounded_ids_get_no_decision(engine):
    padding = [" ", "\t", "\r\n", "\N{NO-BREAK SPACE}", "\N{IDEOGRAPHIC SPACE}"] * 6
    plain = [f"a {number}B" for number in range(30)]
    padded = [f"{space}{text}{space * 2}" for space, text in zip(padding, plain, strict=True)]
    invalid = ["  ", "1.23457E+15", " 1,23457E+15", "1E+15"]
    table = pa.table({"plain": [*plain, *"wxyz"], "padded": [*padded, *invalid], "x": [0] * 34})
    expected = assert_agree(engine, table, (RANDOMIZED_RULE, "plain"), (RANDOMIZED_RULE, "padded"))
    assert expected[1] == [*expected[0][:30], None, None, None, None]


@pytest.mark.parametrize(
    "literal", ["TRUE", "DATE '2027-01-02'", "TIMESTAMP '2027-01-02 03:04:05'", "1.5", "binary"]
)
def test_id_of_an_invalid_type_gets_no_decision(engine, literal):
    if literal == "binary":
        literal = f"CAST('ab' AS {'BYTEA' if engine.dialect == 'postgres' else 'BINARY'})"
    query = RANDOMIZED_RULE.to_sql("source", seed=SEED, id="id", dialect=engine.dialect)
    materialized = "MATERIALIZED" if engine.dialect == "postgres" else ""  # no constant folding
    _, rows = engine.run_query(
        f"WITH source AS {materialized} (SELECT {literal} AS id, 0 AS x) {query}"
    )
    assert [row[-1] for row in rows] == [None]


@pytest.mark.parametrize("is_short", [False, True])
def test_collation_and_padding_change_neither_ids_nor_groups(engine, is_short):
    rule = create_threshold_rule("x", [], [0.5, 1, 0], "g", ("Female", "Male", "José"))
    if is_short:
        rule = create_threshold_rule("x", [], [0, 1, 0], "g", ("Female", "Male", "Jose"))
    groups = [*["Female", "FEMALE", " female "] * 8, "male", "JOSé", "Jose", "other"]
    ids = [f"{number // 2:03}{'aB' if number % 2 else 'Ab'}" for number in range(len(groups))]
    table = pa.table({"g": groups, "id": ids, "x": [0] * len(ids), "n": range(len(ids))})
    source = ".".join(engine.store_table(table, "people"))
    template = {
        "duckdb": "{0} COLLATE NOCASE.NOACCENT AS {0}",
        "postgres": "CAST({0} AS char(12)) AS {0}",
        "spark": "{0} COLLATE UNICODE_CI_AI AS {0}",
    }[engine.dialect]
    view = f"SELECT {template.format('g')}, {template.format('id')}, x, n FROM {source}"
    query = rule.to_sql("source", seed=SEED, id="id", dialect=engine.dialect)
    _, rows = engine.run_query(f"WITH source AS ({view}) {query} ORDER BY n")
    expected = decide_row_by_row(rule, "id", table)
    assert expected[-4:] == ([1, None, 0, None] if is_short else [1, 0, None, None])
    assert [row[-1] for row in rows] == expected


@pytest.mark.parametrize(
    "rule",
    [
        create_threshold_rule("x", [1], [0, 1]),
        create_price_rule([(0, ("x",))], [[1.0]]),
        ConstantRule((0, 1), 1),
    ],
)
def test_deterministic_rule_needs_neither_seed_nor_id(engine, rule):
    table = pa.table({"x": [-2.0, 2.0]})
    _, rows = engine.run_query(
        rule.to_sql(engine.store_table(table, "people"), dialect=engine.dialect)
    )
    assert [decision for _, decision in sorted(rows)] == rule.decide(table).tolist()


def test_single_thresholds_are_one_short_case_expression(engine):
    def create_rule(column, values, score="x"):
        rule = create_threshold_rule(score, [], [0, 1], column, values)
        intervals = np.array([0, 0, 1]), np.array([-INF, 0.7, -INF]), np.eye(2)[[0, 1, 1]]
        fields = ("cell_indices", "lower_bounds", "distributions")
        return replace(rule, **dict(zip(fields, intervals, strict=True)))

    spaces = "".join(filter(str.isspace, map(chr, range(0x3001))))
    table = pa.table(
        {
            "x": [0.7, 0.69, 0.0, 1.0, 1.0, 1.0, NAN, INF, None],
            "large": [1, 0, 2**53, 1, 1, 1, 2**53 + 2, -(2**53) - 2, 2**60],
            "text": ["a b", f"{spaces}A\t B{spaces}", "It's", "ab", "", None, *["it's"] * 3],
            "digits": ["0", "0", "1", "2", "true", None, "1", "1", "1"],
            "integer": [0, 0, 1, 10, -1, None, 1, 1, 1],
            "wide": [0.0, 0.0, 1.0, 1.5, NAN, None, 1.0, 1.0, 1.0],
            "exact": pa.array([0, 0, 1, 10, 100, None, 1, 1, 1], pa.decimal128(9, 2)),
            "flag": [False, False, True, None, None, None, True, True, True],
        }
    )
    rules = [create_rule("text", ("a b", "It's"), score) for score in ("x", "large")]
    rules += [create_rule(name, (0, 1)) for name in ("integer", "wide", "exact", "flag", "digits")]
    expected = assert_agree(engine, table, *((rule, None) for rule in rules))
    assert expected == [[1, 0, 1, *[None] * 6]] * 6 + [[None] * 9]
    assert max(len(rule.to_sql("t", dialect=engine.dialect)) for rule in rules) < 900


def test_deterministic_rule_with_a_cell_for_missing_groups(engine):
    rule = create_threshold_rule("x", [], [0, 1], "g", ("a", MISSING))
    table = pa.table({"g": ["a", None, " ", "b"], "x": [0] * 4})
    assert assert_agree(engine, table, (rule, None)) == [[0, 1, 1, None]]


def test_scores_of_every_type_at_their_thresholds(engine):
    long = Decimal("0.53141592653589793238")
    close = [0.1, np.nextafter(0.1, 0), 0.1 + 0.2, 0.3, 0.7, 2.0, 1e300]
    decimals = [*map(Decimal, ["0.1", "0.3", "0.7", "2"]), *(long + n for n in range(3, 9))]
    table = pa.table(
        {
            "wide": [*close, NAN, INF, -INF, None],
            "narrow": pa.array([*close[:-1], 1e30, NAN, INF, -INF, None], pa.float32()),
            "exact": pa.array([*decimals, None], pa.decimal128(38, 20)),
            "integer": pa.array([*range(-1, 9), None], pa.int32()),
            "large": [2**53, 2**53 + 2, *range(9)],
            "id": range(11),
        }
    )
    exactly = {0.1, 0.1 + 0.2, 0.7, 2.0, *map(float, decimals[4:])}
    floors = sorted(exactly | {np.nextafter(floor, INF) for floor in exactly})
    probabilities = np.arange(len(floors) + 1) % 2  # only a score equal to a threshold is selected
    cases = [
        (create_threshold_rule(name, floors, probabilities), "id")
        for name in table.column_names[:-1]
    ]
    expected = assert_agree(engine, table, *cases)
    assert [each.count(None) for each in expected] == [4, 4, 1, 1, 1]


def test_groups_of_every_type(engine):
    table = pa.table(
        {
            "truth": [True, False, None, True],
            "integer": [1, 0, 2, None],
            "wide": [1.0, 0.1, NAN, 0.0],
            "narrow": pa.array([1.0, 0.1, 0.5, None], pa.float32()),
            "text": ["1", "0", "true", None],
            "id": range(4),
        }
    )
    numeric = create_threshold_rule("id", [], [0, 1, 1, 0], "group", (False, 1, 0.1, 0.5))
    textual = create_threshold_rule("id", [], [0, 1], "group", ("0", "1"))
    cases = [(replace(numeric, uses=(name,)), "id") for name in table.column_names[:-1]]
    cases += [(replace(textual, uses=(name,)), "id") for name in ("integer", "text")]
    expected = assert_agree(engine, table, *cases)
    assert [each.count(None) for each in expected] == [1, 2, 1, 2, 4, 4, 2]


def test_unseen_combination_gets_a_null_decision(engine):
    rule = create_threshold_rule("id", [], [1, 0], "a", "xy")
    rule = replace(rule, uses=("a", "b"), cells=(("x", "x"), ("y", "y")))
    table = pa.table({"a": [*"xyxyzX"], "b": [*"xyyxxx"], "id": range(6)})
    assert assert_agree(engine, table, (rule, "id")) == [[1, 0, None, None, None, 1]]


def test_sparse_cell_combinations(engine):
    cells = tuple((n, n) for n in range(12))
    rule = replace(
        create_threshold_rule("id", [], [1, 0] * 6, "a", range(12)), uses=("a", "b"), cells=cells
    )
    table = pa.table({"a": [0, 11, 11, 12], "b": [0, 11, 10, 0], "id": range(4)})
    assert assert_agree(engine, table, (rule, "id")) == [[1, 0, None, None]]


def test_price_rule_rejects_the_rows_that_python_rejects(engine):
    frame = generate_sql_people().head(14).assign(adult="yes", job=1.5, sex="F")
    frame["adult"] = ["maybe", None, "", "2", " No ", "+1.0", "-1", "TRUE", *["y"] * 6]
    frame["job"] = [1.5, 1.5, 1.5, 1.5, NAN, 9, INF, NAN, INF, *[1.5] * 5]
    frame.loc[9, "shop"], frame.loc[10, "sex"], frame.loc[11, "sex"] = NAN, "X", None
    rule = get_rule("several lists")
    rule = replace(rule, values={**rule.values, "adult": tuple(frame["adult"].dropna())})
    [expected] = assert_agree(engine, pa.Table.from_pandas(frame), (rule, "id"))
    assert [row for row, each in enumerate(expected) if each] == [4, 5, 6, 12, 13]


def test_bids_round_as_in_python(engine):
    """The two bids are mathematically equal, so floating-point rounding determines their order."""
    terms = [(0, (name,)) for name in "xyz" * 25] + [(1, (name,)) for name in "zyx" * 25]
    rule = create_price_rule(terms, [[0.1] * 150, [0.3] * 150])
    frame = pd.DataFrame(np.random.default_rng(0).random((300, 3)), columns=[*"xyz"]).reset_index()
    expected = rule.decide(frame, seed=SEED, id="index").tolist()
    assert 50 < expected.count("a") < 250
    assert decide_in_sql(engine, pa.Table.from_pandas(frame), (rule, "index")) == [expected]


def test_extreme_odds_in_a_tie_break(engine):
    ties = TieBreak(1e-9, np.array([1.0, 0.0]))
    rule = create_price_rule([(0, ("x",))], [[0.0]], tie_break=ties)
    table = pa.table({"x": [-1e6, -740.0, 0.0, 740.0, 1e6], "id": range(5)})
    [expected] = assert_agree(engine, table, (rule, "id"))
    assert expected[:2] + expected[3:] == ["b", "b", "a", "a"]


def test_names_and_values_stay_text(engine):
    odd = 'It\'s "A" `b` \\ 100% %s ${x} {y} ü名; --'
    values = (odd, "back\\", "\\n", "two\nlines", "${x}", "$1 ? :a", "/* c */", "'", "NULL")
    group, score, id = f"g {odd}", "Score.2 `%\\\"'", f"i {odd}"
    probabilities = [0.5] * len(values)
    rule = create_threshold_rule(score, [], probabilities, group, values, actions=(odd, "\\"))
    table = pa.table({group: [*values, "other"], score: range(10), id: [*values, "last"]})
    [expected] = assert_agree(engine, table, (rule, id), name=f"T.{odd}")
    assert expected.count(None) == 1


def test_column_named_decision_is_never_shadowed(engine):
    source = ".".join(engine.store_table(pa.table({"id": [1], "decision": ["old"]}), "people"))
    rule, options = ConstantRule(("new", "other"), 0), {"id": "id", "dialect": engine.dialect}
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        engine.run_query(rule.to_sql(source, seed=1, **options))
    renamed = engine.run_query(rule.to_sql(source, seed=1, name="New one", **options))
    assert renamed == (["id", "decision", "New one"], [(1, "old", "new")])


@pytest.mark.xdist_group("spark")
def test_spark_without_ansi_mode(spark):
    spark.conf.set("spark.sql.ansi.enabled", "false")
    try:
        test_price_rule_rejects_the_rows_that_python_rejects(Spark(spark))
    finally:
        spark.conf.unset("spark.sql.ansi.enabled")


@pytest.mark.xdist_group("postgres")
def test_postgres_reads_backslashes_identically_under_either_setting(postgres):
    rule = create_threshold_rule("id", [], [0, 1], "group", ("a\\", "\\n"))
    with postgres.transaction(force_rollback=True):
        postgres.execute("SET LOCAL standard_conforming_strings = off")
        table = pa.table({"group": ["a\\", "\\n", "\n"], "id": range(3)})
        assert decide_in_sql(Postgres(postgres), table, (rule, "id")) == [[0, 1, None]]


@pytest.mark.xdist_group("postgres")
def test_query_with_more_expressions_than_the_postgres_column_limit(postgres):
    lists = np.random.default_rng(0).normal(size=(170, 10))
    rule = create_price_rule([(a, ("x",)) for a in range(10)], lists, actions=tuple(range(10)))
    assert_agree(
        Postgres(postgres), pa.table({"x": [1.0, -2.0, 3.0], "id": range(3)}), (rule, "id")
    )


def test_postgresql_is_an_alias_of_postgres():
    queries = {
        RANDOMIZED_RULE.to_sql("t", seed=1, id="id", dialect=d) for d in ("postgres", "postgresql")
    }
    assert len(queries) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dialect": "oracle"}, "dialect= must be one of"),
        ({"seed": 1.5}, "seed= must be an integer"),
        ({"id": None}, "requires seed= and id="),
        ({"id": "a\0"}, "null character"),
        ({"table": "a.b.c.d"}, "name of a table"),
        ({"table": ""}, "name of a table"),
        ({"table": pd.DataFrame()}, "name of a table"),
        ({"name": "${x}", "dialect": "spark"}, "Spark cannot name"),
    ],
)
def test_invalid_arguments_are_explained(change, message):
    with pytest.raises(fo.SpecError, match=message):
        RANDOMIZED_RULE.to_sql(**{"table": "t", "seed": 1, "id": "id"} | change)


def test_groups_that_sql_cannot_match_are_explained():
    rule = create_threshold_rule("x", [], [0.5], "age", [pd.Interval(0, 18)])
    with pytest.raises(fo.SpecError, match="Convert the column to text"):
        rule.to_sql("t", seed=1, id="id")


def test_learner_is_rejected():
    from sklearn.linear_model import LogisticRegression

    decision = fo.Classification(learner=LogisticRegression(), features=["score"], label="label")
    rule = fo.solve(fo.Spec(decision, maximize=fo.accuracy), generate_sql_people()).rule
    with pytest.raises(fo.SpecError, match="threshold, regression and price rules"):
        rule.to_sql("t", seed=1, id="id")


def test_sqlglot_loads_on_first_use():
    code = "import sys, fairopt.families.prices.rule; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("query", "given", "randomize"),
    [("query", None, True), (None, None, True), ("query", "query", True), ("query", None, False)],
)
def test_ranking_equals_rank_items(engine, query, given, randomize):
    items = generate_items(0, [6, 9, 3, 7] * 3, "abc", grade_count=5)
    require = [fo.parity(fo.exposure, "group", given, within=0.05 if randomize else 1)]
    if not given:
        require.append(fo.PrefixQuota("group", {"b": 0.4, "c": 0.5}, allow_shortage=True))
    decision = fo.Ranking("relevance", query, 5 if given or not randomize else None, uses="group")
    spec = fo.Spec(decision, maximize=fo.ndcg, require=require, randomize=randomize)
    rule = fo.solve(spec, items).rule
    table = pa.Table.from_pandas(items, preserve_index=False)
    assert decide_in_sql(engine, table, (rule, "item")) == [
        rule.rank_items(items, SEED, "item").tolist()
    ]


def test_invalid_row_leaves_its_whole_query_unranked(engine):
    items = generate_items(0, [4, 4, 4]).sort_index()
    decision = fo.Ranking("relevance", "query", uses="group")
    spec = fo.Spec(decision, maximize=fo.total_value, require=fo.PrefixQuota("group", {"b": 0.5}))
    rule = fo.solve(spec, items).rule
    expected = rule.rank_items(items, SEED, "item").tolist()
    items.loc[0, "relevance"], items.loc[5, "group"] = NAN, "a"
    table = pa.Table.from_pandas(items, preserve_index=False)
    assert decide_in_sql(engine, table, (rule, "item")) == [[None] * 8 + expected[8:]]
