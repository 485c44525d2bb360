"""Polars and Arrow tables give the same results as the equivalent pandas frame."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import fairopt as fo
from fairopt.data.column_validation import coerce_frame

pl = pytest.importorskip("polars")

DECISION = fo.Classification("score", "label", uses="group")
PARITY = fo.demographic_parity("group")
SPEC = fo.Spec(DECISION, maximize=fo.accuracy, require=[PARITY])


@pytest.fixture(params=["polars", "arrow"])
def other(request):
    def convert_frame(given):
        if request.param == "polars":
            return pl.from_pandas(given)
        if isinstance(given, pd.Series):
            return pa.chunked_array([pa.array(given)])
        return pa.Table.from_pandas(given, preserve_index=False)

    return convert_frame


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    group = rng.choice(["north", "south"], 400)
    score = (rng.random(400) * np.where(group == "north", 1, 0.7)).round(1)
    columns = {"group": group, "score": score, "label": (rng.random(400) < score).astype(int)}
    return pd.DataFrame(columns).assign(
        id=np.arange(400), bid=rng.random(400), chosen=score > 0.4, sex=rng.choice(["f", "m"], 400)
    )


def assert_equal_results(one, two):
    if isinstance(one, pd.DataFrame):
        assert_frame_equal(one, two, check_dtype=False)
    elif isinstance(one, pd.Series):
        assert_series_equal(one, two)
    else:
        assert one == two


def _fit_learner_rule(data):
    from sklearn.linear_model import LogisticRegression

    decision = fo.Classification(label="label", learner=LogisticRegression(), features=["score"])
    return fo.solve(fo.Spec(decision, maximize=fo.accuracy), data).rule.probabilities(data)


def _format_diagnosis(data):
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_depth=1, random_state=0)
    return str(fo.diagnose(tree, data, features="score", label="label", by="group", resamples=10))


SLOT = fo.SingleSlot({"job": "score", "shop": "bid"}, uses="group")
PANEL = fo.Spec(fo.Selection(value="bid"), maximize=fo.total_value, require=[fo.count().equals(5)])
USES = {
    "solve": lambda data: fo.solve(SPEC, data).probabilities,
    "confidence": lambda data: (
        fo.solve(SPEC.replace_requirements([]), data, confidence=0.9).objective
    ),
    "decide": lambda data: fo.solve(SPEC, data).rule.decide(data, seed=1),
    "decide by id": lambda data: fo.solve(SPEC, data).rule.decide(data, seed=1, id="id"),
    "check": lambda data: fo.solve(SPEC, data).check(data),
    "measure": lambda data: fo.solve(SPEC, data).measure(fo.accuracy.by("sex"), data),
    "folds": lambda data: fo.compare(
        SPEC.replace_requirements([]), data, {"parity": PARITY}, folds=2
    ),
    "test": lambda data: fo.compare(
        SPEC.replace_requirements([]), data, {"parity": PARITY}, test=data
    ),
    "frontier": lambda data: fo.frontier(SPEC.replace_requirements([]), data, PARITY),
    "audit": lambda data: str(fo.audit(data, "chosen", "label", by="group", score="score")),
    "limits": lambda data: fo.limits(data, label="label", by="group"),
    "given": lambda data: fo.check([PARITY], data, data["score"]),
    "evaluate": lambda data: fo.evaluate(fo.accuracy, data, data["score"], decision=DECISION),
    "subgroups": lambda data: fo.worst_subgroups(
        fo.selection_rate, data, data["score"], over=["group", "sex"]
    ),
    "compete": lambda data: fo.compete({"a": "score", "b": data["bid"]}, data),
    "any_of": lambda data: fo.any_of([data["score"], data["bid"]]),
    "bundles": lambda data: fo.bundles(SLOT, data).data,
    "slot": lambda data: fo.solve(fo.Spec(SLOT, maximize=fo.total_value), data).probabilities,
    "selection": lambda data: fo.solve(PANEL, data).draw(seed=1),
    "learner": _fit_learner_rule,
    "diagnose": _format_diagnosis,
}


@pytest.mark.parametrize("use", USES)
def test_results_match_pandas(use, other, people):
    assert_equal_results(USES[use](other(people)), USES[use](people))


def test_columns_match_a_pandas_frame_by_position(other, people):
    shuffled = people.sample(frac=1, random_state=0)
    scores, rate = shuffled["score"], fo.selection_rate.by("group")
    assert_equal_results(
        fo.evaluate(rate, shuffled, other(scores)), fo.evaluate(rate, shuffled, scores)
    )
    assert_equal_results(
        fo.all_of(["bid", other(scores)], shuffled), fo.all_of(["bid", scores], shuffled)
    )
    offers = shuffled[["score", "bid"]]
    assert_equal_results(
        fo.compete(other(offers), shuffled, priority=other(offers)),
        fo.compete(offers, shuffled, priority=offers),
    )
    with pytest.raises(fo.DataError, match="3 rows does not match data of 400"):
        fo.evaluate(rate, shuffled, other(scores[:3]))


def test_actions_may_be_named_by_text(other, people):
    solution = fo.solve(SPEC, people)
    given = other(solution.probabilities.rename(columns=str))
    assert fo.evaluate(fo.accuracy, people, given, decision=DECISION) == pytest.approx(
        solution.objective
    )


def test_first_column_of_text_names_the_agents(other):
    values = pd.DataFrame({"who": ["Ann", "Bo"], "car": [3, 1], "boat": [1, 2]})
    spec = fo.Spec(fo.Division(), maximize=fo.utility.sum())
    shares = fo.solve(spec, other(values)).probabilities
    assert shares.loc["Ann", "car"] == shares.loc["Bo", "boat"] == 1


def test_quota_tables_of_each_backend(other):
    table = pd.DataFrame({"column": ["sex"], "value": ["f"], "min": [1], "max": [2]})
    assert repr(fo.quotas(other(table))) == repr(fo.quotas(table))


@pytest.mark.parametrize(
    "cast",
    [
        {"group": pl.Categorical},
        {"group": pl.Enum(["unused", "south", "north"])},
        {"score": pl.Decimal(9, 3), "id": pl.Decimal(20, 0)},
        {"label": pl.UInt8, "id": pl.String},
    ],
)
def test_decisions_are_independent_of_dtypes(cast, people):
    typed = pl.from_pandas(people).cast(cast).with_columns(unread=pl.concat_list("bid", "bid"))
    expected = fo.solve(SPEC, people).rule.decide(people, seed=3, id="id")
    assert fo.solve(SPEC, typed).rule.decide(typed, seed=3, id="id").tolist() == expected.tolist()


def test_learner_takes_nulls_and_categories_beside_nested_columns(people):
    from sklearn.ensemble import HistGradientBoostingClassifier

    data = pl.from_pandas(people).with_columns(
        pl.col("group").cast(pl.Categorical),
        grade=pl.when(pl.col("id") > 3).then((10 * pl.col("score")).cast(pl.Int8)),
        history=pl.concat_list("bid", "bid"),
        address=pl.struct("sex"),
    )
    learner = HistGradientBoostingClassifier(max_iter=3)
    decision = fo.Classification(label="label", learner=learner, features=["grade", "group"])
    assert fo.solve(fo.Spec(decision, maximize=fo.accuracy), data).objective > 0.65


def test_conversion_preserves_integers_decimals_and_text():
    cents = [Decimal(n).scaleb(-2) for n in range(1000)]
    assert coerce_frame(pa.table({"x": cents}))["x"].tolist() == list(map(float, cents))
    frame = coerce_frame(pl.DataFrame({"id": [2**60 + 1, None], "name": ["a", None]}))
    assert frame["id"][0] == 2**60 + 1
    assert frame["name"].dtype.storage == "pyarrow"


@pytest.mark.parametrize("name", ["score", "label", "group"])
def test_nulls_are_rejected(name, people):
    with_missing = pl.from_pandas(people).with_columns(pl.when(pl.col("id") != 7).then(name))
    with pytest.raises(
        fo.DataError, match=rf"'{name}' has missing values \(1 row, first at index 7"
    ):
        fo.solve(SPEC, with_missing)


def test_pandas_does_not_load_narwhals():
    code = (
        "import sys, pandas as pd, fairopt as fo; rows = pd.DataFrame({'s': [.2]});"
        "fo.solve(fo.Spec(fo.Classification('s'), maximize=fo.accuracy), rows);"
        "sys.exit('narwhals' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
