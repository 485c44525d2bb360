"""Write a result as an HTML page that can be read without fairopt."""

from dataclasses import replace
from os import PathLike

from fairopt._util.messages import Parameter
from fairopt.api.current_decisions import build_current_blocks
from fairopt.api.solution import Solution
from fairopt.errors import SpecError
from fairopt.reporting.html import Reportable


def write_report(
    result: Reportable,
    path: str | PathLike[str],
    *,
    source: str | None = None,
    seed: int | None = None,
    current: str | None = None,
    selected: object = None,
) -> None:
    """Write a self-contained HTML report of a solution, a comparison or an audit.

    Parameters
    ----------
    result : Solution, DataFrame or Audit
        The unmodified return value of `solve`, `compare`, `audit` or `Rule.check_requirements`.
    path : str or path-like
        The output file. An existing file is replaced atomically.
    source : str, optional
        The name of the input data, which the page shows.
    seed : int, optional
        For a division or a selection, the seed of a draw to include.
    current : str, optional
        For a solution with a rule, the column of today's decisions, to show beside the rule's.
    selected : hashable, optional
        The value in `current` that stands for the second of two actions.

    Raises
    ------
    SpecError
        If `result` has another type, `seed` is given without a lottery, or matplotlib is not
        installed.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2], "label": [0, 1]})
    >>> spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
    >>> fo.write_report(fo.solve(spec, data), "report.html", source="scores.csv")
    """
    if not isinstance(result, Reportable):
        raise SpecError(
            "write_report takes the unmodified result of fo.solve, fo.compare or fo.audit, not a "
            f"{type(result).__name__}."
        )
    if seed is None:
        report = result.build_report(source)
    elif isinstance(result, Solution) and result.rule is None:
        report = result.build_report(source, seed)
    else:
        raise SpecError(
            t"{Parameter('seed')} draws from a division or a selection, and this is neither."
        )
    if current is not None:
        if not isinstance(result, Solution) or result.rule is None:
            raise SpecError(t"{Parameter('current')} applies only to a solution that has a rule.")
        blocks = build_current_blocks(result.spec, result._get_evaluator(), current, selected)
        sections = list(report.sections.items())
        sections.insert(2, ("Beside today's decisions", blocks))
        report = replace(report, sections=dict(sections))
    report.write_file(path)
