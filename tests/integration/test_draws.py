"""Draws keep a rule's rates in any batches, and Python and the command agree on ids and groups."""

import csv
import datetime
import hashlib
import io
import pickle
from decimal import Decimal
from functools import cache
from pathlib import Path
from uuid import UUID

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyarrow import parquet
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fairopt as fo
from fairopt.cli.main import main

RATE = 0.185


@cache
def get_rule():
    """Select score 2, reject score 0, and select score 1 with probability RATE."""
    training = pd.DataFrame(
        {"score": [0, 1, 2] * 2, "label": [0, 0, 1] * 2, "group": np.repeat(["north", "south"], 3)}
    )
    spec = fo.Spec(
        fo.Classification("score", "label", "group"),
        maximize=fo.accuracy,
        require=[fo.selection_rate.by("group") >= (1 + RATE) / 3],
    )
    return fo.solve(spec, training).rule


def create_people(row_count, **columns):
    rng = np.random.default_rng(0)
    people = {
        "score": rng.integers(0, 3, row_count),
        "group": rng.choice(["north", "south"], row_count),
    }
    return pd.DataFrame(people | columns)


@pytest.fixture(autouse=True)
def _save_rule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    get_rule().save("rule.json")


def run_decide(people, *options, path="people.csv", exit_code=0):
    if path.endswith(".csv"):
        people.to_csv(path, index=False)
    else:
        parquet.write_table(pa.Table.from_pandas(people, preserve_index=False), path)
    result = CliRunner().invoke(main, ["decide", "rule.json", path, *options])
    assert result.exit_code == exit_code, result.output
    return result


def parse_column(result, name="decision"):
    return [row[name] for row in csv.DictReader(io.StringIO(result.stdout, newline=""))]


def parse_decisions(result):
    return list(map(int, parse_column(result)))


@pytest.mark.parametrize("batch_size", [1, 2, 99])
def test_small_seeded_batch_with_a_randomized_row_is_rejected(batch_size):
    people = create_people(batch_size, score=1)
    with pytest.raises(fo.DataError, match=r"at least 100 rows.*id=.*omit seed="):
        get_rule().decide(people, seed=7)
    assert "Pass --id" in run_decide(people, "--seed=7", exit_code=2).stderr
    assert get_rule().decide(people.assign(score=2), seed=7).all()


@pytest.mark.parametrize("seed", [1, 7])
@pytest.mark.parametrize("layout", ["shuffled", "sorted", "identical", "alternating"])
def test_rates_hold_across_batches_with_one_seed(layout, seed):
    people = create_people(12_000)
    people = {
        "shuffled": people,
        "sorted": people.sort_values(["group", "score"]),
        "identical": people.assign(score=1, group="north"),
        "alternating": people.assign(score=1, group=["north", "south"] * 6000),
    }[layout]
    batches = (people[start : start + 100] for start in range(0, len(people), 100))
    decisions = np.concatenate(
        [get_rule().decide(batch.reset_index(drop=True), seed=seed) for batch in batches]
    )
    assert decisions[people["score"] == 1].mean() == pytest.approx(RATE, abs=0.016)


def test_each_row_has_its_probability_across_seeds():
    people = create_people(100, score=[1] * 6 + [0] * 94, group=["south"] + ["north"] * 99)
    decisions = np.array([get_rule().decide(people, seed=seed)[:6] for seed in range(600)])
    assert decisions.mean(axis=0) == pytest.approx([RATE] * 6, abs=0.055)


def test_unseeded_draws_differ_between_calls():
    people = create_people(2000, score=1, id=range(2000))
    for id in (None, "id"):
        first, second = (get_rule().decide(people, id=id) for _ in range(2))
        assert not first.equals(second)
        assert first.mean() == pytest.approx(RATE, abs=0.05)
    assert parse_decisions(run_decide(people)) != parse_decisions(run_decide(people))
    assert len(parse_decisions(run_decide(people.head(1)))) == 1


def test_draws_are_independent_of_the_index_and_dtypes():
    people = create_people(300)
    expected = get_rule().decide(people, seed=7).tolist()
    dates = pd.date_range("2027-01-01", periods=300)
    multi_index = pd.MultiIndex.from_product([range(30), [*"abcdefghij"]])
    variants = [
        *(people.set_axis(i) for i in (dates.as_unit("ns"), dates.as_unit("us"), multi_index)),
        people.astype({"score": "float32", "group": "category"}),
        people.astype({"score": str, "group": object}),
        pa.Table.from_pandas(people),
    ]
    for variant in variants:
        assert get_rule().decide(variant, seed=7).tolist() == expected


