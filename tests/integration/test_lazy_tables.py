"""Lazy tables give the same results as the equivalent in-memory tables."""

import re
from importlib.metadata import version

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import fairopt as fo
from fairopt.data.lazy import histogram

DECISION = fo.Classification("score", "label", uses="group")
ODDS = fo.Spec(DECISION, maximize=fo.accuracy, require=[fo.equalized_odds("group", within=0.01)])
PARITY = fo.demographic_parity("group")
ON_SPARK = pytest.param("spark", marks=pytest.mark.xdist_group("spark"))
EMBEDDED = pytest.mark.parametrize("lazy", ["duckdb", "polars"], indirect=True)
EVERYWHERE = pytest.mark.parametrize("lazy", ["duckdb", "polars", ON_SPARK], indirect=True)


@pytest.fixture
def lazy(request, tmp_path_factory):
    engine = getattr(request, "param", "duckdb")

    def convert_frame(frame):
        path = str(tmp_path_factory.mktemp("lazy") / "rows.parquet")
        is_pandas = isinstance(frame, pd.DataFrame)
        pq.write_table(
            pa.Table.from_pandas(frame, preserve_index=False) if is_pandas else frame, path
        )
        if engine == "spark":
            return request.getfixturevalue("spark").read.parquet(path)
        module = pytest.importorskip(engine)
        return module.read_parquet(path) if engine == "duckdb" else module.scan_parquet(path)

    return convert_frame


@pytest.fixture
def coarse(monkeypatch):
    """Lower the size thresholds, so that a small table is binned."""
    monkeypatch.setattr(histogram, "MAX_UNBINNED_ROWS", 100)
    monkeypatch.setattr(histogram, "_INITIAL_BIN_COUNT", 256)


def generate_people(row_count=20_000, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.choice(["north", "south", "west"], row_count, p=[0.6, 0.3, 0.1])
    score = 1 / (1 + np.exp(-rng.normal(0.5 * (group == "north"), 1.5)))
    return pd.DataFrame(
        {
            "group": group,
            "score": score,
            "label": (rng.random(row_count) < score).astype(int),
            "n": rng.integers(0, 4, row_count),
            "w": rng.lognormal(size=row_count),
            "money": rng.normal(50, 100, row_count),
        }
    )


def assert_near_optimum(spec, rows, lazy, loss=1e-5, **sizes):
    exact, binned = fo.solve(spec, rows, **sizes), fo.solve(spec, lazy(rows), **sizes)
    probabilities = binned.rule.probabilities(rows)
    assert fo.check(spec.require, rows, probabilities, decision=spec.decision, **sizes)[
        "holds"
    ].all()
    attained = fo.evaluate(spec.objective, rows, probabilities, decision=spec.decision, **sizes)
    assert binned.objective == pytest.approx(attained, rel=1e-10)
    assert spec.sign * (binned.bound - exact.objective) >= -1e-8 * abs(exact.objective)
    assert abs(binned.bound - binned.objective) < loss
    if binned.status == "optimal":
        assert binned.objective == pytest.approx(exact.objective, abs=loss / 100)
    else:
        assert "counted in bins" in str(binned)
    return exact, binned


@EVERYWHERE
def test_few_scores_give_the_same_solution(lazy):
    rows = generate_people(3000).round({"score": 2})
    sizes = {"count": "n", "weight": "w"}
    spec = ODDS.replace_requirements({"budget": fo.total("money") <= 100_000, "parity": PARITY})
    exact, counted = fo.solve(spec, rows, **sizes), fo.solve(spec, lazy(rows), **sizes)
    assert counted.status == "optimal"
    assert counted.objective == pytest.approx(exact.objective, abs=1e-9)
    assert_frame_equal(counted.requirements, exact.requirements)  # drift needs second moments
    assert_frame_equal(counted.check(lazy(rows)), counted.check(rows))
    with pytest.raises(fo.DataError, match="to_sql"):
        _ = counted.probabilities


SHAPES = {
    "float32": lambda s: s.astype(np.float32),
    "tiny": lambda s: s * 1e-200,
    "far from zero": lambda s: s + 1e9,
    "skewed": lambda s: np.exp(300 * s),
    "both tails": lambda s: np.sinh(600 * (s - 0.5)),
    "crowded at one": lambda s: 1 - np.exp(-25 * s),
    "zeros": lambda s: (s - 0.3).clip(0) ** 40,
    "outliers": lambda s: s.mask(s.index == 3, 1.7e308).mask(s.index == 4, -1.7e308),
}


@EMBEDDED
@pytest.mark.parametrize("shape", SHAPES)
def test_binning_error_is_small_at_any_scale(shape, lazy, coarse):
    rows = generate_people()
    assert_near_optimum(ODDS, rows.assign(score=SHAPES[shape](rows["score"])), lazy)


@EVERYWHERE
def test_bins_of_sorted_rows(lazy, coarse):
    assert_near_optimum(ODDS, generate_people().sort_values("score"), lazy, weight="w")


PROFIT = fo.payoff(tp="money", fp=-40)
BANDS = fo.Spec(
    fo.ScoreBands("score", ["decline", "review", "approve"], "label", uses="group"),
    minimize=fo.cost({0: {"approve": 1, "review": 0.4}, 1: {"decline": 1, "review": 0.3}}),
    require=[fo.rate("review") <= 0.1, *ODDS.require.values()],
)
SPECS = {
    "bands": BANDS,
    "effect": fo.Spec(
        fo.ScoreBands("money", ["skip", "treat"], uses="group"),
        maximize=fo.ActionPayoff({"treat": "money"}) / 100,
        require=[fo.selection_rate <= 0.2, PARITY],
    ),
    "blind": fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy, require=[PARITY]),
    "no label": fo.Spec(
        fo.Classification("score", uses="group"), minimize=fo.error_rate, require=ODDS.require
    ),
    "worst group": ODDS.replace_requirements([]).replace_objective(fo.accuracy.by("group").min()),
    "information": ODDS.replace_requirements([fo.mutual_information("group") <= 0.001]),
    "precision": ODDS.replace_requirements([fo.precision.by("group") >= 0.85]),
    "money": ODDS.replace_objective(PROFIT),
}


