"""Per-agent measures, social welfare functions, and the ex post and ex ante operators."""

from fairopt.errors import SpecError
from fairopt.spec.atoms import AGENT, PERSON, PerEntityMeasure
from fairopt.spec.curvature import Curvature
from fairopt.spec.draw_scope import relax_clause
from fairopt.spec.measures import Measure, Welfare, attach_docstring
from fairopt.spec.requirements import AllOf, Requirement
from fairopt.spec.spec import Requirements, normalize_requirements

chance = PerEntityMeasure("chance", PERSON)
chance_per_ticket = PerEntityMeasure("chance_per_ticket", PERSON)
utility = PerEntityMeasure("utility", AGENT)
weighted_utility = PerEntityMeasure("weighted_utility", AGENT)
payment = PerEntityMeasure("payment", AGENT)
subsidy = (-payment).named("subsidy")
envy = PerEntityMeasure("envy", AGENT, Curvature.CONVEX)

attach_docstring(
    chance,
    "Each row's probability of being selected; in a `Division`, each agent's of each item.",
    """
    >>> spec = fo.Spec(fo.Selection(size=1), maximize=fo.chance.min())
    >>> round(fo.solve(spec, pd.DataFrame({"age": [20, 30, 40, 50]})).objective, 3)
    0.25
    """,
)
attach_docstring(
    chance_per_ticket,
    "Each row's `chance` divided by its number of tickets, in a `Selection` with `tickets`.",
    """
    >>> spec = fo.Spec(fo.Selection(1, tickets="years"), maximize=fo.chance_per_ticket.min())
    >>> fo.solve(spec, pd.DataFrame({"years": [1, 3]})).probabilities[True].round(2).tolist()
    [0.25, 0.75]
    """,
)
attach_docstring(
    utility,
    "Each agent's value of its own bundle, less its payment: v_i(P_i) - payment_i.",
    """
    >>> values = {"Ada": {"attic": 500, "studio": 900}, "Ben": {"attic": 600, "studio": 800}}
    >>> spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
    >>> round(fo.solve(spec, values).objective)
    600
    """,
)
attach_docstring(
    weighted_utility,
    "Each agent's utility divided by w_i, its entitlement relative to the mean entitlement.",
    """
    >>> decision = fo.Division(entitlements={"Ada": 3, "Ben": 1})
    >>> spec = fo.Spec(decision, maximize=fo.weighted_utility.min())
    >>> solution = fo.solve(spec, {"Ada": {"car": 8}, "Ben": {"car": 8}})
    >>> solution.probabilities["car"].round(3).tolist()
    [0.75, 0.25]
    """,
)
attach_docstring(
    payment,
    "Each agent's payment in a `Division` with `rent` or `subsidy`. A subsidy is negative.",
    """
    >>> values = {"Ada": {"attic": 500, "studio": 900}, "Ben": {"attic": 600, "studio": 800}}
    >>> spec = fo.Spec(fo.Division(rent=1400), minimize=fo.payment.max(), require=fo.envy_free())
    >>> round(fo.solve(spec, values).objective)
    800
    """,
)
attach_docstring(
    subsidy,
    "The amount paid to each agent in a `Division`: -payment.",
    """
    >>> values = {"Ada": {"attic": 500, "studio": 900}, "Ben": {"attic": 600, "studio": 800}}
    >>> spec = fo.Spec(fo.Division(subsidy=True), minimize=fo.subsidy.sum(), require=fo.envy_free())
    >>> round(fo.solve(spec, values).objective)
    200
    """,
)
attach_docstring(
    envy,
    "Each agent's envy: the maximum over j of (w_i / w_j) * v_i(P_j) - v_i(P_i), at least 0.",
    """
    >>> values = {"Ada": {"attic": 500, "studio": 900}, "Ben": {"attic": 600, "studio": 800}}
    >>> spec = fo.Spec(fo.Division(), minimize=fo.envy.max(), randomize=False)
    >>> round(fo.solve(spec, values).objective)
    200
    """,
)


