"""Very large payments, and values of very different sizes."""

import pandas as pd
import pytest

import fairopt as fo

ONE_CHEAP_ITEM = {"Ann": {"ring": 1}, "Bob": {"ring": 2}}
VALUES = pd.DataFrame([[17, 13, 10, 6, 6], [1, 2, 1, 4, 16], [13, 18, 10, 12, 19.0]])


def test_subsidies_may_greatly_exceed_the_values():
    decision = fo.Division(subsidy=True)
    spec = fo.Spec(decision, minimize=fo.subsidy.sum(), require=fo.utility >= 100)
    assert fo.solve(spec, ONE_CHEAP_ITEM).objective == pytest.approx(198)


def test_unbounded_subsidy_is_rejected():
    spec = fo.Spec(fo.Division(subsidy=True), maximize=fo.utility.min(), require=fo.envy_free())
    with pytest.raises(fo.SpecError, match="without end"):
        fo.solve(spec, ONE_CHEAP_ITEM)


@pytest.mark.parametrize(
    "objective", [fo.nash(fo.utility), fo.leximin(fo.utility), fo.utility.min()]
)
def test_optimum_that_depends_on_values_below_tolerance_is_rejected(objective):
    spec = fo.Spec(fo.Division(), maximize=objective, randomize=False)
    with pytest.raises(fo.DataError, match="cannot be proved"):
        fo.solve(spec, VALUES * [1e9, 1, 1, 1, 1])


def test_irrelevant_values_below_tolerance_are_accepted():
    spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
    with_tiny_weights = fo.solve(spec, VALUES.assign(dust=1e-12))
    assert with_tiny_weights.objective == pytest.approx(fo.solve(spec, VALUES).objective)


def test_values_within_the_range_are_exact():
    spec = fo.Spec(fo.Division(), maximize=fo.leximin(fo.utility), randomize=False)
    assert fo.solve(spec, VALUES * [5e6, 1, 1, 1, 1]).objective == 23
