"""Compare frontiers with separate solves."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from tests.support.population import DECISION, create_population, draw_sample

PEOPLE = draw_sample(create_population(3), 600, 0).assign(
    shoes=lambda rows: 0.3 + 0.1 * rows["label"]
)
VALUES = pd.DataFrame(np.random.default_rng(0).integers(1, 10, (3, 5)) * [[3], [2], [1]])
ACCURATE = fo.Spec(DECISION, maximize=fo.accuracy)
SLOT = fo.Spec(
    fo.SingleSlot({"job": "score", "shoes": "shoes"}, uses=["group"]), maximize=fo.total_value
)
DIVISION = fo.Spec(fo.Division(), maximize=fo.total_value)
REGRESSION = fo.Spec(fo.Regression("score", "label", ["group"], grid=4), minimize=fo.squared_loss)


def create_parity(slack):
    return fo.demographic_parity("group", within=slack)


@pytest.mark.parametrize(
    ("spec", "requirement", "is_exact"),
    [
        (ACCURATE, create_parity, True),
        (ACCURATE, lambda slack: fo.equalized_odds("group", within=slack), True),
        (ACCURATE, lambda slack: fo.selection_rate <= slack, True),
        (ACCURATE, lambda slack: fo.true_positive_rate.by("group") >= slack, True),
        (ACCURATE.requiring(fo.selection_rate <= 0.3), create_parity, True),
        (fo.Spec(DECISION, minimize=fo.error_rate), create_parity, True),
        (ACCURATE, lambda slack: fo.demographic_parity("group", ratio=slack), False),
        (ACCURATE, lambda slack: fo.precision >= slack, False),
        (REGRESSION, create_parity, True),
        (SLOT, create_parity, True),
        (DIVISION, lambda slack: fo.utility >= slack, True),
        (DIVISION, lambda slack: fo.envy <= slack, True),
    ],
)
def test_frontier_equals_separate_solves(spec, requirement, is_exact):
    data, options = (VALUES, {}) if spec is DIVISION else (PEOPLE, {"count": "n"})
    curve = fo.frontier(spec, data, requirement(0.5), **options).sort_values("slack")
    assert (curve["exact"] == is_exact).all()
    slacks, objectives = curve["slack"].to_numpy(), curve["objective"].to_numpy()
    assert np.ptp(objectives) > 0
    assert (spec.sign * objectives).max() == pytest.approx(
        spec.sign * fo.solve(spec, data, **options).objective
    )
    tolerance = np.ptp(objectives) * (1e-6 if is_exact else 3e-3)
    for slack in np.random.default_rng(0).uniform(slacks[0], slacks[-1], 5):
        alone = fo.solve(spec.requiring(requirement(slack)), data, **options).objective
        assert np.interp(slack, slacks, objectives) == pytest.approx(alone, abs=tolerance)
    if is_exact:  # every point is a breakpoint
        assert (spec.sign * np.diff(np.diff(objectives) / np.diff(slacks)) < 0).all()


def test_frontier_matches_a_known_answer():
    people = pd.DataFrame({"score": [4, 3, 2, 1], "label": [1, 0, 1, 1]})
    spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
    curve = fo.frontier(spec, people, fo.selection_rate <= 0.5)
    assert curve["slack"].tolist() == pytest.approx([0, 0.25, 1], abs=1e-9)
    assert curve["objective"].tolist() == pytest.approx([0.25, 0.5, 0.75])


def test_several_definitions_share_a_table_and_start_at_exact_parity():
    named = {"parity": create_parity(0.3), "odds": fo.equalized_odds("group")}
    first = fo.frontier(ACCURATE, PEOPLE, named, count="n").groupby("definition").first()
    assert first["slack"].to_dict() == {"parity": 0, "odds": 0}
    exact = fo.solve(ACCURATE.requiring(create_parity(0)), PEOPLE, count="n")
    assert first.loc["parity", "objective"] == pytest.approx(exact.objective)


@pytest.mark.parametrize(
    ("randomize", "measure"), [(False, fo.selection_rate), (True, fo.mutual_information("group"))]
)
def test_deterministic_thresholds_and_divergences_are_sampled(randomize, measure):
    spec = fo.Spec(DECISION, maximize=fo.accuracy, randomize=randomize)
    curve = fo.frontier(spec, PEOPLE, measure <= 0.5, count="n", tolerance=0.2)
    assert not curve["exact"].any()
    slack, objective = curve[["slack", "objective"]].iloc[len(curve) // 2]
    alone = fo.solve(spec.requiring(measure <= slack), PEOPLE, count="n")
    assert objective == pytest.approx(alone.objective)


@pytest.mark.parametrize(
    ("requirements", "message"),
    [
        ([], "needs a requirement"),
        (fo.selection_rate.between(0.1, 0.2), "two limits"),
        ({"both": [create_parity(0), fo.selection_rate >= 0.2]}, "one at a time"),
    ],
)
def test_definition_without_a_single_slack_parameter_is_rejected(requirements, message):
    with pytest.raises(fo.SpecError, match=message):
        fo.frontier(ACCURATE, PEOPLE, requirements, count="n")


def test_infeasible_spec_has_no_frontier():
    with pytest.raises(fo.Infeasible):
        fo.frontier(ACCURATE.requiring(fo.accuracy >= 0.99), PEOPLE, create_parity(0), count="n")
