"""Test the allocation, messages and exit codes of `fairopt divide`."""

import json

import pytest
from click.testing import CliRunner

from fairopt.cli.main import main
from tests.support.redraw import redraw_division

# Ann values every item more, so maximizing total value allocates nothing to Bo.
ESTATE = "name,house,car,ring\nAnn,60,30,10\nBo,10,20,9\n"
ONE_CAR = "name,car\nAnn,5\nBo,5\n"


@pytest.fixture
def run_divide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_divide(content, options=""):
        (tmp_path / "values.csv").write_text(content, encoding="utf-8")
        arguments = ["divide", "values.csv", *options.split()]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run_divide


@pytest.fixture
def run_divide_json(run_divide):
    def run_divide_json(content, options=""):
        result = run_divide(content, options + " --json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return run_divide_json


def get_bundles(document):
    return {agent: list(bundle["items"]) for agent, bundle in document["allocation"].items()}


def test_default_objective_is_deterministic_maximum_nash_welfare(run_divide, run_divide_json):
    document = run_divide_json(ESTATE)
    assert get_bundles(document) == {"Ann": ["house"], "Bo": ["car", "ring"]}
    assert (document["status"], document["outcomes"]) == ("optimal", 1)
    assert document["objective"] == pytest.approx((60 * 29) ** 0.5)
    assert "Bo 29 39 car; ring" in " ".join(run_divide(ESTATE).stdout.split())


@pytest.mark.parametrize(
    ("options", "objective"),
    [
        ("--objective total", 100),
        ("--objective total --require EF1", 90),
        ("--objective total --require efx", 90),
        ("--objective total --require envy-free --require proportional", 90),
        ("--objective total --require maximin-share", 90),
        ("--objective total --require exact --randomize", 69.5),
        ("--objective total --capacity 2", 99),
        ("--objective total --capacity 1-1 --leftovers", 80),
        ("--objective total --copies 2", 139),
        ("--objective maximin", 29),
        ("--objective leximin --divisible HOUSE", 29 + 10 * 31 / 70),
        ("--objective least-envy --time-limit 60", 0),
    ],
)
def test_options_are_passed_to_the_spec(run_divide_json, options, objective):
    assert run_divide_json(ESTATE, options)["objective"] == pytest.approx(objective)


def test_equitable_shares_are_equal_fractions(run_divide_json):
    expected = run_divide_json(ESTATE, "--require equitable --objective total --randomize")[
        "expected"
    ]
    assert expected["Ann"]["value"] / 100 == pytest.approx(expected["Bo"]["value"] / 39)


def test_chores_default_to_leximin(run_divide_json):
    document = run_divide_json("name,dishes,bins\nAnn,-1,-5\nBo,-4,-2\n")
    assert get_bundles(document) == {"Ann": ["dishes"], "Bo": ["bins"]}


def test_column_of_entitlements_is_not_an_item(run_divide_json):
    document = run_divide_json(
        "name,Due,a,b,c,d\nAnn,3,1,1,1,1\nBo,1,1,1,1,1\n", "--entitlements due"
    )
    assert [len(items) for items in get_bundles(document).values()] == [3, 1]


def test_rent_is_split_without_envy(run_divide_json):
    document = run_divide_json("name,big,small\nAnn,800,200\nBo,600,400\n", "--rent 1000")
    assert get_bundles(document) == {"Ann": ["big"], "Bo": ["small"]}
    assert document["payments"] == pytest.approx({"Ann": 700, "Bo": 300})


def test_seed_draws_a_row_of_the_published_lottery(run_divide, run_divide_json):
    undrawn = run_divide_json(ONE_CAR, "--require envy-free --lottery lottery.csv")
    assert undrawn["allocation"] is None
    assert undrawn["expected"]["Bo"]["items"] == pytest.approx({"car": 0.5})
    bundles, _ = redraw_division("lottery.csv", 0)
    drawn = run_divide_json(ONE_CAR, "--require envy-free --seed 0")
    assert {agent: "".join(items) for agent, items in get_bundles(drawn).items()} == bundles
    assert f"Seed 0 draws allocation {drawn['draw']} of 2" in run_divide(ONE_CAR, "--seed 0").stdout


@pytest.mark.parametrize(
    "content",
    [
        ",house,car,ring\nAnn,60,30,10\nBo,10,20,9\n",
        "Our estate,,,\nSaved:,May,,\n\nheir,house,car,ring\nAnn,60,30,10\n,,,\nBo,10,20,9\n",
        "\ufeffname; house ;car;ring;\r\n Ann ;60,0;30;10;\r\nBo;10;20;9,0;\r\n",
        "name,house,,car,ring\nAnn,60,,30,10\nBo,10,,20,9\n",
    ],
)
def test_file_variants_parse_to_the_same_valuations(run_divide_json, content):
    assert run_divide_json(content) == run_divide_json(ESTATE)


def test_names_may_be_numeric_under_a_generic_header(run_divide_json):
    assert get_bundles(run_divide_json("id,101,102\n1,5,1\n02,1,5\n")) == {
        "1": ["101"],
        "02": ["102"],
    }


@pytest.mark.parametrize(
    ("content", "options", "code", "message"),
    [
        (ESTATE + "Cy,1,,3\n", "", 2, "'car' has empty cells (1 row, first at line 4)"),
        (ESTATE + "Cy,1,lots,3\n", "", 2, "'lots' at line 4"),
        (ESTATE + "ann,1,2,3\n", "", 2, "repeats 'Ann' (1 row, first at line 4)"),
        (ESTATE + ",1,2,3\n", "", 2, "missing values (1 row, first at line 4)"),
        (ESTATE + "Total,70,50,19\n", "", 2, "totals row"),
        (ESTATE.replace("ring", "Total"), "", 2, "looks like a sum"),
        (ESTATE.replace("ring", "Car"), "", 2, "'car' twice"),
        (ESTATE.replace("car", ""), "", 2, "column 3 has no name"),
        ("car,heir\n5,Ann\n", "", 2, "Names go in the first column"),
        ("Ann,60,30\nBo,10,20\n", "", 2, "seems to lack"),
        ("house,car\n60,30\n10,20\n", "", 2, "seems to lack"),
        (ESTATE, "--divisible hose", 2, "'house'"),
        (ESTATE, "--entitlements due", 2, "no column 'due'"),
        (ESTATE, "--capacity two", 2, "a range such as 2-3"),
        (ESTATE, "--rent 9 --seed 1", 2, "--rent gives one allocation"),
        (ESTATE, "--lottery values.csv", 2, "named twice"),
        (ESTATE, "--lottery absent/lottery.csv", 2, "no directory"),
        (ESTATE, "--capacity 1", 3, "copies of"),
        (ONE_CAR, "--require envy-free", 3, "'envy-free'. A lottery does: pass --randomize."),
    ],
)
def test_invalid_input_is_reported_with_its_cause(run_divide, content, options, code, message):
    result = run_divide(content, options)
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr


@pytest.mark.parametrize("last_row", ["Bo,3,1,2", "Bo,,1,2"])
def test_grid_of_ranks_is_refused(run_divide, last_row):
    result = run_divide(f"name,house,car,ring\nAnn,1,2,3\n{last_row}\n")
    assert result.exit_code == 2
    assert "fairopt assign" in result.stderr


def test_values_option_accepts_a_grid_that_looks_like_ranks(run_divide_json):
    content = "name,house,car,ring\nAnn,1,2,3\nBo,3,1,2\n"
    assert run_divide_json(content, "--values --objective total")["objective"] == 8


@pytest.mark.parametrize("options", ["--capacity 2-2", "--capacity 1 --copies 1-1"])
def test_infeasible_division_does_not_advise_leftovers_when_they_are_allowed(run_divide, options):
    result = run_divide(ESTATE, f"--leftovers {options}")
    assert result.exit_code == 3
    assert "leftovers" not in result.stderr
