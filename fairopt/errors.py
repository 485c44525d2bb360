"""The exception classes, and the size check that every layer shares."""

from collections.abc import Hashable, Mapping, Sequence

from fairopt._util.messages import Message, Text


class FairoptError(Exception):
    """Base class of the errors below. A template string keeps its `Parameter`s as data."""

    def __init__(self, message: Text = "") -> None:
        super().__init__(Message(message))

    def __str__(self) -> str:
        return "".join(map(str, self.message.parts))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    @property
    def message(self) -> Message:
        """The text of the error."""
        return Message(self.args[0] if self.args else "")

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the keyword parameters that the message refers to."""
        return self.message.parameters


class SpecError(FairoptError, ValueError):
    """The spec or an argument is invalid, or the problem cannot be solved exactly.

    Attributes
    ----------
    parameters : tuple of str
        The keyword parameters that the message refers to.

    Examples
    --------
    >>> try:
    ...     fo.demographic_parity("race", within=-1)
    ... except fo.SpecError as error:
    ...     print(error.parameters)
    ('within',)
    """


class DataError(FairoptError, ValueError):
    """The data are invalid, exceed a size limit, or do not match the spec or the rule.

    Attributes
    ----------
    parameters : tuple of str
        The keyword parameters that the message refers to.

    Examples
    --------
    >>> spec = fo.Spec(fo.Classification(score="score"), maximize=fo.accuracy)
    >>> fo.solve(spec, pd.DataFrame({"scores": [0.2, 0.9]}))
    Traceback (most recent call last):
    fairopt.errors.DataError: ...Did you mean 'scores'?...
    """


class Infeasible(FairoptError):
    """No rule satisfies all the requirements.

    Attributes
    ----------
    conflict : list of str
        An irreducible infeasible subset: the named requirements cannot hold together, but every
        proper subset of them can.
    repairs : list of dict
        Each maps requirement names to the nearest limits that make the whole spec feasible.
        `None` means that the requirement is removed. With a limit per group, a dict has the
        groups whose limits change.
    out_of_reach : dict
        If the conflict is a single per-group limit, the groups that cannot satisfy it under any
        rule, each with its best attainable value.
    parameters : tuple of str
        The keyword parameters that the message refers to.

    Examples
    --------
    >>> require = {"floor": fo.selection_rate >= 0.6, "budget": fo.selection_rate <= 0.4}
    >>> spec = fo.Spec(fo.Classification(score="score"), maximize=fo.accuracy, require=require)
    >>> try:
    ...     fo.solve(spec, pd.DataFrame({"score": [0.2, 0.9]}))
    ... except fo.Infeasible as error:
    ...     print(sorted(error.conflict))
    ['budget', 'floor']
    """

    def __init__(
        self,
        message: Text,
        conflict: Sequence[str] = (),
        repairs: Sequence[Mapping[str, float | Mapping[Hashable, float] | None]] = (),
        out_of_reach: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.conflict = list(conflict)
        self.repairs = [dict(repair) for repair in repairs]
        self.out_of_reach = dict(out_of_reach or {})


class TimeLimit(FairoptError):
    """`time_limit` expired before a feasible rule was found.

    If a feasible rule was found in time, `solve` returns it with the status "feasible" instead.

    Attributes
    ----------
    parameters : tuple of str
        The keyword parameters that the message refers to.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]})
    >>> decision = fo.Classification("score", "label")
    >>> spec = fo.Spec(decision, maximize=fo.accuracy, require=fo.precision >= 0.9)
    >>> fo.solve(spec, data, time_limit=0)
    Traceback (most recent call last):
    fairopt.errors.TimeLimit: ...
    """


class SolverError(FairoptError, RuntimeError):
    """The solver failed, or its solution violated a requirement when verified on the data.

    Attributes
    ----------
    parameters : tuple of str
        The keyword parameters that the message refers to.

    Examples
    --------
    >>> spec = fo.Spec(fo.Classification(score="score"), maximize=fo.accuracy)
    >>> try:
    ...     print(fo.solve(spec, pd.DataFrame({"score": [0.2, 0.9]})).status)
    ... except fo.SolverError as error:
    ...     print(f"no verified solution: {error}")
    optimal
    """


class HeuristicSearchError(SolverError):
    """A heuristic search found no feasible rule. This does not prove infeasibility."""


def require_at_most(
    limit: int, count: int, noun: Text, hint: Text, error_type: type[FairoptError] = DataError
) -> None:
    """Raise `error_type` if `count` exceeds `limit`. `noun` is the plural of what is counted."""
    if count > limit:
        raise error_type(t"there are {count:,} {noun}, past the limit of {limit:,}. {hint}")
