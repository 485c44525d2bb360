"""Divergences between the groups' action distributions. Logarithms are natural."""

from fairopt.spec.atoms import Divergence
from fairopt.spec.group_fairness import validate_groups_and_strata
from fairopt.spec.measures import Measure
from fairopt.spec.validation import Columns


def mutual_information(by: Columns, given: Columns | None = None) -> Measure:
    """Return the mutual information between the decision and the group, in nats.

    I(decision; group), or I(decision; group | given). It is 0 exactly under demographic parity,
    or under conditional parity if there are strata.

    Parameters
    ----------
    by : str or list of str
        The columns that define the groups. Several columns define intersectional groups.
    given : str or list of str, optional
        The columns that define strata. Groups are compared only within a stratum.

    Returns
    -------
    Measure
        A convex measure, to minimize or bound from above.

    Raises
    ------
    SpecError
        If `by` is empty or shares a column with `given`.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> round(fo.evaluate(fo.mutual_information("group"), data, selected), 3)
    0.131
    """
    return Divergence("mutual_information", *validate_groups_and_strata(by, given))


def total_variation(by: Columns, given: Columns | None = None) -> Measure:
    """Return the maximum total variation distance between two groups.

    TV(p, q) = sum(|p - q|) / 2

    p and q are the action distributions of two groups in the same stratum.

    Parameters
    ----------
    by : str or list of str
        The columns that define the groups. Several columns define intersectional groups.
    given : str or list of str, optional
        The columns that define strata. Groups are compared only within a stratum.

    Returns
    -------
    Measure
        A convex measure, to minimize or bound from above.

    Raises
    ------
    SpecError
        If `by` is empty or shares a column with `given`.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> round(fo.evaluate(fo.total_variation("group"), data, selected), 3)
    0.5
    """
    return Divergence("total_variation", *validate_groups_and_strata(by, given))


def kl_divergence(by: Columns, given: Columns | None = None) -> Measure:
    """Return the maximum Kullback-Leibler divergence, in nats, between two groups.

    KL(p, q) = sum(p * log(p / q)), over ordered pairs

    p and q are the action distributions of two groups in the same stratum.

    Parameters
    ----------
    by : str or list of str
        The columns that define the groups. Several columns define intersectional groups.
    given : str or list of str, optional
        The columns that define strata. Groups are compared only within a stratum.

    Returns
    -------
    Measure
        A convex measure, to minimize or bound from above.

    Raises
    ------
    SpecError
        If `by` is empty or shares a column with `given`.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> round(fo.evaluate(fo.kl_divergence("group"), data, selected), 3)
    0.549
    """
    return Divergence("kl_divergence", *validate_groups_and_strata(by, given))


def jensen_shannon(by: Columns, given: Columns | None = None) -> Measure:
    """Return the maximum Jensen-Shannon divergence, in nats, between two groups.

    JS(p, q) = (KL(p, m) + KL(q, m)) / 2, where m = (p + q) / 2

    p and q are the action distributions of two groups in the same stratum.

    Parameters
    ----------
    by : str or list of str
        The columns that define the groups. Several columns define intersectional groups.
    given : str or list of str, optional
        The columns that define strata. Groups are compared only within a stratum.

    Returns
    -------
    Measure
        A convex measure, to minimize or bound from above.

    Raises
    ------
    SpecError
        If `by` is empty or shares a column with `given`.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> round(fo.evaluate(fo.jensen_shannon("group"), data, selected), 3)
    0.131
    """
    return Divergence("jensen_shannon", *validate_groups_and_strata(by, given))


def hellinger(by: Columns, given: Columns | None = None) -> Measure:
    """Return the maximum squared Hellinger distance between two groups.

    H^2(p, q) = 1 - sum(sqrt(p * q))

    p and q are the action distributions of two groups in the same stratum.

    Parameters
    ----------
    by : str or list of str
        The columns that define the groups. Several columns define intersectional groups.
    given : str or list of str, optional
        The columns that define strata. Groups are compared only within a stratum.

    Returns
    -------
    Measure
        A convex measure, to minimize or bound from above.

    Raises
    ------
    SpecError
        If `by` is empty or shares a column with `given`.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> round(fo.evaluate(fo.hellinger("group"), data, selected), 3)
    0.134
    """
    return Divergence("hellinger", *validate_groups_and_strata(by, given))


def distance_from_group_rule(by: Columns) -> Measure:
    """Return the mean KL divergence from a row's action distribution to its group's.

    E[KL(p_x, p_a)], where p_a is the mean of p_x over the group a of row x.

    Parameters
    ----------
    by : str or list of str
        The columns that define the groups. Several columns define intersectional groups.

    Returns
    -------
    Measure
        For evaluation only: large values are desirable, and maximizing it is not a convex problem.

    Raises
    ------
    SpecError
        If `by` is empty.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> selected = pd.Series([1, 0.5, 0.5, 0])
    >>> measure = fo.distance_from_group_rule("group")
    >>> round(fo.evaluate(measure, data, selected), 3)
    0.216
    """
    return Divergence("distance_from_group_rule", *validate_groups_and_strata(by, None))
