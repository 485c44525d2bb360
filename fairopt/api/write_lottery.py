"""Publish a lottery as a table from which anyone can reproduce a draw."""

from os import PathLike

from fairopt.api.solution import Solution
from fairopt.errors import SpecError
from fairopt.io.csv_writer import write_csv
from fairopt.reporting.lottery_table import build_lottery_rows
from fairopt.reporting.presenter import create_presenter
from fairopt.rules.lottery import Lottery


def write_lottery(solution: Solution, path: str | PathLike[str]) -> None:
    """Write a CSV file with one row per outcome of a selection or a division.

    The columns are draw, probability, from and below; then the members, or each agent's bundle;
    then the classes of interchangeable members, agents or items. A seed draws the row with
    from <= u < below, where u is the first 13 hexadecimal digits of md5("<seed>:draw") divided by
    2**52, and then permutes each class. docs/panel.md has the code.

    Parameters
    ----------
    solution : Solution
        The solution of a `Selection` or a `Division`.
    path : str or path-like
        The output file. An existing file is replaced atomically.

    Raises
    ------
    SpecError
        If `solution` has a row-wise rule instead of a lottery.
    DataError
        If two rows that can be drawn have the same index label.

    Examples
    --------
    >>> pool = pd.DataFrame({"merit": [1, 3, 2]}, index=["a", "b", "c"])
    >>> solution = fo.solve(fo.Spec(fo.Selection(size=2), maximize=fo.total("merit")), pool)
    >>> fo.write_lottery(solution, "lottery.csv")
    >>> pd.read_csv("lottery.csv").loc[0, ["member 1", "member 2"]].tolist()
    ['b', 'c']
    """
    lottery = solution.policy
    if not isinstance(lottery, Lottery):
        raise SpecError(
            "only a Selection or a Division has a lottery to write. For other decisions, use "
            "solution.rule.decide or solution.probabilities."
        )
    columns = create_presenter(solution.spec.decision).tabulate_lottery(solution)
    write_csv(path, build_lottery_rows(lottery, columns))
