"""A decision that is defined outside the package works with the whole engine."""

import pandas as pd
import pytest
from scipy.optimize import linprog

import fairopt as fo
from tests.support.inspection import Inspection

SHIPMENTS = pd.DataFrame(
    {
        "port": ["north"] * 40 + ["south"] * 40 + ["west"] * 20,
        "carrier": ["small"] * 30 + ["large"] * 50 + ["small"] * 20,
        "duty": [9.0] * 40 + [4.0] * 40 + [1.0] * 20,
    }
)
DECISION = Inspection(site="port", value="duty")
REQUIREMENTS = [fo.selection_rate <= 0.5, fo.demographic_parity("carrier", within=0.1)]
SPEC = fo.Spec(DECISION, maximize=fo.total_value, require=REQUIREMENTS)


@pytest.fixture(scope="module")
def solution():
    return fo.solve(SPEC, SHIPMENTS)


def test_optimum_matches_the_written_out_lp(solution):
    gap = [0.6 - 0.2, -0.8, 0.4]  # small carriers' rate less large carriers'
    rows = [[0.4, 0.4, 0.2], gap, [-coefficient for coefficient in gap]]
    expected = linprog([-360, -160, -20], rows, [0.5, 0.1, 0.1], bounds=(0, 1))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(-expected.fun))
    rates = solution.probabilities["inspect"].groupby(SHIPMENTS["port"]).mean()
    assert rates.tolist() == pytest.approx(expected.x)


def test_solution_prints_its_rule_and_requirements(solution):
    text = str(solution)
    assert "Optimal: total_value" in text
    assert "north: inspect with probability" in text
    assert "demographic parity" in text


def test_solution_plots_a_bar_per_group(solution):
    pytest.importorskip("matplotlib").use("agg")
    labels = " ".join(label.get_text() for label in solution.plot().get_yticklabels())
    assert "small" in labels
    assert "large" in labels


def test_report_has_the_rule_and_a_figure(solution, tmp_path):
    fo.write_report(solution, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "north: inspect with probability" in page
    assert "image/svg" in page


def test_rule_decides_new_rows(solution):
    rows = pd.DataFrame({"id": range(4000), "port": "south"})
    rate = (solution.rule.decide(rows, seed=1, id="id") == "inspect").mean()
    assert rate == pytest.approx(solution.rule.rates["south"], abs=0.03)


def test_deterministic_rule_inspects_whole_sites():
    spec = fo.Spec(DECISION, maximize=fo.total_value, require=REQUIREMENTS[0], randomize=False)
    assert fo.solve(spec, SHIPMENTS).objective == 360


def test_conflict_is_explained():
    with pytest.raises(fo.Infeasible) as error:
        fo.solve(SPEC.requiring(fo.selection_rate >= 0.6), SHIPMENTS)
    assert error.value.conflict == ["selection_rate <= 0.5", "selection_rate >= 0.6"]


def test_comparison_and_export_need_no_further_code(solution):
    baseline = fo.Spec(DECISION, maximize=fo.total_value, require=REQUIREMENTS[0])
    table = fo.compare(baseline, SHIPMENTS, by="carrier", within=0.1)
    assert table.loc["demographic parity", "objective"] == pytest.approx(solution.objective)
    assert fo.to_pyomo(SPEC, SHIPMENTS).nobjectives() == 1
