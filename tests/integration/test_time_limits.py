"""Time limits under a fake time source, so that the deadline falls at one step on any machine."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.solvers import outer_approximation
from fairopt.solvers.backends import cp_sat, highs
from fairopt.solvers.deadline import Deadline
from tests.support.enumeration import verify_lottery
from tests.support.sampling import create_rng
from tests.support.selection_problems import verify_panel_lottery

TIME_LIMIT = 1e6


@pytest.fixture
def deadline(monkeypatch):
    """Freeze the clock until `deadline.is_expired()`, which is called after each solver run."""
    state = SimpleNamespace(now=0.0, run_count=0, is_expired=lambda outcome: False)
    run_interruptibly = Deadline.run_interruptibly

    def run_solver(self, *arguments):
        outcome = run_interruptibly(self, *arguments)
        state.run_count += 1
        if state.is_expired(outcome):
            state.now = TIME_LIMIT
        return outcome

    monkeypatch.setattr(Deadline, "get_time", staticmethod(lambda: state.now))
    monkeypatch.setattr(Deadline, "run_interruptibly", run_solver)
    return state


@pytest.fixture
def deadline_at_first_incumbent(deadline, monkeypatch):
    monkeypatch.setitem(highs._OPTIONS, "mip_max_improving_sols", 1)
    monkeypatch.setitem(cp_sat._PARAMETERS, "stop_after_first_solution", True)
    interrupted = (highs.highspy.HighsStatus.kWarning, cp_sat.cp_model.FEASIBLE)
    deadline.is_expired = lambda outcome: any(
        type(outcome) is type(status) and outcome == status for status in interrupted
    )
    return deadline


def build_division(objective):
    rng = create_rng("hard")
    values = pd.DataFrame(rng.integers(1000, 9000, 45) + rng.integers(0, 30, (15, 45)))
    objective_option = fo.utility.min() if objective == "maximin" else fo.nash(fo.utility)
    return fo.Spec(fo.Division(), maximize=objective_option, randomize=False), values


def build_selection():
    people = pd.DataFrame(create_rng("hard").choice(4, (200, 4), p=[0.4, 0.3, 0.2, 0.1]))
    people = people.add_prefix("trait ")
    require = [fo.always(fo.count().by(column).between(4, 6)) for column in people]
    return fo.Spec(fo.Selection(20), maximize=fo.leximin(fo.chance), require=require), people


def build_divergence():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"group": rng.integers(3, size=90), "score": rng.random(90).round(1)})
    people["score"] += people["group"] / 4
    people["label"] = (rng.random(90) < people["score"]).astype(int)
    decision, require = (
        fo.Classification("score", "label", "group"),
        fo.kl_divergence("group") <= 0.01,
    )
    return fo.Spec(decision, minimize=fo.error_rate, require=require), people


@pytest.mark.parametrize(
    ("objective", "solver"), [("maximin", "highs"), ("maximin", "cp-sat"), ("nash", "highs")]
)
def test_timeout_returns_the_incumbent_allocation(objective, solver, deadline_at_first_incumbent):
    solution = fo.solve(*build_division(objective), solver=solver, time_limit=TIME_LIMIT)
    [draw] = verify_lottery(solution)[1]
    assert deadline_at_first_incumbent.now == TIME_LIMIT
    assert solution.status == "feasible"
    assert solution.bound is None or solution.bound > solution.objective
    assert (draw.sum(axis=0) == 1).all()


@pytest.mark.parametrize(
    "problem",
    [build_division("maximin"), build_division("nash"), build_selection()],
)
def test_timeout_before_any_incumbent_raises_time_limit(problem, monkeypatch):
    monkeypatch.setattr("fairopt.decisions.division.family.allocate_by_picking", lambda *_: None)
    with pytest.raises(fo.TimeLimit, match="in 0 s"):
        # An explicit solver excludes the heuristics, which need no time.
        fo.solve(*problem, solver="appsi_highs", time_limit=0)


def test_timeout_during_cutting_planes_returns_a_rule_within_the_limit(deadline):
    spec, people = build_divergence()
    optimum = fo.solve(spec, people)

    def advance_time(outcome):
        deadline.now = 0.6 * TIME_LIMIT  # past half of the limit, an incumbent is sought at once
        return deadline.run_count >= 4

    deadline.run_count, deadline.is_expired = 0, advance_time
    solution = fo.solve(spec, people, time_limit=TIME_LIMIT)
    assert deadline.now == TIME_LIMIT
    assert solution.bound - 1e-8 <= optimum.objective <= solution.objective + 1e-8
    assert solution.check(people)["holds"].all()


@pytest.mark.parametrize("run_count", [1, 3])
def test_timeout_before_the_decomposition_returns_an_approximate_lottery(run_count, deadline):
    spec, people = build_selection()
    optimum = fo.solve(spec, people).objective
    deadline.run_count, deadline.is_expired = 0, lambda outcome: deadline.run_count >= run_count
    solution = fo.solve(spec, people, time_limit=TIME_LIMIT)
    _, panels = verify_panel_lottery(solution)
    assert solution.status == "feasible"
    assert 0.8 * optimum <= solution.objective <= optimum + 1e-9
    assert solution.bound == pytest.approx(optimum)
    assert np.isin(panels @ pd.get_dummies(people.astype(str)).to_numpy(), (4, 5, 6)).all()


def test_approximate_lottery_that_violates_a_requirement_is_withheld(deadline):
    spec, people = build_selection()
    spec = spec.requiring(fo.chance.min() >= fo.solve(spec, people).objective - 1e-7)
    deadline.run_count, deadline.is_expired = 0, lambda outcome: True
    with pytest.raises(fo.TimeLimit):
        fo.solve(spec, people, time_limit=TIME_LIMIT)


def test_timeout_returns_a_full_panel_within_the_quotas(deadline_at_first_incumbent):
    spec, people = build_selection()
    scored = people.assign(merit=np.random.default_rng(0).random(len(people)))
    spec = fo.Spec(
        fo.Selection(20, value="merit"),
        maximize=fo.total_value,
        require=spec.require,
        randomize=False,
    )
    solution = fo.solve(spec, scored, time_limit=TIME_LIMIT)
    _, panels = verify_panel_lottery(solution)
    assert solution.status == "feasible"
    assert solution.bound > solution.objective
    assert (panels.sum(axis=1) == 20).all()
    assert np.isin(panels @ pd.get_dummies(people.astype(str)).to_numpy(), (4, 5, 6)).all()


def test_iteration_limit_is_not_reported_as_a_time_limit(monkeypatch):
    monkeypatch.setattr(outer_approximation, "_MAX_ROUNDS", 1)
    with pytest.raises(fo.SolverError, match="without converging"):
        fo.solve(*build_divergence())
