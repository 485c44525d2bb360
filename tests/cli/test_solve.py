"""`fairopt solve` matches `fo.solve`, and reports spec errors with their line number."""

import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from tests.support.formats import FORMATS, write_table
from tests.support.paths import EXAMPLES_DIRECTORY

SPEC, COMPAS = EXAMPLES_DIRECTORY / "compas_spec.py", EXAMPLES_DIRECTORY / "compas_counts.csv"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_solve(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def write_spec(text):
    Path("spec.py").write_text(f"import fairopt as fo\n{text}\n")
    return "spec.py"


def solve_in_python(path, data, **options):
    return fo.solve(runpy.run_path(str(path))["spec"], data, **options)


@pytest.mark.parametrize("file_format", FORMATS)
def test_saved_rule_equals_the_api_result(tmp_path, file_format):
    people = pd.read_csv(COMPAS)
    path = write_table(people, tmp_path, file_format)
    answer = json.loads(
        run_solve("solve", SPEC, path, "--count=people", "-or.json", "--json").stdout
    )
    solution = solve_in_python(SPEC, people, count="people")
    assert (answer["status"], answer["objective"]) == ("optimal", solution.objective)
    pd.testing.assert_frame_equal(fo.load("r.json").probabilities(people), solution.probabilities)


def test_options_are_passed_to_the_solver():
    people = pd.read_csv(COMPAS).query("race in ['African-American', 'Caucasian']")
    people.to_csv("two.csv", index=False)
    options = ["--count=people", "--confidence=0.9", "--time-limit=60", "--report=r.html"]
    text = run_solve("solve", SPEC, "two.csv", *options).stdout
    assert f"{solve_in_python(SPEC, people, count='people', confidence=0.9).objective:.6g}" in text
    assert "Not saved" in text
    assert "two.csv" in Path("r.html").read_text()


def test_columns_get_the_types_that_a_spec_expects():
    Path("a.csv").write_text(
        "s,y,age,vet,zip,sex\n.1,0,1,TRUE,007,MALE\n.9,1,1,TRUE,007,MALE\n.8,1,2,FALSE,7,FEMALE\n"
    )
    spec = write_spec(
        "spec = fo.Spec(fo.Classification('s', 'y', ['age', 'vet', 'zip', 'sex'], min_cell=1), "
        "maximize=fo.accuracy, require=fo.selection_rate.where(age=1, vet=True, sex='Male') <= 0)"
    )
    run_solve("solve", spec, "a.csv", "-o", "r.json")
    rule = fo.load("r.json")
    assert repr(dict(rule.known_values)) == repr(
        {"age": (1, 2), "vet": (True, False), "zip": ("007", "7"), "sex": ("Male", "FEMALE")}
    )
    assert rule.actions == (0, 1)
    assert run_solve("decide", "r.json", "a.csv", "--seed=0").stdout.split()[1:] == [
        ".1,0,1,TRUE,007,MALE,0",
        ".9,1,1,TRUE,007,MALE,0",
        ".8,1,2,FALSE,7,FEMALE,1",
    ]


def test_selection_saves_its_lottery():
    spec = write_spec(
        "import pandas as pd\n"
        f"quotas = fo.quotas(pd.read_csv({str(EXAMPLES_DIRECTORY / 'quotas.csv')!r}))\n"
        "spec = fo.Spec(fo.Selection(12), maximize=fo.chance.min(), require=quotas)"
    )
    run_solve("solve", spec, EXAMPLES_DIRECTORY / "pool.csv", "--id=id", "-o", "r.json")
    drawn = solve_in_python(
        spec, pd.read_csv(EXAMPLES_DIRECTORY / "pool.csv", index_col="id")
    ).draw(7)
    panel = drawn.index[drawn[True] == 1].tolist()
    assert json.loads(run_solve("decide", "r.json", "--seed=7", "--json").stdout)["panel"] == panel
    assert run_solve("decide", "r.json", "--seed=7").stdout.split(":")[1].split() == panel
    assert "is a lottery" in run_solve("decide", "r.json", COMPAS, "--seed=7", code=2).stderr


def test_division_saves_its_lottery():
    Path("a.csv").write_text("name,car,ring\nAnn,5,\nBo,5,0\n")
    spec = write_spec(
        "spec = fo.Spec(fo.Division(forbidden=[('Ann', 'ring')]), maximize=fo.utility.min())"
    )
    run_solve("solve", spec, "a.csv", "-o", "r.json")
    lottery = fo.load("r.json")
    assert lottery.probabilities.to_numpy().tolist() == [[0.5, 0], [0.5, 1]]
    for seed in range(4):
        allocation = json.loads(run_solve("decide", "r.json", "--seed", seed, "--json").stdout)
        has_car = lottery.draw(seed).loc["Ann", "car"] == 1
        assert allocation["allocation"]["Ann"]["items"] == ({"car": 1} if has_car else {})
        assert ("Ann: car" in run_solve("decide", "r.json", "--seed", seed).stdout) == has_car


def test_spec_file_imports_sibling_modules_and_keeps_stdout_out_of_the_json():
    Path("spec_neighbour.py").write_text("SCORE = 'decile_score'")
    spec = write_spec(
        "from spec_neighbour import SCORE\nprint('hello')\n"
        "spec = fo.Spec(fo.Classification(SCORE, 'two_year_recid'), maximize=fo.accuracy)"
    )
    result = run_solve("solve", spec, COMPAS, "--json")
    assert (json.loads(result.stdout)["people"], result.stderr) == (317, "hello\n")


def test_lookup_rule_applies_to_its_training_file():
    Path("a.csv").write_text("Bids\nid,x,a,b\n1,0,1,0\n\n2,0.2,0,1\n3,0.9,1,0\n")
    spec = write_spec(
        "spec = fo.Spec(fo.SingleSlot({'job': 'a', 'loan': 'b'}), maximize=fo.total_value, "
        "require=fo.individual_fairness('x'))"
    )
    run_solve("solve", spec, "a.csv", "-o", "r.json")
    people = pd.read_csv("a.csv", skiprows=1)
    expected = solve_in_python(spec, people).rule.decide(people, seed=3, id="id").tolist()
    assert fo.load("r.json").decide(people, seed=3, id="id").tolist() == expected
    rows = run_solve("decide", "r.json", "a.csv", "--seed=3", "--id=id").stdout.split()[1:]
    assert [row.split(",")[-1] for row in rows] == expected


def test_learner_reads_features_of_any_type():
    people = pd.read_csv(COMPAS)
    spec = write_spec(
        "from sklearn import compose, linear_model, pipeline, preprocessing\n"
        "codes = compose.make_column_transformer((preprocessing.OneHotEncoder(), ['sex']), "
        "remainder='passthrough')\n"
        "model = pipeline.make_pipeline(codes, linear_model.LogisticRegression())\n"
        "spec = fo.Spec(fo.Classification(label='two_year_recid', learner=model, "
        "features=['sex', 'decile_score']), maximize=fo.accuracy)"
    )
    run_solve("solve", spec, COMPAS, "--count=people", "-o", "r.json")
    expected = fo.load("r.json").decide(people, seed=1).tolist()
    rows = run_solve("decide", "r.json", COMPAS, "--seed=1").stdout.splitlines()[1:]
    assert [int(row[-1]) for row in rows] == expected
    assert set(expected) == {0, 1}


START = "fo.Spec(fo.Classification('decile_score', 'two_year_recid'), maximize=fo.accuracy"


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("\nspec = (", 2, "spec.py, line 3: SyntaxError"),
        ("spec = fo.Spek()", 2, "spec.py, line 2: AttributeError"),
        ("def f():\n    return 1 / 0\nspec = f()", 2, "line 3: ZeroDivisionError"),
        ("raise SystemExit(0)", 2, "line 2: SystemExit"),
        ("spec = fo.Spec(fo.Classification('a'))", 2, "line 2: give exactly one of maximize="),
        ("spec = fo.Classification('a')", 2, "is a Classification"),
        (f"mine = {START})", 2, "defines no `spec` at its top level. Rename 'mine'."),
        (f"spec = {START})".replace("decile_", "decil_"), 2, "Did you mean 'decile_score'?"),
        (
            f"far = lambda a, b: a.nope\nspec = {START}, "
            "require=fo.individual_fairness('decile_score', far))",
            2,
            "line 2: AttributeError",
        ),
        (f"spec = {START}, require=fo.accuracy >= 0.99)", 3, "accuracy"),
    ],
)
def test_spec_errors_are_reported_and_nothing_is_written(text, code, message):
    assert message in run_solve("solve", write_spec(text), COMPAS, "-o", "r.json", code=code).stderr
    assert not Path("r.json").exists()


def test_swapped_arguments_are_not_executed():
    assert "Give the spec first" in run_solve("solve", COMPAS, SPEC, code=2).stderr
