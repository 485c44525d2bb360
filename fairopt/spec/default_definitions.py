"""Sets of definitions that several decisions offer for comparison."""

from collections.abc import Hashable

from fairopt.spec import divergences, group_fairness, standard_measures
from fairopt.spec.constraints import Requirement
from fairopt.spec.measures import Measure
from fairopt.spec.proxy_groups import GroupColumns, find_proxy_axis, validate_group_columns
from fairopt.spec.subgroup_fairness import subgroup_parity

FOUR_FIFTHS = "four-fifths rule"
MAX_INFORMATION = 0.001
"""In nats. Two equal groups selected about half the time reach it at a gap of 0.045."""


def build_selection_definitions(
    by: GroupColumns, within: float | None, favourable: Hashable | None
) -> dict[str, Requirement]:
    """Return the definitions that need no label.

    Without `favourable`, the four-fifths rule applies to both outcomes, and each also gets a row.
    """
    by = validate_group_columns(by, "by=")
    definitions = {"demographic parity": group_fairness.demographic_parity(by, within=within)}
    if favourable is not None:
        rule = group_fairness.demographic_parity(by, ratio=0.8, favourable=favourable)
        return definitions | {FOUR_FIFTHS: rule}
    rates: list[Measure] = [standard_measures.selection_rate, group_fairness.NON_SELECTION_RATE]
    for name, measures in (
        (FOUR_FIFTHS, rates),
        ("four-fifths (selected)", rates[:1]),
        ("four-fifths (unselected)", rates[1:]),
    ):
        definitions[name] = group_fairness.create_named_parity(name, measures, by, ratio=0.8)
    return definitions


def build_standard_definitions(
    by: GroupColumns, within: float | None = None, favourable: Hashable | None = None
) -> dict[str, Requirement]:
    """Return the standard definitions for a classifier."""
    by = validate_group_columns(by, "by=")
    return build_selection_definitions(by, within, favourable) | {
        "equal opportunity": group_fairness.equal_opportunity(by, within=within),
        "predictive equality": group_fairness.predictive_equality(by, within=within),
        "equalized odds": group_fairness.equalized_odds(by, within=within),
        "accuracy parity": group_fairness.accuracy_parity(by, within=within),
    }


def build_information_limit(by: tuple[str, ...]) -> dict[str, Requirement]:
    if find_proxy_axis(by):
        return {}
    return {"mutual information": divergences.mutual_information(by) <= MAX_INFORMATION}


def build_subgroup_parity(by: tuple[str, ...], within: float | None) -> dict[str, Requirement]:
    """Return the parity of selection over intersections, if `by` has several columns."""
    if len(by) < 2 or find_proxy_axis(by):
        return {}
    rate = standard_measures.selection_rate
    return {"subgroup parity": subgroup_parity(rate, by, within=within or 0)}
