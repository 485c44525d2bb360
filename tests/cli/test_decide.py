"""The Python API, a reloaded rule and `fairopt decide` give equal decisions for every row."""

import csv
import io
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fairopt as fo
from fairopt.cli.main import main
from tests.support.formats import FORMATS, write_table


def generate_people(size=300):
    rng = np.random.default_rng(0)
    group = rng.choice(["NA", "Other", "São Paulo"], size)
    grade = rng.integers(0, 4, size) + (group == "NA")
    return pd.DataFrame(
        {
            "id": [f"{n:04}" for n in rng.permutation(size)],
            "number": rng.permutation(size) + 10**12,
            "group": group,
            "band": rng.integers(1, 3, size),
            "code": rng.choice(["1", "2", "3+"], size),
            "adult": rng.random(size) < 0.8,
            "score": grade / 8 - 0.125,
            "bid": rng.integers(0, 3, size) / 8,
            "label": (rng.random(size) < grade / 4).astype(int),
        }
    )


PEOPLE = generate_people()
PARITY = fo.demographic_parity("group")
MODEL = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["group", "code", "adult"]),
        remainder="passthrough",
    ),
    LogisticRegression(),
)
SPECS = {
    "thresholds": fo.Spec(
        fo.Classification("score", "label", ["group", "band"]), maximize=fo.accuracy, require=PARITY
    ),
    "outputs": fo.Spec(
        fo.Regression("score", "label", "group", grid=[-0.5, 0.1, 1 / 3]),
        minimize=fo.squared_loss,
        require=PARITY,
    ),
    "prices": fo.Spec(
        fo.SingleSlot({"job": "score", "=ad": "bid"}, "group", eligible={"job": "adult"}),
        maximize=fo.total_value,
        require=fo.parity(fo.rate("job"), "group"),
    ),
    "models": fo.Spec(
        fo.Classification(
            label="label", learner=MODEL, features=["score", "group", "code", "adult"]
        ),
        maximize=fo.accuracy,
        require=PARITY,
    ),
}


@cache
def solve_rule(case_name):
    return fo.solve(SPECS[case_name], PEOPLE).rule


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solve_rule("thresholds").save("rule.json")


def run_decide(path, *options, code=0):
    arguments = ["decide", "rule.json", str(path), "--seed=5", *options]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def get_decisions(path, *options):
    return [
        json.loads(row)["decision"]
        for row in run_decide(path, "--json", *options).stdout.splitlines()
    ]


def write_input(content):
    Path("new.csv").write_text(content, "utf-8")
    return "new.csv"


@pytest.mark.parametrize("case_name", SPECS)
def test_api_reloaded_rule_and_command_agree_in_every_format(tmp_path, case_name):
    rule = solve_rule(case_name)
    rule.save("rule.json")
    assert not rule.decide(PEOPLE, seed=5).equals(rule.decide(PEOPLE, seed=6))
    paths = [write_table(PEOPLE, tmp_path, each) for each in FORMATS]
    for id in ("id", "number", None):
        expected = rule.decide(PEOPLE, seed=5, id=id).tolist()
        assert fo.load("rule.json").decide(PEOPLE, seed=5, id=id).tolist() == expected
        for path in paths:
            assert get_decisions(path, *(["--id", id] if id else [])) == expected, (path, id)


@pytest.mark.parametrize("case_name", ["csv", "semicolons.csv", "parquet"])
@pytest.mark.parametrize("options", [[], ["--id=id"]])
def test_output_is_independent_of_chunk_size(tmp_path, monkeypatch, case_name, options):
    path = write_table(PEOPLE.assign(note=[*["x"] * 299, 'a,\n"b"']), tmp_path, case_name)
    at_once = run_decide(path, *options)
    monkeypatch.setattr("fairopt.io.record_batch.CHUNK_BYTES", 900)
    assert run_decide(path, *options).stdout_bytes == at_once.stdout_bytes
    assert at_once.stderr == ""


def test_values_match_regardless_of_case_whitespace_and_dtype(tmp_path):
    messy = PEOPLE.assign(
        group=PEOPLE["group"].str.upper() + " ",
        band=PEOPLE["band"].map("{:.2f}".format),
        number=PEOPLE["number"].astype(float),
    ).rename(columns=str.title)
    expected = solve_rule("thresholds").decide(PEOPLE, seed=5, id="number").tolist()
    assert get_decisions(write_table(messy, tmp_path, "csv"), "--id=number") == expected


