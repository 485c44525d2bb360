"""Fair division criteria, for the agents of a division or the parties of a selection."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec import standard_measures
from fairopt.spec.atoms import AGENT, PerEntityMeasure
from fairopt.spec.curvature import Curvature
from fairopt.spec.draw_scope import relax_clause
from fairopt.spec.measures import Measure
from fairopt.spec.requirements import AllOf, ExPostConstraint, Requirement
from fairopt.spec.validation import validate_action_columns, validate_column_name, validate_finite
from fairopt.spec.welfare import envy


def _create_party_constraints(
    name: str,
    by: str | None,
    values: Any,
    create_constraint: Callable[[Measure, Measure, int], Requirement],
) -> Requirement:
    """Return one constraint in expectation for each party of a selection.

    `create_constraint` takes the party's total value of all selected rows, its total value of its
    own selected rows, and the number of parties.
    """
    if by is None or values is None:
        raise SpecError(
            t"give {Parameter('by')} and values= together, as in "
            t"{Parameter('by', 'party')}, {Parameter('values', {'red': 'red_value'})}."
        )
    by, columns = validate_column_name(by, "by="), validate_action_columns(values, "values=")
    if len(columns) < 2:
        raise SpecError("values= needs a column for enforced of two or more parties.")
    totals = {party: standard_measures.total(column) for party, column in columns.items()}
    constraints = (
        create_constraint(total, total.where({by: [party]}), len(totals))
        for party, total in totals.items()
    )
    return AllOf(f"{name} by {by}", tuple(constraints), is_uniform=True).map_clauses(relax_clause)


def envy_free(
    up_to: Literal["one", "any"] | None = None,
    within: float = 0,
    *,
    by: str | None = None,
    values: Mapping[Any, str] | None = None,
) -> Requirement:
    """Require that no agent prefers another agent's bundle to its own.

    (w_i / w_j) * v_i(P_j) - v_i(P_i) <= within for all i and j, in expectation.
    v_i is agent i's valuation, P_i its bundle, w_i its entitlement (1 by default).

    Parameters
    ----------
    up_to : {None, "one", "any"}, default None
        In a `Division`, require this in every draw after removing the best item ("one", EF1) or any
        item ("any", EFX): a good from P_j, or a chore from P_i.
    within : float, default 0
        The maximum envy, in the units of the values.
    by : str, optional
        In a `Selection`, the column of each row's party. Parties are then the agents, and a party's
        bundle is its selected members.
    values : dict, optional
        With `by`, maps each party to the column of its valuations.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `up_to` is invalid or combined with `by`, or only one of `by` and `values` is given.

    Examples
    --------
    >>> values = {"Ada": {"car": 8, "piano": 6, "rug": 1}, "Ben": {"car": 6, "piano": 4, "rug": 3}}
    >>> spec = fo.Spec(fo.Division(), maximize=fo.total_value)
    >>> round(fo.solve(spec, values).objective, 3)
    17.0
    >>> round(fo.solve(spec.requiring(fo.envy_free()), values).objective, 3)
    15.833
    """
    within = validate_finite(within, "within=", low=0)
    if up_to not in (None, "one", "any"):
        raise SpecError(f'up_to= is None, "one" or "any", not {up_to!r}.')
    if by is not None or values is not None:
        if up_to is not None:
            raise SpecError(
                t"up_to= is for a Division. Between parties, allow some envy with "
                t"{Parameter('within')}."
            )
        column = str(by)
        return _create_party_constraints(
            "envy-free", by, values, lambda overall, own, _: overall.by(column) - own <= within
        )
    if up_to is None:
        return (envy <= within).named("envy-free")
    residual_envy = PerEntityMeasure(f"envy up to {up_to}", AGENT, Curvature.CONVEX)
    return ExPostConstraint(residual_envy <= within).named(f"envy-free up to {up_to} item")


def proportional(*, by: str | None = None, values: Mapping[Any, str] | None = None) -> Requirement:
    """Require that each agent receives at least its proportional share.

    v_i(P_i) >= (w_i / sum(w)) * v_i(all items) for all i, in expectation.
    v_i is agent i's valuation, P_i its bundle, w_i its entitlement (1 by default).

    Parameters
    ----------
    by : str, optional
        In a `Selection`, the column of each row's party. Parties are then the agents, and a party's
        bundle is its selected members.
    values : dict, optional
        With `by`, maps each party to the column of its valuations.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If only one of `by` and `values` is given, or there are fewer than two parties.

    Examples
    --------
    >>> values = {"Ada": {"car": 8, "piano": 6, "rug": 1}, "Ben": {"car": 6, "piano": 4, "rug": 3}}
    >>> spec = fo.Spec(fo.Division(), maximize=fo.total_value)
    >>> round(fo.solve(spec.requiring(fo.proportional()), values).objective, 3)
    15.833
    """
    if by is not None or values is not None:
        return _create_party_constraints(
            "proportional", by, values, lambda overall, own, n: overall / n - own <= 0
        )
    return (PerEntityMeasure("shortfall", AGENT) <= 0).named("proportional")


def exact_division(
    *, by: str | None = None, values: Mapping[Any, str] | None = None
) -> Requirement:
    """Require that every agent values every bundle at its holder's share.

    v_i(P_j) = (w_j / sum(w)) * v_i(all items) for all i and j, in expectation.
    v_i is agent i's valuation, P_i its bundle, w_i its entitlement (1 by default).

    Parameters
    ----------
    by : str, optional
        In a `Selection`, the column of each row's party. Parties are then the agents, and a party's
        bundle is its selected members.
    values : dict, optional
        With `by`, maps each party to the column of its valuations.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If only one of `by` and `values` is given, or there are fewer than two parties.

    Examples
    --------
    >>> values = {"Ada": {"car": 8, "piano": 6, "rug": 1}, "Ben": {"car": 6, "piano": 4, "rug": 3}}
    >>> spec = fo.Spec(fo.Division(), maximize=fo.total_value)
    >>> round(fo.solve(spec.requiring(fo.exact_division()), values).objective, 3)
    14.0
    """
    if by is not None or values is not None:
        column = str(by)
        return _create_party_constraints(
            "exact", by, values, lambda overall, _, n: overall.by(column).equals(overall / n)
        )
    return (PerEntityMeasure("deviation", AGENT, Curvature.CONVEX) <= 0).named("exact division")


def equitable() -> Requirement:
    """Require equal normalized utilities.

    v_i(P_i) / (w_i * v_i(all items)) is the same for all i, in expectation.
    v_i is agent i's valuation, P_i its bundle, w_i its entitlement (1 by default).

    Returns
    -------
    Requirement

    Examples
    --------
    >>> values = {"Ada": {"car": 8, "piano": 6, "rug": 1}, "Ben": {"car": 6, "piano": 4, "rug": 3}}
    >>> spec = fo.Spec(fo.Division(), maximize=fo.total_value)
    >>> round(fo.solve(spec.requiring(fo.equitable()), values).objective, 3)
    15.588
    """
    return (PerEntityMeasure("satisfaction", AGENT).gap() <= 0).named("equitable")


def maximin_share(fraction: float = 1) -> Requirement:
    """Require that each agent receives a fraction of its maximin share, in every draw.

    v_i(P_i) >= fraction * MMS_i, or MMS_i / fraction if MMS_i is negative. MMS_i is the maximum,
    over feasible allocations, of the minimum over j of (w_i / w_j) * v_i(P_j).
    v_i is agent i's valuation, P_i its bundle, w_i its entitlement (1 by default).

    Parameters
    ----------
    fraction : float, default 1
        The approximation factor, above 0 and at most 1.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `fraction` is out of range.

    Examples
    --------
    >>> values = {"Ada": {"car": 8, "piano": 6, "rug": 1}, "Ben": {"car": 6, "piano": 4, "rug": 3}}
    >>> spec = fo.Spec(fo.Division(), maximize=fo.total_value, randomize=False)
    >>> round(fo.solve(spec.requiring(fo.maximin_share()), values).objective, 3)
    15.0
    """
    if validate_finite(fraction, "fraction=", low=0, high=1) == 0:
        raise SpecError("fraction= must be above 0.")
    shortfall = PerEntityMeasure("maximin shortfall", AGENT, fraction=float(fraction))
    name = "maximin share" if fraction == 1 else f"{fraction:g} of the maximin share"
    return ExPostConstraint(shortfall <= 0).named(name)


def build_agent_definitions() -> dict[str, Requirement]:
    """Return the standard criteria between agents, by their short names."""
    return {
        "proportional": proportional(),
        "envy-free": envy_free(),
        "EF1": envy_free(up_to="one"),
        "EFX": envy_free(up_to="any"),
        "maximin share": maximin_share(),
        "equitable": equitable(),
        "exact": exact_division(),
    }
