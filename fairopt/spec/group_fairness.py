"""Group fairness definitions: parity of a measure across groups, and bounded group loss."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from fairopt._util.formatting import format_list, quote_value
from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec import standard_measures
from fairopt.spec.atoms import (
    ActionSelector,
    LinearStatistic,
    PerEntityMeasure,
    Term,
    find_ratio_measure,
)
from fairopt.spec.curvature import Curvature
from fairopt.spec.measures import Measure
from fairopt.spec.proxy_groups import GroupColumns, find_proxy_axis, validate_group_columns
from fairopt.spec.requirements import Against, AllOf, Parity, Requirement
from fairopt.spec.validation import Columns, coerce_tuple, validate_column_names, validate_finite

NON_SELECTION_RATE = LinearStatistic("non_selection_rate", (Term(ActionSelector.NEGATIVE),))


class ToleranceOptions(TypedDict, total=False):
    within: float | None
    ratio: float | None
    against: Against


class ParityOptions(ToleranceOptions, total=False):
    given: Columns | None


def validate_groups_and_strata(
    by: GroupColumns, given: Columns | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return `by` and `given` as disjoint tuples of column names. `by` must be nonempty."""
    groups, strata = validate_group_columns(by, "by="), validate_column_names(given, "given=")
    if not groups:
        raise SpecError(
            t"{Parameter('by')} needs at least one column, as in {Parameter('by', 'race')}."
        )
    if shared := [name for name in groups if name in strata]:
        raise SpecError(
            t"{format_list(shared)} is in both {Parameter('by')} and {Parameter('given')}, "
            t"so each stratum would contain only one group. Remove it from one of them."
        )
    return groups, strata


def parity(
    measure: Measure,
    by: GroupColumns,
    given: Columns | None = None,
    within: float | None = None,
    ratio: float | None = None,
    against: Against = "each_other",
) -> Parity:
    """Require a measure to be equal, or nearly equal, across groups.

    With m_a the measure in group a, the constraint is max(m_a) - min(m_a) <= within, or
    min(m_a) >= ratio * max(m_a). With neither `within` nor `ratio`, parity is exact.

    Parameters
    ----------
    measure : Measure
        An ungrouped linear measure, or a single ratio such as `precision`. For a measure per agent
        or person, such as `utility` or `chance`, the groups' means are compared.
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    given : str or list of str, optional
        The columns that define strata. Groups are compared only within a stratum.
    within : float, optional
        The maximum difference.
    ratio : float, optional
        The minimum ratio, from 0 to 1, for a nonnegative measure.
    against : {"each_other", "overall"}, default "each_other"
        With "overall", each group is compared with the whole population, in both directions.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `measure` is unsupported, both `within` and `ratio` are given, a column is in both `by`
        and `given`, or a total is compared against "overall".

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> requirement = fo.parity(fo.selection_rate, by="group", within=0.1)
    >>> fo.check(requirement, data, selected)[["value", "holds"]].to_dict("records")
    [{'value': 0.5, 'holds': False}]
    """
    if not isinstance(measure, Measure):
        raise SpecError(f"parity compares a measure, such as fo.selection_rate, not {measure!r}.")
    if _is_linear_per_entity(measure):
        measure = measure.mean()
    if measure.axes or not (
        measure.curvature is Curvature.LINEAR or find_ratio_measure(measure) is not None
    ):
        raise SpecError(
            f"parity needs one linear measure or one plain ratio, and {measure} is neither. Leave "
            "out .by(), .min(), .max() and .gap(), and any arithmetic on a ratio."
        )
    groups, strata = validate_groups_and_strata(by, given)
    if within is not None and ratio is not None:
        raise SpecError(
            t"give {Parameter('within')} or {Parameter('ratio')}, not both. "
            t"To enforce both, write two requirements."
        )
    if against not in ("each_other", "overall"):
        raise SpecError(f'against= is "each_other" or "overall", not {against!r}.')
    statistics = [node for node in measure.iterate_nodes() if isinstance(node, LinearStatistic)]
    if (
        against == "overall"
        and find_ratio_measure(measure) is None
        and any(statistic.per is None for statistic in statistics)
    ):
        raise SpecError(
            f"{measure} is a total, so no group's can match the overall total. Compare a rate or "
            "a mean instead, or remove against=."
        )
    is_negative = isinstance(measure, LinearStatistic) and all(
        term.factor < 0 and not term.column for term in measure.terms
    )
    if ratio is not None and is_negative:
        raise SpecError(
            t"{Parameter('ratio')} needs a measure that is not negative. "
            t"Use -{measure}, or {Parameter('within')}."
        )
    within = 0.0 if within is None else validate_finite(within, "within=", low=0)
    ratio = None if ratio is None else validate_finite(ratio, "ratio=", low=0, high=1)
    return Parity(measure, groups, strata, within, ratio, against)


