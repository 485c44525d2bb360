"""Chooses the definitions that a comparison covers."""

from collections.abc import Hashable

from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt.errors import SpecError
from fairopt.spec.decision import Decision
from fairopt.spec.requirements import Requirement
from fairopt.spec.spec import Requirements, normalize_requirements
from fairopt.spec.validation import Columns

BASELINE = "baseline"
HELD_OUT = "held_out"
HELD_OUT_INTERVAL = ("held_out_low", "held_out_high")
GAP_INTERVAL = ("held_out_gap_low", "held_out_gap_high")
INTERVAL_COLUMNS = (*HELD_OUT_INTERVAL, *GAP_INTERVAL)
_RESERVED_NAMES = (
    BASELINE,
    HELD_OUT,
    *INTERVAL_COLUMNS,
    "objective",
    "cost",
    "ceiling",
    "status",
    "note",
)


def select_definitions(
    decision: Decision,
    definitions: Requirements | None,
    by: Columns | None,
    within: float | None,
    favourable: Hashable | None,
) -> dict[str, Requirement]:
    """Return `definitions` by name or, without any, the decision's default ones."""
    if definitions is None and (
        defaults := decision.get_default_definitions(by, within, favourable)
    ):
        return dict(defaults)
    named = {} if definitions is None else normalize_requirements(definitions)
    if not named or any(option is not None for option in (by, within, favourable)):
        raise SpecError(
            t"compare takes either a dict of named requirements, or {Parameter('by')} (with "
            t"{Parameter('within')} and {Parameter('favourable')}) for the standard definitions."
        )
    if reserved := [name for name in named if name in _RESERVED_NAMES]:
        raise SpecError(
            f"the comparison itself uses the name {format_list(reserved)}. Choose another."
        )
    return named
