"""A wrong coefficient in the compiler must end in `SolverError`, never in a rule."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.compiler.base_problem import BaseProblem
from fairopt.decisions.selection.family import SelectionFamily
from fairopt.families.allocations.convex_decomposition import ConvexCombination


def create_rows():
    rng = np.random.default_rng(0)
    score = rng.random(200)
    return pd.DataFrame(
        {
            "score": score,
            "complement": 1 - score,
            "label": (rng.random(200) < score).astype(int),
            "target": score + rng.normal(0, 0.1, 200),
            "bid": rng.random(200),
            "cost": np.ones(200),
            "group": rng.choice(["a", "b"], 200),
        }
    )


ROWS = create_rows()
VALUES = pd.DataFrame([[9.0] * 6, [1.0] * 6], index=["A", "B"], columns=list("uvwxyz"))
RATE_LIMIT = fo.selection_rate <= 0.3
LEARNER = {"learner": LogisticRegression(), "features": ["score"], "label": "label"}

# Each requirement is binding, and its statistic is not the objective's.
CASES = {
    "binary": (fo.Classification("score", "label"), fo.accuracy, RATE_LIMIT, ROWS),
    "unlabelled": (fo.Classification("score"), fo.accuracy, fo.false_positive_rate <= 0.05, ROWS),
    "learner": (fo.Classification(**LEARNER), fo.accuracy, RATE_LIMIT, ROWS),
    "individual": (
        fo.Classification("score"),
        fo.accuracy,
        [RATE_LIMIT, fo.individual_fairness(["score"], scale=5)],
        ROWS,
    ),
    "multiclass": (
        fo.Classification({"low": "complement", "high": "score"}),
        fo.accuracy,
        fo.rate("high") <= 0.3,
        ROWS,
    ),
    "regression": (
        fo.Regression("score", "target", grid=10),
        -fo.squared_loss,
        fo.mean_output <= 0.3,
        ROWS,
    ),
    **{
        name: (fo.Regression("score", "label", grid=10), fo.mean_output, loss <= limit, ROWS)
        for name, loss, limit in [
            ("squared loss", fo.squared_loss, 0.25),
            ("absolute loss", fo.absolute_loss, 0.35),
            ("log loss", fo.log_loss, 0.7),
        ]
    },
    "single slot": (
        fo.SingleSlot({"job": "score", "shop": "bid"}),
        fo.total_value,
        fo.rate("job") <= 0.3,
        ROWS,
    ),
    "selection": (fo.Selection(value="score"), fo.total_value, fo.total("cost") <= 8, ROWS),
    "division": (fo.Division(), fo.total_value, fo.count().where(agent="A") <= 4, VALUES),
}


def scale_coefficients(monkeypatch, measure, factor):
    """Make the compiler multiply the coefficients of the statistics in `measure` by `factor`."""
    atoms, sum_terms = list(measure.iterate_nodes()), BaseProblem._sum_terms

    def sum_scaled_terms(self, terms, atom, scope):
        is_target = terms is atom.terms and any(atom is each for each in atoms)
        coefficients = sum_terms(self, terms, atom, scope)
        return {key: value * (factor if is_target else 1) for key, value in coefficients.items()}

    monkeypatch.setattr(BaseProblem, "_sum_terms", sum_scaled_terms)


@pytest.mark.parametrize("name", CASES)
def test_wrong_requirement_coefficient_raises_solver_error(name, monkeypatch):
    decision, objective, require, data = CASES[name]
    spec = fo.Spec(decision, maximize=objective, require=require)
    first = fo.solve(spec, data).requirements.iloc[0]
    # A learner's limit is tightened by its selection bias.
    assert first["value"] == pytest.approx(first["limit"], rel=0.05 if name == "learner" else 1e-6)
    scale_coefficients(monkeypatch, spec.measures[1], 0.8)
    with pytest.raises(fo.SolverError, match="withheld"):
        fo.solve(spec, data)


def test_wrong_objective_coefficient_is_not_reported_as_optimal(monkeypatch):
    spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
    expected = fo.solve(spec, ROWS).objective
    scale_coefficients(monkeypatch, fo.accuracy, 0.8)
    solution = fo.solve(spec, ROWS)
    assert (solution.status, solution.bound) == ("feasible", None)
    assert solution.objective == pytest.approx(expected)


@pytest.mark.parametrize("draw", range(8))
def test_one_violating_draw_among_many_raises_solver_error(draw, monkeypatch):
    pool = pd.DataFrame({"cost": [1.0, 2, 3, 4, 5, 6, 7, 8, 20]})
    spec = fo.Spec(fo.Selection(size=1), maximize=fo.chance.min(), require=fo.total("cost") <= 10)
    build_lottery = SelectionFamily.build_lottery

    def build_corrupt_lottery(self, draws, randomize):
        amounts = np.eye(9)[self._dataset.pattern_codes]  # row i selects person i
        people = [8 if index == draw else index for index in range(8)]
        weights = np.where(np.arange(8) == draw, 1e-6, (1 - 1e-6) / 7)
        corrupt = ConvexCombination(weights, type(draws.amounts)(amounts[people]))
        return build_lottery(self, corrupt, randomize)

    monkeypatch.setattr(SelectionFamily, "build_lottery", build_corrupt_lottery)
    with pytest.raises(fo.SolverError, match=r"\(20\.0, not <= 10"):
        fo.solve(spec, pool)