def _is_linear_per_entity(measure: Measure) -> bool:
    axes = {node.axis for node in measure.iterate_nodes() if isinstance(node, PerEntityMeasure)}
    return measure.curvature is Curvature.LINEAR and bool(axes) and set(measure.axes) == axes


def create_named_parity(
    name: str, measures: list[Measure], by: GroupColumns, **options: Unpack[ParityOptions]
) -> Requirement:
    """Return the conjunction of the parities of `measures`, for every task, named `name`."""
    by = validate_group_columns(by, "by=")
    clauses = tuple(
        replace(parity(measure, by, **options), for_each_task=True) for measure in measures
    )
    return AllOf(clauses[0].format_title(name), clauses, is_uniform=True)


def demographic_parity(
    by: GroupColumns, *, favourable: Hashable | None = None, **options: Unpack[ParityOptions]
) -> Requirement:
    """Require equal selection rates across groups.

    P(selected | group = a) is the same for all groups a. With several tasks or classes this
    holds for each of them, and in a regression at every threshold.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    favourable : hashable, optional
        The action whose rate is compared, by default the positive one. It matters with `ratio`:
        rates of 0.9 and 0.75 have a ratio of 0.83, and their complements a ratio of 0.4.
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
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> table = fo.check(fo.demographic_parity("group"), data, selected)
    >>> table["value"].round(3).tolist()
    [0.5]
    """
    return _build_rate_parity("demographic parity", by, favourable, **options)


def conditional_parity(
    by: GroupColumns,
    given: Columns,
    *,
    favourable: Hashable | None = None,
    **options: Unpack[ToleranceOptions],
) -> Requirement:
    """Require equal selection rates across groups within each stratum.

    For each stratum s, P(selected | group = a, stratum = s) is the same for all groups a.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    given : str or list of str
        The columns that define the strata.
    favourable : hashable, optional
        As in `demographic_parity`.
    **options
        `within`, `ratio` and `against`, as in `parity`. By default, parity is exact.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `by` is empty, a column is in both `by` and `given`, or an option is invalid.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "job": list("xyyx")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> requirement = fo.conditional_parity("group", given="job")
    >>> fo.check(requirement, data, selected)["value"].round(3).tolist()
    [1.0]
    """
    return _build_rate_parity("conditional parity", by, favourable, given=given, **options)


def _build_rate_parity(
    name: str, by: GroupColumns, favourable: Hashable | None, **options: Unpack[ParityOptions]
) -> Requirement:
    if favourable is None:
        return create_named_parity(name, [standard_measures.selection_rate], by, **options)
    if not isinstance(favourable, Hashable):
        raise SpecError(t"{Parameter('favourable')} takes one action, not {favourable!r}.")
    rate = standard_measures.rate([favourable])
    return create_named_parity(f"{name} of {quote_value(favourable)}", [rate], by, **options)


