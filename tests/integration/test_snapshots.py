"""Seeded outputs of every decision type and rule family, recorded through the public API.

They detect any change of behaviour, including another choice among tied optima. After an intended
change, regenerate them with `python tests/integration/test_snapshots.py` and review the diff.
"""

import json
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import fairopt as fo

SNAPSHOT_PATH = Path(__file__).with_name("snapshots.jsonl")
RECORDED_ROW_COUNT = 24
SEEDS = (1, 2, 3)


def create_table(row_count):
    rng = np.random.RandomState(0)  # its stream is fixed across NumPy versions
    group = rng.choice(["north", "south"], row_count)
    score = rng.beta(2 + 2 * (group == "north"), 3).round(4)
    return pd.DataFrame(
        {
            "id": np.arange(row_count) + 1000,
            "group": group,
            "score": score,
            "grade": np.ceil(5 * score),
            "low": 0.6 * (1 - score),
            "middle": 0.4 * (1 - score),
            "bid": rng.rand(row_count).round(4),
            "adult": rng.rand(row_count) < 0.8,
            "label": rng.binomial(1, score),
            "tier": [rng.choice(3, p=[0.6 * (1 - p), 0.4 * (1 - p), p]) for p in score],
            "target": rng.normal(score, 0.1).round(4),
            "n": rng.randint(1, 30, row_count),
            "w": rng.uniform(0.5, 2, row_count).round(2),
        }
    )


TABLE, POOL = create_table(300), create_table(12).set_index("id")
SMALL_TABLE = TABLE.head(RECORDED_ROW_COUNT)
VALUATIONS = pd.DataFrame(
    [[47, 29, 13, 7, 4], [53, 11, 19, 14, 3], [41, 23, 5, 22, 9]], list("abc"), list("pqrst")
)
PARITY, NEAR_PARITY = fo.demographic_parity("group"), fo.demographic_parity("group", within=0.05)
ODDS, LIPSCHITZ = fo.equalized_odds("group"), fo.individual_fairness("bid", scale=2)
GRADES = fo.Classification("grade", "label", "group")
SCORES = fo.Classification("score", "label", "group")
CLASS_COLUMNS = {0: "low", 1: "middle", 2: "score"}
REGRESSION = fo.Regression("score", "target", "group", grid=4)
SLOT = fo.SingleSlot({"job": "score", "loan": "bid"}, "group", {"loan": "adult"})
LEARNER_OPTIONS = {"features": ["score", "bid"]}


def define_case(decision, objective, *require, data=TABLE, randomize=True, sql=True, **options):
    spec = fo.Spec(decision, maximize=objective, require=require, randomize=randomize)
    return spec, data, options, sql