@pytest.mark.parametrize("name", SPECS)
def test_other_specs_on_bins(name, lazy, coarse):
    assert_near_optimum(
        SPECS[name], generate_people(), lazy, 1e-3 if name == "money" else 1e-5, count="n"
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["blind", "money", "no label", "bands"])
def test_bound_holds_without_refinement(name, seed, lazy, coarse, monkeypatch):
    monkeypatch.setattr(histogram, "_INITIAL_BIN_COUNT", 8)
    monkeypatch.setattr(histogram, "_MAX_REFINEMENTS", 0)
    _, binned = assert_near_optimum(SPECS[name], generate_people(300, seed), lazy, loss=1e3)
    assert binned.status == "feasible" or name == "blind"


@pytest.mark.parametrize(
    "spec",
    [
        fo.Spec(
            DECISION, maximize=fo.accuracy, require=[fo.selection_rate <= 0.3], randomize=False
        ),
        ODDS.replace_requirements([fo.predictive_parity("group", within=0.01)]),
        BANDS.replace_requirements([fo.precision.of("approve") >= 0.9]),
    ],
)
def test_bound_holds_where_the_problem_is_not_convex(spec, lazy, coarse):
    assert_near_optimum(spec, generate_people(1500), lazy, loss=0.1)


@EMBEDDED
def test_compare(lazy, coarse):
    rows, others, spec = (
        generate_people(),
        generate_people(2000, seed=1),
        ODDS.replace_requirements([]),
    )
    named = {"parity": PARITY, "odds": fo.equalized_odds("group")}
    exact = fo.compare(spec, rows, named, test=others)
    tested = fo.compare(spec, lazy(rows), named, test=lazy(others))
    assert np.allclose(tested["objective"], exact["objective"], rtol=0, atol=1e-5)
    mixed = fo.compare(spec, rows, named, test=lazy(others))
    assert np.allclose(mixed.filter(like="held_out"), exact.filter(like="held_out"), equal_nan=True)
    folded = fo.compare(spec, lazy(rows), named, folds=3, weight="w")
    assert np.allclose(folded["held_out"], folded["objective"], atol=0.015)


@EVERYWHERE
def test_audit_of_decisions(lazy):
    rows = generate_people(3000).assign(chosen=lambda r: r["score"] > 0.6)
    options = {"by": "group", "score": "score", "count": "n", "weight": "w"}
    exact, counted = (fo.audit(each, "chosen", "label", **options) for each in (rows, lazy(rows)))
    assert_frame_equal(counted.gaps, exact.gaps)
    assert_frame_equal(counted.low, exact.low)
    assert counted.gain == pytest.approx(exact.gain)


@pytest.mark.parametrize("options", [{"threshold": 0.6}, {"kind": "probabilities"}])
def test_audit_of_binned_scores(options, lazy, coarse):
    rows = generate_people()
    exact, binned = (
        fo.audit(r, "score", "label", by="group", **options) for r in (rows, lazy(rows))
    )
    assert_frame_equal(binned.rates, exact.rates)
    assert_frame_equal(binned.low, exact.low, atol=1e-5)
    assert binned.gain == pytest.approx(exact.gain, abs=1e-5)


def assert_same_refusal(name, value, lazy):
    rows = generate_people(300).astype({"n": float}).assign(n=1.0).to_dict("list")
    rows[name][150] = rows[name][200] = value
    table, spec = pa.table(rows), ODDS.replace_objective(PROFIT)
    with pytest.raises(fo.DataError) as in_memory:
        fo.solve(spec, table, count="n", weight="w")
    with pytest.raises(fo.DataError) as counted:
        fo.solve(spec, lazy(table), count="n", weight="w")
    assert str(counted.value) == re.sub(r", first at index \d+", "", str(in_memory.value))