def leximin(vector: Measure) -> Measure:
    """Return the objective that maximizes the sorted values lexicographically.

    It maximizes the minimum, then the second smallest value, and so on. `Solution.objective` is
    the minimum.

    Parameters
    ----------
    vector : Measure
        A linear or concave measure with a value per agent, person or group, such as `utility` or
        `chance`.

    Returns
    -------
    Measure
        Valid only as the whole of `maximize`.

    Raises
    ------
    SpecError
        If `vector` is a scalar, or is neither linear nor concave.

    Examples
    --------
    >>> pool = pd.DataFrame({"sex": list("FMMM")})
    >>> quota = fo.count().where(sex="F") >= 1
    >>> spec = fo.Spec(fo.Selection(size=2), maximize=fo.leximin(fo.chance), require=quota)
    >>> fo.solve(spec, pool).probabilities[True].round(3).tolist()
    [1.0, 0.333, 0.333, 0.333]
    """
    return Welfare(vector, "leximin")


def nash(vector: Measure) -> Measure:
    """Return the Nash welfare objective: the geometric mean prod(v_i) ** (1 / n).

    It maximizes the number of positive values first, and then their product.

    Parameters
    ----------
    vector : Measure
        A linear measure with a value per agent, person or group, such as `utility` or `chance`.

    Returns
    -------
    Measure
        Valid only as the whole of `maximize`.

    Raises
    ------
    SpecError
        If `vector` is a scalar or is not linear.

    Examples
    --------
    >>> values = {"Ada": {"car": 8, "piano": 6, "rug": 1}, "Ben": {"car": 6, "piano": 4, "rug": 3}}
    >>> spec = fo.Spec(fo.Division(), maximize=fo.nash(fo.utility), randomize=False)
    >>> round(fo.solve(spec, values).objective ** 2, 3)
    56.0
    """
    return Welfare(vector, "nash")


def always(requirement: Requirements) -> Requirement:
    """Enforce a requirement in every draw of a lottery (ex post), not only in expectation.

    A `Spec` accepts it for a selection or division, or with `randomize=False`.

    Parameters
    ----------
    requirement : Requirement, list or dict
        One or more requirements, as for `Spec`.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `requirement` is empty, or includes subgroup or individual fairness.

    Examples
    --------
    >>> pool = pd.DataFrame({"sex": list("FFMM")})
    >>> parity = fo.always(fo.demographic_parity("sex"))
    >>> spec = fo.Spec(fo.Selection(size=2), maximize=fo.chance.min(), require=parity)
    >>> sorted(pool["sex"][fo.solve(spec, pool).draw(seed=1)[True] == 1])
    ['F', 'M']
    """
    members = normalize_requirements(requirement)
    if not members:
        raise SpecError("always() needs a requirement.")
    enforced = tuple(
        member.make_ex_post().named(f"always {name}") for name, member in members.items()
    )
    return enforced[0] if len(enforced) == 1 else AllOf(f"always {', '.join(members)}", enforced)


def relax_to_expectation(requirement: Requirements) -> Requirement:
    """Enforce a limit on a count or total only in expectation over the draws (ex ante).

    In a selection or division, such a limit otherwise holds in every draw. A requirement that
    already holds in expectation is unchanged.

    Parameters
    ----------
    requirement : Requirement, list or dict
        One or more requirements, as for `Spec`.

    Returns
    -------
    Requirement

    Raises
    ------
    SpecError
        If `requirement` is empty, or holds in every draw and is not a limit on a count or total.

    Examples
    --------
    >>> projects = pd.DataFrame({"cost": [60, 80], "votes": [90, 100]})
    >>> spec = fo.Spec(fo.Selection(value="votes"), maximize=fo.total_value)
    >>> budget = fo.total("cost") <= 100
    >>> round(fo.solve(spec.requiring(budget), projects).objective)
    100
    >>> round(fo.solve(spec.requiring(fo.relax_to_expectation(budget)), projects).objective)
    140
    """
    members = normalize_requirements(requirement)
    if not members:
        raise SpecError("relax_to_expectation() needs a requirement.")
    relaxed = tuple(
        member.map_clauses(relax_clause).named(name.removeprefix("always "))
        for name, member in members.items()
    )
    return relaxed[0] if len(relaxed) == 1 else AllOf(", ".join(map(str, relaxed)), relaxed)