CASES = {
    "thresholds": define_case(GRADES, fo.accuracy, ODDS),
    "thresholds, weighted": define_case(GRADES, fo.accuracy, PARITY, count="n", weight="w"),
    "thresholds, deterministic": define_case(SCORES, fo.accuracy, NEAR_PARITY, randomize=False),
    "thresholds, no label": define_case(fo.Classification("score"), fo.accuracy, NEAR_PARITY),
    "thresholds, ratio": define_case(GRADES, fo.accuracy, fo.precision.by("group") >= 0.7),
    "thresholds, divergence": define_case(GRADES, fo.accuracy - fo.kl_divergence("group")),
    "thresholds, confidence": define_case(
        GRADES,
        fo.accuracy,
        fo.demographic_parity("group", within=0.2),
        count="n",
        confidence=0.9,
        guarantee="finite-sample",
    ),
    "regression": define_case(REGRESSION, -fo.squared_loss, PARITY),
    "regression, deterministic": define_case(
        REGRESSION, -fo.absolute_loss.by("group").max(), randomize=False
    ),
    "single slot": define_case(SLOT, fo.total_value, PARITY, fo.rate("job") <= 0.3),
    "single slot, tied": define_case(
        fo.SingleSlot({"job": "grade", "loan": "grade"}, "group"),
        fo.total_value,
        fo.rate("job").by("group").equals(0.4),
    ),
    "single slot, confidence": define_case(
        SLOT, fo.total_value, fo.rate("job") <= 0.3, confidence=0.9, guarantee="finite-sample"
    ),
    "classes": define_case(fo.Classification(CLASS_COLUMNS, uses="group"), fo.accuracy, PARITY),
    "classes, labelled": define_case(
        fo.Classification(CLASS_COLUMNS, "tier", "group"), fo.accuracy, NEAR_PARITY
    ),
    "learner, classification": define_case(
        fo.Classification(label="label", learner=LogisticRegression(), **LEARNER_OPTIONS),
        fo.accuracy,
        NEAR_PARITY,
        sql=False,
    ),
    "learner, regression": define_case(
        fo.Regression(label="target", grid=4, learner=Ridge(), **LEARNER_OPTIONS),
        -fo.squared_loss,
        NEAR_PARITY,
        sql=False,
    ),
    "individual, classification": define_case(
        fo.Classification("score"), fo.accuracy, LIPSCHITZ, data=SMALL_TABLE, sql=False
    ),
    "individual, single slot": define_case(
        SLOT, fo.total_value, LIPSCHITZ, data=SMALL_TABLE, sql=False
    ),
    "selection, leximin": define_case(
        fo.Selection(4), fo.leximin(fo.chance), fo.count().by("group").equals(2), data=POOL
    ),
    "selection, budget": define_case(
        fo.Selection(value="score"), fo.total_value, fo.total("n") <= 60, data=POOL, randomize=False
    ),
    "division, lottery": define_case(
        fo.Division(), fo.total_value, fo.envy_free(), fo.envy_free(up_to="one"), data=VALUATIONS
    ),
    "division, nash": define_case(
        fo.Division(), fo.nash(fo.utility), data=VALUATIONS, randomize=False
    ),
    "division, divisible": define_case(
        fo.Division(divisible=list("pqrst")), fo.leximin(fo.utility), data=VALUATIONS
    ),
    "division, rent": define_case(
        fo.Division(capacity=(1, 1), rent=70),
        fo.utility.min(),
        fo.envy_free(),
        data=VALUATIONS[list("pqr")],
    ),
}


def compute_snapshot(name):
    spec, data, options, supports_sql = CASES[name]
    solution = fo.solve(spec, data, **options)
    probabilities = solution.probabilities.astype(float)
    snapshot = {
        "status": solution.status,
        "objective": solution.objective,
        "bound": solution.bound,
        "requirement_values": solution.requirements["value"].tolist(),
        "actions": list(map(str, probabilities.columns)),
        "mean_probabilities": probabilities.mean().tolist(),
        "probabilities": probabilities.head(RECORDED_ROW_COUNT).to_numpy().ravel().tolist(),
    }
    if solution.rule is None:
        draws = [solution.draw(seed).to_numpy(float) for seed in SEEDS]
        payments = [] if solution.payments is None else solution.payments.tolist()
        return snapshot | {"draws": np.ravel(draws).tolist(), "payments": payments}

    def encode_decisions(decisions):
        """One digit per row: the index of its action."""
        return "".join(str(probabilities.columns.get_loc(action)) for action in decisions)

    rule, seed = solution.rule, SEEDS[0]
    snapshot["draws"] = encode_decisions(rule.decide(data, seed=seed, id="id"))
    if supports_sql:
        with duckdb.connect() as connection:
            connection.register("people", data)
            result = connection.sql(rule.to_sql("people", seed=seed, id="id")).df()
        snapshot["sql_draws"] = encode_decisions(result.sort_values("id")["decision"])
    return snapshot


@cache
def load_snapshots():
    return dict(map(json.loads, SNAPSHOT_PATH.read_text().splitlines()))


def test_each_case_has_one_snapshot():
    assert list(load_snapshots()) == list(CASES)


@pytest.mark.parametrize("name", CASES)
def test_output_matches_its_snapshot(name):
    actual, expected = compute_snapshot(name), load_snapshots()[name]
    assert actual.keys() == expected.keys()
    for field, value in expected.items():
        is_numeric = np.asarray(value).dtype.kind == "f"
        assert actual[field] == (
            pytest.approx(value, rel=1e-7, abs=1e-7) if is_numeric else value
        ), field


def write_snapshots():
    lines = []
    for name in CASES:
        text = json.dumps([name, compute_snapshot(name)])
        rounded = json.loads(text, parse_float=lambda digits: round(float(digits), 9) + 0.0)
        lines.append(json.dumps(rounded, separators=(",", ":")) + "\n")
    SNAPSHOT_PATH.write_text("".join(lines))


if __name__ == "__main__":
    write_snapshots()