def test_text_feature_with_numeric_values_stays_text(tmp_path):
    rule, some = solve_rule("models"), PEOPLE[PEOPLE["code"] != "3+"]
    rule.save("rule.json")
    path = write_table(some.assign(group=some["group"].str.lower()), tmp_path, "csv")
    assert get_decisions(path, "--id=id") == rule.decide(some, seed=5, id="id").tolist()


def test_score_one_bit_below_a_threshold_stays_below_it(tmp_path):
    for cut in np.random.default_rng(1).random(8):
        people = pd.DataFrame({"score": [np.nextafter(cut, 0), cut], "label": [0, 1]})
        spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
        fo.solve(spec, people).save("rule.json")
        assert get_decisions(write_table(people, tmp_path, "csv")) == [0, 1]


@pytest.mark.parametrize("ending", ["csv", "tsv", "parquet", "jsonl"])
def test_output_preserves_the_input_cells_and_appends_decisions(tmp_path, ending):
    out = f"out.{ending}"
    totals = json.loads(
        run_decide(write_table(PEOPLE, tmp_path, "csv"), "--id=id", "-o", out, "--json").stdout
    )
    expected = PEOPLE.assign(decision=solve_rule("thresholds").decide(PEOPLE, seed=5, id="id"))
    if ending == "parquet":
        table = pd.read_parquet(out)
    elif ending == "jsonl":
        table = pd.DataFrame(map(json.loads, Path(out).read_text().splitlines()))
    else:
        table = pd.read_csv(out, sep=None, engine="python", dtype=str, keep_default_na=False)
    assert table.astype(str).to_dict("list") == expected.astype(str).to_dict("list")
    assert totals["rows"] == 300
    assert totals["decisions"][1] == {"decision": 1, "rows": expected["decision"].sum()}


def test_formulas_are_escaped_and_negative_numbers_are_not(tmp_path):
    cells = {
        "=1+1": "'=1+1",
        "@x": "'@x",
        "-2+3": "'-2+3",
        "+A1": "'+A1",
        "\t=x": "'\t=x",
        "a;=x": "a;=x",
        "a\r=x": "a\r=x",
        "-1.5e-3": "-1.5e-3",
        "-0,5": "-0,5",
        "a-b@c": "a-b@c",
    }
    people = PEOPLE.head(len(cells)).assign(**{"=note": list(cells)})
    output = run_decide(write_table(people, tmp_path, "parquet"), "--id=id").stdout
    rows = list(csv.DictReader(io.StringIO(output, newline="")))
    assert [row["'=note"] for row in rows] == list(cells.values())
    assert [float(row["score"]) for row in rows] == people["score"].tolist()


GOOD = "id,group,band,score\n" + "".join(f"{n},NA,1,0.25\n" for n in range(40))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("x,Mars,1,0.25", "'Mars' (1 row, first at line 42)"),
        ("x,NA,1,high", "'high' at line 42"),
        ("x,NA,1,", "'score' has missing values (1 row, first at line 42)"),
        ("x,,1,0.25", "'group' has missing values (1 row, first at line 42)"),
        (",NA,1,0.25", "'id' has missing values (1 row, first at line 42)"),
        ("Total,NA,1,10", "line 42 says 'Total'"),
        ("x,NA,1,0,25", "line 42 has 5 fields"),
    ],
)
def test_invalid_last_row_leaves_no_output(monkeypatch, last, message):
    monkeypatch.setattr("fairopt.io.record_batch.CHUNK_BYTES", 200)
    path = write_input(f"{GOOD}{last}\n")
    Path("out.csv").write_text("earlier")
    assert message in run_decide(path, "--id=id", "-o", "out.csv", code=2).stderr
    assert run_decide(path, "--id=id", code=2).stdout == ""
    assert Path("out.csv").read_text() == "earlier"
    assert {each.name for each in Path().iterdir()} == {"new.csv", "out.csv", "rule.json"}


def test_existing_decision_column_is_not_overwritten():
    path = write_input(GOOD.replace("id", "Decision"))
    assert "--as" in run_decide(path, code=2).stderr
    assert run_decide(path, "--as=fair", "--id=Decision").stdout.startswith(
        "Decision,group,band,score,fair\n"
    )


def test_invalid_arguments_are_rejected():
    path = write_input(GOOD)
    assert "named twice" in run_decide(path, "-o", path, code=2).stderr
    assert "must end in" in run_decide(path, "-o", "out.ods", code=2).stderr
    assert "no column 'key'" in run_decide(path, "--id=key", code=2).stderr
    Path("rule.json").write_text(GOOD)
    assert "not a saved rule" in run_decide(path, code=2).stderr