@pytest.mark.parametrize("chunk_bytes", [300, 1 << 22])
def test_repeated_ids_are_rejected_unless_rows_are_equal_or_allowed(monkeypatch, chunk_bytes):
    monkeypatch.setattr("fairopt.io.record_batch.CHUNK_BYTES", chunk_bytes)
    people = create_people(200, id=[f"person-number-{n}" for n in range(200)], name="Ann")
    repeated = pd.concat([people, people.head(1)], ignore_index=True)
    expected = get_rule().decide(repeated, seed=7, id="id").tolist()
    assert parse_decisions(run_decide(repeated, "--seed=7", "--id=id")) == expected

    repeated.loc[200, "name"] = "Bo"
    with pytest.raises(fo.DataError, match=r"'person-number-0'.*index 200.*allow_repeated_ids"):
        get_rule().decide(repeated, seed=7, id="id")
    result = run_decide(repeated, "--seed=7", "--id=id", exit_code=2)
    assert "line 202" in result.stderr
    assert "--allow-repeated-ids" in result.stderr
    assert result.stdout == ""
    allowed = run_decide(repeated, "--seed=7", "--id=id", "--allow-repeated-ids")
    assert parse_decisions(allowed) == expected
    assert get_rule().decide(repeated, 7, "id", allow_repeated_ids=True).tolist() == expected


@pytest.mark.parametrize("row_count", [1, 200])
@pytest.mark.parametrize("id", ["1.23457E+15", "1,23457E+15", "1E+15", 1.23457e15])
def test_ids_in_scientific_notation_are_rejected(id, row_count):
    people = create_people(row_count, id=id)
    with pytest.raises(fo.DataError, match="scientific notation"):
        get_rule().decide(people, seed=7, id="id")
    path = "people.csv" if isinstance(id, str) else "people.parquet"
    result = run_decide(people, "--seed=7", "--id=id", path=path, exit_code=2)
    assert "scientific notation" in result.stderr


@pytest.mark.parametrize(
    ("create_id", "format_id"),
    [
        (lambda n: f" {n:03}  ", lambda n: f"{n:03}"),
        (lambda n: Decimal(f"{n}.00"), str),
        (lambda n: float(10**15 + n), lambda n: str(10**15 + n)),
        (lambda n: 2**64 - 1 - n, None),
        (lambda n: f"1e{n}", None),
        (lambda n: f"{n // 2:03}{'aB' if n % 2 else 'Ab'}", None),
        (lambda n: UUID(int=n), None),
    ],
)
def test_valid_ids_get_the_documented_draw(create_id, format_id):
    people = create_people(60, score=1, id=[create_id(n) for n in range(60)])
    digests = (hashlib.md5(f"7:{(format_id or create_id)(n)}".encode()) for n in range(60))
    expected = [int(int(digest.hexdigest()[:13], 16) / 2**52 < RATE) for digest in digests]
    assert get_rule().decide(people, seed=7, id="id").tolist() == expected
    result = run_decide(people, "--seed=7", "--id=id", path="people.parquet")
    assert parse_decisions(result) == expected


@pytest.mark.parametrize(
    "id", [b"ab", True, Decimal("1.5"), pd.Timestamp("2027-01-02"), datetime.date(2027, 1, 2)]
)
def test_ids_of_other_types_are_rejected(id):
    people = create_people(1, id=[id])
    with pytest.raises(fo.DataError, match="neither text nor"):
        get_rule().decide(people, seed=7, id="id")
    result = run_decide(people, "--seed=7", "--id=id", path="people.parquet", exit_code=2)
    assert "neither text nor" in result.stderr


def test_groups_match_in_any_case_and_padding():
    people = create_people(200)
    expected = get_rule().decide(people, seed=7).tolist()
    people.loc[::2, "group"] = people["group"].str.upper() + "  "
    assert get_rule().decide(people, seed=7).tolist() == expected
    assert parse_decisions(run_decide(people, "--seed=7")) == expected


@pytest.mark.parametrize("fitted_type", [str, int])
def test_zip_code_feature_keeps_its_fitted_type(fitted_type):
    people = pd.DataFrame({"zip": ["02134", "10001", "94110"] * 40, "label": [1, 0, 0] * 40})
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["zip"]))
    learner = make_pipeline(encoder, LogisticRegression())
    decision = fo.Classification(label="label", learner=learner, features=["zip"])
    spec = fo.Spec(decision, maximize=fo.accuracy)
    rule = fo.solve(spec, people.astype({"zip": fitted_type})).rule
    rule.save("rule.json")
    expected = people["label"].tolist()
    assert rule.decide(people, seed=7).tolist() == expected
    assert parse_decisions(run_decide(people, "--seed=7")) == expected
    if fitted_type is str:
        with pytest.raises(fo.DataError, match="fitted on text"):
            rule.decide(pd.read_csv("people.csv"), seed=7)


