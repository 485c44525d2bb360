"""Detection of pool values without a quota, in columns whose other values have quotas."""

import re
from collections.abc import Iterable
from itertools import takewhile

import pandas as pd

from fairopt._util.formatting import format_list, normalize_key, quote_value
from fairopt._util.messages import Note
from fairopt.data import column_validation
from fairopt.data.column_validation import MISSING
from fairopt.errors import DataError
from fairopt.spec.requirements import ExPostConstraint, Quota, Requirement

_MIN_TYPO_WORD_LENGTH = 4  # shorter words, as in "zone A" and "zone B", differ on purpose


def validate_quota_coverage(
    pool: pd.DataFrame, requirements: Iterable[Requirement], max_size: float
) -> list[str]:
    """Return a note for each column that has quotas on only some of its values.

    Raises `DataError` if a value without a quota is a misspelling of one with a quota, which it
    would escape, or if the minimums of the other values take all `max_size` seats.
    """
    minimums: dict[str, dict[object, float]] = {}
    for clause in (clause for requirement in requirements for clause in requirement.clauses):
        quota = clause.inner if isinstance(clause, ExPostConstraint) else clause
        if isinstance(quota, Quota):
            minimums.setdefault(quota.column, {})[quota.value] = quota.low or 0

    notes: list[str] = []
    for name, minimum_by_value in minimums.items():
        cells = column_validation.get_column(pool, name)
        is_uncovered = ~cells.isin(list(minimum_by_value)).to_numpy()
        # A quota on a value absent from the pool raises a more specific error elsewhere.
        present = set(cells[~is_uncovered].unique())
        if not is_uncovered.any() or present != set(minimum_by_value):
            continue
        uncovered_values = cells[is_uncovered].astype(object).fillna(MISSING).unique()
        location = column_validation.describe_rows(pool.index, is_uncovered)
        finding = (
            f"{quote_value(name)} has no quota for {format_list(uncovered_values)} ({location})"
        )
        hint = "Correct the pool, or add a quota for each such value; its min may be 0."
        for value in uncovered_values:
            if matches := [other for other in minimum_by_value if _is_misspelling(value, other)]:
                raise DataError(
                    f"column {finding}, and {quote_value(value)} looks like a misspelling of "
                    f"{quote_value(matches[0])}, whose quota it would escape. {hint}"
                )
        if len(minimum_by_value) > 1 and sum(minimum_by_value.values()) == max_size:
            raise DataError(
                f"column {finding}, and the minimums of its other values take every seat, so "
                f"these people could never be selected. {hint}"
            )
        notes.append(
            Note("value_without_quota", f"Column {finding}, so any number of them may be selected.")
        )
    return notes


def _is_misspelling(value: object, expected: object) -> bool:
    """Whether two texts differ only in punctuation, by an initial, or by one edit in one word."""
    if not (isinstance(value, str) and isinstance(expected, str)):
        return False
    if re.search(r"\d", value + expected):  # "<65" and ">65", or "18-24" and "18-34"
        return False
    words, expected_words = (
        re.findall(r"[^\s.,;_'-]+", normalize_key(text)) for text in (value, expected)
    )
    if len(words) != len(expected_words):
        return "".join(words) == "".join(expected_words)
    differences = [pair for pair in zip(words, expected_words, strict=True) if pair[0] != pair[1]]
    if len(differences) != 1:
        return not differences and value.endswith("-") == expected.endswith("-")  # "A" and "A-"
    word, expected_word = differences[0]
    if len(words) == len(word) == 1:
        return len(expected_word) >= _MIN_TYPO_WORD_LENGTH and expected_word[0] == word
    return len(expected_word) >= _MIN_TYPO_WORD_LENGTH and _is_one_edit(word, expected_word)


def _is_one_edit(first: str, second: str) -> bool:
    """Whether one insertion, deletion, substitution or transposition makes the words equal."""
    for _ in range(2):  # remove the common prefix, then the common suffix
        pairs = zip(first, second, strict=False)
        prefix_length = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        first, second = first[prefix_length:][::-1], second[prefix_length:][::-1]
    return max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])
