"""The exported model, and other solvers, give the same optimum as the default engine."""

import shutil

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import fairopt as fo

needs_glpk = pytest.mark.skipif(not shutil.which("glpsol"), reason="GLPK is not installed")


def make_people(seed, row_count, groups=("<50", ">50", "50")):
    rng = np.random.default_rng(seed)
    group, label = rng.integers(len(groups), size=row_count), rng.integers(2, size=row_count)
    score = (rng.normal(size=row_count) + label + group / 3).round(2)
    return pd.DataFrame({"score": score, "label": label, "age": np.array(groups)[group]})


def make_spec(*require, randomize=True, uses="age"):
    decision = fo.Classification("score", "label", uses)
    return fo.Spec(decision, minimize=fo.error_rate, require=require, randomize=randomize)


def solve_pyomo_model(model):
    pyo.SolverFactory("appsi_highs").solve(model, options={"mip_rel_gap": 0})
    return pyo.value(model.objective)


@pytest.mark.parametrize("seed", range(6))
def test_branching_agrees_with_the_compact_mip(seed):
    require = [
        [fo.demographic_parity("age", within=0.03)],
        [fo.equalized_odds("age", within=0.08), fo.selection_rate <= 0.4],
        [fo.equal_opportunity("age", ratio=0.95, against="overall"), fo.precision >= 0.75],
    ][seed % 3]
    people, spec = make_people(seed, 240), make_spec(*require, randomize=False)
    solution = fo.solve(spec, people)
    assert (solution.status, solution.coin_share) == ("optimal", 0)
    assert solution.objective == pytest.approx(
        solve_pyomo_model(fo.to_pyomo(spec, people)), abs=1e-7
    )


def test_exact_parity_finds_the_rates_that_all_groups_share():
    people = make_people(0, 600).groupby("age").head(100).drop_duplicates(["age", "score"])
    people = people.groupby("age").head(60)
    ranked = people.sort_values("score", ascending=False).groupby("age").cumcount().sort_index()
    best = min(((ranked < k) != people["label"]).mean() for k in range(61))
    spec = make_spec(fo.demographic_parity("age"), randomize=False)
    assert fo.solve(spec, people).objective == pytest.approx(best)


def test_model_can_be_extended_and_written(tmp_path):
    people, parity = make_people(0, 90), fo.demographic_parity("age", within=0.05)
    model = fo.to_pyomo(make_spec(parity), people)
    assert sorted(model.selection_rate_by_age) == ["age_50", "age_gt_50", "age_lt_50"]
    model.cap = pyo.Constraint(expr=model.selection_rate_by_age["age_lt_50"] <= 0.2)
    capped = make_spec(parity, fo.selection_rate.where(age="<50") <= 0.2)
    assert solve_pyomo_model(model) == pytest.approx(fo.solve(capped, people).objective)
    for name in ("model.lp", "model.mps"):
        model.write(str(tmp_path / name), io_options={"symbolic_solver_labels": True})
        assert "demographic_parity_by_age" in (tmp_path / name).read_text()


@needs_glpk
@pytest.mark.parametrize("randomize", [True, False])
def test_glpk_gives_the_same_solution(randomize):
    people = make_people(1, 60)
    spec = make_spec(fo.equalized_odds("age", within=0.1), randomize=randomize)
    default_solution, glpk_solution = fo.solve(spec, people), fo.solve(spec, people, solver="glpk")
    assert glpk_solution.status == "optimal"
    assert glpk_solution.objective == pytest.approx(default_solution.objective)
    pd.testing.assert_series_equal(
        glpk_solution.requirements["price"], default_solution.requirements["price"]
    )


@needs_glpk
@pytest.mark.parametrize("randomize", [True, False])
def test_glpk_finds_the_same_conflict(randomize):
    require = fo.selection_rate <= 0.1, fo.accuracy >= 0, fo.true_positive_rate >= 0.9
    with pytest.raises(fo.Infeasible) as caught:
        fo.solve(make_spec(*require, randomize=randomize), make_people(1, 60), solver="glpk")
    assert caught.value.conflict == [str(require[0]), str(require[2])]


def test_unknown_solver_is_rejected():
    with pytest.raises(fo.SpecError, match="cannot find the solver 'nonesuch'"):
        fo.solve(make_spec(), make_people(1, 60), solver="nonesuch")