def test_solve_keeps_zip_codes_and_ids_as_typed():
    ids = [f"{n // 2:03}{'aB' if n % 2 else 'Ab'}" for n in range(120)]
    people = pd.DataFrame({"id": ids, "zip": ["02134", "10001"] * 60, "label": [1, 0] * 60})
    people.to_csv("people.csv", index=False)
    Path("learner.py").write_text(
        "import fairopt as fo\nfrom sklearn.linear_model import LogisticRegression\n"
        "decision = fo.Classification(label='label', learner=LogisticRegression(), "
        "features=['zip'])\nspec = fo.Spec(decision, maximize=fo.accuracy)\n"
    )
    Path("panel.py").write_text(
        "import fairopt as fo\n"
        "spec = fo.Spec(fo.Selection(size=60, value='label'), maximize=fo.total_value)\n"
    )
    for arguments in (["learner.py", "-o", "zip.json"], ["panel.py", "--id=id", "-o", "ids.json"]):
        result = CliRunner().invoke(main, ["solve", arguments[0], "people.csv", *arguments[1:]])
        assert result.exit_code == 0, result.output
    assert fo.load("zip.json").known_values["zip"] == ("02134", "10001")
    assert fo.load("ids.json").probabilities.index.tolist() == ids


def fit_classifier(features, **options):
    """Return a classifier that predicts 1 for every row with probability RATE."""
    require = [fo.selection_rate.equals(RATE)]
    estimator = DummyClassifier(strategy="uniform")
    classifier = fo.FairClassifier(estimator, require, cv=2, random_state=7, **options)
    return classifier.fit(features, np.arange(len(features)) % 2)


def test_seeded_estimator_keeps_its_rate_on_discrete_features():
    features = pd.DataFrame({"x": np.random.default_rng(0).integers(0, 40, 12_000)})
    classifier = pickle.loads(pickle.dumps(fit_classifier(features)))
    predictions = [classifier.predict(features[n : n + 100]) for n in range(0, 12_000, 100)]
    assert np.mean(predictions) == pytest.approx(RATE, abs=0.012)
    with pytest.raises(fo.DataError, match="omit random_state="):
        classifier.predict(features.head(2))


@pytest.mark.parametrize("row_count", [40, 90])
def test_seeded_estimator_detects_discrete_features_in_a_small_training_set(row_count):
    features = pd.DataFrame({"x": np.arange(row_count) % 3})
    with pytest.raises(fo.DataError, match="omit random_state="):
        fit_classifier(features).predict(features.head(2))


def test_estimator_rejects_repeated_ids_unless_allowed():
    features = pd.DataFrame({"x": range(50), "id": 3})
    with pytest.raises(fo.DataError, match="allow_repeated_ids"):
        fit_classifier(features, id="id").predict(features)
    classifier = fit_classifier(features, id="id", allow_repeated_ids=True)
    assert len(set(classifier.predict(features))) == 1


def test_csv_output_escapes_only_the_start_of_a_cell_and_counts_the_cells():
    people = create_people(3, id=["-Kx9aB", "b", "c"], note=["ok; -5 pts", "=1+1", "-5"])
    result = run_decide(people, "--seed=7", "--id=id")
    assert parse_column(result, "note") == ["ok; -5 pts", "'=1+1", "-5"]
    assert "escaped 2 cells" in result.stderr
    assert ".xlsx" in result.stderr


def test_xlsx_output_keeps_text_as_text():
    notes = ["=1+1", "-Kx9aB", "007", "{=A1}", "<r><t>a & b</t></r>", "mailto:a", " é\n", "1" * 20]
    people = create_people(len(notes), id=notes)
    result = run_decide(people, "--seed=7", "--id=id", "-o", "out.xlsx", path="people.parquet")
    assert result.stderr == ""
    header, *rows = openpyxl.load_workbook("out.xlsx").active.rows
    assert [cell.value for cell in header] == [*people.columns, "decision"]
    assert [(row[2].value, row[2].data_type) for row in rows] == [(note, "s") for note in notes]
    assert [row[3].value for row in rows] == get_rule().decide(people, seed=7, id="id").tolist()


@pytest.mark.parametrize(
    ("row_count", "note_length", "message"), [(2**20, 1, "1,048,576 rows"), (1, 2**15, "32,767")]
)
def test_xlsx_output_past_a_sheet_limit_is_rejected(row_count, note_length, message):
    people = pd.DataFrame(
        {"score": 0, "group": "north", "note": "x" * note_length}, range(row_count)
    )
    result = run_decide(people, "-o", "out.xlsx", path="people.parquet", exit_code=2)
    assert message in result.stderr
    assert not Path("out.xlsx").exists()