def equal_opportunity(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal true positive rates across groups.

    P(selected | label = 1, group = a) is the same for all groups a.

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
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> table = fo.check(fo.equal_opportunity("group"), data, selected, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.333]
    """
    return create_named_parity(
        "equal opportunity", [standard_measures.true_positive_rate], by, **options
    )


def predictive_equality(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal false positive rates across groups.

    P(selected | label = 0, group = a) is the same for all groups a.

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
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> table = fo.check(fo.predictive_equality("group"), data, selected, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.167]
    """
    return create_named_parity(
        "predictive equality", [standard_measures.false_positive_rate], by, **options
    )


def equalized_odds(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal true and false positive rates across groups.

    For each label y, P(selected | label = y, group = a) is the same for all groups a.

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
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> table = fo.check(fo.equalized_odds("group"), data, selected, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.333]
    """
    rates: list[Measure] = [
        standard_measures.true_positive_rate,
        standard_measures.false_positive_rate,
    ]
    return create_named_parity("equalized odds", rates, by, **options)


def accuracy_parity(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal accuracy across groups.

    P(decision = label | group = a) is the same for all groups a.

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
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> table = fo.check(fo.accuracy_parity("group"), data, selected, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.2]
    """
    return create_named_parity("accuracy parity", [standard_measures.accuracy], by, **options)


def predictive_parity(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal precision across groups.

    P(label = 1 | selected, group = a) is the same for all groups a.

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
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> table = fo.check(fo.predictive_parity("group"), data, selected, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.0]
    """
    return create_named_parity("predictive parity", [standard_measures.precision], by, **options)


def conditional_use_accuracy_equality(
    by: GroupColumns, **options: Unpack[ParityOptions]
) -> Requirement:
    """Require equal positive and negative predictive values across groups.

    For each decision d, P(label = d | decision = d, group = a) is the same for all groups a.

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
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> requirement = fo.conditional_use_accuracy_equality("group")
    >>> fo.check(requirement, data, selected, decision=decision)["value"].round(3).tolist()
    [0.5]
    """
    rates: list[Measure] = [
        standard_measures.precision,
        standard_measures.negative_predictive_value,
    ]
    return create_named_parity("conditional use accuracy equality", rates, by, **options)


def treatment_equality(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal error ratios across groups.

    E[false negatives in a] / E[false positives in a] is the same for all groups a.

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
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> table = fo.check(fo.treatment_equality("group"), data, selected, decision=decision)
    >>> table["value"].round(3).tolist()
    [1.0]
    """
    return create_named_parity("treatment equality", [standard_measures.error_ratio], by, **options)


def mean_parity(by: GroupColumns, **options: Unpack[ParityOptions]) -> Requirement:
    """Require equal mean outputs of a regression across groups.

    E[output | group = a] is the same for all groups a.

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
    >>> table = fo.check(fo.mean_parity("group"), data, outputs, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.25]
    """
    return create_named_parity("mean parity", [standard_measures.mean_output], by, **options)


def threshold_parity(
    by: GroupColumns, at: float | Iterable[float], **options: Unpack[ParityOptions]
) -> Requirement:
    """Require demographic parity of a regression at the given thresholds.

    For each z in `at`, P(output >= z | group = a) is the same for all groups a.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    at : float or list of float
        The thresholds.
    **options
        `within`, `ratio`, `against` and `given`, as in `parity`. By default, parity is exact.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `by` or `at` is empty, or an option is invalid.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "y": [1, 0, 1, 0], "score": 0.5})
    >>> decision = fo.Regression(prediction="score", label="y", grid=[0.25, 0.75])
    >>> outputs = pd.DataFrame({0.25: [0, 0.5, 0.5, 1], 0.75: [1, 0.5, 0.5, 0]})
    >>> table = fo.check(fo.threshold_parity("group", at=0.5), data, outputs, decision=decision)
    >>> table["value"].round(3).tolist()
    [0.5]
    """
    rates = [standard_measures.rate_at_least(validate_finite(z, "at=")) for z in coerce_tuple(at)]
    if not rates:
        raise SpecError("at= needs at least one threshold.")
    return create_named_parity("threshold parity", rates, by, **options)


def bounded_group_loss(
    by: GroupColumns, at_most: float | Mapping[Any, float], loss: Measure | None = None
) -> Requirement:
    """Bound the expected loss of every group.

    E[loss | group = a] <= at_most for all groups a.

    Parameters
    ----------
    by : str, ProxyGroups or list
        The columns that define the groups. Several columns define intersectional groups.
    at_most : float or dict
        One bound for all groups, or a bound for each listed group. With several columns in `by`,
        the keys are tuples.
    loss : Measure, optional
        By default the error rate, or the objective of a regression.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `loss` is not a measure, or `at_most` is empty or has a key that does not match `by`.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aaaaabbbbb"), "score": 0.5})
    >>> data["y"] = [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    >>> decision = fo.Classification(score="score", label="y")
    >>> selected = pd.Series([1, 1, 0, 1, 0, 1, 1, 1, 0, 0])
    >>> requirement = fo.bounded_group_loss("group", at_most=0.4)
    >>> fo.check(requirement, data, selected, decision=decision)["value"].round(3).tolist()
    [0.4]
    """
    if not isinstance(loss, Measure | None):
        raise SpecError(f"loss= takes a measure, such as fo.false_negative_rate, not {loss!r}.")
    groups = validate_group_columns(by, "by=")
    group_loss = (standard_measures.default_loss if loss is None else loss).by(groups)
    name = f"bounded group loss by {' and '.join(groups)}"
    if not isinstance(at_most, Mapping):
        return (group_loss <= validate_finite(at_most, "at_most=")).named(name)
    if find_proxy_axis(groups):
        return (group_loss <= at_most).named(name)
    constraints = []
    for group, level in at_most.items():
        key = group if len(groups) > 1 else (group,)
        if not isinstance(key, tuple) or len(key) != len(groups):
            raise SpecError(
                f"in at_most=, {group!r} must be a tuple of a value for each of "
                f"{format_list(groups)}."
            )
        conditions = {column: [value] for column, value in zip(groups, key, strict=True)}
        constraints.append(
            (group_loss.where(conditions) <= validate_finite(level, "at_most=")).named(str(group))
        )
    if not constraints:
        raise SpecError("at_most= is empty. Give a level for at least one group.")
    return AllOf(name, tuple(constraints))
