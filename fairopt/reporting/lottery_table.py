"""The rows of a lottery file, from which anyone can reproduce a draw."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from fairopt._util.arrays import Ints
from fairopt.errors import DataError
from fairopt.reporting.outcomes import format_bundle, list_bundles
from fairopt.rules.lottery import Lottery
from fairopt.rules.permutation import NO_CLASS, normalize_label

_SHARE_DIGITS = 15


class LotteryColumns(NamedTuple):
    """The columns that describe outcomes: their `names`, and a list of cells per outcome."""

    names: list[Any]
    rows: list[list[Any]]


def build_lottery_rows(lottery: Lottery, columns: LotteryColumns) -> list[list[Any]]:
    """Return a header, and each outcome's number, probability, CDF interval and `columns`."""
    probabilities = lottery.weights.tolist()
    edges = [0.0, *accumulate(probabilities[:-1]), 1.0]
    rows = (
        [index + 1, probabilities[index], *edges[index : index + 2], *cells]
        for index, cells in enumerate(columns.rows)
    )
    return [["draw", "probability", "from", "below", *columns.names], *rows]


def tabulate_allocations(lottery: Lottery) -> LotteryColumns:
    """Return a column of bundles per agent, followed by the payments and class numbers."""
    agents, payments = lottery.labels.tolist(), lottery.payments
    constants = [] if payments is None else [(f"{a} pays", p) for a, p in payments.items()]
    constants += _list_class_columns("agent", agents, lottery.row_classes)
    constants += _list_class_columns("item", lottery.actions, lottery.column_classes)
    rows = [
        [format_bundle(bundle, _SHARE_DIGITS) for bundle in list_bundles(outcome).values()]
        + [value for _, value in constants]
        for _, outcome in lottery.lottery
    ]
    return LotteryColumns([*agents, *(name for name, _ in constants)], rows)


def require_distinct_labels(labels: Iterable[Any]) -> None:
    for label, count in Counter(map(normalize_label, labels)).most_common(1):
        if count > 1:
            raise DataError(
                f"the label {label!r} occurs {count:,} times, so a published lottery could not "
                "identify who is drawn. Give each row a distinct index label, and solve again."
            )


def _list_class_columns(
    noun: str, labels: Iterable[Any], class_codes: Ints | None
) -> list[tuple[str, float]]:
    if class_codes is None:
        return []
    pairs = zip(labels, class_codes.tolist(), strict=True)
    members = [(label, code) for label, code in pairs if code != NO_CLASS]
    require_distinct_labels(label for label, _ in members)
    return [(f"class of {noun} {label}", code + 1) for label, code in members]
