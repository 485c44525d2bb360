"""Each example runs from any directory and prints its expected figures."""

import runpy

import pytest

from tests.support.paths import EXAMPLES_DIRECTORY

EXAMPLES = sorted((EXAMPLES_DIRECTORY).glob("*.py"))
REQUIRES_SHARED_DATA = {"communities", "diagnosis", "law_school"}
# Substrings of the output, with whitespace collapsed. None depends on a tie between optima.
EXPECTED_OUTPUT = {
    "ads": [
        "Optimal: total_value = 26,661.3;",
        "False female 0.055 0.164 male 0.314 0.164 True female 0.536 0.747 male 0.894 0.747",
        "Parity costs 1.6% of the revenue.",
    ],
    "berkeley": [
        "men 62.1% 63.0% 36.9% 33.1% 27.7% 5.9% 44.5%",
        "women 82.4% 68.0% 34.1% 34.9% 23.9% 7.0% 30.4%",
        "Parity in each department: 60 of 4526",
        "Parity overall: 309 of 4526",
    ],
    "cake": [
        "proportional division is worth 137.7",
        "envy-free division is worth 135.0",
        "equitable division is worth 130.5",
        "exact division is worth 100.0",
    ],
    "clustering": ["k-means 3.038 0.693 0.000", "independent 9.649 0.000 0.649"],
    "communities": [
        "Least squared loss: 0.0173 largest other 0.0313 white 0.0133",
        "demographic parity 0.0330 0.0157 optimal 0.0000",
        "mean parity 0.0314 0.0141 optimal",
    ],
    "compas_spec": ["score='decile_score', label='two_year_recid', uses=('race',)"],
    "courses": ["most points: 631 points in all", "597 points in all, 49.8 for the worst off"],
    "diagnosis": [
        "0.198 for Male and 0.0842 for Female: a gap of 0.114",
        "noise is at least 0.138 for Male and at most 0.0801 for Female",
    ],
    "estate": [
        "Optimal: nash(utility) = 89.6038;",
        "Ada: car, piano, ring, savings (0.417) Ben: cottage",
        "Optimal: total_value = 281.729;",
        "envy-free NaN NaN infeasible EF1 287.0 0.0 optimal EFX 281.0 6.0 optimal",
    ],
    "law_school": ["1.00 0.1466 0.1523", "0.10 0.1498", "Optimal: squared_loss = 0.152455;"],
    "lending": [
        "= 724.558; the proven upper bound is 724.558",
        "725 from the score alone, 748 if the rule may read the region",
    ],
    "marketplace": [
        "Optimal: total_value = 6797.77;",
        "Equal exposure costs 3.6% of the earnings.",
        "books 0.239 0.498 garden 0.432 0.485 toys 0.233 0.503",
    ],
    "search_ranking": ["Optimal: ndcg = 0.989887;", "own 0.282 0.228 tenant 0.172 0.226"],
    "panel": [
        "Optimal: leximin(chance) = 0.142857;",
        "18-34 8 0.193 0.632 35-59 24 0.193 0.378 60+ 28 0.143 0.143",
    ],
    "rent": [
        "garden room for 983.3",
        "attic for 783.3",
        "box room for 633.3",
        "garden room for 940.00 Ben takes the attic for 805.00 Cleo takes the box room for 655.00",
    ],
    "representation": [
        "1.00 0.559 0.351 0.331 0.000",
        "0.00 0.792 0.000 0.468 0.335",
        "parity 0.335 0.0 0.335 0.840",
    ],
    "roc_regions": ["Wrote roc-regions.png."],
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_prints_its_expected_metrics(example, tmp_path, monkeypatch, capsys, request):
    if example.stem in REQUIRES_SHARED_DATA:
        request.getfixturevalue("data_directory")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    output = " ".join(capsys.readouterr().out.split())
    for expected in EXPECTED_OUTPUT[example.stem]:
        assert expected in output
    if example.stem == "roc_regions":
        assert (tmp_path / "roc-regions.png").read_bytes().startswith(b"\x89PNG")
