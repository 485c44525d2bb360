"""Fairness definitions for risk scores: regressions whose label is 0 or 1."""

from typing import Unpack

from fairopt.spec import standard_measures
from fairopt.spec.group_fairness import (
    ParityOptions,
    create_named_parity,
    validate_groups_and_strata,
)
from fairopt.spec.proxy_groups import GroupColumns
from fairopt.spec.requirements import Calibration, Requirement
from fairopt.spec.validation import validate_finite


def calibration(by: GroupColumns, within: float = 0) -> Requirement:
    """Require the output to be calibrated within each group.

    |P(label = 1 | output = c, group = a) - c| <= within, for every output c that group a receives.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    within : float, default 0
        The maximum calibration error. Exact calibration may be infeasible on a coarse grid.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `by` is empty or `within` is negative.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "y": [1, 0, 1, 0], "score": 0.5})
    >>> decision = fo.Regression(prediction="score", label="y", grid=[0.25, 0.75])
    >>> outputs = pd.DataFrame({0.25: [0, 0.5, 0.5, 1], 0.75: [1, 0.5, 0.5, 0]})
    >>> table = fo.check(fo.calibration("group"), data, outputs, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.25]
    """
    groups, _ = validate_groups_and_strata(by, None)
    return Calibration(groups, validate_finite(within, "within=", low=0), as_test=False)


def test_fairness(by: GroupColumns, within: float = 0) -> Requirement:  # noqa: PT028
    """Require each output to imply the same label rate in every group.

    For each output c, P(label = 1 | output = c, group = a) is the same for all groups a. This
    is not convex: it is measured as defined, but enforced by `calibration` to `within / 2`, which
    is stricter.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    within : float, default 0
        The maximum difference between two groups at the same output.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `by` is empty or `within` is negative.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "y": [1, 0, 1, 0], "score": 0.5})
    >>> decision = fo.Regression(prediction="score", label="y", grid=[0.25, 0.75])
    >>> outputs = pd.DataFrame({0.25: [0, 0.5, 0.5, 1], 0.75: [1, 0.5, 0.5, 0]})
    >>> table = fo.check(fo.test_fairness("group"), data, outputs, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.333]
    """
    groups, _ = validate_groups_and_strata(by, None)
    return Calibration(groups, validate_finite(within, "within=", low=0), as_test=True)


vars(test_fairness)["__test__"] = False  # stop pytest from collecting it where it is imported


def positive_class_balance(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal mean outputs across groups among rows with the positive label.

    E[output | label = 1, group = a] is the same for all groups a.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    **options
        `within`, `ratio`, `against` and `given`, as in `parity`. By default, parity is exact.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `by` is empty or an option is invalid.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "y": [1, 0, 1, 0], "score": 0.5})
    >>> decision = fo.Regression(prediction="score", label="y", grid=[0.25, 0.75])
    >>> outputs = pd.DataFrame({0.25: [0, 0.5, 0.5, 1], 0.75: [1, 0.5, 0.5, 0]})
    >>> table = fo.check(fo.positive_class_balance("group"), data, outputs, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.25]
    """
    return create_named_parity(
        "positive class balance", [standard_measures.positive_class_score], by, **options
    )


def negative_class_balance(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal mean outputs across groups among rows with the negative label.

    E[output | label = 0, group = a] is the same for all groups a.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    **options
        `within`, `ratio`, `against` and `given`, as in `parity`. By default, parity is exact.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `by` is empty or an option is invalid.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "y": [1, 0, 1, 0], "score": 0.5})
    >>> decision = fo.Regression(prediction="score", label="y", grid=[0.25, 0.75])
    >>> outputs = pd.DataFrame({0.25: [0, 0.5, 0.5, 1], 0.75: [1, 0.5, 0.5, 0]})
    >>> table = fo.check(fo.negative_class_balance("group"), data, outputs, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.25]
    """
    return create_named_parity(
        "negative class balance", [standard_measures.negative_class_score], by, **options
    )
