"""Compares rules by what they read: the score, the score with an adjustment, or the group."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from fairopt._util.messages import Note, Parameter
from fairopt.analysis.comparison.default_definitions import HELD_OUT
from fairopt.analysis.comparison.result import ADJUSTED, GROUP_AWARE, GROUP_BLIND
from fairopt.analysis.comparison.table import ComparisonTable
from fairopt.errors import DataError, Infeasible, SolverError, SpecError, TimeLimit
from fairopt.solvers.deadline import Deadline
from fairopt.spec.spec import Spec
from fairopt.spec.validation import Columns, set_fields


def divide_remaining_time(deadline: Deadline, part_count: int) -> float | None:
    """Return the seconds for one of `part_count` comparisons, or None if there is no limit."""
    return deadline.remaining / part_count if math.isfinite(deadline.limit) else None


def compare_rule_classes(
    spec: Spec,
    groups: Sequence[str],
    adjust_by: Columns,
    compare_spec: Callable[..., ComparisonTable],
    deadline: Deadline,
) -> ComparisonTable:
    """Return the adjusted rule's comparison, with the optima of the other two classes added."""
    decision: Any = spec.decision
    if not hasattr(decision, "adjust_by"):
        raise SpecError(t"a {type(decision).__name__} takes no {Parameter('adjust_by')}.")
    if decision.adjust_by:
        raise SpecError(t"give {Parameter('adjust_by')} to the decision or to compare, not both.")

    def compare_decision(pending_count: int, **changes: Any) -> ComparisonTable:
        changed = copy(spec)
        set_fields(changed, decision=replace(decision, **changes))
        return compare_spec(
            changed, total_time_limit=divide_remaining_time(deadline, pending_count)
        )

    other_uses = [name for name in decision.uses if name not in groups]
    tables = {ADJUSTED: compare_decision(2, uses=other_uses, adjust_by=adjust_by)}
    table = ComparisonTable(tables[ADJUSTED].copy())
    table.attrs = tables[ADJUSTED].attrs
    for rule_class, uses in {GROUP_AWARE: [*other_uses, *groups], GROUP_BLIND: other_uses}.items():
        if rule_class == GROUP_AWARE and not groups:  # they are only estimated
            continue
        try:
            tables[rule_class] = other = compare_decision(
                2 if rule_class == GROUP_AWARE else 1, uses=uses
            )
        except (DataError, Infeasible, SolverError, SpecError, TimeLimit) as error:
            note = Note("rule_class_refused", t"No rule is shown for {rule_class!r}: {error}")
            table.attrs["notes"] = [*table.attrs["notes"], note]
            continue
        for name in ("objective", HELD_OUT, "status"):
            if name in other:
                table[f"{name} ({rule_class})"] = other[name]
    tables[ADJUSTED].attrs = table.attrs
    table.rule_classes = tables
    return table
