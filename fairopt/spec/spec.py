"""`Spec`: a decision, an objective and requirements."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass

from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec.constraints import AllOf, ExPostConstraint, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.decision import Decision
from fairopt.spec.draw_scope import resolve_draw_scopes, validate_count_limits
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.serialization import register_record
from fairopt.spec.validation import set_fields

type Objectives = Measure | Sequence[Measure]

Requirements = (
    Requirement | Iterable[Requirement] | Mapping[str, Requirement | Iterable[Requirement]]
)


@register_record(
    "spec",
    decision="decision",
    maximize="maximize",
    minimize="minimize",
    require="require",
    randomize="randomize",
)
@dataclass(frozen=True, init=False, eq=False, repr=False)
class Spec:
    """An optimization problem over decision rules. It is immutable and holds no data.

    Parameters
    ----------
    decision : Classification, ScoreBands, Regression, SingleSlot, Ranking, or an allocation
        What is decided for each row, and which columns the rule may read.
    maximize, minimize : Measure or list of Measure
        The objective. Give exactly one: a concave measure, `leximin` or `nash` to maximize, or a
        convex measure to minimize. A linear measure is both. A list is lexicographic: each entry
        is optimized among the optima of those before it. Negate an entry to reverse its direction.
    require : Requirement, list or dict, optional
        The constraints. A dict maps your own names to requirements or lists of them. In a selection
        or division, a limit on a count or total holds in every draw, unless it is wrapped in
        `relax_to_expectation`.
    randomize : bool, default True
        If False, optimize over deterministic rules only.

    Raises
    ------
    SpecError
        If the objective is missing, grouped or of the wrong curvature, or if a requirement is
        invalid for the decision.

    Examples
    --------
    >>> spec = fo.Spec(
    ...     fo.Classification(score="score"),
    ...     maximize=fo.accuracy,
    ...     require={"budget": fo.selection_rate <= 0.25},
    ... )
    >>> solution = fo.solve(spec, pd.DataFrame({"score": [0.1, 0.3, 0.7, 0.9]}))
    >>> solution.status, round(solution.objective, 3)
    ('optimal', 0.7)
    """

    decision: Decision
    maximize: Measure | tuple[Measure, ...] | None
    minimize: Measure | tuple[Measure, ...] | None
    require: Mapping[str, Requirement]
    randomize: bool

    def __init__(
        self,
        decision: Decision,
        *,
        maximize: Objectives | None = None,
        minimize: Objectives | None = None,
        require: Requirements = (),
        randomize: bool = True,
    ) -> None:
        if not isinstance(decision, Decision):
            raise SpecError(
                "a spec starts with a decision, such as fo.Classification(score=...), not "
                f"a {type(decision).__name__}."
            )
        if (maximize is None) == (minimize is None):
            raise SpecError(
                "give exactly one of maximize= and minimize=, as in maximize=fo.accuracy."
            )
        if randomize not in (True, False):
            raise SpecError(t"{Parameter('randomize')} is True or False, not {randomize!r}.")
        set_fields(
            self,
            decision=decision,
            maximize=_normalize_objectives(maximize),
            minimize=_normalize_objectives(minimize),
            require=frozendict(resolve_draw_scopes(decision, normalize_requirements(require))),
            randomize=bool(randomize) and not decision.is_deterministic,
        )
        for objective in self.objectives:
            self._validate_objective(objective)
        self._validate_draw_scopes()

    @property
    def objectives(self) -> tuple[Measure, ...]:
        """The objectives, in lexicographic order."""
        given = self.minimize if self.maximize is None else self.maximize
        assert given is not None
        return given if isinstance(given, tuple) else (given,)

    @property
    def objective(self) -> Measure:
        """The first objective."""
        return self.objectives[0]

    @property
    def sign(self) -> int:
        """1 for maximization, -1 for minimization."""
        return -1 if self.maximize is None else 1

    @property
    def goal(self) -> str:
        return f"{self._direction} {', then '.join(map(str, self.objectives))}"

    @property
    def _direction(self) -> str:
        return "maximize" if self.sign > 0 else "minimize"

    def requiring(self, more: Requirements) -> Spec:
        """Return a copy of the spec with additional requirements.

        Parameters
        ----------
        more : Requirement, list or dict
            As for `require`. A name that is already in use gets a numeric suffix.

        Returns
        -------
        Spec

        Raises
        ------
        SpecError
            If a requirement is invalid for the decision.

        Examples
        --------
        >>> spec = fo.Spec(fo.Classification(score="score"), maximize=fo.accuracy)
        >>> list(spec.requiring(fo.equal_opportunity("race")).require)
        ['equal opportunity by race']
        """
        require = dict(self.require)
        for name, requirement in normalize_requirements(more).items():
            require[_make_unique_name(name, require)] = requirement
        extended = copy(self)
        set_fields(extended, require=frozendict(resolve_draw_scopes(self.decision, require)))
        extended._validate_draw_scopes()
        return extended

    def replace_requirements(self, require: Requirements) -> Spec:
        """Return a copy of the spec whose only requirements are `require`."""
        unconstrained = copy(self)
        set_fields(unconstrained, require=frozendict())
        return unconstrained.requiring(require)

    def append_objective(self, maximized: Measure) -> Spec:
        """Return a copy of the spec that maximizes the linear `maximized` after its objectives."""
        changed = copy(self)
        set_fields(changed, **{self._direction: (*self.objectives, maximized * self.sign)})
        return changed

    def replace_objective(self, objective: Measure) -> Spec:
        """Return a copy of the spec that optimizes only `objective`, in the same direction."""
        changed = copy(self)
        set_fields(changed, **{self._direction: objective})
        changed._validate_objective(objective)
        return changed

    @property
    def measures(self) -> list[Measure]:
        return [*self.objectives, *(m for each in self.require.values() for m in each.measures)]

    def _validate_draw_scopes(self) -> None:
        if not self.randomize:
            return
        if self.decision.is_joint_draw:
            validate_count_limits(self.decision, self.require)
            return
        for name, requirement in self.require.items():
            if any(isinstance(clause, ExPostConstraint) for clause in requirement.clauses):
                raise SpecError(
                    t"{name!r} must hold in every draw, but a {type(self.decision).__name__} "
                    t"samples each row independently, so it can bound a total only on average. Use "
                    t"fo.Selection to draw all rows jointly, or {Parameter('randomize', False)}."
                )

    def _validate_objective(self, objective: object) -> None:
        if not isinstance(objective, Measure):
            raise SpecError(
                f"the objective must be a measure, such as fo.accuracy, not {objective!r}."
            )
        if isinstance(objective, Welfare):
            if self.sign < 0:
                raise SpecError(
                    f"{objective} can only be maximized. To minimize a measure, negate it."
                )
            return
        if objective.axes:
            raise SpecError(
                f"{objective} has a value per group, and an objective is one number. Add .min(), "
                ".max() or .sum()."
            )
        if objective.curvature not in (
            Curvature.LINEAR,
            Curvature.CONCAVE if self.sign > 0 else Curvature.CONVEX,
        ):
            raise SpecError(
                f"to {self._direction} {objective} is not a convex problem, so optimality cannot "
                "be proved. Maximize a .min(), or minimize a .max() or .gap(). For a ratio such as "
                "precision, require a lower bound and optimize another measure."
            )

    def __repr__(self) -> str:
        given = list(self.objectives) if len(self.objectives) > 1 else self.objective
        text = f"Spec({self.decision}, {self._direction}={given}, require={list(self.require)}"
        return text + (")" if self.randomize else ", randomize=False)")


def _normalize_objectives(objectives: object) -> object:
    """Convert a list of several objectives to a tuple, and a list of one to its entry."""
    if not isinstance(objectives, list | tuple):
        return objectives
    if not objectives:
        raise SpecError("the list of objectives is empty. Give at least one, such as fo.accuracy.")
    is_single = len(objectives) == 1 and isinstance(objectives[0], Measure)
    return objectives[0] if is_single else tuple(objectives)


def normalize_requirements(require: Requirements) -> dict[str, Requirement]:
    """Map a unique name to each requirement: the user's key, or else its description."""
    named: dict[str, Requirement] = {}
    if isinstance(require, Mapping):
        for key, value in require.items():
            name = _make_unique_name(str(key), named)
            members = _flatten_requirements(value)
            if not members:
                raise SpecError(f"the requirement {name!r} is empty. Add a member or remove it.")
            named[name] = AllOf(name, members)
    else:
        for requirement in _flatten_requirements(require):
            named[_make_unique_name(str(requirement), named)] = requirement
    return named


def _flatten_requirements(value: object) -> tuple[Requirement, ...]:
    if isinstance(value, Requirement):
        return (value,)
    if isinstance(value, Iterable) and not isinstance(value, str):
        members = value.values() if isinstance(value, Mapping) else value
        return tuple(
            requirement for member in members for requirement in _flatten_requirements(member)
        )
    if isinstance(value, Measure):
        raise SpecError(f"{value} is a measure, not a requirement. Give it a limit with <= or >=.")
    if callable(value):
        name = getattr(value, "__name__", "it")
        raise SpecError(f'{name} must be called to make a requirement, as in {name}(by="race").')
    raise SpecError(
        f"{value!r} is not a requirement. Compare a measure with a limit, as in "
        "fo.selection_rate <= 0.3, or use a definition such as fo.demographic_parity."
    )


def _make_unique_name(name: str, existing: Mapping[str, object]) -> str:
    candidate, suffix = name, 1
    while candidate in existing:
        suffix += 1
        candidate = f"{name} ({suffix})"
    return candidate
