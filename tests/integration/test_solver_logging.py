"""The iterations, bounds and gaps that the solvers log at level DEBUG."""

import logging
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairopt as fo

RECORD_PATTERN = r"(?:iteration|node) (\d+),.* objective (\S+), bound (\S+), gap (\S+)"
PARITY = fo.demographic_parity("group", within=0.01)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=1500)
    score = rng.beta(2 + 2 * group, 3)
    return pd.DataFrame({"group": group, "score": score, "label": rng.binomial(1, score)})


def create_classification(requirement, **options):
    decision = fo.Classification("score", "label", "group")
    return fo.Spec(decision, maximize=fo.accuracy, require=requirement, **options)


def parse_records(caplog, name):
    """Return one row of (iteration, objective, bound, gap) per record of the algorithm `name`."""
    matches = (re.fullmatch(f"{name}: {RECORD_PATTERN}", text) for text in caplog.messages)
    return np.array([match.groups() for match in matches if match], dtype=float)


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("column generation", create_classification(PARITY)),
        ("threshold search", create_classification(PARITY, randomize=False)),
        (
            "branch and price",
            create_classification([PARITY, fo.selection_rate <= 0.3], randomize=False),
        ),
        ("ratios", create_classification(fo.predictive_parity("group", within=0.01))),
        ("outer approximation", create_classification(fo.kl_divergence("group") <= 0.001)),
        (
            "regression",
            fo.Spec(
                fo.Regression("score", "label", "group"),
                minimize=fo.squared_loss,
                require=PARITY,
            ),
        ),
    ],
)
def test_debug_records_report_iterations_bounds_and_gaps(name, spec, table, caplog):
    caplog.set_level(logging.DEBUG, "fairopt")
    fo.solve(spec, table)
    iterations, objectives, bounds, gaps = parse_records(caplog, name).T
    assert iterations[0] == 1
    assert (bounds >= objectives - 1e-8).all()
    assert gaps[-1] < 1e-5
    assert {record.levelno for record in caplog.records} == {logging.DEBUG}


def test_model_fitting_logs_a_nondecreasing_objective_and_no_bound(table, caplog):
    caplog.set_level(logging.DEBUG, "fairopt")
    decision = fo.Classification(
        label="label", learner=LogisticRegression(), features=["score", "group"]
    )
    fo.solve(fo.Spec(decision, maximize=fo.accuracy, require=PARITY), table)
    iterations, objectives, bounds, _ = parse_records(caplog, "model fitting").T
    assert iterations[:2].tolist() == [1, 2]
    assert (np.diff(objectives) >= 0).all()
    assert np.isinf(bounds).all()


def test_nothing_is_logged_above_debug(table, caplog):
    caplog.set_level(logging.INFO, "fairopt")
    fo.solve(create_classification(PARITY, randomize=False), table)
    assert not caplog.records
