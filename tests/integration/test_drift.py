"""Test the sampling margin (`drift`) of requirements, and the note on small groups."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from tests.support.population import (
    DECISION,
    compute_true_metrics,
    create_population,
    draw_sample,
    solve_sample,
)


def create_spec(*require):
    return fo.Spec(DECISION, maximize=fo.accuracy, require=list(require))


@pytest.mark.parametrize(
    ("figure", "requirement", "groups", "weighted"),
    [
        ("parity", fo.demographic_parity("group"), 4, False),
        ("parity", fo.demographic_parity("group", within=0.05), 2, True),
        ("odds", fo.equalized_odds("group"), 2, False),
        ("precision", fo.precision >= 0.88, 2, True),
    ],
)
def test_drift_has_about_95_percent_coverage(figure, requirement, groups, weighted):
    people, moves = create_population(groups), []
    for seed in range(80):
        solution = solve_sample(create_spec(requirement), people, 2000, seed, weighted)
        row = solution.requirements.iloc[0]
        moves.append(
            abs(compute_true_metrics(solution, people)[figure] - row["value"]) / row["drift"]
        )
    assert np.mean(np.array(moves) <= 1) >= 0.9
    assert np.quantile(moves, 0.95) > 0.6  # the margin is also close to tight


def test_drift_of_one_rate_equals_the_standard_margin_and_is_printed():
    solution = solve_sample(create_spec(fo.selection_rate <= 0.3), create_population(), 10_000, 0)
    margin = 1.96 * np.sqrt(0.3 * 0.7 / 10_000)
    assert solution.requirements["drift"].iloc[0] == pytest.approx(margin, rel=1e-3)
    assert "on new people" in str(solution)
    assert "+/- 0.009" in str(solution)
    assert "+/- 0.009" in solution._repr_html_()


def test_drift_depends_on_sample_count_and_not_on_rows_or_weight_scale():
    spec, drawn = create_spec(fo.equalized_odds("group")), draw_sample(create_population(), 500, 0)
    counted = fo.solve(spec, drawn, count="n").requirements["drift"].iloc[0]
    rows = drawn.loc[drawn.index.repeat(drawn["n"])].assign(w=1000.0)
    assert fo.solve(spec, rows, weight="w").requirements["drift"].iloc[0] == pytest.approx(counted)


def test_group_with_few_positives_is_reported_for_measures_that_use_them():
    few = pd.DataFrame({"group": 2, "score": [0.2, 0.7], "label": [0, 1], "n": [200, 7]})
    drawn = pd.concat([draw_sample(create_population(), 2000, 0), few])
    notes = fo.solve(create_spec(fo.equal_opportunity("group")), drawn, count="n").notes
    assert [note for note in notes if "Too few" in note and note.endswith(": group = 2 (7).")]
    notes = fo.solve(create_spec(fo.demographic_parity("group")), drawn, count="n").notes
    assert "Too few" not in " ".join(notes)


def test_division_has_no_drift():
    values = pd.DataFrame({"house": [3, 1], "car": [1, 2]}, index=["a", "b"])
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.envy_free())
    assert "on new people" not in str(fo.solve(spec, values))
