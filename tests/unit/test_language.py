"""Invalid expressions raise at construction, and specs are immutable values."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fairopt as fo

DECISION = fo.Classification(score="score", label="label")
BY_GROUP = fo.selection_rate.by("group")

INVALID_EXPRESSIONS = {
    "between": lambda: 0.1 <= fo.selection_rate <= 0.3,
    "use a list": lambda: (fo.accuracy >= 0.5) and (fo.selection_rate <= 0.3),
    "equals": lambda: fo.accuracy == 0.5,
    "<= or >=": lambda: fo.accuracy < 0.5,
    "not convex": lambda: BY_GROUP.gap() >= 0.1,
    "is not convex": lambda: BY_GROUP.min() <= 0.1,
    "cannot be added": lambda: fo.precision + fo.accuracy >= 1,
    "not linear": lambda: fo.accuracy * fo.accuracy,
    "finite": lambda: fo.accuracy >= float("nan"),
    "one number": lambda: fo.accuracy.max(),
    "Swap": lambda: fo.accuracy.between(0.6, 0.4),
    "not a requirement": lambda: fo.Spec(DECISION, maximize=fo.accuracy, require=[True]),
    "a measure, not": lambda: fo.Spec(DECISION, maximize=fo.accuracy, require=[fo.accuracy]),
    "must be called": lambda: fo.Spec(DECISION, maximize=fo.accuracy, require=fo.equalized_odds),
    "exactly one": lambda: fo.Spec(DECISION),
    "value per group": lambda: fo.Spec(DECISION, maximize=BY_GROUP),
    "not a convex problem": lambda: fo.Spec(DECISION, maximize=BY_GROUP.max()),
    "not both": lambda: fo.demographic_parity("group", within=0.1, ratio=0.8),
    "between 0 and 1": lambda: fo.demographic_parity("group", ratio=80),
    "each_other": lambda: fo.demographic_parity("group", against="all"),
    "both by= and given=": lambda: fo.conditional_parity("group", given="group"),
    "holds no data": lambda: fo.demographic_parity(pd.Series(["a", "b"])),
    "not known when deciding": lambda: fo.Classification("score", "label", uses=["label"]),
}


@pytest.mark.parametrize(
    ("expected_message", "build_expression"), INVALID_EXPRESSIONS.items(), ids=INVALID_EXPRESSIONS
)
def test_invalid_expressions_are_rejected_with_a_hint(expected_message, build_expression):
    with pytest.raises(fo.SpecError, match=expected_message):
        build_expression()


def test_numpy_numbers_work_on_either_side():
    assert str(np.float64(2) * fo.accuracy - 1) == "2 * accuracy - 1"
    assert str(np.float64(0.3) >= fo.selection_rate) == "selection_rate <= 0.3"


def test_spec_copies_its_arguments_and_pickles():
    require = {"budget": fo.selection_rate <= 0.3}
    spec = fo.Spec(DECISION, maximize=fo.accuracy, require=require)
    require.clear()
    assert list(pickle.loads(pickle.dumps(spec)).require) == ["budget"]
    with pytest.raises(AttributeError):
        spec.randomize = False


def test_requirements_with_one_description_are_both_kept():
    requirements = [
        fo.demographic_parity("group", within=0.1),
        fo.demographic_parity("group", ratio=0.8),
    ]
    names = list(fo.Spec(DECISION, maximize=fo.accuracy, require=requirements).require)
    assert names == ["demographic parity by group", "demographic parity by group (2)"]