@EMBEDDED
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("score", value) for value in (None, np.nan, np.inf, -np.inf)],
        *[(name, None) for name in ("group", "label", "n", "money")],
        *[("n", -1.0), ("w", -1e300), ("w", np.inf), ("money", np.nan), ("group", "North ")],
        ("money", -np.inf),
    ],
)
def test_invalid_data_are_rejected_as_in_memory(name, value, lazy, coarse):
    assert_same_refusal(name, value, lazy)


@pytest.mark.parametrize("lazy", [ON_SPARK], indirect=True)
@pytest.mark.parametrize("value", [None, np.nan, np.inf])
def test_invalid_data_are_rejected_on_spark(value, lazy, coarse):
    assert_same_refusal("score", value, lazy)


@EMBEDDED
def test_boundary_values_are_accepted(lazy, coarse):
    rows = generate_people(500)
    absent = rows.assign(score=rows["score"].where(rows["n"] > 0))
    assert fo.solve(ODDS, lazy(absent), count="n").objective == pytest.approx(
        fo.solve(ODDS, absent, count="n").objective, abs=1e-5
    )
    for invalid_rows, options, words in [
        (rows[:0], {}, "no rows"),
        (rows.assign(n=0), {"count": "n"}, "zero in every row"),
        (rows.assign(score="high"), {}, "Convert it to numbers"),
        (rows.assign(score=2**60), {}, "too large for float64"),
        (rows.rename(columns={"score": "scores"}), {}, "no column 'score'.*scores"),
    ]:
        with pytest.raises(fo.DataError, match=words):
            fo.solve(ODDS, lazy(invalid_rows), **options)
    with pytest.raises(fo.DataError, match=r"outside 0 to 1 \(1 row\)"):
        fo.solve(SPECS["no label"], lazy(rows.replace({rows["score"].max(): 1 + 1e-9})))


@EVERYWHERE
def test_special_characters_in_column_names(lazy):
    group = "the group" if version("duckdb").startswith("1.") else 'the "group"'
    rows = generate_people(500).rename(columns={"score": "my score", "group": group})
    spec = fo.Spec(fo.Classification("my score", "label", group), maximize=fo.accuracy)
    assert fo.solve(spec, lazy(rows)).objective == pytest.approx(fo.solve(spec, rows).objective)


@pytest.mark.parametrize("lazy", [ON_SPARK], indirect=True)
def test_dot_in_a_name_is_rejected_on_spark(lazy):
    spec = fo.Spec(fo.Classification("my.score"), maximize=fo.accuracy)
    with pytest.raises(fo.DataError, match="Rename the column"):
        fo.solve(spec, lazy(pd.DataFrame({"my.score": [0.5]})))


def test_binned_solution_is_reported_and_saved(lazy, coarse, tmp_path):
    rows = generate_people()
    solution = fo.solve(ODDS, lazy(rows))
    fo.write_report(solution, tmp_path / "page.html")
    assert "20,000" in (tmp_path / "page.html").read_text(encoding="utf-8")
    solution.save(tmp_path / "rule.json")
    reloaded = fo.load(tmp_path / "rule.json")
    assert_frame_equal(reloaded.probabilities(rows), solution.rule.probabilities(rows))


def test_decimals_enums_and_integer_counts_in_duckdb(lazy, coarse):
    rows = generate_people(3000).round({"score": 3})
    typed = lazy(rows).select(
        "score::DECIMAL(9, 3) AS score, label::BOOLEAN AS label, n::HUGEINT AS n,"
        """"group"::ENUM('west', 'south', 'north') AS "group" """
    )
    solution = fo.solve(ODDS, typed, count="n")
    assert solution.objective == pytest.approx(fo.solve(ODDS, rows, count="n").objective, abs=1e-5)
    assert solution.check(typed.to_arrow_table())["holds"].all()
    with pytest.raises(fo.DataError, match="'n' has negative values"):
        fo.solve(ODDS, lazy(rows.assign(n=rows["n"] - 1)), count="n")
    with pytest.raises(fo.DataError, match="give threshold="):
        fo.audit(typed, "score", by="group")


def test_infeasibility_message_mentions_binning(lazy, coarse):
    with pytest.raises(fo.Infeasible, match="only for thresholds between bins"):
        fo.solve(ODDS.replace_requirements([fo.accuracy >= 0.99]), lazy(generate_people()))


def test_unsupported_operations_explain_how_to_collect(lazy):
    rows = generate_people(200)
    table, regression = lazy(rows), fo.Spec(fo.Regression("score"), minimize=fo.squared_loss)
    for use in [
        lambda: fo.solve(regression, table),
        lambda: fo.solve(ODDS, table, confidence=0.9, guarantee="finite-sample"),
        lambda: fo.solve(SPECS["no label"].replace_objective(PROFIT), table),
        lambda: fo.frontier(ODDS, table, PARITY),
        lambda: fo.limits(table, label="label", by="group"),
        lambda: fo.solve(ODDS, rows).rule.decide(table, seed=1),
    ]:
        with pytest.raises(fo.DataError, match="Collect it first"):
            use()
