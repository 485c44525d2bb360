"""A decision defined outside the package is printed, plotted and reported."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fairopt as fo
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.base_problem import BaseProblem, create_dataset, require_rows
from fairopt.families.prices.family import PriceFamily
from fairopt.reporting.group_summary import summarize_grouping
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.spec.decision import Decision
from fairopt.spec.required_columns import RequiredColumns

PATIENTS = pd.DataFrame({"ward": list("aaaabb"), "need": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]})


@dataclass(frozen=True)
class Triage(Decision):
    def get_required_columns(self):
        return RequiredColumns(("need",), ("ward",))

    def bind_data(self, data, options):
        dataset = create_dataset(require_rows(data), options, ["ward"])
        action_space = ActionSpace.from_names(("admit", "refer", "discharge"))
        return BaseProblem(
            dataset, action_space, lambda *_: PriceFamily(dataset, action_space, ("need", "ward"))
        )


class TriagePresenter(DefaultPresenter):
    title = "Triage"
    limitations = ("Need is taken as recorded.",)

    def summarize_groups(self, policy, evaluator, by):
        return summarize_grouping(evaluator, by, [fo.total("need").of(["admit"])])


class PresentedTriage(Triage):
    def create_presenter(self):
        return TriagePresenter()


def solve_triage(decision):
    require = [fo.rate("admit").by("ward") <= 0.5, fo.rate("refer").by("ward") >= 0.5]
    spec = fo.Spec(decision, maximize=fo.total("need").of(["admit"]), require=require)
    return fo.solve(spec, PATIENTS)


def render_report(solution, directory):
    fo.write_report(solution, directory / "report.html")
    return (directory / "report.html").read_text()


@pytest.fixture(scope="module")
def solution():
    return solve_triage(Triage())


def test_default_presenter_prints_the_solution(solution):
    assert solution.objective == pytest.approx(3 + 4 + 6)
    assert repr(solution).startswith("Optimal:")
    assert "from 'ward' and 'need'" in solution.rule.about["spec"]


def test_default_presenter_plots_action_shares_after_pickling(solution):
    ax = pickle.loads(pickle.dumps(solution)).plot(Figure().add_subplot())
    widths = [[bar.get_width() for bar in bars] for bars in ax.containers]
    np.testing.assert_allclose(widths, [[0.5, 0.5], [0.5, 0.5], [0, 0]], atol=1e-6)


def test_default_presenter_reports_action_shares(solution, tmp_path):
    page = render_report(solution, tmp_path)
    for expected in ("Decision rule report", "describe 6 people", "By ward", "gets admit", "0.500"):
        assert expected in page


def test_custom_presenter_supplies_title_measures_and_limitations(tmp_path):
    page = render_report(solve_triage(PresentedTriage()), tmp_path)
    for expected in ("Triage report", "Need is taken as recorded.", "7.000", "6.000"):
        assert expected in page
