"""A dataset, and a solved rule of each type that can be exported as SQL."""

from functools import cache

import numpy as np
import pandas as pd

import fairopt as fo
from fairopt.families.thresholds.rule import ThresholdRule
from fairopt.rules.mixture import ConstantRule, MixtureRule

CLASSES = {0: "p0", 1: "p1", 2: "p2"}


@cache
def generate_sql_people(seed=0, row_count=2000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": np.arange(row_count),
            "sex": rng.choice(["F", "M"], row_count),
            "senior": rng.random(row_count) < 0.4,
            "region": rng.integers(3, size=row_count),
            "district": rng.integers(150, size=row_count),
            "adult": rng.random(row_count) < 0.8,
        }
    )
    female = frame["sex"] == "F"
    frame["score"] = rng.beta(2 + female, 2 + frame["senior"])
    frame["grade"] = (frame["score"] * 6).astype(int)
    frame["label"] = rng.random(row_count) < frame["score"]
    frame["job"] = np.where(frame["adult"], rng.lognormal(0.5 * frame["senior"], 0.3), np.nan)
    frame["shop"] = rng.lognormal(0.6 * female, 0.3)
    frame["flat_job"], frame["flat_shop"] = frame["job"].round(), frame["shop"].round()
    frame[list(CLASSES.values())] = [rng.dirichlet([1 + f, 2, 1]) for f in female]
    return frame


def create_classification_spec(score, uses, *require):
    decision = fo.Classification(score=score, label="label", uses=uses, min_cell=1)
    return fo.Spec(decision, maximize=fo.accuracy, require=list(require))


def create_single_slot_spec(job, shop, *require):
    decision = fo.SingleSlot(
        values={"job": job, "shop": shop},
        uses=["sex", "senior", "region"],
        eligible={"job": "adult"},
    )
    return fo.Spec(decision, maximize=fo.total_value, require=list(require))


def create_regression_spec(score, grid):
    return fo.Spec(
        fo.Regression(prediction=score, uses=["sex", "region"], grid=grid),
        minimize=fo.squared_loss,
        require=[fo.demographic_parity(by=["sex", "region"])],
    )


def create_bands_spec(score, **arguments):
    return fo.Spec(
        fo.ScoreBands(score, ["decline", "review", "approve"], "label", **arguments),
        maximize=fo.ActionPayoff({"approve": {1: 4, 0: -6}, "review": {1: 3, 0: -2}}),
        require=[fo.demographic_parity(by="sex", within=0.02), fo.rate("review") <= 0.15],
    )


JOB_PARITY = fo.parity(fo.rate("job").where(adult=True), by="sex", given=["senior", "region"])
SPECS = {
    "one threshold": create_classification_spec("score", []),
    "thresholds": create_classification_spec(
        "grade", ["sex", "senior"], fo.equalized_odds(by=["sex", "senior"])
    ),
    "many cells": create_classification_spec(
        "score", ["sex", "district"], fo.demographic_parity(by="district")
    ),
    "regression": create_regression_spec("score", 30),
    "regression on grades": create_regression_spec("grade", 10),
    "bands": create_bands_spec("grade", uses="sex"),
    "adjusted bands": create_bands_spec("score", adjust_by="shop"),
    "one list": create_single_slot_spec("flat_job", "flat_shop"),
    "several lists": create_single_slot_spec("job", "shop", JOB_PARITY, fo.rate("shop") <= 0.4),
    "tie break": create_single_slot_spec(
        "flat_job", "flat_shop", JOB_PARITY, fo.rate("shop") <= 0.4
    ),
    "scorecard": fo.Spec(
        fo.Classification("score", "label", adjust_by=["shop", "p0"]),
        maximize=fo.accuracy,
        require=[fo.demographic_parity(by="sex", within=0.02)],
        randomize=False,
    ),
    "scorecards per cell": fo.Spec(
        fo.Classification("grade", "label", uses="senior", adjust_by="flat_shop"),
        maximize=fo.accuracy,
        require=[fo.equalized_odds(by="sex")],
    ),
    "scorecards for tasks": fo.Spec(
        fo.SingleSlot({"job": "job", "shop": "shop"}, "senior", {"job": "adult"}, adjust_by="p0"),
        maximize=fo.total_value,
        require=[fo.demographic_parity(by="sex", within=0.1)],
    ),
    "classes": fo.Spec(
        fo.Classification(score=CLASSES, uses=["sex"]),
        maximize=fo.accuracy,
        require=[fo.equalized_odds(by="sex")],
    ),
}
RULE_NAMES = [*SPECS, "confidence", "mixed regressions", "constant"]


@cache
def get_rule(case_name):
    if case_name == "confidence":
        spec = create_single_slot_spec(
            "job", "shop", fo.parity(fo.rate("shop"), by="sex", within=0.25)
        )
        return fo.solve(spec, generate_sql_people(), confidence=0.9, guarantee="finite-sample").rule
    if case_name == "mixed regressions":
        rule = get_rule("regression on grades")
        parts = (rule, ConstantRule(rule.actions, 7))
        return MixtureRule(rule.actions, rule.uses, parts, np.array([0.7, 0.3]))
    if case_name == "constant":
        return ConstantRule(("job", "shop", "none"), 1)
    return fo.solve(SPECS[case_name], generate_sql_people()).rule


def create_threshold_rule(
    score, thresholds, probabilities, group=None, values=((),), actions=(0, 1)
):
    """Return a rule with equal `thresholds` in every group, and `probabilities` per group."""
    selected = np.ravel(probabilities).astype(float)
    return ThresholdRule(
        score,
        (group,) if group else (),
        actions,
        tuple((value,) for value in values) if group else values,
        np.repeat(np.arange(len(values)), len(thresholds) + 1),
        np.tile([-np.inf, *thresholds], len(values)),
        np.column_stack([1 - selected, selected]),
        False,
    )
